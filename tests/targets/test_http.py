import json
import ssl

import pytest
import trustme

from evalgate.calls import transport
from evalgate.errors import FatalFault, TransientFault, TrialFault, UsageError, UserCodeCrash
from evalgate.records.cases import Case
from evalgate.runners.native import converse
from evalgate.targets.conversation import Conversation
from evalgate.targets.http import HttpSettings
from tests.support.callers import call_once
from tests.support.model_server import ModelServer, Raw, trickle

CASE = Case(id="a", input='Say "hi" $(touch x)', extra={"history": [1, 2]})


@pytest.fixture
def ask(target, model):
    def ask(reply, case=CASE, seconds=30, **settings):
        model.answer = lambda _: reply
        return target(case, **{"type": "http", "url": model.url, **settings}).reply(
            Conversation(case), seconds
        )

    return ask


def streamed(text, kind="text/event-stream"):
    return Raw(body=text.encode(), headers={"content-type": kind})


def events(*values):
    return streamed("".join(f"data: {json.dumps(value)}\n\n" for value in values))


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def test_the_body_is_filled_and_the_paths_are_followed(ask, model):
    answer = Raw(body={"data": [{"text": "hi"}], "docs": ["p"], "n": {"cost": 2}})
    body = {"q": "Q: {{input}}", "history": "{{history}}", "k": 3}

    reply = ask(answer, body=body, output="$.data[0].text", context="docs", usage="n")

    assert model.requests[0].body == {"q": f"Q: {CASE.input}", "history": [1, 2], "k": 3}
    assert (reply.output, reply.context, reply.usage.cost) == ("hi", ("p",), 2)


@pytest.mark.parametrize("reply", [Raw(body={"answer": "hi"}), events({"answer": "hi"})])
def test_a_path_that_leads_nowhere_is_named(ask, reply):
    with pytest.raises(TrialFault, match=r'`output`.*{"answer": "hi"}'):
        ask(reply)


def test_fields_in_the_address_and_headers_are_escaped_for_their_place(ask, model, monkeypatch):
    monkeypatch.setenv("TEAM", "shop")
    fields = {"user": "a/b?c=d&e#f ${TEAM}", "up": "..", "name": "Zoë\r\nx-admin: 1", "last": 1}
    url = f"http://127.0.0.{{{{last}}}}:{model.server_port}" + "/${TEAM}/{{up}}/{{user}}?u={{user}}"
    headers = {"X-User": "${TEAM} {{user}}", "x-name": "{{name}}"}

    ask(Raw(body={"output": ""}), Case(id="a", input="", extra=fields), url=url, headers=headers)

    [sent] = model.requests
    user = "a%2Fb%3Fc%3Dd%26e%23f%20%24%7BTEAM%7D"
    assert sent.path == f"/shop/%2E%2E/{user}?u={user}"
    assert sent.headers["x-user"] == f"shop {fields['user']}"
    assert sent.headers["x-name"] == "Zo%C3%AB%0D%0Ax-admin: 1"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://127.0.0.1:1/{{user}}", "has no field `user`"),
        ("http://{{input}}.localhost/", "not one word of a host's name"),
    ],
)
def test_a_case_that_cannot_fill_the_address_is_refused_before_any_call(target, url, cause):
    with pytest.raises(UsageError, match=cause):
        target(CASE, type="http", url=url)


@pytest.mark.parametrize(
    "reply",
    [
        events({"start": 1}, {"output": "30"}, {"output": None}, {"output": " days"}),
        streamed(': hi\r\n\r\nevent: t\r\ndata:{"output":\r\ndata:"30 days"}\r\n\r\ndata: [DONE]'),
        streamed('\ufeffdata: {"output": "30 days"}\n', "text/plain"),
        streamed("data: 30\n\ndata:  days\n\nevent: done\ndata: bye\n\n"),
        events("30", " days"),
        streamed('{"output": "30"}\n\n{"output": " days", "done": true}', "application/x-ndjson"),
        streamed('{"output": "30", "x": "\u2028"}\n{"output": " days"}\n', "application/json"),
        streamed('{"output": "30 days"}\n'),
    ],
)
def test_a_stream_is_joined(ask, reply):
    assert ask(reply).output == "30 days"


