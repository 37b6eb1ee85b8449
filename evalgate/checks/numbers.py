"""Reading the numbers in a text, and the checks on figures: `number`, and the ceilings.

A number is read whole or not at all, so 9:30 and <17 match nothing.
"""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

from evalgate.calls.caller import Caller
from evalgate.checks.probes import Context, Probe, Ruling, Unusable, as_list, at_least, quote
from evalgate.checks.typography import plain
from evalgate.config.checks import Ceiling, Number
from evalgate.errors import TrialFault
from evalgate.records.trials import Reply
from evalgate.templates import as_text

_FINAL_ANSWER = "####"

# All that belongs to one number, whether or not it can be read.
_NUMERAL = re.compile(
    r"[0-9](?:[0-9]{0,2}(?:(?: [0-9]{3})+(?![0-9])| [0-9]{1,2}/[0-9]))?[0-9]*"
    r"(?:[.,'/:][0-9]+|\^[-{(]{0,2}[0-9]+)*(?:[eE][-+]?[0-9]{1,3}(?![0-9]))?"
)
_DECIMALS = [
    re.compile(rf"(?P<whole>{whole})(?:{mark}(?P<part>[0-9]+))?(?P<exponent>[eE].+)?")
    for whole, mark in (
        (r"[0-9]*", r"\."),
        (r"[1-9][0-9]{0,2}(?:(?:,[0-9]{3})*|(?:,[0-9]{2})*),[0-9]{3}", r"\."),
        (r"[0-9]{1,3}(?:[ '][0-9]{3})+", "[.,]"),
        (r"[0-9]+|[1-9][0-9]{0,2}(?:\.[0-9]{3})+", ","),
    )
]
_FRACTION = re.compile(r"(?:([0-9]{1,3}) )?([0-9]{1,30})/(0*[1-9][0-9]{0,30})")
_NO_SEPARATORS = str.maketrans("", "", ".,' ")
_LIST = re.compile(r"[0-9]+(?:\.[0-9]+)?(?:,[0-9]+(?:\.[0-9]+)?)+")

# What may stand just before the digits. A dash after a word or a digit is a hyphen or a range.
_NAME = re.compile(r"(?:[A-Za-z]|\^[-{(]{0,2})\Z")
_POINT = re.compile(r"(?<![\w.)])\.\Z")
_MINUS = re.compile(r"(?<![A-Za-z0-9)%\-])-(?:\\?[$€£¥₹])?\Z")
_BOUND = re.compile(r"(?:(?<!<)<=?|(?<=[^-=>\n])>=?|\A>(?! )=?|[≤≥≠]|\\[lgn]eq?) ?[-$€£¥₹]{0,2}\Z")
_NOTHING_BEFORE = re.compile(r"(?<=[^<>=≤≥≠eq]\s)|(?<=[^\\][^\\][eq]\s)(?<!\\[lgn]eq )")
_LOOK_BACK = 8

_MARKUP = (
    (re.compile(r"\{,\}"), ","),
    (re.compile(r",?\\!"), ""),
    (re.compile(r"\\[,;: ]"), " "),
    (re.compile(r"\\(?<=[0-9]\\)(?=[dt]?frac)"), r" \\"),
    (re.compile(r"\\[dt]?frac\{([0-9]+)\}\{([0-9]+)\}"), r"\1/\2"),
    (re.compile(r"</?[A-Za-z]\w*>"), " "),
)


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def as_number(value: Any) -> Decimal:
    """Return the one number in an expectation, or in a worked solution the one after `####`."""
    found = numbers_in(as_text(value).rpartition(_FINAL_ANSWER)[2])
    if len(found) != 1 or found[0] is None:
        count = "no" if not any(found) and len(found) < 2 else len(found)
        raise Unusable(
            f"{quote(value)} holds {count} numbers. Give one, written like 1234.5, "
            "or pick it out with a pattern under `fields.expected`."
        )
    return found[0]


