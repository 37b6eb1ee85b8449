"""What is graded, of all that a function may return or a command print."""

import json

import pytest

from evalgate.calls.prices import Pricing
from evalgate.errors import TransientFault, UserCodeCrash
from evalgate.records.cases import Case
from evalgate.records.trials import MAX_REPLY_BYTES
from evalgate.targets.conversation import Conversation
from evalgate.targets.returned import ReplyReader

CASE = Case(id="a", input="Hi")
RETRIEVED = {"answer": "Never", "context": ["Within 30 days"]}
COMPLETION = {"id": "yes-1", "choices": [{"message": {"content": "No"}}]}
VALUES = """
import enum, pathlib, types

class Label(enum.Enum):
    GOOD = "fine"

class Answer:
    def __init__(self):
        self.output, self._client = "Paris", object()

class Said:
    def __init__(self, role, content):
        self.role, self.content = role, content

async def tokens():
    for token in ("Par", "is"):
        yield token

def answer(source):
    return eval(source)
"""


def read(value, case=CASE, path=None):
    return ReplyReader(Conversation(case), Pricing(None), "`bot`").returned(value, path)


def test_streams_enums_and_plain_objects(function):
    bot = function(VALUES)
    for source, output in {
        "tokens()": "Paris",
        "{'output': tokens()}": "Paris",
        "Answer()": "Paris",
        "[Said('tool', 'Rome'), Said('assistant', 'Paris')]": "Paris",
        "pathlib.PurePath('Paris')": "Paris",
        "b'Paris'": "Paris",
        "Label.GOOD": "fine",
        "{'label': Label.GOOD}": '{"label": "fine"}',
        "types.SimpleNamespace(city='Paris')": '{"city": "Paris"}',
    }.items():
        assert bot.reply(Conversation(Case(id="a", input=source)), 30).output == output, source
    with pytest.raises(UserCodeCrash, match="`object` has no text"):
        bot.reply(Conversation(Case(id="a", input="object()")), 30)


@pytest.mark.parametrize("rest", [{"output": ""}, {"output": None}, {}, {"answer": "", "code": 1}])
def test_an_error_with_no_answer_is_not_graded(rest):
    with pytest.raises(TransientFault, match="upstream 503"):
        read({"error": "upstream 503", **rest})


def test_an_error_beside_an_answer_or_expected_as_one_is_graded():
    assert read({"output": "Paris", "error": "the cache was cold"}).output == "Paris"
    assert read({"output": 0, "error": "the cache was cold"}).output == "0"
    assert "refund" in read({"intent": "refund", "error": "no order"}).output
    refusal = {"error": "no such order"}
    assert json.loads(read(refusal, Case(id="a", input="", expected=refusal)).output) == refusal


def test_passages_beside_an_answer_are_context_and_not_output():
    reply = read(RETRIEVED)
    assert (reply.output, reply.context) == ('{"answer": "Never"}', ("Within 30 days",))
    assert "billing" in read({"intent": "refund", "context": "billing"}).output
    for answer, key in [("reply", "sources"), ("final_answer", "sourceDocuments")]:
        reply = read({answer: "Never", key: ["Within 30 days"]})
        assert (json.loads(reply.output), reply.context) == ({answer: "Never"}, ("Within 30 days",))


def test_only_a_leading_think_block_is_reasoning():
    assert read("The code is X. </think> Bye").output == "The code is X. </think> Bye"
    assert read("<think>X</think> Bye").output == "Bye"


def test_a_command_that_prints_json(target):
    def printing(text, **settings):
        return target(type="command", argv=["cat"], **settings).reply(
            Conversation(Case(id="a", input=text)), 30
        )

    usage = {"input_tokens": 2_000_000, "output_tokens": 0}
    printed = json.dumps({"output": "hi", "tool_calls": ["f"], "context": "p", "usage": usage})

    reply = printing(printed, format="json", price={"input": 1})

    assert (reply.output, reply.tool_calls[0].name, reply.context) == ("hi", "f", ("p",))
    assert reply.usage.cost == 2
    assert printing(printed).output == printed
    with pytest.raises(UserCodeCrash, match=r"Loading.*logs to stderr"):
        printing(f"Loading\n{printed}", format="json")


