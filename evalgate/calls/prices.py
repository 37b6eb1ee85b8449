"""Tokens into dollars. A price that nobody gave stays unknown."""

from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from evalgate.calls.credentials import Variables, at_provider
from evalgate.config.targets import Embeddings, ModelSettings, Price, TargetSettings
from evalgate.records.trials import Usage

# What writing to the cache costs, beside plain input, at both providers; and for an hour's cache.
_WRITE_FACTOR = 1.25
_HOUR_WRITE_FACTOR = 2.0

# What the providers, LangChain and Codex call each count.
_NAMES = {
    "input": ("input_tokens", "inputTokens"),
    "prompt": ("prompt_tokens", "promptTokenCount", "prompt_token_count", "prompt_eval_count"),
    "tool input": ("toolUsePromptTokenCount", "tool_use_prompt_token_count"),
    # Anthropic and Bedrock count these two beside the input, where the next three are parts of it.
    "read apart": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "written apart": ("cache_creation_input_tokens", "cacheWriteInputTokens"),
    "read": (
        *("cached_tokens", "cache_read", "cached_input_tokens"),
        *("cachedContentTokenCount", "cached_content_token_count"),
    ),
    "written": ("cache_write_tokens", "cache_creation", "cache_write_input_tokens"),
    "written for an hour": ("ephemeral_1h_input_tokens",),
    "output": (
        *("output_tokens", "completion_tokens", "outputTokens"),
        *("candidatesTokenCount", "candidates_token_count", "eval_count"),
    ),
    "reasoning": ("reasoning_tokens",),
    "thoughts": ("thoughtsTokenCount", "thoughts_token_count"),
    "total": ("total_tokens", "totalTokens", "totalTokenCount", "total_token_count"),
}
_MEANINGS = {name: meaning for meaning, names in _NAMES.items() for name in names}
# The objects within a usage object that hold some of those counts.
_DETAILS = (
    *("prompt_tokens_details", "input_tokens_details", "input_token_details", "cache_creation"),
    *("completion_tokens_details", "output_tokens_details"),
)


class CacheUse(NamedTuple):
    """Input tokens that are priced apart."""

    read: int = 0
    written: int = 0
    # Those among the `written` that Anthropic keeps for an hour.
    written_for_an_hour: int = 0


_NO_CACHE = CacheUse()


class Pricing(NamedTuple):
    price: Price | None
    # Whose price list applies, which is only at that provider's own address.
    provider: str | None = None
    # The model to look up there. With none, it is the one that each reply names.
    model: str | None = None

    def reported(self, usage: Any, model: str | None = None) -> Usage:
        """Read any provider's usage object. The tokens are all that is billed."""
        if not isinstance(usage, dict):
            return Usage()
        counts = _counts_in(usage)
        sent = _billed_input(counts)
        received = _billed_output(counts, sent)
        billed = usage.get("cost")
        cost = float(billed) if isinstance(billed, int | float) and 0 <= billed < 1e9 else None
        if sent is not None and received is not None and (self.price or cost is None):
            cost = self.cost(sent, received, _cache_use(counts, sent), model)
        return Usage(input_tokens=sent, output_tokens=received, cost=cost)

    def cost(
        self, sent: int, received: int, cached: CacheUse = _NO_CACHE, model: str | None = None
    ) -> float | None:
        """`sent` includes the `cached` tokens."""
        if self.price:
            return _stated_cost(self.price, sent, received, cached)
        model = self.model or model
        if not (self.provider and model and _has_price_list()):
            return None
        import genai_prices

        usage = genai_prices.Usage(
            input_tokens=sent,
            output_tokens=received,
            cache_read_tokens=cached.read,
            cache_write_tokens=cached.written,
            cache_write_1h_tokens=cached.written_for_an_hour,
        )
        try:
            listed = genai_prices.calc_price(usage, model, provider_id=self.provider)
        except LookupError:
            return None
        return float(listed.total_price)


def pricing_of(settings: TargetSettings | Embeddings, variables: Variables) -> Pricing:
    if isinstance(settings, ModelSettings | Embeddings) and at_provider(settings, variables):
        return Pricing(settings.price, settings.type, settings.model)
    return Pricing(settings.price)


def merged_usage(parts: Iterable[Any]) -> dict[str, Any]:
    """Join a stream's usage objects. A later count is a running total, unless it is zero."""
    merged: dict[str, Any] = {}
    for part in parts:
        if isinstance(part, dict):
            merged |= {name: n for name, n in part.items() if n or merged.get(name) is None}
    return merged


def _counts_in(usage: dict[str, Any]) -> dict[str, int]:
    """Return the usable counts under their meanings, which are the keys of _NAMES."""
    counts: dict[str, int] = {}
    for part in (usage, *filter(None, map(usage.get, _DETAILS))):
        for name, count in part.items() if isinstance(part, dict) else ():
            if name in _MEANINGS and isinstance(count, int | float) and 0 <= count < 1e12:
                counts[_MEANINGS[name]] = counts.get(_MEANINGS[name]) or int(count)
    return counts


def _billed_input(counts: dict[str, int]) -> int | None:
    if "input" in counts:
        sent = counts["input"] + counts.get("read apart", 0) + counts.get("written apart", 0)
    elif "prompt" in counts:
        sent = counts["prompt"]
    else:
        return None
    return sent + counts.get("tool input", 0)


def _billed_output(counts: dict[str, int], sent: int | None) -> int | None:
    """Some providers count reasoning within the output. xAI and Gemini count it beside that."""
    output, reasoning = counts.get("output"), counts.get("reasoning", 0)
    if counts.get("total") and sent is not None:
        return max(output or 0, counts["total"] - sent)
    if output is None:
        return None
    # With no total to go by, reasoning that is more than the output cannot be a part of it.
    return output + (counts.get("thoughts") or (reasoning if reasoning > output else 0))


def _cache_use(counts: dict[str, int], sent: int) -> CacheUse:
    read = min(counts.get("read apart") or counts.get("read", 0), sent)
    written = min(counts.get("written apart") or counts.get("written", 0), sent - read)
    return CacheUse(read, written, min(counts.get("written for an hour", 0), written))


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
