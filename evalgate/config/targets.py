"""The settings of each kind of target."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from evalgate.config.validation import Settings


def _function_name(name: str) -> str:
    if not re.fullmatch(r"([\w.]+|[^:]+\.py):[\w.]+", name):
        raise ValueError(f"`{name}` should be `module:function`, such as `app.bot:answer`.")
    return name


def _variable_name(name: str) -> str:
    # The value is not echoed: it may be the key itself, pasted by mistake.
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("this takes the name of an environment variable, not its value.")
    return name


FunctionName = Annotated[str, AfterValidator(_function_name)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Argv = Annotated[list[str], Field(min_length=1)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class Price(Settings):
    """Dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(0, ge=0)
    cached_input: float | None = Field(None, ge=0)


class _Target(Settings):
    price: Price | None = None


class ModelTarget(_Target):
    type: Literal["openai", "anthropic"]
    model: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: VariableName | None = None
    headers: dict[str, str] = {}
    system: str | None = None
    system_file: str | None = None
    prompt: str | None = None
    prompt_file: str | None = None
    params: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _sampling_is_in_params(cls, table: Any) -> Any:
        for key in ("temperature", "max_tokens", "top_p", "seed"):
            if isinstance(table, dict) and key in table:
                raise ValueError(f"unknown key `{key}`. Write `params = {{ {key} = … }}`.")
        return table

    @model_validator(mode="after")
    def _one_source_each(self) -> Self:
        for key in ("system", "prompt"):
            if getattr(self, key) is not None and getattr(self, f"{key}_file") is not None:
                raise ValueError(f"both `{key}` and `{key}_file` are set. Keep one.")
        if self.params.get("stream"):
            raise ValueError("replies are read whole. Remove `stream` from `params`.")
        return self


class HttpTarget(_Target):
    type: Literal["http"]
    url: str
    method: Literal["POST", "PUT", "PATCH"] = "POST"
    api_key_env: VariableName | None = None
    headers: dict[str, str] = {}
    body: Any = {"input": "{{input}}"}
    output: str = "output"
    context: str | None = None
    tool_calls: str | None = None
    usage: str | None = None


class PythonTarget(_Target):
    type: Literal["python"]
    function: FunctionName
    python: str | None = None


class CommandTarget(_Target):
    type: Literal["command"]
    argv: Argv


AnyTarget = ModelTarget | HttpTarget | PythonTarget | CommandTarget
TargetSettings = Annotated[AnyTarget, Field(discriminator="type")]


class Embeddings(_Target):
    type: Literal["openai", "local"]
    model: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: VariableName | None = None
    headers: dict[str, str] = {}
