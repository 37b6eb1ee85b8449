"""Runs the real command in a fork of a process that has done its imports, the bulk of its cost."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

EVALGATE = str(Path(sys.executable).with_name("evalgate"))
# Python or a library reads these as it starts, so a fork cannot be given other values.
_READ_AT_START = ("PYTHON", "PYDANTIC", "PATH", "LANG", "LC_", "LD_", "TZ")


def _read_at_start(variables):
    names = variables.keys() - {"PYTHONDONTWRITEBYTECODE"}
    return {name: variables[name] for name in names if name.startswith(_READ_AT_START)}


_USUAL = _read_at_start(os.environ)
# macOS's system libraries are not safe in a fork.
_ENABLED = sys.platform == "linux" and not os.environ.get("EVALGATE_TESTS_NO_FORK")
_FOR_THE_SERVER = {"EVALGATE_TESTS_LAZY_MODELS": os.environ.get("EVALGATE_TESTS_LAZY_MODELS", "")}
_idle = deque()


class _Server:
    def __init__(self):
        self.channel, theirs = socket.socketpair()
        self.requests = Connection(os.dup(self.channel.fileno()))
        program = Path(__file__).with_name("fork_server.py")
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, program, EVALGATE, str(theirs.fileno())],
                cwd="/",
                env=_USUAL | _FOR_THE_SERVER,
                pass_fds=[theirs.fileno()],
                # Python sets up its streams for the kind of file that it finds at the start.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )

    def run(self, args, folder, variables, seconds):
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        socket.send_fds(self.channel, [b"."], writers)
        for writer in writers:
            os.close(writer)
        self.requests.send(([EVALGATE, *args], str(folder.absolute()), dict(variables)))
        pid = self.requests.recv()
        with ThreadPoolExecutor() as threads:
            printed = threads.map(_read, readers, timeout=seconds)
            try:
                stdout, stderr = printed
                return self.requests.recv(), stdout, stderr
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                raise

    def stop(self):
        """Gives what it printed."""
        self.requests.close()
        self.channel.close()
        return self.process.communicate()[1].decode()


def _read(descriptor):
    with os.fdopen(descriptor, encoding="utf-8") as pipe:
        return pipe.read()


def can_run(variables):
    return _ENABLED and _read_at_start(variables) == _USUAL


def run(args, folder, variables, seconds):
    """Gives the exit code, stdout and stderr. Commands that run at once get a server each."""
    try:
        server = _idle.pop()
    except IndexError:
        server = _Server()
    try:
        finished = server.run(args, folder, variables, seconds)
    except BaseException as error:
        error.add_note(server.stop())
        raise
    _idle.append(server)
    return finished


def stop_servers():
    while _idle:
        _idle.pop().stop()
