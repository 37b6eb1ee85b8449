"""The `tool_call` and `skill` checks."""

from typing import Any

from evalgate.calls.caller import Caller
from evalgate.calls.replies import ARGUMENT_KEYS
from evalgate.checks.probes import Context, Probe, Ruling, Unusable, as_list, quote
from evalgate.checks.structure import alike, difference, structured
from evalgate.config.checks import SkillUsed, ToolCalled
from evalgate.prose import counted
from evalgate.records.trials import Reply, ToolCall
from evalgate.redaction import excerpt
from evalgate.targets.agents import skills_used
from evalgate.templates import from_json

_ANY_CALL = ToolCall(name="a tool call")


def tool_call(check: ToolCalled, context: Context) -> Probe:
    wanted = _wanted_calls(check, context.value, context.meant(check.arguments))
    expected = (" then " if check.ordered else " and ").join(want.name for want in wanted)

    def probe(reply: Reply, _: Caller) -> Ruling:
        made = reply.tool_calls
        # For each wanted call: the calls of that tool, each by its position, and what is wrong.
        faults = [
            {at: _fault(want, call) for at, call in enumerate(made) if _is_named(want, call)}
            for want in wanted
        ]
        fits = [[at for at in named if not named[at]] for named in faults]
        # A call whose arguments were cut off may have been meant as any call of that tool.
        tried = [[at for at in named if not named[at] or _is_cut_off(made[at])] for named in faults]
        seen = _called([call.name for call in made])
        if check.negate or check.times == 0:
            # Among many calls, the report must be able to point at those that were ruled out.
            found = [*dict.fromkeys(made[at].name for attempts in tried for at in attempts)]
            return Ruling(bool(found) == check.negate, _called(found) if found else seen)
        for want, named, positions, attempts in zip(wanted, faults, fits, tried, strict=True):
            if not named:
                return Ruling(False, f"expected {want.name}, but {seen}")
            if not positions:
                return Ruling(False, f"called {made[min(named)].name}, but {named[min(named)]}")
            if check.times and not check.times == len(positions) == len(attempts):
                times = counted(check.times, "time")
                return Ruling(False, f"expected {want.name} {times}, but {seen}")
        if not (_in_order(fits, len(made)) if check.ordered else _each_has_its_own(fits)):
            return Ruling(False, f"expected {expected}, but {seen}")
        if check.exact and len(made) > len(wanted) * (check.times or 1):
            return Ruling(False, f"expected {expected} and no other call, but {seen}")
        return Ruling(True, seen)

    return probe


def skill(check: SkillUsed, context: Context) -> Probe:
    """Every skill that is named must be used or, if the check is negated, none of them."""
    wanted = {str(name).strip() for name in as_list(context.value)}

    def probe(reply: Reply, _: Caller) -> Ruling:
        used = skills_used(reply.tool_calls) if reply.skills is None else reply.skills
        seen = f"used the skill {', '.join(used)}" if used else "no skill was used"
        # A plugin's skills have its name in front.
        missing = wanted - {*used, *(name.rpartition(":")[2] for name in used)}
        if check.negate or not missing:
            return Ruling(missing != wanted, seen)
        return Ruling(False, f"expected the skill {', '.join(sorted(missing))}, but {seen}")

    return probe


def _wanted_calls(check: ToolCalled, value: Any, arguments: Any) -> list[ToolCall]:
    if check.name is not None:
        return [ToolCall(name=check.name, arguments=arguments)]
    if value is None or (check.negate and check.value is None):
        if arguments is not None:
            raise Unusable("it has `arguments` but names no tool. Add `name`.")
        if check.exact:
            raise Unusable("it is `exact` but names no tool. Add `name` or `value`.")
        return [_ANY_CALL]
    written = structured(value)
    return [_as_call(item, arguments) for item in as_list(value if written is None else written)]


def _as_call(item: Any, arguments: Any) -> ToolCall:
    """Read one wanted call. `arguments` are for a call that gives none of its own."""
    match item:
        case str() if item.strip():
            return ToolCall(name=item.strip(), arguments=arguments)
        case {"function": dict() as inner}:
            return _as_call(inner, arguments)
        case {"name": str() as name, **rest} if not rest:
            return ToolCall(name=name, arguments=arguments)
        case {"name": str() as name}:
            given = next((item[key] for key in ARGUMENT_KEYS if key in item), None)
            if isinstance(own := structured(given), dict):
                return ToolCall(name=name, arguments=own)
    raise Unusable(
        f"{quote(item)} is not a tool call. Give a name, or an object with `name` and `arguments`."
    )


def _called(names: list[str]) -> str:
    return f"called {excerpt(', '.join(names), 160)}" if names else "no tool was called"


def _is_named(want: ToolCall, call: ToolCall) -> bool:
    return want is _ANY_CALL or want.name == call.name


def _is_cut_off(call: ToolCall) -> bool:
    """Arguments stay text only where they were not JSON."""
    return isinstance(call.arguments, str)


def _fault(want: ToolCall, call: ToolCall) -> str | None:
    def same(wanted: Any, got: Any) -> bool:
        # A table's cell is text, whatever the tool takes.
        is_cell = isinstance(wanted, str) and not isinstance(got, str)
        return alike(from_json(wanted, otherwise=wanted) if is_cell else wanted, got)

    if _is_cut_off(call):
        return f"its arguments are not JSON: {quote(call.arguments)}"
    if want.arguments is None:
        return None
    return difference(want.arguments, call.arguments, same, "arguments")


def _in_order(fits: list[list[int]], calls: int) -> bool:
    # Each search goes on from where the one before it stopped.
    remaining = iter(range(calls))
    return all(any(at in positions for at in remaining) for positions in fits)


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
