"""Keeps secrets out of everything that is stored or shown."""

import os
import re
from typing import Any

_SECRET_NAME = re.compile(r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD|PAT)(_|$)", re.I)
_NAMES_A_PLACE = re.compile(r"_(FILE|PATH|DIR|URL|NAME|ENV|ID)$|^GIT_CONFIG_", re.I)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s:@]{1,200}:[^/\s@]{1,400}(?=@)")
# Shorter values are placeholders such as "EMPTY"; hiding those would garble ordinary text.
_SHORTEST_NAMED = 6
_SHORTEST_GUESSED = 8
HIDDEN = "[redacted]"

_secrets: list[str] = []


def hide(secret: str) -> None:
    global _secrets
    if len(secret) >= _SHORTEST_NAMED:
        # Longest first, in case one secret contains another.
        _secrets = sorted({*_secrets, secret}, key=len, reverse=True)


def names_a_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable)) and not _NAMES_A_PLACE.search(variable)


def hide_environment() -> None:
    """The user's own code reads keys that no config names, so go by the variables' names."""
    for name, value in os.environ.items():
        if names_a_secret(name) and len(value.strip()) >= _SHORTEST_GUESSED:
            hide(value.strip())


def redact(text: str) -> str:
    """`text` without secrets, and without the lone surrogates that UTF-8 cannot hold."""
    for secret in _secrets:
        text = text.replace(secret, HIDDEN)
    if "://" in text:
        text = _URL_PASSWORD.sub(HIDDEN, text)
    return text if text.isascii() else text.encode(errors="replace").decode()


def redact_json(value: Any) -> Any:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {redact(key): redact_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(redact_json, value))
    return value


def excerpt(text: str, limit: int) -> str:
    """Redacts before it cuts, because half a secret would no longer be recognised."""
    text = redact(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"
