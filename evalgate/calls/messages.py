"""The one reader of chat messages, whole or streamed, whichever API or framework wrote them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from evalgate.calls.prices import Pricing, merged_usage
from evalgate.calls.replies import reply_from, tool_calls_from
from evalgate.errors import TransientFault, TrialFault
from evalgate.records.trials import Reply, Usage, total_usage
from evalgate.templates import as_text

# A "step" is a tool call or a thought that stands alone, as in the Responses API. "other" is what
# neither side said: instructions, and the results of tools.
Role = Literal["user", "assistant", "step", "other"]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model"), "assistant"),
    **dict.fromkeys(("system", "developer", "tool", "function"), "other"),
}
_CONTENT_KEYS = ("content", "parts", "blocks")
_TEXT_BLOCKS = ("text", "output_text", "input_text", "user-prompt")
_THOUGHT_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
_THOUGHT_KEYS = (
    *("thinking", "reasoning", "text", "content", "summary"),
    *("reasoning_content", "reasoningContent", "reasoningText"),
)
_CALL_BLOCKS = ("tool_use", "tool_call", "tool-call", "function_call", "custom_tool_call")
_RESULT_BLOCKS = ("tool_result", "tool-result", "tool-return", "retry-prompt")
_RESULT_KEYS = ("function_response", "functionResponse", "toolResult")
# LangGraph wraps a message in at most a namespace, a mode, a node and a state.
_DEEPEST = 5

# Why a model stopped, in the providers' words. Gemini may add more after a colon.
_FINISH_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_REFUSED = re.compile("refusal|content_filter|safety|prohibited_content|blocklist|recitation|spii")
_TRUNCATED = ("length", "max_tokens", "model_context_window_exceeded")
# Such as DeepSeek's `insufficient_system_resource`, vLLM's `abort` and Z.ai's `network_error`.
_FAILED = re.compile("error|resource|abort|cancel|interrupt|timed?_?out|overload|unavailable")
# These are not retried: keeping only the attempts that end well would raise the pass rate.
_NO_ANSWER = {
    "pause_turn": "paused a long turn before the model had answered",
    "schema_enforcement_failed": "withdrew an answer that did not fit its schema",
}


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
    # Why the model stopped, in lower case.
    finish: str = ""
    id: str | None = None
    # It continues the message that has its id, or else the one before it.
    is_chunk: bool = False


def reply_of(
    turn: Sequence[Message], pricing: Pricing, build: Callable[..., Reply] = reply_from
) -> Reply:
    """Return the assistant's last message, with all that the turn thought, called and used.

    Raises a CallFault if the provider ended it, and ValueError for a tool call with no name.
    """
    said = [each for each in turn if each.role == "assistant"]
    last = said[-1] if said else Message("assistant")
    require_finished(last.finish)
    return build(
        last.text,
        reasoning="\n".join(each.thoughts for each in turn if each.thoughts) or None,
        tool_calls=tool_calls_from([call for each in turn for call in each.calls]),
        refused=bool(_REFUSED.match(last.finish)),
        truncated=last.finish in _TRUNCATED,
        model=last.model,
        usage=total_usage(pricing.reported(each.usage, each.model) for each in said) or Usage(),
    )


def require_finished(finish: str) -> None:
    """Raise a CallFault if this reason shows that the provider, and not the model, stopped."""
    if _FAILED.search(finish):
        raise TransientFault(f"An error from the model: its reply ended with `{finish:.60}`.")
    if finish in _NO_ANSWER:
        raise TrialFault(f"The API {_NO_ANSWER[finish]} (`{finish}`).", status=200)


def is_cut_short(finish: str) -> bool:
    return bool(_REFUSED.match(finish)) or finish in _TRUNCATED


def finish_in(fields: dict[str, Any]) -> str:
    return _first_text(fields, *_FINISH_KEYS).lower()


def model_in(fields: dict[str, Any]) -> str | None:
    return _first_text(fields, "model_name", "model", "modelVersion", "model_version") or None


def usage_in(fields: dict[str, Any]) -> Any:
    # Ollama's own API has no object for the counts.
    of_ollama = fields if "eval_count" in fields else None
    return _first(fields, "usage_metadata", "usage", "usageMetadata", "token_usage") or of_ollama


def messages_in(value: Any) -> list[Message]:
    """Return the messages, if `value` is one, a list of them, or the content blocks of one."""
    if not isinstance(value, list):
        if not (message := _message(value)):
            return []
        # Where Gemini's SDK runs the tools itself, it keeps those steps beside the last reply.
        return [*messages_in(value.get("automatic_function_calling_history")), message]
    proper = [_message(item) for item in value]
    found = [message or _pair(item) for message, item in zip(proper, value, strict=True)]
    # One item of a kind that is not known must not get a whole chat graded as text.
    if all(found) or any(each and each.role == "assistant" for each in proper):
        return [*filter(None, found)]
    # Other lists have a `type` too, so each must be one that models write.
    known = (*_TEXT_BLOCKS, *_THOUGHT_BLOCKS, *_CALL_BLOCKS)
    is_typed = all(kind in known or "_tool_" in kind for kind in map(_kind_of, value))
    if not (is_typed or any(map(_is_geminis_part, value))):
        return []
    message = message_from("assistant", {"content": value})
    return [message] if message.text or message.thoughts or message.calls else []


def _pair(item: Any) -> Message | None:
    """LangChain takes `("user", "Hello")` for a message."""
    match item:
        case [str(role), str(text)] if role in _ROLES:
            return Message(_ROLES[role], text)
    return None


def _is_geminis_part(block: Any) -> bool:
    """These have no `type`. The SDK writes out every field, and the API only those that are set."""
    match block:
        case {"thought": True, "text": str()} | {"thought_signature": _} | {"functionCall": dict()}:
            return True
    return False


def _message(value: Any) -> Message | None:
    match value:
        # LangChain's `dumpd` and `messages_to_dict`.
        case {"lc": _, "id": [*_, str(name)], "kwargs": dict(fields)} if "Message" in name:
            return _message({"content": "", "type": name} | fields)
        case {"type": str(kind), "data": {"content": _} as fields}:
            return _message({"type": kind} | fields)
        # Gemini, Ollama and Bedrock put the usage and the reason for stopping around the message.
        case {"candidates": [{"content": dict()} | {"finishReason": _} | {"finish_reason": _}, *_]}:
            candidate = value["candidates"][0]
            return message_from("assistant", _object(candidate.get("content")), value | candidate)
        case {"promptFeedback": {"blockReason": str()}} | {
            "prompt_feedback": {"block_reason": str()}
        }:
            return Message("assistant", finish="content_filter")
        case {"message": dict(fields), "done": bool()} | {
            "output": {"message": dict(fields)},
            "stopReason": _,
        }:
            return _with_role(fields, value)
        # Pydantic AI.
        case {"kind": "request" | "response" as kind, "parts": list()}:
            return message_from("user" if kind == "request" else "assistant", value)
        case dict() if message := _with_role(value, {}):
            return message
        # The items of the Responses API that have no role.
        case {"type": "function_call" | "custom_tool_call", "name": _} | {
            "type": "reasoning",
            "summary": _,
        }:
            return _with_content(Message("step"), [value])
        case {"type": str(kind)} if kind.endswith(("_call", "_call_output")):
            return Message("other") if value.keys() & {"call_id", "status"} else None
    return None


def _with_role(fields: dict[str, Any], envelope: dict[str, Any]) -> Message | None:
    # LangChain also names a message by its class, such as `AIMessageChunk`.
    name = _first_text(fields, "role", "type").removesuffix("Chunk").removesuffix("Message")
    role = _ROLES.get(name.lower())
    says_something = fields.keys() & {*_CONTENT_KEYS, "tool_calls"}
    return message_from(role, fields, envelope) if role and says_something else None


def message_from(
    role: Role, fields: dict[str, Any], envelope: dict[str, Any] | None = None
) -> Message:
    """Read a message's fields. Its usage, model and reason for stopping may be in `envelope`."""
    # LangChain keeps what is particular to a provider in these two.
    about = _object(fields.get("response_metadata")) | _object(fields.get("additional_kwargs"))
    about |= {key: value for key, value in fields.items() if value is not None}
    around = envelope | about if envelope else about
    message = Message(
        role,
        thoughts=_first_text(about, "reasoning_content", "reasoning", "thinking"),
        usage=usage_in(around),
        model=model_in(around),
        finish=finish_in(around),
        id=_first_text(fields, "id") or None,
        is_chunk=str(fields.get("type")).endswith("Chunk"),
    )
    content = _first(fields, *_CONTENT_KEYS) or []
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


