"""What a report says of a case: its verdict, the reason, and its two replies side by side."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from evalgate.prose import clip, counted
from evalgate.records.chats import last_user_message, messages_of, shortened
from evalgate.records.results import CaseResult, Cause, Diff, Difference
from evalgate.records.runs import Failure
from evalgate.reports.document import Block, Detail, Fold, Heading, Prose, Quote, code
from evalgate.reports.figures import as_text, fraction, names, transcript

# Whatever the counts of such a case did is within chance.
NOISE = ("flaky", "unchanged")
_USUAL = ("unchanged", "stable", "passed")
_UNUSUAL = ("accepted", "drifted", "changed", "removed", "fixed", "new", "flaky")
# In the order of how much they matter to a reader.
STATES = ("regressed", "failed", "unmeasured", *_UNUSUAL, *_USUAL)
# Fewer cases than this that fail alike are each shown in full.
_MANY = 3
_SHORT_LINE = 120

_NO_EARLIER_OUTPUT = (
    "No earlier output to compare with: this check got no passing reply from the base, and none is "
    "stored on this machine. `evalgate run` on the base stores one; `evalgate sync` with "
    "`outputs = true` shares it."
)
_NO_SHARED_OUTPUT = (
    "No earlier output to compare with: `evalgate sync` shares outputs only with `outputs = true`."
)


def is_routine(case: CaseResult) -> bool:
    """Whether the case passes as it always has, so that a report only counts it."""
    return case.state in _USUAL and not (case.failure or edits(case))


def reason(case: CaseResult) -> str:
    """Gives the one reason for the case's verdict, where the counts do not say it all."""
    if case.verdict == "accepted" and case.accepted:
        return f"signed off: “{case.accepted}”"
    if case.state == "unmeasured":
        return "; ".join(filter(None, (case.evidence, case.error))) or "no trial was made"
    return case.evidence or ""


def counts(case: CaseResult) -> str:
    """Gives the passes, as in "5/5 → 0/5", with no arrow where they differ only by chance."""
    if case.verdict not in NOISE or not (case.baseline and case.candidate):
        return _movement(case)
    if case.baseline.rate == case.candidate.rate:
        return f"{fraction(case.candidate)}, as before"
    return f"{fraction(case.candidate)} (recorded {fraction(case.baseline)})"


def _movement(case: CaseResult) -> str:
    return " → ".join(fraction(side) for side in (case.baseline, case.candidate) if side)


def why(failure: Failure | None) -> str:
    if failure is None:
        return ""
    where = f" at turn {failure.turn}" if failure.turn else ""
    if failure.check == "crash":
        return f"Crashed{where}: {failure.reason}"
    check = "" if failure.check == "runner" else f" {code(failure.check)}"
    return f"Failed{check}{where}: {failure.reason}".removesuffix(": ")


def failures(case: CaseResult) -> list[str]:
    """Says how the case fails now, and how it failed before."""
    before = case.baseline_failure and f"Before: {why(case.baseline_failure)}"
    return [each for each in (why(case.failure), before) if each]


def why_no_earlier_output(case: CaseResult, diff: Diff | None) -> str | None:
    if diff and case.baseline and case.baseline_output is None and not case.baseline_failure:
        return _NO_EARLIER_OUTPUT if diff.confirmed else _NO_SHARED_OUTPUT
    return None


def edits(case: CaseResult) -> str:
    """Says what this change did to the case itself, such as " (edited in this change)"."""
    said = []
    if case.verdict == "regressed" and case.confirmation and case.confirmation.version == "base":
        said.append("edited in this change; shown as the base has it")
    elif case.edited and case.verdict != "changed":
        said.append("edited in this change")
    if case.moved_from:
        said.append(f"was {code(case.moved_from)}")
    return f" ({', '.join(said)})" if said else ""


def remarks(case: CaseResult, difference: Difference | None) -> list[str]:
    """Gives the sentences that go under a case's replies."""
    evidence = reason(case) and f"Evidence: {reason(case)}"
    return [each for each in (difference and difference.note, evidence, case.judge_note) if each]


def bullets(cases: Sequence[CaseResult], detail: Detail) -> Block:
    """Gives each case a line, but one line to all that an outage left with the same reason."""
    lines = defaultdict(list)
    for case in cases:
        said = ". ".join(filter(None, (reason(case), detail.brief(why(case.failure)))))
        if case.candidate and not case.candidate.measured:
            lines["", f": {said}"].append(case.id)
        else:
            lines[case.id, f" {counts(case)}{edits(case)}: {said}".rstrip(": ")].append(case.id)
    return detail.bullets([names(ids, 5) + said for (_, said), ids in lines.items()])


