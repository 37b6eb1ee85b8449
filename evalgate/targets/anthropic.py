"""Anthropic's Messages API."""

from typing import Any

from evalgate.records.trials import Reply
from evalgate.targets.chat import ChatModel, Messages
from evalgate.targets.replies import reply_from, tool_calls_from

# The API requires a limit, so this is the one parameter sent without the user asking.
_DEFAULT_MAX_TOKENS = 4096
_SYSTEM_ROLES = ("system", "developer")


class AnthropicModel(ChatModel):
    path = "/v1/messages"

    def request(self, messages: Messages, schema: dict[str, Any] | None) -> dict[str, Any]:
        request = {
            "max_tokens": _DEFAULT_MAX_TOKENS,
            **self.settings.params,
            "model": self.settings.model,
            "messages": [each for each in messages if each["role"] not in _SYSTEM_ROLES],
        }
        system = [each.get("content") or "" for each in messages if each["role"] in _SYSTEM_ROLES]
        if system:
            request["system"] = "\n\n".join(
                part if isinstance(part, str) else _joined(part, "text") for part in system
            )
        if schema:
            output_format = {"format": {"type": "json_schema", "schema": schema}}
            request["output_config"] = request.get("output_config", {}) | output_format
        return request

    def reply(self, body: Any) -> Reply:
        blocks, stop = body["content"], body.get("stop_reason")
        usage = body.get("usage") or {}
        sent, cached = usage.get("input_tokens"), usage.get("cache_read_input_tokens") or 0
        if sent is not None:
            sent += cached + (usage.get("cache_creation_input_tokens") or 0)
        return reply_from(
            _joined(blocks, "text"),
            reasoning=_joined(blocks, "thinking") or None,
            tool_calls=tool_calls_from([each for each in blocks if each["type"] == "tool_use"]),
            refused=stop == "refusal",
            truncated=stop in ("max_tokens", "model_context_window_exceeded"),
            model=body.get("model"),
            usage=self.pricing.usage(sent, usage.get("output_tokens"), cached=cached),
        )


def _joined(blocks: list[dict[str, Any]], kind: str) -> str:
    return "".join(block[kind] for block in blocks if block.get("type") == kind)
