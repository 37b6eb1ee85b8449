"""The flags of the commands that read, search and share past runs."""

from pathlib import Path
from typing import Any

import click

from evalgate.cli import options
from evalgate.cli.output import Destination, show, warn
from evalgate.prose import counted


@click.command("show")
@click.argument("revision", metavar="[REV]", required=False)
@options.selection
@options.reporting()
def show_command(
    revision: str | None, config: Path | None, destination: Destination, **flags: Any
) -> None:
    """Show a stored run: by tag, failing outputs, cost, latency.

    With REV, that commit's whole run of a clean tree; without, the newest run of HEAD.
    """
    from evalgate.commands.show import show
    from evalgate.repo.options import RunOptions
    from evalgate.repo.tree import Tree

    tree = Tree.open(config)
    destination.send(show(tree, revision, RunOptions(**flags)), tree)


@click.command("diff")
@click.argument("first", metavar="REV_A")
@click.argument("second", metavar="REV_B")
@options.selection
@options.reporting()
def diff_command(
    first: str, second: str, config: Path | None, destination: Destination, **flags: Any
) -> int:
    """Compare two commits' stored runs, with no calls.

    The verdicts are those of the strict policy, and are not confirmed.
    """
    from evalgate.commands.diff import diff
    from evalgate.repo.options import RunOptions
    from evalgate.repo.tree import Tree

    tree = Tree.open(config)
    result = diff(tree, first, second, RunOptions(**flags))
    destination.send(result, tree)
    return result.exit_code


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
def history_command(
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
    from evalgate.repo.tree import Tree

    destination.send(history(Tree.open(config), case, suites, tags, revision, last, by))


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
def bisect_command(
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
    from evalgate.repo.options import RunOptions
    from evalgate.repo.tree import Tree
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


@click.command("sync")
@options.configs
@click.option("--remote", metavar="NAME", help="Override `sync.remote`.")
@click.option("--fetch-only", is_flag=True, help="Push nothing.")
@click.option(
    "--all", "pruned_too", is_flag=True, help="Also fetch the runs that were pruned here."
)
def sync_command(
    configs: tuple[Path, ...], remote: str | None, fetch_only: bool, pruned_too: bool
) -> None:
    """Fetch and push stored runs through the git remote."""
    from evalgate.commands.sync import sync
    from evalgate.repo.scope import Scope

    done = sync(Scope.open(configs), remote, push=not fetch_only, pruned_too=pruned_too)
    for problem in (problem for each in done for problem in each.refused):
        warn(f"A run on the remote was skipped. {problem}")
    fetched, pushed = sum(each.fetched for each in done), sum(each.pushed for each in done)
    show(f"Fetched {counted(fetched, 'run')} and pushed {pushed:,}.")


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
def prune_command(config: Path | None, days: int, shared: bool, dry_run: bool) -> None:
    """Delete old runs, fetched ones too, and stored answers. Baselines stay."""
    from evalgate.commands.prune import prune
    from evalgate.repo.tree import Tree

    pruned = prune(Tree.open(config), days, shared=shared, dry_run=dry_run)
    there = f" here and {pruned.on_remote:,} on the remote" if shared else ""
    answers = f", and {counted(pruned.answers, 'stored answer')}" if pruned.answers else ""
    verb = "Would delete" if dry_run else "Deleted"
    show(f"{verb} {counted(pruned.here, 'run')}{there}{answers}.")


COMMANDS = (
    show_command,
    diff_command,
    history_command,
    bisect_command,
    sync_command,
    prune_command,
)
