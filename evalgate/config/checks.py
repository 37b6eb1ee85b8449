"""The settings of each kind of check. A `value` left out means the case's `expected`."""

from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from evalgate.config.targets import Argv, FunctionName, Seconds
from evalgate.config.validation import Settings, explain


class _Check(Settings):
    negate: bool = False


class Equals(_Check):
    type: Literal["equals"]
    value: Any = None
    ignore_case: bool = True
    strip: bool = True


class Contains(_Check):
    type: Literal["contains"]
    value: Any = None
    match: Literal["all", "any"] = "all"
    ignore_case: bool = True
    strip: bool = True


class Regex(_Check):
    type: Literal["regex"]
    value: str | list[str] | None = None
    match: Literal["all", "any"] = "all"
    ignore_case: bool = False


class Number(_Check):
    type: Literal["number"]
    value: Any = None
    tolerance: float = Field(0, ge=0)
    relative_tolerance: float = Field(0, ge=0)
    pick: Literal["last", "first", "any"] = "last"


class Json(_Check):
    type: Literal["json"]
    value: Any = None
    json_schema: dict[str, Any] | None = Field(None, alias="schema")
    schema_file: str | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _one_schema(self) -> Self:
        if self.json_schema is not None and self.schema_file is not None:
            raise ValueError("both `schema` and `schema_file` are set. Keep one.")
        return self


class Length(_Check):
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
    name: str | None = None
    arguments: dict[str, Any] | None = None
    ordered: bool = True

    @model_validator(mode="after")
    def _named_once(self) -> Self:
        if self.name is not None and self.value is not None:
            raise ValueError("both `name` and `value` are set. Keep one.")
        return self


class Similarity(_Check):
    type: Literal["similarity"]
    value: str | list[str] | None = None
    threshold: float = Field(0.8, gt=0, le=1)


class CommandCheck(_Check):
    type: Literal["command"]
    argv: Argv
    stdin: str = "{{output}}"
    timeout: Seconds = 30


class Ceiling(_Check):
    type: Literal["latency", "tokens", "cost"]
    max: float = Field(ge=0)


class PythonCheck(_Check):
    type: Literal["python"]
    function: FunctionName
    threshold: float = 0.5
    python: str | None = None
    timeout: Seconds | None = None


class Judge(_Check):
    type: Literal["judge"]
    rubric: str | None = None
    rubric_file: str | None = None
    # Beside a rubric, the reference answer. Alone, text is the rubric.
    value: Any = None

    @model_validator(mode="after")
    def _one_rubric(self) -> Self:
        if self.rubric is not None and self.rubric_file is not None:
            raise ValueError("both `rubric` and `rubric_file` are set. Keep one.")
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
    if kind in ("latency", "tokens", "cost") and "value" in check and "max" not in check:
        check["max"] = check.pop("value")
    return check | {"type": kind}


AnyCheck = (
    Equals
    | Contains
    | Regex
    | Number
    | Json
    | Length
    | Refusal
    | ToolCalled
    | Similarity
    | CommandCheck
    | Ceiling
    | PythonCheck
    | Judge
)
Check = Annotated[AnyCheck, Field(discriminator="type"), BeforeValidator(_expand_shorthand)]


@cache
def _adapter() -> TypeAdapter[AnyCheck]:
    return TypeAdapter(Check)


def parse_check(table: object) -> AnyCheck:
    """Raises ValueError with the cause in plain words; the caller adds file and case."""
    try:
        return _adapter().validate_python(table)
    except ValidationError as error:
        raise ValueError(explain(error, table)) from None
