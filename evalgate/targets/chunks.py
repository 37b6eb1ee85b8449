"""Joins the chunks of a streamed reply into the messages, or the object, that they add up to."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from evalgate.targets.messages import Message, messages_in
from evalgate.templates import as_text

# LangGraph wraps a message in at most a namespace, a mode, a node and a state.
_DEEPEST = 5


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
