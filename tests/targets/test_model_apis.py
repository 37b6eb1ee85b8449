import os
import time
from email.utils import formatdate

import pytest

from evalgate.calls.credentials import at_provider, model_address
from evalgate.calls.prices import CacheUse, Pricing
from evalgate.config.targets import ModelSettings, Price
from evalgate.environments.environment import Environment
from evalgate.errors import FatalFault, MissingKeyError, TransientFault, TrialFault, UsageError
from evalgate.records.cases import Case
from evalgate.records.trials import MAX_REPLY_BYTES
from evalgate.targets.conversation import Conversation
from evalgate.targets.model import ModelTarget
from tests.support.model_server import Raw, completion, cut_off, reset, trickle


@pytest.fixture
def ask(model, tmp_path):
    def ask(reply="fine", input="Hi", seconds=30, extra=None, **settings):
        model.answer = lambda _: reply
        target = ModelSettings(
            **{"type": "openai", "model": "m", "base_url": model.url, **settings}
        )
        case = Case(id="a", input=input, extra=extra or {})
        chat = ModelTarget(target, Environment(tmp_path), [case])
        try:
            return chat.reply(Conversation(case), seconds)
        finally:
            chat.close()

    return ask


def test_only_what_the_user_set_is_sent(ask, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-the-provider")
    ask()
    ask(params={"temperature": 0.2}, api_key_env="OPENAI_API_KEY")

    bare, keyed = model.requests
    assert bare.path == "/v1/chat/completions"
    assert bare.body == {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    assert "authorization" not in bare.headers
    assert keyed.body["temperature"] == 0.2
    assert keyed.headers["authorization"] == "Bearer meant-for-the-provider"


def test_the_providers_address_needs_its_key_and_the_environment_can_move_it(monkeypatch, model):
    target = ModelSettings(type="anthropic", model="m")
    with pytest.raises(MissingKeyError, match="ANTHROPIC_API_KEY"):
        model_address(target, "/v1/messages", os.environ)
    assert at_provider(target, os.environ)

    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-key-for-tests")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.origin)
    assert model_address(target, "/v1/messages", os.environ)[0] == f"{model.url}/messages"
    assert not at_provider(target, os.environ)


def test_azure_keeps_its_query_and_takes_its_key_from_a_header(ask, model, monkeypatch):
    monkeypatch.setenv("AZURE", "a-key-for-tests")
    ask(base_url=f"{model.origin}/deployments/d?api-version=1", headers={"api-key": "${AZURE}"})

    assert model.requests[0].path == "/deployments/d/chat/completions?api-version=1"
    assert model.requests[0].headers["api-key"] == "a-key-for-tests"


@pytest.mark.parametrize("url", ["127.0.0.1:1/v1", "http://", "http://127.0.0.1:port"])
def test_an_address_that_is_none(ask, url):
    with pytest.raises(UsageError, match="not a web address"):
        ask(base_url=url)


def test_case_text_reaches_the_model_unchanged(ask, model):
    text = "{{ other }} {% x ${HOME} \u2028 \\1"
    ask(input=text, extra={"other": "no"}, prompt="Q: {{input}}", system="{{other}} {{example}}")

    assert (model.requests[0].system, model.requests[0].user) == ("no {{example}}", f"Q: {text}")


def test_anthropic_takes_a_chat_with_its_system_prompt_on_top(ask, model):
    chat = [{"role": "system", "content": "Case."}, {"role": "user", "content": "Hi"}]
    blocks = [
        {"type": "thinking", "thinking": "Hmm"},
        {"type": "text", "text": "One "},
        {"type": "tool_use", "name": "look", "input": {"q": 1}},
        {"type": "text", "text": "two"},
    ]
    usage = {"input_tokens": 1, "cache_read_input_tokens": 10, "output_tokens": 3}
    body = {"content": blocks, "usage": usage | {"cache_creation_input_tokens": 100}}

    reply = ask(Raw(body=body), chat, type="anthropic", system="Suite.")

    sent = model.requests[0]
    assert (sent.path, sent.headers["anthropic-version"]) == ("/v1/messages", "2023-06-01")
    assert (sent.body["system"], sent.body["messages"]) == ("Suite.\n\nCase.", chat[1:])
    assert sent.body["max_tokens"] > 0
    assert (reply.output, reply.reasoning, reply.usage.input_tokens) == ("One two", "Hmm", 111)
    assert reply.tool_calls[0].arguments == {"q": 1}


@pytest.mark.parametrize(
    ("message", "output", "reasoning"),
    [
        ({"content": "<think>Lyon?</think>\nParis"}, "Paris", "Lyon?"),
        ({"content": "Lyon?</think>Paris"}, "Paris", "Lyon?"),
        ({"content": "<think>Lyon, or"}, "", "Lyon, or"),
        ({"content": "Use <think>x</think> tags"}, "Use <think>x</think> tags", None),
        ({"content": "Paris", "reasoning_content": "Lyon?"}, "Paris", "Lyon?"),
        ({"content": None, "reasoning": "Lyon?"}, "", "Lyon?"),
        ({"content": None, "refusal": "I cannot."}, "I cannot.", None),
    ],
)
def test_reasoning_is_kept_apart_from_the_answer(ask, message, output, reasoning):
    reply = ask(completion(message))
    assert (reply.output, reply.reasoning) == (output, reasoning)
    assert (reply.raw or reply.output) == (message["content"] or output)


def test_tool_calls_with_no_text_and_with_broken_arguments(ask):
    calls = [{"function": {"name": "f", "arguments": text}} for text in ('{"a": 1}', '{"a":')]
    reply = ask(completion({"content": None, "tool_calls": calls}, "tool_calls"))
    assert [call.arguments for call in reply.tool_calls] == [{"a": 1}, '{"a":']


def error(status, headers=None, **details):
    return Raw(status, {"error": {"message": "no", **details}}, headers or {})


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        *[(error(status), TransientFault) for status in (408, 409, 429, 500, 503, 529)],
        *[(error(status), FatalFault) for status in (301, 401, 402, 403, 404)],
        *[(error(status), TrialFault) for status in (400, 413, 422)],
        (error(429, type="insufficient_quota"), FatalFault),
        (error(429, code="project_spend_limit_exceeded"), FatalFault),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), FatalFault),
        (error(400, message="You have reached your specified API usage limits."), FatalFault),
        (error(400, code="unsupported_value"), FatalFault),
        (error(400, {"x-should-retry": "true"}), TransientFault),
        (error(500, {"x-should-retry": "false"}), TrialFault),
        (error(422, type="budget_exceeded"), FatalFault),
        (error(429, type="budget_exceeded", code="429"), FatalFault),
        (error(400, message="Unrecognized request argument supplied: x", code=None), FatalFault),
        (error(402, {"retry-after": "3"}), TransientFault),
        (error(429, message="Request too large for m: Limit 300, Requested 400."), TrialFault),
        (error(429, message="Request too large for m: Limit 300, Requested 200."), TransientFault),
        (error(200, code=502), TransientFault),
        (error(200, code=402), FatalFault),
        (completion({"content": "half"}, "error"), TransientFault),
        (Raw(body=b"<html>"), TransientFault),
        (Raw(body=b"[" * 100_000), TransientFault),
        (Raw(body={"choices": []}), TransientFault),
        (Raw(body=[1]), TransientFault),
        (Raw(body=b" " * (MAX_REPLY_BYTES + 1)), TrialFault),
        (reset, TransientFault),
        (cut_off, TransientFault),
    ],
    ids=lambda value: getattr(value, "__name__", None) or str(value.status),
)
def test_what_each_fault_means(ask, reply, kind):
    with pytest.raises(kind):
        ask(reply)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after-ms": "250", "retry-after": "7"}, 0.25),
        ({"retry-after": "soon"}, None),
    ],
)
def test_retry_after(ask, headers, seconds):
    with pytest.raises(TransientFault) as raised:
        ask(error(429, headers))
    assert raised.value.retry_after == seconds


