"""JSON over HTTP, with a total deadline and a bounded reply."""

import json
import ssl
from collections import deque
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx

from evalgate.errors import CallFault, TransientFault, TrialFault, UsageError
from evalgate.records.trials import MAX_REPLY_BYTES
from evalgate.system.connections import FAILURES, NOT_CONNECTED, Line, decoded, headers_of
from evalgate.system.deadlines import Deadline
from evalgate.system.http_errors import NoReplyInTime, untrusted_certificate
from evalgate.system.model_calls import Received, Request

_HEADERS = {"content-type": "application/json", "user-agent": "evalgate"}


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
    return payload if isinstance(payload, bytes) else json.dumps(payload, default=str).encode()


def cause_of(error: Exception) -> str:
    return str(error).rstrip(".") or "it hung up"


def proxy_for(url: httpx.URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    on_this_machine = url.host in ("localhost", "::1") or url.host.startswith("127.")
    if not proxy or on_this_machine or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
