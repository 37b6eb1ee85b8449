"""The rule without a process: the benchmark, small, and the shapes that could mislead it."""

from itertools import product
from random import Random
from statistics import fmean

import pytest

from evalgate.gate.limits import Bets, hold_to_limits
from evalgate.gate.sampler import Allowance
from tests.benchmarks.metric_table import Cost, Score, Simulated, measure


@pytest.mark.parametrize(
    "row", ["Score falls 0.15", "Heavy-tailed cost rises 60%", "Drifting latency rises 60%"]
)
def test_a_change_well_past_its_limit_is_blocked(row):
    assert measure(row, 10)["blocked"] >= 0.9


@pytest.mark.parametrize("row", ["Score falls 0.05", "Heavy-tailed cost rises 25%"])
def test_a_change_at_its_limit_is_not(row):
    assert measure(row, 10)["blocked"] == 0


def test_no_change_costs_few_calls_and_gets_no_warning():
    found = measure("Three limits: nothing changed", 10)
    assert found["blocked"] == found["warned"] == 0 and found["calls"] <= 100


def test_a_bet_is_fair_over_every_way_to_swap_the_sides():
    differences = [0.1, 3, 0.2, 0.01, 50, 0.4, 0.4, 1]

    def e_value(signs):
        bets = Bets(heavy_tails=True)
        values = [sign * each for sign, each in zip(signs, differences, strict=True)]
        for batch in (values[:3], values[3:]):
            bets.add(batch, [-value for value in batch])
        return bets.e_value

    assert fmean(map(e_value, product((1, -1), repeat=8))) == pytest.approx(1)


def verdict(kind, means, recorded=True):
    """Of a suite whose cases have these means, on the base and now."""
    suite = Simulated(Random(0), [kind], len(means), control=True)
    suite.means[kind] = dict(zip(suite.ids, means, strict=True))
    found = hold_to_limits([suite.limited(kind, 5, recorded)], suite, Allowance())
    return found[kind.name].verdict


@pytest.mark.parametrize("recorded", [True, False])
def test_a_limit_is_on_the_bill_and_not_on_the_usual_case(recorded):
    few_dear = [(1, 1)] * 180 + [(1, 10)] * 20
    many_cheap = [(1, 2)] * 180 + [(100, 100)] * 20
    some_saved = [(1, 2)] * 100 + [(1, 0.1)] * 100

    assert verdict(Cost(), few_dear, recorded) == "blocked"
    assert verdict(Cost(), many_cheap, recorded) == "within"
    assert verdict(Cost(), some_saved, recorded) == "within"


def test_a_score_is_held_by_its_mean_too():
    assert verdict(Score(sd=0), [(0.9, 0.9)] * 180 + [(1, 0)] * 20) == "blocked"
    assert verdict(Score(sd=0), [(0.9, 0.83)] * 190 + [(0, 1)] * 10) == "within"
    assert verdict(Score(sd=0), [(0.9, 0.84)] * 200) == "blocked"
