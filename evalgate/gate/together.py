"""Many cases, each a little worse: too little to confirm one by one.

Held cases that are worse as a group block the change. A suite that is worse as a whole, counting
the cases that are not stable, is `weaker`, which only warns.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import cycle, islice
from math import exp
from statistics import fmean, mode
from typing import Literal, NamedTuple

from evalgate.gate.control import CONTROL_CRASHES, CONTROL_ERRORS, Inquiry, when_both_fail
from evalgate.gate.evidence import PROMISING, Pairs, Tally, doubt, pooled
from evalgate.gate.holds import RECORD_ON_THE_BASE, Reason
from evalgate.gate.sampler import Control, ControlKind, Draws, Member, Pair, Screened, Status
from evalgate.gate.statistics import STABLE_RATE, fall_score
from evalgate.gate.suspects import Standing, Suspect
from evalgate.records.results import Group
from evalgate.records.runs import Counts, Rate
from evalgate.records.trials import Step

_FEWEST_CASES = 5
# Standard deviations under the baseline at which fresh pairs are worth drawing, at which the
# stored counts speak for themselves, and at which they block.
_WORTH_PAIRS, _PLAIN_FALL, _BLOCKING_FALL = 1.7, 3, 4
_MOST_SLACK, _SLACK_AFTER_ONE_TRIAL = 6, 2
# A rise in pass rate that luck hardly explains, and that must not hide other cases' falls.
_REAL_GAIN = 0.7
_PAIRS_A_ROUND, _FEWEST_A_ROUND = 10, 5
# A test that is getting somewhere may go on to twice the usual number of pairs.
_USUAL_PAIRS = {"together": 200, "weaker": 100}
# The base's lead must grow by this much a pair, less some slack, for a test to go on.
_PACE = 0.06
# Under this ceiling, a test is given less slack in proportion.
_ROOMY_CEILING = 400
# An e-value at which stopping short leaves the suite inconclusive.
_SUGGESTIVE = 10
# `weaker` only warns, so it may be wrong this many times as often as a block.
_WARNING_LENIENCY = 4
# The fall, in standard deviations, against which screening is weighed as evidence.
_ASSUMED_FALL = 2.5
# However low screening is, the pairs must lean this far to the base, or it may be drift.
_LEAST_E_VALUE = 3
# The pairs that a case's screening counts for, when choosing where to draw next.
_SCREENING_WEIGHT = 6


class Screening:
    """What the first N trials say of the suite as a whole, beside its stored counts.

    A fall is in standard deviations under the baseline. It is None if the run cannot tell: among
    the stable cases alone, their luck in the baseline would pass for a fall.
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
        few_edits = sum(case.id in edited for case in held) < _FEWEST_CASES
        telling = len(recorded) >= max(size, 1) and few_edits
        # `fall` leaves out real fixes and edited cases, and `net_fall` counts them.
        self.fall = fall_score(no_fixes) if telling else None
        self.net_fall = fall_score(self.counts.values()) if telling else None
        # Over the cases that are stable in the baseline or would be now, so that luck evens out.
        self.stable_cases_fell_plainly = min(self.fall or 0, fall_score(high)) >= _BLOCKING_FALL
        seen = [case.by_base_checks or case.counts or Rate() for case in held]
        # These are over the cases that are held.
        self.cases, (self.passes, self.trials) = len(seen), pooled(seen)
        self._far_from_stable = self.trials > 0 and self.passes / 0.8 <= self.trials
        self.looks_worse = self._far_from_stable if self.fall is None else self.fall >= _PLAIN_FALL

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

    def needs_group_test(self, suspects: Sequence[Suspect]) -> bool:
        """It does not where other cases' luck makes up for the stable ones' failures."""
        if len({suspect.id for suspect in suspects}) < _FEWEST_CASES:
            return False
        if self.fall is None:
            # With one trial each, a few stable cases always fail: their records were lucky.
            return self.trials != self.cases or self.passes < 0.96 * self.trials
        return self.fall >= 0.75 or self._far_from_stable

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


class GroupFinding(NamedTuple):
    group: Group | None = None
    # Why the suite is inconclusive.
    unsettled: str | None = None
    outage: str | None = None
    # The evidence for a fall that is too mild to block.
    weaker: str | None = None
    note: str | None = None


