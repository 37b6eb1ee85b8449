"""`--max-calls` and `--max-cost`, shared by every suite of a command."""

import threading

from evalgate.errors import FatalFault
from evalgate.records.trials import Usage


class BudgetSpent(FatalFault):
    pass


class Budget:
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
        """Every admitted call is settled. Near the limit, calls wait to see what others cost."""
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
