"""The options that commands share. Their names are those of `RunOptions`' fields."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from evalgate.cli.output import FORMAT_OF_ENDING, Destination, warn

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class NumberRange(click.FloatRange):
    """click's own range lets `nan` through, and no comparison with that is ever true."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def _together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda done, add: add(done), decorators[::-1], command)


def _complete_suites(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from evalgate.errors import UsageError
    from evalgate.repo.finding import projects_at

    try:
        found = [*map(projects_at, _configs_in(context.params) or [Path.cwd()])]
    except UsageError:
        return []
    names = (name for projects in found for each in projects for name in each.config.suites)
    return [name for name in dict.fromkeys(names) if name.startswith(typed)]


def _configs_in(given: dict[str, Any]) -> list[Path]:
    return [*filter(None, given.get("configs") or [given.get("config")])]


def _the_last(context: click.Context, _: click.Parameter, given: tuple[Path, ...]) -> Path | None:
    if len(set(given)) > 1 and not context.resilient_parsing:
        warn(f"`{context.info_name}` works on one configuration, and takes the last: {given[-1]}.")
    return given[-1] if given else None


config = click.option(
    "--config",
    type=click.Path(path_type=Path),
    multiple=True,
    callback=_the_last,
    help="The configuration file or its folder. Default: the nearest one above.",
)
configs = click.option(
    "--config",
    "configs",
    type=click.Path(path_type=Path),
    multiple=True,
    help="A configuration file or its folder. Repeatable. Default: the nearest one above, or else "
    "every tracked one below.",
)
suites = click.option(
    "--suite",
    "suites",
    metavar="NAME",
    multiple=True,
    shell_complete=_complete_suites,
    help="Only this suite. Repeatable.",
)
base = click.option(
    "--base",
    metavar="REV",
    help="The base commit, or 'REV...' for the merge base with REV. Default: where HEAD branched.",
)
policy = click.option(
    "--policy", type=click.Choice(["confirm", "strict"]), help="Override `gate.policy`."
)
tags = click.option(
    "--tag", "tags", metavar="TAG", multiple=True, help="Only cases with this tag. Repeatable."
)
_filters = _together(
    suites,
    click.option(
        "--case", "cases", metavar="GLOB", multiple=True, help="Only these ids. Repeatable."
    ),
    tags,
)
selection = _together(config, _filters)
concurrency = click.option(
    "--concurrency", metavar="N", type=click.IntRange(1, 1024), help="Trials at once."
)
budget = _together(
    click.option("--max-calls", metavar="N", type=click.IntRange(1), help="Stop after N calls."),
    click.option(
        "--max-cost",
        metavar="DOLLARS",
        type=NumberRange(0, min_open=True),
        help="Stop before spending more.",
    ),
)
_running = _together(
    _filters,
    click.option(
        "--limit", metavar="N", type=click.IntRange(1), help="Only the first N cases of a suite."
    ),
    click.option("--trials", metavar="N", type=click.IntRange(1, 10_000), help="Trials per case."),
    concurrency,
    budget,
    click.option("--resume", is_flag=True, help="Make only the calls that the last run lacks."),
    click.option("--fresh", is_flag=True, help="Make real calls only, whatever `reuse` says."),
    click.option("--dry-run", is_flag=True, help="Make no call; estimate calls and cost."),
)
running = _together(config, _running)
running_several = _together(configs, _running)


def reporting(*formats: str) -> Decorator:
    """Adds `--format`, `--output` and `--verbose`, which reach the command as a `destination`."""
    # Only a result has a part that is folded away, and only a result takes every format.
    help = "Also print what a comment folds away."
    folds = [] if formats else [click.option("--verbose", is_flag=True, help=help)]
    formats = formats or ("text", "markdown", "json", "junit", "html")
    endings = ", ".join(ending for ending, name in FORMAT_OF_ENDING.items() if name in formats)

    def joined(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def with_destination(format: str, output: tuple[Path, ...], **rest: Any) -> Any:
            destination = Destination(format, output, formats, rest.pop("verbose", False))
            if output and rest.keys() & {"config", "configs"}:
                from evalgate.repo.scope import refuse_to_overwrite

                refuse_to_overwrite(_configs_in(rest), output)
            return command(destination=destination, **rest)

        return with_destination

    return _together(
        click.option(
            "--format", type=click.Choice(formats), default="text", help="The format of stdout."
        ),
        click.option(
            "--output",
            type=click.Path(dir_okay=False, path_type=Path),
            multiple=True,
            help=f"Also write this file ({endings}). Repeatable.",
        ),
        *folds,
        joined,
    )
