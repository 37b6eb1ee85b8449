import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evalgate.cli import options
from evalgate.cli.output import fail, say, show, wants_color, warn
from evalgate.errors import EvalgateError
from evalgate.prose import listed
from evalgate.reports.escaping import inert

if TYPE_CHECKING:
    from evalgate.project.base_commit import Push
    from evalgate.system.git import Repository

_STOPPED = """
evalgate stopped this push of `{ref}`.
  See it again:    evalgate show {commit}{config}
  If it is meant:  run the `evalgate accept` above, commit, and push again
  Push anyway:     git push --no-verify"""
_DOES_NOT_LOAD = """
evalgate stopped this push of `{ref}`, which does not load although its base does.
  Mend it, commit, and push again. To push anyway: git push --no-verify"""


@click.group("hook")
def command() -> None:
    """Check commits before they are pushed."""


@command.command()
@options.configs
def install(configs: tuple[Path, ...]) -> None:
    """Install the pre-push hook, or add it to husky, lefthook or pre-commit."""
    from evalgate.commands.install_hook import install_hook
    from evalgate.project.scope import Scope

    # A folder that only has configurations below it is named itself, to cover later ones too.
    for scope in [Scope.open([config]) for config in configs or [Path.cwd()]]:
        for done in install_hook(scope.trees[0].repository, scope.folder):
            show(inert(done))


@command.command()
def uninstall() -> None:
    """Remove the pre-push hook, and put back any earlier one."""
    from evalgate.commands.install_hook import uninstall_hook
    from evalgate.system.git import Repository

    for done in [*uninstall_hook(Repository(Path.cwd()))] or ["evalgate's hook is not installed."]:
        show(inert(done))


@command.command()
@click.option(
    "--config",
    "configs",
    metavar="PATH",
    multiple=True,
    help="A configuration or its folder, from the repository's top. Repeatable.",
)
@click.argument("remote", default="origin")
@click.argument("url", required=False)
def run(configs: tuple[str, ...], remote: str, url: str | None) -> int:
    """Check a push. git and hook managers call this."""
    from evalgate.project.base_commit import pushes_from
    from evalgate.system.git import Repository

    repository = Repository(Path.cwd())
    lines = "" if sys.stdin.isatty() else os.fsdecode(sys.stdin.buffer.read())
    for push in pushes_from(repository, remote, lines, os.environ, configs or (".",)):
        try:
            if _stops(repository, push, configs or (".",)):
                return 1
        except EvalgateError as error:
            warn(f"evalgate did not check `{push.ref}`, and lets the push go. {error}")
    return 0


def _stops(repository: "Repository", push: "Push", places: tuple[str, ...]) -> bool:
    from evalgate.project.finding import configs_in
    from evalgate.project.watch import touches_nothing

    configs = configs_in(repository, push.commit, places)
    touched = [each for each in configs if not touches_nothing(repository, push, each)]
    if not touched:
        why = "changes nothing that is watched"
        if not configs:
            why = f"has no configuration in {listed(places)}"
        say(f"evalgate: skipped, as `{push.ref}` {why}.")
        return False
    from evalgate.cli.progress import progress
    from evalgate.commands.hook import DoesNotLoadError, check_push
    from evalgate.reports.document import Detail
    from evalgate.reports.result import compose, with_warnings
    from evalgate.reports.text import to_text

    try:
        result = check_push(repository, push, touched, progress())
    except DoesNotLoadError as error:
        fail(str(error))
        say(_DOES_NOT_LOAD.format(ref=push.ref))
        return True
    if result is None:
        return False
    if result.result == "inconclusive":
        warn(f"evalgate could not measure `{push.ref}`, and lets the push go: {result.reason}")
    elif result.exit_code:
        show(to_text(compose(result, Detail(background=False)), wants_color(), verbose=True))
        where = next(s.config for s in result.suites if s.result == result.result) or result.project
        config = "" if where == "." else f" --config {shlex.quote(where)}"
        say(_STOPPED.format(ref=push.ref, commit=push.commit[:12], config=config))
    else:
        say(f"evalgate: `{push.ref}` passed{with_warnings(result.warnings)}: {result.reason}.")
        for warning in result.warnings:
            warn(warning.text)
    return result.exit_code == 1
