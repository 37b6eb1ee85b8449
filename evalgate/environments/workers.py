"""The user's Python functions, called in worker processes that may hang, crash or print.

A `WorkerPool` gives each call a process to itself. `SharedWorkers` sends many calls at once to a
fixed number of processes, for a function that is too large to load many times.
"""

import itertools
import json
import tempfile
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from evalgate.deadlines import Deadline, off_the_clock, set_trial_clock, trial_clock
from evalgate.environments.model_calls import DIRECT, Route, Router
from evalgate.environments.processes import Process, end_of, how_it_ended
from evalgate.errors import CallFault, FatalFault, TransientFault, UsageError, UserCodeCrash
from evalgate.http_errors import ErrorReply, untrusted_certificate
from evalgate.records.trials import MAX_REPLY_BYTES
from evalgate.redaction import excerpt

# A request to a worker, or its answer.
Message = dict[str, Any]

_WORKER = Path(__file__).with_name("child") / "worker.py"
# Importing a large library is slow, and is not part of any trial.
_IMPORT_SECONDS = 300
# How long a worker has to show that it still serves, once one of its calls has hung.
_GRACE_SECONDS = 5.0


class Lease(NamedTuple):
    """Calls under one lease reach one worker, until it is released."""

    case: str
    session: str


class _Worker(Process):
    def __init__(self, interpreter: str, folder: Path, route: Route) -> None:
        self.route = route
        self.loaded: set[str] = set()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in end()
        super().__init__([interpreter, str(_WORKER)], folder, route.variables, stderr=self._log)

    def ask(self, request: Message, seconds: float) -> Message:
        """Raises UserCodeCrash, after which this worker is gone."""
        with Deadline(seconds, self.kill) as deadline:
            self.send(request)
            line = self.receive()
        if line.endswith(b"\n") and not deadline.expired:
            answer: Message = json.loads(line)
            return answer
        how = self.end()
        if deadline.expired:
            raise _hung(request, seconds)
        too_much = f"returned more than the limit of {MAX_REPLY_BYTES >> 20} MB."
        raise UserCodeCrash(f"`{request['function']}` {too_much if line else how}")

    def send(self, request: Message) -> None:
        assert self.stdin
        try:
            self.stdin.write(json.dumps(request).encode() + b"\n")
            self.stdin.flush()
        except BrokenPipeError:
            self.kill()

    def receive(self) -> bytes:
        """Read the next answer. Without a line end, it is too long or the worker has ended."""
        assert self.stdout
        return self.stdout.readline(MAX_REPLY_BYTES)

    def end(self) -> str:
        """Say how the process ended, in case that was the function's doing."""
        with self._log:
            code = self.finish()
            self.route.close()
            return f"ended its process, which {how_it_ended(code)}. {end_of(self._log)}"


def _hung(request: Message, seconds: float) -> UserCodeCrash:
    return UserCodeCrash(f"`{request['function']}` did not return within {seconds:.3g} s.")


def value_of(answer: Message) -> Any:
    """Raises UserCodeCrash, or another fault if a service failed the function."""
    if "error" in answer:
        raise fault_behind(answer["error"], answer["failed_calls"])
    return answer["value"]


class WorkerPool:
    """Grows to as many workers as there are calls at once."""

    def __init__(self, pythons: Sequence[str], folder: Path, variables: Mapping[str, str]) -> None:
        """The first of the `pythons` that can import a function runs it."""
        self._pythons, self._folder, self._variables = deque(pythons), folder, variables
        self._idle: deque[_Worker] = deque()
        self._held: dict[Lease | None, _Worker] = {}

    def load(self, function: str, router: Router) -> None:
        """Refuse, before any call, a function that cannot be imported."""
        try:
            self._idle.append(self.take(function, router))
        except (UserCodeCrash, FatalFault) as crash:
            if len(self._pythons) > 1:
                self.close()
                self._pythons.popleft()
                self.load(function, router)
                return
            hint = "Fix it, or correct `function`."
            if "ModuleNotFoundError" in str(crash):
                hint = (
                    "Modules are looked for beside the configuration, in src/, and in the "
                    f"environment of {self._pythons[0]}; set `python` to use another."
                )
            raise UsageError(f"Cannot load `{function}`: {crash}\n{hint}") from None

    def parameters(self, function: str, router: Router) -> list[str]:
        request = {"function": function, "parameters": True}
        return list(value_of(self.ask(request, _IMPORT_SECONDS, router)))

    def call(
        self,
        function: str,
        args: Sequence[Any],
        seconds: float,
        offered: Message | None = None,
        router: Router = DIRECT,
    ) -> Any:
        """Return its value, as JSON. It gets each `offered` value that it has a parameter for."""
        request = {"function": function, "args": args, "offered": offered}
        return value_of(self.ask(request, seconds, router))

    def ask(
        self, request: Message, seconds: float, router: Router, hold: Lease | None = None
    ) -> Message:
        worker = self._held.pop(hold, None) or self.take(request["function"], router)
        with worker.route.serving(router):
            answer = worker.ask(request, seconds)
        if hold:
            self._held[hold] = worker
        else:
            self._idle.append(worker)
        return answer

    def release(self, hold: Lease) -> None:
        if worker := self._held.pop(hold, None):
            self._idle.append(worker)

    def take(self, function: str, router: Router) -> _Worker:
        """Return an idle or new worker that has imported the function, off the trial's clock."""
        with off_the_clock():
            try:
                worker = self._idle.pop()
            except IndexError:
                route = router.route(self._variables, self._folder)
                worker = _Worker(self._pythons[0], self._folder, route)
            if function not in worker.loaded:
                answer = worker.ask({"function": function}, _IMPORT_SECONDS)
                if "error" in answer:
                    worker.end()
                    raise UserCodeCrash(excerpt(answer["error"], 1000))
                worker.loaded.add(function)
        return worker

    def close(self) -> None:
        self._idle.extend(self._held.values())
        self._held.clear()
        while self._idle:
            self._idle.pop().end()


