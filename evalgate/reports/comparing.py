"""Two replies compared: words, JSON by path, tool calls, passages, files, and turns."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import Any, NamedTuple, TypeVar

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
# Clues this many words apart count together.
_NEAR = 8

# How much each word says about where the failure is.
Clues = Mapping[str, float]
_T = TypeVar("_T")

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
    clues = _clues_in(reason, [*_words_of(before), *_words_of(now)] if reason else ())
    if before == now:
        return ((_around_clues(before, clues),) * 2,)
    kept, shown, start = _most_telling(spans, clues), list[Span](), 0
    for end in (*kept, len(spans)):
        if start < end:
            shown.append((_context(spans[start:end], start > 0, end < len(spans)),) * 2)
        shown += [
            (_around_clues(old, clues), _around_clues(new, clues))
            for old, new in spans[end : end + 1]
        ]
        start = end + 1
    return tuple(shown)


def _words_of(text: str) -> list[str]:
    return [word.strip().casefold() for word in _WORD.findall(text)]


def _clues_in(reason: str, searched: Iterable[str]) -> Clues:
    """Weighs each word of `reason` by how rare it is among the `searched` words."""
    counts, quoted = Counter(searched), {*_words_of(" ".join(_QUOTED.findall(reason)))}
    return {
        word: (1 if word in quoted or not word.isalpha() else _UNQUOTED) / counts[word]
        for word in _words_of(reason)
        if counts[word] and word[:1].isalnum()
    }


def _weight(words: Iterable[str], clues: Clues) -> float:
    return sum(clues.get(word, 0) for word in sorted(clues.keys() & words))


def _differing_words(before: str, now: str) -> set[str]:
    return {*_words_of(before)} ^ {*_words_of(now)}


def _most_telling(spans: Sequence[Span], clues: Clues) -> list[int]:
    """Returns the places of the changes to keep, in order."""
    changed = [place for place, (old, new) in enumerate(spans) if old != new]
    if len(changed) <= _MOST_CHANGES:
        return changed
    weights = {place: _weight(_differing_words(*spans[place]), clues) for place in changed}
    if most := max(weights.values()):
        ranked = sorted((p for p in changed if 2 * weights[p] >= most), key=lambda p: -weights[p])
    else:
        # An answer so often stands at the end.
        ranked = sorted(changed, key=lambda p: (p != changed[-1], -max(map(len, spans[p]))))
    return sorted(ranked[:_MOST_CHANGES])


def _context(spans: Sequence[Span], follows: bool, precedes: bool) -> str:
    """Shortens what lies between two kept changes. Any change within it is passed over."""
    if len(spans) == 1 and spans[0][0] == spans[0][1]:
        return _ends(spans[0][0], _CONTEXT * follows, _CONTEXT * precedes)
    start = _start(spans[0][0], _CONTEXT) if follows else ""
    end = _end(spans[-1][0], _CONTEXT) if precedes else ""
    return f"{start}{_GAP}{end}"


def _around_clues(text: str, clues: Clues) -> str:
    """Cuts a text to its ends, and to the place between them where the clues lie thickest."""
    ends = _ends(text, _CHANGED, _CHANGED)
    if ends == text or not clues:
        return ends
    pieces, words = _WORD.findall(text), _words_of(text)
    weights = {
        place: _weight(words[place : place + _NEAR], clues)
        for place, word in enumerate(words)
        if word in clues
    }
    if not weights:
        return ends
    at = len("".join(pieces[: max(weights, key=weights.__getitem__)]))
    if text[at : at + _CONTEXT].strip() in ends:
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
    """Its spans, and how many words of each side they cover."""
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
    """Equal and changed spans in turn. The space that leads up to a change is not part of it."""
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
    """At most `length` characters and a few lines, in whole words where it has spaces."""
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
    """With one reply, its parts. What failed comes first, and a conversation ends at its turn."""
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
    words = [
        {*_words_of(pair.name), *_differing_words(pair.before or "", pair.now or "")}
        for pair in (pairs if reason and len(pairs) > 1 else ())
    ]
    clues = _clues_in(reason, (word for each in words for word in each))
    weights = [_weight(each, clues) for each in words] or [0] * len(pairs)
    order = sorted(range(len(pairs)), key=lambda n: (pairs[n].part != "user", -weights[n]))
    spared = sorted(order, key=lambda n: pairs[n].part not in ("user", "output"))
    return [pairs[n] for n in order if n in spared[:_MOST_OF_A_TURN]]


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
        yield from _output(old.output if old else None, new.output if new else None)


def _output(before: str | None, now: str | None) -> Iterator[_Pair]:
    old, new = _document(before), _document(now)
    fields = list(_fields("$", old, new)) if old is not None and type(old) is type(new) else []
    for path, was, is_now in fields:
        yield _Pair("field", path, was, is_now)
    if not fields:
        yield _Pair("output", "", before, now)


def _document(text: str | None) -> dict[str, Any] | list[Any] | None:
    fenced = _FENCED.fullmatch(text or "")
    value = from_json(fenced[1] if fenced else text or "")
    return value if isinstance(value, dict | list) else None


def _fields(
    path: str, old: Any, new: Any, depth: int = 0
) -> Iterator[tuple[str, str | None, str | None]]:
    """Each path whose value differs, with both values as JSON."""
    if _json(old, sort_keys=True) == _json(new, sort_keys=True):
        return
    opens = type(old) is type(new) and depth < _DEEPEST_PATH
    if opens and isinstance(old, dict):
        for key in old | new:
            step = f".{key}" if key.isidentifier() else f"[{_json(key)}]"
            pair = old.get(key, _MISSING), new.get(key, _MISSING)
            yield from _fields(path + step, *pair, depth + 1)
    elif opens and isinstance(old, list):
        for was, is_now in _differing(old, new, lambda item: _json(item, sort_keys=True)):
            for a, b in zip_longest(was, is_now):
                pair = _MISSING if a is None else old[a], _MISSING if b is None else new[b]
                yield from _fields(f"{path}[{a if b is None else b}]", *pair, depth + 1)
    else:
        yield path, _json(old), _json(new)


def _json(value: Any, sort_keys: bool = False) -> str | None:
    if value is _MISSING:
        return None
    return json.dumps(value, ensure_ascii=False, sort_keys=sort_keys)


def _differing(
    old: Sequence[_T], new: Sequence[_T], key: Callable[[_T], object]
) -> Iterator[tuple[range, range]]:
    """The places of each run that differs, so that one item put in does not shift the rest."""
    steps = SequenceMatcher(None, list(map(key, old)), list(map(key, new))).get_opcodes()
    return ((range(a, b), range(c, d)) for step, a, b, c, d in steps if step != "equal")


def _tool_calls(old: Sequence[ToolCall], new: Sequence[ToolCall]) -> Iterator[_Pair]:
    for was, is_now in _differing(old, new, lambda call: (call.name, _json(call.arguments, True))):
        gone, came = [], [new[place] for place in is_now]
        for call in (old[place] for place in was):
            if again := next((each for each in came if each.name == call.name), None):
                came.remove(again)
                for path, before, now in _fields(call.name, call.arguments, again.arguments):
                    yield _Pair("tool call", path, before, now)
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


def outputs_of(case: CaseResult) -> tuple[str | None, str | None]:
    """Before and now, as the summary has them. Where it can, it sets a pass against a failure."""
    failed_before = _kept_output(case.baseline_failure)
    if case.failure:
        before = failed_before if case.baseline_output is None else case.baseline_output
        return before, _kept_output(case.failure)
    return failed_before if case.baseline_failure else case.baseline_output, case.passing_output


def difference_of(case: CaseResult) -> Difference:
    return case.difference or of_summary(case)


def is_unreported(case: CaseResult) -> bool:
    """Its runner said that it failed, but not what was answered."""
    failure = case.failure or case.baseline_failure
    return bool(failure and failure.check == "runner" and not any(outputs_of(case)))


def of_summary(case: CaseResult) -> Difference:
    if is_unreported(case):
        return Difference(note=_UNREPORTED)
    texts = outputs_of(case)
    before, now = (None if text is None else Reply(output=text) for text in texts)
    if now and any(each and each.turn for each in (case.failure, case.baseline_failure)):
        # One is a single turn's reply, and the other need not answer that turn.
        before = None
    difference = compare(before, now, case.failure)
    cut = len(texts[1] or "") >= TEXT_KEPT
    same = f"The first {TEXT_KEPT:,} characters are" if cut else "The output is"
    return noted(difference, f"{same} the same as before. The whole replies are not stored here.")


def noted(difference: Difference, if_same: str) -> Difference:
    same = len(difference.moments) == 2 and all(change.same for change in difference.changes)
    return difference.model_copy(update={"note": if_same}) if same else difference


def _kept_output(failure: Failure | None) -> str | None:
    return failure.output if failure and failure.has_output else None
