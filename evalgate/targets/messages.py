"""Chat messages as applications hold them, whichever SDK or framework wrote them.

Everything here reads JSON: a Python object arrives as its fields.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from evalgate.templates import as_text

# A "step" is a tool call or a thought that stands alone, as in the Responses API. "other" is what
# neither side said: instructions, and the results of tools.
Role = Literal["user", "assistant", "step", "other"]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model"), "assistant"),
    **dict.fromkeys(("system", "developer", "tool", "function"), "other"),
}
_TEXT_BLOCKS = ("text", "output_text", "input_text", "user-prompt")
_THOUGHT_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
_THOUGHT_KEYS = (
    *("thinking", "reasoning", "text", "content", "summary"),
    *("reasoning_content", "reasoningContent", "reasoningText"),
)
_CALL_BLOCKS = ("tool_use", "tool_call", "tool-call", "function_call", "custom_tool_call")
_RESULT_BLOCKS = ("tool_result", "tool-result", "tool-return", "retry-prompt")
_BESIDE = ("model", "usage", "stopReason", "done_reason", "prompt_eval_count", "eval_count")
_RESULT_KEYS = ("function_response", "functionResponse", "toolResult")


@dataclass
class Message:
    role: Role
    text: str = ""
    thoughts: str = ""
    # In the shapes that `tool_calls_from` takes, or in pieces that share an `index`.
    calls: list[Any] = field(default_factory=list)
    # In a shape that `Pricing.reported` takes.
    usage: Any = None
    model: str | None = None
    # Why the model stopped, in its provider's own word.
    finish: str = ""
    id: str | None = None
    # It continues the message that has its id, or else the one before it.
    is_chunk: bool = False


def messages_in(value: Any) -> list[Message]:
    """The messages, if `value` is a message, a list of them, or the content blocks of one."""
    if not isinstance(value, list):
        message = _message(value)
        return [*_before_the_answer(value), message] if message else []
    found = [_message(item) or _pair(item) for item in value]
    messages = [*filter(None, found)]
    # One item of a kind that is not known must not get a whole chat graded as text.
    if all(found) or any(m.role == "assistant" for m in filter(None, map(_message, value))):
        return messages
    return _as_blocks(value)


def _pair(item: Any) -> Message | None:
    """LangChain takes `("user", "Hello")` for a message."""
    match item:
        case [str(role), str(text)] if role in _ROLES:
            return Message(_ROLES[role], text)
    return None


def _as_blocks(blocks: list[Any]) -> list[Message]:
    """Other lists have a `type` too, so each must be one that models write."""
    known = (*_TEXT_BLOCKS, *_THOUGHT_BLOCKS, *_CALL_BLOCKS)
    is_typed = all(kind in known or "_tool_" in kind for kind in map(_kind_of, blocks))
    if not (is_typed or any(map(_is_geminis_part, blocks))):
        return []
    message = _with_content(Message("assistant"), blocks)
    return [message] if message.text or message.thoughts or message.calls else []


def _is_geminis_part(block: Any) -> bool:
    """These have no `type`. The SDK writes out every field, and the API only those that are set."""
    match block:
        case {"thought": True, "text": str()} | {"thought_signature": _} | {"functionCall": dict()}:
            return True
    return False


def _before_the_answer(value: Any) -> list[Message]:
    """Where Gemini's SDK runs the tools itself, it keeps those steps beside the last reply."""
    return messages_in(value.get("automatic_function_calling_history") or [])


def _message(value: Any) -> Message | None:
    match value:
        # LangChain's `dumpd` and `messages_to_dict`.
        case {"lc": _, "id": [*_, str(name)], "kwargs": dict(fields)} if "Message" in name:
            return _message({"content": "", "type": name} | fields)
        case {"type": str(kind), "data": {"content": _} as fields}:
            return _message({"type": kind} | fields)
        case {"candidates": [{"content": dict()} | {"finishReason": _} | {"finish_reason": _}, *_]}:
            return _from_gemini(value)
        case {"promptFeedback": {"blockReason": str()}} | {
            "prompt_feedback": {"block_reason": str()}
        }:
            return Message("assistant", finish="content_filter")
        # Ollama and Bedrock put the usage and the reason for stopping beside the message.
        case {"message": dict(fields), "done": bool()} | {
            "output": {"message": dict(fields)},
            "stopReason": _,
        }:
            return _message({key: value[key] for key in value if key in _BESIDE} | fields)
        # Pydantic AI.
        case {"kind": "request" | "response" as kind, "parts": list()}:
            return _from_fields("user" if kind == "request" else "assistant", value)
        case {"role": str(name)} | {"type": str(name)} if role := _role(name):
            says = value.keys() & {"content", "parts", "blocks", "tool_calls"}
            return _from_fields(role, value) if says else None
        # The items of the Responses API that have no role.
        case {"type": "function_call" | "custom_tool_call", "name": _} | {
            "type": "reasoning",
            "summary": _,
        }:
            return _with_content(Message("step"), [value])
        case {"type": str(kind)} if kind.endswith(("_call", "_call_output")) and (
            value.keys() & {"call_id", "status"}
        ):
            return Message("other")
    return None


