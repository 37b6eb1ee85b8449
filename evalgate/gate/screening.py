"""What the first N trials say of the suite as a whole, beside its stored counts."""

from collections.abc import Collection, Sequence
from statistics import fmean, mode

from evalgate.gate.evidence import pooled
from evalgate.gate.holds import Reason
from evalgate.gate.sampler import Screened
from evalgate.gate.statistics import STABLE_RATE, fall_score
from evalgate.records.runs import Rate

FEWEST_CASES = 5
# Standard deviations under the baseline at which fresh pairs are worth drawing, at which the
# stored counts speak for themselves, and at which they block.
_WORTH_PAIRS, _PLAIN_FALL, _BLOCKING_FALL = 1.7, 3, 4
_MOST_SLACK, _SLACK_AFTER_ONE_TRIAL = 6, 2
# A rise in pass rate that luck hardly explains, and that must not hide other cases' falls.
_REAL_GAIN = 0.7


class Screening:
    """A fall is in standard deviations under the baseline.

    It is None if the run cannot tell: among the stable cases alone, their luck in the baseline
    would pass for a fall.
    """

    def __init__(self, cases: Sequence[Screened], size: int) -> None:
        """`size` counts the suite's records, whether or not their cases were run."""
        recorded = [case.hold.counts for case in cases if case.hold.counts]
        usual = mode([rate.measured for rate in recorded if not rate.failures] or [0])
        near_miss = Rate(passes=max(usual - 1, 0), trials=usual)
        held = [case for case in cases if case.is_held]
        # Each comparable case's counts, before and now.
        self.counts: dict[str, tuple[Rate, Rate]] = {
            # A near miss got a second chance, which flatters the baseline: take it as first seen.
            case.id: (near_miss if _was_near_miss(before, usual) else before, now)
            for case in cases
            if (before := case.hold.counts) and (now := case.counts) and now.measured
            if case.hold.reason is not Reason.SIGNED_OFF
            # An edited stable case is tried as the base has it. Nothing else sees the others fall.
            if not (case.hold.edit and case.hold.reason.held_to)
        }
        edited = {case.id for case in cases if case.hold.edit}
        every = [both for case, both in self.counts.items() if case not in edited]
        no_fixes = [(was, now) for was, now in every if _rate(now) - _rate(was) < _REAL_GAIN]
        high = [(was, now) for was, now in no_fixes if max(_rate(was), _rate(now)) >= STABLE_RATE]
        few_edits = sum(case.id in edited for case in held) < FEWEST_CASES
        telling = len(recorded) >= max(size, 1) and few_edits
        # `fall` leaves out real fixes and edited cases, and `net_fall` counts them.
        self.fall = fall_score(no_fixes) if telling else None
        self.net_fall = fall_score(self.counts.values()) if telling else None
        # Over the cases that are stable in the baseline or would be now, so that luck evens out.
        self.stable_cases_fell_plainly = min(self.fall or 0, fall_score(high)) >= _BLOCKING_FALL
        seen = [case.by_base_checks or case.counts or Rate() for case in held]
        # These are over the cases that are held.
        self.cases, (self.passes, self.trials) = len(seen), pooled(seen)

    def leave_out(self, cases: Collection[str]) -> None:
        """Leaves out of `weaker` the cases whose fall the base shares, or that has passed."""
        self.counts = {case: both for case, both in self.counts.items() if case not in cases}
        self.net_fall = None if self.net_fall is None else fall_score(self.counts.values())

    def fall_in_words(self, why_unconfirmed: str) -> str:
        before, now = (fmean(map(_rate, side)) for side in zip(*self.counts.values(), strict=True))
        return (
            f"its pass rate is {now:.0%}, and the baseline's {before:.0%}. That could not be told "
            f"from drift or an edited test: {why_unconfirmed}"
        )

    @property
    def _far_from_stable(self) -> bool:
        return 0 < self.trials >= self.passes / 0.8

    @property
    def looks_level(self) -> bool:
        """Whether other cases' luck makes up for the stable ones' failures, as it usually does."""
        if self.fall is None:
            # With one trial each, a few stable cases always fail: their records were lucky.
            return self.trials == self.cases and self.passes >= 0.96 * self.trials
        return self.fall < 0.75 and not self._far_from_stable

    @property
    def looks_worse(self) -> bool:
        return self._far_from_stable if self.fall is None else self.fall >= _PLAIN_FALL

    @property
    def may_be_weaker(self) -> bool:
        return (self.net_fall or 0) >= _WORTH_PAIRS

    @property
    def is_plainly_weaker(self) -> bool:
        return (self.net_fall or 0) >= _PLAIN_FALL

    @property
    def slack(self) -> float:
        """How far the base may lag in a test over several cases before that is given up."""
        if self.fall is None and self.trials == self.cases:
            return _SLACK_AFTER_ONE_TRIAL
        if self._far_from_stable:
            return _MOST_SLACK
        # Without a score, each fiftieth of the stable cases' trials that failed stands in for it.
        failed = 1 - self.passes / self.trials
        score = 50 * failed - 2 if self.fall is None else 2 * self.fall - 1
        return min(max(score, 1), _MOST_SLACK)


def _rate(counts: Rate) -> float:
    return counts.rate or 0


def _was_near_miss(rate: Rate, usual_trials: int) -> bool:
    return 0 < usual_trials < rate.measured and 1 <= rate.failures <= max(3, usual_trials // 4)
