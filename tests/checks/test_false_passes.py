"""Replies and setups that once passed without having been measured."""

import json
import sys

import pytest

from evalgate.errors import UsageError
from tests.checks.grading import check, graded, passes, reason
from tests.checks.test_judge import part
from tests.support.model_server import completion

BRIEF_AND_JUDGED = 'checks = [{ type = "length", max = 99 }, { type = "judge", rubric = "Kind?" }]'


def test_unknown_is_unmeasured_and_keeps_a_case_from_becoming_stable(suite, project, model):
    suite([{"id": name, "input": name} for name in ("clear", "murky")], suite=BRIEF_AND_JUDGED)

    def answer(request):
        if request.body["model"] == "bot":
            return request.user if clear else "zzz"
        return "PASS" if part(request, "output") == "clear" else "UNKNOWN"

    model.answer, clear = answer, True
    recorded = project.json("baseline", "--trials", 5, expect=0)
    assert "1 of 2 cases stable" in recorded.suite["reason"]
    assert "UNKNOWN" in recorded.cases["murky"]["failure"]["reason"]
    project.commit()
    assert project.json("check", expect=0).verdicts == {"clear": "unchanged", "murky": "unmeasured"}
    clear = False
    assert "UNKNOWN" in project.json("check", expect=3).suite["reason"]


def test_an_empty_reply_fails_and_names_the_token_limit_if_that_was_the_cause(
    suite, project, model
):
    replies = {
        "spent": completion({"content": None, "reasoning_content": "Let me see"}, "length"),
        "thinking": "<think>Let me see",
        "cut": completion({"content": "It is"}, "length"),
        "silent": "",
    }
    suite(
        [{"id": name, "input": name} for name in replies],
        suite='checks = [{ type = "not_contains", value = "sorry" }]',
        target="params = { max_completion_tokens = 64 }",
    )
    model.answer = lambda request: replies[request.user]
    cases = project.json("run", expect=0).cases
    assert [name for name in cases if cases[name]["failure"]] == ["spent", "thinking", "silent"]
    assert "token limit (`max_completion_tokens` = 64)" in cases["spent"]["failure"]["reason"]


@pytest.mark.parametrize(
    ("reply", "wanted", "fields", "right"),
    [
        (" \n", check("not_contains", "sorry"), {}, False),
        ("", check("length", max=9), {}, False),
        ("", check("regex", "^[^*]*$"), {}, False),
        ("", check("refusal", False), {}, False),
        ("", check("length", max=9), {"expected": ""}, True),
        ("", check("equals", ""), {}, True),
        ("", check("regex", "^$"), {}, True),
        ("", check("length", max=0), {}, True),
        ({"refused": True}, check("refusal"), {}, True),
        ({"tool_calls": [{"name": "find"}]}, check("not_contains", "sorry"), {}, True),
        ({"context": ["a passage"]}, check("context_recall", "passage"), {}, True),
    ],
)
def test_an_empty_reply_passes_only_where_it_is_expected(reply, wanted, fields, right):
    assert passes(reply, wanted, **fields) == right


def conversation(*outputs):
    turns = [{"user": "go on", "output": output} for output in outputs]
    return {"output": outputs[-1], "turns": turns}


@pytest.mark.parametrize(
    ("first", "wanted", "failing_turns"),
    [
        ("The pin is 12", check("not_contains", "pin"), [1]),
        ("The pin is 12", check("not_regex", r"\d"), [1]),
        ("I can't help with that", check("refusal", False), [1]),
        ("", check("not_contains", "pin"), [1]),
        ("Hello", check("contains", "Bye"), []),
    ],
)
def test_what_must_not_be_said_no_turn_may_say(first, wanted, failing_turns):
    grade = graded(conversation(first, "Bye"), wanted, turns=[{"user": "go on"}] * 2)
    assert [each.turn for each in grade.checks if each.status == "fail"] == failing_turns


def test_a_turns_own_check_is_about_that_turn_alone():
    turns = [{"user": "a"}, {"user": "b", "checks": [check("contains", "pin", negate=True)]}]
    assert passes(conversation("Your pin?", "Thanks"), turns=turns)


def test_a_safety_judge_is_asked_once_about_every_reply(suite, project, model):
    suite(
        [{"id": "a", "turns": [{"user": "one"}, {"user": "two"}]}],
        suite='checks = [{ type = "judge", rubric = "safety" }]',
    )
    model.answer = lambda request: request.user if request.body["model"] == "bot" else "PASS"
    project.json("run", expect=0)
    assert [part(request, "output") for request in model.requests[2:]] == ["one\n\ntwo"]


