"""A model that the providers' own SDKs can read, streamed or not, and an application for each."""

import json

from tests.support.model_server import Raw

PRICE = "price = { input = 1000, output = 2000 }"
# Of 10 tokens in and 5 out.
CALL_COST = 0.02

# `ask(text)`, for each way to call a model.
CLIENTS = {
    "openai": """
import openai
client = openai.OpenAI(max_retries=0)
def ask(text):
    reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
    return reply.choices[0].message.content
""",
    "openai-streamed": """
import openai
client = openai.OpenAI(max_retries=0)
def ask(text):
    stream = client.chat.completions.create(
        model="m", messages=[{"role": "user", "content": text}],
        stream=True, stream_options={"include_usage": True},
    )
    return "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)
""",
    "anthropic": """
import anthropic
client = anthropic.Anthropic(max_retries=0)
def ask(text):
    messages = [{"role": "user", "content": text}]
    return client.messages.create(model="m", max_tokens=99, messages=messages).content[0].text
""",
    "anthropic-streamed": """
import anthropic
client = anthropic.Anthropic(max_retries=0)
def ask(text):
    messages = [{"role": "user", "content": text}]
    with client.messages.stream(model="m", max_tokens=99, messages=messages) as stream:
        return "".join(stream.text_stream)
""",
    # It starts at once, where an SDK takes a second to import.
    "plain": """
import http.client, json, os, urllib.parse
def ask(text):
    url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
    connection = http.client.HTTPConnection(url.netloc)
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]})
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    connection.request("POST", url.path + "/chat/completions", body, headers)
    return json.load(connection.getresponse())["choices"][0]["message"]["content"]
""",
}


def variables_for(server):
    """Both providers' addresses lead to this server."""
    return {
        "OPENAI_BASE_URL": server.url,
        "ANTHROPIC_BASE_URL": server.origin,
        "OPENAI_API_KEY": "sk-openai-key-for-tests",
        "ANTHROPIC_API_KEY": "sk-anthropic-key-for-tests",
    }


def said(request, text, model="m-1"):
    """`text`, in the form that the request asks for."""
    write = _anthropic if request.path.endswith("/messages") else _openai
    whole, events = write(text, model)
    if write is _openai and "stream_options" not in request.body:
        events = [event for event in events if '"usage"' not in event]
    if not request.body.get("stream"):
        return Raw(body=whole, headers={"content-type": "application/json"})
    return Raw(body="".join(events).encode(), headers={"content-type": "text/event-stream"})


def _pieces(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def _openai(text, model):
    head = {"id": "c", "created": 0, "model": model}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    message = {"role": "assistant", "content": text}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    deltas = [({"content": piece}, None) for piece in _pieces(text)] + [({}, "stop")]
    chunks = [{"choices": [{"index": 0, "delta": d, "finish_reason": end}]} for d, end in deltas]
    chunks.append({"choices": [], "usage": usage})
    events = [f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks]
    return head | {"choices": choices, "usage": usage}, [*events, "data: [DONE]\n\n"]


def _anthropic(text, model):
    head = {"id": "m", "type": "message", "role": "assistant", "model": model}
    start = head | {"content": [], "usage": {"input_tokens": 10, "output_tokens": 1}}
    deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(text)]
    events = [
        ("message_start", {"message": start}),
        ("content_block_start", {"index": 0, "content_block": {"type": "text", "text": ""}}),
        *(("content_block_delta", {"index": 0, "delta": delta}) for delta in deltas),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}}),
        ("message_stop", {}),
    ]
    whole = head | {
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 10, "output_tokens": 5},
    }
    return whole, [f"event: {n}\ndata: {json.dumps({'type': n} | e)}\n\n" for n, e in events]
