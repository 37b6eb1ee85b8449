"""Child processes, which cannot outlive the work that they were started for, or flood it."""

import contextlib
import os
import re
import selectors
import signal
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import Any, NamedTuple

from evalgate.deadlines import Deadline
from evalgate.environments import janitor
from evalgate.environments.model_calls import Router
from evalgate.errors import FatalFault, UserCodeCrash
from evalgate.records.trials import MAX_REPLY_BYTES
from evalgate.redaction import redact

_STDERR_KEPT = 8192
_READ_BYTES = 32_768
_SHOWN_LINES, _SHOWN_CHARACTERS = 12, 900
_COLOUR_OR_RULE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[=!_⎯]{5,}")
# Frames and underlining, which would crowd out the error that they belong to.
_STACK_NOISE = re.compile(r"\s+at .*|[\s^~]*")


class Finished(NamedTuple):
    code: int
    stdout: str
    stderr: str


class Process(Popen[bytes]):
    """A child in a session of its own, so that what it starts can be ended with it."""

    def __init__(
        self, argv: Sequence[str], folder: Path, variables: Mapping[str, str], **how: Any
    ) -> None:
        how = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "start_new_session": True} | how
        try:
            super().__init__(argv, cwd=folder, env=variables, **how)
        except OSError as error:
            raise FatalFault(f"Cannot start {argv[0]}: {error.strerror}.") from None
        janitor.watch(self.pid)

    def kill(self) -> None:
        janitor.send_signal([self.pid], signal.SIGKILL)

    def finish(self) -> int:
        """Kill what is left of its group, and return its exit code."""
        janitor.clean(self.pid)
        for pipe in filter(None, [self.stdin, self.stdout, self.stderr]):
            with contextlib.suppress(OSError):
                pipe.close()
        return self.wait()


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
    """Run a program for one trial. Raises UserCodeCrash if it hangs or floods."""
    with router.routed(variables, folder) as route:
        process = Process(argv, folder, route.variables, bufsize=0)
        try:
            with Deadline(seconds, process.kill) as deadline:
                stdout, stderr = _communicate(process, stdin.encode(errors="replace"))
                process.wait()
        finally:
            code = process.finish()
    if deadline.expired:
        raise UserCodeCrash(f"The command did not finish within {seconds:.3g} s.")
    return Finished(code, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def _communicate(process: Process, unsent: bytes) -> tuple[bytearray, bytearray]:
    """Unlike Popen.communicate, this is bounded, and waits for no child left in the background."""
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
                    if not (unsent := _send(pipe.fd, unsent)):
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


def _send(descriptor: int, unsent: bytes) -> bytes:
    try:
        return unsent[os.write(descriptor, unsent) :]
    except BrokenPipeError:
        return b""


class LoggedProcess(Process):
    """A program whose output matters only when it fails, such as a build or a service."""

    def __init__(
        self, argv: Sequence[str], folder: Path, variables: Mapping[str, str], **how: Any
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in finish()
        how = {"stdin": DEVNULL, "stdout": self._log, "stderr": self._log} | how
        super().__init__(argv, folder, {**variables, "PYTHONUNBUFFERED": "1"}, **how)

    def __exit__(self, *_: object) -> None:
        """End it, with all that it started and all that still prints to its log."""
        log = os.fstat(self._log.fileno())
        printing = janitor.groups_where(lambda each: os.path.samestat(log, (each / "fd/2").stat()))
        janitor.stop({self.pid, *printing}, reap=self.poll)
        self.finish()

    def finish(self) -> int:
        with self._log:
            return super().finish()

    def exit_code(self, wait: float = 0) -> int | None:
        """Return None if it is still running after so many seconds."""
        try:
            return self.wait(wait)
        except TimeoutExpired:
            return None

    def end_of_log(self) -> str:
        """Quote the last lines on one line, so that they can stand in any note or reason."""
        descriptor = self._log.fileno()
        offset = max(0, os.fstat(descriptor).st_size - _READ_BYTES)
        text = redact(os.pread(descriptor, _READ_BYTES, offset).decode(errors="replace"))
        lines = _COLOUR_OR_RULE.sub("", text).splitlines()
        lines = [line.strip() for line in lines if not _STACK_NOISE.fullmatch(line)]
        shown = " | ".join(lines[-_SHOWN_LINES:])[-_SHOWN_CHARACTERS:]
        return f"Its log ends: {shown}" if shown else "It printed nothing."
