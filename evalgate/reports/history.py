"""The reports that look back along a branch: its stored runs, and the search for a bad commit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse

from evalgate.prose import clip, counted
from evalgate.records.history import Culprit, History, Point, StateChange, SuiteHistory
from evalgate.records.metrics import written
from evalgate.reports.cards import cause_of_break
from evalgate.reports.document import (
    ABSENT,
    FULL,
    Block,
    Command,
    Detail,
    Heading,
    Prose,
    Table,
    code,
)
from evalgate.reports.figures import commit, dollars, duration, fraction, names, percent

_BARS = "▁▂▃▄▅▆▇█"
_GAP = "·"
_STRIP_WIDTH = 100
_MOST_SCORES, _SCORES_IN_A_ROW = 20, 3


@dataclass(frozen=True)
class Series:
    name: str
    values: Sequence[float | None]
    write: Callable[[float | None], str]
    # The most that a value can be, where there is such a thing.
    ceiling: float | None = None

    @property
    def known(self) -> list[float]:
        return [value for value in self.values if value is not None]


def series(points: Sequence[Point]) -> list[Series]:
    tokens = replace(_of_metric("tokens", points), name="Tokens per trial")
    every = [
        Series("Pass rate", [point.pass_rate for point in points], percent, ceiling=1),
        *(_of_metric(name, points) for name in _scores(points)),
        Series("Cost per trial", [point.cost for point in points], dollars),
        Series("Latency", [point.latency for point in points], duration),
        tokens,
    ]
    return [line for line in every if line.known]


def _scores(points: Sequence[Point]) -> list[str]:
    """Those of the latest runs first."""
    names = (name for point in reversed(points) for name in point.metrics if name != "tokens")
    return [*dict.fromkeys(names)][:_MOST_SCORES]


def _of_metric(name: str, points: Sequence[Point]) -> Series:
    values = [point.metrics.get(name) for point in points]
    return Series(name, values, lambda value: ABSENT if value is None else written(name, value))


def compose(history: History) -> Iterator[Block]:
    if not history.suites:
        yield Prose("There is no history to show.")
    for suite in history.suites:
        yield heading(suite)
        if not _measured(suite):
            yield Prose("`evalgate run` stores a run, and `evalgate sync` fetches other people's.")
            continue
        yield from _strips(suite.points[-_STRIP_WIDTH:], suite.by)
        yield from falls(suite, FULL)
        yield from recoveries(suite, FULL)
        yield from flakiest(suite, FULL)
        yield from runs(suite, FULL if suite.by == "run" else Detail(rows=10))


def heading(suite: SuiteHistory) -> Heading:
    subject = (
        code(suite.name) if suite.case is None else f"{code(suite.case)} in {code(suite.name)}"
    )
    if suite.tags:
        subject += f", cases tagged {names(suite.tags, 10)}"
    extent = f"{len(_measured(suite)):,} of {counted(len(suite.points), suite.by)} measured"
    return Heading(f"History of {subject}: {extent}", 1)


def _measured(suite: SuiteHistory) -> list[Point]:
    return [point for point in suite.points if point.pass_rate is not None]


def _strips(points: Sequence[Point], step: str) -> Iterator[Block]:
    rows = [
        [line.name, code(_strip(line))]
        + [line.write(value) for value in (min(line.known), max(line.known), line.known[-1])]
        for line in series(points)
    ]
    span = f"{_when(points[0])} → {_when(points[-1])}"
    yield Table(("", span, "Lowest", "Highest", "Latest"), rows, "llrrr")
    yield Prose(f"One mark a {step}, from lowest ▁ to highest █; {_GAP} has no figure.", "quiet")


def _when(point: Point) -> str:
    """Runs may share a commit, so they go by their time, which is in UTC."""
    return point.date[:16].replace("T", " ") if point.run else commit(point.commit)


def _strip(line: Series) -> str:
    low, high = min(line.known), max(line.known)
    if low == high:
        # A flat pass rate stands at its own height, and any other flat line in the middle.
        low, high = 0, line.ceiling or 2 * high or 1
    step = (high - low) / (len(_BARS) - 1)
    return "".join(_GAP if v is None else _BARS[round((v - low) / step)] for v in line.values)


def falls(suite: SuiteHistory, detail: Detail) -> Iterator[Block]:
    rows = _changes(suite, filter(_is_a_fall, suite.changes))
    return detail.table(
        ("Case", "State", "Passes", "Last good", "First bad"), rows, "llrl", "Got worse"
    )


def recoveries(suite: SuiteHistory, detail: Detail) -> Iterator[Block]:
    rows = _changes(suite, filterfalse(_is_a_fall, suite.changes))
    return detail.table(
        ("Case", "State", "Passes", "Last bad", "First good"), rows, "llrl", "Got better"
    )


def _is_a_fall(change: StateChange) -> bool:
    return change.before == "passing" or change.after == "failing"


def _changes(suite: SuiteHistory, changes: Iterable[StateChange]) -> list[tuple[str, ...]]:
    places = {(point.commit, point.run): place for place, point in enumerate(suite.points)}

    def row(change: StateChange) -> tuple[str, ...]:
        last_before = places.get((change.after_commit, change.after_run), 0)
        first_after = places.get((change.commit, change.run), 0)
        point = suite.points[first_after]
        seen_at = f"{_when(point)}, on {commit(point.commit)}" if point.run else _when(point)
        return (
            code(change.case),
            f"{change.before} → {change.after}",
            fraction(change.counts),
            _when(suite.points[last_before]),
            f"{seen_at} {clip(point.subject, 60)}"
            + ("" if point.run else _between(last_before, first_after)),
        )

    newest_first = sorted(changes, key=lambda each: -places.get((each.commit, each.run), 0))
    return [*map(row, newest_first)]


def _between(last_before: int, first_after: int) -> str:
    skipped = first_after - last_before - 1
    return f" (or in the {counted(skipped, 'unmeasured commit')} before it)" if skipped > 0 else ""


def flakiest(suite: SuiteHistory, detail: Detail) -> Iterator[Block]:
    rows = [
        (
            code(case.id),
            fraction(case.counts),
            percent(case.counts.rate),
            "too many" if case.trials_to_settle is None else f"{case.trials_to_settle:,}",
        )
        for case in suite.flakiest
    ]
    header = ("Case", "Passes", "Rate", "Trials to settle")
    return detail.table(header, rows, "lr", "Flakiest cases")


def runs(suite: SuiteHistory, detail: Detail) -> Iterator[Block]:
    scores = _scores(suite.points)[:_SCORES_IN_A_ROW]
    rows = [
        (
            commit(point.commit) + (" (synced)" if point.synced else ""),
            _when(point) if point.run else point.date[:10],
            fraction(point.counts) if suite.case and point.counts else percent(point.pass_rate),
            *(written(n, point.metrics[n]) if n in point.metrics else ABSENT for n in scores),
            dollars(point.cost),
            duration(point.latency),
            clip(point.subject, 60),
        )
        for point in reversed(_measured(suite))
    ]
    header = (
        "Commit",
        "Date",
        "Passes",
        *map(code, scores),
        "Cost per trial",
        "Latency",
        "Subject",
    )
    return detail.table(header, rows, f"llrrr{'r' * len(scores)}l", "Latest runs")


def of_bisection(culprit: Culprit) -> list[Block]:
    spent = Prose(f"{counted(culprit.calls, 'call')}, with today's case and checks.", "quiet")
    if culprit.cause:
        found = Heading(f"Found what broke {code(culprit.case)}", 1, "bad")
        return [found, *cause_of_break(culprit.cause, culprit.reason, FULL), spent]
    rows = []
    for tried in culprit.tried:
        skipped = f"skipped: {tried.skipped[:200]}" if tried.skipped else ""
        note = "first bad" if tried.commit == culprit.first_bad else skipped
        rows.append([commit(tried.commit), code(tried.subject[:60]), fraction(tried.counts), note])
    return [
        Heading(culprit.reason, 1, "bad" if culprit.first_bad else "warning"),
        *([Command(f"git show {culprit.first_bad}")] if culprit.first_bad else []),
        Table(["Commit", "Subject", "Passed", "Note"], rows, "llrl"),
        spent,
    ]
