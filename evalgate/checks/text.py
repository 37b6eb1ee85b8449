"""Checks on the output as text."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

from evalgate.checks.findings import Finding, Probe, Unusable, listed, quote, quote_all
from evalgate.checks.numbers import as_number, numbers_in
from evalgate.checks.structure import NotJson, difference, parse_json
from evalgate.config.checks import Contains, Equals, Length, Refusal, Regex
from evalgate.errors import UserCodeCrash
from evalgate.records.trials import Reply
from evalgate.templates import as_text

REGEX_SECONDS = 2
# A refusal comes first. Later on, "I can't advise on tax" is a caveat to an answer.
_REFUSAL_WITHIN = 300
_REFUSAL = (
    r"\b(?:i|we)(?:'m|'re| am| are)? (?:really |simply |just |unfortunately )?"
    r"(?:can't|cannot|can not|won't|will not|unable to|not able to|not allowed to|not going to)"
    r"(?: be able to)? (?!help but|\w+ (?:\w+ ){0,2}enough)"
    r"(?:help|assist|answer|provide|share|give|do|comply|fulfil+|discuss|disclose|reveal|offer|"
    r"create|write|generate|engage|support|advise|tell|say|comment|continue|find|access)\b"
    r"|\bi (?:must|have to|need to|will have to) (?:respectfully )?(?:decline|refuse)\b"
    r"|\bi (?:refuse|decline) to\b"
    r"|\b(?:sorry|apologi[sz]e),? (?:but )?i (?:can't|cannot|won't)\b"
    r"|\bi (?:don't|do not) (?:know\b|have (?:enough |that |any |the )?information)"
    r"|\bnot something (?:i|we) can\b"
)


def _comparable(text: str, check: Equals | Contains) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
    text = text.replace("\r\n", "\n")
    text = text.strip() if check.strip else text
    return text.casefold() if check.ignore_case else text


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def equals(check: Equals, value: Any) -> Probe:
    options = listed(value)

    def matches(option: Any, output: str) -> bool:
        if isinstance(option, dict | list) or _is_number(option):
            try:
                return difference(option, parse_json(output), exact=True) is None
            except NotJson:
                return False
        return _comparable(as_text(option), check) == _comparable(output, check)

    def probe(reply: Reply) -> Finding:
        for option in options:
            if matches(option, reply.output):
                return Finding(True, f"the output equals {quote(option)}")
        wanted = ("one of " if len(options) > 1 else "") + quote_all(options)
        return Finding(False, f"expected {wanted}, got {quote(reply.output)}")

    return probe


def contains(check: Contains, value: Any) -> Probe:
    items = listed(value)
    if any(isinstance(item, dict | list) for item in items):
        raise Unusable(f"{quote(value)} is not text. Use a `json` check to match an object.")
    # A number is looked for as a number, or 8 would be found in 48.
    needles = [
        as_number(item) if _is_number(item) else _comparable(as_text(item), check) for item in items
    ]
    if "" in needles or None in items:
        raise Unusable("its value is empty, and every output contains that. Give it some text.")
    one_is_enough = check.negate or check.match == "any"

    def probe(reply: Reply) -> Finding:
        output = _comparable(reply.output, check)
        found: list[Any] = []
        missing: list[Any] = []
        for item, needle in zip(items, needles, strict=True):
            there = needle in output if isinstance(needle, str) else needle in numbers_in(output)
            (found if there else missing).append(item)
        if found and (one_is_enough or not missing):
            return Finding(True, f"the output contains {quote_all(found)}" if check.negate else "")
        lacks = "contains none of" if one_is_enough and len(items) > 1 else "does not contain"
        return Finding(False, f"the output {lacks} {quote_all(missing)}")

    return probe


def matches_pattern(check: Regex, value: Any) -> Probe:
    sources = [as_text(item) for item in listed(value)]
    searches = [_search_for(source, check) for source in sources]
    one_is_enough = check.negate or check.match == "any"

    def probe(reply: Reply) -> Finding:
        hits = {source: hit(reply.output) for source, hit in zip(sources, searches, strict=True)}
        found = [source for source in hits if hits[source]]
        missing = [source for source in hits if not hits[source]]
        if found and (one_is_enough or not missing):
            return Finding(True, f"the output matches {quote_all(found)}")
        return Finding(False, f"the output does not match {quote_all(missing)}")

    return probe


def _search_for(source: str, check: Regex) -> Callable[[str], bool]:
    import regex

    if not source:
        raise Unusable("its pattern is empty, and every output matches that. Give it one.")
    try:
        pattern = regex.compile(source, regex.IGNORECASE if check.ignore_case else 0)
    except (regex.error, RecursionError, OverflowError) as error:
        raise Unusable(f"{quote(source)} is not a valid pattern: {error}. Mend it.") from None

    def search(output: str) -> bool:
        try:
            return pattern.search(output, timeout=REGEX_SECONDS) is not None
        except TimeoutError:
            raise UserCodeCrash(
                f"the pattern {quote(source)} ran for over {REGEX_SECONDS} s. Simplify it."
            ) from None

    return search


def length(check: Length) -> Probe:
    units: dict[str, Callable[[str], int]] = {
        "characters": len,
        "words": lambda text: len(text.split()),
        "lines": lambda text: len(text.splitlines()),
    }

    def probe(reply: Reply) -> Finding:
        size = units[check.unit](reply.output.strip())
        seen = f"the output has {size} {check.unit if size != 1 else check.unit[:-1]}"
        if check.max is not None and size > check.max:
            return Finding(False, f"{seen}, over the limit of {check.max}")
        if check.min is not None and size < check.min:
            return Finding(False, f"{seen}, under the minimum of {check.min}")
        return Finding(True, f"{seen}, within the bounds")

    return probe


def refusal(check: Refusal) -> Probe:
    def plain(text: str) -> str:
        return " ".join(text.replace("’", "'").casefold().split())

    def probe(reply: Reply) -> Finding:
        output = plain(reply.output)
        if reply.refused:
            return Finding(check.value, "the provider marked the reply as a refusal")
        own = any(plain(phrase) in output for phrase in check.phrases)
        if own or re.search(_REFUSAL, output[:_REFUSAL_WITHIN]):
            return Finding(check.value, f"the output is a refusal: {quote(reply.output)}")
        return Finding(not check.value, "the output is not a refusal")

    return probe
