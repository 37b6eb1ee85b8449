"""A test that we know we misread does not run, and the line that the error gives settles it."""

import json
import re
import tomllib

import pytest

from evalgate.config.suites import Suite
from evalgate.errors import UsageError
from evalgate.runners.suite_dataset import dataset_of

MODEL = {"type": "openai", "model": "m"}
CASE = {"input": "q", "expected": "a"}
CHAT = [{"role": "user", "content": "Capital of Peru?"}, {"role": "assistant", "content": "Lima"}]
FACTS = {"expected_response": "a", "expected_facts": ["b"]}


@pytest.fixture
def read(tmp_path):
    """Reads one record, or a file's text, as the dataset of a suite with these settings."""
    (tmp_path / "cat.png").write_bytes(b"\x89PNG")
    (tmp_path / "own.py").write_text("def check(case, output):\n    return case['must_include']\n")

    def read(content, name="a.jsonl", **settings):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        suite = {"dataset": name, "target": MODEL, "checks": [{"type": "length", "max": 9}]}
        return dataset_of(Suite.model_validate(suite | settings), tmp_path)

    return read


def refusal(read, *arguments, **settings):
    with pytest.raises(UsageError) as caught:
        read(*arguments, **settings)
    return str(caught.value)


def ways_out(message):
    """Gives each line of configuration that the message offers, as a suite's settings."""
    lines = re.findall(r"`(fields = \{.*?\})`", message)
    lines += [f"checks = [{check}]" for check in re.findall(r"`(\{ type = .*? \})`", message)]
    prompts = re.findall(r"put (\{\{.*?\}\}) in the prompt", message)
    return [*map(tomllib.loads, lines), *({"target": MODEL | {"prompt": p}} for p in prompts)]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (CASE | {"forbidden": ["x"]}, 'type = "not_contains", value = "{{forbidden}}"'),
        (CASE | {"Banned Words": "x"}, "`Banned Words` looks like an expectation"),
        (CASE | {"expected_intent": "refund"}, "`expected_intent` looks like"),
        (CASE | {"should_escalate": False}, "`should_escalate` looks like"),
        (CASE | {"grading_criteria": "Is kind."}, 'type = "judge"'),
        (CASE | {"expectations": ["Is kind."]}, 'type = "judge"'),
        (CASE | {"must_include": ["x"]}, 'value = "{{must_include}}"'),
        ({"input": "q", "expcted": "a"}, "Did you mean `expected`?"),
        ({"input": "q", "ideal_answer": "a"}, 'expected = "ideal_answer"'),
        ({"inputs": "q", "expectations": FACTS}, "`expectations.expected_facts` looks like"),
        (CASE | {"instruction": "Translate."}, "`instruction` is not sent"),
        (CASE | {"system": "Be brief."}, "`system` is not sent"),
        (CASE | {"scan": "cat.png"}, "`scan` names an image"),
        (CASE | {"choices": ["x", "y"], "expected": "E"}, "with the answer among them"),
        ({"messages": CHAT}, "end with the assistant's reply"),
        (CASE | {"input": "file://q.txt"}, "would be sent as it stands"),
    ],
)
def test_a_field_that_nothing_acts_on_is_refused_with_lines_that_settle_it(read, record, cause):
    message = refusal(read, record)
    assert message.startswith("a.jsonl:1: case `")
    assert cause in message
    assert ways_out(message)
    for settings in ways_out(message):
        assert read(record, **settings).warnings == ()


@pytest.mark.parametrize(
    "check",
    [
        {"type": "contains", "value": "{{must_include}}"},
        {"type": "contains", "value": "{{must_include.0}}"},
        {"type": "judge", "rubric": "Does it say {{must_include}}?"},
        {"type": "command", "argv": ["true"], "stdin": "{{must_include}}"},
        {"type": "python", "function": "own:check"},
    ],
)
def test_a_field_that_a_check_reads_is_never_refused(read, check):
    assert read(CASE | {"must_include": ["x"]}, checks=[check]).warnings == ()


def test_a_field_that_few_cases_have_gets_a_way_out_that_spares_the_others(read):
    def rows(**fields):
        return [CASE | fields, {"input": "p", "expected": "b"}]

    assert "Rename it `must_not_match`" in refusal(read, rows(forbidden=["x"]), "a.json")
    assert "Rename it `must`" in refusal(read, rows(must_include=["x"]), "a.json")
    check = re.search(r'`(\{"type".*?)` ?\.', refusal(read, rows(rubric="Kind."), "a.json"))[1]
    assert read(rows(rubric="Kind.", checks=[json.loads(check)]), "a.json").warnings == ()


