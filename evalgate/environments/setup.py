"""A suite's `setup`, run in a checkout so that it can install nothing into the user's own."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from evalgate.config.environments import EnvironmentSettings
from evalgate.errors import FatalFault, UsageError
from evalgate.system.processes import LoggedProcess, how_it_ended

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


class Setup:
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
