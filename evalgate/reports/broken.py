"""The cases that broke, each reason once, and what to do about them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from evalgate.prose import clip, counted
from evalgate.records.results import CaseResult, SuiteResult
from evalgate.records.runs import Failure
from evalgate.reports import cards, commands
from evalgate.reports.detail import Detail
from evalgate.reports.document import Block, Fold, Heading, Prose, code
from evalgate.reports.figures import names
from evalgate.reports.states import in_state, worst_first

# Fewer cases than this with one reason are each shown in full.
_MANY = 3
_OPEN_CARDS = 3


def by_reason(cases: Sequence[CaseResult]) -> list[list[CaseResult]]:
    """Cases that fail with one message, or with one output, go together. The largest set leads."""
    sets: list[list[CaseResult]] = []
    for key in (_message, _output):
        sets += [each for each in _alike(cases, key) if len(each) >= _MANY]
        taken = {case.id for each in sets for case in each}
        cases = [case for case in cases if case.id not in taken]
    return sorted(sets, key=len, reverse=True) + [[case] for case in cases]


def _alike(cases: Sequence[CaseResult], key: Callable[[Failure], str]) -> list[list[CaseResult]]:
    alike = defaultdict(list)
    for case in cases:
        if case.failure and (shared := key(case.failure)):
            alike[shared].append(case)
    return list(alike.values())


def _message(failure: Failure) -> str:
    # One exception may name another line, column or request each time.
    return re.sub(r"\d+", "0", failure.reason) if failure.check == "crash" else cards.why(failure)


def _output(failure: Failure) -> str:
    return f"output {failure.output}" if failure.has_output else ""


def shared_reason(cases: Sequence[CaseResult]) -> str:
    messages = {case.failure and _message(case.failure) for case in cases}
    said = cards.why(cases[0].failure)
    return said if len(messages) == 1 else f"All give the same output. The first: {said}"


def failures(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    """The cases that regressed, or for a run, which has no verdicts, all that failed."""
    sets = by_reason(worst_first(in_state(suite, "regressed", "failed")))
    shown = sets[: detail.cards]
    for cases in shown[:_OPEN_CARDS]:
        yield from _card(cases, detail)
    rest = [block for cases in shown[_OPEN_CARDS:] for block in _card(cases, detail)]
    listed = list(cards.table([case for each in sets[len(shown) :] for case in each], detail))
    if not shown:
        yield from listed
    elif more := sum(map(len, sets[min(len(shown), _OPEN_CARDS) :])):
        yield Fold(counted(more, "more case"), [*rest, *listed])
    confirmed = bool(suite.diff and suite.diff.confirmed)
    lacking = (cards.why_no_earlier_output(cases[0], confirmed=confirmed) for cases in shown)
    if suite.diff and (reason := next(filter(None, lacking), None)):
        yield Prose(reason, "quiet")
    if ids := [case.id for case in in_state(suite, "regressed")]:
        yield from _next_steps(suite, ids)


def _card(cases: Sequence[CaseResult], detail: Detail) -> Iterator[Block]:
    first = cases[0]
    if len(cases) == 1:
        yield from cards.card(first, detail)
        return
    yield Heading(f"{counted(len(cases), 'case')} fail for one reason", 3, "bad")
    yield Prose(clip(shared_reason(cases), detail.characters))
    yield Prose(f"Cases: {names([case.id for case in cases], detail.rows)}.")
    if edited := [code(case.id) + cards.edits(case) for case in cases[1:] if cards.edits(case)]:
        yield replace(detail, rows=min(detail.rows, _MANY)).bullets(edited)
    yield Prose(f"For example, {code(first.id)} {cards.movement(first)}{cards.edits(first)}:")
    yield from cards.example(first, detail)


def group(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if not (found := suite.diff and suite.diff.group):
        return
    before = f"{found.control.passes} of {found.control.measured}"
    now = f"{found.candidate.passes} of {found.candidate.measured}"
    evidence = f"the base passed {before} just now, this change {now}"
    if found.basis == "stored":
        evidence = (
            f"the baseline recorded {before}, and this change passed {now} further trials. "
            "No control could settle it, as the notes explain"
        )
    yield Heading(f"Worse as a group: {counted(len(found.cases), 'stable case')}", tone="bad")
    yield Prose(f"No one case is confirmed worse. Over all of them, {evidence}.")
    members = set(found.cases)
    cases = worst_first(case for case in suite.cases if case.id in members)
    for case in [case for case in cases if case.failure][: min(detail.cards, 1)]:
        # Its own evidence, which settled nothing, would seem to contradict the group's.
        yield from cards.card(case.model_copy(update={"evidence": None}), detail)
    yield Fold(f"All {counted(len(cases), 'case')}", list(cards.table(cases, detail)))
    yield from _next_steps(suite, found.cases)


def _next_steps(suite: SuiteResult, rerun: Sequence[str]) -> Iterator[Block]:
    signing = [*sign_off(suite)]
    yield Fold(
        "Rerun, or sign off" if signing else "Rerun", [commands.rerun(suite, rerun), *signing]
    )


def sign_off(suite: SuiteResult) -> Iterator[Block]:
    # A revert's command stands at the top of the report.
    if not suite.diff or suite.diff.reverts:
        return
    # A result of `diff`, or one stored by an earlier version, does not say what to sign off.
    regressed = [case.id for case in suite.cases if case.verdict == "regressed"]
    ids = regressed if suite.diff.to_sign_off is None else suite.diff.to_sign_off
    if suite.diff.to_sign_off is None and not (regressed or suite.diff.group):
        return
    what = "sign it off" if commands.nameable(ids) else "sign off the whole suite"
    yield Prose(f"If this change is intended, {what} and commit the baseline:")
    yield commands.accept(suite, ids)
