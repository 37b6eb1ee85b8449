"""From the cases' verdicts to the outcome that sets the exit code."""

import pytest

from evalgate.commands.results import conclude_all
from evalgate.config.suites import Gate
from evalgate.gate.conclusion import (
    Findings,
    GateEdit,
    conclude_check,
    conclude_run,
    warnings_of,
    what_to_sign_off,
)
from evalgate.gate.verdicts import CaseDecision, Decision
from evalgate.records.results import CaseResult, Group, SuiteResult, Summary
from evalgate.records.runs import Failure
from tests.gate.scripted_sampler import counts


def case(verdict, now="5/5", errors=0, **more):
    tried = now and counts(now, errors)
    failure = Failure(check="answer", reason="wrong") if tried and tried.failures else None
    said = {"id": verdict, "verdict": verdict, "candidate": tried, "failure": failure}
    return CaseResult(**said | more)


LOOSER = GateEdit("Fewer trials.", loosens=True)
CRASH = Failure(check="crash", reason="down")
FINE = case("unchanged", stable=True)
BROKEN = case("regressed", "0/5", stable=True)
GONE = case("removed", None)
LOST = case("unmeasured", "0/5", errors=5, error="A 503.")
LOST_STABLE = LOST.model_copy(update={"stable": True})
CUT_SHORT = case("unmeasured", "0/5", stable=True)
SIGNED_OFF = case("accepted", "0/5", errors=5)


def findings(cases, *, gate=None, group=None, unsettled=None, **more):
    decided = {
        each.id: CaseDecision(each.verdict, each.stable or each.unguarded, guarded=each == FINE)
        for each in cases
    }
    decision = Decision(decided, group=group, unsettled=unsettled)
    return Findings("main", Gate(**gate or {}), cases, decision, **more)


def conclude(cases, **more):
    found = findings(cases, **more)
    return conclude_check(found, warnings_of(found))


@pytest.mark.parametrize(
    ("cases", "stopped", "result", "reason"),
    [
        ([FINE, case("flaky", "1/5"), GONE], None, "pass", "no regression in 1 stable case"),
        ([FINE, LOST], None, "pass", "no regression"),
        ([FINE], "It stopped.", "pass", "no regression"),
        ([case("accepted", "0/5")], None, "pass", "1 case signed off"),
        ([FINE, SIGNED_OFF], None, "pass", "no regression"),
        ([SIGNED_OFF], None, "inconclusive", "0 of 1 measured"),
        ([FINE, SIGNED_OFF], "It stopped.", "inconclusive", "1 of 2 measured"),
        ([case("accepted", "0/5", failure=CRASH)], None, "inconclusive", "every trial crashed"),
        ([case("new")], None, "pass", "none is guarded yet"),
        ([FINE, LOST], "It stopped.", "inconclusive", "1 of 2 measured. It stopped."),
        ([FINE, LOST_STABLE], None, "inconclusive", "1 of 2 measured. A 503."),
        ([LOST, GONE, SIGNED_OFF], None, "inconclusive", "0 of 2 measured"),
        ([FINE, CUT_SHORT], None, "inconclusive", "could not be settled"),
        ([BROKEN, LOST_STABLE], "It stopped.", "regressed", "1 stable case regressed"),
    ],
)
def test_a_check(cases, stopped, result, reason):
    conclusion = conclude(cases, stopped=stopped)
    assert conclusion.result == result
    assert reason in conclusion.reason


def test_what_the_gate_found_of_the_suite_as_a_whole_decides_too():
    group = Group(cases=("a", "b"), candidate=counts("10/20"), control=counts("20/20"))
    assert conclude([FINE, LOST_STABLE], group=group).result == "regressed"
    assert conclude([FINE], unsettled="they look worse") == ("inconclusive", "they look worse")


@pytest.mark.parametrize(
    ("other", "result"),
    [
        (GONE, "blocked"),
        (case("changed"), "blocked"),
        (case("drifted", "0/5"), "pass"),
    ],
)
def test_fail_on_blocks_only_the_verdicts_that_it_names(other, result):
    assert conclude([FINE, other], gate={"fail_on": ["removed", "changed"]}).result == result


