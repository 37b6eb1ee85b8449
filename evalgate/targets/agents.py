"""Coding agents' command lines: how each is readied for a trial, and how its events are read."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from evalgate.calls.credentials import PROVIDERS, Variables
from evalgate.calls.prices import Pricing
from evalgate.calls.replies import reply_from
from evalgate.environments.processes import Finished, how_it_ended
from evalgate.errors import CallFault, RefusedSettings, TransientFault, UserCodeCrash
from evalgate.http_errors import fault_of
from evalgate.records.trials import Reply, ToolCall
from evalgate.redaction import excerpt, redact
from evalgate.templates import as_text, from_json

Event = dict[str, Any]

_OPENS_A_SKILL = {"Skill": "skill", "activate_skill": "name"}
_READS_A_FILE = {"Read": "file_path", "read_file": "file_path"}
_PRINTS_A_SKILL = re.compile(r"\b(?:cat|sed|head|tail|nl|awk|less)\b([^;&|>]*)")
_SKILL_FILE = re.compile(r"([\w.\-]+)/SKILL\.md")
_GEMINI_TURN_LIMIT = 53


class _Session(NamedTuple):
    """What an agent's events say, once it has reached its end."""

    answer: str
    # Each with whether it succeeded.
    calls: Sequence[tuple[ToolCall, bool]]
    # In the shape of some provider's usage object.
    usage: Any
    model: str | None = None
    # The skills that it has, where it says so.
    skills: Sequence[str] | None = None


class Agent(NamedTuple):
    name: str
    # The release on npm whose events these readers were tested with.
    package: str
    # A command line that lets it use skills and edit its workspace, and no more.
    argv: Sequence[str]
    # Any one of these lets it reach a model. The first is the usual one.
    keys: Sequence[str]
    address_variable: str
    instructions: str
    skills_folder: str
    # Returns None if the events stop short of the end. Raises a CallFault if the agent failed.
    read: Callable[[list[Event], int], _Session | None]
    # Defaults for a trial in a workspace. They switch off telemetry and updates, and the agent's
    # own retries, which take minutes and would hide an outage from evalgate's.
    variables: Mapping[str, str] = {}
    home_files: Callable[[Variables], dict[str, str]] = lambda _: {}

    def reply(self, finished: Finished, prompt: str, pricing: Pricing) -> Reply:
        """Raises a CallFault unless the agent worked to its end."""
        # Unlike splitlines, this does not split at the separators that JSON leaves unescaped.
        printed = map(from_json, finished.stdout.split("\n"))
        events = [event for event in printed if isinstance(event, dict) and "type" in event]
        ended = f"{self.name} {how_it_ended(finished.code)}"
        try:
            session = self.read(events, finished.code)
        except (LookupError, TypeError, AttributeError) as error:
            raise RefusedSettings(
                f"The events of {self.name} are not in the shape that evalgate reads ({error!r}). "
                f"It was tested with {self.package}."
            ) from None
        if session is None and (events or finished.code < 0):
            raise TransientFault(f"{ended} before its last event, so its reply was cut off.")
        if session is None:
            said = " ".join(redact(finished.stderr or finished.stdout).split())[-600:]
            raise RefusedSettings(
                f"{ended} and printed no events. It said: {said or 'nothing.'} "
                f"A command line that prints them is `{' '.join(self.argv)}`."
            )
        # A prompt that calls a skill by name has it loaded with no event.
        by_name = re.findall(r"\A/([\w.:\-]+)", prompt)
        used = skills_used(call for call, succeeded in session.calls if succeeded)
        return reply_from(
            session.answer,
            tool_calls=tuple(call for call, _ in session.calls),
            skills=(*(name for name in by_name if name in (session.skills or ())), *used),
            usage=pricing.reported(session.usage),
            model=session.model,
        )


def skills_used(calls: Iterable[ToolCall]) -> tuple[str, ...]:
    """Name the skills that these calls open, with a tool for that or by reading SKILL.md."""
    names = []
    for call in calls:
        given = call.arguments if isinstance(call.arguments, dict) else {}
        if call.name in _OPENS_A_SKILL:
            names.append(as_text(given.get(_OPENS_A_SKILL[call.name])))
        read = _PRINTS_A_SKILL.findall(as_text(given.get("command", "")))
        read.append(as_text(given.get(_READS_A_FILE.get(call.name), "")))
        names += _SKILL_FILE.findall(" ".join(read))
    return tuple(dict.fromkeys(names))


def description_of(skill: str) -> str:
    """Return the `description` in the front matter of a SKILL.md, on one line."""
    front = re.match(r"(?s)\s*---\s*\n(.*?\n)---", skill)
    found = front and re.search(r"(?m)^description:[ >|+\-]*(.*(?:\n(?:[ \t].*)?$)*)", front[1])
    return " ".join(found[1].split()).strip("\"'") if found else ""


def _last(events: list[Event], *types: str) -> Event:
    return next((event for event in reversed(events) if event["type"] in types), {})


def _provider_fault(name: str, status: int | None, message: str) -> CallFault:
    body = from_json(message, otherwise=message)
    if status is None and not isinstance(body, dict):
        return TransientFault(f"{name} got no reply from its model: {excerpt(message, 300)}")
    return fault_of(status or 400, {}, body, f"the model behind {name}")


