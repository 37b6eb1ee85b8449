"""How many calls are made, and when a side gives up, with no server and no waiting."""

import threading
import time
from types import SimpleNamespace

import pytest

from evalgate.calls.admission import Budget, BudgetSpent, Outage
from evalgate.calls.path import SuiteCalls
from evalgate.config.suites import Suite
from evalgate.errors import CallFault, FatalFault, TransientFault, TrialFault, UserCodeCrash
from evalgate.progress import Progress
from evalgate.records.trials import Usage
from evalgate.trials.retries import SideCalls

BUSY = TransientFault("Busy.")
UNREACHABLE = TransientFault("Refused.", unreachable=True)
REJECTED = TrialFault("Too long.", status=400)


class Side:
    def __init__(self, budget=None, essential=True, **settings):
        target = {"type": "command", "argv": ["true"]}
        suite = Suite(dataset="d", target=target, **settings)
        self.progress = Progress()
        self.suite = SuiteCalls(suite, budget or Budget(), self.progress)
        self.calls = SideCalls(self.suite, essential=essential)
        self.pauses = []
        self.suite.halt.wait = self.pauses.append

    def call(self, *answers, case="a", service="target"):
        """Each answer is a fault or a cost, and the last repeats. Gives the fault it ended in."""
        script = iter(answers)

        def attempt(seconds):
            assert 0 < seconds <= self.suite.settings.timeout + 0.001
            if isinstance(answer := next(script, answers[-1]), CallFault):
                raise answer
            return SimpleNamespace(usage=Usage(cost=answer))

        try:
            self.calls.caller(case)(service, attempt)
        except CallFault as fault:
            return type(fault)
        return None


def test_the_pause_doubles_from_half_a_second_to_eight():
    side = Side(retries=6)
    assert (side.call(BUSY), side.suite.made) == (TrialFault, 7)
    for pause, longest in zip(side.pauses, [0.5, 1, 2, 4, 8, 8], strict=True):
        assert 0.75 * longest <= pause <= longest


@pytest.mark.parametrize(
    ("fault", "retries", "ends_in", "calls"),
    [
        (BUSY, 0, TrialFault, 1),
        (REJECTED, 2, TrialFault, 1),
        (UserCodeCrash("It raised."), 2, UserCodeCrash, 1),
        (FatalFault("Bad key."), 2, FatalFault, 1),
        (UNREACHABLE, 2, FatalFault, 3),
        (UNREACHABLE, 0, TrialFault, 1),
        (TransientFault("Wait.", retry_after=5), 2, TrialFault, 3),
        (TransientFault("Wait.", retry_after=120), 2, TrialFault, 1),
        (TransientFault("Wait.", retry_after=121), 2, FatalFault, 1),
        (TransientFault("Slow down.", retry_after=0, rate_limited=True), 1, TrialFault, 2),
    ],
)
def test_what_a_lasting_fault_costs(fault, retries, ends_in, calls):
    side = Side(retries=retries, timeout=120)
    assert (side.call(fault), side.suite.made) == (ends_in, calls)
    assert bool(side.suite.stopped) == (ends_in is FatalFault)


def test_a_crash_on_a_retry_is_still_the_users_own():
    assert Side().call(BUSY, UserCodeCrash("It raised.")) is UserCodeCrash


@pytest.fixture
def skip_ahead(monkeypatch):
    """Moves the clock on by so many seconds."""
    skipped, real = [], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(skipped))
    return skipped.append


def test_pauses_use_up_the_trials_time(skip_ahead):
    side = Side(retries=10, timeout=120)
    side.suite.halt.wait = skip_ahead
    assert side.call(TransientFault("Wait.", retry_after=50)) is TrialFault
    assert side.suite.made == 3


@pytest.mark.parametrize(("earlier", "ends_in"), [([], UserCodeCrash), ([BUSY], TrialFault)])
def test_running_out_of_time_is_a_failure_unless_retries_took_some(skip_ahead, earlier, ends_in):
    faults = iter(earlier)

    def hang(seconds):
        if fault := next(faults, None):
            raise fault
        skip_ahead(seconds + 1)
        raise UserCodeCrash("It did not return.")

    with pytest.raises(ends_in):
        Side().calls.caller("a")("target", hang)


def test_a_server_that_goes_away_after_answering_stops_the_run():
    side = Side()
    assert [side.call(0), side.call(UNREACHABLE)] == [None, FatalFault]


@pytest.mark.parametrize("essential", [True, False])
def test_a_side_that_gave_up_calls_no_more_and_only_an_essential_one_stops_the_run(essential):
    side = Side(essential=essential)
    side.call(FatalFault("Bad key."), service="embeddings")
    assert (side.call(0), side.suite.made) == (FatalFault, 1)
    assert side.calls.stopped == "The embeddings: Bad key."
    assert bool(side.suite.stopped) == essential


