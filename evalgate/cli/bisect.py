from pathlib import Path
from typing import Any

import click

from evalgate.cli import options
from evalgate.cli.output import Destination


@click.command("bisect")
@click.argument("case")
@click.option("--good", metavar="REV", help="A commit at which the case passes.")
@click.option("--bad", metavar="REV", help="One at which it fails (HEAD).")
@click.option(
    "--hunks",
    is_flag=True,
    help="Find the lines instead: by default, among your changes since the base of `check`.",
)
@options.config
@options.suites
@options.concurrency
@options.budget
@options.reporting("text", "markdown", "json")
def command(
    case: str,
    good: str | None,
    bad: str | None,
    hunks: bool,
    config: Path | None,
    destination: Destination,
    **flags: Any,
) -> int:
    """Find the commit, or the lines, that broke a case.

    Exits 3 if no answer could be confirmed.
    """
    from evalgate.cli.progress import progress
    from evalgate.commands.bisect import bisect
    from evalgate.commands.explain import bisect_hunks
    from evalgate.project.options import RunOptions
    from evalgate.project.workspace import Tree
    from evalgate.reports.history import of_bisection

    asked = RunOptions(cases=(case,), **flags)
    if hunks:
        culprit = bisect_hunks(Tree.open(config), good, bad, asked, progress())
    elif good:
        culprit = bisect(Tree.open(config), good, bad or "HEAD", asked, progress())
    else:
        raise click.UsageError(
            "Name a commit at which the case passes with --good, or add --hunks."
        )
    destination.send_small(culprit, of_bisection(culprit))
    return 0 if culprit.result == "found" else 3
