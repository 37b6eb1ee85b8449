"""Anthropic's Messages API."""

import re
from collections.abc import Sequence
from typing import Any

from evalgate.calls.prices import Pricing
from evalgate.calls.replies import model_reply, tool_calls_from
from evalgate.config.targets import ModelSettings
from evalgate.errors import TrialFault
from evalgate.records.chats import parts_of
from evalgate.records.trials import Reply

PATH = "/v1/messages"
# The API requires a limit, so this is the one parameter sent without the user asking.
_DEFAULT_MAX_TOKENS = 4096
_SYSTEM_ROLES = ("system", "developer")
# These are not retried: keeping only the attempts that end well would raise the pass rate.
_NO_ANSWER = {
    "pause_turn": "paused a long turn before the model had answered",
    "schema_enforcement_failed": "withdrew an answer that did not fit its schema",
}


def request(
    settings: ModelSettings,
    messages: Sequence[dict[str, Any]],
    schema: dict[str, Any] | None = None,
) -> dict[str, Any]:
    body = {
        "max_tokens": _DEFAULT_MAX_TOKENS,
        **settings.params,
        "model": settings.model,
        "messages": [_message(each) for each in messages if each["role"] not in _SYSTEM_ROLES],
    }
    system = [each.get("content") or "" for each in messages if each["role"] in _SYSTEM_ROLES]
    if system:
        body["system"] = "\n\n".join(
            part if isinstance(part, str) else _joined(part, "text") for part in system
        )
    if schema:
        output_format = {"format": {"type": "json_schema", "schema": schema}}
        body["output_config"] = body.get("output_config", {}) | output_format
    return body


def _message(message: dict[str, Any]) -> dict[str, Any]:
    parts = parts_of(message)
    return message | {"content": [*map(_block, parts)]} if parts else message


def _block(part: Any) -> Any:
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            source = {"type": "url", "url": url}
            if inline := re.match(r"data:([^;,]+)[^,]*;base64,", url):
                source = {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
            return {"type": "image", "source": source}
    return part


def reply(body: Any, pricing: Pricing) -> Reply:
    blocks, stop = body["content"], body.get("stop_reason")
    if stop in _NO_ANSWER:
        raise TrialFault(f"The API {_NO_ANSWER[stop]} (`{stop}`).", status=200)
    return model_reply(
        _joined(blocks, "text"),
        reasoning=_joined(blocks, "thinking") or None,
        tool_calls=tool_calls_from([each for each in blocks if each["type"] == "tool_use"]),
        refused=stop == "refusal",
        truncated=stop in ("max_tokens", "model_context_window_exceeded"),
        model=body.get("model"),
        usage=pricing.reported(body.get("usage"), body.get("model")),
    )


def said(body: Any, *, with_tools: bool) -> list[dict[str, Any]]:
    # The API refuses blank text, though it may give some.
    blocks = [each for each in body["content"] if each["type"] != "text" or each["text"].strip()]
    only_thought = all(each["type"].endswith("thinking") for each in blocks)
    return [] if only_thought else [{"role": "assistant", "content": blocks}]


def tool(function: dict[str, Any]) -> dict[str, Any]:
    return {"input_schema" if key == "parameters" else key: function[key] for key in function}


def results(said: list[dict[str, Any]], texts: Sequence[str]) -> list[dict[str, Any]]:
    calls = [each for message in said for each in message["content"] if each["type"] == "tool_use"]
    blocks = [
        {"type": "tool_result", "tool_use_id": call.get("id"), "content": text}
        for call, text in zip(calls, texts, strict=True)
    ]
    return [{"role": "user", "content": blocks}] if blocks else []


def _joined(blocks: list[dict[str, Any]], kind: str) -> str:
    return "".join(block[kind] for block in blocks if block.get("type") == kind)
