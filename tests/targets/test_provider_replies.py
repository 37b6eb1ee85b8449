"""The one reader of providers' replies: what is an answer, what it used, and what is a fault."""

import json

import pytest

from evalgate.calls.prices import Pricing
from evalgate.calls.wire import read_reply
from evalgate.config.targets import Price
from evalgate.environments.model_calls import Received
from evalgate.errors import TransientFault
from evalgate.records.cases import Case
from evalgate.targets.conversation import Conversation
from evalgate.targets.returned import ReplyReader
from tests.support.model_server import Raw, completion

CHAT, GEMINI = "/v1/chat/completions", "/v1beta/models/m:generateContent"
COUNTS = {"prompt_tokens": 100, "completion_tokens": 20}
THOUGHT = {"completion_tokens_details": {"reasoning_tokens": 1000}}


def read(body, path=CHAT, **more):
    content = body.encode() if isinstance(body, str) else json.dumps(body).encode()
    pricing = Pricing(Price(input=1e6, output=2e6))
    return read_reply(Received("here", 200, {}, content), path, pricing, **more)


def events(*chunks):
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


@pytest.mark.parametrize(
    ("usage", "output"),
    [
        (COUNTS | {"total_tokens": 120}, 20),
        (COUNTS | THOUGHT | {"total_tokens": 1120}, 1020),
        (COUNTS | {"total_tokens": 1120}, 1020),
        (COUNTS | THOUGHT, 1020),
        (COUNTS | THOUGHT | {"completion_tokens": 1020, "total_tokens": 1120}, 1020),
        (COUNTS | THOUGHT | {"completion_tokens": 1020}, 1020),
        (COUNTS | {"total_tokens": 0}, 20),
        ({"input_tokens": 100, "output_tokens": 20, "total_tokens": 1120}, 1020),
        ({"promptTokenCount": 100, "candidatesTokenCount": 20, "thoughtsTokenCount": 7}, 27),
        ({"prompt_token_count": 100, "total_token_count": 1120}, 1020),
        ({"inputTokens": 60, "cacheReadInputTokens": 40, "totalTokens": 120}, 20),
    ],
)
def test_reasoning_is_billed_once_wherever_it_is_reported(usage, output):
    used = read(completion({"content": "hi"}, usage=usage).body).usage
    assert (used.input_tokens, used.output_tokens, used.cost) == (100, output, 100 + 2 * output)


@pytest.mark.parametrize("form", [lambda part: part, lambda part: [part], events])
def test_geminis_own_format_is_counted_whole_or_streamed(form):
    usage = {"promptTokenCount": 100, "totalTokenCount": 130}
    said = read(form({"modelVersion": "g", "usageMetadata": usage}), GEMINI)
    assert (said.fault, said.model, said.usage.output_tokens) == (None, "g", 30)


def test_a_later_count_of_zero_erases_nothing_for_the_proxy_or_an_application():
    chunks = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 100, "output_tokens": 1}}},
        {"type": "message_delta", "delta": {}, "usage": {"input_tokens": 0, "output_tokens": 20}},
        {"type": "message_stop"},
    ]
    reader = ReplyReader(Conversation(Case(id="a", input="Hi")), Pricing(None), "`bot`")
    for said in (read(events(*chunks), "/v1/messages", streamed=True), reader.streamed(chunks)):
        assert (said.usage.input_tokens, said.usage.output_tokens) == (100, 20)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"choices": [{"finish_reason": "stop"}]}),
        (CHAT, {"choices": [{"message": {"content": {"text": "hi"}}}]}),
        (CHAT, {"choices": [{"message": {"tool_calls": "find"}}]}),
        ("/v1/responses", {"output": [{"type": "message", "content": [{"type": "output_text"}]}]}),
        ("/v1/messages", {"content": "hi"}),
        ("/v1/messages", {"content": [{"type": "tool_use", "input": {}}]}),
        ("/v1/messages", {"content": [], "stop_reason": "overloaded"}),
    ],
)
def test_a_damaged_reply_is_a_fault_and_no_empty_answer(path, body):
    assert isinstance(read(body, path).fault, TransientFault)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("reason", "is_fault"),
    [
        *((reason, True) for reason in ("insufficient_system_resource", "abort", "network_error")),
        *((reason, False) for reason in ("stop", "length", "eos", "content_filter")),
    ],
)
def test_a_reply_that_the_provider_ended_is_a_fault_and_is_still_billed(reason, is_fault, streamed):
    body = completion({"content": "half an ans"}, reason).body
    said = read(events(body) if streamed else body, streamed=streamed)
    assert isinstance(said.fault, TransientFault) == is_fault
    assert said.usage.output_tokens == 5


@pytest.mark.parametrize(
    ("body", "streamed"),
    [
        (events(completion({"content": "hi"}).body), False),
        (completion({"content": "hi"}).body, True),
        (events({"error": {"message": "overloaded"}}), True),
        ({"status": "ok"}, False),
        ("<html>Down for maintenance</html>", False),
        ("", False),
    ],
)
def test_a_success_that_is_not_what_was_asked_for_is_a_fault(body, streamed):
    assert isinstance(read(body, streamed=streamed).fault, TransientFault)


@pytest.mark.parametrize(("kind", "is_fault"), [("text/plain", False), ("text/html", True)])
def test_an_api_of_another_kind_may_answer_in_plain_text(kind, is_fault):
    said = read_reply(Received("here", 200, {"content-type": kind}, b"Hi"), "/chat", Pricing(None))
    assert bool(said.fault) == is_fault


def test_tools_that_the_model_refuses_are_a_mistake_in_the_settings(scripted):
    said = "Function tools with reasoning_effort are not supported for m in /v1/chat/completions."
    scripted.write("tools.json", '[{"name": "look_up", "parameters": {"type": "object"}}]')
    scripted.set_up("abc", settings="concurrency = 1", target='tools_file = "tools.json"')
    scripted.model.answer = lambda request: Raw(400, {"error": {"message": said}})

    assert 'api = "responses"' in scripted.evalgate("run", expect=2).stderr
    assert len(scripted.model.requests) == 1


@pytest.mark.parametrize(("tools", "sent_back"), [('tools_file = "tools.json"', "Hm."), ("", None)])
def test_reasoning_goes_back_on_every_message_once_there_are_tools(scripted, tools, sent_back):
    scripted.write("tools.json", '[{"name": "look_up", "parameters": {"type": "object"}}]')
    scripted.set_up("a", settings="trials = 1", target=tools)
    scripted.write_cases([{"id": "a", "turns": [{"user": "1"}, {"user": "2", "expected": "ok"}]}])
    scripted.model.answer = lambda _: completion({"content": "ok", "reasoning_content": "Hm."})
    scripted.evalgate("run", expect=0)

    assert scripted.model.requests[1].body["messages"][-2].get("reasoning_content") == sent_back
