"""Ends child processes and removes temporary folders even if evalgate itself is killed.

This file also runs as a small process of its own. It reads what to clean up from a pipe, and
acts when the pipe closes, which the kernel does however evalgate ends.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

_GRACE_SECONDS = 3
_PROC = Path("/proc")
_lock = threading.Lock()

# A process group, a folder, or a copy of a user's file with the place to put it back in.
Leftover = int | str | tuple[str, str]


def watch(leftover: Leftover) -> None:
    _tell("watch", leftover)


def clean(leftover: Leftover) -> None:
    _remove(leftover)
    _tell("forget", leftover)


def stop(groups: set[int], reap: Callable[[], object] = lambda: None) -> None:
    """End process groups, and the groups that their members started.

    They are asked first, because `docker run` and its like must pass the signal on.
    """
    family = _with_descendants(groups)
    try:
        send_signal(family, signal.SIGTERM)
        give_up = time.monotonic() + _GRACE_SECONDS
        while _any_alive(family) and time.monotonic() < give_up:
            time.sleep(0.02)
            reap()
    finally:
        send_signal(family, signal.SIGKILL)


def send_signal(groups: Iterable[int], number: int) -> bool:
    """Return whether it reached any of these process groups."""
    reached = False
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
            reached = True
    return reached


def groups_where(test: Callable[[Path], bool]) -> set[int]:
    """Find processes by their folder in /proc, even those that have left their parent's group."""
    groups = set()
    for process in _processes():
        with contextlib.suppress(OSError):
            if test(process):
                groups.add(os.getpgid(int(process.name)))
    return groups


def home_in(folder: str) -> str:
    """The processes that have this as their HOME are ended when `folder` is removed."""
    return f"{folder}/home"


def remove_folder(folder: str) -> None:
    # An agent starts each shell command in a new session, which may outlive the agent.
    if Path(home_in(folder)).exists():
        setting = os.fsencode(f"\0HOME={home_in(folder)}\0")
        at_home = groups_where(lambda each: setting in b"\0" + (each / "environ").read_bytes())
        send_signal(at_home, signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)
    if Path(folder).exists():
        # Builds and caches leave read-only folders. chmod -R follows no link.
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True)
        shutil.rmtree(folder, ignore_errors=True)


def _processes() -> list[Path]:
    return [each for each in _PROC.iterdir() if each.name.isdecimal()] if _PROC.is_dir() else []


def _living() -> list[tuple[int, int, int]]:
    """List each process, with its parent and its group. Empty where there is no /proc."""
    found = []
    for process in _processes():
        with contextlib.suppress(OSError, ValueError):
            state, parent, group = (process / "stat").read_bytes().rpartition(b")")[2].split()[:3]
            if state != b"Z":
                found.append((int(process.name), int(parent), int(group)))
    return found


def _with_descendants(groups: set[int]) -> set[int]:
    living = _living()
    members = {process for process, _, group in living if group in groups}
    started = {group for _, parent, group in living if parent in members}
    return groups if started <= groups else _with_descendants(groups | started)


def _any_alive(groups: set[int]) -> bool:
    # A signal reaches the dead too, for as long as nothing reaps them, as in many containers.
    living = _living()
    return any(group in groups for *_, group in living) if living else send_signal(groups, 0)


@cache
def _janitor() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        cwd="/",
        start_new_session=True,
    )


def _tell(verb: str, leftover: Leftover) -> None:
    with _lock, contextlib.suppress(BrokenPipeError):
        pipe = _janitor().stdin
        assert pipe
        pipe.write(json.dumps([verb, leftover]).encode() + b"\n")


def _remove(leftover: Leftover) -> None:
    if isinstance(leftover, int):
        send_signal([leftover], signal.SIGKILL)
    elif isinstance(leftover, str):
        remove_folder(leftover)
    else:
        copy, place = map(Path, leftover)
        if not place.exists() or place.lstat().st_mtime_ns != copy.lstat().st_mtime_ns:
            place.unlink(missing_ok=True)
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(copy, place, follow_symlinks=False)


def _serve() -> None:
    leftovers: set[Leftover] = set()
    for verb, leftover in map(json.loads, sys.stdin):
        leftover = tuple(leftover) if isinstance(leftover, list) else leftover
        (leftovers.add if verb == "watch" else leftovers.discard)(leftover)
    # Processes first, or they could write into a folder that was just removed.
    if groups := {each for each in leftovers if isinstance(each, int)}:
        stop(groups)
    # A folder may hold the copies, so they come before it.
    for other in sorted(leftovers - groups, key=lambda each: isinstance(each, str)):
        _remove(other)


if __name__ == "__main__":
    _serve()
