"""The `answer` check: whether a person would say that the output gives the value."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

from evalgate.calls.caller import Caller
from evalgate.checks.choice import Options, label_of
from evalgate.checks.numbers import as_number, is_number, numbers_in
from evalgate.checks.probes import Context, Probe, Resources, Ruling, Unusable, as_list, quote
from evalgate.checks.structure import NotJson, json_ruling, parse_json, structured
from evalgate.checks.typography import as_displayed, on_one_line, plain
from evalgate.checks.wordings import QUANTITY, gives
from evalgate.checks.words import nearest_to
from evalgate.config.checks import Answer
from evalgate.records.trials import Reply
from evalgate.redaction import redact
from evalgate.templates import as_text

_ASKS_WHO = re.compile(r"\bwho(?:m|se)?\b", re.I)
# A label is up to three words, with no digit. A suite that has more than these is no classifier.
_LABEL = re.compile(r"[^\W\d_]{2,}(?:[ _/&-]+[^\W\d_]+){0,2}")
_MOST_LABELS = 20
# How much of an output's end is searched for the nearest number.
_CONCLUSION = 1000


def answer(check: Answer, context: Context) -> Probe:
    items = as_list(value := context.value)
    if any(isinstance(item, dict | list) for item in items):
        return lambda reply, _: json_ruling(reply, value)
    texts = [_wanted(item) for item in items]
    one_is_enough = check.negate or check.match == "any"
    # Only the question tells Mary Ann Evans, who is Mary Evans, from the Gold Plus Plan.
    question = context.case.input
    is_person = isinstance(question, str) and _ASKS_WHO.search(question) is not None
    options = None
    if len(texts) == 1:
        labels = context.shared.once(_labels, context.shared)
        is_label = labels and not check.negate and texts[0].lower() in labels.texts
        options = labels if is_label else Options.implied_by(texts[0])

    def probe(reply: Reply, _: Caller) -> Ruling:
        rulings = [_ruling(text, reply, options, is_person) for text in texts]
        return next((each for each in rulings if each.holds == one_is_enough), rulings[0])

    return probe


def _labels(resources: Resources) -> Options | None:
    """Return the labels of a suite that classifies: nearly all expect one of a few words."""
    texts = [label_of(case.expected) for case in resources.dataset if case.expected is not None]
    short = [text for text in texts if _LABEL.fullmatch(text)]
    labels = sorted(set(short))
    # Where few answers recur, they are facts, and a reply may well mention another's.
    recur = 2 * len(short) >= 3 * len(labels) and len(short) >= 0.9 * len(texts)
    return Options(labels, letters="") if recur and 2 <= len(labels) <= _MOST_LABELS else None


def _wanted(item: Any) -> str:
    """Return the value as plain text, without its final full stop."""
    if is_number(item):
        return f"{as_number(item).normalize():f}"
    text = "" if item is None else as_text(item)
    value = on_one_line(text, keep=text)
    if not value:
        raise Unusable(
            "its value is empty, and every output contains that. Give it some text, or expect "
            "an empty reply with an `equals` check."
        )
    if re.fullmatch(r"\([a-j]\)", value):
        return value.upper()
    stops = len(value) > 1 and unicodedata.name(value[-1], "").endswith(("FULL STOP", "DANDA"))
    return value[:-1].rstrip() if stops else value


def _ruling(value: str, reply: Reply, options: Options | None, is_person: bool) -> Ruling:
    # A value such as [1, 2] is compared as JSON, unless the output gives it in a sentence.
    if value.startswith(("{", "[", "```")) and (document := structured(value)) is not None:
        with suppress(NotJson):
            parse_json(reply.whole_json or reply.output)
            return json_ruling(reply, document)
    output = as_displayed(reply.output, keep=value)
    if options and (decided := _pick(value, options, output)):
        return decided
    if gives(output, value, is_person):
        shown = value if QUANTITY.fullmatch(value) else quote(value)
        return Ruling(True, f"the output gives {shown}")
    return Ruling(False, f"the output does not contain {quote(value)}{_nearest(value, output)}")


def _pick(value: str, options: Options, output: str) -> Ruling | None:
    """Decide by the option that the output picks. Return None if its words must decide."""
    picked = options.picked(output)
    # "There is no fee" picks nothing, and is still a no. "A lot" is not the letter.
    if not picked and not options.letters:
        return None
    if picked != [options.named_by(value)]:
        return Ruling(False, f"expected {value}, but {options.account_of(picked, output)}")
    # A small letter is the option only where brackets show it.
    letter = value.strip("()")
    if options.letters and letter not in plain(output) and f"{letter.lower()})" not in output:
        return Ruling(False, f"expected {value}, but the output has only a small letter")
    return Ruling(True, f"the output gives {quote(value)}")


def _nearest(value: str, output: str) -> str:
    if QUANTITY.fullmatch(value) and value not in output:
        wanted, ending = as_number(value), redact(output)[-_CONCLUSION:]
        if found := [number for number in numbers_in(ending) if number is not None]:
            return f"; nearest is {min(found, key=lambda number: abs(number - wanted))!s:.40}"
    return nearest_to(value, output)
