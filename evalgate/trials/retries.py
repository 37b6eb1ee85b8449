"""One side's trials and their calls: when either is tried again, and when that side gives up."""

import math
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

from evalgate.calls.admission import BudgetSpent
from evalgate.calls.answers import Replays
from evalgate.calls.caller import B
from evalgate.calls.launches import Launch
from evalgate.calls.path import Call, SuiteCalls
from evalgate.deadlines import trial_clock
from evalgate.errors import (
    CallFault,
    FatalFault,
    RefusedSettings,
    TransientFault,
    TrialFault,
    UsageError,
    UserCodeCrash,
)
from evalgate.records.cases import Case
from evalgate.records.trials import Trial
from evalgate.redaction import redact
from evalgate.runners.runner import Launcher, Runner

T = TypeVar("T")

# So many cases in a row without one reply is an outage, and not those cases' own fault.
_OUTAGE_CASES = 12
# So many 429s in a row for one case, while others are served, are about that case's request.
_TURNS_IN_QUEUE = 8


class Drawn(NamedTuple):
    trial: Trial
    # Those that it may rest on. A shared process or launch adds other trials' calls.
    calls: Sequence[Call] = ()


@dataclass
class _Answers:
    """How one service has answered this side."""

    last_answer: float = 0
    # The cases that have gone without one since.
    unanswered: set[str] = field(default_factory=set)
    # For each case, the 429s since its last answer that came while others were served.
    passed_over: Counter[str] = field(default_factory=Counter)


class SideCalls:
    def __init__(self, suite: SuiteCalls, *, essential: bool = True) -> None:
        """Once an `essential` side gives up, no other side's trials are worth paying for."""
        self.suite, self.essential = suite, essential
        self.retries = suite.settings.retries
        self.answers: defaultdict[str, _Answers] = defaultdict(_Answers)
        # Why this side gave up.
        self.stopped: str | None = None

    def caller(self, case: str, launch: Launch | None = None) -> "TrialCalls":
        return TrialCalls(self, case, launch or Launch(self.suite))

    def give_up(self, service: str, reason: str) -> FatalFault:
        named = reason if service == "target" else f"The {service}: {reason}"
        self.stopped = self.stopped or redact(named)
        if self.essential:
            self.suite.stop(self.stopped)
        return FatalFault(reason)


class OpenSide:
    """One side's system, with the cases and the grader of one version of the suite."""

    def __init__(self, runner: Runner, cases: Sequence[Case], calls: SideCalls) -> None:
        """Raises UsageError for whatever can be known to be wrong without a call."""
        self.cases = {case.id: case for case in cases}
        self.calls, self._suite = calls, calls.suite
        self._open = partial(runner.open, cases, Launch(calls.suite))
        self._launcher: Launcher | None = self._open()

    @property
    def launcher(self) -> Launcher:
        """It is opened again if it was closed, so ask for it before any thread does."""
        self._launcher = self._launcher or self._open()
        return self._launcher

    def close(self) -> None:
        """End its workers and services until it next makes a trial."""
        if launcher := self._launcher:
            self._launcher = None
            launcher.close()

    def draw(self, cases: Sequence[str], replays: Replays | None = None) -> list[Drawn]:
        """Make one trial of each case.

        Behind the proxy, a trial that fails while the provider is down is drawn again, whatever
        the application made of that.
        """
        made: dict[str, Drawn] = {}
        pending = [*cases]

        def once(_: float = 0) -> None:
            launch = Launch(self._suite, replays)
            drawn = self._launch(launch, pending)
            if any(trial.reused and trial.status != "pass" for trial, _ in drawn):
                launch.settled_calls()
            if any(call.stale for call in launch.calls):
                launch = Launch(self._suite)
                drawn = self._launch(launch, pending)
            made.update(zip(pending, drawn, strict=True))
            pending[:] = [case for case in pending if made[case].trial.status == "fail"]
            if self._suite.settings.proxy and pending and (outage := launch.outage()):
                raise outage

        try:
            if self._suite.settings.proxy:
                self.calls.caller(cases[0]).retrying("provider", once)
            else:
                once()
        except CallFault as fault:
            for case in pending:
                made[case] = Drawn(Trial(case=case, status="error", error=redact(str(fault))))
        return [made[case] for case in cases]

    def replay(self, cases: Sequence[str], answers: Replays | None) -> list[Drawn]:
        """Make one trial of each case that gets only these answers, and makes no real call."""
        return self._launch(Launch(self._suite, answers, may_send=False), cases)

    def _launch(self, launch: Launch, cases: Sequence[str]) -> list[Drawn]:
        self._suite.coverage.has_trials = True
        caller, replays = self.calls.caller(cases[0], launch), self._suite.replays
        trials = self.launcher.launch([self.cases[case] for case in cases], caller)
        unreadable = trials[0].status == "error" and not launch.cut_short
        if replays and unreadable and launch.may_send and not self.launcher.shares_launches:
            # A judge's reply that cannot be read would leave its trial unmeasured in later runs.
            for call in launch.calls:
                if call.service == "judge" and call.entry:
                    replays.store.remove(call.entry)
        reused = {call.service for call in launch.calls if call.reused}
        return [Drawn(as_reused(each, reused) if reused else each, launch.calls) for each in trials]


