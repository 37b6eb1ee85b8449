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
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from evalgate.deadlines import Deadline, off_the_clock, set_trial_clock, trial_clock
from evalgate.environments import processes
from evalgate.environments.model_calls import DIRECT, Route, Router
from evalgate.errors import CallFault, FatalFault, TransientFault, UsageError, UserCodeCrash
from evalgate.http_errors import ErrorReply, outage_of, untrusted_certificate
from evalgate.records.trials import MAX_REPLY_BYTES
from evalgate.redaction import excerpt, redact

# A request to a worker, or its answer.
Message = dict[str, Any]

_WORKER = Path(__file__).with_name("child") / "worker.py"
# Importing a large library is slow, and is not part of any trial.
_IMPORT_SECONDS = 300
# How long a worker has to show that it still serves, once one of its calls has hung.
_PING_SECONDS = 5.0


class Lease(NamedTuple):
    """Calls under one lease reach one worker, until it is released."""

    case: str
    session: str


class Worker:
    def __init__(self, interpreter: str, folder: Path, route: Route) -> None:
        self.route = route
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115 - closed in end()
        self._process = processes.start(
            [interpreter, str(_WORKER)], folder, self.route.variables, stderr=self._printed
        )
        self.loaded: set[str] = set()

    def ask(self, request: Message, seconds: float) -> Message:
        """Raises UserCodeCrash, after which this worker is gone."""
        with Deadline(seconds, self.kill) as deadline:
            self.send(request)
            line = self.receive()
        if line.endswith(b"\n") and not deadline.expired:
            answer: Message = json.loads(line)
            return answer
        how = self.end(line)
        if deadline.expired:
            raise _hung(request, seconds)
        raise UserCodeCrash(f"`{request['function']}` {how}")

    def send(self, request: Message) -> None:
        assert self._process.stdin
        try:
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        except BrokenPipeError:
            self.kill()

    def receive(self) -> bytes:
        """The next answer. Without a line end, it is too long or the worker has ended."""
        assert self._process.stdout
        return self._process.stdout.readline(MAX_REPLY_BYTES)

    def kill(self) -> None:
        processes.kill(self._process)

    def end(self, unfinished: bytes = b"") -> str:
        """What the function did, if the worker ends because an answer was left `unfinished`."""
        code = processes.finish(self._process)
        self.route.close()
        with self._printed as printed:
            printed.seek(max(0, printed.seek(0, 2) - 4000))
            last_words = redact(printed.read().decode(errors="replace")).strip()[-400:]
        if unfinished:
            return f"returned more than the limit of {MAX_REPLY_BYTES >> 20} MB."
        return f"ended its process, which {processes.how_it_ended(code)}. {last_words}".strip()


def _hung(request: Message, seconds: float) -> UserCodeCrash:
    return UserCodeCrash(f"`{request['function']}` did not return within {seconds:.3g} s.")


def value_of(answer: Message) -> Any:
    """Raises UserCodeCrash, or another fault if a service failed the function."""
    if "error" in answer:
        raise fault_behind(answer["error"], answer["failed_calls"])
    return answer["value"]


class WorkerPool:
    """Grows to as many workers as there are calls at once."""

    def __init__(
        self,
        interpreter: str,
        folder: Path,
        variables: Mapping[str, str],
        fallbacks: Sequence[str] = (),
    ) -> None:
        """`fallbacks` are interpreters to move on to where one cannot import a function."""
        self._interpreter, self._fallbacks = interpreter, list(fallbacks)
        self._folder = folder
        self._variables = variables
        self._idle: deque[Worker] = deque()
        self._held: dict[Lease, Worker] = {}

    def load(self, function: str, router: Router) -> None:
        """Refuse, before any call, a function that cannot be imported."""
        try:
            self._idle.append(self.take(function, router))
        except (UserCodeCrash, FatalFault) as crash:
            if self._fallbacks:
                self.close()
                self._interpreter = self._fallbacks.pop(0)
                self.load(function, router)
                return
            hint = "Fix it, or correct `function`."
            if "ModuleNotFoundError" in str(crash):
                hint = (
                    "Modules are looked for beside the configuration, in src/, and in the "
                    f"environment of {self._interpreter}; set `python` to use another."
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
        """What it returned, as JSON. It gets each `offered` value that it has a parameter for."""
        request = {"function": function, "args": args, "offered": offered}
        return value_of(self.ask(request, seconds, router))

    def ask(
        self, request: Message, seconds: float, router: Router, hold: Lease | None = None
    ) -> Message:
        """Starting a worker is off the trial's clock."""
        worker = (hold and self._held.pop(hold, None)) or self.take(request["function"], router)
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

    def take(self, function: str, router: Router) -> Worker:
        """An idle or new worker that has imported the function."""
        with off_the_clock():
            try:
                worker = self._idle.pop()
            except IndexError:
                route = router.route(self._variables, self._folder)
                worker = Worker(self._interpreter, self._folder, route)
            if function not in worker.loaded:
                answer = worker.ask({"function": function}, _IMPORT_SECONDS)
                if "error" in answer:
                    worker.end()
                    raise UserCodeCrash(excerpt(answer["error"], 1000))
                worker.loaded.add(function)
        return worker

    def close(self) -> None:
        for hold in list(self._held):
            self.release(hold)
        while self._idle:
            self._idle.pop().end()


class _Lost(Exception):
    """The worker ended or stopped serving, and any of its calls may be the cause."""


class _SharedWorker:
    def __init__(self, worker: Worker) -> None:
        self.calls = 0
        # It takes no new call, and ends with its last one.
        self.retired = False
        self._worker = worker
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Message]] = {}
        self._sending = threading.Lock()
        self._ended = False
        worker.send({"at_once": True})
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def ask(self, request: Message, seconds: float, router: Router) -> Message:
        """Raises UserCodeCrash if this call alone hangs, and _Lost if the whole worker fails."""
        grace = min(seconds, _PING_SECONDS)
        serving = self._worker.route.serving(router, shared=True)
        with Deadline(seconds + grace, self._worker.kill), serving:
            answer = self._send(request)
            try:
                return answer.result(seconds)
            except TimeoutError:
                # A thread cannot be stopped, so the call runs on until its process ends.
                self.retired = True
                self._send({}).result()
                raise _hung(request, seconds) from None

    def end(self) -> None:
        with self._sending:
            if not self._ended:
                self._worker.kill()
        self._reader.join()

    def _send(self, request: Message) -> "Future[Message]":
        with self._sending:
            if self._ended:
                raise _Lost
            number = next(self._numbers)
            answer = self._waiting[number] = Future()
            self._worker.send(request | {"id": number})
        return answer

    def _read(self) -> None:
        while (line := self._worker.receive()).endswith(b"\n"):
            answer = json.loads(line)
            self._waiting.pop(answer["id"]).set_result(answer)
        self.retired = True
        self._worker.kill()
        with self._sending:
            self._ended = True
        self._worker.end()
        for waiting in self._waiting.values():
            waiting.set_exception(_Lost())


