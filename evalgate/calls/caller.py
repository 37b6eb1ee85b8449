"""How targets and checks make a call that is paid for."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from evalgate.environments.model_calls import Router
from evalgate.records.trials import Usage

# For an attempt that was free, so that `--max-cost` does not take its cost for unknown.
NOTHING_USED = Usage(cost=0)


class _Billed(Protocol):
    @property
    def usage(self) -> Usage | None: ...


B = TypeVar("B", bound=_Billed)


class Caller(Protocol):
    @property
    def router(self) -> Router:
        """The way for the model calls that are made within an attempt, or by a check's code."""

    def __call__(self, service: str, attempt: Callable[[float], B]) -> B:
        """Make a call under the run's pace, retries and budget and the trial's deadline.

        `attempt` is given the seconds left. `service` is "target", "judge" or
        "embeddings". Raises TrialFault when attempts run out and FatalFault when the run stops.
        """


class LaunchCaller(Caller, Protocol):
    def __call__(
        self, service: str, attempt: Callable[[float], B], calls: int = 1, *, retry: bool = False
    ) -> B:
        """A `Caller` that can count one attempt as many calls: a launch, as one for each case."""
