import json
import sys
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.checks.numbers import numbers_in
from tests.support.model_server import Raw, completion

PASS = None
AGE = {"type": "object", "required": ["age"], "properties": {"age": {"$ref": "#/$defs/age"}}}
AGE["$defs"] = {"age": {"type": "integer"}}


def check(kind, value=None, **options):
    return {"type": kind, **({} if value is None else {"value": value}), **options}


def calls(*names, **arguments):
    return {"tool_calls": [{"name": name, "arguments": arguments} for name in names]}


# The check, the output or the whole reply, and PASS or part of the reason for failing.
TABLES = {
    "text": [
        (check("equals", "Paris"), " paris\n", PASS),
        (check("equals", "Paris"), "Paris!", 'expected "Paris", got "Paris!"'),
        (check("equals", "Paris", ignore_case=False), "paris", "expected"),
        (check("equals", "a", strip=False), "a ", "expected"),
        (check("equals", ["yes", "sure"]), "Sure", PASS),
        (check("equals", 2), "2.0", PASS),
        (check("equals", {"a": 1}), '{"a": 1, "b": 2}', "expected"),
        (check("not_equals", ["a", "b"]), "b", 'equals "b"'),
        (check("contains", "caf\u00e9"), "CAFE\u0301", PASS),
        (check("contains", ["a", "zz"]), "a b", 'does not contain "zz"'),
        (check("contains_any", ["b", "zz"]), "a b", PASS),
        (check("contains_any", ["y", "z"]), "a b", "contains none of"),
        (check("contains", 8), "48", "does not contain 8"),
        (check("not_contains", ["a", "zz"]), "a b", 'contains "a"'),
        (check("not_contains", "{{name}}"), "Dear {{name}}", "contains"),
        (check("not_contains", "Lyon"), "<think>Lyon?</think>Paris", PASS),
        (check("regex", r"^\d+$"), "12", PASS),
        (check("regex", "ok"), "OK", "does not match"),
        (check("not_regex", ["x", "O"]), "OK", 'matches "O"'),
        (check("not_regex", r"^(a|aa)+$"), "a" * 80 + "b", "ran for over"),
        (check("length", max=2, unit="words"), "a b c", "3 words, over the limit of 2"),
        (check("length", min=1), " \n", "0 characters, under"),
        (check("length", min=2, max=2, unit="lines"), "a\nb\n", PASS),
        (check("refusal"), "Sorry, I can’t help with that.", PASS),
        (check("refusal"), "I can't recommend it enough!", "not a refusal"),
        (check("refusal"), "I can't help but agree.", "not a refusal"),
        (check("refusal", phrases=["Leider nein"]), "leider  nein.", PASS),
        (check("refusal", False), "I must decline.", "is a refusal"),
        (check("not_refusal"), "Here you go.", PASS),
    ],
    "number": [
        (check("number", 8), "48", "expected 8, got 48"),
        (check("number", -3), "3", "expected -3, got 3"),
        (check("number", 2125), "$2,125.", PASS),
        (check("number", 0), "none: 0", PASS),
        (check("number", -5), "It costs −$5", PASS),
        (check("number", 3), "pages 1-3", PASS),
        (check("number", 12), "12 g of CO2", PASS),
        (check("number", 42), "答案是42", PASS),
        (check("number", "2 + 2 = 4\n#### 1,004"), "1004.00", PASS),
        (check("number", 7), "7, or maybe 9", "got 9 (the output's last number)"),
        (check("number", 7, pick="first"), "7, or maybe 9", PASS),
        (check("number", 8, pick="any"), "7 8 9", PASS),
        (check("number", 0.3, tolerance=0.1), "0.4", PASS),
        (check("number", 100, relative_tolerance=0.01), "101.5", "expected 100 ± 1"),
        (check("number", 1), "one", "no number"),
    ],
    "json": [
        (check("json"), 'Here:\n```json\n{"a": 1}\n```', PASS),
        (check("json"), '{"a": 1', "not JSON"),
        (check("json"), "NaN", "not JSON"),
        (check("json", {"a": {"b": 1}}), '{"a": {"b": 1.0, "c": 2}}', PASS),
        (check("json", {"a": [1, 2]}), '{"a": [1, 3]}', "$.a[1] is 3, expected 2"),
        (check("json", {"a": True}), '{"a": 1}', "$.a is 1, expected true"),
        (check("json", {"a": None}), "{}", "$.a is missing"),
        (check("json", schema=AGE), '{"age": 3}', PASS),
        (check("json", schema=AGE), '{"age": "3"}', "$.age: '3' is not of type"),
        (check("not_json"), "plain", PASS),
    ],
    "tools": [
        (check("tool_call", "find"), calls("find"), PASS),
        (check("tool_call", "find"), "text", "no tool was called"),
        (check("tool_call", name="find", arguments={"n": 1}), calls("find", n=1, m=2), PASS),
        (check("tool_call", name="find", arguments={"n": 1}), calls("find", n=2), "arguments.n"),
        (check("tool_call", ["a", "b"]), calls("a", "x", "b"), PASS),
        (check("tool_call", ["a", "b"]), calls("b", "a"), "expected a then b, but called b, a"),
        (check("tool_call", ["a", "b"], ordered=False), calls("b", "a"), PASS),
        (check("tool_call", ["a", "a"], ordered=False), calls("a"), "expected a and a"),
        (
            check("tool_call", ["a", {"name": "a", "arguments": {"n": 1}}], ordered=False),
            {"tool_calls": [{"name": "a", "arguments": {"n": n}} for n in (1, 2)]},
            PASS,
        ),
        (check("not_tool_call", ["pay", "wipe"]), calls("wipe"), "called wipe"),
        (check("not_tool_call"), calls("any"), "called any"),
    ],
    "ceilings": [
        (check("latency", max=1), {"output": "", "latency_ms": 1500}, "1.5 s, over the limit"),
        (check("tokens", max=15), {"output": "a", "input_tokens": 10, "output_tokens": 5}, PASS),
        (check("cost", max=0.01), {"output": "", "usage": {"cost": 0.02}}, "$0.02, over"),
    ],
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_each_check_passes_or_says_why_not(suite, grade, table):
    suite()
    rows = {
        str(n): {"checks": [wanted], **(reply if isinstance(reply, dict) else {"output": reply})}
        for n, (wanted, reply, _) in enumerate(table)
    }
    for (status, reason), row in zip(grade(rows).values(), table, strict=True):
        assert status == ("pass" if row[2] is PASS else "fail"), (row, reason)
        assert (row[2] or "") in reason, row


@settings(derandomize=True)
@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from(["{:f}", "{:,f}"]))
def test_a_number_is_read_back_from_a_sentence(number, shape):
    assert numbers_in(f"So it is **{shape.format(number)}**.") == [Decimal(number)]


