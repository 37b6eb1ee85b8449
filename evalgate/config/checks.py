"""The settings of each kind of check. A `value` left out means the case's `expected`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from evalgate.config.metrics import SPEND
from evalgate.config.targets import Argv, FunctionName, Seconds, path_in_workspace
from evalgate.config.validation import ByType, Settings, explain


def _metric_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .@/\-]{0,59}", name):
        raise ValueError("a score's name is up to 60 letters, digits, spaces and `_.@/-`.")
    if name in SPEND:
        raise ValueError(f"`{name}` is a metric that every suite has. Choose another name.")
    return name


MetricName = Annotated[str, AfterValidator(_metric_name)]


class _Check(Settings):
    type: str
    negate: bool = False
    name: MetricName | None = None

    @property
    def label(self) -> str:
        return f"not_{self.type}" if self.negate else self.type

    @property
    def metric_name(self) -> str | None:
        return self.name


class OfText(_Check):
    """A check on the reply's text, or with `file` on a file in the trial's workspace."""

    file: Annotated[str, AfterValidator(path_in_workspace)] | None = None


class _Scaled(_Check):
    """A check whose scores may have a scale of the user's own."""

    scale: tuple[float, float] | None = None
    threshold: float | None = None

    @property
    def passing_score(self) -> float | None:
        """Without a threshold, the middle of the scale."""
        if "threshold" in self.model_fields_set or self.scale is None:
            return self.threshold
        return sum(self.scale) / 2

    @model_validator(mode="after")
    def _threshold_is_on_the_scale(self) -> Self:
        if self.scale is not None:
            lowest, highest = self.scale
            if lowest >= highest:
                raise ValueError("`scale` is the lowest score and then the highest, as in [1, 5].")
            if self.passing_score is None or not lowest <= self.passing_score <= highest:
                raise ValueError(f"`threshold` should be from {lowest:g} to {highest:g}.")
        return self


class Answer(OfText):
    type: Literal["answer"]
    value: Any = None
    match: Literal["all", "any"] = "all"


class Choice(OfText):
    type: Literal["choice"]
    value: Any = None
    options: list[Any] | None = Field(None, min_length=2)


class Equals(OfText):
    type: Literal["equals"]
    value: Any = None
    ignore_case: bool = True
    strip: bool = True
    whole: bool = False


class Contains(OfText):
    type: Literal["contains"]
    value: Any = None
    match: Literal["all", "any"] = "all"
    ignore_case: bool = True
    strip: bool = True
    whole_words: bool = False


class Regex(OfText):
    type: Literal["regex"]
    value: str | list[str] | None = None
    match: Literal["all", "any"] = "all"
    ignore_case: bool = False


class Number(OfText):
    type: Literal["number"]
    value: Any = None
    tolerance: float = Field(0, ge=0)
    relative_tolerance: float = Field(0, ge=0)
    pick: Literal["last", "first", "any"] = "last"


class Json(OfText):
    or_from_a_file = ("schema",)

    type: Literal["json"]
    value: Any = None
    json_schema: dict[str, Any] | None = Field(None, alias="schema")
    schema_file: str | None = Field(None, min_length=1)
    whole: bool = False


class Length(OfText):
    type: Literal["length"]
    min: int | None = Field(None, ge=0)
    max: int | None = Field(None, ge=0)
    unit: Literal["characters", "words", "lines"] = "characters"

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("a `length` check needs `min`, `max` or both.")
        if self.max is not None and (self.min or 0) > self.max:
            raise ValueError("`min` is above `max`, so nothing can pass. Swap them.")
        return self


class Refusal(_Check):
    type: Literal["refusal"]
    value: bool = True
    phrases: tuple[Annotated[str, Field(pattern=r"\S")], ...] = ()


class ToolCalled(_Check):
    type: Literal["tool_call"]
    value: Any = None
    # Here `name` is the tool's, so the score's name has a key of its own.
    name: str | None = None
    metric: MetricName | None = None
    arguments: dict[str, Any] | None = None
    ordered: bool = True
    times: int | None = Field(None, ge=0)
    exact: bool = False

    @property
    def metric_name(self) -> str | None:
        return self.metric

    @model_validator(mode="after")
    def _named_once(self) -> Self:
        if self.name is not None and self.value is not None:
            raise ValueError(
                "both `name` and `value` are set. Keep one; `metric` names this check's score."
            )
        if self.negate and (self.exact or self.times is not None):
            raise ValueError("`times` and `exact` cannot be negated. Say which calls are right.")
        return self


class SkillUsed(_Check):
    type: Literal["skill"]
    value: str | list[str]


class Similarity(OfText):
    type: Literal["similarity"]
    value: str | list[str] | None = None
    threshold: float = Field(0.8, gt=0, le=1)


class TokenF1(OfText):
    type: Literal["token_f1"]
    value: Any = None
    threshold: float = Field(0.5, ge=0, le=1)


class ContextRecall(_Check):
    type: Literal["context_recall"]
    value: Any = None
    threshold: float = Field(1, ge=0, le=1)


class CommandCheck(_Check):
    type: Literal["command"]
    argv: Argv
    stdin: str = "{{output}}"
    timeout: Seconds = 30


class Ceiling(_Check):
    type: Literal["latency", "tokens", "cost"]
    max: float = Field(ge=0)


class PythonCheck(_Scaled):
    type: Literal["python"]
    function: FunctionName
    threshold: float = 0.5
    python: str | None = None
    timeout: Seconds | None = None


class Judge(_Scaled, OfText):
    or_from_a_file = ("rubric",)

    type: Literal["judge"]
    rubric: str | None = None
    rubric_file: str | None = None
    # Beside a rubric, the reference answer. Alone, text is the rubric.
    value: Any = None

    @model_validator(mode="after")
    def _threshold_has_a_scale(self) -> Self:
        if self.threshold is not None and self.scale is None:
            raise ValueError("a judge's `threshold` needs a scale. Add one, as `scale = [1, 5]`.")
        return self


def _expand_shorthand(check: Any) -> Any:
    """`not_contains`, `contains_any` and the like are spellings of a type and its options."""
    if not isinstance(check, dict) or not isinstance(check.get("type"), str):
        return check
    check = dict(check)
    kind = check["type"].strip().lower().replace("-", "_")
    if kind.startswith("not_"):
        kind, check["negate"] = kind.removeprefix("not_"), True
    if kind in ("contains_any", "contains_all"):
        kind, check["match"] = kind.split("_")
    if kind in SPEND and "value" in check and "max" not in check:
        check["max"] = check.pop("value")
    return check | {"type": kind}


AnyCheck = (
    Answer
    | Choice
    | Equals
    | Contains
    | Regex
    | Number
    | Json
    | Length
    | Refusal
    | ToolCalled
    | SkillUsed
    | Similarity
    | TokenF1
    | ContextRecall
    | CommandCheck
    | Ceiling
    | PythonCheck
    | Judge
)
_BY_TYPE = ByType.among(AnyCheck)
Check = Annotated[AnyCheck, _BY_TYPE, BeforeValidator(_expand_shorthand)]


def parse_check(table: object) -> AnyCheck:
    """Raises ValueError with the cause in plain words; the caller adds file and case."""
    try:
        check: AnyCheck = _BY_TYPE.parse(_expand_shorthand(table))
    except ValidationError as error:
        raise ValueError(explain(error, table)) from None
    return check
