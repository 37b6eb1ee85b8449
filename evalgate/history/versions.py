"""Trials of one case on other versions of the system, each run from a temporary checkout."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Generic, Self

from evalgate.config.environments import EnvironmentSettings
from evalgate.config.suites import Suite
from evalgate.errors import InconclusiveError, MissingKeyError, UsageError
from evalgate.gate.evidence import Tally
from evalgate.gate.sampler import Status, TrialRequest
from evalgate.history.bisection import V
from evalgate.progress import Progress
from evalgate.records.cases import Case
from evalgate.records.trials import Usage, total_usage
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import RunOptions
from evalgate.repo.tree import Tree
from evalgate.trials.source import TrialSource


class Versions(ABC, Generic[V]):
    """Each version brings its own target and environment, to today's case and checks."""

    def __init__(
        self, suite: LoadedSuite, case: Case, options: RunOptions, progress: Progress
    ) -> None:
        self.suite, self.case, self.progress = suite, case, progress
        self.by_launch = bool(suite.settings.runner)
        # Other cases that the versions must be able to run.
        self.canaries: Sequence[Case] = ()
        self.calls = 0
        self.used: Usage | None = None
        self.tallies: dict[V, Tally] = defaultdict(Tally)
        # Why each version that cannot run cannot.
        self.problems: dict[V, str] = {}
        self._options = replace(options, fresh=True, resume=False)
        # The one that was used last comes last.
        self._open: dict[V, tuple[TrialSource, ExitStack]] = {}

    @abstractmethod
    def check_out(self, version: V, cleanup: ExitStack) -> tuple[Tree, Suite]:
        """Gives the version's tree and its own settings, or raises UsageError."""

    @abstractmethod
    def excuse_for_crash(self, version: V, run: TrialSource) -> str | None:
        """Says why a version's crashes show that it does not run, and not that the case fails."""

    def finish(self, version: V, run: TrialSource) -> None:
        """Is called before a version's checkout goes."""
        self.calls += run.calls.made
        self.used = total_usage([self.used, run.calls.used])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.progress.end()
        self._close(keep=0)

    def sample(self, version: V, count: int) -> Sequence[Status] | None:
        """Gives None for a version that cannot run."""
        if version in self.problems or not (run := self._run_at(version)):
            return None
        requests = [TrialRequest(self.case.id, "candidate", "screen")] * count
        try:
            seen = [observed.status for observed in run.sample(requests)]
        except UsageError as error:
            # A provider may refuse the settings that this version has.
            self.problems[version] = str(error).splitlines()[0]
            return None
        problem = None
        if why := run.suite.environment.why_not_independent():
            problem = f"it {why}"
        elif {*seen} == {Status.CRASH} and version not in self.tallies:
            problem = self.excuse_for_crash(version, run)
        if self._options.budget.spent:
            raise InconclusiveError(f"The search stopped early: {run.calls.stopped}")
        if problem := problem or run.calls.stopped:
            self.problems[version] = problem
            return None
        for status in seen:
            self.tallies[version].add(status)
        return seen

    def _close(self, keep: int) -> None:
        while len(self._open) > keep:
            _, cleanup = self._open.pop(next(iter(self._open)))
            cleanup.close()

    def _run_at(self, version: V) -> TrialSource | None:
        """Each open version has its own workers, so only the two that a pair needs stay open."""
        if version in self._open:
            self._open[version] = self._open.pop(version)
            return self._open[version][0]
        self._close(keep=1)
        today, then = self.suite.settings, None
        with ExitStack() as cleanup:
            try:
                tree, then = self.check_out(version, cleanup)
                # A version from before these keys were set needs what they give all the same.
                keys = {"target", *then.model_fields_set & EnvironmentSettings.model_fields.keys()}
                settings = today.model_copy(update={key: getattr(then, key) for key in keys})
                suite, cases = self.suite.against(tree, settings), (self.case, *self.canaries)
                run = TrialSource(suite, cases, self._options, self.progress)
            except UsageError as error:
                if isinstance(error, MissingKeyError) and then and then.target == today.target:
                    raise
                self.problems[version] = str(error).splitlines()[0]
                return None
            cleanup.enter_context(closing(run)).begin("bisect", 0, partial=True)
            cleanup.callback(self.finish, version, run)
            self._open[version] = run, cleanup.pop_all()
        return run
