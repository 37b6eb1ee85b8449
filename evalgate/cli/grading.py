"""The flags of the commands that work on cases and on outputs that exist already."""

from pathlib import Path
from typing import Any

import click

from evalgate.cli import options
from evalgate.cli.options import Invocation
from evalgate.cli.output import progress, say, show, warn
from evalgate.errors import UsageError
from evalgate.prose import counted
from evalgate.redaction import redact
from evalgate.reports.escaping import inert, inert_json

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
@options.repeatable(
    "--field",
    "choices",
    metavar="NAME=COLUMN",
    help="Try COLUMN as the id, input, expected, tags, checks, images or data.",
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
    from evalgate.commands import cases

    if files:
        dataset = cases.cases_of_files(files, config, suite, choices, encoding, progress())
    elif choices or encoding:
        raise click.UsageError("`--field` and `--encoding` are for trying a FILE. Name one.")
    else:
        dataset = cases.cases_of_suite(config, suite, progress())
    for warning in dataset.warnings:
        warn(warning)
    if format == "json":
        show(inert_json(redact(cases.to_json(dataset))))
    else:
        show(inert(cases.to_text(dataset)))


def _keep_intact(file: Path, asked: Invocation) -> None:
    if file.resolve() in (each.resolve() for each in asked.files):
        raise UsageError(f"`--output` would overwrite {file}. Choose another name.")


@click.command("grade")
@click.argument("file", type=options.PATH)
@options.config
@_one_suite
@_output_field
@options.rate("--min-pass-rate", help="Exit 1 below this rate.")
@options.count("--limit", help="Only the first N rows.")
@options.spending
@options.reporting()
def grade_command(
    file: Path,
    suite: str | None,
    output_field: str | None,
    min_pass_rate: float | None,
    **flags: Any,
) -> int:
    """Apply a suite's checks to recorded outputs."""
    from evalgate.commands.grade import grade
    from evalgate.commands.outputs import open_suite

    asked = Invocation(**flags)
    _keep_intact(file, asked)
    loaded = open_suite(asked.tree(), suite)
    result = grade(loaded, file, asked.options, asked.progress, output_field, min_pass_rate)
    asked.send(result)
    return result.exit_code


@click.command("add")
@click.argument("file", type=options.PATH, required=False)
@options.config
@_one_suite
@click.option("--input", metavar="TEXT", help="Add one case with this input, in place of FILE.")
@click.option("--expected", metavar="TEXT", help="The right answer.")
@options.repeatable("--check", "checks", metavar="CHECK", help="A check, as TYPE:VALUE or JSON.")
@options.repeatable("--tag", "tags", metavar="TAG", help="A tag to give.")
@click.option("--id", metavar="ID", help="The case's id. Default: derived from its input.")
@options.repeatable("--case", "cases", metavar="GLOB", help="Only these failures.")
@click.option(
    "--to",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The dataset file. Default: the suite's only one.",
)
def add_command(file: Path | None, config: Path | None, **flags: Any) -> int:
    """Add failed outputs, or one typed case, to a dataset.

    FILE is a JSON result of `evalgate grade`, or recorded outputs, which are graded first.
    """
    from evalgate.commands.add import AddOptions, add
    from evalgate.repo.tree import Tree

    added = add(Tree.open(config), file, AddOptions(**flags), progress())
    lines = [f"Added {counted(len(added.ids), 'case')} to {added.file}."]
    lines += [f"  {name}" for name in added.ids]
    if added.skipped:
        lines.append(f"Skipped {added.skipped:,} whose input is there already.")
    if added.ids:
        lines.append(f"Once they pass, `evalgate baseline --suite {added.suite}` guards them.")
    elif not added.skipped:
        lines.append("No output failed.")
    show(inert("\n".join(lines)))
    return 0


@click.command("calibrate")
@click.argument("file", type=options.PATH, required=False)
@options.config
@_one_suite
@click.option(
    "--export",
    metavar="FILE",
    type=options.PATH,
    help="Write stored outputs to label (.csv, .jsonl), and call nothing.",
)
@click.option("--run", metavar="REV", help="Export this commit's run. Default: the newest run.")
@options.count("--limit", help="Export a sample of N rows.")
@options.rate("--min-agreement", help="Exit 1 below this rate.")
@_output_field
@options.spending
@options.reporting("text", "markdown", "json")
def calibrate_command(
    file: Path | None,
    suite: str | None,
    export: Path | None,
    run: str | None,
    limit: int | None,
    min_agreement: float | None,
    output_field: str | None,
    **flags: Any,
) -> int:
    """Measure a judge against the labels in FILE."""
    from evalgate.commands import labels
    from evalgate.commands.calibrate import calibrate
    from evalgate.commands.outputs import open_suite

    asked = Invocation(**flags)
    if export and not file and min_agreement is None:
        rows = labels.export(open_suite(asked.tree(), suite), export, run, limit)
        say(
            f"Wrote {counted(rows, 'row')} to {export}. Under `label`, write pass or fail as the "
            "rubric says, then give the file to `evalgate calibrate`."
        )
        return 0
    if not file or export or run or limit:
        raise UsageError(
            "Calibrating takes two steps: `evalgate calibrate --export FILE [--run REV] "
            "[--limit N]`, then with FILE labelled, `evalgate calibrate FILE [--min-agreement R]`."
        )
    _keep_intact(file, asked)
    loaded = open_suite(asked.tree(), suite)
    result = calibrate(loaded, file, asked.options, asked.progress, output_field, min_agreement)
    asked.send(result)
    return result.exit_code
