"""What GitHub Actions says about the running job, and the files through which a step replies."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from evalgate.errors import UsageError
from evalgate.records.results import Origin

# GitHub drops a step's whole summary once it is larger than this.
SUMMARY_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Trigger:
    """The finished run that started a `workflow_run` job. GitHub vouches for these."""

    head: str
    head_repository: str


@dataclass(frozen=True)
class Event:
    name: str
    sha: str = ""
    origin: Origin | None = None
    # A fork's run or Dependabot's: it has none of the repository's secrets.
    from_fork: bool = False
    default_branch: str | None = None
    # For a push: the branch, and its tip before.
    branch: str | None = None
    # For a merge queue, this is the entry ahead, which may itself be broken and not yet merged.
    before: str | None = None
    # The branch that a pull request or a merge queue leads into. A pull request's payload names a
    # base commit too, but that can lag the test merge.
    base_branch: str | None = None
    # The id and attempt of the run that measures: under `workflow_run`, of the one that did.
    run: tuple[int, int] = (0, 0)
    trigger: Trigger | None = None

    @property
    def run_url(self) -> str | None:
        server, repository, run_id = _variable("SERVER_URL"), _variable("REPOSITORY"), self.run[0]
        is_known = server and repository and run_id
        return f"{server}/{repository}/actions/runs/{run_id}" if is_known else None

    @property
    def advice_for_forks(self) -> str:
        """How to evaluate a pull request whose run gets none of the repository's secrets."""
        number = self.origin.pull_request if self.origin else "NUMBER"
        return (
            "A maintainer who has read the change can evaluate it from a branch, where it runs "
            f"with the repository's secrets: `git fetch origin pull/{number}/head && git push "
            f"origin FETCH_HEAD:refs/heads/evaluate-{number}`, then open a pull request from that "
            "branch."
        )


def current_event() -> Event | None:
    """The event that started this job, or None outside GitHub Actions."""
    path = os.environ.get("GITHUB_EVENT_PATH")
    if not path and os.environ.get("GITHUB_ACTIONS") != "true":
        return None
    payload = _read_payload(path) if path else {}
    said = partial(_text_at, payload)
    name, repository = _variable("EVENT_NAME"), _variable("REPOSITORY")
    run, trigger = (_variable("RUN_ID"), _variable("RUN_ATTEMPT")), None
    if name == "workflow_run":
        run = said("workflow_run.id"), said("workflow_run.run_attempt")
        source = said("workflow_run.head_repository.full_name")
        trigger = Trigger(said("workflow_run.head_sha"), source)
    by_dependabot = _variable("ACTOR") == "dependabot[bot]"
    origin, from_fork = None, name == "push" and by_dependabot
    number = _number(said("pull_request.number") or said("number"))
    if number and "pull_request" in payload:
        head = said("pull_request.head.sha")
        origin = Origin(repository=repository, pull_request=number, head=head)
        # The head repository is null once a fork has been deleted.
        is_foreign = said("pull_request.head.repo.full_name").lower() != repository.lower()
        from_fork = name != "pull_request_target" and (is_foreign or by_dependabot)
    ref = said("ref") if name == "push" else ""
    branch = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
    before = said("before") if branch else said("merge_group.base_sha")
    queued = said("merge_group.base_ref").removeprefix("refs/heads/")
    return Event(
        name=name,
        sha=_variable("SHA"),
        origin=origin,
        from_fork=from_fork,
        default_branch=said("repository.default_branch") or None,
        branch=branch,
        # A new branch was at a commit of all zeros.
        before=before if before.strip("0") else None,
        base_branch=queued or said("pull_request.base.ref") or None,
        run=(_number(run[0]), _number(run[1])),
        trigger=trigger,
    )


def _read_payload(path: str) -> dict[str, Any]:
    try:
        return {**json.loads(Path(path).read_bytes())}
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(
            f"GITHUB_EVENT_PATH names {path}, which cannot be read as an event ({error}). "
            "In a container, mount that file or unset the variable."
        ) from None


def _text_at(value: Any, path: str) -> str:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return "" if value is None else str(value)


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0


def _variable(name: str) -> str:
    return os.environ.get(f"GITHUB_{name}", "")


def append_summary(render: Callable[[int], str]) -> None:
    """`render` is given a number of characters. The step may have used some room already."""
    path = _file("GITHUB_STEP_SUMMARY")
    room = SUMMARY_BYTES - (path.stat().st_size if path.exists() else 0)
    for bytes_a_character in (1, 4):
        text = f"\n{render(room // bytes_a_character - 2)}\n".encode(errors="replace")
        if len(text) <= room:
            break
    else:
        raise UsageError("this step's summary is full. Give evalgate a step of its own.")
    with path.open("ab") as summary:
        summary.write(text)


def set_outputs(**outputs: str | int) -> None:
    """Sets outputs to words and numbers of evalgate's own, which hold no line end."""
    with _file("GITHUB_OUTPUT").open("a", encoding="utf-8") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())


def _file(variable: str) -> Path:
    if not os.environ.get(variable):
        raise UsageError(f"{variable} is not set, so this is not a GitHub Actions step.")
    return Path(os.environ[variable])