class TrialCalls:
    """The `Caller` of one trial, whose calls share its deadline."""

    def __init__(self, side: SideCalls, case: str, launch: Launch) -> None:
        self._side, self._suite = side, side.suite
        self._case = case
        self.router = launch
        # On the trial's clock, which starts with its first call.
        self._ends = math.inf

    def __call__(
        self, service: str, attempt: Callable[[float], B], calls: int = 1, *, retry: bool = False
    ) -> B:
        launch = self.router
        once = partial(launch.attempt, service, attempt, size=calls)
        if not launch.may_send and self._suite.sees_requests_of(service):
            # A refusal here is an answer, and no reason to try again or to give the side up.
            return once(self._suite.settings.timeout)
        if retry:
            self._suite.count_retry(calls)
        try:
            return self.retrying(service, once)
        except CallFault:
            launch.cut_short = True
            raise

    def retrying(self, service: str, attempt: Callable[[float], T]) -> T:
        """Raises TrialFault when attempts run out, and FatalFault when the side gives up."""
        answers, started = self._side.answers[service], time.monotonic()
        self._ends = min(self._ends, trial_clock() + self._suite.settings.timeout)
        try:
            answer = self._with_retries(service, answers, attempt)
        except (TransientFault, TrialFault) as fault:
            raise self._unanswered(service, answers, fault, started) from None
        answers.unanswered.clear()
        answers.passed_over.pop(self._case, None)
        answers.last_answer = time.monotonic()
        return answer

    def _with_retries(self, service: str, answers: _Answers, attempt: Callable[[float], T]) -> T:
        side, suite = self._side, self._suite
        failures, previous_try = 0, time.monotonic()
        while True:
            if reason := suite.stopped or side.stopped:
                raise FatalFault(reason)
            if (seconds := self._ends - trial_clock()) <= 0:
                raise TrialFault("The trial's `timeout` passed before this call could be made.")
            in_queue = answers.passed_over[self._case] < _TURNS_IN_QUEUE
            self.router.slows_others, this_try = in_queue, time.monotonic()
            try:
                return attempt(seconds)
            except FatalFault as fault:
                if isinstance(fault, RefusedSettings) and side.essential:
                    raise UsageError(redact(str(fault))) from None
                if isinstance(fault, BudgetSpent) or suite.stopped:
                    raise
                raise side.give_up(service, str(fault)) from None
            except UserCodeCrash as crash:
                if failures and trial_clock() >= self._ends:
                    raise TrialFault(f"Retries used up the trial's `timeout`. {crash}") from None
                raise
            except TransientFault as fault:
                pause = self._pause_for(service, fault, failures)
                if fault.rate_limited and in_queue and self._queues(service, previous_try):
                    self._ends += pause
                else:
                    failures += 1
                if failures > side.retries or trial_clock() + pause >= self._ends:
                    raise
                previous_try = this_try
                suite.count_retry()
                suite.halt.wait(pause)

    def _queues(self, service: str, previous_try: float) -> bool:
        """While other calls get through, a 429 is only a place in the queue, and no failure."""
        pace = self._suite.paces["target" if service == "provider" else service]
        others_served = pace.served_since(previous_try)
        self._side.answers[service].passed_over[self._case] += others_served
        return others_served and self._side.retries > 0

    def _pause_for(self, service: str, fault: TransientFault, failures: int) -> float:
        if fault.retry_after is None:
            return float(min(0.5 * 2**failures, 8) * random.uniform(0.75, 1))
        if fault.retry_after > self._suite.settings.timeout:
            raise self._side.give_up(
                service,
                f"{fault} Its Retry-After asks for a wait of {fault.retry_after:,.0f} s, "
                "longer than the trial's `timeout`. Try again then.",
            )
        return fault.retry_after

    def _unanswered(
        self, service: str, answers: _Answers, fault: TransientFault | TrialFault, started: float
    ) -> CallFault:
        # A server that has answered before and refuses this request is up.
        if not (isinstance(fault, TrialFault) and fault.status and answers.last_answer):
            answers.unanswered.add(self._case)
        unreachable = isinstance(fault, TransientFault) and fault.unreachable
        if unreachable and answers.last_answer < started and self._side.retries:
            return self._side.give_up(service, f"{fault} Check that it is up.")
        if len(answers.unanswered) >= _OUTAGE_CASES:
            reason = f"{_OUTAGE_CASES} cases in a row got no reply. The last: {fault}"
            return self._side.give_up(service, reason)
        return fault if isinstance(fault, TrialFault) else TrialFault(str(fault))


def as_reused(trial: Trial, services: Collection[str]) -> Trial:
    """How long a stored answer took to read says nothing of the system."""
    reply = trial.reply
    if reply and "target" in services:
        turns = tuple(turn.model_copy(update={"latency": None}) for turn in reply.turns)
        reply = reply.model_copy(update={"latency": None, "turns": turns})
    return trial.model_copy(update={"reused": True, "reply": reply})
