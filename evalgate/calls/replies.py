"""The parts of a reply that every target has in common."""

import re
from typing import Any

from evalgate.records.trials import Reply, ToolCall, Usage
from evalgate.templates import as_text, from_json

_OPENS_REASONING = re.compile(r"\s*<think(?:ing)?>")
_CLOSES_REASONING = re.compile(r"</think(?:ing)?>\s*")
# Where providers and frameworks keep a tool call's arguments. Earlier names win.
ARGUMENT_KEYS = (
    *("arguments", "args", "tool_input", "input_parameters", "input", "parameters"),
    "tool_kwargs",
)
# What a content filter stops is not billed, and its message is not the target's answer.
FILTERED = Reply(refused=True, usage=Usage(input_tokens=0, output_tokens=0, cost=0))


def reply_from(text: str, *, is_thinking: bool = False, **parts: Any) -> Reply:
    """Move a leading <think> block out of the answer, so that checks do not grade it."""
    opening = _OPENS_REASONING.match(text)
    if not (opening or is_thinking):
        return Reply(output=text, **parts)
    thought, *answer = _CLOSES_REASONING.split(text[opening.end() if opening else 0 :], maxsplit=1)
    parts["reasoning"] = "\n".join(filter(None, [parts.get("reasoning"), thought.strip()]))
    return Reply(output="".join(answer), raw=text, **parts)


def model_reply(text: str, **parts: Any) -> Reply:
    """Some chat templates write the opening tag themselves, so only the closing one arrives.

    That holds for a model alone. From an application, text before that tag reached its user.
    """
    before, *after = _CLOSES_REASONING.split(text, maxsplit=1)
    return reply_from(text, is_thinking=bool(after) and "<think" not in before, **parts)


def tool_calls_from(calls: Any) -> tuple[ToolCall, ...]:
    """Takes OpenAI's shape, Anthropic's, {name, arguments} or bare names. Raises ValueError."""
    if not isinstance(calls or [], list):
        raise ValueError("the tool calls are not a list")
    return tuple(map(_tool_call, calls or []))


def _tool_call(call: Any) -> ToolCall:
    match call:
        case str(name):
            return ToolCall(name=name)
        # A custom tool takes free text, which is not to be read as JSON.
        case {"type": "custom", "custom": dict(custom)}:
            return _tool_call(custom | {"type": "custom_tool_call"})
        case {"type": "custom_tool_call", "name": str(name), "input": text}:
            return ToolCall(name=name, arguments={"input": text})
        case {"function": {"name": str(name)} as fields} | ({"name": str(name)} as fields):
            arguments = next((fields[key] for key in ARGUMENT_KEYS if key in fields), None)
            if isinstance(arguments, str):
                arguments = from_json(arguments or "{}", otherwise=arguments)
            return ToolCall(name=name, arguments=arguments)
    raise ValueError("a tool call has no `name`")


def context_from(passages: Any) -> tuple[str, ...]:
    if passages is None:
        return ()
    return tuple(map(as_text, passages if isinstance(passages, list) else [passages]))
