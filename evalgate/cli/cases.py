from pathlib import Path

import click

from evalgate.cli import options
from evalgate.cli.output import show, warn
from evalgate.redaction import redact
from evalgate.reports.escaping import inert, inert_json


@click.command("cases")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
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
    help="Try COLUMN as the id, input, expected, tags or checks. Repeatable.",
)
@click.option(
    "--format", type=click.Choice(["text", "json"]), default="text", help="The format of stdout."
)
def command(
    files: tuple[str, ...],
    config: Path | None,
    suite: str | None,
    choices: tuple[str, ...],
    format: str,
) -> None:
    """Show how a dataset is understood: field mapping and cases.

    FILE is JSONL, JSON, YAML, CSV or TSV, or a glob. No configuration is needed.
    """
    from evalgate.datasets import preview
    from evalgate.datasets.loading import load_dataset

    fields, warnings = preview.suite_fields(files, config, suite)
    for warning in warnings:
        warn(warning)
    dataset = load_dataset(Path.cwd(), files, preview.with_choices(fields, choices))
    for warning in dataset.warnings:
        warn(warning)
    if all(case.expected is None and not case.checks for case in dataset.cases):
        warn(
            "no case has `expected` or `checks`, so the suite needs `checks`. If a field holds the "
            "answers, try `--field expected=NAME`, and set it in the suite's `fields`."
        )
    if format == "json":
        show(inert_json(redact(preview.to_json(dataset))))
    else:
        show(inert(preview.to_text(dataset)))
