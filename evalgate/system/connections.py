"""One HTTP connection that another thread can cut.

It uses httpcore, the layer under httpx, since a call's CPU is mostly spent here.
"""

import contextlib
import importlib
import socket
import ssl
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import httpcore
import httpx

NOT_CONNECTED = (httpcore.ConnectError, httpcore.ConnectTimeout)
FAILURES = (
    *(httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError),
    *(httpcore.ProxyError, httpcore.UnsupportedProtocol, httpx.DecodingError),
)
_CONNECT_SECONDS, _IDLE_SECONDS = 10.0, 5.0


class Line(httpcore.SyncBackend):
    """A pool of one: a shared pool rescans every connection for each request."""

    def __init__(self, tls: ssl.SSLContext, proxy: str | None) -> None:
        self._pool = httpcore.ConnectionPool(
            tls,
            _proxy_at(proxy) if proxy else None,
            keepalive_expiry=_IDLE_SECONDS,
            network_backend=self,
        )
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
        return contextlib.closing(self._pool.handle_request(request))

    def abort(self) -> None:
        if self._socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._pool.close()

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
