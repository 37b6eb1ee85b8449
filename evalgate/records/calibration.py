"""How well a judge agrees with people."""

from typing import Any, Literal

from evalgate.records.record import FORMAT, Record
from evalgate.records.trials import Usage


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
    # Rows on which the judge answered UNKNOWN. They count as labelled, and not as agreeing.
    unknown: int = 0


class Calibrations(Record):
    """baselines/judges/<suite>.json"""

    format: int = FORMAT
    judges: tuple[Agreement, ...] = ()

    def note_on(self, judge: str | None) -> str | None:
        """Says how far a judge has been checked, for a failure that rests on it alone."""
        if not judge:
            return None
        if checked := next((each for each in self.judges if each.judge == judge), None):
            kappa = "" if checked.kappa is None else f", kappa {checked.kappa:.2f}"
            return (
                f"This rests on the judge alone, which agreed with {checked.agrees} of "
                f"{checked.labelled} labels ({checked.agreement:.0%}{kappa})."
            )
        state = "has changed since it was calibrated" if self.judges else "is unchecked"
        return f"This rests on the judge alone, which {state}. `evalgate calibrate` measures it."


class JudgedRow(Record):
    """A labelled row on which the judge gave another answer, or none."""

    id: str
    line: int
    rubric: str
    human: Literal["pass", "fail"]
    judge: Literal["pass", "fail", "unknown", "error"]
    reason: str
    input: Any
    output: str


class Calibration(Record):
    """What `calibrate` prints. The figures are over all judges, and `judges` has each one's."""

    format: int = FORMAT
    result: Literal["pass", "blocked", "inconclusive"]
    reason: str
    suite: str
    file: str
    labelled: int
    agrees: int
    agreement: float | None
    kappa: float | None
    confusion: Confusion
    unknown: int
    unlabelled: int
    judges: tuple[Agreement, ...]
    disagreements: tuple[JudgedRow, ...]
    unjudged: tuple[JudgedRow, ...]
    calls: int
    usage: Usage | None
    # Where the result was kept, relative to the configuration's folder.
    saved: str | None

    @property
    def exit_code(self) -> int:
        return {"blocked": 1, "inconclusive": 3}.get(self.result, 0)