@pytest.mark.parametrize(
    ("fault", "answered_before", "outage"),
    [
        (BUSY, False, True),
        (BUSY, True, True),
        (TrialFault("Timed out."), True, True),
        (REJECTED, False, True),
        (REJECTED, True, False),
    ],
)
def test_the_twelfth_case_in_a_row_without_a_reply_is_an_outage(fault, answered_before, outage):
    side = Side(retries=0)
    if answered_before:
        side.call(0)
    endings = [side.call(fault, case=name) for name in "aaabcdefghijkl"]
    assert endings == [TrialFault] * 13 + [FatalFault if outage else TrialFault]


def test_one_reply_ends_the_row():
    side = Side(retries=0)
    for number in range(30):
        side.call(0 if number % 12 == 11 else BUSY, case=str(number))
    assert (side.suite.stopped, side.suite.made) == (None, 30)


@pytest.mark.parametrize(
    ("limits", "costs", "calls", "reason"),
    [
        ({"max_calls": 3}, [None], 3, "--max-calls 3"),
        ({"max_calls": 3, "max_cost": 9}, [1], 3, "--max-calls 3"),
        ({"max_cost": 0.3}, [0.1], 3, "--max-cost 0.3"),
        ({"max_cost": 0.35}, [0.1], 3, "--max-cost 0.35"),
        ({"max_cost": 1}, [0.45, 0.15], 2, "--max-cost 1"),
        ({"max_cost": 1}, [5], 1, "--max-cost 1"),
        ({"max_cost": 1}, [0.1, None], 2, "is unknown"),
        ({"max_cost": 1}, [REJECTED, 0.5], 3, "--max-cost 1"),
    ],
)
def test_a_budget_admits_only_the_calls_that_fit(limits, costs, calls, reason):
    budget = Budget(**limits)
    side = Side(budget, essential=False)
    for cost in costs + costs[-1:] * (calls - len(costs)):
        side.call(cost)
    assert not budget.spent
    assert (side.call(0), side.suite.made, budget.spent) == (BudgetSpent, calls, True)
    assert reason in side.suite.stopped
    assert side.calls.stopped is None


def test_calls_under_way_count_against_the_cost_limit():
    budget = Budget(max_cost=3)
    budget.admit()
    budget.settle("target", Usage(cost=1))
    budget.admit()
    budget.admit()
    waiting = threading.Thread(target=budget.admit, daemon=True)
    waiting.start()
    waiting.join(0.05)
    assert waiting.is_alive()

    budget.settle("target", Usage(cost=0))
    waiting.join(60)
    assert not waiting.is_alive() and not budget.spent


def test_the_calls_that_were_made_again_are_counted():
    side = Side(retries=2)
    for answers in ([0], [BUSY, 0], [BUSY], [REJECTED]):
        side.call(*answers)
    assert (side.suite.made, side.suite.retried) == (7, 3)


def test_a_case_that_alone_is_always_rate_limited_stops_slowing_the_others():
    side, slowed = Side(retries=2), []
    pace = side.suite.paces["target"]
    pace.refused, pace.served_since = (lambda *_: slowed.append(1)), (lambda _: True)
    limited = TransientFault("Slow down.", retry_after=0, rate_limited=True)

    assert [side.call(limited) for _ in range(5)] == [TrialFault] * 5
    assert (len(slowed), side.suite.made) == (8, 8 + 5 * 3)
    assert side.call(*[limited] * 5, 0, case="b") is None


def limited_for(side, seconds, skip_ahead, fault):
    """A new case gets this fault every ten seconds."""
    side.suite.paces["target"].wait = time.monotonic
    for moment in range(0, seconds + 1, 10):
        side.call(fault, case=str(moment))
        skip_ahead(10)


def test_a_minute_in_which_every_attempt_failed_ends_the_suite(skip_ahead):
    side, said = Side(retries=0), []
    side.progress.waiting = said.append
    limited_for(side, 100, skip_ahead, TransientFault("HTTP 429.", rate_limited=True))

    assert side.suite.made == 7
    assert side.suite.stopped.endswith("has failed for a minute. The last: HTTP 429.")
    assert said[0] == "Waiting for the target, which has failed every call for 10 s: HTTP 429."


def test_a_wait_that_the_provider_names_is_no_part_of_that_minute(skip_ahead):
    side = Side(retries=0)
    limited_for(side, 100, skip_ahead, TransientFault("Wait.", retry_after=9, rate_limited=True))
    assert (side.suite.stopped, side.suite.made) == (None, 11)


@pytest.mark.parametrize(("last", "ends"), [(None, False), (BUSY, True)])
def test_an_attempt_that_is_under_way_at_the_end_of_the_minute_decides(skip_ahead, last, ends):
    ended = []
    outage = Outage("target", ended.append, Progress(), is_hasty=False)
    outage.begin_attempt()
    for _ in range(8):
        outage.begin_attempt()
        outage.end_attempt(BUSY)
        skip_ahead(10)
    assert not ended
    outage.end_attempt(last)
    assert len(ended) == ends
