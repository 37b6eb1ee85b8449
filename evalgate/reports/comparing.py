"""Two replies compared part by part: outputs, JSON paths, tool calls, passages, files, turns."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from math import inf
from typing import Any, NamedTuple, TypeVar

from evalgate.prose import clip, counted
from evalgate.records.results import CaseResult, Change, Difference, Moment, ReplyPart
from evalgate.records.runs import Failure
from evalgate.records.trials import Reply, ToolCall, TurnReply
from evalgate.reports.document import SAME, Block, Prose, Quote, Replies, Words
from evalgate.reports.words import changed_words, marked, relevance, swaps, words_of
from evalgate.templates import from_json
from evalgate.trials.totals import TEXT_KEPT

# Each earlier turn makes room for its question and answer besides.
_MOST_PARTS, _MOST_TURNS = 40, 20
_DEEPEST_PATH = 20
_FENCED = re.compile(r"\s*```(?:json)?\n(.*)```\s*", re.DOTALL)
# JSON's null is a value, so it cannot stand for a missing one.
_MISSING: Any = object()
_UNREPORTED = (
    "The runner reported no output. To see it here, give the case an `output`: in pytest, with "
    "`record_property`."
)


class _Pair(NamedTuple):
    """One part of the two replies, whole. None is a reply that lacks it."""

    part: ReplyPart
    name: str
    before: str | None
    now: str | None
    turn: int | None = None


_Part = TypeVar("_Part", _Pair, Change)


def compare(before: Reply | None, now: Reply | None, failure: Failure | None = None) -> Difference:
    """Lists the parts that differ, what failed first. A conversation ends at the failed turn."""
    given: dict[Moment, Reply | None] = {"before": before, "now": now}
    reason, failed_turn = (failure.reason, failure.turn) if failure else ("", None)
    is_talk = any(reply and reply.turns for reply in given.values())
    turns = [*enumerate(zip_longest(_turns(before), _turns(now)), 1)][:failed_turn][-_MOST_TURNS:]
    pairs = [*_files(before, now)]
    for number, (old, new) in turns:
        if is_talk:
            was, is_now = (turn.user if turn else None for turn in (old, new))
            pairs.append(_Pair("user", "", was, is_now, number))
        pairs += (pair._replace(turn=number if is_talk else None) for pair in _of_turn(old, new))
    pairs += _passages(before.context if before else (), now.context if now else ())
    words = (words_of(p.name) | words_of(p.before or "") ^ words_of(p.now or "") for p in pairs)
    needs_order = reason and len(pairs) > 1
    weights = dict(zip(pairs, relevance(reason, [*words]), strict=True)) if needs_order else {}
    pairs.sort(key=lambda pair: (pair.turn or inf, pair.part != "user", -weights.get(pair, 0)))
    kept = most_telling(pairs, _MOST_PARTS + 2 * len(turns[1:]))
    return Difference(
        moments=tuple(moment for moment, reply in given.items() if reply),
        changes=tuple(_change(pair, reason) for pair in kept),
        left_out=len(pairs) - len(kept),
    )


def most_telling(changes: Sequence[_Part], most: int | None) -> list[_Part]:
    """Picks the last turn, then tool calls, then the turns before it. They keep their order.

    Within a turn, what failed already comes first. Its output is never crowded out.
    """
    last = max((change.turn or 0 for change in changes), default=0)

    def rank(place: int) -> tuple[bool, int, bool]:
        turns_ago, part = last - (changes[place].turn or last), changes[place].part
        is_extra = place > 0 and part not in ("user", "output")
        return turns_ago > 0 and part != "tool call", turns_ago, is_extra

    return [changes[place] for place in sorted(sorted(range(len(changes)), key=rank)[:most])]


def _change(pair: _Pair, reason: str) -> Change:
    only: Moment | None = "now" if pair.before is None else "before" if pair.now is None else None
    spans = changed_words(pair.before or "", pair.now or "", reason)
    return Change(part=pair.part, name=pair.name, turn=pair.turn, spans=spans, only=only)


def _turns(reply: Reply | None) -> Sequence[TurnReply]:
    if reply is None:
        return ()
    return reply.turns or [TurnReply(user="", output=reply.output, tool_calls=reply.tool_calls)]


def _of_turn(old: TurnReply | None, new: TurnReply | None) -> Iterator[_Pair]:
    yield from _tool_calls(old.tool_calls if old else (), new.tool_calls if new else ())
    turns = [turn for turn in (old, new) if turn]
    if any(turn.output for turn in turns) or not any(turn.tool_calls for turn in turns):
        texts = old.output if old else None, new.output if new else None
        was, is_now = map(_document, texts)
        is_json = isinstance(was, dict | list) and type(was) is type(is_now)
        fields = [*_fields("field", "$", was, is_now)] if is_json else []
        yield from fields or [_Pair("output", "", *texts)]


def _document(text: str | None) -> Any:
    fenced = _FENCED.fullmatch(text or "")
    return from_json(fenced[1] if fenced else text or "")


def _fields(part: ReplyPart, path: str, old: Any, new: Any, depth: int = 0) -> Iterator[_Pair]:
    """Gives each path whose value differs, with both values as JSON."""
    if _json(old, sort_keys=True) == _json(new, sort_keys=True):
        return
    opens = type(old) is type(new) and depth < _DEEPEST_PATH
    if opens and isinstance(old, dict):
        for key in old | new:
            step = f".{key}" if key.isidentifier() else f"[{_json(key)}]"
            pair = old.get(key, _MISSING), new.get(key, _MISSING)
            yield from _fields(part, path + step, *pair, depth + 1)
    elif opens and isinstance(old, list):
        for was, is_now in _differing(old, new):
            for a, b in zip_longest(was, is_now):
                pair = _MISSING if a is None else old[a], _MISSING if b is None else new[b]
                yield from _fields(part, f"{path}[{a if b is None else b}]", *pair, depth + 1)
    else:
        yield _Pair(part, path, _json(old), _json(new))


def _json(value: Any, sort_keys: bool = False) -> str | None:
    return None if value is _MISSING else json.dumps(value, ensure_ascii=False, sort_keys=sort_keys)


def _differing(old: Sequence[Any], new: Sequence[Any]) -> Iterator[tuple[range, range]]:
    """Gives the places of each run that differs, so that an item put in does not shift the rest."""
    was, now = ([_json(item, sort_keys=True) for item in side] for side in (old, new))
    steps = SequenceMatcher(None, was, now).get_opcodes()
    return ((range(a, b), range(c, d)) for step, a, b, c, d in steps if step != "equal")


def _tool_calls(old: Sequence[ToolCall], new: Sequence[ToolCall]) -> Iterator[_Pair]:
    asked = ([(call.name, call.arguments) for call in side] for side in (old, new))
    for was, is_now in _differing(*asked):
        gone, came = [], [new[place] for place in is_now]
        for call in (old[place] for place in was):
            if again := next((each for each in came if each.name == call.name), None):
                came.remove(again)
                yield from _fields("tool call", call.name, call.arguments, again.arguments)
            else:
                gone.append(call)
        unpaired = zip_longest(map(written_call, gone), map(written_call, came))
        for (before, now), alike in groupby(unpaired):
            times = len(list(alike))
            yield _Pair("tool call", f"× {times}" if times > 1 else "", before, now)


def written_call(call: ToolCall) -> str:
    return f"{call.name}({'' if call.arguments is None else _json(call.arguments)})"


def _files(before: Reply | None, now: Reply | None) -> Iterator[_Pair]:
    """Compares the files that an agent left. A file that one trial left alone is as given."""
    old, new = ({file.path: file for file in each.files} if each else {} for each in (before, now))
    for path, file in (old | new).items():
        was = old[path].left if path in old else file.given if before else None
        is_now = new[path].left if path in new else file.given if now else None
        if was != is_now:
            yield _Pair("file", path, was, is_now)


def _passages(old: Sequence[str], new: Sequence[str]) -> Iterator[_Pair]:
    gone = [(rank, text) for rank, text in enumerate(old, 1) if text not in new]
    came = [(rank, text) for rank, text in enumerate(new, 1) if text not in old]
    for (was_at, before), (rank, now) in zip_longest(gone, came, fillvalue=(0, None)):
        yield _Pair("passage", str(rank or was_at), before, now)
    if not (gone or came) and old != new:
        was, is_now = (", ".join(str(old.index(text) + 1) for text in side) for side in (old, new))
        yield _Pair("passage", "order", was, is_now)


def difference_of(
    case: CaseResult, before: Reply | None = None, now: Reply | None = None
) -> Difference:
    """Compares a case's whole replies where they are given, and else the outputs that it keeps."""
    if case.difference:
        return case.difference
    failure, texts = case.failure or case.baseline_failure, case.outputs
    if failure and failure.check == "runner" and not any(texts):
        return Difference(note=_UNREPORTED)
    # A whole reply beside a cut one would show the cut as a change.
    are_whole = [before is None, now is None] == [text is None for text in texts]
    # The outputs have no transcript, so such a reply says more even with nothing beside it.
    steps = now and (now.turns or now.files or any(c.result is not None for c in now.tool_calls))
    if_same = "The reply is the same as before, so the grading is what differs."
    if not (are_whole or steps):
        before, now = (None if text is None else Reply(output=text) for text in texts)
        if now and any(each and each.turn for each in (case.failure, case.baseline_failure)):
            # One is a single turn's reply, and the other need not answer that turn.
            before = None
        is_cut = len(texts[1] or "") >= TEXT_KEPT
        what = f"The first {TEXT_KEPT:,} characters are" if is_cut else "The output is"
        if_same = f"{what} the same as before. The whole replies are not stored here."
    difference = compare(before, now, case.failure)
    is_same = before and now and all(change.same for change in difference.changes)
    return difference.model_copy(update={"note": if_same}) if is_same else difference


