"""What the gate makes of stored answers. They may clear a case, and never block one."""

from collections.abc import Sequence
from statistics import fmean

from evalgate.config.suites import Gate
from evalgate.gate.control import Inquiry, tell_drift_from_luck
from evalgate.gate.evidence import Tally, pooled
from evalgate.gate.holds import Reason
from evalgate.gate.sampler import Control, Member, Screened, Source, Status, TrialRequest
from evalgate.gate.statistics import fisher_lower
from evalgate.gate.suspects import Standing, still_open
from evalgate.gate.together import Screening
from evalgate.records.runs import Rate

SPOT_CHECKED = 5
_SPOT_ROUNDS = 12
_STEADY = 0.8
# A false alarm costs one check without reuse.
_SPOT_CHANCE = 0.001


def why_not_reusable(stored: dict[str, Rate], source: Source) -> str | None:
    """Tries these stable cases afresh, against how they fared on stored answers."""
    fresh, cases = {case: Tally() for case in stored}, [*stored]
    for _ in range(_SPOT_ROUNDS):
        seen = source.sample([TrialRequest(case, "candidate", "spot") for case in cases])
        for case, observation in zip(cases, seen, strict=True):
            fresh[case].add(observation.status)
        if all(observation.status is Status.ERROR for observation in seen):
            break
        failing = [case for case in stored if fresh[case].failures]
        passes, trials = pooled([fresh[case] for case in failing])
        before = pooled([stored[case] for case in failing])
        if failing and fisher_lower(passes, trials, *before) <= _SPOT_CHANCE:
            return (
                f"stable cases that passed {before[0]} of {before[1]} trials on them "
                f"passed {passes} of {trials} fresh ones"
            )
        # Answers from a bad hour would make a suspect of every case.
        then, now = pooled(stored.values()), pooled(fresh.values())
        if now[1] and fisher_lower(*then, *now) <= _SPOT_CHANCE:
            return f"cases passed {then[0]} of {then[1]} trials on them, and far more fresh ones"
        # A case that often failed on stored answers would take many trials to show little.
        steady = [case for case in failing if (stored[case].rate or 0) >= _STEADY]
        cases = [case for case in steady if fresh[case].passes <= fresh[case].failures]
        if not cases:
            break
    if any(tally.measured for tally in fresh.values()):
        return None
    return "no fresh trial could be made to compare them with"


def in_need_of_fresh_trials(
    cases: Sequence[Screened], gate: Gate, size: int, left_out: Sequence[float], control: Control
) -> list[str]:
    """Returns the cases whose stored answers could block the change with no further trial.

    Pairs and the comparison with stored counts make fresh trials of their own. `left_out` are the
    pass rates of the cases that did not run.
    """
    reused = [case for case in cases if case.reused and case.counts]
    rates = [case.counts.rate or 0 for case in cases if case.counts and case.counts.measured]
    if not reused:
        return []
    screening = Screening(cases, size)
    if (
        fmean([*rates, *left_out]) < (gate.min_pass_rate or 0)
        or (screening.stable_cases_fell_plainly and not control.exists)
        or (screening.is_plainly_weaker and "weaker" in gate.fail_on)
    ):
        return [case.id for case in reused]
    may_block = gate.policy == "strict" or {"drifted", "undecided", "unguarded"} & {*gate.fail_on}
    return [case.id for case in reused if may_block and case.fails and case.hold.reason.held_to]


def excuse_unaltered(cases: Sequence[Screened], inquiry: Inquiry) -> set[str]:
    """Returns the cases that this change does not alter: on their answers, the base does the same.

    Those that did better than their record are tried too, so that the rest are a fair sample.
    """
    sampler, suspects = inquiry.sampler, inquiry.suspects
    never_held = (Reason.OWN_RECORD, Reason.RECORDED_AGAIN)
    known = {c.id for c in cases if c.answers_kept and c.hold.reason not in never_held}
    moved = (c for c in cases if c.hold.counts and c.counts and c.hold.counts.rate != c.counts.rate)
    members: list[Member] = [(case.id, "current") for case in moved]
    members += [suspect.member for suspect in suspects]
    members = [member for member in dict.fromkeys(members) if member[0] in known]
    if not members or not sampler.open_control().is_independent:
        return set()
    witnesses = [member for member in inquiry.canaries if member[0] in known]
    same = sampler.same_as_base([*dict.fromkeys([*members, *witnesses])])
    passing = {case.id for case in cases if case.is_held and not case.fails}
    # A checkout that lacks a file may do just what this change does with it broken.
    proven = witnesses and all(member in same and member[0] in passing for member in witnesses)
    if not (same and sampler.control().exists and (proven or not any(inquiry.health))):
        return set()
    excused = [suspect for suspect in still_open(suspects) if suspect.member in same]
    # Their trials are the base's too, so more of them can contradict the record.
    tell_drift_from_luck([s for s in excused if s.record], inquiry, "candidate")
    for suspect in excused:
        suspect.unaltered = True
        if suspect.standing in (Standing.OPEN, Standing.LUCKY):
            suspect.standing = Standing.CLEARED
    altered = {suspect.id for suspect in suspects if suspect.member not in same}
    return {case for case, _ in same} - altered
