"""A first suite: for each kind of target, and for a coding agent's skills and instructions."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from evalgate.errors import UsageError
from evalgate.prose import counted
from evalgate.repo.model_use import Code
from evalgate.targets.agents import AGENTS, description_of

CONFIG = "evalgate.toml"
STARTER = Path(__file__).with_name("starter")
MODELS = {"openai": "gpt-6-luna", "anthropic": "claude-haiku-5-5"}
# With none named, Gemini picks a model for each task, and is slow to give up in an outage.
_AGENT_MODELS = {"gemini": "gemini-3.8-flash"}
# Each judge needs no key but the agent's own.
_JUDGES = {
    "codex": {"type": "openai", "model": MODELS["openai"]},
    "claude": {"type": "anthropic", "model": MODELS["anthropic"]},
    "gemini": {
        "type": "openai",
        "model": "gemini-3.5-flash",
        "base_url": "https://generativelanguage.googleapis.com/v1beta/openai",
        "api_key_env": "GEMINI_API_KEY",
    },
}
_EXAMPLE_CASES, _SKILL_CASES = "datasets/assistant.jsonl", "datasets/skills.jsonl"
_BARE_PROMPT = "Answer accurately and briefly.\n"
_FIRST_TASK: dict[str, object] = {
    "id": "first-task",
    "input": "Create hello.txt, with the word hello in it.",
    "checks": [{"type": "contains", "file": "hello.txt", "value": "hello"}],
}


class Wanted(NamedTuple):
    """What the flags ask for. What they do not give gets an example in its place."""

    kind: str
    datasets: Sequence[str] = ()
    model: str | None = None
    url: str | None = None
    function: str | None = None
    argv: Sequence[str] = ()


@dataclass
class Draft:
    # The text of each file to write, by its path from the project's folder.
    files: dict[str, str] = field(default_factory=dict)
    # Sentences on what the project has.
    found: list[str] = field(default_factory=list)
    # What the user does next, in order.
    steps: list[str] = field(default_factory=list)


def toml(value: str | Sequence[str] | Mapping[str, str]) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{toml(key)} = {toml(value[key])}" for key in value) + " }"
    return json.dumps(value, ensure_ascii=False)


def first_suite(wanted: Wanted, code: Code, environment: str) -> Draft:
    """`environment` is lines for the suite's table."""
    if wanted.kind in AGENTS:
        return _for_an_agent(wanted, code, environment)
    datasets = wanted.datasets or [_EXAMPLE_CASES]
    name = "-".join(re.findall(r"\w+", PurePosixPath(datasets[0]).stem, re.ASCII))[:60] or "evals"
    prompt_file = f"prompts/{name}.md"
    target, step = _target(wanted, prompt_file)
    draft = Draft(steps=[step])
    draft.files[CONFIG] = f"""\
[suites.{name}]
dataset = {toml(datasets[0] if len(datasets) == 1 else datasets)}
trials = 5
# Skip this suite unless these files, or its own, have changed.
# watch = ["prompts/**", "app/**"]
{environment}
# The system under test. `evalgate init --help` lists the other kinds.
[suites.{name}.target]
type = "{wanted.kind}"
{target}
"""
    if wanted.kind in MODELS:
        example = (STARTER / "assistant.md").read_text()
        draft.files[prompt_file] = _BARE_PROMPT if wanted.datasets else example
    if not wanted.datasets:
        draft.files[_EXAMPLE_CASES] = (STARTER / "assistant.jsonl").read_text()
    return draft


def _target(wanted: Wanted, prompt_file: str) -> tuple[str, str]:
    """Gives the target's lines, and what the user has left to do before it runs, if anything."""
    kind, _, model, url, function, argv = wanted
    if kind == "python":
        told = "# It is given a case's input, and returns the answer."
        lines = f"{told}\nfunction = {toml(function or 'app:answer')}"
        return lines, "" if function else f"Set `function` in {CONFIG}."
    if kind == "command":
        told = "# It reads a case's input on stdin, and prints the answer."
        lines = f"{told}\nargv = {toml(argv or ['./bot'])}"
        return lines, "" if argv else f"Set `argv` in {CONFIG}."
    if kind == "http":
        start = f"start = {toml(argv or ['uvicorn', 'app:app', '--port', '{{port}}'])}"
        keys = "`body` and `output`" if url else "`start`, `url`, `body` and `output`"
        return (
            "# With `start`, evalgate serves this change and its base, each at its own {{port}}.\n"
            f"{'# ' if url and not argv else ''}{start}\n"
            f"url = {toml(url or 'http://127.0.0.1:{{port}}/chat')}\n"
            'body = { input = "{{input}}" }\n'
            "# The path to the answer in the reply, or in each event of a stream.\n"
            'output = "output"'
        ), f"Fit {keys} in {CONFIG} to your service."
    server, step = f"base_url = {toml(url or 'http://127.0.0.1:8080/v1')}", ""
    if not url:
        told = "For any compatible server, add its address, and the variable that holds its key"
        server = f"# {told}, if it has one:\n# {server}"
        step = f", and export {kind.upper()}_API_KEY"
    return (
        f"model = {toml(model or MODELS[kind])}\nsystem_file = {toml(prompt_file)}\n"
        f'{server}\n# api_key_env = "MY_API_KEY"'
    ), f"Put your prompt in {prompt_file}{step}."


