"""Where a target is, and the key and headers that it gets."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from evalgate import redaction
from evalgate.config.targets import Embeddings, ModelSettings
from evalgate.errors import MissingKeyError, UsageError

PROVIDERS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_SECRET_LABEL = re.compile(r"auth|key|token|secret|cookie|password|sig|^code$", re.I)
# Later versions refuse `temperature` outright.
_ANTHROPIC_VERSION = "2023-06-01"
# An environment's `own_variables`.
Variables = Mapping[str, str]


class Address(NamedTuple):
    url: str
    headers: Mapping[str, str]


def base_url(settings: ModelSettings | Embeddings, variables: Variables) -> str:
    from_environment = variables.get(f"{settings.type.upper()}_BASE_URL")
    return expand(settings.base_url or from_environment or PROVIDERS[settings.type], variables)


def at_provider(settings: ModelSettings | Embeddings, variables: Variables) -> bool:
    return urlsplit(base_url(settings, variables))[:2] == urlsplit(PROVIDERS[settings.type])[:2]


def model_address(settings: ModelSettings | Embeddings, path: str, variables: Variables) -> Address:
    """`path` is such as "/chat/completions". A query on the base URL, as Azure has, is kept."""
    parts = urlsplit(checked_url(base_url(settings, variables)))
    root = parts.path.rstrip("/").removesuffix(path)
    if path.startswith("/v1/"):
        root = root.removesuffix("/v1")
    variable = settings.api_key_env
    if variable is None and (settings.base_url is None or at_provider(settings, variables)):
        variable = f"{settings.type.upper()}_API_KEY"
    headers = {}
    if settings.type == "anthropic":
        headers["anthropic-version"] = _ANTHROPIC_VERSION
        if variable:
            headers["x-api-key"] = _secret(variable, variables)
    elif variable:
        headers["authorization"] = f"Bearer {_secret(variable, variables)}"
    return Address(
        parts._replace(path=root + path).geturl(), _with_own(headers, settings.headers, variables)
    )


def http_address(
    url: str, key_variable: str | None, own: Mapping[str, str], variables: Variables
) -> Address:
    headers = (
        {"authorization": f"Bearer {_secret(key_variable, variables)}"} if key_variable else {}
    )
    return Address(checked_url(expand(url, variables)), _with_own(headers, own, variables))


def _with_own(
    headers: dict[str, str], own: Mapping[str, str], variables: Variables
) -> dict[str, str]:
    for name, template in own.items():
        value = headers[name.lower()] = expand(template, variables).strip()
        if _SECRET_LABEL.search(name):
            redaction.hide(value.rpartition(" ")[2])
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w\-]+", name, re.A) and re.fullmatch(r"[ -~]*", value)):
            raise UsageError(
                f"The header `{name}` holds a line break or a character outside ASCII. "
                "Check the key or value that it is made from."
            )
    return headers


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable():
        raise UsageError(
            f"`{url.partition('?')[0]}` is not a web address. Write it as http://HOST:PORT/PATH."
        )
    if parts.password:
        raise UsageError(
            "A target's address holds a password. Send it in `headers` instead, such as "
            'Authorization = "Basic ${MY_SECRET}".'
        )
    for name, value in parse_qsl(parts.query):
        if _SECRET_LABEL.search(name):
            redaction.hide(value)
    return url


def expand(text: str, variables: Variables) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda found: _variable(found[1], variables), text)


def _secret(name: str, variables: Variables) -> str:
    redaction.hide(value := _variable(name, variables))
    return value


def _variable(name: str, variables: Variables) -> str:
    if value := variables.get(name, "").strip():
        return value
    state = "empty" if name in variables else "not set"
    raise MissingKeyError(
        f"The environment variable {name} is {state}. Export it, put it in the suite's `env_file`, "
        "or in CI pass it from a secret."
    )
