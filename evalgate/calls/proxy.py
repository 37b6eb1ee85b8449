"""The proxy: each process gets addresses of its own, and its calls are passed on from there."""

import contextlib
import json
import re
import secrets
import socket
import socketserver
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import h11
import httpcore
import httpx

from evalgate.calls.addresses import destinations, past_other_proxies
from evalgate.calls.answers import StoredAnswer
from evalgate.calls.credentials import PROVIDERS, provider_at
from evalgate.calls.path import Call, LaunchCalls, NotSent, SuiteCalls
from evalgate.calls.prices import Pricing
from evalgate.calls.requests import Kind, kind_of
from evalgate.calls.transport import Client, decoded
from evalgate.calls.wire import COMPLETIONS, ProviderReply, read_reply
from evalgate.environments.model_calls import Received, Request, Route, Router
from evalgate.errors import CallFault, FatalFault, TransientFault
from evalgate.http_errors import NoReplyInTime
from evalgate.records.trials import MAX_REPLY_BYTES, Usage
from evalgate.templates import from_json

# These are about one connection, and so end at the proxy.
_OF_THE_CONNECTION = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("host", "expect", "proxy-authorization", "proxy-connection"),
}
# Tokens cannot be counted in a reply that is compressed in any other way.
_READABLE = ("gzip", "deflate", "identity")
_USAGE_EVENT = re.compile(rb'^data: (?=.*"choices": ?\[\]).*"usage": ?\{.*\n\n', re.M)

# Each address's origin and what serves it, by the first step of its path. Only the process that
# was given the address knows that step.
_routes: dict[str, tuple[str, Callable[[Request, "_Application"], None]]] = {}
_providers = Client()
_starting = threading.Lock()


class _Application(socketserver.BaseRequestHandler):
    """One connection from an application."""

    def handle(self) -> None:
        self._http, self.is_gone = h11.Connection(h11.SERVER), False
        with contextlib.suppress(OSError, h11.ProtocolError):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while not self.is_gone and isinstance(head := self._next_event(), h11.Request):
                self._dispatch(head)
                # This raises once the connection is of no more use, as after half a reply.
                self._http.start_next_cycle()

    def send(self, *events: h11.Event) -> None:
        try:
            self.request.sendall(b"".join(self._http.send(event) or b"" for event in events))
        except OSError:
            self.is_gone = True

    def write(self, piece: bytes) -> None:
        # An empty chunk would end the reply.
        if piece:
            self.send(h11.Data(data=piece))

    def reply(self, status: int, content_type: str, body: bytes) -> None:
        headers = [("content-type", content_type), ("content-length", str(len(body)))]
        head = h11.Response(status_code=status, headers=headers)
        self.send(head, h11.Data(data=body), h11.EndOfMessage())

    def refuse(self, status: int, why: str) -> None:
        """Answer in the shape that both providers' clients read. They retry only a 5xx.

        A reply that has begun is left unfinished, which ends the connection.
        """
        if self._http.our_state is h11.SEND_RESPONSE:
            error = {"type": "error", "error": {"type": "evalgate_proxy", "message": why}}
            self.reply(status, "application/json", json.dumps(error).encode())

    def _dispatch(self, head: h11.Request) -> None:
        if self._http.they_are_waiting_for_100_continue:
            self.send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := self._next_event(), h11.Data):
            body += event.data
        path, mark, query = head.target.decode().partition("?")
        token, _, rest = path.removeprefix("/").partition("/")
        if not (route := _routes.get(token)):
            self.refuse(400, "Use the whole address that evalgate set, with its path.")
            return
        origin, serve = route
        # The Vercel AI SDK adds `/v1` to Anthropic's address only when it can see that it is that.
        if origin == PROVIDERS["anthropic"] and not rest.startswith(("v1/", "api/")):
            rest = f"v1/{rest}"
        headers = tuple((n.decode(), v.decode("latin-1")) for n, v in head.headers.raw_items())
        url = f"{origin}/{rest}{mark}{query}"
        serve(Request(head.method.decode(), url, headers, bytes(body)), self)

    def _next_event(self) -> Any:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self.request.recv(65_536))
        return event


