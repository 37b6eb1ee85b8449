"""`evalgate doctor`: one trial of one case on each side, and what that says of the set-up."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from evalgate.baselines.suite_baseline import Follower, SuiteBaseline
from evalgate.checks.planning import paid_calls
from evalgate.commands import doctor_blind_spots
from evalgate.commands.doctor_agents import loaded
from evalgate.commands.doctor_control import control
from evalgate.commands.doctor_this_side import (
    attempt,
    counting_calls,
    model_calls,
    reuse,
    this_side,
)
from evalgate.commands.dry_run import price_of_a_check
from evalgate.errors import EvalgateError, UsageError
from evalgate.integrations.github_event import current_event
from evalgate.progress import Progress
from evalgate.records.cases import Case
from evalgate.records.previews import Checkup, Finding, SuiteCheckup
from evalgate.redaction import redact_json
from evalgate.repo.base_commit import find_base
from evalgate.repo.loaded_suite import LoadedSuite, load_suite
from evalgate.repo.options import RunOptions
from evalgate.repo.revision import Revision
from evalgate.repo.tree import Tree


def doctor(tree: Tree, suites: Sequence[str], base: str | None, progress: Progress) -> Checkup:
    names, general = tree.project.suite_names(suites), []
    examiner = _Examiner(tree, progress)
    with ExitStack() as stack:
        try:
            if commit := find_base(tree, base, current_event()).commit:
                examiner.base = stack.enter_context(Revision(tree, commit))
        except EvalgateError as error:
            general.append(examiner.broken("base", error))
        examined = tuple(map(examiner.examine, names))
    general.append(doctor_blind_spots.hook(tree.repository))
    every = [*general, *(finding for suite in examined for finding in suite.findings)]
    is_broken = any(finding.status == "broken" for finding in every)
    code = 2 if examiner.misconfigured else 3 if is_broken else 0
    checkup = Checkup(exit_code=code, suites=examined, findings=tuple(general))
    return Checkup.model_validate(redact_json(checkup.model_dump(mode="json")))


@dataclass
class _Examiner:
    tree: Tree
    progress: Progress
    base: Revision | None = None
    misconfigured: bool = field(default=False, init=False)

    def broken(self, topic: str, error: EvalgateError) -> Finding:
        self.misconfigured |= isinstance(error, UsageError)
        return Finding(topic=topic, status="broken", text=str(error))

    def examine(self, name: str) -> SuiteCheckup:
        """One suite's trouble does not keep the next from being examined."""
        topic = "baseline"
        try:
            held = Follower(self.tree, self.base).baseline(name)
            topic = "runner" if self.tree.project.config.suites[name].runner else "dataset"
            entries = held.in_tree.cases.items() if held.in_tree else ()
            stable = {case for case, entry in entries if not (entry.failures or entry.retired)}
            suite, case = self._one_case(name, stable)
        except EvalgateError as error:
            return SuiteCheckup(name=name, findings=(self.broken(topic, error),))
        return SuiteCheckup(name=name, case=case.id, findings=(*self._findings(suite, case, held),))

    def _one_case(self, name: str, stable: set[str]) -> tuple[LoadedSuite, Case]:
        """One that ought to pass, and that needs the judge if any does."""
        settings = self.tree.project.config.suites[name]
        # A test framework lists its cases for free. Another runner's first launch is the trial.
        limit = 1 if settings.runner and settings.runner.lists_cases else None
        only = (min(stable),) if stable and settings.runner and not limit else ()
        options = RunOptions(trials=1, limit=limit, cases=only)
        suite = load_suite(counting_calls(self.tree, name), name, self.progress, options)
        if suite.calls:
            # A trial for `doctor` neither reuses an answer nor stores one.
            suite.calls.replays = None
        return suite, max(
            suite.cases,
            key=lambda case: (case.id in only, case.id in stable, paid_calls(case, settings) > 0),
        )

    def _findings(self, suite: LoadedSuite, case: Case, held: SuiteBaseline) -> Iterator[Finding]:
        here, config = attempt(suite, case), self.tree.project.config
        # The rest is about the suite as the user wrote it, with no proxy added to count its calls.
        if suite.settings != (written := config.suites[suite.name]):
            suite = replace(suite, tree=self.tree, settings=written, calls=None)
        self.misconfigured |= isinstance(here.refused, UsageError)
        yield from this_side(suite, here)
        if not here.refused:
            yield from loaded(suite, case)
            yield from doctor_blind_spots.weak_checks(suite)
        if not here.problem:
            yield from model_calls(suite, here)
            yield from reuse(suite, here)
        if here.trial and not here.problem:
            yield price_of_a_check(suite, held, here.trial, config.gate.policy)
        yield from doctor_blind_spots.baseline(suite, held, config.gate.policy)
        is_recorded = all(held.entry_in_tree(each.id) for each in suite.cases)
        yield from control(suite, case, here, self.base, is_recorded=is_recorded)
        yield from doctor_blind_spots.shared_dependencies(suite)
        yield from doctor_blind_spots.idle_watch(suite)
