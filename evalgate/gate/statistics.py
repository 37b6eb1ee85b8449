"""The exact tests, and the means with their errors, that the gate decides by."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import comb, fsum, hypot, log, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple, TypeVar

from evalgate.records.metrics import Figure, Interval
from evalgate.records.runs import Rate

STABLE_RATE = 0.9

T = TypeVar("T")


def t_quantile(probability: float, freedom: int) -> float:
    """The Cornish-Fisher series; where it is loose, the interval spans its whole range anyway."""
    z = NormalDist().inv_cdf(probability)
    return (
        z
        + (z**3 + z) / (4 * freedom)
        + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
        + (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / (384 * freedom**3)
    )


def log_likelihood(passes: int, failures: int, rate: float) -> float:
    return passes * log(rate) + failures * log(1 - rate)


@lru_cache(maxsize=4096)
def fisher_lower(passes: int, trials: int, other_passes: int, other_trials: int) -> float:
    """Fisher's exact test: the chance of so few passes if both samples share one rate."""
    pooled = passes + other_passes
    ways = sum(comb(trials, ours) * comb(other_trials, pooled - ours) for ours in range(passes + 1))
    return ways / comb(trials + other_trials, pooled)


def discoveries(items: Iterable[T], chance: Callable[[T], float], share: float) -> list[T]:
    """Benjamini and Hochberg's rule: the k least likely count if each is within k shares."""
    ranked = sorted(items, key=chance)
    passing = (k for k, item in enumerate(ranked, 1) if chance(item) <= k * share)
    return ranked[: max(passing, default=0)]


def fall_score(pairs: Iterable[tuple[Rate, Rate]]) -> float:
    """Standard deviations by which the second counts fall short of the first, case by case.

    The Cochran-Mantel-Haenszel statistic. It is biased upwards if the cases were picked for
    their first counts.
    """
    shortfall = variance = 0.0
    for before, after in pairs:
        old, new, passes = before.measured, after.measured, before.passes + after.passes
        total = old + new
        if old and new and 0 < passes < total:
            shortfall += new * passes / total - after.passes
            variance += old * new * passes * (total - passes) / (total**2 * (total - 1))
    return shortfall / sqrt(variance) if variance else 0.0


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
