"""The proxy: each process gets addresses of its own, and its calls are passed on from there."""

import contextlib
import json
import re
import secrets
import socket
import socketserver
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import h11
import httpcore
import httpx

from evalgate.calls.addresses import destinations, past_other_proxies
from evalgate.calls.answers import StoredAnswer
from evalgate.calls.credentials import PROVIDERS
from evalgate.calls.path import Call, LaunchCalls, NotSent, SuiteCalls
from evalgate.calls.prices import Pricing
from evalgate.calls.requests import Kind, kind_of, stream_fields
from evalgate.calls.transport import (
    FAILURES,
    NOT_CONNECTED,
    Line,
    cause_of,
    decoded,
    headers_of,
    line_to,
    not_connected,
    proxy_for,
)
from evalgate.calls.wire import ProviderReply, read_reply
from evalgate.deadlines import Deadline
from evalgate.environments.model_calls import Received, Request, Route, Router
from evalgate.errors import CallFault, FatalFault, TransientFault
from evalgate.records.trials import MAX_REPLY_BYTES, Usage

_PIECE = 65_536
# These are about one connection, and so end at the proxy.
_OF_THE_CONNECTION = {
    *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    *(b"host", b"expect", b"proxy-authorization", b"proxy-connection"),
}
# Tokens cannot be counted in a reply that is compressed in any other way.
_READABLE = (b"gzip", b"deflate", b"identity")
_USAGE_EVENT = re.compile(rb'^data: (?=.*"choices": ?\[\]).*"usage": ?\{.*\n\n', re.M)

_idle: defaultdict[tuple[str, bytes], deque[Line]] = defaultdict(deque)


class _ClientGone(Exception):
    """The application closed its connection."""


class Connection:
    """One connection from an application."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket = connection
        self._http = h11.Connection(h11.SERVER)

    def begin_reply(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self._send(h11.Response(status_code=status, headers=[*headers]))

    def write(self, piece: bytes) -> None:
        # An empty chunk would end the reply.
        if piece:
            self._send(h11.Data(data=piece))

    def end_reply(self) -> None:
        self._send(h11.EndOfMessage())

    def reply(self, status: int, headers: dict[str, str], body: bytes) -> None:
        fields = headers | {"content-length": str(len(body))}
        self.begin_reply(status, ((name.encode(), text.encode()) for name, text in fields.items()))
        self.write(body)
        self.end_reply()

    def refuse(self, status: int, why: str) -> None:
        """In the shape that both providers' clients read. Only a 5xx is worth their retrying."""
        error = {"type": "error", "error": {"type": "evalgate_proxy", "message": why}}
        self.reply(status, {"content-type": "application/json"}, json.dumps(error).encode())

    def next_request(self) -> Request | None:
        """Its `url` is the path as it came. None once the connection is of no more use."""
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        if self._http.our_state is not h11.IDLE:
            return None
        if not isinstance(head := self._next_event(), h11.Request):
            return None
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := self._next_event(), h11.Data):
            body += event.data
        headers = tuple((n.decode(), v.decode("latin-1")) for n, v in head.headers.raw_items())
        return Request(head.method.decode(), head.target.decode(), headers, bytes(body))

    def _next_event(self) -> Any:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self._socket.recv(_PIECE))
        return event

    def _send(self, event: Any) -> None:
        try:
            self._socket.sendall(self._http.send(event) or b"")
        except OSError:
            raise _ClientGone from None


Serve = Callable[[Request, Connection], None]


class _Connection(socketserver.BaseRequestHandler):
    server: "Relay"

    def handle(self) -> None:
        with contextlib.suppress(_ClientGone, OSError, h11.ProtocolError):
            client = Connection(self.request)
            while request := client.next_request():
                self.server.dispatch(request, client)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        # By the first step of the path, which only the process that was given it knows.
        self._servers: dict[str, tuple[str, Serve]] = {}
        threading.Thread(target=self.serve_forever, name="proxy", daemon=True).start()

    def add(self, origin: str, serve: Serve) -> str:
        """A new address that stands for `origin`, which is a scheme, a host and a port."""
        token = secrets.token_hex(16)
        self._servers[token] = origin, serve
        return f"http://127.0.0.1:{self.server_address[1]}/{token}"

    def remove(self, address: str) -> None:
        self._servers.pop(address.rpartition("/")[2], None)

    def dispatch(self, request: Request, client: Connection) -> None:
        path, mark, query = request.url.partition("?")
        token, _, rest = path.removeprefix("/").partition("/")
        if known := self._servers.get(token):
            origin, serve = known
            serve(request._replace(url=f"{origin}/{rest}{mark}{query}"), client)
        else:
            client.refuse(400, "Use the whole address that evalgate set, with its path.")


