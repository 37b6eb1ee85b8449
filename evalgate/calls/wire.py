"""What a provider replied: an answer, what it used, or a fault."""

from collections.abc import Callable
from typing import Any, NamedTuple

from evalgate.calls import messages
from evalgate.calls.messages import Message, message_from
from evalgate.calls.prices import Pricing, merged_usage
from evalgate.calls.replies import model_reply
from evalgate.calls.streams import Stream, read_stream
from evalgate.environments.model_calls import Received
from evalgate.errors import CallFault, TransientFault, TrialFault
from evalgate.http_errors import fault_of
from evalgate.records.trials import Reply, Usage

COMPLETIONS, RESPONSES, MESSAGES = "/chat/completions", "/responses", "/v1/messages"
# It finds the message in a reply of one API, and raises one of _MISSHAPEN for any other value.
_Unwrap = Callable[[Any], Message]
_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError)
# The text that each kind of block must have.
_NEEDED = {"text": "text", "output_text": "text", "tool_use": "name", "function_call": "name"}


class ProviderReply(NamedTuple):
    # None where there is nothing to pay. A fault may have been billed too.
    usage: Usage | None = None
    model: str | None = None
    # Why it is no answer. Only a reply with no fault may be stored.
    fault: CallFault | None = None
    # What came: the JSON, or a list of what a stream's events hold.
    body: Any = None
    # For a whole reply in one of the formats that a model target speaks.
    reply: Reply | None = None


def read_reply(
    received: Received, path: str, pricing: Pricing, *, streamed: bool = False
) -> ProviderReply:
    """Read the reply to a request for `path`, which tells the API, that may ask for a stream."""
    unwrap = next((unwrap for end, unwrap in _APIS.items() if path.endswith(end)), None)
    origin, body, fault = received.origin, None, None
    try:
        body, stream = _body(received, must_be_json=bool(unwrap))
        if unwrap and bool(stream) != streamed:
            what = "a stream, which was not" if stream else "not the stream that was"
            raise TransientFault(f"The reply from {origin} is {what} asked for.")
        if stream:
            stream.require_its_end(received)
        elif unwrap:
            if reply := _reply(unwrap, body, pricing):
                return ProviderReply(reply.usage, reply.model, None, body, reply)
            raise TransientFault(
                f"The reply from {origin} is not in the API's shape. Check the target's `type`, "
                "`api` and `base_url`."
            )
        for part in _within(body, "message", "response", "choices", "candidates"):
            _require_finished(part)
    except CallFault as raised:
        fault = raised
    parts = _within(body, "message", "response")
    model = next(filter(None, map(messages.model_in, reversed(parts))), None)
    used = merged_usage(map(messages.usage_in, parts))
    if path.endswith("/embeddings") and not fault:
        used = {"completion_tokens": 0} | used
    usage = pricing.reported(used, model) if used or not fault else None
    return ProviderReply(usage, model, fault, body)


def provider_reply(body: Any, pricing: Pricing) -> Reply | None:
    """Return None unless `body` is a provider's whole reply. Raises a CallFault for no answer."""
    match body:
        case {"choices": [{"message": dict()} | {"finish_reason": str()}, *_]}:
            return _reply(_completion, body, pricing)
        case {"object": "response", "output": list()}:
            return _reply(_response, body, pricing)
        case {"type": "message"} | {"stop_reason": _} if body.get("role") in (None, "assistant"):
            return _reply(_anthropic_message, body, pricing)
    return None


def _body(received: Received, *, must_be_json: bool) -> tuple[Any, Stream | None]:
    try:
        return received.json(), None
    except CallFault:
        if stream := read_stream(received):
            return [event.value or event.text for event in stream.events], stream
        # Another API may answer with speech or plain text. A web page is a gateway's error.
        kind = received.headers.get("content-type", "")
        is_plain = received.content and not (must_be_json or "json" in kind or "html" in kind)
        if received.succeeded and is_plain:
            return None, None
        raise


def _within(body: Any, *keys: str) -> list[dict[str, Any]]:
    """Return the body or its events, each followed by the objects under these keys."""
    found = []
    # Gemini can send a stream as one JSON array.
    for event in body if isinstance(body, list) else [body]:
        found.append(event)
        for inner in filter(None, map(event.get, keys)) if isinstance(event, dict) else ():
            found += inner if isinstance(inner, list) else [inner]
    return [part for part in found if isinstance(part, dict)]


def _require_finished(choice: dict[str, Any]) -> None:
    if choice.get("error"):
        raise fault_of(200, {}, choice, "the model")
    if finish := messages.finish_in(choice):
        messages.require_finished(finish)


def _reply(unwrap: _Unwrap, body: Any, pricing: Pricing) -> Reply | None:
    try:
        return messages.reply_of([unwrap(body)], pricing, model_reply)
    except _MISSHAPEN:
        return None


def _completion(body: Any) -> Message:
    choice = body["choices"][0]
    _require_finished(choice)
    # Gemini leaves the message out when it has no text.
    is_stopped = messages.is_cut_short(messages.finish_in(choice))
    fields = (choice.get("message") or {}) if is_stopped else choice["message"]
    if not isinstance(fields.get("content") or "", str):
        _require_blocks(fields["content"])
    if not isinstance(fields.get("tool_calls") or [], list):
        raise TypeError
    return message_from("assistant", fields, body | choice)


def _response(body: Any) -> Message:
    status = body.get("status") or "completed"
    if status == "failed":
        raise fault_of(200, {}, body, "the model")
    if status not in ("completed", "incomplete"):
        raise TrialFault(f"The response is `{status}`, and holds no answer.", status=200)
    blocks: list[Any] = []
    for item in body["output"]:
        blocks += (item.get("content") or []) if item["type"] == "message" else [item]
    _require_blocks(blocks)
    message = message_from("assistant", {"content": blocks}, body)
    if status == "incomplete":
        is_filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
        message.finish = "content_filter" if is_filtered else "length"
    return message


def _anthropic_message(body: Any) -> Message:
    _require_blocks(body["content"])
    return message_from("assistant", body)


def _require_blocks(blocks: Any) -> None:
    """Refuse damaged content, which the reader of messages would take for an empty answer."""
    needed = (block[_NEEDED[block["type"]]] for block in blocks if block["type"] in _NEEDED)
    if not (isinstance(blocks, list) and all(isinstance(text, str) for text in needed)):
        raise TypeError


_APIS = {COMPLETIONS: _completion, RESPONSES: _response, MESSAGES: _anthropic_message}
