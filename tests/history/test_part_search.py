import pytest

from evalgate.gate.sampler import Status
from evalgate.history.bisection import PartSearch
from tests.benchmarks.cause_table import SCENARIOS, measure


def torn(chosen):
    """Parts 2 and 5 are the halves of one edit."""
    return (2 in chosen) != (5 in chosen)


@pytest.mark.parametrize(
    ("fails", "named"),
    [
        (lambda chosen: 3 in chosen, [3]),
        (lambda chosen: {1, 6} <= chosen, [1, 6]),
        (lambda chosen: bool({1, 6} & chosen), [1, 6]),
        (lambda chosen: None if torn(chosen) else 3 in chosen, [3]),
        (lambda chosen: None if torn(chosen) else 5 in chosen, [2, 5]),
        (lambda chosen: torn(chosen) or 7 in chosen, [7]),
        (lambda chosen: torn(chosen) or 3 in chosen, [3]),
        (lambda chosen: bool({1, 2, 3, 4} & chosen), []),
        (lambda chosen: True, []),
        (lambda chosen: False, []),
        (lambda chosen: None, []),
    ],
)
def test_it_names_the_parts_at_fault_and_no_others(fails, named):
    def sample(chosen, trials):
        status = {True: Status.WRONG, False: Status.PASS, None: None}[fails(chosen)]
        return status and [status] * trials

    found = PartSearch(sample).find(range(8))

    assert sorted(part for each in found for part in each.parts) == named


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_under_noise_it_seldom_blames_a_harmless_hunk(scenario):
    figures = measure(scenario, 100)

    assert figures["wrong"] <= 0.01
    assert figures["right"] >= 0.95 or not SCENARIOS[scenario][0]
