"""The flags of the commands that read, search and share past runs."""

from pathlib import Path
from typing import Any

import click

from evalgate.cli import options
from evalgate.cli.options import Invocation
from evalgate.cli.output import show


@click.command("show")
@click.argument("revision", metavar="[REV]", required=False)
@options.config
@options.filters
@options.reporting()
def show_command(revision: str | None, **flags: Any) -> None:
    """Show a stored run: by tag, failing outputs, cost, latency.

    With REV, that commit's whole run of a clean tree; without, the newest run of HEAD.
    """
    from evalgate.commands.show import show

    asked = Invocation(**flags)
    asked.send(show(asked.tree(), revision, asked.options))


@click.command("diff")
@click.argument("first", metavar="REV_A")
@click.argument("second", metavar="REV_B")
@options.config
@options.filters
@options.reporting()
def diff_command(first: str, second: str, **flags: Any) -> int:
    """Compare two commits' stored runs, with no calls.

    The verdicts are those of the strict policy, and are not confirmed.
    """
    from evalgate.commands.diff import diff

    asked = Invocation(**flags)
    result = diff(asked.tree(), first, second, asked.options)
    asked.send(result)
    return result.exit_code


@click.command("history")
@click.argument("case", required=False)
@options.config
@options.suites
@options.tags
@click.option("--rev", "revision", metavar="REV", default="HEAD", help="End here, not at HEAD.")
@options.count("--last", default=100, help="Commits to look at (100).")
@click.option(
    "--by",
    type=click.Choice(["commit", "run"]),
    default="commit",
    help="A row for each commit, or for each run with its date.",
)
@options.reporting("text", "markdown", "json", "html")
def history_command(case: str | None, revision: str, last: int, by: Any, **flags: Any) -> None:
    """Show pass rate, cost and latency along the commits."""
    from evalgate.commands.history import history

    asked = Invocation(**flags)
    asked.send(history(asked.tree(), case, asked.options, revision, last, by))


@click.command("bisect")
@click.argument("case")
@click.option("--good", metavar="REV", help="A commit at which the case passes.")
@click.option("--bad", metavar="REV", help="One at which it fails (HEAD).")
@options.switch(
    "--hunks",
    help="Find the lines instead: by default, among your changes since the base of `check`.",
)
@options.config
@options.suites
@options.spending
@options.reporting("text", "markdown", "json")
def bisect_command(case: str, good: str | None, bad: str | None, hunks: bool, **flags: Any) -> int:
    """Find the commit, or the lines, that broke a case.

    Exits 3 if no answer could be confirmed.
    """
    from evalgate.commands.bisect import bisect
    from evalgate.commands.explain import bisect_hunks

    asked = Invocation(cases=(case,), **flags)
    if hunks:
        culprit = bisect_hunks(asked.tree(), good, bad, asked.options, asked.progress)
    elif good:
        culprit = bisect(asked.tree(), good, bad or "HEAD", asked.options, asked.progress)
    else:
        raise click.UsageError(
            "Name a commit at which the case passes with --good, or add --hunks."
        )
    asked.send(culprit)
    return 0 if culprit.result == "found" else 3


@click.command("sync")
@options.configs
@click.option("--remote", metavar="NAME", help="Override `sync.remote`.")
@options.switch("--fetch-only", help="Push nothing.")
@options.switch("--all", "pruned_too", help="Also fetch the runs that were pruned here.")
def sync_command(remote: str | None, fetch_only: bool, pruned_too: bool, **flags: Any) -> None:
    """Fetch and push stored runs through the git remote."""
    from evalgate.commands.sync import sync

    show(sync(Invocation(**flags).scope(), remote, push=not fetch_only, pruned_too=pruned_too))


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
@options.switch("--shared", help="Delete them from the remote too, for everyone.")
@options.switch("--dry-run", help="Count them, and delete nothing.")
def prune_command(config: Path | None, days: int, shared: bool, dry_run: bool) -> None:
    """Delete old runs, fetched ones too, and stored answers. Baselines stay."""
    from evalgate.commands.sync import prune

    show(prune(Invocation(config=config).tree(), days, shared=shared, dry_run=dry_run))
