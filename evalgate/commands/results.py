"""Putting a result together from runs."""

from collections.abc import Sequence
from typing import Any

from evalgate.gate.conclusion import Conclusion, conclude_run
from evalgate.gate.holds import Hold
from evalgate.gate.verdicts import Decision
from evalgate.prose import counted
from evalgate.records.results import CaseResult, Diff, GateWarning, Outcome, Result, SuiteResult
from evalgate.records.runs import MeasuredCase, RunHeader
from evalgate.records.trials import Usage
from evalgate.trials.metrics import describe
from evalgate.trials.summary import possible_change, rate_pairs, summarize

_WORST_FIRST: tuple[Outcome, ...] = ("regressed", "blocked", "inconclusive", "pass", "skipped")


def case_result(case: MeasuredCase, **comparison: Any) -> CaseResult:
    # pydantic notes each field that it is given, and past 18 that takes 2 kB a case.
    given = {field: getattr(case, field) for field in case.model_fields_set}
    return CaseResult(**given, **comparison)


def with_verdict(case: MeasuredCase, hold: Hold, decision: Decision, **more: Any) -> CaseResult:
    decided = decision.cases[case.id]
    said = {
        # A fall is shown from the counts that it was confirmed against, and from no others.
        "baseline": hold.counts if decided.verdict == "regressed" else hold.record,
        "verdict": decided.verdict,
        "stable": decided.stable,
        "edited": hold.edit is not None,
        "unguarded": decided.unguarded,
        "confirmation": decided.confirmation,
        "evidence": decided.evidence,
    }
    given = (said | more).items()
    return case_result(case, **{key: value for key, value in given if value not in (None, False)})


def diff_of(cases: Sequence[CaseResult], decision: Decision, **more: Any) -> Diff:
    pairs = rate_pairs(cases)
    return Diff(
        guarded=sum(case.guarded for case in decision.cases.values()),
        group=decision.group,
        change=possible_change(pairs),
        better=sum(now > before for before, now in pairs),
        worse=sum(now < before for before, now in pairs),
        **more,
    )


def suite_result(header: RunHeader, conclusion: Conclusion, **more: Any) -> SuiteResult:
    if header.tree_changed:
        conclusion = Conclusion("inconclusive", header.tree_changed)
    provenance = {
        "commit",
        "dirty",
        "calls",
        "trials",
        "partial",
        "shard",
        "dataset_fingerprint",
        "target_fingerprint",
        "tree_fingerprint",
        "models",
        "reuse",
    }
    known = {key: getattr(header, key) for key in provenance} | conclusion._asdict()
    return SuiteResult(name=header.suite, run=header.id, **known | more)


def run_result(
    header: RunHeader, measured: Sequence[MeasuredCase], used: Usage | None = None, **more: Any
) -> SuiteResult:
    """A run on its own, with nothing to compare it to."""
    cases = tuple(map(case_result, measured))
    conclusion = conclude_run(measured, header.stopped)
    figures = {"summary": summarize(cases, used), "metrics": describe(measured)}
    return suite_result(header, conclusion, cases=cases, **figures, **more)


def whole_result(suites: Sequence[SuiteResult], *of_none: GateWarning, **more: Any) -> Result:
    """`of_none` are warnings that belong to none of these suites."""
    warnings = (*(warning for suite in suites for warning in suite.warnings), *of_none)
    conclusion = conclude_all(suites)._asdict()
    return Result(suites=tuple(suites), warnings=warnings, **conclusion, **more)


def conclude_all(suites: Sequence[SuiteResult]) -> Conclusion:
    worst = min((suite.result for suite in suites), key=_WORST_FIRST.index)
    deciding = [suite for suite in suites if suite.result == worst]
    if len(suites) == 1:
        return Conclusion(worst, deciding[0].reason)
    reasons = [f"`{suite.full_name}`: {suite.reason.rstrip('.')}" for suite in deciding]
    more = [f"and {counted(len(reasons) - 3, 'more suite')}"] if len(reasons) > 3 else []
    return Conclusion(worst, "; ".join(reasons[:3] + more))
