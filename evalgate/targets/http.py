"""Any JSON endpoint: a template for the request, and a path to the output."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from typing import Any, Literal, Self
from urllib.parse import quote

from pydantic import model_validator

from evalgate import templates
from evalgate.calls.credentials import checked_url, expand, headers_for
from evalgate.calls.messages import whole_calls
from evalgate.calls.prices import Pricing, merged_usage
from evalgate.calls.replies import FILTERED, context_from, tool_calls_from
from evalgate.calls.streams import Event, read_stream
from evalgate.config.targets import Argv, Seconds, TargetSettings, VariableName
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import Received, Router
from evalgate.environments.services import Recipe, service_of
from evalgate.errors import FatalFault, TrialFault, UsageError, UserCodeCrash
from evalgate.http_errors import ContentFiltered, InternalError, NoReplyInTime
from evalgate.records.cases import Case
from evalgate.records.trials import Reply
from evalgate.redaction import excerpt
from evalgate.targets.conversation import Conversation
from evalgate.targets.returned import ReplyReader, at_path, with_known
from evalgate.targets.target import Target, require_fields

_USUAL_OUTPUT = "output"
_CARRY_THE_CONVERSATION = "Put {{messages}} in its `body`, or both {{input}} and {{session}}."
# Events of these names carry no part of a plain-text answer.
_SIGNALS = {"ping", "heartbeat", "start", "status", "done", "end", "close"}
_PRINTABLE_ASCII = "".join(map(chr, range(0x20, 0x7F)))
# httpx refuses a longer one.
_LONGEST_URL = 65_536


class HttpSettings(TargetSettings):
    type: Literal["http"]
    url: str
    method: Literal["POST", "PUT", "PATCH"] = "POST"
    api_key_env: VariableName | None = None
    headers: dict[str, str] = {}
    body: Any = {"input": "{{input}}"}
    output: str = _USUAL_OUTPUT
    context: str | None = None
    tool_calls: str | None = None
    usage: str | None = None
    session: str | None = None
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
        from evalgate.calls.transport import Client

        self._settings = settings
        self._pricing = Pricing(settings.price)
        # A service that evalgate starts may still share a port, a cache or a back end.
        self.independent = bool(settings.control_url)
        used = templates.placeholders(json.dumps(settings.body, default=str, ensure_ascii=False))
        require_fields(cases, used, "the target's `body`", _of_first_turn)
        self._answering: Callable[[Router], AbstractContextManager[object]] = nullcontext
        url, variables = settings.url, environment.own_variables
        with ExitStack() as stack:
            if start := settings.start:
                recipe = Recipe(
                    (*start,), expand(url, variables), settings.ready, settings.start_timeout
                )
                service = stack.enter_context(service_of(environment, recipe))
                url, self._answering = service.with_port(url), service.answering
            # Variables go in before a case's fields, so that `${NAME}` in its text stays text.
            self._headers = headers_for(settings.api_key_env, settings.headers, variables)
            url = checked_url(expand(url, variables))
            self._origin, self._path = re.split(r"(?<![:/])(?=[/?#]|$)", url, maxsplit=1)
            in_address = templates.placeholders(" ".join([url, *self._headers.values()]))
            require_fields(cases, in_address, "the target's `url` or `headers`", _of_first_turn)
            names = {*used, *in_address}
            _require_history(cases, names, settings)
            self.keeps_state = "session" in names or "messages" not in names
            self._needs_a_cookie = not names & {"session", "messages"}
            origins = set(map(self._checked_origin, cases if in_address else cases[:1]))
            self._client = stack.enter_context(closing(Client(*origins)))
            self._open = stack.pop_all()

    def reply(self, conversation: Conversation, seconds: float) -> Reply:
        try:
            with self._answering(conversation.router):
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
            self._url(values)
            origin = _filled(self._origin, values, _in_host)
            if origin != _filled(self._origin, _of_first_turn(case), _in_host):
                raise ValueError("its host would change with {{session}}")
        except ValueError as error:
            raise UsageError(
                f"{case.where} cannot fill the target's `url`: {error}. Send that field in `body`."
            ) from None
        return origin

    def _url(self, values: Mapping[str, Any]) -> str:
        """Raises ValueError for a value that cannot go in its place."""
        url = _filled(self._origin, values, _in_host) + _filled(self._path, values, _in_path)
        if len(url) > _LONGEST_URL:
            raise ValueError(f"it would be over {_LONGEST_URL:,} characters long")
        return url

    def _ask(self, conversation: Conversation, seconds: float) -> Reply:
        url, received = self._send(conversation, seconds)
        if stream := read_stream(received):
            stream.require_its_end(received)
        sent = [event.value for event in stream.events] if stream else [received.json()]
        conversation.cookies += [(url, cookie) for cookie in received.cookies]
        for session in at_path(sent, self._settings.session):
            if session not in (None, ""):
                conversation.given_session = session
        reader = ReplyReader(conversation, self._pricing, "the service")
        reply = self._joined(stream.events, reader) if stream else self._whole(sent[0], reader)
        return self._with_named_parts(reply, sent, reader)

    def _send(self, conversation: Conversation, seconds: float) -> tuple[str, Received]:
        from evalgate.calls.transport import json_request, with_cookies

        settings, values, template = self._settings, conversation.variables(), self._settings.body
        if settings.session:
            values["session"] = conversation.given_session
            if conversation.given_session == "" and conversation.replies:
                raise TrialFault(
                    f"The reply has nothing at `{settings.session}`. Set the target's `session` "
                    "to the path of the conversation's id."
                )
            template = _without_session(template) if values["session"] == "" else template
        url, cookies = self._url(values), conversation.cookies
        # Otherwise the service would answer a later turn as if it were the first.
        if conversation.replies and self._needs_a_cookie and not with_cookies(url, {}, cookies):
            raise FatalFault(
                "The service set no cookie, so the target's request would not carry the "
                f"conversation. {_CARRY_THE_CONVERSATION}"
            )
        headers = {}
        for name, header in self._headers.items():
            # A header that holds only the session has nothing to say before there is one.
            if (value := _filled(header, values, _in_header).strip()) or not settings.session:
                headers[name] = value
        body = templates.render_json(template, values)
        request = json_request(settings.method, url, with_cookies(url, headers, cookies), body)
        return url, self._client.exchange(request, seconds)

    def _whole(self, body: Any, reader: ReplyReader) -> Reply:
        path, chat = self._settings.output, reader.chat(body)
        if found := at_path([body], path):
            return reader.named(found[0], path, chat)
        if chat and path == _USUAL_OUTPUT:
            return reader.returned(body)
        raise self._nothing_in(templates.as_text(body))

    def _joined(self, events: list[Event], reader: ReplyReader) -> Reply:
        values = [event.value for event in events if isinstance(event.value, dict | list)]
        path, chat = self._settings.output, reader.streamed_chat(values)
        found = at_path(values, path)
        if chat and not found and path == _USUAL_OUTPUT:
            return chat
        pieces = found or ([] if chat else _plain_text(events))
        # A reply of tool calls alone has no event with text.
        if pieces or (chat and chat.tool_calls) or any(at_path(values, self._settings.tool_calls)):
            return reader.named_in_stream(pieces, path, chat)
        raise self._nothing_in("an event: " + " ".join(event.text for event in events[:5]))

    def _nothing_in(self, seen: str) -> TrialFault:
        return TrialFault(
            f"The reply has nothing at `{self._settings.output}`. Set the target's `output` to the "
            f"answer's path in {excerpt(seen, 200)}"
        )

    def _with_named_parts(self, reply: Reply, sent: list[Any], reader: ReplyReader) -> Reply:
        """Add what the target's other paths name in `sent`, the body or a stream's events."""
        settings = self._settings
        usage = merged_usage(at_path(sent, settings.usage))
        found = at_path(sent, settings.tool_calls)
        # That path may lead to the calls, or to the messages that hold them.
        chat = reader.streamed_chat(found)
        try:
            calls = chat.tool_calls if chat else tool_calls_from(whole_calls(_flat(found)))
        except ValueError as error:
            raise TrialFault(f"At `{settings.tool_calls}` in the reply, {error}.") from None
        context = context_from(_flat(at_path(sent, settings.context)))
        used = usage and self._pricing.reported(usage)
        return with_known(reply, context=context, tool_calls=calls, usage=used)


def _of_first_turn(case: Case) -> dict[str, Any]:
    return Conversation(case).variables()


def _require_history(cases: Sequence[Case], names: set[str], settings: HttpSettings) -> None:
    """Refuse a request whose placeholders, `names`, would not carry a conversation."""
    if settings.session and "session" not in names:
        raise UsageError(
            "The target reads `session` from each reply, and never sends it back. "
            "Put {{session}} in its `body`, `url` or `headers`."
        )
    case = next((case for case in cases if len(case.turns) > 1), None)
    if case and not names & {"messages", "input"}:
        raise UsageError(
            f"{case.where} has `turns`, and the target's request would not carry the conversation. "
            + _CARRY_THE_CONVERSATION
        )


def _without_session(template: Any) -> Any:
    """Return the body of a first request, for a service that names the session itself."""
    if not isinstance(template, dict):
        return template
    return {
        key: _without_session(part)
        for key, part in template.items()
        if not (isinstance(part, str) and part.replace(" ", "") == "{{session}}")
    }


def _plain_text(events: list[Event]) -> list[Any]:
    """Return the pieces of a stream whose events are the text itself, bare or as JSON strings."""
    bare = [event for event in events if not event.fields and event.name not in _SIGNALS]
    quoted = all(isinstance(event.value, str) for event in bare)
    return [event.value if quoted else event.text for event in bare]


def _flat(values: list[Any]) -> list[Any]:
    lists = (value if isinstance(value, list) else [value] for value in values if value)
    return [item for each in lists for item in each]


def _filled(template: str, values: Mapping[str, Any], escape: Callable[[str], str]) -> str:
    escaped = {
        name: escape(templates.as_text(templates.lookup(values, name)))
        for name in templates.placeholders(template)
    }
    return templates.render(template, escaped)


def _in_host(text: str) -> str:
    # With a dot or a slash, a case could send the target's key to a server of its choosing.
    if not re.fullmatch(r"[A-Za-z0-9-]{1,63}", text):
        raise ValueError(f"{text!r:.60} is not one word of a host's name")
    return text


def _in_path(text: str) -> str:
    # Left as they are, "." and ".." would be steps along the path.
    return "%2E" * len(text) if text in (".", "..") else quote(text, safe="", errors="replace")


def _in_header(text: str) -> str:
    return quote(text, safe=_PRINTABLE_ASCII, errors="replace")
