"""Whether a reply holds a secret, and so must not be stored."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from evalgate.redaction import holds_secret
from evalgate.system.model_calls import Received, Request
from evalgate.system.streams import Stream
from evalgate.traffic.requests import credentials_in

_SHORTEST_CREDENTIAL = 8


def holds_a_secret(request: Request, received: Received, body: Any) -> bool:
    stream = body if isinstance(body, Stream) else None
    texts = [received.content.decode(errors="replace"), *_joined_texts(stream)]
    keys = [key for key in credentials_in(request) if len(key) >= _SHORTEST_CREDENTIAL]
    return any(holds_secret(text, keys) for text in texts)


def _joined_texts(stream: Stream | None) -> list[str]:
    """Each field's pieces put together, since a stream may give a secret a few letters a time."""
    pieces = defaultdict(list)
    for event in stream.events if stream else ():
        for field, piece in _texts("", event.text if event.value is None else event.value):
            pieces[field].append(piece)
    return [*map("".join, pieces.values())]


def _texts(field: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _texts(f"{field}.{name}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(field, inner)
