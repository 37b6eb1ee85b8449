"""The trials that decide whether a case is stable, so that luck neither makes nor unmakes one.

`baseline` makes them on the working tree. A check makes them on the base, for a case that fails and
has no current record.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal

from evalgate.config.suites import Policy
from evalgate.gate.control import CONTROL_CRASHES, CONTROL_FAILS
from evalgate.gate.evidence import Tally
from evalgate.gate.holds import is_stable
from evalgate.gate.sampler import Control, ControlKind, Draws, Member, Sampler, Source, Status
from evalgate.gate.statistics import STABLE_RATE
from evalgate.gate.suspects import Standing, Suspect
from evalgate.records.runs import Counts, Rate
from evalgate.records.trials import Side

FEWEST_TRIALS = 5
NEAR_MISS_TRIALS = 20
# Without a control only the record can show a partial fall, and five trials show none.
TRIALS_WITH_NO_CONTROL = 20
# One failure in 20 says little against a later fall, so a longer recording is doubled up to this.
_MOST_NEAR_MISS_TRIALS = 40
_EARNED_RATE = 0.95
_TRIALS_A_FAILURE = 10
_PROBES = 8
_MAY_SHARE_THE_BREAK = "the base may share the break, as through a cache or a service"
_NOT_IN_THE_CHECKOUT = (
    "the base's checkout lacks it (it may come from an ignored file that `carry` should name)"
)


def record_status(rate: Rate, policy: Policy) -> Literal["stable", "flaky", "failing"]:
    if is_stable(rate, policy):
        return "stable"
    return "flaky" if rate.passes else "failing"


def earns_stability(rate: Rate, policy: Policy) -> bool:
    """Whether a case that is on record as unstable did so well that it was not one lucky run."""
    if policy == "strict":
        return is_stable(rate, policy)
    return rate.measured >= NEAR_MISS_TRIALS and (rate.rate or 0) >= _EARNED_RATE


def near_miss_trials(trials: int) -> int:
    return max(trials, NEAR_MISS_TRIALS, min(2 * trials, _MOST_NEAR_MISS_TRIALS))


def extra_trials(
    counts: Mapping[str, Counts], source: Source, unstable: Collection[str] = ()
) -> dict[str, Rate]:
    """Returns each case's counts for a baseline. Where errors persist, they are fewer than wanted.

    `unstable` are the cases that are on record as flaky or failing.
    """
    tallies: dict[Member, Tally] = {
        (case, "current"): Tally(first.passes, first.failures)
        for case, first in counts.items()
        if not first.unmeasured and first.failures <= 1
    }

    def wanted(member: Member) -> int:
        case, tally = member[0], tallies[member]
        if not (tally.failures or case in unstable):
            return FEWEST_TRIALS - tally.measured
        most = NEAR_MISS_TRIALS if case in unstable else near_miss_trials(counts[case].trials)
        line = _EARNED_RATE if case in unstable else STABLE_RATE
        failures_to_fall_short = int(most * (1 - line) + 1e-9) + 1 - tally.failures
        return min(most - tally.measured, failures_to_fall_short)

    _record(tallies, source, "candidate", wanted)
    totals: dict[str, Counts | Tally] = {**counts, **{case: t for (case, _), t in tallies.items()}}
    return {case: Rate(passes=t.passes, trials=t.measured) for case, t in totals.items()}


def record_the_base(
    suspects: Sequence[Suspect], passing: Sequence[str], sampler: Sampler, policy: Policy
) -> None:
    """Leaves open the suspects that are stable on the base. `passing` cases can show that it works.

    Five passes make a case stable, and so do 9 of 10. A case that this change fails again and
    again is worth one more chance, 18 of 20, as a missed break costs more than those trials.
    """
    control = sampler.open_control()
    if control.kind is ControlKind.SAME_TREE:
        control = Control(ControlKind.NONE, "the base is this same tree, so nothing is recorded")
    members = {suspect: _as_on_the_base(suspect, sampler) for suspect in suspects}
    tallies = {member: Tally() for member in members.values()} if control.exists else {}
    often_failing = {s.id for s in suspects if 3 * s.screen.failures > s.screen.measured}

    def wanted(member: Member) -> int:
        tally = tallies[member]
        second_chance = member[0] in often_failing and tally.passes > 0
        allowed = 0 if policy == "strict" else 1 + second_chance
        left = max(FEWEST_TRIALS, _TRIALS_A_FAILURE * tally.failures) - tally.measured
        # A base that has passed so far is likely to go on passing, so it gets the rest at once.
        is_clean = tally.passes and not tally.failures
        return left if is_clean else min(left, allowed + 1 - tally.failures)

    absent = _record(tallies, sampler, "control", wanted)
    if control.exists:
        control = sampler.control()
    works = any(tally.passes for tally in tallies.values()) or len(absent) == len(tallies)
    if control.exists and not (works or _passes_any(passing, sampler)):
        control = Control(ControlKind.NONE, CONTROL_FAILS)
    for suspect, member in members.items():
        if member in absent:
            suspect.standing, suspect.unexcused = Standing.UNGUARDED, _NOT_IN_THE_CHECKOUT
        else:
            suspect.recorded = tallies.get(member)
            _settle(suspect, control, policy)


def _as_on_the_base(suspect: Suspect, sampler: Sampler) -> Member:
    has_version = suspect.case.hold.edit in ("row", "surroundings")
    return suspect.id, "base" if has_version and not sampler.why_no_base_version() else "current"


def _settle(suspect: Suspect, control: Control, policy: Policy) -> None:
    base = suspect.recorded
    if base and base.erroring:
        suspect.standing = Standing.CUT_SHORT
    elif base and is_stable(base.counts(), policy):
        return
    elif not base or control.kind in (ControlKind.NONE, ControlKind.SHARES_DEPENDENCIES):
        suspect.standing, suspect.unexcused = Standing.UNGUARDED, control.why
    elif not base.passes and (base.mostly_crashes or not suspect.passes):
        suspect.standing = Standing.UNGUARDED
        suspect.unexcused = CONTROL_CRASHES if base.mostly_crashes else _MAY_SHARE_THE_BREAK
    else:
        suspect.standing = Standing.CLEARED


def _passes_any(cases: Sequence[str], sampler: Sampler) -> bool:
    """Tries the base on cases that this change passes, one at a time, as the first mostly does."""
    draws = Draws(sampler)
    for case in cases[:: -(-len(cases) // _PROBES) or 1]:
        if draws.alone([(case, "current")], "control", "canary")[0].status is Status.PASS:
            return True
    return not cases


def _record(
    tallies: Mapping[Member, Tally], source: Source, side: Side, wanted: Callable[[Member], int]
) -> set[Member]:
    """Adds trials to the tallies until none is wanted. Returns the members that the side lacks."""
    absent, members = set[Member](), {member: member for member in tallies}

    def unless_hopeless(member: Member) -> int:
        return 0 if tallies[member].erroring or member in absent else wanted(member)

    for member, answer in Draws(source).rounds(members, unless_hopeless, side, "record"):
        tallies[member].add(answer.status)
        if answer.status is Status.ABSENT:
            absent.add(member)
    return absent
