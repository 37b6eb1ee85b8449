"""What is committed under baselines/."""

from pydantic import NonNegativeInt

from evalgate.records.metrics import Spread, Value
from evalgate.records.record import FORMAT, Record
from evalgate.records.runs import Rate


class SignOff(Record):
    reason: str
    # Rises with each sign-off of the case, so that one already in the base excuses nothing.
    serial: int = 1
    # The case has been recorded since, so its counts hold again.
    recorded: bool = False


class BaselineCase(Rate):
    accepted: SignOff | None = None
    # The version of the rules that graded its trials. Files written by 0.1 name none.
    grading: int | None = None
    fingerprint: str
    # Only in the file, where it holds what follows the `+` of a fingerprint.
    fields_read: str | None = None
    # The case's file, if git ignores it. Such a case may be missing here without being removed.
    ignored_file: str | None = None

    @property
    def retired(self) -> bool:
        """Whether it is out of the stable set until it is recorded again."""
        return self.accepted is not None and not self.accepted.recorded

    def is_same_test(self, other: "BaselineCase") -> bool:
        return (self.fingerprint, self.grading) == (other.fingerprint, other.grading)


class BaselineMetric(Record):
    """A metric over the whole suite. With no `mean`, it only holds a sign-off."""

    mean: Value | None = None
    # The standard deviation of one case's trials.
    spread: Spread = 0
    # The trials and the cases that gave it.
    count: NonNegativeInt = 0
    cases: NonNegativeInt = 0
    # Of all the suite's cases when it was recorded.
    fingerprint: str = ""
    accepted: SignOff | None = None

    @property
    def retired(self) -> bool:
        """Whether its figures are set aside until it is recorded again."""
        return self.accepted is not None and not self.accepted.recorded


class Baseline(Record):
    format: int = FORMAT
    models: tuple[str, ...] = ()
    # Of the whole suite. It also covers the cases that have no entry, and a loosened gate.
    accepted: SignOff | None = None
    metrics: dict[str, BaselineMetric] | None = None
    cases: dict[str, BaselineCase]


def metrics_of(file: Baseline | None) -> dict[str, BaselineMetric]:
    return dict(file.metrics or {}) if file else {}


# What can be signed off: a case, a metric or a whole suite.
Signable = BaselineCase | BaselineMetric | Baseline


def _serial(signed: Signable | None) -> int:
    return signed.accepted.serial if signed and signed.accepted else 0


def next_sign_off(reason: str, *earlier: Signable | None) -> SignOff:
    return SignOff(reason=reason, serial=1 + max(map(_serial, earlier)))


def new_sign_off(now: Signable | None, on_base: Signable | None) -> str | None:
    """Gives its reason if it is this change's. One that the base already has excuses nothing."""
    return now.accepted.reason if now and now.accepted and _serial(now) > _serial(on_base) else None
