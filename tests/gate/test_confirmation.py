import pytest

from tests.gate.scripted_sampler import (
    INDEPENDENT,
    SHARED,
    UNKNOWN,
    ScriptedSampler,
    case,
    confirm,
    counts,
    guarded,
    several,
)

BROKEN = [case("a", now="0/5"), *several("ok", 7)]
OFF = "`control = false` turns it off"


def test_a_clean_run_draws_nothing():
    sampler = ScriptedSampler()
    decision = confirm(several("ok", 5), sampler)
    assert guarded(decision) == 5
    assert (decision.notes, sampler.batches, sampler.opened) == ((), [], False)


def test_one_unlucky_trial_clears_in_one_round_without_a_checkout():
    sampler = ScriptedSampler()
    decided = confirm([case("a", now="4/5"), case("b", now="4/5")], sampler).cases["a"]
    assert (decided.verdict, decided.evidence) == ("flaky", "passed 4 of 4 more trials")
    assert (len(sampler.batches), sampler.opened) == (1, False)


def test_a_suspect_that_runs_out_of_retries_is_flagged_undecided():
    decided = confirm([case("a", now="4/5")], ScriptedSampler({"a": "PPWP"})).cases["a"]
    assert (decided.verdict, decided.confirmation.undecided) == ("flaky", True)
    assert decided.confirmation.retry == counts("11/14")
    assert "undecided" in decided.evidence


@pytest.mark.parametrize("kind", [INDEPENDENT, UNKNOWN])
@pytest.mark.parametrize("failure", "WC")
def test_any_control_may_confirm(kind, failure):
    sampler = ScriptedSampler({"a": failure}, kind=kind)
    decision = confirm(BROKEN, sampler)
    decided = decision.cases["a"]
    assert (decided.verdict, decided.confirmation.basis) == ("regressed", "control")
    assert decided.evidence == "base passed 5 of 5 just now, this change 0 of 5"
    assert (decision.notes, sampler.steps) == ((), {"control": 10})


def test_the_two_sides_take_turns_to_go_first():
    sampler = ScriptedSampler({"a": "W"})
    confirm(BROKEN, sampler)
    sides = [sample.side for sample in sampler.batches[0][:4]]
    assert sides == ["control", "candidate", "candidate", "control"]


def test_a_fall_to_half_is_confirmed():
    decision = confirm([case("a", now="3/5")], ScriptedSampler({"a": "PW"}))
    assert decision.cases["a"].verdict == "regressed"


@pytest.mark.parametrize("absent", [None, OFF])
@pytest.mark.parametrize("before", ["5/5", "50/50"])
def test_a_burst_of_failures_during_screening_blocks_nothing(absent, before):
    decision = confirm([case("a", before, "0/5")], ScriptedSampler(absent=absent))
    assert (decision.cases["a"].verdict, decision.notes) == ("flaky", ())


@pytest.mark.parametrize("control", ["W", "WWWC"])
def test_a_trusted_control_that_fails_too_shows_drift(control):
    sampler = ScriptedSampler({"a": "W"}, {"a": control})
    decision = confirm(BROKEN, sampler)
    assert decision.cases["a"].verdict == "drifted"
    assert decision.cases["a"].evidence.startswith("base passed 0 of 5 just now")
    assert (decision.notes, sampler.steps["canary"]) == ((), 4)


def test_a_case_as_shaky_on_the_base_is_flaky():
    decision = confirm(BROKEN, ScriptedSampler({"a": "PPW"}, {"a": "PPW"}))
    assert decision.cases["a"].verdict == "flaky"
    assert decision.cases["a"].confirmation.basis == "control"


def test_one_unlucky_canary_does_not_cost_the_control_its_trust():
    decision = confirm(BROKEN, ScriptedSampler({"a": "W"}, {"a": "W", "ok0": "WE|P"}))
    assert decision.cases["a"].verdict == "drifted"


