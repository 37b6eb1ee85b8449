"""Whether a call may go now: the budget, the pace, and how long an outage has lasted."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable

from evalgate.errors import CallFault, FatalFault, TransientFault
from evalgate.progress import Progress
from evalgate.records.trials import Usage
from evalgate.redaction import redact

_CUT = 0.85
_SLOWEST = 0.5
# A 429 after this long without one is news, and everyone waits it out.
_CALM_SECONDS = 10.0
_OUTAGE_SECONDS = 60.0
# Two failures far apart are no sign that every attempt between them would have failed.
_FEWEST_FAILURES = 3
_SECONDS_BEFORE_SAYING, _SECONDS_BETWEEN_SAYING = 5, 15


class BudgetSpent(FatalFault):
    pass


class Budget:
    """`--max-calls` and `--max-cost`, shared by every suite of a command."""

    def __init__(self, max_calls: int | None = None, max_cost: float | None = None) -> None:
        self.limit(max_calls, max_cost)
        self._changed = threading.Condition()
        self._calls = 0
        self._under_way = 0
        self._cost = 0.0
        self._highest_cost: float | None = None
        self._unpriced: str | None = None
        self.spent = False

    def limit(self, max_calls: int | None, max_cost: float | None) -> None:
        self._max_calls, self._max_cost = max_calls, max_cost

    @property
    def flag(self) -> str | None:
        """The flag that set a limit, if any did."""
        if self._max_cost is not None:
            return "--max-cost"
        return None if self._max_calls is None else "--max-calls"

    def admit(self, calls: int = 1) -> None:
        """Count calls that must then be settled. Near the limit, wait to see what others cost."""
        with self._changed:
            if self._max_cost is not None:
                self._changed.wait_for(lambda: not self._under_way or self._affordable())
            if reason := self._why_not(calls):
                self.spent = True
                raise BudgetSpent(reason)
            self._calls += calls
            self._under_way += 1

    def settle(self, service: str, usage: Usage | None) -> None:
        """`usage` is None for a call that got no reply."""
        with self._changed:
            self._under_way -= 1
            if usage and usage.cost is None:
                self._unpriced = service
            elif usage and usage.cost is not None:
                self._cost += usage.cost
                self._highest_cost = max(self._highest_cost or 0, usage.cost)
            self._changed.notify_all()

    def _why_not(self, calls: int) -> str | None:
        if self._max_cost is not None and self._unpriced:
            return (
                f"`--max-cost` cannot be kept, as the cost of the {self._unpriced}'s calls is "
                "unknown. Give it a `price` if it has none, or use `--max-calls`."
            )
        if self._max_cost is not None and self._highest_cost is not None and not self._affordable():
            return f"`--max-cost {self._max_cost:g}` was reached."
        if self._max_calls is not None and self._calls + calls > self._max_calls:
            return f"`--max-calls {self._max_calls}` was reached."
        return None

    def _affordable(self) -> bool:
        if self._highest_cost is None or self._max_cost is None:
            return False
        return self._cost + (self._under_way + 1) * self._highest_cost <= self._max_cost + 1e-12


class Pace:
    """One pace for all the workers that call a service.

    There is no limit until the first 429. Each 429 then cuts the rate, and each success raises it
    a little, so that it settles just under what the server allows.
    """

    def __init__(self, per_minute: float | None, stop: threading.Event) -> None:
        self._stop = stop
        self._ceiling = per_minute / 60 if per_minute else math.inf
        self._rate = self._ceiling
        self._turn = threading.Lock()
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._sent: deque[float] = deque(maxlen=4096)
        self._served: deque[float] = deque(maxlen=4096)
        self._last_sent = self._hold_until = self._last_cut = self._last_refusal = -math.inf

    def wait(self) -> float:
        """Blocks until a call may be sent, or the run stops. Returns that time."""
        with self._turn:
            while True:
                now = time.monotonic()
                due = max(self._last_sent + 1 / self._rate, self._hold_until)
                if due <= now or self._stop.wait(min(due - now, 0.1)):
                    break
            # Waking a little late must not lower the rate.
            self._last_sent = max(due, now - min(0.005, 0.25 / self._rate))
        with self._lock:
            self._sent.append(now)
        return now

    def served(self) -> None:
        with self._lock:
            self._served.append(time.monotonic())
            step = max(0.005 * self._rate, min(0.04 * self._rate, 0.3))
            self._rate = min(self._ceiling, self._rate + step)

    def served_since(self, moment: float) -> bool:
        return bool(self._served) and self._served[-1] > moment

    def refused(self, sent_at: float, pause: float) -> None:
        with self._lock:
            now = time.monotonic()
            if now - self._last_refusal > _CALM_SECONDS or not self.served_since(now - 1.5):
                self._hold_until = max(self._hold_until, now + pause)
            self._last_refusal = now
            # Calls sent before the last cut say nothing about the rate since.
            if sent_at > self._last_cut:
                self._last_cut = now
                asked = min(self._rate, self._recent_rate(self._sent, now))
                got = sum(moment > now - 1 for moment in self._served)
                self._rate = min(self._rate, max(_CUT * asked, 0.9 * got, _SLOWEST))

    def _recent_rate(self, moments: deque[float], now: float) -> float:
        elapsed = max(now - self._started, 0.1)
        return max(
            sum(moment > now - span for moment in moments) / min(span, elapsed) for span in (1, 10)
        )


class Outage:
    """How long every attempt at a service has failed in a way that is worth retrying."""

    def __init__(
        self, service: str, give_up: Callable[[str], None], progress: Progress, is_hasty: bool
    ) -> None:
        """If `is_hasty`, a service that has not answered once is given half the usual time."""
        self._service, self._give_up, self._progress = service, give_up, progress
        self._is_hasty = is_hasty
        self._changed = threading.Condition()
        self._under_way = self._failures = 0
        self._since = self._last_failure = self._said_at = -math.inf

    def await_the_last_attempts(self) -> None:
        """Once the time is up, no attempt starts until those under way have had their chance."""
        if self._time_is_up():
            with self._changed:
                self._changed.wait_for(lambda: not (self._under_way and self._time_is_up()))

    def begin_attempt(self) -> None:
        with self._changed:
            self._under_way += 1

    def end_attempt(self, fault: CallFault | None) -> None:
        with self._changed:
            self._under_way -= 1
            now = time.monotonic()
            if isinstance(fault, TransientFault):
                if not self._failures or now - self._last_failure > _OUTAGE_SECONDS:
                    self._failures, self._since = 0, now
                self._failures += 1
                self._last_failure = now
                # The time counts from the end of a wait that the provider has named.
                if fault.retry_after:
                    self._since = max(self._since, now + fault.retry_after)
            else:
                self._failures, self._is_hasty = 0, False
            if self._time_is_up() and not self._under_way:
                patience = "half a minute" if self._is_hasty else "a minute"
                failed = f"Every call to the {self._service} has failed for {patience}."
                self._give_up(f"{failed} The last: {fault}")
            elif isinstance(fault, TransientFault):
                self._say_what_is_awaited(fault, now)
            self._changed.notify_all()

    def _say_what_is_awaited(self, fault: TransientFault, now: float) -> None:
        seconds = fault.retry_after or now - self._since
        if seconds >= _SECONDS_BEFORE_SAYING and now - self._said_at >= _SECONDS_BETWEEN_SAYING:
            self._said_at = now
            why = "asks for" if fault.retry_after else "has failed every call for"
            waiting = f"Waiting for the {self._service}, which {why} {seconds:.0f} s: {fault}"
            self._progress.waiting(redact(waiting))

    def _time_is_up(self) -> bool:
        longest = _OUTAGE_SECONDS / 2 if self._is_hasty else _OUTAGE_SECONDS
        return self._failures >= _FEWEST_FAILURES and self._last_failure - self._since >= longest
