"""A chat call to a model, in the format that its settings name."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from evalgate.calls.credentials import Variables, model_address
from evalgate.calls.prices import pricing_of
from evalgate.calls.transport import JsonEndpoint
from evalgate.calls.wire import read_reply, wire_for
from evalgate.config.targets import ModelSettings
from evalgate.environments.model_calls import Router
from evalgate.errors import CallFault, RefusedSettings, TrialFault
from evalgate.http_errors import BadRequest, ContentFiltered, RejectedParameter
from evalgate.records.trials import Reply

Messages = Sequence[dict[str, Any]]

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


class ChatModel:
    def __init__(self, settings: ModelSettings, variables: Variables) -> None:
        self.settings = settings
        self.wire = wire_for(settings)
        self.endpoint = JsonEndpoint(*model_address(settings, self.wire.PATH, variables))
        self._read = partial(
            read_reply, path=self.wire.PATH, pricing=pricing_of(settings, variables)
        )
        self._has_answered = False

    def chat(
        self,
        messages: Messages,
        seconds: float,
        router: Router,
        schema: dict[str, Any] | None = None,
    ) -> Reply:
        """A server that refuses `schema` raises TrialFault, with the status it answered."""
        try:
            return self.send(self.wire.request(self.settings, messages, schema), seconds, router)[0]
        except RejectedParameter as fault:
            if schema:
                raise TrialFault(str(fault), status=400) from None
            raise

    def send(self, payload: dict[str, Any], seconds: float, router: Router) -> tuple[Reply, Any]:
        """The reply, and the JSON that it was read from. Raises a CallFault."""
        request = self.endpoint.request(payload)
        send = partial(self.endpoint.exchange, request.body, seconds)
        said = router.ask(request, send, self._read)
        if fault := said.fault:
            raise fault if self._has_answered else self._first_fault(fault)
        assert said.reply
        self._has_answered = True
        return said.reply, said.body

    def close(self) -> None:
        self.endpoint.close()

    def _first_fault(self, fault: CallFault) -> CallFault:
        """Before any answer, a refusal may be about the settings, which every request carries."""
        said, params = str(fault), self.settings.params
        refused = isinstance(fault, BadRequest | RejectedParameter)
        if not refused or isinstance(fault, ContentFiltered) or _ABOUT_LENGTH.search(said):
            return fault
        if "tools" in params and _TOOLS_REFUSED.search(said):
            fix = _FOR_REASONING if "reasoning_effort" in said else "Use a model that takes tools."
            return RefusedSettings(f"`{self.settings.model}` refuses these tools. {fix}\n{said}")
        if not isinstance(fault, BadRequest):
            return fault
        # Servers name a parameter in a field, in quotes, or before a colon.
        named = re.findall(r"[`'\"](\w+)[`'\".\[]|: (\w+)[\w.]*:", f"'{fault.parameter}' {said}")
        name = next((word for pair in named for word in pair if word in params), None)
        return RejectedParameter(f"{said} Change `{name}` in `params`.") if name else fault
