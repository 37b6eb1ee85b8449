"""HTTP with a total deadline and a bounded reply.

It uses httpcore, the layer under httpx, since a call's CPU is mostly spent here.
"""

import contextlib
import importlib
import json
import socket
import ssl
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, Self
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx

from evalgate.deadlines import Deadline
from evalgate.environments.model_calls import Received, Request
from evalgate.errors import TransientFault, TrialFault, UsageError
from evalgate.http_errors import NoReplyInTime, untrusted_certificate
from evalgate.records.trials import MAX_REPLY_BYTES

_FAILURES = (
    *(httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError),
    *(httpcore.ProxyError, httpcore.UnsupportedProtocol, httpx.DecodingError),
)
_CONNECT_SECONDS, _IDLE_SECONDS = 10.0, 5.0
_JSON = json.JSONEncoder(default=str)
_JSON_HEADERS = {"content-type": "application/json", "user-agent": "evalgate"}


class _Line(httpcore.SyncBackend, httpcore.NetworkStream):
    """One connection that another thread can cut.

    It stands between httpcore and the socket, so that a request's head and body go in one write.
    Each system call costs a thread its turn.
    """

    def __init__(self, url: httpx.URL) -> None:
        # It only makes connections, since a pool would rescan them around every request.
        self._pool = httpcore.ConnectionPool(
            _tls(url.scheme == "https"),
            _proxy_for(url),
            keepalive_expiry=_IDLE_SECONDS,
            network_backend=self,
        )
        self._connection: httpcore.ConnectionInterface | None = None
        self._stream: httpcore.NetworkStream | None = None
        self._unsent = b""

    def send(self, request: httpcore.Request) -> httpcore.Response:
        connection, self._connection = self._connection, None
        if not connection or not connection.is_idle() or connection.has_expired():
            self.close()
            connection = self._pool.create_connection(request.url.origin)
        response = connection.handle_request(request)
        self._connection = connection
        return response

    def abort(self) -> None:
        if self._stream:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self.get_extra_info("socket"), socket.SHUT_RDWR)

    def connect_tcp(self, *where: Any, **how: Any) -> Self:
        self._stream, self._unsent = super().connect_tcp(*where, **how), b""
        return self

    def start_tls(self, *context: Any, **how: Any) -> Self:
        assert self._stream
        self._stream = self._stream.start_tls(*context, **how)
        return self

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent += buffer

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        assert self._stream
        unsent, self._unsent = self._unsent, b""
        # A server may refuse a request before it has read it all.
        with contextlib.suppress(httpcore.WriteError):
            self._stream.write(unsent, timeout)
        return self._stream.read(max_bytes, timeout)

    def get_extra_info(self, info: str) -> Any:
        return self._stream and self._stream.get_extra_info(info)

    def close(self) -> None:
        if self._stream:
            self._stream.close()


def decoded(chunks: Iterable[bytes], headers: Mapping[str, str]) -> bytes | None:
    """Return a reply's body, decompressed. It is None if that is over the limit on its size."""
    encoding = headers.get("content-encoding", "").lower()
    if encoding in ("gzip", "deflate"):
        # One byte can expand to about a thousand, so little is decompressed at a time.
        small = (chunk[at : at + 4096] for chunk in chunks for at in range(0, len(chunk), 4096))
        compressed = httpx.Response(200, headers={"content-encoding": encoding}, content=small)
        chunks = compressed.iter_bytes()
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            return None
    return bytes(body)


