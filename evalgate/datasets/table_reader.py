"""CSV and TSV as spreadsheets save them. Every cell is text."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from operator import itemgetter

from evalgate.datasets import limits, names
from evalgate.datasets.documents import Doubt, Malformed, Row

_ROWS_SEARCHED = 30
_CHARACTERS_SEARCHED = 200_000
_BRACKET = re.compile(r"[{\[(]")
_SHORT = "this row has fewer cells than the header; the rest are empty."
_SECOND_HEADER = (
    "this row looks like a header, but is read as a case, since line {value} is taken for the "
    "header. If the rows above it are titles, put a blank row under them."
)
_SPLIT = (
    "`{value:.40}` opens a bracket that a later cell closes, so the columns may have shifted. "
    'Put the whole value in quotes, and double each quote inside it ("").'
)

# A row's line, and its cells.
Cells = tuple[int, list[str]]


@dataclass(frozen=True)
class Header:
    line: int
    cells: list[str]
    delimiter: str
    # Typed with a space after each delimiter, which is then no part of a cell.
    spaced: bool = False


def find_header(text: str, delimiter: str, wanted: Collection[str] = ()) -> Header | None:
    """The row that best names fields, under the delimiter that suits it. Rows above are titles."""
    ranked = [
        (rank, Header(line, [cell.strip() for cell in cells], mark))
        for mark in dict.fromkeys(delimiter + ",;\t|")
        for rank, line, cells in _possible_headers(_first_rows(text, mark), wanted)
    ]
    if not ranked:
        return None
    header = max(ranked, key=itemgetter(0))[1]
    written = next(islice(_lines(text), header.line - 1, None))
    return replace(header, spaced=f"{header.delimiter} " in written)


def rows(text: str, delimiter: str, wanted: Collection[str]) -> Iterator[Row]:
    header = find_header(text, delimiter, wanted)
    if header is None:
        # Either there are no rows, or the first is broken and this says how.
        for line, _ in _filled_rows(text, Header(1, [], delimiter)):
            raise Malformed(line, "no header was found. Start the file with the columns' names.")
        return
    doubts = _skipped(_first_rows(text, header.delimiter), header)
    yield from _under(header, islice(_filled_rows(text, header), 1, None), doubts)


def rows_of_sheet(sheet: Sequence[Cells], wanted: Collection[str]) -> Iterator[Row]:
    """`sheet` has the rows that are not blank, all of one width."""
    if ranked := list(_possible_headers(sheet[:_ROWS_SEARCHED], wanted)):
        _, line, cells = max(ranked, key=itemgetter(0))
        header = Header(line, [cell.strip() for cell in cells], "")
        yield from _under(header, (row for row in sheet if row[0] > line), _skipped(sheet, header))


def names_an_input(first_rows: Iterable[Sequence[str]], wanted: Collection[str]) -> bool:
    inputs = {*map(names.plain, wanted), *names.INPUT, "turns"}
    searched = islice(first_rows, _ROWS_SEARCHED)
    return any(names.plain(cell) in inputs for cells in searched for cell in cells)


def _possible_headers(
    first_rows: Iterable[Cells], wanted: Collection[str]
) -> Iterator[tuple[tuple[int, int, int], int, list[str]]]:
    wanted = {names.plain(name) for name in wanted}
    widest, header_line, previous = 0, 0, 0
    for line, cells in first_rows:
        filled = {names.plain(cell) for cell in cells if cell.strip()}
        known = sum(cell in wanted or names.is_known(cell) for cell in filled)
        # Under a header, values that happen to be fields' names are still values.
        set_apart = previous < line - 1 and _names_both(cells)
        after_title = previous == header_line and {"input", "expected"} <= filled
        starts_table = not header_line or set_apart or after_title
        if len(filled) > widest or (known > 1 and len(filled) == widest and starts_table):
            yield (min(known, 2) * 2 or int(len(filled) > 1), -line, len(filled)), line, cells
            header_line = 0 if filled.isdisjoint((*wanted, *names.INPUT)) else line
        widest, previous = max(widest, len(filled)), line


def _names_both(cells: Iterable[str]) -> bool:
    """An input and an expectation."""
    named = {*map(names.plain, cells)}
    return not (named.isdisjoint(names.INPUT) or named.isdisjoint(names.EXPECTED + names.TRUTHS))


def _skipped(first_rows: Iterable[Cells], header: Header) -> list[Doubt]:
    """A title is narrower than the table."""
    cause = "this row is left out, as line {value} is taken for the header. Delete it, or move it."
    width = sum(map(bool, header.cells))
    return [
        Doubt(line, cause, str(header.line))
        for line, cells in takewhile(lambda row: row[0] < header.line, first_rows)
        if sum(bool(cell.strip()) for cell in cells) >= width
    ]


def _under(header: Header, body: Iterable[Cells], doubts: list[Doubt]) -> Iterator[Row]:
    _check_names(header)
    columns = [(index, name) for index, name in enumerate(header.cells) if name]
    width = len(header.cells)
    padding, first_line = None, 0
    for line, cells in body:
        if [cell.strip("\ufeff ") for cell in cells] == header.cells:
            continue
        # A delimiter after every row is a habit; after one row, it is a cell that has slipped.
        surplus = max(0, len(cells) - width)
        if padding is None:
            padding, first_line = surplus, line
        if any(cell.strip() for cell in cells[width:]) or surplus > padding:
            raise _too_wide(line, len(cells), header)
        if surplus < padding:
            raise _too_wide(first_line, width + padding, header)
        _check_unnamed(line, cells, header, columns[0][0])
        values = {name: cells[index] if index < len(cells) else "" for index, name in columns}
        if len(cells) <= columns[-1][0]:
            doubts.append(Doubt(line, _SHORT))
        if header.delimiter and (split := _split_value(cells)):
            doubts.append(Doubt(line, _SPLIT, split))
        if line <= _ROWS_SEARCHED and _names_both(cells) and not _names_both(header.cells):
            doubts.append(Doubt(line, _SECOND_HEADER, str(header.line)))
        yield Row(line, values, doubts=tuple(doubts))
        doubts.clear()


def _split_value(cells: list[str]) -> str | None:
    """The first part of a list or an object that a later cell closes."""
    for index, cell in enumerate(cells):
        for opening, closing in ("{}", "[]", "()") if _BRACKET.search(cell) else ():
            if cell.count(opening) > cell.count(closing) and any(
                later.count(closing) > later.count(opening) for later in cells[index + 1 :]
            ):
                return cell
    return None


def _lines(text: str) -> Iterator[str]:
    return (found[0] for found in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _first_rows(text: str, delimiter: str) -> Iterator[Cells]:
    loose = _filled_rows(text[:_CHARACTERS_SEARCHED], Header(1, [], delimiter, True), strict=False)
    return islice((row for row in loose if not row[1][0].startswith("sep=")), _ROWS_SEARCHED)


def _filled_rows(text: str, header: Header, strict: bool = True) -> Iterator[Cells]:
    """From the header on."""
    csv.field_size_limit(limits.MAX_RECORD_CHARACTERS)
    line, lines = header.line, islice(_lines(text), header.line - 1, None)
    reader = csv.reader(
        lines, delimiter=header.delimiter, skipinitialspace=header.spaced, strict=strict
    )
    try:
        for cells in reader:
            if sum(map(len, cells)) + len(cells) > limits.MAX_RECORD_CHARACTERS:
                raise Malformed(line, limits.TOO_LONG)
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = header.line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise Malformed(line, limits.TOO_LONG) from None
        cause = "is never closed" if "end of data" in str(error) else "closes before its cell ends"
        advice = 'Put the whole cell in quotes, and double each quote inside it ("").'
        raise Malformed(line, f"a quote in this row {cause}. {advice}") from None


def _check_names(header: Header) -> None:
    if len(header.cells) > limits.MAX_COLUMNS:
        raise Malformed(
            header.line, f"the header is over the limit of {limits.MAX_COLUMNS:,} columns. Cut it."
        )
    for index, name in enumerate(header.cells):
        if name and name in header.cells[:index]:
            raise Malformed(header.line, f"two columns are named `{name:.60}`. Rename one.")


def _check_unnamed(line: int, cells: list[str], header: Header, first_named: int) -> None:
    for index, (name, cell) in enumerate(zip(header.cells, cells, strict=False)):
        # pandas and R number the rows in a first column that has no name.
        if not name and cell.strip() and not (index < first_named and cell.strip().isdigit()):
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
