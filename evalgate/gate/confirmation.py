"""The trials after screening, in order, for each policy."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from evalgate.config.suites import Policy
from evalgate.gate.control import Canaries, compare_with_control, weigh
from evalgate.gate.holds import Reason
from evalgate.gate.recording import record_the_base
from evalgate.gate.sampler import (
    Allowance,
    Control,
    ControlKind,
    Draws,
    Member,
    Sampler,
    Screened,
    ceiling,
)
from evalgate.gate.screening import FEWEST_CASES, Screening
from evalgate.gate.stored_answers import excuse_unaltered
from evalgate.gate.suspects import (
    Standing,
    Suspect,
    blamed_by_stored_counts,
    compare_with_stored,
    hardly_luck,
    retry,
    sample_alone,
    still_open,
)
from evalgate.gate.together import (
    GroupFinding,
    GroupTest,
    confirm_as_a_group,
    weaker_by_stored_counts,
    why_weaker,
)
from evalgate.records.runs import Rate

_GROUP_SHARE = 0.5
_STRICT = Control(ControlKind.NONE, "the `strict` policy runs no control")


@dataclass(frozen=True)
class Records:
    """How many current records the suite has, whether or not their cases were run."""

    total: int
    flaky: int = 0


@dataclass
class Confirmed:
    # For an edited case, today's version and then, if it was tried, the base's.
    suspects: list[Suspect]
    control: Control = _STRICT
    # Why edited cases could not be tried as the base has them.
    no_base_version: str | None = None
    outage: str | None = None
    together: GroupFinding = field(default_factory=GroupFinding)


def confirm(
    cases: Sequence[Screened], records: Records, sampler: Sampler, allowance: Allowance
) -> Confirmed:
    """The `confirm` policy: record the base, retry, then pairs case by case and all together."""
    screened = sum(case.counts.trials for case in cases if case.counts)
    draws = Draws(sampler, ceiling(screened, sampler.block_size))
    found = Confirmed(_stable_suspects(cases, sampler, "confirm"))
    first = still_open(found.suspects)

    def retried(suspects: Sequence[Suspect]) -> None:
        # An outright break takes pairs of blocks, which may have room for the others as well.
        rides_along = draws.block_size > 1 and any(s.fails_outright for s in suspects)
        if not (rides_along and sampler.control().exists):
            retry(suspects, draws, allowance)

    retried(first)
    # Only after the retry: an intended edit fails its old version, and noise must not lead there.
    retried(_add_base_versions(found, sampler))
    canaries = Canaries(sampler, draws, _canaries(cases, found.suspects))

    screening = Screening.of(cases, records.total)
    if still_open(first) or _look_worse_together(first, screening) or screening.may_be_weaker:
        unaltered = excuse_unaltered(cases, found.suspects, canaries, records.total)
        if unaltered:
            first = [suspect for suspect in first if suspect.id not in unaltered]
            altered = [case for case in cases if case.id not in unaltered]
            screening = Screening.of(altered, records.total - len(unaltered))

    # All of this is settled before any pair is drawn, so an unused share can go elsewhere.
    worse, together = still_open(found.suspects), _look_worse_together(first, screening)
    alpha = allowance.turn(needed=bool(worse) or together)
    group_alpha = alpha * (_GROUP_SHARE if worse else 1) * together
    _one_by_one(worse, canaries, allowance, alpha - group_alpha, alpha, records)

    test = GroupTest()
    if together and not (allowance.is_red or canaries.health_so_far.outage):
        ids = {suspect.id for suspect in first}
        last_tried = [*{each.id: each for each in found.suspects if each.id in ids}.values()]
        found.together = confirm_as_a_group(last_tried, test, canaries, group_alpha, screening)
        allowance.is_red |= found.together.group is not None
    found.outage = canaries.health_so_far.outage
    if not (allowance.is_red or found.outage or found.together.unsettled):
        explained = {
            s.id for s in worse if s.control.failures > s.control.passes or s.has_recovered
        }
        weaker = why_weaker(screening.without(explained), test, canaries, allowance.even_share)
        found.together = found.together._replace(weaker=weaker or found.together.weaker)
    found.control = sampler.control()
    _close(found.suspects)
    return found


def hold_strictly(cases: Sequence[Screened], records: Records, sampler: Sampler) -> Confirmed:
    """The `strict` policy: one failed trial of a stable case is a regression."""
    found = Confirmed(_stable_suspects(cases, sampler, "strict"))

    def wanted(suspect: Suspect) -> int:
        assert suspect.case.counts
        return 0 if suspect.alone.failures else suspect.case.counts.trials - suspect.alone.measured

    sample_alone(_add_base_versions(found, sampler), Draws(sampler), "stored", wanted)
    for suspect in still_open(found.suspects):
        is_comparable = suspect.version == "base" or not suspect.case.hold.edit
        if not (is_comparable and suspect.passes < suspect.measured):
            suspect.standing = Standing.CLEARED
        elif suspect.recorded:
            suspect.standing, suspect.basis = Standing.REGRESSED, "control"
        else:
            suspect.standing, suspect.basis = blamed_by_stored_counts(suspect), "stored"
    weaker = weaker_by_stored_counts(Screening.of(cases, records.total), _STRICT.why)
    found.together = GroupFinding(weaker=weaker)
    return found


def _stable_suspects(cases: Sequence[Screened], sampler: Sampler, policy: Policy) -> list[Suspect]:
    """Finds the held cases that failed, and records the base for those that have no record."""
    held = [case for case in cases if case.hold.reason.held_to and case.is_measured]
    suspects = []
    for case in held:
        if case.counts and case.counts.failures:
            suspects.append(Suspect(case, case.counts, reused=case.reused))
        if case.by_base_checks and case.by_base_checks.failures:
            suspects.append(Suspect(case, case.by_base_checks, "base", reused=case.reused))
    to_record = [Reason.UNRECORDED]
    if policy == "strict" and sampler.control().exists:
        # It draws no pairs, so only a recording can tell a break from other grading rules.
        to_record.append(Reason.OTHER_GRADING)
    if unrecorded := [suspect for suspect in suspects if suspect.reason in to_record]:
        passing = [case.id for case in held if not (case.fails or case.hold.edit)]
        record_the_base(unrecorded, passing, sampler, policy)
    return suspects


def _add_base_versions(found: Confirmed, sampler: Sampler) -> list[Suspect]:
    """Adds the base's version of each open case whose row this change edits."""
    edited = [
        suspect
        for suspect in still_open(found.suspects)
        if suspect.case.hold.edit in ("row", "surroundings") and not suspect.case.by_base_checks
    ]
    found.no_base_version = sampler.why_no_base_version() if edited else None
    added = [Suspect(each.case, Rate(), "base", recorded=each.recorded) for each in edited]
    added = [] if found.no_base_version else added
    found.suspects += added
    return added


