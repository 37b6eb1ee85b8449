"""The files through which a step speaks to its job."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from evalgate.errors import UsageError

# GitHub drops a step's whole summary once it is larger than this.
SUMMARY_BYTES = 1024 * 1024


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
