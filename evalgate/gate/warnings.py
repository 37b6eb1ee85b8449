"""What needs a look though it does not block. A harmless change must get none of these."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evalgate.gate.sampler import Decision
from evalgate.prose import counted, listed
from evalgate.records.results import CaseResult, GateWarning, Verdict, WarningKind

_RETRIED_SHARE = 0.1
_WHAT_HAPPENED: dict[Verdict, tuple[WarningKind, str]] = {
    "removed": ("removed", "removed"),
    "changed": ("changed", "edited"),
    "drifted": ("drifted", "failing on the base too"),
    "accepted": ("accepted", "signed off"),
}


@dataclass(frozen=True)
class Circumstances:
    """What the gate cannot see in its trials."""

    # Recorded as stable by this change, and failing in this run.
    contradicted: Sequence[str] = ()
    # This change adds and removes no case, so any that came or went did so in an earlier one.
    same_cases: bool = False
    calls: int = 0
    retried: int = 0


def warnings_of(
    suite: str, cases: Sequence[CaseResult], decision: Decision, circumstances: Circumstances
) -> tuple[GateWarning, ...]:
    found: list[tuple[WarningKind, str]] = []
    if decision.weaker:
        found.append(("weaker", f"The suite as a whole is worse: {decision.weaker}."))
    # What an earlier change did is no news. If it left a case unguarded, that has its own warning.
    news = [c for c in cases if c.stable and not c.unguarded]
    news = [c for c in news if not (c.verdict == "removed" and circumstances.same_cases)]
    for verdict, (kind, what) in _WHAT_HAPPENED.items():
        if these := [case for case in news if case.verdict == verdict]:
            found.append((kind, f"{counted(len(these), 'stable case')} {what}: {_named(these)}."))
    if gaps := " ".join(_gaps(cases, decision, circumstances)):
        found.append(("unguarded", gaps))
    if open_ones := [case for case in cases if decision.cases[case.id].undecided]:
        failing = f"{counted(len(open_ones), 'stable case')} kept failing"
        text = f"{failing}, with no control to show whether this change is the cause"
        found.append(("undecided", f"{text}: {_named(open_ones)}."))
    if circumstances.retried > _RETRIED_SHARE * circumstances.calls:
        retried = f"{circumstances.retried:,} of {counted(circumstances.calls, 'call')}"
        found.append(("errors", f"{retried} failed and had to be made again."))
    return tuple(GateWarning(kind=kind, suite=suite, text=text) for kind, text in found)


def _gaps(
    cases: Sequence[CaseResult], decision: Decision, circumstances: Circumstances
) -> Iterator[str]:
    record = "Run `evalgate baseline`, and commit its file."
    if unguarded := [case for case in cases if decision.cases[case.id].unguarded]:
        yield (
            f"Nothing could show a break in {counted(len(unguarded), 'case')}, signed off or "
            f"edited and not recorded since: {_named(unguarded)}. {record}"
        )
    elif not (decision.guarded or any(case.stable for case in cases)):
        yield f"There is no stable case, so nothing can block a change. {record}"
    elif circumstances.same_cases and (left := _left_unrecorded(cases)):
        yield f"The baseline lacks {counted(len(left), 'case')}: {_named(left)}. {record}"
    if contradicted := [case for case in cases if case.id in circumstances.contradicted]:
        yield (
            f"This change records {counted(len(contradicted), 'case')} as stable that this run "
            f"fails: {_named(contradicted)}. Fix that, or run `evalgate baseline --demote`."
        )


def _left_unrecorded(cases: Sequence[CaseResult]) -> list[CaseResult]:
    """Those that pass, and so could be guarded, or that may be a stable case reworded."""
    reworded = any(case.stable and case.verdict == "removed" for case in cases)
    new = [case for case in cases if case.verdict == "new" and not case.newly_recorded]
    return [case for case in new if reworded or not case.failure]


def _named(cases: Sequence[CaseResult]) -> str:
    """With the counts now, where there are any."""
    names = listed((case.id for case in cases), 3)
    counts = [case.candidate for case in cases if case.candidate]
    if not counts:
        return names
    passes, measured = sum(c.passes for c in counts), sum(c.measured for c in counts)
    return f"{names} (now {passes:,}/{measured:,})" if measured else f"{names} (not measured)"
