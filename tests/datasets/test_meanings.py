"""All that a file says is used, or named in a warning."""

import json

import pytest
import regex

from evalgate.config.checks import parse_check
from evalgate.records.cases import Turn
from evalgate.templates import render

RUNNER = 'runner = { type = "promptfoo"'
MLFLOW = {"expected_response": "new"}
CHAT = [{"role": "user", "content": "Capital of Peru?"}, {"role": "assistant", "content": "Lima"}]


def calls(*wanted, **options):
    return (parse_check({"type": "tool_call", "value": list(wanted), **options}),)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.jsonl", [{"question": "q", "answer": "old", "ground_truths": ["new"]}], "new"),
        ("a.jsonl", [{"question": "q", "ground_truths": ["new"]}], "new"),
        ("a.jsonl", [{"question": "q", "answer": "old", "ground_truths": []}], None),
        ("a.jsonl", [{"question": "q", "expected": "e", "ground_truths": ["x"]}], "e"),
        ("a.csv", "question,answer,Gold Answers\nq,old,['new']\n", "new"),
        ("a.jsonl", [{"inputs": {"q": "q"}, "outputs": {"answer": "a"}}], "a"),
        ("a.jsonl", [{"inputs": "q", "outputs": "old", "expectations": MLFLOW}], "new"),
        ("a.csv", f"inputs,expectations\nq,{MLFLOW}\n", "new"),
        ("a.jsonl", [{"inputs": {"q": "q"}, "outputs": {"city": "a"}}], {"city": "a"}),
        ("a.csv", "input,expected\nq,\"['a', 'b']\"\n", ["a", "b"]),
        ("a.csv", "input,expected\nq,['a b' 'c']\n", ["a b", "c"]),
        ("a.csv", 'input,expected\nq,"""a week"""\n', "a week"),
        ("a.csv", "input,expected\nq,[see above]\n", "[see above]"),
        ("a.csv", 'input,expected\nq,"[1, 2]"\n', "[1, 2]"),
    ],
)
def test_an_expectation_is_read_as_meant(load, name, content, expected):
    dataset = load(name, content)
    assert (dataset.cases[0].expected, dataset.warnings) == (expected, ())


def test_several_truths_are_alternatives(load):
    (case,) = load("a.jsonl", [{"question": "q", "ground_truths": ["a", "b"]}]).cases
    assert case.checks == (parse_check({"type": "answer", "match": "any"}),)


@pytest.mark.parametrize(
    ("name", "content", "warning"),
    [
        ("a.csv", 'input,expected\nq,"[""a"", ""b""]"\n', 'a.csv:2: `["a", "b"]` is compared'),
        ("a.yaml", "system: Be brief.\ncases: [{input: q}]\n", "does not use `system`"),
        ("a.yaml", "providers: [echo]\ntests: [{vars: {a: b}}]\n", RUNNER),
        ("a.jsonl", [{"input": "q", "outputs": {"answer": 1, "n": 2}}], '"outputs.answer"'),
        ("a.jsonl", [{"messages": CHAT}], 'set `fields = { expected = "messages" }`'),
        ("a.jsonl", [{"input": "q", "choices": ["a", "b"], "target": "z"}], "`choices` is not"),
        ("a.csv", "input,__expected\nq,note: soon\n", "`note:` is no type of assertion"),
        ("a.csv", "input,__expected\nq,is-refusal\n", RUNNER),
    ],
)
def test_what_is_not_used_as_it_may_be_meant_is_named(load, name, content, warning):
    (shown,) = load(name, content).warnings
    assert warning in shown


def test_comments_anchors_and_labels_are_no_cause_for_a_warning(load):
    text = "name: s\nbase: &b {expected: x} # why\ncases:\n- <<: *b\n  input: 'a #1' #note\n"
    assert load("a.yaml", text).warnings == ()


@pytest.mark.parametrize("choice", ["messages", "messages.-1.content"])
def test_the_last_reply_of_a_chat_as_its_reference(load, choice):
    dataset = load("a.jsonl", [{"messages": CHAT}], expected=choice)
    (case,) = dataset.cases
    assert (case.input, case.expected, dataset.warnings) == (CHAT[:1], "Lima", ())
    assert case.variables()["messages"] == CHAT[:1]


@pytest.mark.parametrize(
    "rest",
    [
        {"choices": ["Oslo", "Lima"], "target": "B"},
        {"options": {"a": "Oslo", "b": "Lima"}, "answer": "(b)"},
        {"choices": {"label": ["1", "2"], "text": ["Oslo", "Lima"]}, "answer": "2"},
        {"choices": "['Oslo', 'Lima']", "answer": 2},
        {"choices": {"label": ["A", "B"], "text": ["Oslo", "Lima"]}, "answerKey": "B"},
        {"A": "Oslo", "B": "Lima", "answer": "B"},
    ],
)
def test_options_are_put_to_the_target_and_the_answer_is_a_letter(load, rest):
    (case,) = load("a.jsonl", [{"question": "Peru?"} | rest]).cases
    assert (case.input, case.expected) == ("Peru?\n\nA) Oslo\nB) Lima", "B")
    assert case.choices == ("Oslo", "Lima")


def test_the_file_shows_whether_answers_count_from_0(load, refusal):
    rows = [{"q": f"q{n}", "choices": ["1", "7", "9"], "answer": n} for n in (1, 0)]
    assert [case.expected for case in load("a.jsonl", rows).cases] == ["B", "A"]
    assert "from 0 or from 1" in refusal("a.jsonl", [rows[0] | {"answer": 2}])