class _Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


@cache
def _relay_port() -> int:
    """Start the process's one server, as a service may serve several suites."""
    relay = _Relay(("127.0.0.1", 0), _Application)
    threading.Thread(target=relay.serve_forever, name="proxy", daemon=True).start()
    return relay.server_address[1]


class ProxiedRoute(Route):
    """One process's addresses at the proxy, by which its calls are matched with its trials."""

    def __init__(self, suite: SuiteCalls, variables: Mapping[str, str], folder: Path) -> None:
        self._suite = suite
        self._serving: list[LaunchCalls] = []
        self._shared = False
        # Since it last began to serve, which for a runner's launch is all of them.
        self._calls: list[Call] = []
        changed = past_other_proxies(variables)
        relayed, left_alone = destinations(suite.settings.proxy, variables, folder)
        suite.coverage.left_alone |= left_alone
        self._tokens = {secrets.token_hex(16): name for name in relayed}
        for token, name in self._tokens.items():
            url = relayed[name]
            _routes[token] = f"{url.scheme}://{url.netloc}", self._serve
            with _starting:
                here = f"http://127.0.0.1:{_relay_port()}/{token}"
            changed[name] = here + url._replace(scheme="", netloc="").geturl()
        super().__init__({**variables, **changed})

    @contextlib.contextmanager
    def serving(self, router: Router, *, shared: bool = False) -> Iterator[None]:
        assert isinstance(router, LaunchCalls)
        self._shared, self._calls = shared, []
        self._serving.append(router)
        try:
            yield
        finally:
            self._serving.remove(router)

    def hand_over(self, router: Router) -> bool:
        assert isinstance(router, LaunchCalls)
        if router.replays is None and any(call.reused for call in self._calls):
            return False
        router.calls += self._calls
        return True

    def close(self) -> None:
        for token in self._tokens:
            _routes.pop(token, None)

    def _serve(self, request: Request, client: _Application) -> None:
        suite, launches = self._suite, [*self._serving]
        service = launches[0].service if launches and not self._shared else "target"
        call = Call(service, relayed=True, shared=self._shared)
        exchange = _Exchange(suite, call, request, client)
        try:
            if exchange.kind in (Kind.FREE, Kind.UNKNOWN):
                if exchange.kind is Kind.UNKNOWN:
                    suite.coverage.passed_by.add(exchange.path)
                suite.outdates(request, exchange.send(), launches)
                return
            self._calls.append(call)
            suite.relay_begins(call)
            storable = exchange.kind is Kind.TEXT
            got = suite.ask(call, request, exchange.send, exchange.read, launches, storable)
            if isinstance(got, StoredAnswer):
                client.reply(200, got.content_type, exchange.as_asked(got.body))
        except CallFault as fault:
            is_refused = isinstance(fault, NotSent | FatalFault) and not exchange.began
            client.refuse(400 if is_refused else 502, str(fault))
        finally:
            suite.relay_ends(call)