_starting = threading.Lock()
_started = cache(Relay)


def _the_relay() -> Relay:
    """One for the process, as a service may serve several suites."""
    with _starting:
        return _started()


class ProxiedRoute(Route):
    """One process's addresses at the proxy, by which its calls are matched with its trials."""

    def __init__(self, suite: SuiteCalls, variables: Mapping[str, str], folder: Path) -> None:
        self._suite = suite
        self._serving: list[LaunchCalls] = []
        self._shared = False
        # Since it last began to serve, which for a runner's launch is all of them.
        self._calls: list[Call] = []
        self._addresses: list[str] = []
        changed = past_other_proxies(variables)
        relayed, left_alone = destinations(suite.settings.proxy, variables, folder)
        suite.coverage.left_alone |= left_alone
        for name, url in relayed.items():
            address = _the_relay().add(f"{url.scheme}://{url.netloc}", self._serve)
            self._addresses.append(address)
            changed[name] = address + url._replace(scheme="", netloc="").geturl()
        super().__init__({**variables, **changed})

    @contextlib.contextmanager
    def serving(self, router: Router, *, shared: bool = False) -> Iterator[None]:
        launch = _launch_of(router)
        self._shared, self._calls = shared, []
        self._serving.append(launch)
        try:
            yield
        finally:
            self._serving.remove(launch)

    def hand_over(self, router: Router) -> bool:
        launch = _launch_of(router)
        if launch.replays is None and any(call.reused for call in self._calls):
            return False
        launch.calls += self._calls
        return True

    def close(self) -> None:
        for address in self._addresses:
            _the_relay().remove(address)

    def _serve(self, request: Request, client: Connection) -> None:
        suite, launches = self._suite, [*self._serving]
        request = _as_without_the_proxy(request)
        service = launches[0].service if launches and not self._shared else "target"
        call, kind = Call(service, relayed=True, shared=self._shared), kind_of(request)
        exchange = _Exchange(suite, call, request, client, kind)
        if kind in (Kind.FREE, Kind.UNKNOWN):
            if kind is Kind.UNKNOWN:
                suite.coverage.passed_by.add(exchange.path)
            with contextlib.suppress(CallFault):
                suite.outdates(request, exchange.send(), launches)
            return
        self._calls.append(call)
        suite.relay_begins(call)
        try:
            storable = kind is Kind.TEXT
            got = suite.ask(
                call, request, exchange.send, exchange.read, launches, storable=storable
            )
            if isinstance(got, StoredAnswer):
                client.reply(200, {"content-type": got.content_type}, exchange.as_asked(got.body))
        except (NotSent, FatalFault) as refusal:
            if not exchange.began:
                client.refuse(400, str(refusal))
        except CallFault:
            # The client has been told, and the call has the fault.
            pass
        finally:
            suite.relay_ends(call)


