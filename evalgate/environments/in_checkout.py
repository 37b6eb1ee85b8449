"""A suite's environment in a temporary checkout: what is carried, `setup`, and the guard."""

import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from evalgate.config.suites import Suite
from evalgate.environments.carrying import Carrier
from evalgate.environments.checkouts import Checkout
from evalgate.environments.environment import Environment
from evalgate.environments.processes import LoggedProcess, how_it_ended
from evalgate.errors import FatalFault, UsageError
from evalgate.prose import listed

_GUARD = Path(__file__).with_name("guard")
_MAKE_LAYER = Path(__file__).with_name("child") / "layer.py"
# These name places in the user's tree that no application needs a copy of.
_NOT_FOR_A_CHECKOUT = ("OLDPWD", "EVALGATE_ANSWERS")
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
        self.has_own_dependencies = suite.setup is not None
        self._checkout, self._suite = checkout, suite
        self._carrier = checkout.once("carrier", lambda: Carrier(checkout))
        # The virtual environment that is active while `setup` runs. See child/layer.py.
        name = hashlib.sha256(ascii(suite.setup).encode()).hexdigest()[:8]
        self._layer = checkout.scratch / f"venv-{name}"

    def make_ready(self) -> None:
        suite = self._suite
        self._checkout.once(("carry", suite.carry, suite.setup is None), self._carry)
        if setup := suite.setup:
            self._checkout.once(("setup", *setup), lambda: self._set_up(setup))

    def variables(self) -> dict[str, str]:
        variables, installed = super().variables(), self._installed()
        return _activated(installed, variables) if installed else variables

    def why_not_independent(self) -> str | None:
        target, root = self._suite.target, self._checkout.root
        # What code reads is in the guard's log. A prompt is read by evalgate itself.
        prompts = [] if target.runs_code else target.files()
        linked = [name for name in prompts if root not in (self.folder / name).resolve().parents]
        strays = linked + self._carrier.strays()
        return f"read {listed(strays, 2)} from outside its checkout" if strays else None

    def _carry(self) -> None:
        self._carrier.carry(self._named_in_carry(), node_modules=self._suite.setup is None)

    def _set_up(self, setup: Sequence[str]) -> None:
        """Run `setup` in a layer over the user's Python, so that it can install nothing there."""
        self._run([self._users_python(), str(_MAKE_LAYER), str(self._layer)], self._variables)
        variables = _activated(self._layer, self._variables)
        self._run(self._program(setup, "setup", variables), variables)

    def _run(self, argv: Sequence[str], variables: dict[str, str]) -> None:
        seconds = self._suite.setup_timeout
        try:
            with LoggedProcess(argv, self.folder, variables) as process:
                if (code := process.exit_code(wait=seconds)) != 0:
                    late = f"did not finish within its `setup_timeout` of {seconds:g} s"
                    what = late if code is None else how_it_ended(code)
                    raise UsageError(f"`setup` {what}. {process.end_of_log()}")
        except FatalFault as fault:
            raise UsageError(f"`setup` failed. {fault}") from None

    def _users_python(self) -> str:
        """Find the Python whose packages the application has in the user's own tree."""
        named = self._named_python(self._suite.target.interpreter() or self._suite.python)
        for name in filter(None, [named, ".venv/bin/python", "python", "python3"]):
            if found := shutil.which(self.home / Path(name).expanduser() if "/" in name else name):
                return str(found)
        return sys.executable

    def _installed(self) -> Path | None:
        """Find the virtual environment that `setup` made or installed into, if any."""
        if self._suite.setup and (self.folder / ".venv/bin/python").exists():
            return self.folder / ".venv"
        return self._layer if any(self._layer.glob("lib/*/site-packages/*.dist-info")) else None

    @cached_property
    def _variables(self) -> dict[str, str]:
        variables = {
            name: value if name == "HOME" else self._redirected(value)
            for name, value in super()._variables.items()
            if name not in _NOT_FOR_A_CHECKOUT
        }
        if "UV_PROJECT_ENVIRONMENT" in variables and not self._suite.setup:
            # `uv run` would install this commit's packages over the user's own.
            variables["UV_NO_SYNC"] = "1"
        return variables | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(_GUARD), variables.get("PYTHONPATH")])),
            "EVALGATE_CHECKOUT": str(self._checkout.root),
        }

    def _redirected(self, text: str) -> str:
        variables = self.own_variables | {"PWD": str(self.folder)}
        return self._carrier.redirected(text, self.folder, variables)

    def _pythons(self, python: str | None) -> list[str]:
        """Any Python outside the checkout has the change's packages, so what `setup` made wins."""
        found, installed = super()._pythons(python), self._installed()
        is_own = Path(found[0]).is_relative_to(self._checkout.scratch)
        return [str(installed / "bin/python")] if installed and not is_own else found

    def _program(self, argv: Sequence[str], key: str, variables: dict[str, str]) -> list[str]:
        return super()._program([argv[0], *map(self._redirected, argv[1:])], key, variables)

    def _find(self, name: str, variables: dict[str, str]) -> str | None:
        users = self.home / name
        if "/" not in name or not (users.parent.parent / "pyvenv.cfg").exists():
            return super()._find(self._redirected(name), variables)
        # A virtual environment is never part of a commit: `setup` makes one, or the user's serves.
        real, root = self._checkout.repository.root, self._checkout.root
        own = root / users.relative_to(real) if users.is_relative_to(real) else users
        places = [own, self._layer / "bin" / users.name, users] if self._suite.setup else [users]
        return next(filter(shutil.which, map(str, places)), None)

    def _file(self, name: str) -> Path:
        """Prefer the commit's own file to the user's."""
        own = super()._file(name)
        return own if own.exists() else self.home / Path(name).expanduser()


def _activated(folder: Path, variables: dict[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in variables.items() if name not in _INSTALL_PLACES}
    path = os.pathsep.join([str(folder / "bin"), variables.get("PATH", os.defpath)])
    return kept | {"VIRTUAL_ENV": str(folder), "PATH": path}
