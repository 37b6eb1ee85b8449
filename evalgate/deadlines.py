"""A total time limit for blocking work. httpx has none: a reply that trickles never times out."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Self

_TICK = 0.05
_lock = threading.Lock()
_running: set["Deadline"] = set()


class _Paused(threading.local):
    seconds = 0.0


_paused = _Paused()


def trial_clock() -> float:
    """This thread's time, less what it has spent `off_the_clock`."""
    return time.monotonic() - _paused.seconds


def set_trial_clock(moment: float) -> None:
    _paused.seconds = time.monotonic() - moment


@contextmanager
def off_the_clock() -> Iterator[None]:
    """For waits that are no part of a trial's `timeout`, such as importing the user's module."""
    stopped_at = trial_clock()
    try:
        yield
    finally:
        set_trial_clock(stopped_at)


class Deadline:
    """Calls `abort` from another thread when time is up. That must make the work return."""

    def __init__(self, seconds: float, abort: Callable[[], None]) -> None:
        self.ends = time.monotonic() + seconds
        self.abort = abort
        self.expired = False

    def __enter__(self) -> Self:
        with _lock:
            _start_the_timer()
            _running.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        with _lock:
            _running.discard(self)


def expire(before: float = float("inf")) -> None:
    """With no argument, abort all the work that is under way."""
    with _lock:
        for deadline in _running:
            if deadline.ends <= before:
                deadline.expired = True
                deadline.abort()


@cache
def _start_the_timer() -> None:
    def tick() -> None:
        while True:
            time.sleep(_TICK)
            expire(time.monotonic())

    threading.Thread(target=tick, name="deadlines", daemon=True).start()