def test_a_stream_gives_its_context_usage_and_tool_calls(ask):
    def call(**function):
        return chunk(tool_calls=[{"index": 0, "function": function}])

    stream = events(
        {"docs": ["one"]},
        {"docs": "two", "usage": {"input_tokens": 3}},
        call(name="find", arguments='{"order"'),
        call(arguments=": 7}"),
        chunk("tool_calls"),
        {"choices": [], "usage": {"output_tokens": 4}},
    )
    paths = {"output": "choices[0].delta.content", "tool_calls": "choices[0].delta.tool_calls"}

    reply = ask(stream, context="docs", usage="usage", **paths)

    assert (reply.output, reply.context) == ("", ("one", "two"))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("find", {"order": 7})]
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (3, 4)


def drops_the_connection(handler):
    event = b'data: {"output": "30"}\n\n'
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    handler.wfile.write(head + b"%x\r\n%s\r\n" % (len(event), event))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (drops_the_connection, "cut off"),
        (streamed('data: {"output": "30"}\n\ndata: {"outp'), "cut off"),
        (streamed('{"output": "30"}\n{"outp', "application/x-ndjson"), "cut off"),
        (streamed('{"output": "30", "done": false}\n', "application/x-ndjson"), "cut off"),
        (streamed(""), "cut off"),
        (events(chunk(content="30")), "cut off"),
        (events({"type": "message_start"}, {"output": "30"}), "cut off"),
        (events({"output": "30"}, {"error": {"message": "overloaded"}}), "overloaded"),
        (events({"output": "30"}, {"type": "error", "message": "overloaded"}), "overloaded"),
        (streamed("data: 30\n\nevent: error\ndata: overloaded\n\n"), "overloaded"),
    ],
)
def test_half_a_stream_is_no_answer(ask, reply, cause):
    with pytest.raises(TransientFault, match=cause):
        ask(reply)


@pytest.mark.parametrize(
    ("reply", "alone", "beside_a_control"),
    [
        (Raw(500, b"Internal Server Error"), TransientFault, UserCodeCrash),
        (trickle, TrialFault, UserCodeCrash),
        *[(Raw(status), TransientFault, TransientFault) for status in (429, 502, 503, 504)],
        (Raw(body={"error": "upstream 503"}), TransientFault, TransientFault),
        (Raw(500, {"error": {"code": "insufficient_quota"}}), FatalFault, FatalFault),
    ],
)
def test_only_a_500_or_a_hang_can_be_the_applications_own(
    ask, monkeypatch, reply, alone, beside_a_control
):
    seconds = 0.5 if reply is trickle else 30
    with pytest.raises(alone):
        ask(reply, seconds=seconds)
    monkeypatch.setattr(HttpSettings, "own_faults_fail", lambda _: True)
    with pytest.raises(beside_a_control):
        ask(reply, seconds=seconds)


def test_a_private_authority_is_named_as_the_cause_until_the_system_trusts_it(target, monkeypatch):
    authority, serving = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    server = ModelServer()
    server.socket = serving.wrap_socket(server.socket, server_side=True)
    server.answer = lambda _: Raw(body={"output": "hi"})
    # Each target below then loads the certificates afresh.
    monkeypatch.setattr(transport, "_tls", lambda _: transport.trusted_certificates.__wrapped__())

    def ask():
        return target(CASE, type="http", url=server.url.replace("http", "https")).reply(
            Conversation(CASE), 30
        )

    with server:
        with pytest.raises(FatalFault, match=r"certificate is not trusted.*SSL_CERT_FILE"):
            ask()
        # A test cannot write to the system's store, so this stands for reading it.
        monkeypatch.setattr(
            ssl.SSLContext, "set_default_verify_paths", lambda tls: authority.configure_trust(tls)
        )
        assert ask().output == "hi"


ASKED = {"type": "human", "content": CASE.input}
CALLED = {"type": "ai", "content": "", "id": "1", "tool_calls": [{"name": "find", "args": {}}]}
RESULT = {"type": "tool", "content": "60 days", "id": "2"}
STATE = {"messages": [ASKED, CALLED, RESULT, {"type": "ai", "content": "30 days", "id": "3"}]}
TOKENS = [{"type": "AIMessageChunk", "content": text, "id": "3"} for text in ("30", " days")]


