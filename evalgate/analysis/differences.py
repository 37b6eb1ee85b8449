"""Two replies compared: words, JSON by path, tool calls, passages, files, and turns."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import Any, Literal, TypeVar

from evalgate.analysis.changed_words import changed_words
from evalgate.records.differences import Change, Difference, Moment
from evalgate.records.trials import Reply, ToolCall, TurnReply

_T = TypeVar("_T")
_Part = Literal["user", "output", "field", "tool call", "passage", "file"]

_MOST_OF_A_PART = 8
_MOST_TURNS = 20
_DEEPEST_PATH = 20
_FENCED = re.compile(r"\s*```(?:json)?\n(.*)```\s*", re.DOTALL)
# JSON's null is a value, so it cannot stand for a missing one.
_MISSING: Any = object()


def compare(before: Reply | None, now: Reply | None, failed_turn: int | None = None) -> Difference:
    """With one reply, its parts. A conversation ends at the turn that failed."""
    replies: dict[Moment, Reply | None] = {"before": before, "now": now}
    turns = list(enumerate(zip_longest(_turns(before), _turns(now)), 1))
    conversation = any(reply and reply.turns for reply in replies.values())
    parts = [
        (number if conversation else None, list(changes))
        for number, (old, new) in turns[: failed_turn or None][-_MOST_TURNS:]
        for changes in _of_turn(old, new, conversation)
    ]
    parts.insert(0, (None, list(_files(before, now))))
    passages = _passages(before.context if before else (), now.context if now else ())
    parts.append((None, list(passages)))
    return Difference(
        moments=tuple(moment for moment, reply in replies.items() if reply),
        changes=tuple(
            change.model_copy(update={"turn": turn})
            for turn, changes in parts
            for change in changes[:_MOST_OF_A_PART]
        ),
        left_out=sum(len(changes[_MOST_OF_A_PART:]) for _, changes in parts),
    )


def _turns(reply: Reply | None) -> Sequence[TurnReply]:
    if reply is None:
        return ()
    return reply.turns or [TurnReply(user="", output=reply.output, tool_calls=reply.tool_calls)]


def _of_turn(
    old: TurnReply | None, new: TurnReply | None, conversation: bool
) -> Iterator[Iterator[Change]]:
    if conversation:
        yield iter([_change("user", "", old.user if old else None, new.user if new else None)])
    yield _tool_calls(old.tool_calls if old else (), new.tool_calls if new else ())
    turns = [turn for turn in (old, new) if turn]
    if any(turn.output for turn in turns) or not any(turn.tool_calls for turn in turns):
        yield _output(old.output if old else None, new.output if new else None)


def _change(part: _Part, name: str, before: str | None, now: str | None) -> Change:
    only: Moment | None = "now" if before is None else "before" if now is None else None
    return Change(part=part, name=name, spans=changed_words(before or "", now or ""), only=only)


def _output(before: str | None, now: str | None) -> Iterator[Change]:
    old, new = _document(before), _document(now)
    fields = list(_fields("$", old, new)) if old is not None and type(old) is type(new) else []
    for path, was, is_now in fields:
        yield _change("field", path, was, is_now)
    if not fields:
        yield _change("output", "", before, now)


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


def _tool_calls(old: Sequence[ToolCall], new: Sequence[ToolCall]) -> Iterator[Change]:
    for was, is_now in _differing(old, new, lambda call: (call.name, _json(call.arguments, True))):
        gone, came = [], [new[place] for place in is_now]
        for call in (old[place] for place in was):
            if again := next((each for each in came if each.name == call.name), None):
                came.remove(again)
                for path, before, now in _fields(call.name, call.arguments, again.arguments):
                    yield _change("tool call", path, before, now)
            else:
                gone.append(call)
        for (before, now), alike in groupby(zip_longest(map(_written, gone), map(_written, came))):
            times = len(list(alike))
            yield _change("tool call", f"× {times}" if times > 1 else "", before, now)


def _written(call: ToolCall) -> str:
    return f"{call.name}({'' if call.arguments is None else _json(call.arguments)})"


def _files(before: Reply | None, now: Reply | None) -> Iterator[Change]:
    """A file that one trial changed and the other did not is, for that other, as it was given."""
    old, new = ({file.path: file for file in each.files} if each else {} for each in (before, now))
    for path, file in (old | new).items():
        was = old[path].left if path in old else file.given if before else None
        is_now = new[path].left if path in new else file.given if now else None
        if was != is_now:
            yield _change("file", path, was, is_now)


def _passages(old: Sequence[str], new: Sequence[str]) -> Iterator[Change]:
    gone = [(rank, text) for rank, text in enumerate(old, 1) if text not in new]
    came = [(rank, text) for rank, text in enumerate(new, 1) if text not in old]
    for (was_at, before), (rank, now) in zip_longest(gone, came, fillvalue=(0, None)):
        yield _change("passage", str(rank or was_at), before, now)
    if not (gone or came) and old != new:
        ranks = [", ".join(str(old.index(text) + 1) for text in side) for side in (old, new)]
        yield _change("passage", "order", *ranks)
