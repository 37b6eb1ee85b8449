"""A chat call to a model, in the format of each API."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from evalgate.calls import wire
from evalgate.calls.credentials import Variables, model_address
from evalgate.calls.prices import pricing_of
from evalgate.config.targets import ModelSettings
from evalgate.environments.model_calls import Router
from evalgate.errors import CallFault, RefusedSettings, TrialFault
from evalgate.http_errors import BadRequest, ContentFiltered, RejectedParameter
from evalgate.records.chats import parts_of
from evalgate.records.trials import Reply
from evalgate.templates import as_text

Json = dict[str, Any]

# A long input is reported as too high a token limit, and is the fault of one case.
_ABOUT_LENGTH = re.compile(r"context|too long|input.?(tokens|length)", re.I)
_TOOLS_REFUSED = re.compile(
    r"\btools?\b.{0,60}\b(not supported|unsupported|reasoning_effort)|not support.{0,20}\btool"
    r"|reasoning_effort.{0,80}\btools\b",
    re.I,
)
_FOR_REASONING = (
    'Add `api = "responses"` to the target, or `params = { reasoning_effort = "none" }`.'
)


class ChatModel(ABC):
    path: ClassVar[str]

    def __init__(self, settings: ModelSettings, variables: Variables) -> None:
        # Reading a configuration imports its target's file, and must not wait for httpx.
        from evalgate.calls.transport import JsonEndpoint

        self._name, self._params = settings.model, settings.params
        self._endpoint = JsonEndpoint(*model_address(settings, self.path, variables))
        pricing = pricing_of(settings, variables)
        self._read = partial(wire.read_reply, path=self.path, pricing=pricing)
        self._has_answered = False

    @abstractmethod
    def _body(self, messages: Sequence[Json], schema: Json | None) -> Json:
        """Return the request for messages in this API's format or that of Chat Completions."""

    @abstractmethod
    def follow_up(self, body: Json, results: Sequence[str]) -> list[Json]:
        """Return what the model said in `body`, and then these results of its tool calls.

        Ids and signed reasoning go back as they came.
        """

    def chat(
        self, messages: Sequence[Json], seconds: float, router: Router, schema: Json | None = None
    ) -> Reply:
        """A server that refuses the answer's JSON `schema` raises TrialFault, with a status."""
        try:
            return self.send(messages, seconds, router, schema)[0]
        except RejectedParameter as fault:
            raise (TrialFault(str(fault), status=400) if schema else fault) from None

    def send(
        self, messages: Sequence[Json], seconds: float, router: Router, schema: Json | None = None
    ) -> tuple[Reply, Json]:
        """Return the reply, and the JSON that it was read from. Raises a CallFault."""
        request = self._endpoint.request(self._body(messages, schema))
        said = router.ask(request, partial(self._endpoint.exchange, request, seconds), self._read)
        if fault := said.fault:
            raise fault if self._has_answered else self._first_fault(fault)
        assert said.reply
        self._has_answered = True
        return said.reply, said.body

    def close(self) -> None:
        self._endpoint.close()

    def _first_fault(self, fault: CallFault) -> CallFault:
        """Before any answer, a refusal may be about the settings, which every request carries."""
        said = str(fault)
        refused = isinstance(fault, BadRequest | RejectedParameter)
        if not refused or isinstance(fault, ContentFiltered) or _ABOUT_LENGTH.search(said):
            return fault
        if "tools" in self._params and _TOOLS_REFUSED.search(said):
            fix = _FOR_REASONING if "reasoning_effort" in said else "Use a model that takes tools."
            return RefusedSettings(f"`{self._name}` refuses these tools. {fix}\n{said}")
        if not isinstance(fault, BadRequest):
            return fault
        # Servers name a parameter in a field, in quotes, or before a colon.
        named = re.findall(r"[`'\"](\w+)[`'\".\[]|: (\w+)[\w.]*:", f"'{fault.parameter}' {said}")
        name = next((word for pair in named for word in pair if word in self._params), None)
        return RejectedParameter(f"{said} Change `{name}` in `params`.") if name else fault