def by_reason(cases: Sequence[CaseResult]) -> list[list[CaseResult]]:
    """Cases that fail with one message, or with one output, go together. The largest set leads."""
    sets: list[list[CaseResult]] = []
    for key in (_message, _output):
        alike = defaultdict(list)
        for case in cases:
            alike[case.failure and key(case.failure)].append(case)
        sets += [each for shared, each in alike.items() if shared and len(each) >= _MANY]
        taken = {case.id for each in sets for case in each}
        cases = [case for case in cases if case.id not in taken]
    return sorted(sets, key=len, reverse=True) + [[case] for case in cases]


def _message(failure: Failure) -> str:
    # One exception may name another line, column or request each time.
    return re.sub(r"\d+", "0", failure.reason) if failure.check == "crash" else why(failure)


def _output(failure: Failure) -> str:
    return f"output {failure.output}" if failure.has_output else ""


def shared_reason(cases: Sequence[CaseResult]) -> str:
    messages = {case.failure and _message(case.failure) for case in cases}
    said = why(cases[0].failure)
    return said if len(messages) == 1 else f"All give the same output. The first: {said}"


def card(case: CaseResult, detail: Detail) -> Iterator[Block]:
    """Shows one case in full: what was asked, how the reply changed, and why that is wrong."""
    title = f"{code(case.id)} {case.state}: {_movement(case)}{edits(case)}"
    yield Heading(title, 3, "bad" if case.failure else "good")
    yield from (Prose(clip(said, detail.characters)) for said in failures(case)[:1])
    yield from cause_of_break(case.cause or (), case.cause_note, detail)
    yield from _example(case, detail)


def shared_card(cases: Sequence[CaseResult], detail: Detail) -> Iterator[Block]:
    """Names cases that fail alike, and shows the first of them."""
    first, *others = cases
    if not others:
        yield from card(first, detail)
        return
    yield Heading(f"{counted(len(cases), 'case')} fail for one reason", 3, "bad")
    yield Prose(clip(shared_reason(cases), detail.characters))
    yield Prose(f"Cases: {names([case.id for case in cases], detail.rows)}.")
    if edited := [code(case.id) + edits(case) for case in others if edits(case)]:
        yield Detail(rows=min(detail.rows, _MANY)).bullets(edited)
    # Cases may fail alike for different causes.
    for case in {case.cause: case for case in reversed(cases) if case.cause_note}.values():
        yield Prose(f"For {code(case.id)}:")
        yield from cause_of_break(case.cause or (), case.cause_note, detail)
    yield Prose(f"For example, {code(first.id)} {_movement(first)}{edits(first)}:")
    yield from _example(first, detail)


def place_of(cause: Cause) -> str:
    """Says where the lines are, as in "prompt.md:9-11"."""
    last = f"-{cause.line + cause.lines - 1}" if cause.lines > 1 else ""
    return f"{cause.path}:{cause.line}{last}" if cause.diff else cause.path


def cause_of_break(causes: Sequence[Cause], note: str | None, detail: Detail) -> Iterator[Block]:
    """Shows the lines that broke a case, or why the search for them could not tell."""
    places = " and ".join(code(place_of(each)) for each in causes)
    only = causes[0].diff if len(causes) == 1 else ""
    said = clip(note or "", 2 * detail.characters)
    if only and "\n" not in only and len(only) <= _SHORT_LINE:
        yield Prose(f"Caused by {places}: {code(only)} {said}")
    elif causes or said:
        yield Prose(f"Caused by {places}. {said}" if causes else said)
        yield Quote({place_of(each): detail.excerpt(each.diff) for each in causes if each.diff})


def _example(case: CaseResult, detail: Detail) -> Iterator[Block]:
    # A report in which nothing failed compares no replies, and so need not load this.
    from evalgate.reports.comparing import difference_of, most_telling, replies

    difference = difference_of(case)
    # A conversation has its input in its turns.
    asked = None if any(change.turn for change in difference.changes) else _input(case, detail)
    yield from replies(case, difference, detail.changes, asked)
    yield from map(detail.prose, remarks(case, difference))
    shown = most_telling(difference.changes, detail.changes)
    others = [change for change in difference.changes if change not in shown][: detail.rows]
    folded = [*replies(case, Difference(moments=difference.moments, changes=tuple(others)))]
    if any(each.part == "output" and "…" in "".join(map("".join, each.spans)) for each in shown):
        texts = zip(("Before", "Now"), case.outputs, strict=True)
        room = 2 * detail.characters
        folded.append(Quote({when: clip(text, room) for when, text in texts if text is not None}))
    if folded and detail.background:
        yield Fold("The rest of the reply", folded)


def _input(case: CaseResult, detail: Detail) -> str | None:
    if not (chat := shortened(case.chat or messages_of(case.input), last=3)):
        return None if case.input is None else detail.excerpt(as_text(case.input))
    asked = last_user_message(chat)
    return transcript(
        (role, clip(" ".join(text.split()), detail.characters // (2 if place == asked else 6)))
        for place, (role, text) in enumerate(chat)
    )
