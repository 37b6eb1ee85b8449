"""A chat call to a model, in the format that its settings name."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from evalgate.config.targets import ModelSettings
from evalgate.errors import TrialFault
from evalgate.records.trials import Reply
from evalgate.system.http_errors import BadRequest, ContentFiltered, RejectedParameter
from evalgate.system.model_calls import current_launch
from evalgate.system.transport import JsonEndpoint
from evalgate.targets.credentials import Variables, model_address
from evalgate.targets.prices import pricing_of
from evalgate.targets.provider_replies import read_reply
from evalgate.targets.wire import wire_for

Messages = Sequence[dict[str, Any]]

# A long input is reported as too high a token limit, and is the fault of one case.
_ABOUT_LENGTH = re.compile(r"context|too long|input.?(tokens|length)", re.I)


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
        self, messages: Messages, seconds: float, schema: dict[str, Any] | None = None
    ) -> Reply:
        """A server that refuses `schema` raises TrialFault, with the status it answered."""
        try:
            return self.send(self.wire.request(self.settings, messages, schema), seconds)[0]
        except RejectedParameter as fault:
            if schema:
                raise TrialFault(str(fault), status=400) from None
            raise

    def send(self, payload: dict[str, Any], seconds: float) -> tuple[Reply, Any]:
        """The reply, and the JSON that it was read from. Raises a CallFault."""
        request = self.endpoint.request(payload)
        send = partial(self.endpoint.exchange, request.body, seconds)
        launch = current_launch.get()
        said = launch.ask(request, send, self._read) if launch else self._read(send())
        fault = said.fault
        first_refusal = fault if isinstance(fault, BadRequest) and not self._has_answered else None
        if first_refusal and (name := self._parameter_blamed(first_refusal)):
            raise RejectedParameter(f"{fault} Change `{name}` in `params`.")
        if fault:
            raise fault
        assert said.reply
        self._has_answered = True
        return said.reply, said.body

    def close(self) -> None:
        self.endpoint.close()

    def _parameter_blamed(self, fault: BadRequest) -> str | None:
        """Servers name a parameter in a field, in quotes, or before a colon."""
        if isinstance(fault, ContentFiltered) or _ABOUT_LENGTH.search(str(fault)):
            return None
        named = re.findall(r"[`'\"](\w+)[`'\".\[]|: (\w+)[\w.]*:", f"'{fault.parameter}' {fault}")
        words = (word for pair in named for word in pair)
        return next((word for word in words if word in self.settings.params), None)
