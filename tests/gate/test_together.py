import pytest

from tests.gate.scripted_sampler import (
    INDEPENDENT,
    UNKNOWN,
    ScriptedSampler,
    case,
    confirm,
    several,
)

# Passes its retries, then fails one trial in three.
A_LITTLE_WORSE = {"*": "PPPP|WPP"}


def weakened(number, now="4/5"):
    return several("a", number, now=now) + several("ok", 10)


def verdicts(decision):
    return {decided.verdict for decided in decision.cases.values()}


@pytest.mark.parametrize("kind", [INDEPENDENT, UNKNOWN])
def test_cases_confirmed_worse_together_are_not_blamed_alone(kind):
    decision = confirm(weakened(6), ScriptedSampler(A_LITTLE_WORSE, kind=kind))
    assert decision.group.cases == ("a0", "a1", "a2", "a3", "a4", "a5")
    assert decision.group.control.rate == 1 > decision.group.candidate.rate
    assert verdicts(decision) == {"flaky", "unchanged"}


def test_four_suspects_are_no_group():
    sampler = ScriptedSampler(A_LITTLE_WORSE)
    assert confirm(weakened(4), sampler).group is None
    assert not sampler.steps["together"]


def test_a_confirmed_case_makes_the_group_test_needless():
    sampler = ScriptedSampler(A_LITTLE_WORSE | {"broken": "W"})
    decision = confirm([*weakened(6), case("broken", now="0/5")], sampler)
    assert decision.cases["broken"].verdict == "regressed"
    assert not sampler.steps["together"]


def test_luck_that_evens_out_over_the_suite_opens_no_control():
    sampler = ScriptedSampler()
    confirm(weakened(6) + several("lucky", 6, "3/5", "4/5"), sampler)
    assert not sampler.opened


def test_real_fixes_do_not_hide_a_group():
    cases = weakened(6) + several("fixed", 20, "0/5", "5/5")
    assert confirm(cases, ScriptedSampler(A_LITTLE_WORSE)).group


def test_edited_cases_can_be_worse_together():
    cases = several("a", 6, now="4/5", edit="opaque") + several("ok", 10, edit="opaque")
    assert confirm(cases, ScriptedSampler(A_LITTLE_WORSE)).group


def test_a_group_that_recovers_is_given_up_early():
    sampler = ScriptedSampler()
    decision = confirm(weakened(6), sampler)
    assert (decision.group, decision.unsettled, decision.notes) == (None, None, ())
    assert 0 < sampler.steps["together"] < 200


def test_a_group_as_weak_on_a_trusted_base_passes_with_a_note():
    decision = confirm(
        weakened(12), ScriptedSampler(A_LITTLE_WORSE, {f"a{n}": "WPP" for n in range(12)})
    )
    assert (decision.group, decision.unsettled) == (None, None)
    assert "not shown to be the cause" in decision.notes[0]


@pytest.mark.parametrize(("number", "unsettled"), [(12, True), (5, False)])
def test_a_stopped_group_test_is_unsettled_only_if_the_group_looks_worse(number, unsettled):
    decision = confirm(weakened(number), ScriptedSampler(A_LITTLE_WORSE, budget=4 * number + 2))
    assert decision.group is None
    assert ("cut short" in (decision.unsettled or "")) == unsettled


USELESS_CONTROLS = [
    {"absent": "it is off"},
    {"unopenable": "no checkout"},
    {"control": {"*": "E"}},
    {"control": {"*": "C"}},
    {"control": {"*": "W"}},
    {"control": {"*": "W"}, "kind": UNKNOWN},
]


def only_the_weakened(script):
    return {f"a{n}": script for n in range(20)}


@pytest.mark.parametrize("trouble", USELESS_CONTROLS)
def test_a_mild_broad_fall_without_a_usable_control_warns(trouble):
    decision = confirm(weakened(12), ScriptedSampler(only_the_weakened("PPPP|WPP"), **trouble))
    assert (decision.group, decision.unsettled) == (None, None)
    assert "could not be told from drift" in decision.weaker


