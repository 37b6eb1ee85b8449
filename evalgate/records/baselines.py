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

    @property
    def retired(self) -> bool:
        """Out of the stable set until it is recorded again."""
        return self.accepted is not None and not self.accepted.recorded

    def is_same_test(self, other: "BaselineCase") -> bool:
        return (self.fingerprint, self.grading) == (other.fingerprint, other.grading)


class BaselineMetric(Record):
    """Over the whole suite. With no `mean`, it only holds a sign-off."""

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
        """Its figures do not hold until it is recorded again."""
        return self.accepted is not None and not self.accepted.recorded


class Baseline(Record):
    format: int = FORMAT
    models: tuple[str, ...] = ()
    metrics: dict[str, BaselineMetric] | None = None
    cases: dict[str, BaselineCase]
