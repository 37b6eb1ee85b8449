"""The proxy's server. It listens on loopback, and serves only the addresses that it gave out."""

import contextlib
import json
import secrets
import socket
import socketserver
import threading
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import h11

from evalgate.system.model_calls import Request

_PIECE = 65_536


class ClientGone(Exception):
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
            raise ClientGone from None


Serve = Callable[[Request, Connection], None]


class _Connection(socketserver.BaseRequestHandler):
    server: "Relay"

    def handle(self) -> None:
        with contextlib.suppress(ClientGone, OSError, h11.ProtocolError):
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


def the_relay() -> Relay:
    """One for the process, as a service may serve several suites."""
    with _starting:
        return _started()
