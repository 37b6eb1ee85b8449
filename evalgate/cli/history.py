from pathlib import Path
from typing import Any

import click

from evalgate.cli import options
from evalgate.cli.output import Destination


@click.command("history")
@click.argument("case", required=False)
@options.config
@options.suites
@options.tags
@click.option("--rev", "revision", metavar="REV", default="HEAD", help="End here, not at HEAD.")
@click.option(
    "--last", metavar="N", type=click.IntRange(1), default=100, help="Commits to look at (100)."
)
@click.option(
    "--by",
    type=click.Choice(["commit", "run"]),
    default="commit",
    help="A row for each commit, or for each run with its date.",
)
@options.reporting("text", "markdown", "json", "html")
def command(
    case: str | None,
    config: Path | None,
    suites: tuple[str, ...],
    tags: tuple[str, ...],
    revision: str,
    last: int,
    by: Any,
    destination: Destination,
) -> None:
    """Show pass rate, cost and latency along the commits."""
    from evalgate.commands.history import history
    from evalgate.project.workspace import Tree

    destination.send(history(Tree.open(config), case, suites, tags, revision, last, by))