def _look_worse_together(suspects: Sequence[Suspect], screening: Screening) -> bool:
    return len({suspect.id for suspect in suspects}) >= FEWEST_CASES and not screening.looks_level


def _canaries(cases: Sequence[Screened], suspects: Sequence[Suspect]) -> list[Member]:
    """Prefers stable cases that this change passed. With none, those that it failed must do."""
    stable = [c for c in cases if c.hold.reason.held_to == "record" and c.is_measured]
    passing = [case for case in stable if not case.fails]
    recorded = [suspect for suspect in suspects if suspect.record]
    choices: list[list[Member]] = [
        [(case.id, "current") for case in passing if not case.hold.edit],
        [(case.id, "current") for case in passing],
        [suspect.member for suspect in recorded if suspect.standing is Standing.CLEARED],
        [suspect.member for suspect in recorded],
    ]
    return next(filter(None, choices), [])


def _one_by_one(
    suspects: Sequence[Suspect],
    canaries: Canaries,
    allowance: Allowance,
    paired_alpha: float,
    alpha: float,
    records: Records,
) -> None:
    if not suspects:
        return
    control = canaries.sampler.open_control()
    for suspect in suspects:
        # The base does better than a case that was signed off, which is what the sign-off says.
        if not control.exists or suspect.reason is Reason.RECORDED_AGAIN:
            suspect.unexcused = control.why if not control.exists else suspect.reason.value
    paired = [suspect for suspect in suspects if not suspect.unexcused]
    both_fail = compare_with_control(paired, canaries, allowance, paired_alpha)
    weigh(both_fail, canaries, allowance, records.total)
    unexcused = [s for s in still_open(suspects) if s.unexcused and s.record]
    # Corrected for every case in the baseline: the stable ones were picked for their luck.
    bound = alpha / max(records.total, len(unexcused), 1)
    compare_with_stored(unexcused, canaries.draws, allowance, bound)
    doubted = unexcused if canaries.sampler.control().is_independent else suspects
    for suspect in hardly_luck([s for s in doubted if s.standing is Standing.LUCKY], records.flaky):
        suspect.standing, suspect.ran_out = Standing.UNDECIDED, True


def _close(suspects: Sequence[Suspect]) -> None:
    """A suspect that nothing could settle is never let through in silence."""
    for suspect in still_open(suspects):
        is_edit = suspect.version == "current" and suspect.case.hold.edit
        if suspect.alone.errors_in_a_row or suspect.paired.errors_in_a_row:
            suspect.standing = Standing.CUT_SHORT
        elif is_edit and (suspect.unexcused or suspect.case.hold.edit != "opaque"):
            # An edited test may just be harder, and it is reported as `changed`.
            suspect.standing = Standing.CLEARED
        else:
            suspect.standing = Standing.UNDECIDED if suspect.passes else Standing.UNPROVEN
            suspect.ran_out = True
