"""The verdict table, and the one reason that a report gives for each verdict."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from evalgate.config.suites import Policy
from evalgate.gate.confirmation import confirm, first_suspects, hold_strictly
from evalgate.gate.control import Inquiry, Records
from evalgate.gate.evidence import Tally
from evalgate.gate.holds import RECORD_ON_THE_BASE, Hold, Reason, is_stable
from evalgate.gate.recording import TRIALS_WITH_NO_CONTROL
from evalgate.gate.sampler import Allowance, Draws, Sampler, Screened, ceiling
from evalgate.gate.statistics import fisher_lower
from evalgate.gate.suspects import Standing, Suspect
from evalgate.gate.together import GroupFinding
from evalgate.prose import counted, listed
from evalgate.records.results import Confirmation, Group, Verdict
from evalgate.records.runs import Counts, Rate
from evalgate.records.trials import Version

_CHANCE_GAIN = 0.05
_IN_THE_GROUP = "one of the stable cases that are worse as a group"
_ENDINGS = {
    Standing.UNPROVEN: "its trials ran out before that confirmed a fall",
    Standing.UNDECIDED: "undecided when its trials ran out",
    Standing.NEEDS_RECORDING: "another version of evalgate graded that record",
}


@dataclass(frozen=True, slots=True)
class CaseDecision:
    verdict: Verdict
    # A break in it would count: its record is stable, or it has none and the base may be.
    matters: bool
    stable: bool = False
    # It matters, and something could have shown that this change broke it.
    guarded: bool = False
    # Neither a record nor the base can show that it broke.
    unguarded: bool = False
    undecided: bool = False
    confirmation: Confirmation | None = None
    evidence: str | None = None
    # The version of an edited case that the verdict rests on.
    version: Version = "current"


@dataclass(frozen=True)
class Decision:
    cases: Mapping[str, CaseDecision]
    group: Group | None = None
    # The evidence that the suite as a whole is worse, counting the cases that are not stable.
    weaker: str | None = None
    # Sentences for the report, such as why drift could not be ruled out.
    notes: tuple[str, ...] = ()
    # Why the suite is inconclusive.
    unsettled: str | None = None


def decide(
    cases: Sequence[Screened],
    policy: Policy,
    records: Records,
    sampler: Sampler,
    allowance: Allowance,
) -> Decision:
    trials = sum(case.counts.trials for case in cases if case.counts)
    draws = Draws(sampler, ceiling(trials, sampler.block_size))
    inquiry = Inquiry(sampler, draws, allowance, records, first_suspects(cases, sampler, policy))
    found = hold_strictly(cases, inquiry) if policy == "strict" else confirm(cases, inquiry)
    decided = _decide_each(cases, policy, inquiry.suspects)
    for name in found.group.cases if found.group else ():
        decided[name] = replace(decided[name], undecided=False, evidence=_IN_THE_GROUP)
    unsettled = _why_nothing_is_left(cases, decided) or _why_unsettled(inquiry, found)
    return Decision(decided, found.group, found.weaker, (*_notes(inquiry, found),), unsettled)


def decide_without_trials(cases: Sequence[Screened], policy: Policy) -> Decision:
    """Takes one failed trial of a stable case for a regression, where no more can be made."""
    suspects = [
        Suspect(case, case.counts, standing=Standing.REGRESSED)
        for case in cases
        if case.is_held and case.counts and case.fails and not case.hold.edit
    ]
    decided = _decide_each(cases, policy, suspects)
    return Decision(decided, unsettled=_why_nothing_is_left(cases, decided))


def _decide_each(
    cases: Sequence[Screened], policy: Policy, suspects: Sequence[Suspect]
) -> dict[str, CaseDecision]:
    gravest = {suspect.id: suspect for suspect in sorted(suspects, key=_gravity, reverse=True)}
    return {case.id: _decide(case, policy, gravest.get(case.id)) for case in cases}


def _why_nothing_is_left(
    cases: Sequence[Screened], decided: Mapping[str, CaseDecision]
) -> str | None:
    held = [case for case in cases if case.hold.reason.held_to and decided[case.id].matters]
    are_gone = held and not any(case.counts for case in held)
    return "every stable case was removed, so nothing is left to compare" if are_gone else None


def verdict_of(
    hold: Hold, now: Counts | None, standing: Standing | None, policy: Policy
) -> Verdict:
    """The first row that holds gives the verdict. `standing` is None for a case never suspected."""
    before, held = hold.record, hold.reason.held_to == "record"
    rows: tuple[tuple[object, Verdict], ...] = (
        (hold.reason is Reason.SIGNED_OFF, "accepted"),
        (now is None, "removed"),
        (standing is Standing.REGRESSED, "regressed"),
        ((standing and standing.is_unsettled) or (now and now.unmeasured), "unmeasured"),
        (hold.reason is Reason.RECORDED_AGAIN, "accepted"),
        (hold.edit, "changed"),
        (before is None, "new"),
        (standing is Standing.DRIFTED, "drifted"),
        ((held or (before and not before.failures)) and not (now and now.failures), "unchanged"),
        (before and now and not now.failures and _gained(before, now, policy), "fixed"),
        (before and now and not (before.passes or now.passes), "unchanged"),
    )
    return next((verdict for holds, verdict in rows if holds), "flaky")


def _gained(before: Rate, now: Rate, policy: Policy) -> bool:
    if policy == "strict" or not before.passes:
        return True
    return fisher_lower(before.passes, before.measured, now.passes, now.measured) < _CHANCE_GAIN


def _decide(case: Screened, policy: Policy, suspect: Suspect | None) -> CaseDecision:
    hold, standing = case.hold, suspect.standing if suspect else None
    verdict = verdict_of(hold, case.counts, standing, policy)
    unguarded = hold.reason is Reason.UNGUARDED or standing is Standing.UNGUARDED
    matters, recorded = hold.matters(policy), _counts(suspect.recorded if suspect else None)
    record = recorded or hold.counts
    if hold.reason is Reason.UNRECORDED and standing is Standing.CLEARED:
        matters = bool(recorded and is_stable(recorded, policy))
    return CaseDecision(
        verdict,
        matters,
        stable=bool(record and is_stable(record, policy)) or hold.reason is Reason.OTHER_GRADING,
        guarded=matters and case.is_held and verdict != "unmeasured" and not unguarded,
        unguarded=unguarded and case.counts is not None,
        undecided=standing is Standing.UNDECIDED,
        confirmation=_confirmation(suspect) if suspect else None,
        evidence=_evidence(suspect) if suspect else hold.reason.value if unguarded else None,
        version=suspect.version if suspect else "current",
    )


def _gravity(suspect: Suspect) -> tuple[int, bool]:
    """Of two versions that stand alike, the base's tells more, unless today's regressed too."""
    is_today = suspect.version == "current"
    return suspect.standing.value, is_today != (suspect.standing is Standing.REGRESSED)


def _counts(tally: Tally | None) -> Counts | None:
    return tally.counts() if tally and (tally.measured or tally.errors) else None


def _confirmation(suspect: Suspect) -> Confirmation | None:
    tallies = (suspect.alone, suspect.paired, suspect.control, suspect.recorded)
    retry, candidate, control, recorded = map(_counts, tallies)
    if not (any(map(_counts, tallies)) or suspect.unaltered or suspect.version == "base"):
        return None
    return Confirmation(
        retry=retry,
        candidate=candidate,
        control=control,
        recorded=recorded,
        basis=suspect.basis,
        undecided=suspect.ran_out,
        unaltered=suspect.unaltered,
        version=suspect.version,
    )


def _evidence(suspect: Suspect) -> str | None:
    if suspect.standing is Standing.REGRESSED and not _confirmation(suspect):
        return None
    clauses = [*_what_was_seen(suspect)]
    if suspect.standing is Standing.UNGUARDED and suspect.unexcused:
        clauses.append(suspect.unexcused)
    elif ending := _ENDINGS.get(
        Standing.UNDECIDED if suspect.ran_out and suspect.passes else suspect.standing
    ):
        clauses.append(ending)
    if suspect.reason is Reason.RECORDED_AGAIN:
        clauses.insert(0, suspect.reason.value)
    words = "; ".join(clauses)
    if suspect.version == "current":
        return words
    if suspect.case.hold.edit == "surroundings":
        return f"its checks were edited, and the base's checks graded it: {words}"
    return f"it was edited, and tried as the base has it: {words}"


def _what_was_seen(suspect: Suspect) -> Iterator[str]:
    in_all, control = f"{suspect.passes} of {suspect.measured}", suspect.control
    crashed = f" (it crashed in {control.crashes})" if control.crashes else ""
    base = f"base passed {control} just now{crashed}"
    if suspect.unaltered:
        yield f"passed {in_all}; given the same answers, the base does just the same"
    elif suspect.standing is Standing.CUT_SHORT:
        yield f"confirmation was cut short after this change passed {in_all}"
        yield from [base] if control.measured else []
    elif suspect.basis == "stored" and (record := suspect.record):
        recorded = f"{record.passes} of {record.measured}"
        yield f"the baseline recorded {recorded}, this change passed {in_all}"
        yield base if control.measured else "the base was not measured just now"
    elif control.measured:
        yield f"{base}, this change {suspect.paired}"
    elif suspect.recorded:
        yield f"base passed {suspect.recorded} just now, this change {in_all}"
    elif suspect.alone.measured and suspect.screen.measured:
        yield f"passed {suspect.alone} more trials"
    else:
        yield f"passed {in_all}"


def _why_unsettled(inquiry: Inquiry, found: GroupFinding) -> str | None:
    def named(standing: Standing) -> list[str]:
        return sorted({suspect.id for suspect in inquiry.suspects if suspect.standing is standing})

    if silent := named(Standing.OUTAGE):
        return found.outage or (
            f"the base crashes or hangs on {counted(len(silent), 'stable case')} just as "
            "this change does, so something that both depend on is down or has changed"
        )
    if shared := named(Standing.BOTH_FAIL):
        return (
            f"the base fails {listed(shared, 3)} too. Either the provider or the base branch broke "
            f"first, or this change broke both sides: {inquiry.sampler.control().why}"
        )
    if named(Standing.NEEDS_RECORDING):
        return f"there is no control. {RECORD_ON_THE_BASE}"
    is_regraded = named(Standing.UNGUARDED) and found.outage
    return found.unsettled or (None if is_regraded else found.outage)


def _notes(inquiry: Inquiry, found: GroupFinding) -> Iterator[str]:
    """Says once each why the control was no help, and what would make the next check better."""
    group = found.group.cases if found.group else ()
    suspects = [suspect for suspect in inquiry.suspects if suspect.id not in group]
    stored = [s for s in suspects if s.unexcused and s.basis == "stored"]
    stored = [suspect for suspect in stored if suspect.standing is not Standing.CLEARED]
    for why, count in Counter(suspect.unexcused for suspect in stored).items():
        yield (
            f"Drift could not be ruled out for {counted(count, 'case')}, judged against the "
            f"stored counts: {why}. A working control would settle it. To see for yourself, use "
            "`evalgate run` on the base commit."
        )
    open_ones = [s for s in stored if s.standing is Standing.LUCKY or s.ran_out]
    if thin := [s for s in open_ones if s.record and s.record.trials < TRIALS_WITH_NO_CONTROL]:
        yield (
            f"The stored counts neither confirm nor clear {counted(len(thin), 'failing case')}. "
            "With `baseline_trials = 20`, the next recording lets them show a smaller fall."
        )
    if lucky := [s.id for s in suspects if s.standing is Standing.LUCKY and s.basis == "control"]:
        yield (
            f"The base often fails {listed(lucky)} too, and the baseline may have been lucky. "
            "`evalgate baseline --demote` records such a case as flaky."
        )
    if recorded := {suspect.id for suspect in inquiry.suspects if _counts(suspect.recorded)}:
        yield (
            f"The base had to be recorded for {counted(len(recorded), 'case')}. `evalgate "
            "baseline` saves those calls, and lets a check show fixes and drift."
        )
    if inquiry.no_base_version:
        yield f"Edited cases could not be tried as the base has them: {inquiry.no_base_version}."
    if found.note:
        yield found.note
