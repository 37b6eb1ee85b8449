from pathlib import Path
from typing import Any

import click

from evalgate.cli import options
from evalgate.cli.output import Destination


@click.command("show")
@click.argument("revision", metavar="[REV]", required=False)
@options.selection
@options.reporting()
def command(
    revision: str | None, config: Path | None, destination: Destination, **flags: Any
) -> None:
    """Show a stored run: by tag, failing outputs, cost, latency.

    With REV, that commit's whole run of a clean tree; without, the newest run of HEAD.
    """
    from evalgate.commands.show import show
    from evalgate.project.options import RunOptions
    from evalgate.project.workspace import Tree

    tree = Tree.open(config)
    destination.send(show(tree, revision, RunOptions(**flags)), tree)