@pytest.mark.parametrize(
    ("trouble", "why"),
    [
        ({"absent": OFF}, OFF),
        ({"unopenable": "the base has no such suite"}, "the base has no such suite. A"),
        ({"control": {"a": "W"}, "kind": SHARED}, "shares dependencies"),
        ({"control": {"a": "C"}}, "crashed"),
        ({"control": {"a": "CCW"}}, "crashed"),
        ({"control": {"*": "E"}}, "errors"),
        ({"control": {"a": "W", "*": "E"}}, "errors"),
        ({"control": {"*": "W"}}, "fails stable cases"),
        ({"control": {"a": "W", "*": "C"}}, "crashed"),
        ({"control": {"a": "W", "*": "WWP"}}, "fails stable cases"),
        ({"control": {"a": "W", "ok0": "W"}}, "fails stable cases"),
    ],
)
def test_a_control_that_cannot_be_trusted_excuses_nothing(trouble, why):
    decision = confirm(BROKEN, ScriptedSampler({"a": "W"}, **trouble))
    decided = decision.cases["a"]
    assert (decided.verdict, decided.confirmation.basis) == ("regressed", "stored")
    assert decided.evidence.startswith("the baseline recorded 5 of 5, this change passed 0 of ")
    assert ("base passed 0 of" in decided.evidence) == bool(
        decided.confirmation.control and decided.confirmation.control.measured
    )
    (note,) = decision.notes
    assert note.startswith("Drift could not be ruled out for 1 case,")
    assert why in note and "would settle it" in note


@pytest.mark.parametrize("kind", [INDEPENDENT, UNKNOWN])
@pytest.mark.parametrize("failure", "WC")
@pytest.mark.parametrize(
    "cases", [BROKEN, several("a", 8, now="0/5"), [case("a", now="0/5"), case("unstable", "3/5")]]
)
def test_stable_cases_that_fail_alike_on_both_sides_are_an_outage(cases, failure, kind):
    sampler = ScriptedSampler({"*": failure}, {"*": failure}, kind=kind)
    decision = confirm(cases, sampler)
    assert decision.cases[cases[0].id].verdict == "unmeasured"
    assert "both depend on is down" in decision.unsettled


def test_a_base_that_crashes_for_want_of_a_file_is_no_outage():
    decision = confirm(several("a", 8, now="0/5"), ScriptedSampler({"*": "W"}, {"*": "C"}))
    assert {decided.verdict for decided in decision.cases.values()} == {"regressed"}


def test_one_case_that_crashes_on_both_sides_is_unmeasured():
    decision = confirm(BROKEN, ScriptedSampler({"a": "C"}, {"a": "C"}))
    assert decision.cases["a"].verdict == "unmeasured"
    assert "crashes or hangs on 1 stable case" in decision.unsettled


def test_a_record_that_may_have_been_lucky_is_no_drift():
    sampler = ScriptedSampler({"a": "WWP"}, {"a": "WWP"})
    decision = confirm(BROKEN, sampler, size=200)
    assert decision.cases["a"].verdict == "flaky"
    assert "may have been lucky" in decision.notes[0]


@pytest.mark.parametrize(("flaky_records", "warns"), [(0, True), (1, True), (40, False)])
def test_a_case_that_keeps_failing_needs_a_look_unless_luck_explains_it(flaky_records, warns):
    sampler = ScriptedSampler({"a": "PW"}, absent=OFF)
    decision = confirm([case("a", now="2/5")], sampler, 200, flaky_records)
    assert (decision.cases["a"].verdict, decision.cases["a"].undecided) == ("flaky", warns)


def test_distrust_that_only_the_canary_reveals_still_counts():
    class Revealing(ScriptedSampler):
        def control(self):
            self.absent = "it imported the candidate" if self.steps["canary"] else None
            return super().control()

    decision = confirm(BROKEN, Revealing({"a": "W"}, {"a": "W"}))
    assert decision.cases["a"].verdict == "regressed"


@pytest.mark.parametrize("absent", [None, OFF])
@pytest.mark.parametrize("size", [1, 4, 20, 200, 20_000])
@pytest.mark.parametrize(("before", "now"), [("5/5", "0/5"), ("5/5", "0/1"), ("18/20", "0/3")])
def test_an_outright_break_is_caught_in_a_suite_of_any_size(absent, size, before, now):
    decision = confirm([case("a", before, now)], ScriptedSampler({"a": "W"}, absent=absent), size)
    assert decision.cases["a"].verdict == "regressed"


def test_stored_counts_are_corrected_for_the_whole_baseline():
    # 1 / C(21, 5) is the first to come under 0.01 / 200.
    decided = confirm(BROKEN, ScriptedSampler({"a": "W"}, absent=OFF), size=200).cases["a"]
    assert decided.evidence.endswith("0 of 16; the base was not measured just now")


def test_a_baseline_too_thin_to_confirm_leaves_a_broken_case_unmeasured():
    decision = confirm([case("a", "1/1", "0/5")], ScriptedSampler({"a": "W"}, absent=OFF), size=200)
    assert decision.cases["a"].verdict == "unmeasured"
    assert "baseline_trials = 20" in decision.notes[1]


