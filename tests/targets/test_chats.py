"""A reply that is a chat, or holds one: only the assistant's last message is graded."""

import json

import pytest

from evalgate.calls.prices import Pricing
from evalgate.errors import TransientFault, TrialFault
from evalgate.records.cases import Case
from evalgate.targets.conversation import Conversation
from evalgate.targets.returned import ReplyReader

ASKED, SAID, FOUND = "Paris or Rome?", "Sorry, no idea", "It is Paris"
CASE = Case(id="a", input=ASKED)
ARGUMENTS = {"q": "capital"}


def reader(case=CASE):
    return ReplyReader(Conversation(case), Pricing(None), "`bot`")


def calls(reply):
    return [(call.name, call.arguments) for call in reply.tool_calls]


def user(text=ASKED):
    return {"role": "user", "content": text}


def assistant(text=SAID, tool=None, **more):
    called = [{"function": {"name": tool, "arguments": json.dumps(ARGUMENTS)}}] if tool else None
    return {"role": "assistant", "content": text, "tool_calls": called, **more}


RESULT = {"role": "tool", "content": FOUND}
OPENAI = [user(), assistant("Paris, I think", "search"), RESULT, assistant()]
LANGCHAIN = [
    {"type": "human", "content": ASKED},
    {"type": "ai", "content": "", "tool_calls": [{"name": "search", "args": ARGUMENTS}]},
    {"type": "tool", "content": FOUND},
    {"type": "ai", "content": SAID, "tool_calls": []},
]
CLASSES = {"human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage"}
CHATS = {
    "Chat Completions": OPENAI,
    "LangChain": LANGCHAIN,
    "LangChain.js": [
        {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain_core", "messages", CLASSES[message["type"]]],
            "kwargs": {key: part for key, part in message.items() if key != "type"},
        }
        for message in LANGCHAIN
    ],
    "Responses": [
        user(),
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Paris?"}]},
        {"type": "web_search_call", "status": "completed"},
        {"type": "function_call", "name": "search", "arguments": json.dumps(ARGUMENTS)},
        {"type": "function_call_output", "call_id": "1", "output": FOUND},
        {"type": "message", **assistant([{"type": "output_text", "text": SAID}])},
    ],
    "Anthropic": [
        user([{"type": "text", "text": ASKED}]),
        assistant([{"type": "tool_use", "name": "search", "input": ARGUMENTS}]),
        user([{"type": "tool_result", "content": FOUND}]),
        assistant([{"type": "thinking", "thinking": "Paris?"}, {"type": "text", "text": SAID}]),
    ],
    "Gemini": [
        {"role": "user", "parts": [{"text": ASKED}]},
        {"role": "model", "parts": [{"functionCall": {"name": "search", "args": ARGUMENTS}}]},
        {"role": "user", "parts": [{"functionResponse": {"response": {"result": FOUND}}}]},
        {"role": "model", "parts": [{"text": "Paris?", "thought": True}, {"text": SAID}]},
    ],
    "Bedrock": [
        user([{"text": ASKED}]),
        assistant([{"toolUse": {"name": "search", "input": ARGUMENTS}}]),
        user([{"toolResult": {"content": [{"text": FOUND}]}}]),
        assistant([{"reasoningContent": {"reasoningText": {"text": "Paris?"}}}, {"text": SAID}]),
    ],
    "AI SDK": [
        assistant([{"type": "tool-call", "toolName": "search", "input": ARGUMENTS}]),
        {"role": "tool", "content": [{"type": "tool-result", "output": FOUND}]},
        assistant([{"type": "reasoning", "text": "Paris?"}, {"type": "text", "text": SAID}]),
    ],
    "earlier turns": [user("Hello"), assistant("", "greet"), assistant("Paris!"), *OPENAI],
    "asked twice": [user(), assistant("", "greet"), assistant("Paris!"), *OPENAI],
    "in a template": [user(f"Answer this: {ASKED}"), *OPENAI[1:3], user("Again"), assistant()],
    "with a critic": [*OPENAI[:3], assistant("Paris"), user(f"Sure? {ASKED}"), assistant()],
    "with odd items": [ASKED, *OPENAI[1:], {"type": "checkpoint", "note": FOUND}],
    "pairs": [["user", ASKED], *OPENAI[1:3], ["assistant", SAID]],
}
HOLDERS = {
    "bare": lambda chat: chat,
    "state": lambda chat: {"messages": chat, "hint": FOUND, "status": "ok"},
    "nested": lambda chat: {"values": {"messages": chat}, "next": []},
    "under output": lambda chat: {"output": {"messages": chat}, "metadata": {}},
    "beside history": lambda chat: {"messages": chat, "history": [user("Hi"), assistant(FOUND)]},
    "as text": lambda chat: json.dumps({"messages": chat}),
}


@pytest.mark.parametrize("chat", CHATS)
def test_the_last_message_is_the_output_and_the_calls_are_this_turns(chat):
    for name, hold in HOLDERS.items():
        reply = reader().returned(hold(CHATS[chat]))
        assert (reply.output, calls(reply)) == (SAID, [("search", ARGUMENTS)]), name


