"""The result goes to stdout, and progress, warnings and errors go to stderr."""

import contextlib
import functools
import os
import sys
import time
from typing import Any

from evalgate.errors import InconclusiveError
from evalgate.progress import Progress
from evalgate.prose import counted
from evalgate.redaction import redact
from evalgate.reports.escaping import inert

_SECONDS_BETWEEN_LINES = 15


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        print(inert(redact(message)), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def fail(message: str) -> None:
    say(f"error: {message}")


def warn_of_the_log() -> None:
    """What the lower layers log becomes a warning, each one once."""
    import logging

    once = functools.cache(warn)

    class Warnings(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            once(record.getMessage())

    logging.getLogger("evalgate").handlers = [Warnings(logging.WARNING)]


def show(text: str) -> None:
    """`text` is already safe for a terminal."""
    if sys.stdout is None:
        return
    try:
        sys.stdout.buffer.write(text.encode(errors="replace"))
        sys.stdout.buffer.write(b"" if text.endswith("\n") else b"\n")
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # A reader such as `head` has seen enough. The exit code must still be the verdict.
        settle_streams()
    except OSError as error:
        raise InconclusiveError(
            f"Cannot write to standard output: {error.strerror}. Send it somewhere else."
        ) from None


def settle_streams() -> None:
    """Drops what cannot be written. Python would try again at exit, and then exit with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def wants_color() -> bool:
    terminal = sys.stdout is not None and sys.stdout.isatty()
    return terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


class _Lines(Progress):
    def begin(self, label: str, total: int | None) -> None:
        self._label, self._total, self._done = label, total, 0
        self._last_line = time.monotonic()
        if total:
            say(f"{label}: {counted(total, 'trial')} to run")

    def advance(self) -> None:
        self._done += 1
        if time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            of_total = f" of {self._total:,}" if self._total else ""
            say(f"{self._label}: {self._done:,}{of_total} trials done")

    def waiting(self, message: str) -> None:
        say(message)

    def warn(self, message: str) -> None:
        warn(message)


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
    """Gives a bar on a terminal, and sparse plain lines anywhere else."""
    return _Bar() if sys.stderr.isatty() else _Lines()
