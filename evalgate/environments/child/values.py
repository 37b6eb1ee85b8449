"""Turns what the user's function returned into JSON."""

from __future__ import annotations

import enum
import io
import json
import types
from collections.abc import Callable
from typing import Any

# The limit of `MAX_REPLY_BYTES`, which this file cannot import.
_MOST_MEGABYTES = 16


def encoded(value: Any, wait: Callable[[Any], Any]) -> tuple[str, bool]:
    """Return the JSON, and whether it is a list of a stream's chunks. `wait` runs an awaitable."""
    return (_chunks(value, wait), True) if _is_stream(value) else (_as_json(value, wait), False)


def _is_stream(item: Any) -> bool:
    return hasattr(item, "__aiter__") or hasattr(item, "__next__")


def _as_json(whole: Any, wait: Callable[[Any], Any]) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, enum.Enum):
            return item.value
        if _is_stream(item):
            chunks = json.loads(_chunks(item, wait))
            return "".join(chunks) if all(isinstance(each, str) for each in chunks) else chunks
        if (fields := _fields(item)) is not item:
            return fields
        return _described(item) if item is whole else str(item)

    return json.dumps(whole) if type(whole) is str else json.dumps(whole, default=plain)


def _chunks(stream: Any, wait: Callable[[Any], Any]) -> str:
    """Write each chunk down as it comes, since an SDK may alter it later, and may never stop."""
    text = io.StringIO()

    def add(chunk: Any) -> None:
        text.write("," + _as_json(chunk, wait))
        if text.tell() > _MOST_MEGABYTES << 20:
            raise ValueError(f"the stream went past the limit of {_MOST_MEGABYTES} MB")

    async def add_all() -> None:
        async for chunk in stream:
            add(chunk)

    if hasattr(stream, "__aiter__"):
        wait(add_all())
    else:
        for chunk in stream:
            add(chunk)
    return f"[{text.getvalue()[1:]}]"


def _fields(item: Any) -> Any:
    """Return the data in an object of a kind that is known to hold data, or else the object."""
    # A run of OpenAI's Agents SDK or of Pydantic AI also holds the agent, with its clients.
    if hasattr(item, "to_input_list") and hasattr(item, "final_output"):
        used = item.context_wrapper.usage
        usage = {"input_tokens": used.input_tokens, "output_tokens": used.output_tokens}
        return {"output": item.final_output, "messages": item.to_input_list(), "usage": usage}
    if hasattr(item, "new_messages") and hasattr(item, "output"):
        return {"output": item.output, "messages": item.new_messages()}
    for method in ("model_dump", "tolist"):
        if hasattr(item, method):
            return getattr(item, method)()
    if hasattr(item, "__dataclass_fields__"):
        return {name: getattr(item, name) for name in item.__dataclass_fields__}
    # Pydantic 1, which LangChain used until 0.3.
    if hasattr(item, "__fields__") and hasattr(item, "dict"):
        return item.dict()
    # An application's own class for a message, or for what holds them.
    attributes = _public_attributes(item)
    is_chat = "messages" in attributes or {"role", "content"} <= attributes.keys()
    if is_chat or isinstance(item, types.SimpleNamespace):
        return attributes
    return item


def _public_attributes(item: Any) -> dict[str, Any]:
    attributes = getattr(item, "__dict__", {})
    return {name: part for name, part in attributes.items() if not name.startswith("_")}


def _described(item: Any) -> Any:
    """A plain object is its text, if its class gives it one, or else its attributes."""
    if isinstance(item, (bytes, bytearray)):
        return item.decode(errors="replace")
    if any("__str__" in vars(kind) for kind in type(item).__mro__[:-1]):
        return str(item)
    if public := _public_attributes(item):
        return public
    if isinstance(item, (set, frozenset)):
        return sorted(item, key=str)
    raise TypeError(f"a `{type(item).__name__}` has no text to grade. Return text, or a dict")
