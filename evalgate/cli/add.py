from pathlib import Path
from typing import Any

import click

from evalgate.cli import options, output
from evalgate.cli.grade import one_suite


@click.command("add")
@click.argument("file", type=click.Path(path_type=Path), required=False)
@options.config
@one_suite
@click.option("--input", metavar="TEXT", help="Add one case with this input, in place of FILE.")
@click.option("--expected", metavar="TEXT", help="The right answer.")
@click.option(
    "--check",
    "checks",
    metavar="CHECK",
    multiple=True,
    help="A check, as TYPE:VALUE or JSON. Repeatable.",
)
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="A tag to give. Repeatable.")
@click.option("--id", metavar="ID", help="The case's id. Default: derived from its input.")
@click.option(
    "--case", "cases", metavar="GLOB", multiple=True, help="Only these failures. Repeatable."
)
@click.option(
    "--to",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The dataset file. Default: the suite's only one.",
)
def command(file: Path | None, config: Path | None, **flags: Any) -> int:
    """Add failed outputs, or one typed case, to a dataset.

    FILE is a JSON result of `evalgate grade`, or recorded outputs, which are graded first.
    """
    from evalgate.cli.progress import progress
    from evalgate.commands.add import AddOptions, add
    from evalgate.project.workspace import Tree
    from evalgate.prose import counted
    from evalgate.reports.escaping import inert

    added = add(Tree.open(config), file, AddOptions(**flags), progress())
    lines = [f"Added {counted(len(added.ids), 'case')} to {added.file}."]
    lines += [f"  {name}" for name in added.ids]
    if added.skipped:
        lines.append(f"Skipped {added.skipped:,} whose input is there already.")
    if added.ids:
        lines.append(f"Once they pass, `evalgate baseline --suite {added.suite}` guards them.")
    elif not added.skipped:
        lines.append("No output failed.")
    output.show(inert("\n".join(lines)))
    return 0
