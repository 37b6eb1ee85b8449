from pathlib import Path
from typing import Any

import click

from evalgate.cli import options
from evalgate.cli.output import Destination


@click.command("compare")
@click.option(
    "--variant",
    "names",
    metavar="NAME",
    multiple=True,
    help="Only these variants; `current` is the target itself. Repeatable.",
)
@options.running
@options.reporting("text", "markdown", "json", "html")
def command(
    names: tuple[str, ...],
    config: Path | None,
    dry_run: bool,
    destination: Destination,
    **flags: Any,
) -> int:
    """Run variants of a suite's target on the same cases."""
    from evalgate.cli.progress import progress
    from evalgate.commands.compare import compare, load_variants
    from evalgate.project.options import RunOptions
    from evalgate.project.workspace import Tree

    tree, asked = Tree.open(config), RunOptions(**flags)
    variants = load_variants(tree, names, asked, progress())
    if dry_run:
        from evalgate.commands.dry_run import forecast_variants
        from evalgate.reports.forecast import compose

        forecast = forecast_variants(variants, asked)
        destination.send_small(forecast, compose(forecast, "Variant"))
        return 0
    comparison = compare(variants, asked, progress())
    destination.send(comparison, tree)
    return 3 if comparison.result == "inconclusive" else 0