class _Seat(NamedTuple):
    slot: int
    worker: _SharedWorker


class SharedWorkers:
    def __init__(self, pool: WorkerPool, size: int) -> None:
        self._pool = pool
        self._slots: list[_SharedWorker | None] = [None] * size
        # The calls that each slot has, counting those that wait for its worker to start.
        self._load = [0] * size
        self._starting = [threading.Lock() for _ in range(size)]
        self._lock = threading.Lock()
        self._alone = threading.Lock()
        self._held: dict[Lease, _Seat] = {}
        # The cases whose conversations lost a worker. From then on, each has a process to itself.
        self._suspects: set[str] = set()

    def ask(
        self, request: Message, seconds: float, router: Router, hold: Lease | None = None
    ) -> Message:
        """Starting a worker is off the trial's clock."""
        if hold and hold not in self._held and hold.case in self._suspects:
            return self._ask_alone(request, seconds, router, hold)
        seat = (hold and self._held.get(hold)) or self._take_seat(request["function"], router)
        if hold:
            self._held[hold] = seat
        started = trial_clock()
        try:
            return seat.worker.ask(request, seconds, router)
        except _Lost:
            set_trial_clock(started)
        finally:
            if not hold:
                self._leave(seat)
        if not hold:
            return self._ask_alone(request, seconds, router)
        # What the worker remembered of the conversation went with it.
        self._suspects.add(hold.case)
        self.release(hold)
        raise TransientFault(f"The process that `{request['function']}` shared has ended.")

    def release(self, hold: Lease) -> None:
        self._pool.release(hold)
        if seat := self._held.pop(hold, None):
            self._leave(seat)

    def close(self) -> None:
        for worker in filter(None, self._slots):
            worker.end()
        self._pool.close()

    def _ask_alone(
        self, request: Message, seconds: float, router: Router, hold: Lease | None = None
    ) -> Message:
        """Only a call that also fails with a process to itself is at fault."""
        with off_the_clock():
            self._alone.acquire()
        try:
            return self._pool.ask(request, seconds, router, hold)
        finally:
            self._alone.release()

    def _take_seat(self, function: str, router: Router) -> _Seat:
        with self._lock:
            slot = self._load.index(min(self._load))
            self._load[slot] += 1
        try:
            return _Seat(slot, self._join(slot, function, router))
        except BaseException:
            with self._lock:
                self._load[slot] -= 1
            raise

    def _join(self, slot: int, function: str, router: Router) -> _SharedWorker:
        with off_the_clock(), self._starting[slot]:
            with self._lock:
                if (worker := self._slots[slot]) and not worker.retired:
                    worker.calls += 1
                    return worker
            worker = self._slots[slot] = _SharedWorker(self._pool.take(function, router))
            worker.calls = 1
            return worker

    def _leave(self, seat: _Seat) -> None:
        slot, worker = seat
        with self._lock:
            self._load[slot] -= 1
            worker.calls -= 1
            done = worker.retired and not worker.calls
        if done:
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
        elif outage := outage_of(ErrorReply.read(**call["reply"]), message):
            outages.append(outage)
    return outages[0] if outages else UserCodeCrash(summary)
