"""Which requests are paid for, which two are the same, and whose replies hold a secret."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from evalgate.environments.model_calls import Received, Request
from evalgate.redaction import holds_secret, names_a_secret, redact

_TEXT_PATH = re.compile(
    r"(?!.*/threads/).*[/:](completions|responses(/compact)?|messages|embed(dings|Content)?"
    r"|batchEmbedContents|moderations|rerank|chat|generate|(streamG|g)enerateContent"
    r"|(streamR|r)awPredict|converse(-stream)?|invoke(-with-response-stream)?)/?"
)
_MEDIA_PATH = re.compile(r".*(/(images|audio)/\w+|/videos|/ocr|:predict(LongRunning)?)/?")
_FREE_PATH = re.compile(r".*(/files|/uploads|count_?tokens|/input_tokens|/cancel|/show)\b.*", re.I)
_CREDENTIAL = re.compile(r"authorization|cookie|signature|^sig$|^code$", re.I)
# These differ from one sending of a request to the next, and no model reads them.
_OF_ONE_SENDING = re.compile(
    r"host|connection|content-length|transfer-encoding|accept-encoding|expect|(x-amz-)?date"
    r"|x-stainless-(retry-count|(read-)?timeout)|.*(request|correlation|invocation)-id"
    r"|trace(parent|state)|baggage|sentry-trace|b3|x-(b3|datadog)-.*|x-amzn-trace-id",
    re.I,
)
_SHORTEST_CREDENTIAL = 8


class Kind(Enum):
    # Counted, and stored for `reuse`.
    TEXT = auto()
    # Images, speech and the like. They are counted, and too large to store.
    MEDIA = auto()
    # These may read or change something at the provider, so they are only passed on.
    FREE = auto()
    UNKNOWN = auto()


def kind_of(request: Request) -> Kind:
    path = urlsplit(request.url).path
    if request.method != "POST":
        return Kind.FREE
    paths = {Kind.TEXT: _TEXT_PATH, Kind.MEDIA: _MEDIA_PATH, Kind.FREE: _FREE_PATH}
    return next((kind for kind, known in paths.items() if known.fullmatch(path)), Kind.UNKNOWN)


def key_of(request: Request) -> str:
    """It leaves credentials out, so that a new key keeps the stored answers."""
    url = urlsplit(request.url)
    headers = [(n.lower(), v) for n, v in request.headers if not _OF_ONE_SENDING.fullmatch(n)]
    fields = [
        sorted((name, redact(value)) for name, value in each if not _is_credential(name))
        for each in (parse_qsl(url.query, keep_blank_values=True), headers)
    ]
    head = json.dumps([request.method, *url[:3], *fields]).encode()
    return hashlib.sha256(head + b"\n" + request.body).hexdigest()[:32]


def _is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name)) or names_a_secret(name.replace("-", "_"))


def holds_a_secret(request: Request, received: Received, body: Any) -> bool:
    """`body` is what was read from the reply, which for a stream is a list of its events."""
    # An application may have its key from somewhere that evalgate does not know of.
    fields = [*request.headers, *parse_qsl(urlsplit(request.url).query)]
    sent = (value.rpartition(" ")[2] for name, value in fields if _is_credential(name))
    keys = [key for key in sent if len(key) >= _SHORTEST_CREDENTIAL]
    # A stream may give a secret a few letters at a time, so each field's pieces are put together.
    pieces = defaultdict(list)
    for field, piece in _texts("", body if isinstance(body, list) else None):
        pieces[field].append(piece)
    texts = [received.content.decode(errors="replace"), *map("".join, pieces.values())]
    return any(holds_secret(text, keys) for text in texts)


def _texts(field: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _texts(f"{field}.{name}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(field, inner)
