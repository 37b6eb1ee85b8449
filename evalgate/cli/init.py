import re
import shlex
from pathlib import Path
from typing import Any

import click

from evalgate.cli.output import show, warn
from evalgate.reports.escaping import inert

# Each kind of target, and the flags that it takes. With no --target, the first that fits is meant.
_FLAGS = {
    "openai": {"model", "url"},
    "anthropic": {"model", "url"},
    "python": {"function"},
    "command": {"command"},
    "http": {"url", "command"},
}
# These are never inferred. They take --model and --command.
_AGENTS = ("codex", "claude", "gemini")


@click.command("init")
@click.option(
    "--target", type=click.Choice([*_FLAGS, *_AGENTS]), help="The kind of system under test."
)
@click.option(
    "--dataset", "datasets", metavar="FILE", multiple=True, help="Cases that you have. Repeatable."
)
@click.option("--model", metavar="NAME", help="For openai, anthropic and coding agents.")
@click.option("--url", metavar="URL", help="The endpoint for http, or a model's server.")
@click.option("--function", metavar="MODULE:NAME", help="For python.")
@click.option("--command", metavar="LINE", help="The program for command, or what starts http.")
@click.option(
    "--action",
    metavar="OWNER/REPO@REF",
    help="The workflow's `uses:`. Default: where this evalgate was installed from.",
)
def command(
    target: str | None, datasets: tuple[str, ...], action: str | None, **details: Any
) -> None:
    """Write a configuration and a GitHub workflow here.

    With no flag, it gates the evals that it finds: pytest, vitest, jest, promptfoo or a script. In
    a repository with no code, it writes a prompt and three cases for an OpenAI model.
    """
    from evalgate.cli.progress import progress
    from evalgate.commands.init import init, installed_from
    from evalgate.config.loading import find_project
    from evalgate.starter.suite import NewSuite
    from evalgate.starter.workflow import ACTION_PLACEHOLDER

    if action and not re.fullmatch(r"[\w.\-/]+@[\w.\-/]+|\./[\w.\-/]*", action):
        raise click.UsageError("--action takes OWNER/REPO@REF, such as example/evalgate@v1.")
    action = action or installed_from() or ACTION_PLACEHOLDER
    given = {flag for flag, value in details.items() if value}
    argv = _words(details.pop("command") or "")
    suite = NewSuite(kind=_kind(target, given), datasets=datasets, argv=argv, **details)
    here = Path.cwd().resolve()
    above = find_project(here)
    started = init(here, action, suite if target or datasets or given else None, progress())
    if above and above.folder != here:
        warn(f"{above.path} configures the folder above. These files make a second project.")
    for found in started.found:
        show(inert(found))
    for path, is_new in started.files.items():
        show(inert(f"Wrote {path}" if is_new else f"Kept {path}, which exists"))
    if started.steps:
        show("\nNext:")
    for number, step in enumerate(started.steps, 1):
        show(inert(f"  {number}. {step}"))


def _kind(target: str | None, given: set[str]) -> str:
    flags = _FLAGS | {agent: {"model", "command"} for agent in _AGENTS}
    kinds = [target] if target else ["http"] if given == {"url"} else _FLAGS
    if kind := next((kind for kind in kinds if given <= flags[kind]), None):
        return kind
    unfit = " and ".join(f"--{flag}" for flag in sorted(given - flags.get(target or "", set())))
    raise click.UsageError(
        f"--target {target} takes no {unfit}." if target else f"No kind of target takes {unfit}."
    )


def _words(line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise click.UsageError(f"--command: {error}.") from None
    needs_shell = {"|", "&&", "||", ";", ">", "<"}.intersection(words) or "$" in line
    return ["sh", "-c", line] if needs_shell or re.match(r"\s*\w+=", line) else words