def _read_codex(events: list[Event], _: int) -> _Session | None:
    if not (end := _last(events, "turn.completed", "turn.failed")):
        return None
    if end["type"] == "turn.failed":
        message = end["error"]["message"]
        if message.startswith("Missing environment variable"):
            raise RefusedSettings(f"codex has no key. {message}")
        status = re.search(r"status:? ([45]\d\d)\b", message)
        raise _provider_fault("codex", int(status[1]) if status else None, message)
    answer, calls = "", []
    for item in (event["item"] for event in events if event["type"] == "item.completed"):
        kind, succeeded = item["type"], item.get("status") != "failed" and not item.get("exit_code")
        if kind == "agent_message":
            answer = item["text"]
        elif kind == "mcp_tool_call":
            calls.append((ToolCall(name=item["tool"], arguments=item.get("arguments")), succeeded))
        elif kind in ("command_execution", "file_change", "web_search"):
            arguments = {key: item[key] for key in ("command", "changes", "query") if key in item}
            calls.append((ToolCall(name=kind, arguments=arguments), succeeded))
    return _Session(answer, calls, end.get("usage"))


def _read_claude(events: list[Event], _: int) -> _Session | None:
    if not (end := _last(events, "result")):
        return None
    if (limit := end.get("subtype", "")).startswith("error_max_"):
        raise UserCodeCrash(f"claude reached its limit before it finished ({limit}).")
    # After an error from the API, the subtype still says "success".
    if end.get("is_error") or limit.startswith("error"):
        message = as_text(end.get("result") or end.get("errors") or limit)
        raise _provider_fault("claude", end.get("api_error_status"), message)
    contents = (
        each["message"]["content"] for each in events if each["type"] in ("assistant", "user")
    )
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    failed = {block["tool_use_id"] for block in blocks if block.get("is_error")}
    calls = [
        (ToolCall(name=block["name"], arguments=block.get("input")), block.get("id") not in failed)
        for block in blocks
        if block["type"] == "tool_use"
    ]
    start = next((event for event in events if event.get("subtype") == "init"), {})
    usage = (end.get("usage") or {}) | {"cost": end.get("total_cost_usd")}
    return _Session(end.get("result") or "", calls, usage, start.get("model"), start.get("skills"))


def _read_gemini(events: list[Event], code: int) -> _Session | None:
    if code == _GEMINI_TURN_LIMIT:
        raise UserCodeCrash("gemini reached its limit of turns before it finished.")
    if not (end := _last(events, "result")):
        return None
    if end["status"] != "success":
        # The exit code is the HTTP status, modulo 256.
        status = next((each for each in (code + 256, code + 512) if 400 <= each <= 511), None)
        message = (end.get("error") or _last(events, "error")).get("message", "")
        raise _provider_fault("gemini", status, message)
    failed = {event.get("tool_id") for event in events if event.get("status") == "error"}
    answer, calls = "", []
    for event in events:
        if event["type"] == "tool_use":
            call = ToolCall(name=event["tool_name"], arguments=event.get("parameters"))
            answer = ""
            calls.append((call, event.get("tool_id") not in failed))
        elif event["type"] == "message" and event["role"] == "assistant":
            answer += event["content"]
    used = end.get("stats") or {}
    usage = used | {"cached_tokens": used.get("cached")}
    return _Session(answer, calls, usage, _last(events, "init").get("model"))


def _codex_home(variables: Variables) -> dict[str, str]:
    """Define Codex's own provider again, as its retries cannot be switched off otherwise."""
    address = variables.get("OPENAI_BASE_URL") or PROVIDERS["openai"]
    key = "CODEX_API_KEY" if variables.get("CODEX_API_KEY") else "OPENAI_API_KEY"
    settings = f"""\
model_provider = "evalgate"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
features.unbounded_connection_retries = false

[model_providers.evalgate]
name = "OpenAI"
base_url = {json.dumps(address)}
env_key = "{key}"
request_max_retries = 0
stream_max_retries = 0
"""
    return {"~/.codex/config.toml": settings}


def _gemini_home(variables: Variables) -> dict[str, str]:
    kind = "gemini-api-key" if variables.get("GEMINI_API_KEY") else "vertex-ai"
    settings = {
        "security": {"auth": {"selectedType": kind}},
        "general": {"maxAttempts": 1, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
    }
    return {"~/.gemini/settings.json": json.dumps(settings)}


AGENTS = {
    "codex": Agent(
        name="codex",
        package="@openai/codex@0.177.4",
        argv=("codex", "exec", "--json", "--sandbox", "workspace-write", "-"),
        keys=("OPENAI_API_KEY", "CODEX_API_KEY"),
        address_variable="OPENAI_BASE_URL",
        instructions="AGENTS.md",
        skills_folder=".agents/skills",
        read=_read_codex,
        home_files=_codex_home,
    ),
    "claude": Agent(
        name="claude",
        package="@anthropic-ai/claude-code@2.1.358",
        argv=(
            *("claude", "-p", "--output-format", "stream-json", "--verbose"),
            *("--permission-mode", "acceptEdits", "--allowedTools", "Skill"),
        ),
        keys=(
            *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
            *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
        ),
        address_variable="ANTHROPIC_BASE_URL",
        instructions="CLAUDE.md",
        skills_folder=".claude/skills",
        read=_read_claude,
        variables={"CLAUDE_CODE_MAX_RETRIES": "0", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    ),
    "gemini": Agent(
        name="gemini",
        package="@google/gemini-cli@0.72.0",
        argv=(
            *("gemini", "--output-format", "stream-json", "--approval-mode", "auto_edit"),
            *("--allowed-tools", "activate_skill"),
        ),
        keys=("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI"),
        address_variable="GOOGLE_GEMINI_BASE_URL",
        instructions="GEMINI.md",
        skills_folder=".agents/skills",
        read=_read_gemini,
        # It will not start in a folder that it has not been told to trust, and each one is new.
        variables={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
        home_files=_gemini_home,
    ),
}
