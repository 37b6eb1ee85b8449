"""CSV, TSV and Excel workbooks, as spreadsheets save them. Every cell is text."""

import csv
import io
import re
import warnings
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time
from itertools import islice, zip_longest
from typing import Any

from evalgate.datasets import documents, names
from evalgate.datasets.documents import Doubt, Malformed, Row
from evalgate.errors import UsageError

_ROWS_SEARCHED = 30
_CHARACTERS_SEARCHED = 200_000
# The bracket of a smiley opens nothing.
_OPENING = re.compile(r"[{\[]|(?<![:;-])\(")
_TITLE = "this row is left out as a title, since line {value} is the header."
_SPLIT = (
    "`{value:.40}` opens a bracket that a later cell closes, so the columns may have shifted. "
    "Put the whole value in quotes, even if it is just this cell, and double each quote inside it."
)
_OTHER_SHEETS = "only one sheet is read: {value}. Give each sheet of cases a file of its own."
_PICTURES = "pictures in a workbook are not read. Save each as a file, and name it under `image`."
_FORMATTED = "cell {value} is read as its plain number, not as Excel shows it. Store it as text."
_MERGED = "cells {value} are merged, and only the first row has the value. Fill in each row."
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
# Without its format, 50% is 0.5 and 007 is 7. An amount without its currency is the same number.
_ALTERS_THE_VALUE = re.compile(r"%|^00")
_CURRENCY = re.compile(r"[$€£¥]")

# A row's line, and its cells.
_Cells = tuple[int, list[str]]


@dataclass(frozen=True)
class Header:
    line: int
    cells: list[str]
    delimiter: str
    # Typed with a space after each delimiter, which is then no part of a cell.
    spaced: bool = False


def find_header(text: str, delimiter: str, wanted: Collection[str] = ()) -> Header | None:
    """Return the row that best names fields, under the delimiter that suits it."""
    found = [
        header
        for mark in dict.fromkeys(delimiter + ",;\t|")
        for header in _possible_headers(_first_rows(text, mark), mark)
    ]
    if not found:
        return None
    header = max(found, key=lambda header: _rank(header, wanted))
    written = next(islice(_lines(text), header.line - 1, None))
    return replace(header, spaced=f"{header.delimiter} " in written)


def rows_of_text(text: str, delimiter: str, wanted: Collection[str]) -> Iterator[Row | Doubt]:
    """Read CSV. `wanted` names the columns that the suite asks for, which marks the header."""
    header = find_header(text, delimiter, wanted)
    if header is None:
        # Either there are no rows, or the first is broken and this says how.
        for line, _ in _filled_rows(text, Header(1, [], delimiter)):
            raise Malformed(line, "no header was found. Start the file with the columns' names.")
        return
    yield from _titles(list(_first_rows(text, header.delimiter)), header, wanted)
    lines: list[str] = []
    for row in _under(header, islice(_filled_rows(text, header), 1, None)):
        yield row
        if _OPENING.search(" ".join(row.values.values())) and (column := _split_column(row.values)):
            lines, cell = lines or text.split("\n"), row.values[column]
            height = sum(each.count("\n") for each in row.values.values())
            quoted = '"' + cell.replace('"', '""') + '"'
            if quoted not in "\n".join(lines[row.line - 1 : row.line + height]):
                yield Doubt(row.line, _SPLIT, cell, (column,))


def _possible_headers(first_rows: Iterable[_Cells], delimiter: str) -> Iterator[Header]:
    """Yield each row that could be the header, since no title above it is wider."""
    widest = 0
    for line, cells in first_rows:
        if (width := len(_names_in(cells))) >= widest:
            widest = width
            yield Header(line, [cell.strip() for cell in cells], delimiter)


def _rank(header: Header, wanted: Collection[str]) -> tuple[int, ...]:
    """Say how well a row names fields. Of two that do so equally, the upper ranks higher."""
    named = _names_in(header.cells)
    known = min(sum(map(names.is_known, named)), 2)
    chosen = len(named & _names_in(wanted))
    return chosen, _names_a_test(named), known or len(named) > 1, -header.line, len(named)


