"""A held case that failed a trial, and the tests that need only this change's trials.

The retry clears most suspects. The comparison with the stored counts decides where no control can:
the baseline's trials are not fresh and that test is read more than once, so it has measured error
rates but no guarantee.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from math import ceil, log, sqrt
from typing import Literal

from evalgate.gate.evidence import FAILURE_STEP, PASS_STEP, Pairs, Tally, doubt
from evalgate.gate.holds import Reason
from evalgate.gate.sampler import Allowance, Draws, Member, Screened
from evalgate.gate.statistics import discoveries, fisher_lower
from evalgate.records.runs import Rate
from evalgate.records.trials import Side, Step, Version

_PLAINLY_FINE, _PLAINLY_WORSE = log(0.05), log(20)
_MOST_RETRIES = 20
_MOST_A_ROUND = 12
_TRIALS_TO_RECOVER = 5
# A case's trials in all beside its record, and beside one long enough to show a fall to 50%.
_MOST_TRIALS, _MOST_FOR_A_LONG_RECORD, _LONG_RECORD = 100, 160, 20
# Drawn whatever the counts say, so that a stopped run shows itself.
_FEWEST_FRESH = 2
# Set with the gate benchmark, so that an unchanged suite seldom gets a warning.
_RARE = 0.12

# Passes, and trials.
Score = tuple[int, int]


class Standing(Enum):
    """Where a suspect has got to, the gravest first. `gate/verdicts.py` makes a verdict of it."""

    # Nothing is known yet. Confirmation leaves no suspect open.
    OPEN = auto()
    REGRESSED = auto()
    # Errors or a budget ended its trials.
    CUT_SHORT = auto()
    # Both sides give no answer, or fail the canaries alike.
    OUTAGE = auto()
    # Both sides fail it, and the base may be failing because of this change.
    BOTH_FAIL = auto()
    # It is worse than a record that another version graded, and no control can say why.
    NEEDS_RECORDING = auto()
    # It fails every trial, and its trials ran out before that was proof.
    UNPROVEN = auto()
    # It fails some trials, and its trials ran out.
    UNDECIDED = auto()
    # Both sides fail it, and the base is independent of this change.
    DRIFTED = auto()
    # Neither a record nor the base could show that it broke.
    UNGUARDED = auto()
    # It keeps failing, but no more than a lucky record explains.
    LUCKY = auto()
    # It passes after all, or does no worse than the base.
    CLEARED = auto()

    @property
    def is_unsettled(self) -> bool:
        return Standing.CUT_SHORT.value <= self.value <= Standing.UNPROVEN.value


@dataclass(slots=True, eq=False)
class Suspect:
    """One version of a case."""

    case: Screened
    screen: Rate
    version: Version = "current"
    standing: Standing = Standing.OPEN
    basis: Literal["retry", "control", "stored"] = "retry"
    # Its trials ran out while it was neither plainly fine nor plainly worse.
    ran_out: bool = False
    # Why the control could neither confirm nor excuse it.
    unexcused: str | None = None
    # A stored answer stood in for a call in `screen` or `alone`.
    reused: bool = False
    # On the same answers, the base does just the same.
    unaltered: bool = False
    # The base's trials that stand in for a record.
    recorded: Tally | None = None
    alone: Tally = field(default_factory=Tally)
    paired: Tally = field(default_factory=Tally)
    control: Tally = field(default_factory=Tally)
    pairs: Pairs = field(default_factory=Pairs)

    @property
    def id(self) -> str:
        return self.case.id

    @property
    def member(self) -> Member:
        return self.id, self.version

    @property
    def reason(self) -> Reason:
        return self.case.hold.reason

    @property
    def is_edited_test(self) -> bool:
        return self.version == "current" and self.case.hold.edit is not None

    @property
    def record(self) -> Rate | None:
        """The stable stored counts, if they describe this very test."""
        describes = self.reason.held_to == "record" and not self.is_edited_test
        return self.case.hold.record if describes else None

    @property
    def passes(self) -> int:
        return self.screen.passes + self.alone.passes + self.paired.passes

    @property
    def measured(self) -> int:
        return self.screen.measured + self.alone.measured + self.paired.measured

    @property
    def since_screening(self) -> tuple[int, int]:
        """This change's passes and failures."""
        return self.alone.passes + self.paired.passes, self.alone.failures + self.paired.failures

    @property
    def doubt(self) -> float:
        # Capped, so that a burst of failures during screening can be lived down.
        screened = min(doubt(self.screen.passes, self.screen.failures), _PLAINLY_WORSE)
        return screened + doubt(*self.since_screening)

    @property
    def plainly_fine(self) -> bool:
        return self.doubt <= _PLAINLY_FINE

    @property
    def has_recovered(self) -> bool:
        """Whether it failed only during screening, and then every time, as in a short outage."""
        passes, failures = self.since_screening
        return not (self.screen.passes or failures) and passes >= _TRIALS_TO_RECOVER

    @property
    def fails_outright(self) -> bool:
        return not self.passes and self.doubt >= _PLAINLY_WORSE

    @property
    def blamed_by_record(self) -> Standing:
        """A fall under a record that other rules graded may be those rules' doing."""
        regraded = self.reason is Reason.OTHER_GRADING
        return Standing.NEEDS_RECORDING if regraded else Standing.REGRESSED

    @property
    def most_trials(self) -> int:
        is_long = self.record and self.record.measured >= _LONG_RECORD
        return _MOST_FOR_A_LONG_RECORD if is_long else _MOST_TRIALS

    def chance_of(self, passes: int, trials: int) -> float:
        """Fisher's p-value for this few passes, if the rate in its record still holds."""
        assert self.record
        return fisher_lower(passes, trials, self.record.passes, self.record.measured)

    def trials_to_contradict(self, so_far: Score, outlook: Score, bound: float) -> int:
        """Gives the next round as many trials as could contradict the record, or none if none can.

        `so_far` are the trials that count, and `outlook` those that foretell more.
        """
        (passes, trials), most = so_far, self.most_trials
        left, rate = most - trials, outlook[0] / outlook[1]
        # Give up when even two standard errors under the rate seen would not do it in the end.
        lowest = max(0.0, rate - 2 * sqrt(rate * (1 - rate) / outlook[1]))
        if left <= 0 or self.chance_of(passes + int(lowest * left), most) > bound:
            return 0
        counts = range(min(left, _MOST_A_ROUND))
        return bisect_left(counts, True, key=lambda n: self.chance_of(passes, trials + n) <= bound)