def _with_content(message: Message, blocks: list[Any]) -> Message:
    """Add the text, thoughts and calls in `blocks`. Images, citations and the like add nothing."""
    for block in blocks:
        if not isinstance(block, dict):
            message.text += as_text(block)
            continue
        kind = _kind_of(block)
        if kind in _THOUGHT_BLOCKS or _first(block, "thought", "reasoningContent"):
            message.thoughts += _thought(block)
        elif call := _call(block, kind):
            message.calls.append(call)
        elif kind in _RESULT_BLOCKS or _first(block, *_RESULT_KEYS):
            # Most APIs send a tool's result in the user's name.
            message.role = "other" if message.role == "user" else message.role
        elif kind == "refusal":
            message.text, message.finish = message.text or _first_text(block, "refusal"), "refusal"
        elif not kind or kind in _TEXT_BLOCKS:
            message.text += _first_text(block, "text", "content")
    return message


def _kind_of(block: Any) -> str:
    return _first_text(_object(block), "type", "part_kind", "block_type")


def _thought(value: Any) -> str:
    if isinstance(value, dict):
        return _thought(_first(value, *_THOUGHT_KEYS) or "")
    return "\n".join(map(_thought, value)) if isinstance(value, list) else as_text(value)


def _call(block: dict[str, Any], kind: str) -> Any:
    if kind in _CALL_BLOCKS:
        return block | {"name": _first_text(block, "name", "toolName", "tool_name")}
    # The Vercel AI SDK puts the tool's name in the type.
    if kind.startswith("tool-") and "toolCallId" in block and kind not in _RESULT_BLOCKS:
        return block | {"name": kind.removeprefix("tool-")}
    return _first(block, "function_call", "functionCall", "toolUse")


