"""What a runner says of one case in one launch."""

import math
import re
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from evalgate.calls.prices import Pricing
from evalgate.config.environments import Names
from evalgate.records.cases import Case
from evalgate.records.record import Record, digest
from evalgate.records.trials import CheckResult, Reply, Trial, Usage, total_usage
from evalgate.redaction import excerpt, redact, redact_json
from evalgate.templates import as_text

_REASON_KEPT = 2000
# It is no hexadecimal digit, so no former fingerprint starts with it.
_BY_CONTENT = "t"
# Text is all that is left of an exception in a results file.
_OUTAGE = re.compile(
    r"""
    (RateLimit | API(Connection|Timeout) | InternalServer | Authentication | Overloaded | URL
        | Connect(ion(Refused|Reset|Aborted)?)? | RemoteProtocol) (Error|Exception)
    | (Read|Connect)Timeout | RemoteDisconnected | Throttling | insufficient_quota
    | \bE(CONNREFUSED|CONNRESET|TIMEDOUT|NOTFOUND|AI_AGAIN)\b | fetch\ failed | socket\ hang\ up
    | connection\ (error|refused|reset) | rate[ _]limit | too\ many\ requests | request\ timed\ out
    | internal\ server\ error | service\ unavailable | bad\ gateway | gateway\ time-?out
    | \b(error|status|code|http)\W{1,3}(40[1238]|429|5\d\d)\b | Error\ (40[1238]|429|5\d\d):
    """,
    re.VERBOSE | re.IGNORECASE,
)
_KEY = re.compile(r"(?i:(?<![a-z])((api)?keys?|credentials?|secrets?)(?![a-z]))|_TOKEN\b")


def tells_of_an_outage(exception: str) -> bool:
    return bool(_OUTAGE.search(exception))


class ResultRow(Record):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str = Field(min_length=1)
    status: Literal["pass", "fail", "error", "skip"]
    input: Any = None
    expected: Any = None
    # What makes it this case, where that is not `input` and `expected`.
    parameters: Any = None
    # A digest of the test's own code or assertions, without its name, layout or comments.
    source: str = ""
    # What tells it from other cases with the same source and parameters.
    traits: tuple[str, ...] = ()
    # Stands for the id in the former fingerprint, where the rest of the id may be a position.
    function: str = ""
    output: Any = ""
    reason: str = ""
    # With "fail": what the case raised instead of answering.
    exception: str = ""
    tags: Names = ()
    scores: dict[str, float | None] = {}
    usage: dict[str, Any] | None = None
    judge_usage: dict[str, Any] | None = None
    latency: float | None = Field(None, ge=0, allow_inf_nan=False)
    file: str = ""
    line: int = 0

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, row: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in row.items() if value is not None}

    @field_validator("id")
    @classmethod
    def _holds_no_secret(cls, name: str) -> str:
        return redact(name, by_shape=False)

    @field_validator("scores")
    @classmethod
    def _only_those_given(cls, scores: dict[str, float | None]) -> dict[str, float | None]:
        """A scorer with no result gives null or NaN."""
        return {name: score for name, score in scores.items() if _is_number(score)}

    @property
    def measured(self) -> bool:
        return self.status in ("pass", "fail")

    @property
    def content(self) -> Any:
        """What the case asks and expects, or None where the row does not say."""
        if self.parameters is None and (self.input, self.expected) != (None, None):
            return [self.input, self.expected]
        return self.parameters

    @property
    def fingerprint(self) -> str:
        """It leaves the id out wherever the row says enough without it, so a rename is followed."""
        if self.source or (self.parameters is None and self.input is not None):
            return _BY_CONTENT + digest(self.source, self.content)
        return self.former_fingerprint

    @property
    def former_fingerprint(self) -> str:
        """The fingerprint that version 0.2 gave this case. It must never change."""
        return digest(self.function or self.id, self.content)

    @property
    def partial_fingerprints(self) -> tuple[str, ...]:
        """A script may give a case's input or expectation only if it fails, or only if it ends."""
        if self.source:
            return ()
        omissions = (["expected"], ["input"], ["input", "expected", "parameters"])
        less = [self.model_copy(update=dict.fromkeys(keys)) for keys in omissions]
        less.append(self.model_copy(update={"parameters": {}}))
        return (self.former_fingerprint, *(row.fingerprint for row in less))

    def unless_an_outage(self) -> Self:
        """A failure is not the case's own if its exception tells of a service that was down."""
        if self.status == "fail" and tells_of_an_outage(self.exception):
            return self.model_copy(update={"status": "error", "reason": self.exception})
        return self

    def case(self) -> Case:
        return Case(
            id=self.id,
            former_fingerprint=self.former_fingerprint,
            partial_fingerprints=self.partial_fingerprints,
            traits=self.traits,
            tags=redact_json(self.tags),
            **self.model_dump(include={"input", "expected", "file", "line"}),
        )

    def spent(self, pricing: Pricing) -> Usage | None:
        """What the case and its judges used. None if it got no reply."""
        if not self.measured or self.exception:
            return None
        return total_usage([pricing.reported(self.usage), self._judged(pricing)])

    def _judged(self, pricing: Pricing) -> Usage | None:
        return pricing.reported(self.judge_usage) if self.judge_usage else None

    @property
    def lacks_a_key(self) -> bool:
        return self.status == "skip" and bool(_KEY.search(self.reason))

    def trial(self, case: str, pricing: Pricing) -> Trial:
        reason = excerpt(self.reason or self.exception, _REASON_KEPT)
        if self.status == "skip":
            return unmeasured(case, f"It was skipped: {reason or 'no reason was given.'}")
        if self.status == "error":
            return unmeasured(case, reason or "The runner reported an error, with no reason.")
        if self.status == "fail" and self.exception:
            return Trial(case=case, status="fail", error=excerpt(self.exception, _REASON_KEPT))
        return Trial(
            case=case,
            status=self.status,
            reply=Reply(
                output=redact(as_text(self.output)),
                usage=pricing.reported(self.usage),
                latency=self.latency,
            ),
            checks=(CheckResult(check="runner", status=self.status, reason=reason),),
            judge_usage=self._judged(pricing),
            scores=redact_json(self.scores),
        )


def unmeasured(case: str, why: str) -> Trial:
    return Trial(case=case, status="error", error=why)


def from_properties(properties: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The keys of a row that a test's named values give. Any other number is a score."""
    keys: dict[str, Any] = {"scores": {}}
    for name, value in properties:
        is_usage = name in ("usage", "judge_usage") and isinstance(value, dict)
        if is_usage or name in ("input", "expected", "output"):
            keys[name] = value
        elif name == "latency" and _is_number(value):
            keys[name] = abs(value)
        elif name == "scores" and isinstance(value, dict):
            keys["scores"] |= {key: score for key, score in value.items() if _is_number(score)}
        elif _is_number(value):
            keys["scores"][name] = value
    return keys


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