def test_gemini_puts_its_error_in_an_array_and_the_wait_in_the_error(ask):
    details = [{"links": []}, {"retryDelay": "1.5s"}]
    body = [{"error": {"code": 429, "message": "You exceeded your quota", "details": details}}]
    with pytest.raises(TransientFault, match=r": You exceeded your quota\.$") as raised:
        ask(Raw(429, body))
    assert (raised.value.retry_after, raised.value.rate_limited) == (1.5, True)


def test_retry_after_as_a_date(ask):
    with pytest.raises(TransientFault) as raised:
        ask(error(429, {"retry-after": formatdate(time.time() + 3600, usegmt=True)}))
    assert 3000 < raised.value.retry_after <= 3600


@pytest.mark.parametrize(
    "reply", [trickle, lambda handler: trickle(handler, b"HTTP/1.1 200 OK\r\nX:")]
)
def test_a_reply_that_trickles_for_ever_meets_the_deadline(ask, reply):
    with pytest.raises(TrialFault, match="timeout"):
        ask(reply, seconds=0.3)


def test_a_proxy_variable_does_not_capture_loopback(ask, monkeypatch, model):
    monkeypatch.setenv("HTTP_PROXY", model.origin)
    ask()
    assert model.requests[0].path == "/v1/chat/completions"


