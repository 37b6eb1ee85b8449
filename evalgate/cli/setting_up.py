"""The flags of the commands that get a project started."""

import re
import shlex
from pathlib import Path
from typing import Any

import click
from click.shell_completion import get_completion_class

from evalgate.cli import options
from evalgate.cli.options import Invocation
from evalgate.cli.output import progress, say, show
from evalgate.errors import UsageError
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


@click.command("demo")
@click.option(
    "--keep",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Build the repository here and leave it, to try other commands in.",
)
@options.reporting()
def demo_command(keep: Path | None, **flags: Any) -> None:
    """See a regression caught, offline, in a temporary repository."""
    import tempfile

    from evalgate.commands.demo import demo

    with tempfile.TemporaryDirectory(prefix="evalgate-demo-") as scratch:
        folder = (keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise UsageError(f"{keep} is not empty. Name a new folder.")
        result, tree = demo(folder, say)
        Invocation(tree, **flags).send(result)
    say(f"\nThat check exited {result.exit_code}. For your own repository, run `evalgate init`.")


@click.command("init")
@click.option(
    "--target", type=click.Choice([*_FLAGS, *_AGENTS]), help="The kind of system under test."
)
@options.repeatable("--dataset", "datasets", metavar="FILE", help="Cases that you have.")
@click.option("--model", metavar="NAME", help="For openai, anthropic and coding agents.")
@click.option("--url", metavar="URL", help="The endpoint for http, or a model's server.")
@click.option("--function", metavar="MODULE:NAME", help="For python.")
@click.option("--command", metavar="LINE", help="The program for command, or what starts http.")
@click.option(
    "--action",
    metavar="OWNER/REPO@REF",
    help="The workflow's `uses:`. Default: where this evalgate was installed from.",
)
def init_command(
    target: str | None, datasets: tuple[str, ...], action: str | None, **details: Any
) -> None:
    """Write a configuration and a GitHub workflow here.

    With no flag, it gates the evals that it finds: pytest, vitest, jest, promptfoo or a script. In
    a repository with no code, it writes a prompt and three cases for an OpenAI model.
    """
    from evalgate.commands.init import init
    from evalgate.commands.init_suite import Wanted

    if action and not re.fullmatch(r"[\w.\-/]+@[\w.\-/]+|\./[\w.\-/]*", action):
        raise click.UsageError("--action takes OWNER/REPO@REF, such as example/evalgate@v1.")
    given = {flag for flag, value in details.items() if value}
    argv = _words(details.pop("command") or "")
    suite = Wanted(_kind(target, given), datasets, argv=argv, **details)
    wanted = suite if target or datasets or given else None
    for line in init(Path.cwd().resolve(), action, wanted, progress()):
        show(inert(line))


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


@click.command("doctor")
@options.config
@options.suites
@options.base
@options.reporting("text", "markdown", "json")
def doctor_command(suites: tuple[str, ...], base: str | None, **flags: Any) -> int:
    """Try one case, and say what works and what is missing.

    It makes one trial here and one on the base, stores neither, and exits 0 if a check could run.
    """
    from evalgate.commands.doctor import doctor

    asked = Invocation(**flags)
    checkup = doctor(asked.tree(), suites, base, asked.progress)
    asked.send(checkup)
    return checkup.exit_code


@click.command("schema")
def schema_command() -> None:
    """Print the JSON Schema of evalgate.toml, for editors."""
    import json

    from evalgate.config.loading import json_schema

    show(json.dumps(json_schema(), indent=2))


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion_command(context: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    \b
    bash, zsh:  eval "$(evalgate completion bash)"
    fish:       evalgate completion fish | source
    """
    completion = get_completion_class(shell)
    assert completion
    show(completion(context.find_root().command, {}, "evalgate", "_EVALGATE_COMPLETE").source())
