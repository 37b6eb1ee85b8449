"""The user's Python functions, called in worker processes that may hang, crash or print.

Each call has a process to itself, unless the function is too large to load many times. Then a
fixed number of shared processes each serve many calls at once.
"""

import itertools
import json
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from queue import Empty, SimpleQueue
from subprocess import PIPE
from typing import Any, NamedTuple

from evalgate.deadlines import Deadline, off_the_clock, set_trial_clock, trial_clock
from evalgate.environments.model_calls import DIRECT, Route, Router
from evalgate.environments.processes import LoggedProcess, how_it_ended
from evalgate.errors import CallFault, FatalFault, TransientFault, UsageError, UserCodeCrash
from evalgate.http_errors import ErrorReply, untrusted_certificate
from evalgate.records.trials import MAX_REPLY_BYTES
from evalgate.redaction import excerpt

# A request to a worker, or its answer.
Message = dict[str, Any]

_WORKER = Path(__file__).with_name("child") / "worker.py"
# Importing a large library is slow, and is not part of any trial.
_IMPORT_SECONDS = 300
# How long a shared worker has to show that it still serves, once one of its calls has hung.
_GRACE_SECONDS = 5.0


class Lease(NamedTuple):
    """Calls under one lease reach one worker, until it is released."""

    case: str
    session: str


class _Lost(UserCodeCrash):
    """The worker ended or stopped serving. If it was shared, any of its calls may be the cause."""


class _Worker(LoggedProcess):
    def __init__(self, python: str, folder: Path, route: Route, shared: bool) -> None:
        super().__init__([python, str(_WORKER)], folder, route.variables, stdin=PIPE, stdout=PIPE)
        self.route, self.shared = route, shared
        self.calls = 0
        # It takes no new call, and ends with its last one.
        self.retired = False
        self._loaded: set[str] = set()
        self._numbers = itertools.count()
        # Each call waits at an inbox, which gets None if no answer can come.
        self._waiting: dict[int, SimpleQueue[Message | None]] = {}
        # Until a thread reads the answers for all, the one caller reads its own.
        self._reader: threading.Thread | None = None
        # What the worker had written of its last answer, once it has ended.
        self._unfinished: bytes | None = None
        self._loading, self._sending = threading.Lock(), threading.Lock()

    def load(self, function: str) -> None:
        with off_the_clock(), self._loading:
            if function in self._loaded:
                return
            if error := self.ask({"function": function}, _IMPORT_SECONDS).get("error"):
                self.retired = True
                raise UserCodeCrash(excerpt(error, 1000))
            self._loaded.add(function)
            if self.shared:
                self._send({"at_once": True})
                self._reader = threading.Thread(target=self._deliver_all, daemon=True)
                self._reader.start()

    def ask(self, request: Message, seconds: float) -> Message:
        """Raises UserCodeCrash if this call alone hangs, and _Lost if the whole worker fails."""
        name, answer = f"`{request['function']}`", None
        hung = f"{name} did not return within {seconds:.3g} s."
        grace = min(seconds, _GRACE_SECONDS) if self._reader else 0
        with Deadline(seconds + grace, self.kill) as deadline:
            inbox = self._send(request)
            if not self._reader:
                self._deliver()
            try:
                answer = inbox.get(timeout=seconds)
            except Empty:
                # A thread cannot be stopped, so the call runs on until its process ends.
                self.retired = True
                if self._send({"ping": True}).get():
                    raise UserCodeCrash(hung) from None
        if answer and not deadline.expired:
            return answer
        self.retired = True
        if deadline.expired:
            raise _Lost(hung)
        if self._unfinished:
            raise _Lost(f"{name} returned more than the limit of {MAX_REPLY_BYTES >> 20} MB.")
        how = how_it_ended(self.wait())
        raise _Lost(f"{name} ended its process, which {how}. {self.end_of_log()}")

    def end(self) -> None:
        if self._reader:
            self.kill()
            self._reader.join()
        self.finish()
        self.route.close()

    def _send(self, request: Message) -> SimpleQueue[Message | None]:
        assert self.stdin
        inbox, number = SimpleQueue[Message | None](), next(self._numbers)
        with self._sending:
            self._waiting[number] = inbox
            if self._unfinished is not None:
                inbox.put(None)
            try:
                self.stdin.write(json.dumps(request | {"id": number}).encode() + b"\n")
                self.stdin.flush()
            except BrokenPipeError:
                self.kill()
        return inbox

    def _deliver(self) -> None:
        """Read the next answer. Without a line end, it is too long or the worker has ended."""
        assert self.stdout
        line = self.stdout.readline(MAX_REPLY_BYTES)
        if line.endswith(b"\n"):
            answer = json.loads(line)
            self._waiting.pop(answer["id"]).put(answer)
            return
        self.retired = True
        self.kill()
        with self._sending:
            self._unfinished = line
            for inbox in self._waiting.values():
                inbox.put(None)

    def _deliver_all(self) -> None:
        while self._unfinished is None:
            self._deliver()