@pytest.mark.parametrize(("before", "verdict"), [("5/5", "flaky"), ("20/20", "regressed")])
def test_stored_counts_show_a_partial_fall_only_from_more_trials(before, verdict):
    sampler = ScriptedSampler({"a": "PWW"}, absent=OFF)
    decided = confirm([case("a", before, "2/5")], sampler, size=200).cases["a"]
    assert (decided.verdict, decided.confirmation.undecided) == (verdict, verdict == "flaky")
    assert sampler.calls.total() <= 95


@pytest.mark.parametrize(
    ("trouble", "verdict"),
    [
        ({}, "regressed"),
        ({"control": {"a": "W"}}, "changed"),
        ({"control": {"a": "W"}, "kind": UNKNOWN}, "changed"),
        ({"absent": OFF}, "changed"),
    ],
)
def test_an_edited_case_with_no_base_version_regresses_only_against_a_control(trouble, verdict):
    sampler = ScriptedSampler({"a": "W"}, **trouble)
    decision = confirm([case("a", now="0/5", edit="opaque"), *several("ok", 4)], sampler)
    assert decision.cases["a"].verdict == verdict
    assert not sampler.steps["stored"]


@pytest.mark.parametrize("absent", [None, OFF])
@pytest.mark.parametrize("script", ["E", "W|E", "WEEE"])
@pytest.mark.parametrize("now", ["0/5", "4/5"])
def test_candidate_errors_neither_clear_nor_confirm(absent, script, now):
    sampler = ScriptedSampler({"a": script}, absent=absent)
    decided = confirm([case("a", now=now)], sampler, size=200).cases["a"]
    assert decided.verdict == "unmeasured"
    assert "cut short" in decided.evidence
    assert sampler.calls.total() <= 40


@pytest.mark.parametrize("absent", [None, OFF])
@pytest.mark.parametrize(("script", "verdict"), [("WEW", "regressed"), ("PEP", "flaky")])
def test_scattered_errors_are_drawn_again(absent, script, verdict):
    sampler = ScriptedSampler({"a": script}, {"a": "PPPE"}, absent=absent)
    assert confirm([case("a", now="3/5")], sampler, size=4).cases["a"].verdict == verdict


def test_errors_that_never_let_a_pair_complete_still_end():
    sampler = ScriptedSampler({"a": "WE"}, {"a": "EP"})
    assert confirm(BROKEN, sampler).cases["a"].confirmation.basis == "stored"
    assert sampler.calls.total() < 250


@pytest.mark.parametrize("before", ["5/5", "20/20"])
@pytest.mark.parametrize("budget", range(14))
def test_a_run_that_stops_before_drift_is_shown_is_unmeasured(before, budget):
    cases = [case("a", before, "0/5"), *several("ok", 4)]
    sampler = ScriptedSampler({"a": "W"}, {"a": "W"}, budget=budget)
    assert confirm(cases, sampler).cases["a"].verdict == "unmeasured"


@pytest.mark.parametrize(("absent", "calls", "rounds"), [(None, 1000, 1), (OFF, 1100, 2)])
def test_a_mass_break_is_named_in_a_round_or_two(absent, calls, rounds):
    sampler = ScriptedSampler({"*": "W"}, absent=absent)
    cases = confirm(several("a", 100, now="0/5") + several("ok", 100), sampler).cases
    assert sum(decided.verdict == "regressed" for decided in cases.values()) == 100
    assert (sampler.calls.total(), len(sampler.batches)) == (calls, rounds)


def test_one_break_among_many_suspects_needs_more_pairs():
    sampler = ScriptedSampler({"*": "W"}, {f"drifts{n}": "W" for n in range(50)})
    cases = confirm(BROKEN + several("drifts", 50, now="0/5"), sampler).cases
    assert (cases["a"].verdict, cases["drifts0"].verdict) == ("regressed", "drifted")
    assert cases["a"].confirmation.control.trials > 5


@pytest.mark.parametrize("budget", range(8))
def test_a_run_that_stops_on_an_edited_case_does_not_blame_the_control(budget):
    cases = [case("a", now="0/5", edit="opaque"), *several("ok", 4)]
    sampler = ScriptedSampler({"a": "W"}, budget=budget)
    assert confirm(cases, sampler).cases["a"].verdict == "unmeasured"
