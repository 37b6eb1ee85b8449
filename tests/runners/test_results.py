import json

import pytest

from evalgate import redaction
from evalgate.calls.prices import Pricing
from evalgate.config.runners import CommandRunnerSettings
from evalgate.runners.results import read_report, read_results
from evalgate.runners.tool import BrokenLaunch, Mistake


def ending(row):
    trial = row.trial(row.id, Pricing(None))
    return "crash" if trial.status == "fail" and not trial.reply else trial.status


@pytest.mark.parametrize(
    ("inside", "expected"),
    [
        ("", "pass"),
        ('<failure message="assert 503 == 200"/>', "fail"),
        ("<failure type='AssertionError' message='expected \"rate limit\" to be 1'/>", "fail"),
        ('<failure message="not polite"/>', "fail"),
        ('<failure message="KeyError: 500"/>', "crash"),
        ('<failure message="openai.BadRequestError: Error code: 400"/>', "crash"),
        ('<failure message="openai.RateLimitError: Error code: 429"/>', "error"),
        ('<failure message="urllib.error.HTTPError: HTTP Error 502"/>', "error"),
        ('<failure type="TypeError" message="fetch failed"/>', "error"),
        ('<failure type="Error" message="529 overloaded"/>', "error"),
        ("<failure>connect ECONNREFUSED 127.0.0.1:9</failure>", "error"),
        ('<flakyFailure message="expected yes"/>', "fail"),
        ('<error message="failed on setup"/>', "error"),
        ("<skipped/>", "error"),
    ],
)
def test_junit_tells_an_outage_from_a_failure(inside, expected):
    xml = f'<testsuite><testcase classname="bot" name="one">{inside}</testcase></testsuite>'
    [row] = read_results(xml.encode())
    assert (row.id, ending(row)) == ("bot::one", expected)


def test_junit_properties_describe_the_trial():
    [row] = read_results(b"""
        <?xml version="1.0"?><testsuites><testsuite><testcase name="one" time="1,200.5"><properties>
        <property name="output" value="42"/><property name="f1" value="0.5"/>
        <property name="owner" value="search"/></properties></testcase></testsuite></testsuites>""")
    assert (row.id, row.output, row.scores, row.latency) == ("one", "42", {"f1": 0.5}, 1200.5)


def test_jsonl_is_read_as_programs_write_it():
    text = (
        '\ufeff{"id": 7, "status": "pass", "output": {"a": "\u2028"}, "tags": "one", "own": 1}\r\n'
        '\r\n{"id": "b", "status": "fail", "reason": null, "scores": {"f1": NaN, "hit": true}}'
    )
    first, second = read_results(text.encode())
    assert (first.id, first.tags, first.output) == ("7", ("one",), {"a": "\u2028"})
    assert (ending(second), second.scores) == ("fail", {"hit": 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"status": "pass"}', "Line 1 of the results: the key `id` is missing"),
        ('{"id": "a", "status": "pass", "scores": {"f1": "high"}}', "scores.f1"),
        ('[{"id": "a", "status": "pass"}]', "Line 1 of the results is not an object"),
        ('{\n"id": "a"}', "Line 1 of the results is not JSON"),
    ],
)
def test_a_bad_row_is_named(text, message):
    with pytest.raises(Mistake, match=message):
        read_results(text.encode())


def test_no_secret_reaches_a_trial():
    redaction.hide("a-runners-secret")
    keys = ("id", "output", "reason")
    text = "".join(f'"{key}": "a-runners-secret", ' for key in keys)
    for more in '"status": "fail"', '"status": "error"', '"status": "skip"':
        [row] = read_results(f"{{{text}{more}}}".encode())
        assert "a-runners-secret" not in row.trial(row.id, Pricing(None)).model_dump_json()


@pytest.fixture
def report(tmp_path):
    def read(content, name="report.json", **keys):
        text = content if isinstance(content, str) else json.dumps(content, indent=2)
        (tmp_path / name).write_text(text, encoding="utf-8")
        settings = CommandRunnerSettings(type="command", argv=["run"], **keys)
        return read_report(tmp_path / name, name, settings)

    return read


def pair(key, good, bad, **more):
    return [{"id": "a", key: good, **more}, {"id": "b", key: bad, **more}]


ROWS = pair("passed", True, False, question="Why?", checks=[{"name": "tone", "passed": True}])
SHAPES = {
    "a list": (ROWS, {}),
    "beside a summary": ({"summary": {"passed": 1, "total": 2}, "passed": 1, "results": ROWS}, {}),
    "two levels down": ({"name": "run", "passed": True, "run": {"graded": ROWS}}, {}),
    "beside the failures": ({"all": ROWS, "failed_cases": ROWS[1:]}, {}),
    "beside totals by tag": ({"by_tag": {"x": {"passed": 1}}, "graded": ROWS}, {}),
    "in groups": ({"groups": [{"name": r["id"], "passed": 1, "cases": [r]} for r in ROWS]}, {}),
    "by id": ({"results": {"a": {"ok": True}, "b": {"ok": False}}}, {}),
    "words": (pair("Verdict", "PASS", "Fail"), {}),
    "a nested grade": (pair("grade", {"pass": True}, {"pass": False}), {}),
    "a call's status": (pair("correct", 1, 0, status="ok"), {}),
    "a call's status and a score": (pair("score", 1.0, 0.0, status="success"), {}),
    "an answer called result": (pair("passed", True, False, result="yes"), {}),
    "a threshold": (pair("score", 0.7 + 0.1, 0.79), {"threshold": 0.8}),
    "named fields": (
        {"en": [{"n": "a", "x": {"fine": "yes"}}], "de": [{"n": "b", "x": {"fine": "no"}}]},
        {"fields": {"rows": "*", "id": "n", "status": "x.fine"}},
    ),
    "JSONL with totals": (
        "".join(f"{json.dumps(row)}\n" for row in [*ROWS, {"passed": 1, "total": 2}]),
        {"name": "out.jsonl"},
    ),
    "CSV": (
        "\ufeffid,Question,Passed\r\na,Why?,True\r\nb,How?,False\r\nTOTAL,,1\r\n",
        {"name": "out.csv"},
    ),
    "YAML": ("cases:\n- {name: a, ok: yes}\n- {name: b, ok: no}\n", {"name": "out.yaml"}),
    "JUnit": (
        '<testsuite><testcase name="a"/><testcase name="b"><failure/></testcase></testsuite>',
        {"name": "out.xml"},
    ),
}


