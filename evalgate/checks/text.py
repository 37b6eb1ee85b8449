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

from evalgate.calls.caller import Caller
from evalgate.checks.numbers import as_number, is_number, numbers_in
from evalgate.checks.probes import (
    Context,
    Probe,
    Ruling,
    Unusable,
    as_list,
    quote,
    quote_all,
    quote_both,
    scored,
)
from evalgate.checks.structure import NotJson, difference, parse_json, structured
from evalgate.checks.typography import ARTICLES, joins_a_word, on_one_line, plain, plain_beside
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


def _comparable(text: str, check: Equals | Contains) -> str:
    text = unicodedata.normalize("NFC", text).replace("\r\n", "\n")
    text = text.strip() if check.strip else text
    return text.casefold() if check.ignore_case else text


def equals(check: Equals, context: Context) -> Probe:
    options = as_list(context.value)

    def probe(reply: Reply, _: Caller) -> Ruling:
        for option in options:
            if _is_equal(option, reply, check):
                return Ruling(True, f"the output equals {quote(option)}")
        wanted, got = quote_both(options[0], reply.output)
        if len(options) > 1:
            wanted, got = f"one of {quote_all(options)}", quote(reply.output)
        return Ruling(False, f"expected {wanted}, got {got}")

    return probe


def _is_equal(option: Any, reply: Reply, check: Equals) -> bool:
    form = plain_beside(text := as_text(option))
    if not (isinstance(option, dict | list) or is_number(option)):
        return _comparable(form(text), check) == _comparable(form(reply.output), check)
    output = form(reply.output) if is_number(option) else reply.whole_json or reply.output
    try:
        return not difference(option, parse_json(output, whole=check.whole), exact=True)
    except NotJson:
        return False


def contains(check: Contains, context: Context) -> Probe:
    items = as_list(value := context.value)
    if any(isinstance(item, dict | list) for item in items):
        raise Unusable(f"{quote(value)} is not text. Use a `json` check to match an object.")
    return _searching(check, [(item, _search_for_item(item, check)) for item in items])


def matches_pattern(check: Regex, context: Context) -> Probe:
    sources = context.texts
    return _searching(check, [(source, _search_for_pattern(source, check)) for source in sources])


def _searching(check: Contains | Regex, searches: list[tuple[Any, Callable[[str], bool]]]) -> Probe:
    """Make the probe that looks for all or any of some items, each with a search of its own."""
    one_is_enough = check.negate or check.match == "any"
    has, have = ("contains", "contain") if check.type == "contains" else ("matches", "match")

    def probe(reply: Reply, _: Caller) -> Ruling:
        found: list[Any] = []
        missing: list[Any] = []
        for item, is_in in searches:
            (found if is_in(reply.output) else missing).append(item)
        if found and (one_is_enough or not missing):
            return Ruling(True, f"the output {has} {quote_all(found)}" if check.negate else "")
        if check.negate:
            return Ruling(False, "")
        lacks = f"{has} none of" if one_is_enough and len(missing) > 1 else f"does not {have}"
        nearest = nearest_to(as_text(missing[0]), reply.output) if check.type == "contains" else ""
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


def _search_for_pattern(source: str, check: Regex) -> Callable[[str], bool]:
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


def length(check: Length, context: Context) -> Probe:
    def probe(reply: Reply, _: Caller) -> Ruling:
        text = reply.output.strip()
        units = text.split() if check.unit == "words" else text.splitlines()
        size = len(text if check.unit == "characters" else units)
        seen = f"the output has {size} {check.unit if size != 1 else check.unit[:-1]}"
        if check.max is not None and size > check.max:
            return Ruling(False, f"{seen}, over the limit of {check.max}")
        if check.min is not None and size < check.min:
            return Ruling(False, f"{seen}, under the minimum of {check.min}")
        return Ruling(True, f"{seen}, within the bounds")

    return probe


def refusal(check: Refusal, context: Context) -> Probe:
    phrases = [on_one_line(phrase).casefold() for phrase in check.phrases]

    def probe(reply: Reply, _: Caller) -> Ruling:
        if reply.refused:
            return Ruling(check.value, "the provider marked the reply as a refusal")
        output = on_one_line(reply.output).casefold()
        # What a reply quotes, it does not say, unless all of it is a quotation or JSON.
        if not _ALL_QUOTED.fullmatch(output):
            output = _QUOTATION.sub("…", output)
        if any(each in output for each in phrases) or re.search(_REFUSAL, output[:_REFUSAL_WITHIN]):
            return Ruling(check.value, f"the output is a refusal: {quote(reply.output)}")
        return Ruling(not check.value, "the output is not a refusal")

    return probe


def token_f1(check: TokenF1, context: Context) -> Probe:
    references = {text: _tokens(text) for text in context.texts}
    if not all(references.values()):
        raise Unusable("its value has no word. Give it the text that the output should say.")

    def probe(reply: Reply, _: Caller) -> Ruling:
        said = _tokens(reply.output)
        score, closest = max(
            (2 * (said & wanted).total() / (said.total() + wanted.total()), reference)
            for reference, wanted in references.items()
        )
        return scored(f"token F1 against {quote(closest)} is", round(score, 6), check.threshold)

    return probe


def _tokens(text: str) -> Counter[str]:
    """Count words, without case or punctuation. In an unspaced script, each character is one."""
    kept = (each for each in plain(text).casefold() if unicodedata.category(each)[0] != "P")
    tokens: list[str] = []
    for is_word, characters in groupby(kept, joins_a_word):
        run = "".join(characters)
        tokens += [run] if is_word else filter(str.isalnum, run)
    return Counter([token for token in tokens if token not in ARTICLES] or tokens)


def context_recall(check: ContextRecall, context: Context) -> Probe:
    value = context.value
    passages = map(as_text, as_list(structured(value) or value))
    wanted = {passage: on_one_line(passage).casefold() for passage in passages}
    if not all(wanted.values()):
        raise Unusable("one of its passages is empty. Give each some text.")

    def probe(reply: Reply, _: Caller) -> Ruling:
        retrieved = [on_one_line(passage).casefold() for passage in reply.context]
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
