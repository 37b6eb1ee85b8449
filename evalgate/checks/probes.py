"""What every check is made of. A probe is a check made ready for one case, and gives a ruling.

The views of a reply that checks share are here too: one turn of it, and its transcript.
"""

import math
from collections.abc import Callable
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

from evalgate.calls.caller import Caller
from evalgate.config.validation import nearest
from evalgate.records.cases import Case, is_chat
from evalgate.records.trials import Reply, ToolCall
from evalgate.redaction import excerpt, redact
from evalgate.templates import MissingField, as_text, render_json

# Characters of a quoted value, and of what leads up to a difference.
_QUOTED, _LEAD = 80, 20
_MOST_VALUES = 4


class Ruling(NamedTuple):
    """What a check sees in a reply, before negation is applied."""

    # None is a judge's UNKNOWN.
    holds: bool | None
    # States what was seen, so that it explains a negated check's failure too.
    reason: str
    score: float | None = None

    def explained(self, reason: str) -> "Ruling":
        """Put a grader's own reason first, if it gave one."""
        return self._replace(reason=f"{reason} ({self.reason})") if reason else self


Probe = Callable[[Reply], Ruling]
PaidProbe = Callable[[Reply, Caller], Ruling]


class Unusable(Exception):
    """A check that cannot be applied to a case. The grader adds which check and which case."""


def at_least(figure: float, bound: float) -> bool:
    """Allow for floating-point error, by which 0.7 + 0.1 is under 0.8."""
    return figure >= bound or math.isclose(figure, bound, rel_tol=1e-9, abs_tol=1e-12)


def scored(what: str, score: float, threshold: float) -> Ruling:
    if at_least(score, threshold):
        return Ruling(True, f"{what} {score:g}, at or over {threshold:g}", score)
    digits = 12 if f"{score:g}" == f"{threshold:g}" else 6
    return Ruling(False, f"{what} {score:.{digits}g}, under {threshold:.{digits}g}", score)


def needed(value: Any) -> Any:
    if value is None:
        raise Unusable("it has no `value`, and the case has no `expected`. Add one of them.")
    return value


def listed(value: Any) -> list[Any]:
    items = needed(value) if isinstance(value, list) else [needed(value)]
    if not items:
        raise Unusable("its list is empty. Add a value.")
    return list(items)


def quote(value: Any, limit: int = _QUOTED) -> str:
    """Text in quotes and anything else as JSON, short and on one line."""
    shown = excerpt(as_text(value), limit).replace("\n", "\\n")
    return f'"{shown}"' if isinstance(value, str) else shown


def quote_both(first: Any, second: Any) -> tuple[str, str]:
    """From just before they part, where their starts alone would read the same."""
    texts = [redact(as_text(value)) for value in (first, second)]
    alike = sum(takewhile(bool, map(eq, *texts)))
    if alike < _QUOTED - _LEAD:
        return quote(first), quote(second)
    return quote(f"…{texts[0][alike - _LEAD :]}"), quote(f"…{texts[1][alike - _LEAD :]}")


def quote_all(values: list[Any]) -> str:
    more = f" and {len(values) - _MOST_VALUES} more" if len(values) > _MOST_VALUES else ""
    return ", ".join(map(quote, values[:_MOST_VALUES])) + more


def filled(template: Any, case: Case) -> Any:
    """A template with the case's fields in it. A lone placeholder keeps its field's type."""
    if template is None or (isinstance(template, str) and "{{" not in template):
        return template
    fields = case.variables()
    try:
        return render_json(template, fields)
    except MissingField as missing:
        raise Unusable(
            f"it uses {{{{{missing}}}}}, and the case has no such field. "
            + nearest(str(missing), fields)
        ) from None


def at_turn(reply: Reply, turn: int | None) -> Reply:
    """One turn's own reply, with the turns up to it. None is the whole."""
    if turn is None:
        return reply
    own = {name: value for name, value in reply.turns[turn - 1] if name != "user"}
    return Reply(**own, turns=reply.turns[:turn], model=reply.model, workspace=reply.workspace)


def transcript(case: Case, reply: Reply) -> list[dict[str, Any]]:
    """Chat messages that end with the reply. In a conversation, each has its turn's tool calls."""
    if not reply.turns:
        alone = [{"role": "user", "content": as_text(case.input)}]
        asked = case.input if is_chat(case.input) else alone
        return [*asked, {"role": "assistant", "content": reply.output}]
    messages: list[dict[str, Any]] = []
    for turn in reply.turns:
        calls = {"tool_calls": described_calls(turn.tool_calls)} if turn.tool_calls else {}
        messages.append({"role": "user", "content": turn.user})
        messages.append({"role": "assistant", **calls, "content": turn.output})
    return messages


def described_calls(calls: tuple[ToolCall, ...]) -> list[dict[str, Any]]:
    return [call.model_dump(exclude={"result"} if call.result is None else None) for call in calls]
