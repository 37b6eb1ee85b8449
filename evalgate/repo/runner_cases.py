"""The cheapest way to learn a runner's cases, given what the command will do with them."""

from collections.abc import Sequence

from evalgate.calls.launches import Launch
from evalgate.calls.path import SuiteCalls
from evalgate.environments.model_calls import DIRECT
from evalgate.errors import UsageError
from evalgate.gate.holds import is_stable
from evalgate.progress import Progress
from evalgate.records.baselines import Baseline
from evalgate.records.cases import Case
from evalgate.repo.globs import has_tag
from evalgate.repo.options import CheckOptions, RunOptions
from evalgate.repo.tree import Tree
from evalgate.runners.external import (
    ExternalRunner,
    Listing,
    Recorded,
    collected,
    launched_for,
    tool_for,
)


def external_runner(
    tree: Tree,
    name: str,
    baseline: Baseline | None,
    progress: Progress,
    options: RunOptions | None,
    calls: SuiteCalls | None,
) -> ExternalRunner:
    """`options` is None where no trials follow."""
    settings = tree.project.config.suites[name]
    environment = tree.environment(settings)

    def find_cases() -> Listing:
        tool, recorded = tool_for(settings, environment), _recorded(tree, baseline)
        progress.begin(f"{name}: starting the runner", None)
        try:
            if options and options.no_calls:
                return collected(tool, settings, recorded) or _remembered(tree, name, recorded)
            trials = _first_trials(options, settings.trials)
            only = _named_cases(options, recorded)
            runs_all = options and trials and not (options.filtered or options.unrecorded)
            # A launch of every case would pay for those that a check leaves out or has stored.
            by_case = settings.reuses_trials or any(map(has_tag, settings.watch or ()))
            by_case = by_case and isinstance(options, CheckOptions)
            prefers_a_list = not only and (by_case or not runs_all)
            if prefers_a_list and (listing := collected(tool, settings, recorded)):
                return listing
            stored = calls.replays if calls and trials else None
            reusable = stored if stored and not stored.fresh else None
            router = Launch(calls, reusable) if calls else DIRECT
            most = trials if runs_all or only else 0
            return launched_for(tool, settings, recorded, only, most, router)
        finally:
            progress.end()

    return ExternalRunner(settings, environment, progress, find_cases)


def _first_trials(options: RunOptions | None, usual: int) -> int:
    """How many the command is sure to make of each case that it chooses."""
    if options is None or options.resume or (isinstance(options, CheckOptions) and options.shards):
        return 0
    return options.trials or (1 if isinstance(options, CheckOptions) and options.quick else usual)


def _named_cases(options: RunOptions | None, recorded: Recorded) -> Sequence[str] | None:
    """Those that `--case` names, if the baseline shows that they are ids and not globs."""
    named = {*options.cases} if options else set()
    return sorted(named) if named and named < recorded.fingerprints.keys() else None


def _recorded(tree: Tree, baseline: Baseline | None) -> Recorded:
    entries = baseline.cases if baseline else {}
    policy = tree.project.config.gate.policy
    return Recorded(
        {case: entry.fingerprint for case, entry in entries.items()},
        frozenset(case for case, e in entries.items() if is_stable(e, policy) and not e.retired),
    )


def _remembered(tree: Tree, name: str, recorded: Recorded) -> Listing:
    """As they were in the last whole run, or else as the baseline has them."""
    for run in tree.runs.runs(suite=name):
        if run.header.finished and not run.header.partial and (cases := run.cases()):
            return Listing(
                [Case(id=case.id, input=case.input, tags=case.tags) for case in cases],
                {case.id: case.fingerprint for case in cases},
            )
    if not recorded.fingerprints:
        raise UsageError(
            f"The runner of `{name}` can list its cases only by running them, and no run or "
            "baseline is stored. Run `evalgate run --trials 1` first."
        )
    return Listing(
        [Case(id=case, input=None) for case in recorded.fingerprints], recorded.fingerprints
    )