class Client:
    """Sends requests from any thread, and keeps their connections for the next."""

    def __init__(self, *urls: str) -> None:
        """Raises UsageError if no connection to one of these addresses could be made."""
        self._idle: defaultdict[tuple[str, str], deque[_Line]] = defaultdict(deque)
        try:
            for url, host, _ in map(_parsed, urls):
                self._idle[url.scheme, host].append(_Line(url))
        except (httpx.InvalidURL, ImportError, ValueError, OSError) as error:
            raise UsageError(
                f"Cannot prepare a connection: {error}. Check the target's address, and the "
                "proxy and certificate variables."
            ) from None

    def exchange(
        self,
        request: Request,
        seconds: float,
        read: Callable[[httpcore.Response, Mapping[str, str]], bytes] | None = None,
    ) -> Received:
        """Raises a CallFault if no whole reply came. `read` replaces the reading of its body."""
        url, host, _ = _parsed(request.url)
        idle = self._idle[url.scheme, host]
        try:
            line = idle.pop()
        except IndexError:
            line = _Line(url)
        deadline, response = Deadline(seconds, line.abort), None
        try:
            with deadline, contextlib.closing(line.send(_framed(request, seconds))) as response:
                headers = [(n.decode().lower(), v.decode("latin-1")) for n, v in response.headers]
                named = dict(headers)
                content = read(response, named) if read else decoded(response.iter_stream(), named)
        except (httpcore.ConnectError, httpcore.ConnectTimeout) as error:
            message = f"No reply from {host}: {_cause_of(error)}."
            fault = untrusted_certificate(message) or TransientFault(message, unreachable=True)
            raise fault from None
        except _FAILURES as error:
            if not deadline.expired:
                what = f"The reply from {host} was cut off" if response else f"No reply from {host}"
                raise TransientFault(f"{what}: {_cause_of(error)}.") from None
        finally:
            idle.append(line)
        if deadline.expired or not response:
            raise NoReplyInTime(f"No whole reply from {host} within the trial's `timeout`.")
        if content is None:
            limit = MAX_REPLY_BYTES >> 20
            raise TrialFault(f"The reply from {host} is over the limit of {limit} MB.")
        cookies = tuple(value for name, value in headers if name == "set-cookie")
        return Received(host, response.status, named, content, cookies)

    def close(self) -> None:
        for lines in self._idle.values():
            while lines:
                lines.pop().close()


class JsonEndpoint(Client):
    """One address that is posted JSON."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        super().__init__(url)
        parsed, self.origin, _ = _parsed(url)
        self._url, self._headers = str(parsed), headers

    def request(self, payload: object) -> Request:
        return json_request("POST", self._url, self._headers, payload)

    def send(self, payload: object, seconds: float) -> Any:
        """Return the reply's JSON. Raises a CallFault for anything else."""
        return self.exchange(self.request(payload), seconds).json()


def json_request(method: str, url: str, headers: Mapping[str, str], payload: object) -> Request:
    sent = {**_JSON_HEADERS, **headers}
    return Request(method, url, (*sent.items(),), _JSON.encode(payload).encode())


def with_cookies(
    url: str, headers: dict[str, str], given: Sequence[tuple[str, str]]
) -> dict[str, str]:
    """Add the cookies that each address has `given`. They win over those in `headers` by name."""
    if not given:
        return headers
    # A service under test often runs without TLS, and marks its cookies `Secure` anyway.
    jar = httpx.Cookies(CookieJar(DefaultCookiePolicy(secure_protocols=("https", "http"))))
    for address, cookie in given:
        response = httpx.Response(200, request=httpx.Request("POST", address))
        response.headers = httpx.Headers({"set-cookie": cookie}, encoding="latin-1")
        jar.extract_cookies(response)
    request = httpx.Request("POST", url)
    # Latin-1 takes any byte there and back, so a cookie returns just as it came.
    request.headers.encoding = "latin-1"
    jar.set_cookie_header(request)
    pairs = f"{headers.get('cookie', '')};{request.headers.get('cookie', '')}".split(";")
    by_name = {pair.partition("=")[0]: pair for pair in map(str.strip, pairs) if pair}
    return headers | {"cookie": "; ".join(by_name.values())} if by_name else headers


@lru_cache(maxsize=64)
def _parsed(address: str) -> tuple[httpx.URL, str, httpcore.URL]:
    """Return the address as httpx reads it, its host and port, and what httpcore takes for it."""
    url = httpx.URL(address)
    raw = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
    return url, url.netloc.decode(), raw


def _framed(request: Request, seconds: float) -> httpcore.Request:
    _, host, target = _parsed(request.url)
    needed = {"host": host} | ({"content-length": str(len(request.body))} if request.body else {})
    for name, _ in request.headers:
        needed.pop(name.lower(), None)
    timeout = {"timeout": {"connect": min(seconds, _CONNECT_SECONDS)}}
    framed = httpcore.Request(request.method, target, content=request.body, extensions=timeout)
    # The constructor's check of each header's type would take a twentieth of a call's CPU.
    sent = (*needed.items(), *request.headers)
    framed.headers = [(name.encode(), value.encode("latin-1")) for name, value in sent]
    return framed


def _cause_of(error: Exception) -> str:
    return str(error).rstrip(".") or "it hung up"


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


def _proxy_for(url: httpx.URL) -> httpcore.Proxy | None:
    if url.host in ("localhost", "::1") or url.host.startswith("127."):
        return None
    proxies = getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or proxy_bypass(url.netloc.decode()):
        return None
    proxy = httpx.Proxy(address if "://" in address else f"http://{address}")
    if proxy.url.scheme.startswith("socks"):
        # httpcore would find it missing only at the first call.
        importlib.import_module("socksio")
    return httpcore.Proxy(str(proxy.url), proxy.raw_auth)
