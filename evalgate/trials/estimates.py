"""The estimates that reports show, none of which decides a verdict.

Cases are the unit, since one case's trials are not independent evidence about the suite.
"""

from collections.abc import Sequence
from math import ceil, comb, fsum, log, sqrt
from statistics import NormalDist, fmean

from evalgate.gate.statistics import STABLE_RATE, t_quantile
from evalgate.records.calibration import Confusion
from evalgate.records.results import Estimate
from evalgate.records.runs import Rate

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
