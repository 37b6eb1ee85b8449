from pathlib import Path

import click

from evalgate.cli import options
from evalgate.cli.output import show
from evalgate.prose import counted, listed
from evalgate.reports.escaping import inert


@click.command("accept")
@click.argument("cases", metavar="[CASE]...", nargs=-1)
@click.option("--reason", required=True, help="Why the change is intended, for the reviewer.")
@click.option(
    "--metric",
    "metrics",
    metavar="NAME",
    multiple=True,
    help="Sign off this metric's limit. Repeatable.",
)
@options.config
@options.suites
@options.base
def command(
    cases: tuple[str, ...],
    reason: str,
    metrics: tuple[str, ...],
    config: Path | None,
    suites: tuple[str, ...],
    base: str | None,
) -> None:
    """Sign off an intended change.

    CASE is an id or a glob; --suite alone signs off a whole suite. The reason goes into the
    baseline file. Run `evalgate baseline` afterwards to guard the new behaviour.
    """
    from evalgate.commands.accept import accept
    from evalgate.project.workspace import Tree
    from evalgate.store.baselines import baseline_path

    tree = Tree.open_even_if_deleted(config)
    for suite, noun, names in accept(tree, cases, suites, reason, base, metrics):
        what = counted(len(names), noun) if names else "the suite"
        named = f": {listed(names)}" if names else ""
        show(inert(f"Signed off {what} in {baseline_path(suite)}{named}."))
    show("Commit that with your change. To guard the new behaviour, run `evalgate baseline`.")
