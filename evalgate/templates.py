"""JSON values as text and back, and `{{name}}` substitution in them.

Substitution runs once, so case text that looks like a template stays text.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_PLACEHOLDER = re.compile(r"\{\{\s*(\w[\w .\-]*?)\s*\}\}")


class MissingField(LookupError):
    """Its one argument is the name that could not be found."""


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def from_json(text: str | bytes, *, otherwise: Any = None) -> Any:
    """Return the value that `text` spells, or `otherwise` if it cannot be read as JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return otherwise


def placeholders(template: str) -> list[str]:
    return _PLACEHOLDER.findall(template)


def lookup(values: Any, path: str) -> Any:
    """Return the value under `path`: a key as written, or dotted keys and list indexes."""
    if isinstance(values, Mapping) and path in values:
        return values[path]
    for depth, step in enumerate(re.findall(r"[^.\[\]]+", path)):
        try:
            # A table holds a field's object as JSON text.
            values = json.loads(values) if depth and isinstance(values, str) else values
            values = values[int(step) if isinstance(values, list) else step]
        except (LookupError, TypeError, ValueError, RecursionError):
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

    def fill(text: str) -> Any:
        alone = _PLACEHOLDER.fullmatch(text)
        return lookup(values, alone[1]) if alone else render(text, values)

    return map_texts(template, fill)


def map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    """Copy a JSON value, with `change` applied to every string in it but the keys."""
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def texts_in(value: Any) -> Iterator[str]:
    """Yield every string in a JSON value but the keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
