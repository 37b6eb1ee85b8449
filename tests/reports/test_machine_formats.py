"""JSON, JUnit and annotations."""

import json
from xml.etree import ElementTree

import pytest

from evalgate.records.results import Result
from evalgate.reports.annotations import annotations
from evalgate.reports.formats import render
from tests.reports import samples
from tests.reports.samples import case, regressed, result, suite


def junit(subject):
    root = ElementTree.fromstring(render(subject, "junit"))
    return root, {test.get("name"): [mark.tag for mark in test] for test in root.iter("testcase")}


def test_json_has_the_documented_shape():
    document = json.loads(render(samples.broken(1), "json"))
    checked = document["suites"][0]
    assert (document["format"], document["result"]) == (1, "regressed")
    assert (checked["commit"], checked["base"]) == (samples.HEAD, samples.BASE)
    assert checked["summary"]["by_tag"]["returns"].items() >= {"total": 6, "failed": 1}.items()
    expected = {
        "id": "ret-1",
        "verdict": "regressed",
        "baseline": {"passes": 5, "trials": 5},
        "candidate": {"passes": 0, "trials": 5, "errors": 0},
    }
    assert checked["cases"][15].items() >= expected.items()


@pytest.mark.parametrize("command", ["run", "show", "baseline", "grade"])
def test_a_runs_json_leaves_out_the_comparison_and_reads_back(command):
    document = render(samples.plain_run(command), "json")
    for field in ("verdict", "baseline", "base", "diff", "stable", "confirmation", "change"):
        assert f'"{field}":' not in document
    assert Result.model_validate(json.loads(document)) == samples.plain_run(command)


def test_junit_is_red_only_for_what_blocks():
    cases = [
        regressed("broke"),
        case("lost", "unmeasured", now=0, errors=5),
        case("lost, not stable", "unmeasured", 3, 0, errors=5),
        case("flaky", "flaky", 3, 2),
        case("gone", "removed", now=None),
        case("fine"),
    ]
    root, tests = junit(result(suite(cases, "regressed")))
    totals = {"tests": "6", "failures": "1", "errors": "1"}
    assert list(tests.values()) == [["failure"], ["error"], *[["skipped"]] * 3, []]
    assert root[0].attrib == {"name": "support", **totals, "skipped": "3"}
    assert root.attrib == {"name": "evalgate", **totals}
    assert samples.NOW in root.find(".//failure").text


@pytest.mark.parametrize(
    ("outcome", "mark"),
    [("regressed", "failure"), ("blocked", "failure"), ("inconclusive", "error")],
)
def test_junit_is_not_green_when_no_one_case_is_to_blame(outcome, mark):
    for subject in (
        result(suite([case("a")], outcome)),
        result(suite([case("a")]), outcome=outcome),
    ):
        assert junit(subject)[1] == {"a": [], "(gate)": [mark]}


def test_junit_under_report_only_neither_fails_nor_passes_a_regression():
    root, tests = junit(samples.broken(1, report_only=True))
    assert (tests["ret-1"], root.get("failures")) == (["skipped"], "0")
    assert root.find(".//skipped").get("message").startswith("report-only: regressed 5/5 → 0/5")


def test_junit_of_a_run_errs_for_any_unmeasured_case():
    ran = suite([case("a", None, None, 0, errors=5)], "inconclusive", diff=False)
    assert junit(result(ran, command="run"))[1] == {"a": ["error"]}


def test_an_annotation_points_at_the_dataset_line():
    assert annotations(samples.broken(1, project="apps/bot")) == [
        "::error file=apps/bot/datasets/support.jsonl,line=1,"
        "title=support%3A ret-1 regressed::"
        "5/5 → 0/5. Failed `contains`: the output lacks `30 days`%0A"
        f"  Before │ {samples.BEFORE}%0A  Now    │ {samples.NOW}%0A"
        "  Diff   │ “any item within 30 days of” → “most items soon after”; "
        "“a full refund” → “store credit”%0A"
        "Evidence: base passed 7 of 7 just now, this change 0 of 7%0A"
        "Rerun: evalgate check --suite support --case ret-1 --base ba5eba122222"
    ]


def test_annotations_stop_at_ten_and_only_warn_under_report_only():
    lines = annotations(samples.broken(25, report_only=True))
    assert len(lines) == 10
    assert all(line.startswith("::warning file=datasets/support.jsonl,") for line in lines)
    assert annotations(samples.passing()) == []


def test_a_block_that_no_one_case_carries_is_annotated():
    blocked = result(suite([case("a")], "blocked", reason="the pass rate is under the floor"))
    assert annotations(blocked) == [
        "::error title=support%3A blocked::the pass rate is under the floor"
    ]
