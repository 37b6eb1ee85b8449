"""Any supported file as plain records: `read_rows` gives a `Row` for each."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath
from typing import Any

from evalgate.datasets import documents, json_reader, names
from evalgate.datasets.conversions import converted
from evalgate.datasets.documents import USE_THE_RUNNER, Document, Doubt, Malformed, Row, line_at
from evalgate.errors import UsageError
from evalgate.templates import as_text

_FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".csv": "csv",
    ".tsv": "tsv",
    ".xlsx": "xlsx",
}
DELIMITERS = {"csv": ",", "tsv": "\t"}
LFS_POINTER = (
    "this is a Git LFS pointer, not the data. "
    "Run `git lfs pull`, or set `lfs: true` on the checkout step."
)
_NAME_THE_ENCODING = (
    'Save it as UTF-8, or set the suite\'s `encoding`, such as "windows-1252" or "utf-16".'
)


def read_rows(
    path: Path, name: str, columns: Collection[str] = (), encoding: str | None = None
) -> list[Row]:
    """Return at least one row. Errors call the file `name`, and `columns` mark a table's header."""
    data, kind = read_data(path, name), format_of(path)
    if kind == "xlsx":
        from evalgate.datasets.table_reader import rows_of_workbook

        rows = _listed(rows_of_workbook(data, name, columns), name)
    else:
        rows = parse_rows(text_of(data, name, encoding), kind, name, columns)
    if not rows:
        what = "has no rows under a header" if is_table(path) else "is empty"
        raise UsageError(f"{name}: there are no cases: the file {what}. Add at least one.")
    return rows


def format_of(path: str | PurePath) -> str:
    return _FORMATS.get(PurePath(path).suffix.lower(), "")


def is_table(path: str | PurePath) -> bool:
    return format_of(path) in (*DELIMITERS, "xlsx")


def read_data(path: Path, name: str) -> bytes:
    if path.is_dir():
        raise UsageError(f"{name} is a folder. Name its files, as in `{name}/*.jsonl`.")
    if not format_of(path):
        raise UsageError(
            f"{name}: the format is told by the file's ending. "
            f"Save it as one of: {', '.join(_FORMATS)}."
        )
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{name} is not a regular file. Save the data to one.")
        documents.check_size(path.stat().st_size, name)
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{name}: {error.strerror}. Check the path.") from None
    if data.startswith(b"version https://git-lfs"):
        raise UsageError(f"{name}: {LFS_POINTER}")
    return data


def decoded(data: bytes, name: str, encoding: str | None) -> str:
    try:
        is_utf_8 = "utf-8" in codecs.lookup(encoding or "utf-8").name
        if data.startswith(codecs.BOM_UTF8) and not is_utf_8:
            raise UsageError(f"{name}: it is marked as UTF-8. Remove the suite's `encoding`.")
        return data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise UsageError(f"{name}: `{encoding}` is no encoding. {_NAME_THE_ENCODING}") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        cause = f"this is not {encoding or 'UTF-8'} text"
        raise UsageError(f"{name}:{line}: {cause}. {_NAME_THE_ENCODING}") from None


def text_of(data: bytes, name: str, encoding: str | None = None) -> str:
    """Decode a file with one kind of line end, so that Windows gets the same cases and ids."""
    text = decoded(data, name, encoding).replace("\r\n", "\n").replace("\r", "\n")
    if (at := text.find("\0")) >= 0:
        raise UsageError(
            f"{name}:{line_at(text, at)}: this is not {encoding or 'UTF-8'} text: "
            f"it holds a NUL byte. {_NAME_THE_ENCODING}"
        )
    if text.startswith("```"):
        raise UsageError(f"{name}:1: the data is inside a Markdown fence. Delete the ``` lines.")
    if "<<<<<<< " in text and (found := re.search(r"(?m)^<{7} ", text)):
        raise UsageError(
            f"{name}:{line_at(text, found.start())}: this is a merge conflict. Resolve it."
        )
    return text


def parse_rows(text: str, kind: str, name: str, columns: Collection[str] = ()) -> list[Row]:
    if kind in DELIMITERS:
        from evalgate.datasets.table_reader import rows_of_text

        return _listed(rows_of_text(text, DELIMITERS[kind], columns), name)
    return _listed(_rows_of_documents(text, kind), name)


