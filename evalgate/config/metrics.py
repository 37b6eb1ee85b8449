"""`[suites.NAME.metrics]`: how far a score may fall, and cost, tokens or latency rise."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from evalgate.config.validation import Settings

# The metrics that every suite has, each a trial's.
SPEND = ("cost", "tokens", "latency")


def _amount(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\s*(\d{1,9}(\.\d+)?|\.\d+)\s*%\s*", value):
        return "".join(value.split())
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e100:
        raise ValueError(
            f'should be a number from 0 up, or a percentage such as "25%", not {value!r:.60}.'
        )
    return value


Amount = Annotated[float | str, BeforeValidator(_amount)]


class Limit(Settings):
    """A number is in the metric's own units, and a percentage is of the base's value."""

    max_drop: Amount | None = None
    max_rise: Amount | None = None

    @property
    def amount(self) -> float | str:
        return self.max_drop or self.max_rise or 0

    @property
    def worse(self) -> int:
        """The sign of a change for the worse."""
        return 1 if self.max_drop is None else -1

    @property
    def share(self) -> float:
        return float(self.amount[:-1]) / 100 if isinstance(self.amount, str) else 0

    def allowed(self, base: float) -> float:
        return self.share * abs(base) if isinstance(self.amount, str) else self.amount

    def excess(self, base: float, now: float) -> float:
        """Return how far the change goes beyond the limit. Within it, that is zero or less."""
        excess = self.worse * (now - base) - self.allowed(base)
        # A fall from 0.9 to 0.85 is 0.05, though not in binary.
        return excess if abs(excess) > 1e-9 * max(abs(base), abs(now)) else 0

    def __str__(self) -> str:
        amount = self.amount if isinstance(self.amount, str) else f"{self.amount:g}"
        return f"may {'rise' if self.worse > 0 else 'fall'} {amount}"

    @model_validator(mode="before")
    @classmethod
    def _is_a_table(cls, table: Any) -> Any:
        if not isinstance(table, dict | Limit):
            raise ValueError('a limit is written `{ max_drop = 0.05 }` or `{ max_rise = "25%" }`.')
        return table

    @model_validator(mode="after")
    def _has_one_direction(self) -> Self:
        if (self.max_drop is None) == (self.max_rise is None):
            raise ValueError("a limit has either `max_drop` or `max_rise`. Set one.")
        return self


def _spend_rises_by_a_share(limits: Mapping[str, Limit]) -> Mapping[str, Limit]:
    for name in SPEND:
        limit = limits.get(name)
        # `max_rise = 25` would allow $25 a trial, and never block.
        if limit and not (isinstance(limit.max_rise, str) or limit.max_rise == 0):
            raise ValueError(
                f'the limit on `{name}` is a percentage, as in `{{ max_rise = "25%" }}`. For a '
                f"ceiling on each trial, use a check of the type `{name}`."
            )
    return limits


Limits = Annotated[dict[str, Limit], AfterValidator(_spend_rises_by_a_share)]
