"""What a case or a metric is held to, and why. Nothing else in evalgate answers this."""

from enum import Enum
from typing import Literal, NamedTuple

from evalgate.config.suites import Policy
from evalgate.gate.statistics import STABLE_RATE
from evalgate.records.runs import Rate

# "missing" includes a record that is out of date. "own" is one that the base never held: only this
# change has it, or it came from a suite that does not serve as the control.
RecordState = Literal["current", "other grading", "own", "missing"]
# What this change has done: signed it off, or signed it off and then recorded it as stable.
SignOffState = Literal["signed", "recorded again"]
# How this change edits a case. The base's version of a "row" or "surroundings" edit can be tried
# on this change. That of an "opaque" one cannot, as when a runner's tests call its code directly.
Edit = Literal["row", "surroundings", "opaque"]

RECORD_ON_THE_BASE = (
    "Another version of evalgate graded the baseline, and its rules may be the cause. Run "
    "`evalgate baseline` on the base branch, and merge that first"
)


class Reason(Enum):
    """Why a case is held or not. The values end a sentence in reports."""

    STABLE = "it is stable in the baseline"
    OTHER_GRADING = "it is stable in a baseline that another version of evalgate graded"
    OWN_RECORD = "the record is not the base's own, and the base may never have passed"
    RECORDED_AGAIN = "signed off and recorded again in this change"
    UNRECORDED = "it has no current record, so the base is recorded if it fails"
    UNGUARDED = "it has no current record, and there is no control"
    NOT_STABLE = "it is not stable in the baseline"
    NEW = "the base does not have it"
    SIGNED_OFF = "this change signs it off"

    @property
    def held_to(self) -> Literal["record", "base"] | None:
        if self in (Reason.STABLE, Reason.OTHER_GRADING, Reason.OWN_RECORD, Reason.RECORDED_AGAIN):
            return "record"
        return "base" if self is Reason.UNRECORDED else None


class Hold(NamedTuple):
    reason: Reason
    # What the baseline has of the base's version of the case, or this change's new record.
    record: Rate | None = None
    edit: Edit | None = None

    @property
    def counts(self) -> Rate | None:
        """The record, if it says how the case should fare."""
        return None if self.reason in (Reason.UNRECORDED, Reason.UNGUARDED) else self.record

    def matters(self, policy: Policy) -> bool:
        """Whether a break would count: the record is stable, or there is none and the base is."""
        if self.reason is Reason.SIGNED_OFF and self.record:
            return is_stable(self.record, policy)
        return self.reason not in (Reason.NOT_STABLE, Reason.NEW)


def is_stable(rate: Rate, policy: Policy) -> bool:
    return (rate.rate or 0) >= (1 if policy == "strict" else STABLE_RATE)


def why_held(
    record: RecordState,
    *,
    stable: bool,
    on_base: bool,
    has_control: bool,
    sign_off: SignOffState | None = None,
) -> Reason:
    """`on_base` is true unless the base is known to lack the case. A metric is always `stable`."""
    match record:
        case _ if sign_off:
            return Reason.SIGNED_OFF if sign_off == "signed" else Reason.RECORDED_AGAIN
        case "current" if stable:
            return Reason.STABLE
        case "other grading" if stable:
            return Reason.OTHER_GRADING
        case "own" if stable:
            return Reason.OWN_RECORD
        case "current" | "other grading":
            return Reason.NOT_STABLE
        case _ if on_base:
            # A change cannot free a case by recording it as flaky, so the base is asked.
            return Reason.UNRECORDED if has_control else Reason.UNGUARDED
    return Reason.NOT_STABLE if record == "own" else Reason.NEW
