"""One suite against its baseline: verdicts, the evidence for them, and the suite's result."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from evalgate.analysis.assembly import diff_of, suite_result, with_verdict
from evalgate.analysis.earlier_runs import Past, look_back
from evalgate.analysis.reverts import reverted_commit
from evalgate.analysis.summary import summarize
from evalgate.baselines import edits
from evalgate.baselines.base_suite import BaseSuite
from evalgate.baselines.fresh_evidence import on_fresh_evidence, with_answers
from evalgate.baselines.holding import Holding
from evalgate.baselines.metric_check import MetricCheck
from evalgate.baselines.suite_baseline import SuiteBaseline
from evalgate.baselines.suite_sampler import SuiteSampler
from evalgate.config.suites import Gate
from evalgate.errors import UsageError
from evalgate.gate.allowance import Allowance
from evalgate.gate.conclusion import Conclusion, conclude_check
from evalgate.gate.metrics.wording import warnings_on
from evalgate.gate.near_misses import record_status
from evalgate.gate.sampler import Decision
from evalgate.gate.verdicts import decide
from evalgate.gate.warnings import Circumstances, warnings_of
from evalgate.project.inputs import SuiteInputs
from evalgate.project.revision import Revision
from evalgate.project.workspace import Workspace
from evalgate.prose import listed
from evalgate.records.calibration import Calibrations
from evalgate.records.metrics import MetricResult
from evalgate.records.results import CaseResult, Diff, SuiteResult
from evalgate.records.runs import MeasuredCase
from evalgate.records.trials import Version
from evalgate.store.baselines import read_calibrations
from evalgate.trials.suite_run import SuiteRun


@dataclass(frozen=True)
class SuiteChecker:
    workspace: Workspace
    base: Revision | None
    # The base's, with the flags laid over it.
    gate: Gate
    # No filter left cases out, so a case of the baseline that was not run is gone.
    unfiltered: bool
    # What `--config` takes, among several configurations.
    config: str | None = None

    @property
    def base_commit(self) -> str | None:
        return self.base.commit if self.base else None

    def check(
        self,
        run: SuiteRun,
        baseline: SuiteBaseline,
        measured: list[MeasuredCase],
        allowance: Allowance,
    ) -> SuiteResult:
        stable = baseline.stable(self.gate.policy)
        decided = partial(self._decided, run, baseline)
        return on_fresh_evidence(run, measured, stable, self.gate, allowance, decided)

    def _decided(
        self,
        run: SuiteRun,
        baseline: SuiteBaseline,
        measured: list[MeasuredCase],
        allowance: Allowance,
    ) -> SuiteResult:
        gone = baseline.gone([case.id for case in run.suite.cases]) if self.unfiltered else []
        base = BaseSuite.find(self.base, baseline)
        holding = Holding(baseline, base, self.gate.policy)
        screened = [with_answers(holding.screened(case), case, run) for case in measured + gone]
        whole = not run.header.partial
        metric_check = MetricCheck(run.suite, baseline, holding.base, measured, whole)
        sampler = SuiteSampler(run, holding.base, metric_check.base_cases | holding.base_versions)
        records, policy = baseline.deciding.cases.values(), self.gate.policy
        flaky = sum(record_status(record, policy) == "flaky" for record in records)
        decision = decide(screened, policy, len(records), sampler, allowance, flaky)
        shown = [_in_version_shown(case, run, baseline, decision) for case in measured]
        past = self._past(run, measured, shown, baseline)
        metrics = metric_check.results(sampler, allowance, past.measured.values())
        run.progress.end()

        calibrations = read_calibrations(self.workspace.project.folder, baseline.suite)
        cases = tuple(
            with_verdict(
                case,
                first_trials,
                decision,
                accepted=baseline.signed_off(case.id),
                baseline_output=run.totals.control_outputs.get(
                    (case.id, _version_shown(case, decision)), past.outputs.get(case.fingerprint)
                ),
                edited=first_trials.edited and case.id not in holding.edited_earlier,
                moved_from=baseline.moved_from(case.id),
                unguarded=case.id in holding.edited_earlier
                and decision.cases[case.id].verdict == "changed",
                newly_recorded=holding.newly_records(case)
                and not holding.contradicts_new_record(case),
                judge_note=_judge_note(case, decision, calibrations),
            )
            for case, first_trials in zip(shown + gone, screened, strict=True)
        )
        circumstances = self._circumstances(run, holding, cases)
        warnings = warnings_of(baseline.suite, cases, decision, circumstances)
        warnings += (*warnings_on(baseline.suite, metrics),)
        stopped = run.calls.stopped
        conclusion = conclude_check(
            cases,
            decision,
            self.gate,
            whole=whole,
            stopped=stopped,
            warnings=warnings,
            metrics=metrics,
        )
        shared = sampler.shared_environment() if decision.unsettled else None
        edited = {case.id for case in screened if case.edited}
        signable = self._a_sign_off_would_lift(conclusion, cases, metrics)
        return suite_result(
            run.header,
            conclusion,
            base=self.base_commit,
            config=self.config,
            calls=run.calls.made,
            reuse=run.reuse.summary(),
            cases=cases,
            summary=summarize(cases, run.calls.used, edited),
            metrics=metrics,
            warnings=warnings,
            notes=(*decision.notes, *past.notes, *self._notes(run, baseline, shared)),
            diff=diff_of(
                cases,
                edited,
                decision,
                policy=self.gate.policy,
                baseline_from=baseline.source,
                edits=(
                    *self._edits(baseline),
                    *edits.case_edits(cases, same_cases=circumstances.same_cases),
                ),
                recorded=past.recorded,
                reverts=self._reverts(run.suite.inputs) if signable else None,
            ),
        )

    def check_deleted(self, baseline: SuiteBaseline) -> SuiteResult:
        """A suite that the base has and this change does not."""
        gone = baseline.gone([])
        screened = [*map(Holding(baseline, None, self.gate.policy).screened, gone)]
        decision = decide(screened, "strict", len(gone), None)
        stable = baseline.stable(self.gate.policy)
        cases = tuple(
            with_verdict(
                case, first_trials, decision, accepted=baseline.signed_off(case.id)
            ).model_copy(update={"stable": case.id in stable})
            for case, first_trials in zip(gone, screened, strict=True)
        )
        conclusion = Conclusion("pass", "the suite's removal is signed off")
        if any(case.verdict == "removed" for case in cases):
            config = f"--config {shlex.quote(self.config)} " if self.config else ""
            conclusion = Conclusion(
                "blocked" if "removed" in self.gate.fail_on else "inconclusive",
                "this change removes the suite. If that is meant, run "
                f'`evalgate accept {config}--suite {baseline.suite} --reason "…"`',
            )
        diff = Diff(
            policy=self.gate.policy,
            edits=(f"The suite `{baseline.suite}` was removed.",),
            reverts=None if conclusion.result == "pass" else self._reverts(None),
        )
        warnings = warnings_of(baseline.suite, cases, decision, Circumstances())
        return self.not_run(baseline.suite, conclusion, cases=cases, diff=diff, warnings=warnings)

    def not_run(self, name: str, conclusion: Conclusion, **more: Any) -> SuiteResult:
        return SuiteResult(
            name=name,
            config=self.config,
            commit=self.workspace.commit,
            dirty=bool(self.workspace.status.changed),
            base=self.base_commit,
            summary=summarize([]),
            **conclusion._asdict(),
            **more,
        )

    def _a_sign_off_would_lift(
        self, conclusion: Conclusion, cases: Sequence[CaseResult], metrics: Sequence[MetricResult]
    ) -> bool:
        edits_block = {"changed", "removed"}.intersection(self.gate.fail_on)
        return conclusion.result == "regressed" or (
            conclusion.result == "blocked"
            and any([*(c.verdict in edits_block for c in cases), *(m.blocked for m in metrics)])
        )

    def _reverts(self, inputs: SuiteInputs | None) -> str | None:
        return reverted_commit(self.workspace, self.base, inputs) if self.base else None

    def _past(
        self,
        run: SuiteRun,
        measured: list[MeasuredCase],
        shown: list[MeasuredCase],
        baseline: SuiteBaseline,
    ) -> Past:
        stable = baseline.stable(self.gate.policy)
        failing = {case.id: case.fingerprint for case in shown if case.failure}
        try:
            return look_back(
                self.workspace, self.base_commit, run.header, measured, stable, failing
            )
        except UsageError as error:
            return Past(notes=(f"Earlier runs were left out of this report. {error}",))

    def _circumstances(
        self, run: SuiteRun, holding: Holding, cases: Sequence[CaseResult]
    ) -> Circumstances:
        return Circumstances(
            contradicted=[
                case.id
                for case in cases
                if case.verdict != "regressed" and holding.contradicts_new_record(case)
            ],
            same_cases=bool(holding.base and holding.base.has_the_cases_of(run.suite)),
            calls=run.calls.made,
            retried=run.calls.retried,
        )

    def _edits(self, baseline: SuiteBaseline) -> Iterator[str]:
        config = self.workspace.project.config
        if self.base and self.base.config:
            yield from edits.gate_edits(self.base.config.gate, config.gate)
            if before := self.base.suite(baseline.suite):
                yield from edits.suite_edits(before, config.suites[baseline.suite])
        yield from edits.baseline_edits(baseline, self.gate.policy)

    def _notes(self, run: SuiteRun, baseline: SuiteBaseline, shared: str | None) -> Iterator[str]:
        yield from run.suite.notes
        if shared:
            yield f"The cause may yet be this change: {shared}."
        before, now = baseline.deciding.models, run.header.models
        if before and now and before != now:
            yield f"The served model is now {listed(now)}; the baseline's was {listed(before)}."
        if self.gate.min_pass_rate and run.header.partial:
            yield "`min_pass_rate` was not applied, as only part of the suite was run."


def _version_shown(case: MeasuredCase, decision: Decision) -> Version:
    """An edited case is reported in the version that regressed."""
    decided = decision.cases[case.id]
    regressed = decided.verdict == "regressed"
    return decided.confirmation.version if regressed and decided.confirmation else "current"


def _in_version_shown(
    case: MeasuredCase, run: SuiteRun, baseline: SuiteBaseline, decision: Decision
) -> MeasuredCase:
    if _version_shown(case, decision) == "current":
        return case
    return run.in_base_version(case, baseline.deciding.cases[case.id].fingerprint)


def _judge_note(case: MeasuredCase, decision: Decision, known: Calibrations) -> str | None:
    judge = case.failure.judge if case.failure else None
    if not judge or decision.cases[case.id].verdict != "regressed":
        return None
    if checked := next((each for each in known.judges if each.judge == judge), None):
        kappa = "" if checked.kappa is None else f", kappa {checked.kappa:.2f}"
        return (
            f"This rests on the judge alone, which agreed with {checked.agrees} of "
            f"{checked.labelled} labels ({checked.agreement:.0%}{kappa})."
        )
    state = "has changed since it was calibrated" if known.judges else "is unchecked"
    return f"This rests on the judge alone, which {state}. `evalgate calibrate` measures it."
