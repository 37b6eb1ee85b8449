"""Two replies compared: words, JSON by path, tool calls, passages, files, and turns."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from math import fsum
from typing import Any, NamedTuple

from evalgate.records.results import CaseResult, Change, Difference, Moment, ReplyPart, Span
from evalgate.records.runs import Failure
from evalgate.records.trials import Reply, ToolCall, TurnReply
from evalgate.templates import from_json
from evalgate.trials.totals import TEXT_KEPT

# Thai, Japanese and Chinese put no space between words, so each character stands alone.
_ALONE = r"!-/:-@\[-`{-~\u060c\u061f\u0e00-\u0e7f\u2010-\u2027\u3001-\u9fff\uff00-\uff65"
_WORD = re.compile(rf"\s*(?:\d+(?:[.,]\d+)+|[^\s{_ALONE}]{{1,40}}|\S)|\s+")
# difflib takes quadratic time, so long texts are aligned a window of words at a time.
_WINDOW, _MOST_WINDOWS = 300, 20
# So many equal words in a row are no accident, and the next window can start after them.
_ANCHOR = 4
# Texts that share less than this were written anew, and the words that they share are chance.
_LEAST_SHARED = 0.4

_WHOLE, _WHOLE_LINES = 300, 8
_CONTEXT, _CHANGED, _LINES = 50, 120, 3
_MOST_CHANGES = 4
_GAP = " … "
_QUOTED = re.compile(r'"[^"]+"|“[^”]+”')
# Unless it is quoted or has a digit, a word may be the reason's grammar and not its subject.
_UNQUOTED = 0.25
# A long text is searched for the reason's words in stretches of this many, which overlap.
_STRETCH = 8

_MOST_OF_A_TURN = 40
_MOST_TURNS = 20
_DEEPEST_PATH = 20
_FENCED = re.compile(r"\s*```(?:json)?\n(.*)```\s*", re.DOTALL)
# JSON's null is a value, so it cannot stand for a missing one.
_MISSING: Any = object()
_UNREPORTED = (
    "The runner reported no output. To see it here, give the case an `output`: in pytest, with "
    "`record_property`."
)


def changed_words(before: str, now: str, reason: str = "") -> tuple[Span, ...]:
    """Gives short texts whole, and of long ones a few changes in their context.

    Those are the changes that `reason` speaks of, or else the largest and the last.
    """
    spans = [(before, now)] if before == now else _joined(_aligned(before, now))
    if all(len(text) <= _WHOLE and text.count("\n") < _WHOLE_LINES for text in (before, now)):
        return tuple(spans)
    if before == now:
        return ((_excerpt(before, reason),) * 2,)
    shown, start = list[Span](), 0
    for end in (*_most_telling(spans, reason), len(spans)):
        if start < end:
            shown.append((_context(spans[start:end], start > 0, end < len(spans)),) * 2)
        shown += [(_excerpt(old, reason), _excerpt(new, reason)) for old, new in spans[end:][:1]]
        start = end + 1
    return tuple(shown)


def _words_of(text: str) -> set[str]:
    return {word.strip().casefold() for word in _WORD.findall(text)}


def _relevance(reason: str, candidates: Sequence[set[str]]) -> list[float]:
    """Weighs how much a failure's reason speaks of each set of words. Rare words count most."""
    quoted = _words_of(" ".join(_QUOTED.findall(reason)))
    clues = {word for word in _words_of(reason) if word[:1].isalnum()}
    counts = Counter(word for each in candidates for word in each & clues)
    weights = {
        word: (1 if word in quoted or not word.isalpha() else _UNQUOTED) / count
        for word, count in counts.items()
    }
    return [fsum(weights[word] for word in each & clues) for each in candidates]


def _most_telling(spans: Sequence[Span], reason: str) -> list[int]:
    """Returns the places of the changes to keep, in order."""
    changed = [place for place, (old, new) in enumerate(spans) if old != new]
    if len(changed) <= _MOST_CHANGES:
        return changed
    weights = _relevance(reason, [_words_of(old) ^ _words_of(new) for old, new in spans])
    # An answer so often stands at the end.
    last = changed[-1]
    changed.sort(key=lambda n: (-weights[n], n != last, -max(map(len, spans[n]))))
    return sorted(changed[:_MOST_CHANGES])


