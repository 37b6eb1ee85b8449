"""Where each step of `confirm` stops. Users pay for every trial, so the counts are exact.

The tables hold scripts whose path crosses many of the rule's thresholds. A change to the rule
that moves a row needs the gate's benchmark run again.
"""

import pytest

from evalgate.gate.holds import Reason
from tests.gate.scripted_sampler import ScriptedSampler, case, confirm, several

OFF = "it is off"
OK = several("ok", 7)


def sampler_for(names, script, base):
    """With no `base` script there is no control."""
    control = dict.fromkeys(names, base or "P")
    return ScriptedSampler({"*": script}, control, absent=None if base else OFF)


@pytest.mark.parametrize(
    ("before", "now", "script", "base", "verdict", "undecided", "steps"),
    [
        ("20/20", "0/1", "W|P", "WWWWP", "flaky", False, (1, 10, 0, 0)),
        ("50/50", "3/5", "PPPW", "WWWWP", "flaky", True, (14, 0, 0, 0)),
        ("20/20", "0/1", "EEEE|W", "WWP", "drifted", False, (5, 90, 4, 0)),
        # The base fails exactly half, which a record of 5 of 5 may have hidden.
        ("5/5", "0/5", "WWPPW", "WPWPE", "flaky", False, (0, 18, 0, 0)),
        # The evidence keeps growing, to just past the usual number of pairs or to the ceiling.
        ("5/5", "0/5", "WW|PW", "PPPPPPW", "flaky", True, (0, 98, 0, 0)),
        ("5/5", "0/5", "WW|PPWPW", "PPPPPPPPPW", "flaky", True, (0, 120, 0, 0)),
        # The control crashes or errs, which leaves the stored counts.
        ("50/50", "4/5", "W", "CW", "regressed", False, (4, 6, 4, 2)),
        ("20/20", "4/5", "PPWPW", "WEEEE", "flaky", True, (14, 18, 4, 84)),
        ("50/50", "0/1", "WE", "WE", "drifted", False, (1, 10, 4, 0)),
        ("5/5", "0/5", "W|P", None, "flaky", False, (0, 0, 0, 14)),
        ("20/20", "0/5", "W|E", None, "unmeasured", False, (0, 0, 0, 6)),
    ],
)
def test_the_trials_of_one_suspect(before, now, script, base, verdict, undecided, steps):
    sampler = sampler_for("a", script, base)
    decided = confirm([case("a", before, now), *OK], sampler, size=200).cases["a"]
    assert (decided.verdict, decided.confirmation.undecided) == (verdict, undecided)
    assert tuple(sampler.steps[step] for step in ("retry", "control", "canary", "stored")) == steps


def test_stored_counts_take_a_case_to_a_hundred_trials_at_most():
    sampler = ScriptedSampler({"a": "PPPW"}, absent=OFF)
    decided = confirm([case("a", now="0/5"), *OK], sampler).cases["a"]
    assert (decided.verdict, sampler.steps["stored"]) == ("flaky", 95)


def test_a_suspect_that_is_cut_short_does_not_spare_the_next():
    sampler = ScriptedSampler({"a": "E", "b": "W"}, absent=OFF)
    cases = confirm([case("a", now="0/5"), case("b", now="0/5")], sampler).cases
    assert (cases["a"].verdict, cases["b"].verdict) == ("unmeasured", "regressed")


@pytest.mark.parametrize(("others", "trials"), [(3, 14), (4, 18)])
def test_one_case_needs_more_pairs_when_a_group_shares_the_bound(others, trials):
    sampler = ScriptedSampler({"a": "W"}, {"a": "W|P"})
    cases = [case("a", now="0/5"), *several("w", others, now="4/5"), *several("ok", 4)]
    assert confirm(cases, sampler).cases["a"].verdict == "regressed"
    assert sampler.steps["control"] == trials


@pytest.mark.parametrize(
    ("base", "verdict", "trials"), [("P", "drifted", 4), ("W", "regressed", 12)]
)
def test_the_canary_runs_once_for_all_suspects(base, verdict, trials):
    sampler = ScriptedSampler({"a0": "W", "a1": "W"}, {"a0": "W", "a1": "W", "*": base})
    cases = confirm(several("a", 2, now="0/5") + OK, sampler).cases
    assert (cases["a0"].verdict, cases["a1"].verdict) == (verdict, verdict)
    assert sampler.steps["canary"] == trials


