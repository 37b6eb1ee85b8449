"""`evalgate check`, from top to bottom: resolve, screen, decide, explain.

Resolve says what each case is held to, and makes no trial. Screen makes each case's first N trials.
Decide has the gate ask for as many more as it needs. Explain turns all that into a result.
"""

import random
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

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
from evalgate.integrations.github_event import current_event
from evalgate.progress import Progress
from evalgate.prose import listed
from evalgate.records.baseline_files import read_calibrations
from evalgate.records.calibration import Calibrations
from evalgate.records.cases import Case
from evalgate.records.results import CaseResult, Diff, GateWarning, Outcome, Result, SuiteResult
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

_NOTHING_TO_RUN_QUICKLY = (
    "a quick check runs the cases that can block a change, and there is none. "
    "Run `evalgate baseline`: its stable cases count once the base branch has its file"
)


class Package:
    """One configuration, beside its base."""

    def __init__(self, tree: Tree, base: Revision | None, scope: Scope, options: CheckOptions):
        self.tree, self.base, self.options = tree, base, options
        # What `--config` takes, among several configurations.
        self.config = scope.config_of(tree)
        self.follower = Follower(tree, base, options)
        gate, self.notes = tree.project.config.gate, list[str]()
        if base and base.committed:
            gate = base.config.gate if base.config else Gate()
            if why := base.committed.problem:
                self.notes.append(f"The default `[gate]` applies, as the base's is unusable: {why}")
        self.gate = options.over(gate)

    def not_run(self, name: str, result: Outcome, reason: str, **more: Any) -> SuiteResult:
        return SuiteResult(
            name=name,
            result=result,
            reason=reason,
            config=self.config,
            commit=self.tree.commit,
            dirty=bool(self.tree.status.changed),
            base=self.base.commit if self.base else None,
            summary=summarize([]),
            **more,
        )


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
        return len(limits_in_force(self.holding.base, self.suite.settings))

    @property
    def base_trials(self) -> dict[str, int]:
        """The N that the base gives each case. A change cannot lower it for its own check."""
        base, usual = self.holding.base, self.suite.settings.trials
        asked = ((case, self.holding.on_base(case.id) or case) for case in self.cases)
        wanted = ((case, was.trials or base.settings.trials) for case, was in asked if base)
        return {case.id: trials for case, trials in wanted if trials > (case.trials or usual)}


