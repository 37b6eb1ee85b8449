"""Reading a verdict out of a judge's reply. Whatever is in doubt is no verdict."""

import json
import re
from typing import Any

from evalgate.checks.findings import Finding
from evalgate.records.trials import Reply
from evalgate.redaction import excerpt

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("pass", "passed", "correct", "true", "yes"), True),
    **dict.fromkeys(("fail", "failed", "incorrect", "false", "no"), False),
    "unknown": None,
}
_VERDICT_KEYS = ("verdict", "pass", "passed", "result", "grade")
_REASON_KEYS = ("reason", "reasoning", "explanation")
_ANY = "|".join(_WORDS)
_LOUD = "PASS|FAIL|UNKNOWN|CORRECT|INCORRECT"
# The word must end its clause: "Verdict: PASS if ..." and "PASS or FAIL" decide nothing.
_STATED = (
    rf"(?i:\b(?:verdict|grade|result)(?: is| of)?[:= ]\s*[\"']?({_ANY}))"
    r"[\"']?(?= ?(?:$|[-–—.,;:!(]))",
    rf"^ ?(?i:({_ANY}))[.!]? ?$",
    rf"\A({_LOUD}) ?[-–—.,:]",
    rf"[.:!] ({_LOUD})[.!]?\Z",
    r"(?<!not )(?<!n't )(?<!not a )(?<!or )\b(FAIL|INCORRECT)[.!]?\Z",
)
_REASON_LIMIT = 400


def read_ruling(reply: Reply) -> Finding | None:
    text = re.sub(r"\A```\w*|```\Z", "", reply.output.strip()).strip()
    objects, prose, broken = _split(text)
    if len(objects) == 1 and not prose.strip():
        return _from_object(objects[0])
    if reply.truncated or broken:
        return None
    prose = re.sub(r"[ \t\r]+", " ", re.sub(r"[*`#]", "", prose)).strip()
    words = sorted(
        (found.start(1), found[1].lower())
        for pattern in _STATED
        for found in re.finditer(pattern, prose, re.M)
    )
    rulings = [ruling for ruling in map(_from_object, objects) if ruling]
    rulings += [Finding(_WORDS[word], excerpt(text, _REASON_LIMIT)) for _, word in words]
    if not rulings:
        return None
    # A judge may think aloud on its way to FAIL. A PASS beside anything else may be a quotation.
    last = rulings[-1]
    return last if last.holds is False or len({r.holds for r in rulings}) == 1 else None


def _split(text: str) -> tuple[list[dict[str, Any]], str, bool]:
    """The JSON objects in a text, what is left of it, and whether an object was cut off."""
    objects: list[dict[str, Any]] = []
    prose, at = "", 0
    while found := re.compile(r'\{\s*"').search(text, at):
        prose += text[at : found.start()]
        try:
            document, at = json.JSONDecoder(strict=False).raw_decode(text, found.start())
        except (ValueError, RecursionError):
            return objects, text, True
        objects.append(document)
    return objects, prose + text[at:], False


def _from_object(document: dict[str, Any]) -> Finding | None:
    fields = {key.lower(): value for key, value in document.items()}
    words = [str(fields[key]).strip(" .").lower() for key in _VERDICT_KEYS if key in fields]
    verdicts = {_WORDS[word] for word in words if word in _WORDS}
    if len(verdicts) != 1:
        return None
    reason = next((str(fields[key]) for key in _REASON_KEYS if fields.get(key)), "")
    return Finding(verdicts.pop(), excerpt(reason, _REASON_LIMIT) or "the judge gave no reason")
