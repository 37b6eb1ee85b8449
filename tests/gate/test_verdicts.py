"""From what a case is held to, and how both sides fare, to its verdict and its warning."""

import pytest

from evalgate.gate.holds import Reason
from evalgate.gate.sampler import ControlKind
from tests.gate.scripted_sampler import (
    INDEPENDENT,
    SHARED,
    UNKNOWN,
    ScriptedSampler,
    case,
    confirm,
    guarded,
    several,
    strictly,
    unrecorded,
)

OK, OFF, SAME_TREE = several("ok", 4), "it is off", ControlKind.SAME_TREE


def outcome(decision, name="a"):
    decided = decision.cases[name]
    return decided.verdict + " unguarded" * decided.unguarded + " undecided" * decided.undecided


def sampler(candidate="P", base="P", kind=INDEPENDENT, **scripts):
    """The scripts are those of the case `a`. With no `base` there is no control."""
    ours = {"a": candidate, "a@base": scripts.get("as_on_base", candidate)}
    theirs = {"a": base or "P", "a@base": scripts.get("base_as_on_base", "P")}
    return ScriptedSampler(ours, theirs, kind=kind, absent=None if base else OFF)


@pytest.mark.parametrize(
    ("before", "now", "errors", "verdict"),
    [
        ("5/5", "5/5", 0, "unchanged"),
        ("5/5", "4/5", 0, "flaky"),
        ("5/5", None, 0, "removed"),
        ("5/5", "1/5", 3, "unmeasured"),
        (None, "0/5", 0, "new"),
        (None, "0/5", 5, "unmeasured"),
        ("6/10", "4/10", 0, "flaky"),
        ("2/3", "0/3", 0, "flaky"),
        ("0/5", "0/5", 0, "unchanged"),
        ("0/1", "1/1", 0, "fixed"),
        ("1/5", "5/5", 0, "fixed"),
        ("3/5", "5/5", 0, "flaky"),
        ("5/10", "10/10", 0, "fixed"),
        ("0/5", "4/5", 0, "flaky"),
    ],
)
def test_verdicts_that_need_no_base(before, now, errors, verdict):
    trials = sampler()
    assert outcome(confirm([case("a", before, now, errors), *OK], trials)) == verdict
    assert trials.steps.keys() <= {"retry", "weaker"}


@pytest.mark.parametrize(
    ("reason", "base", "kind", "expected"),
    [
        (Reason.STABLE, "P", UNKNOWN, "regressed"),
        (Reason.STABLE, None, UNKNOWN, "regressed"),
        (Reason.STABLE, "W", INDEPENDENT, "drifted"),
        (Reason.STABLE, "W", SAME_TREE, "drifted"),
        (Reason.STABLE, "W", UNKNOWN, "unmeasured"),
        (Reason.STABLE, "W", SHARED, "regressed"),
        (Reason.STABLE, "C", INDEPENDENT, "regressed"),
        (Reason.OWN_RECORD, "W", INDEPENDENT, "regressed"),
        (Reason.RECORDED_AGAIN, "W", INDEPENDENT, "regressed"),
        (Reason.OTHER_GRADING, "P", UNKNOWN, "regressed"),
        (Reason.OTHER_GRADING, "W", UNKNOWN, "flaky unguarded"),
        (Reason.OTHER_GRADING, "W", INDEPENDENT, "flaky unguarded"),
        (Reason.OTHER_GRADING, None, UNKNOWN, "unmeasured"),
        (Reason.SIGNED_OFF, "P", INDEPENDENT, "accepted"),
    ],
)
def test_a_stable_record_whose_case_now_always_fails(reason, base, kind, expected):
    cases = [case("a", now="0/5", reason=reason), *OK]
    assert outcome(confirm(cases, sampler("W", base, kind))) == expected


@pytest.mark.parametrize("kind", [INDEPENDENT, UNKNOWN])
def test_other_grading_rules_that_fail_every_case_are_no_outage(kind):
    cases = several("a", 4, now="0/5", reason=Reason.OTHER_GRADING)
    decision = confirm(cases, ScriptedSampler({"*": "W"}, {"*": "W"}, kind=kind))
    assert (outcome(decision, "a0"), decision.unsettled) == ("flaky unguarded", None)


@pytest.mark.parametrize(
    ("now", "candidate", "base", "kind", "expected", "recording"),
    [
        ("5/5", "P", "P", UNKNOWN, "new", 0),
        ("0/5", "W", "P", UNKNOWN, "regressed", 5),
        ("0/5", "W", "W|P", UNKNOWN, "regressed", 10),
        ("0/5", "W", "WPW|P", UNKNOWN, "regressed", 20),
        ("4/5", "P", "P", UNKNOWN, "new", 5),
        ("3/5", "PW", "PW", UNKNOWN, "new", 6),
        ("0/5", "W", "PWW", UNKNOWN, "new", 5),
        ("0/5", "W", "W", INDEPENDENT, "new unguarded", 2),
        ("2/5", "PW", "C", INDEPENDENT, "new unguarded", 2),
        ("3/5", "PW", "PW", SHARED, "new unguarded", 6),
        ("0/5", "W", "P", SAME_TREE, "new unguarded", 0),
        ("0/5", "W", "E", INDEPENDENT, "unmeasured", 6),
        ("0/5", "W", "A", UNKNOWN, "new unguarded", 2),
        ("0/5", "W", "PPPPP|W", INDEPENDENT, "unmeasured", 5),
    ],
)
def test_a_case_with_no_record_is_held_to_the_base(now, candidate, base, kind, expected, recording):
    trials = sampler(candidate, base, kind)
    decision = confirm([unrecorded("a", now), unrecorded("ok")], trials)
    assert (outcome(decision), trials.steps["record"]) == (expected, recording)
    assert any("had to be recorded" in note for note in decision.notes) == (
        bool(recording) and base != "A"
    )