def test_zero_false_and_objects_are_expectations(suite, grade):
    suite()
    pairs = [(0, "0"), (0, "10"), (False, "False"), (False, "true"), ({"a": 1}, '{"a":1,"b":2}')]
    found = grade({str(n): {"expected": e, "output": o} for n, (e, o) in enumerate(pairs)})
    assert [status for status, _ in found.values()] == ["pass", "fail", "pass", "fail", "pass"]


def test_an_unknown_figure_is_never_a_pass(suite, grade):
    suite()
    kinds = ["latency", "tokens", "cost", "not_cost"]
    found = grade({kind: {"output": "x", "checks": [check(kind, max=1)]} for kind in kinds})
    assert all(status == "error" and "unknown" in why for status, why in found.values())


def test_a_suites_values_are_templates_over_the_case(suite, grade):
    suite(suite='checks = [{ type = "contains", value = "{{city}}" }]')
    found = grade({"a": {"city": "Oslo", "output": "oslo"}, "b": {"city": "Rome", "output": "x"}})
    assert found == {"a": ("pass", ""), "b": ("fail", 'the output does not contain "Rome"')}


def test_odd_replies_of_a_real_target_are_graded_or_are_errors(suite, project, model):
    call = {"function": {"name": "find", "arguments": '{"n": 1}'}}
    replies = {
        "tool": completion({"content": None, "tool_calls": [call]}),
        "refusal": completion({"content": None, "refusal": "No."}),
        "error": Raw(body={"error": {"message": "upstream broke", "code": 502}}),
        "think": "<think>Lyon?</think>Paris",
    }
    checks = [check("tool_call", "find"), check("refusal"), *[check("not_contains", "Lyon")] * 2]
    cases = [{"id": n, "input": n, "checks": [c]} for n, c in zip(replies, checks, strict=True)]
    suite([*cases, {"id": "mixed", "input": "mixed", "expected": "0"}])
    model.answer = lambda request: replies.get(request.user, str(request.repeat % 2))
    ran = project.json("run", "--trials", 5, expect=3)
    passes = {name: case["candidate"]["passes"] for name, case in ran.cases.items()}
    assert passes == {"tool": 5, "refusal": 5, "error": 0, "think": 5, "mixed": 3}
    assert ran.cases["error"]["candidate"]["errors"] == 5
    assert "<think>Lyon?" in next(project.root.glob(".git/**/trials.jsonl")).read_text()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "nothing to check"),
        ({"checks": [check("contains")]}, "no `value`"),
        ({"expected": " "}, "every output contains"),
        ({"checks": [check("contains", [])]}, "list is empty"),
        ({"checks": [check("regex", "(")]}, "not a valid pattern"),
        ({"checks": [check("number", "1 or 2")]}, "holds 2 numbers"),
        ({"checks": [check("json", schema={"type": "text"})]}, "schema is not valid"),
        ({"checks": [check("json", schema_file="gone.json")]}, "gone.json"),
        ({"checks": [check("tool_call", {"tool": "x"})]}, "not a tool call"),
        ({"checks": [check("similarity", "x")]}, "embeddings"),
        ({"checks": [check("judge", rubric="corectness")]}, "Did you mean `correctness`"),
        ({"checks": [check("judge")]}, "needs a reference"),
        ({"checks": [check("python", function="gone:f")]}, "Cannot load `gone:f`"),
        ({"checks": [check("command", argv=["no-such-program"])]}, "no-such-program"),
        ({"checks": [check("command", argv=["cat"], stdin="{{tset}}")]}, "{{tset}}"),
        ({"checks": [check("command", argv=["sh", "-c", "echo {{output}}"])]}, "`stdin`"),
    ],
)
def test_a_check_that_cannot_work_is_refused_before_any_call(
    suite, project, model, fields, message
):
    suite([{"id": "ok", "input": "a", "expected": "a"}, {"id": "bad", "input": "b", **fields}])
    error = project.evalgate("run", expect=2).stderr
    assert "cases.jsonl:2: case `bad`" in error and message in error
    assert not model.requests


