"""Intervals, exact tests and agreement. Cases are the unit: a case's trials are not independent
evidence about the suite."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import ceil, comb, fsum, hypot, log, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

from evalgate.records.calibration import Confusion
from evalgate.records.metrics import Figure, Interval
from evalgate.records.results import Estimate
from evalgate.records.runs import Rate

STABLE_RATE = 0.9
_Z = NormalDist().inv_cdf(0.975)
_MOST_TRIALS_TO_SETTLE = 1000


def mean_interval(rates: Sequence[float]) -> Estimate | None:
    """Agresti and Coull's interval: two made-up cases at each end keep it from collapsing."""
    if not rates:
        return None
    return _estimate(rates, (0, 0, 1, 1), _Z)


def paired_change(pairs: Sequence[tuple[float, float]], comparisons: int = 1) -> Estimate | None:
    """Second minus first, with a t interval that holds jointly for `comparisons` contrasts.

    One made-up case at each end means that it takes six cases to exclude zero, as in a sign test.
    """
    if not pairs:
        return None
    quantile = t_quantile(1 - 0.025 / max(comparisons, 1), len(pairs))
    return _estimate([second - first for first, second in pairs], (-1, 1), quantile)


def _estimate(values: Sequence[float], ends: tuple[float, ...], quantile: float) -> Estimate:
    padded = [*values, *ends]
    mean, centre = fmean(values), fmean(padded)
    variance = fsum((value - centre) ** 2 for value in padded) / (len(padded) - 1)
    margin = quantile * sqrt(variance / len(padded))
    return Estimate(
        value=mean,
        low=max(min(centre - margin, mean), ends[0]),
        high=min(max(centre + margin, mean), ends[-1]),
        cases=len(values),
    )


def t_quantile(probability: float, freedom: int) -> float:
    """The Cornish-Fisher series; where it is loose, the interval spans its whole range anyway."""
    z = NormalDist().inv_cdf(probability)
    return (
        z
        + (z**3 + z) / (4 * freedom)
        + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
        + (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / (384 * freedom**3)
    )


def pass_hat_k(counts: Sequence[Rate], k: int) -> float | None:
    """The unbiased chance of passing k trials of k, over the cases with at least k measured."""
    chances = [comb(c.passes, k) / comb(c.measured, k) for c in counts if 0 < k <= c.measured]
    return fmean(chances) if chances else None


def cohens_kappa(confusion: Confusion) -> float | None:
    human = confusion.both_pass + confusion.only_human_passes
    judge = confusion.both_pass + confusion.only_judge_passes
    total = human + confusion.only_judge_passes + confusion.both_fail
    by_chance = human * judge + (total - human) * (total - judge)
    if by_chance == total**2:
        return None
    agreed = confusion.both_pass + confusion.both_fail
    return (agreed * total - by_chance) / (total**2 - by_chance)


def trials_to_settle(rate: Rate) -> int | None:
    """Further trials at the rate seen until its 95% likelihood interval leaves the stable line."""
    if rate.rate is None:
        return None
    shares = ((rate.rate, STABLE_RATE), (1 - rate.rate, 1 - STABLE_RATE))
    evidence_a_trial = sum(seen * log(seen / line) for seen, line in shares if seen)
    if 2 * evidence_a_trial * (rate.measured + _MOST_TRIALS_TO_SETTLE) < _Z**2:
        return None
    return max(0, ceil(_Z**2 / (2 * evidence_a_trial)) - rate.measured)


def log_likelihood(passes: int, failures: int, rate: float) -> float:
    return passes * log(rate) + failures * log(1 - rate)


def fisher_lower(passes: int, trials: int, other_passes: int, other_trials: int) -> float:
    """Fisher's exact test: the chance of so few passes if both samples share one rate."""
    pooled = passes + other_passes
    ways = sum(comb(trials, ours) * comb(other_trials, pooled - ours) for ours in range(passes + 1))
    return ways / comb(trials + other_trials, pooled)


def fall_score(pairs: Sequence[tuple[Rate, Rate]]) -> float:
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