def test_options_that_the_question_lists_are_not_repeated(load):
    row = {"input": "Peru? (A) Oslo (B) Lima", "choices": ["Oslo", "Lima"], "target": "B"}
    assert load("a.jsonl", [row]).cases[0].input == row["input"]


def test_expected_tools_become_checks(load):
    rows = [
        {"input": "p", "expected_tools": ["a", {"name": "b", "input_parameters": {"n": 1}}]},
        {"input": "q", "expected_tools": []},
        {"input": "r", "expected_tool_use": [{"tool_name": "c", "tool_input": {"n": 2}}]},
    ]
    assert [case.checks for case in load("a.jsonl", rows).cases] == [
        calls({"name": "a"}, {"name": "b", "arguments": {"n": 1}}, ordered=False),
        (parse_check({"type": "not_tool_call"}),),
        calls({"name": "c", "arguments": {"n": 2}}),
    ]
    assert load("a.jsonl", rows[1:2]).cases[0].checks == ()
    assert load("a.jsonl", rows, checks="").cases[0].checks == ()


def test_a_field_that_the_suite_names_as_checks_holds_checks_whatever_its_name(load):
    check = {"type": "not_tool_call", "name": "refund"}
    rows = [{"input": "q", "expected_tools": [check]}]
    assert load("a.jsonl", rows, checks="expected_tools").cases[0].checks == (parse_check(check),)


def test_an_adk_eval_set(load):
    def said(text):
        return {"parts": [{"text": text}], "role": "user"}

    roll = {"userContent": said("Roll"), "finalResponse": said("4")}
    roll["finalResponse"]["parts"].insert(0, {"text": "A die has six sides.", "thought": True})
    roll["intermediateData"] = {"toolUses": [{"name": "roll", "args": {"sides": 6}}]}
    cases = [
        {"eval_id": "one", "conversation": [roll], "session_input": {"state": {"a": 1}}},
        {"evalId": "two", "conversation": [{"user_content": said("Hi")}, roll]},
    ]
    dataset = load("a.evalset.json", json.dumps({"eval_set_id": "s", "eval_cases": cases}))
    one, two = dataset.cases
    rolled = calls({"name": "roll", "arguments": {"sides": 6}})
    assert (one.id, one.input, one.expected, one.checks) == ("one", "Roll", "4", rolled)
    assert two.turns == (Turn(user="Hi"), Turn(user="Roll", expected="4", checks=rolled))
    (warning,) = dataset.warnings
    assert "`session_input.state`" in warning


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", "tests: [{vars: {a: b}}]\nscenarios: [{config: [{}], tests: [{}]}]\n"),
        ("a.yaml", "prompts: [p]\ntests: file://tests.csv\n"),
        ("a.yaml", "tests: [file://more.yaml]\n"),
        ("a.yaml", "- vars: {a: {b: ['file://doc.txt']}}\n"),
        ("a.yaml", "- vars: {a: x, b: 'say {{ a | upper }}'}\n"),
        ("a.yaml", "- vars: {a: [x, y]}\n"),
        ("a.csv", "doc,__expected\nfile://doc.txt,x\n"),
        ("a.csv", "input,__expected\nq,icontain: x\n"),
        ("a.csv", "input,__expected\nq,is-polite: very\n"),
        ("a.csv", "input,__expected\nq,javascript: true\n"),
    ],
)
def test_what_only_promptfoo_can_do_points_to_its_runner(refusal, name, content):
    assert RUNNER in refusal(name, content)


def test_promptfoo_assertions_keep_their_meaning(load):
    def check(**assertion):
        return load("a.jsonl", [{"vars": {"a": "b"}, "assert": [assertion]}]).cases[0].checks[0]

    assert check(type="contains-any", value='"1,000", two').value == ["1,000", "two"]
    assert check(type="is-json").whole
    assert check(type="equals", value={"a": 1}).whole
    assert "draft-07" in check(type="is-json", value={"type": "array"}).json_schema["$schema"]
    pattern = check(type="regex", value=r"^\w+[$]\$$").value
    found = [bool(regex.search(pattern, text)) for text in ("ab$$", "ab$$\n", "äb$$")]
    assert found == [True, False, False]


@pytest.mark.parametrize(
    "content",
    [
        "<think>Peru, so…</think>\nLima",
        [{"type": "reasoning", "text": "Peru, so…"}, {"type": "text", "text": "Lima"}],
        [{"text": "Peru, so…", "thought": True}, {"text": "Lima"}],
    ],
)
def test_a_thought_is_no_part_of_a_reference(load, content):
    rows = [{"messages": [CHAT[0], {"role": "assistant", "content": content}]}]
    assert load("a.jsonl", rows, expected="messages").cases[0].expected == "Lima"


@pytest.mark.parametrize("cell", ['{""question"": ""Why?"", ""id"": 1}', "{'question': 'Why?'}"])
def test_an_object_in_the_input_cell_gives_templates_its_fields(load, cell):
    (case,) = load("a.csv", f'id,inputs\na,"{cell}"\n').cases
    assert render("{{id}}: {{question}}", case.variables()) == "a: Why?"
    assert case.input == cell.replace('""', '"')


def test_a_path_reaches_into_a_cell(load):
    (case,) = load("a.csv", 'input\n"{""a"": {""b"": [7]}}"\n').cases
    assert render("{{input.a.b.0}} {{a.b.0}}", case.variables()) == "7 7"