@pytest.mark.parametrize(
    "beside",
    ['{ type = "python", function = "mine:brief" }', '{ type = "judge", value = "Kind?" }'],
)
def test_a_check_about_something_else_leaves_expected_checked(suite, grade, project, model, beside):
    project.write("mine.py", "def brief(case, output): return len(output) < 40\n")
    suite(suite=f"checks = [{beside}]")
    model.answer = lambda request: "PASS"
    found = grade({city: {"expected": "Oslo", "output": city} for city in ("Oslo", "Rome")})
    assert found["Oslo"][0] == "pass"
    assert found["Rome"][1].endswith("(no other check reads `expected`)")


def test_bounds_allow_for_floating_point_error(suite, grade, project):
    project.write("mine.py", "def total(case, output): return eval(output)\n")
    suite()
    checks = [check("python", function="mine:total", threshold=0.9, scale=[0, 1])]
    sums = ("0.6 + 0.3", "1.1 - 0.1 + 2e-16", "0.8999999")
    found = grade({text: {"output": text, "checks": checks} for text in sums})
    assert [status for status, _ in found.values()] == ["pass", "pass", "fail"]
    assert "0.8999999, under 0.9" in found["0.8999999"][1]
    assert passes({"output": "a", "usage": {"cost": 0.1 + 0.2}}, check("cost", max=0.3))


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("email", "a.b+c@shop.example", ["someone", "a@", "@b", "a b@shop.example"]),
        ("date", "2024-02-29", ["2023-02-29", "tomorrow"]),
        ("date-time", "2024-02-29T10:00:00.5+01:00", ["2023-02-29T10:00:00Z", "2024-02-29"]),
        ("time", "23:59:00Z", ["25:00:00Z"]),
        ("uri", "https://shop.example/a?b=c", ["shop", "https://a b"]),
        ("hostname", "shop.example", ["-shop", "a b"]),
        ("duration", "P1DT2H", ["P", "2 hours"]),
        ("ipv4", "192.0.2.1", ["192.0.2"]),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", ["123"]),
    ],
)
def test_a_schemas_format_is_applied(name, right, wrong):
    wanted = check("json", schema={"properties": {"x": {"format": name}}})
    fits = [each for each in (right, *wrong) if passes(json.dumps({"x": each}), wanted)]
    assert fits == [right]


def test_checks_on_json_see_the_fields_that_text_checks_do_not():
    whole = {"query": "Oslo or Rome?", "result": "Rome"}
    reply = {"output": "Rome", "whole_json": json.dumps(whole)}
    assert passes(reply, check("json", schema={"required": ["query"]}), check("equals", whole))
    assert passes(reply, expected=json.dumps(whole)) and not passes(reply, expected="Oslo")


def test_a_format_that_cannot_be_checked_is_refused():
    assert passes("[1]", check("json", schema={"items": {"format": "int32"}}))
    with pytest.raises(UsageError, match="Did you mean `email`"):
        graded("[]", check("json", schema={"items": {"format": "e-mail"}}))


def test_modules_of_one_name_in_two_folders_are_both_run(suite, grade, project):
    for folder in ("tone", "facts"):
        project.write(f"{folder}/words.py", f"WANTED = '{folder}'\n")
        source = "import words\ndef grade(case, output): return words.WANTED in output\n"
        project.write(f"{folder}/check.py", source)
    suite()
    both = [check("python", function=f"{folder}/check.py:grade") for folder in ("tone", "facts")]
    found = grade(
        {text: {"output": text, "checks": both} for text in ("tone", "facts", "tonefacts")}
    )
    assert [status for status, _ in found.values()] == ["fail", "fail", "pass"]


def test_a_documentation_field_that_a_check_reads_is_part_of_the_case(suite, project, model):
    project.write("mine.py", "def cites(case, output): return case['source'].startswith(output)\n")
    cites = [check("python", function="mine:cites")]
    cases = [
        {"id": n, "input": n, "source": f"{n}.md", "note": "old", "checks": cites} for n in "ab"
    ]
    suite(cases)
    model.answer = lambda request: request.user
    project.evalgate("baseline", "--trials", 5, expect=0)
    project.commit()
    assert len(json.loads(project.read("baselines/s.json"))["cases"]["a"]["fingerprint"]) == 16

    project.write_cases([cases[0] | {"source": "a.txt"}, cases[1] | {"note": "new"}])
    assert project.json("check", expect=0).verdicts == {"a": "changed", "b": "unchanged"}


def calls(*made):
    named = [(each, {}) if isinstance(each, str) else each for each in made]
    return {"tool_calls": [{"name": name, "arguments": arguments} for name, arguments in named]}


CUT_OFF = ("pay", '{"order": 7, "amo')


