"""Chat messages as applications hold or stream them, whichever SDK or framework wrote them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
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
# LangGraph wraps a message in at most a namespace, a mode, a node and a state.
_DEEPEST = 5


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


def final_value(chunks: list[Any]) -> Any:
    """The whole reply, where the stream's last chunk repeats it. Otherwise None."""
    match chunks[-1:]:
        case [{"type": "response.completed" | "response.incomplete" | "response.failed"} as last]:
            return last.get("response")
        # LangChain's `astream_events`.
        case [{"event": str(event), "data": {"output": output}}] if event.endswith("_end"):
            return output
    return None


def joined_messages(chunks: list[Any]) -> list[Message]:
    """A whole message replaces an earlier one with its id, as a graph sends its state anew."""
    messages: dict[object, Message] = {}
    key: object = None
    for message in (message for chunk in chunks for message in _messages_within(chunk)):
        continues = message.is_chunk and key in messages and messages[key].is_chunk
        key = message.id or (key if continues else object())
        if message.is_chunk and key in messages:
            _extend(messages[key], message)
        else:
            messages.pop(key, None)
            messages[key] = message
    # A provider may open a stream under one id and send all the rest under another.
    said = [m for m in messages.values() if not m.is_chunk or m.text or m.calls or m.usage]
    return [replace(each, calls=whole_calls(each.calls)) for each in said or messages.values()]


def whole_calls(pieces: Iterable[Any]) -> list[Any]:
    """A streamed tool call comes in pieces that share an `index`."""
    calls: list[Any] = []
    begun: dict[int, dict[str, str]] = {}
    for piece in pieces:
        match piece:
            case {"index": int(index), "function": dict(part)} | (
                {"index": int(index), "args": str() | None} as part
            ):
                if part.get("name") or index not in begun:
                    begun[index] = {"name": part.get("name") or "", "arguments": ""}
                    calls.append(begun[index])
                begun[index]["arguments"] += as_text(
                    part.get("arguments") or part.get("args") or ""
                )
            case _:
                calls.append(piece)
    # Anthropic streams the input of the tools that it runs itself in the same way, with no name.
    return [call for call in calls if not (isinstance(call, dict) and call.get("name") == "")]


def _messages_within(chunk: Any, depth: int = 0) -> Iterator[Message]:
    if pieces := _as_providers_chunk(chunk):
        yield from (replace(piece, is_chunk=True) for piece in pieces)
    elif messages := messages_in(chunk):
        yield from messages
    elif isinstance(chunk, dict | list) and depth < _DEEPEST:
        for part in chunk.values() if isinstance(chunk, dict) else chunk:
            yield from _messages_within(part, depth + 1)


def _as_providers_chunk(chunk: Any) -> list[Message]:
    """What one chunk of a provider's stream adds to the assistant's message."""
    fields: dict[str, Any]
    match chunk:
        # Chat Completions.
        case {"choices": [{"delta": dict(delta)} as choice, *_]}:
            fields = chunk | choice | delta | {"id": chunk.get("id")}
        case {"choices": [], "usage": dict()}:
            fields = chunk
        # The Responses API, where the application stops short of its last event.
        case {"type": "response.output_text.delta", "delta": text}:
            fields = {"content": text}
        # Anthropic.
        case {"type": "message_start", "message": dict(message)}:
            fields = {key: message.get(key) for key in ("id", "model", "usage")}
        case {"type": "content_block_start", "content_block": {"type": "tool_use"} as block}:
            fields = {"tool_calls": [{"index": chunk["index"], "function": block}]}
        case {"type": "content_block_delta", "delta": {"partial_json": text}}:
            fields = {"tool_calls": [{"index": chunk["index"], "args": text}]}
        case {"type": "content_block_delta", "delta": dict(delta)}:
            fields = {"content": delta.get("text"), "thinking": delta.get("thinking")}
        case {"type": "message_delta", "delta": dict(delta)}:
            fields = delta | {"usage": chunk.get("usage")}
        # Its SDK's helper adds these, which repeat what has come.
        case {"type": "message_stop" | "content_block_start" | "content_block_stop"}:
            fields = {}
        # Ollama and Gemini send each chunk in the shape of a whole reply.
        case {"message": dict(), "done": bool()} | {"candidates": list()}:
            return messages_in(chunk)[-1:]
        case _:
            return []
    return messages_in({"content": ""} | fields | {"role": "assistant"})


def _extend(message: Message, chunk: Message) -> None:
    message.text += chunk.text
    message.thoughts += chunk.thoughts
    message.calls += chunk.calls
    message.model, message.finish = chunk.model or message.model, chunk.finish or message.finish
    if isinstance(chunk.usage, dict):
        # Counts come in different chunks, and a later one is a running total.
        counts = {name: count for name, count in chunk.usage.items() if count}
        message.usage = (message.usage or chunk.usage) | counts
