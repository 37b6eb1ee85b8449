"""Fresh pairs against the base commit, and what it means when the base fails too.

A control that secretly runs this change, or that is broken, fails along with it, and would pass a
real regression off as drift. So any control may confirm a fall, but few may excuse one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from evalgate.gate.evidence import PROMISING, Tally, doubt
from evalgate.gate.holds import Reason
from evalgate.gate.sampler import (
    ALPHA,
    Allowance,
    Control,
    ControlKind,
    Draws,
    Member,
    Sampler,
    Status,
)
from evalgate.gate.statistics import discoveries
from evalgate.gate.suspects import Score, Standing, Suspect, sample_alone, still_open, worth_trials
from evalgate.records.trials import Side, Step

# Enough to confirm an outright break in one round, or to show drift.
_FIRST_PAIRS = 5
_PAIRS_A_ROUND = 2
# A test that is getting somewhere may go on from the usual number to the most.
_USUAL_PAIRS, _MOST_PAIRS = 50, 80
# A suspect starts only when the ceiling has room for this many pairs, or it would end nowhere.
_PAIRS_SET_ASIDE = 10
_HOPELESS_E_VALUE, _HOPELESS_BASE_FAILURES = 0.02, 3
_MOST_ERRORS = 20
_CANARY_ROUNDS, _CANARY_LEAD = 6, 4

CONTROL_ERRORS = "the base's trials ended in errors"
CONTROL_CRASHES = "the base crashed rather than answered"
CONTROL_FAILS = (
    "the base's checkout fails stable cases that this change passes "
    "(it may lack an ignored file, such as an index, that `carry` should name)"
)
_CUT_SHORT = "errors cut short the trials that would tell an outage from a regression"
_NO_CANARY = "this change passes no stable case on which to show that the base's checkout works"


def when_both_fail(reason: Reason, control: ControlKind) -> Standing | None:
    """Both sides fail a case, beyond what a lucky record explains. None: the stored counts decide.

    `control` is NONE for a base that does not work, crashes, or reads this change's files.
    """
    if control in (ControlKind.NONE, ControlKind.SHARES_DEPENDENCIES):
        return None
    if reason in (Reason.OWN_RECORD, Reason.RECORDED_AGAIN):
        return None
    if reason is Reason.OTHER_GRADING:
        return Standing.UNGUARDED
    return Standing.BOTH_FAIL if control is ControlKind.UNKNOWN else Standing.DRIFTED


class Health(NamedTuple):
    """What the canaries showed. With nothing set, the base works."""

    broken: str | None = None
    outage: str | None = None
    # In the outage, both sides still answer.
    answers: bool = False
    # The ceiling left no room to find out.
    unknown: bool = False


class Records(NamedTuple):
    """How many current records the suite has, whether or not their cases were run."""

    total: int
    flaky: int = 0


@dataclass
class Inquiry:
    """What the steps after screening share."""

    sampler: Sampler
    draws: Draws
    allowance: Allowance
    records: Records
    # For an edited case, today's version and then, if it was tried, the base's.
    suspects: list[Suspect]
    # Why edited cases could not be tried as the base has them.
    no_base_version: str | None = None
    # Cases that ought to pass on the base. They run once, and only if `health` is asked for.
    canaries: list[Member] = field(default_factory=list)

    @property
    def health_so_far(self) -> Health:
        return self.health if "health" in vars(self) else Health()

    @cached_property
    def health(self) -> Health:
        if not self.sampler.control().exists:
            return Health()
        if not (members := self.canaries):
            return Health(broken=_NO_CANARY)
        base, candidate, unproven = Tally(), Tally(), set(members)
        for _ in range(_CANARY_ROUNDS):
            # This change's answers matter only once the base's are in doubt.
            sides = 2 if base.failures + base.errors > 1 else 1
            if self.draws.left < sides * len(members):
                return Health(unknown=True)
            pairs = self.draws.pairs(members, "canary") if sides == 2 else []
            for pair in pairs:
                candidate.add(pair.candidate.status)
            seen = [pair.base for pair in pairs] or self.draws.alone(members, "control", "canary")
            for member, answer in zip(members, seen, strict=True):
                base.add(answer.status)
                if answer.status is Status.PASS:
                    unproven.discard(member)
            if not unproven and base.passes - base.failures >= _CANARY_LEAD:
                return Health()
            if base.erroring or base.failures - base.passes >= 2 * _CANARY_LEAD:
                break
        return _diagnosis(base, candidate)

    def proven_control(self) -> Control:
        """Tries the canaries. A base that alone fails them is no control."""
        broken, control = self.health.broken, self.sampler.control()
        return Control(ControlKind.NONE, broken) if broken and control.exists else control


def _diagnosis(base: Tally, candidate: Tally) -> Health:
    if base.errors_alone(candidate):
        return Health(broken=CONTROL_ERRORS)
    if base.erroring or candidate.erroring:
        return Health(outage=_CUT_SHORT)
    # A base that crashes for want of a file, beside a change that answers wrongly, is only broken.
    same_way = base.mostly_crashes == candidate.mostly_crashes
    half_as_often = 2 * candidate.failures * base.measured >= base.failures * candidate.measured
    if same_way and half_as_often and candidate.failures:
        outage = (
            f"the base fails stable cases just as this change does (base passed {base} just now, "
            f"this change {candidate}), so something that both depend on is down or has changed"
        )
        return Health(outage=outage, answers=not base.mostly_crashes)
    return Health(broken=CONTROL_CRASHES if base.mostly_crashes else CONTROL_FAILS)


def draw_pairs(suspects: Sequence[Suspect], inquiry: Inquiry, alpha: float) -> list[Suspect]:
    """Draws pairs, the likeliest breaks first. Returns the open ones that the base fails too."""
    draws, allowance, waiting = inquiry.draws, inquiry.allowance, [*suspects]
    active: list[Suspect] = []
    both_fail: list[Suspect] = []
    while True:
        room = draws.left // (2 * _PAIRS_SET_ASIDE) * draws.block_size - len(active)
        starting = max(room, 0 if active else 1)
        active, waiting = active + waiting[:starting], waiting[starting:]
        if not (batch := draws.next_round({s: _pairs_wanted(s, draws) for s in active}, sides=2)):
            return still_open(both_fail)
        drawn = draws.pairs([suspect.member for suspect in batch], "control")
        for suspect, (base, candidate) in zip(batch, drawn, strict=True):
            suspect.basis = "control"
            suspect.control.add(base.status)
            suspect.paired.add(candidate.status)
            suspect.pairs.add(base.status, candidate.status)
        allowance.is_red |= _find_regressed(suspects, alpha)
        ended = {s for s in still_open(active) if not _goes_on(s, inquiry)}
        active = [suspect for suspect in still_open(active) if suspect not in ended]
        both_fail += (s for s in still_open(suspects) if s in ended and _both_fail(s))
        # A base that is down or broken would only use up the trials that the stored counts need.
        health = inquiry.health if any(map(_calls_for_canaries, both_fail)) else Health()
        if health.outage:
            return still_open(both_fail + active + waiting)
        if health.broken:
            both_fail += (suspect for suspect in waiting if suspect.record)
            waiting = [suspect for suspect in waiting if not suspect.record]
        waiting = [suspect for suspect in still_open(waiting) if worth_trials(suspect, allowance)]


def _pairs_wanted(suspect: Suspect, draws: Draws) -> int:
    if not (suspect.control.measured or suspect.control.errors):
        return _FIRST_PAIRS if suspect.fails_outright else _HOPELESS_BASE_FAILURES
    return max(_PAIRS_A_ROUND // draws.block_size, 1)


def _find_regressed(suspects: Sequence[Suspect], alpha: float) -> bool:
    """Applies the e-BH rule, by which each suspect needs less evidence the more are confirmed.

    An unchanged suite is still blocked with chance alpha at most, and a mass break needs no
    more pairs a case than a single one.
    """
    found = discoveries(suspects, lambda s: 1 / s.pairs.case_e_value(), alpha / len(suspects))
    for suspect in still_open(found):
        suspect.standing = Standing.REGRESSED
    regressed = {suspect.id for suspect in suspects if suspect.standing is Standing.REGRESSED}
    for suspect in still_open(suspects):
        if suspect.id in regressed:
            # Its other version has settled the matter.
            suspect.standing = Standing.CLEARED
    return bool(regressed)


def _goes_on(suspect: Suspect, inquiry: Inquiry) -> bool:
    """Settles a suspect whose pairs have ended, unless the base's failures need weighing."""
    pairs, e_value = suspect.pairs, suspect.pairs.case_e_value()
    control, candidate, allowance = suspect.control, suspect.paired, inquiry.allowance
    usual = min(_USUAL_PAIRS, inquiry.draws.ceiling * 3 // 8)
    base_is_no_better = control.failures >= _HOPELESS_BASE_FAILURES and pairs.lead <= 0
    if candidate.erroring or candidate.errors > _MOST_ERRORS:
        suspect.standing = Standing.CUT_SHORT
    elif suspect.plainly_fine or suspect.has_recovered:
        suspect.standing = Standing.CLEARED
    elif control.errors_alone(candidate) or control.errors > _MOST_ERRORS:
        known = inquiry.sampler.control()
        suspect.unexcused = CONTROL_ERRORS if known.exists else known.why
    elif not (base_is_no_better or (pairs.total >= _FIRST_PAIRS and e_value < _HOPELESS_E_VALUE)):
        if pairs.total < (_MOST_PAIRS if e_value >= PROMISING else usual):
            is_near = e_value >= PROMISING or pairs.total < _FIRST_PAIRS
            return worth_trials(suspect, allowance) and (is_near or not allowance.is_red)
        suspect.ran_out = True
        if e_value < PROMISING and not _both_fail(suspect):
            suspect.standing = Standing.CLEARED
    elif not _both_fail(suspect):
        suspect.standing = Standing.CLEARED
    return False


def _both_fail(suspect: Suspect) -> bool:
    if suspect.pairs.case_e_value() >= PROMISING:
        return False
    sides = ((suspect.control.passes, suspect.control.failures), suspect.since_screening)
    return not suspect.passes or all(doubt(*side) > 0 for side in sides)


def _calls_for_canaries(suspect: Suspect) -> bool:
    """A base that passes a case now and then, as this change does, has shown that it works."""
    return bool(suspect.record) and not (suspect.control.passes and suspect.passes)


def weigh(suspects: Sequence[Suspect], inquiry: Inquiry) -> None:
    """Settles suspects that the base fails too. One that it cannot excuse gets `unexcused`."""
    for suspect in suspects:
        suspect.standing = _by_the_bases_failures(suspect, inquiry)
    if not inquiry.health_so_far.unknown:
        in_doubt = [suspect for suspect in still_open(suspects) if not suspect.unexcused]
        tell_drift_from_luck(in_doubt, inquiry, None if inquiry.allowance.is_red else "control")


def _by_the_bases_failures(suspect: Suspect, inquiry: Inquiry) -> Standing:
    base, candidate = suspect.control, suspect.paired
    if not suspect.record:
        # The base passed it a moment ago. An edited test, on the other hand, may just be harder.
        just_passed = suspect.recorded and not suspect.is_edited_test
        down = inquiry.health_so_far.outage or not (suspect.passes or base.passes)
        return Standing.OUTAGE if just_passed and down else Standing.CLEARED
    control = (
        inquiry.proven_control() if _calls_for_canaries(suspect) else inquiry.sampler.control()
    )
    health = inquiry.health_so_far
    mostly_wrong = 2 * (base.failures - base.crashes) >= base.measured
    if health.outage:
        regraded = health.answers and suspect.reason is Reason.OTHER_GRADING
        if not (regraded and when_both_fail(suspect.reason, control.kind)):
            return Standing.OUTAGE
        return Standing.UNGUARDED
    if control.exists and base.crashes and not mostly_wrong:
        if candidate.mostly_crashes:
            return Standing.OUTAGE if 2 * base.crashes >= base.measured else Standing.CLEARED
        control = Control(ControlKind.NONE, CONTROL_CRASHES)
    if when_both_fail(suspect.reason, control.kind) is None:
        never_held = control.exists and control.kind is not ControlKind.SHARES_DEPENDENCIES
        suspect.unexcused = suspect.reason.value if never_held else control.why
    return Standing.OPEN


def tell_drift_from_luck(suspects: Sequence[Suspect], inquiry: Inquiry, side: Side | None) -> None:
    """Tests the trials of both sides, which do alike, against each suspect's record.

    Some case of a large baseline is bound to be lucky, so the test is Benjamini and Hochberg's
    over all of them: the more that drift at once, the fewer trials each needs. `side` makes any
    further trials.
    """
    share = ALPHA / max(inquiry.records.total, len(suspects), 1)

    def both_sides(suspect: Suspect) -> Score:
        base = suspect.control
        return base.passes + suspect.passes, base.measured + suspect.measured

    def contradicting() -> list[Suspect]:
        return discoveries(suspects, lambda suspect: suspect.chance_of(*both_sides(suspect)), share)

    bound = (len(contradicting()) + 1) * share

    def wanted(suspect: Suspect) -> int:
        return suspect.trials_to_contradict(both_sides(suspect), both_sides(suspect), bound)

    if side:
        step: Step = "drift" if side == "control" else "retry"
        sample_alone(suspects, inquiry.draws, step, wanted, side)
    found, kind = set(contradicting()), inquiry.sampler.control().kind
    for suspect in still_open(suspects):
        # A case that never passes needs a look, however thin its record.
        if suspect in found or not both_sides(suspect)[0]:
            suspect.standing = when_both_fail(suspect.reason, kind) or Standing.BOTH_FAIL
            suspect.ran_out = False
        elif not wanted(suspect):
            suspect.standing = Standing.LUCKY
