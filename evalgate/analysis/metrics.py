"""Each metric of a suite, on its own or beside what it was before."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import combinations
from typing import NamedTuple

from evalgate.config.metrics import SPEND
from evalgate.gate.means import Mean, mean_of, over_cases, rounded, weighted_mean
from evalgate.records.comparison import MetricContrast, Variant
from evalgate.records.metrics import Basis, Figure, MetricResult, MovedCase
from evalgate.records.runs import MeasuredCase

# By the metric's name, and then by case.
Figures = Mapping[str, Mapping[str, Figure]]

_MOST_MOVED = 5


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
        result = compared(name, before and before.mean, after, change, before and before.basis)
        moved = [(id, was[id].mean, own[id].mean) for id in own if id in was]
        results.append(with_moved(result, moved if name != "latency" else ()))
    return tuple(results)


def compared(
    name: str, base: Mean | None, now: Mean | None, change: Mean | None, basis: Basis | None
) -> MetricResult:
    return MetricResult(
        name=name,
        base=rounded(base.value) if base else None,
        now=rounded(now.value) if now else None,
        base_interval=base.interval if base else None,
        now_interval=now.interval if now else None,
        change_interval=change.interval if change else None,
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
            result = compared(name, base, now, change._replace(error=widened), "run")
            yield MetricContrast(first=first, second=second, metric=with_moved(result, both))
