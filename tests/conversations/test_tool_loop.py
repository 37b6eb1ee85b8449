import json
from contextlib import closing

import pytest
from pydantic import TypeAdapter

from evalgate.checks.fingerprints import fingerprints
from evalgate.config.checks import parse_check
from evalgate.config.suites import Suite
from evalgate.datasets.loading import load_dataset
from evalgate.environments.environment import Environment
from evalgate.errors import UsageError, UserCodeCrash
from evalgate.records.cases import Case, Turn
from evalgate.reports.comparing import compare
from evalgate.runners.native import converse
from evalgate.targets.target import open_target
from evalgate.targets.tools import require_known_tools
from tests.support.agents import FORMATS, Call, agent, events_of
from tests.support.callers import call_once

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOLS = [
    {"type": "function", "function": {"name": "find", "description": "Find", "parameters": SCHEMA}},
    {"name": "refund", "input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}},
    {"type": "function", "name": "escalate"},
]
CASE = Case(id="a", input="Hello")


@pytest.fixture
def talk(tmp_path, model):
    def talked(case, tools=TOOLS, **settings):
        (tmp_path / "tools.json").write_text(tools if isinstance(tools, str) else json.dumps(tools))
        usual = {"type": "openai", "model": "m", "base_url": model.url, "tools_file": "tools.json"}
        suite = Suite(dataset="unused", target=usual | settings)
        require_known_tools(suite, tmp_path, [case])
        with (
            closing(open_target(suite, Environment(tmp_path), [case])) as target,
            converse(target, case, call_once, retries=0) as said,
        ):
            return said

    return talked


def sdk_type(api):
    if api == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsNonStreaming as Body
    elif api == "responses":
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsNonStreaming as Body,
        )
    else:
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsNonStreaming as Body,
        )
    return TypeAdapter(Body)


