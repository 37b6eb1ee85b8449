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
    from evalgate.workflows.project.options import RunOptions
    from evalgate.workflows.project.workspace import Workspace
    from evalgate.workflows.running.compare import compare, load_variants

    workspace, asked = Workspace.open(config), RunOptions(**flags)
    variants = load_variants(workspace, names, asked, progress())
    if dry_run:
        from evalgate.reports.forecast import compose
        from evalgate.workflows.running.forecast import forecast_variants

        forecast = forecast_variants(variants, asked)
        destination.send_small(forecast, compose(forecast, "Variant"))
        return 0
    comparison = compare(variants, asked, progress())
    destination.send(comparison, workspace)
    return 3 if comparison.result == "inconclusive" else 0
