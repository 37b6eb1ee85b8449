import json

import pytest

RULES = 'checks = [{ type = "not_contains", value = "darn" }]'
TRAFFIC = [
    {"question": "fine?", "response": "yes", "user": "u1"},
    {"question": "long " * 2000, "response": "darn", "user": "u2"},
    {"question": "again?", "response": "darn", "user": "u3"},
    {"question": "again?", "response": "darn it", "user": "u4"},
]


def dataset(project):
    return [json.loads(line) for line in project.read("cases.jsonl").splitlines()]


def test_grade_needs_no_target_and_stores_nothing(suite, project, model):
    suite(suite=RULES, target='api_key_env = "UNSET_KEY"')
    project.write_cases(TRAFFIC, "traffic.jsonl")
    ran = project.json("grade", "traffic.jsonl", expect=0)
    assert (ran.json["command"], ran.json["reason"]) == ("grade", "1 of 4 outputs passed")
    project.evalgate("grade", "traffic.jsonl", "--min-pass-rate", 0.5, expect=1)
    assert not model.requests and not list(project.root.glob(".git/**/run.json"))


def test_rows_get_what_they_lack_from_the_dataset(suite, project):
    suite(
        [{"id": "1", "input": "capital?", "expected": "Oslo"}],
        suite=RULES[:-1] + ', { type = "contains" }]',
    )
    project.write("ids.csv", "id,Output\n1,Oslo\n1,Rome\n")
    assert project.json("grade", "ids.csv").json["reason"] == "1 of 2 outputs passed"
    project.write("traffic.csv", "id,input,output\n1,other?,Rome\n2,capital?,Rome\n")
    ran = project.json("grade", "traffic.csv", expect=0)
    assert [case["candidate"]["passes"] for case in ran.cases.values()] == [1, 0]
    assert ran.suite["notes"] == ["Not applied to 1 row with no `expected`: `contains`."]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ('{"input": "a", "said": "b"}', [], "`--output-field`"),
        ('{"input": "a", "said": "b"}', ["--output-field", "sad"], "Did you mean `said`"),
        ('{"input": "a", "output": "b"}\n{"input": "c"}', [], "t.json:2: this row has no `output`"),
        ('{"input": "a", "output": "b", "latency": "1,5"}', [], "plain number"),
        ('{"id": "x", "output": "b"}', [], "no case `x`"),
        ('{"input": "a", "output": "b"}', ["--output", "t.json"], "would overwrite"),
    ],
)
def test_bad_outputs_are_refused_by_cause(suite, project, text, flags, message):
    suite(suite=RULES)
    project.write("t.json", text)
    assert message in project.evalgate("grade", "t.json", *flags, expect=2).stderr


@pytest.mark.parametrize("source", ["graded.json", "traffic.jsonl"])
def test_add_appends_each_failure_once_and_whole(suite, project, source):
    suite(suite=RULES)
    before = project.read("cases.jsonl")
    project.write_cases(TRAFFIC, "traffic.jsonl")
    project.evalgate("grade", "traffic.jsonl", "--output", "graded.json", expect=0)
    assert "Added 2 cases" in project.evalgate("add", source, "--tag", "prod", expect=0).stdout
    assert project.read("cases.jsonl").startswith(before)
    added = dataset(project)[1:]
    assert [case["input"] for case in added] == ["long " * 2000, "again?"]
    assert all(set(case) == {"id", "input", "tags"} for case in added)
    assert "Added 0 cases" in project.evalgate("add", source, expect=0).stdout
    assert project.json("run", expect=0).suite["summary"]["total"] == 3


def test_add_follows_the_output_field_and_notices_a_changed_file(suite, project):
    suite(suite=RULES)
    project.write_cases([{"id": "r", "input": "one", "reply": {"text": "darn"}}], "t.jsonl")
    project.evalgate("grade", "t.jsonl", "--output-field", "reply.text", "--output", "g.json")
    project.evalgate("add", "g.json", "--case", "r", "--expected", "uno", expect=0)
    assert dataset(project)[1]["expected"] == "uno"
    project.edit("t.jsonl", "one", "two")
    assert "has changed" in project.evalgate("add", "g.json", expect=2).stderr


def test_add_one_typed_case(suite, project):
    suite()
    flags = ["--id", "new", "--expected", "30 days", "--check", "not_contains:no"]
    project.evalgate("add", "--input", "Returns? 30 days", *flags, expect=0)
    assert project.json("run", "--case", "new", expect=0).suite["summary"]["passed"] == 1
    assert dataset(project)[1]["checks"][0]["value"] == "no"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input", "q"], "nothing to check"),
        (["--input", "q", "--check", "regex:("], "not a valid pattern"),
        (["--input", "q", "--check", "contians:x"], "Did you mean `contains`"),
        (["--input", "q", "--check", "{type"], "(char 1). Write TYPE"),
        (["--input", "q", "--expected", "a", "--id", "seed"], "has a case `seed`"),
        ([], "`--input`"),
    ],
)
def test_a_case_that_would_break_the_suite_is_not_added(suite, project, flags, message):
    suite()
    assert message in project.evalgate("add", *flags, expect=2).stderr
    assert project.git("status", "--porcelain") == ""
