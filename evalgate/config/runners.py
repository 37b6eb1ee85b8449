"""The types of runner: other programs that hold a suite's cases, run them and grade them."""

import posixpath
import re
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from evalgate.config.environments import Names
from evalgate.config.targets import Argv, TargetSettings
from evalgate.config.validation import ByType, Settings

# One launch runs a whole suite, with its own retries.
LAUNCH_DEFAULTS = {"timeout": 1800, "retries": 1}
# The endings of JavaScript and TypeScript files.
NODE_ENDINGS = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
# The names of the files in which pytest looks for tests, unless it is told otherwise.
PYTEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
# The same for vitest and jest, with the name that evals often have.
NODE_TEST_FILE = re.compile(r"(.*\.(test|spec|eval)|(.*/)?__tests__/.*)\.[cm]?[jt]sx?")


class RunnerSettings(TargetSettings):
    """The keys of one type of runner."""

    # Whether it can list its cases without running them.
    lists_cases: ClassVar[bool] = False

    def is_test_file(self, path: str) -> bool:
        """Whether the runner looks for tests in a file of this name, without being told to."""
        return False

    def is_setup_file(self, path: str) -> bool:
        """Whether it runs a file of this name before the tests, without being told to."""
        return False


class ResultFields(Settings):
    """What a script's own results call each key of a row. An empty name means that it has none."""

    # The path to the list of rows, where `*` stands for each item of a list or an object.
    rows: str | None = None
    # Several fields are joined into one id.
    id: Names | None = None
    status: str | None = None
    input: str | None = None
    expected: str | None = None
    parameters: str | None = None
    output: str | None = None
    reason: str | None = None
    exception: str | None = None
    tags: str | None = None
    scores: str | None = None
    usage: str | None = None
    judge_usage: str | None = None
    latency: str | None = None


class CommandRunnerSettings(RunnerSettings):
    type: Literal["command"]
    argv: Argv
    # The file, or a glob, that the program writes of its own accord.
    results: str | None = Field(None, min_length=1)
    fields: ResultFields | None = None
    # The lowest score that passes, where a row's outcome is a number.
    threshold: float | None = None

    def files(self) -> list[str]:
        return _paths_among(self.argv)


class PytestSettings(RunnerSettings):
    lists_cases: ClassVar[bool] = True

    type: Literal["pytest"]
    args: list[str] = []

    def files(self) -> list[str]:
        return _paths_among([word.partition("::")[0] for word in self.args])

    def is_test_file(self, path: str) -> bool:
        return bool(PYTEST_FILE.fullmatch(posixpath.basename(path)))

    def is_setup_file(self, path: str) -> bool:
        return posixpath.basename(path) == "conftest.py"


class NodeTestSettings(RunnerSettings):
    lists_cases: ClassVar[bool] = True

    type: Literal["vitest", "jest"]
    args: list[str] = []

    def files(self) -> list[str]:
        return _paths_among([word.removeprefix("--config=") for word in self.args])

    def is_test_file(self, path: str) -> bool:
        return bool(NODE_TEST_FILE.fullmatch(path))

    def is_setup_file(self, path: str) -> bool:
        return posixpath.basename(path).startswith((f"{self.type}.", "vite.config."))


class PromptfooSettings(RunnerSettings):
    type: Literal["promptfoo"]
    config: str = Field("promptfooconfig.yaml", min_length=1)
    args: list[str] = []

    def files(self) -> list[str]:
        return _paths_among([self.config, *self.args])


_Runners = CommandRunnerSettings | PytestSettings | NodeTestSettings | PromptfooSettings
AnyRunner = Annotated[_Runners, ByType.among(_Runners)]


def _paths_among(words: list[str]) -> list[str]:
    return [word for word in words if not word.startswith(("/", "-"))]