@pytest.mark.parametrize(
    ("reply", "paths"),
    [
        (Raw(body=STATE), {}),
        (Raw(body=STATE), {"output": "messages", "tool_calls": "messages"}),
        (Raw(body=STATE), {"output": "messages[-1].content", "tool_calls": "$"}),
        (Raw(body={"output": STATE, "metadata": {}}), {}),
        (events({"run_id": "r"}, {"messages": [ASKED]}, STATE), {}),
        (events({"messages": [ASKED, CALLED]}, STATE), {"output": "messages"}),
        (events(*([message, {"node": "n"}] for message in (CALLED, RESULT, *TOKENS))), {}),
    ],
)
def test_a_chat_is_read_as_from_a_function(ask, reply, paths):
    reply = ask(reply, **paths)
    assert (reply.output, [call.name for call in reply.tool_calls]) == ("30 days", ["find"])


def test_an_object_at_the_path_loses_the_question_and_the_passages(ask):
    answer = {"input": CASE.input, "context": ["60 days"], "answer": "30 days"}
    reply = ask(Raw(body={"output": answer}))
    assert (reply.output, reply.context) == ('{"answer": "30 days"}', ("60 days",))


TALK = Case(id="a", input=["1", "2", "3"], turns=[{"user": text} for text in "123"])


def talk(bot):
    with converse(bot, TALK, call_once, 0) as said:
        return said


def test_a_conversation_keeps_the_cookies_of_its_own_trial(target, model):
    def answer(request):
        cookies = {
            "1": [f"id={len(model.requests)}; Secure; HttpOnly", "new=yes; Path=/", "lang=de"],
            "2": ["new=; Max-Age=0; Path=/", "other=1; Path=/elsewhere"],
        }.get(request.body["input"], [])
        head = "".join(f"Set-Cookie: {cookie}\r\n" for cookie in cookies)
        whole = f'HTTP/1.1 200 OK\r\nConnection: close\r\n{head}\r\n{{"output": "hi"}}'
        return lambda handler: handler.wfile.write(whole.encode())

    model.answer = answer
    bot = target(TALK, type="http", url=model.url, headers={"Cookie": "me=1; lang=en"})

    assert talk(bot)[1] is talk(bot)[1] is None

    sent = [set(request.headers["cookie"].split("; ")) - {"me=1"} for request in model.requests]
    for trial, at in (("id=1", 0), ("id=4", 3)):
        assert sent[at : at + 3] == [{"lang=en"}, {trial, "new=yes", "lang=de"}, {trial, "lang=de"}]


def test_a_cookie_that_is_not_ascii_goes_back_as_it_came(target, model):
    whole = (
        'HTTP/1.1 200 OK\r\nConnection: close\r\nSet-Cookie: town=Tromsø\r\n\r\n{"output": "hi"}'
    )
    model.answer = lambda _: lambda handler: handler.wfile.write(whole.encode())

    assert talk(target(TALK, type="http", url=model.url))[1] is None

    assert model.requests[1].headers["cookie"].encode("latin-1") == "town=Tromsø".encode()


@pytest.mark.parametrize("send", [lambda body: Raw(body=body), events])
def test_the_session_may_be_the_services_own(target, model, send):
    model.answer = lambda request: send(
        {"output": "hi", "chat": {"id": len(model.requests)} if request.body["q"] == "1" else {}}
    )
    request = {
        "body": {"q": "{{input}}", "chat": "{{session}}"},
        "headers": {"x-id": "{{session}}"},
    }
    bot = target(TALK, type="http", url=model.url, session="chat.id", **request)

    assert talk(bot)[1] is talk(bot)[1] is None

    assert [each.body.get("chat", "none") for each in model.requests] == [
        "none",
        1,
        1,
        "none",
        4,
        4,
    ]
    assert [each.headers.get("x-id") for each in model.requests[:2]] == [None, "1"]


def test_a_conversation_that_nothing_carries_is_not_played_on(target, model):
    model.answer = lambda _: Raw(body={"output": "hi"})
    service = {"type": "http", "url": model.url}
    body = {"q": "{{input}}", "chat": "{{session}}"}

    assert "set no cookie" in str(talk(target(TALK, **service))[1])
    assert "nothing at `id`" in str(talk(target(TALK, **service, body=body, session="id"))[1])
    assert len(model.requests) == 2
    with pytest.raises(UsageError, match="never sends it back"):
        target(TALK, **service, session="id")
