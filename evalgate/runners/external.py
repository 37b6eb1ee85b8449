"""A suite that another program holds, runs and grades. One launch is one trial of many cases."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from evalgate.calls.admission import BudgetSpent
from evalgate.calls.caller import NOTHING_USED, LaunchCaller
from evalgate.calls.path import SuiteCalls
from evalgate.calls.prices import Pricing
from evalgate.config.suites import Suite
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import DIRECT, Router
from evalgate.errors import CallFault, FatalFault
from evalgate.progress import Progress
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.records.matching import match
from evalgate.records.trials import Trial, Usage, total_usage
from evalgate.runners.command import CommandTool
from evalgate.runners.frameworks import NodeTestTool, PytestTool
from evalgate.runners.promptfoo import PromptfooTool
from evalgate.runners.rows import unmeasured
from evalgate.runners.runner import Launcher
from evalgate.runners.tool import Hung, Tool, ToolLaunch

_TOOLS: Mapping[str, Callable[[Suite, Environment], Tool]] = {
    "command": CommandTool,
    "pytest": PytestTool,
    "vitest": NodeTestTool,
    "jest": NodeTestTool,
    "promptfoo": PromptfooTool,
}


@dataclass(frozen=True)
class Listing:
    """The cases that a runner was found to have."""

    cases: Sequence[Case]
    fingerprints: Mapping[str, str]
    # The ids of those that are left out for being skipped.
    skipped: frozenset[str] = frozenset()
    # Those that it took to find the cases, which stand for the first trials of a run.
    launches: Sequence[ToolLaunch] = ()


@dataclass(frozen=True)
class ExternalRunner:
    settings: Suite
    environment: Environment
    progress: Progress
    # Called only when the cases are needed, as it may take a launch.
    find_cases: Callable[["ExternalRunner"], Listing]
    # The cases were listed by another commit's suite than the one that runs.
    foreign: bool = False
    # The ids that some of them are known to have in the suite that runs.
    ids: Mapping[str, str] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)

    @cached_property
    def tool(self) -> Tool:
        return _TOOLS[self.settings.target.type](self.settings, self.environment)

    @cached_property
    def listing(self) -> Listing:
        listing = self.find_cases(self)
        if skipped := sorted(listing.skipped):
            self.notes.add(f"Skipped by the runner, and so not guarded: {listed(skipped, 3)}.")
        return listing

    @property
    def cases(self) -> Sequence[Case]:
        return self.listing.cases

    @property
    def fingerprints(self) -> Mapping[str, str]:
        return self.listing.fingerprints

    def spent_by(self, launch: ToolLaunch) -> Usage | None:
        """A program that cannot select its cases runs them all, and all are paid for."""
        pricing = Pricing(self.settings.target.price)
        return total_usage(row.spent(pricing) for row in launch.rows.values())

    def charge_listing_to(self, calls: SuiteCalls) -> None:
        """Counts the launches so far, for a suite in which they will serve as no trial."""
        for launch in self.listing.launches:
            usage = self.spent_by(launch)
            calls.count(len(launch.rows), usage or NOTHING_USED)
            # If the budget is spent, the first trial is refused and says so.
            with suppress(BudgetSpent):
                calls.budget.admit(len(launch.rows))
                calls.budget.settle("target", usage)

    def check_files(self) -> set[str]:
        return set()

    def test_files(self) -> set[str]:
        return {case.file for case in self.cases if case.file} | self.tool.test_files()

    def against(
        self, settings: Suite, environment: Environment, ids: Mapping[str, str] = {}
    ) -> "ExternalRunner":
        """That commit's suite as it stands, since its tests cannot be parted from its system."""
        listing = replace(self.listing, launches=())
        return ExternalRunner(settings, environment, self.progress, lambda _: listing, True, ids)

    def open(self, cases: Sequence[Case], router: Router = DIRECT) -> Launcher:
        return _Launcher(self, cases)


class _Attempt(NamedTuple):
    trials: list[Trial]
    # Cases that another launch may measure.
    again: list[Case]
    usage: Usage | None