def number(check: Number, context: Context) -> Probe:
    options = [as_number(item) for item in as_list(context.value)]
    absolute, relative = Decimal(str(check.tolerance)), Decimal(str(check.relative_tolerance))
    margins = [max(absolute, relative * abs(option)) for option in options]
    wanted = " or ".join(
        f"{option} ± {margin.normalize():f}" if margin else str(option)
        for option, margin in zip(options, margins, strict=True)
    )

    def probe(reply: Reply, _: Caller) -> Ruling:
        found = numbers_in(reply.output)
        if not found:
            return Ruling(False, f"expected {wanted}, but the output has no number")
        picked = {"first": found[:1], "last": found[-1:], "any": found}[check.pick]
        for seen in (number for number in picked if number is not None):
            for option, margin in zip(options, margins, strict=True):
                if option - margin <= seen <= option + margin or seen == option:
                    return Ruling(True, f"the output gives {seen!s:.40}")
        if check.pick == "any":
            return Ruling(False, f"expected {wanted}, which is not among the output's numbers")
        which = f" (the output's {check.pick} number)" if len(found) > 1 else ""
        got = "a bound, a time or the like" if picked[0] is None else f"{picked[0]!s:.40}"
        return Ruling(False, f"expected {wanted}, got {got}{which}")

    return probe


def ceiling(check: Ceiling, context: Context) -> Probe:
    shape, remedy = {
        "latency": ("{:.4g} s", "Record it with the output."),
        "tokens": ("{:,.0f} tokens", "Have the target report its usage."),
        "cost": ("${:.6g}", "Have the target report its usage, and set its `price`."),
    }[check.type]

    def probe(reply: Reply, _: Caller) -> Ruling:
        figure = reply.spend[check.type]
        if figure is None:
            raise TrialFault(f"the reply's figure for {check.type} is unknown. {remedy}")
        within = at_least(check.max, figure)
        side = "within" if within else "over"
        return Ruling(
            within, f"{shape.format(figure)}, {side} the limit of {shape.format(check.max)}"
        )

    return probe


class Numeral(NamedTuple):
    start: int
    end: int
    # None for what has digits but is not one number: a time, a version, or a bound such as <17.
    value: Decimal | None


def numbers_in(text: str) -> list[Decimal | None]:
    return [numeral.value for numeral in numerals(without_markup(text))]


def spans_of_number(wanted: Decimal, text: str) -> Iterator[tuple[int, int]]:
    """Yield each place where a text without markup has this number. It is quick in a long table."""
    significant = "".join(map(str, wanted.as_tuple().digits)).strip("0")

    @cache
    def may_be_it(digits: str) -> bool:
        joined = digits.translate(_NO_SEPARATORS)
        if joined.isdigit() and "," not in digits:
            return joined.strip("0") == significant
        return "/" in digits or significant in joined

    candidates = (found for found in _NUMERAL.finditer(text) if may_be_it(found[0]))
    return ((each.start, each.end) for each in _read(text, candidates) if each.value == wanted)


def numerals(text: str, start: int = 0, end: int | None = None) -> Iterator[Numeral]:
    """Yield the numbers in a stretch of a text that is already plain."""
    return _read(text, _NUMERAL.finditer(text, start, len(text) if end is None else end))


def without_markup(text: str) -> str:
    for markup, replacement in _MARKUP:
        text = markup.sub(replacement, text)
    return plain(text)


def _read(text: str, matches: Iterable[re.Match[str]]) -> Iterator[Numeral]:
    for found in matches:
        begins, digits, sign = found.start(), found[0], 1
        look = (text, max(begins - _LOOK_BACK, 0), begins)
        # Most numbers follow a word and a space, and need none of these searches.
        if not _NOTHING_BEFORE.match(text, begins):
            if _NAME.search(*look):
                continue
            if _BOUND.search(*look):
                yield Numeral(begins, found.end(), None)
                continue
            if _POINT.search(*look):
                begins, digits = begins - 1, f".{digits}"
            if minus := _MINUS.search(text, look[1], begins):
                begins, sign = minus.start(), -1
        value = _value(digits)
        if value is None and _LIST.fullmatch(digits):
            for item in re.finditer(r"[^,]+", found[0]):
                first = not item.start()
                at = begins if first else found.start() + item.start()
                number = Decimal(item[0]) * (sign if first else 1)
                yield Numeral(at, found.start() + item.end(), number)
        else:
            yield Numeral(begins, found.end(), value.copy_negate() if value and sign < 0 else value)


def _value(digits: str) -> Decimal | None:
    if digits.isdigit():
        return Decimal(digits)
    for pattern in _DECIMALS:
        if found := pattern.fullmatch(digits):
            whole = re.sub(r"\D", "", found["whole"])
            return Decimal(f"{whole}.{found['part'] or ''}{found['exponent'] or ''}")
    if found := _FRACTION.fullmatch(digits):
        return Decimal(found[1] or 0) + Decimal(found[2]) / Decimal(found[3])
    return None
