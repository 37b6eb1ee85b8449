"""What every target is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar

from evalgate import templates
from evalgate.config.suites import Suite
from evalgate.config.targets import TargetSettings, target_class
from evalgate.config.validation import nearest
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import DIRECT, Router
from evalgate.errors import UsageError
from evalgate.records.cases import Case
from evalgate.records.trials import Reply
from evalgate.targets.conversation import Conversation


class Target(ABC):
    """One type of system under test. `TARGET_TYPES` in config/targets.py lists them."""

    settings_class: ClassVar[type[TargetSettings]]
    # Nothing that a change builds or deploys can be behind it.
    independent = False
    # It is told the session, so it may remember a turn that it failed to answer.
    keeps_state = False

    @abstractmethod
    def __init__(self, settings: Any, environment: Environment, cases: Sequence[Case]) -> None:
        """Raises UsageError for whatever can be known to be wrong without a call."""

    def load(self, router: Router) -> None:  # noqa: B027 - most targets start nothing in advance
        """Starts what must be seen to work before any trial, and raises UsageError if it cannot."""

    def withhold(self, tests: Collection[str]) -> None:  # noqa: B027 - most have no workspace
        """Keeps these files of the project out of the trials' workspaces."""

    @abstractmethod
    def reply(self, conversation: Conversation, seconds: float) -> Reply:
        """One attempt, over within `seconds`. Raises a CallFault. Safe to call from threads."""

    def end(self, conversation: Conversation) -> None:  # noqa: B027 - nor anything for a trial
        pass

    def close(self) -> None:  # noqa: B027 - not every target holds anything open
        pass


def open_target(
    suite: Suite, environment: Environment, cases: Sequence[Case], router: Router = DIRECT
) -> Target:
    settings = suite.target
    if suite.python and "python" in type(settings).model_fields and not settings.interpreter():
        settings = settings.model_copy(update={"python": suite.python})
    # A prompt, which no process reads, may be carried or built too.
    if suite.carry or suite.setup:
        environment.make_ready()
    target: Target = target_class(settings.type)(settings, environment, cases)
    target.load(router)
    return target


def require_fields(
    cases: Sequence[Case],
    names: Sequence[str],
    template: str,
    values_of: Callable[[Case], dict[str, Any]] = Case.variables,
    remedy: str = "",
) -> None:
    """Refuse, before any call, a template that a case cannot fill."""
    for case in cases if set(names) - {"input"} else ():
        values = values_of(case)
        for name in names:
            try:
                templates.lookup(values, name)
            except templates.MissingField:
                raise UsageError(
                    f"{case.where} has no field `{name}`, which {template} uses. "
                    f"{nearest(name, values)}{remedy}"
                ) from None
