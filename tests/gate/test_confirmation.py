import pytest

from tests.gate.scripted_lab import ScriptedLab, case, confirm, counts, several

BROKEN = [case("a", now="0/5"), *several("ok", 7)]
OFF = "`control = false` turns it off"


def test_a_clean_run_draws_nothing():
    lab = ScriptedLab()
    decision = confirm(several("ok", 5), lab)
    assert (decision.guarded, decision.notes, lab.batches, lab.opened) == (5, (), [], False)


def test_one_unlucky_trial_clears_in_one_round_without_a_checkout():
    lab = ScriptedLab()
    ruling = confirm([case("a", now="4/5"), case("b", now="4/5")], lab).rulings["a"]
    assert (ruling.verdict, ruling.evidence) == ("flaky", "passed 4 of 4 more trials")
    assert (len(lab.batches), lab.opened) == (1, False)


def test_a_suspect_that_runs_out_of_retries_is_flagged_undecided():
    ruling = confirm([case("a", now="4/5")], ScriptedLab({"a": "PPWP"})).rulings["a"]
    assert (ruling.verdict, ruling.confirmation.undecided) == ("flaky", True)
    assert ruling.confirmation.retry == counts("15/20")
    assert "undecided" in ruling.evidence


@pytest.mark.parametrize("distrusted", [None, "it is shared"])
@pytest.mark.parametrize("failure", "WC")
def test_any_control_may_convict(distrusted, failure):
    lab = ScriptedLab({"a": failure}, distrusted=distrusted)
    decision = confirm(BROKEN, lab)
    ruling = decision.rulings["a"]
    assert (ruling.verdict, ruling.confirmation.basis) == ("regressed", "control")
    assert ruling.evidence == "base passed 5 of 5 just now, this change 0 of 5"
    assert (decision.notes, lab.steps) == ((), {"control": 10})


def test_the_two_sides_take_turns_to_go_first():
    lab = ScriptedLab({"a": "W"})
    confirm(BROKEN, lab)
    sides = [draw.side for draw in lab.batches[0][:4]]
    assert sides == ["control", "candidate", "candidate", "control"]


def test_a_fall_to_half_is_convicted():
    decision = confirm([case("a", now="3/5")], ScriptedLab({"a": "PW"}))
    assert decision.rulings["a"].verdict == "regressed"


@pytest.mark.parametrize("absent", [None, OFF])
@pytest.mark.parametrize("before", ["5/5", "50/50"])
def test_a_burst_of_failures_during_screening_convicts_nothing(absent, before):
    decision = confirm([case("a", before, "0/5")], ScriptedLab(absent=absent))
    assert (decision.rulings["a"].verdict, decision.notes) == ("flaky", ())


@pytest.mark.parametrize("control", ["W", "WWWC"])
def test_a_trusted_control_that_fails_too_shows_drift(control):
    lab = ScriptedLab({"a": "W"}, {"a": control})
    decision = confirm(BROKEN, lab)
    assert decision.rulings["a"].verdict == "drifted"
    assert decision.rulings["a"].evidence == "base passed 0 of 5 just now, this change 0 of 5"
    assert (decision.notes, lab.steps["canary"]) == ((), 4)


def test_a_case_as_shaky_on_the_base_is_flaky():
    decision = confirm(BROKEN, ScriptedLab({"a": "PPW"}, {"a": "PPW"}))
    assert decision.rulings["a"].verdict == "flaky"
    assert decision.rulings["a"].confirmation.basis == "control"


def test_one_unlucky_canary_does_not_cost_the_control_its_trust():
    decision = confirm(BROKEN, ScriptedLab({"a": "W"}, {"a": "W", "ok0": "WE|P"}))
    assert decision.rulings["a"].verdict == "drifted"


@pytest.mark.parametrize(
    ("trouble", "why"),
    [
        ({"absent": OFF}, OFF),
        ({"unopenable": "the base has no such suite."}, "the base has no such suite. A"),
        ({"control": {"a": "W"}, "distrusted": "a lock file changed"}, "a lock file changed"),
        ({"control": {"a": "C"}}, "crashed"),
        ({"control": {"a": "CCW"}}, "crashed"),
        ({"control": {"*": "E"}}, "errors"),
        ({"control": {"a": "W", "*": "E"}}, "errors"),
        ({"control": {"*": "W"}}, "fails stable cases"),
        ({"control": {"a": "W", "*": "C"}}, "fails stable cases"),
        ({"control": {"a": "W", "*": "WWP"}}, "fails stable cases"),
        ({"control": {"a": "W", "ok0": "W"}}, "fails stable cases"),
    ],
)
def test_a_control_that_cannot_be_trusted_excuses_nothing(trouble, why):
    decision = confirm(BROKEN, ScriptedLab({"a": "W"}, **trouble))
    ruling = decision.rulings["a"]
    assert (ruling.verdict, ruling.confirmation.basis) == ("regressed", "stored")
    assert ruling.evidence.startswith("the baseline recorded 5 of 5, this change passed 0 of ")
    (note,) = decision.notes
    assert note.startswith("Drift could not be ruled out for 1 case,")
    assert why in note and "would settle it" in note


def test_a_control_with_no_canary_to_try_is_not_trusted():
    cases = [case("a", now="0/5"), case("unstable", "3/5"), case("signed off", accepted=True)]
    decision = confirm(cases, ScriptedLab({"a": "W"}, {"a": "W"}))
    assert decision.rulings["a"].verdict == "regressed"
    assert "passes no stable case" in decision.notes[0]


