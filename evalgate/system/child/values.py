"""Turns what the user's function returned into JSON."""

from __future__ import annotations

import enum
import json
from collections.abc import Callable
from typing import Any


def encoded(value: Any, wait: Callable[[Any], Any]) -> str:
    """`wait` runs an awaitable to its end."""

    def plain(item: Any) -> Any:
        if isinstance(item, enum.Enum):
            return item.value
        for method in ("model_dump", "tolist"):
            if hasattr(item, method):
                return getattr(item, method)()
        if hasattr(item, "__dataclass_fields__"):
            return {name: getattr(item, name) for name in item.__dataclass_fields__}
        if hasattr(item, "__aiter__"):
            return _joined(wait(_collected(item)))
        if hasattr(item, "__next__"):
            return _joined(list(item))
        return _described(item) if item is value else str(item)

    return json.dumps(value, default=plain)


async def _collected(stream: Any) -> list[Any]:
    return [part async for part in stream]


def _joined(parts: list[Any]) -> Any:
    return "".join(parts) if all(isinstance(part, str) for part in parts) else parts


def _described(item: Any) -> Any:
    """A plain object is its text, if its class gives it one, or else its attributes."""
    if isinstance(item, (bytes, bytearray)):
        return item.decode(errors="replace")
    if any("__str__" in vars(kind) for kind in type(item).__mro__[:-1]):
        return str(item)
    attributes = getattr(item, "__dict__", {})
    if public := {name: part for name, part in attributes.items() if not name.startswith("_")}:
        return public
    if isinstance(item, (set, frozenset)):
        return sorted(item, key=str)
    raise TypeError(f"a `{type(item).__name__}` has no text to grade. Return text, or a dict")