class _SharedWorker:
    """A worker that serves many calls at once. The first of them starts it."""

    def __init__(self, pool: WorkerPool) -> None:
        self.calls = 0
        # It takes no new call, and ends with its last one.
        self.retired = False
        self._pool = pool
        self._worker: _Worker | None = None
        self._numbers = itertools.count()
        self._waiting: dict[int, SimpleQueue[Message | None]] = {}
        self._has_ended = False
        self._starting, self._sending = threading.Lock(), threading.Lock()

    def ask(self, request: Message, seconds: float, router: Router) -> Message | None:
        """Raises UserCodeCrash if this call alone hangs. Gives None if the whole worker fails."""
        with off_the_clock(), self._starting:
            if not self._worker:
                self._worker = self._pool.take(request["function"], router)
                self._worker.send({"at_once": True})
                self._reader = threading.Thread(target=self._read, args=[self._worker], daemon=True)
                self._reader.start()
        worker, grace = self._worker, min(seconds, _GRACE_SECONDS)
        with Deadline(seconds + grace, worker.kill), worker.route.serving(router, shared=True):
            try:
                return self._send(worker, request).get(timeout=seconds)
            except Empty:
                # A thread cannot be stopped, so the call runs on until its process ends.
                self.retired = True
                if self._send(worker, {"ping": True}).get():
                    raise _hung(request, seconds) from None
                return None

    def end(self) -> None:
        if self._worker:
            self._worker.kill()
            self._reader.join()
            self._worker.end()

    def _send(self, worker: _Worker, request: Message) -> SimpleQueue[Message | None]:
        inbox, number = SimpleQueue[Message | None](), next(self._numbers)
        with self._sending:
            if self._has_ended:
                inbox.put(None)
            else:
                self._waiting[number] = inbox
                worker.send(request | {"id": number})
        return inbox

    def _read(self, worker: _Worker) -> None:
        while (line := worker.receive()).endswith(b"\n"):
            answer = json.loads(line)
            self._waiting.pop(answer["id"]).put(answer)
        self.retired = True
        worker.kill()
        with self._sending:
            self._has_ended = True
        for inbox in self._waiting.values():
            inbox.put(None)


class SharedWorkers:
    def __init__(self, pool: WorkerPool, size: int) -> None:
        self._pool, self._size = pool, size
        self._workers: list[_SharedWorker] = []
        self._lock, self._alone = threading.Lock(), threading.Lock()
        self._held: dict[Lease | None, _SharedWorker] = {}
        # The cases whose conversations lost a worker. From then on, each has a process to itself.
        self._suspects: set[str] = set()

    def ask(
        self, request: Message, seconds: float, router: Router, hold: Lease | None = None
    ) -> Message:
        if hold in self._held or not (hold and hold.case in self._suspects):
            started = trial_clock()
            if answer := self._ask_shared(request, seconds, router, hold):
                return answer
            set_trial_clock(started)
            if hold:
                # What the worker remembered of the conversation went with it.
                self._suspects.add(hold.case)
                self.release(hold)
                raise TransientFault(f"The process that `{request['function']}` shared has ended.")
        # Any call may have ended the worker. One is at fault only if it also fails on its own.
        with off_the_clock():
            self._alone.acquire()
        try:
            return self._pool.ask(request, seconds, router, hold)
        finally:
            self._alone.release()

    def release(self, hold: Lease) -> None:
        self._pool.release(hold)
        if worker := self._held.pop(hold, None):
            self._leave(worker)

    def close(self) -> None:
        while self._workers:
            self._workers.pop().end()
        self._pool.close()

    def _ask_shared(
        self, request: Message, seconds: float, router: Router, hold: Lease | None
    ) -> Message | None:
        worker = self._held.get(hold) or self._join_least_busy()
        if hold:
            self._held[hold] = worker
        try:
            return worker.ask(request, seconds, router)
        finally:
            if not hold:
                self._leave(worker)

    def _join_least_busy(self) -> _SharedWorker:
        with self._lock:
            while len(serving := [each for each in self._workers if not each.retired]) < self._size:
                self._workers.append(_SharedWorker(self._pool))
            worker = min(serving, key=lambda each: each.calls)
            worker.calls += 1
        return worker

    def _leave(self, worker: _SharedWorker) -> None:
        with self._lock:
            worker.calls -= 1
            if is_done := worker.retired and not worker.calls and worker in self._workers:
                self._workers.remove(worker)
        if is_done:
            worker.end()


def fault_behind(summary: str, failed_calls: Sequence[Mapping[str, Any]]) -> CallFault:
    """Tell whether an exception in the user's code is a service's outage, or its own crash.

    `failed_calls` are as `child/failed_calls.py` describes them.
    """
    summary = excerpt(summary, 1000)
    outages: list[CallFault] = []
    for call in failed_calls:
        cause = excerpt(call["text"], 400)
        message = summary if cause[:200] in summary else f"{summary}, after {cause}"
        if untrusted := untrusted_certificate(message):
            return untrusted
        if "connection" in call:
            outages.append(TransientFault(message, unreachable=call["connection"] == "not made"))
        elif outage := ErrorReply(**call["reply"]).outage(message):
            outages.append(outage)
    return outages[0] if outages else UserCodeCrash(summary)
