"""The verdict table."""

from collections.abc import Sequence

from evalgate.config.suites import Policy
from evalgate.gate.confirmation import Findings, confirm
from evalgate.gate.explanations import confirmation_of, evidence_of, notes_on
from evalgate.gate.lab import Decision, Lab, Ruling, Screened
from evalgate.gate.statistics import STABLE_RATE, fisher_lower
from evalgate.gate.suspects import Suspect
from evalgate.records.results import Verdict
from evalgate.records.runs import Rate

_CHANCE_GAIN = 0.05


def is_stable(rate: Rate, policy: Policy) -> bool:
    return (rate.rate or 0) >= (1 if policy == "strict" else STABLE_RATE)


def decide(
    cases: Sequence[Screened], policy: Policy, baseline_size: int, lab: Lab | None
) -> Decision:
    """`baseline_size` counts every case in the baseline, in this run or not."""
    stable = {
        case.id
        for case in cases
        if case.baseline and not case.retired and is_stable(case.baseline, policy)
    }
    held = [case for case in cases if case.id in stable and not case.accepted]
    measured = [case for case in held if case.candidate and not case.candidate.unmeasured]
    if policy == "strict":
        findings = Findings(no_control="the `strict` policy runs no control")
    elif lab is None:
        raise ValueError("The confirm policy needs a lab.")
    else:
        findings = confirm(cases, measured, baseline_size, lab)

    rulings = {
        case.id: _rule(case, case.id in stable, policy, findings.suspects.get(case.id))
        for case in cases
    }
    unmeasured = any(rulings[case.id].verdict == "unmeasured" for case in held)
    guarded = sum(
        rulings[case.id].verdict != "unmeasured" and _comparable(case, findings)
        for case in measured
    )
    if held and not guarded and not unmeasured:
        findings.unsettled = _why_none_is_comparable(bool(measured), findings.no_control)
    notes = (*notes_on(findings.suspects.values()), *findings.notes)
    return Decision(rulings, guarded, findings.group, notes, findings.unsettled)


def _rule(case: Screened, stable: bool, policy: Policy, suspect: Suspect | None) -> Ruling:
    verdict = _verdict(case, stable, policy, suspect)
    if suspect:
        return Ruling(verdict, stable, confirmation_of(suspect), evidence_of(suspect))
    if case.retired and verdict == "flaky":
        return Ruling(verdict, stable, evidence="signed off earlier and not recorded since")
    return Ruling(verdict, stable)


def _verdict(case: Screened, stable: bool, policy: Policy, suspect: Suspect | None) -> Verdict:
    before, now = case.baseline, case.candidate
    finding = suspect.finding if suspect else None
    if case.accepted:
        return "accepted"
    if now is None:
        return "removed"
    if now.unmeasured or finding in ("cut short", "too thin"):
        return "unmeasured"
    if before is None:
        return "new"
    if finding == "regressed":
        return "regressed"
    if case.edited:
        return "changed"
    if not stable:
        return _unstable_verdict(before, now, policy)
    if not now.failures:
        return "unchanged"
    if policy == "strict":
        return "regressed"
    return "drifted" if finding == "drifted" else "flaky"


def _unstable_verdict(before: Rate, now: Rate, policy: Policy) -> Verdict:
    if now.failures:
        return "flaky" if before.passes or now.passes else "unchanged"
    if policy == "strict" or not before.passes:
        return "fixed"
    chance = fisher_lower(before.passes, before.measured, now.passes, now.measured)
    return "fixed" if chance < _CHANCE_GAIN else "flaky"


def _comparable(case: Screened, findings: Findings) -> bool:
    if not case.edited:
        return True
    suspect = findings.suspects.get(case.id)
    if suspect and suspect.finding in ("regressed", "worse"):
        return suspect.finding == "regressed"
    return findings.no_control is None


def _why_none_is_comparable(edited: bool, no_control: str | None) -> str:
    if not edited:
        return "every stable case was removed, so nothing is left to compare"
    why = (no_control or "the base fails them too, and is not trusted to excuse them").rstrip(".")
    return f"every stable case was edited or removed, and none could be compared: {why}"
