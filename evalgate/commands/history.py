"""`evalgate history`: stored runs along first-parent history."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import dropwhile
from typing import NamedTuple

from evalgate.environments.git import Commit
from evalgate.errors import UsageError
from evalgate.history.lineage import Lineage
from evalgate.history.trends import added_up, since_last_change, state_changes
from evalgate.prose import counted, listed
from evalgate.records.history import FlakyCase, History, Point, StateChange, Step, SuiteHistory
from evalgate.records.runs import MeasuredCase, Rate
from evalgate.records.trials import total_usage
from evalgate.repo.options import RunOptions, matching_ids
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
    tree: Tree, case: str | None, options: RunOptions, revision: str, last: int, by: Step
) -> History:
    commits = tree.repository.first_parents(tree.repository.require(revision), last)
    shas = [commit.sha for commit in commits]
    lineages = {name: Lineage(tree, name) for name in tree.project.suite_names(options.suites)}
    if case is not None:
        case = _one_case(case, [*lineages.values()], shas)
    asked = SuiteHistory(name="", case=case, tags=options.tags, by=by, points=())
    suites = [_of_suite(name, asked, _steps(each, commits, by)) for name, each in lineages.items()]
    if measured := tuple(suite for suite in suites if suite.points):
        return History(suites=measured)
    if any(found for lineage in lineages.values() for found in lineage.walk(shas)):
        raise UsageError("No stored run has measured such a case. Check `--tag`, or leave it out.")
    raise UsageError(
        f"No run is stored for the last {counted(len(commits), 'commit')} of `{revision}`. Run "
        "`evalgate run` on a clean commit, or fetch your team's runs with `evalgate sync`."
    )


def _one_case(pattern: str, lineages: Sequence[Lineage], commits: Sequence[str]) -> str:
    """An id that a case once had names it too, and only a walk shows those."""
    if any(pattern in lineage.ids for lineage in lineages):
        return pattern
    for lineage in lineages:
        deque(lineage.walk(commits), maxlen=0)
    ids = {old: now for lineage in lineages for old, now in lineage.ids.items()}
    ids |= {now: now for now in ids.values()}
    matched = sorted({ids[name] for name in matching_ids([pattern], {*ids})})
    if len(matched) > 1:
        raise UsageError(f"`{pattern}` matches {listed(matched)}. Name one case.")
    return matched[0]


def _steps(
    lineage: Lineage, commits: Sequence[Commit], by: Step
) -> Iterator[tuple[Point, list[MeasuredCase]]]:
    """Gives each commit or run, the newest first, with its cases and as yet no figures."""
    walk = lineage.walk((commit.sha for commit in commits), every_run=by == "run")
    for (sha, date, subject), found in zip(commits, walk, strict=True):
        at = partial(Point, commit=sha, subject=subject)
        if by == "run":
            for run, cases in found:
                yield at(run=run.header.id, date=run.header.date, synced=run.synced), cases
        else:
            cases = [case for each in found for case in each.cases]
            yield at(date=date, synced=any(run.synced for run, _ in found)), cases


def _of_suite(
    name: str, asked: SuiteHistory, steps: Iterator[tuple[Point, list[MeasuredCase]]]
) -> SuiteHistory:
    points: list[Point] = []
    series: dict[str, list[_Measured]] = defaultdict(list)
    latest: list[str] = []
    for point, stored in steps:
        tagged = (case for case in stored if not asked.tags or {*asked.tags} & {*case.tags})
        cases = [case for case in tagged if asked.case in (None, case.id)]
        latest = latest or [case.id for case in cases]
        # The same stored answers, commit after commit, would look like a steady system.
        is_reused = any(case.reused for case in cases)
        points.insert(0, point if is_reused else _with_figures(point, cases))
        for case in cases:
            if (counts := case.fresh_counts) and not counts.unmeasured:
                series[case.id].insert(0, _Measured(point, case.fingerprint, added_up([counts])))
    order = {(point.commit, point.run): position for position, point in enumerate(points)}
    changes = [change for case, seen in series.items() for change in _changes(case, seen)]
    flaky = [*filter(None, (_flakiness(case, series[case]) for case in latest))]
    flaky.sort(key=lambda case: abs((case.counts.rate or 0) - 0.5))
    found = {
        "name": name,
        "points": tuple(dropwhile(lambda point: point.counts is None, points)),
        "changes": tuple(sorted(changes, key=lambda change: order[change.commit, change.run])),
        "flakiest": tuple(flaky[:_FLAKIEST]),
    }
    return asked.model_copy(update=found)


def _with_figures(point: Point, cases: Sequence[MeasuredCase]) -> Point:
    spend = spend_of(cases)
    if not spend.trials:
        return point
    usage = total_usage([spend.usage, spend.judge_usage])
    figures = {
        "pass_rate": pass_rate(cases),
        "counts": added_up(case.candidate for case in cases if case.candidate),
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
    for index, before, after in state_changes([each.counts for each in seen]):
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
    """Counts from its last edit or change of state, as a case that broke once is not flaky."""
    same = [each.counts for each in seen if each.fingerprint == seen[-1].fingerprint]
    counts = added_up(since_last_change(same))
    if not (counts.passes and counts.failures):
        return None
    return FlakyCase(id=case, counts=counts, trials_to_settle=trials_to_settle(counts))
