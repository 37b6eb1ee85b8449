"""What the providers' SDKs and the agent frameworks really return, read through a worker."""

import json
import shutil
from pathlib import Path

import pytest

from evalgate.records.cases import Case, Turn
from evalgate.runners.native import converse
from evalgate.targets.conversation import Conversation
from tests.runners.tools import python_with
from tests.support.callers import call_once
from tests.support.model_server import Raw

HERE = Path(__file__).parent
SAID, PIECES, ARGUMENTS = "It is 4 euros.", ("It is ", "4 euros."), {"item": "tea"}
CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "price", "arguments": '{"item":"tea"}'},
}
USAGE = {"input_tokens": 10, "output_tokens": 5}


def events(values, named=False):
    lines = (f"event: {v.get('type')}\n" * named + f"data: {json.dumps(v)}\n\n" for v in values)
    return Raw(body="".join(lines).encode(), headers={"content-type": "text/event-stream"})


def chat(request, pieces=PIECES, calls=True):
    about = {"id": f"r{len(request.body['messages'])}", "model": "m", "created": 0}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    finish = "tool_calls" if calls else "stop"
    if not request.body.get("stream"):
        message = {"content": "".join(pieces), "tool_calls": [CALL] if calls else None}
        choice = {"index": 0, "message": message | {"role": "assistant"}, "finish_reason": finish}
        return Raw(body=about | {"object": "chat.completion", "choices": [choice], "usage": usage})
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces)]
    if calls:
        opening = CALL | {"index": 0, "function": {"name": "price", "arguments": '{"item":'}}
        closing = {"index": 0, "function": {"arguments": '"tea"}'}}
        deltas += [{"tool_calls": [opening]}, {"tool_calls": [closing]}]
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]
    chunks = [{"choices": [choice | {"index": 0}]} for choice in choices]
    chunks.append({"choices": [], "usage": usage})
    return events(about | {"object": "chat.completion.chunk"} | each for each in chunks)


def responses(request):
    text = {"type": "output_text", "text": SAID, "annotations": []}
    output = [
        {"type": "reasoning", "id": "t", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"type": "message", "id": "m", "role": "assistant", "content": [text]},
        {"type": "function_call", "call_id": "c1", **CALL["function"]},
    ]
    whole = {"id": "r", "object": "response", "output": output, "usage": USAGE}
    if not request.body.get("stream"):
        return Raw(body=whole)
    deltas = [{"type": "response.output_text.delta", "delta": piece} for piece in PIECES]
    return events([*deltas, {"type": "response.completed", "response": whole}], named=True)


def anthropic(request):
    thought = {"type": "thinking", "thinking": "Hm", "signature": "s"}
    use = {"type": "tool_use", "id": "c1", "name": "price", "input": ARGUMENTS}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "usage": USAGE}
    if not request.body.get("stream"):
        blocks = [thought, {"type": "text", "text": SAID}, use]
        return Raw(body=message | {"content": blocks, "stop_reason": "tool_use"})
    opened = message | {"content": [], "usage": USAGE | {"output_tokens": 1}}
    sent = [{"type": "message_start", "message": opened}]
    parts = [
        (thought | {"thinking": ""}, "thinking_delta", "thinking", ["Hm"]),
        ({"type": "text", "text": ""}, "text_delta", "text", PIECES),
        (use | {"input": {}}, "input_json_delta", "partial_json", ['{"item":', '"tea"}']),
    ]
    for index, (block, kind, key, pieces) in enumerate(parts):
        at = {"index": index}
        sent.append(at | {"type": "content_block_start", "content_block": block})
        sent += [
            at | {"type": "content_block_delta", "delta": {"type": kind, key: p}} for p in pieces
        ]
        sent.append(at | {"type": "content_block_stop"})
    stop = {"delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 5}}
    return events([*sent, {"type": "message_delta", **stop}, {"type": "message_stop"}], named=True)


def gemini(request):
    def reply(*parts):
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
        return {"candidates": [candidate], "usageMetadata": usage}

    call = {"functionCall": {"name": "price", "args": ARGUMENTS}, "thoughtSignature": "/w=="}
    parts = [{"text": "Hm", "thought": True}, *({"text": piece} for piece in PIECES), call]
    return events(map(reply, parts)) if "stream" in request.path else Raw(body=reply(*parts))


def provider(request):
    ends = {"/completions": chat, "/responses": responses, "/messages": anthropic}
    return next((ends[end] for end in ends if request.path.endswith(end)), gemini)(request)


def summary(reply):
    calls = [(call.name, call.arguments) for call in reply.tool_calls]
    return reply.output, calls, reply.usage.input_tokens, reply.usage.output_tokens


@pytest.mark.slow
def test_the_providers_sdks(target, tmp_path, model, monkeypatch):
    shutil.copy(HERE / "sdk_replies.py", tmp_path)
    monkeypatch.setenv("MODEL_ORIGIN", model.origin)
    model.answer = provider
    bot = target(type="python", function="sdk_replies:answer")
    with_usage = [
        *("chat()", "chat().model_dump_json()", "chat(stream=True)", "async_chat_stream()"),
        *("respond()", "respond(stream=True)"),
        *("claude()", "claude().to_dict()", "claude(stream=True)", "claude_helper()"),
        *("gemini()", "gemini().to_json_dict()", "gemini_stream()"),
    ]
    without = [
        *("chat().choices[0]", "chat().choices[0].message", "respond().output"),
        *("claude().content", "gemini().candidates[0].content", "gemini().parts"),
    ]

    for source in with_usage + without:
        reply = bot.reply(Conversation(Case(id="a", input=source)), 60)
        tokens = (10, 5) if source in with_usage else (None, None)
        assert summary(reply) == (SAID, [("price", ARGUMENTS)], *tokens), source


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["chat/completions", "responses", "messages", "gemini"])
def test_a_service_that_passes_on_a_providers_reply_needs_no_path(target, model, path, stream):
    model.answer = provider
    case, url = Case(id="a", input="Tea?"), f"{model.origin}/{'stream/' * stream}{path}"
    service = target(case, type="http", url=url, body={"messages": [], "stream": stream})

    assert summary(service.reply(Conversation(case), 30)) == (SAID, [("price", ARGUMENTS)], 10, 5)


