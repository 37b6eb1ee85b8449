"""Finds the calls to a service that failed behind an exception, whichever client made them.

It only describes them. `fault_behind` in `environments/workers.py` decides what they mean.
"""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator
from typing import Any

# Class names, since the clients themselves may not be installed.
_NOT_CONNECTED = {"APIConnectionError", "ConnectError", "ConnectionError", "URLError", "gaierror"}
_BROKEN_OFF = {
    *("APITimeoutError", "Timeout", "TransportError", "ProtocolError", "HTTPClientError"),
    *("ClientConnectionError", "ClientPayloadError", "ChunkedEncodingError", "IncompleteRead"),
}
_NETWORK_MODULES = {
    *("socket", "ssl", "http", "urllib", "urllib3"),
    *("aiohttp", "httpcore", "httpcore2", "httpx", "httpx2", "grpc", "websockets"),
}
# An application does not choose these for a fault of its own.
_GATEWAY_STATUSES = (429, 502, 503, 504, 529)
_REPLY_ATTRIBUTES = ("status_code", "response", "request_info", "headers")
_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_MOST_EXCEPTIONS = 100


def failed_calls(raised: BaseException) -> list[dict[str, Any]]:
    """Outermost first. Each has the exception's `text`, and a `reply` or a `connection`."""
    found = []
    for error in _chain(raised):
        # Another library's properties may raise, which must not hide the first exception.
        with contextlib.suppress(Exception):
            if failure := _reply_in(error) or _connection_in(error):
                found.append({"text": f"{type(error).__name__}: {error}"[:2000], **failure})
    return found


def _chain(raised: BaseException) -> Iterator[BaseException]:
    """It, its causes, what was being handled when it was raised, and the members of groups."""
    seen = [raised]
    for error in seen:
        yield error
        members = getattr(error, "exceptions", ()) if "BaseExceptionGroup" in _kinds(error) else ()
        for linked in (error.__cause__, error.__context__, *members):
            is_new = not any(linked is each for each in seen)
            if linked is not None and is_new and len(seen) < _MOST_EXCEPTIONS:
                seen.append(linked)


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _reply_in(error: BaseException) -> dict[str, Any] | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "Error" in response:
        # botocore. An error in a stream has no status.
        about = response.get("ResponseMetadata", {})
        body: Any = {key.lower(): value for key, value in response["Error"].items()}
        status, headers = about.get("HTTPStatusCode", 200), about.get("HTTPHeaders")
    else:
        body = getattr(error, "body", None) or getattr(error, "details", None)
        status = _status_of(error)
        headers = getattr(response, "headers", None) or getattr(error, "headers", None)
        if status is None and body and "APIError" in _kinds(error):
            # The SDKs' error for an error event in a stream.
            status = 200
        if status is None:
            return None
        if not body or not isinstance(body, (dict, list, str)):
            body = str(error)
    kept = {name: headers[name] for name in _HEADERS if headers and name in headers}
    return {"reply": {"status": status, "headers": kept, "body": body}}


def _status_of(error: BaseException) -> int | None:
    places = [getattr(error, name, None) for name in ("status_code", "status", "code")]
    places.append(getattr(getattr(error, "response", None), "status_code", None))
    status = next((int(at) for at in places if isinstance(at, int) and 400 <= at < 600), None)
    # A web framework's HTTPException is a reply that the application gives, not one that it got.
    received = any(hasattr(error, name) for name in _REPLY_ATTRIBUTES)
    received = received and "HTTPException" not in _kinds(error)
    return status if received or status in _GATEWAY_STATUSES else None


def _connection_in(error: BaseException) -> dict[str, Any] | None:
    kinds = _kinds(error)
    if kinds & _BROKEN_OFF and not kinds & {"ConnectError", "ClientConnectorError"}:
        return {"connection": "broken off"}
    if kinds & (_NOT_CONNECTED | _BROKEN_OFF):
        return {"connection": "not made"}
    if kinds & {"TimeoutError", "timeout"} and _was_on_the_network(error):
        return {"connection": "broken off"}
    return None


def _was_on_the_network(timeout: BaseException) -> bool:
    """A plain TimeoutError may as well be about the application's own slow code."""
    return any(
        frame.f_globals.get("__name__", "").partition(".")[0] in _NETWORK_MODULES
        for error in _chain(timeout)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )
