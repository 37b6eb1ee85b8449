"""The reports that look back along a branch: its stored runs, and the search for a bad commit."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from evalgate.prose import clip, counted
from evalgate.records.history import Culprit, History, Point, SuiteHistory
from evalgate.reports.cards import cause_of_break
from evalgate.reports.document import FULL, Block, Command, Detail, Heading, Prose, Table, code
from evalgate.reports.figures import Writer, commit, dollars, fraction, measure, names, percent

_BARS = "▁▂▃▄▅▆▇█"
_GAP = "·"
_STRIP_WIDTH = 100
_MOST_SCORES, _SCORES_IN_A_ROW = 20, 3


class Series(NamedTuple):
    name: str
    values: Sequence[float | None]
    write: Writer
    # The most that a value can be, where there is such a thing.
    ceiling: float | None = None

    @property
    def known(self) -> list[float]:
        return [value for value in self.values if value is not None]


def series(points: Sequence[Point]) -> list[Series]:
    def of_metric(name: str, title: str) -> Series:
        return Series(title, [point.metrics.get(name) for point in points], partial(measure, name))

    every = [
        Series("Pass rate", [point.pass_rate for point in points], percent, ceiling=1),
        *(of_metric(name, name) for name in _scores(points)),
        Series("Cost per trial", [point.cost for point in points], dollars),
        Series("Latency", [point.latency for point in points], partial(measure, "latency")),
        of_metric("tokens", "Tokens per trial"),
    ]
    return [line for line in every if line.known]


def _scores(points: Sequence[Point]) -> list[str]:
    """Lists the names of the scores, those of the latest runs first."""
    names = (name for point in reversed(points) for name in point.metrics if name != "tokens")
    return [*dict.fromkeys(names)][:_MOST_SCORES]


def compose(history: History) -> Iterator[Block]:
    if not history.suites:
        yield Heading("There is no history to show.", 1)
    for suite in history.suites:
        yield from of_suite(suite, FULL)


def of_suite(suite: SuiteHistory, detail: Detail) -> Iterator[Block]:
    measured = [point for point in suite.points if point.pass_rate is not None]
    case = "" if suite.case is None else f"{code(suite.case)} in "
    tags = f", cases tagged {names(suite.tags, 10)}" if suite.tags else ""
    extent = f"{len(measured):,} of {counted(len(suite.points), suite.by)} measured"
    yield Heading(f"History of {case}{code(suite.name)}{tags}: {extent}", 1)
    if not measured:
        yield Prose("`evalgate run` stores a run, and `evalgate sync` fetches other people's.")
        return
    if not detail.is_page:
        yield from _strips(suite.points[-_STRIP_WIDTH:], suite.by)
    yield from _changes(suite, detail)
    yield from _flakiest(suite, detail)
    is_long = detail.is_page or suite.by == "run"
    yield from _runs(suite, measured, detail if is_long else Detail(rows=10))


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
    """Names a point by its commit, or a run by its time in UTC, as runs may share a commit."""
    return point.date[:16].replace("T", " ") if point.run else commit(point.commit)


def _strip(line: Series) -> str:
    low, high = min(line.known), max(line.known)
    if low == high:
        # A flat pass rate stands at its own height, and any other flat line in the middle.
        low, high = 0, line.ceiling or 2 * high or 1
    step = (high - low) / (len(_BARS) - 1)
    return "".join(_GAP if v is None else _BARS[round((v - low) / step)] for v in line.values)


def _changes(suite: SuiteHistory, detail: Detail) -> Iterator[Block]:
    places = {(point.commit, point.run): place for place, point in enumerate(suite.points)}
    falls: list[Sequence[str]] = []
    recoveries: list[Sequence[str]] = []
    for change in sorted(suite.changes, key=lambda each: -places.get((each.commit, each.run), 0)):
        last = places.get((change.after_commit, change.after_run), 0)
        first = places.get((change.commit, change.run), 0)
        point, skipped = suite.points[first], first - last - 1
        seen = f"{_when(point)}, on {commit(point.commit)}" if point.run else _when(point)
        seen += f" {clip(point.subject, 60)}"
        if skipped > 0 and not point.run:
            seen += f" (or in the {counted(skipped, 'unmeasured commit')} before it)"
        rows = falls if change.before == "passing" or change.after == "failing" else recoveries
        states, passes = f"{change.before} → {change.after}", fraction(change.counts)
        rows.append((code(change.case), states, passes, _when(suite.points[last]), seen))
    header = ("Case", "State", "Passes")
    yield from detail.table((*header, "Last good", "First bad"), falls, "llrl", "Got worse")
    yield from detail.table((*header, "Last bad", "First good"), recoveries, "llrl", "Got better")


def _flakiest(suite: SuiteHistory, detail: Detail) -> Iterator[Block]:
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


def _runs(suite: SuiteHistory, measured: Sequence[Point], detail: Detail) -> Iterator[Block]:
    scores = _scores(suite.points)[:_SCORES_IN_A_ROW]
    rows = [
        (
            commit(point.commit) + (" (synced)" if point.synced else ""),
            _when(point) if point.run else point.date[:10],
            fraction(point.counts) if suite.case and point.counts else percent(point.pass_rate),
            *(measure(name, point.metrics.get(name)) for name in scores),
            dollars(point.cost),
            measure("latency", point.latency),
            clip(point.subject, 60),
        )
        for point in reversed(measured)
    ]
    header = ["Commit", "Date", "Passes", *map(code, scores)]
    header += ["Cost per trial", "Latency", "Subject"]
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
