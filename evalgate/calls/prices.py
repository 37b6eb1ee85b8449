"""Tokens into dollars. A price that nobody gave stays unknown."""

from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from evalgate.calls.credentials import Variables, at_provider
from evalgate.config.targets import ModelSettings, Price, TargetSettings
from evalgate.records.trials import Usage

# What writing to the cache costs, beside plain input, at both providers; and for an hour's cache.
_WRITE_FACTOR = 1.25
_HOUR_WRITE_FACTOR = 2.0

# The names of each count in OpenAI's, Anthropic's, Bedrock's, Gemini's and Ollama's formats.
_INPUT_WITHOUT_CACHE = ("input_tokens", "inputTokens")
_WHOLE_INPUT = ("prompt_tokens", "promptTokenCount", "prompt_token_count", "prompt_eval_count")
_TOOL_INPUT = ("toolUsePromptTokenCount", "tool_use_prompt_token_count")
_READ_APART = ("cache_read_input_tokens", "cacheReadInputTokens")
_WRITTEN_APART = ("cache_creation_input_tokens", "cacheWriteInputTokens")
_READ_WITHIN = ("cachedContentTokenCount", "cached_content_token_count")
_OUTPUT = (
    *("output_tokens", "completion_tokens", "outputTokens"),
    *("candidatesTokenCount", "candidates_token_count", "eval_count"),
)
_THOUGHTS = ("thoughtsTokenCount", "thoughts_token_count")
_TOTAL = ("total_tokens", "totalTokens", "totalTokenCount", "total_token_count")


class CacheUse(NamedTuple):
    """Input tokens that are priced apart."""

    read: int = 0
    written: int = 0
    # Those among the `written` that Anthropic keeps for an hour.
    written_for_an_hour: int = 0

    def within(self, sent: int) -> "CacheUse":
        read = min(self.read, sent)
        written = min(self.written, sent - read)
        return CacheUse(read, written, min(self.written_for_an_hour, written))


_NO_CACHE = CacheUse()


class Pricing:
    def __init__(
        self,
        price: Price | None,
        listed: tuple[str, str] | None = None,
        *,
        provider: str | None = None,
    ) -> None:
        """`listed` is the provider and model to look up, and only for a provider's own address.

        With a `provider` in its place, the model is the one that each reply names.
        """
        self._price = price
        self._listed = listed
        self._provider = provider

    def usage(
        self,
        tokens_in: object,
        tokens_out: object,
        *,
        cached: CacheUse = _NO_CACHE,
        billed: object = None,
    ) -> Usage:
        """Takes a server's figures as they came. `tokens_in` includes the `cached` ones."""
        sent, received = _count(tokens_in), _count(tokens_out)
        cost = float(billed) if isinstance(billed, int | float) and 0 <= billed < 1e9 else None
        if sent is not None and received is not None and (self._price or cost is None):
            cost = self.cost(sent, received, cached.within(sent))
        return Usage(input_tokens=sent, output_tokens=received, cost=cost)

    def reported(self, usage: Any, model: object = None) -> Usage:
        """Reads any provider's usage object. The tokens are all that is billed."""
        if not isinstance(usage, dict):
            return Usage()
        if self._provider and isinstance(model, str):
            return Pricing(self._price, (self._provider, model)).reported(usage)
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
        # Anthropic and Bedrock count these beside the input, where the others' are parts of it.
        read, written = _first(usage, _READ_APART) or 0, _first(usage, _WRITTEN_APART) or 0
        sent = _first(usage, _INPUT_WITHOUT_CACHE)
        sent = _first(usage, _WHOLE_INPUT) if sent is None else sent + read + written
        if sent is not None:
            sent += _first(usage, _TOOL_INPUT) or 0
        return self.usage(
            sent,
            _billed_output(usage, sent),
            cached=CacheUse(
                read or _first(details, ("cached_tokens",)) or _first(usage, _READ_WITHIN) or 0,
                written or _first(details, ("cache_write_tokens",)) or 0,
                _first(usage.get("cache_creation"), ("ephemeral_1h_input_tokens",)) or 0,
            ),
            billed=usage.get("cost"),
        )

    def cost(self, sent: int, received: int, cached: CacheUse = _NO_CACHE) -> float | None:
        if self._price:
            return _stated_cost(self._price, sent, received, cached)
        if self._listed and _has_price_list():
            return _listed_cost(*self._listed, sent, received, cached)
        return None


def pricing_of(settings: TargetSettings, variables: Variables) -> Pricing:
    if isinstance(settings, ModelSettings) and at_provider(settings, variables):
        return Pricing(settings.price, (settings.type, settings.model))
    return Pricing(settings.price)


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else None


def _first(counts: object, names: tuple[str, ...]) -> int | None:
    if isinstance(counts, dict):
        for name in names:
            if name in counts and (count := _count(counts[name])) is not None:
                return count
    return None


def _billed_output(usage: dict[str, Any], sent: int | None) -> int | None:
    """Some providers count reasoning within the output. xAI and Gemini count it beside that."""
    output, total = _first(usage, _OUTPUT), _first(usage, _TOTAL)
    if total and sent is not None:
        return max(output or 0, total - sent)
    if output is None:
        return None
    details = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
    reasoning = _first(details, ("reasoning_tokens",)) or _first(usage, ("reasoning_tokens",)) or 0
    # With no total to go by, reasoning that is more than the output cannot be a part of it.
    return output + (_first(usage, _THOUGHTS) or (reasoning if reasoning > output else 0))


@cache
def _has_price_list() -> bool:
    return find_spec("genai_prices") is not None


def _stated_cost(price: Price, sent: int, received: int, cached: CacheUse) -> float:
    read_rate = price.input if price.cached_input is None else price.cached_input
    write_rate = price.input * _WRITE_FACTOR if price.cache_write is None else price.cache_write
    hour_rate = price.input * _HOUR_WRITE_FACTOR if price.cache_write is None else price.cache_write
    return (
        (sent - cached.read - cached.written) * price.input
        + cached.read * read_rate
        + (cached.written - cached.written_for_an_hour) * write_rate
        + cached.written_for_an_hour * hour_rate
        + received * price.output
    ) / 1e6


def _listed_cost(
    provider: str, model: str, sent: int, received: int, cached: CacheUse
) -> float | None:
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=sent,
        output_tokens=received,
        cache_read_tokens=cached.read,
        cache_write_tokens=cached.written,
        cache_write_1h_tokens=cached.written_for_an_hour,
    )
    try:
        return float(genai_prices.calc_price(usage, model, provider_id=provider).total_price)
    except LookupError:
        return None
