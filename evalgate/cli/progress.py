"""A bar on a terminal, and sparse plain lines anywhere else."""

import sys
import time
from typing import Any

from evalgate.cli import output
from evalgate.progress import Progress
from evalgate.prose import counted

_SECONDS_BETWEEN_LINES = 15


class _Lines(Progress):
    def begin(self, label: str, total: int | None) -> None:
        self._label, self._total, self._done = label, total, 0
        self._last_line = time.monotonic()
        if total:
            output.say(f"{label}: {counted(total, 'trial')} to run")

    def advance(self) -> None:
        self._done += 1
        if time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            of_total = f" of {self._total:,}" if self._total else ""
            output.say(f"{self._label}: {self._done:,}{of_total} trials done")

    def waiting(self, message: str) -> None:
        output.say(message)

    def warn(self, message: str) -> None:
        output.warn(message)


class _Bar(_Lines):
    _bar: Any = None

    def begin(self, label: str, total: int | None) -> None:
        from tqdm import tqdm

        self._bar = tqdm(desc=label, total=total, unit=" trials", leave=False, dynamic_ncols=True)

    def advance(self) -> None:
        self._bar.update()

    def end(self) -> None:
        if self._bar is not None:
            self._bar.close()


def progress() -> Progress:
    return _Bar() if sys.stderr.isatty() else _Lines()
