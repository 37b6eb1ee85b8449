"""Any JSON endpoint: a template for the request, and a path to the output."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from typing import Any, Literal, Self

from pydantic import model_validator

from evalgate import templates
from evalgate.config.targets import Argv, Seconds, TargetSettings, VariableName
from evalgate.environments.environment import Environment
from evalgate.environments.services import Recipe, service_of
from evalgate.errors import TrialFault, UsageError, UserCodeCrash
from evalgate.records.cases import Case
from evalgate.records.trials import Reply
from evalgate.system.http_errors import ContentFiltered, InternalError, NoReplyInTime
from evalgate.targets.addresses import AddressTemplate
from evalgate.targets.conversation import Conversation
from evalgate.targets.credentials import expand
from evalgate.targets.http_replies import parts_of
from evalgate.targets.prices import Pricing
from evalgate.targets.replies import FILTERED, context_from, reply_from, tool_calls_from
from evalgate.targets.target import Target, require_fields

_PARTS = ("output", "context", "tool_calls", "usage")


class HttpSettings(TargetSettings):
    type: Literal["http"]
    url: str
    method: Literal["POST", "PUT", "PATCH"] = "POST"
    api_key_env: VariableName | None = None
    headers: dict[str, str] = {}
    body: Any = {"input": "{{input}}"}
    output: str = "output"
    context: str | None = None
    tool_calls: str | None = None
    usage: str | None = None
    start: Argv | None = None
    ready: str | None = None
    start_timeout: Seconds = 120
    control_url: str | None = None

    @property
    def has_control(self) -> bool:
        return bool(self.start or self.control_url)

    def as_control(self) -> Self:
        return self.model_copy(update={"url": self.control_url or self.url})

    def outside_address(self) -> str | None:
        return None if self.start else self.url

    def files(self) -> list[str]:
        return [word for word in self.start or () if not word.startswith("/")]

    @property
    def reports_tools(self) -> bool:
        return self.tool_calls is not None

    def own_faults_fail(self) -> bool:
        """Whether a plain 500 or a hang fails the trial. Only a control can show whose it is."""
        return self.has_control

    @model_validator(mode="after")
    def _one_way_to_the_base(self) -> Self:
        if self.start and self.control_url:
            raise ValueError("both `start` and `control_url` say where the base is. Keep one.")
        if self.ready and not self.start:
            raise ValueError("`ready` is for a service that evalgate starts. Add `start`.")
        return self


class HttpTarget(Target):
    settings_class = HttpSettings

    def __init__(
        self, settings: HttpSettings, environment: Environment, cases: Sequence[Case]
    ) -> None:
        from evalgate.system.transport import JsonEndpoint

        self._settings = settings
        self._paths = settings.model_dump(include=set(_PARTS), exclude_none=True)
        self._pricing = Pricing(settings.price)
        used = templates.placeholders(json.dumps(settings.body, default=str, ensure_ascii=False))
        require_fields(cases, used, "the target's `body`", _of_first_turn)
        self._answering: Callable[[], AbstractContextManager[None]] = nullcontext
        url, variables = settings.url, environment.own_variables
        with ExitStack() as stack:
            if start := settings.start:
                recipe = Recipe(
                    (*start,), expand(url, variables), settings.ready, settings.start_timeout
                )
                service = stack.enter_context(service_of(environment, recipe))
                url, self._answering = service.with_port(url), service.answering
            self._address = AddressTemplate(url, settings.api_key_env, settings.headers, variables)
            in_address = self._address.fields
            require_fields(cases, in_address, "the target's `url` or `headers`", _of_first_turn)
            self.keeps_state = "session" in (*used, *in_address)
            _require_history(cases, [*used, *in_address])
            self._endpoints = {
                origin: stack.enter_context(closing(JsonEndpoint(origin, {}, settings.method)))
                for origin in set(map(self._checked_origin, cases))
            }
            self._open = stack.pop_all()
        # What is carried may have been built from the change.
        self.independent = bool(settings.control_url or (start and not environment.settings.carry))

    def reply(self, conversation: Conversation, seconds: float) -> Reply:
        try:
            with self._answering():
                return self._ask(conversation, seconds)
        except ContentFiltered:
            return FILTERED
        except (InternalError, NoReplyInTime) as fault:
            if self._settings.own_faults_fail():
                raise UserCodeCrash(str(fault)) from None
            raise

    def close(self) -> None:
        self._open.close()

    def _checked_origin(self, case: Case) -> str:
        values = _of_first_turn(case)
        try:
            self._address.filled(values)
            if self._address.origin(values) != self._address.origin(_of_first_turn(case)):
                raise ValueError("its host would change with {{session}}")
        except ValueError as error:
            raise UsageError(
                f"{case.where} cannot fill the target's `url`: {error}. Send that field in `body`."
            ) from None
        return self._address.origin(values)

    def _ask(self, conversation: Conversation, seconds: float) -> Reply:
        values = conversation.variables()
        endpoint = self._endpoints[self._address.origin(values)]
        body = templates.render_json(self._settings.body, values)
        received = endpoint.exchange(body, seconds, *self._address.filled(values))
        parts = parts_of(received, self._paths)
        try:
            tool_calls = tool_calls_from(parts.get("tool_calls"))
        except ValueError as error:
            raise TrialFault(f"At `{self._settings.tool_calls}` in the reply, {error}.") from None
        return reply_from(
            "" if parts["output"] is None else templates.as_text(parts["output"]),
            tool_calls=tool_calls,
            context=context_from(parts.get("context")),
            usage=self._pricing.reported(parts.get("usage")),
        )


def _of_first_turn(case: Case) -> dict[str, Any]:
    return Conversation(case).variables()


def _require_history(cases: Sequence[Case], used: Sequence[str]) -> None:
    """With neither the messages nor a session, a service cannot tell one trial from another."""
    case = next((case for case in cases if len(case.turns) > 1), None)
    if case and not ("messages" in used or {"session", "input"} <= set(used)):
        raise UsageError(
            f"{case.where} has `turns`, and the target's request would not carry the conversation. "
            "Put {{messages}} in its `body`, or both {{input}} and {{session}}."
        )
