"""JSON, JSONL, and the lists and objects that a table's cells hold as text.

A file is read a record at a time, so that each has its own line and limits.
"""

import ast
import json
import math
import re
import sys
import warnings
from collections.abc import Iterator
from json.decoder import JSONArray, JSONObject  # type: ignore[attr-defined]
from typing import Any

from evalgate.datasets import documents as limits
from evalgate.datasets.documents import Document, ListPlace, Malformed, line_at, repeated_key

# Between records: blank lines, comment lines, and the marks left by joining files.
_GAP = re.compile(r"(?:[\s\ufeff]+|(?:#|//)[^\n]*)*+")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LONGEST_LITERAL = 100_000
_QUOTED = re.compile(r"""('(?:\\.|[^'\\])*'?|"(?:\\.|[^"\\])*"?)(\s+(?=['"]))?""")


def documents(text: str, *, one_a_line: bool) -> Iterator[Document]:
    end = 0
    while (gap := _GAP.match(text, end)) and (start := gap.end()) < len(text):
        try:
            if one_a_line and text[start] == "{":
                value, end = _record(text, start)
                document = Document(start, value, {})
            else:
                document, end = _document(text, start)
        except json.JSONDecodeError as error:
            raise _invalid(error, error.pos) from None
        except ValueError as error:
            raise Malformed(line_at(text, start), str(error)) from None
        yield document


def in_cell(cell: str) -> Any:
    """Return the value that a table's cell spells in JSON, or else the cell itself."""
    try:
        value, end = _record(cell.strip(), 0)
    except Malformed:
        return cell
    return value if end == len(cell.strip()) else cell


def unpacked(value: Any) -> Any:
    """Return the list or object that text spells, as JSON or as pandas does, or else `value`."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    if (inner := in_cell(value)) is not value or len(value) > _LONGEST_LITERAL:
        return inner
    try:
        with warnings.catch_warnings(action="ignore"):
            return in_cell(json.dumps(ast.literal_eval(_with_commas(value.strip()))))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return value


def _with_commas(literal: str) -> str:
    """Put in the commas that NumPy leaves out: Python takes `['a' 'b']` for the one text `ab`."""
    return _QUOTED.sub(lambda found: found[1] + "," * bool(found[2]), literal)


def _document(text: str, start: int) -> tuple[Document, int]:
    """Read a document and the places of its lists, which `json.loads` would not give."""
    listings: list[ListPlace] = []

    def item(text: str, at: int) -> tuple[Any, int]:
        listings[-1].items.append(at)
        if len(listings[-1].items) > limits.MAX_CASES:
            raise Malformed(line_at(text, at), limits.TOO_MANY)
        value, listings[-1].end = _record(text, at)
        return value, listings[-1].end

    def member(text: str, at: int) -> Any:
        if not text.startswith("[", at):
            return _record(text, at)
        listings.append(ListPlace(at, end=at + 1))
        return JSONArray((text, at + 1), item)

    if text[start] == "{":
        value, end = JSONObject((text, start + 1), True, member, None, _unique_keys)
        keys = [key for key in value if isinstance(value[key], list)]
    else:
        (value, end), keys = member(text, start), [None]
    return Document(start, value, dict(zip(keys, listings, strict=False))), end


def _record(text: str, at: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, at)
        if end - at > limits.MAX_RECORD_CHARACTERS:
            raise ValueError(limits.TOO_LONG)
        brackets = text.count("[", at, end) + text.count("{", at, end)
        if brackets > limits.MAX_DEPTH or _SURROGATE_ESCAPE.search(text, at, end):
            _inspect(value, 1)
        return value, end
    except json.JSONDecodeError as error:
        raise _invalid(error, at) from None
    except RecursionError:
        raise Malformed(line_at(text, at), limits.TOO_DEEP) from None
    except ValueError as error:
        raise Malformed(line_at(text, at), str(error)) from None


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


def _invalid(error: json.JSONDecodeError, record: int) -> Malformed:
    text, at = error.doc, error.pos
    cause = re.sub(r"( starting)? at$", "", error.msg[0].lower() + error.msg[1:])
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
    place = f"line {error.lineno}, column {error.colno}"
    return Malformed(line_at(text, record), f"this is not valid JSON: {cause} ({place}). Fix it.")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(repeated_key(key))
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
