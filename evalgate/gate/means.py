"""A metric's mean, and how far chance alone would move it if the same cases were run again."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import fsum, hypot, sqrt
from statistics import fmean
from typing import NamedTuple

from evalgate.gate.statistics import t_quantile
from evalgate.records.metrics import Figure, Interval


@dataclass(slots=True)
class Running:
    """Welford's method, which keeps no value."""

    count: int = 0
    mean: float = 0
    squares: float = 0

    def add(self, value: float) -> None:
        self.count += 1
        step = value - self.mean
        self.mean += step / self.count
        self.squares += step * (value - self.mean)

    def figure(self) -> Figure:
        spread = sqrt(self.squares / max(self.count - 1, 1))
        return Figure(rounded(self.mean), rounded(spread), self.count)


def rounded(value: float) -> float:
    return float(f"{value:.6g}")


class Mean(NamedTuple):
    value: float
    # The standard error, and its degrees of freedom. With none, the error is unknown.
    error: float
    freedom: int

    def margin(self, chance: float = 0.025) -> float:
        """How far off it is, in one direction, with this chance."""
        return t_quantile(1 - chance, max(self.freedom, 1)) * self.error

    @property
    def interval(self) -> Interval | None:
        low, high = self.value - self.margin(), self.value + self.margin()
        return (rounded(low), rounded(high)) if self.freedom else None

    def less(self, other: "Mean") -> "Mean":
        error, freedom = hypot(self.error, other.error), min(self.freedom, other.freedom)
        return Mean(self.value - other.value, error, freedom)


def over_cases(cases: Collection[Figure]) -> Figure:
    """Each case counts alike. With one trial a case, the spread between cases has to serve."""
    mean, count = fmean(case.mean for case in cases), sum(case.count for case in cases)
    if freedom := count - len(cases):
        variance = fsum(case.spread**2 * (case.count - 1) for case in cases) / freedom
    else:
        variance = fsum((case.mean - mean) ** 2 for case in cases) / max(count - 1, 1)
    return Figure(rounded(mean), rounded(sqrt(variance)), count)


def mean_of(suite: Figure, cases: int, *, by_launch: bool = False) -> Mean:
    """The cases of one launch may rise and fall together, so they count as one trial."""
    count = max(suite.count // max(cases, 1) if by_launch else suite.count, 1)
    freedom = count - cases if count > cases and not by_launch else count - 1
    return Mean(suite.mean, suite.spread / sqrt(count), freedom)


def weighted_mean(values: Sequence[float], weights: Sequence[float]) -> Mean:
    total, freedom = fsum(weights), len(values) - 1
    mean = fsum(value * weight for value, weight in zip(values, weights, strict=True)) / total
    error = hypot(*((v - mean) * w / total for v, w in zip(values, weights, strict=True)))
    return Mean(mean, error * sqrt(len(values) / max(freedom, 1)), freedom)
