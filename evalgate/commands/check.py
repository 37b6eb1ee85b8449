"""`evalgate check`, from top to bottom: resolve, screen, decide, explain.

Resolve says what each case is held to, and makes no trial. Screen makes each case's first N trials.
Decide has the gate ask for as many more as it needs. Explain turns all that into a result.
"""

import random
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from evalgate.baselines import loosening
from evalgate.baselines.control import CheckSampler
from evalgate.baselines.holding import Holding
from evalgate.baselines.metric_check import MetricCheck, limits_in_force
from evalgate.baselines.suite_baseline import Follower
from evalgate.baselines.touched import ChosenCases, choose
from evalgate.commands.results import diff_of, suite_result, whole_result, with_verdict
from evalgate.config.suites import Gate
from evalgate.errors import MissingKeyError, UnusableShardsError, UsageError
from evalgate.gate.conclusion import (
    Conclusion,
    Findings,
    conclude_check,
    warnings_of,
    what_to_sign_off,
)
from evalgate.gate.holds import Reason
from evalgate.gate.sampler import Allowance, Screened
from evalgate.gate.stored_answers import SPOT_CHECKED, in_need_of_fresh_trials, why_not_reusable
from evalgate.gate.verdicts import Decision, decide, decide_without_trials
from evalgate.history.earlier_runs import Past, look_back
from evalgate.history.reverts import reverted_commit
from evalgate.integrations.github_event import Event, current_event
from evalgate.progress import Progress
from evalgate.prose import listed
from evalgate.records.baseline_files import read_calibrations
from evalgate.records.calibration import Calibrations
from evalgate.records.cases import Case
from evalgate.records.results import CaseResult, Diff, GateWarning, Result, SuiteResult
from evalgate.records.runs import MeasuredCase
from evalgate.repo.base_commit import Base
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import CheckOptions
from evalgate.repo.revision import Revision
from evalgate.repo.scope import Scope, left_out
from evalgate.repo.tree import Tree
from evalgate.repo.watch import may_skip
from evalgate.reports.examples import explained
from evalgate.trials.shards import Shards
from evalgate.trials.source import TrialSource, prepared
from evalgate.trials.summary import summarize
from evalgate.trials.totals import described


@dataclass(frozen=True)
class Package:
    """One configuration, beside its base."""

    tree: Tree
    base: Revision | None
    # The base's, with the flags laid over it.
    gate: Gate
    # What `--config` takes, among several configurations.
    config: str | None
    follower: Follower
    is_change: bool
    # The commit lands on a long-lived branch.
    lands: bool

    @property
    def is_its_own_base(self) -> bool:
        return not self.is_change or bool(self.base and self.base.commit == self.tree.commit)


@dataclass(frozen=True)
class Plan:
    """All that is known of one suite before its first trial."""

    package: Package
    suite: LoadedSuite
    choice: ChosenCases
    holding: Holding
    calibrations: Calibrations
    # No flag narrows the run.
    whole: bool

    @property
    def cases(self) -> Sequence[Case]:
        return self.choice.cases

    @property
    def rates_left_out(self) -> list[float]:
        records = (self.holding.holds[case.id].counts for case in self.choice.left_out)
        return [record.rate for record in records if record and record.rate is not None]

    @property
    def limits(self) -> int:
        return len(limits_in_force(self.holding.baseline.base, self.suite.settings))

    @property
    def base_trials(self) -> dict[str, int]:
        """The N that the base gives each case. A change cannot lower it for its own check."""
        baseline = self.holding.baseline
        if not (base := baseline.base):
            return {}
        known = {name: base.by_id.get(was.origin.id) for name, was in baseline.before.items()}
        asked = ((case, known.get(case.id) or case) for case in self.cases)
        wanted = ((case, was.trials or base.settings.trials) for case, was in asked)
        return {case.id: n for case, n in wanted if n > (case.trials or self.suite.settings.trials)}


