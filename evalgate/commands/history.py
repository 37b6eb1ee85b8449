"""`evalgate history`: stored runs along first-parent history."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalgate.environments.git import Commit
from evalgate.errors import UsageError
from evalgate.history.earlier_runs import changes_to_date
from evalgate.history.lineage import Lineage
from evalgate.prose import counted, listed
from evalgate.records.history import FlakyCase, History, Point, StateChange, Step, SuiteHistory
from evalgate.records.runs import MeasuredCase, Rate
from evalgate.records.trials import total_usage
from evalgate.repo.options import matching_ids
from evalgate.repo.tree import Tree
from evalgate.trials.estimates import trials_to_settle
from evalgate.trials.metrics import figures_of, suite_mean
from evalgate.trials.summary import pass_rate, spend_of

_FLAKIEST = 10


class _Measured(NamedTuple):
    point: Point
    fingerprint: str
    counts: Rate


def history(
    tree: Tree,
    case: str | None,
    suites: Sequence[str],
    tags: Sequence[str],
    revision: str,
    last: int,
    by: Step = "commit",
) -> History:
    repository = tree.repository
    commits = repository.first_parents(repository.require(revision), last)
    every = {name: Lineage(tree, name) for name in tree.project.suite_names(suites)}
    lineages = {
        name: lineage
        for name, lineage in every.items()
        if any(lineage.walk(commit.sha for commit in commits))
    }
    if not lineages:
        raise UsageError(
            f"No run is stored for the last {counted(len(commits), 'commit')} of `{revision}`. Run "
            "`evalgate run` on a clean commit, or fetch your team's runs with `evalgate sync`."
        )
    if case is not None:
        case = _one_case(case, [*lineages.values()], commits)
    found = [
        _suite_history(
            SuiteHistory(name=name, case=case, tags=(*tags,), by=by, points=()), each, commits
        )
        for name, each in lineages.items()
    ]
    measured = tuple(suite for suite in found if suite.points)
    if not measured:
        raise UsageError("No stored run has measured such a case. Check `--tag`, or leave it out.")
    return History(suites=measured)


def _one_case(pattern: str, lineages: Sequence[Lineage], commits: Sequence[Commit]) -> str:
    """An id that a case once had names it too."""
    for lineage in lineages:
        deque(lineage.walk(commit.sha for commit in commits), maxlen=0)
    ids = {old: now for lineage in lineages for old, now in lineage.ids.items()}
    ids |= {now: now for now in ids.values()}
    matched = sorted({ids[name] for name in matching_ids([pattern], {*ids})})
    if len(matched) > 1:
        raise UsageError(f"`{pattern}` matches {listed(matched)}. Name one case.")
    return matched[0]


def _steps(
    lineage: Lineage, commits: Sequence[Commit], by: Step
) -> Iterator[tuple[Point, list[MeasuredCase]]]:
    """Newest first."""
    walk = lineage.walk((commit.sha for commit in commits), every_run=by == "run")
    for commit, found in zip(commits, walk, strict=True):
        point = Point(commit=commit.sha, subject=commit.subject, date=commit.date)
        if by == "commit":
            synced = any(run.synced for run, _ in found)
            cases = [case for each in found for case in each.cases]
            yield point.model_copy(update={"synced": synced}), cases
            continue
        for run, cases in found:
            own = {"run": run.header.id, "date": run.header.date, "synced": run.synced}
            yield point.model_copy(update=own), cases


def _suite_history(
    asked: SuiteHistory, lineage: Lineage, commits: Sequence[Commit]
) -> SuiteHistory:
    points: deque[Point] = deque()
    series: dict[str, list[_Measured]] = defaultdict(list)
    latest: list[str] = []
    for point, stored in _steps(lineage, commits, asked.by):
        cases = [
            case
            for case in stored
            if asked.case in (None, case.id) and (not asked.tags or {*asked.tags} & {*case.tags})
        ]
        latest = latest or [case.id for case in cases]
        # The same stored answers, commit after commit, would look like a steady system.
        fresh = [case for case in cases if not case.reused]
        points.appendleft(_with_figures(point, cases if len(fresh) == len(cases) else []))
        for case in fresh:
            if case.candidate and not case.candidate.unmeasured:
                counts = _pooled([case.candidate])
                series[case.id].insert(0, _Measured(point, case.fingerprint, counts))
    while points and points[0].counts is None:
        points.popleft()
    order = {(point.commit, point.run): position for position, point in enumerate(points)}
    changes = [change for case, seen in series.items() for change in _changes(case, seen)]
    changes.sort(key=lambda change: order[change.commit, change.run])
    flaky = [*filter(None, (_flakiness(case, series[case]) for case in latest))]
    flaky.sort(key=lambda case: abs((case.counts.rate or 0) - 0.5))
    found = {"points": (*points,), "changes": (*changes,), "flakiest": (*flaky[:_FLAKIEST],)}
    return asked.model_copy(update=found)


def _with_figures(point: Point, cases: Sequence[MeasuredCase]) -> Point:
    spend = spend_of(cases)
    if not spend.trials:
        return point
    usage = total_usage([spend.usage, spend.judge_usage])
    figures = {
        "pass_rate": pass_rate(cases),
        "counts": _pooled([case.candidate for case in cases if case.candidate]),
        "cost": usage.cost / spend.trials if usage and usage.cost is not None else None,
        "latency": spend.latency,
        "metrics": {
            name: suite_mean(by_case).value
            for name, by_case in figures_of(cases).items()
            if name not in ("cost", "latency")
        },
    }
    return point.model_copy(update=figures)


def _changes(case: str, seen: Sequence[_Measured]) -> Iterator[StateChange]:
    for index, before, after in changes_to_date([each.counts for each in seen]):
        yield StateChange(
            case=case,
            commit=seen[index].point.commit,
            after_commit=seen[index - 1].point.commit,
            run=seen[index].point.run,
            after_run=seen[index - 1].point.run,
            before=before,
            after=after,
            counts=seen[index].counts,
        )


def _flakiness(case: str, seen: Sequence[_Measured]) -> FlakyCase | None:
    """Since it last changed state or was edited: a case that broke once is not flaky."""
    same = [each.counts for each in seen if each.fingerprint == seen[-1].fingerprint]
    changes = changes_to_date(same) if same else []
    counts = _pooled(same[changes[-1][0] if changes else 0 :])
    if not (counts.passes and counts.failures):
        return None
    return FlakyCase(id=case, counts=counts, trials_to_settle=trials_to_settle(counts))


def _pooled(rates: Sequence[Rate]) -> Rate:
    return Rate(passes=sum(r.passes for r in rates), trials=sum(r.measured for r in rates))
