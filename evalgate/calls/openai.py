"""OpenAI's Chat Completions, and every server compatible with it."""

import re
from collections.abc import Sequence
from typing import Any

from evalgate.calls.prices import Pricing
from evalgate.calls.replies import model_reply, tool_calls_from
from evalgate.config.targets import ModelSettings
from evalgate.errors import TransientFault
from evalgate.http_errors import fault_of
from evalgate.records.trials import Reply

PATH = "/chat/completions"
# Gemini adds its own reason after a colon, or sends that alone.
_FILTERED = ("content_filter", "safety", "prohibited_content", "blocklist", "recitation", "spii")
# Such as DeepSeek's `insufficient_system_resource`, vLLM's `abort` and Z.ai's `network_error`.
_PROVIDER_FAILED = re.compile(
    r"error|resource|abort|cancel|interrupt|timed?_?out|overload|unavailable", re.I
)
# Once a request has tools, DeepSeek and OpenRouter need these back on every message that had them.
_REASONING = ("reasoning_content", "reasoning_details")


def request(
    settings: ModelSettings,
    messages: Sequence[dict[str, Any]],
    schema: dict[str, Any] | None = None,
) -> dict[str, Any]:
    body = {**settings.params, "model": settings.model, "messages": messages}
    if schema:
        described = {"name": "answer", "strict": True, "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": described}
    return body


def reply(body: Any, pricing: Pricing) -> Reply:
    choice = body["choices"][0]
    require_finished(choice)
    finish = str(choice.get("finish_reason")).lower()
    filtered, truncated = finish.startswith(_FILTERED), finish == "length"
    # Gemini leaves the message out when it has no text.
    message = (choice.get("message") or {}) if filtered or truncated else choice["message"]
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    older_call = [message["function_call"]] if message.get("function_call") else None
    return model_reply(
        content or message.get("refusal") or "",
        reasoning=reasoning if isinstance(reasoning, str) else None,
        tool_calls=tool_calls_from(message.get("tool_calls") or older_call),
        refused=bool(message.get("refusal")) or filtered,
        truncated=truncated,
        model=body.get("model"),
        usage=pricing.reported(body.get("usage"), body.get("model")),
    )


def require_finished(choice: dict[str, Any]) -> None:
    """Raises a CallFault if the provider, and not the model, ended this choice."""
    if choice.get("error"):
        raise fault_of(200, {}, choice, "the model")
    reason = choice.get("finish_reason") or choice.get("finishReason") or choice.get("done_reason")
    if reason and _PROVIDER_FAILED.search(str(reason)):
        raise TransientFault(f"An error from the model: its reply ended with `{reason!s:.60}`.")


def said(body: Any, *, with_tools: bool) -> list[dict[str, Any]]:
    message = body["choices"][0].get("message") or {}
    content, calls = message.get("content") or message.get("refusal"), message.get("tool_calls")
    sent_back = {
        "role": "assistant",
        "content": content,
        **({"tool_calls": calls} if calls else {}),
    }
    if with_tools or calls:
        sent_back |= {key: message[key] for key in _REASONING if message.get(key) is not None}
    return [sent_back] if content or calls else []


def tool(function: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": function}


def results(said: list[dict[str, Any]], texts: Sequence[str]) -> list[dict[str, Any]]:
    calls = [call for message in said for call in message.get("tool_calls", ())]
    return [
        {"role": "tool", "tool_call_id": call.get("id"), "content": text}
        for call, text in zip(calls, texts, strict=False)
    ]