def _listed(found: Iterator[Row | Doubt], name: str) -> list[Row]:
    """Collect what a reader finds, and give each doubt to the row in whose lines it stands."""
    rows: list[Row] = []
    doubts: list[Doubt] = []
    try:
        for each in found:
            if isinstance(each, Doubt):
                doubts.append(each)
            elif len(rows) < documents.MAX_CASES:
                rows.append(each)
            else:
                raise Malformed(each.line, documents.TOO_MANY)
    except Malformed as error:
        raise UsageError(f"{name}:{error.line}: {error}") from None
    for doubt in doubts if rows else ():
        started = bisect_right(rows, doubt.line, key=lambda row: row.line)
        rows[max(started - 1, 0)].doubts.append(doubt)
    return rows


def documents_in(text: str, kind: str) -> Iterator[Document]:
    if kind == "yaml":
        from evalgate.datasets import yaml_reader

        return yaml_reader.documents(text)
    return json_reader.documents(text, one_a_line=kind == "jsonl")


def _rows_of_documents(text: str, kind: str) -> Iterator[Row | Doubt]:
    line, counted = 1, 0
    for document in documents_in(text, kind):
        key, shared = key_of_cases(document, text), None
        if key is None:
            yield from document.doubts
        else:
            shared = _beside_the_cases(document, key)
            yield from _doubts_of_cases(document, key)
            yield from _unused(shared, line + text.count("\n", counted, document.start))
        starts, values = [document.start], [document.value]
        if key in document.listings:
            starts = document.listings[key].items
            values = document.value if key is None else document.value[key]
        for start, value in zip(starts, values, strict=True):
            line, counted = line + text.count("\n", counted, start), start
            if isinstance(value, dict):
                yield converted(Row(line, value, shared))
            elif value is not None:
                advice = USE_THE_RUNNER if "file://" in as_text(value) else "Name its fields."
                raise Malformed(
                    line,
                    "a case is an object with named fields, such as `input` and `expected`, "
                    f"but this is `{as_text(value):.60}`. {advice}",
                )


def key_of_cases(document: Document, text: str) -> str | None:
    """Return the key that holds the cases, unless the document is a list or a single case."""
    lists = {key: document.value[key] for key in document.listings if key is not None}
    if not lists:
        return None
    if names.key_among(document.value, names.INPUT):
        # One case, which may have `examples` of its own, unless a list is plainly of cases.
        plainly = [key for key in lists if names.plain(key) in ("cases", "tests", "test_cases")]
        found = [key for key in plainly if _holds_cases(lists[key])]
    else:
        # A list of cases under any other key would be left out without a word.
        found = [k for k in lists if names.plain(k) in names.WRAPPERS or _holds_cases(lists[k])]
        found = found or [key for key in lists if _holds_cases(lists[key], ["turns"])]
    found = [key for key in found if lists[key]] or found
    if len(found) > 1:
        cause = f"both `{found[0]}` and `{found[1]}` hold cases. Make them one list."
        raise Malformed(line_at(text, document.start), cause)
    return found[0] if found else None


def _holds_cases(items: list[Any], inputs: Collection[str] = names.INPUT) -> bool:
    return bool(items and isinstance(items[0], dict) and names.key_among(items[0], inputs))


def _beside_the_cases(document: Document, key_of_cases: str) -> dict[str, Any]:
    """Return the other keys, but for those that only hold anchors for the cases to use."""
    known = {k for k in document.definitions if names.is_known(k) or names.is_known_beside_cases(k)}
    left_out = {key_of_cases, *document.definitions - known}
    return {key: value for key, value in document.value.items() if key not in left_out}


def _doubts_of_cases(document: Document, key_of_cases: str) -> Iterator[Doubt]:
    """Yield the doubts about the cases' own values, and refuse a value that they all share."""
    for doubt in document.doubts:
        if doubt.path[0] == key_of_cases:
            yield doubt._replace(path=doubt.path[1:])
        elif doubt.path[0] in (*document.definitions, "defaultTest", "evaluators"):
            raise Malformed(doubt.line, doubt.cause.format(value=doubt.value))


def _unused(shared: dict[str, Any], line: int) -> Iterator[Doubt]:
    unused = [key for key in shared if shared[key] and not names.is_known_beside_cases(key)]
    cause = "beside the cases, evalgate does not use {value}. The suite's `target` is what runs."
    if {"prompts", "providers"} & shared.keys():
        cause += " " + USE_THE_RUNNER.replace("{", "{{").replace("}", "}}")
    if unused:
        yield Doubt(line, cause, ", ".join(f"`{key:.40}`" for key in unused[:20]))
