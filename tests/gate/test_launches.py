"""A launch of another tool is slow, so the gate makes the most of each."""

from random import Random

from evalgate.gate.recording import extra_trials
from evalgate.gate.sampler import WHOLE_SUITE
from tests.benchmarks.gate_simulation import check_with_shared_draws
from tests.benchmarks.launch_counts import figures
from tests.gate.scripted_sampler import ScriptedSampler, case, confirm, counts, several


class Launches(ScriptedSampler):
    block_size = WHOLE_SUITE

    @property
    def launches(self):
        return sum(
            max((batch.count(each) for each in batch if each.side == side), default=0)
            for batch in self.batches
            for side in ("candidate", "control")
        )


def test_other_suspects_share_the_pairs_of_an_outright_break():
    sampler = Launches({"broken": "W"})
    decided = confirm([case("broken", now="0/5"), *several("noisy", 2, now="4/5")], sampler).cases

    assert [each.verdict for each in decided.values()] == ["regressed", "flaky", "flaky"]
    assert sampler.launches == 10
    assert sampler.calls["noisy0", "candidate"] == 4


def test_each_outright_break_is_named_though_the_base_slips():
    sampler = Launches({"*": "W"}, {"b": "PW|P"})
    decided = confirm([case("a", now="0/5"), case("b", now="0/5")], sampler).cases

    assert [each.verdict for each in decided.values()] == ["regressed", "regressed"]
    assert sampler.launches <= 20


def test_near_misses_are_recorded_in_the_same_launches():
    sampler = Launches({"early": "W|P", "late": "PPPPPPPPPPPPPPW"})
    first = {"early": counts("4/5"), "late": counts("4/5")}
    rates = extra_trials(first, sampler)

    assert [(rate.passes, rate.trials) for rate in rates.values()] == [(18, 20), (18, 20)]
    assert sampler.launches == 15


def test_an_outright_break_among_noisy_cases_takes_twenty_launches_at_most():
    rows = {scenario: rest for scenario, *rest in figures(["sampled"], 100, repetitions=20)}
    *_, most, _, blocked = rows["A steady case breaks outright"]
    assert (most <= 20, blocked) == (True, "100.0%")


def test_cases_that_share_a_draw_are_seldom_blocked():
    random = Random(0)
    assert sum(check_with_shared_draws(random, [0.9] * 20).stopped for _ in range(200)) <= 2
