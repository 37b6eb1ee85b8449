import json

import pytest

from evalgate.calls.prices import Pricing
from evalgate.environments.processes import Finished
from evalgate.errors import FatalFault, RefusedSettings, TransientFault, TrialFault, UserCodeCrash
from evalgate.records.trials import ToolCall, Usage
from evalgate.targets.agents import AGENTS, skills_used


def read(agent, events, code=0, prompt="Go."):
    printed = "A notice.\n" + "".join(json.dumps(e, ensure_ascii=False) + "\n" for e in events)
    return AGENTS[agent].reply(Finished(code, printed, ""), prompt, Pricing(None))


def item(kind, **fields):
    return {"type": "item.completed", "item": {"type": kind, **fields}}


def said(role, **block):
    return {"type": role, "message": {"content": [block]}}


def delta(text):
    return {"type": "message", "role": "assistant", "content": text}


def failed(message):
    return {"type": "turn.failed", "error": {"message": message}}


# In each, the skill `pdf` is opened, `xlsx` fails to open, and the answer follows a remark.
SESSIONS = {
    "codex": [
        item("agent_message", text="Let me look."),
        item("command_execution", command="sh -c 'cat .agents/skills/pdf/SKILL.md'", exit_code=0),
        item("command_execution", command="cat .agents/skills/xlsx/SKILL.md", exit_code=1),
        item("agent_message", text="All\u2028done."),
        {"type": "turn.completed", "usage": {"input_tokens": 90, "output_tokens": 10}},
    ],
    "claude": [
        said("assistant", type="text", text="Let me look."),
        said("assistant", type="tool_use", id="1", name="Skill", input={"skill": "pdf"}),
        said("assistant", type="tool_use", id="2", name="Skill", input={"skill": "xlsx"}),
        said("user", type="tool_result", tool_use_id="2", is_error=True),
        {
            "type": "result",
            "result": "All\u2028done.",
            "total_cost_usd": 0.25,
            "usage": {"input_tokens": 20, "cache_read_input_tokens": 70, "output_tokens": 10},
        },
    ],
    "gemini": [
        delta("Let me look."),
        *(
            {"type": "tool_use", "tool_name": "activate_skill", "tool_id": name}
            | {"parameters": {"name": name}}
            for name in ("pdf", "xlsx")
        ),
        {"type": "tool_result", "tool_id": "xlsx", "status": "error"},
        delta("All\u2028"),
        delta("done."),
        {
            "type": "result",
            "status": "success",
            "stats": {"input_tokens": 90, "output_tokens": 7, "total_tokens": 100},
        },
    ],
}


@pytest.mark.parametrize("agent", AGENTS)
def test_the_answer_calls_skills_and_usage_are_read(agent):
    reply = read(agent, SESSIONS[agent])

    assert (reply.output, len(reply.tool_calls), reply.skills) == ("All\u2028done.", 2, ("pdf",))
    cost = 0.25 if agent == "claude" else None
    assert reply.usage == Usage(input_tokens=90, output_tokens=10, cost=cost)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_stream_with_no_end_is_no_reply_even_with_exit_code_0(agent):
    with pytest.raises(TransientFault, match="cut off"):
        read(agent, SESSIONS[agent][:-1])
    with pytest.raises(RefusedSettings, match="printed no events"):
        read(agent, [], code=2)


CLAUDE_ERROR = {"type": "result", "subtype": "success", "is_error": True, "result": "API Error"}
GEMINI_ERROR = {"type": "result", "status": "error", "error": {"message": "[API Error]"}}


@pytest.mark.parametrize(
    ("agent", "end", "code", "fault"),
    [
        ("codex", failed("exceeded retry limit, last status: 429 Too Many"), 1, TransientFault),
        ("codex", failed("stream disconnected before completion"), 1, TransientFault),
        ("codex", failed("unexpected status 401 Unauthorized: no"), 1, FatalFault),
        ("codex", failed('{"error": {"message": "Too long."}}'), 1, TrialFault),
        ("codex", failed("Missing environment variable: `MY_KEY`."), 1, RefusedSettings),
        ("codex", {"type": "turn.failed"}, 1, RefusedSettings),
        ("claude", CLAUDE_ERROR | {"api_error_status": 429}, 0, TransientFault),
        ("claude", CLAUDE_ERROR | {"api_error_status": 401}, 1, FatalFault),
        ("claude", CLAUDE_ERROR, 1, TransientFault),
        ("claude", CLAUDE_ERROR | {"subtype": "error_max_turns"}, 1, UserCodeCrash),
        ("gemini", GEMINI_ERROR, 429 % 256, TransientFault),
        ("gemini", GEMINI_ERROR, 401 % 256, FatalFault),
        ("gemini", GEMINI_ERROR, 1, TransientFault),
        ("gemini", GEMINI_ERROR, 53, UserCodeCrash),
    ],
)
def test_only_the_agents_own_limit_fails_a_trial(agent, end, code, fault):
    with pytest.raises(fault):
        read(agent, [end], code)


def test_a_prompt_that_calls_a_skill_uses_it_only_if_claude_has_it():
    events = [{"type": "system", "subtype": "init", "skills": ["pdf"]}, {"type": "result"}]
    assert read("claude", events, prompt="/pdf a.pdf").skills == ("pdf",)
    assert read("claude", events, prompt="/xlsx a.xlsx").skills == ()


@pytest.mark.parametrize(
    ("name", "arguments", "used"),
    [
        ("Read", {"file_path": ".claude/skills/pdf/SKILL.md"}, ("pdf",)),
        (
            "Bash",
            {"command": "ls && sed -n '1,200p' a/pdf/SKILL.md b/xlsx/SKILL.md"},
            ("pdf", "xlsx"),
        ),
        ("Bash", {"command": "cat README.md; ls skills/pdf/SKILL.md"}, ()),
        ("Bash", {"command": "cat draft > skills/pdf/SKILL.md"}, ()),
        ("Write", {"file_path": "skills/pdf/SKILL.md"}, ()),
    ],
)
def test_a_skill_is_used_when_it_is_read(name, arguments, used):
    assert skills_used([ToolCall(name=name, arguments=arguments)]) == used
