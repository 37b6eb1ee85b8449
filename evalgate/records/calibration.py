"""How well a judge agrees with people."""

from evalgate.records.base import FORMAT, Record


class Confusion(Record):
    both_pass: int
    only_human_passes: int
    only_judge_passes: int
    both_fail: int


class Agreement(Record):
    # The fingerprint of the judge's model and rubric.
    judge: str
    model: str
    # A built-in rubric's name, or the start of the user's own.
    rubric: str
    labelled: int
    agrees: int
    agreement: float
    # None where it is undefined: both sides gave one and the same label throughout.
    kappa: float | None
    confusion: Confusion
    # Rows on which the judge answered UNKNOWN.
    unknown: int = 0


class Calibrations(Record):
    """baselines/judges/<suite>.json"""

    format: int = FORMAT
    judges: tuple[Agreement, ...] = ()
