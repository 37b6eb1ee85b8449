"""A suite's sections for the verdicts other than `regressed`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from evalgate.prose import counted
from evalgate.records.results import CaseResult, SuiteResult
from evalgate.reports import cards, commands, metrics
from evalgate.reports.broken import sign_off
from evalgate.reports.detail import Detail
from evalgate.reports.document import Block, Fold, Heading, Prose, code
from evalgate.reports.figures import commit, names
from evalgate.reports.states import NOISE, in_state, is_warned, worst_first

_FEWEST_EDITS = 10
_FEW_CARDS, _FEW_ROWS = 3, 5
_MOST_FLAKY = 10


def unconfirmed(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if cases := worst_first(in_state(suite, "unconfirmed")):
        yield Heading(f"Unconfirmed: {counted(len(cases), 'case')}", tone="warning")
        yield Prose("These failed, and further trials could not settle whether this change did it.")
        shown = min(detail.cards, _FEW_CARDS)
        for case in cases[:shown]:
            yield from cards.card(case, detail)
        yield from cards.table(cases[shown:], detail)


def unmeasured(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if not (cases := sorted(in_state(suite, "unmeasured"), key=lambda case: not case.stable)):
        return
    total = max(suite.summary.total, len(cases))
    extent = f"{total - len(cases):,} of {total:,} measured"
    yield Heading(f"Unmeasured: {counted(len(cases), 'case')} ({extent})", tone="warning")
    if stable := sum(case.stable for case in cases):
        yield Prose(f"Nothing is known about {counted(stable, 'stable case')} among them.")
    causes = _grouped((cards.why_unmeasured(case), case.id) for case in cases)
    yield detail.bullets([f"{names(ids, 5)}: {cause}" for cause, ids in causes.items()])


def weaker(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    """Where to look. Only the whole was confirmed, so no one case is called broken."""
    if not is_warned(suite, "weaker"):
        return
    fallen = sorted(filter(_fall, in_state(suite, *NOISE)), key=_fall, reverse=True)
    if cases := fallen[: min(detail.rows, _FEW_ROWS)]:
        yield Heading("Weaker: the cases that fell most", tone="warning")
        yield from cards.table(cases, detail)
        if detail.cards:
            yield Fold("An example", [*cards.card(cases[0], detail)])


def _fall(case: CaseResult) -> float:
    if not (case.baseline and case.candidate and case.failure):
        return 0
    return max((case.baseline.rate or 0) - (case.candidate.rate or 0), 0)


def edits(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    warned = " ".join(warning.text for warning in suite.warnings)
    every = suite.diff.edits if suite.diff else ()
    if unsaid := [edit for edit in every if edit not in warned]:
        yield Heading("For the reviewer: this change edits its own tests or gate", tone="warning")
        yield detail.bullets(unsaid, at_least=_FEWEST_EDITS)


def accepted(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if cases := in_state(suite, "accepted"):
        reasons = _grouped((case.accepted or "", case.id) for case in cases)
        yield Heading(f"Accepted: {counted(len(cases), 'case')}")
        yield detail.bullets(
            [f"{names(ids, min(detail.rows, 10))}: “{reason}”" for reason, ids in reasons.items()]
        )
        if failed := worst_first(case for case in cases if case.failure):
            yield Prose("Failing, and let through by the sign-off:")
            yield cards.bullets(failed, detail)


def drifted(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if cases := in_state(suite, "drifted"):
        yield Heading(f"Drifted: {counted(len(cases), 'case')}", tone="warning")
        yield Prose("The base now fails these too, so this change is not the cause.")
        yield cards.bullets(cases, detail)


def undecided(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if cases := in_state(suite, "undecided"):
        yield Heading(f"Undecided: {counted(len(cases), 'case')}", tone="warning")
        yield Prose("The trials ran out before these were plainly fine or plainly worse.")
        yield cards.bullets(cases, detail)


def changed_and_removed(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    changed = [case for case in in_state(suite, "changed") if not case.unguarded]
    removed = in_state(suite, "removed")
    if changed:
        yield Heading(f"Changed: {counted(len(changed), 'case')}")
        yield Prose("The input, expectation or checks were edited, so the counts do not compare.")
        yield cards.bullets(changed, detail)
    if removed:
        yield Heading(f"Removed: {counted(len(removed), 'case')}")
        for label, stable in (("Stable", True), ("Not stable", False)):
            if ids := [case.id for case in removed if case.stable == stable]:
                yield Prose(f"{label}: {names(ids, detail.rows)}.")


def unguarded(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if cases := [case for case in suite.cases if case.unguarded]:
        ids = names([case.id for case in cases], detail.rows)
        # Without the warning, the control guards them.
        exposed = is_warned(suite, "unguarded")
        title = f"{'Unguarded' if exposed else 'Edited earlier'}: {counted(len(cases), 'case')}"
        yield Heading(title, tone="warning" if exposed else None)
        yield Prose(f"Changed before this change, and not recorded since: {ids}.")
        yield from _to_record(suite, cases, "To record again:", detail)


def way_out(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    """A regression has its commands beside it."""
    if suite.result in ("blocked", "inconclusive"):
        yield from sign_off(suite)


def fixed(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if cases := in_state(suite, "fixed"):
        yield Heading(f"Fixed: {counted(len(cases), 'case')}", tone="good")
        yield cards.bullets(cases, detail)
        known = [case for case in cases if case.baseline_failure][: min(detail.cards, _FEW_CARDS)]
        if shown := [block for case in known for block in cards.card(case, detail)]:
            yield Fold("What changed", shown)
        elif suite.diff and not suite.diff.confirmed:
            yield Prose(cards.NO_SHARED_OUTPUT, "quiet")
        invitation = f"To start guarding {'it' if len(cases) == 1 else 'them'}:"
        yield from _to_record(suite, cases, invitation, detail)


def new(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if not (cases := in_state(suite, "new")):
        return
    yield Heading(f"New: {counted(len(cases), 'case')}")
    if suite.diff and suite.diff.baseline_from == "nowhere":
        yield Prose("There is no baseline yet, so nothing is guarded. Record one and commit it:")
        yield commands.record(suite)
    else:
        yield cards.bullets(worst_first(cases), detail)
        invitation = "New cases are not guarded until they pass and are in the baseline:"
        yield from _to_record(suite, cases, invitation, detail)


def _to_record(
    suite: SuiteResult, cases: Sequence[CaseResult], invitation: str, detail: Detail
) -> Iterator[Block]:
    if done := [case.id for case in cases if case.newly_recorded]:
        yield Prose(
            f"Recorded in this change, which counts once merged: {names(done, detail.rows)}."
        )
    if left := [case.id for case in cases if not case.newly_recorded]:
        yield Prose(invitation)
        yield commands.record(suite, left)


def flaky(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if cases := [case for case in in_state(suite, "signed off earlier") if not case.unguarded]:
        yield Heading(f"Signed off earlier: {counted(len(cases), 'case')}")
        yield cards.bullets(cases, detail)
        yield from _to_record(suite, cases, "To record what they do now:", detail)
    if cases := sorted(in_state(suite, "flaky"), key=lambda case: not case.stable):
        yield Heading(f"Flaky: {counted(len(cases), 'case')}")
        yield Prose("These pass some trials and fail others.")
        yield cards.bullets(cases, replace(detail, rows=min(detail.rows, _MOST_FLAKY)), "flaky")


def moved(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if pairs := [(case.moved_from, case.id) for case in suite.cases if case.moved_from]:
        yield Heading(f"Renamed or moved: {counted(len(pairs), 'case')}")
        yield detail.bullets([f"{code(id)} was {code(earlier)}" for earlier, id in pairs])


def recorded_on_main(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    recorded = suite.diff and suite.diff.recorded
    if not recorded or not (recorded.steady or recorded.sliding):
        return
    yield Heading(f"Recorded on main, up to {commit(recorded.commit)}")
    if recorded.sliding:
        yield Prose(
            "Sliding (stable in the baseline, yet failing in recent runs): "
            f"{names(recorded.sliding, detail.rows)}.",
            "warning",
        )
    if recorded.steady:
        steady = names(recorded.steady, detail.rows)
        yield Prose(f"Steady in recent runs, and proposed for the baseline: {steady}.")
        yield commands.record(suite, recorded.steady)


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for key, id in pairs:
        groups[key].append(id)
    return groups


# Each in the order that it is shown. The first are never folded; the rest give way to a regression,
# or to the warning that names them.
PRESSING = (metrics.pressing, unconfirmed, unmeasured, weaker, edits, accepted, way_out)
LESSER = (drifted, undecided, changed_and_removed, unguarded, fixed, new)
