import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evalgate.cli import options
from evalgate.cli.output import show, warn
from evalgate.cli.progress import progress
from evalgate.redaction import redact
from evalgate.reports.escaping import inert, inert_json

if TYPE_CHECKING:
    from evalgate.datasets.loading import Dataset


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
def command(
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
        from evalgate.project.workspace import Tree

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
