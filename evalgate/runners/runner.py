"""What every source of trials is."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from evalgate.calls.caller import LaunchCaller
from evalgate.config.suites import Suite
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import DIRECT, Router
from evalgate.records.cases import Case
from evalgate.records.trials import Trial


class Runner(Protocol):
    """One side's cases. Nothing here needs a key until `open`."""

    @property
    def cases(self) -> Sequence[Case]: ...

    @property
    def fingerprints(self) -> Mapping[str, str]: ...

    @property
    def notes(self) -> Collection[str]:
        """What its trials have shown that a reader of the results should know."""

    def check_files(self) -> set[str]:
        """The files that grading reads, relative to the configuration."""

    def test_files(self) -> set[str]:
        """The files that hold another tool's tests, relative to the configuration."""

    def against(
        self, settings: Suite, environment: Environment, ids: Mapping[str, str] = {}
    ) -> "Runner":
        """The same cases and checks, put to the system that these settings describe.

        `ids` are those that some of the cases are known to have there.
        """

    def open(self, cases: Sequence[Case], router: Router = DIRECT) -> "Launcher":
        """Raises UsageError for whatever can be known to be wrong without a call.

        `router` is for the calls that the user's code makes as it is imported.
        """


class Launcher(Protocol):
    # Nothing that a change builds or deploys can be behind its system.
    independent: bool = False
    # One launch serves many cases, whose trials may then share a fixture or a call.
    shares_launches: bool = False

    def launch(self, cases: Sequence[Case], call: LaunchCaller) -> Sequence[Trial]:
        """One trial of each case, in order, with no secret in it. Safe to call from threads."""

    def regrade(self, case: Case, trial: Trial, call: LaunchCaller) -> Trial | None:
        """Grades the reply of another launcher's trial. None if that takes a new trial."""
        return None

    def close(self) -> None:
        return None
