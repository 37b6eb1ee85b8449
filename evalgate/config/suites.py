"""The shape of evalgate.toml."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from evalgate.config.checks import Check
from evalgate.config.environments import EnvironmentSettings, Names
from evalgate.config.metrics import Limits
from evalgate.config.runners import LAUNCH_DEFAULTS, AnyRunner
from evalgate.config.targets import ANY_TARGET, Embeddings, ModelSettings, Seconds, TargetSettings
from evalgate.config.validation import Settings, explain

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AGE = re.compile(r"\s*(\d{1,6}(?:\.\d+)?) ?([smhdw])\s*")
Policy = Literal["confirm", "strict"]
FailOn = Literal["removed", "changed", "drifted", "weaker", "loosened", "unguarded", "undecided"]

MAX_TRIALS = 10_000
MAX_CONCURRENCY = 1024

_IN_PLACE_OF_A_RUNNER = ("dataset", "target")
_FOR_A_DATASET = ("fields", "encoding", "checks", "judge", "embeddings", "variants")
_REQUEST = {"method", "headers", "body"}
_SAME_ADDRESS = "both sides would call the same address (`start` or `control_url` gives a control)"
_TOOL_KEYS = ("tools_file", "tool_results", "max_steps")
_PROMPT_KEYS = {"system", "system_file", "prompt", "prompt_file", "template", *_TOOL_KEYS}
# A variant that sets the first of a pair does not inherit the second.
_SUPERSEDES = {
    "system": "system_file",
    "system_file": "system",
    "prompt": "prompt_file",
    "prompt_file": "prompt",
    "model": "price",
    "base_url": "api_key_env",
}


def _age(value: Any) -> Any:
    if value is None or value is False:
        return None
    if not (isinstance(value, str) and (age := _AGE.fullmatch(value)) and float(age[1])):
        raise ValueError(
            'this takes the age up to which an answer is reused, such as "7d", "12h" or "30m".'
        )
    return value


def _variables(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if isinstance(names, bool):
        return names
    if not (isinstance(names, list | tuple) and names and all(map(_is_variable, names))):
        raise ValueError(
            "this takes true, or the names of the variables that hold the models' addresses, "
            'such as ["LLM_BASE_URL"].'
        )
    return names


def _is_variable(name: Any) -> bool:
    is_name = isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*", name)
    return bool(is_name) and name not in ("true", "false")


_Proxy = BeforeValidator(_variables, json_schema_input_type=bool | str | list[str])


class Gate(Settings):
    policy: Policy = "confirm"
    fail_on: tuple[FailOn, ...] = ()
    min_pass_rate: float | None = Field(None, ge=0, le=1)
    # Globs for the branches that are long-lived, as the default one is.
    branches: Names = ()


class Sync(Settings):
    remote: str = Field("origin", pattern=r"^[^-]")
    ref: str = Field("refs/evalgate/runs", pattern=r"^refs/[\w\-]+(/[\w\-.]+)+$")
    outputs: bool = False


class FieldPart(Settings):
    """Part of a field: the pattern's first group, or its whole match."""

    field: str
    pattern: str


class Fields(Settings):
    id: str | FieldPart | None = None
    input: str | tuple[str, ...] | FieldPart | None = None
    expected: str | FieldPart | None = None
    tags: Names | None = None
    checks: str | None = None
    images: Names | None = None
    # Fields that are only data, whatever their names suggest.
    data: Names | None = None


