"""What a provider's reply shows: the tokens used, an outage, and whether it may be stored."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evalgate.config.targets import Price
from evalgate.errors import CallFault, TransientFault
from evalgate.records.trials import Usage
from evalgate.redaction import holds_secret
from evalgate.system.http_errors import ErrorReply, outage_of
from evalgate.system.model_calls import Priced, Request
from evalgate.system.streams import Stream, read_stream
from evalgate.targets import anthropic, openai, openai_responses
from evalgate.targets.credentials import PROVIDERS
from evalgate.targets.prices import Pricing
from evalgate.targets.wire import MISSHAPEN, Wire
from evalgate.traffic.requests import credentials_in

_WIRES: tuple[Wire, ...] = (openai, openai_responses, anthropic)
_PROVIDER_AT = {urlsplit(url).netloc: provider for provider, url in PROVIDERS.items()}
_SHORTEST_CREDENTIAL = 8

# A model target or a judge prices its own calls. An application has at most a `price`.
AnyPrice = Priced | Price | None


class Reading(NamedTuple):
    # None where there was no answer, and so nothing to pay.
    usage: Usage | None = None
    model: str | None = None
    outage: CallFault | None = None
    may_be_stored: bool = False


def read_reply(
    request: Request,
    status: int,
    headers: Mapping[str, str],
    content: bytes,
    price: AnyPrice,
    *,
    storing: bool = False,
) -> Reading:
    url, text = urlsplit(request.url), content.decode(errors="replace")
    body = _json(text)
    kind = headers.get("content-type", "")
    stream = None if body else read_stream(kind, text)
    error = stream.error() if stream else isinstance(body, dict) and body.get("error") and body
    if status != 200 or error:
        said = ErrorReply.read(status, headers, error or body or text)
        message = f"HTTP {said.status} from {url.netloc}: {said.said.rstrip('.')}."
        return Reading(outage=outage_of(said, message))
    if stream.cut_off if stream else body is None and ("json" in kind or not content):
        return Reading(outage=TransientFault(f"The reply from {url.netloc} was cut off."))
    parts = [event.fields for event in stream.events] if stream else [body]
    model, used = _model_and_usage(parts)
    if not callable(price):
        provider = _PROVIDER_AT.get(url.netloc)
        price = Pricing(price, (provider, model) if provider and model else None).reported
    if url.path.endswith("/embeddings"):
        used = {"completion_tokens": 0} | used
    storable = storing and (bool(stream) or _is_an_answer(url.path, body))
    storable = storable and not _holds_a_secret(request, [text, *_joined_texts(stream)])
    return Reading(price(used), model, may_be_stored=storable)


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _model_and_usage(parts: list[Any]) -> tuple[str | None, dict[str, Any]]:
    """A stream gives them in several events, and its later figures include the earlier."""
    model = None
    used: dict[str, Any] = {}
    for part in parts:
        inner = [part.get("message"), part.get("response")] if isinstance(part, dict) else []
        for each in (each for each in (part, *inner) if isinstance(each, dict)):
            model = str(each["model"]) if each.get("model") else model
            if isinstance(figures := each.get("usage"), dict):
                used |= {name: figure for name, figure in figures.items() if figure is not None}
    return model, used


def _is_an_answer(path: str, body: Any) -> bool:
    wire = next((each for each in _WIRES if path.endswith(each.PATH)), None)
    try:
        return bool(wire.reply(body, Pricing(None)) if wire else body)
    except (CallFault, *MISSHAPEN):
        return False


def _holds_a_secret(request: Request, texts: list[str]) -> bool:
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
