"""Chat messages and their parts, in whichever provider's shape they come."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

# Who speaks, and what they say.
Message = tuple[str, str]


def parts_of(message: dict[str, Any]) -> list[Any]:
    """Return a message's parts. One that is plain text has none."""
    return message["content"] if isinstance(message.get("content"), list) else []


def as_parts(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def last_user_in(messages: Sequence[dict[str, Any]], otherwise: int = 0) -> int:
    """Return the place of the user's last message."""
    asked = (place for place, message in enumerate(messages) if message["role"] == "user")
    return max(asked, default=otherwise)


def image_in(part: object) -> str | None:
    """Return the path or URL in a part, as OpenAI's two APIs and Inspect write it."""
    match part:
        case {"image_url": {"url": str(source)} | str(source)} | {"image": str(source)}:
            return source.strip()
    return None


def messages_of(value: Any) -> list[Message]:
    """Return an input's messages as reports show them, or none if it is not a chat."""
    if isinstance(value, dict) and value.keys() == {"messages"}:
        value = value["messages"]
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        return []
    if not any(item.keys() >= {"role", "content"} for item in value):
        return []
    return [(_speaker(item), "\n".join(filter(None, _said(item)))) for item in value]


def last_user_message(messages: Sequence[Message]) -> int:
    """Return the place of the user's last message, or of the very last if no user speaks."""
    asked = (place for place, (role, _) in enumerate(messages) if role in ("user", "human"))
    return max(asked, default=len(messages) - 1)


def shortened(messages: Sequence[Message], last: int) -> list[Message]:
    """Keep only the first message, the user's last one, and the `last` few."""
    kept = {0, last_user_message(messages), *range(len(messages))[-last:]}
    shown: list[Message] = []
    for place, message in enumerate(messages):
        if place in kept:
            shown.append(message)
        elif place - 1 in kept:
            shown.append(("", "…"))
    return shown


def _speaker(message: dict[str, Any]) -> str:
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    # Anthropic sends a tool's result in the user's name.
    results = [isinstance(part, dict) and part.get("type") == "tool_result" for part in parts]
    return "tool" if any(results) and all(results) else str(message.get("role", "tool"))


def _said(value: Any) -> Iterator[str]:
    match value:
        case None:
            pass
        case str(text) | {"text": str(text)}:
            yield text
        case list():
            for part in value:
                yield from _said(part)
        case (
            {"function": {"name": name, "arguments": arguments}}
            | {"type": "function_call", "name": name, "arguments": arguments}
            | {"type": "tool_use", "name": name, "input": arguments}
        ):
            yield f"{name}({arguments if isinstance(arguments, str) else _json(arguments)})"
        case {"role": _} | {"type": "tool_result" | "function_call_output"}:
            yield from _said([value.get(key) for key in ("content", "output", "tool_calls")])
        case {"type": str(kind)} if any(word in kind for word in ("image", "audio", "file")):
            yield f"[{kind}]"
        case _:
            yield _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
