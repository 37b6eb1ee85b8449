"""A first suite's configuration, for each kind of target."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

MODELS = {"openai": "gpt-6-luna", "anthropic": "claude-haiku-5-5"}
_WATCH = """\
trials = 5
# Skip this suite unless these files, or its own, have changed.
# watch = ["prompts/**", "app/**"]
"""
_ANY_SERVER = """\
# For any compatible server, add its address, and the variable that holds its key, if it has one:
# base_url = "http://127.0.0.1:8080/v1"
# api_key_env = "MY_API_KEY"
"""
_START = ["uvicorn", "app:app", "--port", "{{port}}"]


@dataclass(frozen=True, kw_only=True)
class NewSuite:
    """What is not given gets an example in its place."""

    kind: str
    datasets: Sequence[str] = ()
    model: str | None = None
    url: str | None = None
    function: str | None = None
    argv: Sequence[str] = ()

    @property
    def name(self) -> str:
        stem = PurePosixPath(self.datasets[0]).stem if self.datasets else "assistant"
        return "-".join(re.findall(r"\w+", stem, re.ASCII))[:60] or "evals"

    @property
    def prompt_file(self) -> str | None:
        return f"prompts/{self.name}.md" if self.kind in MODELS else None

    @property
    def to_fill_in(self) -> str:
        """What the user has left to do before it runs, if anything."""
        if self.kind in MODELS:
            key = "" if self.url else f", and export {self.kind.upper()}_API_KEY"
            return f"Put your prompt in {self.prompt_file}{key}."
        if self.kind == "http":
            keys = "`body` and `output`" if self.url else "`start`, `url`, `body` and `output`"
            return f"Fit {keys} in evalgate.toml to your service."
        key = "function" if self.kind == "python" else "argv"
        return "" if self.function or self.argv else f"Set `{key}` in evalgate.toml."

    def configuration(self, environment: str) -> str:
        """`environment` is lines for the suite's table."""
        files = self.datasets or ["datasets/assistant.jsonl"]
        return (
            f"[suites.{self.name}]\n{setting('dataset', files[0] if len(files) == 1 else files)}"
            f"{_WATCH}{environment}\n"
            "# The system under test. `evalgate init --help` lists the other kinds.\n"
            f"[suites.{self.name}.target]\n{setting('type', self.kind)}{self._target()}"
        )

    def _target(self) -> str:
        if self.prompt_file:
            keys = setting("model", self.model or MODELS[self.kind])
            keys += setting("system_file", self.prompt_file)
            if self.url:
                return f'{keys}{setting("base_url", self.url)}# api_key_env = "MY_API_KEY"\n'
            return keys + _ANY_SERVER
        if self.kind == "python":
            told = "# It is given a case's input, and returns the answer.\n"
            return told + setting("function", self.function or "app:answer")
        if self.kind == "command":
            told = "# It reads a case's input on stdin, and prints the answer.\n"
            return told + setting("argv", self.argv or ["./bot"])
        is_started = self.argv or not self.url
        return (
            "# With `start`, evalgate serves this change and its base, each at its own {{port}}.\n"
            f"{'' if is_started else '# '}{setting('start', self.argv or _START)}"
            f"{setting('url', self.url or 'http://127.0.0.1:{{port}}/chat')}"
            'body = { input = "{{input}}" }\n'
            "# The path to the answer in the reply, or in each event of a stream.\n"
            'output = "output"\n'
        )


def setting(key: str, value: str | Sequence[str]) -> str:
    return f"{key} = {toml(value)}\n"


def toml(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
