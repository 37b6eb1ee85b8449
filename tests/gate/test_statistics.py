from itertools import product
from math import comb, prod
from random import Random

import pytest

from evalgate.gate.evidence import Pairs
from evalgate.gate.statistics import (
    fisher_lower,
)
from evalgate.records.calibration import Confusion
from evalgate.trials.estimates import (
    cohens_kappa,
    mean_interval,
    paired_change,
    pass_hat_k,
    trials_to_settle,
)
from tests.gate.scripted_sampler import counts, rate


def test_nothing_measured_gives_no_figure():
    assert mean_interval([]) is None
    assert paired_change([]) is None
    assert pass_hat_k([rate("2/2")], 3) is None
    assert trials_to_settle(rate("0/0")) is None


def test_a_perfect_score_keeps_an_interval_that_narrows_with_cases():
    few, many = mean_interval([1.0] * 4), mean_interval([1.0] * 200)
    assert (few.value, few.high, few.cases) == (1, 1, 4)
    assert 0.4 < few.low < 0.5 and 0.97 < many.low < 0.99
    assert mean_interval([0.0] * 4).low == 0


def test_it_takes_six_cases_that_all_flip_to_exclude_no_change():
    assert paired_change([(0, 1)] * 5).low < 0 < paired_change([(0, 1)] * 6).low
    assert paired_change([(1, 0)] * 6).value == -1
    only = paired_change([(0, 1)])
    assert (only.low, only.high) == (-1, 1)


def test_no_difference_still_has_an_interval_and_more_contrasts_widen_it():
    one, six = (paired_change([(1, 1)] * 20, comparisons) for comparisons in (1, 6))
    assert six.low < one.low < one.value == 0 < one.high < six.high


@pytest.mark.parametrize("cases", [3, 10, 100])
@pytest.mark.parametrize(("a", "b"), [(0.41, 0.096), (0.64, 0.86), (0.01, 0.001)])
def test_intervals_cover_the_truth(cases, a, b):
    random, mean = Random(cases), a / (a + b)
    means = changes = 0
    for _ in range(400):
        rates = [random.betavariate(a, b) for _ in range(cases)]
        estimate = mean_interval(rates)
        means += estimate.low <= mean <= estimate.high
        change = paired_change([(r, r * (random.random() < 0.8)) for r in rates])
        changes += change.low <= -0.2 * mean <= change.high
    assert min(means, changes) >= 0.93 * 400


def test_pass_hat_k_leaves_out_cases_with_too_few_trials():
    cases = [rate("5/5"), rate("4/5"), rate("1/5"), counts("1/5", errors=4)]
    assert pass_hat_k(cases, 2) == pytest.approx((1 + 0.6 + 0) / 3)


@pytest.mark.parametrize(
    ("cells", "kappa"),
    [((20, 5, 10, 15), 0.4), ((0, 5, 5, 0), -1), ((9, 0, 1, 0), 0), ((7, 0, 0, 0), None)],
)
def test_cohens_kappa(cells, kappa):
    assert cohens_kappa(Confusion(**dict(zip(Confusion.model_fields, cells, strict=True)))) == kappa


@pytest.mark.parametrize(
    ("seen", "more"), [("5/5", 14), ("4/5", 39), ("0/5", 0), ("9/10", None), ("89/100", None)]
)
def test_trials_to_settle(seen, more):
    assert trials_to_settle(rate(seen)) == more


def test_fisher_matches_the_lady_tasting_tea():
    assert fisher_lower(0, 4, 4, 4) == pytest.approx(1 / 70)
    assert fisher_lower(1, 4, 3, 4) == pytest.approx(17 / 70)


@pytest.mark.parametrize("e_value", [Pairs.case_e_value, Pairs.group_e_value])
@pytest.mark.parametrize(
    ("base", "candidate"), [(0.05, 0.05), (0.5, 0.5), (0.74, 0.74), (0.97, 0.97), (0.5, 0.8)]
)
def test_an_e_value_averages_one_at_most_when_the_candidate_is_no_worse(e_value, base, candidate):
    total, mean = 8, 0
    chances = (base * (1 - candidate), (1 - base) * candidate, base * candidate)
    for cells in product(range(total + 1), repeat=3):
        if (both_failed := total - sum(cells)) >= 0:
            ways = prod(comb(total - sum(cells[:i]), cells[i]) for i in range(3))
            chance = prod(map(pow, chances, cells)) * (1 - sum(chances)) ** both_failed
            mean += ways * chance * e_value(Pairs(total, *cells))
    assert 0 < mean <= 1 + 1e-9
