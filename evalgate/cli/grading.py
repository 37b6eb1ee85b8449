"""The flags of the commands that work on cases and on outputs that exist already."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evalgate.cli import options, output
from evalgate.cli.output import Destination, show, warn
from evalgate.cli.progress import progress
from evalgate.errors import UsageError
from evalgate.redaction import redact
from evalgate.reports.escaping import inert, inert_json

if TYPE_CHECKING:
    from evalgate.datasets.loading import Dataset
_one_suite = click.option("--suite", metavar="NAME", help="The suite, if there are several.")
_output_field = click.option(
    "--output-field", metavar="NAME", help="The field of FILE that holds the output."
)


@click.command("cases")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@options.config
@click.option(
    "--suite",
    metavar="NAME",
    help="Apply this suite's `fields`. Default: those of the first suite that uses FILE.",
)
@click.option(
    "--field",
    "choices",
    metavar="NAME=COLUMN",
    multiple=True,
    help="Try COLUMN as the id, input, expected, tags, checks, images or data. Repeatable.",
)
@click.option(
    "--encoding", metavar="NAME", help="Try this encoding. Default: the suite's, or UTF-8."
)
@click.option(
    "--format", type=click.Choice(["text", "json"]), default="text", help="The format of stdout."
)
def cases_command(
    files: tuple[str, ...],
    config: Path | None,
    suite: str | None,
    choices: tuple[str, ...],
    encoding: str | None,
    format: str,
) -> None:
    """Show how a dataset is understood: field mapping and cases.

    FILE is JSONL, JSON, YAML, CSV, TSV or XLSX, or a glob. No configuration is needed.

    With no FILE, show the suite's cases. For a `command` or `promptfoo` runner, that runs each
    case once.
    """
    from evalgate.datasets import preview

    if files:
        dataset = _from_files(files, config, suite, choices, encoding)
    elif choices or encoding:
        raise click.UsageError("`--field` and `--encoding` are for trying a FILE. Name one.")
    else:
        from evalgate.commands.cases import cases_of_suite
        from evalgate.repo.tree import Tree

        dataset = cases_of_suite(Tree.open(config), suite, progress())
    if format == "json":
        show(inert_json(redact(preview.to_json(dataset))))
    else:
        show(inert(preview.to_text(dataset)))


def _from_files(
    files: tuple[str, ...],
    config: Path | None,
    suite: str | None,
    choices: tuple[str, ...],
    encoding: str | None,
) -> "Dataset":
    from evalgate.config.suites import Fields
    from evalgate.datasets import preview
    from evalgate.datasets.loading import load_dataset
    from evalgate.datasets.misreadings import says_what_is_right

    found, warnings = preview.suite_of(files, config, suite)
    for warning in warnings:
        warn(warning)
    folder, fields, uses = Path.cwd(), Fields(), None
    if found:
        from evalgate.runners.suite_dataset import uses_of

        folder, fields, encoding = found[0], found[1].fields, encoding or found[1].encoding
        uses = uses_of(found[1], folder)
    if folder != Path.cwd():
        # An image's path may be relative to the configuration.
        files = tuple(os.path.relpath(name, folder) for name in files)
    dataset = load_dataset(folder, files, preview.with_choices(fields, choices), encoding, uses)
    for warning in dataset.warnings:
        warn(warning)
    if not any(map(says_what_is_right, dataset.cases)):
        warn(
            "no case has `expected` or `checks`, so the suite needs `checks`. If a field holds the "
            "answers, try `--field expected=NAME`, and set it in the suite's `fields`."
        )
    return dataset


def _keep_intact(file: Path, destination: Destination) -> None:
    if file.resolve() in (each.resolve() for each in destination.files):
        raise UsageError(f"`--output` would overwrite {file}. Choose another name.")


@click.command("grade")
@click.argument("file", type=click.Path(path_type=Path))
@options.config
@_one_suite
@_output_field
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
def grade_command(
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
    from evalgate.commands.outputs import open_suite
    from evalgate.repo.options import RunOptions
    from evalgate.repo.tree import Tree

    _keep_intact(file, destination)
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


@click.command("add")
@click.argument("file", type=click.Path(path_type=Path), required=False)
@options.config
@_one_suite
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
def add_command(file: Path | None, config: Path | None, **flags: Any) -> int:
    """Add failed outputs, or one typed case, to a dataset.

    FILE is a JSON result of `evalgate grade`, or recorded outputs, which are graded first.
    """
    from evalgate.cli.progress import progress
    from evalgate.commands.add import AddOptions, add
    from evalgate.prose import counted
    from evalgate.repo.tree import Tree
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


@click.command("calibrate")
@click.argument("file", type=click.Path(path_type=Path), required=False)
@options.config
@_one_suite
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
@_output_field
@options.concurrency
@options.budget
@options.reporting("text", "markdown", "json")
def calibrate_command(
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
    from evalgate.commands import labels
    from evalgate.commands.calibrate import calibrate
    from evalgate.commands.outputs import open_suite
    from evalgate.prose import counted
    from evalgate.repo.options import RunOptions
    from evalgate.repo.tree import Tree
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
    _keep_intact(file, destination)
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


COMMANDS = (cases_command, grade_command, add_command, calibrate_command)