class _Exchange:
    """Passes one request on to where it was going, and the reply back as it arrives."""

    def __init__(
        self, suite: SuiteCalls, call: Call, request: Request, client: _Application
    ) -> None:
        self._suite, self._call, self._client = suite, call, client
        self.kind, self.path = kind_of(request), urlsplit(request.url).path
        self.began = False
        self._provider = provider_at(request.url)
        may_stream = self.kind is Kind.TEXT and b'"stream"' in request.body
        fields: Any = from_json(request.body) if may_stream else None
        self._streams = isinstance(fields, dict) and bool(fields.get("stream"))
        self._streams_a_chat = self._streams and self.path.endswith(COMPLETIONS)
        # Clients ask OpenAI for a stream's usage only when they can see that the address is its
        # own. So the proxy asks, and keeps the extra event from a client that did not.
        self._asks_for_usage = (
            self._streams_a_chat and self._provider == "openai" and "stream_options" not in fields
        )
        headers, body = [*_passed_on(request.headers)], request.body
        if self._asks_for_usage:
            body = json.dumps(fields | {"stream_options": {"include_usage": True}}).encode()
            kept = _passed_on(headers, "content-length", "accept-encoding")
            headers = [*kept, ("accept-encoding", "identity")]
        self._outgoing = request._replace(headers=(*headers,), body=body)
        # Why the reply could not be read, though nothing is wrong with it.
        self._unread: str | None = None

    def send(self) -> Received:
        """Raises a CallFault if no whole reply came."""
        self.began = True
        try:
            return _providers.exchange(self._outgoing, self._suite.settings.timeout, self._relay)
        except NoReplyInTime as fault:
            # A provider that hangs is having an outage, and the application may ask again.
            raise TransientFault(str(fault)) from None

    def read(self, received: Received) -> ProviderReply:
        # The target's `price` is for tokens of text.
        price = self._suite.settings.target.price if self.kind is Kind.TEXT else None
        pricing = Pricing(price, self._provider)
        said = read_reply(received, self.path, pricing, streamed=self._streams)
        is_unreadable = said.fault and received.succeeded
        if is_unreadable and self._call.dropped:
            self._unread = self._unread or "the application stopped reading the stream"
        if self._unread or (is_unreadable and self.kind is Kind.MEDIA):
            said = ProviderReply(Usage())
        if self.began and said.usage and (why := self._why_unknown(said.usage)):
            self._suite.coverage.without_usage[why] += 1
        return said

    def as_asked(self, events: bytes) -> bytes:
        return _USAGE_EVENT.sub(b"", events) if self._asks_for_usage else events

    def _relay(self, response: httpcore.Response, headers: Mapping[str, str]) -> bytes:
        """Pass the reply back, and return its body if that can be read."""
        raw = self._pass_back(response)
        try:
            if len(raw) <= MAX_REPLY_BYTES and (body := decoded([raw], headers)) is not None:
                return body
            self._unread = f"a reply over {MAX_REPLY_BYTES >> 20} MB is not read or stored"
        except httpx.DecodingError:
            self._unread = "the reply could not be decompressed"
        return b""

    def _pass_back(self, response: httpcore.Response) -> bytes:
        """Return what came, up to just past the limit on a reply's size."""
        client, raw, unsent = self._client, bytearray(), b""
        is_edited = self._asks_for_usage and response.status == 200
        ended = {*_OF_THE_CONNECTION, "content-length"} if is_edited else _OF_THE_CONNECTION
        headers = [each for each in response.headers if each[0].decode().lower() not in ended]
        client.send(h11.Response(status_code=response.status, headers=headers))
        for piece in response.iter_stream():
            if len(raw) <= MAX_REPLY_BYTES:
                raw += piece
            fits = len(raw) <= MAX_REPLY_BYTES
            piece, unsent = unsent + piece, b""
            if is_edited and fits:
                events, end, unsent = piece.rpartition(b"\n\n")
                piece = self.as_asked(events + end)
            client.write(piece)
            self._call.dropped = client.is_gone
            # The rest of a dropped stream is worth paying for only if it can be stored.
            if client.is_gone and not (fits and self._suite.settings.reuse):
                return bytes(raw)
        client.write(unsent)
        client.send(h11.EndOfMessage())
        self._call.dropped = client.is_gone
        return bytes(raw)

    def _why_unknown(self, usage: Usage) -> str | None:
        if self.kind is Kind.MEDIA and usage.cost is None:
            return f"a `price` does not apply to {self.path}"
        if usage.input_tokens is not None or usage.cost is not None:
            return None
        if self._streams_a_chat and not self._unread:
            return 'a stream gives its tokens only with `stream_options={"include_usage": true}`'
        return self._unread or f"the replies to {self.path} give no tokens"


def _passed_on(headers: Iterable[tuple[str, str]], *dropped: str) -> Iterator[tuple[str, str]]:
    for name, value in headers:
        if name.lower() == "accept-encoding":
            readable = (each for each in value.split(",") if each.strip().startswith(_READABLE))
            value = ",".join(readable).strip() or "identity"
        if name.lower() not in _OF_THE_CONNECTION and name.lower() not in dropped:
            yield name, value