class Resolved(NamedTuple):
    plans: list[Plan]
    # Suites that need no trial: skipped, deleted, or with nothing for a quick check.
    settled: list[SuiteResult]
    notes: list[str]
    # Those that belong to none of the suites.
    warnings: Sequence[GateWarning]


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
    with resolve(scope, options, progress, base) as (plans, settled, notes, warnings):
        try:
            suites = _measure(plans, options, progress, base, one_of)
            if event and event.from_fork and suites and all(map(_only_crashed, suites)):
                crash = next(case.failure for case in suites[0].cases if case.failure)
                raise MissingKeyError(f"Every trial crashed, as with no key: {crash.reason}")
        except (MissingKeyError, UnusableShardsError) as error:
            why = str(error)
            if isinstance(error, MissingKeyError):
                if not (event and event.from_fork):
                    raise
                why = "this pull request gets no secrets, so nothing was measured"
                notes.append(f"{error} {event.advice_for_forks}")
            suites = [plan.package.not_run(plan.suite.name, "inconclusive", why) for plan in plans]
    return whole_result(
        suites + settled,
        *warnings,
        project=scope.folder,
        base_note=base.note,
        flags=scope.flags() + options.flags(),
        report_only=options.report_only,
        notes=(*filter(None, [base.caution]), *notes),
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
        for plan, source, made in zip(plans, sources, joined, strict=True):
            trials, at_least = options.trials or (1 if options.quick else None), plan.base_trials
            if made and not at_least:
                # The shards' own numbers stand, unless this change lowers the base's.
                trials = min(case.candidate.trials for case in made if case.candidate)
            source.begin(
                "check", trials, at_least=at_least, partial=options.quick, base=base.commit
            )
            source.take_over(shards.of(plan.suite) if shards else [])
            source.reuse.use_whole_trials(plan.cases, plan.choice.tags)
        for plan, source, made in zip(plans, sources, joined, strict=True):
            sampler = CheckSampler(source, plan.holding, options)
            measured, screened = _screen(plan, sampler, made)
            found, past = _decide(plan, sampler, measured, screened, allowance)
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
    options, found = (
        replace(options, watch=options.watch and base.is_change),
        list[Plan | SuiteResult](),
    )
    with ExitStack() as stack:

        def package_of(tree: Tree) -> Package:
            before = stack.enter_context(Revision(tree, base.commit)) if base.commit else None
            return Package(tree, before, scope, options)

        packages = [*map(package_of, scope.trees)]
        lost = left_out(scope, [package.base for package in packages if package.base])
        packages += map(package_of, lost.deleted)
        by_path = {package.tree.project.path: package for package in packages}

        def unless_skipped(suite: LoadedSuite) -> LoadedSuite | None:
            package = by_path[suite.tree.project.path]
            # Asked early for a runner, whose cases may cost a launch. `--tag` needs them anyway.
            if suite.settings.runner and not options.tags and (skip := _skip(package, suite)):
                found.append(skip)
                return None
            package.follower.note(suite)
            return suite

        deleted = [(package, name) for package in packages for name in package.follower.deleted]
        chosen = scope.selected(options, progress, unless_skipped, {name for _, name in deleted})
        for suite, cases in chosen:
            package = by_path[suite.tree.project.path]
            with scope.naming(suite.tree):
                found.append(_skip(package, suite) or _plan(package, suite, cases, base))
        for package, name in deleted:
            if name in options.suites or not (options.suites or options.filtered):
                found += _check_deleted(package, name)
        if not found:
            raise UsageError(f"This change removes {listed(options.suites)}. Name another suite.")
        notes = (f"In `{p.config}`: {n}" if p.config else n for p in packages for n in p.notes)
        plans = [each for each in found if isinstance(each, Plan)]
        settled = [each for each in found if isinstance(each, SuiteResult)]
        yield Resolved(plans, settled, [*dict.fromkeys(notes)], lost.warnings)


def _skip(package: Package, suite: LoadedSuite) -> SuiteResult | None:
    skip = may_skip(suite, package.base, package.options)
    package.notes += skip.notes
    why = "nothing that the suite watches has changed"
    return package.not_run(suite.name, "skipped", why) if skip.allowed else None


def _plan(
    package: Package, suite: LoadedSuite, cases: list[Case], base: Base
) -> Plan | SuiteResult:
    name, options, policy = suite.name, package.options, package.gate.policy
    holding = Holding(package.follower.baseline(name), policy, options.may_set_up, base.is_change)
    # Read now, so that a damaged file is refused before any call.
    calibrations = read_calibrations(package.tree.project.folder, name)
    if options.quick:
        reasons = {hold.reason for hold in holding.holds.values()}
        if not any(reason.held_to or reason is Reason.SIGNED_OFF for reason in reasons):
            return package.not_run(name, "inconclusive", _NOTHING_TO_RUN_QUICKLY)
        cases = [case for case in cases if holding.holds[case.id].matters(policy)]
        if not cases and options.filtered:
            raise UsageError("None of the chosen cases is stable. Leave `--quick` out.")
    choice, whole = ChosenCases(cases), len(cases) == len(suite.cases) and not options.quick
    if options.watch and not (options.cases or options.shards):
        has_floor = whole and bool(package.gate.min_pass_rate)
        choice = choose(holding, cases, lands=base.lands, has_floor=has_floor)
    if choice.left_out and not choice.cases:
        return package.not_run(name, "skipped", "the change touches none of the chosen cases")
    return Plan(package, suite, choice, holding, calibrations, whole)


def _check_deleted(package: Package, name: str) -> list[SuiteResult]:
    """Gives no result if all of the suite's cases went to other suites, where they are checked."""
    baseline, gate = package.follower.baseline(name), package.gate
    holding = Holding(baseline, gate.policy)
    if not holding.holds and baseline.base and (baseline.base.known or baseline.on_base):
        return []
    screened = [Screened(case, hold, None) for case, hold in holding.holds.items()]
    decision = decide_without_trials(screened, gate.policy)
    cases = tuple(
        with_verdict(case, holding.holds[case.id], decision, accepted=baseline.signed_off(case.id))
        for case in holding.gone
    )
    diff = Diff(policy=gate.policy, edits=(f"The suite `{name}` was removed.",))
    conclusion = Conclusion("pass", "the suite's removal is signed off")
    if any(case.verdict == "removed" for case in cases) or not (cases or baseline.suite_signed_off):
        config = f"--config {shlex.quote(package.config)} " if package.config else ""
        conclusion = Conclusion(
            "blocked" if "removed" in gate.fail_on else "inconclusive",
            "this change removes the suite. If that is meant, run "
            f'`evalgate accept {config}--suite {name} --reason "…"`',
        )
        reverts = package.base and reverted_commit(package.tree, package.base, None)
        diff = diff.model_copy(update={"reverts": reverts, "to_sign_off": ()})
    warnings = warnings_of(Findings(name, gate, cases, decision))
    return [package.not_run(name, *conclusion, cases=cases, diff=diff, warnings=warnings)]


# Screen


def _screen(
    plan: Plan, sampler: CheckSampler, made_elsewhere: Sequence[MeasuredCase]
) -> tuple[list[MeasuredCase], list[Screened]]:
    """Makes the first N trials. Stored answers may stand in for them, but never behind a block."""
    source, holds = sampler.source, plan.holding.holds
    gone = [] if plan.package.options.filtered else plan.holding.gone

    def beside_their_holds(measured: Sequence[MeasuredCase]) -> Iterator[Screened]:
        held = [case for case in measured if holds[case.id].reason.held_to]
        regraded = [case for case in held if holds[case.id].edit == "surroundings"]
        can_regrade = regraded and not sampler.why_no_base_version()
        by_base = source.grade_by_base_checks(regraded) if can_regrade else {}
        for case in (*measured, *gone):
            hold, counts = holds[case.id], by_base.get(case.id)
            if counts and counts.unmeasured and not source.calls.stopped:
                # The base's checks can no longer run.
                hold, counts = hold._replace(edit="opaque"), None
            kept = source.reuse.can_give_again(case.id)
            yield Screened(case.id, hold, case.candidate, counts, bool(case.reused), kept)

    measured = source.screen(made_elsewhere)
    reused = [case for case in measured if case.reused]
    if reused and (why := _why_outdated(plan, source, reused)):
        measured = source.screen_again(measured, {case.id for case in reused}, why)
    screened, size = [*beside_their_holds(measured)], plan.holding.records.total
    if again := in_need_of_fresh_trials(
        screened, plan.package.gate, size, plan.rates_left_out, sampler.control()
    ):
        measured = source.screen_again(measured, again, "they would have blocked this change")
        screened = [*beside_their_holds(measured)]
    return measured + gone, screened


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


# Decide


def _decide(
    plan: Plan,
    sampler: CheckSampler,
    measured: Sequence[MeasuredCase],
    screened: Sequence[Screened],
    allowance: Allowance,
) -> tuple[Findings, Past]:
    holding, gate, source = plan.holding, plan.package.gate, sampler.source
    source.progress.begin(f"{plan.suite.name}: confirming", None)
    decision = decide(screened, gate.policy, holding.records, sampler, allowance)
    shown = {case.id: case for case in measured}
    for name, asked in holding.base_versions.items():
        decided, was = decision.cases.get(name), holding.baseline.before[name]
        if decided and (decided.verdict, decided.version) == ("regressed", "base"):
            shown[name] = source.journal.as_the_base_has_it(shown[name], asked, was.fingerprint)
    run = [case for case in measured if case.candidate]
    stable = {name for name, hold in holding.holds.items() if hold.reason.held_to == "record"}
    failing = {case.id: case.fingerprint for case in shown.values() if case.failure}
    past = look_back(plan.package.tree, source.journal.header, run, stable, failing)
    limits = MetricCheck(holding, run, plan.package.options)
    metrics = limits.results(sampler, allowance, past.measured.values())
    source.progress.end()
    return Findings(
        plan.suite.name,
        gate,
        [_case_result(plan, source, case, decision, past) for case in shown.values()],
        decision,
        metrics,
        edits=[*loosening.edits_of(holding, plan.package.base)],
        signed_off=holding.baseline.suite_signed_off,
        contradicted={case.id for case in run if holding.contradicts_new_record(case)},
        rates_left_out=plan.rates_left_out,
        whole=plan.whole,
        nothing_to_compare=holding.has_nothing_to_compare(screened),
        stopped=source.calls.stopped,
        calls=source.calls.made,
        retried=source.calls.retried,
    ), past


# Explain


def _explain(plan: Plan, source: TrialSource, found: Findings, past: Past) -> SuiteResult:
    package, header, warnings = plan.package, source.journal.header, warnings_of(found)
    conclusion, reverts = conclude_check(found, warnings), None
    to_sign_off = None if conclusion.result == "pass" else what_to_sign_off(found, warnings)
    signable = to_sign_off is not None or any(metric.blocked for metric in found.metrics)
    if package.base and signable and conclusion.result in ("regressed", "blocked"):
        reverts = reverted_commit(package.tree, package.base, plan.suite.inputs)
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
        notes=(*found.decision.notes, *past.notes, *_notes(plan, header.models)),
        diff=diff_of(
            found.cases,
            found.decision,
            policy=package.gate.policy,
            baseline_from=plan.holding.baseline.source,
            edits=tuple(edit.text for edit in found.edits),
            recorded=past.recorded,
            reverts=reverts,
            to_sign_off=to_sign_off,
        ),
    )
    return explained(package.tree, result, past.runs)


