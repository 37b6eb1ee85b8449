import sys
from pathlib import Path
from typing import Any

import click

from evalgate.cli import options
from evalgate.cli.output import Destination, warn

# The same as `fail_on` takes. Importing them from the configuration would slow `--help` down.
BLOCKABLE = ("removed", "changed", "drifted", "weaker", "loosened", "unguarded", "undecided")


def _verdicts(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Any:
    names = [name.strip() for value in given for name in value.split(",") if name.strip()]
    for name in names:
        if name not in BLOCKABLE:
            raise click.BadParameter(f"{name!r} is not one of {', '.join(BLOCKABLE)}.")
    return tuple(dict.fromkeys(names)) if given else None


@click.command("check")
@options.base
@options.running_several
@click.option("--quick", is_flag=True, help="Run stable cases only, with one trial each.")
@options.policy
@click.option(
    "--fail-on",
    metavar="NAMES",
    multiple=True,
    callback=_verdicts,
    help=f"Also block on these warnings: {', '.join(BLOCKABLE)}.",
)
@click.option(
    "--min-pass-rate",
    metavar="RATE",
    type=options.NumberRange(0, 1),
    help="Also block under this pass rate.",
)
@click.option("--explain", is_flag=True, help="On a regression, find the lines that caused it.")
@click.option("--report-only", is_flag=True, help="Exit 0 whatever the verdict.")
@click.option("--no-watch", is_flag=True, help="Run suites even if nothing watched has changed.")
@click.option(
    "--from",
    "shards",
    metavar="FILE...",
    type=click.Path(path_type=Path),
    multiple=True,
    help="Take these results of `run --shard` as the first trials.",
)
@click.argument("more_shards", nargs=-1, type=click.Path(path_type=Path), metavar="")
@click.option("--comment", is_flag=True, help="Post the report on the pull request.")
@click.option("--comment-key", metavar="KEY", help="Keep this job's comment apart from others'.")
@click.option("--github", is_flag=True, help="Write the job summary, annotations and step outputs.")
@options.reporting()
def command(
    configs: tuple[Path, ...],
    dry_run: bool,
    no_watch: bool,
    shards: tuple[Path, ...],
    more_shards: tuple[Path, ...],
    comment: bool,
    comment_key: str | None,
    github: bool,
    destination: Destination,
    **flags: Any,
) -> int:
    """Run, compare with the baseline, and exit with the verdict."""
    from evalgate.cli.progress import progress
    from evalgate.commands.check import check
    from evalgate.project.options import CheckOptions
    from evalgate.project.scope import Scope

    if more_shards and not shards:
        raise click.UsageError(f"Unexpected argument {str(more_shards[0])!r}. Is --base missing?")
    scope = Scope.open(configs)
    asked = CheckOptions(watch=not no_watch, shards=shards + more_shards, **flags)
    if dry_run:
        from evalgate.commands.dry_run import forecast_check
        from evalgate.reports.forecast import compose

        forecast = forecast_check(scope, asked, progress())
        destination.send_small(forecast, compose(forecast))
        return 0
    result = check(scope, asked, progress())
    destination.send(result, scope)
    if github or comment:
        from evalgate.commands.comment import post_comment, publish_to_job

        for annotation in publish_to_job(result, warn) if github else ():
            print(annotation, file=sys.stderr)
        if comment:
            post_comment(result, key=comment_key, warn=warn)
    return result.exit_code
