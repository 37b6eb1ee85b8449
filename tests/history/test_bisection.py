from random import Random

import pytest

from evalgate.gate.sampler import Status
from evalgate.history.bisection import Bisection
from tests.benchmarks.bisect_table import History, measure
from tests.gate.scripted_sampler import rate


def search(rates, known=None):
    history = History(Random(0), rates)
    return Bisection(range(len(rates)), history.sample, known or {}).run(), history


@pytest.mark.parametrize("size", [2, 3, 4, 9])
def test_a_clean_break_is_found_wherever_it_is(size):
    for culprit in range(1, size):
        result, _ = search([1] * culprit + [0] * (size - culprit))
        assert (result.outcome, result.first_bad) == ("found", culprit)


def test_a_long_history_takes_few_checkouts():
    result, history = search([1] * 1234 + [0] * 2862)
    assert result.first_bad == 1234
    assert len(history.checkouts) <= 16


def test_a_noisy_fall_is_found():
    figures = measure(0.98, 0.3, repetitions=100)
    assert figures["right"] >= 0.95 and figures["calls"] < 100


def test_noise_alone_names_no_commit_and_its_calls_are_bounded():
    figures = measure(0.7, 0.7, repetitions=100)
    assert figures["wrong"] <= 0.02 and figures["most calls"] < 1000


@pytest.mark.parametrize(
    ("rates", "outcome"), [([0] * 8, "fails_at_good"), ([1] * 8, "passes_at_bad")]
)
def test_the_ends_are_checked_first_whatever_is_stored(rates, outcome):
    result, history = search(rates, {0: rate("5/5"), 7: rate("0/5")})
    assert (result.outcome, result.first_bad) == (outcome, None)
    assert history.checkouts <= {0, 7}


def test_commits_that_cannot_run_are_skipped():
    result, history = search([1, 1, None, None, None, None, 1, 0, 0])
    assert (result.outcome, result.first_bad) == ("found", 7)
    assert history.checkouts & {2, 3, 4, 5}


def test_skipped_commits_can_hide_the_answer():
    result, history = search([1, 1, None, None, 0, 0])
    assert (result.outcome, result.first_bad) == ("ambiguous", None)
    assert [*result.suspects] == [2, 3, 4] and {2, 3} <= history.checkouts


@pytest.mark.parametrize(
    ("rates", "outcome"),
    [([None, 1, 0, None], "found"), ([None, 0, 0], "unconfirmed"), ([None] * 9, "unconfirmed")],
)
def test_an_end_that_cannot_run_is_not_taken_on_trust(rates, outcome):
    assert search(rates)[0].outcome == outcome


def test_an_outage_ends_the_search_without_a_checkout_of_every_commit():
    asked = set()

    def sample(index, trials):
        asked.add(index)
        return [{0: Status.PASS, 499: Status.WRONG}.get(index, Status.ERROR)] * trials

    result = Bisection(range(500), sample).run()
    assert (result.outcome, result.first_bad) == ("unconfirmed", None)
    assert len(asked) < 10


def test_a_long_stretch_that_cannot_run_is_stepped_over():
    result, history = search([1] * 10 + [None] * 400 + [1] * 50 + [0] * 40)
    assert result.first_bad == 460
    assert len(history.checkouts) < 40


def test_stored_runs_save_checkouts():
    known = {index: rate("5/5" if index < 20 else "0/5") for index in range(64)}
    result, history = search([1] * 20 + [0] * 44, known)
    assert (result.first_bad, history.checkouts) == (20, {0, 19, 20, 63})


def test_misleading_stored_runs_are_abandoned():
    known = {index: rate("50/50" if index < 50 else "0/50") for index in range(64)}
    assert search([1] * 20 + [0] * 44, known)[0].first_bad == 20


def test_launches_are_made_one_at_a_time_and_no_more_than_needed():
    history = History(Random(0), [1, 1, 0])
    assert Bisection(range(3), history.sample, by_launch=True).run().first_bad == 2
    assert history.calls == 20
