"""The flags that commands share, and the `Invocation` that they add up to.

`--help` and completion load this, so whatever is slow to import waits until a command needs it.
"""

import functools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evalgate.cli.output import progress, show, wants_color, warn
from evalgate.errors import UsageError

if TYPE_CHECKING:
    from evalgate.records.record import Record
    from evalgate.repo.options import RunOptions
    from evalgate.repo.scope import Scope
    from evalgate.repo.tree import Tree

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)
_ENDINGS = {".txt": "text", ".md": "markdown", ".json": "json", ".xml": "junit", ".html": "html"}


class Invocation:
    """What the shared flags ask for: the configurations, the trials and where the report goes."""

    def __init__(self, opened: "Tree | None" = None, **flags: Any) -> None:
        self.config: Path | None = flags.pop("config", None)
        self.files: Sequence[Path] = flags.pop("output", ())
        self.dry_run: bool = flags.pop("dry_run", False)
        self._configs: Sequence[Path] = flags.pop("configs", ())
        self._format: str = flags.pop("format", "text")
        self._verbose: bool = flags.pop("verbose", False)
        # The other flags are named after the fields of an options record.
        self.choices = flags
        self.progress = progress()
        # An HTML report shows the trials that are stored in this tree's repository.
        self._opened = opened

    @functools.cached_property
    def options(self) -> "RunOptions":
        from evalgate.repo.options import RunOptions

        return RunOptions(**self.choices)

    def scope(self) -> "Scope":
        """Opens every configuration that the command covers."""
        from evalgate.repo.scope import Scope

        scope = Scope.open(self._configs)
        for tree in scope.trees:
            self._work_on(tree)
        return scope

    def tree(self) -> "Tree":
        """Opens the configuration of a command that takes only one."""
        from evalgate.repo.tree import Tree

        return self._work_on(Tree.open(self.config))

    def _work_on(self, tree: "Tree") -> "Tree":
        for file in self.files:
            tree.refuse_to_overwrite(file)
        self._opened = tree
        return tree

    def send(self, subject: "Record") -> None:
        """Writes a report to stdout, and to each file even if that fails."""
        from evalgate.files import replace_file
        from evalgate.reports.formats import render

        trials = self._opened.runs.trials_of if self._opened else None
        draw = functools.partial(render, subject, verbose=self._verbose, trials=trials)
        try:
            show(draw(self._format, color=wants_color()))
        finally:
            for file in self.files:
                replace_file(file, [draw(_ENDINGS[file.suffix.lower()]).encode(errors="replace")])


class _NumberRange(click.FloatRange):
    """click's own range lets `nan` through, and no comparison with that is ever true."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


# The kinds of flag.
switch = functools.partial(click.option, is_flag=True)
count = functools.partial(click.option, metavar="N", type=click.IntRange(1))
rate = functools.partial(click.option, metavar="RATE", type=_NumberRange(0, 1))


def repeatable(*names: str, help: str, **how: Any) -> Decorator:
    return click.option(*names, multiple=True, help=f"{help} Repeatable.", **how)


def _together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda done, add: add(done), decorators[::-1], command)


def _complete_suites(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from evalgate.repo.finding import projects_at

    starts = context.params.get("configs") or [context.params.get("config")]
    try:
        projects = [project for start in starts for project in projects_at(start)]
    except UsageError:
        return []
    names = (name for project in projects for name in project.config.suites)
    return [name for name in dict.fromkeys(names) if name.startswith(typed)]


def _the_last(context: click.Context, _: click.Parameter, given: tuple[Path, ...]) -> Path | None:
    if len(set(given)) > 1 and not context.resilient_parsing:
        warn(f"`{context.info_name}` works on one configuration, and takes the last: {given[-1]}.")
    return given[-1] if given else None


config = click.option(
    "--config",
    type=PATH,
    multiple=True,
    callback=_the_last,
    help="The configuration file or its folder. Default: the nearest one above.",
)
configs = click.option(
    "--config",
    "configs",
    type=PATH,
    multiple=True,
    help="A configuration file or its folder. Repeatable. Default: the nearest one above, or else "
    "every tracked one below.",
)
suites = repeatable(
    "--suite", "suites", metavar="NAME", shell_complete=_complete_suites, help="Only this suite."
)
base = click.option(
    "--base",
    metavar="REV",
    help="The base commit, or 'REV...' for the merge base with REV. Default: where HEAD branched.",
)
policy = click.option(
    "--policy", type=click.Choice(["confirm", "strict"]), help="Override `gate.policy`."
)
tags = repeatable("--tag", "tags", metavar="TAG", help="Only cases with this tag.")
filters = _together(
    suites, repeatable("--case", "cases", metavar="GLOB", help="Only these ids."), tags
)
spending = _together(
    count("--concurrency", type=click.IntRange(1, 1024), help="Trials at once."),
    count("--max-calls", help="Stop after N calls."),
    click.option(
        "--max-cost",
        metavar="DOLLARS",
        type=_NumberRange(0, min_open=True),
        help="Stop before spending more.",
    ),
)
running = _together(
    filters,
    count("--limit", help="Only the first N cases of a suite."),
    count("--trials", type=click.IntRange(1, 10_000), help="Trials per case."),
    spending,
    switch("--resume", help="Make only the calls that the last run lacks."),
    switch("--fresh", help="Make real calls only, whatever `reuse` says."),
    switch("--dry-run", help="Make no call; estimate calls and cost."),
)


def reporting(*formats: str) -> Decorator:
    """Adds `--format` and `--output`. With no `formats` it is for a result, which has them all."""
    folds = [] if formats else [switch("--verbose", help="Also print what a comment folds away.")]
    formats = formats or (*_ENDINGS.values(),)
    endings = [ending for ending, name in _ENDINGS.items() if name in formats]

    def writable(_: click.Context, __: click.Parameter, files: Sequence[Path]) -> Sequence[Path]:
        """Refuses a file now, before any call is paid for."""
        for file in files:
            if file.suffix.lower() not in endings:
                raise UsageError(
                    f"`--output {file}`: the ending gives the format. Use {', '.join(endings)}."
                )
            folder = next(parent for parent in file.absolute().parents if parent.exists())
            if not folder.is_dir() or not os.access(folder, os.W_OK):
                raise UsageError(f"`--output {file}`: cannot write in {folder}. Choose another.")
        return files

    return _together(
        click.option(
            "--format", type=click.Choice(formats), default="text", help="The format of stdout."
        ),
        repeatable(
            "--output",
            type=click.Path(dir_okay=False, path_type=Path),
            callback=writable,
            help=f"Also write this file ({', '.join(endings)}).",
        ),
        *folds,
    )
