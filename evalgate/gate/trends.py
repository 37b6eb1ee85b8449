"""One case's counts over successive commits."""

from collections.abc import Sequence
from itertools import pairwise
from math import comb

from evalgate.gate.statistics import STABLE_RATE, log_likelihood
from evalgate.records.history import State
from evalgate.records.runs import Rate

_RATES: dict[State, float] = {"passing": 0.96, "flaky": 0.55, "failing": 0.04}
# In log likelihood. Starting out flaky costs a little too, or with one trial a commit it would
# explain away a clean step.
_CHANGE_COST = 4.5
_FLAKY_START_COST = 2.0

_STEADY_RUNS, _STEADY_TRIALS, _STEADY_RATE = 2, 15, 0.95
_SLIDING_CHANCE = 0.01


def state_changes(series: Sequence[Rate]) -> list[tuple[int, State, State]]:
    """Index, state before and state after, along the likeliest run of states (Viterbi)."""
    scores = {state: -_FLAKY_START_COST * (state == "flaky") for state in _RATES}
    came_from: list[dict[State, State]] = []
    for index, counts in enumerate(series):
        best = max(scores, key=scores.__getitem__)
        # A commit with nothing measured is no place to put a change.
        changed = scores[best] - _CHANGE_COST if index and counts.measured else float("-inf")
        came_from.append({state: best if changed > scores[state] else state for state in _RATES})
        scores = {
            state: max(scores[state], changed)
            + log_likelihood(counts.passes, counts.failures, rate)
            for state, rate in _RATES.items()
        }
    path = [max(scores, key=scores.__getitem__)]
    for step in reversed(came_from[1:]):
        path.append(step[path[-1]])
    steps = enumerate(pairwise(reversed(path)), 1)
    return [(index, before, after) for index, (before, after) in steps if before != after]


def is_steady(recent: Sequence[Rate]) -> bool:
    """Since it last changed state, it has passed nearly all of enough trials to count on."""
    runs = _since_last_change(recent)
    passes, trials = sum(run.passes for run in runs), sum(run.measured for run in runs)
    enough = len(runs) >= _STEADY_RUNS and trials >= _STEADY_TRIALS
    return enough and passes >= _STEADY_RATE * trials and not runs[-1].failures


def is_sliding(recent: Sequence[Rate]) -> bool:
    """Since it last changed state, it has failed more than a case on the stable line would."""
    runs = _since_last_change(recent)
    passes, trials = sum(run.passes for run in runs), sum(run.measured for run in runs)
    if passes >= STABLE_RATE * trials:
        return False
    # The binomial tail at 9 in 10, in whole numbers, which cannot underflow.
    ways: int = sum(comb(trials, count) * 9**count for count in range(passes + 1))
    return bool(ways / 10**trials < _SLIDING_CHANCE)


def _since_last_change(recent: Sequence[Rate]) -> Sequence[Rate]:
    runs = [run for run in recent if run.measured]
    changes = state_changes(runs)
    return runs[changes[-1][0] :] if changes else runs
