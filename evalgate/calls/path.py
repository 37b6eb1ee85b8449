"""The one path that every call of a suite takes: stored answer, pace, budget, send, record.

A model target, a judge and the proxy enter at `ask`, with a request. An opaque target, whose
requests cannot be seen, enters at `pay`, and its whole attempt counts as the call.
"""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from evalgate import deadlines
from evalgate.calls.admission import Budget, Outage, Pace
from evalgate.calls.answers import Entry, Replays, StoredAnswer
from evalgate.calls.caller import NOTHING_USED, B
from evalgate.calls.requests import holds_a_secret, key_of
from evalgate.config.suites import Suite
from evalgate.environments.model_calls import Received, Request, Router
from evalgate.errors import CallFault, FatalFault, TransientFault, TrialFault
from evalgate.progress import Progress
from evalgate.prose import counted, listed
from evalgate.records.trials import Usage, total_usage
from evalgate.redaction import redact

if TYPE_CHECKING:
    from evalgate.calls.wire import ProviderReply

T = TypeVar("T")
Read = Callable[[Received], "ProviderReply"]

# An application may have read a stream's last event a moment before the proxy sees its end.
_ENDING_SECONDS = 2.0
# An application that is held back for longer may run into its own time limit.
_LONGEST_RELAYED_HOLD = 10.0
_ID = re.compile(rb'"id": ?"([\w-]{4,})"')
_NO_SUCH_ID = (400, 404, 410, 422)


@dataclass
class Coverage:
    """What the proxy saw of a suite's calls, and what it missed."""

    settings: Suite
    # False where shards made every trial.
    has_trials: bool = False
    # The model calls that came through the proxy, stored answers included.
    relayed: int = 0
    # Trials that ended before any did.
    silent_trials: int = 0
    # Why the proxy did not set each of these variables.
    left_alone: dict[str, str] = field(default_factory=dict)
    # How many real calls had no known usage, for each cause.
    without_usage: Counter[str] = field(default_factory=Counter)
    # The paths of requests that may be paid for, and are not known to be model calls.
    passed_by: set[str] = field(default_factory=set)

    def notes(self) -> Iterator[str]:
        if why := self.why_unseen():
            yield why
        for name, doubt in self.left_alone.items():
            # Few clients ignore the SDKs' own variable, but one that does would explain a silence.
            if name.endswith("_BASE_URL") or not self.relayed:
                yield (
                    f"The proxy left {name} unset, as {doubt}, so a client that relies on it is "
                    "not counted or reused. Set it to the model's address, or list in `proxy` the "
                    "variables that your clients read."
                )
        for cause, calls in self.without_usage.items():
            yield f"The cost of {counted(calls, 'model call')} is unknown: {cause}."
        if self.passed_by:
            yield f"Requests to {listed(sorted(self.passed_by))} were passed on, and not counted."

    def why_unseen(self) -> str | None:
        """Say why none of the application's calls is counted or reused, if one would expect it."""
        proxy, target = self.settings.proxy, self.settings.target
        if self.relayed or not (target.runs_code and self.has_trials):
            return None
        if not proxy:
            advice = (
                "Only a judge's answers can be reused. For the application's, set `watch`, or add "
                "`proxy = true`."
            )
            return advice if self.settings.reuse and not self.settings.reuses_trials else None
        names = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL") if proxy is True else proxy
        remedy = (
            "Only a service that evalgate starts can use it: add `start`."
            if target.outside_address()
            else f"Have the application read its model's address from {' or '.join(names)}, or "
            "list the variable that it reads in `proxy`."
        )
        return f"No call came through the proxy, so none was counted there or reused. {remedy}"


class NotSent(TrialFault):
    """No stored answer stood in for this call, and no real one may be made."""


@dataclass(eq=False, slots=True)
class Call:
    # "target", "judge" or "embeddings".
    service: str
    # A runner's launch counts as one call for each of its cases.
    size: int = 1
    # Whether a 429 for it slows the service's other calls.
    slows_others: bool = True
    # It came through the proxy.
    relayed: bool = False
    # Its process serves several trials at once, and it may be any one's.
    shared: bool = False
    # What identifies its request, where that is needed.
    key: str = ""

    status: int | None = None
    usage: Usage | None = None
    model: str | None = None
    fault: CallFault | None = None
    # Where its answer is stored, and whether it came from there.
    entry: Entry | None = None
    reused: bool = False
    # Its stored answer names something that the provider no longer has.
    stale: bool = False
    # The application stopped reading before the reply had ended.
    dropped: bool = False
    # Seconds that it was held back, for the pace or the budget.
    held: float = 0


@dataclass(eq=False)
class LaunchCalls(Router):
    """The model calls of one trial, or of one trial of each of a runner's cases."""

    # With none, every call is real.
    replays: Replays | None = None
    may_send: bool = True
    calls: list[Call] = field(default_factory=list)
    # Whose turn it is. Between a target's attempts, a call is a check's.
    service: str = "target"


