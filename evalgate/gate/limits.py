"""Each limit's verdict: by fresh pairs where there is a control, and else by the baseline."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from heapq import merge
from itertools import count, cycle, islice, repeat
from math import ceil, exp, fsum, log1p
from random import Random
from statistics import fmean
from typing import Literal, NamedTuple

from evalgate.config.metrics import SPEND, Limit
from evalgate.gate.evidence import PROMISING
from evalgate.gate.holds import RECORD_ON_THE_BASE, Reason
from evalgate.gate.sampler import Allowance, Control, Draws, Observation, Pair, Sampler
from evalgate.gate.statistics import Mean, Running, mean_of, over_cases, weighted_mean
from evalgate.prose import counted, listed
from evalgate.records.metrics import Basis, LimitVerdict
from evalgate.records.trials import Version

_PAIRS_A_ROUND = 10
# Standard errors within which screening cannot tell on which side of its limit a metric is.
_NEAR, _PLAINLY = 1.5, 4
_FEWEST_CASES_MEASURED = 0.9
_STAKES = (0.3, 0.6, 0.9)
# Where tails are heavy, half of the money goes on bets that cap the largest fifth of the values.
_CAPPED_FROM = 0.8
# Before a block, every case is paired, or this many: a few that improved may make up for the rest.
_CASES_BEFORE_A_BLOCK = 100
# The log odds against the smallest excess at which drawing stops, by what screening says.
_PATIENCE = {"within": 1.5, "unknown": 3, "past": 5, "plainly past": 5}
# In standard deviations of a pair: the smallest excess that is worth waiting for.
_SMALLEST_EXCESS = 0.25
_LOST_SHARE = 0.1
_TRIALS, _FEWEST_A_CASE, _MOST_A_CASE = 400, 2, 10


@dataclass(frozen=True)
class Limited:
    """What the gate is told of a metric that has a limit."""

    name: str
    limit: Limit
    reason: Reason
    # The cases that may give it, for fresh pairs.
    cases: Sequence[str]
    # Each case's mean in the first N trials.
    screened: Mapping[str, float] = field(default_factory=dict)
    # The baseline's mean and the first N trials', where the baseline has one that holds.
    stored: Mean | None = None
    now: Mean | None = None
    # Those two are of the same cases and checks.
    comparable: bool = True
    # The cases that `stored` is the mean of. Empty where they can no longer be told.
    recorded_cases: Sequence[str] = ()
    # How many of them gave it.
    recorded_count: int = 0
    # The base's cases and checks, wherever they can be parted from its system.
    version: Version = "base"
    by_launch: bool = False

    def stands_for_record(self, cases: int) -> bool:
        """Whether a mean of so many cases can be set beside `stored`."""
        return cases >= _FEWEST_CASES_MEASURED * self.recorded_count

    @property
    def hint(self) -> Literal["within", "unknown", "past", "plainly past"]:
        """Gives what screening says. That decides how long to draw, and never blocks."""
        # A latency that was stored on another day or machine says little.
        if not (self.stored and self.now) or self.name == "latency":
            return "unknown"
        excess = self.limit.excess(self.stored.value, self.now.value)
        error = self.now.less(self.stored).error
        if excess > _NEAR * error:
            return "plainly past" if self.comparable and excess > _PLAINLY * error else "past"
        return "within" if self.comparable and excess <= -_NEAR * error else "unknown"


class LimitFinding(NamedTuple):
    verdict: LimitVerdict
    evidence: str
    # Set where fresh trials were made.
    basis: Basis | None = None
    base: Mean | None = None
    now: Mean | None = None
    change: Mean | None = None
    # Each paired case, with its mean on the base and now.
    cases: Sequence[tuple[str, float, float]] = ()
    # Cases that give the metric on the base, and no longer do.
    silent: Sequence[str] = ()


class Bets:
    """A sequential test that a mean is above zero, which assumes no shape for the values.

    Each value, as a share of the largest so far, wins or loses that share of the stake.

    If this change alters nothing, the two sides of a pair could as well be swapped. The size
    of a bet does not depend on which is which, and the two outcomes add up to a loss, so the
    e-value stays under 1/a for ever with chance 1 - a.
    """

    def __init__(self, *, heavy_tails: bool) -> None:
        self._quantiles = (1, _CAPPED_FROM) if heavy_tails else (1,)
        self._wealth = {(q, stake): 0.0 for q in self._quantiles for stake in _STAKES}
        self._sizes: list[float] = []
        # The values as the most cautious bet took them.
        self.capped: list[float] = []

    def add(self, values: Sequence[float], if_swapped: Sequence[float]) -> None:
        either_way = (min(abs(a), abs(b)) for a, b in zip(values, if_swapped, strict=True))
        sizes = sorted([*self._sizes, *either_way])
        for quantile in self._quantiles if values else ():
            cap = sizes[int(quantile * (len(sizes) - 1))] or sizes[-1]
            capped = [max(-cap, min(value, cap)) for value in values]
            for stake in _STAKES if cap else ():
                self._wealth[quantile, stake] += fsum(log1p(stake * v / cap) for v in capped)
        self.capped += capped if values else ()
        self._sizes += map(abs, values)

    @property
    def e_value(self) -> float:
        return fsum(exp(min(each, 100)) for each in self._wealth.values()) / len(self._wealth)


def pairs_for_a_limit(block_size: int) -> tuple[int, int]:
    """Gives the fewest pairs of blocks, and the most. A test that stalls ends at half that."""
    return max(20 // block_size, 3), max(800 // block_size, 40)


class PairValues(NamedTuple):
    """The metric in one pair of trials, or its means in one pair of blocks."""

    case: str | None
    base: float
    now: float
    # Makes up for a case that is drawn more or less often than others.
    weight: float = 1


class PairedTest:
    def __init__(self, metric: Limited, alpha: float, block_size: int) -> None:
        self.metric, self._alpha = metric, alpha
        # Each round is then one pair of blocks that hold every case.
        self._by_block = block_size > 1
        self._fewest, self._most = pairs_for_a_limit(block_size)
        self._wanted = set(metric.cases)
        self._is_suspected = metric.hint in ("past", "plainly past")
        self._bets = Bets(heavy_tails=metric.name in SPEND)
        self._readings: list[PairValues] = []
        self._excess = Running()
        self._by_case: dict[str, tuple[Running, Running]] = defaultdict(
            lambda: (Running(), Running())
        )
        # For each case, the pairs in which one side alone gave the metric.
        self._only_base: Counter[str] = Counter()
        self._only_candidate: Counter[str] = Counter()
        self._asked = 0
        self.verdict: LimitVerdict | None = None

    def add(self, cases: Sequence[str], pairs: Sequence[Pair], rates: Mapping[str, float]) -> None:
        asked = [each for each in zip(cases, pairs, strict=True) if each[0] in self._wanted]
        readings = [*filter(None, (self._read(case, pair, rates[case]) for case, pair in asked))]
        if self._by_block and readings:
            readings = [
                PairValues(None, fmean(r.base for r in readings), fmean(r.now for r in readings))
            ]
        self._asked += 1 if self._by_block else len(asked)
        self._readings += readings
        excess = self.metric.limit.excess
        values = [each.weight * excess(each.base, each.now) for each in readings]
        self._bets.add(values, [each.weight * excess(each.now, each.base) for each in readings])
        # One runaway trial must not keep a harmless change drawing, unless screening saw a rise.
        for value in values if self._is_suspected else self._bets.capped[self._excess.count :]:
            self._excess.add(value)
        self.verdict = self._verdict() if self._asked >= self._fewest else None

    def _read(self, case: str, pair: Pair, rate: float) -> PairValues | None:
        base, now = (side.metrics.get(self.metric.name) for side in pair)
        if base is None or now is None:
            self._only_base[case] += base is not None
            self._only_candidate[case] += now is not None
            return None
        for running, value in zip(self._by_case[case], (base, now), strict=True):
            running.add(value)
        return PairValues(case, base, now, 1 / rate)

    def _verdict(self) -> LimitVerdict | None:
        if 2 * len(self._readings) < self._asked or self._lost(beyond_chance=3):
            return "unmeasured"
        promising = self._bets.e_value >= PROMISING
        ran_out = self._asked >= (self._most if promising else self._most // 2)
        confirmed = self._bets.e_value >= 1 / self._alpha
        if confirmed and self._has_covered(_CASES_BEFORE_A_BLOCK) and self._mean_agrees():
            return "blocked"
        if not (ran_out or self._is_futile()):
            return None
        past = self._past_by()
        return (
            "undecided" if past.value > (0 if self._is_suspected else past.margin()) else "within"
        )

    def _mean_agrees(self) -> bool:
        """The limit is on the mean, which capped bets can miss."""
        may_be_luck = self.metric.name in SPEND and self.metric.hint != "within"
        if may_be_luck and self._asked >= self._most / 4 and self._past_by().value <= 0:
            # One runaway trial of the base can outweigh hundreds of pairs.
            excess, every = self.metric.limit.excess, self._readings
            runaway = min(every, key=lambda each: each.weight * excess(each.base, each.now))
            self._readings = [each for each in every if each is not runaway]
            if self._past_by().value <= 0:
                self._readings = every
        return self._past_by().value > 0

    def _has_covered(self, cases: int) -> bool:
        # Cheap cases are drawn half as often as the average one, at the least.
        asked_all = self._asked >= min(2 * len(self._wanted), cases)
        return self._by_block or asked_all or len(self._by_case) == len(self._wanted)

    def _lost(self, beyond_chance: float = 0) -> bool:
        """A mean that left out this change's worst trials would flatter it."""
        lost, gained = self._only_base.total(), self._only_candidate.total()
        pairs = lost + sum(base.count for base, _ in self._by_case.values())
        return lost - gained > max(_LOST_SHARE * pairs, beyond_chance * (lost + gained) ** 0.5)

    def _is_futile(self) -> bool:
        """Wald's test, between a change at the limit and one that is a little past it."""
        if self._lost() or (self._is_suspected and not self._has_covered(self._most // 2)):
            return False
        excess = self._excess.figure()
        shortfall = excess.count * (_SMALLEST_EXCESS / 2 * excess.spread - excess.mean)
        return _SMALLEST_EXCESS * shortfall >= _PATIENCE[self.metric.hint] * excess.spread

    def _past_by(self) -> Mean:
        return self._mean([self.metric.limit.excess(r.base, r.now) for r in self._readings])

    def _mean(self, values: Sequence[float]) -> Mean:
        """Once every case has been paired, each counts exactly once."""
        whole = len(self._by_case) == len(self._wanted)
        weights = [
            1 / self._by_case[each.case][0].count if whole and each.case else each.weight
            for each in self._readings
        ]
        return weighted_mean(values, weights)

    @property
    def base_gave_too_few(self) -> bool:
        return self._only_candidate.total() > max(self._only_base.total(), len(self._readings) / 2)

    def finding(self) -> LimitFinding:
        name, readings = self.metric.name, self._readings
        given = self._by_case.keys() | self.metric.screened.keys() | (+self._only_candidate).keys()
        if self.verdict in (None, "unmeasured"):
            if lost := sorted(+self._only_base if self._lost() else ()):
                why = f"the base gives `{name}` in {listed(lost, 3)}, and this change does not"
            else:
                why = f"{len(readings)} of {self._asked} fresh pairs gave it on both sides"
            return LimitFinding("unmeasured", why)
        return LimitFinding(
            self.verdict,
            counted(len(readings), "fresh pair") + " of launches" * self._by_block,
            "control",
            self._mean([each.base for each in readings]),
            self._mean([each.now for each in readings]),
            self._mean([each.now - each.base for each in readings]),
            [(case, base.mean, now.mean) for case, (base, now) in self._by_case.items()],
            sorted((+self._only_base).keys() - given),
        )


def compare_in_pairs(tests: Sequence[PairedTest], draws: Draws) -> None:
    metrics = [test.metric for test in tests]
    rates, version = _rates(metrics), metrics[0].version
    stream = _in_proportion(rates, metrics)
    while drawing := [test for test in tests if test.verdict is None]:
        if draws.block_size > 1:
            cases, rates = [*rates], dict.fromkeys(rates, 1)
        else:
            wanted = {case for test in drawing for case in test.metric.cases}
            cases = [*islice(filter(wanted.__contains__, stream), _PAIRS_A_ROUND)]
        pairs = draws.pairs([(case, version) for case in cases], "metrics")
        for test in drawing:
            test.add(cases, pairs, rates)


def _rates(metrics: Sequence[Limited]) -> dict[str, float]:
    """How often to draw each case. A few can make up most of a bill, so size counts for half."""
    rates: dict[str, float] = {case: 1 for metric in metrics for case in metric.cases}
    spend = [m.screened for m in metrics if m.name in SPEND and sum(m.screened.values()) > 0]
    for sizes in spend:
        usual = fmean(sizes.values())
        for case in rates:
            rates[case] += max(sizes.get(case, usual), 0) / usual / len(spend)
    return rates


def _in_proportion(rates: Mapping[str, float], metrics: Sequence[Limited]) -> Iterator[str]:
    """Each case at even intervals from a random start. Those that gave no value go first."""
    random = Random(0)
    silent = {case for m in metrics if m.screened for case in m.cases if case not in m.screened}
    first = set(sorted(silent)[: _PAIRS_A_ROUND // 2])
    turns = (
        zip(count(0 if case in first else random.random() / rate, 1 / rate), repeat(case))
        for case, rate in rates.items()
    )
    return (case for _, case in merge(*turns))


def hold_to_limits(
    metrics: Sequence[Limited], sampler: Sampler, allowance: Allowance
) -> dict[str, LimitFinding]:
    """Limits have caps of their own, so their trials are not under the suite's ceiling."""
    alphas, draws = {m.name: allowance.turn(needed=True) for m in metrics}, Draws(sampler)
    # The base does better than a metric that was signed off, which is what the sign-off says.
    paired = [m for m in metrics if m.cases and m.reason is not Reason.RECORDED_AGAIN]
    tests: dict[str, PairedTest] = {}
    if paired and sampler.open_control().exists:
        tests = {m.name: PairedTest(m, alphas[m.name], draws.block_size) for m in paired}
        compare_in_pairs([*tests.values()], draws)

    @cache
    def fresh(version: Version, *cases: str) -> Sequence[Observation]:
        """Makes this change's trials once for all of the limits, and only if one needs them."""
        members = [(case, version) for case in cases] * trials_a_case(len(cases), draws.block_size)
        return draws.alone(members, "candidate", "metrics")

    found, control = {}, sampler.control()
    for metric in metrics:
        why, test = None if control.exists else control.why, tests.get(metric.name)
        if test and test.verdict == "unmeasured" and test.base_gave_too_few:
            why = why or "the base's trials did not give it"
        if test and (test.verdict == "blocked" or not why):
            found[metric.name] = _beside_the_baseline(metric, test.finding(), control)
        else:
            found[metric.name] = _without_control(metric, fresh, alphas[metric.name], why)
    return found


def _beside_the_baseline(metric: Limited, finding: LimitFinding, control: Control) -> LimitFinding:
    """A base that has sunk too, or that secretly runs this change, must not give a plain pass."""
    if finding.verdict != "within" or metric.hint != "plainly past":
        return finding
    assert metric.stored and finding.now
    # The first trials may have been stored answers from a bad hour.
    if metric.limit.excess(metric.stored.value, finding.now.value) <= 0:
        return finding
    said = f"{finding.evidence} show the base no better"
    if not control.is_independent:
        return LimitFinding("undecided", f"{said}, but {control.why}", cases=finding.cases)
    return LimitFinding("drifted", said, cases=finding.cases)


def _without_control(
    metric: Limited, fresh: Callable[..., Sequence[Observation]], alpha: float, why: str | None
) -> LimitFinding:
    cause = f" (no control: {why})" if why else ""
    if not (metric.stored and metric.recorded_cases):
        return LimitFinding(
            "unguarded", f"the baseline has no figure for it over these cases{cause}"
        )
    if metric.name == "latency":
        # The few cases that made real calls may be the slow ones, or the quick ones.
        if not (metric.now and metric.stands_for_record(len(metric.screened))):
            return LimitFinding("not applied", f"too few cases were timed on real calls{cause}")
        past = metric.limit.excess(metric.stored.value, metric.now.value)
        if past > metric.now.less(metric.stored).margin(alpha):
            return LimitFinding("undecided", f"latency only warns against the baseline{cause}")
    elif metric.hint != "within":
        trials = fresh(metric.version, *metric.recorded_cases)
        finding = _compare_with_baseline(metric, metric.stored, trials, alpha)
        if finding.verdict == "blocked" and metric.reason is Reason.OTHER_GRADING:
            said = f"it is past its limit{cause}. {RECORD_ON_THE_BASE}"
            return finding._replace(verdict="unmeasured", evidence=said)
        return finding._replace(evidence=finding.evidence + cause)
    return LimitFinding("within", f"held to the baseline{cause}")


def trials_a_case(cases: int, block_size: int) -> int:
    """Gives every case the same number, so that the differences between cases are no noise."""
    wanted = ceil(_TRIALS * block_size / cases)
    return min(max(wanted, _FEWEST_A_CASE), _MOST_A_CASE)


def _compare_with_baseline(
    metric: Limited, stored: Mean, trials: Sequence[Observation], alpha: float
) -> LimitFinding:
    limit, by_case = metric.limit, defaultdict[str, Running](Running)
    for case, seen in zip(cycle(metric.recorded_cases), trials):
        if metric.name in seen.metrics:
            by_case[case].add(seen.metrics[metric.name])
    figures = [running.figure() for running in by_case.values()]
    if not metric.stands_for_record(len(figures)):
        gave = f"{len(figures)} of the {counted(metric.recorded_count, 'case')} in its record"
        return LimitFinding("unmeasured", f"{gave} gave it")
    suite = over_cases(figures)
    now = mean_of(suite, len(figures), by_launch=metric.by_launch)
    # The stored mean is uncertain too, and so is an allowance that is a share of it.
    reference = stored._replace(error=stored.error * (1 + limit.share))
    excess = Mean(limit.excess(stored.value, now.value), *now.less(reference)[1:])
    confirmed = excess.freedom > 0 and excess.value > excess.margin(alpha)
    return LimitFinding(
        "blocked" if confirmed else "undecided" if excess.value > 0 else "within",
        f"{counted(suite.count, 'fresh trial')} against the baseline",
        "baseline",
        stored,
        now,
        now.less(stored),
    )
