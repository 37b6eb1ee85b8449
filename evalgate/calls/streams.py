"""Replies that come as a stream of events: server-sent events, or a JSON value on each line."""

import re
from dataclasses import dataclass
from typing import Any

from evalgate.templates import from_json

_FIELD = re.compile(r"\s*(?:data|event|id|retry)?:")
_DONE = "[DONE]"
# The event that opens a stream in Anthropic's and OpenAI's formats, and those that may close it.
_CLOSED_BY = {
    "message_start": {"message_stop"},
    "response.created": {"response.completed", "response.incomplete", "response.failed"},
}


@dataclass(frozen=True)
class StreamEvent:
    name: str
    text: str
    # The text as JSON, or None.
    value: Any

    @property
    def fields(self) -> dict[str, Any]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def kind(self) -> str:
        return self.name or str(self.fields.get("type") or self.fields.get("event") or "")


@dataclass(frozen=True)
class Stream:
    events: list[StreamEvent]
    cut_off: bool

    def error(self) -> Any:
        """What the first error event holds, or None."""
        for event in self.events:
            if event.kind == "response.failed":
                return event.fields.get("response") or event.text
            if event.kind == "error" or event.fields.get("error"):
                return event.fields or event.text
        return None


def read_stream(content_type: str, text: str) -> Stream | None:
    """None if it is no stream. Servers often leave the type out, so the text counts too."""
    # Not splitlines, which also splits at characters that JSON strings may hold.
    *lines, unfinished = re.split(r"\r\n|\r|\n", text)
    if _FIELD.match(text) or ("event-stream" in content_type and from_json(text) is None):
        events = _server_sent([*lines, unfinished])
        whole = not unfinished or bool(events and (events[-1].fields or events[-1].text == _DONE))
    elif re.search("ndjson|jsonl", content_type) or _is_object_after_object(text, lines):
        events = [_event("", line) for line in (*lines, unfinished) if line.strip()]
        whole = all(event.value is not None or event.text == _DONE for event in events)
    else:
        return None
    cut_off = not whole or not events or _lacks_its_end(events)
    return Stream([event for event in events if event.text != _DONE], cut_off)


def _is_object_after_object(text: str, lines: list[str]) -> bool:
    return bool(lines) and from_json(text) is None and isinstance(from_json(lines[0]), dict)


def _server_sent(lines: list[str]) -> list[StreamEvent]:
    events: list[StreamEvent] = []
    name = ""
    data: list[str] = []
    for line in (*lines, ""):
        field, _, value = line.partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif not line:
            if data or name:
                events.append(_event(name, "\n".join(data)))
            name, data = "", []
    return events


def _lacks_its_end(events: list[StreamEvent]) -> bool:
    """A stream that stops between two events shows it only if its format marks the end."""
    if events[-1].text == _DONE:
        return False
    kinds = {event.kind for event in events}
    if any(opener in kinds and not kinds & closers for opener, closers in _CLOSED_BY.items()):
        return True
    finished = [event.fields["done"] for event in events if "done" in event.fields]
    for event in events:
        match event.fields:
            case {"choices": [{"finish_reason": reason}, *_]}:
                finished.append(reason)
    return bool(finished) and not any(finished)


def _event(name: str, text: str) -> StreamEvent:
    return StreamEvent(name, text, from_json(text))
