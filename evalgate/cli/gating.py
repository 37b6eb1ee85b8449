"""The flags of the commands that run a suite and gate a change."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evalgate.cli import options
from evalgate.cli.options import Invocation
from evalgate.cli.output import fail, progress, say, show, wants_color, warn
from evalgate.errors import EvalgateError
from evalgate.prose import counted, listed
from evalgate.reports.escaping import inert

if TYPE_CHECKING:
    from evalgate.environments.git import Repository
    from evalgate.repo.base_commit import Push

# The same as `fail_on` takes. Importing them from the configuration would slow `--help` down.
_BLOCKABLE = ("removed", "changed", "drifted", "weaker", "loosened", "unguarded", "undecided")
_STOPPED = """
evalgate stopped this push of `{ref}`.
  See it again:    evalgate show {commit}{config}
  If it is meant:  run the `evalgate accept` above, commit, and push again
  Push anyway:     git push --no-verify"""
_DOES_NOT_LOAD = """
evalgate stopped this push of `{ref}`, which does not load although its base does.
  Mend it, commit, and push again. To push anyway: git push --no-verify"""


def _verdicts(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Any:
    names = [name.strip() for value in given for name in value.split(",") if name.strip()]
    for name in names:
        if name not in _BLOCKABLE:
            raise click.BadParameter(f"{name!r} is not one of {', '.join(_BLOCKABLE)}.")
    return tuple(dict.fromkeys(names)) if given else None


@click.command("check")
@options.base
@options.configs
@options.running
@options.switch("--quick", help="Run stable cases only, with one trial each.")
@options.policy
@click.option(
    "--fail-on",
    metavar="NAMES",
    multiple=True,
    callback=_verdicts,
    help=f"Also block on these warnings: {', '.join(_BLOCKABLE)}.",
)
@options.rate("--min-pass-rate", help="Also block under this pass rate.")
@options.switch("--explain", help="On a regression, find the lines that caused it.")
@options.switch("--report-only", help="Exit 0 whatever the verdict.")
@options.switch("--no-watch", help="Run suites even if nothing watched has changed.")
@click.option(
    "--from",
    "shards",
    metavar="FILE...",
    type=options.PATH,
    multiple=True,
    help="Take these results of `run --shard` as the first trials.",
)
@click.argument("more_shards", nargs=-1, type=options.PATH, metavar="")
@options.switch("--comment", help="Post the report on the pull request.")
@click.option("--comment-key", metavar="KEY", help="Keep this job's comment apart from others'.")
@options.switch("--github", help="Write the job summary, annotations and step outputs.")
@options.reporting()
def check_command(
    no_watch: bool,
    more_shards: tuple[Path, ...],
    comment: bool,
    comment_key: str | None,
    github: bool,
    **flags: Any,
) -> int:
    """Run, compare with the baseline, and exit with the verdict."""
    from evalgate.commands.check import check
    from evalgate.repo.options import CheckOptions

    if more_shards and not flags["shards"]:
        raise click.UsageError(f"Unexpected argument {str(more_shards[0])!r}. Is --base missing?")
    flags["shards"] += more_shards
    asked = Invocation(**flags)
    scope, chosen = asked.scope(), CheckOptions(watch=not no_watch, **asked.choices)
    if asked.dry_run:
        from evalgate.commands.dry_run import forecast_check

        asked.send(forecast_check(scope, chosen, asked.progress))
        return 0
    result = check(scope, chosen, asked.progress)
    asked.send(result)
    if github or comment:
        from evalgate.commands.comment import post_comment, publish_to_job

        for annotation in publish_to_job(result, warn) if github else ():
            print(annotation, file=sys.stderr)
        if comment:
            post_comment(result, key=comment_key, warn=warn)
    return result.exit_code


@click.command("baseline")
@options.configs
@options.running
@options.policy
@options.switch("--new", "unrecorded", help="Record only the cases that have no current record.")
@options.switch("--merge", help="Resolve merge conflicts in baselines, with no calls.")
@options.switch("--demote", help="Let a bad run take a case out of the stable set.")
@click.option("--from", "stored_at", metavar="REV", help="Record REV's stored run, with no calls.")
@options.reporting()
def baseline_command(
    policy: Any, merge: bool, demote: bool, stored_at: str | None, **flags: Any
) -> int:
    """Run, then write baselines/<suite>.json to commit."""
    from evalgate.commands.baseline import record

    asked = Invocation(**flags)
    if stored_at and (asked.dry_run or flags["trials"] or flags["resume"]):
        raise click.UsageError(
            "--from makes no calls, so it takes no --dry-run, --trials or --resume."
        )
    scope, chosen = asked.scope(), asked.options
    if merge:
        from evalgate.commands.merge_baselines import merge_baselines

        for_a_run = (value for name, value in asked.choices.items() if name != "suites")
        if asked.dry_run or demote or stored_at or any(for_a_run):
            raise click.UsageError(
                "--merge records nothing. Of the flags for a run, it takes --suite."
            )
        asked.send(merge_baselines(scope, chosen.suites))
        return 0
    if asked.dry_run:
        from evalgate.commands.dry_run import forecast_baseline

        asked.send(forecast_baseline(scope, chosen, asked.progress, policy))
        return 0
    result = record(
        scope, chosen, asked.progress, demote=demote, stored_at=stored_at, policy=policy
    )
    asked.send(result)
    return result.exit_code


@click.command("accept")
@click.argument("cases", metavar="[CASE]...", nargs=-1)
@click.option("--reason", required=True, help="Why the change is intended, for the reviewer.")
@options.repeatable("--metric", "metrics", metavar="NAME", help="Sign off this metric's limit.")
@options.config
@options.suites
@options.base
def accept_command(
    cases: tuple[str, ...],
    reason: str,
    metrics: tuple[str, ...],
    config: Path | None,
    suites: tuple[str, ...],
    base: str | None,
) -> None:
    """Sign off an intended change.

    CASE is an id or a glob; --suite alone signs off a whole suite. The reason goes into the
    baseline file. Run `evalgate baseline` afterwards to guard the new behaviour.
    """
    from evalgate.commands.accept import accept
    from evalgate.records.baseline_files import baseline_path
    from evalgate.repo.tree import Tree

    tree = Tree.open_even_if_deleted(config)
    for suite, noun, names in accept(tree, cases, suites, reason, base, metrics):
        what = counted(len(names), noun) if names else "the suite"
        named = f": {listed(names)}" if names else ""
        show(inert(f"Signed off {what} in {baseline_path(suite)}{named}."))
    show("Commit that with your change. To guard the new behaviour, run `evalgate baseline`.")


def _shard(value: str) -> Any:
    from evalgate.records.runs import Shard

    found = re.fullmatch(r"(\d{1,4})/(\d{1,4})", value)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter("write I/N with I from 1 to N, such as 2/4.")
    return Shard(index=int(found[1]), count=int(found[2]))


@click.command("run")
@options.configs
@options.running
@click.option(
    "--shard", metavar="I/N", type=_shard, help="Run one share of the cases, for `check --from`."
)
@options.reporting()
def run_command(**flags: Any) -> int:
    """Run N trials per case and store them, with no gate."""
    from evalgate.commands.run import run

    asked = Invocation(**flags)
    if asked.dry_run:
        from evalgate.commands.dry_run import forecast_run

        asked.send(forecast_run(asked.scope(), asked.options, asked.progress))
        return 0
    result = run(asked.scope(), asked.options, asked.progress)
    asked.send(result)
    return result.exit_code


@click.command("compare")
@options.repeatable(
    "--variant", metavar="NAME", help="Only these variants; `current` is the target itself."
)
@options.config
@options.running
@options.reporting("text", "markdown", "json", "html")
def compare_command(variant: tuple[str, ...], **flags: Any) -> int:
    """Run variants of a suite's target on the same cases."""
    from evalgate.commands.compare import compare, load_variants

    asked = Invocation(**flags)
    variants = load_variants(asked.tree(), variant, asked.options, asked.progress)
    if asked.dry_run:
        from evalgate.commands.dry_run import forecast_variants

        asked.send(forecast_variants(variants, asked.options))
        return 0
    comparison = compare(variants, asked.options, asked.progress)
    asked.send(comparison)
    return 3 if comparison.result == "inconclusive" else 0


