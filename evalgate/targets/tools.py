"""A model target's tools: their definitions in any provider's format, and what they answer."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from evalgate.config.checks import ToolCalled
from evalgate.config.loading import read_text
from evalgate.config.suites import Suite
from evalgate.config.targets import ModelSettings, TargetSettings
from evalgate.config.validation import nearest
from evalgate.errors import UsageError
from evalgate.records.cases import Case
from evalgate.templates import placeholders

# As OpenAI, Anthropic and MCP call it.
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_FUNCTION_KEYS = ("type", "function", "name", "description", "strict", *_SCHEMA_KEYS)


def with_tools(settings: ModelSettings, folder: Path) -> ModelSettings:
    """Return the settings with the tools of `tools_file` in `params`, in their API's format."""
    if settings.tools_file:
        tools = [*settings.params.get("tools", ()), *_read(settings, settings.tools_file, folder)]
        settings = settings.model_copy(update={"params": settings.params | {"tools": tools}})
        for name, times in Counter(_names(settings)).items():
            if times > 1:
                raise UsageError(f"{settings.tools_file}: `{name}` is defined twice. Keep one.")
    _require_defined(settings.tool_results, settings, "The target's `tool_results`")
    return settings


def results_for(case: Case, settings: ModelSettings) -> dict[str, Any]:
    # For a model with no tools, a case's field of this name is data.
    is_data = not (settings.tools_file or "tools" in settings.params)
    return settings.tool_results if is_data else settings.tool_results | case.tool_results


def require_known_tools(suite: Suite, folder: Path, cases: Sequence[Case]) -> None:
    """Refuse a misspelt tool. It would get no result, and `not_tool_call` could never fail."""
    if not isinstance(suite.target, ModelSettings):
        return
    settings = with_tools(suite.target, folder)
    templates = [settings.system or "", settings.prompt or ""]
    templates += [read_text(folder, name) for name in settings.files()]
    is_data = any(name.startswith("tool_results") for name in placeholders("\n".join(templates)))
    for case in cases:
        if not is_data:
            _require_defined(case.tool_results, settings, f"{case.where}: its `tool_results`")
        if settings.tools_file:
            of_turns = (check for turn in case.turns for check in turn.checks)
            for check in (*suite.checks, *case.checks, *of_turns):
                if isinstance(check, ToolCalled):
                    _require_defined(_named_by(check), settings, f"{case.where}: `{check.label}`")


def _named_by(check: ToolCalled) -> list[str]:
    """Return the tools that a check names outright, and not by a template or in JSON text."""
    items = check.value if isinstance(check.value, list) else [check.value]
    named = (item.get("name") if isinstance(item, dict) else item for item in (check.name, *items))
    return [name for name in named if isinstance(name, str) and re.fullmatch(r"[\w.-]+", name)]


def _require_defined(wanted: Iterable[str], settings: ModelSettings, source: str) -> None:
    for name in wanted:
        if name not in (known := _names(settings)):
            hint = nearest(name, known) if known else "Define its tools in a `tools_file`."
            raise UsageError(f"{source} names the tool `{name}`, which the target lacks. {hint}")


def _names(settings: ModelSettings) -> list[str]:
    """Return the tools' names. One that the provider runs itself may have none."""
    names = []
    tools = settings.params.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        match tool:
            case {"name": name} | {"function": {"name": name}} | {"custom": {"name": name}}:
                names.append(str(name))
    return names


def _read(settings: ModelSettings, name: str, folder: Path) -> list[dict[str, Any]]:
    try:
        written = json.loads(read_text(folder, name))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name}: this is not JSON: {error}. Correct it there.") from None
    tools = written.get("tools", [written]) if isinstance(written, dict) else written
    if not isinstance(tools, list) or not tools:
        raise UsageError(f"{name} defines no tool. Write a list of them, or remove `tools_file`.")
    converted = []
    for number, tool in enumerate(tools, 1):
        try:
            converted.append(_converted(tool, settings))
        except ValueError as error:
            raise UsageError(f"{name}: tool {number} {error}.") from None
    return converted


def _converted(tool: Any, settings: ModelSettings) -> dict[str, Any]:
    if not isinstance(tool, dict):
        raise ValueError("is not an object. Give it a `name`, a `description` and `parameters`")
    if tool.get("type") not in (None, "function") and "input_schema" not in tool:
        # Only its own provider knows a built-in or free-text tool.
        return tool
    function = tool | tool["function"] if isinstance(tool.get("function"), dict) else tool
    if not isinstance(function.get("name"), str) or not function["name"]:
        raise ValueError("has no `name`. Add one")
    schema = next((function[key] for key in _SCHEMA_KEYS if function.get(key)), None)
    if not isinstance(schema, dict | None):
        raise ValueError("has parameters that are not a JSON Schema. Write them as an object")
    unknown = {key: value for key, value in function.items() if key not in _FUNCTION_KEYS}
    if schema is None and (key := next((k for k in unknown if _is_schema(unknown[k])), None)):
        raise ValueError(f"has a schema in `{key}`. Call that `parameters` or `input_schema`")
    plain = {key: function[key] for key in ("name", "description", "strict") if key in function}
    if tool.get("type") == "function" and "function" not in tool and settings.api == "responses":
        return {"parameters": None, "strict": None} | tool
    plain["parameters"] = schema or {"type": "object", "properties": {}}
    # An option such as `cache_control` is known only to the provider that it was written for.
    own_format = "input_schema" if settings.type == "anthropic" else "parameters"
    plain |= unknown if own_format in function else {}
    if settings.type == "anthropic":
        return {own_format if key == "parameters" else key: plain[key] for key in plain}
    if settings.api == "responses":
        # Here alone a tool is strict unless it says otherwise.
        return {"type": "function", "strict": False, **plain}
    return {"type": "function", "function": plain}


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict) and "properties" in value


class CallCount(NamedTuple):
    usual: float
    most: int


def call_count(case: Case, target: TargetSettings | None, measured: float | None) -> CallCount:
    """How many calls a trial makes to its target: one for each turn and each step of a tool loop.

    `measured` is an earlier run's mean. With none, each tool that has a result is used once.
    """
    turns = len(case.turns) or 1
    if not (isinstance(target, ModelSettings) and (results := results_for(case, target))):
        return CallCount(turns, turns)
    most = turns * target.max_steps
    return CallCount(min(max(measured or turns + len(results), turns), most), most)
