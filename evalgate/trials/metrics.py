"""Each metric of a suite, on its own or beside what it was before."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import chain, combinations
from math import inf
from typing import NamedTuple

from evalgate.config.metrics import SPEND
from evalgate.gate.statistics import Mean, mean_of, over_cases, rounded, weighted_mean
from evalgate.records.comparison import MetricContrast, Variant
from evalgate.records.metrics import Basis, Figure, Interval, MetricResult, MovedCase
from evalgate.records.runs import MeasuredCase

# By the metric's name, and then by case.
Figures = Mapping[str, Mapping[str, Figure]]

# The page lists all of these, and the other reports the first few.
_MOST_MOVED = 200


class Before(NamedTuple):
    mean: Mean
    basis: Basis
    # It is of the same cases and checks as this run.
    comparable: bool = True


def figures_of(cases: Iterable[MeasuredCase]) -> Figures:
    found: dict[str, dict[str, Figure]] = defaultdict(dict)
    for case in cases:
        for name, figure in case.metrics.items():
            found[name][case.id] = figure
    return {name: found[name] for name in in_order(found)}


def in_order(names: Iterable[str]) -> list[str]:
    """Scores first."""
    every = set(names)
    return sorted(every - {*SPEND}) + [name for name in SPEND if name in every]


def suite_mean(cases: Mapping[str, Figure], *, by_launch: bool = False) -> Mean:
    return mean_of(over_cases([*cases.values()]), len(cases), by_launch=by_launch)


def describe(
    cases: Sequence[MeasuredCase],
    earlier: Iterable[MeasuredCase] = (),
    recorded: Mapping[str, Before] = {},
    *,
    by_launch: bool = False,
) -> tuple[MetricResult, ...]:
    """`earlier` are a stored run's cases. They stand in where the baseline has no figure."""
    unedited = {(case.id, case.fingerprint) for case in cases}
    now = figures_of(cases)
    then = figures_of(case for case in earlier if (case.id, case.fingerprint) in unedited)
    results = []
    for name in in_order([*now, *recorded]):
        own, was = now.get(name, {}), then.get(name, {})
        before = recorded.get(name)
        if was and not before:
            mean = suite_mean(was, by_launch=by_launch)
            before = Before(mean, "run", comparable=was.keys() == own.keys())
        after = suite_mean(own, by_launch=by_launch) if own else None
        # Machines and days differ in speed by more than the trials of one run do.
        compares = before and before.comparable and name != "latency"
        change = after.less(before.mean) if after and before and compares else None
        seen = (figure.mean for figure in (*own.values(), *was.values()))
        base, basis = before and before.mean, before and before.basis
        result = compared(name, base, after, change, basis, seen)
        moved = [(id, was[id].mean, own[id].mean) for id in own if id in was]
        results.append(with_moved(result, moved if name != "latency" else ()))
    return tuple(results)


def compared(
    name: str,
    base: Mean | None,
    now: Mean | None,
    change: Mean | None,
    basis: Basis | None,
    seen: Iterable[float] = (),
) -> MetricResult:
    """Intervals stop at what is possible. A score declares no range, so `seen` has to tell it.

    Those are the cases' own means. With none under 0, or none over 1, no interval passes that.
    """
    values = [*seen, *(each.value for each in (base, now) if each)]
    least = 0 if min(values, default=0) >= 0 else -inf
    most = 1 if name not in SPEND and max(values, default=0) <= 1 else inf

    def interval(mean: Mean | None, start: float = 0) -> Interval | None:
        if not (ends := mean.interval if mean else None):
            return None
        return rounded(max(ends[0], least - start)), rounded(min(ends[1], most - start))

    return MetricResult(
        name=name,
        base=rounded(base.value) if base else None,
        now=rounded(now.value) if now else None,
        base_interval=interval(base),
        now_interval=interval(now),
        change_interval=interval(change, base.value if base else 0),
        basis=basis,
    )


def with_moved(metric: MetricResult, cases: Iterable[tuple[str, float, float]]) -> MetricResult:
    """Those that went furthest the way that the suite went. Each is an id, before and now."""
    went = (metric.now or 0) - (metric.base or 0)

    def distance(case: tuple[str, float, float]) -> float:
        change = rounded(case[2]) - rounded(case[1])
        return abs(change) if change * went >= 0 else 0

    most = filter(distance, nlargest(_MOST_MOVED, cases, key=distance))
    moved = (MovedCase(id=id, base=rounded(base), now=rounded(now)) for id, base, now in most)
    return metric.model_copy(update={"moved_most": tuple(moved)})


def metric_contrasts(variants: Sequence[Variant]) -> Iterator[MetricContrast]:
    """Paired by case, with intervals that hold jointly for all the pairs of variants."""
    pairs = [*combinations([(each.name, figures_of(each.run.cases)) for each in variants], 2)]
    for (first, before), (second, after) in pairs:
        for name in in_order(before.keys() & after.keys()):
            both = [
                (id, figure.mean, after[name][id].mean)
                for id, figure in before[name].items()
                if id in after[name]
            ]
            if not both:
                continue
            _, *sides = zip(*both, strict=True)
            changes = [now - base for _, base, now in both]
            base, now, change = (weighted_mean(v, [1] * len(both)) for v in (*sides, changes))
            widened = change.error * change.margin(0.025 / len(pairs)) / (change.margin() or 1)
            result = compared(name, base, now, change._replace(error=widened), "run", chain(*sides))
            yield MetricContrast(first=first, second=second, metric=with_moved(result, both))
