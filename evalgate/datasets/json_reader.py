"""JSON and JSONL, a record at a time, so that each has its own line and a bounded size."""

import json
import math
import re
import sys
from collections.abc import Iterator
from typing import Any

from evalgate.datasets import limits
from evalgate.datasets.documents import Document, Listing, Malformed, line_at

_SPACE = re.compile(r"\s*")
# Between records: blank lines, comment lines, and the marks left by joining files.
_GAP = re.compile(r"(?:[\s\ufeff]+|(?:#|//)[^\n]*)*+")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def documents(text: str, *, one_a_line: bool) -> Iterator[Document]:
    at = _skip(_GAP, text, 0)
    while at < len(text):
        start = at
        listings: dict[str | None, Listing] = {}
        value: Any
        if text[at] == "[":
            value, listings[None], at = _array(text, at)
        elif text[at] == "{" and not one_a_line:
            value, at = _object(text, at, listings)
        else:
            value, at = _value(text, at)
        yield Document(start, value, listings)
        at = _skip(_GAP, text, at)


def parse(text: str) -> Any:
    """One whole value, such as a table's cell."""
    value, end = _value(text, _skip(_SPACE, text, 0))
    if text[end:].strip():
        raise _invalid(text, end, "there is text after the value")
    return value


def _array(text: str, at: int) -> tuple[list[Any], Listing, int]:
    items: list[Any] = []
    listing = Listing(at, end=at + 1)
    at = _skip(_SPACE, text, at + 1)
    while not text.startswith("]", at):
        if items:
            at = _after(",", text, at)
        if len(items) == limits.MAX_CASES:
            raise Malformed(line_at(text, at), limits.TOO_MANY)
        listing.items.append(at)
        item, listing.end = _value(text, at)
        items.append(item)
        at = _skip(_SPACE, text, listing.end)
    return items, listing, at + 1


def _object(text: str, at: int, listings: dict[str | None, Listing]) -> tuple[dict[str, Any], int]:
    members: dict[str, Any] = {}
    at = _skip(_SPACE, text, at + 1)
    while not text.startswith("}", at):
        if members:
            at = _after(",", text, at)
        if not text.startswith('"', at):
            raise _invalid(text, at, "expecting a key in double quotes")
        key, at = _value(text, at)
        if key in members:
            raise Malformed(line_at(text, at), _repeated(key))
        at = _after(":", text, _skip(_SPACE, text, at))
        if text.startswith("[", at):
            members[key], listings[key], at = _array(text, at)
        else:
            members[key], at = _value(text, at)
        at = _skip(_SPACE, text, at)
    return members, at + 1


def _value(text: str, at: int) -> tuple[Any, int]:
    """Decodes from a growing window, so that an oversized record is never built."""
    size = 8192
    while True:
        window = text[at : at + size]
        try:
            value, length = _DECODER.raw_decode(window)
            source = window[:length]
            brackets = source.count("[") + source.count("{")
            if brackets > limits.MAX_DEPTH or _SURROGATE_ESCAPE.search(source):
                _inspect(value, 1)
            return value, at + length
        except json.JSONDecodeError as error:
            cut_short = error.pos > size - 16 or error.msg.startswith("Unterminated")
            if at + size >= len(text) or not cut_short:
                cause = re.sub(r"( starting)? at$", "", error.msg[0].lower() + error.msg[1:])
                raise _invalid(text, at + error.pos, cause, record=at) from None
        except RecursionError:
            raise Malformed(line_at(text, at), limits.TOO_DEEP) from None
        except ValueError as error:
            raise Malformed(line_at(text, at), str(error)) from None
        if size == limits.MAX_RECORD_CHARACTERS:
            raise Malformed(line_at(text, at), limits.TOO_LONG)
        size = min(size * 8, limits.MAX_RECORD_CHARACTERS)


def _inspect(value: Any, depth: int) -> None:
    if isinstance(value, str) and (found := _SURROGATE.search(value)):
        raise ValueError(
            f"`\\u{ord(found[0]):x}` is half of a character (a lone surrogate). "
            "Restore the other half, or delete it."
        )
    if isinstance(value, dict | list):
        if depth > limits.MAX_DEPTH:
            raise ValueError(limits.TOO_DEEP)
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _inspect(item, depth + 1)


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _after(mark: str, text: str, at: int) -> int:
    if not text.startswith(mark, at):
        raise _invalid(text, at, f"expecting `{mark}`")
    return _skip(_SPACE, text, at + 1)


def _invalid(text: str, at: int, cause: str, record: int | None = None) -> Malformed:
    rest = text[at : at + 30].partition("\n")[0]
    if not text[at : at + 100].strip():
        cause = "it ends too soon, as if cut off"
    elif text[at] in "]}" and text[max(0, at - 200) : at].rstrip().endswith(","):
        cause = f"a trailing comma stands before `{text[at]}`"
    elif rest.startswith(("//", "/*", "#")):
        cause = "a comment stands inside a value"
    elif rest.startswith(("'", "“", "”")):
        cause = f"text needs straight double quotes at `{rest}`"
    elif cause == "invalid control character":
        cause = "a quote is not closed, or text holds a raw line break or tab (write \\n or \\t)"
    else:
        cause += f" at `{rest}`"
    line, column = line_at(text, at), at - text.rfind("\n", 0, at)
    return Malformed(
        line if record is None else line_at(text, record),
        f"this is not valid JSON: {cause} (line {line}, column {column}). Mend it there.",
    )


def _repeated(key: str) -> str:
    return f"the key `{key:.60}` appears twice, so one value would be lost. Keep one."


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(_repeated(key))
        members[sys.intern(key)] = value
    return members


def _float(written: str) -> float | None:
    # pandas writes NaN for an empty cell.
    if written == "NaN":
        return None
    if math.isinf(number := float(written)):
        raise ValueError(f"`{written:.30}` is not a finite number. Put it in quotes.")
    return number


def _integer(written: str) -> int:
    if len(written) > 600:
        raise ValueError(f"`{written:.30}…` has too many digits for a number. Put it in quotes.")
    return int(written)


_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_float=_float, parse_constant=_float, parse_int=_integer
)
