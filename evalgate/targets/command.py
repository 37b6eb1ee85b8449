"""A program, such as a coding agent: the input on stdin, the output or its events on stdout."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from evalgate.calls.prices import Pricing
from evalgate.config.targets import Argv, TargetSettings, path_in_workspace
from evalgate.environments import workspaces
from evalgate.environments.environment import Environment
from evalgate.environments.processes import how_it_ended, run_program
from evalgate.environments.workspaces import HOME, TrialWorkspace
from evalgate.errors import MissingKeyError, TransientFault, TrialFault, UserCodeCrash
from evalgate.records.cases import Case, Files
from evalgate.records.trials import Reply
from evalgate.redaction import excerpt, redact
from evalgate.targets.agents import AGENTS, Agent
from evalgate.targets.conversation import Conversation
from evalgate.targets.returned import ReplyReader
from evalgate.targets.target import Target
from evalgate.templates import as_text, from_json

_SESSION = "{{session}}"


class CommandSettings(TargetSettings):
    type: Literal["command"]
    argv: Argv
    format: Literal["text", "json", "codex", "claude", "gemini"] = "text"
    output: str | None = None
    # Paths in the project, or a table that gives each one's place in the workspace.
    workspace: list[str] | dict[str, str] | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.agent and self.output is not None:
            raise ValueError(f"the answer of {self.format} is found with no `output`. Remove that.")
        _ = self.workspace_paths
        return self

    @property
    def agent(self) -> Agent | None:
        return AGENTS.get(self.format)

    @property
    def runs_project_code(self) -> bool:
        """An agent's own program, in a workspace, sees only what it is given."""
        agent = self.agent if self.workspace is not None else None
        return not (agent and (self.argv[0] == agent.name or agent.package in self.argv))

    @property
    def workspace_paths(self) -> dict[str, str] | None:
        if self.workspace is None:
            return None
        paths = self.workspace
        places = paths if isinstance(paths, dict) else {path: path for path in paths}
        return {
            path: HOME * place.startswith(HOME) + path_in_workspace(place.removeprefix(HOME))
            for path, place in places.items()
        }

    @property
    def reports_tools(self) -> bool:
        return self.format != "text"

    def files(self) -> list[str]:
        return [word for word in (*self.argv, *(self.workspace or ())) if not word.startswith("/")]


class CommandTarget(Target):
    settings_class = CommandSettings

    def __init__(
        self, settings: CommandSettings, environment: Environment, cases: Sequence[Case]
    ) -> None:
        self._settings, self._agent = settings, settings.agent
        self._pricing = Pricing(settings.price)
        self._argv = environment.program(settings.argv)
        self._folder, self._variables = environment.folder, environment.variables()
        self._workspaces: dict[Conversation, TrialWorkspace] = {}
        self.independent = settings.workspace is not None
        # An attempt that failed may have left its workspace half changed, so the next starts anew.
        self.keeps_state = self.independent or any(_SESSION in word for word in settings.argv)
        if settings.workspace is not None:
            self._place = workspaces.place_for_workspaces()
            self.withhold(())
            for case in cases:
                workspaces.require_room(case, self._given)
            self._require_a_key()

    def withhold(self, tests: Collection[str]) -> None:
        paths = self._settings.workspace_paths or {}
        self._given: Files = workspaces.under_test(paths, self._folder, tests)

    def reply(self, conversation: Conversation, seconds: float) -> Reply:
        argv = [word.replace(_SESSION, conversation.session) for word in self._argv]
        if self._settings.workspace is None:
            return self._run(conversation, argv, seconds)
        case, agent = conversation.case, self._agent
        if conversation not in self._workspaces:
            home = agent.home_files(self._variables) if agent else {}
            files = {**home, **self._given, **case.files}
            self._workspaces[conversation] = TrialWorkspace(self._place, files)
        workspace = self._workspaces[conversation]
        argv = workspaces.with_own_scripts(argv, self._folder, case, self._given)
        reply = self._run(conversation, argv, seconds)
        left = {"files": workspace.changes(), "workspace": workspace.folder}
        return reply.model_copy(update=left)

    def end(self, conversation: Conversation) -> None:
        if workspace := self._workspaces.pop(conversation, None):
            workspace.close()

    def _require_a_key(self) -> None:
        """The empty home holds no login. Settings of the user's own may name any other key."""
        agent, words = self._agent, self._settings.argv
        if not agent or not (Path(words[0]).name == agent.name or agent.package in words):
            return
        has_own_provider = any("model_provider" in word or word == "--oss" for word in words)
        has_own_settings = any(
            name.endswith(("config.toml", "settings.json")) for name in self._given
        )
        if not (has_own_provider or has_own_settings or any(map(self._variables.get, agent.keys))):
            raise MissingKeyError(
                f"The environment variable {agent.keys[0]} is not set, and in a workspace "
                f"{agent.name} has no login of yours. Export it, put it in the suite's `env_file`, "
                "or in CI pass it from a secret."
            )

    def _run(self, conversation: Conversation, argv: Sequence[str], seconds: float) -> Reply:
        workspace = self._workspaces.get(conversation)
        stdin, agent = as_text(conversation.input), self._agent
        folder, variables = self._folder, self._variables
        if workspace:
            variables = workspace.variables({**(agent.variables if agent else {}), **variables})
            folder = Path(workspace.folder)
        try:
            finished = run_program(argv, stdin, seconds, folder, variables, conversation.router)
        except UserCodeCrash as crash:
            # An agent that hangs may be waiting for its provider, which is no failure of a skill.
            raise (TrialFault(str(crash)) if agent else crash) from None
        if workspace:
            finished = finished._replace(stdout=workspace.relative(finished.stdout))
        if agent:
            return agent.reply(finished, stdin, self._pricing)
        if finished.code == 0:
            printed = finished.stdout.removesuffix("\n")
            value = _as_json(printed) if self._settings.format == "json" else printed
            reader = ReplyReader(conversation, self._pricing, "the command")
            return reader.returned(value, self._settings.output)
        said = redact(finished.stderr).strip()[-600:]
        message = f"The command {how_it_ended(finished.code)}" + (f": {said}" if said else ".")
        if finished.code == os.EX_TEMPFAIL:
            raise TransientFault(message)
        raise UserCodeCrash(message)


def _as_json(printed: str) -> Any:
    value = from_json(printed.removeprefix("\ufeff"))
    if value is None:
        raise UserCodeCrash(
            f'The command printed {excerpt(printed, 200)!r}. With `format = "json"`, print one '
            'JSON value, such as {"output": "…"}, and send logs to stderr.'
        )
    return value