def test_distrust_that_only_the_canary_reveals_still_counts():
    class Revealing(ScriptedLab):
        def why_distrusted(self):
            return "it imported the candidate" if self.steps["canary"] else None

    decision = confirm(BROKEN, Revealing({"a": "W"}, {"a": "W"}))
    assert decision.rulings["a"].verdict == "regressed"


@pytest.mark.parametrize("absent", [None, OFF])
@pytest.mark.parametrize("size", [1, 4, 20, 200, 20_000])
@pytest.mark.parametrize(("before", "now"), [("5/5", "0/5"), ("5/5", "0/1"), ("18/20", "0/3")])
def test_an_outright_break_is_caught_in_a_suite_of_any_size(absent, size, before, now):
    decision = confirm([case("a", before, now)], ScriptedLab({"a": "W"}, absent=absent), size)
    assert decision.rulings["a"].verdict == "regressed"


def test_stored_counts_are_corrected_for_the_whole_baseline():
    # 1 / C(21, 5) is the first to come under 0.01 / 200.
    ruling = confirm(BROKEN, ScriptedLab({"a": "W"}, absent=OFF), size=200).rulings["a"]
    assert ruling.evidence.endswith("0 of 16")


def test_a_baseline_too_thin_to_convict_leaves_a_broken_case_unmeasured():
    decision = confirm([case("a", "1/1", "0/5")], ScriptedLab({"a": "W"}, absent=OFF), size=200)
    assert decision.rulings["a"].verdict == "unmeasured"
    assert "baseline --trials 20" in decision.notes[1]


@pytest.mark.parametrize(("before", "verdict"), [("5/5", "flaky"), ("20/20", "regressed")])
def test_stored_counts_show_a_partial_fall_only_from_more_trials(before, verdict):
    lab = ScriptedLab({"a": "PWW"}, absent=OFF)
    ruling = confirm([case("a", before, "2/5")], lab, size=200).rulings["a"]
    assert (ruling.verdict, ruling.confirmation.undecided) == (verdict, verdict == "flaky")
    assert lab.calls.total() <= 95


@pytest.mark.parametrize(
    ("trouble", "verdict"),
    [
        ({}, "regressed"),
        ({"control": {"a": "W"}}, "changed"),
        ({"control": {"a": "W"}, "distrusted": "it is shared"}, "changed"),
        ({"absent": OFF}, "changed"),
    ],
)
def test_an_edited_case_regresses_only_against_a_control(trouble, verdict):
    lab = ScriptedLab({"a": "W"}, **trouble)
    decision = confirm([case("a", now="0/5", edited=True), *several("ok", 4)], lab)
    assert decision.rulings["a"].verdict == verdict
    assert not lab.steps["stored"]


@pytest.mark.parametrize("absent", [None, OFF])
@pytest.mark.parametrize("script", ["E", "W|E", "WEEE"])
@pytest.mark.parametrize("now", ["0/5", "4/5"])
def test_candidate_errors_neither_clear_nor_convict(absent, script, now):
    lab = ScriptedLab({"a": script}, absent=absent)
    ruling = confirm([case("a", now=now)], lab, size=200).rulings["a"]
    assert ruling.verdict == "unmeasured"
    assert "cut short" in ruling.evidence
    assert lab.calls.total() <= 40


@pytest.mark.parametrize("absent", [None, OFF])
@pytest.mark.parametrize(("script", "verdict"), [("WEW", "regressed"), ("PEP", "flaky")])
def test_scattered_errors_are_drawn_again(absent, script, verdict):
    lab = ScriptedLab({"a": script}, {"a": "PPPE"}, absent=absent)
    assert confirm([case("a", now="3/5")], lab, size=4).rulings["a"].verdict == verdict


def test_errors_that_never_let_a_pair_complete_still_end():
    lab = ScriptedLab({"a": "WE"}, {"a": "EP"})
    assert confirm(BROKEN, lab).rulings["a"].confirmation.basis == "stored"
    assert lab.calls.total() < 250


@pytest.mark.parametrize("before", ["5/5", "20/20"])
@pytest.mark.parametrize("budget", range(14))
def test_a_run_that_stops_before_drift_is_shown_is_unmeasured(before, budget):
    cases = [case("a", before, "0/5"), *several("ok", 4)]
    lab = ScriptedLab({"a": "W"}, {"a": "W"}, budget=budget)
    assert confirm(cases, lab).rulings["a"].verdict == "unmeasured"


@pytest.mark.parametrize(("absent", "calls", "rounds"), [(None, 1000, 1), (OFF, 1100, 2)])
def test_a_mass_break_is_named_in_a_round_or_two(absent, calls, rounds):
    lab = ScriptedLab({"*": "W"}, absent=absent)
    rulings = confirm(several("a", 100, now="0/5") + several("ok", 100), lab).rulings
    assert sum(ruling.verdict == "regressed" for ruling in rulings.values()) == 100
    assert (lab.calls.total(), len(lab.batches)) == (calls, rounds)


def test_one_break_among_many_suspects_needs_more_pairs():
    lab = ScriptedLab({"*": "W"}, {f"drifts{n}": "W" for n in range(50)})
    rulings = confirm(BROKEN + several("drifts", 50, now="0/5"), lab).rulings
    assert (rulings["a"].verdict, rulings["drifts0"].verdict) == ("regressed", "drifted")
    assert rulings["a"].confirmation.control.trials > 5


@pytest.mark.parametrize("budget", range(8))
def test_a_run_that_stops_on_an_edited_case_does_not_blame_the_control(budget):
    cases = [case("a", now="0/5", edited=True), *several("ok", 4)]
    lab = ScriptedLab({"a": "W"}, budget=budget)
    assert confirm(cases, lab).rulings["a"].verdict == "unmeasured"
