"""The proxy's server, between a client and a model that are both on loopback."""

import gzip
import json
import threading
import tracemalloc
from contextlib import closing

import httpx
import pytest

from evalgate.calls.admission import Budget
from evalgate.calls.credentials import PROVIDERS
from evalgate.calls.launches import Launch
from evalgate.calls.path import SuiteCalls
from evalgate.config.suites import Suite
from evalgate.progress import Progress
from tests.support.model_server import ModelServer, Raw, completion, cut_off
from tests.support.sdk_models import said, variables_for

ASKED = {"model": "m", "messages": [{"role": "user", "content": "héllo"}]}


@pytest.fixture
def calls():
    target = {"type": "python", "function": "bot:answer"}
    settings = Suite.model_validate({"dataset": "x", "target": target, "proxy": True})
    return SuiteCalls(settings, Budget(), Progress())


@pytest.fixture
def route(calls, model, tmp_path):
    with closing(Launch(calls).route(variables_for(model), tmp_path)) as opened:
        yield opened


@pytest.fixture
def client(route):
    with httpx.Client(base_url=route.variables["OPENAI_BASE_URL"], trust_env=False) as opened:
        yield opened


def test_requests_and_replies_pass_unchanged(client, model):
    model.answer = lambda request: Raw(418, b"\xff odd", {"x-request-id": "7"})
    reply = client.post("/chat/completions?api-version=1", json=ASKED, headers={"X-Own": "a b"})

    [request] = model.requests
    assert (request.path, request.body) == ("/v1/chat/completions?api-version=1", ASKED)
    assert (request.headers["x-own"], request.headers["host"]) == ("a b", model.origin[7:])
    assert (reply.status_code, reply.content, reply.headers["x-request-id"]) == (
        418,
        b"\xff odd",
        "7",
    )


def test_a_compressed_reply_to_a_chunked_request_is_counted(client, model, calls):
    body = gzip.compress(json.dumps(completion({"content": "hi"}).body).encode())
    model.answer = lambda request: Raw(200, body, {"content-encoding": "gzip"})
    reply = client.post("/chat/completions", content=iter([json.dumps(ASKED).encode()]))

    calls.let_all_end()
    assert reply.json()["choices"][0]["message"]["content"] == "hi"
    assert calls.used.input_tokens == 10


def test_a_stream_is_passed_on_as_it_arrives(client, model):
    first_seen = threading.Event()

    def stream(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        handler.wfile.write(b"data: 1\n\n")
        handler.wfile.write(b"data: [DONE]\n\n" if first_seen.wait(4) else b"data: late\n\n")

    model.answer = lambda request: stream
    with client.stream("POST", "/chat/completions", json=ASKED) as reply:
        lines = filter(None, reply.iter_lines())
        assert next(lines) == "data: 1"
        first_seen.set()
        assert [*lines] == ["data: [DONE]"]


def test_a_reply_that_is_cut_off_reaches_the_client_cut_off(client, model):
    model.answer = lambda request: cut_off
    with pytest.raises(httpx.RemoteProtocolError):
        client.post("/chat/completions", json=ASKED)


def test_only_an_address_that_was_given_out_is_served_and_only_while_its_process_lives(
    client, route, model
):
    assert client.base_url.host == "127.0.0.1"
    for path in ("/v1/chat/completions", f"/{'0' * 32}/v1/chat/completions"):
        assert client.post(client.base_url.copy_with(path=path), json=ASKED).status_code == 400
    route.close()
    assert client.post("/chat/completions", json=ASKED).status_code == 400
    assert model.requests == []


def test_a_request_cannot_choose_another_server(client, model):
    with ModelServer() as other:
        client.post("/chat/completions", json=ASKED, headers={"host": other.origin[7:]})
        with httpx.Client(proxy=str(client.base_url.copy_with(path="/"))) as through:
            assert through.post(f"{other.url}/chat/completions", json=ASKED).status_code == 400
        assert (len(model.requests), other.requests) == (1, [])


def test_what_is_no_model_call_is_passed_on_and_not_counted(client, model, calls):
    model.answer = lambda request: Raw(body={"id": "batch"})
    assert client.post("/batches", json={}).json() == {"id": "batch"}
    assert calls.made == 0
    assert calls.notes()[-1] == "Requests to `/v1/batches` were passed on, and not counted."


def test_speech_is_counted_and_its_cost_is_said_to_be_unknown(client, model, calls):
    model.answer = lambda request: Raw(body=b"\xff\xfb", headers={"content-type": "audio/mpeg"})
    assert client.post("/audio/speech", json={}).content == b"\xff\xfb"

    calls.let_all_end()
    assert (calls.made, calls.used.cost) == (1, None)
    assert "a `price` does not apply to /v1/audio/speech" in calls.notes()[-1]


def test_a_reply_that_expands_past_the_limit_is_passed_on_and_not_read(client, model, calls):
    bomb = gzip.compress(bytes(100 * 2**20), 6)
    model.answer = lambda request: Raw(200, bomb, {"content-encoding": "gzip"})
    tracemalloc.start()
    try:
        with client.stream("POST", "/chat/completions", json=ASKED) as reply:
            assert b"".join(reply.iter_raw()) == bomb
        calls.let_all_end()
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()
    assert "over 16 MB is not read or stored" in calls.notes()[-1]


@pytest.mark.parametrize("is_openai", [True, False])
def test_only_openai_is_asked_for_a_streams_usage_and_the_client_never_sees_it(
    client, model, calls, monkeypatch, is_openai
):
    if is_openai:
        monkeypatch.setitem(PROVIDERS, "openai", model.url)
    model.answer = lambda request: said(request, "right")
    reply = client.post("/chat/completions", json=ASKED | {"stream": True})

    calls.let_all_end()
    assert ("stream_options" in model.requests[0].body) == is_openai
    assert "usage" not in reply.text
    assert reply.text.endswith("data: [DONE]\n\n")
    assert calls.used.output_tokens == (5 if is_openai else None)