class _Exchange:
    """Passes one request on to where it was going, and the reply back as it arrives."""

    def __init__(
        self, suite: SuiteCalls, call: Call, request: Request, client: Connection, kind: Kind
    ) -> None:
        self._suite, self._call, self._request, self._client = suite, call, request, client
        self._kind = kind
        self.began = False
        url = urlsplit(request.url)
        self.path = url.path
        self._provider = next(
            (name for name, own in PROVIDERS.items() if urlsplit(own)[:2] == url[:2]), None
        )
        self._stream = stream_fields(request) if kind is Kind.TEXT else None
        # Clients ask OpenAI for a stream's usage only when they can see that the address is its
        # own. So the proxy asks, and keeps the extra event from a client that did not.
        self._asks_for_usage = bool(
            self._stream
            and "stream_options" not in self._stream
            and self._provider == "openai"
            and self.path.endswith("/chat/completions")
        )
        # Why the reply could not be read, though nothing is wrong with it.
        self._unread: str | None = None

    def send(self) -> Received:
        """Raises a CallFault, once the client has been told, if no whole reply came."""
        request, seconds = self._outgoing(), self._suite.settings.timeout
        url = httpx.URL(request.url)
        lines, origin = _idle[url.scheme, url.netloc], url.netloc.decode()
        try:
            line = lines.pop()
        except IndexError:
            line = line_to(url, proxy_for(url))
        headers = _passed_on((n.encode(), v.encode("latin-1")) for n, v in request.headers)
        self.began, response = True, None
        try:
            with (
                Deadline(seconds, line.abort),
                line.send(request.method, url, headers, request.body, seconds) as response,
            ):
                raw = self._pass_back(response)
        except FAILURES as error:
            fault = _fault(error, origin)
            # A reply that has begun is left unfinished, which ends the client's connection too.
            if response is None:
                with contextlib.suppress(_ClientGone):
                    self._client.refuse(502, str(fault))
            raise fault from None
        finally:
            lines.append(line)
        named = headers_of(response)
        return Received(origin, response.status, named, self._plain(raw, named))

    def read(self, received: Received) -> ProviderReply:
        # The target's `price` is for tokens of text.
        price = self._suite.settings.target.price if self._kind is Kind.TEXT else None
        pricing = Pricing(price, provider=self._provider)
        said = read_reply(received, self.path, pricing, streamed=bool(self._stream))
        if self._call.dropped and said.fault and received.succeeded:
            self._unread = self._unread or "the application stopped reading the stream"
        if self._unread or (self._kind is Kind.MEDIA and received.succeeded and said.fault):
            said = ProviderReply(Usage())
        if self.began and said.usage and (why := self._why_unknown(said.usage)):
            self._suite.coverage.without_usage[why] += 1
        return said

    def as_asked(self, events: bytes) -> bytes:
        return _USAGE_EVENT.sub(b"", events) if self._asks_for_usage else events

    def _outgoing(self) -> Request:
        if not (self._stream and self._asks_for_usage):
            return self._request
        body = json.dumps(self._stream | {"stream_options": {"include_usage": True}}).encode()
        replaced = ("content-length", "accept-encoding")
        kept = [header for header in self._request.headers if header[0].lower() not in replaced]
        return self._request._replace(headers=(*kept, ("accept-encoding", "identity")), body=body)

    def _pass_back(self, response: httpcore.Response) -> bytes:
        """What came, up to just past the limit on a reply's size."""
        raw, unsent = bytearray(), b""
        edited = self._asks_for_usage and response.status == 200
        headers = [
            h for h in response.headers if not (edited and h[0].lower() == b"content-length")
        ]
        self._tell(partial(self._client.begin_reply, response.status, _passed_on(headers)))
        for piece in response.iter_stream():
            if len(raw) <= MAX_REPLY_BYTES:
                raw += piece
            if edited and len(raw) <= MAX_REPLY_BYTES:
                events, end, unsent = (unsent + piece).rpartition(b"\n\n")
                self._tell(partial(self._client.write, self.as_asked(events + end)))
            else:
                self._tell(partial(self._client.write, unsent + piece))
                unsent = b""
            # The rest of a dropped stream is worth paying for only if it can be stored.
            if self._call.dropped and (
                len(raw) > MAX_REPLY_BYTES or not self._suite.settings.reuse
            ):
                break
        self._tell(partial(self._client.write, unsent))
        self._tell(self._client.end_reply)
        return bytes(raw)

    def _tell(self, send: Callable[[], None]) -> None:
        try:
            if not self._call.dropped:
                send()
        except _ClientGone:
            self._call.dropped = True

    def _plain(self, raw: bytes, headers: Mapping[str, str]) -> bytes:
        plain = bytearray()
        try:
            for piece in decoded([raw], headers):
                plain += piece
                if max(len(raw), len(plain)) > MAX_REPLY_BYTES:
                    self._unread = f"a reply over {MAX_REPLY_BYTES >> 20} MB is not read or stored"
                    return b""
        except httpx.DecodingError:
            self._unread = "the reply could not be decompressed"
        return bytes(plain)

    def _why_unknown(self, usage: Usage) -> str | None:
        if self._kind is Kind.MEDIA and usage.cost is None:
            return f"a `price` does not apply to {self.path}"
        if usage.input_tokens is not None or usage.cost is not None:
            return None
        if self._stream and self.path.endswith("/chat/completions") and not self._unread:
            return 'a stream gives its tokens only with `stream_options={"include_usage": true}`'
        return self._unread or f"the replies to {self.path} give no tokens"


def _launch_of(router: Router) -> LaunchCalls:
    assert isinstance(router, LaunchCalls)
    return router


def _as_without_the_proxy(request: Request) -> Request:
    """The Vercel AI SDK adds `/v1` to Anthropic's address only when it can see that it is that."""
    own = PROVIDERS["anthropic"]
    rest = request.url.removeprefix(own)
    if rest != request.url and rest.startswith("/") and not rest.startswith(("/v1/", "/api/")):
        return request._replace(url=f"{own}/v1{rest}")
    return request


def _passed_on(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [
        (name, _readable(value) if name.lower() == b"accept-encoding" else value)
        for name, value in headers
        if name.lower() not in _OF_THE_CONNECTION
    ]


def _readable(encodings: bytes) -> bytes:
    kept = [each for each in encodings.split(b",") if each.strip().startswith(_READABLE)]
    return b",".join(kept).strip() or b"identity"


def _fault(error: Exception, origin: str) -> CallFault:
    if isinstance(error, NOT_CONNECTED):
        return not_connected(error, origin)
    return TransientFault(f"No whole reply from {origin}: {cause_of(error)}.")
