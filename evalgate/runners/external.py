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
from evalgate.config.runners import (
    CommandRunnerSettings,
    NodeTestSettings,
    PromptfooSettings,
    PytestSettings,
)
from evalgate.config.suites import Suite
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import DIRECT, Router
from evalgate.errors import CallFault, FatalFault, InconclusiveError, UsageError
from evalgate.progress import Progress
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.records.matching import match
from evalgate.records.trials import Trial, Usage, total_usage
from evalgate.runners.command import CommandTool
from evalgate.runners.frameworks import NodeTestTool, PytestTool
from evalgate.runners.promptfoo import PromptfooTool
from evalgate.runners.rows import ResultRow, unmeasured
from evalgate.runners.tool import Launched, Tool


@dataclass(frozen=True)
class Recorded:
    """What the baseline says that the suite has."""

    fingerprints: Mapping[str, str] = field(default_factory=dict)
    stable: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Listing:
    cases: Sequence[Case]
    fingerprints: Mapping[str, str]
    # What each case was listed from, and those that are left out for being skipped.
    rows: Mapping[str, ResultRow] = field(default_factory=dict)
    # They stand for the first trials of a run.
    launches: Sequence[Launched] = ()

    @property
    def skipped(self) -> set[str]:
        return self.rows.keys() - self.fingerprints.keys()


def collected(tool: Tool, settings: Suite, recorded: Recorded) -> Listing | None:
    """With no case run, if the tool can do that."""
    launched = tool.collect(settings.timeout)
    return _listing([_usable(launched)], recorded, are_trials=False) if launched else None


def launched_for(
    tool: Tool,
    settings: Suite,
    recorded: Recorded,
    only: Sequence[str] | None,
    trials: int,
    router: Router,
) -> Listing:
    """One launch, or up to `trials` while there is a doubt. `only` are recorded ids."""
    wanted = None if only is None else [Case(id=name, input=None) for name in only]
    expected = set(recorded.fingerprints if only is None else only)
    launches: list[Launched] = []
    # It takes two launches to say that a case is gone.
    while len(launches) < max(trials, 2):
        launches.append(_usable(tool.launch(wanted, settings.timeout, router)))
        rows = _best_rows(launches)
        hopeless = len(launches) > settings.retries and not any(each.measured for each in launches)
        known = rows and expected <= rows.keys() and not any(map(_may_lack_content, rows.values()))
        if known or hopeless or launches[-1].fault == "hung":
            break
    return _listing(launches, recorded, are_trials=True)


def _usable(launched: Launched) -> Launched:
    if launched.fault == "mistake":
        raise UsageError(launched.gap_at(""))
    return launched


def _may_lack_content(row: ResultRow) -> bool:
    return row.status == "error" and row.content is None


def _best_rows(launches: Sequence[Launched]) -> dict[str, ResultRow]:
    rows: dict[str, ResultRow] = {}
    for launched in launches:
        for name, row in launched.rows.items():
            if name not in rows or (row.measured and not rows[name].measured):
                rows[name] = row
    return rows


def _listing(launches: Sequence[Launched], recorded: Recorded, *, are_trials: bool) -> Listing:
    rows = _best_rows(launches)
    cases, fingerprints = [], {}
    for name, row in rows.items():
        if row.status != "skip" or name in recorded.stable:
            cases.append(row.case())
            fingerprints[name] = row.fingerprint
            if row.content is None and row.status != "pass":
                # A case that ended early may not have said what it is.
                fingerprints[name] = recorded.fingerprints.get(name, fingerprints[name])
    for name, fingerprint in recorded.fingerprints.items():
        if name not in rows and not _is_gone(name, launches, recorded):
            cases.append(Case(id=name, input=None))
            fingerprints[name] = fingerprint
    if not cases:
        gaps = [each.gap_at(start) for each in launches for start in each.gaps]
        raise InconclusiveError(gaps[-1] if gaps else "The runner skips every case.")
    return Listing(cases, fingerprints, rows, launches if are_trials else ())


