"""`evalgate check`: run, compare with the base's baseline, and conclude."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from evalgate.analysis.assembly import whole_result
from evalgate.analysis.examples import explained
from evalgate.baselines.base_suite import BaseSuite
from evalgate.baselines.following import Follower
from evalgate.baselines.metric_check import limits_in_force
from evalgate.baselines.suite_baseline import SuiteBaseline
from evalgate.baselines.suite_check import SuiteChecker
from evalgate.config.suites import Gate
from evalgate.errors import MissingKeyError, UnusableShardsError, UsageError
from evalgate.gate.allowance import Allowance
from evalgate.gate.conclusion import Conclusion
from evalgate.github.event import Event, current_event
from evalgate.progress import Progress
from evalgate.project.base_commit import Base
from evalgate.project.left_out import left_out
from evalgate.project.loaded_suite import LoadedSuite
from evalgate.project.options import CheckOptions
from evalgate.project.revision import Revision
from evalgate.project.scope import Scope
from evalgate.project.watch import may_skip
from evalgate.project.workspace import Workspace
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.records.results import GateWarning, Result, SuiteResult
from evalgate.store.baselines import read_calibrations
from evalgate.trials.shards import Shards
from evalgate.trials.suite_run import prepared


@dataclass
class Plan:
    """All that is known of one configuration before the first call."""

    checker: SuiteChecker
    follower: Follower
    to_run: list[tuple[LoadedSuite, list[Case]]] = field(default_factory=list)
    baselines: dict[str, SuiteBaseline] = field(default_factory=dict)
    # Suites that need no call: skipped, deleted, or with nothing for a quick check.
    settled: list[SuiteResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[GateWarning] = field(default_factory=list)

    def limits(self, suite: LoadedSuite) -> int:
        base = BaseSuite.find(self.checker.base, self.baselines[suite.name])
        return len(limits_in_force(base, suite.settings))

    @property
    def parts(self) -> int:
        """Those that share the check's one bound: each suite, and each of its limits."""
        return sum(1 + self.limits(suite) for suite, _ in self.to_run)


def check(
    scope: Scope,
    options: CheckOptions,
    progress: Progress,
    base: Base | None = None,
    *,
    one_of: int = 1,
) -> Result:
    """`one_of` is the number of checks that make one verdict together, and so share its bound."""
    event = current_event()
    base = base or scope.base(options.base, event)
    notes = [*filter(None, [base.caution])]
    with planned(scope, options, progress, base) as plans:
        try:
            suites = _run(plans, options, progress, one_of)
            if event and event.from_fork and suites and all(map(_only_crashed, suites)):
                crash = next(case.failure for case in suites[0].cases if case.failure)
                raise MissingKeyError(f"Every trial crashed, as with no key: {crash.reason}")
        except MissingKeyError as error:
            if not (event and event.from_fork):
                raise
            suites = _none_run(plans, "this pull request gets no secrets, so nothing was measured")
            notes.append(f"{error} {_advice_for_fork(event)}")
        except UnusableShardsError as error:
            suites = _none_run(plans, str(error))
    for plan in plans:
        where = f"In `{plan.checker.config}`: " if plan.checker.config else ""
        notes += (where + note for note in plan.notes)
    return whole_result(
        suites + [each for plan in plans for each in plan.settled],
        *(warning for plan in plans for warning in plan.warnings),
        project=scope.folder,
        base_note=base.note,
        flags=scope.flags() + options.flags(),
        report_only=options.report_only,
        notes=tuple(notes),
        origin=event.origin if event else None,
    )


@contextmanager
def planned(
    scope: Scope, options: CheckOptions, progress: Progress, base: Base
) -> Iterator[list[Plan]]:
    """A plan for each configuration, those that this change deletes included."""
    if options.quick and options.shards:
        raise UsageError("`--from` takes its screening from the shards. Leave `--quick` out.")
    options = replace(options, watch=options.watch and base.is_change)
    with ExitStack() as stack:

        def begun(workspace: Workspace) -> Plan:
            before = stack.enter_context(Revision(workspace, base.commit)) if base.commit else None
            return _begin_plan(workspace, before, options, scope.config_of(workspace))

        plans = [*map(begun, scope.workspaces)]
        lost = left_out(scope, [plan.checker.base for plan in plans if plan.checker.base])
        plans += map(begun, lost.deleted)
        plans[0].warnings += lost.warnings
        plan_of = {plan.checker.workspace.project.path: plan for plan in plans}

        def unless_skipped(suite: LoadedSuite) -> LoadedSuite | None:
            plan = plan_of[suite.workspace.project.path]
            # Asked early for a runner, whose cases may cost a launch. `--tag` needs them anyway.
            if suite.settings.runner and not options.tags and _skips(plan, suite, options):
                return None
            plan.follower.note_cases(suite)
            return suite

        deleted = {name for plan in plans for name in _deleted(plan)}
        for suite, cases in scope.selected(options, progress, unless_skipped, deleted):
            with scope.naming(suite.workspace):
                _plan_suite(plan_of[suite.workspace.project.path], suite, cases, options)
        for plan in plans:
            _plan_deleted(plan, options)
        if not any(plan.to_run or plan.settled for plan in plans):
            raise UsageError(f"This change removes {listed(options.suites)}. Name another suite.")
        yield plans