@pytest.mark.parametrize(("content", "keys"), SHAPES.values(), ids=SHAPES)
def test_the_rows_of_a_report_are_found(report, content, keys):
    assert [(row.id, ending(row)) for row in report(content, **keys)] == [
        ("a", "pass"),
        ("b", "fail"),
    ]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"passed": False, "error": "Error code: 429 - slow down"}, "error"),
        ({"passed": False, "output": "ERROR: HTTP 503", "error": "HTTP 503"}, "error"),
        ({"passed": True, "output": "", "error": "Connection error."}, "error"),
        ({"passed": False, "output": "No.", "error": "it lacks 'rate limit'"}, "fail"),
        ({"passed": False, "error": "too long"}, "fail"),
        ({"passed": False, "error": "KeyError: 'text'"}, "crash"),
        ({"error": "'text'"}, "crash"),
        ({"passed": False, "status": "skipped"}, "error"),
        ({"passed": True, "error": None}, "pass"),
    ],
)
def test_a_scripts_error_is_an_outage_a_crash_or_a_reason(report, keys, expected):
    assert ending(report([{"id": "a", **keys}, {"id": "b", "passed": True}])[0]) == expected
    assert ending(report({"results": [{"id": "a", **keys}]})[0]) == expected


def test_a_report_describes_its_cases(report):
    keys = {"question": "Why?", "expected": "So.", "answer": "No.", "passed": False, "score": 0.5}
    [row] = report([keys | {"latency_ms": 250, "input_tokens": 7, "category": "faq", "source": 1}])
    assert row.id.startswith("why-")
    assert (row.input, row.expected, row.output, row.tags) == ("Why?", "So.", "No.", ("faq",))
    assert (row.scores, row.latency, row.usage) == ({"score": 0.5}, 0.25, {"input_tokens": 7})


def test_a_fingerprint_follows_the_question_and_not_the_id_or_the_prompt(report):
    def fingerprint(**keys):
        return report([{"id": "a", "passed": True} | keys])[0].fingerprint

    assert fingerprint(question="Why?") == fingerprint(question="Why?", id="renamed")
    assert fingerprint(question="Why?") != fingerprint(question="Why?", expected="So.")
    assert fingerprint(prompt="Be kind. Why?") == fingerprint(prompt="Be rude. Why?")
    assert fingerprint(request={"input": "Be kind."}) == fingerprint(request={"input": "Be rude."})
    assert fingerprint(case={"input": "Why?"}) != fingerprint(case={"input": "How?"})
    assert fingerprint(expected="yes") != fingerprint(expected="yes", id="another")


@pytest.mark.parametrize("left_out", [["expected"], ["question"], ["question", "expected"]])
def test_a_row_that_says_less_may_be_the_same_case(report, left_out):
    keys = {"id": "a", "passed": False, "question": "Why?", "expected": "So."}
    [whole], [less] = report([keys]), report([keys | dict.fromkeys(left_out)])
    [edited] = report([keys | {"expected": "Because."}])
    assert less.fingerprint in whole.case().partial_fingerprints
    assert edited.fingerprint not in whole.case().partial_fingerprints


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ('{"results": [{"id": "a", "passed": true}, {"id": "b", "pa', {}, "report.json:1: .*JSON"),
        ("", {}, "is empty"),
        ({"passed": 3, "total": 4}, {}, "says which case a row is. Its rows have `passed`"),
        (pair("output", "x", "y"), {}, "says whether a case passed. Its rows have `id`"),
        (pair("score", 0.9, 0.2, status="ok"), {}, "set `threshold`"),
        (pair("passed", True, "partly"), {}, "case `b`: `passed` is `partly`"),
        (pair("tone", {"pass": 1}, {"pass": 1}, facts={"pass": 0}), {}, "whether a case passed"),
        (pair("passed", True, None), {}, "case `b`: `passed` is `null`"),
        ({"before": ROWS, "after": ROWS}, {}, "under each of `before`, `after`"),
        ({"failures": ROWS[1:]}, {}, "which case a row is"),
        (ROWS, {"fields": {"status": "good"}}, "No row of `report.json` has `good`"),
        ({"results": ROWS}, {"fields": {"rows": "cases"}}, "no rows at `cases`"),
    ],
)
def test_a_report_that_cannot_be_read_says_why(report, content, keys, message):
    with pytest.raises(BrokenLaunch, match=message):
        report(content, **keys)
