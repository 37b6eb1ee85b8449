"""What stored runs of the base, and of the commits before it, add to a report.

Some of them came from other machines, so they inform and never decide.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import groupby, islice, pairwise
from math import comb

from evalgate.config.metrics import SPEND
from evalgate.gate.statistics import STABLE_RATE, log_likelihood
from evalgate.records.baselines import BaselineCase
from evalgate.records.history import State
from evalgate.records.results import EarlierRun
from evalgate.records.run_files import StoredRun
from evalgate.records.runs import MeasuredCase, Rate, RunHeader
from evalgate.repo.revision import Revision
from evalgate.repo.tree import Tree
from evalgate.trials.summary import pass_rate, spend_of

_RATES: dict[State, float] = {"passing": 0.96, "flaky": 0.55, "failing": 0.04}
# In log likelihood. Flakiness can explain anything, so it costs more to turn to, or to start in.
_STEP_COST, _FLAKY_COST, _FLAKY_START_COST = 4.0, 5.0, 2.0

_STEADY_RUNS, _STEADY_TRIALS, _STEADY_RATE = 2, 15, 0.95
_SLIDING_CHANCE = 0.01
_COMMITS_SEARCHED = 200
_RUNS_READ = 8
_RECORDINGS_READ = 3


def state_changes(series: Sequence[Rate]) -> list[tuple[int, State, State]]:
    """Index, state before and state after, along the likeliest run of states (Viterbi)."""
    scores = {state: -_FLAKY_START_COST * (state == "flaky") for state in _RATES}
    came_from: list[dict[State, State]] = []
    for index, counts in enumerate(series):
        # A commit with nothing measured is no place to put a change.
        may_change = bool(index and counts.measured)
        ways = {state: _best_way_into(state, scores, may_change) for state in _RATES}
        came_from.append({state: before for state, (_, before) in ways.items()})
        scores = {
            state: score + log_likelihood(counts.passes, counts.failures, _RATES[state])
            for state, (score, _) in ways.items()
        }
    path = [max(scores, key=scores.__getitem__)]
    for step in reversed(came_from[1:]):
        path.append(step[path[-1]])
    steps = enumerate(pairwise(reversed(path)), 1)
    return [(index, before, after) for index, (before, after) in steps if before != after]


def changes_to_date(series: Sequence[Rate]) -> list[tuple[int, State, State]]:
    """With a change at the end that has too few trials behind it yet for `state_changes`.

    A case that went once from passing every trial to failing every one, or back, is not flaky.
    """
    changes = state_changes(series)
    start = changes[-1][0] if changes else 0
    stretches = [(rate, len([*runs])) for rate, runs in groupby(c.rate for c in series[start:])]
    rates = [rate for rate, _ in stretches]
    if rates not in ([1, 0], [0, 1]):
        return changes
    before: State = "passing" if rates[0] else "failing"
    if changes:
        changes[-1] = (*changes[-1][:2], before)
    changes.append((start + stretches[0][1], before, "failing" if rates[0] else "passing"))
    return [change for change in changes if change[1] != change[2]]


def _best_way_into(
    state: State, scores: Mapping[State, float], may_change: bool
) -> tuple[float, State]:
    ways = [(scores[state], state)]
    if may_change:
        ways += [
            (score - (_FLAKY_COST if "flaky" in (before, state) else _STEP_COST), before)
            for before, score in scores.items()
        ]
    return max(ways)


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


@dataclass
class Past:
    recorded: EarlierRun | None = None
    # The latest passing output of each failing case, by fingerprint, which outlasts a new id.
    outputs: dict[str, str] = field(default_factory=dict)
    # The latest figures of each case that has not been edited since.
    measured: dict[str, MeasuredCase] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def look_back(
    tree: Tree,
    base: str | None,
    own: RunHeader,
    cases: Sequence[MeasuredCase],
    stable: set[str],
    failing: Mapping[str, str],
) -> Past:
    """`failing` has, for each id, the fingerprint of the version whose output is wanted."""
    past = Past()
    fingerprints = {case.id: case.fingerprint for case in cases}
    wanted = set(failing.values())
    series: dict[str, list[tuple[str, Rate]]] = defaultdict(list)

    def same_cases(stored: Sequence[MeasuredCase]) -> list[MeasuredCase]:
        same = [case for case in stored if fingerprints.get(case.id) == case.fingerprint]
        for case in same:
            if case.metrics:
                past.measured.setdefault(case.id, case)
        for case in stored:
            if case.fingerprint in wanted and case.passing_output is not None:
                past.outputs.setdefault(case.fingerprint, case.passing_output)
        return same

    for run in _along_history(tree, base, own):
        stored = run.cases()
        past.recorded = past.recorded or EarlierRun(
            commit=run.header.commit,
            synced=run.synced,
            pass_rate=pass_rate(stored),
            spend=spend_of(stored),
        )
        for case in same_cases(stored):
            if case.candidate and case.candidate.measured and not case.reused:
                series[case.id].insert(0, (run.header.commit, case.candidate))
    lacks_scores = not past.measured and any(case.metrics.keys() - {*SPEND} for case in cases)
    if base and (lacks_scores or {failing[id] for id in stable & {*failing}} - past.outputs.keys()):
        for run in _recordings(tree, base, own.suite):
            same_cases(run.cases())

    if base and past.recorded:
        rates = {name: [rate for _, rate in runs] for name, runs in series.items()}
        unsteady = stable | {*failing}
        steady = [n for n in rates if n not in unsteady and is_steady(rates[n])]
        suspects = {n: series[n] for n in rates if n in stable and is_sliding(rates[n])}
        sliding = _still_sliding(tree, base, own.suite, suspects)
        trends = {"steady": tuple(steady), "sliding": tuple(sliding)}
        past.recorded = past.recorded.model_copy(update=trends)
    return past


def runs_before(tree: Tree, base: str | None, own: RunHeader) -> Iterator[StoredRun]:
    """Those that `look_back` takes its outputs from, in the same order."""
    yield from _along_history(tree, base, own)
    if base:
        yield from _recordings(tree, base, own.suite)


def _recordings(tree: Tree, base: str, suite: str) -> list[StoredRun]:
    """A baseline is often recorded before its files are committed, or on a branch since squashed.

    Such a run stands for no commit of the base's, so only its passing outputs are of use. One made
    on top of the base, or later, is of other work.
    """
    repository = tree.repository
    until = datetime.fromisoformat(repository.first_parents(base, 1)[0].date)
    found = (
        run
        for run in tree.runs.runs(suite=suite, synced=False)
        if run.header.command == "baseline"
        and run.header.complete
        and datetime.fromisoformat(run.header.date) <= until
        and repository.merge_base(base, run.header.commit) != base
    )
    return [*islice(found, _RECORDINGS_READ)]


def _still_sliding(
    tree: Tree, base: str, suite: str, series: Mapping[str, Sequence[tuple[str, Rate]]]
) -> Iterator[str]:
    """Runs from before a fix say nothing: those before a run that passed, or a new record."""

    @cache
    def entries(commit: str) -> Mapping[str, BaselineCase]:
        baseline = Revision(tree, commit).baseline(suite)
        return baseline.cases if baseline else {}

    for name, runs in series.items():
        record = entries(base).get(name)
        since = [rate for commit, rate in runs if entries(commit).get(name) == record]
        if since and since[-1].failures and is_sliding(since):
            yield name


def _along_history(tree: Tree, base: str | None, own: RunHeader) -> Iterable[StoredRun]:
    """Newest first, one run a commit."""
    stored = tree.runs.commits()
    found: list[StoredRun] = []
    for commit in tree.repository.first_parents(base, _COMMITS_SEARCHED) if base else ():
        if commit.sha in stored and len(found) < _RUNS_READ:
            runs = tree.runs.standing(commit.sha, own.suite)
            found += [run for run in runs if run.header.id != own.id][:1]
    return found
