"""Unquoted YAML values: typed only where that loses nothing of how they were written."""

import json
import math
import re
from typing import Any

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_WORDS = {"true": True, "false": False, "null": None}


class Unquoted(str):
    """Text such as `1.10` or `True`, which is a number or a boolean where JSON is compared."""

    __slots__ = ()


def from_unquoted(written: str) -> Any:
    if written in ("", "~"):
        return None
    if written in _WORDS:
        return _WORDS[written]
    if _NUMBER.fullmatch(written) and math.isfinite(number := json.loads(written)):
        return number if repr(number) == written else Unquoted(written)
    return Unquoted(written) if written.lower() in _WORDS else written


def typed(value: Any) -> Any:
    if isinstance(value, Unquoted):
        return json.loads(value.lower())
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    return [typed(item) for item in value] if isinstance(value, list) else value
