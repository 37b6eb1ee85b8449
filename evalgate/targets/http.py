"""Any JSON endpoint: a template for the request, and a path to the output."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import quote

from pydantic import model_validator

from evalgate import templates
from evalgate.calls.credentials import Address, Variables, expand, http_address
from evalgate.calls.prices import Pricing
from evalgate.calls.replies import FILTERED, context_from, tool_calls_from
from evalgate.calls.streams import StreamEvent, read_stream
from evalgate.config.targets import Argv, Seconds, TargetSettings, VariableName
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import Received, Router
from evalgate.environments.services import Recipe, service_of
from evalgate.errors import FatalFault, TransientFault, TrialFault, UsageError, UserCodeCrash
from evalgate.http_errors import ContentFiltered, InternalError, NoReplyInTime, fault_of
from evalgate.records.cases import Case
from evalgate.records.trials import Reply, ToolCall
from evalgate.redaction import excerpt
from evalgate.targets.conversation import Conversation
from evalgate.targets.messages import whole_calls
from evalgate.targets.returned import ReplyReader, at_path
from evalgate.targets.target import Target, require_fields

if TYPE_CHECKING:
    import httpx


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
        from evalgate.calls.transport import JsonEndpoint

        self._settings = settings
        self._visits: dict[Conversation, _Visit] = {}
        self._pricing = Pricing(settings.price)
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
            self._address = _AddressTemplate(url, settings.api_key_env, settings.headers, variables)
            in_address = self._address.fields
            require_fields(cases, in_address, "the target's `url` or `headers`", _of_first_turn)
            names = {*used, *in_address}
            _require_history(cases, names, settings)
            self.keeps_state = "session" in names or "messages" not in names
            self._needs_a_cookie = not names & {"session", "messages"}
            self._endpoints = {
                origin: stack.enter_context(closing(JsonEndpoint(origin, {}, settings.method)))
                for origin in set(map(self._checked_origin, cases))
            }
            self._open = stack.pop_all()
        # What is carried may have been built from the change.
        # A service that evalgate starts may still share a port, a cache or a back end.
        self.independent = bool(settings.control_url)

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

    def end(self, conversation: Conversation) -> None:
        self._visits.pop(conversation, None)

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
        settings, values = self._settings, conversation.variables()
        visit = self._visits.setdefault(conversation, _Visit())
        template = settings.body
        if settings.session:
            values["session"] = visit.session
            template = template if visit.session != "" else _without_session(template)
        url, headers = self._address.filled(values)
        # A header that holds only the session has nothing to say before there is one.
        headers = {name: value for name, value in headers.items() if value or not settings.session}
        if conversation.replies:
            self._require_continuity(visit, url)
        endpoint = self._endpoints[self._address.origin(values)]
        body = templates.render_json(template, values)
        received = endpoint.exchange(body, seconds, url, visit.with_cookies(url, headers))
        events = _events_in(received)
        sent = [received.json()] if events is None else [event.value for event in events]
        if conversation.case.turns:
            visit.keep_cookies(url, received.cookies)
            given = [each for each in _found(sent, settings.session) if each not in (None, "")]
            visit.session = given[-1] if given else visit.session
        reader = ReplyReader(conversation, self._pricing, "the service")
        reply = self._whole(sent[0], reader) if events is None else self._joined(events, reader)
        return self._with_named_parts(reply, sent, reader)

    def _require_continuity(self, visit: "_Visit", url: str) -> None:
        """Otherwise the service would answer a later turn as if it were the first."""
        if self._settings.session and visit.session == "":
            raise TrialFault(
                f"The reply has nothing at `{self._settings.session}`. Set the target's `session` "
                "to the path of the conversation's id."
            )
        if self._needs_a_cookie and not visit.with_cookies(url, {}):
            raise FatalFault(
                "The service set no cookie, so the target's request would not carry the "
                f"conversation. {_CARRY_THE_CONVERSATION}"
            )

    def _whole(self, body: Any, reader: ReplyReader) -> Reply:
        path, chat = self._settings.output, reader.chat(body)
        if found := at_path([body], path):
            return reader.named(found[0], path, chat)
        if chat and not self._names_the_output:
            return reader.returned(body)
        raise self._nothing_in(templates.as_text(body))

    def _joined(self, events: list[StreamEvent], reader: ReplyReader) -> Reply:
        values = [event.value for event in events if isinstance(event.value, dict | list)]
        path, chat = self._settings.output, reader.streamed_chat(values)
        found = at_path(values, path)
        if chat and not (found or self._names_the_output):
            return chat
        pieces = found or ([] if chat else _plain_text(events))
        # A reply of tool calls alone has no event with text.
        if pieces or (chat and chat.tool_calls) or any(_found(values, self._settings.tool_calls)):
            return reader.named_in_stream(pieces, path, chat)
        raise self._nothing_in("an event: " + " ".join(event.text for event in events[:5]))

    @property
    def _names_the_output(self) -> bool:
        return self._settings.output != _USUAL_OUTPUT

    def _nothing_in(self, seen: str) -> TrialFault:
        return TrialFault(
            f"The reply has nothing at `{self._settings.output}`. Set the target's `output` to the "
            f"answer's path in {excerpt(seen, 200)}"
        )

    def _with_named_parts(self, reply: Reply, sent: list[Any], reader: ReplyReader) -> Reply:
        """`sent` is the body, or each event of a stream."""
        settings = self._settings
        usage: dict[str, Any] = {}
        for counts in _found(sent, settings.usage):
            usage |= counts if isinstance(counts, dict) else {}
        named = {
            "context": context_from(_flat(_found(sent, settings.context))),
            "tool_calls": self._calls(_found(sent, settings.tool_calls), reader),
            "usage": usage and self._pricing.reported(usage),
        }
        return reply.model_copy(update={key: part for key, part in named.items() if part})

    def _calls(self, found: list[Any], reader: ReplyReader) -> tuple[ToolCall, ...]:
        """The path may lead to the calls, or to the messages that hold them."""
        if chat := reader.streamed_chat(found):
            return chat.tool_calls
        try:
            return tool_calls_from(whole_calls(_flat(found)))
        except ValueError as error:
            raise TrialFault(f"At `{self._settings.tool_calls}` in the reply, {error}.") from None


class _Visit:
    """What a service has given one trial to know it by."""

    def __init__(self) -> None:
        self.session: Any = ""
        self._cookies: httpx.Cookies | None = None

    def keep_cookies(self, url: str, set_cookies: Sequence[str]) -> None:
        from http.cookiejar import CookieJar, DefaultCookiePolicy

        import httpx

        if self._cookies is None:
            # A service under test often runs without TLS, and marks its cookies `Secure` anyway.
            policy = DefaultCookiePolicy(secure_protocols=("https", "http"))
            self._cookies = httpx.Cookies(CookieJar(policy))
        headers = [(b"set-cookie", cookie.encode("latin-1")) for cookie in set_cookies]
        request = httpx.Request("POST", url)
        self._cookies.extract_cookies(httpx.Response(200, headers=headers, request=request))

    def with_cookies(self, url: str, headers: dict[str, str]) -> dict[str, str]:
        """The service's cookies join those in the target's `headers`, and win by name."""
        import httpx

        if not self._cookies:
            return headers
        request = httpx.Request("POST", url)
        self._cookies.set_cookie_header(request)
        name = next((name for name in headers if name.lower() == "cookie"), "cookie")
        pairs = f"{headers.get(name, '')};{request.headers.get('cookie', '')}".split(";")
        by_name = {pair.partition("=")[0]: pair for pair in map(str.strip, pairs) if pair}
        return headers | {name: "; ".join(by_name.values())} if by_name else headers


def _of_first_turn(case: Case) -> dict[str, Any]:
    return Conversation(case).variables()


def _require_history(cases: Sequence[Case], names: set[str], settings: HttpSettings) -> None:
    """`names` are the placeholders in the request."""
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
    """The body of a first request, for a service that names the session itself."""
    if not isinstance(template, dict):
        return template
    return {
        key: _without_session(part)
        for key, part in template.items()
        if not (isinstance(part, str) and part.replace(" ", "") == "{{session}}")
    }


def _events_in(received: Received) -> list[StreamEvent] | None:
    """None if the reply is no stream. Raises a CallFault for one that failed or was cut off."""
    kind = received.headers.get("content-type", "").lower()
    text = received.content.decode("utf-8-sig", errors="replace")
    stream = read_stream(kind, text) if received.succeeded else None
    if stream is None:
        return None
    if (error := stream.error()) is not None:
        raise fault_of(200, {}, error, f"the stream of {received.origin}")
    if stream.cut_off:
        raise TransientFault(f"The stream from {received.origin} was cut off before its end.")
    return stream.events


def _plain_text(events: list[StreamEvent]) -> list[Any]:
    """The pieces of a stream whose events are the text itself, bare or as JSON strings."""
    bare = [event for event in events if not event.fields and event.name not in _SIGNALS]
    quoted = all(isinstance(event.value, str) for event in bare)
    return [event.value if quoted else event.text for event in bare]


def _found(values: list[Any], path: str | None) -> list[Any]:
    return [] if path is None else at_path(values, path)


def _flat(values: list[Any]) -> list[Any]:
    lists = (value if isinstance(value, list) else [value] for value in values if value)
    return [item for each in lists for item in each]


class _AddressTemplate:
    """The address and headers, with a case's fields escaped for their place."""

    def __init__(
        self, url: str, key_variable: str | None, headers: Mapping[str, str], variables: Variables
    ) -> None:
        # Variables go in first, so that `${NAME}` in a case's text stays text.
        url, self._headers = http_address(url, key_variable, headers, variables)
        self._origin, self._rest = re.split(r"(?<![:/])(?=[/?#]|$)", url, maxsplit=1)
        self.fields = templates.placeholders(" ".join([url, *self._headers.values()]))

    def origin(self, values: Mapping[str, Any]) -> str:
        """Raises ValueError for a value that has no place in a host's name."""
        return _filled(self._origin, values, _in_host)

    def filled(self, values: Mapping[str, Any]) -> Address:
        """Raises ValueError for a value that cannot go in its place."""
        url = self.origin(values) + _filled(self._rest, values, _in_path)
        if len(url) > _LONGEST_URL:
            raise ValueError(f"it would be over {_LONGEST_URL:,} characters long")
        headers = {
            name: _filled(template, values, _in_header).strip()
            for name, template in self._headers.items()
        }
        return Address(url, headers)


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
