"""From verdicts to a suite's warnings and result.

A warning is something that needs a look though it does not block. A harmless change gets none.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from evalgate.config.suites import Gate
from evalgate.gate.holds import RECORD_ON_THE_BASE
from evalgate.gate.verdicts import Decision
from evalgate.prose import counted, listed
from evalgate.records.metrics import MetricResult
from evalgate.records.results import CaseResult, GateWarning, Outcome, Verdict, WarningKind
from evalgate.records.runs import MeasuredCase, rates_of

_RETRIED_SHARE = 0.1
_RECORD = "Run `evalgate baseline`, and commit its file."
_RECORD_THE_BASE = "Run `evalgate baseline` on the base branch, and commit its file."
_WHAT_HAPPENED: dict[Verdict, tuple[WarningKind, str]] = {
    "removed": ("removed", "removed"),
    "changed": ("changed", "edited"),
    "drifted": ("drifted", "failing on the base too"),
    "accepted": ("accepted", "signed off"),
}


class Conclusion(NamedTuple):
    result: Outcome
    reason: str


class GateEdit(NamedTuple):
    """Something that this change does to how its own suite is judged."""

    text: str
    loosens: bool


@dataclass(frozen=True)
class Findings:
    """Everything that one suite's check found. Its warnings and its result follow from this."""

    suite: str
    gate: Gate
    cases: Sequence[CaseResult]
    decision: Decision
    metrics: Sequence[MetricResult] = ()
    edits: Sequence[GateEdit] = ()
    # The reason, if this change signs the whole suite off.
    signed_off: str | None = None
    # Cases that this change records as stable, and that fail in this run.
    contradicted: Collection[str] = ()
    # The pass rate of each case that was left out because the change does not touch it.
    rates_left_out: Sequence[float] = ()
    # No flag narrowed the run.
    whole: bool = True
    # The base is this same tree and has no baseline, so nothing says how the cases should fare.
    nothing_to_compare: bool = False
    # Why the run ended early.
    stopped: str | None = None
    calls: int = 0
    retried: int = 0


def warnings_of(found: Findings) -> tuple[GateWarning, ...]:
    decided, texts = found.decision.cases, list[tuple[WarningKind, str]]()
    if found.decision.weaker:
        texts.append(("weaker", f"The suite as a whole is worse: {found.decision.weaker}."))
    for verdict, (kind, what) in _WHAT_HAPPENED.items():
        if these := [c for c in found.cases if c.verdict == verdict and decided[c.id].matters]:
            texts.append((kind, f"{_counted(these)} {what}: {_named(these)}."))
    loosened = " ".join(edit.text for edit in found.edits if edit.loosens)
    if loosened and not found.signed_off:
        texts.append(("loosened", f"This change may loosen how the suite is judged. {loosened}"))
    elif loosened and all(kind != "accepted" for kind, _ in texts):
        texts.append(("accepted", f"The suite is signed off: “{found.signed_off}”."))
    if gaps := " ".join(_gaps(found)):
        texts.append(("unguarded", gaps))
    if open_ones := [case for case in found.cases if decided[case.id].undecided]:
        said = f"{_counted(open_ones)} kept failing, and the trials did not settle why"
        texts.append(("undecided", f"{said}: {_named(open_ones)}."))
    if found.retried > _RETRIED_SHARE * found.calls:
        retried = f"{found.retried:,} of {counted(found.calls, 'call')}"
        texts.append(("errors", f"{retried} failed and had to be made again."))
    texts += filter(None, map(_warning_on, found.metrics))
    return tuple(GateWarning(kind=kind, suite=found.suite, text=text) for kind, text in texts)