class Completions(ChatModel):
    """OpenAI's Chat Completions, and every server compatible with it."""

    path = wire.COMPLETIONS

    def _body(self, messages: Sequence[Json], schema: Json | None) -> Json:
        body = {**self._params, "model": self._name, "messages": messages}
        if schema:
            described = {"name": "answer", "strict": True, "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        return body

    def follow_up(self, body: Json, results: Sequence[str]) -> list[Json]:
        message = body["choices"][0].get("message") or {}
        content, calls = message.get("content") or message.get("refusal"), message.get("tool_calls")
        said = {"role": "assistant", "content": content} | ({"tool_calls": calls} if calls else {})
        # Once a request has tools, DeepSeek and OpenRouter need the reasoning on every message.
        for key in ("reasoning_content", "reasoning_details"):
            if (calls or "tools" in self._params) and message.get(key) is not None:
                said[key] = message[key]
        answers = [
            {"role": "tool", "tool_call_id": call.get("id"), "content": text}
            for call, text in zip(calls or (), results, strict=False)
        ]
        return [said, *answers] if content or calls else []


class Responses(ChatModel):
    """OpenAI's Responses API."""

    path = wire.RESPONSES

    def _body(self, messages: Sequence[Json], schema: Json | None) -> Json:
        items = [item for message in messages for item in self._items(message)]
        body = {**self._params, "model": self._name, "input": items}
        if schema:
            described = {"type": "json_schema", "name": "answer", "strict": True, "schema": schema}
            body["text"] = body.get("text", {}) | {"format": described}
        return body

    def follow_up(self, body: Json, results: Sequence[str]) -> list[Json]:
        items = body["output"]
        thoughts = [item for item in items if item["type"] == "reasoning"]
        is_lost = body.get("store") is False and not all(
            thought.get("encrypted_content") for thought in thoughts
        )
        # Reasoning is refused if the API can no longer find it, or if nothing came of it. With its
        # id, an item is then refused for lack of the reasoning that led to it.
        if is_lost or items[-1:] == thoughts[-1:]:
            others = (item for item in items if item not in thoughts)
            items = [{key: item[key] for key in item if key != "id"} for item in others]
        calls = [item for item in items if item["type"] in ("function_call", "custom_tool_call")]
        answers = [
            {"type": f"{call['type']}_output", "call_id": call.get("call_id"), "output": text}
            for call, text in zip(calls, results, strict=False)
        ]
        return [*items, *answers]

    def _items(self, message: Json) -> list[Json]:
        """Turn a Chat Completions message into input items. An item stays as it is."""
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
            text_type = "output_text" if role == "assistant" else "input_text"
            content = [self._part(part, text_type) for part in content]
        return [{"role": role, "content": content}, *calls] if content or not calls else calls

    def _part(self, part: Any, text_type: str) -> Any:
        match part:
            case {"type": "text", "text": text}:
                return {"type": text_type, "text": text}
            case {"type": "image_url", "image_url": {"url": url} as image}:
                detail = image.get("detail", "auto")
                return {"type": "input_image", "image_url": url, "detail": detail}
        return part


class Anthropic(ChatModel):
    """Anthropic's Messages API."""

    path = wire.MESSAGES

    def _body(self, messages: Sequence[Json], schema: Json | None) -> Json:
        system, others = [], []
        for message in messages:
            parts = parts_of(message)
            if message["role"] in ("system", "developer"):
                texts = [part["text"] for part in parts if part.get("type") == "text"]
                system.append("".join(texts) if parts else message.get("content") or "")
            else:
                others.append(
                    message | {"content": [*map(self._block, parts)]} if parts else message
                )
        # The API requires a limit, so this is the one parameter sent without the user asking.
        body = {"max_tokens": 4096, **self._params, "model": self._name, "messages": others}
        if system:
            body["system"] = "\n\n".join(system)
        if schema:
            output_format = {"format": {"type": "json_schema", "schema": schema}}
            body["output_config"] = body.get("output_config", {}) | output_format
        return body

    def follow_up(self, body: Json, results: Sequence[str]) -> list[Json]:
        # The API refuses blank text, though it may give some.
        said = [each for each in body["content"] if each["type"] != "text" or each["text"].strip()]
        if all(block["type"].endswith("thinking") for block in said):
            return []
        calls = [block for block in said if block["type"] == "tool_use"]
        answers = [
            {"type": "tool_result", "tool_use_id": call.get("id"), "content": text}
            for call, text in zip(calls, results, strict=False)
        ]
        turns = {"assistant": said, "user": answers}
        return [{"role": role, "content": blocks} for role, blocks in turns.items() if blocks]

    def _block(self, part: Any) -> Any:
        match part:
            case {"type": "image_url", "image_url": {"url": str(url)}}:
                source = {"type": "url", "url": url}
                if inline := re.match(r"data:([^;,]+)[^,]*;base64,", url):
                    data = url[inline.end() :]
                    source = {"type": "base64", "media_type": inline[1], "data": data}
                return {"type": "image", "source": source}
        return part


def open_model(settings: ModelSettings, variables: Variables) -> ChatModel:
    if settings.type == "anthropic":
        return Anthropic(settings, variables)
    return (Responses if settings.api == "responses" else Completions)(settings, variables)