@dataclass
class GroupTest:
    """One e-value over fresh pairs. It stays valid however the next members are chosen."""

    ended: Literal["worse", "not shown", "cut short", "control errors"] = "not shown"
    control: Tally = field(default_factory=Tally)
    candidate: Tally = field(default_factory=Tally)
    pairs: Pairs = field(default_factory=Pairs)
    by_member: dict[Member, Pairs] = field(default_factory=lambda: defaultdict(Pairs))

    @property
    def e_value(self) -> float:
        return self.pairs.group_e_value()

    @property
    def candidate_recovered(self) -> bool:
        """Whether what screening saw has passed, as it has after a short outage."""
        return self.candidate.passes >= max(0.95 * self.candidate.measured, 2 * _PAIRS_A_ROUND)

    def __str__(self) -> str:
        return f"base passed {self.control} just now, this change {self.candidate}"

    def draw(
        self,
        choose: Callable[[int], Sequence[Member]],
        draws: Draws,
        step: Step,
        alpha: float,
        slack: float,
    ) -> None:
        """`choose` gives up to so many members for one round, the most telling first."""
        usual = min(_USUAL_PAIRS[step], draws.ceiling // 4)
        slack *= min(draws.ceiling / _ROOMY_CEILING, 1) / draws.block_size
        a_round = max(min(_PAIRS_A_ROUND // draws.block_size, usual // 6), _FEWEST_A_ROUND)
        last = self.pairs.total + 2 * usual
        for _ in range(2 * usual // a_round):
            if self.e_value >= 1 / alpha or not (count := min(a_round, draws.left // 2)):
                break
            # Each block holds as many different members as it can.
            chosen = choose(count * draws.block_size)
            batch = [*islice(cycle(chosen), count * min(draws.block_size, len(chosen)))]
            self._add(batch, draws.pairs(batch, step))
            if self.candidate.erroring or self.control.errors_alone(self.candidate):
                self.ended = "cut short" if self.candidate.erroring else "control errors"
                break
            is_behind = self.pairs.lead < _PACE * self.pairs.total - slack
            if is_behind or (self.pairs.total >= last - usual and self.e_value < PROMISING):
                break
        if self.e_value >= 1 / alpha:
            self.ended = "worse"

    def _add(self, members: Sequence[Member], drawn: Sequence[Pair]) -> None:
        """Two blocks make one pair, which the side that passed more cases wins."""
        by_block: dict[object, Pairs] = defaultdict(Pairs)
        for place, (member, (base, candidate)) in enumerate(zip(members, drawn, strict=True)):
            self.control.add(base.status)
            self.candidate.add(candidate.status)
            self.by_member[member].add(base.status, candidate.status)
            block = place if base.block is None else (base.block, candidate.block)
            by_block[block].add(base.status, candidate.status)
        for blocks in by_block.values():
            if blocks.total:
                won = (blocks.lead >= 0, blocks.lead <= 0)
                self.pairs.add(*(Status.PASS if side else Status.WRONG for side in won))


def confirm_as_a_group(
    suspects: list[Suspect], test: GroupTest, inquiry: Inquiry, alpha: float, screening: Screening
) -> GroupFinding:
    left_out = (Standing.DRIFTED, Standing.UNGUARDED, Standing.CUT_SHORT, Standing.OUTAGE)
    group = [suspect for suspect in suspects if suspect.standing not in left_out]
    paired = [suspect for suspect in group if suspect.reason is not Reason.RECORDED_AGAIN]
    if len(group) < _FEWEST_CASES:
        return GroupFinding()
    control = Control(ControlKind.NONE, "the base does not hold their records")
    if len(paired) < _FEWEST_CASES or not (control := inquiry.sampler.open_control()).exists:
        return _by_stored_counts(group, inquiry.draws, screening, control)
    # Pairs of a case that the base was just seen to fail as often would be mostly noise.
    telling = [s for s in paired if s.control.failures < 2 or s.pairs.lead > 1]
    paired = telling if len(telling) >= _FEWEST_CASES else paired
    members = [s.member for s in sorted(paired, key=lambda s: s.passes / (s.measured or 1))]
    turns = cycle(members)

    def in_turn(count: int) -> list[Member]:
        return [*islice(turns, min(count, len(members)))]

    test.draw(in_turn, inquiry.draws, "together", alpha, screening.slack)
    if test.ended == "worse":
        counts = {"candidate": test.candidate.counts(), "control": test.control.counts()}
        return GroupFinding(Group(cases=tuple(suspect.id for suspect in paired), **counts))
    return _unconfirmed(test, group, inquiry, screening)


def _unconfirmed(
    test: GroupTest, group: Sequence[Suspect], inquiry: Inquiry, screening: Screening
) -> GroupFinding:
    cases = f"{len(group)} stable cases"
    if test.ended == "control errors":
        no_control = Control(ControlKind.NONE, CONTROL_ERRORS)
        return _by_stored_counts(group, inquiry.draws, screening, no_control)
    looks_worse = screening.looks_worse and not test.candidate_recovered
    if not (looks_worse or test.e_value >= _SUGGESTIVE):
        return GroupFinding()
    if test.ended == "cut short":
        return GroupFinding(
            unsettled=f"{cases} look worse together, and confirming that was cut short"
        )
    if looks_worse and any(suspect.record for suspect in group):
        control = inquiry.proven_control()
        if control.exists and test.control.mostly_crashes:
            if test.candidate.mostly_crashes:
                return GroupFinding(unsettled=f"{cases} crash on the base too ({test})")
            control = Control(ControlKind.NONE, CONTROL_CRASHES)
        if not (inquiry.health.outage or control.is_independent):
            control = control._replace(why=f"{control.why}; {test}")
            return _by_stored_counts(group, inquiry.draws, screening, control)
    return GroupFinding(
        note=f"{cases} failed a trial and may be worse together, but this change was not shown "
        f"to be the cause: {test}."
    )


def _by_stored_counts(
    suspects: Sequence[Suspect], draws: Draws, screening: Screening, control: Control
) -> GroupFinding:
    """Only a broad and plain fall counts: one that the stable cases' retries bear out."""
    group = [suspect for suspect in suspects if suspect.record]
    if len(group) < _FEWEST_CASES or not screening.looks_worse:
        return GroupFinding()
    passes, failures = map(sum, zip(*(suspect.since_screening for suspect in group), strict=True))
    fails_again = doubt(passes, failures) > 0
    fell = (
        f"{len(group)} stable cases failed a trial, and the stable cases passed "
        f"{screening.passes} of {screening.trials} trials in all"
    )
    # Cases in one block can rise and fall together, which the stored counts cannot allow for.
    if not (screening.stable_cases_fell_plainly and fails_again and draws.block_size == 1):
        weaker = f"{fell}. That could not be told from drift: {control.why}"
        return GroupFinding(weaker=weaker if fails_again or draws.block_size == 1 else None)
    if any(suspect.reason is Reason.OTHER_GRADING for suspect in group):
        return GroupFinding(unsettled=f"{fell}. {RECORD_ON_THE_BASE}")
    if any(suspect.reused for suspect in group):
        return GroupFinding(unsettled=f"{fell}, on stored answers. Check again with `--fresh`")
    if any(when_both_fail(suspect.reason, control.kind) for suspect in group):
        return GroupFinding(unsettled=f"{fell}. The base is no better, but {control.why}")
    stored_passes, stored_trials = pooled([suspect.record or Rate() for suspect in group])
    found = Group(
        cases=tuple(suspect.id for suspect in group),
        candidate=Counts(passes=passes, trials=passes + failures),
        control=Counts(passes=stored_passes, trials=stored_trials),
        basis="stored",
    )
    return GroupFinding(found, note=f"Drift could not be ruled out for the group: {control.why}.")


def why_weaker(screening: Screening, test: GroupTest, inquiry: Inquiry) -> str | None:
    """Returns the evidence, if there is enough. `test` holds the group's pairs, which count too."""
    draws, alpha = inquiry.draws, inquiry.allowance.even_share
    if not screening.may_be_weaker:
        return None
    control = inquiry.sampler.open_control()
    if control.exists:
        hoped: dict[Member, float] = {
            (case, "current"): _hoped_lead(before, now)
            for case, (before, now) in screening.counts.items()
            if _rate(now) < _rate(before)
        }

        def lead(member: Member) -> float:
            seen = test.by_member[member]
            total = _SCREENING_WEIGHT + seen.total
            return (_SCREENING_WEIGHT * hoped[member] + seen.lead) / total

        # Pairs that ended against this change's being worse would only hold the next ones back.
        test = test if test.e_value > 1 else GroupTest(by_member=test.by_member)
        # Screening has been paid for, and is independent evidence. The pairs make up the rest.
        fall = min(screening.net_fall or 0, 10)
        odds = exp(_ASSUMED_FALL * (fall - _ASSUMED_FALL / 2))
        bound = min(_WARNING_LENIENCY * alpha * odds, 1 / _LEAST_E_VALUE)
        test.draw(lambda n: nlargest(n, hoped, key=lead), draws, "weaker", bound, 2 * fall - 1)
        if test.ended == "worse":
            return f"on the cases that fell, {test}"
        if test.candidate_recovered:
            return None
        if draws.left < 2 and draws.block_size == 1:
            return screening.fall_in_words("the trials ran out")
        if not screening.is_plainly_weaker:
            return None
        is_open = test.ended != "not shown" or test.e_value > 1
        unsettled = Control(ControlKind.NONE, f"fresh pairs did not settle it ({test})")
        control = unsettled if is_open else inquiry.proven_control()
    # Cases in one block can rise and fall together, which the stored counts cannot allow for.
    if control.is_independent or draws.block_size > 1 or not screening.is_plainly_weaker:
        return None
    return screening.fall_in_words(control.why)


def _hoped_lead(before: Rate, now: Rate) -> float:
    """Part of the fall was luck, and a case that usually passes has more to lose."""
    return 0.25 * (_rate(before) - _rate(now)) + 0.15 * _rate(before)