def _is_gone(case: str, launches: Sequence[Launched], recorded: Recorded) -> bool:
    """Of a recorded case with no row. One that is not gone stays, and is unmeasured."""
    if any(each.asked and case not in each.asked for each in launches):
        return False
    if case not in recorded.stable and any(each.rows for each in launches):
        return True
    return any(each.gap_at(case) is None for each in launches)


def tool_for(settings: Suite, environment: Environment) -> Tool:
    match settings.target:
        case PytestSettings() as runner:
            return PytestTool(runner, environment, settings.python)
        case NodeTestSettings() as runner:
            return NodeTestTool(runner, environment)
        case PromptfooSettings() as runner:
            return PromptfooTool(runner, environment)
        case runner:
            assert isinstance(runner, CommandRunnerSettings)
            return CommandTool(runner, environment)


@dataclass(frozen=True)
class ExternalRunner:
    settings: Suite
    environment: Environment
    progress: Progress
    # Called only when the cases are needed, as it may take a launch.
    find_cases: Callable[[], Listing]
    # The cases were listed by another commit's suite than the one that runs.
    foreign: bool = False
    # The ids that some of them are known to have in the suite that runs.
    ids: Mapping[str, str] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)

    @cached_property
    def listing(self) -> Listing:
        listing = self.find_cases()
        if skipped := sorted(listing.skipped):
            self.notes.add(f"Skipped by the runner, and so not guarded: {listed(skipped, 3)}.")
        return listing

    @property
    def cases(self) -> Sequence[Case]:
        return self.listing.cases

    @property
    def fingerprints(self) -> Mapping[str, str]:
        return self.listing.fingerprints

    def charge_listing_to(self, calls: SuiteCalls) -> None:
        """For a suite whose launches so far will serve as no trial, but were paid for."""
        pricing = Pricing(self.settings.target.price)
        for launched in self.listing.launches:
            usage = total_usage(row.spent(pricing) for row in launched.rows.values())
            calls.count(len(launched.rows), usage or NOTHING_USED)
            # If the budget is spent, the first trial is refused and says so.
            with suppress(BudgetSpent):
                calls.budget.admit(len(launched.rows))
                calls.budget.settle("target", usage)

    def check_files(self) -> set[str]:
        return set()

    def test_files(self) -> set[str]:
        """The files that hold the tests or their assertions, relative to the configuration."""
        named = {case.file for case in self.cases if case.file}
        return named | tool_for(self.settings, self.environment).test_files()

    def against(
        self, settings: Suite, environment: Environment, ids: Mapping[str, str] = {}
    ) -> "ExternalRunner":
        """That commit's suite as it stands, since its tests cannot be parted from its system."""
        listing = replace(self.listing, launches=())
        return ExternalRunner(settings, environment, self.progress, lambda: listing, True, ids)

    def open(self, cases: Sequence[Case], router: Router = DIRECT) -> "_Launcher":
        return _Launcher(self, cases)


class _Attempt(NamedTuple):
    trials: list[Trial]
    # Cases that another launch may measure.
    again: list[Case]
    usage: Usage | None


