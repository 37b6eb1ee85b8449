"""The proxy's server, between a client and a model that are both on loopback."""

import gzip
import json
import threading
from contextlib import closing

import httpx
import pytest

from evalgate.config.suites import Suite
from evalgate.progress import Progress
from evalgate.traffic.budget import Budget
from evalgate.traffic.calls import SuiteCalls
from evalgate.traffic.launches import Launch
from tests.support.model_server import ModelServer, Raw, completion, cut_off
from tests.support.sdk_models import variables_for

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
