"""A first suite for a coding agent, from the skills and instructions that the project has."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalgate.commands.init_suite import MODELS, NewSuite, setting, toml
from evalgate.errors import UsageError
from evalgate.prose import counted
from evalgate.targets.agents import AGENTS, description_of

_OWN_CASES = "datasets/skills.jsonl"
_FIRST_TASK = {
    "id": "first-task",
    "input": "Create hello.txt, with the word hello in it.",
    "checks": [{"type": "contains", "file": "hello.txt", "value": "hello"}],
}
# With none named, Gemini picks a model for each task, and is slow to give up in an outage.
_MODELS = {"gemini": "gemini-3.8-flash"}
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


class AgentSuite:
    def __init__(self, wanted: NewSuite, folder: Path, files: Sequence[str]) -> None:
        """`files` are those of the project, relative to `folder`."""
        self._wanted, self._folder, self._agent = wanted, folder, AGENTS[wanted.kind]
        skills = {
            posixpath.dirname(name) or "."
            for name in sorted(files)
            if posixpath.basename(name) == "SKILL.md" and "evals" not in name.split("/")
        }
        # By name, since a repository often links one skill into several agents' folders.
        self._skills = {(folder / path).resolve().name: path for path in sorted(skills)}
        self._with_evals = [
            p for p in self._skills.values() if (folder / p / "evals/evals.json").is_file()
        ]
        self._instructions = self._instructions_among(files)
        if not (skills or self._instructions):
            raise UsageError(
                f"There is no SKILL.md or {self._agent.instructions} in this folder, so there is "
                "nothing to test. Run this where they are, or write one first."
            )
        self._cases = [] if wanted.datasets else list(self._first_cases())

    @property
    def found(self) -> str:
        skills = f"{counted(len(self._skills), 'skill')} ({len(self._with_evals)} with evals.json)"
        return f"Found {' and '.join([*self._instructions, skills])}."

    @property
    def steps(self) -> Iterator[str]:
        agent = self._agent
        yield f"Run `npm install --global {agent.package}`, and export {agent.keys[0]}."
        if self._cases:
            yield f"Put real tasks in {_OWN_CASES}, with checks on the files that they leave."

    def files(self, environment: str) -> dict[Path, str]:
        files = {self._folder / "evalgate.toml": self.configuration(environment)}
        if self._cases:
            lines = (json.dumps(case, ensure_ascii=False) + "\n" for case in self._cases)
            files[self._folder / _OWN_CASES] = "".join(lines)
        return files

    def configuration(self, environment: str) -> str:
        """`environment` is lines for the suite's table."""
        agent, wanted = self._agent, self._wanted
        evals = [_beside(path, "*/evals/evals.json") for path in self._with_evals]
        datasets = [*dict.fromkeys([*wanted.datasets, *evals, *[_OWN_CASES] * bool(self._cases)])]
        by_tag = [_beside(path, "{{tag}}/**") for path in self._skills.values()]
        places = dict(self._instructions)
        for name, path in self._skills.items():
            # A folder that holds the skills alone is copied whole, so that a new one is too.
            if (parent := posixpath.dirname(path)).endswith("skills"):
                places[parent] = agent.skills_folder
            else:
                places[path] = f"{agent.skills_folder}/{name}"
        argv = list(wanted.argv or agent.argv)
        if model := wanted.model or (not wanted.argv and _MODELS.get(agent.name)):
            at = len(argv) - (argv[-1] == "-")
            argv[at:at] = ["--model", model]
        workspace = ", ".join(f"{toml(path)} = {toml(place)}" for path, place in places.items())
        judge = "".join(setting(key, value) for key, value in _JUDGES[agent.name].items())
        return (
            f"[suites.skills]\n{setting('dataset', datasets)}"
            "trials = 5\ntimeout = 600\nconcurrency = 4\n"
            "# An edit to a skill runs only the cases that have its name as a tag.\n"
            f"{setting('watch', [*self._instructions, *dict.fromkeys(by_tag)])}"
            f'reuse = "7d"\n{environment}\n'
            '[suites.skills.target]\ntype = "command"\n'
            "# A workspace is no sandbox. These flags decide what the agent may do.\n"
            f"{setting('argv', argv)}{setting('format', agent.name)}"
            f"workspace = {{ {workspace} }}\n"
        ) + (f"\n[suites.skills.judge]\n{judge}" if evals else "")

    def _instructions_among(self, files: Sequence[str]) -> dict[str, str]:
        """The agent's own file, with any that it names. Lacking that, another's takes its place."""
        own = self._agent.instructions
        others = [each.instructions for each in AGENTS.values() if each.instructions in files]
        if own not in others:
            return dict.fromkeys(others[:1], own)
        text = (self._folder / own).read_text(errors="replace")
        return {name: name for name in others if name == own or f"@{name}" in text}

    def _first_cases(self) -> Iterator[dict[str, object]]:
        """For each skill with no evals, a case that asks whether its description leads to it."""
        if not self._skills:
            yield dict(_FIRST_TASK)
        for name, path in self._skills.items():
            if path not in self._with_evals:
                text = (self._folder / path / "SKILL.md").read_text("utf-8-sig", "replace")
                task = f"Tell me your steps for this kind of task: {description_of(text) or name}"
                checks = [{"type": "skill", "value": name}]
                yield {"id": f"{name}-is-used", "input": task, "tags": [name], "checks": checks}


def _beside(skill: str, pattern: str) -> str:
    """Place a pattern whose first part stands for a skill. A project may be one skill itself."""
    if skill == ".":
        return pattern.partition("/")[2]
    return posixpath.join(posixpath.dirname(skill), pattern)
