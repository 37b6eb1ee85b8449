from pathlib import Path
from typing import Any

import click

from evalgate.cli import options
from evalgate.cli.output import Destination


@click.command("diff")
@click.argument("first", metavar="REV_A")
@click.argument("second", metavar="REV_B")
@options.selection
@options.reporting()
def command(
    first: str, second: str, config: Path | None, destination: Destination, **flags: Any
) -> int:
    """Compare two commits' stored runs, with no calls.

    The verdicts are those of the strict policy, and are not confirmed.
    """
    from evalgate.commands.diff import diff
    from evalgate.project.options import RunOptions
    from evalgate.project.workspace import Tree

    tree = Tree.open(config)
    result = diff(tree, first, second, RunOptions(**flags))
    destination.send(result, tree)
    return result.exit_code