@pytest.mark.parametrize("trouble", [{"unopenable": "no checkout"}, {"control": {"*": "W"}}])
def test_a_base_that_does_not_work_cannot_show_that_a_case_was_never_stable(trouble):
    decision = confirm([unrecorded("a", "2/5"), unrecorded("ok")], ScriptedSampler(**trouble))
    assert outcome(decision) == "new unguarded"


@pytest.mark.parametrize("base", ["P", None])
@pytest.mark.parametrize(
    ("edit", "now", "by_base", "candidate", "as_on_base", "expected"),
    [
        ("row", "5/5", None, "P", "W", "changed"),
        ("row", "0/5", None, "W", "W", "regressed"),
        ("surroundings", "5/5", "5/5", "P", "P", "changed"),
        ("surroundings", "5/5", "0/5", "P", "W", "regressed"),
        ("surroundings", "5/5", "4/5", "P", "P", "changed"),
    ],
)
def test_an_edited_case(base, edit, now, by_base, candidate, as_on_base, expected):
    cases = [case("a", now=now, edit=edit, by_base=by_base), *OK]
    assert outcome(confirm(cases, sampler(candidate, base, as_on_base=as_on_base))) == expected
    assert outcome(strictly(cases, sampler(candidate, base, as_on_base=as_on_base))) == (
        "regressed" if by_base == "4/5" else expected
    )


@pytest.mark.parametrize("base", ["W", None])
@pytest.mark.parametrize(("edit", "by_base"), [("row", None), ("surroundings", "1/1")])
def test_making_every_test_harder_is_no_block_even_at_the_ceiling(base, edit, by_base):
    cases = several("a", 20, now="0/1", edit=edit, by_base=by_base)
    harder = {each.id: "W" for each in cases}
    decision = confirm(cases, ScriptedSampler(harder, harder, absent=None if base else OFF))
    assert {outcome(decision, each.id) for each in cases} == {"changed"}
    assert decision.unsettled is None


@pytest.mark.parametrize(
    ("held", "base", "expected"),
    [
        (case("a", now="4/5"), "P", "regressed"),
        (case("a", "4/5", "5/5", reason=Reason.NOT_STABLE), "P", "fixed"),
        (case("a", "19/20", "0/5", reason=Reason.NOT_STABLE), "P", "flaky"),
        (unrecorded("a", "4/5"), "P", "regressed"),
        (unrecorded("a", "4/5"), "PPW", "new"),
        (case("a", now="0/5", reason=Reason.OTHER_GRADING), "P", "regressed"),
        (case("a", now="0/5", reason=Reason.OTHER_GRADING), "W", "flaky unguarded"),
        (case("a", now="0/5", reason=Reason.OTHER_GRADING), None, "unmeasured"),
    ],
)
def test_strict_runs_the_base_only_to_record_it(held, base, expected):
    trials = sampler("W", base)
    assert outcome(strictly([held, *OK], trials)) == expected
    assert trials.steps.keys() <= {"record", "canary"}
    assert trials.opened == (
        held.hold.reason.name in ("UNRECORDED", "OTHER_GRADING") and bool(base)
    )


def test_guarded_counts_the_cases_in_which_a_break_would_have_shown():
    cases = [
        case("plain"),
        unrecorded("by the base"),
        case("accepted", reason=Reason.SIGNED_OFF),
        case("unguarded", None, reason=Reason.UNGUARDED),
        case("removed", now=None),
        case("flaky", "3/5"),
        case("lost", now="0/5", errors=5),
    ]
    assert guarded(confirm(cases, ScriptedSampler())) == 2


def test_removing_every_stable_case_is_unsettled_until_signed_off():
    rest = [case("new", None), case("flaky", "3/5")]
    assert "removed" in confirm(several("a", 2, now=None) + rest, ScriptedSampler()).unsettled
    signed = several("a", 2, now=None, reason=Reason.SIGNED_OFF)
    assert confirm(signed + rest, ScriptedSampler()).unsettled is None


@pytest.mark.parametrize("base", ["P", None])
def test_a_mass_break_is_red_within_the_ceiling(base):
    trials = ScriptedSampler({"*": "W"}, absent=None if base else OFF)
    decision = confirm(several("a", 30, now="0/1"), trials)
    assert {decided.verdict for decided in decision.cases.values()} == {"regressed", "unmeasured"}
    assert trials.calls.total() <= 120


def test_once_the_check_is_red_only_outright_breaks_get_trials():
    trials = ScriptedSampler({"a": "W", "b": "PW"})
    decision = confirm([case("b", now="1/5"), case("a", now="0/5"), *OK], trials)
    assert (outcome(decision), outcome(decision, "b")) == ("regressed", "flaky undecided")
    assert trials.batches[0][0].case == "a"
    assert trials.calls["b", "control"] <= 5