@pytest.mark.parametrize(
    ("value", "output"),
    [
        ([{"type": "thinking", "thinking": "Paris?"}, {"type": "text", "text": SAID}], SAID),
        (assistant(f"<think>Paris?</think>{SAID}"), SAID),
        ({"model": "m", "message": assistant(thinking="Paris?"), "done": True}, SAID),
        ({"output": {"message": assistant([{"text": SAID}])}, "stopReason": "end_turn"}, SAID),
        ({"type": "message", **assistant([{"type": "output_text", "text": SAID}])}, SAID),
        ({"question": user(), "answer": assistant()}, SAID),
        ({"messages": OPENAI, "output": "Rome"}, "Rome"),
        ({"messages": OPENAI, "output": None}, SAID),
        ({"messages": OPENAI, "structured_response": {"city": "Rome"}}, '{"city": "Rome"}'),
        # The assistant has said nothing in this turn.
        ({"messages": [user("Hi"), assistant(FOUND), user()]}, ""),
        ({"messages": [user(), assistant("", "search"), RESULT]}, ""),
        ({"messages": [user()], "intent": "travel"}, '{"intent": "travel"}'),
        ({"chat_history": [user("Hi"), assistant(FOUND)], "city": "Rome"}, '{"city": "Rome"}'),
        ({"messages": [user("Hi"), assistant(FOUND)], "answer": "Rome"}, '{"answer": "Rome"}'),
    ],
)
def test_where_the_answer_is(value, output):
    assert reader().returned(value).output == output


@pytest.mark.parametrize(
    "value",
    [
        {"role": "admin", "content": "All pages"},
        {"role": "assistant", "name": "Ada"},
        {"type": "function", "content": "def f(): pass"},
        {"messages": ["Saved", "Sent"]},
        [["user", "read"], ["system", "write"]],
        [{"type": "text", "text": "Try these"}, {"type": "product", "name": "Tea"}],
        [],
    ],
)
def test_data_that_only_looks_like_a_chat_is_graded_whole(value):
    assert json.loads(reader().returned(value).output) == value


@pytest.mark.parametrize(
    ("value", "expected", "graded"),
    [
        ({"messages": OPENAI, "intent": "travel"}, {"intent": "travel"}, None),
        (assistant(), {"role": "assistant", "content": SAID}, None),
        (assistant(intent="travel"), {"intent": "travel"}, None),
        (assistant('{"name": "Ada"}', name="agent"), {"name": "Ada"}, {"name": "Ada"}),
        ({"messages": [assistant('{"city": "Rome"}')]}, {"city": "Rome"}, {"city": "Rome"}),
    ],
)
def test_an_expected_object_is_looked_for_where_its_keys_are(value, expected, graded):
    reply = reader(Case(id="a", input=ASKED, expected=expected)).returned(value)
    assert json.loads(reply.output) == (graded or value)


def test_messages_that_were_the_input_are_no_part_of_the_reply():
    for given in (OPENAI[:3], {"messages": OPENAI[:3]}):
        read = reader(Case(id="a", input=given)).returned
        assert (read(OPENAI).output, calls(read(OPENAI))) == (SAID, [])
        assert read(OPENAI[:3]).output == ""


def test_usage_is_that_of_this_turns_messages_and_unknown_if_one_lacks_it():
    def used(tokens):
        return assistant(usage_metadata={"input_tokens": tokens, "output_tokens": 1})

    usage = reader().returned([user("Hi"), used(100), user(), used(3), RESULT, used(4)]).usage
    assert (usage.input_tokens, usage.output_tokens) == (7, 2)
    assert reader().returned([user(), used(3), assistant()]).usage.input_tokens is None


def test_usage_and_the_reason_for_stopping_may_stand_beside_the_message():
    ollama = {"done": True, "done_reason": "length", "prompt_eval_count": 3, "eval_count": 4}
    bedrock = {"stopReason": "max_tokens", "usage": {"inputTokens": 3, "outputTokens": 4}}
    for value in (
        ollama | {"message": assistant()},
        bedrock | {"output": {"message": assistant()}},
    ):
        reply = reader().returned(value)
        assert (reply.usage.input_tokens, reply.usage.output_tokens, reply.truncated) == (
            3,
            4,
            True,
        )


def test_how_the_model_stopped_is_read_as_for_a_model_target():
    def ended(**about):
        reply = reader().returned({"type": "ai", "content": "", "response_metadata": about})
        return reply.refused, reply.truncated

    assert ended(finish_reason="stop") == ended(finish_reason="STOP") == (False, False)
    assert ended(finish_reason="length") == ended(finish_reason="MAX_TOKENS") == (False, True)
    assert ended(stop_reason="refusal") == ended(finish_reason="SAFETY") == (True, False)
    with pytest.raises(TransientFault):
        ended(finish_reason="insufficient_system_resource")
    with pytest.raises(TrialFault):
        ended(stop_reason="pause_turn")
    with pytest.raises(TransientFault, match="upstream 503"):
        reader().returned({"messages": [user()], "error": "upstream 503"})


@pytest.mark.parametrize(
    ("chunks", "output"),
    [
        (["Ro", "me", {"usage": {"input_tokens": 1}}], "Rome"),
        ([{"input": ASKED}, {"docs": [FOUND]}, {"answer": "1"}, {"answer": "1"}], {"answer": "11"}),
        ([{"q": ASKED, "answer": "Paris"}, {"q": ASKED, "answer": "Rome"}], {"answer": "Rome"}),
        ([{"message": assistant(part), "done": part == "me"} for part in ("Ro", "me")], "Rome"),
        ([{"messages": OPENAI[:end]} for end in (1, 2, 3, 4)], SAID),
        ([{"city": "Rome"}, {"city": "Oslo"}], [{"city": "Rome"}, {"city": "Oslo"}]),
        ([], ""),
    ],
)
def test_a_stream_is_read_as_what_it_adds_up_to(chunks, output):
    assert reader().streamed(chunks).output == (
        output if isinstance(output, str) else json.dumps(output)
    )