def _for_an_agent(wanted: Wanted, code: Code, environment: str) -> Draft:
    agent = AGENTS[wanted.kind]
    instructions = _instructions(agent.instructions, code)
    # By name, since a repository often links one skill into several agents' folders.
    skills = {
        (code.folder / file.parent).resolve().name: str(file.parent)
        for file in sorted(map(PurePosixPath, code.files))
        if file.name == "SKILL.md" and "evals" not in file.parts
    }
    if not (skills or instructions):
        raise UsageError(
            f"There is no SKILL.md or {agent.instructions} in this folder, so there is nothing to "
            "test. Run this where they are, or write one first."
        )
    workspace, watch, evals, cases = dict(instructions), [*instructions], [], []
    for name, path in skills.items():
        watch.append(_beside(path, "{{tag}}/**"))
        # A folder that holds the skills alone is copied whole, so that a new one is too.
        if (parent := posixpath.dirname(path)).endswith("skills"):
            workspace[parent] = agent.skills_folder
        else:
            workspace[path] = f"{agent.skills_folder}/{name}"
        if (code.folder / path / "evals/evals.json").is_file():
            evals.append(_beside(path, "*/evals/evals.json"))
        else:
            cases.append(_is_used(name, code.text(f"{path}/SKILL.md")))
    if wanted.datasets or not skills:
        cases = [] if wanted.datasets else [_FIRST_TASK]
    argv = list(wanted.argv or agent.argv)
    if model := wanted.model or (not wanted.argv and _AGENT_MODELS.get(agent.name)):
        at = len(argv) - (argv[-1] == "-")
        argv[at:at] = ["--model", model]
    datasets = [*wanted.datasets, *evals, *([_SKILL_CASES] if cases else [])]
    counts = f"{counted(len(skills), 'skill')} ({len(evals)} with evals.json)"
    draft = Draft(found=[f"Found {' and '.join([*instructions, counts])}."])
    draft.steps.append(f"Run `npm install --global {agent.package}`, and export {agent.keys[0]}.")
    draft.files[CONFIG] = f"""\
[suites.skills]
dataset = {toml([*dict.fromkeys(datasets)])}
trials = 5
timeout = 600
concurrency = 4
# An edit to a skill runs only the cases that have its name as a tag.
watch = {toml([*dict.fromkeys(watch)])}
reuse = "7d"
{environment}
[suites.skills.target]
type = "command"
# A workspace is no sandbox. These flags decide what the agent may do.
argv = {toml(argv)}
format = "{agent.name}"
workspace = {toml(workspace)}
"""
    if evals:
        judge = "".join(f'{key} = "{value}"\n' for key, value in _JUDGES[agent.name].items())
        draft.files[CONFIG] += f"\n[suites.skills.judge]\n{judge}"
    if cases:
        draft.files[_SKILL_CASES] = "".join(json.dumps(c, ensure_ascii=False) + "\n" for c in cases)
        draft.steps.append(
            f"Put real tasks in {_SKILL_CASES}, with checks on the files that they leave."
        )
    return draft


def _instructions(own: str, code: Code) -> dict[str, str]:
    """Places the agent's own file, and any that it names. Lacking that, another's stands in."""
    present = [each.instructions for each in AGENTS.values() if each.instructions in code.files]
    if own not in present:
        return dict.fromkeys(present[:1], own)
    return {name: name for name in present if name == own or f"@{name}" in code.text(own)}


def _is_used(skill: str, text: str) -> dict[str, object]:
    """Makes a case that asks whether a skill's description leads the agent to it."""
    task = f"Tell me your steps for this kind of task: {description_of(text) or skill}"
    checks = [{"type": "skill", "value": skill}]
    return {"id": f"{skill}-is-used", "input": task, "tags": [skill], "checks": checks}


def _beside(skill: str, pattern: str) -> str:
    """Places a pattern whose first part stands for a skill. A project may be one skill itself."""
    if skill == ".":
        return pattern.partition("/")[2]
    return posixpath.join(posixpath.dirname(skill), pattern)
