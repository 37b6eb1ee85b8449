"""The one reader of a provider's reply, whoever made the call: an answer, its usage, or a fault."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from evalgate.errors import CallFault, TransientFault
from evalgate.records.trials import Reply, Usage
from evalgate.system.http_errors import fault_of
from evalgate.system.model_calls import Received
from evalgate.system.streams import Stream, read_stream
from evalgate.targets import anthropic, openai, openai_responses
from evalgate.targets.prices import Pricing
from evalgate.targets.wire import MISSHAPEN, Wire

_WIRES: tuple[Wire, ...] = (openai, openai_responses, anthropic)


class ProviderReply(NamedTuple):
    # None where there is nothing to pay. A fault may have been billed too.
    usage: Usage | None = None
    model: str | None = None
    # Why it is no answer. Only a reply with no fault may be stored.
    fault: CallFault | None = None
    # What came: the JSON, or a Stream.
    body: Any = None
    # For a whole reply in one of the formats that a model target speaks.
    reply: Reply | None = None


def read_reply(
    received: Received, path: str, pricing: Pricing, *, streamed: bool = False
) -> ProviderReply:
    """The request's `path` tells the format, and `streamed` is whether it asked for a stream."""
    wire = next((each for each in _WIRES if path.endswith(each.PATH)), None)
    try:
        body = _body(received)
    except CallFault as fault:
        return ProviderReply(fault=fault)
    is_stream = isinstance(body, Stream)
    try:
        if wire and is_stream != streamed:
            what = "a stream, which was not" if is_stream else "not the stream that was"
            raise TransientFault(f"The reply from {received.origin} is {what} asked for.")
        if wire and not is_stream:
            reply = _whole_reply(wire, body, pricing, received.origin)
            return ProviderReply(reply.usage, reply.model, None, body, reply)
        _require_a_proper_end(body, received)
    except CallFault as fault:
        model, used = _model_and_usage(body)
        return ProviderReply(pricing.reported(used, model) if used else None, model, fault)
    model, used = _model_and_usage(body)
    if path.endswith("/embeddings"):
        used = {"completion_tokens": 0} | used
    return ProviderReply(pricing.reported(used, model), model, None, body)


def _body(received: Received) -> Any:
    try:
        return received.json()
    except CallFault:
        kind, text = received.headers.get("content-type", ""), received.content
        if not received.succeeded:
            raise
        if stream := read_stream(kind, text.decode(errors="replace")):
            return stream
        # Speech, and Bedrock's streams, are answers that are not text.
        if text and kind.startswith(("audio/", "image/", "application/vnd.", "application/octet")):
            return None
        raise


def _whole_reply(wire: Wire, body: Any, pricing: Pricing, origin: str) -> Reply:
    try:
        return wire.reply(body, pricing)
    except MISSHAPEN:
        raise TransientFault(
            f"The reply from {origin} is not in the API's shape. Check the target's `type`, "
            "`api` and `base_url`."
        ) from None


def _require_a_proper_end(body: Any, received: Received) -> None:
    if isinstance(body, Stream):
        if error := body.error():
            raise fault_of(200, received.headers, error, received.origin)
        if body.cut_off:
            raise TransientFault(f"The reply from {received.origin} was cut off.")
    for part in _parts(body):
        choices = part.get("choices") or part.get("candidates")
        for choice in (part, *choices) if isinstance(choices, list) else (part,):
            if isinstance(choice, dict):
                openai.require_finished(choice)


def _model_and_usage(body: Any) -> tuple[str | None, dict[str, Any]]:
    """A stream gives them in several events, and its later figures include the earlier."""
    model = None
    used: dict[str, Any] = {}
    for part in _parts(body):
        if named := part.get("model") or part.get("modelVersion"):
            model = str(named)
        figures = part.get("usage") or part.get("usageMetadata")
        # Ollama's own API has no object for them.
        figures = part if "eval_count" in part else figures
        if isinstance(figures, dict):
            used |= {name: figure for name, figure in figures.items() if figure is not None}
    return model, used


def _parts(body: Any) -> Iterator[dict[str, Any]]:
    """Each object that may describe the answer. Gemini can send a stream as one JSON array."""
    if isinstance(body, Stream):
        body = [event.fields for event in body.events]
    for part in body if isinstance(body, list) else [body]:
        if isinstance(part, dict):
            inner = (part.get("message"), part.get("response"))
            yield from (each for each in (part, *inner) if isinstance(each, dict))
