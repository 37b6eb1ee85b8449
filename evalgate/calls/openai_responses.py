"""OpenAI's Responses API."""

from collections.abc import Sequence
from typing import Any

from evalgate.calls.prices import Pricing
from evalgate.calls.replies import model_reply, tool_calls_from
from evalgate.config.targets import ModelSettings
from evalgate.errors import TrialFault
from evalgate.http_errors import fault_of
from evalgate.records.trials import Reply
from evalgate.templates import as_text

PATH = "/responses"
_TOOL_CALLS = ("function_call", "custom_tool_call")


def request(
    settings: ModelSettings,
    messages: Sequence[dict[str, Any]],
    schema: dict[str, Any] | None = None,
) -> dict[str, Any]:
    items = [item for message in messages for item in _items_for(message)]
    body = {**settings.params, "model": settings.model, "input": items}
    if schema:
        described = {"type": "json_schema", "name": "answer", "strict": True, "schema": schema}
        body["text"] = body.get("text", {}) | {"format": described}
    return body


def _items_for(message: dict[str, Any]) -> list[dict[str, Any]]:
    """A Chat Completions message as input items. What is an item already stays as it is."""
    if "type" in message:
        return [message]
    role, content = message["role"], message.get("content")
    if role == "tool":
        result = {"call_id": message.get("tool_call_id"), "output": as_text(content)}
        return [{"type": "function_call_output", **result}]
    calls = [
        {"type": "function_call", "call_id": call.get("id"), **call.get("function", {})}
        for call in message.get("tool_calls") or ()
    ]
    if isinstance(content, list):
        content = [_part(part, role) for part in content]
    return [{"role": role, "content": content}, *calls] if content or not calls else calls


def _part(part: Any, role: str) -> Any:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "output_text" if role == "assistant" else "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
    return part


def reply(body: Any, pricing: Pricing) -> Reply:
    status = body.get("status") or "completed"
    if status == "failed":
        raise fault_of(200, {}, body, "the model")
    if status not in ("completed", "incomplete"):
        raise TrialFault(f"The response is `{status}`, and holds no answer.", status=200)
    items = body["output"]
    said = _parts(items, "message", "content")
    text, refusal = _joined(said, "output_text", "text"), _joined(said, "refusal", "refusal")
    thoughts = _parts(items, "reasoning", "content") or _parts(items, "reasoning", "summary")
    filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
    return model_reply(
        text or refusal,
        reasoning="\n".join(part["text"] for part in thoughts) or None,
        tool_calls=tool_calls_from([item for item in items if item["type"] in _TOOL_CALLS]),
        refused=bool(refusal) or filtered,
        truncated=status == "incomplete" and not filtered,
        model=body.get("model"),
        usage=pricing.reported(body.get("usage"), body.get("model")),
    )


def said(body: Any, *, with_tools: bool) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = body["output"]
    thoughts = [item for item in items if item["type"] == "reasoning"]
    is_kept = body.get("store") is not False or all(i.get("encrypted_content") for i in thoughts)
    # Reasoning is refused if the API can no longer find it, or if nothing came of it.
    if is_kept and items[-1:] != thoughts[-1:]:
        return items
    # With its id, an item is refused for lack of the reasoning that led to it.
    return [
        {key: value for key, value in item.items() if key != "id"}
        for item in items
        if item not in thoughts
    ]


def tool(function: dict[str, Any]) -> dict[str, Any]:
    # Here alone a tool is strict unless it says otherwise.
    return {"type": "function", "strict": False, **function}


def results(said: list[dict[str, Any]], texts: Sequence[str]) -> list[dict[str, Any]]:
    calls = [item for item in said if item["type"] in _TOOL_CALLS]
    return [
        {"type": f"{call['type']}_output", "call_id": call.get("call_id"), "output": text}
        for call, text in zip(calls, texts, strict=True)
    ]


def _parts(items: list[dict[str, Any]], kind: str, key: str) -> list[dict[str, Any]]:
    return [part for item in items if item["type"] == kind for part in item.get(key) or ()]


def _joined(parts: list[dict[str, Any]], kind: str, key: str) -> str:
    return "".join(part[key] for part in parts if part["type"] == kind)