def still_open(suspects: Iterable[Suspect]) -> list[Suspect]:
    """Returns those that are not settled, with the likeliest breaks first."""
    found = (suspect for suspect in suspects if suspect.standing is Standing.OPEN)
    return sorted(found, key=lambda s: (s.passes / (s.measured or 1), -s.doubt))


def worth_trials(suspect: Suspect, allowance: Allowance) -> bool:
    """Once the check is red, only an outright break is cheap enough to name."""
    return not (allowance.is_red and suspect.passes)


def sample_alone(
    suspects: Sequence[Suspect],
    draws: Draws,
    step: Step,
    wanted: Callable[[Suspect], int],
    side: Side = "candidate",
) -> None:
    """Makes rounds of one side's trials until no suspect wants more, or the ceiling is reached."""

    def tally(suspect: Suspect) -> Tally:
        return suspect.alone if side == "candidate" else suspect.control

    def unless_erroring(suspect: Suspect) -> int:
        count = wanted(suspect)
        if count > 0 and tally(suspect).erroring:
            suspect.standing, count = Standing.CUT_SHORT, 0
        return count

    members = {suspect: suspect.member for suspect in suspects}
    for suspect, answer in draws.rounds(members, unless_erroring, side, step):
        tally(suspect).add(answer.status)
        suspect.reused |= not answer.fresh


def retry(suspects: Sequence[Suspect], draws: Draws, allowance: Allowance) -> None:
    """Wald's sequential test. It only chooses who goes on, so it may count the screening trials."""
    # Half of what is left stays for the steps that can confirm a break.
    most = min(_MOST_RETRIES, draws.ceiling // 10 + 2)
    most = min(most, max(draws.left // 2 * draws.block_size // max(len(suspects), 1), 1))

    def wanted(suspect: Suspect) -> int:
        now = suspect.doubt
        if not _PLAINLY_FINE < now < _PLAINLY_WORSE or (allowance.is_red and now < 0):
            return 0
        # Enough to reach the end that it leans towards, so that most clear in a single round.
        end, step = (_PLAINLY_FINE, PASS_STEP) if now < 0 else (_PLAINLY_WORSE, FAILURE_STEP)
        return min(ceil((end - now) / step), most - suspect.alone.measured)

    sample_alone(suspects, draws, "retry", wanted)
    for suspect in still_open(suspects):
        if suspect.doubt < 0:
            suspect.standing, suspect.ran_out = Standing.CLEARED, not suspect.plainly_fine


def compare_with_stored(
    suspects: Sequence[Suspect], draws: Draws, allowance: Allowance, bound: float
) -> None:
    """Each suspect has a `record`. One that still wants trials at the ceiling stays open."""
    for suspect in suspects:
        suspect.basis, suspect.ran_out = "stored", False
        # Evidence for a block is always fresh.
        if suspect.reused:
            suspect.screen, suspect.alone, suspect.reused = Rate(), Tally(), False
    before = {suspect: suspect.measured for suspect in suspects}

    def is_confirmed(suspect: Suspect) -> bool:
        fresh = suspect.measured >= before[suspect] + _FEWEST_FRESH
        # A burst of failures during screening is no proof on its own.
        fails_again = fresh and doubt(*suspect.since_screening) > 0 and not suspect.plainly_fine
        return fails_again and suspect.chance_of(suspect.passes, suspect.measured) <= bound

    def wanted(suspect: Suspect) -> int:
        owed, most = before[suspect] + _FEWEST_FRESH - suspect.measured, suspect.most_trials
        passes, failures = suspect.since_screening
        if suspect.measured >= most or suspect.plainly_fine or is_confirmed(suspect):
            return owed
        if doubt(passes, failures) <= 0:
            return max(owed, min(_FEWEST_FRESH, most - suspect.measured))
        so_far, fresh = (suspect.passes, suspect.measured), (passes, passes + failures)
        return max(owed, suspect.trials_to_contradict(so_far, fresh, bound))

    def wanted_now(suspect: Suspect) -> int:
        if is_confirmed(suspect) and suspect.reason is not Reason.OTHER_GRADING:
            allowance.is_red = True
        return wanted(suspect) if worth_trials(suspect, allowance) else 0

    sample_alone(suspects, draws, "stored", wanted_now)
    for suspect in still_open(suspects):
        if is_confirmed(suspect):
            suspect.standing = suspect.blamed_by_record
        elif wanted(suspect) <= 0 and suspect.passes:
            suspect.standing = Standing.CLEARED if suspect.plainly_fine else Standing.LUCKY


def hardly_luck(suspects: Sequence[Suspect], flaky_records: int) -> list[Suspect]:
    """Returns those that a lucky record would hardly explain.

    The more flaky cases a baseline holds, the more of their kind passed every trial by chance.
    """
    return discoveries(suspects, lambda s: s.chance_of(s.passes, s.measured) * flaky_records, _RARE)