def _names_in(cells: Iterable[str]) -> set[str]:
    return {names.plain(cell) for cell in cells if cell.strip()}


def _names_a_test(named: set[str]) -> bool:
    """Say whether the names include both what is asked and what is right."""
    if any(map(names.is_promptfoo_expectation, named)):
        return True
    right = (*names.EXPECTED, *names.TRUTHS, *names.CHECKS)
    return not named.isdisjoint(names.INPUT) and not named.isdisjoint(right)


def _titles(first_rows: Sequence[_Cells], header: Header, wanted: Collection[str]) -> list[Doubt]:
    """Refuse a file in which another row could be the header, and name each wide title."""
    named = _names_in(header.cells)
    wide = [(line, cells) for line, cells in first_rows if len(_names_in(cells)) >= len(named)]
    above = [(line, cells) for line, cells in wide if line < header.line]
    after_a_blank_row = all(line != header.line - 1 for line, _ in first_rows)
    is_set_apart = after_a_blank_row and sum(map(names.is_known, named)) > 1
    # One title straight above evalgate's own names is a title.
    is_our_own = header.line == 2 and {"input", "expected"} <= named
    rivals = [] if is_set_apart or is_our_own else above[:1]
    # A title such as `Prompt,v2` names a field too. The real header then looks like a first case.
    if len(named) > 1 and not _names_a_test(named):
        below = [row for row in wide if row[0] > header.line][:1]
        rivals += [row for row in below if _repeats_the_input(row[1], header)]
    for line, cells in rivals:
        if named.isdisjoint(_names_in(wanted) - _names_in(cells)):
            upper, lower = sorted([(line, cells), (header.line, header.cells)])
            column = next((c for c in upper[1] if names.plain(c) in names.INPUT), upper[1][0])
            raise Malformed(
                lower[0],
                f"the header could be this row or line {upper[0]}. If it is this row, delete the "
                f"titles above it. If it is line {upper[0]}, name its columns in the suite, as in "
                f'`fields = {{ input = "{column.strip():.60}" }}`.',
            )
    return [Doubt(line, _TITLE, str(header.line)) for line, _ in above]


def _repeats_the_input(cells: Sequence[str], header: Header) -> bool:
    """Say whether the row's input is itself a word for an input, such as `question`."""
    return any(
        len(cell) > 1 and {names.plain(name), names.plain(cell)} <= {*names.INPUT}
        for name, cell in zip(header.cells, cells, strict=False)
    )


def _under(header: Header, body: Iterable[_Cells]) -> Iterator[Row]:
    _check_names(header)
    width = len(header.cells)
    padding, first_line = None, 0
    for line, cells in body:
        # Files that were joined repeat the header.
        if [cell.strip("\ufeff ") for cell in cells] == header.cells:
            continue
        # A delimiter after every row is a habit; after one row, it is a cell that has slipped.
        surplus = max(0, len(cells) - width)
        if padding is None:
            padding, first_line = surplus, line
        if surplus > padding or "".join(cells[width:]).strip():
            raise _too_wide(line, len(cells), header)
        if surplus < padding:
            raise _too_wide(first_line, width + padding, header)
        values = dict(zip_longest(header.cells, cells[:width], fillvalue=""))
        if values.pop("", None) is not None:
            _check_unnamed(line, cells, header)
        yield Row(line, values, missing=tuple(filter(None, header.cells[len(cells) :])))


def _split_column(values: dict[str, str]) -> str | None:
    """Return the column whose cell opens a bracket that a later cell closes."""
    cells = list(values.values())
    for index, (column, cell) in enumerate(values.items()):
        for left, right in ("{}", "[]", "()") if _OPENING.search(cell) else ():
            if cell.count(left) > cell.count(right) and any(
                later.count(right) > later.count(left) for later in cells[index + 1 :]
            ):
                return column
    return None


