"""A reply from the value that a Python function returned, or that a command printed as JSON."""

import re
from typing import Any

from evalgate.errors import UserCodeCrash
from evalgate.records.cases import Case
from evalgate.records.trials import Reply, Usage
from evalgate.system.http_errors import fault_of
from evalgate.targets.prices import Pricing
from evalgate.targets.replies import context_from, reply_from, tool_calls_from
from evalgate.targets.wire import provider_reply
from evalgate.templates import as_text

# Keys are known by their last word, so that `final_answer` and `sourceDocuments` are too.
_ANSWERS = {"answer", "response", "result", "reply", "text", "content", "message", "generation"}
_PASSAGES = {
    *("context", "contexts", "documents", "docs", "passages"),
    *("chunks", "sources", "nodes", "snippets", "retrieved"),
}
_NO_PART_OF_AN_ANSWER = {"error", "status", "code", "reasoning", "model", "usage"}


def returned_reply(value: Any, case: Case, pricing: Pricing, source: str) -> Reply:
    """`source` names the function or command in messages. Raises a CallFault."""
    if value is None:
        raise UserCodeCrash(f"{source} returned None. Return text, or a dict.")
    if not isinstance(value, dict):
        return reply_from(as_text(value), usage=Usage())
    if reply := provider_reply(value, pricing):
        return reply
    described = "output" in value or "tool_calls" in value
    # Any other dict is the answer itself. A case that expects an object may mean any of its keys.
    as_it_is = not described and isinstance(case.expected, dict)
    if as_it_is:
        return reply_from(as_text(value), usage=Usage())
    if _is_only_an_error(value, described):
        raise fault_of(200, {}, value, source)
    return _described(value, pricing, source) if described else _structured(value)


def _is_only_an_error(value: dict[str, Any], described: bool) -> bool:
    others = {key for key in value.keys() - _NO_PART_OF_AN_ANSWER if _kind(key) not in _PASSAGES}
    keys = {"output", "tool_calls"} if described else others
    return bool(value.get("error")) and all(value.get(key) in (None, "", [], {}) for key in keys)


def _described(value: dict[str, Any], pricing: Pricing, source: str) -> Reply:
    try:
        tool_calls = tool_calls_from(value.get("tool_calls"))
    except ValueError as error:
        raise UserCodeCrash(f"In what {source} returned, {error}.") from None
    output, reasoning, model = (
        None if value.get(key) is None else as_text(value[key])
        for key in ("output", "reasoning", "model")
    )
    return reply_from(
        output or "",
        reasoning=reasoning,
        tool_calls=tool_calls,
        context=context_from(value.get("context")),
        model=model,
        usage=pricing.reported(value.get("usage")),
    )


def _structured(value: dict[str, Any]) -> Reply:
    """Passages beside an answer are left out, or a wrong answer would pass on their words."""
    has_answer = any(_kind(key) in _ANSWERS for key in value)
    retrieved = [key for key in value if has_answer and _kind(key) in _PASSAGES]
    answer = {key: part for key, part in value.items() if key not in retrieved}
    context = tuple(passage for key in retrieved for passage in context_from(value[key]))
    return reply_from(as_text(answer), context=context, usage=Usage())


def _kind(key: str) -> str:
    return re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", key)[-1].lower()
