"""What a report says of a case: its verdict, the reason, and its two replies side by side."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

from evalgate.prose import clip, counted
from evalgate.records.chats import Message, last_user_message, messages_of, shortened
from evalgate.records.results import (
    CaseResult,
    Cause,
    Change,
    Difference,
    Moment,
    Span,
    SuiteResult,
)
from evalgate.records.runs import Failure
from evalgate.reports.comparing import difference_of, outputs_of
from evalgate.reports.document import (
    Block,
    Bullets,
    Detail,
    Fold,
    Heading,
    Part,
    Prose,
    Quote,
    Sides,
    Tone,
    Words,
    code,
)
from evalgate.reports.figures import as_text, fraction, names, transcript

# In the order of how much they matter to a reader. The cases of a run have no verdict from the
# gate: they failed or passed, or `baseline` recorded them as stable.
VERDICTS = (
    "regressed",
    "failed",
    "unmeasured",
    "accepted",
    "drifted",
    "changed",
    "removed",
    "fixed",
    "new",
    "flaky",
    "unchanged",
    "stable",
    "passed",
)
# Whatever the counts of such a case did is within chance.
NOISE = ("flaky", "unchanged")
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
_SPACES = str.maketrans({" ": "␣", "\n": "↵", "\t": "⇥"})
# In a text as short as this, the change is plain without being spelt out.
_PLAIN_AT_A_GLANCE = 40
_MOST_SWAPS = 4


def verdict(case: CaseResult) -> str:
    if case.verdict:
        return case.verdict
    if case.candidate is None or case.candidate.unmeasured:
        return "unmeasured"
    return "stable" if case.stable else "failed" if case.candidate.failures else "passed"


def with_verdict(suite: SuiteResult, *wanted: str) -> list[CaseResult]:
    return _worst_first(case for case in suite.cases if verdict(case) in wanted)


def in_the_group(suite: SuiteResult) -> list[CaseResult]:
    """Lists the stable cases that are confirmed worse together, though none is alone."""
    members = suite.worse_together
    return _worst_first(case for case in suite.cases if case.id in members)


def broken(suite: SuiteResult) -> list[CaseResult]:
    return with_verdict(suite, "regressed") + in_the_group(suite)


def _worst_first(cases: Iterable[CaseResult]) -> list[CaseResult]:
    return sorted(cases, key=lambda case: (case.candidate and case.candidate.rate) or 0)


def reason(case: CaseResult) -> str:
    """Gives the one reason for the case's verdict, where the counts do not say it all."""
    if case.verdict == "accepted" and case.accepted:
        return f"signed off: “{case.accepted}”"
    if verdict(case) == "unmeasured":
        return "; ".join(filter(None, (case.evidence, case.error))) or "no trial was made"
    return case.evidence or ""


def movement(case: CaseResult) -> str:
    """Such as "5/5 → 0/5"."""
    return " → ".join(fraction(side) for side in (case.baseline, case.candidate) if side)


def counts(case: CaseResult) -> str:
    """Without the arrow where the counts differ only by chance."""
    if case.verdict not in NOISE or not (case.baseline and case.candidate):
        return movement(case)
    if case.baseline.rate == case.candidate.rate:
        return f"{fraction(case.candidate)}, as before"
    return f"{fraction(case.candidate)} (recorded {fraction(case.baseline)})"


def why(failure: Failure | None) -> str:
    if failure is None:
        return ""
    where = f" at turn {failure.turn}" if failure.turn else ""
    if failure.check == "crash":
        return f"Crashed{where}: {failure.reason}"
    check = "" if failure.check == "runner" else f" {code(failure.check)}"
    return f"Failed{check}{where}: {failure.reason}".removesuffix(": ")


def why_no_earlier_output(case: CaseResult, *, confirmed: bool) -> str | None:
    if not case.baseline or case.baseline_output is not None or case.baseline_failure:
        return None
    return _NO_EARLIER_OUTPUT if confirmed else _NO_SHARED_OUTPUT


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


def chat_of(case: CaseResult) -> Sequence[Message]:
    return case.chat or messages_of(case.input)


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
    return re.sub(r"\d+", "0", failure.reason) if failure.check == "crash" else why(failure)


def _output(failure: Failure) -> str:
    return f"output {failure.output}" if failure.has_output else ""


