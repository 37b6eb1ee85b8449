"""`{{name}}` substitution. It runs once, so case text that looks like a template stays text."""

import json
import re
from collections.abc import Mapping
from typing import Any

_PLACEHOLDER = re.compile(r"\{\{\s*(\w[\w .\-]*?)\s*\}\}")


class MissingField(LookupError):
    """Its one argument is the name that could not be found."""


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def placeholders(template: str) -> list[str]:
    return _PLACEHOLDER.findall(template)


def lookup(values: Any, path: str) -> Any:
    """The value under `path`: a key as written, or dotted keys and list indexes."""
    if isinstance(values, Mapping) and path in values:
        return values[path]
    for step in re.findall(r"[^.\[\]]+", path):
        try:
            values = values[int(step) if isinstance(values, list) else step]
        except (LookupError, TypeError, ValueError):
            raise MissingField(path) from None
    return values


def render(template: str, values: Mapping[str, Any], *, keep_unknown: bool = False) -> str:
    def fill(found: re.Match[str]) -> str:
        try:
            return as_text(lookup(values, found[1]))
        except MissingField:
            if keep_unknown:
                return found[0]
            raise

    return _PLACEHOLDER.sub(fill, template)


def render_json(template: Any, values: Mapping[str, Any]) -> Any:
    """Fill every string in a JSON template. A lone placeholder keeps its value's type."""
    if isinstance(template, dict):
        return {key: render_json(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [render_json(item, values) for item in template]
    if not isinstance(template, str):
        return template
    alone = _PLACEHOLDER.fullmatch(template)
    return lookup(values, alone[1]) if alone else render(template, values)