@click.command("comment")
@click.argument("file", type=options.PATH)
@click.option(
    "--key",
    metavar="KEY",
    help="Keeps this comment apart from other jobs'. By default, each folder and choice of "
    "suites has its own.",
)
@options.count(
    "--pr",
    help="The pull request. By default, the event's or the one that the result was made for.",
)
def comment_command(file: Path, key: str | None, pr: int | None) -> None:
    """Post a saved result as the pull-request comment.

    FILE is the JSON that `evalgate check --output FILE` wrote. The comment is updated in place.
    This needs GITHUB_TOKEN and GITHUB_REPOSITORY, and GITHUB_API_URL for Enterprise Server.
    If GitHub refuses the comment, that is a warning and the exit code is still 0.
    """
    from evalgate.commands.comment import post_saved_result

    post_saved_result(file, key=key, pull_request=pr, warn=warn)


@click.group("hook")
def hook_command() -> None:
    """Check commits before they are pushed."""


@hook_command.command()
@options.configs
def install(configs: tuple[Path, ...]) -> None:
    """Install the pre-push hook, or add it to husky, lefthook or pre-commit."""
    from evalgate.commands.install_hook import install_hook
    from evalgate.repo.scope import Scope

    # A folder that only has configurations below it is named itself, to cover later ones too.
    for scope in [Scope.open([config]) for config in configs or [Path.cwd()]]:
        for done in install_hook(scope.trees[0].repository, scope.folder):
            show(inert(done))