def _case_result(
    plan: Plan, source: TrialSource, case: MeasuredCase, decision: Decision, past: Past
) -> CaseResult:
    holding, decided = plan.holding, decision.cases[case.id]
    was, outputs = holding.baseline.before.get(case.id), source.journal.control_outputs
    judge = case.failure.judge if case.failure and decided.verdict == "regressed" else None
    return with_verdict(
        case,
        holding.holds[case.id],
        decision,
        accepted=holding.baseline.signed_off(case.id),
        baseline_output=outputs.get((case.id, decided.version), past.outputs.get(case.fingerprint)),
        moved_from=holding.baseline.moved_from(case.id),
        newly_recorded=holding.newly_records(case.id) and not holding.contradicts_new_record(case),
        signed_off_earlier=bool(was and was.entry and was.entry.retired),
        judge_note=plan.calibrations.note_on(judge),
    )


def _notes(plan: Plan, models: tuple[str, ...]) -> Iterator[str]:
    yield from plan.suite.notes
    if not plan.choice.left_out and isinstance(plan.choice.why, str):
        yield f"Every case ran, as {plan.choice.why}."
    recorded = plan.holding.baseline.on_base or plan.holding.baseline.in_tree
    if recorded and recorded.models and models and recorded.models != models:
        before = listed(recorded.models)
        yield f"The served model is now {listed(models)}; the baseline's was {before}."
    if plan.package.gate.min_pass_rate and not plan.whole:
        yield "`min_pass_rate` was not applied, as only part of the suite was run."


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
