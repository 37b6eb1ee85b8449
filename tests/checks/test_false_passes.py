"""Replies and setups that once passed without having been measured."""

import json
import sys

import pytest

from tests.checks.grading import check, passes, reason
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


def test_a_reply_that_the_token_limit_left_empty_fails(suite, project, model):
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
    assert [name for name in cases if cases[name]["failure"]] == ["spent", "thinking"]
    assert "token limit (`max_completion_tokens` = 64)" in cases["spent"]["failure"]["reason"]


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
