"""Where one side of a suite runs. This is the user's own tree; `in_checkout` has the other kind."""

import glob
import os
import shutil
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from evalgate.config.environments import EnvironmentSettings
from evalgate.environments.env_files import read_env_files
from evalgate.errors import UsageError

if TYPE_CHECKING:
    from evalgate.environments.workers import WorkerPool

# They are for posting and fetching. The code under test has no business with them.
_OUR_TOKENS = ("GITHUB_TOKEN", "EVALGATE_GIT_TOKEN")


class Environment:
    """Creating one costs nothing. It is made ready when a process is to run in it."""

    # Its packages were installed from its own commit, and are not the user's.
    has_own_dependencies = False

    def __init__(self, folder: Path, settings: EnvironmentSettings | None = None) -> None:
        # The configuration's folder.
        self.folder = folder
        # The same folder in the user's own tree.
        self.home = folder
        self.settings = settings or EnvironmentSettings()

    @cached_property
    def own_variables(self) -> dict[str, str]:
        """For evalgate's own use, such as a model's key: the real environment over `env_file`."""
        return read_env_files(map(self._file, self.settings.env_file)) | os.environ

    def missing_env_files(self) -> list[str]:
        return [name for name in self.settings.env_file if not self._file(name).exists()]

    def make_ready(self) -> None:
        """The user's tree is ready, unless it lacks what `carry` says that the suite needs."""
        self._named_in_carry()

    def variables(self) -> dict[str, str]:
        """Return the variables for the processes that run here."""
        self.make_ready()
        return dict(self._variables)

    def workers(self, python: str | None, shared: int = 0) -> "WorkerPool":
        from evalgate.environments.workers import WorkerPool

        variables = self.variables()
        return WorkerPool([*dict.fromkeys(self._pythons(python))], self.folder, variables, shared)

    def python_with(self, program: str, python: str | None) -> str:
        """Find the named Python, or else one with `program`: the project's before our own."""
        on_path = self._find(program, self.variables())
        first, *others = self._pythons(python)
        if self._named_python(python):
            return first
        pythons = [*others, first, *([str(Path(on_path).with_name("python3"))] if on_path else [])]
        having = (each for each in pythons if Path(each).with_name(program).exists())
        return next(filter(shutil.which, having), first)

    def program(self, argv: Sequence[str], key: str = "argv") -> list[str]:
        """Return `argv` as it must be run here. `key` is the setting that it comes from."""
        return self._program(argv, key, self.variables())

    def why_not_independent(self) -> str | None:
        """Say what it has taken from another commit than its own. Ask after its trials."""
        return None

    @property
    def _variables(self) -> dict[str, str]:
        kept = {name: text for name, text in self.own_variables.items() if name not in _OUR_TOKENS}
        # Bytecode files would make the user's tree dirty.
        return kept | {"PYTHONDONTWRITEBYTECODE": "1", "PWD": str(self.folder)}

    def _named_python(self, python: str | None) -> str | None:
        return python or self.own_variables.get("EVALGATE_PYTHON")

    def _pythons(self, python: str | None) -> list[str]:
        """List the named Python, or else those to try in turn."""
        if name := self._named_python(python):
            # Unlike pathlib, this keeps a leading "./".
            if found := self._find(os.path.expanduser(name), self.variables()):  # noqa: PTH111
                return [found]
            raise UsageError(
                f"There is no Python at `{name}`. Create that environment, or correct `python`."
            )
        activated = map(self.own_variables.get, ("VIRTUAL_ENV", "CONDA_PREFIX"))
        virtual = [self.home / ".venv", *filter(None, activated)]
        # The Action installs evalgate apart from the job's packages.
        first = self.own_variables.get("EVALGATE_JOB_PYTHON") or sys.executable
        # The first may be there twice, and `python_with` needs its place among the others.
        return [first, *filter(shutil.which, (f"{each}/bin/python" for each in virtual))]

    def _program(self, argv: Sequence[str], key: str, variables: dict[str, str]) -> list[str]:
        if found := self._find(argv[0], variables):
            return [found, *argv[1:]]
        raise UsageError(
            f"`{argv[0]}` is not a program that can be run. `{key}` is a list of words, not a "
            "shell line; check its first word, and that the file is executable."
        )

    def _find(self, name: str, variables: dict[str, str]) -> str | None:
        if "/" in name:
            return shutil.which(self.folder / name) and str(self.folder / name)
        # A git hook or an editor has activated nothing.
        project = [str(self.home / ".venv/bin"), str(self.folder / "node_modules/.bin")]
        return shutil.which(
            name, path=os.pathsep.join([variables.get("PATH", os.defpath), *project])
        )

    def _file(self, name: str) -> Path:
        return self.folder / Path(name).expanduser()

    def _named_in_carry(self) -> list[Path]:
        paths: list[Path] = []
        for pattern in self.settings.carry:
            found = [pattern] if (self.home / pattern).exists() else []
            found = found or glob.glob(pattern, root_dir=self.home, recursive=True)  # noqa: PTH207
            if not found:
                raise UsageError(
                    f"`carry` names `{pattern}`, which is not in {self.home}. Build it first, or "
                    "correct `carry`."
                )
            paths += [Path(os.path.normpath(self.home / each)) for each in found]
        return paths
