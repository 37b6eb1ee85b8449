"""The trials after screening, in order, for each policy."""

from collections.abc import Sequence

from evalgate.config.suites import Policy
from evalgate.gate.control import Inquiry, draw_pairs, weigh
from evalgate.gate.holds import Reason
from evalgate.gate.recording import record_the_base
from evalgate.gate.sampler import Draws, Member, Sampler, Screened
from evalgate.gate.stored_answers import excuse_unaltered
from evalgate.gate.suspects import (
    Standing,
    Suspect,
    compare_with_stored,
    hardly_luck,
    retry,
    sample_alone,
    still_open,
)
from evalgate.gate.together import (
    GroupFinding,
    GroupTest,
    Screening,
    confirm_as_a_group,
    why_weaker,
)
from evalgate.records.runs import Rate

_GROUP_SHARE = 0.5
_CANARIES = 4


def first_suspects(cases: Sequence[Screened], sampler: Sampler, policy: Policy) -> list[Suspect]:
    """Finds the held cases that failed, and records the base for those that have no record."""
    held = [case for case in cases if case.is_held]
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


def confirm(cases: Sequence[Screened], inquiry: Inquiry) -> GroupFinding:
    """The `confirm` policy: retry, then draw pairs case by case and all together."""
    allowance, first = inquiry.allowance, still_open(inquiry.suspects)
    _retry(first, inquiry)
    # Only after the retry: an intended edit fails its old version, and noise must not lead there.
    _retry(_add_base_versions(inquiry), inquiry)
    inquiry.canaries = _canaries(cases, inquiry.suspects)

    screening = Screening(cases, inquiry.records.total)
    is_in_doubt = still_open(first) or screening.needs_group_test(first) or screening.may_be_weaker
    if is_in_doubt and (unaltered := excuse_unaltered(cases, inquiry)):
        first = [suspect for suspect in first if suspect.id not in unaltered]
        altered = [case for case in cases if case.id not in unaltered]
        screening = Screening(altered, inquiry.records.total - len(unaltered))

    # All of this is settled before any pair is drawn, so an unused share can go elsewhere.
    worse, together = still_open(inquiry.suspects), screening.needs_group_test(first)
    alpha = allowance.turn(needed=bool(worse) or together)
    group_alpha = alpha * (_GROUP_SHARE if worse else 1) * together
    if worse:
        _one_by_one(worse, inquiry, alpha - group_alpha, alpha)

    test, found = GroupTest(), GroupFinding()
    if together and not (allowance.is_red or inquiry.health_so_far.outage):
        ids = {suspect.id for suspect in first}
        last_tried = {each.id: each for each in inquiry.suspects if each.id in ids}
        found = confirm_as_a_group([*last_tried.values()], test, inquiry, group_alpha, screening)
        allowance.is_red |= found.group is not None
    # Canaries that run only for the sake of a warning do not make the suite inconclusive.
    found = found._replace(outage=inquiry.health_so_far.outage)
    if not (allowance.is_red or found.outage or found.unsettled):
        excused = {s.id for s in worse if s.control.failures > s.control.passes or s.has_recovered}
        screening.leave_out(excused)
        found = found._replace(weaker=why_weaker(screening, test, inquiry) or found.weaker)
    _close(inquiry.suspects)
    return found


def hold_strictly(cases: Sequence[Screened], inquiry: Inquiry) -> GroupFinding:
    """The `strict` policy: one failed trial of a stable case is a regression."""

    def wanted(suspect: Suspect) -> int:
        assert suspect.case.counts
        return 0 if suspect.alone.failures else suspect.case.counts.trials - suspect.alone.measured

    sample_alone(_add_base_versions(inquiry), Draws(inquiry.sampler), "stored", wanted)
    for suspect in still_open(inquiry.suspects):
        if suspect.is_edited_test or suspect.passes == suspect.measured:
            suspect.standing = Standing.CLEARED
        elif suspect.recorded:
            suspect.standing, suspect.basis = Standing.REGRESSED, "control"
        else:
            suspect.standing, suspect.basis = suspect.blamed_by_record, "stored"
    screening = Screening(cases, inquiry.records.total)
    why = "the `strict` policy runs no control"
    return GroupFinding(
        weaker=screening.fall_in_words(why) if screening.is_plainly_weaker else None
    )