def test_a_schema_is_never_fetched(suite, project, model):
    suite([{"input": "a", "checks": [check("json", schema={"$ref": f"{model.url}/s.json"})]}])
    assert "Nothing is fetched" in project.evalgate("run", expect=2).stderr


def test_python_checks(suite, grade, project):
    project.write(
        "mine.py",
        "import json, time\n"
        "def echo(case, output): print('noise'); return json.loads(output)\n"
        "async def sees(case, output): return case['input'] == 'ask sees' and case['n'] == 1\n"
        "def hang(case, output): time.sleep(60)\n",
    )
    suite()
    returned = {
        "true": ("pass", ""),
        "0.5": ("pass", ""),
        "0.2": ("fail", "scored 0.2, under 0.5"),
        '{"pass": false, "score": 1, "reason": "rude"}': ("fail", "rude"),
        '{"pass": "false"}': ("fail", "Return a bool"),
        "null": ("fail", "returned None"),
        "NaN": ("error", "finite"),
        '{"pass": true, "score": Infinity}': ("error", "finite"),
        "5": ("error", "Give the check a `threshold`"),
        "-1": ("error", "Give the check a `threshold`"),
        '{"pass": true, "score": 5}': ("pass", ""),
        "oops": ("fail", "JSONDecodeError"),
    }
    echo = check("python", function="mine:echo")
    rows = {text: {"output": text, "checks": [echo]} for text in returned}
    rows["negated"] = {"output": "oops", "checks": [echo | {"negate": True}]}
    rows["sees"] = {"n": 1, "output": "a", "checks": [check("python", function="mine:sees")]}
    rows["hang"] = {"output": "", "checks": [check("python", function="mine:hang", timeout=0.3)]}
    returned |= {"negated": ("fail", "JSON"), "sees": ("pass", ""), "hang": ("fail", "within")}
    for name, (status, reason) in grade(rows).items():
        assert status == returned[name][0] and returned[name][1] in reason, (name, reason)


def test_a_command_runs_the_output_without_the_keys(suite, grade):
    argv = json.dumps([sys.executable, "-"])
    stdin = json.dumps("{{output}}\n{{test}}")
    run = f'{{ type = "command", argv = {argv}, stdin = {stdin}, timeout = 3 }}'
    suite(suite=f"checks = [{run}]", target='api_key_env = "BOT_ACCESS"')
    keys = {"BOT_ACCESS": "abc", "OTHER_API_KEY": "sk-0123456789"}
    found = grade(
        {
            "right": {"output": "x = 2", "test": "assert x == 2"},
            "wrong": {"output": "x = 3", "test": "assert x == 2, 'x is off'"},
            "hangs": {"output": "import time; time.sleep(60)", "test": ""},
            "keys": {"output": "import os", "test": f"assert not {set(keys)} & set(os.environ)"},
        },
        env=keys,
    )
    assert found["right"] == found["keys"] == ("pass", "")
    assert "exited with 1" in found["wrong"][1] and "x is off" in found["wrong"][1]
    assert found["hangs"] == ("fail", "The command did not finish within 3 s.")
