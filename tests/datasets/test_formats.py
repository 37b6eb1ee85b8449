import pytest

from evalgate.config.suites import Fields
from evalgate.datasets.loading import cases_from_rows, load_dataset
from evalgate.datasets.rows import read_rows
from evalgate.errors import UsageError

CLEAN = [("a", "Ça va, Zoé?", "oui"), ("b", "two\nlines", "0042")]
A = '{"id": "a", "input": "Ça va, Zoé?", "expected": "oui"}'
B = '{"id": "b", "input": "two\\nlines", "expected": "0042"}'
ROWS = 'a,"Ça va, Zoé?",oui\nb,"two\nlines",0042\n'
CSV = "id,input,expected\n" + ROWS
YAML = """\
- id: a
  input: Ça va, Zoé?
  expected: oui
- id: b
  input: |-
    two
    lines
  expected: 0042
"""
SAVED = {
    "plain.jsonl": (f"{A}\n{B}\n", [1, 2]),
    "gaps.jsonl": (f"# made by hand\n{A}\n\n\ufeff{B}", [2, 4]),
    "array.jsonl": (f"[{A},\n{B}]", [1, 2]),
    "array.json": (f"[\n  {A},\n\n  {B}\n]\n", [2, 4]),
    "wrapped.json": (f'{{"labels": ["x"],\n"examples": [\n{A},\n{B}]}}', [3, 4]),
    "own-wrapper.json": (f'{{"support": [{A}, {B}]}}', [1, 1]),
    "lines.json": (f"{A}\n{B}\n", [1, 2]),
    "plain.yaml": (YAML, [1, 4]),
    "wrapped.yml": (f"# é\nname: support\ncases:\n{YAML}", [4, 7]),
    "with-prompt.yaml": (f"prompt: Be brief.\ncases:\n{YAML}", [3, 6]),
    "documents.yaml": (f"---\n{A}\n---\n{B}\n---\n", [2, 4]),
    "plain.csv": (CSV, [2, 3]),
    "UPPER.CSV": (" ID ,Input,EXPECTED \n" + ROWS, [2, 3]),
    "semicolons.csv": ('id;input;expected\na;Ça va, Zoé?;oui\nb;"two\nlines";0042\n', [2, 3]),
    "titled.csv": ("Support cases, March\n,,\n" + CSV + ",,\n\n", [4, 5]),
    "sep.csv": ("sep=,\n" + CSV, [3, 4]),
    "spaced.csv": ('id, input, expected\na, "Ça va, Zoé?", oui\nb, "two\nlines", 0042', [2, 3]),
    "index.csv": (',id,input,expected\n0,a,"Ça va, Zoé?",oui\n1,b,"two\nlines",0042\n', [2, 3]),
    "joined.csv": (CSV.replace("\nb,", "\nid,input,expected\nb,"), [2, 4]),
    "plain.tsv": ('id\tinput\texpected\na\tÇa va, Zoé?\toui\nb\t"two\nlines"\t0042\n', [2, 3]),
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize(("mark", "line_end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_however_it_is_saved_the_cases_and_their_lines_are_right(load, name, mark, line_end):
    text, lines = SAVED[name]
    cases = load(name, mark + text.replace("\n", line_end)).cases
    assert [(case.id, case.input, case.expected) for case in cases] == CLEAN
    assert [(case.file, case.line) for case in cases] == [(name, line) for line in lines]


@pytest.mark.parametrize(
    "written", ["0042", "N/A", "None", "no", "1.10", "2024-01-02", "12:30", "1e3", ".nan", "True"]
)
def test_values_are_kept_as_written(load, written):
    assert load("a.csv", f"input,expected\nq,{written}\n").cases[0].expected == written
    (case,) = load("a.yaml", f"- id: {written}\n  input: q\n  expected: {written}\n").cases
    assert (case.id, case.expected) == (written, written)


def test_yaml_values_are_typed_where_nothing_is_lost(load):
    text = "- {input: 7, expected: 0, a: false, b: 1.5, c: ~, d: '3', e: !!str 4}"
    (case,) = load("a.yaml", text).cases
    assert (case.input, case.expected) == ("7", 0)
    assert case.extra == {"a": False, "b": 1.5, "c": None, "d": "3", "e": "4"}


def test_an_expected_object_is_compared_as_json(load):
    (case,) = load("a.yaml", "- {input: {v: 1.10}, expected: {price: 1.50, zip: 01234}}").cases
    assert (case.input, case.expected) == ({"v": "1.10"}, {"price": 1.5, "zip": "01234"})


def test_yaml_aliases_and_merges(load):
    text = (
        "base: &b {expected: x, tags: [t]}\n"
        "cases:\n- {<<: *b, input: p}\n- {expected: y, <<: *b, input: q}\n"
    )
    cases = load("a.yaml", text).cases
    assert [(case.expected, case.tags) for case in cases] == [("x", ("t",)), ("y", ("t",))]


def test_a_line_separator_and_template_marks_are_text(load):
    text = "a\u2028b {{ other }} {% x ${HOME}"
    assert [case.input for case in load("a.jsonl", f'{{"input": "{text}"}}').cases] == [text]
    assert [case.input for case in load("a.csv", f"input\n{text}\n").cases] == [text]


def test_nan_is_a_missing_value(load):
    assert load("a.jsonl", '{"input": "q", "expected": NaN}').cases[0].expected is None


def test_a_short_row_is_filled_with_a_warning(load):
    dataset = load("a.csv", "input,expected,tags,checks\np,1,t,\nq,2\n")
    assert [case.tags for case in dataset.cases] == [("t",), ()]
    assert dataset.warnings[0].startswith("a.csv:3: this row has fewer cells")


def test_a_value_that_is_a_field_name_is_not_the_header(load):
    cases = load("a.csv", "Frage,Art\nWie?,question\nGut.,reply\n", input="Frage").cases
    assert [case.input for case in cases] == ["Wie?", "Gut."]


REFUSED = [
    ("a.jsonl", "", "a.jsonl: there are no cases"),
    ("a.json", '{"cases": []}', "a.json: there are no cases"),
    ("a.yaml", "# later\n", "a.yaml: there are no cases"),
    ("a.csv", "input,expected\n", "no rows under a header"),
    ("a.csv", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
    ("a.csv", "input\nok\ncafé\n".encode("cp1252"), "a.csv:3: this is not UTF-8"),
    ("a.csv", "input\nq\n".encode("utf-16-le"), "not UTF-8"),
    ("a.csv", "```csv\ninput\nq\n```\n", "Markdown fence"),
    ("a.xls", "PK", "Save it as one of"),
    ("a.xlsx", "PK", "cannot be read as a workbook"),
    ("a.csv", "input\n<<<<<<< HEAD\nq\n", "a.csv:2: this is a merge conflict"),
    ("a.csv", "input,expected\np,1\nq, r,2\n", "a.csv:3: this row has 3 cells"),
    ("a.csv", "input,expected,tags\np,1,\nq, r,2,\n", "a.csv:3: this row has 4 cells"),
    ("a.csv", "input,expected,tags\nq, r,2,\np,1,\n", "a.csv:2: this row has 4 cells"),
    ("a.csv", "input,expected,\nq, r,2\n", "a.csv:2: `2` is in column 3"),
    ("a.csv", 'input,expected\n"p,1\nq,2\n', "a.csv:2: a quote in this row is never closed"),
    ("a.csv", "input,input\np,q\n", "two columns are named `input`"),
    ("a.csv", "input,Input\np,q\n", "name the same field"),
    ("a.csv", "Why?,Because\nHow?,So\n", "a table needs a header row"),
    ("a.csv", "id,input,expected\nx,,1\n", "a.csv:2: case `x`: its input, `input`, is missing"),
    ("a.jsonl", f'{A}\n{{"input": "q"\n{B}', "a.jsonl:2: this is not valid JSON"),
    ("a.jsonl", '{"input": "p", "input": "q"}', "`input` appears twice"),
    ("a.jsonl", '{"input": "\\ud83d"}', "lone surrogate"),
    ("a.jsonl", '{"input": "q", "expected": 1e999}', "not a finite number"),
    ("a.jsonl", '"just text"', "a case is an object"),
    ("a.json", f"[{A},\n]", "a.json:2: this is not valid JSON: a trailing comma"),
    ("a.json", f"[{A}", "cut off"),
    ("a.json", f'{{"tests": [{A}], "more": [{B}]}}', "both `tests` and `more` hold cases"),
    ("a.yaml", "- input: p\n  input: q\n", "a.yaml:2: the key `input` appears twice"),
    ("a.yaml", "- input: p\n\texpected: q\n", "not tabs"),
    ("a.yaml", "- id:\xa0x\n  input: q\n", "Line 1 has a no-break space"),
    ("a.yaml", "- input: Note: this\n", "quote text that holds `: `"),
    ("a.yaml", "- input: {{name}}\n", "Quote text that starts with `{`"),
    ("a.yaml", "- input: !!python/name:os.getcwd x\n", "YAML tag"),
    ("a.yaml", "- &a {input: *a}\n", "alias of nothing"),
    ("a.yaml", "- input: a\u2028b\n", "U+2028"),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED)
def test_a_refusal_names_its_cause(refusal, name, content, cause):
    assert cause in refusal(name, content)


def test_globs_and_several_files(tmp_path):
    (tmp_path / "d" / "e").mkdir(parents=True)
    (tmp_path / "d" / "b[1].jsonl").write_text(A)
    (tmp_path / "d" / "e" / "a.csv").write_text("question,answer\nq,1\n")
    (tmp_path / "d" / "old.xlsx").write_text("")
    dataset = load_dataset(tmp_path, ["./d/b[1].jsonl", "d/**/*"], Fields())
    assert dataset.files == ("d/b[1].jsonl", "d/e/a.csv")
    assert [case.expected for case in dataset.cases] == ["oui", "1"]
    assert dataset.fields["files"]["d/e/a.csv"]["input"] == "question"
    assert "d/old.xlsx is left out" in dataset.warnings[0]
    for pattern, cause in [("*.yaml", "no such dataset file"), ("d", "is a folder")]:
        with pytest.raises(UsageError, match=cause):
            load_dataset(tmp_path, ["d/b[1].jsonl", pattern], Fields())


def test_recorded_outputs_may_repeat_ids_and_inputs(tmp_path):
    (tmp_path / "log.csv").write_text("id,input,output\n1,q,x\n1,q,y\n")
    rows = read_rows(tmp_path / "log.csv", "log.csv")
    assert (rows[1].line, rows[1].values) == (3, {"id": "1", "input": "q", "output": "y"})
    cases = cases_from_rows(rows, "log.csv", Fields())
    assert [(case.id, case.extra["output"]) for case in cases] == [("1", "x"), ("1", "y")]
