"""Two texts compared word by word, and cut down to the changes that tell most."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import groupby
from math import fsum

from evalgate.prose import clip
from evalgate.records.results import Span
from evalgate.reports.document import Words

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

_SPACES = str.maketrans({" ": "␣", "\n": "↵", "\t": "⇥"})
# In a text as short as this, the change is plain without being spelt out.
_PLAIN_AT_A_GLANCE = 40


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


def words_of(text: str) -> set[str]:
    return {word.strip().casefold() for word in _WORD.findall(text)}


def relevance(reason: str, candidates: Sequence[set[str]]) -> list[float]:
    """Weighs how much a failure's reason speaks of each set of words. Rare words count most."""
    quoted = words_of(" ".join(_QUOTED.findall(reason)))
    clues = {word for word in words_of(reason) if word[:1].isalnum()}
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
    differing = [words_of(spans[n][0]) ^ words_of(spans[n][1]) for n in changed]
    weights = dict(zip(changed, relevance(reason, differing), strict=True))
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
    bare = [word.strip().casefold() for word in words]
    weights = relevance(reason, [{*bare[start : start + _STRETCH]} for start in starts])
    at = len("".join(words[: starts[weights.index(max(weights))]]))
    if text[at : at + _CHANGED].strip() in ends or not any(weights):
        return ends
    return _ends(text[:at], _CONTEXT, _CONTEXT) + _ends(text[at:], _CHANGED, _CONTEXT)


def _aligned(before: str, now: str) -> list[Span]:
    old, new = _WORD.findall(before), _WORD.findall(now)
    # The start goes first, so that a sentence that was dropped takes its own full stop with it.
    start = _alike_at_start(old, new)
    end = _alike_at_start(old[start:][::-1], new[start:][::-1])
    closing = ("".join(old[len(old) - end :]),) * 2
    old, new = old[: len(old) - end], new[: len(new) - end]
    spans: list[Span] = []
    for _ in range(_MOST_WINDOWS):
        start = _alike_at_start(old, new)
        spans.append(("".join(old[:start]),) * 2)
        old, new = old[start:], new[start:]
        window, old_end, new_end = _next_window(old, new)
        if not (window and _are_related([*spans, *window, closing])):
            break
        spans += window
        old, new = old[old_end:], new[new_end:]
    return [*spans, ("".join(old), "".join(new)), closing]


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


def marked(spans: Sequence[Span], side: int) -> Words:
    """Gives one side's text. Nothing is marked in a text that shares no word with the other."""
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


def swaps(spans: Sequence[Span]) -> str:
    """Spells the changes out, as in “old” → “new”, unless they are plain to see."""
    changed = [span for span in spans if span[0] != span[1]]
    short = max(sum(len(span[side]) for span in spans) for side in (0, 1)) <= _PLAIN_AT_A_GLANCE
    if not _shares_words(spans) or (short and all(_visibly(span) == span for span in changed)):
        return ""
    pairs = [
        " → ".join(f"“{clip(' '.join(text.split()), 60)}”" for text in _visibly(span))
        for span in changed[:_MOST_CHANGES]
    ]
    return "; ".join(pairs + ["…"] * (len(changed) > _MOST_CHANGES))