@pytest.mark.parametrize("trouble", USELESS_CONTROLS)
def test_a_steep_broad_fall_without_a_usable_control_blocks(trouble):
    decision = confirm(weakened(20, "2/5"), ScriptedSampler(only_the_weakened("WP"), **trouble))
    assert verdicts(decision) == {"flaky", "unchanged"}
    assert (len(decision.group.cases), decision.group.basis) == (20, "stored")
    assert "Drift could not be ruled out for the group" in decision.notes[-1]


def test_a_steep_fall_that_retries_do_not_repeat_only_warns():
    decision = confirm(weakened(20, "3/5"), ScriptedSampler(absent="it is off"))
    assert (decision.group, decision.unsettled) == (None, None)
    assert decision.weaker


UNSTABLE_FALL = several("ok", 10) + several("u", 40, "3/5", "0/5")
ON_BASE = {f"u{n}": "PWPPW" for n in range(40)}


@pytest.mark.parametrize("kind", [INDEPENDENT, UNKNOWN])
def test_cases_that_are_not_stable_can_make_the_suite_weaker(kind):
    sampler = ScriptedSampler(dict.fromkeys(ON_BASE, "W"), ON_BASE, kind=kind)
    decision = confirm(UNSTABLE_FALL, sampler)
    assert (decision.group, verdicts(decision)) == (None, {"flaky", "unchanged"})
    assert "base passed" in decision.weaker
    assert sampler.steps["weaker"] <= 60


@pytest.mark.parametrize(("kind", "warns"), [(INDEPENDENT, False), (UNKNOWN, True)])
def test_a_fall_that_the_base_shares_is_no_warning_if_the_base_is_trusted(kind, warns):
    failing = dict.fromkeys(ON_BASE, "W")
    decision = confirm(UNSTABLE_FALL, ScriptedSampler(failing, failing, kind=kind))
    assert bool(decision.weaker) == warns


def test_drift_that_is_shown_draws_no_pairs_over_the_suite():
    failing = only_the_weakened("W")
    sampler = ScriptedSampler(failing, failing)
    assert verdicts(confirm(weakened(20, "0/5"), sampler)) == {"drifted", "unchanged"}
    assert not sampler.steps["weaker"]


def test_a_quick_run_does_not_take_the_baselines_luck_for_a_fall():
    cases = several("a", 8, now="0/1") + several("ok", 100, now="1/1")
    decision = confirm(cases, ScriptedSampler(absent="it is off"), size=200)
    assert (decision.unsettled, decision.notes) == (None, ())


@pytest.mark.parametrize(("failing", "pairs"), [(6, 0), (7, 40)])
def test_a_quick_run_draws_few_pairs_for_the_failures_that_luck_brings(failing, pairs):
    cases = several("a", failing, now="0/1") + several("ok", 150 - failing, now="1/1")
    sampler = ScriptedSampler()
    confirm(cases, sampler, size=200)
    assert sampler.steps["together"] == 2 * pairs


@pytest.mark.parametrize("absent", [None, "it is off"])
def test_editing_the_cases_that_are_not_stable_does_not_hide_their_fall(absent):
    cases = several("ok", 4) + several("u", 40, "3/5", "0/5", edit="opaque")
    sampler = ScriptedSampler(dict.fromkeys(ON_BASE, "W"), ON_BASE, absent=absent)
    assert confirm(cases, sampler).weaker


def test_tightening_the_cases_that_are_not_stable_is_no_fall_beside_a_trusted_base():
    cases = several("ok", 4) + several("u", 40, "3/5", "0/5", edit="opaque")
    failing = dict.fromkeys(ON_BASE, "W")
    assert confirm(cases, ScriptedSampler(failing, failing)).weaker is None


@pytest.mark.parametrize("cases", [4, 20])
def test_an_outage_that_ends_with_screening_is_no_warning(cases):
    sampler = ScriptedSampler(kind=UNKNOWN)
    decision = confirm(several("a", cases, now="0/5"), sampler)
    assert (decision.group, decision.weaker, decision.unsettled) == (None, None, None)
