import io
import sys
from datetime import date

import pytest
from openpyxl import Workbook

from evalgate.config.suites import Fields
from evalgate.datasets.appending import append_cases
from evalgate.datasets.loading import load_dataset
from evalgate.errors import UsageError
from evalgate.records.cases import Case


def workbook(*rows, change=lambda book: None):
    book, saved = Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    change(book)
    book.save(saved)
    return saved.getvalue()


def test_a_workbook_reads_as_its_csv_does(load):
    rows = [["Cases, May"], [], ["Question", "Answer", "note"], ["two\nlines", 7.0], [], [3, True]]
    dataset = load("a.xlsx", workbook(*rows, ["when", date(2024, 1, 2)], ["sum", 0.1 + 0.2]))
    text = 'Question,Answer,note\n"two\nlines",7,\n3,true,\nwhen,2024-01-02,\nsum,0.3,\n'
    same = {"id", "input", "expected", "extra"}
    assert [case.model_dump(include=same) for case in dataset.cases] == [
        case.model_dump(include=same) for case in load("a.csv", text).cases
    ]
    assert ([case.line for case in dataset.cases], dataset.warnings) == ([4, 6, 7, 8], ())


def test_other_sheets_and_number_formats_are_named(load):
    def change(book):
        book.active["B2"].number_format = "$0.00"
        book.create_sheet("More").append(["input"])
        book.create_sheet("Blank")
        book.create_sheet("Cover", 0).append(["Our cases, May"])

    sheets, shown = load(
        "a.xlsx", workbook(["input", "expected"], ["q", 0.5], change=change)
    ).warnings
    assert "`Sheet`, not `Cover`, `More`." in sheets
    assert shown.startswith("a.xlsx:2: cell B2 is read as its plain number")


@pytest.mark.parametrize("shown", ["0%", "00000"])
def test_a_format_that_alters_a_value_is_refused_where_the_test_uses_it(load, refusal, shown):
    def saved(cell):
        def change(book):
            book.active[cell].number_format = shown

        return workbook(["input", "expected", "score"], ["q", 5, 5], change=change)

    assert "cell B2 is read as its plain number" in refusal("a.xlsx", saved("B2"))
    assert "cell C2" in load("a.xlsx", saved("C2")).warnings[0]


def test_a_merged_cell_does_not_leave_the_rows_below_it_unchecked(load, refusal):
    def saved(cells):
        rows = [["Cases"], ["input", "expected", "note"], ["p", "a", "n"], ["q", "a", "n"]]
        return workbook(*rows, change=lambda book: book.active.merge_cells(cells))

    assert "cells B3:B4 are merged" in refusal("a.xlsx", saved("B3:B4"))
    assert "cells C3:C4 are merged" in load("a.xlsx", saved("C3:C4")).warnings[0]
    assert load("a.xlsx", saved("A1:C1")).warnings == ()
    assert load("a.xlsx", saved("B4:B6")).warnings == ()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (
            [["input", "expected"], ["q", "=1+1"]],
            "a.xlsx:2: cell B2 holds a formula with no stored",
        ),
        ([["input", "expected"], ["q", "#N/A"]], "a.xlsx:2: cell B2 holds #N/A"),
        ([], "there are no cases"),
    ],
)
def test_a_workbook_without_values_is_refused(refusal, rows, cause):
    assert cause in refusal("a.xlsx", workbook(*rows))


def test_without_the_extra_the_error_names_it(refusal, monkeypatch):
    data = workbook(["input"], ["q"])
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "pip install '.[xlsx]'" in refusal("a.xlsx", data)


def test_a_glob_takes_workbooks_only_by_name_and_none_is_written(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(workbook(["input"], ["q"]))
    (tmp_path / "~$a.xlsx").write_text("lock")
    dataset = load_dataset(tmp_path, ["*.xlsx"], Fields())
    assert (dataset.files, dataset.warnings) == (("a.xlsx",), ())
    with pytest.raises(UsageError, match="does not write workbooks"):
        append_cases(tmp_path / "a.xlsx", [Case(id="", input="p")], Fields())


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16", "utf-16-be"])
def test_a_named_encoding_is_read_and_written(tmp_path, encoding):
    path, text = tmp_path / "a.csv", "input;expected\r\nCafé?;5 €\r\n"
    path.write_bytes(text.encode(encoding))
    with pytest.raises(UsageError, match="set the suite's `encoding`"):
        load_dataset(tmp_path, ["a.csv"], Fields())
    assert load_dataset(tmp_path, ["a.csv"], Fields(), encoding).cases[0].expected == "5 €"
    append_cases(path, [Case(id="", input="Thé?", expected="4 €")], Fields(), encoding)
    assert path.read_bytes() == f"{text}Thé?;4 €\r\n".encode(encoding)


@pytest.mark.parametrize(
    ("data", "encoding", "cause"),
    [
        (b"input\nq\n", "klingon", "`klingon` is no encoding"),
        (b"input\nq\n", "hex", "`hex` is no encoding"),
        ("input\nq\n".encode("utf-8-sig"), "cp1252", "marked as UTF-8"),
        (b"input\n\x81\n", "cp1252", "a.csv:2: this is not cp1252 text"),
    ],
)
def test_a_wrong_encoding_is_refused(tmp_path, data, encoding, cause):
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(UsageError, match=cause):
        load_dataset(tmp_path, ["a.csv"], Fields(), encoding)