def _begin_plan(
    workspace: Workspace, before: Revision | None, options: CheckOptions, config: str | None
) -> Plan:
    gate, notes = workspace.project.config.gate, []
    if before and before.committed:
        gate = before.config.gate if before.config else Gate()
        if problem := before.committed.problem:
            notes.append(f"The default `[gate]` applies, as the base's is unusable: {problem}")
    checker = SuiteChecker(workspace, before, options.over(gate), not options.filtered, config)
    return Plan(checker, Follower(workspace, before), notes=notes)


def _deleted(plan: Plan) -> list[str]:
    """The suites that only the base has."""
    workspace, before = plan.checker.workspace, plan.checker.base
    on_base = before.config.suites if before and before.config else {}
    return [name for name in on_base if name not in workspace.project.config.suites]


def _plan_deleted(plan: Plan, options: CheckOptions) -> None:
    for name in _deleted(plan):
        asked = name in options.suites or not (options.suites or options.filtered)
        baseline = plan.follower.baseline(name) if asked else None
        # Cases that went to another suite are checked there.
        if baseline and baseline.on_base and baseline.on_base.cases:
            plan.settled.append(plan.checker.check_deleted(baseline))


def _skips(plan: Plan, suite: LoadedSuite, options: CheckOptions) -> bool:
    """Settles the suite as skipped, if `watch` says that it may be."""
    skip = may_skip(suite, plan.checker.base, options)
    plan.notes += [note for note in skip.notes if note not in plan.notes]
    if skip.allowed:
        skipped = Conclusion("skipped", "nothing that the suite watches has changed")
        plan.settled.append(plan.checker.not_run(suite.name, skipped))
        return True
    return False


def _plan_suite(plan: Plan, suite: LoadedSuite, cases: list[Case], options: CheckOptions) -> None:
    checker = plan.checker
    if _skips(plan, suite, options):
        return
    baseline = plan.baselines[suite.name] = plan.follower.baseline(suite.name)
    # Read now, so that a damaged file is refused before any call.
    read_calibrations(checker.workspace.project.folder, suite.name)
    if options.quick:
        stable = baseline.once_stable(checker.gate.policy)
        if not stable:
            nothing = (
                "a quick check runs stable cases, and there is none. "
                "Run `evalgate baseline`, and commit its file"
            )
            plan.settled.append(checker.not_run(suite.name, Conclusion("inconclusive", nothing)))
            return
        cases = [case for case in cases if case.id in stable]
        if not cases and options.filtered:
            raise UsageError("None of the chosen cases is stable. Leave `--quick` out.")
    plan.to_run.append((suite, cases))


def _run(
    plans: Sequence[Plan], options: CheckOptions, progress: Progress, one_of: int
) -> list[SuiteResult]:
    to_run = [each for plan in plans for each in plan.to_run]
    owners = [plan for plan in plans for _ in plan.to_run]
    shards = Shards(options.shards) if options.shards else None
    joined = [shards.screened(suite, cases) for suite, cases in to_run] if shards else []
    if options.quick:
        options = replace(options, trials=options.trials or 1)
    results, allowance = [], Allowance(sum(plan.parts for plan in plans), one_of=one_of)
    with prepared(to_run, options, progress) as runs:
        for run, plan in zip(runs, owners, strict=True):
            if shards:
                run.take_over(shards.of(run.suite))
            run.begin("check", partial=options.quick, base=plan.checker.base_commit)
        for position, (run, plan) in enumerate(zip(runs, owners, strict=True)):
            measured = run.screened(joined[position]) if shards else run.screen()
            result = plan.checker.check(run, plan.baselines[run.suite.name], measured, allowance)
            results.append(explained(plan.checker.workspace, result))
    return results


def _only_crashed(suite: SuiteResult) -> bool:
    """As the user's own code does when it reads a key for itself, on the base as much as here."""
    run = [case for case in suite.cases if case.candidate]
    return bool(run) and all(
        case.failure
        and case.failure.check == "crash"
        and case.passing_output is None
        and not (
            case.confirmation and case.confirmation.control and case.confirmation.control.passes
        )
        for case in run
    )


def _none_run(plans: Sequence[Plan], reason: str) -> list[SuiteResult]:
    conclusion = Conclusion("inconclusive", reason)
    return [
        plan.checker.not_run(suite.name, conclusion) for plan in plans for suite, _ in plan.to_run
    ]


def _advice_for_fork(event: Event) -> str:
    number = event.origin.pull_request if event.origin else "NUMBER"
    return (
        "A maintainer who has read the change can evaluate it from a branch, where it runs with "
        f"the repository's secrets: `git fetch origin pull/{number}/head && git push origin "
        f"FETCH_HEAD:refs/heads/evaluate-{number}`, then open a pull request from that branch."
    )