def agent_model(request):
    """Calls the tool unless it has just answered."""
    is_answered = request.body["messages"][-1]["role"] == "tool"
    gives_up = "Give up" in request.system
    pieces = (["Sorry, no idea"] if gives_up else PIECES) if is_answered else ["Let me see."]
    return chat(request, pieces, calls=not is_answered)


@pytest.fixture
def agents(model, monkeypatch):
    model.answer = agent_model
    monkeypatch.setenv("MODEL_ORIGIN", model.origin)
    return str(python_with("agents"))


@pytest.mark.slow
def test_the_agent_frameworks(target, tmp_path, agents):
    shutil.copy(HERE / "agent_application.py", tmp_path)
    bot = target(type="python", function="agent_application:answer", python=agents)
    modes = ['"values"', '"updates"', '"messages"', '["updates", "messages"]']
    runs = [
        *("graph.invoke(state)", "graph.ainvoke(state)", "graph.invoke(state)['messages']"),
        *("dumpd(graph.invoke(state))", "dumps(graph.invoke(state))"),
        "messages_to_dict(graph.invoke(state)['messages'])",
        *(f"graph.stream(state, stream_mode={mode})" for mode in modes),
        *("graph.astream(state, subgraphs=True)", "graph.astream_events(state)"),
        *("graph.invoke(state, version='v2')", "graph.stream(state, version='v2')"),
        *("with_agents_sdk(asked)", "with_pydantic_ai(asked)"),
    ]

    def read(source):
        return summary(bot.reply(Conversation(Case(id="a", input=source)), 120))

    called = [("price", ARGUMENTS)]
    for source in runs:
        assert read(source) == (SAID, called, 20, 10), source
    for source in ("llm.invoke(asked)", "llm.stream(asked)", "list(llm.stream(asked))"):
        assert read(source) == ("Let me see.", called, 10, 5), source
    assert read("AIMessage('Code: PLUM')") == ("Code: PLUM", [], None, None)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "last_sent"), [("graph.stream", 6), ("remembering", 8)])
def test_a_graph_holds_a_conversation(target, tmp_path, agents, model, name, last_sent):
    shutil.copy(HERE / "agent_application.py", tmp_path)
    case = Case(id="a", input=["Tea?", "Tea?"], turns=(Turn(user="Tea?"), Turn(user="Tea?")))
    bot = target(type="python", function=f"agent_application:{name}", python=agents)

    for _ in range(2):
        with converse(bot, case, call_once, 0) as (reply, fault):
            assert fault is None
        assert [(turn.output, len(turn.tool_calls)) for turn in reply.turns] == [(SAID, 1)] * 2
        assert len(model.requests[-1].body["messages"]) == last_sent


@pytest.mark.slow
def test_a_graph_is_gated_with_no_glue(project, model, agents):
    project.write("app.py", (HERE / "agent_application.py").read_text())
    checks = [{"type": "tool_call", "name": "price"}]
    project.write_cases([{"id": "tea", "input": "Tea?", "expected": "4 euros", "checks": checks}])
    env = {"MODEL_ORIGIN": model.origin}
    project.evalgate("init", "--dataset", "cases.jsonl", "--function", "app:graph.invoke", expect=0)
    project.edit("evalgate.toml", "function =", f'python = "{agents}"\nprocesses = 1\nfunction =')
    project.commit()
    project.evalgate("baseline", expect=0, env=env)
    project.commit()
    project.git("checkout", "--quiet", "-b", "change")

    # The tool's result still holds the expected words.
    project.edit("app.py", "Be brief.", "Give up.")

    assert project.json("check", expect=1, env=env).verdicts == {"tea": "regressed"}