class _Launcher(Launcher):
    shares_launches = True

    def __init__(self, runner: ExternalRunner, cases: Sequence[Case]) -> None:
        self._runner = runner
        self._tool = runner.tool
        self._pricing = Pricing(runner.settings.target.price)
        self._size = len(cases)
        self._unused = deque(runner.listing.launches)
        self._seen = {*runner.listing.skipped, *runner.fingerprints}
        # This suite's ids for cases that it has under another id, or (None) does not have.
        self._moved: Mapping[str, str | None] = runner.ids
        self._has_measured = False
        self._futile_launches = 0

    def launch(self, cases: Sequence[Case], call: LaunchCaller) -> list[Trial]:
        trials: dict[str, Trial] = {}
        pending = cases
        for retry in range(self._runner.settings.retries + 1):
            # A kept launch of every case is too good to spend on retrying a few.
            may_use_kept = not (retry and self._has_measured)
            attempt = partial(self._attempt, pending, call.router, may_use_kept)
            try:
                made = call("target", attempt, len(pending), retry=retry > 0)
            except CallFault as fault:
                trials |= {case.id: unmeasured(case.id, str(fault)) for case in pending}
                break
            trials |= {trial.case: trial for trial in made.trials}
            if not (pending := made.again):
                break
        return [trials[case.id] for case in cases]

    def _attempt(
        self, cases: Sequence[Case], router: Router, may_use_kept: bool, seconds: float
    ) -> _Attempt:
        kept = self._kept(cases, router) if may_use_kept else None
        launch = kept or self._fresh(cases, seconds, router)
        trials, again = [], []
        for case in cases:
            name = self._moved.get(case.id, case.id)
            if row := launch.rows.get(name or ""):
                trials.append(row.trial(case.id, self._pricing))
            else:
                gap = launch.gap_at(case.id)
                why = gap or f"The runner did not report this case. {launch.end_of_log}"
                trials.append(Trial(case=case.id, status="error", error=why, absent=not gap))
            if launch.fault or (row.status == "error" if row else name and not launch.covers(name)):
                again.append(case)
        self._has_measured |= any(trial.status != "error" for trial in trials)
        self._futile_launches += bool(launch.fault) or len(again) == self._size
        never_works = self._futile_launches > self._runner.settings.retries
        if isinstance(launch.fault, Hung) or (never_works and not self._has_measured):
            raise FatalFault(trials[0].error or "")
        self._note_uncounted_judges(launch)
        return _Attempt(trials, again, self._runner.spent_by(launch) or NOTHING_USED)

    def _note_uncounted_judges(self, launch: ToolLaunch) -> None:
        rows, settings = launch.rows.values(), self._runner.settings
        counted = self._tool.reports_judges or any(row.judge_usage for row in rows)
        if any(row.usage for row in rows) and not (counted or settings.proxy or settings.reuse):
            self._runner.notes.add(
                "The cost is the `usage` that the tests report, and leaves out any judge that they "
                "call. Set `proxy = true` to count every call."
            )

    def _kept(self, cases: Sequence[Case], router: Router) -> ToolLaunch | None:
        """The next of the launches that listed the cases, if it can stand for this one."""
        try:
            kept = self._unused.popleft()
        except IndexError:
            return None
        serves = all(kept.covers(case.id) for case in cases)
        return kept if serves and kept.route.hand_over(router) else None

    def _fresh(self, cases: Sequence[Case], seconds: float, router: Router) -> ToolLaunch:
        runner = self._runner
        asked = {self._moved.get(case.id) or case.id: case.input for case in cases}
        is_all = not runner.foreign and len(cases) == len(runner.cases)
        launch = self._tool.launch(None if is_all else asked, seconds, router)
        if runner.foreign:
            # pytest numbers dicts, so an inserted case shifts those after it.
            theirs = {name: row.fingerprint for name, row in launch.rows.items()}
            taken = dict.fromkeys(theirs.keys() & runner.fingerprints.keys())
            found = match(theirs, runner.fingerprints)
            self._moved = {**self._moved, **taken, **found, **runner.ids}
        elif unlisted := launch.rows.keys() - self._seen:
            self._seen |= unlisted
            runner.progress.warn(
                f"{listed(sorted(unlisted))} did not come back from the first launch, and will "
                "not count. Report every case in each launch, under the same id."
            )
        return launch
