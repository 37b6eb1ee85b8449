"""A suite's environment in a temporary checkout: what is carried, `setup`, and the guard."""

import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from evalgate.config.environments import EnvironmentSettings
from evalgate.config.suites import Suite
from evalgate.environments.checkouts import Checkout
from evalgate.environments.environment import Environment
from evalgate.environments.processes import LoggedProcess, how_it_ended
from evalgate.errors import FatalFault, UsageError
from evalgate.prose import listed

_GUARD = Path(__file__).with_name("guard")
# These name places in the user's tree that no application needs a copy of.
_NOT_FOR_A_CHECKOUT = ("OLDPWD", "EVALGATE_ANSWERS")
_MAKE_LAYER = Path(__file__).with_name("child") / "layer.py"
# Installers follow these to the user's own environment.
_INSTALL_PLACES = (
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CONDA_DEFAULT_ENV",
    "UV_PROJECT_ENVIRONMENT",
    "UV_SYSTEM_PYTHON",
    "PIP_PREFIX",
    "PIP_PYTHON",
    "PIP_TARGET",
    "PIP_USER",
)


class CheckoutEnvironment(Environment):
    def __init__(self, checkout: Checkout, prefix: str, suite: Suite) -> None:
        """`prefix` is the configuration's folder, within the repository at this commit."""
        super().__init__(checkout.root / prefix, suite)
        self.home = checkout.repository.root / prefix
        self._checkout = checkout
        self._suite = suite
        self._setup = _Setup(suite, self.folder, checkout.scratch) if suite.setup else None
        self.has_own_dependencies = self._setup is not None

    def make_ready(self) -> None:
        suite = self._suite
        self._checkout.once(("carry", suite.carry, suite.setup is None), self._carry)
        if suite.setup:
            self._checkout.once(("setup", *suite.setup), self._set_up)

    def variables(self) -> dict[str, str]:
        variables = super().variables()
        return self._setup.variables_after(variables) if self._setup else variables

    def why_not_independent(self) -> str | None:
        target, root = self._suite.target, self._checkout.root
        # What code reads is in the guard's log. A prompt is read by evalgate itself.
        prompts = [] if target.runs_code else target.files()
        linked = [name for name in prompts if root not in (self.folder / name).resolve().parents]
        strays = linked + self._checkout.strays()
        return f"read {listed(strays, 2)} from outside its checkout" if strays else None

    def _carry(self) -> None:
        named = self._named_in_carry()
        for path in named:
            if not path.is_relative_to(self._checkout.repository.root):
                raise UsageError(
                    f"`carry` names {path}, which is outside the repository. Take it out, and "
                    "let the application find it by an absolute path."
                )
        self._checkout.carrier.carry(named, node_modules=self._setup is None)

    def _set_up(self) -> None:
        assert self._setup and self._suite.setup
        variables = self._setup.begin(self._users_python(), self._variables())
        self._setup.run(self._program(self._suite.setup, "setup", variables), variables)

    def _users_python(self) -> str:
        """The one whose packages the application has in the user's own tree."""
        named = self._named_python(self._suite.target.interpreter() or self._suite.python)
        for name in filter(None, [named, ".venv/bin/python", "python", "python3"]):
            if found := shutil.which(self.home / Path(name).expanduser() if "/" in name else name):
                return str(found)
        return sys.executable

    def _variables(self) -> dict[str, str]:
        return dict(self._redirected_variables)

    @cached_property
    def _redirected_variables(self) -> dict[str, str]:
        variables = {
            name: value if name == "HOME" else self._redirected(value)
            for name, value in super()._variables().items()
            if name not in _NOT_FOR_A_CHECKOUT
        }
        if "UV_PROJECT_ENVIRONMENT" in variables and not self._setup:
            # `uv run` would install this commit's packages over the user's own.
            variables["UV_NO_SYNC"] = "1"
        return variables | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(_GUARD), variables.get("PYTHONPATH")])),
            "EVALGATE_CHECKOUT": str(self._checkout.root),
        }

    def _redirected(self, text: str) -> str:
        variables = self.own_variables | {"PWD": str(self.folder)}
        return self._checkout.carrier.redirected(text, self.folder, variables)

    def _pythons(self) -> list[str]:
        installed = self._setup.virtual_environment() if self._setup else None
        return [str(installed / "bin/python")] if installed else super()._pythons()

    def _python_at(self, name: str, variables: dict[str, str]) -> str:
        """What `setup` installed was laid over the named one, which has the change's packages."""
        found = super()._python_at(name, variables)
        installed = self._setup.virtual_environment() if self._setup else None
        is_own = Path(found).is_relative_to(self._checkout.scratch)
        return str(installed / "bin/python") if installed and not is_own else found

    def _program(self, argv: Sequence[str], key: str, variables: dict[str, str]) -> list[str]:
        return super()._program([argv[0], *map(self._redirected, argv[1:])], key, variables)

    def _find(self, name: str, variables: dict[str, str]) -> str | None:
        users = self.home / name
        if "/" not in name or not (users.parent.parent / "pyvenv.cfg").exists():
            return super()._find(self._redirected(name), variables)
        # A virtual environment is never part of a commit: `setup` makes one, or the user's serves.
        places = [users]
        if self._setup:
            real, root = self._checkout.repository.root, self._checkout.root
            own = root / users.relative_to(real) if users.is_relative_to(real) else users
            places[:0] = [own, self._setup.layer / "bin" / users.name]
        return next(filter(shutil.which, map(str, places)), None)

    def _file(self, name: str) -> Path:
        """The commit's own if it has one, or else the user's."""
        own = super()._file(name)
        return own if own.exists() else self.home / Path(name).expanduser()


class _Setup:
    """A suite's `setup`, run so that it can install nothing into the user's own environment."""

    def __init__(self, settings: EnvironmentSettings, folder: Path, scratch: Path) -> None:
        self._seconds = settings.setup_timeout
        self._folder = folder
        # The virtual environment that is active while it runs. See child/layer.py.
        self.layer = (
            scratch / f"venv-{hashlib.sha256(ascii(settings.setup).encode()).hexdigest()[:8]}"
        )

    def begin(self, python: str, variables: dict[str, str]) -> dict[str, str]:
        """Lays a virtual environment over `python`, and gives the variables that activate it."""
        self.run([python, str(_MAKE_LAYER), str(self.layer)], variables)
        return _activated(self.layer, variables)

    def run(self, argv: Sequence[str], variables: dict[str, str]) -> None:
        try:
            process = LoggedProcess(argv, self._folder, variables)
        except FatalFault as fault:
            raise UsageError(f"`setup` failed. {fault}") from None
        with process:
            code = process.exit_code(wait=self._seconds)
            if code != 0:
                late = f"did not finish within its `setup_timeout` of {self._seconds:g} s"
                what = late if code is None else how_it_ended(code)
                raise UsageError(f"`setup` {what}. {process.end_of_log()}")

    def virtual_environment(self) -> Path | None:
        """The one that it made or installed into, if any."""
        if (self._folder / ".venv/bin/python").exists():
            return self._folder / ".venv"
        return self.layer if any(self.layer.glob("lib/*/site-packages/*.dist-info")) else None

    def variables_after(self, variables: dict[str, str]) -> dict[str, str]:
        installed = self.virtual_environment()
        return _activated(installed, variables) if installed else variables


def _activated(folder: Path, variables: dict[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in variables.items() if name not in _INSTALL_PLACES}
    path = os.pathsep.join([str(folder / "bin"), variables.get("PATH", os.defpath)])
    return kept | {"VIRTUAL_ENV": str(folder), "PATH": path}
