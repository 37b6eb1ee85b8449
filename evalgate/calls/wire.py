"""The formats of the model APIs, and the one reader of a provider's reply.

Each format is a module of plain functions that make no call.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from evalgate.calls import anthropic, openai, openai_responses
from evalgate.calls.prices import Pricing
from evalgate.calls.streams import Stream, read_stream
from evalgate.config.targets import ModelSettings
from evalgate.environments.model_calls import Received
from evalgate.errors import CallFault, TransientFault
from evalgate.http_errors import fault_of
from evalgate.records.trials import Reply, Usage

_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError)


class Wire(Protocol):
    PATH: str

    def request(
        self,
        settings: ModelSettings,
        messages: Sequence[dict[str, Any]],
        schema: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The body to send. `schema` is a JSON Schema that the answer must fit."""

    def reply(self, body: Any, pricing: Pricing) -> Reply:
        """Raises a CallFault for a body that is no answer, and one of _MISSHAPEN for any other."""

    def said(self, body: Any, *, with_tools: bool) -> list[dict[str, Any]]:
        """What the model said, to be sent back with its ids and signed reasoning as they came."""

    def tool(self, function: dict[str, Any]) -> dict[str, Any]:
        """The definition of a function that has a `name` and `parameters`."""

    def results(self, said: list[dict[str, Any]], texts: Sequence[str]) -> list[dict[str, Any]]:
        """What answers the tool calls in `said`, given a text for each."""


def wire_for(settings: ModelSettings) -> Wire:
    if settings.type == "anthropic":
        return anthropic
    return openai_responses if settings.api == "responses" else openai


def provider_reply(body: Any, pricing: Pricing) -> Reply | None:
    """None unless `body` is a provider's whole reply. Raises a CallFault if that is no answer."""
    wire = _wire_of(body)
    try:
        return wire.reply(body, pricing) if wire else None
    except _MISSHAPEN:
        return None


def _wire_of(body: Any) -> Wire | None:
    match body:
        case {"choices": [{"message": dict()} | {"finish_reason": str()}, *_]}:
            return openai
        case {"object": "response", "output": list()}:
            return openai_responses
        case {"type": "message", "content": list()} | {"stop_reason": _, "content": list()}:
            return anthropic
    return None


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
    wires: tuple[Wire, ...] = (openai, openai_responses, anthropic)
    wire = next((each for each in wires if path.endswith(each.PATH)), None)
    try:
        body = _body(received, must_be_json=bool(wire))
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


def _body(received: Received, *, must_be_json: bool) -> Any:
    try:
        return received.json()
    except CallFault:
        kind, text = received.headers.get("content-type", ""), received.content
        if not received.succeeded:
            raise
        if stream := read_stream(kind, text.decode(errors="replace")):
            return stream
        # Another API may answer with speech or plain text. A web page is a gateway's error.
        if text and not (must_be_json or "json" in kind or "html" in kind):
            return None
        raise


def _whole_reply(wire: Wire, body: Any, pricing: Pricing, origin: str) -> Reply:
    try:
        return wire.reply(body, pricing)
    except _MISSHAPEN:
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
