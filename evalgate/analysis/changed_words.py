"""Which words of two texts differ, with enough around them to read.

A long text has to be cut, and the cut must spare what failed the check. Any kind of check may have
failed, a judge or a user's own code among them, and all that they have in common is a reason. So
the words of that reason are the clues: what shares them, and most of all the rare ones, is kept.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import groupby

from evalgate.records.differences import Span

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


def changed_words(before: str, now: str, reason: str = "") -> tuple[Span, ...]:
    """Gives short texts whole, and of long ones a few changes in their context.

    Those are the changes that `reason` speaks of, or else the largest and the last.
    """
    spans = [(before, now)] if before == now else _joined(_aligned(before, now))
    if all(len(text) <= _WHOLE and text.count("\n") < _WHOLE_LINES for text in (before, now)):
        return tuple(spans)
    clues = clues_in(reason, [*words_of(before), *words_of(now)] if reason else ())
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


def words_of(text: str) -> list[str]:
    return [word.strip().casefold() for word in _WORD.findall(text)]


def clues_in(reason: str, searched: Iterable[str]) -> Clues:
    """Weighs each word of `reason` by how rare it is among the `searched` words."""
    counts, quoted = Counter(searched), {*words_of(" ".join(_QUOTED.findall(reason)))}
    return {
        word: (1 if word in quoted or not word.isalpha() else _UNQUOTED) / counts[word]
        for word in words_of(reason)
        if counts[word] and word[:1].isalnum()
    }


def weight(words: Iterable[str], clues: Clues) -> float:
    return sum(clues.get(word, 0) for word in sorted(clues.keys() & words))


def differing_words(before: str, now: str) -> set[str]:
    return {*words_of(before)} ^ {*words_of(now)}


def _most_telling(spans: Sequence[Span], clues: Clues) -> list[int]:
    """Returns the places of the changes to keep, in order."""
    changed = [place for place, (old, new) in enumerate(spans) if old != new]
    if len(changed) <= _MOST_CHANGES:
        return changed
    weights = {place: weight(differing_words(*spans[place]), clues) for place in changed}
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
    pieces, words = _WORD.findall(text), words_of(text)
    weights = {
        place: weight(words[place : place + _NEAR], clues)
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