def unrolled(value):
    """pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: unrolled(item) for key, item in value.items()}
    is_many = hasattr(value, "__iter__") and not isinstance(value, str)
    return [unrolled(item) for item in value] if is_many else value


@pytest.mark.parametrize("api", FORMATS)
def test_a_conversation_with_tools_in_the_shapes_that_the_sdk_declares(talk, model, api):
    script = iter(
        [
            [Call("find", {"order": 7}), Call("refund", {"order": 7})],
            "Refunded.",
            [Call("find", {"order": 8}), Call("escalate", {})],
            "Bye.",
        ]
    )
    model.answer = agent(lambda _: next(script))
    turns = tuple(Turn(user=text) for text in ("Refund 7", "And 8?", "Thanks"))
    case = Case(id="a", input=[], turns=turns, tool_results={"find": {"total": 20}})
    results = {"find": "unused", "refund": "done"}
    reply, fault = talk(
        case, **FORMATS[api], tool_results=results, system="S", prompt="> {{input}}"
    )

    assert fault is None
    assert [turn.output for turn in reply.turns] == ["Refunded.", "", "Bye."]
    total = '{"total": 20}'
    assert [call.result for call in reply.tool_calls] == [total, "done", total, None]
    assert (reply.usage.input_tokens, reply.turns[0].usage.input_tokens) == (40, 20)
    last = model.requests[-1]
    assert events_of(last) == [
        *[("system", "S"), ("user", "> Refund 7"), ("call", "find"), ("call", "refund")],
        *[("result", total), ("result", "done"), ("assistant", "Refunded.")],
        *[("user", "> And 8?"), ("call", "find"), ("call", "escalate")],
        *[("result", total), ("result", "No result is available."), ("user", "> Thanks")],
    ]
    sent = json.dumps(last.body)
    assert sent.count('"call_2_1"') == 2
    assert ("sealed" in sent, "cache_control" in sent) == (api != "chat", api == "anthropic")
    # The SDK's type drops any key that it does not know.
    checked = sdk_type(api)
    assert unrolled(checked.validate_python(last.body)) == last.body


def test_a_loop_that_never_ends_fails_with_its_calls(talk, model):
    model.answer = agent(lambda _: [Call("find", {})])
    reply, fault = talk(CASE, tool_results={"find": "nothing"}, max_steps=3)
    assert isinstance(fault, UserCodeCrash)
    assert "still calling `find` after 3 steps" in str(fault)
    assert len(model.requests) == len(reply.tool_calls) == 3
    assert [change.name for change in compare(None, reply).changes] == ["× 3"]

    reply, fault = talk(CASE)
    assert (fault, len(reply.tool_calls), reply.turns) == (None, 1, ())


MISSPELT = {"checks": [parse_check({"type": "not_tool_call", "name": "refnud"})]}
MISSPELT_IN_A_LIST = {
    "checks": [parse_check({"type": "not_tool_call", "value": ["find", "refnud"]})]
}


@pytest.mark.parametrize(
    ("case", "settings", "cause"),
    [
        ({}, {"tool_results": {"fnid": 1}}, "names the tool `fnid`.*`find`"),
        ({"tool_results": {"fnid": 1}}, {}, "case `a`: its `tool_results` names the tool `fnid`"),
        ({"tool_results": {"find": 1}}, {"tools_file": None}, "Define its tools"),
        (MISSPELT, {}, "`not_tool_call` names the tool `refnud`"),
        (MISSPELT_IN_A_LIST, {}, "`not_tool_call` names the tool `refnud`"),
        ({}, {"tools": "[{},]"}, "tools.json: this is not JSON.*line 1"),
        ({}, {"tools": []}, "defines no tool"),
        ({}, {"tools": ["find"]}, "tool 1 is not an object"),
        ({}, {"tools": [{"description": "d"}]}, "tool 1 has no `name`"),
        ({}, {"tools": [{"name": "a", "params": SCHEMA}]}, "has a schema in `params`"),
        ({}, {"tools": TOOLS * 2}, "`find` is defined twice"),
        ({}, {"tools_file": "absent.json"}, "absent.json: No such file"),
        ({"turns": [{"user": "Hi"}]}, {"prompt": "{{id}}"}, "would leave them out"),
    ],
)
def test_bad_tools_are_refused_before_any_call(talk, model, case, settings, cause):
    with pytest.raises(UsageError, match=cause):
        talk(Case(id="a", input="Hello", **case), **settings)
    assert not model.requests


def test_turns_their_checks_and_results_are_part_of_a_fingerprint(tmp_path):
    first = {"user": "a", "checks": [{"type": "not_tool_call"}]}
    case = {"turns": [first, "b"], "tool_results": {"find": 1}}
    edits = [
        {},
        {"turns": [first, "c"]},
        {"turns": ["a", "b"]},
        {"turns": [first, {"user": "b", "expected": "d"}]},
        {"tool_results": {"find": 2}},
    ]
    rows = [json.dumps(case | edit | {"id": str(place)}) for place, edit in enumerate(edits)]
    (tmp_path / "cases.jsonl").write_text("\n".join(rows))
    suite = Suite(dataset="cases.jsonl", target={"type": "openai", "model": "m"})
    cases = load_dataset(tmp_path, suite.dataset, suite.fields).cases
    assert len(set(fingerprints(suite, cases, tmp_path).values())) == len(edits)


def test_a_variant_at_another_provider_keeps_the_tools_and_a_judge_takes_none():
    tools = {"tools_file": "tools.json", "tool_results": {"find": 1}, "max_steps": 3}
    target = {"type": "openai", "model": "m", **tools}
    other = {"other": {"type": "anthropic", "model": "n"}}
    varied = Suite(dataset="unused", target=target, variants=other).variant("other").target
    assert varied.model_dump(include=set(tools)) == tools
    with pytest.raises(ValueError, match="a judge calls no tools"):
        Suite(dataset="unused", target=target, judge=target)
