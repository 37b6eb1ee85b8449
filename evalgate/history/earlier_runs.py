"""What stored runs of the base, and of the commits before it, add to a report.

Some of them came from other machines, so they inform and never decide.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import islice

from evalgate.config.metrics import SPEND
from evalgate.environments.git import Commit
from evalgate.errors import UsageError
from evalgate.history.trends import is_sliding, is_steady
from evalgate.records.baselines import BaselineCase
from evalgate.records.results import EarlierRun
from evalgate.records.run_files import StoredRun
from evalgate.records.runs import MeasuredCase, Rate, RunHeader
from evalgate.repo.revision import Revision
from evalgate.repo.tree import Tree
from evalgate.trials.summary import pass_rate, spend_of

_COMMITS_SEARCHED = 200
_RUNS_READ = 8
_RECORDINGS_READ = 3
# For each id, the fingerprint of the version whose output is wanted.
_Versions = Mapping[str, str]


@dataclass
class Past:
    recorded: EarlierRun | None = None
    # The latest passing output of each failing case, by fingerprint, which outlasts a new id.
    outputs: dict[str, str] = field(default_factory=dict)
    # The latest figures of each case that has not been edited since.
    measured: dict[str, MeasuredCase] = field(default_factory=dict)
    # The runs that all this was taken from, the nearest first.
    runs: list[StoredRun] = field(default_factory=list)
    notes: tuple[str, ...] = ()


def look_back(
    tree: Tree, own: RunHeader, cases: Sequence[MeasuredCase], stable: set[str], failing: _Versions
) -> Past:
    """A damaged run costs the report a note, and never the verdict."""
    try:
        return _read_back(tree, own, cases, stable, failing)
    except UsageError as error:
        return Past(notes=(f"Earlier runs were left out of this report. {error}",))


def _read_back(
    tree: Tree, own: RunHeader, cases: Sequence[MeasuredCase], stable: set[str], failing: _Versions
) -> Past:
    past, base = Past(), own.base
    # A fresh clone, as in CI, has stored nothing but this commit's own run.
    if not base or (base != own.commit and tree.runs.commits() == {own.commit}):
        return past
    unedited, wanted = {(case.id, case.fingerprint) for case in cases}, {*failing.values()}
    # Each case's counts by commit, the newest first.
    series: dict[str, dict[str, Rate]] = defaultdict(dict)

    def read(run: StoredRun) -> list[MeasuredCase]:
        past.runs.append(run)
        stored = run.cases()
        for case in stored:
            if case.metrics and (case.id, case.fingerprint) in unedited:
                past.measured.setdefault(case.id, case)
            if case.fingerprint in wanted and case.passing_output is not None:
                past.outputs.setdefault(case.fingerprint, case.passing_output)
        return stored

    commits = tree.repository.first_parents(base, _COMMITS_SEARCHED)
    for run in islice(_one_a_commit(tree, commits, own), _RUNS_READ):
        stored = read(run)
        past.recorded = past.recorded or earlier_run(run, stored)
        for case in stored:
            if (case.id, case.fingerprint) in unedited and case.fresh_counts:
                series[case.id][run.header.commit] = case.fresh_counts
    lacks_scores = not past.measured and any(case.metrics.keys() - {*SPEND} for case in cases)
    if lacks_scores or {failing[name] for name in stable & {*failing}} - past.outputs.keys():
        for run in islice(_recordings(tree, commits[0], own.suite), _RECORDINGS_READ):
            read(run)
    if past.recorded:
        others = (name for name in series if name not in stable and name not in failing)
        steady = (name for name in others if is_steady([*reversed(series[name].values())]))
        held = {name: runs for name, runs in series.items() if name in stable}
        sliding = _sliding(tree, base, own.suite, held)
        trends = {"steady": tuple(steady), "sliding": tuple(sliding)}
        past.recorded = past.recorded.model_copy(update=trends)
    return past


def earlier_run(run: StoredRun, cases: Sequence[MeasuredCase]) -> EarlierRun:
    return EarlierRun(
        commit=run.header.commit,
        synced=run.synced,
        pass_rate=pass_rate(cases),
        spend=spend_of(cases),
    )


def _one_a_commit(tree: Tree, commits: Sequence[Commit], own: RunHeader) -> Iterator[StoredRun]:
    stored = tree.runs.commits()
    for commit in commits:
        runs = tree.runs.standing(commit.sha, own.suite) if commit.sha in stored else ()
        yield from [run for run in runs if run.header.id != own.id][:1]


def _recordings(tree: Tree, base: Commit, suite: str) -> Iterator[StoredRun]:
    """A baseline is often recorded before its files are committed, or on a branch since squashed.

    Such a run stands for no commit of the base's, so only its passing outputs are of use. One made
    on top of the base, or later, is of other work.
    """
    for run in tree.runs.runs(suite=suite, synced=False):
        header = run.header
        is_older = datetime.fromisoformat(header.date) <= datetime.fromisoformat(base.date)
        is_recording = header.command == "baseline" and header.complete and is_older
        if is_recording and tree.repository.merge_base(base.sha, header.commit) != base.sha:
            yield run


def _sliding(
    tree: Tree, base: str, suite: str, series: Mapping[str, dict[str, Rate]]
) -> Iterator[str]:
    """Runs from before a fix say nothing: those before a run that passed, or a new record."""

    @cache
    def entries(commit: str) -> Mapping[str, BaselineCase]:
        baseline = Revision(tree, commit).baseline(suite)
        return baseline.cases if baseline else {}

    for name, runs in series.items():
        if is_sliding([*reversed(runs.values())]):
            record = entries(base).get(name)
            since = [runs[commit] for commit in runs if entries(commit).get(name) == record]
            if since and since[0].failures and is_sliding(since[::-1]):
                yield name