@dataclass
class Resolved:
    plans: list[Plan] = field(default_factory=list)
    # Suites that need no trial: skipped, deleted, or with nothing for a quick check.
    settled: list[SuiteResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Those that belong to none of the suites.
    warnings: list[GateWarning] = field(default_factory=list)

    def note(self, package: Package, text: str) -> None:
        text = f"In `{package.config}`: {text}" if package.config else text
        self.notes += [] if text in self.notes else [text]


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
    with resolve(scope, options, progress, base) as resolved:
        try:
            suites = _measure(resolved.plans, options, progress, base, one_of)
            if event and event.from_fork and suites and all(map(_only_crashed, suites)):
                crash = next(case.failure for case in suites[0].cases if case.failure)
                raise MissingKeyError(f"Every trial crashed, as with no key: {crash.reason}")
        except MissingKeyError as error:
            if not (event and event.from_fork):
                raise
            unmeasured = "this pull request gets no secrets, so nothing was measured"
            suites = _none_run(resolved.plans, unmeasured)
            resolved.notes.append(f"{error} {_advice_for_fork(event)}")
        except UnusableShardsError as error:
            suites = _none_run(resolved.plans, str(error))
    return whole_result(
        suites + resolved.settled,
        *resolved.warnings,
        project=scope.folder,
        base_note=base.note,
        flags=scope.flags() + options.flags(),
        report_only=options.report_only,
        notes=(*filter(None, [base.caution]), *resolved.notes),
        origin=event.origin if event else None,
    )


def _measure(
    plans: Sequence[Plan], options: CheckOptions, progress: Progress, base: Base, one_of: int
) -> list[SuiteResult]:
    shards = Shards(options.shards) if options.shards else None
    joined = [shards.screened(plan.suite, plan.cases) if shards else [] for plan in plans]
    # Each suite, and each of its limits, has a share of the check's one bound on false blocks.
    results, allowance = [], Allowance(sum(1 + plan.limits for plan in plans), one_of=one_of)
    with prepared([(plan.suite, plan.cases) for plan in plans], options, progress) as sources:
        for plan, source in zip(plans, sources, strict=True):
            parts = shards.of(plan.suite) if shards else []
            trials = options.trials or (1 if options.quick else None)
            if parts and not plan.base_trials:
                # The shards' own numbers stand, unless this change lowers the base's.
                counts = (case.candidate for part in parts for case in part.cases)
                trials = min((each.trials for each in counts if each), default=None)
            source.begin(
                "check", trials, at_least=plan.base_trials, partial=options.quick, base=base.commit
            )
            source.take_over(parts)
            source.reuse.use_whole_trials(plan.cases, plan.choice.tags)
        for plan, source, made in zip(plans, sources, joined, strict=True):
            limits = MetricCheck(plan.holding, plan.cases, options)
            base_versions = limits.base_cases | plan.holding.base_versions
            sampler = CheckSampler(source, plan.holding, base_versions)
            measured, screened = _screen(plan, source, sampler, made, whole=not options.filtered)
            found, past = _decide(plan, source, sampler, limits, measured, screened, allowance)
            results.append(_explain(plan, source, found, past))
    if options.explain:
        from evalgate.commands.explain import with_causes

        # It comes after every verdict, so that it spends only what they leave of the budget.
        return [*with_causes(results, [(p.suite, p.holding) for p in plans], options, progress)]
    return results


# Resolve


@contextmanager
def resolve(
    scope: Scope, options: CheckOptions, progress: Progress, base: Base
) -> Iterator[Resolved]:
    """Finds the suites to run, and what each of their cases is held to."""
    if options.quick and options.shards:
        raise UsageError("`--from` takes its screening from the shards. Leave `--quick` out.")
    options, resolved = replace(options, watch=options.watch and base.is_change), Resolved()
    with ExitStack() as stack:

        def package_of(tree: Tree) -> Package:
            before = stack.enter_context(Revision(tree, base.commit)) if base.commit else None
            gate, committed = tree.project.config.gate, before and before.committed
            if committed:
                gate = committed.config.gate if committed.config else Gate()
            follower = Follower(
                tree, before, may_launch=not options.no_calls, may_set_up=options.may_set_up
            )
            package = Package(
                tree,
                before,
                options.over(gate),
                scope.config_of(tree),
                follower,
                base.is_change,
                base.lands,
            )
            if committed and (problem := committed.problem):
                resolved.note(
                    package, f"The default `[gate]` applies, as the base's is unusable: {problem}"
                )
            return package

        packages = [*map(package_of, scope.trees)]
        lost = left_out(scope, [package.base for package in packages if package.base])
        packages += map(package_of, lost.deleted)
        resolved.warnings += lost.warnings
        by_path = {package.tree.project.path: package for package in packages}

        def unless_skipped(suite: LoadedSuite) -> LoadedSuite | None:
            package = by_path[suite.tree.project.path]
            # Asked early for a runner, whose cases may cost a launch. `--tag` needs them anyway.
            if (
                suite.settings.runner
                and not options.tags
                and _skips(package, suite, options, resolved)
            ):
                return None
            package.follower.note(suite)
            return suite

        deleted = [(package, name) for package in packages for name in _deleted(package)]
        chosen = scope.selected(options, progress, unless_skipped, {name for _, name in deleted})
        for suite, cases in chosen:
            with scope.naming(suite.tree):
                _plan(by_path[suite.tree.project.path], suite, cases, options, resolved)
        for package, name in deleted:
            if name in options.suites or not (options.suites or options.filtered):
                resolved.settled += _check_deleted(package, name)
        if not (resolved.plans or resolved.settled):
            raise UsageError(f"This change removes {listed(options.suites)}. Name another suite.")
        yield resolved


def _skips(package: Package, suite: LoadedSuite, options: CheckOptions, resolved: Resolved) -> bool:
    skip = may_skip(suite, package.base, options)
    for note in skip.notes:
        resolved.note(package, note)
    if skip.allowed:
        skipped = Conclusion("skipped", "nothing that the suite watches has changed")
        resolved.settled.append(_not_run(package, suite.name, skipped))
    return skip.allowed


def _plan(
    package: Package,
    suite: LoadedSuite,
    cases: list[Case],
    options: CheckOptions,
    resolved: Resolved,
) -> None:
    if _skips(package, suite, options, resolved):
        return
    baseline = package.follower.baseline(suite.name)
    holding = Holding(baseline, suite, package.gate.policy, options.may_set_up, package.is_change)
    # Read now, so that a damaged file is refused before any call.
    calibrations = read_calibrations(package.tree.project.folder, suite.name)
    if options.quick:
        reasons = {hold.reason for hold in holding.holds.values()}
        if not any(reason.held_to or reason is Reason.SIGNED_OFF for reason in reasons):
            nothing = (
                "a quick check runs the cases that can block a change, and there is none. "
                "Run `evalgate baseline`, and commit its file"
            )
            resolved.settled.append(
                _not_run(package, suite.name, Conclusion("inconclusive", nothing))
            )
            return
        cases = [case for case in cases if holding.holds[case.id].matters(package.gate.policy)]
        if not cases and options.filtered:
            raise UsageError("None of the chosen cases is stable. Leave `--quick` out.")
    choice, whole = ChosenCases(cases), len(cases) == len(suite.cases) and not options.quick
    if options.watch and not (options.cases or options.shards):
        has_floor = whole and bool(package.gate.min_pass_rate)
        choice = choose(holding, cases, lands=package.lands, has_floor=has_floor)
    if choice.left_out and not choice.cases:
        skipped = Conclusion("skipped", "the change touches none of the chosen cases")
        resolved.settled.append(_not_run(package, suite.name, skipped))
    else:
        resolved.plans.append(Plan(package, suite, choice, holding, calibrations, whole))


def _deleted(package: Package) -> list[str]:
    """Lists the suites that only the base has."""
    on_base = package.base.config.suites if package.base and package.base.config else {}
    return [name for name in on_base if name not in package.tree.project.config.suites]


def _check_deleted(package: Package, name: str) -> list[SuiteResult]:
    """Gives no result if all of the suite's cases went to other suites, where they are checked."""
    baseline = package.follower.baseline(name)
    holding = Holding(baseline, None, package.gate.policy)
    if not holding.holds and baseline.base and (baseline.base.known or baseline.on_base):
        return []
    screened = [Screened(case, hold, None) for case, hold in holding.holds.items()]
    decision = decide_without_trials(screened, package.gate.policy)
    cases = [
        with_verdict(
            _gone(holding, case.id), case.hold, decision, accepted=baseline.signed_off(case.id)
        )
        for case in screened
    ]
    conclusion, diff = (
        Conclusion("pass", "the suite's removal is signed off"),
        Diff(policy=package.gate.policy, edits=(f"The suite `{name}` was removed.",)),
    )
    if any(case.verdict == "removed" for case in cases) or not (cases or baseline.suite_signed_off):
        config = f"--config {shlex.quote(package.config)} " if package.config else ""
        conclusion = Conclusion(
            "blocked" if "removed" in package.gate.fail_on else "inconclusive",
            "this change removes the suite. If that is meant, run "
            f'`evalgate accept {config}--suite {name} --reason "…"`',
        )
        reverts = package.base and reverted_commit(package.tree, package.base, None)
        diff = diff.model_copy(update={"reverts": reverts, "to_sign_off": ()})
    warnings = warnings_of(Findings(name, package.gate, cases, decision))
    return [_not_run(package, name, conclusion, cases=tuple(cases), diff=diff, warnings=warnings)]


# Screen


def _screen(
    plan: Plan,
    source: TrialSource,
    sampler: CheckSampler,
    made_elsewhere: Sequence[MeasuredCase],
    *,
    whole: bool,
) -> tuple[list[MeasuredCase], list[Screened]]:
    """Makes the first N trials. Stored answers may stand in for them, but never behind a block."""
    holds = plan.holding.holds
    gone = [name for name in plan.holding.baseline.gone if whole and name in holds]

    def beside_their_holds(measured: Sequence[MeasuredCase]) -> list[Screened]:
        held = [case for case in measured if holds[case.id].reason.held_to]
        regraded = [case for case in held if holds[case.id].edit == "surroundings"]
        can_regrade = regraded and not sampler.why_no_base_version()
        by_base = source.grade_by_base_checks(regraded) if can_regrade else {}
        screened = [Screened(name, holds[name], None) for name in gone]
        for case in measured:
            hold, counts = holds[case.id], by_base.get(case.id)
            if counts and counts.unmeasured and not source.calls.stopped:
                # The base's checks can no longer run.
                hold, counts = hold._replace(edit="opaque"), None
            kept = source.reuse.can_give_again(case.id)
            screened.append(
                Screened(case.id, hold, case.candidate, counts, bool(case.reused), kept)
            )
        return screened

    measured = source.screen(made_elsewhere)
    reused = [case for case in measured if case.reused]
    if reused and (why := _why_outdated(plan, source, reused)):
        measured = source.screen_again(measured, {case.id for case in reused}, why)
    screened, size = beside_their_holds(measured), plan.holding.records.total
    has_control = sampler.control().exists
    if again := in_need_of_fresh_trials(
        screened, plan.package.gate, size, plan.rates_left_out, has_control=has_control
    ):
        measured = source.screen_again(measured, {*again}, "they would have blocked this change")
        screened = beside_their_holds(measured)
    return measured + [_gone(plan.holding, name) for name in gone], screened


def _why_outdated(plan: Plan, source: TrialSource, reused: Sequence[MeasuredCase]) -> str | None:
    """Tries a few cases afresh, as something may have changed behind the model's address."""

    def most_telling(case: MeasuredCase) -> tuple[bool, bool, float]:
        return not plan.holding.holds[case.id].reason.held_to, bool(case.failure), random.random()

    chosen = sorted(reused, key=most_telling)[:SPOT_CHECKED]
    source.progress.begin(f"{plan.suite.name}: trying stored answers against fresh ones", None)
    why = why_not_reusable({case.id: case.candidate for case in chosen if case.candidate}, source)
    source.progress.end()
    if changed := source.reuse.changed_model:
        return f"they are from the model `{changed[0]}`, and `{changed[1]}` is served now"
    return why


def _gone(holding: Holding, name: str) -> MeasuredCase:
    return MeasuredCase(id=name, fingerprint=holding.baseline.before[name].fingerprint)


# Decide


def _decide(
    plan: Plan,
    source: TrialSource,
    sampler: CheckSampler,
    limits: MetricCheck,
    measured: Sequence[MeasuredCase],
    screened: Sequence[Screened],
    allowance: Allowance,
) -> tuple[Findings, Past]:
    holding, gate = plan.holding, plan.package.gate
    source.progress.begin(f"{plan.suite.name}: confirming", None)
    decision = decide(screened, gate.policy, holding.records, sampler, allowance)
    shown = [_in_the_version_that_regressed(plan, source, case, decision) for case in measured]
    past = _past(plan, source, measured, shown)
    run = [case for case in measured if case.candidate]
    metrics = limits.results(run, sampler, allowance, past.measured.values())
    source.progress.end()
    cases = [_case_result(plan, source, case, decision, past) for case in shown]
    return Findings(
        plan.suite.name,
        gate,
        cases,
        decision,
        metrics,
        signed_off=holding.baseline.suite_signed_off,
        contradicted=[
            case.id
            for case in cases
            if case.verdict != "regressed"
            and holding.contradicts_new_record(case.id, case.candidate)
        ],
        rates_left_out=plan.rates_left_out,
        whole=plan.whole,
        # A commit that changes nothing and fails nothing needs no comparison.
        nothing_to_compare=holding.has_nothing_to_compare
        and (plan.package.is_its_own_base or any(case.fails for case in screened)),
        stopped=source.calls.stopped,
        calls=source.calls.made,
        retried=source.calls.retried,
    ), past


# Explain


def _explain(plan: Plan, source: TrialSource, found: Findings, past: Past) -> SuiteResult:
    package, holding, header = plan.package, plan.holding, source.journal.header
    edits = [*loosening.edits_of(holding, package.base)]
    found = replace(found, loosened=[edit.text for edit in edits if edit.loosens])
    warnings = warnings_of(found)
    conclusion = conclude_check(found, warnings)
    to_sign_off = None if conclusion.result == "pass" else what_to_sign_off(found, warnings)
    reverts = None
    signable = to_sign_off is not None or any(metric.blocked for metric in found.metrics)
    if package.base and signable and conclusion.result in ("regressed", "blocked"):
        reverts = reverted_commit(package.tree, package.base, plan.suite.inputs)
    baseline_from: Literal["base", "working tree", "nowhere"] = "base"
    if not holding.baseline.has_records:
        baseline_from = "working tree" if holding.baseline.recorded_in_tree else "nowhere"
    result = suite_result(
        header,
        conclusion,
        base=header.base,
        config=package.config,
        calls=found.calls,
        reuse=source.reuse.summary(),
        left_out=len(plan.choice.left_out),
        cases=tuple(found.cases),
        summary=summarize(found.cases, source.calls.used),
        metrics=tuple(found.metrics),
        warnings=warnings,
        notes=(*found.decision.notes, *past.notes, *_notes(plan, header.models, whole=found.whole)),
        diff=diff_of(
            found.cases,
            found.decision,
            policy=package.gate.policy,
            baseline_from=baseline_from,
            edits=tuple(edit.text for edit in edits),
            recorded=past.recorded,
            reverts=reverts,
            to_sign_off=to_sign_off,
        ),
    )
    return explained(package.tree, result)


def _case_result(
    plan: Plan, source: TrialSource, case: MeasuredCase, decision: Decision, past: Past
) -> CaseResult:
    holding, decided = plan.holding, decision.cases[case.id]
    was, outputs = holding.baseline.before.get(case.id), source.journal.control_outputs
    version = decided.confirmation.version if decided.confirmation else "current"
    newly = holding.newly_records(case.id) and not holding.contradicts_new_record(
        case.id, case.candidate
    )
    regressed = decided.verdict == "regressed"
    return with_verdict(
        case,
        holding.holds[case.id],
        decision,
        accepted=holding.baseline.signed_off(case.id),
        baseline_output=outputs.get((case.id, version), past.outputs.get(case.fingerprint)),
        moved_from=holding.baseline.moved_from(case.id),
        newly_recorded=newly,
        signed_off_earlier=bool(was and was.entry and was.entry.retired),
        judge_note=plan.calibrations.note_on(case.failure.judge)
        if regressed and case.failure
        else None,
    )


def _in_the_version_that_regressed(
    plan: Plan, source: TrialSource, case: MeasuredCase, decision: Decision
) -> MeasuredCase:
    """Shows the question that the base asks and this change's answers to it, if those decided."""
    decided = decision.cases[case.id]
    if not (
        decided.verdict == "regressed"
        and decided.confirmation
        and decided.confirmation.version == "base"
    ):
        return case
    fingerprint = plan.holding.baseline.before[case.id].fingerprint
    asked = described(plan.holding.base_versions[case.id], fingerprint, 0)
    tried = source.journal.base_versions[case.id].summed_up(asked)
    fields = ("input", "chat", "expected", "fingerprint", "failure", "passing_output")
    return case.model_copy(update={name: getattr(tried, name) for name in fields})


def _past(
    plan: Plan, source: TrialSource, measured: Sequence[MeasuredCase], shown: Sequence[MeasuredCase]
) -> Past:
    holds, header = plan.holding.holds, source.journal.header
    stable = {name for name, hold in holds.items() if hold.reason.held_to == "record"}
    failing = {case.id: case.fingerprint for case in shown if case.failure}
    run = [case for case in measured if case.candidate]
    try:
        return look_back(plan.package.tree, header.base, header, run, stable, failing)
    except UsageError as error:
        return Past(notes=(f"Earlier runs were left out of this report. {error}",))


def _notes(plan: Plan, models: tuple[str, ...], *, whole: bool) -> Iterator[str]:
    yield from plan.suite.notes
    if not plan.choice.left_out and isinstance(plan.choice.why, str):
        yield f"Every case ran, as {plan.choice.why}."
    recorded = plan.holding.baseline.on_base or plan.holding.baseline.in_tree
    if recorded and recorded.models and models and recorded.models != models:
        before = listed(recorded.models)
        yield f"The served model is now {listed(models)}; the baseline's was {before}."
    if plan.package.gate.min_pass_rate and not whole:
        yield "`min_pass_rate` was not applied, as only part of the suite was run."


def _not_run(package: Package, name: str, conclusion: Conclusion, **more: Any) -> SuiteResult:
    return SuiteResult(
        name=name,
        config=package.config,
        commit=package.tree.commit,
        dirty=bool(package.tree.status.changed),
        base=package.base.commit if package.base else None,
        summary=summarize([]),
        **conclusion._asdict(),
        **more,
    )


def _none_run(plans: Sequence[Plan], reason: str) -> list[SuiteResult]:
    conclusion = Conclusion("inconclusive", reason)
    return [_not_run(plan.package, plan.suite.name, conclusion) for plan in plans]


def _only_crashed(suite: SuiteResult) -> bool:
    """Whether it did as code does that reads a missing key, on the base as much as here."""
    run = [case for case in suite.cases if case.candidate]
    return bool(run) and all(
        case.failure
        and case.failure.check == "crash"
        and case.passing_output is None
        and not (case.confirmation and case.confirmation.base_passed)
        for case in run
    )


def _advice_for_fork(event: Event) -> str:
    number = event.origin.pull_request if event.origin else "NUMBER"
    return (
        "A maintainer who has read the change can evaluate it from a branch, where it runs with "
        f"the repository's secrets: `git fetch origin pull/{number}/head && git push origin "
        f"FETCH_HEAD:refs/heads/evaluate-{number}`, then open a pull request from that branch."
    )