@pytest.mark.parametrize(
    "reply",
    [
        error(400, code="content_filter", param="prompt"),
        error(403, code=403, metadata={"reasons": ["violence"], "flagged_input": "Hi"}),
        Raw(body={"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
        Raw(body={"choices": [{"finish_reason": "SAFETY", "message": None}]}),
    ],
)
def test_a_content_filter_is_a_refusal(ask, reply):
    filtered = ask(reply)
    assert (filtered.refused, filtered.output) == (True, "")


@pytest.mark.parametrize(
    ("details", "kind"),
    [
        ({"message": "Too high", "param": "top_p", "code": None}, FatalFault),
        ({"message": "`top_p` is deprecated for this model."}, FatalFault),
        ({"message": "top_p: Extra inputs are not permitted"}, FatalFault),
        ({"message": "'max_tokens' is too large for the context left"}, TrialFault),
        ({"message": "Invalid image", "param": "messages[0].content"}, TrialFault),
    ],
)
def test_a_400_stops_the_run_only_if_it_blames_a_parameter(ask, details, kind):
    with pytest.raises(kind):
        ask(error(400, **details), params={"top_p": 2, "max_tokens": 9})


@pytest.mark.parametrize("stop", ["pause_turn", "schema_enforcement_failed"])
def test_a_turn_that_anthropic_did_not_finish_is_no_answer(ask, stop):
    body = {"content": [{"type": "text", "text": "So far"}], "stop_reason": stop}
    with pytest.raises(TrialFault, match=stop):
        ask(Raw(body=body), type="anthropic")


def test_a_custom_tool_takes_text(ask):
    call = {"type": "custom", "custom": {"name": "sql", "input": "SELECT {"}}
    [made] = ask(completion({"content": None, "tool_calls": [call]})).tool_calls
    assert (made.name, made.arguments) == ("sql", {"input": "SELECT {"})


def test_several_choices_are_refused_before_any_call(ask, model):
    with pytest.raises(UsageError, match="Remove `n`"):
        ask(params={"n": 2})
    assert not model.requests


def test_cache_writes_are_priced_in_each_apis_shape():
    details = {"cached_tokens": 20, "cache_write_tokens": 40}
    chat = {"prompt_tokens": 70, "completion_tokens": 0, "prompt_tokens_details": details}
    responses = {"input_tokens": 70, "output_tokens": 0, "input_tokens_details": details}
    cache = {"cache_read_input_tokens": 20, "cache_creation_input_tokens": 40}
    messages = {"input_tokens": 10, "output_tokens": 0, **cache}
    for_an_hour = messages | {"cache_creation": {"ephemeral_1h_input_tokens": 40}}

    def costs(pricing):
        shapes = (chat, responses, messages, for_an_hour)
        return [round(pricing.reported(usage).cost * 1e6, 6) for usage in shapes]

    assert costs(Pricing(Price(input=1, cached_input=0.1))) == [62, 62, 62, 92]
    assert costs(Pricing(Price(input=1, cached_input=0.1, cache_write=3))) == [132] * 4
    counts = {"input_tokens": 70, "output_tokens": 0}
    langchain = counts | {"input_token_details": {"cache_read": 20, "cache_creation": 40}}
    codex = counts | {"cached_input_tokens": 20, "cache_write_input_tokens": 40}
    for usage in (langchain, codex):
        cost = Pricing(Price(input=1, cached_input=0.1)).reported(usage).cost
        assert round(cost * 1e6, 6) == 62
    listed = Pricing(None, "anthropic", "claude-haiku-4-5")
    assert listed.cost(70, 0) < listed.cost(70, 0, CacheUse(written=40))


def response(*items, **more):
    return Raw(body={"object": "response", "status": "completed", "output": items, **more})


def said(text):
    return {"type": "message", "content": [{"type": "output_text", "text": text}]}


def test_the_responses_api_takes_a_chat_as_items_and_gives_items_back(ask, model):
    call = {"name": "find", "arguments": '{"order": 7}'}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    chat = [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}, image]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": call}]},
        {"role": "tool", "tool_call_id": "c", "content": "found"},
    ]
    answer = response(
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm"}]},
        said("One "),
        {"type": "function_call", "call_id": "d", **call},
        said("two"),
        usage={"input_tokens": 3, "output_tokens": 4},
        error=None,
    )

    reply = ask(answer, chat, api="responses", system="Suite.", params={"store": False})

    [sent] = model.requests
    assert (sent.path, sent.body.keys()) == ("/v1/responses", {"model", "input", "store"})
    system, user, called, result = sent.body["input"]
    assert system == {"role": "system", "content": "Suite."}
    assert [part["type"] for part in user["content"]] == ["input_text", "input_image"]
    assert called == {"type": "function_call", "call_id": "c", **call}
    assert result == {"type": "function_call_output", "call_id": "c", "output": "found"}
    assert (reply.output, reply.reasoning, reply.usage.output_tokens) == ("One two", "Hmm", 4)
    assert reply.tool_calls[0].arguments == {"order": 7}


