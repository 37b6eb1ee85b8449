from pathlib import Path
from typing import Any

import click

from evalgate.cli import options
from evalgate.cli.output import Destination
from evalgate.errors import UsageError

one_suite = click.option("--suite", metavar="NAME", help="The suite, if there are several.")
output_field = click.option(
    "--output-field", metavar="NAME", help="The field of FILE that holds the output."
)


def keep_intact(file: Path, destination: Destination) -> None:
    if file.resolve() in (each.resolve() for each in destination.files):
        raise UsageError(f"`--output` would overwrite {file}. Choose another name.")


@click.command("grade")
@click.argument("file", type=click.Path(path_type=Path))
@options.config
@one_suite
@output_field
@click.option(
    "--min-pass-rate",
    metavar="RATE",
    type=options.NumberRange(0, 1),
    help="Exit 1 below this rate.",
)
@click.option("--limit", metavar="N", type=click.IntRange(1), help="Only the first N rows.")
@options.concurrency
@options.budget
@options.reporting()
def command(
    file: Path,
    config: Path | None,
    suite: str | None,
    output_field: str | None,
    min_pass_rate: float | None,
    destination: Destination,
    **flags: Any,
) -> int:
    """Apply a suite's checks to recorded outputs."""
    from evalgate.cli.progress import progress
    from evalgate.commands.grade import grade
    from evalgate.outputs.reading import open_suite
    from evalgate.project.options import RunOptions
    from evalgate.project.workspace import Tree

    keep_intact(file, destination)
    result = grade(
        open_suite(Tree.open(config), suite),
        file,
        RunOptions(**flags),
        progress(),
        output_field=output_field,
        min_pass_rate=min_pass_rate,
    )
    destination.send(result)
    return result.exit_code
