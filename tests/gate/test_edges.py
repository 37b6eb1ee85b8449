"""Decisions that turn on a single trial, and the ceiling on trials."""

import pytest

from tests.gate.scripted_sampler import (
    INDEPENDENT,
    UNKNOWN,
    ScriptedSampler,
    case,
    confirm,
    several,
)

OFF = "it is off"
NEAR_MISS = case("near miss", "19/20", "1/1")


@pytest.mark.parametrize("stable", [1, 4, 5, 30])
@pytest.mark.parametrize("kind", [INDEPENDENT, UNKNOWN])
@pytest.mark.parametrize(
    ("now", "script", "base"),
    [
        ("0/5", "WW|PPWPW", "PPPPPPPPPW"),
        ("4/5", "PPPP|PPPPPW", "PPPPPPPPPPW"),
        ("4/5", "PPWP", "C"),
    ],
)
def test_the_longest_paths_end_at_the_ceiling(stable, kind, now, script, base):
    sampler = ScriptedSampler({"*": script}, {"*": base}, kind=kind)
    confirm(several("a", stable, now=now), sampler)
    assert 0 < sampler.calls.total() <= max(120, 3 * 5 * stable)


def test_a_baseline_of_one_case_needs_no_correction():
    # 1 / C(9, 4) is the first to come under 0.01.
    decided = confirm([case("a", now="0/1")], ScriptedSampler({"a": "W"}, absent=OFF)).cases["a"]
    assert decided.verdict == "regressed"
    assert decided.evidence.endswith("0 of 4; the base was not measured just now")


@pytest.mark.parametrize(("suspects", "blocks"), [(16, True), (15, False)])
def test_four_standard_deviations_are_a_plain_fall(suspects, blocks):
    sampler = ScriptedSampler({"*": "WP"}, absent=OFF)
    assert bool(confirm(several("a", suspects, now="4/5"), sampler).group) == blocks


@pytest.mark.parametrize(("base", "trusted"), [("CW", True), ("CCW", False)])
def test_a_base_whose_failures_are_mostly_crashes_cannot_clear_a_group(base, trusted):
    sampler = ScriptedSampler({"a0": "PPPP|WP"}, {f"a{n}": base[n % len(base)] for n in range(12)})
    decision = confirm(several("a", 12, now="4/5") + several("ok", 4), sampler)
    assert ("crashed" in " ".join([*decision.notes, decision.weaker or ""])) != trusted


@pytest.mark.parametrize(("budget", "unsettled"), [(28, False), (30, True)])
def test_a_stopped_group_test_is_unsettled_from_odds_of_ten_to_one(budget, unsettled):
    sampler = ScriptedSampler({"*": "PPPP|WPP"}, budget=budget)
    decision = confirm(several("a", 5, now="4/5") + several("ok", 10), sampler)
    assert bool(decision.unsettled) == unsettled


def test_a_control_is_given_up_after_more_than_twenty_errors():
    sampler = ScriptedSampler({"a": "WE"}, {"a": "EP"})
    decided = confirm([case("a", now="0/5"), *several("ok", 7)], sampler).cases["a"]
    assert (decided.verdict, decided.confirmation.control.errors) == ("regressed", 21)


@pytest.mark.parametrize(
    ("cases", "trials"),
    [
        (several("a", 5, "19/20", "9/10"), 24),
        ([*several("a", 5, "1/1", "0/1"), *several("ok", 30, "1/1", "1/1"), NEAR_MISS], 40),
    ],
)
def test_near_misses_are_known_by_the_trials_of_the_cases_that_never_failed(cases, trials):
    sampler = ScriptedSampler()
    confirm(cases, sampler)
    assert sampler.steps["together"] == trials