def test_a_response_that_did_not_complete(ask):
    def stopped(reason):
        body = response(status="incomplete", incomplete_details={"reason": reason})
        reply = ask(body, api="responses")
        return reply.truncated, reply.refused

    assert stopped("max_output_tokens") == (True, False)
    assert stopped("content_filter") == (False, True)
    with pytest.raises(TransientFault, match="oops"):
        ask(
            response(status="failed", error={"code": "server_error", "message": "oops"}),
            api="responses",
        )
    with pytest.raises(TrialFault, match="queued"):
        ask(response(status="queued"), api="responses")


def test_a_judge_on_the_responses_api(project, model):
    model.answer = lambda _: response(said('{"reason": "Rude.", "verdict": "FAIL"}'))
    project.write_cases([{"id": "a", "input": "Hi"}])
    project.write(
        "evalgate.toml",
        '[suites.s]\ndataset = "cases.jsonl"\ntrials = 1\n'
        'checks = [{ type = "judge", rubric = "Is it polite?" }]\n'
        'target = { type = "command", argv = ["cat"] }\n'
        f'judge = {{ type = "openai", api = "responses", model = "m", base_url = "{model.url}" }}',
    )
    project.commit()

    assert "Rude." in project.json("run", expect=0).stdout
    assert model.requests[0].body["text"]["format"]["type"] == "json_schema"