@pytest.mark.parametrize(("unedited", "edited_on_base"), [(OK, "W"), ([], "P")])
def test_an_edited_case_is_a_canary_only_for_want_of_another(unedited, edited_on_base):
    sampler = ScriptedSampler({"a": "W"}, {"a": "W", "edited": edited_on_base})
    cases = [case("a", now="0/5"), case("edited", edit="opaque"), *unedited]
    assert confirm(cases, sampler).cases["a"].verdict == "drifted"


def ending(decision):
    if decision.group:
        return "regressed"
    found = {"unsettled": decision.unsettled, "weaker": decision.weaker, "noted": decision.notes}
    return next((name for name in found if found[name]), "nothing")


def suite(suspects, now, passing, *others):
    return several("a", suspects, now=now) + several("ok", passing) + [*others]


def gains(before):
    return several("x", 5, before, "5/5")


@pytest.mark.parametrize(
    ("cases", "left_out", "script", "base", "ends", "trials"),
    [
        (suite(6, "3/5", 60, *gains("16/20")), 0, "PPPP|WPP", "PPPPPPW", "regressed", 240),
        (suite(20, "4/5", 4, *gains("17/20")), 0, "PPPP|WPPPP", "WPP", "noted", 140),
        (suite(8, "3/5", 10, *gains("16/20")), 0, "P", "P", "nothing", 80),
        (suite(6, "3/5", 4, *gains("19/20")), 0, "PPPPPPPPPPW", "PPPPW", "nothing", 90),
        (suite(20, "3/5", 20), 0, "P", "PPPPPPW", "nothing", 220),
        # In a small suite the ceiling ends the test, and what it saw is not passed over.
        (suite(5, "4/5", 4), 0, "PPPP|PPPPPW", "PPPPPPPPPW", "weaker", 40),
        # Part of a suite gives no score, so the share of failed trials stands in for one.
        (suite(20, "4/5", 20), 1, "PPPP|WPPPPPPPP", "WPP", "nothing", 100),
        (
            suite(6, "3/5", 40, *several("x", 2, "19/20", "4/5")),
            1,
            "PPPP|WPPPPPPPP",
            "PPPPPPPPPW",
            "nothing",
            440,
        ),
        (suite(5, "4/5", 0), 1, "P", None, "weaker", 0),
        (suite(5, "4/5", 1), 1, "P", None, "nothing", 0),
        # With no control, only a steep and certain fall blocks.
        (suite(8, "3/5", 0), 0, "WP", None, "regressed", 0),
        (suite(7, "3/5", 0), 0, "WP", None, "weaker", 0),
        (suite(8, "3/5", 0), 1, "WP", None, "weaker", 0),
        (suite(8, "3/5", 9), 0, "WP", None, "regressed", 0),
    ],
)
def test_the_trials_of_a_group(cases, left_out, script, base, ends, trials):
    sampler = sampler_for([each.id for each in cases if each.id.startswith("a")], script, base)
    decision = confirm(cases, sampler, len(cases) + left_out)
    assert (ending(decision), sampler.steps["together"]) == (ends, trials)


@pytest.mark.parametrize(
    ("others", "tested"),
    [
        (several("x", 5, "4/5", "0/5"), True),
        (several("x", 5, "1/5", "0/5"), True),
        (several("x", 5, "4/5", "0/5", edit="opaque"), False),
        (several("x", 5, "4/5", "0/5", reason=Reason.SIGNED_OFF), False),
        ([case("new", None, "0/5"), case("gone", now=None)], False),
        (several("x", 4, edit="opaque"), False),
        (several("x", 5, edit="opaque"), True),
    ],
)
def test_which_cases_tip_a_level_suite_into_a_group_test(others, tested):
    level = suite(6, "4/5", 10, *several("lucky", 6, "3/5", "4/5"))
    sampler = ScriptedSampler()
    confirm(level + others, sampler, size=len(level) + sum(bool(x.hold.record) for x in others))
    assert bool(sampler.steps["together"]) == tested