def test_a_check_answers_only_for_what_it_reads(read):
    about_something_else = [{"type": "python", "function": "own:check"}]
    assert "`forbidden`" in refusal(read, CASE | {"forbidden": "x"}, checks=about_something_else)
    one_key = [{"type": "contains", "value": "{{expectations.expected_facts}}"}]
    record = {"inputs": "q", "expectations": FACTS | {"guidelines": ["Be kind."]}}
    assert "`expectations.guidelines`" in refusal(read, record, checks=one_key)
    own = [{"type": "judge", "rubric": "Avoids {{forbidden}}?"}]
    rows = [CASE | {"forbidden": "x", "checks": own}, {"id": "b", "input": "p", "forbidden": "x"}]
    assert "case `b`" in refusal(read, rows, "a.json")


@pytest.mark.parametrize(
    ("fields", "settings", "warning"),
    [
        ({"forbidden": [], "expected_x": None, "reference_answer": "b"}, {}, None),
        ({"forbidden": ["x"]}, {"fields": {"checks": ""}}, None),
        ({"instruction": "x"}, {"target": {"type": "command", "argv": ["cat"]}}, None),
        ({"history": []}, {}, None),
        ({"context": ["x"]}, {}, "`context` is not sent"),
        ({"system": "old"}, {"target": MODEL | {"system": "new"}}, "`system` is not sent"),
    ],
)
def test_a_test_that_is_still_right_runs(read, fields, settings, warning):
    warnings = read(CASE | fields, **settings).warnings
    assert [warning in each for each in warnings] == [True] * bool(warning)


def test_without_a_suite_an_expectation_may_yet_be_read(load):
    (warning,) = load("a.jsonl", [CASE | {"forbidden": ["x"]}]).warnings
    assert "no check reads it" in warning


def test_what_an_adk_case_cannot_be_held_to_is_refused(read):
    def case(*parts, **rest):
        said = {"user_content": {"parts": [{"text": "Hi"}, *parts]}}
        return {"eval_id": "a", "conversation": [said | rest]}

    assert "`rubrics` looks like" in refusal(read, case(rubrics=[{"rubric_id": "kind"}]))
    assert "`inline_data`" in refusal(read, case({"inline_data": {"data": "AA=="}}))


def test_references_that_do_not_match_the_turns_are_refused(read):
    record = {"turns": ["p", "q"], "references": ["a"]}
    (settings,) = ways_out(refusal(read, record))
    assert read(record, **settings).cases[0].expected == ["a"]


def test_promptfoo_says_when_a_list_is_one_value(read):
    test = {"vars": {"a": ["x", "y"]}}
    assert "disableVarExpansion" in refusal(read, test)
    assert len(read(test | {"options": {"disableVarExpansion": True}}).cases) == 1


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("utterance,intent\nhi,greet\nprompt,answer\nbye,leave\n", ["hi", "prompt", "bye"]),
        ("text,intent\nhi,greet\ninput,expected\nbye,leave\n", ["hi", "input", "bye"]),
        ("id,text\n1,hi\nprompt,answer\n", ["hi", "answer"]),
        ("Prompt,v2\nquestion,answer\nhi,hello\n", ["question", "hi"]),
        ("Prompt,v2\nquestion,label\nhi,greet\n", ["question", "hi"]),
    ],
)
def test_a_header_that_could_be_either_of_two_rows_is_refused(read, text, inputs):
    message = refusal(read, text, "a.csv")
    assert "the header could be this row or line 1" in message
    (settings,) = ways_out(message)
    dataset = read(text, "a.csv", **settings)
    assert ([case.input for case in dataset.cases], dataset.warnings) == (inputs, ())


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("Prompt,v2\nOwner,QA\n\nQuestion,Best Answer\nhi,hello\n", {}),
        ("Prompt,v2\ninput,expected\nhi,hello\n", {}),
        ("Prompt,v2,\nid,question,answer\n1,hi,hello\n", {}),
        ("Prompt,v2\nFrage,Antwort\nhi,hello\n", {"input": "Frage", "expected": "Antwort"}),
        ("question,answer\nhi,hello\nprompt,answer\n", {}),
    ],
)
def test_a_header_that_the_file_or_the_suite_settles_is_taken(read, text, fields):
    case = read(text, "a.csv", fields=fields).cases[0]
    assert (case.input, case.expected) == ("hi", "hello")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "- input: p\n- input: q\n  expected: Order #12\n", "a.yaml:3: case `q-"),
        ("a.yaml", "- input: q\n  expected: #fff\n- input: p", "a.yaml:2: case `q-"),
        ("a.yaml", "cases:\n- input: Where is order # 12", "YAML takes `# 12`"),
        ("a.yaml", "- input: q\n  must:\n  - Room #4b\n", "YAML takes `#4b`"),
        ("a.yaml", "- input: q\n  order: Order #12\n", "YAML takes `#12`"),
        ("a.yaml", "base: &b\n  expected: Order #12\ncases: [{<<: *b, input: q}]", "a.yaml:2"),
        ("a.yaml", "forbidden: [x]\ncases: [{input: q}]", "`forbidden` stands outside every case"),
        ("a.csv", 'input,checks\nq,"- type: contains\n  value: Order #12"\n', "YAML takes `#12`"),
        ("a.csv", 'input,expected,tags\n{"a": 1, "b": 2},yes\n', '`{"a": 1` opens a bracket'),
        ("a.csv", "input,expected,tags\nWhat is max(1,2)?,2\n", "opens a bracket"),
        ("a.csv", "input,expected\np,1\nq;2\n", "ends before `expected`"),
    ],
)
def test_a_value_that_is_cut_short_is_refused(read, name, text, cause):
    assert cause in refusal(read, text, name, target=MODEL | {"system": "About {{order}}."})


