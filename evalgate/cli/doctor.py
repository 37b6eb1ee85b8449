from pathlib import Path

import click

from evalgate.cli import options
from evalgate.cli.output import Destination


@click.command("doctor")
@options.config
@options.suites
@options.base
@options.reporting("text", "markdown", "json")
def command(
    config: Path | None, suites: tuple[str, ...], base: str | None, destination: Destination
) -> int:
    """Try one case, and say what works and what is missing.

    It makes one trial here and one on the base, stores neither, and exits 0 if a check could run.
    """
    from evalgate.cli.progress import progress
    from evalgate.commands.doctor import doctor
    from evalgate.project.workspace import Tree
    from evalgate.reports.checkup import compose

    checkup = doctor(Tree.open(config), suites, base, progress())
    destination.send_small(checkup, [*compose(checkup)])
    return checkup.exit_code