def _role(name: str) -> Role | None:
    """LangChain also names a message by its class, such as `AIMessageChunk`."""
    return _ROLES.get(name.removesuffix("Chunk").removesuffix("Message").lower())


def _from_fields(role: Role, fields: dict[str, Any]) -> Message:
    # LangChain keeps what is particular to a provider in these two.
    about = _object(fields.get("response_metadata")) | _object(fields.get("additional_kwargs"))
    about |= {key: value for key, value in fields.items() if value is not None}
    message = Message(
        role,
        thoughts=_first_text(about, "reasoning_content", "reasoning", "thinking"),
        usage=_usage(about),
        model=_first_text(about, "model_name", "model") or None,
        finish=_first_text(about, "finish_reason", "stop_reason", "stopReason", "done_reason"),
        id=_first_text(fields, "id") or None,
        is_chunk=str(fields.get("type")).endswith("Chunk"),
    )
    content = fields.get("content") or fields.get("parts") or fields.get("blocks") or []
    _with_content(message, content if isinstance(content, list) else [as_text(content)])
    if refusal := _first_text(about, "refusal"):
        message.text, message.finish = message.text or refusal, "refusal"
    # Where there are calls in a field, those among the blocks are the same ones again.
    listed = [*_list(fields.get("tool_calls")), *_list(fields.get("invalid_tool_calls"))]
    if "tool_call_chunks" in fields:
        message.calls = _list(fields["tool_call_chunks"]) or listed
    else:
        legacy = _list(about.get("tool_calls")) or _list([about.get("function_call")])
        message.calls = listed or message.calls or legacy
    return message


def _usage(about: dict[str, Any]) -> Any:
    if not (counted := _object(about.get("usage_metadata"))):
        of_ollama = about if "eval_count" in about else None
        return about.get("usage") or about.get("token_usage") or of_ollama
    cache = _object(counted.get("input_token_details"))
    read, written = cache.get("cache_read"), cache.get("cache_creation")
    return counted | {
        "input_tokens_details": {"cached_tokens": read, "cache_write_tokens": written}
    }


def _from_gemini(reply: dict[str, Any]) -> Message:
    candidate = reply["candidates"][0]
    message = Message(
        "assistant",
        usage=reply.get("usageMetadata") or reply.get("usage_metadata"),
        model=_first_text(reply, "modelVersion", "model_version") or None,
        finish=_first_text(candidate, "finishReason", "finish_reason"),
    )
    return _with_content(message, _list(_object(candidate.get("content")).get("parts")))


def _with_content(message: Message, blocks: list[Any]) -> Message:
    """Adds the text, thoughts and calls in `blocks`. Images, citations and the like add nothing."""
    for block in blocks:
        kind = _kind_of(block)
        if not isinstance(block, dict):
            message.text += as_text(block)
        elif kind in _THOUGHT_BLOCKS or block.get("thought") or block.get("reasoningContent"):
            message.thoughts += _thought(block)
        elif call := _call(block, kind):
            message.calls.append(call)
        elif kind in _RESULT_BLOCKS or any(map(block.get, _RESULT_KEYS)):
            # Most APIs send a tool's result in the user's name.
            message.role = "other" if message.role == "user" else message.role
        elif kind == "refusal":
            message.text, message.finish = _first_text(block, "refusal"), "refusal"
        elif not kind or kind in _TEXT_BLOCKS:
            message.text += _first_text(block, "text", "content")
    return message


def _kind_of(block: Any) -> str:
    return _first_text(_object(block), "type", "part_kind", "block_type")


def _thought(value: Any) -> str:
    if isinstance(value, dict):
        return _thought(next(filter(None, map(value.get, _THOUGHT_KEYS)), ""))
    return "".join(map(_thought, value)) if isinstance(value, list) else as_text(value)


def _call(block: dict[str, Any], kind: str) -> Any:
    if kind in _CALL_BLOCKS:
        named = {"name": _first_text(block, "name", "toolName", "tool_name")}
        return block | named | ({"args": block["tool_kwargs"]} if "tool_kwargs" in block else {})
    # The Vercel AI SDK puts the tool's name in the type.
    if kind.startswith("tool-") and "toolCallId" in block and kind not in _RESULT_BLOCKS:
        return block | {"name": kind.removeprefix("tool-")}
    return block.get("function_call") or block.get("functionCall") or block.get("toolUse")


def _first_text(fields: dict[str, Any], *keys: str) -> str:
    return next((text for text in map(fields.get, keys) if text and isinstance(text, str)), "")


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return [item for item in value if item] if isinstance(value, list) else []