@pytest.mark.parametrize(
    ("cases", "more", "kinds"),
    [
        ([FINE, case("new"), case("flaky", "1/5"), GONE], {}, []),
        ([case("new")], {}, []),
        ([case("new", "0/5")], {}, ["unguarded"]),
        ([FINE, case("new", unguarded=True)], {}, ["unguarded"]),
        ([FINE, case("new", unguarded=True, newly_recorded=True)], {}, []),
        ([FINE, case("new", "0/5", unguarded=True, newly_recorded=True)], {}, ["unguarded"]),
        ([FINE, case("removed", None, stable=True)], {}, ["removed"]),
        ([FINE], {"edits": [LOOSER]}, ["loosened"]),
        ([FINE], {"edits": [LOOSER], "signed_off": "Cheaper"}, ["accepted"]),
        ([FINE], {"calls": 10, "retried": 2}, ["errors"]),
    ],
)
def test_warnings(cases, more, kinds):
    assert [warning.kind for warning in warnings_of(findings(cases, **more))] == kinds


@pytest.mark.parametrize(
    ("cases", "more", "named"),
    [
        ([FINE, BROKEN, CUT_SHORT], {}, ("regressed", "unmeasured")),
        ([FINE, CUT_SHORT], {"stopped": "It stopped."}, None),
        ([FINE, LOST_STABLE], {}, None),
        ([FINE], {"unsettled": "they look worse"}, ()),
        ([FINE], {"edits": [LOOSER], "gate": {"fail_on": ["loosened"]}}, ()),
    ],
)
def test_the_sign_off_that_would_let_a_change_through(cases, more, named):
    found = findings(cases, **more)
    assert what_to_sign_off(found, warnings_of(found)) == named


def test_a_suite_in_which_nothing_passes_is_not_told_to_record_that():
    [warning] = warnings_of(findings([case("new", "0/5", unguarded=True)]))
    assert "system under test is up" in warning.text and "baseline" not in warning.text


def test_a_regression_outranks_fail_on_which_outranks_an_outage():
    gate = {"fail_on": ["removed"]}
    assert conclude([BROKEN, GONE], gate=gate).result == "regressed"
    assert conclude([LOST_STABLE, GONE], gate=gate).result == "blocked"


@pytest.mark.parametrize(
    ("floor", "whole", "result"),
    [(0.4, True, "pass"), (0.41, True, "blocked"), (1, False, "pass"), (None, True, "pass")],
)
def test_the_floor_may_be_reached_exactly_and_holds_only_for_a_whole_suite(floor, whole, result):
    # In floating point, their mean is a hair under 0.4.
    cases = [case("flaky", "1/10"), case("flaky", "7/10")]
    assert conclude(cases, whole=whole, gate={"min_pass_rate": floor}).result == result


def test_a_run_passes_whatever_fails_if_every_case_was_measured():
    assert conclude_run([FINE, FINE, BROKEN], None) == ("pass", "2 of 3 cases passed every trial")
    assert conclude_run([FINE, LOST], None) == ("inconclusive", "1 of 2 measured. A 503.")


def conclude_suites(*results):
    return conclude_all(
        [
            SuiteResult(name=f"s{n}", commit="c", result=result, reason="why", summary=Summary())
            for n, result in enumerate(results)
        ]
    )


def test_the_worst_suite_decides():
    best_first = ["skipped", "pass", "inconclusive", "blocked", "regressed"]
    for last, worst in enumerate(best_first[1:], 1):
        assert conclude_suites(*best_first[: last + 1]) == (worst, f"`s{last}`: why")
    assert conclude_suites("pass") == ("pass", "why")
    assert conclude_suites(*["pass"] * 3).reason.endswith("`s2`: why")
    assert conclude_suites(*["pass"] * 4).reason.endswith("`s2`: why; and 1 more suite")
