"""Reading a verdict or a score out of a judge's reply. Whatever is in doubt is no verdict."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from evalgate.checks.findings import Finding, scored
from evalgate.records.trials import Reply
from evalgate.redaction import excerpt

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("pass", "passed", "correct", "true", "yes"), True),
    **dict.fromkeys(("fail", "failed", "incorrect", "false", "no"), False),
    "unknown": None,
}
_REASON_KEYS = ("reason", "reasoning", "explanation")
_REASON_LIMIT = 400
_NO_REASON = "the judge gave no reason"

_ANY = "|".join(_WORDS)
_LOUD = "PASS|FAIL|UNKNOWN|CORRECT|INCORRECT"
_NUMBER = r"-?\d+(?:\.\d+)?(?: ?(?:/|out of) ?\d+)?|unknown|null|none"
_IS = r"(?: is| of)?[:= ]\s*[\"']?"


class _Wording(NamedTuple):
    """How a judge words a verdict, or a score."""

    # In JSON. The first is the one that was asked for, and the others may hold something else.
    keys: tuple[str, ...]
    value: str
    # In prose. Each has the value as its group, and the value must end its clause, so that
    # "Verdict: PASS if ..." and "Score: 3 or 4" decide nothing.
    patterns: tuple[str, ...]


_VERDICT = _Wording(
    ("verdict", "pass", "passed", "result", "grade"),
    _ANY,
    (
        rf"(?i:\b(?:verdict|grade|result){_IS}({_ANY}))[\"']?(?= ?(?:$|[-–—.,;:!(]))",
        rf"^ ?(?i:({_ANY}))[.!]? ?$",
        rf"\A({_LOUD}) ?[-–—.,:]",
        rf"(?<=[.:!] )({_LOUD})[.!]?\Z",
        r"(?<!not )(?<!n't )(?<!not a )(?<!or )\b(FAIL|INCORRECT)[.!]?\Z",
    ),
)
_SCORE = _Wording(
    ("score",),
    _NUMBER,
    (rf"(?i:(?:\A|\b(?:score|rating){_IS})({_NUMBER}))(?= ?(?:$|[.,;!](?!\d)))",),
)

_SENTENCE_SO_FAR = re.compile(r"[^.!?\n]*\Z")
# A verdict that is supposed or quoted is not the judge's own.
_NOT_ITS_OWN = re.compile(
    r"\b(?:if|unless|otherwise)\b(?!.*\bmy\b)|(?<!I )\b(?:would|could|might)(?: \w+){1,3}\W*\Z"
    r"|\b(?:says?|said|writes?|wrote|contains|claims|ends with)\W*\Z|(?<!\w)[\"'“] ?\Z",
    re.I,
)
_LEADS_UP = re.compile(
    r"(?:\A|[-–—,;:>(])\W*"
    r"(?:(?:so|thus|therefore|hence|and|but|my|the|an?|final|overall|I give|it|this) )*\Z",
    re.I,
)
_OBJECT = re.compile(r"""\{\s*(?:"|'?(?:verdict|score|reason\w*)'?\s*:)""")
# A field of invalid JSON. Its value runs to the next field or to the end, whatever is inside it.
_FIELD = re.compile(
    r"""[{,\n]\s*["']?(\w+)["']?\s*:\s*(?:(["'])(.*?)\2|([\w.-]+))"""
    r"""(?=\s*,?\s*(?:\}|\Z)|\s*[,\n]\s*["']?\w+["']?\s*:)""",
    re.S,
)


def read_ruling(reply: Reply) -> Finding | None:
    said, reason = _statements(reply, _VERDICT)
    if not said or said[-1] not in _WORDS:
        return None
    holds = _WORDS[said[-1]]
    # A judge may think aloud on its way to FAIL. A PASS beside anything else may be a quotation.
    if holds is False or {_WORDS.get(word, word) for word in said} == {holds}:
        return Finding(holds, reason or _NO_REASON)
    return None


def read_score(reply: Reply, scale: tuple[float, float], threshold: float) -> Finding | None:
    """A score that is off the scale, or one of several, is no score."""
    said, reason = _statements(reply, _SCORE)
    if said and {*said} <= {"unknown", "null", "none"}:
        return Finding(None, reason or _NO_REASON)
    try:
        [score] = {float(re.sub(rf" ?(?:/|out of) ?{scale[1]:g}\Z", "", each)) for each in said}
    except ValueError:
        return None
    if not scale[0] <= score <= scale[1]:
        return None
    found = scored("the judge scored", score, threshold)
    return found._replace(reason=f"{reason} ({found.reason})") if reason else found


def _statements(reply: Reply, wording: _Wording) -> tuple[list[str], str]:
    """Return what the judge states, in order and in lower case, and then its reason.

    The list ends in an empty text if the judge's last word on the matter is not plainly its own.
    """
    text = re.sub(r"\A```\w*|```\Z", "", reply.output.strip()).strip()
    pieces = list(_prose_and_objects(text))
    objects = [piece for piece in pieces if isinstance(piece, dict)]
    is_only_json = len(objects) == 1 and not "".join(p for p in pieces if isinstance(p, str))
    if None in pieces or (reply.truncated and not (is_only_json and text.endswith("}"))):
        return [], ""
    prose = "".join(
        f"{wording.keys[0]}: {_stated_in(piece, wording)}\n" if isinstance(piece, dict) else piece
        for piece in pieces
        if piece and not (isinstance(piece, dict) and piece.keys().isdisjoint(wording.keys))
    )
    prose = re.sub(r"[ \t\r]+", " ", re.sub(r"```\w*|[*`#]", "", prose)).strip()
    reasons = (each[key] for each in objects for key in _REASON_KEYS if each.get(key))
    reason = next(reasons, "" if is_only_json else text)
    return _stated_in_prose(prose, wording), excerpt(str(reason), _REASON_LIMIT)


def _stated_in(fields: dict[str, object], wording: _Wording) -> str:
    """Return the one thing that an object states, or a word that is neither verdict nor score."""
    words = {key: str(fields[key]).strip(" .").lower() for key in wording.keys if key in fields}
    valid = {key: word for key, word in words.items() if re.fullmatch(wording.value, word)}
    agree = len({_WORDS.get(word, word) for word in valid.values()}) == 1
    is_plain = agree and (wording.keys[0] in valid or wording.keys[0] not in words)
    return next(iter(valid.values())) if is_plain else "unclear"


def _stated_in_prose(prose: str, wording: _Wording) -> list[str]:
    found = [each for pattern in wording.patterns for each in re.finditer(pattern, prose, re.M)]
    stated = {each.start(1): each[1].lower() for each in found}
    last = max(stated, default=-1)
    if not any(each.start(1) == last and _is_its_own(prose, each) for each in found):
        stated[len(prose)] = ""
    # "Verdict: PARTIAL" is no verdict, and it unsettles any other.
    label = rf"\b{wording.keys[0]}(?: is|:| ?=)\s*[\"']?(\w[^.,;\n]*)"
    for each in re.finditer(label, prose, re.I):
        if each.start(1) > last or " " not in each[1]:
            stated.setdefault(each.start(1), "unclear")
    return [stated[at] for at in sorted(stated)]


def _is_its_own(prose: str, stated: re.Match[str]) -> bool:
    before = _SENTENCE_SO_FAR.search(prose, max(stated.start() - 300, 0), stated.start())
    lead = before[0] if before else ""
    ends_the_reply = not prose[stated.end() :].strip(" .!")
    return not _NOT_ITS_OWN.search(lead) and bool(ends_the_reply or _LEADS_UP.search(lead))


def _prose_and_objects(text: str) -> Iterator[str | dict[str, object] | None]:
    """Yield the text's pieces in order. None is an object that was cut off."""
    at = 0
    while found := _OBJECT.search(text, at):
        yield text[at : found.start()]
        try:
            document, at = json.JSONDecoder(strict=False).raw_decode(text, found.start())
        except (ValueError, RecursionError):
            document, at = _invalid_object(text, found.start())
        yield document and {key.lower(): value for key, value in document.items()}
    yield text[at:]


def _invalid_object(text: str, start: int) -> tuple[dict[str, object] | None, int]:
    """Read an object with a bad escape, a stray quote or comma, or no closing brace.

    Return it, or None if it cannot be read to its end or has a key twice, and where it ends.
    """
    fields: dict[str, object] = {}
    at = start
    while (field := _FIELD.match(text, at)) and field[1] not in fields:
        fields[field[1]] = field[4] or field[3]
        rest = text[field.end() :].lstrip(", \t\r\n")
        if not rest or rest[0] == "}":
            return fields, len(text) - len(rest[1:])
        at = field.end() + len(re.split("[,\n]", text[field.end() :], maxsplit=1)[0])
    return None, len(text)
