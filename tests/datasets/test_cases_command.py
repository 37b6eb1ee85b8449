import pytest

from tests.support.project import Project

CONFIG = """
[suites.gone]
dataset = "missing.csv"
fields = { input = "note" }
target = { type = "command", argv = ["cat"] }

[suites.s]
dataset = "data/*.csv"
fields = { expected = "note" }
target = { type = "command", argv = ["cat"] }
"""


@pytest.fixture
def folder(tmp_path):
    """Not a repository."""
    folder = Project(tmp_path)
    folder.write("data/a.csv", "id,question,answer,note,category\nx,p,1,n,t\ny,p,2,m,\n")
    return folder


def test_it_warns_when_no_case_says_what_is_right(folder):
    folder.write("b.csv", "Question,Right reply\np,1\n")
    assert "--field expected=" in folder.evalgate("cases", "b.csv", expect=0).stderr
    assert not folder.evalgate("cases", "b.csv", "--field", "expected=Right reply").stderr


def test_text_shows_the_mapping_and_the_cases(folder):
    ran = folder.evalgate("cases", "data/a.csv", expect=0)
    assert ran.stdout.splitlines()[:14] == [
        "2 cases in data/a.csv",
        "",
        "Fields",
        "  id        id",
        "  input     question",
        "  expected  answer",
        "  tags      category",
        "  checks    (none)",
        "  other     note",
        "",
        "x  (data/a.csv:2)",
        "  input     p",
        "  expected  1",
        "  tags      t",
    ]
    assert ran.stderr == "warning: data/a.csv:2: the same input is repeated at data/a.csv:3.\n"


def test_json(folder):
    folder.write_cases([{"id": 1, "q": "p", "must": "a"}])
    checks = [{"type": "contains", "value": ["a"]}]
    assert folder.json("cases", "cases.jsonl", expect=0).json == {
        "fields": {"id": "id", "input": "q", "expected": None, "tags": [], "checks": ["must"]},
        "cases": [{"id": "1", "input": "p", "expected": None, "tags": [], "checks": checks}],
    }


def test_fields_come_from_the_suite_and_the_flags(folder):
    def first(*flags):
        case = folder.json("cases", "a.csv", *flags, cwd="data", expect=0).json["cases"][0]
        return case["input"], case["expected"]

    folder.write("evalgate.toml", CONFIG)
    assert first() == ("p", "n")
    assert first("--suite", "gone") == ("n", "1")
    assert first("--field", "input=id", "--field", "input=answer") == (
        {"id": "x", "answer": "1"},
        "n",
    )


def test_a_broken_configuration_is_only_a_warning(folder):
    folder.write("evalgate.toml", "[suites")
    assert "not valid TOML" in folder.evalgate("cases", "data/a.csv", expect=0).stderr


def test_a_bad_flag_is_refused(folder):
    ran = folder.evalgate("cases", "data/a.csv", "--field", "imput=note", expect=2)
    assert "Did you mean `input`?" in ran.stderr


@pytest.mark.parametrize("format", ["text", "json"])
def test_case_text_is_inert(folder, format):
    folder.write_cases([{"id": "::error::x", "input": "\x1b[2J\x9b ##[set-env]\n::stop::"}])
    shown = folder.evalgate("cases", "cases.jsonl", "--format", format, expect=0).stdout
    assert "set-env" in shown
    assert not any(mark in shown for mark in ("\x1b", "\x9b", "##[", "\n::"))
