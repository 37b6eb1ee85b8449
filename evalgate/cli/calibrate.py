from pathlib import Path
from typing import Any

import click

from evalgate.cli import options, output
from evalgate.cli.grade import keep_intact, one_suite, output_field
from evalgate.errors import UsageError


@click.command("calibrate")
@click.argument("file", type=click.Path(path_type=Path), required=False)
@options.config
@one_suite
@click.option(
    "--export",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Write stored outputs to label (.csv, .jsonl), and call nothing.",
)
@click.option("--run", metavar="REV", help="Export this commit's run. Default: the newest run.")
@click.option("--limit", metavar="N", type=click.IntRange(1), help="Export a sample of N rows.")
@click.option(
    "--min-agreement",
    metavar="RATE",
    type=options.NumberRange(0, 1),
    help="Exit 1 below this rate.",
)
@output_field
@options.concurrency
@options.budget
@options.reporting("text", "markdown", "json")
def command(
    file: Path | None,
    config: Path | None,
    suite: str | None,
    export: Path | None,
    run: str | None,
    limit: int | None,
    min_agreement: float | None,
    output_field: str | None,
    destination: output.Destination,
    **flags: Any,
) -> int:
    """Measure a judge against the labels in FILE."""
    from evalgate.cli.progress import progress
    from evalgate.commands.calibrate import calibrate
    from evalgate.outputs import labels
    from evalgate.outputs.reading import open_suite
    from evalgate.project.options import RunOptions
    from evalgate.project.workspace import Tree
    from evalgate.prose import counted
    from evalgate.reports.calibration import compose

    if export and not file and min_agreement is None:
        rows = labels.export(open_suite(Tree.open(config), suite), export, run, limit)
        output.say(
            f"Wrote {counted(rows, 'row')} to {export}. Under `label`, write pass or fail as the "
            "rubric says, then give the file to `evalgate calibrate`."
        )
        return 0
    if not file or export or run or limit:
        raise UsageError(
            "Calibrating takes two steps: `evalgate calibrate --export FILE [--run REV] "
            "[--limit N]`, then with FILE labelled, `evalgate calibrate FILE [--min-agreement R]`."
        )
    keep_intact(file, destination)
    calibration = calibrate(
        open_suite(Tree.open(config), suite),
        file,
        RunOptions(**flags),
        progress(),
        output_field=output_field,
        min_agreement=min_agreement,
    )
    destination.send_small(calibration, list(compose(calibration)))
    return calibration.exit_code
