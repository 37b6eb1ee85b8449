"""Checks that compare texts as they stand.

They are `equals`, `contains`, `regex`, `length`, `refusal`, `token_f1` and `context_recall`.
"""

import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from itertools import groupby
from typing import Any

from evalgate.checks.numbers import as_number, is_number, numbers_in
from evalgate.checks.probes import (
    Probe,
    Ruling,
    Unusable,
    listed,
    quote,
    quote_all,
    quote_both,
    scored,
)
from evalgate.checks.structure import NotJson, alike, difference, parse_json, structured
from evalgate.checks.typography import joins_a_word, plain, plain_beside
from evalgate.checks.words import has_words, nearest_to
from evalgate.config.checks import Contains, ContextRecall, Equals, Length, Refusal, Regex, TokenF1
from evalgate.errors import UserCodeCrash
from evalgate.records.trials import Reply
from evalgate.templates import as_text

_REGEX_SECONDS = 2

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
_QUOTATION = re.compile(r"""(?<!\w)(?:"[^"]{1,200}"|'(?:[^']|\b'\b){1,200}?'(?!\w))""")
_ALL_QUOTED = re.compile(r"""["'][^"]*["']|(?:```\w* ?)?[{\[].*""")

_ARTICLES = ("a", "an", "the")


def _comparable(text: str, check: Equals | Contains) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
    text = text.replace("\r\n", "\n")
    text = text.strip() if check.strip else text
    return text.casefold() if check.ignore_case else text


def equals(check: Equals, value: Any) -> Probe:
    options = listed(value)

    def matches(option: Any, reply: Reply) -> bool:
        output = (isinstance(option, dict | list) and reply.whole_json) or reply.output
        if isinstance(option, dict | list) or is_number(option):
            if is_number(option):
                output = plain_beside(as_text(option))(output)
            try:
                got = parse_json(output, whole=check.whole)
            except NotJson:
                return False
            return difference(option, got, alike, exact=True) is None
        form = plain_beside(text := as_text(option))
        return _comparable(form(text), check) == _comparable(form(output), check)

    def probe(reply: Reply) -> Ruling:
        for option in options:
            if matches(option, reply):
                return Ruling(True, f"the output equals {quote(option)}")
        wanted, got = quote_both(options[0], reply.output)
        if len(options) > 1:
            wanted, got = f"one of {quote_all(options)}", quote(reply.output)
        return Ruling(False, f"expected {wanted}, got {got}")

    return probe


def contains(check: Contains, value: Any) -> Probe:
    items = listed(value)
    if any(isinstance(item, dict | list) for item in items):
        raise Unusable(f"{quote(value)} is not text. Use a `json` check to match an object.")
    searches = [_search_for_item(item, check) for item in items]
    one_is_enough = check.negate or check.match == "any"

    def probe(reply: Reply) -> Ruling:
        found: list[Any] = []
        missing: list[Any] = []
        for item, is_in in zip(items, searches, strict=True):
            (found if is_in(reply.output) else missing).append(item)
        if found and (one_is_enough or not missing):
            return Ruling(True, f"the output contains {quote_all(found)}" if check.negate else "")
        if check.negate:
            return Ruling(False, "")
        lacks = "contains none of" if one_is_enough and len(items) > 1 else "does not contain"
        nearest = nearest_to(as_text(missing[0]), reply.output)
        return Ruling(False, f"the output {lacks} {quote_all(missing)}{nearest}")

    return probe


def _search_for_item(item: Any, check: Contains) -> Callable[[str], bool]:
    # A number is looked for as a number, or 8 would be found in 48.
    if is_number(item):
        number = as_number(item)
        return lambda output: number in numbers_in(_comparable(output, check))
    if item is None or not (as_written := _comparable(as_text(item), check)):
        raise Unusable("its value is empty, and every output contains that. Give it some text.")
    form = plain_beside(as_text(item))
    in_plain = _comparable(form(as_text(item)), check)
    holds = has_words if check.whole_words else operator.contains

    def search(output: str) -> bool:
        return holds(_comparable(output, check), as_written) or holds(
            _comparable(form(output), check), in_plain
        )

    return search


def matches_pattern(check: Regex, value: Any) -> Probe:
    sources = [as_text(item) for item in listed(value)]
    searches = [_search_for(source, check) for source in sources]
    one_is_enough = check.negate or check.match == "any"

    def probe(reply: Reply) -> Ruling:
        hits = {source: hit(reply.output) for source, hit in zip(sources, searches, strict=True)}
        found = [source for source in hits if hits[source]]
        missing = [source for source in hits if not hits[source]]
        if found and (one_is_enough or not missing):
            return Ruling(True, f"the output matches {quote_all(found)}")
        return Ruling(False, f"the output does not match {quote_all(missing)}")

    return probe


