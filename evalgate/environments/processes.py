"""Child processes, which cannot outlive the work that they were started for, or flood it."""

import contextlib
import os
import re
import selectors
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from evalgate.deadlines import Deadline
from evalgate.environments import janitor
from evalgate.environments.model_calls import Router
from evalgate.errors import FatalFault, UserCodeCrash
from evalgate.records.trials import MAX_REPLY_BYTES
from evalgate.redaction import redact

_STDERR_KEPT = 8192
_READ_BYTES = 32_768
_SHOWN_LINES, _SHOWN_CHARACTERS = 12, 900
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_RULE = re.compile(r"[=!_⎯]{5,}")
# Frames and underlining, which would crowd out the error that they belong to.
_STACK_NOISE = re.compile(r"\s+at .*|[\s^~]*")


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str
    stderr: str


def start(
    argv: Sequence[str], folder: Path, variables: Mapping[str, str], **pipes: Any
) -> "subprocess.Popen[bytes]":
    """In a session of its own, so that its children can be ended with it."""
    try:
        process = subprocess.Popen(
            argv,
            cwd=folder,
            env=variables,
            start_new_session=True,
            **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **pipes},
        )
    except OSError as error:
        raise FatalFault(f"Cannot start {argv[0]}: {error.strerror}.") from None
    janitor.watch(process.pid)
    return process


def kill(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def finish(process: "subprocess.Popen[bytes]") -> int:
    janitor.clean(process.pid)
    for pipe in (process.stdin, process.stdout, process.stderr):
        with contextlib.suppress(OSError):
            if pipe:
                pipe.close()
    return process.wait()


def how_it_ended(code: int) -> str:
    return f"exited with {code}" if code >= 0 else f"was killed by signal {-code}"


def run_program(
    argv: Sequence[str],
    stdin: str,
    seconds: float,
    folder: Path,
    variables: Mapping[str, str],
    router: Router,
) -> Finished:
    """Raises UserCodeCrash if it hangs or floods."""
    with router.routed(variables, folder) as route:
        process = start(argv, folder, route.variables, stderr=subprocess.PIPE, bufsize=0)
        try:
            with Deadline(seconds, lambda: kill(process)) as deadline:
                stdout, stderr = _communicate(process, stdin.encode(errors="replace"))
                process.wait()
        finally:
            code = finish(process)
    if deadline.expired:
        raise UserCodeCrash(f"The command did not finish within {seconds:.3g} s.")
    return Finished(code, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def _communicate(process: "subprocess.Popen[bytes]", unsent: bytes) -> tuple[bytearray, bytearray]:
    """Unlike Popen.communicate: bounded, and not held up by a child left in the background."""
    assert process.stdin and process.stdout and process.stderr
    stdout, stderr = bytearray(), bytearray()
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.PollSelector() as pipes:
        pipes.register(process.stdin, selectors.EVENT_WRITE)
        pipes.register(process.stdout, selectors.EVENT_READ, stdout)
        pipes.register(process.stderr, selectors.EVENT_READ, stderr)
        while pipes.get_map():
            exited = process.poll() is not None
            ready = pipes.select(0 if exited else 0.1)
            if exited and not ready:
                break
            for pipe, _ in ready:
                if pipe.data is None:
                    if not (unsent := _send(process.stdin, unsent)):
                        pipes.unregister(pipe.fileobj)
                        process.stdin.close()
                elif chunk := os.read(pipe.fd, 1 << 16):
                    pipe.data.extend(chunk)
                else:
                    pipes.unregister(pipe.fileobj)
            del stderr[:-_STDERR_KEPT]
            if len(stdout) > MAX_REPLY_BYTES:
                raise UserCodeCrash(
                    f"The command printed more than the limit of {MAX_REPLY_BYTES >> 20} MB."
                )
    return stdout, stderr


def _send(pipe: IO[bytes], unsent: bytes) -> bytes:
    try:
        return unsent[os.write(pipe.fileno(), unsent) :]
    except BrokenPipeError:
        return b""


class LoggedProcess:
    """A program whose output matters only when it fails, such as a build or a service."""

    def __init__(self, argv: Sequence[str], folder: Path, variables: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in close()
        self._process = start(
            argv,
            folder,
            {**variables, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def exit_code(self, wait: float = 0) -> int | None:
        """None while it runs."""
        try:
            return self._process.wait(wait)
        except subprocess.TimeoutExpired:
            return None

    def wait(self, seconds: float) -> int | None:
        """Its exit code, or None if it had to be killed: when time was up, or on an interrupt."""
        with Deadline(seconds, lambda: kill(self._process)) as deadline:
            code = self._process.wait()
        return None if deadline.expired else code

    def end_of_log(self) -> str:
        """A sentence on one line, so that it can stand in any note or reason."""
        descriptor = self._log.fileno()
        offset = max(0, os.fstat(descriptor).st_size - _READ_BYTES)
        text = redact(os.pread(descriptor, _READ_BYTES, offset).decode(errors="replace"))
        lines = _RULE.sub("", _COLOUR.sub("", text)).splitlines()
        lines = [line.strip() for line in lines if not _STACK_NOISE.fullmatch(line)]
        shown = " | ".join(lines[-_SHOWN_LINES:])[-_SHOWN_CHARACTERS:]
        return f"Its log ends: {shown}" if shown else "It printed nothing."

    def close(self) -> None:
        """Ends it, with all that it started."""
        groups = {self._process.pid, *janitor.groups_printing_to(self._log.fileno())}
        janitor.stop(groups, reap=self._process.poll)
        finish(self._process)
        self._log.close()