def _gaps(found: Findings) -> Iterator[str]:
    run = [case for case in found.cases if case.candidate]
    # What this change records is guarded from the merge on, unless a break may be recorded too.
    unguarded = [
        case
        for case in run
        if case.unguarded and not (case.newly_recorded and (case.confirmation or not case.failure))
    ]
    if regraded := [case for case in unguarded if case.stable]:
        yield f"The base fails {_named(regraded)} too. {RECORD_ON_THE_BASE}."
    others = [case for case in unguarded if not case.stable]
    can_block = any(each.matters for each in found.decision.cases.values())
    if not any(rates_of(run)) and (others or not can_block):
        # An application that catches its provider's errors looks like this in an outage.
        yield "No case passes, so nothing can block a change. See that the system under test is up."
    elif others:
        # Recording a failure on this branch would take a break for the way that things are.
        failing = next((case for case in others if case.failure), None)
        first, advice = failing or others[0], _RECORD_THE_BASE if failing else _RECORD
        yield f"{_counted(others)} cannot block a change: {_named(others)}."
        yield f"For {listed([first.id])}: {first.evidence}. {advice}"
    elif not can_block and all(case.baseline for case in run):
        yield f"There is no stable case, so nothing can block a change. {_RECORD}"
    passed_over = [case for case in run if case.verdict != "regressed"]
    if contradicted := [case for case in passed_over if case.id in found.contradicted]:
        yield (
            f"This change records {counted(len(contradicted), 'case')} as stable that this run "
            f"fails: {_named(contradicted)}. Fix that, or run `evalgate baseline --demote`."
        )


def _counted(cases: Sequence[CaseResult]) -> str:
    return counted(len(cases), "stable case" if all(case.stable for case in cases) else "case")


def _named(cases: Sequence[CaseResult]) -> str:
    """Lists the cases, with their counts now where there are any."""
    names = listed((case.id for case in cases), 3)
    counts = [case.candidate for case in cases if case.candidate]
    if not counts:
        return names
    passes, measured = sum(c.passes for c in counts), sum(c.measured for c in counts)
    return f"{names} (now {passes:,}/{measured:,})" if measured else f"{names} (not measured)"


def _warning_on(metric: MetricResult) -> tuple[WarningKind, str] | None:
    match metric.verdict:
        case "accepted":
            return "accepted", f"The limit on `{metric.name}` is signed off: “{metric.evidence}”."
        case "unguarded":
            said = f"The limit on `{metric.name}` does not hold in full: {metric.evidence}."
            return "unguarded", said
        case "drifted":
            said = f"{metric.problem} since the baseline, but {metric.evidence}. If that is fine, "
            return "drifted", said + "run `evalgate baseline`, and commit its file."
        case "undecided":
            return "undecided", f"{metric.problem}, which was not confirmed: {metric.evidence}."
    return None


def conclude_run(cases: Sequence[MeasuredCase], stopped: str | None) -> Conclusion:
    """With no baseline, the only question is whether every case was measured."""
    if missing := _why_unmeasured(cases, stopped):
        return Conclusion("inconclusive", missing)
    passed = sum(rate == 1 for rate in rates_of(cases))
    return Conclusion("pass", f"{passed} of {counted(len(cases), 'case')} passed every trial")


def conclude_check(found: Findings, warnings: Sequence[GateWarning] = ()) -> Conclusion:
    decision, floor = found.decision, found.gate.min_pass_rate
    verdicts = Counter(case.verdict for case in found.cases)
    if regressed := verdicts["regressed"]:
        return Conclusion("regressed", f"{counted(regressed, 'stable case')} regressed")
    if decision.group:
        group = counted(len(decision.group.cases), "stable case")
        return Conclusion("regressed", f"{group} regressed as a group")
    if passed := "; ".join(metric.problem for metric in found.metrics if metric.blocked):
        return Conclusion("blocked", passed)
    if blocking := _not_allowed(found, warnings):
        return Conclusion("blocked", f"{', '.join(blocking)}, which `fail_on` does not allow")
    if doubt := _why_inconclusive(found):
        return Conclusion("inconclusive", doubt)
    rates = rates_of(found.cases)
    rate = fmean([*rates, *found.rates_left_out] or [1])
    if found.whole and floor and rate < floor - 1e-9:
        return Conclusion(
            "blocked", f"the pass rate of {rate:.1%} is under the floor of {floor:.1%}"
        )
    if missing := [metric.problem for metric in found.metrics if metric.verdict == "unmeasured"]:
        return Conclusion("inconclusive", ". ".join(filter(None, [missing[0], found.stopped])))
    if guarded := [case for case in found.cases if decision.cases[case.id].guarded]:
        return Conclusion("pass", f"no regression in {_counted(guarded)}")
    if verdicts["accepted"]:
        return Conclusion("pass", f"{counted(verdicts['accepted'], 'case')} signed off")
    return Conclusion("pass", f"{counted(len(rates), 'case')} measured, but none is guarded yet")