def test_grade_reads_a_logged_reply_as_a_run_would(project):
    text = [{"type": "output_text", "text": "No"}]
    replies = [
        COMPLETION,
        json.dumps(COMPLETION),
        {"messages": [{"type": "tool", "content": "yes"}, {"type": "ai", "content": "No"}]},
        {"id": "yes-2", "type": "message", "content": [{"type": "text", "text": "No"}]},
        {"id": "yes-3", "object": "response", "output": [{"type": "message", "content": text}]},
    ]
    rows = [
        {"id": f"{word}{n}", "input": "Hi", "expected": word, "response": reply}
        for word in ("yes", "No")
        for n, reply in enumerate(replies)
    ]
    project.write_cases(rows, "logged.jsonl")
    project.write_cases([{"input": "Other", "expected": "yes"}])
    project.write(
        "evalgate.toml",
        '[suites.s]\ndataset = "cases.jsonl"\ntarget = { type = "command", argv = ["cat"] }\n',
    )
    project.commit()

    cases = project.json("grade", "logged.jsonl").cases

    passed = {name for name, case in cases.items() if case["candidate"]["passes"]}
    assert passed == {"No0", "No1", "No2", "No3", "No4"}


ASKED = "Paris or Rome?"


@pytest.mark.parametrize(
    ("given", "value", "graded"),
    [
        (ASKED, {"query": ASKED, "result": "Rome"}, {"result": "Rome"}),
        (ASKED, {"text": " paris or  Rome?", "label": "travel"}, {"label": "travel"}),
        (ASKED, {"prompt": f"Answer: {ASKED}", "city": "Rome"}, {"city": "Rome"}),
        (ASKED, {"meta": {"q": ASKED}, "city": "Rome"}, {"meta": {}, "city": "Rome"}),
        (ASKED, {"output": {"query": ASKED, "result": "Rome"}}, {"result": "Rome"}),
        (ASKED, {"answer": "Rome", "tool_calls": ["search"]}, {"answer": "Rome"}),
        ({"q": ASKED, "n": 2}, {"query": ASKED, "n": 2, "city": "Rome"}, {"city": "Rome"}),
        (ASKED, [{"query": ASKED, "city": "Rome"}], [{"city": "Rome"}]),
        # These repeat the input, and are the answer.
        ("Paris", {"query": "Paris", "result": "Paris"}, {"result": "Paris"}),
        ("Paris", {"city": "Paris"}, {"city": "Paris"}),
        ({"a": "Paris", "b": "Rome"}, {"best": "Paris", "by": 2}, {"best": "Paris", "by": 2}),
    ],
)
def test_a_field_that_echoes_the_input_is_not_graded_as_text(given, value, graded):
    assert json.loads(read(value, Case(id="a", input=given)).output) == graded


def test_output_names_the_answer(function, target):
    value = {"draft": "Paris", "final": [{"text": "Rome"}], "tool_calls": ["search"], "q": "Hi"}
    printed = Conversation(Case(id="a", input=json.dumps(value)))
    path = "final[-1].text"

    for bot in (
        function("import json\nanswer = json.loads", output=path),
        target(type="command", argv=["cat"], output=path),
    ):
        reply = bot.reply(printed, 30)
        assert (reply.output, reply.tool_calls[0].name) == ("Rome", "search")

    assert json.loads(read(value, path="$").output) == value
    with pytest.raises(UserCodeCrash, match=r'nothing at `reply`.*{"draft"'):
        read(value, path="reply")
    with pytest.raises(TransientFault, match="upstream 503"):
        read({"error": "upstream 503"}, path="reply")


@pytest.mark.parametrize(
    "endless",
    [
        "def answer(_):\n    while True: yield 'x' * 999",
        "async def answer(_):\n    while True: yield {'token': 'x' * 999}",
        "import itertools\ndef answer(_): return {'output': itertools.repeat('x' * 999)}",
    ],
)
def test_an_endless_stream_stops_at_the_limit(function, endless):
    with pytest.raises(UserCodeCrash, match=f"limit of {MAX_REPLY_BYTES >> 20} MB"):
        function(endless).reply(Conversation(CASE), 30)
