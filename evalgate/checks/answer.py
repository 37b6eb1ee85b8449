"""The `answer` check: whether a person would say that the output gives the value."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

from evalgate.checks.choice import Options, denies, what_it_picks
from evalgate.checks.findings import Finding, Probe, Unusable, listed, quote
from evalgate.checks.numbers import as_number, is_number
from evalgate.checks.numerals import has_number, numbers_in
from evalgate.checks.spellings import spellings
from evalgate.checks.structure import NotJson, json_output, parse_json, structured
from evalgate.checks.typography import as_displayed, plain
from evalgate.checks.words import has_words, nearest_to
from evalgate.config.checks import Answer
from evalgate.records.trials import Reply
from evalgate.redaction import redact
from evalgate.templates import as_text

# Text that stands for its value, however that is written. A code (007) or version (3.10) does not.
_QUANTITY = re.compile(r"-?(?:0|[1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]*)(?:\.[0-9]*[1-9])?")
_LONGEST_WHOLE_WORD = 2
# How much of an output's end is searched for the nearest number.
_CONCLUSION = 1000


def answer(check: Answer, value: Any) -> Probe:
    # Made now to refuse a bad value before any call. Kept, it would weigh on a large dataset.
    _probe_for_all(check, value)
    return lambda reply: _probe_for_all(check, value)(reply)


def _probe_for_all(check: Answer, value: Any) -> Probe:
    items = listed(value)
    if any(isinstance(item, dict | list) for item in items):
        return json_output(value, None)
    probes = [_probe_for(item, alone=len(items) == 1) for item in items]
    one_is_enough = check.negate or check.match == "any"

    def probe(reply: Reply) -> Finding:
        findings = [each(reply) for each in probes]
        return next((each for each in findings if each.holds == one_is_enough), findings[0])

    return probes[0] if len(probes) == 1 else probe


def _probe_for(item: Any, *, alone: bool) -> Probe:
    if is_number(item):
        return _on_display(_quantity(as_text(item)), "")
    text = "" if item is None else as_text(item)
    value = _without_full_stop(plain(text, keep=text)).replace("\n", " ")
    if not value:
        raise Unusable("its value is empty, and every output contains that. Give it some text.")
    if value.startswith(("{", "[", "```")) and (document := structured(text)) is not None:
        return _json_or_words(document, _words(value))
    return _on_display(_text(value, alone=alone), value)


def _on_display(probe: Probe, value: str) -> Probe:
    def displayed(reply: Reply) -> Finding:
        output = as_displayed(reply.output, keep=value)
        unchanged = output == reply.output
        return probe(reply if unchanged else reply.model_copy(update={"output": output}))

    return displayed


def _text(value: str, *, alone: bool) -> Probe:
    if _QUANTITY.fullmatch(value):
        return _quantity(value)
    if options := Options.implied_by(value):
        return _option(value, options) if alone else _words(value, whole=True)
    return _words(value)


def _without_full_stop(value: str) -> str:
    stops = len(value) > 1 and unicodedata.name(value[-1], "").endswith(("FULL STOP", "DANDA"))
    return value[:-1].rstrip() if stops else value


def _lacks(value: str) -> str:
    return f"the output does not contain {quote(value)}"


def _not_given(value: str, reply: Reply) -> Finding:
    return Finding(False, _lacks(value) + nearest_to(value, reply.output))


def _words(value: str, *, whole: bool = False) -> Probe:
    # "refund" is in "refunded", but "No" is not in "Nothing". A unit may follow a number.
    last_word = re.split(r"[\s\-/(]", value)[-1]
    long_enough = sum(map(str.isalpha, last_word)) > _LONGEST_WHOLE_WORD
    may_continue = (long_enough and not whole) or value[-1].isdigit()

    def probe(reply: Reply) -> Finding:
        pairs = spellings(plain(reply.output, keep=value), value)
        if any(has_words(*pair, may_continue=may_continue) for pair in pairs):
            return Finding(True, f"the output gives {quote(value)}")
        return _not_given(value, reply)

    return probe


def _quantity(value: str) -> Probe:
    wanted = as_number(value)

    def probe(reply: Reply) -> Finding:
        if has_number(reply.output, wanted):
            return Finding(True, f"the output gives {value}")
        ending = redact(reply.output)[-_CONCLUSION:]
        found = [each for each in numbers_in(ending) if each is not None]
        if not found or value in reply.output:
            return _not_given(value, reply)
        nearest = min(found, key=lambda number: abs(number - wanted))
        return Finding(False, f"{_lacks(value)}; nearest is {nearest!s:.40}")

    return probe


def _option(value: str, options: Options) -> Probe:
    """A reply that says "Yes, no problem" has the word "no", but does not give it."""
    wanted, in_words = options.named_by(value), _words(value, whole=True)

    def probe(reply: Reply) -> Finding:
        picked = options.picked(reply.output)
        # "There is no fee" picks nothing, and is still a no. "A lot" is not the letter.
        if picked == [wanted] or (
            not picked and len(value) > 1 and not denies(reply.output, value)
        ):
            return in_words(reply)
        return Finding(False, f"expected {value}, but {what_it_picks(options, picked, reply)}")

    return probe


def _json_or_words(document: Any, in_words: Probe) -> Probe:
    """A value such as [1, 2] may also be given in a sentence."""
    as_json = json_output(document, None)

    def probe(reply: Reply) -> Finding:
        with suppress(NotJson):
            parse_json(reply.output)
            return as_json(reply)
        return in_words(reply)

    return probe