def shared_reason(cases: Sequence[CaseResult]) -> str:
    messages = {case.failure and _message(case.failure) for case in cases}
    said = why(cases[0].failure)
    return said if len(messages) == 1 else f"All give the same output. The first: {said}"


def card(case: CaseResult, detail: Detail) -> Iterator[Block]:
    """One case in full: what was asked, how the reply changed, and why that is wrong."""
    tone: Tone = "bad" if case.failure else "good"
    yield Heading(f"{code(case.id)} {verdict(case)}: {movement(case)}{edits(case)}", 3, tone)
    if case.failure:
        yield Prose(clip(why(case.failure), detail.characters))
    elif case.baseline_failure:
        yield Prose(clip(f"Before: {why(case.baseline_failure)}", detail.characters))
    yield from cause_of_break(case.cause or (), case.cause_note, detail)
    yield from example(case, detail)


def shared_card(cases: Sequence[CaseResult], detail: Detail) -> Iterator[Block]:
    """Names cases that fail alike, and shows the first of them."""
    first = cases[0]
    if len(cases) == 1:
        yield from card(first, detail)
        return
    yield Heading(f"{counted(len(cases), 'case')} fail for one reason", 3, "bad")
    yield Prose(clip(shared_reason(cases), detail.characters))
    yield Prose(f"Cases: {names([case.id for case in cases], detail.rows)}.")
    if edited := [code(case.id) + edits(case) for case in cases[1:] if edits(case)]:
        yield Detail(rows=min(detail.rows, _MANY)).bullets(edited)
    # Cases may fail alike for different causes.
    for case in {case.cause: case for case in reversed(cases) if case.cause_note}.values():
        yield Prose(f"For {code(case.id)}:")
        yield from cause_of_break(case.cause or (), case.cause_note, detail)
    yield Prose(f"For example, {code(first.id)} {movement(first)}{edits(first)}:")
    yield from example(first, detail)


def place_of(cause: Cause) -> str:
    """Such as "prompt.md:9-11"."""
    last = f"-{cause.line + cause.lines - 1}" if cause.lines > 1 else ""
    return f"{cause.path}:{cause.line}{last}" if cause.diff else cause.path


def cause_of_break(causes: Sequence[Cause], note: str | None, detail: Detail) -> Iterator[Block]:
    """The lines that broke a case, or why the search for them could not tell."""
    places = " and ".join(code(place_of(each)) for each in causes)
    diffs = {place_of(each): detail.excerpt(each.diff) for each in causes if each.diff}
    only = causes[0].diff if len(causes) == 1 else ""
    said = clip(note or "", 2 * detail.characters)
    if only and "\n" not in only and len(only) <= _SHORT_LINE:
        yield Prose(f"Caused by {places}: {code(only)} {said}")
    elif causes or said:
        yield Prose(f"Caused by {places}. {said}" if causes else said)
        yield from [Quote(diffs)] if diffs else []


def example(case: CaseResult, detail: Detail) -> Iterator[Block]:
    difference = difference_of(case)
    yield from side_by_side(difference, case, _input(case, detail), detail.changes)
    remarks = (difference.note, reason(case) and f"Evidence: {reason(case)}", case.judge_note)
    for remark in filter(None, remarks):
        yield Prose(clip(remark, 2 * detail.characters))
    if detail.background and (rest := [*_rest_of_the_reply(difference, case, detail)]):
        yield Fold("The rest of the reply", rest)


def _rest_of_the_reply(difference: Difference, case: CaseResult, detail: Detail) -> Iterator[Block]:
    """Gives the parts that the card had no room for, and the outputs if it had to cut them."""
    shown = _most_telling(difference.changes, detail.changes)
    rest = [change for change in difference.changes if change not in shown][: detail.rows]
    if rest:
        others = difference.model_copy(update={"changes": rest, "left_out": 0})
        yield from side_by_side(others, case, None, len(rest))
    texts = dict(zip(("Before", "Now"), outputs_of(case), strict=True))
    if any(each.part == "output" and "…" in "".join(map("".join, each.spans)) for each in shown):
        room = 2 * detail.characters
        yield Quote({when: clip(text, room) for when, text in texts.items() if text is not None})


