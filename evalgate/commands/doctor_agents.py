"""Whether a coding agent loads what is under test. None of them says when it does not.

The agent is started once with a stand-in for its model, which notes the request and refuses it.
"""

import json
import posixpath
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from evalgate.calls.addresses import past_other_proxies
from evalgate.environments.environment import Environment
from evalgate.environments.workspaces import under_test
from evalgate.errors import CallFault
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.records.previews import Finding
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.targets.agents import AGENTS, Agent, description_of
from evalgate.targets.command import CommandSettings, CommandTarget
from evalgate.targets.conversation import Conversation

_SECONDS = 60
# An agent may shorten a skill's description, so only this many of its words are looked for.
_WORDS = 6


def loaded(suite: LoadedSuite, case: Case) -> Iterator[Finding]:
    settings = suite.settings.target
    if not (isinstance(settings, CommandSettings) and (agent := settings.agent)):
        return
    if settings.workspace_paths is None:
        text = f"{agent.name} works in your own tree, with the skills and settings in your home."
        fix = f'workspace = ["{agent.instructions}", "{agent.skills_folder}"]'
        yield Finding.of("loaded", "warning", text, "Add to the target:", fix)
        return
    names = {"SKILL.md", *(each.instructions for each in AGENTS.values())}
    files = under_test(settings.workspace_paths, suite.environment.folder)
    sought = [place for place in files if posixpath.basename(place) in names]
    if not sought:
        return
    if not (sent := _first_requests(suite, settings, agent, case)):
        text = f"{agent.name} did not follow {agent.address_variable}, so its request was not seen."
        yield Finding.of("loaded", "untried", text)
    elif missing := [each for each in sought if not _is_in(sent, each, Path(files[each]))]:
        text = (
            f"{agent.name} did not load {listed(missing)}, or only in part, so an edit there may "
            f"pass untested. It reads {agent.instructions}, and each "
            f"{agent.skills_folder}/NAME/SKILL.md with a `name` and a `description`. Check those, "
            "their places in `workspace`, and that `argv` allows skills."
        )
        yield Finding.of("loaded", "warning", text)
    else:
        yield Finding.of("loaded", "ok", f"{agent.name} loaded {listed(sought)}.")


def _is_in(sent: str, place: str, file: Path) -> bool:
    text, words_sent = file.read_text("utf-8-sig", "replace"), _words(sent)
    # Front matter and comments are left out of a request.
    lines = re.sub(r"(?s)<!--.*?-->|\A---\n.*?\n---", "\n", text).strip().splitlines()
    if place.endswith("SKILL.md"):
        # A skill that only users may call is never listed.
        if "disable-model-invocation: true" in text:
            return True
        # Claude takes the first line for a description where there is none.
        words = _words(description_of(text) or "".join(lines[:1])).split()[:_WORDS]
        # Codex lists a skill by its path, and may leave its description out.
        is_listed = "/".join(place.split("/")[-2:]) in sent
        return is_listed or (bool(words) and " ".join(words) in words_sent)
    # An `@path` is replaced by its file.
    return all(_words(line) in words_sent for line in lines if "@" not in line)


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text))


def _first_requests(suite: LoadedSuite, settings: CommandSettings, agent: Agent, case: Case) -> str:
    """Return the text of all that the agent sends until it is refused."""
    texts: list[str] = []

    def note(fields: dict[str, Any]) -> None:
        texts.extend(value for value in fields.values() if isinstance(value, str))

    class Refusing(BaseHTTPRequestHandler):
        timeout = 5

        def do_POST(self) -> None:
            with suppress(ValueError):
                length = int(self.headers["content-length"] or 0)
                json.loads(self.rfile.read(length), object_hook=note)
            self.send_error(400)

        def log_message(self, *_: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        own = suite.environment.own_variables
        environment = Environment(suite.environment.folder, suite.settings)
        redirected = past_other_proxies(own) | {agent.address_variable: address}
        environment.own_variables = own | redirected
        # Codex may be given its provider's address among its arguments.
        argv = [
            re.sub(r"""(base_url\s*=\s*["']?)[^"',}\s]+""", rf"\g<1>{address}", word)
            for word in settings.argv
        ]
        target = CommandTarget(settings.model_copy(update={"argv": argv}), environment, [case])
        conversation = Conversation(case.model_copy(update={"input": "Hello.", "turns": ()}))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            with suppress(CallFault):
                target.reply(conversation, _SECONDS)
        finally:
            target.end(conversation)
            server.shutdown()
    return " ".join(texts)
