"""What every check is made of.

Each kind of check is a function of its settings and a `Context`. It raises `Unusable` if it cannot
work, and otherwise returns a probe, which gives a ruling on each reply.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from evalgate.calls.caller import Caller
from evalgate.checks.typography import shared_start
from evalgate.config.checks import AnyCheck
from evalgate.config.suites import Suite
from evalgate.config.validation import nearest
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import DIRECT, Router
from evalgate.errors import MissingKeyError, UsageError
from evalgate.records.cases import Case, is_chat
from evalgate.records.trials import Reply, ToolCall
from evalgate.redaction import excerpt, redact
from evalgate.templates import MissingField, as_text, render_json

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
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


Probe = Callable[[Reply, Caller], Ruling]


@dataclass(repr=False)
class Resources:
    """What the checks of one suite share among its cases."""

    suite: Suite
    environment: Environment
    # Whatever is entered here is closed when the grading ends.
    opened: ExitStack
    dataset: Sequence[Case] = ()
    # For the model calls that the user's code makes as it is imported.
    router: Router = DIRECT
    _made: dict[object, Any] = field(default_factory=dict)

    def once(self, make: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Return `make(*arguments)`, which is called only once for equal arguments."""
        key = (make, repr(arguments))
        if key not in self._made:
            self._made[key] = make(*arguments)
        made: T = self._made[key]
        return made


class Context(NamedTuple):
    """What one check is made ready with."""

    check: AnyCheck
    case: Case
    shared: Resources

    def meant(self, setting: Any) -> Any:
        """Fill in a setting of a suite's check. A case's own is case text, and stays as written."""
        is_own = any(self.check is own for own in self.case.checks)
        return setting if is_own else self.filled(setting)

    def filled(self, template: Any) -> Any:
        """Put the case's fields into a template. A lone placeholder keeps its field's type."""
        if template is None or (isinstance(template, str) and "{{" not in template):
            return template
        fields = self.case.variables()
        try:
            return render_json(template, fields)
        except MissingField as missing:
            hint = nearest(str(missing), fields)
            raise Unusable(
                f"it uses {{{{{missing}}}}}, and the case has no such field. {hint}"
            ) from None

    @property
    def value(self) -> Any:
        """What a reply is compared with: the check's `value`, or else the case's `expected`."""
        value = getattr(self.check, "value", None)
        return self.case.expected if value is None else self.meant(value)

    @property
    def texts(self) -> list[str]:
        return [as_text(item) for item in as_list(self.value)]


class Unusable(Exception):
    """A check that cannot be applied to a case. `refusing` adds which check and which case."""


@contextmanager
def refusing(check: AnyCheck, case: Case, turn: int | None = None) -> Iterator[None]:
    try:
        yield
    except MissingKeyError:
        raise
    except (Unusable, UsageError) as problem:
        where = f"{case.where}, turn {turn}" if turn else case.where
        raise UsageError(f"{where}, check `{check.label}`: {problem}") from None


def at_least(figure: float, bound: float) -> bool:
    """Allow for floating-point error, by which 0.7 + 0.1 is under 0.8."""
    return figure >= bound or math.isclose(figure, bound, rel_tol=1e-9, abs_tol=1e-12)


def scored(what: str, score: float, threshold: float, reason: str = "") -> Ruling:
    """Rule by a threshold. `reason` is the grader's own, and goes first."""
    holds = at_least(score, threshold)
    digits = 12 if not holds and f"{score:g}" == f"{threshold:g}" else 6
    seen = f"{what} {score:.{digits}g}, {'at or over' if holds else 'under'} {threshold:.{digits}g}"
    return Ruling(holds, f"{reason} ({seen})" if reason else seen, score)


def as_list(value: Any) -> list[Any]:
    if value is None:
        raise Unusable("it has no `value`, and the case has no `expected`. Add one of them.")
    if value == []:
        raise Unusable("its list is empty. Add a value.")
    return value if isinstance(value, list) else [value]


def quote(value: Any, limit: int = _QUOTED) -> str:
    """Show text in quotes and anything else as JSON, short and on one line."""
    shown = excerpt(as_text(value), limit).replace("\n", "\\n")
    return f'"{shown}"' if isinstance(value, str) else shown


def quote_both(first: Any, second: Any) -> tuple[str, str]:
    """Quote two values from just before they part, if their starts would read the same."""
    texts = [redact(as_text(value)) for value in (first, second)]
    alike = shared_start(*texts)
    if alike < _QUOTED - _LEAD:
        return quote(first), quote(second)
    return quote(f"…{texts[0][alike - _LEAD :]}"), quote(f"…{texts[1][alike - _LEAD :]}")


def quote_all(values: list[Any]) -> str:
    more = f" and {len(values) - _MOST_VALUES} more" if len(values) > _MOST_VALUES else ""
    return ", ".join(map(quote, values[:_MOST_VALUES])) + more


def transcript(case: Case, reply: Reply) -> list[dict[str, Any]]:
    """Return the chat that ends with the reply. In a conversation, turns have their tool calls."""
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