def _first(fields: dict[str, Any], *keys: str) -> Any:
    for key in keys:
        if value := fields.get(key):
            return value
    return None


def _first_text(fields: dict[str, Any], *keys: str) -> str:
    for key in keys:
        if (text := fields.get(key)) and isinstance(text, str):
            return text
    return ""


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return [item for item in value if item] if isinstance(value, list) else []


def joined_messages(chunks: list[Any]) -> list[Message]:
    """Return the messages that a stream adds up to.

    A whole message replaces an earlier one with its id, as a graph sends its state anew.
    """
    messages: dict[object, Message] = {}
    key: object = None
    for message in _messages_within(chunks):
        continues = message.is_chunk and key in messages and messages[key].is_chunk
        key = message.id or (key if continues else object())
        if message.is_chunk and (begun := messages.get(key)):
            begun.text += message.text
            begun.thoughts += message.thoughts
            begun.calls += message.calls
            begun.model, begun.finish = message.model or begun.model, message.finish or begun.finish
            begun.usage = merged_usage([begun.usage, message.usage])
        else:
            messages.pop(key, None)
            messages[key] = message
    # A provider may open a stream under one id and send all the rest under another.
    said = [m for m in messages.values() if not m.is_chunk or m.text or m.calls or m.usage]
    return [replace(each, calls=whole_calls(each.calls)) for each in said or messages.values()]


def whole_calls(pieces: Iterable[Any]) -> list[Any]:
    """Join the pieces of each streamed tool call, which share an `index`."""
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
                begun[index]["arguments"] += as_text(_first(part, "arguments", "args") or "")
            case _:
                calls.append(piece)
    # Anthropic streams the input of the tools that it runs itself in the same way, with no name.
    return [call for call in calls if not (isinstance(call, dict) and call.get("name") == "")]


def _messages_within(chunks: Iterable[Any], depth: int = 0) -> Iterator[Message]:
    for chunk in chunks:
        if piece := _providers_piece(chunk):
            piece.is_chunk = True
            yield piece
        elif messages := messages_in(chunk):
            yield from messages
        elif isinstance(chunk, dict | list) and depth < _DEEPEST:
            parts = chunk.values() if isinstance(chunk, dict) else chunk
            yield from _messages_within(parts, depth + 1)


def _providers_piece(chunk: Any) -> Message | None:
    """Return what one chunk of a provider's stream adds to the assistant's message."""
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
            fields = {"tool_calls": [{"index": chunk.get("index"), "function": block}]}
        case {"type": "content_block_delta", "delta": {"partial_json": text}}:
            fields = {"tool_calls": [{"index": chunk.get("index"), "args": text}]}
        case {"type": "content_block_delta" | "message_delta", "delta": dict(delta)}:
            fields = delta | {"content": delta.get("text"), "usage": chunk.get("usage")}
        # Its SDK's helper adds these, which repeat what has come.
        case {"type": "message_stop" | "content_block_start" | "content_block_stop"}:
            fields = {}
        # Ollama and Gemini send each chunk in the shape of a whole reply.
        case {"message": dict(), "done": bool()} | {"candidates": list()}:
            return _message(chunk)
        case _:
            return None
    return message_from("assistant", fields)