@pytest.mark.parametrize(
    ("name", "text", "warnings"),
    [
        ("a.yaml", "- input: 'Order #12'\n  expected: a # why\n", 0),
        ("a.yaml", "- input: q\n  checks:\n  - type: length #short\n    max: 9 #letters\n", 0),
        ("a.yaml", "forbidden: &f [x]\ncases: [{input: q, must_not_match: *f}]", 0),
        ("a.yaml", "- input: q\n  description: Fixes #12\n", 1),
        ("a.csv", 'input,expected\n"print(",x)\nSad :(,Smile :)\n', 0),
        ("a.csv", "input,expected\np,1\nq,\n", 0),
    ],
)
def test_a_value_that_is_whole_or_unused_is_not(read, name, text, warnings):
    assert len(read(text, name).warnings) == warnings


def test_the_command_refuses_before_any_call_and_runs_once_a_check_reads_it(project, model):
    model.answer = lambda _: "a, and the PIN"
    target = f'[suites.s.target]\ntype = "openai"\nmodel = "m"\nbase_url = "{model.url}"\n'
    suite = '[suites.s]\ndataset = "a.csv"\nencoding = "cp1252"\ntrials = 1\n'
    project.write("evalgate.toml", suite + target)
    (project.root / "a.csv").write_bytes("input,expected,forbidden\nCafé?,a,PIN\n".encode("cp1252"))
    project.commit()
    assert "`forbidden` looks like an expectation" in project.evalgate("run", expect=2).stderr
    assert not model.requests
    check = 'checks = [{ type = "not_contains", value = "{{forbidden}}" }]\n'
    project.write("evalgate.toml", suite + check + target)
    assert "Café?" in project.evalgate("cases", expect=0).stdout
    assert project.evalgate("cases", "a.csv", expect=0).stderr == ""
    assert "PIN" in project.evalgate("run").stdout


@pytest.mark.parametrize("skill", [{"skill_name": " pdf "}, {"skillName": "pdf"}])
def test_a_skills_name_is_read_as_meant(read, skill):
    evals = [{"id": "1 ", "prompt": "Go", "expectations": ["It goes."]}]
    (case,) = read(skill | {"evals": evals}, "evals.json").cases
    assert (case.id, case.tags, case.checks[0].value) == ("pdf-1", ("pdf",), "It goes.")


@pytest.mark.parametrize("skill", [{}, {"skill_name": " "}, {"skill_name": None}])
@pytest.mark.parametrize("key", ["expectations", "assertions"])
def test_a_skills_evals_without_its_name_are_refused_for_that(read, skill, key):
    evals = [{"id": 1, "prompt": "Go", key: ["It goes."]}]
    assert "has no `skill_name`" in refusal(read, skill | {"evals": evals}, "evals.json")


def test_a_description_is_not_silently_taken_for_a_skills_answer(read, tmp_path):
    (tmp_path / "evals").mkdir()
    evals = {"evals": [{"prompt": "Go", "expected_output": "It goes."}]}
    assert "has no `skill_name`" in read(evals, "evals/evals.json").warnings[0]
    assert read(evals, "evals/evals.json", fields={"expected": "expected_output"}).warnings == ()
    assert read(evals, "evals.json").warnings == ()


def test_a_pattern_that_finds_no_answer_among_options_names_its_case(read):
    record = {"id": "x", "input": "q", "choices": ["a", "b"], "answer": "-"}
    fields = {"expected": {"field": "answer", "pattern": r"\w"}}
    assert "case `x`: the pattern" in refusal(read, record, fields=fields)