def _context(spans: Sequence[Span], follows: bool, precedes: bool) -> str:
    """Shortens what lies between two kept changes. Any change within it is passed over."""
    if len(spans) == 1 and spans[0][0] == spans[0][1]:
        return _ends(spans[0][0], _CONTEXT * follows, _CONTEXT * precedes)
    start, end = _start(spans[0][0], _CONTEXT * follows), _end(spans[-1][0], _CONTEXT * precedes)
    return f"{start}{_GAP}{end}"


def _excerpt(text: str, reason: str) -> str:
    """Cuts a text to its ends, and to the stretch between them that `reason` speaks of most."""
    ends = _ends(text, _CHANGED, _CHANGED)
    if ends == text or not reason:
        return ends
    words = _WORD.findall(text)
    starts = range(0, len(words), _STRETCH // 2)
    weights = _relevance(reason, [_words_of("".join(words[n : n + _STRETCH])) for n in starts])
    at = len("".join(words[: starts[weights.index(max(weights))]]))
    if text[at : at + _CHANGED].strip() in ends or not any(weights):
        return ends
    return _ends(text[:at], _CONTEXT, _CONTEXT) + _ends(text[at:], _CHANGED, _CONTEXT)


def _aligned(before: str, now: str) -> list[Span]:
    old, new = _WORD.findall(before), _WORD.findall(now)
    # The start goes first, so that a sentence that was dropped takes its own full stop with it.
    rest = min(len(old), len(new)) - _alike_at_start(old, new)
    end = min(_alike_at_start(old[::-1], new[::-1]), rest)
    closing = "".join(old[len(old) - end :])
    old, new = old[: len(old) - end], new[: len(new) - end]
    spans: list[Span] = []
    for windows_left in range(_MOST_WINDOWS, -1, -1):
        start = _alike_at_start(old, new)
        spans.append(("".join(old[:start]),) * 2)
        old, new = old[start:], new[start:]
        window, old_end, new_end = _next_window(old, new)
        if not (windows_left and window and _are_related([*spans, *window, (closing, closing)])):
            break
        spans += window
        old, new = old[old_end:], new[new_end:]
    return [*spans, ("".join(old), "".join(new)), (closing, closing)]


def _are_related(spans: Sequence[Span]) -> bool:
    shared = sum(len(old) for old, new in spans if old == new)
    return shared >= _LEAST_SHARED * min(sum(len(span[side]) for span in spans) for side in (0, 1))


def _alike_at_start(old: Sequence[str], new: Sequence[str]) -> int:
    unlike = (place for place, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(unlike, min(len(old), len(new)))


def _next_window(old: Sequence[str], new: Sequence[str]) -> tuple[list[Span], int, int]:
    """Returns the next window's spans, and how many words of each side they cover."""
    bare = [[word.lstrip() for word in side[:_WINDOW]] for side in (old, new)]
    steps = SequenceMatcher(None, bare[0], bare[1], autojunk=False).get_opcodes()
    if max(len(old), len(new)) > _WINDOW:
        while steps and (steps[-1][0] != "equal" or steps[-1][2] - steps[-1][1] < _ANCHOR):
            steps.pop()
    spans: list[Span] = []
    old_end = new_end = 0
    for step, old_start, old_end, new_start, new_end in steps:
        was, now = old[old_start:old_end], new[new_start:new_end]
        if step != "equal":
            spans.append(("".join(was), "".join(now)))
            continue
        for first, second in zip(was, now, strict=True):
            word = first.lstrip()
            spans += [(first.removesuffix(word), second.removesuffix(word)), (word, word)]
    return spans, old_end, new_end


def _joined(spans: Sequence[Span]) -> list[Span]:
    """Makes equal and changed spans alternate. The space before a change is no part of it."""
    pieces: list[Span] = []
    for old, new in spans:
        shared = old[: _alike_at_start(old, new)]
        space = shared[: len(shared) - len(shared.lstrip())]
        pieces += [(space, space), (old[len(space) :], new[len(space) :])]
    runs = groupby(filter(any, pieces), key=lambda span: span[0] == span[1])
    sides = (zip(*run, strict=True) for _, run in runs)
    return [("".join(old), "".join(new)) for old, new in sides]


def _ends(text: str, first: int, last: int) -> str:
    start, end = _start(text, first), _end(text, last)
    if len(start + _GAP + end) >= len(text):
        return text
    return (f"{start} " if start else "") + "…" + (f" {end}" if end else "")


def _start(text: str, length: int) -> str:
    """Keeps at most `length` characters and a few lines, in whole words where it can."""
    if len(text) > length:
        text = re.sub(r"(?<=\S)\s+\S{0,20}\Z", "", text[:length])
    return "\n".join(text.split("\n")[:_LINES])


def _end(text: str, length: int) -> str:
    return _start(text[::-1], length)[::-1]


class _Pair(NamedTuple):
    """One part of the two replies, whole. None is a reply that lacks it."""

    part: ReplyPart
    name: str
    before: str | None
    now: str | None


def compare(before: Reply | None, now: Reply | None, failure: Failure | None = None) -> Difference:
    """Lists the parts that differ, what failed first. A conversation ends at the failed turn."""
    replies: dict[Moment, Reply | None] = {"before": before, "now": now}
    reason, failed_turn = (failure.reason, failure.turn) if failure else ("", None)
    conversation = any(reply and reply.turns for reply in replies.values())
    turns = list(enumerate(zip_longest(_turns(before), _turns(now)), 1))
    by_turn: dict[int | None, list[_Pair]] = {}
    for number, (old, new) in turns[: failed_turn or None][-_MOST_TURNS:]:
        by_turn[number if conversation else None] = [*_of_turn(old, new, conversation)]
    passages = _passages(before.context if before else (), now.context if now else ())
    by_turn[None] = [*_files(before, now), *by_turn.get(None, ()), *passages]
    return Difference(
        moments=tuple(moment for moment, reply in replies.items() if reply),
        changes=tuple(
            _change(pair, turn, reason)
            for turn, pairs in by_turn.items()
            for pair in _kept(pairs, reason)
        ),
        left_out=sum(len(pairs[_MOST_OF_A_TURN:]) for pairs in by_turn.values()),
    )


def _kept(pairs: Sequence[_Pair], reason: str) -> list[_Pair]:
    """Puts the question first, and then the parts that the failure's reason speaks of most."""
    if len(pairs) < 2:
        return [*pairs]
    words = [_words_of(p.name) | _words_of(p.before or "") ^ _words_of(p.now or "") for p in pairs]
    weights = dict(zip(pairs, _relevance(reason, words), strict=True))
    pairs = sorted(pairs, key=lambda pair: (pair.part != "user", -weights[pair]))
    spared = sorted(range(len(pairs)), key=lambda n: pairs[n].part not in ("user", "output"))
    return [pairs[place] for place in sorted(spared[:_MOST_OF_A_TURN])]


def _change(pair: _Pair, turn: int | None, reason: str) -> Change:
    only: Moment | None = "now" if pair.before is None else "before" if pair.now is None else None
    spans = changed_words(pair.before or "", pair.now or "", reason)
    return Change(part=pair.part, name=pair.name, turn=turn, spans=spans, only=only)


def _turns(reply: Reply | None) -> Sequence[TurnReply]:
    if reply is None:
        return ()
    return reply.turns or [TurnReply(user="", output=reply.output, tool_calls=reply.tool_calls)]


def _of_turn(old: TurnReply | None, new: TurnReply | None, conversation: bool) -> Iterator[_Pair]:
    if conversation:
        yield _Pair("user", "", old.user if old else None, new.user if new else None)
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
        for (before, now), alike in groupby(zip_longest(map(_written, gone), map(_written, came))):
            times = len(list(alike))
            yield _Pair("tool call", f"× {times}" if times > 1 else "", before, now)


def _written(call: ToolCall) -> str:
    return f"{call.name}({'' if call.arguments is None else _json(call.arguments)})"


def _files(before: Reply | None, now: Reply | None) -> Iterator[_Pair]:
    """A file that one trial changed and the other did not is, for that other, as it was given."""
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
        ranks = [", ".join(str(old.index(text) + 1) for text in side) for side in (old, new)]
        yield _Pair("passage", "order", *ranks)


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
