"""Finding a value in a text as whole words and numbers, and what came nearest where it is not."""

import re
from collections.abc import Iterator

from evalgate.checks.numbers import numerals
from evalgate.checks.probes import quote
from evalgate.checks.typography import joins_a_word
from evalgate.redaction import redact

Span = tuple[int, int]

# No number that people write is longer, so only this much around a match is read for numbers.
_LONGEST_NUMBER = 32
_NO_CENTS = re.compile(r"[.,]00?")
_CONTEXT = 24
# What makes another word of the one before it: C++, F#, A+, can't, cannot.
_ALTERING = re.compile(r"(?<=[^\W\d]|[+#])(?:\+\+|[+#♯♭](?!\w)|(?:n?'t|not)\b)", re.I)
# Only small words may come between a negation and what it negates, as in "not yet paid".
_NEGATION = re.compile(
    r"(?:(?<!\bor )(?<!\bwhy )\b(?:not|never|neither|nor|no longer|rather than|instead of)"
    r"|n't|\bcannot)(?:[ _-](?:an?|the|any|be|been|yet|currently|actually|really|option"
    r"|in|within|on|at|from)){0,2}"
    r"[ _-][(\"']?\Z|\bno[ _]\Z|\b(?:non[ _-]|un-)\Z",
    re.I,
)
_LONGEST_NEGATION = 28
_IS_WRONG = re.compile(r"\)? (?:is|was)(?: wrong| incorrect|(?: not|n't) (?:correct|right))\b")
_KNOWS_NOTHING = re.compile(r"no (?:idea|clue|way (?:of|to) (?:know|tell))", re.I)


def has_words(text: str, value: str) -> bool:
    return any(spans_of(value, text))


def spans_of(value: str, text: str) -> Iterator[Span]:
    """Yield each place where the text has the value as whole words. Both must be plain."""
    # A line break matches a space, but keeps two numbers apart where a space could group them.
    one_line = text if "\n" in value else text.replace("\n", " ")
    start = -1
    while (start := one_line.find(value, start + 1)) >= 0:
        if is_whole(text, start, start + len(value)):
            yield start, start + len(value)


def is_whole(text: str, start: int, end: int) -> bool:
    """Say whether this stretch of the text is no part of a longer word or number."""
    first, last = text[start], text[end - 1]
    if joins_a_word(first) and joins_a_word(text[start - 1 : start]):
        return False
    if joins_a_word(last) and joins_a_word(text[end : end + 1]):
        return False
    if _ALTERING.match(text, end) or _in_a_written_number(text, start, end):
        return False
    return not ((first.isdigit() or last.isdigit()) and _cuts_a_number(text, start, end))


def is_denied(text: str, start: int, end: int) -> bool:
    """Say whether the words next to this stretch negate it, as in "not a fee" or "B is wrong"."""
    # The "No" of "No 10" is short for "number".
    if text[start].isdigit() and text[max(start - 3, 0) : start].lower() == "no ":
        return False
    return bool(
        _NEGATION.search(text, max(start - _LONGEST_NEGATION, 0), start)
        or _IS_WRONG.match(text, end)
        or (end - start == len("no") and _KNOWS_NOTHING.match(text, start))
    )


def _in_a_written_number(text: str, start: int, end: int) -> bool:
    """Say whether this cuts a number in a script whose numerals are letters: 三天 in 十三天."""
    edges = (text[max(start - 1, 0) : start + 1], text[end - 1 : end + 1])
    return any(len(edge) == 2 and edge.isnumeric() and edge.isalpha() for edge in edges)


def _cuts_a_number(text: str, start: int, end: int) -> bool:
    for numeral in numerals(text, max(start - _LONGEST_NUMBER, 0), end + _LONGEST_NUMBER):
        if numeral.start < start < numeral.end:
            return True
        if numeral.start < end < numeral.end:
            return not _NO_CENTS.fullmatch(text, end, numeral.end)
    return False


def nearest_to(value: str, output: str) -> str:
    """Return the end of a failure's reason: where the output has the most of the value."""
    # Before it is cut, because half a secret would no longer be recognised.
    output = redact(output)
    words = sorted(set(value.split()), key=lambda word: (-len(word), word))[:8]
    stems = [word[:4] for word in words if len(word) > 4]
    lowered = output.lower()
    # Lower case is longer for a few letters, and then only the output itself keeps its positions.
    searched = lowered if len(lowered) == len(output) else output
    for part in (value, *(word for word in words if len(word) > 2), *stems):
        if part and (at := searched.find(part.lower())) >= 0:
            start, end = max(at - _CONTEXT, 0), at + len(part) + _CONTEXT
            around = "…" * (start > 0) + output[start:end] + "…" * (end < len(output))
            return f"; nearest is {quote(around, 2 * _CONTEXT + 80)}"
    return ""
