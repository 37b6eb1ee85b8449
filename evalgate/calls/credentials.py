"""Where a target is, and the key and headers that it gets."""

import re
from collections.abc import Mapping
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


def base_url(settings: ModelSettings | Embeddings, variables: Variables) -> str:
    from_environment = variables.get(f"{settings.type.upper()}_BASE_URL")
    return expand(settings.base_url or from_environment or PROVIDERS[settings.type], variables)


def provider_at(url: str) -> str | None:
    """Name the provider whose own address this is."""
    origin = urlsplit(url)[:2]
    return next((name for name, own in PROVIDERS.items() if urlsplit(own)[:2] == origin), None)


def at_provider(settings: ModelSettings | Embeddings, variables: Variables) -> bool:
    return provider_at(base_url(settings, variables)) == settings.type


def model_address(
    settings: ModelSettings | Embeddings, path: str, variables: Variables
) -> tuple[str, dict[str, str]]:
    """Return the URL and headers for an API's `path`. A query, as Azure has, is kept."""
    parts = urlsplit(checked_url(base_url(settings, variables)))
    root = parts.path.rstrip("/").removesuffix(path)
    if path.startswith("/v1/"):
        root = root.removesuffix("/v1")
    variable = settings.api_key_env
    if variable is None and (settings.base_url is None or at_provider(settings, variables)):
        variable = f"{settings.type.upper()}_API_KEY"
    is_anthropic = settings.type == "anthropic"
    headers = headers_for(variable, settings.headers, variables, anthropic=is_anthropic)
    return parts._replace(path=root + path).geturl(), headers


def headers_for(
    key_variable: str | None, own: Mapping[str, str], variables: Variables, anthropic: bool = False
) -> dict[str, str]:
    """Return the key's header and the target's `own`, and hide the secrets among them."""
    headers = {"anthropic-version": _ANTHROPIC_VERSION} if anthropic else {}
    if key_variable:
        redaction.hide(key := _variable(key_variable, variables))
        headers |= {"x-api-key": key} if anthropic else {"authorization": f"Bearer {key}"}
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


def _variable(name: str, variables: Variables) -> str:
    if value := variables.get(name, "").strip():
        return value
    state = "empty" if name in variables else "not set"
    raise MissingKeyError(
        f"The environment variable {name} is {state}. Export it, put it in the suite's `env_file`, "
        "or in CI pass it from a secret."
    )
