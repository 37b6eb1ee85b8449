import csv
import io
import json
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.config.suites import Fields
from evalgate.datasets.appending import append_cases
from evalgate.datasets.loading import cases_from_rows, load_dataset
from evalgate.datasets.rows import parse_rows
from evalgate.errors import UsageError
from evalgate.records.cases import Case

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
texts = st.text(st.characters(codec="utf-8") | st.sampled_from("\n\t\"',;:#- \\\u2028\x85"))
# An input that names a file is refused, and Hypothesis finds that prefix in the source.
questions = texts.filter(lambda text: not text.startswith("file://"))
values = st.recursive(
    texts | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
records = st.lists(st.fixed_dictionaries({"input": texts, "more": values}), min_size=1, max_size=4)
WRITERS = {
    "jsonl": lambda rows: "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
    "json": lambda rows: json.dumps({"cases": rows}, indent=1),
    "yaml": yaml.safe_dump,
}


@pytest.mark.parametrize("kind", WRITERS)
@seeded
@given(records)
def test_what_a_library_writes_is_read_back(kind, rows):
    assert [row.values for row in parse_rows(WRITERS[kind](rows), kind, "a")] == rows


@seeded
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_what_a_spreadsheet_writes_is_read_back(pairs, delimiter):
    rows = [[str(n), *(cell.replace("\r", "") for cell in pair)] for n, pair in enumerate(pairs)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerows([["id", "input", "expected"], *rows])
    assert [list(row.values.values()) for row in parse_rows(text.getvalue(), "csv", "a")] == rows


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.yaml"])
@seeded
@given(inputs=st.lists(questions, min_size=1, max_size=3, unique=True), more=values)
def test_what_is_appended_is_read_back(name, inputs, more):
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate(inputs):
            case = Case(id=str(number), input=text, expected="1e3", extra={"more": more})
            append_cases(Path(folder, name), [case], Fields())
        cases = load_dataset(Path(folder), [name], Fields()).cases
    assert [(case.input, case.extra["more"]) for case in cases] == [(t, more) for t in inputs]


PIECES = [*'[]{},:"\n\t #&*!|', "- ", ": ", "  ", "1.10", "input", "checks", "assert", "type", "<<"]


@pytest.mark.parametrize("kind", ["jsonl", "json", "yaml", "csv"])
@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_any_text_gives_cases_or_an_error_that_names_the_file(kind, text):
    name = f"a.{kind}"
    try:
        cases = cases_from_rows(parse_rows(text, kind, name), name, Fields())
    except UsageError as error:
        assert str(error).startswith(f"{name}:")
    else:
        assert all(case.id and case.input is not None for case in cases)