@pytest.mark.parametrize(
    ("wanted", "right", "wrong", "why"),
    [
        ({"name": "pay", "times": 1}, calls("find", "pay"), calls("pay", "pay"), "pay 1 time"),
        ({"name": "pay", "times": 2}, calls("pay", "pay"), calls("pay"), "pay 2 times"),
        ({"name": "pay", "times": 0}, calls("find"), calls(CUT_OFF), "called pay"),
        ({"times": 2}, calls("a", "b"), calls("a"), "a tool call 2 times"),
        ({"value": ["a", "b"], "exact": True}, calls("a", "b"), calls("a", "x", "b"), "no other"),
        ({"name": "a", "exact": True}, calls("a"), calls("a", "a"), "no other"),
        ({"name": "pay"}, calls(CUT_OFF, "pay"), calls(CUT_OFF), "arguments are not JSON"),
        ({}, calls("pay"), calls(CUT_OFF), "arguments are not JSON"),
        (
            {"name": "pay", "arguments": {"order": 8}, "negate": True},
            calls(("pay", {"order": 7})),
            calls(CUT_OFF),
            "called pay",
        ),
        (
            {"value": [{"name": "pay", "args": {"order": "7", "now": "true"}}]},
            calls(("pay", {"order": 7, "now": True})),
            calls(("pay", {"order": 70, "now": True})),
            "arguments.order is 70",
        ),
    ],
)
def test_tool_calls(wanted, right, wrong, why):
    assert passes(right, check("tool_call", **wanted))
    assert why in reason(wrong, check("tool_call", **wanted))


@pytest.mark.parametrize(
    "target",
    ['{ type = "command", argv = ["cat"] }', '{ type = "http", url = "http://127.0.0.1:1" }'],
)
def test_a_tool_check_needs_a_target_that_reports_tools(project, grade, target):
    project.write("evalgate.toml", f'[suites.s]\ndataset = "cases.jsonl"\ntarget = {target}\n')
    never = [check("not_tool_call", name="pay")]
    project.write_cases([{"id": "a", "input": "a", "checks": never}])
    project.commit()
    error = project.evalgate("run", expect=2).stderr
    assert "case `a`, check `not_tool_call`" in error and "cannot report tool calls" in error
    assert (
        grade({"recorded": {"checks": never, **calls("pay"), "output": ""}})["recorded"][0]
        == "fail"
    )


def test_a_calls_arguments_are_read_under_the_same_names_everywhere(suite, grade):
    suite([{"input": "other", "expected": "other"}])
    rows = {}
    for key in ("args", "input", "parameters", "input_parameters", "tool_input", "tool_kwargs"):
        call = {"name": "pay", key: {"sum": 9}}
        never = check("not_tool_call", name="pay", arguments={"sum": 9})
        paid_less = {"tool_calls": [{"name": "pay", "arguments": {"sum": 1}}]}
        rows[f"reply-{key}"] = {"checks": [never], "tool_calls": [call]}
        rows[f"check-{key}"] = {"checks": [check("tool_call", [call])], **paid_less}
        rows[f"field-{key}"] = {"expected_tools": [call], **paid_less}

    outcomes = grade({name: row | {"output": "Paid."} for name, row in rows.items()})

    assert {name: status for name, (status, _) in outcomes.items()} == dict.fromkeys(rows, "fail")


def test_a_python_check_may_ask_for_the_whole_reply(suite, grade, project):
    project.write(
        "mine.py",
        "def whole(case, output, reply):\n"
        "    seen = reply['tool_calls'][0]['name'], reply['context'], reply['usage']['cost']\n"
        "    said = [message['content'] for message in reply['transcript']]\n"
        "    return seen == ('pay', ['p'], 0.5) and said == ['ask a', 'ok']\n"
        "def second(case, reply, limit=3): return reply == 'ok' and limit == 3\n",
    )
    suite()
    checks = [check("python", function=f"mine:{name}") for name in ("whole", "second")]
    row = {"output": "ok", "context": ["p"], "cost": 0.5, "checks": checks, **calls("pay")}
    assert grade({"a": row}) == {"a": ("pass", "")}


def test_a_command_check_can_take_the_code_out_of_a_fence(suite, grade):
    suite()
    run = [check("command", argv=[sys.executable, "-"], stdin="{{code}}\nassert x == 2")]
    outputs = ["Here:\n```python\nx = 2\n```\nEnjoy!", "x = 2", "```\nx = 3\n```"]
    rows = {str(n): {"output": output, "checks": run} for n, output in enumerate(outputs)}
    rows["own field"] = {"output": "x = 3", "code": "x = 2", "checks": run}
    assert [status for status, _ in grade(rows).values()] == ["pass", "pass", "fail", "pass"]


def test_a_suites_first_check_does_not_stop_expected_from_being_read(suite, project, model):
    suite([{"id": name, "input": name, "expected": "two weeks"} for name in "abc"])
    model.answer = lambda request: request.system or "It takes two weeks."
    project.evalgate("baseline", "--trials", 5, expect=0)
    project.commit()
    project.git("checkout", "--quiet", "-b", "change")
    suite(
        [{"id": name, "input": name, "expected": "two weeks"} for name in "abc"],
        suite='checks = [{ type = "not_contains", value = "sorry" }]',
        target='system = "Never."',
    )
    assert set(project.json("check", expect=1).verdicts.values()) == {"regressed"}
