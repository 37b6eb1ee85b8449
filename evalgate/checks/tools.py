"""The `tool_call` check."""

from collections.abc import Sequence
from typing import Any

from evalgate.checks.findings import Finding, Probe, Unusable, listed, quote
from evalgate.checks.structure import difference, structured
from evalgate.config.checks import ToolCalled
from evalgate.records.trials import Reply, ToolCall
from evalgate.redaction import excerpt


def tool_call(check: ToolCalled, value: Any) -> Probe:
    wanted = _wanted_calls(check, value)

    def probe(reply: Reply) -> Finding:
        made = reply.tool_calls
        names = excerpt(", ".join(call.name for call in made), 160)
        seen = f"called {names}" if made else "no tool was called"
        if not wanted:
            return Finding(bool(made), seen)
        # For each wanted call, the positions of the calls that would do.
        fits = [[at for at, call in enumerate(made) if _fits(want, call)] for want in wanted]
        if check.negate:
            return Finding(any(fits), seen)
        for want, positions in zip(wanted, fits, strict=True):
            if not positions:
                return Finding(False, _why_not(want, made) or f"expected {want.name}, but {seen}")
        if _in_order(fits) if check.ordered else _each_has_its_own(fits):
            return Finding(True, seen)
        joiner = " then " if check.ordered else " and "
        return Finding(False, f"expected {joiner.join(w.name for w in wanted)}, but {seen}")

    return probe


def _wanted_calls(check: ToolCalled, value: Any) -> list[ToolCall]:
    """Empty means any call at all."""
    if check.name is not None:
        return [ToolCall(name=check.name, arguments=check.arguments)]
    if value is None or (check.negate and check.value is None):
        if check.arguments is not None:
            raise Unusable("it has `arguments` but names no tool. Add `name`.")
        return []
    written = structured(value)
    return [_as_call(item, check) for item in listed(value if written is None else written)]


def _as_call(item: Any, check: ToolCalled) -> ToolCall:
    match item:
        case str() if item.strip():
            return ToolCall(name=item.strip(), arguments=check.arguments)
        case {"function": dict() as inner}:
            return _as_call(inner, check)
        case {"name": str() as name, **rest} if not rest:
            return ToolCall(name=name, arguments=check.arguments)
        case {"name": str() as name, "arguments": given} if isinstance(structured(given), dict):
            return ToolCall(name=name, arguments=structured(given))
    raise Unusable(
        f"{quote(item)} is not a tool call. Give a name, or an object with `name` and `arguments`."
    )


def _departure(want: ToolCall, call: ToolCall) -> str | None:
    if want.arguments is None:
        return None
    return difference(want.arguments, call.arguments, "arguments")


def _fits(want: ToolCall, call: ToolCall) -> bool:
    return want.name == call.name and _departure(want, call) is None


def _why_not(want: ToolCall, made: Sequence[ToolCall]) -> str | None:
    near = next((call for call in made if call.name == want.name), None)
    return f"called {want.name}, but {_departure(want, near)}" if near else None


def _in_order(fits: list[list[int]]) -> bool:
    reached = -1
    for positions in fits:
        later = [at for at in positions if at > reached]
        if not later:
            return False
        reached = later[0]
    return True


def _each_has_its_own(fits: list[list[int]]) -> bool:
    """Bipartite matching: first come, first served could give away the one call another needs."""
    holder: dict[int, int] = {}

    def seat(want: int, tried: set[int]) -> bool:
        for at in fits[want]:
            if at not in tried:
                tried.add(at)
                if at not in holder or seat(holder[at], tried):
                    holder[at] = want
                    return True
        return False

    return all(seat(want, set()) for want in range(len(fits)))
