"""What an HTTP error means: try again, give up this trial, or stop the run."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from evalgate.errors import CallFault, FatalFault, TransientFault, TrialFault
from evalgate.redaction import excerpt
from evalgate.templates import as_text

_SPENT_QUOTA = {
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
    "billing_error",
    "budget_exceeded",
}
# Anthropic and LiteLLM also report these as a plain 400.
_SPENT_QUOTA_WORDS = re.compile("usage limit|spend limit|credit balance|budget has been exc", re.I)
_FILTERED = {"content_filter", "content_policy_violation", "bio_policy"}
_RETIRED_MODEL = {"model_not_found", "model_decommissioned", "deploymentnotfound"}
_BAD_PARAMETER = {"unsupported_value", "unsupported_parameter", "unknown_parameter"}
_BAD_PARAMETER_WORDS = re.compile("unsupported parameter|unrecognized request argument", re.I)
_NO_ACCESS = {
    401: "Check the key.",
    402: "Add credit with the provider.",
    403: "Check what the key may use.",
    407: "Check the proxy's credentials.",
}
_NO_SUCH_PLACE = {404: "Check the address and the model's name.", 405: "Check the address."}
_STATUS_OF_KIND = {
    "authentication_error": 401,
    "invalid_api_key": 401,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "validationexception": 400,
}


class InternalError(TransientFault):
    """A plain 500. From an application, it may be the application's own crash."""


class NoReplyInTime(TrialFault):
    """The server took the request, and had not finished its reply when time was up."""


class BadRequest(TrialFault):
    """The server is up, and refuses this request."""

    # The one that the server blames, if it says.
    parameter = ""


class ContentFiltered(BadRequest):
    """A content filter stopped this request. From a target, that is a refusal."""


class RejectedParameter(FatalFault):
    """The server refuses a parameter that every request carries."""


class _WrongAddress(FatalFault):
    """The server has nothing at this address, or redirects it."""


class ErrorReply:
    """An error in any provider's shape. Its `body` is the parsed JSON or the text."""

    def __init__(self, status: int, headers: Mapping[str, str], body: Any) -> None:
        # Gemini puts its error in an array.
        body = body[0] if isinstance(body, list) and body else body
        error = (body.get("error") or body) if isinstance(body, dict) else body
        self.fields = fields = error if isinstance(error, dict) else {}
        self.said = " ".join(excerpt(as_text(fields.get("message") or error), 300).split())
        given = fields.get("details")
        details = [
            d for d in (given if isinstance(given, list) else [given]) if isinstance(d, dict)
        ]
        codes = [fields.get("type"), fields.get("code"), *(d.get("error_code") for d in details)]
        self.kinds = {str(code).lower() for code in codes}
        self.status = _status_meant(status, str(fields.get("code")), self.kinds)
        self.retry_after = _retry_after(details, headers)
        self._should_retry = headers.get("x-should-retry")
        # OpenRouter's moderation is a 403, told from a bad key only by its metadata.
        metadata = fields.get("metadata")
        flagged = isinstance(metadata, dict) and metadata.keys() & {"flagged_input", "reasons"}
        self.is_filtered = bool(flagged or self.kinds & _FILTERED)

    def outage(self, message: str) -> CallFault | None:
        """Return the fault if it lies with the service or the account, and not with the request."""
        status, kinds, said = self.status, self.kinds, self.said
        if self.is_filtered:
            return None
        if kinds & _SPENT_QUOTA or (status == 400 and _SPENT_QUOTA_WORDS.search(said)):
            return FatalFault(f"{message} The quota is spent; raise it with the provider.")
        if kinds & _RETIRED_MODEL or (status in (404, 410) and "model" in said.lower()):
            return FatalFault(f"{message} Check the model's name, and that it is still served.")
        if status == 429 and _can_never_fit(said):
            return TrialFault(message, status=status)
        # OpenRouter's 402 names a wait when the credit is only held by calls under way.
        limited = status == 429 or (status == 402 and self.retry_after is not None)
        passing = limited or status in (408, 409) or status >= 500
        if self._should_retry == "true" or (passing and self._should_retry != "false"):
            return TransientFault(message, retry_after=self.retry_after, rate_limited=limited)
        if status in _NO_ACCESS:
            return FatalFault(f"{message} {_NO_ACCESS[status]}")
        return TrialFault(message, status=status) if passing else None


def fault_of(status: int, headers: Mapping[str, str], body: Any, origin: str) -> CallFault:
    """Say what an error reply means. With a status of 200, it is an error inside a success."""
    error = ErrorReply(status, headers, body)
    heading = f"An error from {origin}" if status == 200 else f"HTTP {status} from {origin}"
    message = heading + (f": {error.said.rstrip('.')}." if error.said else ".")
    if error.is_filtered:
        return ContentFiltered(message, status=error.status)
    if outage := error.outage(message):
        is_plain = status == 500 and isinstance(outage, TransientFault) and not outage.rate_limited
        return InternalError(message, retry_after=error.retry_after) if is_plain else outage
    if error.status in _NO_SUCH_PLACE:
        return _WrongAddress(f"{message} {_NO_SUCH_PLACE[error.status]}")
    if error.status < 400:
        return _WrongAddress(f"{message} Redirects are not followed; configure the final address.")
    if error.kinds & _BAD_PARAMETER or _BAD_PARAMETER_WORDS.search(error.said):
        return RejectedParameter(f"{message} Change the target's `params`.")
    refusal = BadRequest(message, status=error.status)
    refusal.parameter = str(error.fields.get("param") or "")
    return refusal


def is_outage(fault: CallFault) -> bool:
    """Whether a fault lies with the service or the account, and not with the request."""
    answered = isinstance(fault, TrialFault) and fault.status == 200
    return not (answered or isinstance(fault, BadRequest | RejectedParameter | _WrongAddress))


def untrusted_certificate(message: str) -> FatalFault | None:
    """Return a fault if this message shows that a connection failed for its certificate."""
    if "CERTIFICATE_VERIFY_FAILED" not in message:
        return None
    return FatalFault(
        f"{message} The server's certificate is not trusted. If a private authority signed it, "
        "add that authority to the system's store, or name its PEM file in SSL_CERT_FILE."
    )


def _status_meant(status: int, code: str, kinds: set[str]) -> int:
    """Return the status that an error stands for. AWS throttles with a 400."""
    if any("throttl" in kind or kind == "toomanyrequestsexception" for kind in kinds):
        return 429
    if not 200 <= status < 300:
        return status
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return next((meant for kind, meant in _STATUS_OF_KIND.items() if kind in kinds), 500)


def _can_never_fit(said: str) -> bool:
    """OpenAI also says "too large" of a request that fits once the minute is over."""
    sizes = re.search(r"Limit (\d+), Requested (\d+)", said)
    return "request too large" in said.lower() and not (sizes and int(sizes[2]) <= int(sizes[1]))


def _retry_after(details: list[dict[str, Any]], headers: Mapping[str, str]) -> float | None:
    for detail in details:
        if delay := re.fullmatch(r"(\d+(?:\.\d+)?)s", str(detail.get("retryDelay"))):
            return float(delay[1])
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    if "retry-after" not in headers:
        return None
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(headers["retry-after"])
    return max(0.0, mktime_tz(date) - time.time()) if date else None