class Suite(EnvironmentSettings):
    """It has either a `dataset` and a `target`, or a `runner`."""

    proxy: Annotated[bool | tuple[str, ...], _Proxy] = False
    reuse: Annotated[str | None, BeforeValidator(_age)] = None
    runner: AnyRunner | None = None
    dataset: Names = Field((), min_length=1)
    # The system under test. A runner's settings stand here too, as they say how it is run.
    target: Annotated[TargetSettings, ANY_TARGET] = Field(
        default_factory=lambda keys: keys.get("runner")
    )
    trials: int = Field(5, ge=1, le=MAX_TRIALS, strict=True)
    # For `baseline`. More of them let a suite with no control see a smaller fall.
    baseline_trials: int | None = Field(None, ge=1, le=MAX_TRIALS, strict=True)
    # A runner's launch has a concurrency of its own.
    concurrency: int = Field(
        default_factory=lambda keys: 1 if keys.get("runner") else 8,
        ge=1,
        le=MAX_CONCURRENCY,
        strict=True,
    )
    timeout: Seconds = 120
    retries: int = Field(4, ge=0, le=100, strict=True)
    requests_per_minute: float | None = Field(None, gt=0)
    checks: tuple[Check, ...] = ()
    metrics: Limits = {}
    fields: Fields = Field(default_factory=Fields)
    # Of the dataset's files, where they are not UTF-8.
    encoding: str | None = Field(None, min_length=1)
    watch: Names | None = None
    control: bool | None = None
    python: str | None = None
    judge: ModelSettings | None = None
    embeddings: Embeddings | None = None
    # For `compare`: each holds keys of `target` to replace.
    variants: dict[str, dict[str, Any]] = {}

    @property
    def reuse_seconds(self) -> float:
        age = _AGE.fullmatch(self.reuse or "")
        return float(age[1]) * _SECONDS[age[2]] if age else 0

    @property
    def reuses_trials(self) -> bool:
        """Whether `reuse` stores whole trials, as it does where no request can be seen."""
        return bool(self.reuse and self.watch and self.target.runs_code and not self.proxy)

    def variant(self, name: str) -> Self:
        changes = self.variants[name]
        target = self.target.model_dump(exclude_unset=True)
        if changes.get("type", target["type"]) != target["type"]:
            target = {key: target[key] for key in target.keys() & _PROMPT_KEYS}
            target = target if changes["type"] in ("openai", "anthropic") else {}
        for key in changes:
            target.pop(_SUPERSEDES.get(key, ""), None)
        try:
            return self.model_copy(update={"target": ANY_TARGET.parse(target | changes)})
        except ValueError as error:
            cause = explain(error, changes) if isinstance(error, ValidationError) else error
            raise ValueError(f"in `variants.{name}`, {cause}") from None

    def why_no_control(self, today: "Suite | None" = None) -> str | None:
        """Says so if the base, with these settings, can be no control for `today` or itself."""
        if self.control is False:
            return "the base sets `control = false`"
        sides = self.target.as_control(), (today or self).target
        ours, theirs = ((s.outside_address(), s.model_dump(include=_REQUEST)) for s in sides)
        same_request = ours[0] is not None and ours == theirs
        can_differ = self.control or self.target.has_control
        return _SAME_ADDRESS if same_request or not can_differ else None

    @model_validator(mode="after")
    def _has_a_usable_judge_and_variants(self) -> Self:
        for key in _TOOL_KEYS:
            if self.judge and key in self.judge.model_fields_set:
                raise ValueError(f"a judge calls no tools. Move `{key}` to the target.")
        if self.judge and self.judge.template:
            raise ValueError("a judge has no prompt to render. Move `template` to the target.")
        for name in self.variants:
            self.variant(name)
        return self

    @model_validator(mode="before")
    @classmethod
    def _one_source_of_cases(cls, table: Any) -> Any:
        if not isinstance(table, dict) or table.keys() - cls.model_fields.keys():
            return table
        if table.get("runner") is None:
            for key in _IN_PLACE_OF_A_RUNNER:
                if key not in table:
                    other = "" if table.keys() & _IN_PLACE_OF_A_RUNNER else ", or a `runner`"
                    raise ValueError(f"the key `{key}` is missing. Add it{other}.")
            return table
        for key in (*_IN_PLACE_OF_A_RUNNER, *_FOR_A_DATASET):
            if key in table:
                raise ValueError(
                    f"a `runner` has its own cases, calls and checks. Remove `{key}`, or `runner`."
                )
        return LAUNCH_DEFAULTS | table


class Config(Settings):
    suites: dict[str, Suite]
    gate: Gate = Field(default_factory=Gate)
    sync: Sync = Field(default_factory=Sync)

    @field_validator("suites", mode="before")
    @classmethod
    def _not_split_by_a_typing_mistake(cls, suites: Any) -> Any:
        tables = suites.items() if isinstance(suites, dict) else ()
        keys = {name: table.keys() for name, table in tables if isinstance(table, dict)}
        aimless = [name for name in keys if "dataset" in keys[name] and "target" not in keys[name]]
        strays = [name for name in keys if keys[name] == {"target"}]
        if aimless and strays:
            raise ValueError(
                f"`{aimless[0]}` has no target, and `[suites.{strays[0]}.target]` has no suite. "
                "Spell the two names alike."
            )
        return suites

    @field_validator("suites")
    @classmethod
    def _usable_as_file_names(cls, suites: dict[str, Suite]) -> dict[str, Suite]:
        if not suites:
            raise ValueError("there is no suite. Add a `[suites.NAME]` table.")
        for name in suites:
            if not re.fullmatch(r"\w[\w.\-]{0,99}", name):
                raise ValueError(
                    f"`{name}` names a file too, so use only letters, digits, `_`, `-` and `.`."
                )
        if len({name.casefold() for name in suites}) < len(suites):
            raise ValueError("two names differ only in case, as file names may not. Rename one.")
        return suites