class SuiteCalls:
    """What all the calls of one suite's run share, on both sides. Safe to use from threads."""

    def __init__(
        self,
        settings: Suite,
        budget: Budget,
        progress: Progress,
        concurrency: int | None = None,
        replays: Replays | None = None,
    ) -> None:
        """Real answers are stored wherever there are `replays`, even if none may be reused."""
        self.settings, self.budget, self.replays = settings, budget, replays
        self.coverage = Coverage(settings)
        # The real calls, those among them that were made again, and what they all used.
        self.made = 0
        self.retried = 0
        self.used: Usage | None = None
        # Why the run stopped.
        self.stopped: str | None = None
        self.interrupted = False
        self.halt = threading.Event()
        # Both sides call the same services, so a 429 slows both.
        per_minute = {"target": settings.requests_per_minute, "judge": None, "embeddings": None}
        self.paces = {service: Pace(limit, self.halt) for service, limit in per_minute.items()}
        # A coding agent is slow to start and to fail, and an outage should be told within a minute.
        is_agent = bool(getattr(settings.target, "agent", None))
        self._outages = {
            service: Outage(service, self.stop, progress, is_hasty=is_agent and service == "target")
            for service in self.paces
        }
        self._concurrency = concurrency or settings.concurrency
        self._lock = threading.Lock()
        # The relayed calls that have not ended.
        self.relaying: set[Call] = set()
        self._relay_ended = threading.Condition()

    def sees_requests_of(self, service: str) -> bool:
        """Whether the service's model calls enter at `ask`. Otherwise it is opaque."""
        if service == "target":
            return bool(self.settings.proxy) or not self.settings.target.runs_code
        return service == "judge"

    def ask(
        self,
        call: Call,
        request: Request,
        send: Callable[[], Received],
        read: Read,
        launches: Sequence[LaunchCalls],
        storable: bool = True,
    ) -> "ProviderReply | StoredAnswer":
        """Return what the model replied, or for a relayed call the stored answer if there is one.

        `launches` are those that the caller is serving. Raises a CallFault if no reply came.
        """
        if self.settings.reuse or call.relayed:
            call.key = key_of(request)
        for launch in launches:
            launch.calls.append(call)
        if storable and (stored := self._stored(call, read, launches)):
            return stored
        if not all(launch.may_send for launch in launches):
            call.fault = NotSent("This change did not make that request.")
            raise call.fault

        def exchange() -> "ProviderReply":
            received = send()
            said = read(received)
            if self.outdates(request, received, launches):
                outdated = TrialFault("A stored answer is out of date.", status=received.status)
                said = said._replace(fault=outdated)
            call.status, call.model, call.fault = received.status, said.model, said.fault
            is_an_answer = storable and said.body and not said.fault
            if self.replays and is_an_answer and not holds_a_secret(request, received, said.body):
                kind = received.headers.get("content-type", "application/json")
                call.entry = self.replays.keep(call.key, StoredAnswer(kind, received.content))
            return said

        return self.pay(call, exchange)

    def pay(self, call: Call, send: Callable[[], B]) -> B:
        """Makes a real call once the pace and the budget allow it, and records what came of it."""
        sent_at = self._admit(call)
        try:
            outcome = send()
            call.usage = outcome.usage
        except CallFault as fault:
            call.fault = fault
            raise
        finally:
            self._record(call, sent_at)
        return outcome

    def outdates(
        self, request: Request, received: Received, launches: Sequence[LaunchCalls]
    ) -> bool:
        """Whether the provider refuses an id, such as a response's, that a stored answer gave.

        That answer is removed, and its call is marked so that the trial is made again.
        """
        if received.status not in _NO_SUCH_ID or not self.replays:
            return False
        sent, store = request.url.encode() + request.body, self.replays.store
        reused = [call for launch in launches for call in launch.calls if call.reused]
        for call in reused:
            stored = store.read(call.entry) if call.entry else None
            if call.entry and stored and any(id_ in sent for id_ in set(_ID.findall(stored.body))):
                call.stale = True
                store.remove(call.entry)
        return any(call.stale for call in reused)

    def count(self, calls: int, usage: Usage | None) -> None:
        """Adds to the totals, as for what a shard has paid for. It charges no budget."""
        with self._lock:
            self.made += calls
            if usage is not NOTHING_USED:
                self.used = total_usage([self.used, usage])

    def count_retry(self, calls: int = 1) -> None:
        with self._lock:
            self.retried += calls

    def stop(self, reason: str) -> None:
        with self._lock:
            self.stopped = self.stopped or redact(reason)
        self.halt.set()

    def notes(self) -> list[str]:
        """Return what a reader of the results should know of the calls."""
        notes = [*self.coverage.notes()]
        if self.replays and (why := self.replays.store.failure):
            notes.append(f"Some answers could not be stored, and will be paid for again: {why}.")
        return notes

    def each(self, work: Callable[[T], object], items: Iterable[T], at_once: int = 0) -> None:
        """Works concurrently, starting in order. Once the run stops, the rest are not started.

        `at_once` replaces the suite's concurrency.
        """
        queue, taking = iter(items), threading.Lock()
        errors: list[BaseException] = []
        threads: list[threading.Thread] = []
        drained = threading.Event()

        def serve() -> None:
            try:
                while not self.halt.is_set():
                    with taking:
                        item = next(queue)
                    work(item)
            except StopIteration:
                drained.set()
            except BaseException as error:
                errors.append(error)
                self.stop(str(error))

        try:
            while len(threads) < (at_once or self._concurrency) and not drained.is_set():
                threads.append(threading.Thread(target=serve, daemon=True))
                threads[-1].start()
            for thread in threads:
                thread.join()
            self.let_all_end()
        except KeyboardInterrupt:
            self.interrupted = True
            self.stop("It was interrupted.")
            give_up = time.monotonic() + 1
            while any(thread.is_alive() for thread in threads) and time.monotonic() < give_up:
                deadlines.expire()
                time.sleep(0.01)
            raise
        if errors:
            raise errors[0]

    def relay_begins(self, call: Call) -> None:
        with self._relay_ended:
            self.relaying.add(call)
            self.coverage.relayed += 1

    def relay_ends(self, call: Call) -> None:
        with self._relay_ended:
            self.relaying.discard(call)
            self._relay_ended.notify_all()

    def let_end(self, calls: Collection[Call], seconds: float = _ENDING_SECONDS) -> None:
        """Waits a little for these relayed calls."""
        with deadlines.off_the_clock(), self._relay_ended:
            self._relay_ended.wait_for(lambda: self.relaying.isdisjoint(calls), seconds)

    def let_all_end(self) -> None:
        """Wait for the relayed calls, and longer for a dropped stream, so that it is stored."""
        relaying = self.relaying.copy()
        self.let_end(relaying)
        self.let_end([call for call in relaying if call.dropped], self.settings.timeout)

    def _stored(
        self, call: Call, read: Read, launches: Sequence[LaunchCalls]
    ) -> "ProviderReply | StoredAnswer | None":
        replays = launches[0].replays if launches else None
        if not replays or any(launch.replays is not replays for launch in launches):
            return None
        if replays.only_full_sets and self._too_few_stored(call, launches[0], replays):
            return None
        while found := replays.take(call.key):
            entry, answer = found
            headers = {"content-type": answer.content_type}
            said = read(Received("the stored answers", 200, headers, answer.body))
            if not said.fault:
                call.reused, call.entry = True, entry
                call.usage, call.model = said.usage, said.model
                return answer if call.relayed else said
            replays.store.remove(entry)
        return None

    def _too_few_stored(self, call: Call, launch: LaunchCalls, replays: Replays) -> bool:
        """With fewer answers than trials, one lucky answer could pass every quick check for days.

        The exception is a request that follows from a stored answer, which may be made only once.
        """
        usages = (earlier.usage for earlier in launch.calls if earlier.reused)
        follows = any(usage and usage.output_tokens != 0 for usage in usages)
        alone = not (call.shared or self.settings.runner)
        return not (follows and alone) and replays.count(call.key) < self.settings.trials

    def _admit(self, call: Call) -> float:
        """Waits for the call's turn, off the trial's clock, and returns the time that it came."""
        asked, outage = time.monotonic(), self._outages[call.service]
        try:
            with deadlines.off_the_clock():
                sent_at = self.paces[call.service].wait()
                outage.await_the_last_attempts()
                if self.stopped:
                    raise FatalFault(self.stopped)
                self.budget.admit(call.size)
        except FatalFault as fault:
            call.fault = fault
            self.stop(str(fault))
            raise
        outage.begin_attempt()
        call.held = time.monotonic() - asked
        return sent_at

    def _record(self, call: Call, sent_at: float) -> None:
        fault, pace, outage = call.fault, self.paces[call.service], self._outages[call.service]
        self.count(call.size, call.usage)
        # An answer that does not say what it used has an unknown cost. A fault is free.
        self.budget.settle(call.service, call.usage or (None if fault else Usage()))
        if not fault:
            pace.served()
        elif isinstance(fault, TransientFault) and fault.rate_limited and call.slows_others:
            longest = _LONGEST_RELAYED_HOLD if call.relayed else self.settings.timeout
            pause = 0.5 if fault.retry_after is None else fault.retry_after
            pace.refused(sent_at, pause if pause <= longest else _LONGEST_RELAYED_HOLD)
        # An application may be able to use a success that evalgate cannot read.
        outage.end_attempt(None if call.relayed and call.status == 200 else fault)
