"""The types of target, and the settings that targets, judges and embeddings share."""

import posixpath
import re
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from evalgate.config.validation import ByType, Settings

# Each `type` that a target may have, and the class in `evalgate.targets` that serves it.
TARGET_TYPES = {
    "openai": "model:ModelTarget",
    "anthropic": "model:ModelTarget",
    "http": "http:HttpTarget",
    "python": "python:PythonTarget",
    "command": "command:CommandTarget",
}


def target_class(name: str) -> Any:
    return resolve_name(f"evalgate.targets.{TARGET_TYPES[name]}")


def _function_name(name: str) -> str:
    if not re.fullmatch(r"([\w.]+|[^:]+\.py):[\w.]+", name):
        raise ValueError(f"`{name}` should be `module:function`, such as `app.bot:answer`.")
    return name


def _variable_name(name: str) -> str:
    # The value is not echoed: it may be the key itself, pasted by mistake.
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("this takes the name of an environment variable, not its value.")
    return name


def path_in_workspace(written: str) -> str:
    """Return the path in its plain form, or raise ValueError if it leaves a trial's workspace."""
    path = posixpath.normpath(written.strip().replace("\\", "/"))
    if path.startswith("/") or path.split("/")[0] in ("..", "~", ".git") or "\0" in path:
        raise ValueError(
            f"`{written:.200}` is outside the workspace. Write a path within it, as `src/app.py`."
        )
    return path


FunctionName = Annotated[str, AfterValidator(_function_name)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Argv = Annotated[list[str], Field(min_length=1)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class Price(Settings):
    """Dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(0, ge=0)
    cached_input: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


class TargetSettings(Settings):
    """The keys of one type of target, and what can be known of it without opening it."""

    # False where `files` are all that it takes from the project.
    runs_code: ClassVar[bool] = True

    type: str
    price: Price | None = None

    @property
    def runs_project_code(self) -> bool:
        """Whether the code that it runs may be the project's own, or may read any file there."""
        return self.runs_code

    @property
    def reports_tools(self) -> bool:
        """Whether its replies can hold tool calls."""
        return True

    @property
    def workspace_paths(self) -> dict[str, str] | None:
        """What is copied from the project into each trial's workspace, and where to.

        None if trials have no workspace, and run in the project's folder.
        """
        return None

    @property
    def has_control(self) -> bool:
        """Whether the base runs as a control when the suite does not say."""
        return True

    def as_control(self) -> Self:
        """These settings, for the base's side of a check."""
        return self

    def outside_address(self) -> str | None:
        """The service that it calls whichever commit is being run, if any."""
        return None

    def files(self) -> list[str]:
        """Paths that these settings may refer to. Not all of them need exist."""
        return []

    def interpreter(self) -> str | None:
        """The Python that it names, which then serves the suite's Python checks too."""
        return None


def _settings_class(name: str) -> Any:
    # A model's settings are here, which saves importing its client only to read them.
    return ModelSettings if name in ("openai", "anthropic") else target_class(name).settings_class


ANY_TARGET = ByType(TARGET_TYPES, _settings_class)


class ModelSettings(TargetSettings):
    """A model target, or a judge."""

    runs_code = False
    or_from_a_file = ("system", "prompt")

    type: Literal["openai", "anthropic"]
    model: str = Field(min_length=1)
    api: Literal["chat", "responses"] = "chat"
    base_url: str | None = None
    api_key_env: VariableName | None = None
    headers: dict[str, str] = {}
    system: str | None = None
    system_file: str | None = None
    prompt: str | None = None
    prompt_file: str | None = None
    # The language of both prompts. Unset, a file's ending decides.
    template: Literal["jinja", "plain"] | None = None
    params: dict[str, Any] = {}
    tools_file: str | None = None
    tool_results: dict[str, Any] = {}
    max_steps: int = Field(10, ge=1, le=1000, strict=True)

    def files(self) -> list[str]:
        return [name for name in (self.system_file, self.prompt_file, self.tools_file) if name]

    @model_validator(mode="before")
    @classmethod
    def _sampling_is_in_params(cls, table: Any) -> Any:
        for key in ("temperature", "max_tokens", "top_p", "seed"):
            if isinstance(table, dict) and key in table:
                raise ValueError(f"unknown key `{key}`. Write `params = {{ {key} = … }}`.")
        return table

    @model_validator(mode="after")
    def _suits_the_api(self) -> Self:
        if self.api == "responses" and self.type != "openai":
            raise ValueError('`api = "responses"` is for the type `openai`. Remove it.')
        if self.params.get("stream"):
            raise ValueError("replies are read whole. Remove `stream` from `params`.")
        return self


class Embeddings(Settings):
    price: Price | None = None
    type: Literal["openai", "local"]
    model: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: VariableName | None = None
    headers: dict[str, str] = {}
