"""The parts of a reply that every target has in common."""

import re
from typing import Any

from evalgate.records.trials import Reply, ToolCall, Usage
from evalgate.templates import as_text, from_json

_OPENS_REASONING = re.compile(r"\s*<(think|thinking)>")
_CLOSES_REASONING = re.compile(r"</(?:think|thinking)>")
# What a content filter stops is not billed, and its message is not the target's answer.
FILTERED = Reply(refused=True, usage=Usage(input_tokens=0, output_tokens=0, cost=0))


def reply_from(text: str, *, reasoning: str | None = None, **parts: Any) -> Reply:
    """Moves a leading <think> block out of the answer, so that checks do not grade it."""
    opening = _OPENS_REASONING.match(text)
    if not opening:
        return Reply(output=text, reasoning=reasoning, **parts)
    return _after_reasoning(text, opening.end(), reasoning, parts)


def model_reply(text: str, *, reasoning: str | None = None, **parts: Any) -> Reply:
    """Some chat templates write the opening tag themselves, so only the closing one arrives.

    That holds for a model alone. From an application, text before that tag reached its user.
    """
    closing = _CLOSES_REASONING.search(text)
    if closing and "<think" not in text[: closing.start()]:
        return _after_reasoning(text, 0, reasoning, parts)
    return reply_from(text, reasoning=reasoning, **parts)


def _after_reasoning(text: str, start: int, reasoning: str | None, parts: dict[str, Any]) -> Reply:
    closing = _CLOSES_REASONING.search(text)
    thought = text[start : closing.start() if closing else None]
    answer = text[closing.end() :].lstrip() if closing else ""
    reasoning = "\n".join(filter(None, [reasoning, thought.strip()]))
    return Reply(output=answer, reasoning=reasoning, raw=text, **parts)


def tool_calls_from(calls: Any) -> tuple[ToolCall, ...]:
    """Takes OpenAI's shape, Anthropic's, {name, arguments} or bare names. Raises ValueError."""
    if not isinstance(calls or [], list):
        raise ValueError("the tool calls are not a list")
    return tuple(_tool_call(call) for call in calls or [])


def _tool_call(call: Any) -> ToolCall:
    if isinstance(call, str):
        return ToolCall(name=call)
    match call:
        # A custom tool takes free text, which is not to be read as JSON.
        case {"type": "custom", "custom": {"name": str(name), "input": text}} | {
            "type": "custom_tool_call",
            "name": str(name),
            "input": text,
        }:
            return ToolCall(name=name, arguments={"input": text})
    call = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise ValueError("a tool call has no `name`")
    arguments = next((call[key] for key in ("arguments", "input", "args") if key in call), None)
    if isinstance(arguments, str):
        arguments = from_json(arguments or "{}", otherwise=arguments)
    return ToolCall(name=call["name"], arguments=arguments)


def context_from(passages: Any) -> tuple[str, ...]:
    if passages is None:
        return ()
    return tuple(map(as_text, passages if isinstance(passages, list) else [passages]))