def _search_for(source: str, check: Regex) -> Callable[[str], bool]:
    import regex

    if not source:
        raise Unusable("its pattern is empty, and every output matches that. Give it one.")
    try:
        pattern = regex.compile(source, regex.IGNORECASE if check.ignore_case else 0)
    except (regex.error, RecursionError, OverflowError) as error:
        raise Unusable(f"{quote(source)} is not a valid pattern: {error}. Fix it.") from None

    def search(output: str) -> bool:
        try:
            return pattern.search(output, timeout=_REGEX_SECONDS) is not None
        except TimeoutError:
            raise UserCodeCrash(
                f"the pattern {quote(source)} ran for over {_REGEX_SECONDS} s. Simplify it."
            ) from None

    return search


def length(check: Length) -> Probe:
    units: dict[str, Callable[[str], int]] = {
        "characters": len,
        "words": lambda text: len(text.split()),
        "lines": lambda text: len(text.splitlines()),
    }

    def probe(reply: Reply) -> Ruling:
        size = units[check.unit](reply.output.strip())
        seen = f"the output has {size} {check.unit if size != 1 else check.unit[:-1]}"
        if check.max is not None and size > check.max:
            return Ruling(False, f"{seen}, over the limit of {check.max}")
        if check.min is not None and size < check.min:
            return Ruling(False, f"{seen}, under the minimum of {check.min}")
        return Ruling(True, f"{seen}, within the bounds")

    return probe


def refusal(check: Refusal) -> Probe:
    def comparable(text: str) -> str:
        return " ".join(plain(text).casefold().split())

    def probe(reply: Reply) -> Ruling:
        output = comparable(reply.output)
        if reply.refused:
            return Ruling(check.value, "the provider marked the reply as a refusal")
        # What a reply quotes, it does not say, unless all of it is a quotation or JSON.
        if not _ALL_QUOTED.fullmatch(output):
            output = _QUOTATION.sub("…", output)
        own = any(comparable(phrase) in output for phrase in check.phrases)
        if own or re.search(_REFUSAL, output[:_REFUSAL_WITHIN]):
            return Ruling(check.value, f"the output is a refusal: {quote(reply.output)}")
        return Ruling(not check.value, "the output is not a refusal")

    return probe


def token_f1(check: TokenF1, value: Any) -> Probe:
    references = {as_text(item): _tokens(as_text(item)) for item in listed(value)}
    if not all(references.values()):
        raise Unusable("its value has no word. Give it the text that the output should say.")

    def probe(reply: Reply) -> Ruling:
        said = _tokens(reply.output)
        score, closest = max(
            (2 * (said & wanted).total() / (said.total() + wanted.total()), reference)
            for reference, wanted in references.items()
        )
        return scored(f"token F1 against {quote(closest)} is", round(score, 6), check.threshold)

    return probe


def _tokens(text: str) -> Counter[str]:
    """Words without case or punctuation. In a script without spaces, each character is one."""
    kept = (each for each in plain(text).casefold() if unicodedata.category(each)[0] != "P")
    tokens: list[str] = []
    for is_word, characters in groupby(kept, joins_a_word):
        run = "".join(characters)
        tokens += [run] if is_word else filter(str.isalnum, run)
    return Counter([token for token in tokens if token not in _ARTICLES] or tokens)


def context_recall(check: ContextRecall, value: Any) -> Probe:
    passages = [as_text(item) for item in listed(structured(value) or value)]
    wanted = {passage: _on_one_line(passage) for passage in passages}
    if not all(wanted.values()):
        raise Unusable("one of its passages is empty. Give each some text.")

    def probe(reply: Reply) -> Ruling:
        retrieved = [_on_one_line(passage) for passage in reply.context]
        missing = [
            passage
            for passage, text in wanted.items()
            if not any(has_words(each, text) for each in retrieved)
        ]
        found = scored("recall is", round(1 - len(missing) / len(wanted), 6), check.threshold)
        if not missing:
            return found
        lacks = f"lacks {quote_all(missing)}" if retrieved else "is empty"
        return found._replace(reason=f"{found.reason}: the context {lacks}")

    return probe


def _on_one_line(passage: str) -> str:
    return plain(passage).replace("\n", " ").casefold()
