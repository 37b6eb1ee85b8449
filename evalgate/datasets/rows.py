"""Any supported file as plain records: `read_rows` gives a `Row` for each."""

import codecs
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath

from evalgate.datasets import documents, json_reader
from evalgate.datasets.conversions import converted
from evalgate.datasets.documents import Document, Malformed, Row, line_at, rows_in
from evalgate.errors import UsageError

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
    return _listed(map(converted, rows_in(documents_in(text, kind), text)), name)


def _listed(found: Iterator[Row], name: str) -> list[Row]:
    rows: list[Row] = []
    try:
        for row in found:
            if len(rows) == documents.MAX_CASES:
                raise Malformed(row.line, documents.TOO_MANY)
            rows.append(row)
    except Malformed as error:
        raise UsageError(f"{name}:{error.line}: {error}") from None
    return rows


def documents_in(text: str, kind: str) -> Iterator[Document]:
    if kind == "yaml":
        from evalgate.datasets import yaml_reader

        return yaml_reader.documents(text)
    return json_reader.documents(text, one_a_line=kind == "jsonl")
