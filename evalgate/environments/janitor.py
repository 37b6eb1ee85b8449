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
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

_GRACE_SECONDS = 3
_HAS_PROC = Path("/proc").is_dir()
_lock = threading.Lock()
_process: "subprocess.Popen[bytes] | None" = None


# A process group, a folder, or a copy of a user's file with the place to put it back in.
Leftover = int | str | tuple[str, str]


def watch(leftover: Leftover) -> None:
    _tell([True, leftover])


def clean(leftover: Leftover) -> None:
    _remove(leftover)
    _tell([False, leftover])


def stop(groups: Iterable[int], reap: Callable[[], object] = lambda: None) -> None:
    """Ends process groups, and the groups that their members started.

    They are asked first, because `docker run` and its like must pass the signal on.
    """
    family = _with_descendants(set(groups))
    try:
        _signal(family, signal.SIGTERM)
        give_up = time.monotonic() + _GRACE_SECONDS
        while _any_alive(family) and time.monotonic() < give_up:
            time.sleep(0.02)
            reap()
    finally:
        _signal(family, signal.SIGKILL)


def groups_printing_to(descriptor: int) -> set[int]:
    """Finds a child that has left its parent's group, even once that parent is dead."""
    file, groups = os.fstat(descriptor), set()
    for process, _, group in _living():
        with contextlib.suppress(OSError):
            if os.path.samestat(file, Path(f"/proc/{process}/fd/2").stat()):
                groups.add(group)
    return groups


def home_in(folder: str) -> str:
    """The processes that have this as their HOME are ended when `folder` is removed."""
    return f"{folder}/home"


def _groups_at_home_in(folder: str) -> set[int]:
    """An agent starts each shell command in a new session, which may outlive the agent."""
    groups: set[int] = set()
    setting = os.fsencode(f"\0HOME={home_in(folder)}\0")
    for name in os.listdir("/proc") if Path(home_in(folder)).exists() and _HAS_PROC else ():  # noqa: PTH208
        with contextlib.suppress(OSError):
            if name.isdecimal() and setting in b"\0" + Path(f"/proc/{name}/environ").read_bytes():
                groups.add(os.getpgid(int(name)))
    return groups


def _living() -> list[tuple[int, int, int]]:
    """Each process, with its parent and its group. Empty where there is no /proc."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            state, parent, group = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:3]
            if state != b"Z":
                found.append((int(entry.name), int(parent), int(group)))
    return found


def _with_descendants(groups: set[int]) -> set[int]:
    living = _living()
    group_of = {process: group for process, _, group in living}
    started: dict[int | None, set[int]] = defaultdict(set)
    for _, parent, group in living:
        started[group_of.get(parent)].add(group)
    while more := {child for group in groups for child in started[group]} - groups:
        groups |= more
    return groups


def _any_alive(groups: set[int]) -> bool:
    # A signal reaches the dead too, for as long as nothing reaps them, as in many containers.
    living = _living()
    return any(group in groups for *_, group in living) if living else _signal(groups, 0)


def _signal(groups: Iterable[int], number: int) -> bool:
    reached = False
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
            reached = True
    return reached


def _tell(message: list[object]) -> None:
    global _process
    with _lock:
        if _process is None:
            _process = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                start_new_session=True,
            )
        assert _process.stdin
        with contextlib.suppress(BrokenPipeError):
            _process.stdin.write(json.dumps(message).encode() + b"\n")


def _remove(leftover: Leftover) -> None:
    if isinstance(leftover, int):
        _signal([leftover], signal.SIGKILL)
    elif isinstance(leftover, tuple):
        _put_back(*map(Path, leftover))
    else:
        _signal(_groups_at_home_in(leftover), signal.SIGKILL)
        remove_folder(leftover)


def _put_back(copy: Path, place: Path) -> None:
    if not place.exists() or place.lstat().st_mtime_ns != copy.lstat().st_mtime_ns:
        place.unlink(missing_ok=True)
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(copy, place, follow_symlinks=False)


def remove_folder(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if Path(folder).exists():
        # Builds and caches leave read-only folders. chmod -R follows no link.
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True)
        shutil.rmtree(folder, ignore_errors=True)


def _serve() -> None:
    leftovers: set[Leftover] = set()
    for line in sys.stdin:
        watched, leftover = json.loads(line)
        leftover = tuple(leftover) if isinstance(leftover, list) else leftover
        (leftovers.add if watched else leftovers.discard)(leftover)
    # Processes first, or they could write into a folder that was just removed.
    if groups := {each for each in leftovers if isinstance(each, int)}:
        stop(groups)
    # A folder may hold the copies, so they come before it.
    for other in sorted(leftovers - groups, key=lambda each: isinstance(each, str)):
        _remove(other)


if __name__ == "__main__":
    _serve()