def what_to_sign_off(found: Findings, warnings: Sequence[GateWarning]) -> tuple[str, ...] | None:
    """Returns the cases whose sign-off would let the change through: none for the whole suite.

    None means that there is nothing to lift, or that it is an outage, which no sign-off excuses.
    """
    decision = found.decision
    failing = [case.id for case in found.cases if case.verdict == "regressed"]
    if failing:
        failing += (case.id for case in found.cases if decision.cases[case.id].undecided)
    if settleable := not (_is_outage(found) or found.nothing_to_compare):
        unsettled = (case for case in _unmeasured(found) if decision.cases[case.id].matters)
        failing += (case.id for case in unsettled if case.failure)
    as_a_whole = decision.group or (settleable and decision.unsettled and not failing)
    return () if as_a_whole or _not_allowed(found, warnings) else (*failing,) or None


def _not_allowed(found: Findings, warnings: Sequence[GateWarning]) -> list[str]:
    said: dict[str | None, str] = {each.kind: f"the warning `{each.kind}`" for each in warnings}
    for verdict, count in Counter(case.verdict for case in found.cases).items():
        said[verdict] = f"{count} {verdict}"
    return [said[name] for name in found.gate.fail_on if name in said]


def _unmeasured(found: Findings) -> list[CaseResult]:
    return [case for case in found.cases if case.verdict == "unmeasured"]


def _is_outage(found: Findings) -> bool:
    """Whether the run stopped, most cases were not measured, or no trial got an answer."""
    run = [(case, case.candidate) for case in found.cases if case.candidate]
    unmeasured = sum(counts.unmeasured for _, counts in run)
    answered = any(
        counts.passes or (case.failure and case.failure.check != "crash") for case, counts in run
    )
    cut_short = bool(found.stopped and (unmeasured or _unmeasured(found)))
    return cut_short or 2 * unmeasured > len(run) or bool(run and not answered)


def _why_inconclusive(found: Findings) -> str | None:
    decision, run = found.decision, [case for case in found.cases if case.candidate]
    mattering = [case for case in _unmeasured(found) if decision.cases[case.id].matters]
    if mattering or _is_outage(found):
        if missing := _why_unmeasured(run, found.stopped):
            return missing
        if mattering:
            unsettled = f"{_counted(mattering)} failed, and could not be settled"
            cause = f". {found.stopped}" if found.stopped else f": {decision.unsettled or ''}"
            return unsettled + cause.rstrip(": ")
        if any(case.verdict == "accepted" or case.unguarded for case in run):
            crash = next(case.failure.reason for case in run if case.failure)
            return f"every trial crashed, so nothing was measured: {crash}"
    if found.nothing_to_compare:
        return (
            "nothing has changed since the base, and there is no baseline to compare with. Make a "
            "change and check again, or run `evalgate baseline` to look for drift"
        )
    return decision.unsettled


def _why_unmeasured(cases: Sequence[MeasuredCase], stopped: str | None) -> str | None:
    missing = [case for case in cases if case.candidate and case.candidate.unmeasured]
    if not missing:
        return None
    cause = stopped or next((case.error for case in missing if case.error), None)
    return ". ".join(filter(None, [f"{len(cases) - len(missing)} of {len(cases)} measured", cause]))
