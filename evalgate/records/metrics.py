"""Scores, cost, tokens and latency: their figures, and how they compare with the base's."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt

from evalgate.records.record import Record

# Past this, a square is no longer finite.
LARGEST = 1e100

Value = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Spread = Annotated[float, Field(ge=0, le=10 * LARGEST)]
Interval = tuple[FiniteFloat, FiniteFloat]
# What a metric is compared with: the base's fresh trials, the baseline, or a stored run.
Basis = Literal["control", "baseline", "run"]
LimitVerdict = Literal[
    "within",
    "blocked",
    # It looks past its limit, and that was not confirmed.
    "undecided",
    # It is past its limit beside the baseline, and so is the base.
    "drifted",
    "unguarded",
    "accepted",
    "unmeasured",
    "not applied",
]


# Lighter than a Record, as every case has several.
@dataclass(frozen=True, slots=True)
class Figure:
    """One metric over some trials. `spread` is the standard deviation of one case's trials."""

    mean: Value
    spread: Spread = 0
    count: NonNegativeInt = 1


class MovedCase(Record):
    id: str
    base: FiniteFloat
    now: FiniteFloat


class MetricResult(Record):
    """Values are means a trial. Intervals are 95% ones."""

    name: str
    base: FiniteFloat | None = None
    now: FiniteFloat | None = None
    blocked: bool = False
    base_interval: Interval | None = None
    now_interval: Interval | None = None
    # Of `now` less `base`. None where the two are not of the same cases and checks.
    change_interval: Interval | None = None
    basis: Basis | None = None
    # Such as "may fall 0.05".
    limit: str | None = None
    verdict: LimitVerdict | None = None
    evidence: str | None = None
    moved_most: tuple[MovedCase, ...] = ()

    @property
    def has_moved(self) -> bool:
        low, high = self.change_interval or (0, 0)
        return low > 0 or high < 0

    @property
    def movement(self) -> str:
        """Says how it moved, as in "`f1` fell from 0.91 to 0.77"."""
        if self.base is None or self.now is None:
            return f"`{self.name}`"
        before, now = (written(self.name, value) for value in (self.base, self.now))
        return f"`{self.name}` {'rose' if self.now > self.base else 'fell'} from {before} to {now}"

    @property
    def problem(self) -> str:
        """Says why its limit keeps the suite from passing, if it does."""
        if self.verdict == "unmeasured":
            return f"`{self.name}` has a limit, and was not measured: {self.evidence}"
        return f"{self.movement} ({self.limit})"


def written(name: str, value: float) -> str:
    """Writes a value to three significant digits, in the metric's unit."""
    in_milliseconds = name == "latency" and abs(value) < 0.9995
    size = abs(value) * (1000 if in_milliseconds else 1)
    places = max(2 - int(f"{size:.2e}".partition("e")[2]), 0)
    digits = f"{size:,.{places}f}" if size < 1e12 and places < 12 else f"{size:.3g}"
    if "." in digits and "e" not in digits:
        digits = digits.rstrip("0").rstrip(".")
    unit = {"cost": "${}", "latency": "{} ms" if in_milliseconds else "{} s"}.get(name, "{}")
    return "-" * (value < 0) + unit.format(digits)
