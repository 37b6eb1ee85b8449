"""The statistics against values from tables, or worked out by another route."""

from math import sqrt
from statistics import stdev

import pytest

from evalgate.gate.evidence import Pairs
from evalgate.gate.statistics import fall_score
from evalgate.trials.estimates import mean_interval, paired_change, pass_hat_k
from tests.gate.scripted_sampler import rate


@pytest.mark.parametrize(
    ("cases", "comparisons", "t"), [(6, 1, 2.4469), (10, 1, 2.2281), (10, 5, 3.1693)]
)
def test_a_change_has_students_interval(cases, comparisons, t):
    padded = [0] * cases + [-1, 1]
    change = paired_change([(1, 1)] * cases, comparisons)
    assert change.high == pytest.approx(t * stdev(padded) / sqrt(len(padded)), rel=7e-4)


def test_a_change_is_one_contrast_unless_more_are_named():
    assert paired_change([(1, 1)] * 6) == paired_change([(1, 1)] * 6, 1)


def test_a_mean_has_the_normal_interval_of_its_padded_rates():
    padded = [0.5] * 10 + [0, 0, 1, 1]
    assert mean_interval([0.5] * 10).high == pytest.approx(0.5 + 1.959964 * stdev(padded) / 14**0.5)


@pytest.mark.parametrize(("k", "chance"), [(0, None), (1, 0.9), (5, 0.5)])
def test_pass_hat_k_at_its_ends(k, chance):
    assert pass_hat_k([rate("5/5"), rate("4/5")], k) == pytest.approx(chance)


@pytest.mark.parametrize(
    ("before", "now", "score"),
    [
        ("5/5", "0/5", 3),
        ("5/5", "4/5", 1),
        ("1/5", "0/5", 1),
        ("4/5", "5/5", -1),
        ("5/5", "5/5", 0),
        ("0/0", "0/1", 0),
        ("1/1", "0/0", 0),
    ],
)
def test_a_fall_in_standard_deviations_grows_with_the_root_of_the_cases(before, now, score):
    assert fall_score([(rate(before), rate(now))] * 4) == pytest.approx(2 * score)


@pytest.mark.parametrize("e_value", [Pairs.case_e_value, Pairs.group_e_value])
def test_an_e_value_starts_at_one_and_shrinks_towards_zero_as_the_candidate_wins(e_value):
    values = [e_value(Pairs(total=wins, only_candidate_passed=wins)) for wins in range(40)]
    assert values[0] == pytest.approx(1)
    assert values == sorted(values, reverse=True)
    assert values[-1] > 0