def _retry(suspects: Sequence[Suspect], inquiry: Inquiry) -> None:
    # An outright break takes pairs of blocks, which may have room for the others as well.
    rides_along = inquiry.draws.block_size > 1 and any(s.fails_outright for s in suspects)
    if not (rides_along and inquiry.sampler.control().exists):
        retry(suspects, inquiry.draws, inquiry.allowance)


def _add_base_versions(inquiry: Inquiry) -> list[Suspect]:
    """Adds the base's version of each open case whose row this change edits."""
    added = [
        Suspect(suspect.case, Rate(), "base", recorded=suspect.recorded)
        for suspect in still_open(inquiry.suspects)
        if suspect.case.hold.edit in ("row", "surroundings") and not suspect.case.by_base_checks
    ]
    if added and (why := inquiry.sampler.why_no_base_version()):
        inquiry.no_base_version, added = why, []
    inquiry.suspects += added
    return added


def _canaries(cases: Sequence[Screened], suspects: Sequence[Suspect]) -> list[Member]:
    """Prefers stable cases that this change passed. With none, those that it failed must do."""
    passing = [c for c in cases if c.is_held and c.hold.reason.held_to == "record" and not c.fails]
    recorded = [suspect for suspect in suspects if suspect.record]
    choices: list[Member] = (
        [(case.id, "current") for case in passing if not case.hold.edit]
        or [(case.id, "current") for case in passing]
        or [suspect.member for suspect in recorded if suspect.standing is Standing.CLEARED]
        or [suspect.member for suspect in recorded]
    )
    # They come from all over the dataset, since neighbours tend to need the same things.
    return [choices[n * len(choices) // _CANARIES] for n in range(_CANARIES) if choices]


def _one_by_one(
    suspects: Sequence[Suspect], inquiry: Inquiry, paired_alpha: float, alpha: float
) -> None:
    control, records = inquiry.sampler.open_control(), inquiry.records
    for suspect in suspects:
        # The base does better than a case that was signed off, which is what the sign-off says.
        if not control.exists or suspect.reason is Reason.RECORDED_AGAIN:
            suspect.unexcused = control.why if not control.exists else suspect.reason.value
    paired = [suspect for suspect in suspects if not suspect.unexcused]
    weigh(draw_pairs(paired, inquiry, paired_alpha), inquiry)
    unexcused = [s for s in still_open(suspects) if s.unexcused and s.record]
    # Corrected for every case in the baseline: the stable ones were picked for their luck.
    bound = alpha / max(records.total, len(unexcused), 1)
    compare_with_stored(unexcused, inquiry.draws, inquiry.allowance, bound)
    doubted = unexcused if inquiry.sampler.control().is_independent else suspects
    for suspect in hardly_luck([s for s in doubted if s.standing is Standing.LUCKY], records.flaky):
        suspect.standing, suspect.ran_out = Standing.UNDECIDED, True


def _close(suspects: Sequence[Suspect]) -> None:
    """A suspect that nothing could settle is never let through in silence."""
    for suspect in still_open(suspects):
        if suspect.alone.errors_in_a_row or suspect.paired.errors_in_a_row:
            suspect.standing = Standing.CUT_SHORT
        elif suspect.is_edited_test and (suspect.unexcused or suspect.case.hold.edit != "opaque"):
            # An edited test may just be harder, and it is reported as `changed`.
            suspect.standing = Standing.CLEARED
        else:
            suspect.standing = Standing.UNDECIDED if suspect.passes else Standing.UNPROVEN
            suspect.ran_out = True
