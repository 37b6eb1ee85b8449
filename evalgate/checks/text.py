"""Checks on the output as text."""

import operator
import unicodedata
from collections.abc import Callable
from typing import Any

from evalgate.checks.findings import Finding, Probe, Unusable, listed, quote, quote_all, quote_both
from evalgate.checks.numbers import as_number, is_number
from evalgate.checks.numerals import numbers_in
from evalgate.checks.structure import NotJson, alike, difference, parse_json
from evalgate.checks.typography import plain_beside
from evalgate.checks.words import has_words, nearest_to
from evalgate.config.checks import Contains, Equals, Length, Regex
from evalgate.errors import UserCodeCrash
from evalgate.records.trials import Reply
from evalgate.templates import as_text

REGEX_SECONDS = 2


def _comparable(text: str, check: Equals | Contains) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
    text = text.replace("\r\n", "\n")
    text = text.strip() if check.strip else text
    return text.casefold() if check.ignore_case else text


def equals(check: Equals, value: Any) -> Probe:
    options = listed(value)

    def matches(option: Any, output: str) -> bool:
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

    def probe(reply: Reply) -> Finding:
        for option in options:
            if matches(option, reply.output):
                return Finding(True, f"the output equals {quote(option)}")
        wanted, got = quote_both(options[0], reply.output)
        if len(options) > 1:
            wanted, got = f"one of {quote_all(options)}", quote(reply.output)
        return Finding(False, f"expected {wanted}, got {got}")

    return probe


def contains(check: Contains, value: Any) -> Probe:
    items = listed(value)
    if any(isinstance(item, dict | list) for item in items):
        raise Unusable(f"{quote(value)} is not text. Use a `json` check to match an object.")
    searches = [_search_for_item(item, check) for item in items]
    one_is_enough = check.negate or check.match == "any"

    def probe(reply: Reply) -> Finding:
        found: list[Any] = []
        missing: list[Any] = []
        for item, is_in in zip(items, searches, strict=True):
            (found if is_in(reply.output) else missing).append(item)
        if found and (one_is_enough or not missing):
            return Finding(True, f"the output contains {quote_all(found)}" if check.negate else "")
        if check.negate:
            return Finding(False, "")
        lacks = "contains none of" if one_is_enough and len(items) > 1 else "does not contain"
        nearest = nearest_to(as_text(missing[0]), reply.output)
        return Finding(False, f"the output {lacks} {quote_all(missing)}{nearest}")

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
        raise Unusable(f"{quote(source)} is not a valid pattern: {error}. Fix it.") from None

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