@hook_command.command()
def uninstall() -> None:
    """Remove the pre-push hook, and put back any earlier one."""
    from evalgate.commands.install_hook import uninstall_hook
    from evalgate.environments.git import Repository

    for done in [*uninstall_hook(Repository(Path.cwd()))] or ["evalgate's hook is not installed."]:
        show(inert(done))


@hook_command.command()
@options.repeatable(
    "--config",
    "configs",
    metavar="PATH",
    help="A configuration or its folder, from the repository's top.",
)
@click.argument("remote", default="origin")
@click.argument("url", required=False)
def run(configs: tuple[str, ...], remote: str, url: str | None) -> int:
    """Check a push. git and hook managers call this."""
    from evalgate.environments.git import Repository
    from evalgate.repo.base_commit import pushes_from

    repository = Repository(Path.cwd())
    lines = "" if sys.stdin.isatty() else os.fsdecode(sys.stdin.buffer.read())
    for push in pushes_from(repository, remote, lines, os.environ, configs or (".",)):
        try:
            if _stops(repository, push, configs or (".",)):
                return 1
        except EvalgateError as error:
            warn(f"evalgate did not check `{push.ref}`, and lets the push go. {error}")
    return 0


def _stops(repository: "Repository", push: "Push", places: tuple[str, ...]) -> bool:
    from evalgate.repo.finding import configs_in
    from evalgate.repo.watch import touches_nothing

    configs = configs_in(repository, push.commit, places)
    touched = [each for each in configs if not touches_nothing(repository, push, each)]
    if not touched:
        why = "changes nothing that is watched"
        if not configs:
            why = f"has no configuration in {listed(places)}"
        say(f"evalgate: skipped, as `{push.ref}` {why}.")
        return False
    from evalgate.commands.hook import DoesNotLoadError, check_push
    from evalgate.reports.document import Detail
    from evalgate.reports.result import compose, with_warnings
    from evalgate.reports.text import to_text

    try:
        result = check_push(repository, push, touched, progress())
    except DoesNotLoadError as error:
        fail(str(error))
        say(_DOES_NOT_LOAD.format(ref=push.ref))
        return True
    if result is None:
        return False
    if result.result == "inconclusive":
        warn(f"evalgate could not measure `{push.ref}`, and lets the push go: {result.reason}")
    elif result.exit_code:
        show(to_text(compose(result, Detail(background=False)), wants_color(), verbose=True))
        where = next(s.config for s in result.suites if s.result == result.result) or result.project
        config = "" if where == "." else f" --config {shlex.quote(where)}"
        say(_STOPPED.format(ref=push.ref, commit=push.commit[:12], config=config))
    else:
        say(f"evalgate: `{push.ref}` passed{with_warnings(result.warnings)}: {result.reason}.")
        for warning in result.warnings:
            warn(warning.text)
    return result.exit_code == 1