def replies(
    case: CaseResult,
    difference: Difference,
    most: int | None = None,
    asked: str | None = None,
    labels: Sequence[str] = ("Before", "Now"),
) -> Iterator[Block]:
    """Sets the `most` telling parts of the replies side by side, after the input if it is given."""
    given: dict[str, Words] = {} if asked is None else {"Input": [(asked, False)]}
    # A run has only the one reply, which needs no moment for a label.
    is_alone = len(difference.moments) == 1 and not case.verdict
    columns = {each: "" if is_alone else labels[each == "now"] for each in difference.moments}
    quotes = [_quote(each, columns, case) for each in most_telling(difference.changes, most)]
    if len(quotes) == 1 and quotes[0].part.startswith("Output"):
        texts = {label or quotes[0].part: text for label, text in quotes[0].texts.items()}
        yield Quote({**given, **texts}, swaps=quotes[0].swaps)
    elif given or quotes:
        yield Replies(Quote(given), quotes)
    if more := len(difference.changes) - len(quotes) + difference.left_out:
        yield Prose(f"… and {counted(more, 'more part')} of the reply.", "quiet")


def _quote(change: Change, columns: dict[Moment, str], case: CaseResult) -> Quote:
    part = f"{change.part} {clip(change.name, 100)}".strip()
    if change.turn:
        has_failed = bool(case.failure and case.failure.turn == change.turn)
        part = f"turn {change.turn}{' (failed)' * has_failed}, {part}"
    part = part[0].upper() + part[1:]
    if change.same:
        return Quote(
            {"": marked(change.spans, 0)}, part if change.part == "user" else f"{part} {SAME}"
        )
    texts = {
        label: marked(change.spans, moment == "now") if change.only in (None, moment) else None
        for moment, label in columns.items()
    }
    return Quote(texts, part, swaps(change.spans))