class WorkerPool:
    def __init__(
        self, pythons: Sequence[str], folder: Path, variables: Mapping[str, str], shared: int = 0
    ) -> None:
        """The first of the `pythons` that can import a function runs it.

        `shared` is the number of processes that all calls are to share, if any.
        """
        self._pythons, self._folder, self._variables = [*pythons], folder, variables
        self._most_shared = shared
        self._workers: list[_Worker] = []
        self._held: dict[Lease | None, _Worker] = {}
        # The cases whose conversations lost a worker. From then on, each has a process to itself.
        self._suspects: set[str] = set()
        self._lock, self._alone = threading.Lock(), threading.Lock()

    def load(self, function: str, router: Router) -> list[str]:
        """Return a function's parameters. Refuse, before any call, one that cannot be imported."""
        request = {"function": function, "parameters": True}
        try:
            answer = self._ask(request, _IMPORT_SECONDS, router, None, self._most_shared > 0)
            return list(value_of(answer))
        except (UserCodeCrash, FatalFault) as crash:
            if len(self._pythons) > 1:
                self.close()
                del self._pythons[0]
                return self.load(function, router)
            hint = "Fix it, or correct `function`."
            if "ModuleNotFoundError" in str(crash):
                hint = (
                    "Modules are looked for beside the configuration, in src/, and in the "
                    f"environment of {self._pythons[0]}; set `python` to use another."
                )
            raise UsageError(f"Cannot load `{function}`: {crash}\n{hint}") from None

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
        """Starting a worker is off the trial's clock."""
        if not self._most_shared:
            return self._ask(request, seconds, router, hold, shared=False)
        held, started = self._held.get(hold), trial_clock()
        if (held and held.shared) or not (hold and hold.case in self._suspects):
            try:
                return self._ask(request, seconds, router, hold, shared=True)
            except _Lost:
                set_trial_clock(started)
            if hold:
                # What the worker remembered of the conversation went with it.
                self._suspects.add(hold.case)
                self.release(hold)
                raise TransientFault(f"The process that `{request['function']}` shared has ended.")
        # A call is at fault only if it also fails with a process to itself.
        with off_the_clock():
            self._alone.acquire()
        try:
            return self._ask(request, seconds, router, hold, shared=False)
        finally:
            self._alone.release()

    def release(self, hold: Lease) -> None:
        if worker := self._held.pop(hold, None):
            self._leave(worker)

    def close(self) -> None:
        while self._workers:
            self._workers.pop().end()

    def _ask(
        self, request: Message, seconds: float, router: Router, hold: Lease | None, shared: bool
    ) -> Message:
        worker = self._held.get(hold) or self._join(router, shared)
        try:
            worker.load(request["function"])
            with worker.route.serving(router, shared=shared):
                return worker.ask(request, seconds)
        finally:
            if hold:
                self._held[hold] = worker
            else:
                self._leave(worker)

    def _join(self, router: Router, shared: bool) -> _Worker:
        """Choose the least busy worker, or start another if that one is busy and there is room."""
        with off_the_clock(), self._lock:
            serving = [each for each in self._workers if each.shared == shared and not each.retired]
            worker = min(serving, key=lambda each: each.calls, default=None)
            has_room = not shared or len(serving) < self._most_shared
            if not worker or (worker.calls and has_room):
                route = router.route(self._variables, self._folder)
                worker = _Worker(self._pythons[0], self._folder, route, shared)
                self._workers.append(worker)
            worker.calls += 1
        return worker

    def _leave(self, worker: _Worker) -> None:
        with self._lock:
            worker.calls -= 1
            if worker.calls or not worker.retired or worker not in self._workers:
                return
            self._workers.remove(worker)
        worker.end()


def value_of(answer: Message) -> Any:
    """Raises UserCodeCrash, or another fault if a service failed the function."""
    if "error" in answer:
        raise fault_behind(answer["error"], answer["failed_calls"])
    return answer["value"]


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
