"""HTTP with a total deadline and a bounded reply.

It uses httpcore, the layer under httpx, since a call's CPU is mostly spent here.
"""

import contextlib
import importlib
import json
import socket
import ssl
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx

from evalgate.deadlines import Deadline
from evalgate.environments.model_calls import Received, Request
from evalgate.errors import CallFault, TransientFault, TrialFault, UsageError
from evalgate.http_errors import NoReplyInTime, untrusted_certificate
from evalgate.records.trials import MAX_REPLY_BYTES

NOT_CONNECTED = (httpcore.ConnectError, httpcore.ConnectTimeout)
FAILURES = (
    *(httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError),
    *(httpcore.ProxyError, httpcore.UnsupportedProtocol, httpx.DecodingError),
)
_CONNECT_SECONDS, _IDLE_SECONDS = 10.0, 5.0
_JSON = json.JSONEncoder(default=str)
_HEADERS = {"content-type": "application/json", "user-agent": "evalgate"}


class Line(httpcore.SyncBackend):
    """One connection that another thread can cut."""

    def __init__(self, tls: ssl.SSLContext, proxy: str | None) -> None:
        # It only makes connections, since a pool would rescan them around every request.
        self._pool = httpcore.ConnectionPool(
            tls,
            _proxy_at(proxy) if proxy else None,
            keepalive_expiry=_IDLE_SECONDS,
            network_backend=self,
        )
        self._connection: httpcore.ConnectionInterface | None = None
        self._socket: socket.socket | None = None

    def send(
        self,
        method: str,
        url: httpx.URL,
        headers: list[tuple[bytes, bytes]],
        body: bytes,
        seconds: float,
    ) -> contextlib.closing[httpcore.Response]:
        """Raises one of FAILURES, as does reading the reply."""
        named = {name.lower() for name, _ in headers}
        needed = [(b"host", url.netloc), (b"content-length", b"%d" % len(body))]
        request = httpcore.Request(
            method,
            httpcore.URL(
                scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
            ),
            headers=[*(h for h in needed[: 1 + bool(body)] if h[0] not in named), *headers],
            content=body,
            extensions={"timeout": {"connect": min(seconds, _CONNECT_SECONDS)}},
        )
        connection = self._connection
        if not connection or not connection.is_idle() or connection.has_expired():
            self.close()
            connection = self._connection = self._pool.create_connection(request.url.origin)
        try:
            return contextlib.closing(connection.handle_request(request))
        except BaseException:
            self.close()
            raise

    def abort(self) -> None:
        if self._socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def connect_tcp(self, *where: Any, **how: Any) -> httpcore.NetworkStream:
        return self._opened(super().connect_tcp(*where, **how))

    def _opened(self, stream: httpcore.NetworkStream) -> httpcore.NetworkStream:
        self._socket = stream.get_extra_info("socket")
        return _Buffered(stream, self._opened)


class _Buffered(httpcore.NetworkStream):
    """Sends a request's head and body in one write. Each system call costs a thread its turn."""

    def __init__(
        self,
        stream: httpcore.NetworkStream,
        opened: Callable[[httpcore.NetworkStream], httpcore.NetworkStream],
    ) -> None:
        self._stream, self._opened, self._unsent = stream, opened, b""

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent += buffer

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        unsent, self._unsent = self._unsent, b""
        # A server may refuse a request before it has read it all.
        with contextlib.suppress(httpcore.WriteError):
            self._stream.write(unsent, timeout)
        return self._stream.read(max_bytes, timeout)

    def start_tls(self, *context: Any, **how: Any) -> httpcore.NetworkStream:
        return self._opened(self._stream.start_tls(*context, **how))

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)

    def close(self) -> None:
        self._stream.close()


def headers_of(response: httpcore.Response) -> dict[str, str]:
    return {name.decode().lower(): value.decode("latin-1") for name, value in response.headers}


def decoded(chunks: Iterable[bytes], headers: Mapping[str, str]) -> Iterable[bytes]:
    """The reply in pieces of at most a few megabytes, however well it was compressed."""
    encoding = headers.get("content-encoding", "").lower()
    if encoding not in ("gzip", "deflate"):
        return chunks
    # One byte can expand to about a thousand.
    small = (chunk[at : at + 4096] for chunk in chunks for at in range(0, len(chunk), 4096))
    return httpx.Response(200, headers={"content-encoding": encoding}, content=small).iter_bytes()