class _Launcher:
    independent = False
    shares_launches = True

    def __init__(self, runner: ExternalRunner, cases: Sequence[Case]) -> None:
        self._runner = runner
        self._tool = tool_for(runner.settings, runner.environment)
        self._pricing = Pricing(runner.settings.target.price)
        self._size = len(cases)
        self._unused = deque(runner.listing.launches)
        self._seen = {*runner.listing.rows, *runner.listing.fingerprints}
        # This suite's ids for cases that it has under another id, or (None) does not have.
        self._moved: Mapping[str, str | None] = runner.ids
        self._has_measured = False
        self._futile_launches = 0

    def launch(self, cases: Sequence[Case], call: LaunchCaller) -> list[Trial]:
        trials: dict[str, Trial] = {}
        pending = cases
        for retry in range(self._runner.settings.retries + 1):
            # A kept launch of every case is too good to spend on retrying a few.
            attempt = partial(
                self._attempt, pending, call.router, not (retry and self._has_measured)
            )
            try:
                made = call("target", attempt, len(pending), retry=retry > 0)
            except CallFault as fault:
                trials |= {case.id: unmeasured(case.id, str(fault)) for case in pending}
                break
            trials |= {trial.case: trial for trial in made.trials}
            if not (pending := made.again):
                break
        return [trials[case.id] for case in cases]

    def regrade(self, case: Case, trial: Trial, call: LaunchCaller) -> None:
        return None

    def close(self) -> None:
        pass

    def _attempt(
        self, cases: Sequence[Case], router: Router, may_use_kept: bool, seconds: float
    ) -> _Attempt:
        kept = self._kept(cases, router) if may_use_kept else None
        launched = kept or self._fresh(cases, seconds, router)
        trials, again = [], []
        for case in cases:
            name = self._moved.get(case.id, case.id)
            if row := launched.rows.get(name or ""):
                trials.append(row.trial(case.id, self._pricing))
            else:
                missing = f"The runner did not report this case. {launched.end_of_log}"
                gap = launched.gap_at(case.id)
                absent = {"absent": not (gap or launched.fault)}
                trials.append(unmeasured(case.id, gap or missing).model_copy(update=absent))
            unasked = name and launched.asked is not None and name not in launched.asked
            if launched.fault or (row.status == "error" if row else unasked):
                again.append(case)
        self._stop_if_futile(launched, trials, len(again))
        # A program that cannot select its cases runs them all, and all are paid for.
        usage = total_usage(row.spent(self._pricing) for row in launched.rows.values())
        self._note_uncounted_judges(launched)
        return _Attempt(trials, again, usage or NOTHING_USED)

    def _note_uncounted_judges(self, launched: Launched) -> None:
        rows, settings = launched.rows.values(), self._runner.settings
        counted = self._tool.reports_judges or any(row.judge_usage for row in rows)
        if any(row.usage for row in rows) and not (counted or settings.proxy or settings.reuse):
            self._runner.notes.add(
                "The cost is the `usage` that the tests report, and leaves out any judge that they "
                "call. Set `proxy = true` to count every call."
            )

    def _kept(self, cases: Sequence[Case], router: Router) -> Launched | None:
        try:
            kept = self._unused.popleft()
        except IndexError:
            return None
        serves = kept.asked is None or all(case.id in kept.asked for case in cases)
        return kept if serves and kept.route.hand_over(router) else None

    def _fresh(self, cases: Sequence[Case], seconds: float, router: Router) -> Launched:
        runner = self._runner
        if not runner.foreign and len(cases) == len(runner.cases):
            launched = self._tool.launch(None, seconds, router)
        else:
            ids = [self._moved.get(case.id) or case.id for case in cases]
            renamed = zip(cases, ids, strict=True)
            wanted = [case.model_copy(update={"id": name}) for case, name in renamed]
            launched = self._tool.launch(wanted, seconds, router)
        if runner.foreign:
            self._moved = {
                **self._moved,
                **_moved(runner.fingerprints, launched.rows),
                **runner.ids,
            }
        elif unlisted := launched.rows.keys() - self._seen:
            self._seen |= unlisted
            runner.progress.warn(
                f"{listed(sorted(unlisted))} did not come back from the first launch, and will "
                "not count. Report every case in each launch, under the same id."
            )
        return launched

    def _stop_if_futile(self, launched: Launched, trials: Sequence[Trial], errors: int) -> None:
        self._has_measured |= any(trial.status != "error" for trial in trials)
        self._futile_launches += bool(launched.fault) or errors == self._size
        never_works = self._futile_launches > self._runner.settings.retries
        if launched.fault == "hung" or (never_works and not self._has_measured):
            raise FatalFault(trials[0].error or "")


def _moved(ours: Mapping[str, str], theirs: Mapping[str, ResultRow]) -> dict[str, str | None]:
    """`ours` are fingerprints. pytest numbers dicts, so an inserted case shifts those after it."""
    found = match({name: row.fingerprint for name, row in theirs.items()}, ours)
    return {name: found.get(name) for name in ours if name in found or name in theirs}
