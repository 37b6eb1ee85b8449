from pathlib import Path

import click

from evalgate.cli import options
from evalgate.cli.output import show
from evalgate.prose import counted


@click.command("prune")
@options.config
@click.option(
    "--older-than",
    "days",
    metavar="DAYS",
    type=click.IntRange(0, 36_500),
    required=True,
    help="Delete the runs and answers stored longer ago than this.",
)
@click.option("--shared", is_flag=True, help="Delete them from the remote too, for everyone.")
@click.option("--dry-run", is_flag=True, help="Count them, and delete nothing.")
def command(config: Path | None, days: int, shared: bool, dry_run: bool) -> None:
    """Delete old runs, fetched ones too, and stored answers. Baselines stay."""
    from evalgate.commands.prune import prune
    from evalgate.project.workspace import Tree

    pruned = prune(Tree.open(config), days, shared=shared, dry_run=dry_run)
    there = f" here and {pruned.on_remote:,} on the remote" if shared else ""
    answers = f", and {counted(pruned.answers, 'stored answer')}" if pruned.answers else ""
    verb = "Would delete" if dry_run else "Deleted"
    show(f"{verb} {counted(pruned.here, 'run')}{there}{answers}.")