def _proxy_at(address: str) -> httpcore.Proxy:
    proxy = httpx.Proxy(address)
    if proxy.url.scheme.startswith("socks"):
        # httpcore would find it missing only at the first call.
        importlib.import_module("socksio")
    return httpcore.Proxy(str(proxy.url), proxy.raw_auth)


@cache
def trusted_certificates() -> ssl.SSLContext:
    """httpx's public authorities, and the system's store, where a company puts its own."""
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context


@cache
def _tls(secure: bool) -> ssl.SSLContext:
    # Loading certificates is slow, so it is done once, and only for https.
    return trusted_certificates() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def line_to(url: httpx.URL, proxy: str | None) -> Line:
    return Line(_tls(url.scheme == "https"), proxy)


class JsonEndpoint:
    def __init__(self, url: str, headers: Mapping[str, str], method: str = "POST") -> None:
        self._method = method
        self._headers = httpx.Headers({**_HEADERS, **headers})
        try:
            self._url = httpx.URL(url)
            self._proxy = proxy_for(self._url)
            self._idle = deque([line_to(self._url, self._proxy)])
        except (httpx.InvalidURL, ImportError, ValueError, OSError) as error:
            raise UsageError(
                f"Cannot prepare a connection: {error}. Check the target's address, and the "
                "proxy and certificate variables."
            ) from None
        self.origin = self._url.netloc.decode()
        self._head = method, str(self._url), (*self._headers.items(),)

    def send(self, payload: object, seconds: float) -> Any:
        """The reply's JSON. Raises a CallFault for anything else."""
        return self.exchange(payload, seconds).json()

    def request(self, payload: object) -> Request:
        """As `exchange` would send it. Its body can stand for the payload there."""
        return Request(*self._head, _encoded(payload))

    def exchange(
        self,
        payload: object,
        seconds: float,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Received:
        """`url` is another address on the same server, and `headers` add to the endpoint's."""
        try:
            line = self._idle.pop()
        except IndexError:
            line = line_to(self._url, self._proxy)
        address = httpx.URL(url) if url else self._url
        sent = httpx.Headers({**self._headers, **headers}) if headers else self._headers
        deadline = Deadline(seconds, line.abort)
        try:
            with (
                deadline,
                line.send(self._method, address, sent.raw, _encoded(payload), seconds) as response,
            ):
                named = headers_of(response)
                content = self._read(decoded(response.iter_stream(), named))
        except NOT_CONNECTED as error:
            raise not_connected(error, self.origin) from None
        except FAILURES as error:
            if not deadline.expired:
                raise TransientFault(f"No reply from {self.origin}: {cause_of(error)}.") from None
        except TransientFault:
            if not deadline.expired:
                raise
        finally:
            self._idle.append(line)
        if deadline.expired:
            raise NoReplyInTime(f"No whole reply from {self.origin} within the trial's `timeout`.")
        cookies = (v.decode("latin-1") for k, v in response.headers if k.lower() == b"set-cookie")
        return Received(self.origin, response.status, named, content, (*cookies,))

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _read(self, chunks: Iterable[bytes]) -> bytes:
        received = bytearray()
        try:
            for chunk in chunks:
                received += chunk
                if len(received) > MAX_REPLY_BYTES:
                    limit = f"the limit of {MAX_REPLY_BYTES >> 20} MB"
                    raise TrialFault(f"The reply from {self.origin} is over {limit}.")
        except FAILURES as error:
            raise TransientFault(
                f"The reply from {self.origin} was cut off: {cause_of(error)}."
            ) from None
        return bytes(received)


def not_connected(error: Exception, origin: str) -> CallFault:
    message = f"No reply from {origin}: {cause_of(error)}."
    return untrusted_certificate(message) or TransientFault(message, unreachable=True)


def _encoded(payload: object) -> bytes:
    return payload if isinstance(payload, bytes) else _JSON.encode(payload).encode()


def cause_of(error: Exception) -> str:
    return str(error).rstrip(".") or "it hung up"


def proxy_for(url: httpx.URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    on_this_machine = url.host in ("localhost", "::1") or url.host.startswith("127.")
    if not proxy or on_this_machine or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
