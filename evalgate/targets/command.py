"""A program: the input on stdin, the output on stdout."""

import json
import os
from collections.abc import Sequence
from typing import Any, Literal

from evalgate.config.targets import Argv, TargetSettings
from evalgate.environments.environment import Environment
from evalgate.errors import TransientFault, UserCodeCrash
from evalgate.records.cases import Case
from evalgate.records.trials import Reply
from evalgate.redaction import excerpt, redact
from evalgate.system.processes import how_it_ended, run_program
from evalgate.targets.conversation import Conversation
from evalgate.targets.prices import Pricing
from evalgate.targets.returned import ReplyReader
from evalgate.targets.target import Target
from evalgate.templates import as_text

_SESSION = "{{session}}"


class CommandSettings(TargetSettings):
    type: Literal["command"]
    argv: Argv
    format: Literal["text", "json"] = "text"
    output: str | None = None

    @property
    def reports_tools(self) -> bool:
        return self.format == "json"

    def files(self) -> list[str]:
        return [word for word in self.argv if not word.startswith("/")]


class CommandTarget(Target):
    settings_class = CommandSettings

    def __init__(
        self, settings: CommandSettings, environment: Environment, cases: Sequence[Case]
    ) -> None:
        self._read = _as_json if settings.format == "json" else _as_text
        self._output = settings.output
        self._pricing = Pricing(settings.price)
        self._argv = environment.program(settings.argv)
        self._folder, self._variables = environment.folder, environment.variables()
        self.keeps_state = any(_SESSION in word for word in settings.argv)

    def reply(self, conversation: Conversation, seconds: float) -> Reply:
        stdin = as_text(conversation.input)
        argv = [word.replace(_SESSION, conversation.session) for word in self._argv]
        finished = run_program(
            argv, stdin, seconds, self._folder, self._variables, conversation.router
        )
        if finished.code == 0:
            reader = ReplyReader(conversation, self._pricing, "the command")
            return reader.returned(self._read(finished.stdout), self._output)
        said = redact(finished.stderr).strip()[-600:]
        message = f"The command {how_it_ended(finished.code)}" + (f": {said}" if said else ".")
        if finished.code == os.EX_TEMPFAIL:
            raise TransientFault(message)
        raise UserCodeCrash(message)


def _as_text(printed: str) -> Any:
    return printed.removesuffix("\n")


def _as_json(printed: str) -> Any:
    try:
        value = json.loads(printed.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        value = None
    if value is None:
        raise UserCodeCrash(
            f'The command printed {excerpt(printed, 200)!r}. With `format = "json"`, print one '
            'JSON value, such as {"output": "…"}, and send logs to stderr.'
        )
    return value