def _lines(text: str) -> Iterator[str]:
    return (found[0] for found in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _first_rows(text: str, delimiter: str) -> Iterator[_Cells]:
    loose = _filled_rows(text[:_CHARACTERS_SEARCHED], Header(1, [], delimiter, True), strict=False)
    return islice((row for row in loose if not row[1][0].startswith("sep=")), _ROWS_SEARCHED)


def _filled_rows(text: str, header: Header, strict: bool = True) -> Iterator[_Cells]:
    """Yield the rows that are not blank, from the header on."""
    csv.field_size_limit(documents.MAX_RECORD_CHARACTERS)
    line, lines = header.line, islice(_lines(text), header.line - 1, None)
    reader = csv.reader(
        lines, delimiter=header.delimiter, skipinitialspace=header.spaced, strict=strict
    )
    try:
        for cells in reader:
            joined = "".join(cells)
            if len(joined) + len(cells) > documents.MAX_RECORD_CHARACTERS:
                raise Malformed(line, documents.TOO_LONG)
            if joined.strip():
                yield line, cells
            line = header.line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise Malformed(line, documents.TOO_LONG) from None
        cause = "is never closed" if "end of data" in str(error) else "closes before its cell ends"
        advice = 'Put the whole cell in quotes, and double each quote inside it ("").'
        raise Malformed(line, f"a quote in this row {cause}. {advice}") from None


def _check_names(header: Header) -> None:
    if len(header.cells) > documents.MAX_COLUMNS:
        cause = f"the header is over the limit of {documents.MAX_COLUMNS:,} columns. Cut it."
        raise Malformed(header.line, cause)
    for index, name in enumerate(header.cells):
        if name and name in header.cells[:index]:
            raise Malformed(header.line, f"two columns are named `{name:.60}`. Rename one.")


def _check_unnamed(line: int, cells: list[str], header: Header) -> None:
    for index, (name, cell) in enumerate(zip(header.cells, cells, strict=False)):
        # pandas and R number the rows in a first column that has no name.
        is_a_row_number = not name and cell.strip().isdigit() and not any(header.cells[:index])
        if not name and cell.strip() and not is_a_row_number:
            raise Malformed(
                line,
                f"`{cell:.40}` is in column {index + 1}, which has no name on line {header.line}. "
                "Name the column, or quote the cell that spilt into it.",
            )


def _too_wide(line: int, count: int, header: Header) -> Malformed:
    mark = "a tab" if header.delimiter == "\t" else f"`{header.delimiter}`"
    return Malformed(
        line,
        f"this row has {count} cells, but the header on line {header.line} has "
        f"{len(header.cells)}. Put quotes around a cell that holds {mark}.",
    )


def rows_of_workbook(data: bytes, name: str, wanted: Collection[str]) -> Iterator[Row | Doubt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            sheet = _Sheet(data, name, wanted)
    except (UsageError, Malformed, MemoryError):
        raise
    except ImportError:
        raise UsageError(
            f"{name}: reading a workbook needs an extra. Save it as CSV or, in a checkout of "
            "evalgate, run: pip install '.[xlsx]'"
        ) from None
    except Exception as error:
        # A damaged file fails in whichever of zipfile, the XML parser and openpyxl meets it first.
        raise UsageError(
            f"{name}: this cannot be read as a workbook ({error}). "
            "Save it as .xlsx, without a password."
        ) from None
    width = max((len(cells) for _, cells in sheet.rows), default=0)
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in sheet.rows]
    found = _possible_headers(rows[:_ROWS_SEARCHED], "")
    if not (header := max(found, key=lambda header: _rank(header, wanted), default=None)):
        return
    yield from sheet.doubts + _titles(rows[:_ROWS_SEARCHED], header, wanted)
    yield from _under(header, (row for row in rows if row[0] > header.line))
    for column, doubt in sheet.misread:
        if doubt.line > header.line and column <= width:
            yield doubt._replace(path=(header.cells[column - 1],))


class _Sheet:
    """The filled rows of a workbook's first visible sheet that has a column for the input."""

    def __init__(self, data: bytes, name: str, wanted: Collection[str]) -> None:
        from zipfile import ZipFile

        from openpyxl import load_workbook

        self.rows: list[_Cells] = []
        # The doubts that stop a test which depends on the cell, each with its column, from 1.
        self.misread: list[tuple[int, Doubt]] = []
        parts = ZipFile(io.BytesIO(data)).infolist()
        documents.check_size(sum(part.file_size for part in parts), name)
        has_pictures = any(part.filename.startswith("xl/media/") for part in parts)
        self.doubts = [Doubt(1, _PICTURES)] if has_pictures else []
        # One view has each formula's stored result; only the other says which cells are formulas.
        results = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        formulas = load_workbook(io.BytesIO(data), read_only=True)
        visible = [each for each in results.worksheets if each.sheet_state == "visible"]
        first = next((each for each in visible if _has_cases(each, wanted)), visible[0])
        others = [each for each in visible if each is not first]
        if filled := [f"`{each.title}`" for each in others if any(map(any, each.values))]:
            self.doubts.append(Doubt(1, _OTHER_SHEETS, f"`{first.title}`, not {', '.join(filled)}"))
        views: list[Any] = [first, formulas[first.title]]
        for view in views:
            # Some programs write a wrong size for the sheet.
            view.reset_dimensions()
        for line, (row, sources) in enumerate(zip(*(view.rows for view in views), strict=True), 1):
            self._add(line, row, sources)
        self._doubt_merged_cells(first)

    def _doubt_merged_cells(self, sheet: Any) -> None:
        from openpyxl.utils import range_boundaries

        lines = [line for line, _ in self.rows]
        # A sheet that is opened only for reading does not list its merged cells.
        for merged in map(bytes.decode, _MERGED_RANGE.findall(sheet._get_source().read())):
            column, top, _, bottom = range_boundaries(merged)
            if bisect_right(lines, top) < bisect_right(lines, bottom):
                self.misread.append((column, Doubt(top, _MERGED, merged)))

    def _add(self, line: int, row: Sequence[Any], sources: Sequence[Any]) -> None:
        cells = [_text(*pair) for pair in zip(row, sources, strict=True)]
        for cell in (cell for cell in row if type(cell.value) in (int, float)):
            if _ALTERS_THE_VALUE.search(cell.number_format or ""):
                self.misread.append((cell.column, Doubt(line, _FORMATTED, cell.coordinate)))
            elif _CURRENCY.search(cell.number_format or ""):
                self.doubts.append(Doubt(line, _FORMATTED, cell.coordinate))
        while cells and not cells[-1].strip():
            cells.pop()
        if len(cells) > documents.MAX_COLUMNS:
            raise Malformed(line, f"this row is over {documents.MAX_COLUMNS:,} columns. Cut it.")
        if cells:
            self.rows.append((line, cells))


def _has_cases(sheet: Any, wanted: Collection[str]) -> bool:
    sheet.reset_dimensions()
    texts = ([cell for cell in row if isinstance(cell, str)] for row in sheet.values)
    inputs = {*_names_in(wanted), *names.INPUT, "turns"}
    return any(inputs & _names_in(cells) for cells in islice(filter(None, texts), _ROWS_SEARCHED))


def _text(cell: Any, source: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    # A formula whose result is empty text has the type "str".
    if cell.data_type == "e" or (
        value is None and source.data_type == "f" and cell.data_type == "n"
    ):
        raise Malformed(
            source.row,
            f"cell {source.coordinate} holds {value or 'a formula with no stored result'}. "
            "Type its value, or correct it in a spreadsheet program and save.",
        )
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        # Excel keeps 15 digits. The rest are noise from binary fractions.
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else re.sub(r"\r\n?", "\n", unescape(str(value)))
