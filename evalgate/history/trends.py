"""What a case's counts, from run to run, say of it: where it changed state, and how it does now."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from math import comb
from typing import NamedTuple

from evalgate.gate.evidence import pooled
from evalgate.gate.statistics import STABLE_RATE, log_likelihood
from evalgate.records.history import State
from evalgate.records.runs import Rate

_RATES: dict[State, float] = {"passing": 0.96, "flaky": 0.55, "failing": 0.04}
# In log likelihood. Flakiness can explain anything, so it costs more to change to, or to start in.
_STEP_COST, _FLAKY_COST, _FLAKY_START_COST = 4.0, 5.0, 2.0
_STEADY_RUNS, _STEADY_TRIALS, _STEADY_RATE = 2, 15, 0.95
_SLIDING_CHANCE = 0.01


class Shift(NamedTuple):
    # The place in the series of the first run in the new state.
    at: int
    before: State
    after: State


def state_changes(series: Sequence[Rate]) -> list[Shift]:
    """Finds where the case changed state. The series is oldest first."""
    shifts = _likeliest_shifts(series)
    start = shifts[-1].at if shifts else 0
    # A case that went once from passing every trial to failing every one, or back, is not flaky,
    # however few trials that took.
    rates = [counts.rate for counts in series[start:]]
    if [rate for rate, _ in groupby(rates)] not in ([1, 0], [0, 1]):
        return shifts
    before: State = "passing" if rates[0] else "failing"
    shifts[-1:] = [last._replace(after=before) for last in shifts[-1:] if last.before != before]
    at = start + rates.index(rates[-1])
    return [*shifts, Shift(at, before, "failing" if rates[0] else "passing")]


def _likeliest_shifts(series: Sequence[Rate]) -> list[Shift]:
    """Viterbi's algorithm: it keeps the likeliest way into each state, with its log likelihood."""
    ways = {state: (-_FLAKY_START_COST * (state == "flaky"), list[Shift]()) for state in _RATES}

    def best_way_into(state: State, at: int) -> tuple[float, list[Shift]]:
        options = [ways[state]]
        for before in _RATES.keys() - {state} if at else ():
            score, shifts = ways[before]
            cost = _FLAKY_COST if "flaky" in (before, state) else _STEP_COST
            options.append((score - cost, [*shifts, Shift(at, before, state)]))
        score, shifts = max(options)
        return score + log_likelihood(series[at].passes, series[at].failures, _RATES[state]), shifts

    for at, counts in enumerate(series):
        # A commit with nothing measured is no place to put a change.
        if counts.measured:
            ways = {state: best_way_into(state, at) for state in _RATES}
    return max(ways.values())[1]


def added_up(rates: Iterable[Rate]) -> Rate:
    passes, trials = pooled([*rates])
    return Rate(passes=passes, trials=trials)


def since_last_change(series: Sequence[Rate]) -> Sequence[Rate]:
    shifts = state_changes(series)
    return series[shifts[-1].at :] if shifts else series


def is_steady(series: Sequence[Rate]) -> bool:
    """Whether, since it last changed state, it has passed nearly all of enough trials."""
    runs = since_last_change(series)
    total = added_up(runs)
    enough = len(runs) >= _STEADY_RUNS and total.trials >= _STEADY_TRIALS
    return enough and total.passes >= _STEADY_RATE * total.trials and not runs[-1].failures


def is_sliding(series: Sequence[Rate]) -> bool:
    """Whether, since it last changed state, it has failed more than a stable case would."""
    total = added_up(since_last_change(series))
    if total.passes >= STABLE_RATE * total.trials:
        return False
    # The binomial tail at 9 in 10, in whole numbers, which cannot underflow.
    ways = sum(comb(total.trials, count) * 9**count for count in range(total.passes + 1))
    return bool(ways / 10**total.trials < _SLIDING_CHANCE)
