"""What GitHub Actions says about the running job, and the files through which a step replies."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
    """None outside GitHub Actions."""
    path = os.environ.get("GITHUB_EVENT_PATH")
    if not path and os.environ.get("GITHUB_ACTIONS") != "true":
        return None
    payload = _read_payload(path) if path else {}
    name = os.environ.get("GITHUB_EVENT_NAME", "")
    origin = _origin(payload)
    default_branch = _text(payload, "repository.default_branch") or None
    run = os.environ.get("GITHUB_RUN_ID", ""), os.environ.get("GITHUB_RUN_ATTEMPT", "")
    trigger = None
    if name == "workflow_run":
        run = _text(payload, "workflow_run.id"), _text(payload, "workflow_run.run_attempt")
        trigger = Trigger(
            head=_text(payload, "workflow_run.head_sha"),
            head_repository=_text(payload, "workflow_run.head_repository.full_name"),
        )
    return Event(
        name=name,
        sha=os.environ.get("GITHUB_SHA", ""),
        origin=origin,
        from_fork=_lacks_secrets(name, payload, origin),
        default_branch=default_branch,
        branch=_pushed_branch(name, payload),
        before=_before(name, payload),
        base_branch=_base_branch(payload),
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


def _origin(payload: Any) -> Origin | None:
    if "pull_request" not in payload:
        return None
    number = _number(_text(payload, "pull_request.number") or _text(payload, "number"))
    repository = os.environ.get("GITHUB_REPOSITORY", "")
    head = _text(payload, "pull_request.head.sha")
    return Origin(repository=repository, pull_request=number, head=head) if number else None


def _lacks_secrets(name: str, payload: Any, origin: Origin | None) -> bool:
    by_dependabot = os.environ.get("GITHUB_ACTOR") == "dependabot[bot]"
    if origin is None or name == "pull_request_target":
        return name == "push" and by_dependabot
    # The head repository is null once a fork has been deleted.
    head_repository = _text(payload, "pull_request.head.repo.full_name")
    return by_dependabot or head_repository.lower() != origin.repository.lower()


def _pushed_branch(name: str, payload: Any) -> str | None:
    ref = _text(payload, "ref")
    return ref.split("/", 2)[2] if name == "push" and ref.startswith("refs/heads/") else None


def _base_branch(payload: Any) -> str | None:
    queued = _text(payload, "merge_group.base_ref").removeprefix("refs/heads/")
    return queued or _text(payload, "pull_request.base.ref") or None


def _before(name: str, payload: Any) -> str | None:
    if name == "merge_group":
        return _text(payload, "merge_group.base_sha") or None
    before = _text(payload, "before")
    return before if _pushed_branch(name, payload) and before.strip("0") else None


def _text(value: Any, path: str) -> str:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return "" if value is None else str(value)


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0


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


def set_outputs(outputs: Mapping[str, str | int]) -> None:
    """For words and numbers of evalgate's own, which hold no line end."""
    with _file("GITHUB_OUTPUT").open("a", encoding="utf-8") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())


def run_url(run_id: int) -> str | None:
    server, repository = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_REPOSITORY")
    if not (server and repository and run_id):
        return None
    return f"{server}/{repository}/actions/runs/{run_id}"


def _file(variable: str) -> Path:
    if not os.environ.get(variable):
        raise UsageError(f"{variable} is not set, so this is not a GitHub Actions step.")
    return Path(os.environ[variable])
