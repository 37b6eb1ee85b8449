"""Two replies compared: words, JSON by path, tool calls, passages, files, and turns."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import Any, Literal, NamedTuple, TypeVar

from evalgate.analysis.changed_words import (
    changed_words,
    clues_in,
    differing_words,
    weight,
    words_of,
)
from evalgate.records.differences import Change, Difference, Moment
from evalgate.records.runs import Failure
from evalgate.records.trials import Reply, ToolCall, TurnReply

_T = TypeVar("_T")
_Part = Literal["user", "output", "field", "tool call", "passage", "file"]

_MOST_OF_A_TURN = 40
_MOST_TURNS = 20
_DEEPEST_PATH = 20
_FENCED = re.compile(r"\s*```(?:json)?\n(.*)```\s*", re.DOTALL)
# JSON's null is a value, so it cannot stand for a missing one.
_MISSING: Any = object()


class _Pair(NamedTuple):
    """One part of the two replies, whole. None is a reply that lacks it."""

    part: _Part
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
        {*words_of(pair.name), *differing_words(pair.before or "", pair.now or "")}
        for pair in (pairs if reason and len(pairs) > 1 else ())
    ]
    clues = clues_in(reason, (word for each in words for word in each))
    weights = [weight(each, clues) for each in words] or [0] * len(pairs)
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
    try:
        value = json.loads(fenced[1] if fenced else text or "")
    except (ValueError, RecursionError):
        return None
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
