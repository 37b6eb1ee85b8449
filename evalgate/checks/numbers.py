"""The `number` check, and the ceilings on latency, tokens and cost."""

import re
from decimal import Decimal
from typing import Any

from evalgate.checks.findings import Finding, Probe, Unusable, listed, quote
from evalgate.config.checks import Ceiling, Number
from evalgate.errors import TrialFault
from evalgate.records.trials import Reply, Usage
from evalgate.templates import as_text

# A dash after a word or a digit is a hyphen or a range, and a digit after a letter is a name.
_NUMBER = re.compile(
    r"(?P<sign>(?<![A-Za-z0-9)%\-])[-−–](?:\\?[$€£¥])?)?"
    r"(?<![A-Za-z0-9])"
    r"(?P<digits>(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<!\.)\.[0-9]+)"
    r"(?P<exponent>[eE][-+]?[0-9]{1,3}(?![0-9]))?"
)
_FINAL_ANSWER = "####"


def numbers_in(text: str) -> list[Decimal]:
    return [
        Decimal(("-" if sign else "") + digits.replace(",", "") + exponent)
        for sign, digits, exponent in _NUMBER.findall(text.replace("{,}", ","))
    ]


def as_number(value: Any) -> Decimal:
    """The one number in an expectation, or in a worked solution the one after `####`."""
    found = numbers_in(as_text(value).rpartition(_FINAL_ANSWER)[2])
    if len(found) != 1:
        raise Unusable(
            f"{quote(value)} holds {len(found) or 'no'} numbers. Give one, written like 1234.5, "
            "or pick it out with a pattern under `fields.expected`."
        )
    return found[0]


def number(check: Number, value: Any) -> Probe:
    options = [as_number(item) for item in listed(value)]
    absolute, relative = Decimal(str(check.tolerance)), Decimal(str(check.relative_tolerance))
    margins = [max(absolute, relative * abs(option)) for option in options]
    wanted = " or ".join(
        f"{option} ± {margin.normalize():f}" if margin else str(option)
        for option, margin in zip(options, margins, strict=True)
    )

    def probe(reply: Reply) -> Finding:
        found = numbers_in(reply.output)
        if not found:
            return Finding(False, f"expected {wanted}, but the output has no number")
        picked = {"first": found[:1], "last": found[-1:], "any": found}[check.pick]
        for seen in picked:
            for option, margin in zip(options, margins, strict=True):
                if option - margin <= seen <= option + margin or seen == option:
                    return Finding(True, f"the output gives {seen!s:.40}")
        if check.pick == "any":
            return Finding(False, f"expected {wanted}, which is not among the output's numbers")
        which = f" (the output's {check.pick} number)" if len(found) > 1 else ""
        return Finding(False, f"expected {wanted}, got {picked[0]!s:.40}{which}")

    return probe


def ceiling(check: Ceiling) -> Probe:
    shape, remedy = {
        "latency": ("{:.4g} s", "Record it with the output."),
        "tokens": ("{:,.0f} tokens", "Have the target report its usage."),
        "cost": ("${:.6g}", "Have the target report its usage, and set its `price`."),
    }[check.type]

    def probe(reply: Reply) -> Finding:
        figure = _figure(check.type, reply)
        if figure is None:
            raise TrialFault(f"the reply's figure for {check.type} is unknown. {remedy}")
        within = figure <= check.max
        side = "within" if within else "over"
        return Finding(
            within, f"{shape.format(figure)}, {side} the limit of {shape.format(check.max)}"
        )

    return probe


def _figure(kind: str, reply: Reply) -> float | None:
    usage = reply.usage or Usage()
    if kind != "tokens":
        return reply.latency if kind == "latency" else usage.cost
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    return usage.input_tokens + usage.output_tokens