def _input(case: CaseResult, detail: Detail) -> str | None:
    if not (chat := shortened(chat_of(case), last=3)):
        return None if case.input is None else detail.excerpt(as_text(case.input))
    asked = last_user_message(chat)
    return transcript(
        (role, clip(" ".join(text.split()), detail.characters // (2 if place == asked else 6)))
        for place, (role, text) in enumerate(chat)
    )


def bullets(cases: Sequence[CaseResult], detail: Detail) -> Bullets:
    """Gives each case a line, but one line to all that an outage left with the same reason."""
    lines = defaultdict(list)
    for case in cases:
        said = ". ".join(filter(None, (reason(case), detail.brief(why(case.failure)))))
        if case.candidate and not case.candidate.measured:
            lines["", f": {said}"].append(case.id)
        else:
            lines[case.id, f" {counts(case)}{edits(case)}: {said}".rstrip(": ")].append(case.id)
    return detail.bullets([names(ids, 5) + said for (_, said), ids in lines.items()])


def side_by_side(
    difference: Difference, case: CaseResult, asked: str | None, most: int
) -> Iterator[Block]:
    """`asked` is the input, which a conversation has in its turns."""
    columns = [moment.capitalize() if case.verdict else "Output" for moment in difference.moments]
    parts = parts_of(difference, case, most)
    yield Sides(None if any(each.turn for each in difference.changes) else asked, columns, parts)
    if more := len(difference.changes) - len(parts) + difference.left_out:
        yield Prose(f"… and {counted(more, 'more part')} of the reply.", "quiet")


def parts_of(difference: Difference, case: CaseResult, most: int) -> list[Part]:
    failed_turn = case.failure.turn if case.failure else None
    changes = _most_telling(difference.changes, most)
    return [_part(change, difference.moments, failed_turn) for change in changes]


def _most_telling(changes: Sequence[Change], most: int) -> list[Change]:
    """Picks the last turn, then tool calls, then the turns before it. They keep their order.

    Within a turn, what failed already comes first. Its output is never crowded out.
    """
    last = max((change.turn or 0 for change in changes), default=0)

    def rank(place: int) -> tuple[bool, bool, int, bool]:
        change = changes[place]
        turns_ago = last - (change.turn or last)
        is_earlier, is_extra = turns_ago > 0, place > 0 and change.part not in ("user", "output")
        return is_earlier, is_earlier and change.part != "tool call", turns_ago, is_extra

    return [changes[place] for place in sorted(sorted(range(len(changes)), key=rank)[:most])]


def _part(change: Change, moments: Sequence[Moment], failed_turn: int | None) -> Part:
    label = f"{change.part} {clip(change.name, 100)}".strip()
    if change.turn:
        label = f"turn {change.turn}{' (failed)' * (change.turn == failed_turn)}, {label}"
    label = label[0].upper() + label[1:]
    if change.same or len(moments) == 1:
        side = 0 if change.only == "before" else 1
        return Part(label, [[("".join(span[side] for span in change.spans), False)]])
    cells = [
        marked(change.spans, side) if change.only in (None, moment) else None
        for side, moment in enumerate(moments)
    ]
    return Part(label, cells, _swaps(change.spans))


def marked(spans: Sequence[Span], side: int) -> Words:
    """One side's text. Nothing is marked in a text that shares no word with the other."""
    if not _shares_words(spans):
        return [("".join(span[side] for span in spans), False)]
    pieces = ((_visibly(span)[side], span[0] != span[1]) for span in spans)
    runs = groupby((piece for piece in pieces if piece[0]), key=lambda piece: piece[1])
    return [("".join(text for text, _ in run), changed) for changed, run in runs]


def _shares_words(spans: Sequence[Span]) -> bool:
    return any(before == now and any(map(str.isalnum, before)) for before, now in spans)


def _visibly(span: Span) -> Span:
    before, now = span
    only_spaces = before != now and before.split() == now.split()
    return (before.translate(_SPACES), now.translate(_SPACES)) if only_spaces else span


def _swaps(spans: Sequence[Span]) -> str:
    changed = [span for span in spans if span[0] != span[1]]
    short = max(sum(len(span[side]) for span in spans) for side in (0, 1)) <= _PLAIN_AT_A_GLANCE
    if not _shares_words(spans) or (short and all(_visibly(span) == span for span in changed)):
        return ""
    swaps = [
        " → ".join(f"“{clip(' '.join(text.split()), 60)}”" for text in _visibly(span))
        for span in changed[:_MOST_SWAPS]
    ]
    return "; ".join(swaps + ["…"] * (len(changed) > _MOST_SWAPS))
