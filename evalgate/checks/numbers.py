"""The `number` check, and the ceilings on latency, tokens and cost."""

from decimal import Decimal
from typing import Any

from evalgate.checks.findings import Finding, Probe, Unusable, at_least, listed, quote
from evalgate.checks.numerals import numbers_in
from evalgate.config.checks import Ceiling, Number
from evalgate.errors import TrialFault
from evalgate.records.trials import Reply, Usage
from evalgate.templates import as_text

_FINAL_ANSWER = "####"


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def as_number(value: Any) -> Decimal:
    """The one number in an expectation, or in a worked solution the one after `####`."""
    found = numbers_in(as_text(value).rpartition(_FINAL_ANSWER)[2])
    if len(found) != 1 or found[0] is None:
        count = "no" if not any(found) and len(found) < 2 else len(found)
        raise Unusable(
            f"{quote(value)} holds {count} numbers. Give one, written like 1234.5, "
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
        for seen in (number for number in picked if number is not None):
            for option, margin in zip(options, margins, strict=True):
                if option - margin <= seen <= option + margin or seen == option:
                    return Finding(True, f"the output gives {seen!s:.40}")
        if check.pick == "any":
            return Finding(False, f"expected {wanted}, which is not among the output's numbers")
        which = f" (the output's {check.pick} number)" if len(found) > 1 else ""
        got = "a bound, a time or the like" if picked[0] is None else f"{picked[0]!s:.40}"
        return Finding(False, f"expected {wanted}, got {got}{which}")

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
        within = at_least(check.max, figure)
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
