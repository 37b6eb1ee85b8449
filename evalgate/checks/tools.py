"""The `tool_call` and `skill` checks."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from evalgate.checks.probes import Probe, Ruling, Unusable, listed, quote
from evalgate.checks.structure import NotJson, alike, difference, parse_json, structured
from evalgate.config.checks import ToolCalled
from evalgate.prose import counted
from evalgate.records.trials import Reply, ToolCall
from evalgate.redaction import excerpt
from evalgate.targets.agents import skills_used

_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters", "input_parameters")


def tool_call(check: ToolCalled, value: Any) -> Probe:
    wanted = _wanted_calls(check, value)
    if check.exact and not wanted:
        raise Unusable("it is `exact` but names no tool. Add `name` or `value`.")
    # None stands for any call at all.
    sought: Sequence[ToolCall | None] = wanted or [None]

    def probe(reply: Reply) -> Ruling:
        made = reply.tool_calls
        names = excerpt(", ".join(call.name for call in made), 160)
        seen = f"called {names}" if made else "no tool was called"
        # For each wanted call, the positions of the calls that would do, and of those that might.
        fits: list[list[int]] = []
        tried = []
        for want in sought:
            named = {at: call for at, call in enumerate(made) if not want or want.name == call.name}
            fits.append([at for at in named if not _departure(want, named[at])])
            tried.append([at for at in named if at in fits[-1] or _is_cut_off(named[at])])
        if check.negate or check.times == 0:
            # Among many calls, the report must be able to point at those that were ruled out.
            found = dict.fromkeys(made[at].name for attempts in tried for at in attempts)
            said = f"called {excerpt(', '.join(found), 160)}" if found else seen
            return Ruling(any(tried) == check.negate, said)
        for want, positions, attempts in zip(sought, fits, tried, strict=True):
            name = want.name if want else "a tool call"
            if not positions:
                return Ruling(False, _why_not(want, made) or f"expected {name}, but {seen}")
            if check.times and not check.times == len(positions) == len(attempts):
                return Ruling(False, f"expected {name} {counted(check.times, 'time')}, but {seen}")
        joiner = " then " if check.ordered else " and "
        expected = joiner.join(want.name for want in wanted)
        if not (_in_order(fits) if check.ordered else _each_has_its_own(fits)):
            return Ruling(False, f"expected {expected}, but {seen}")
        if check.exact and len(made) > len(wanted) * (check.times or 1):
            return Ruling(False, f"expected {expected} and no other call, but {seen}")
        return Ruling(True, seen)

    return probe


def skill(value: Any, *, negate: bool) -> Probe:
    """Every skill that is named must be used or, if the check is negated, none of them."""
    wanted = {str(name).strip() for name in listed(value)}

    def probe(reply: Reply) -> Ruling:
        used = skills_used(reply.tool_calls) if reply.skills is None else reply.skills
        seen = f"used the skill {', '.join(used)}" if used else "no skill was used"
        # A plugin's skills have its name in front.
        missing = wanted - {*used, *(name.rpartition(":")[2] for name in used)}
        if negate or not missing:
            return Ruling(missing != wanted, seen)
        return Ruling(False, f"expected the skill {', '.join(sorted(missing))}, but {seen}")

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
        case {"name": str() as name}:
            given = next((item[key] for key in _ARGUMENT_KEYS if key in item), None)
            if isinstance(arguments := structured(given), dict):
                return ToolCall(name=name, arguments=arguments)
    raise Unusable(
        f"{quote(item)} is not a tool call. Give a name, or an object with `name` and `arguments`."
    )


def _is_cut_off(call: ToolCall) -> bool:
    """Arguments stay text only where they were not JSON."""
    return isinstance(call.arguments, str)


def _departure(want: ToolCall | None, call: ToolCall) -> str | None:
    def same(wanted: Any, got: Any) -> bool:
        # A table's cell is text, whatever the tool takes.
        if isinstance(wanted, str) and not isinstance(got, str):
            with suppress(NotJson):
                wanted = parse_json(wanted)
        return alike(wanted, got)

    if _is_cut_off(call):
        return f"its arguments are not JSON: {quote(call.arguments)}"
    if want is None or want.arguments is None:
        return None
    return difference(want.arguments, call.arguments, same, "arguments")


def _why_not(want: ToolCall | None, made: Sequence[ToolCall]) -> str | None:
    near = next((call for call in made if not want or call.name == want.name), None)
    return f"called {near.name}, but {_departure(want, near)}" if near else None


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
