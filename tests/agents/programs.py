"""The real coding agents, and a scripted model that speaks each one's API."""

import json
import re

from tests.runners.tools import node_modules_with
from tests.support.model_server import Raw

KEY = "made-up-key-for-tests"


def folder_of(agent):
    """Return the folder that holds the program, for PATH."""
    modules = node_modules_with(agent)
    # A script that tests do not run would link Claude's native program into `.bin`.
    native = modules.glob("@anthropic-ai/claude-code-*/claude")
    return next(native).parent if agent == "claude" else modules / ".bin"


def variables_for(agent, model):
    return {
        "codex": {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": model.url},
        "claude": {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.origin},
        "gemini": {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": model.origin},
    }[agent]


def follow_the_skill(request):
    """Open the skill that the task names, write the file as the skill says, and say so."""
    api = next(api for mark, api in _APIS.items() if mark in request.path)
    seen = json.dumps(request.body)
    skill = re.search(r"Task for the (\w+) skill", seen)
    if not skill:
        return api.say("Nothing to do.")
    if "call_write" in seen or (api is _Gemini and seen.count('"functionResponse"') > 1):
        return api.say("Done.")
    if order := re.search(r"Write <([^>]*)> to ([\w.]+\w)", seen):
        return api.write(order[2], order[1] + "\n")
    if "call_open" in seen or '"functionResponse"' in seen:
        return api.say("The skill did not say what to write.")
    return api.open_skill(skill[1])


def do_the_examples_tasks(request):
    """Have Codex read the skill that a task of examples/coding-skills needs, and follow it."""
    seen = json.dumps(request.body)
    is_licence = "License slug.py" in seen
    if "call_open" not in seen:
        return _Responses.open_skill("license-header" if is_licence else "changelog")
    if "call_write" in seen:
        return _Responses.say("Done.")
    if is_licence:
        return _Responses.write("slug.py", re.search(r"# SPDX[^`]*", seen)[0])
    return _Responses.write("CHANGELOG.md", "## Unreleased\n\n- Fixed: an empty title.\n")


def _stream(*events):
    named = (f"event: {each['type']}\n" if "type" in each else "" for each in events)
    text = "".join(f"{n}data: {json.dumps(e)}\n\n" for n, e in zip(named, events, strict=True))
    return Raw(body=text.encode(), headers={"content-type": "text/event-stream"})


class _Responses:
    @classmethod
    def say(cls, text):
        content = [{"type": "output_text", "text": text}]
        return cls._item({"type": "message", "role": "assistant", "content": content})

    @classmethod
    def open_skill(cls, name):
        return cls._run("call_open", f"cat .agents/skills/{name}/SKILL.md")

    @classmethod
    def write(cls, path, text):
        return cls._run("call_write", f"printf '%s' '{text}' > {path}")

    @classmethod
    def _run(cls, call, command):
        arguments = json.dumps({"cmd": command, "login": False})
        return cls._item(
            {
                "type": "function_call",
                "call_id": call,
                "name": "exec_command",
                "arguments": arguments,
            }
        )

    @staticmethod
    def _item(item):
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        return _stream(
            {"type": "response.created", "response": {"id": "r"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "r", "usage": usage}},
        )


class _Messages:
    @classmethod
    def say(cls, text):
        delta = {"type": "text_delta", "text": text}
        return cls._block({"type": "text", "text": ""}, delta, "end_turn")

    @classmethod
    def open_skill(cls, name):
        return cls._use("call_open", "Skill", {"skill": name})

    @classmethod
    def write(cls, path, text):
        return cls._use("call_write", "Write", {"file_path": path, "content": text})

    @classmethod
    def _use(cls, call, name, arguments):
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        block = {"type": "tool_use", "id": call, "name": name, "input": {}}
        return cls._block(block, delta, "tool_use")

    @staticmethod
    def _block(block, delta, stop):
        message = {"id": f"msg_{block.get('id')}", "type": "message", "role": "assistant"}
        message |= {"model": "scripted", "content": [], "usage": {"input_tokens": 100}}
        return _stream(
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": stop},
                "usage": {"output_tokens": 10},
            },
            {"type": "message_stop"},
        )


class _Gemini:
    @classmethod
    def say(cls, text):
        return cls._part({"text": text})

    @classmethod
    def open_skill(cls, name):
        return cls._part({"functionCall": {"name": "activate_skill", "args": {"name": name}}})

    @classmethod
    def write(cls, path, text):
        arguments = {"file_path": path, "content": text}
        return cls._part({"functionCall": {"name": "write_file", "args": arguments}})

    @staticmethod
    def _part(part):
        usage = {"promptTokenCount": 100, "candidatesTokenCount": 7, "thoughtsTokenCount": 3}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return _stream(
            {"candidates": [candidate], "usageMetadata": usage | {"totalTokenCount": 110}}
        )


_APIS = {"/responses": _Responses, "/messages": _Messages, "/models/": _Gemini}
