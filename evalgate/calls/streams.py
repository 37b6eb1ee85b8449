"""Replies that come as a stream of events: server-sent events, or a JSON value on each line."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from evalgate.environments.model_calls import Received
from evalgate.errors import TransientFault
from evalgate.http_errors import fault_of
from evalgate.templates import from_json

_FIELD = re.compile(r"\s*(?:data|event|id|retry)?:")
_DONE = "[DONE]"
LAST_OF_A_RESPONSE = ("response.completed", "response.incomplete", "response.failed")
# The event that opens a stream in Anthropic's and OpenAI's formats, and those that may close it.
_CLOSED_BY = {"message_start": ("message_stop",), "response.created": LAST_OF_A_RESPONSE}


class Event:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        # The text as JSON, or None.
        self.value = from_json(text)
        self.fields: dict[str, Any] = self.value if isinstance(self.value, dict) else {}
        self.kind = name or str(self.fields.get("type") or self.fields.get("event") or "")


class Stream(NamedTuple):
    events: list[Event]
    is_whole: bool

    def require_its_end(self, received: Received) -> None:
        """Raise a CallFault if the stream reports an error, or was cut off."""
        for event in self.events:
            if event.kind in ("error", "response.failed") or event.fields.get("error"):
                failed = event.fields.get("response") if event.kind == "response.failed" else None
                error = failed or event.fields or event.text
                raise fault_of(200, received.headers, error, f"the stream of {received.origin}")
        if not self.is_whole:
            raise TransientFault(f"The stream from {received.origin} was cut off before its end.")


def read_stream(received: Received) -> Stream | None:
    """Return None if it is no stream. Servers often leave the type out, so the text counts too."""
    if not received.succeeded:
        return None
    kind = received.headers.get("content-type", "").lower()
    text = received.content.decode("utf-8-sig", errors="replace")
    # Not splitlines, which also splits at characters that JSON strings may hold.
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    opens_with_an_object = len(lines) > 1 and isinstance(from_json(lines[0]), dict)
    if _FIELD.match(text) or ("event-stream" in kind and from_json(text) is None):
        events = [*_server_sent(lines)]
        # A last line with no line break may have been cut, unless it is plainly complete.
        is_whole = not lines[-1] or any(last.fields or last.text == _DONE for last in events[-1:])
    elif re.search("ndjson|jsonl", kind) or (opens_with_an_object and from_json(text) is None):
        events = [Event("", line) for line in lines if line.strip()]
        is_whole = all(event.value is not None or event.text == _DONE for event in events)
    else:
        return None
    is_whole = is_whole and bool(events) and not _lacks_its_end(events)
    return Stream([event for event in events if event.text != _DONE], is_whole)


def _server_sent(lines: list[str]) -> Iterator[Event]:
    name = ""
    data: list[str] = []
    for line in (*lines, ""):
        field, _, value = line.partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif not line and (data or name):
            yield Event(name, "\n".join(data))
            name, data = "", []


def _lacks_its_end(events: list[Event]) -> bool:
    """A stream that stops between two events shows it only if its format marks the end."""
    if events[-1].text == _DONE:
        return False
    kinds = {event.kind for event in events}
    if any(opener in kinds and kinds.isdisjoint(ends) for opener, ends in _CLOSED_BY.items()):
        return True
    finished = [event.fields["done"] for event in events if "done" in event.fields]
    for event in events:
        match event.fields:
            case {"choices": [{"finish_reason": reason}, *_]}:
                finished.append(reason)
    return bool(finished) and not any(finished)
