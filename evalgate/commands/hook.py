"""A quick check of a commit that is being pushed, whatever the working tree holds."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from string import Template

from evalgate.commands.check import check
from evalgate.commands.results import whole_result
from evalgate.config.loading import Project
from evalgate.environments.checkouts import clear_abandoned
from evalgate.environments.git import Repository
from evalgate.errors import (
    EvalgateError,
    InconclusiveError,
    MissingKeyError,
    NewerFormatError,
    UsageError,
)
from evalgate.progress import Progress
from evalgate.prose import listed
from evalgate.records.baseline_files import baseline_path, read_baseline
from evalgate.records.results import Result, SuiteResult
from evalgate.redaction import redact
from evalgate.repo.base_commit import Push
from evalgate.repo.finding import Committed, committed_config
from evalgate.repo.loaded_suite import load_suite
from evalgate.repo.options import CheckOptions, RunOptions
from evalgate.repo.revision import Revision
from evalgate.repo.scope import Scope
from evalgate.repo.tree import Tree
from evalgate.trials.source import prepared

_PROBED_CASES = _PROBES = 3
_NEEDS = "If it needs an untracked file, name that in `carry`. For a service, set `start`."


class DoesNotLoadError(Exception):
    """The pushed commit cannot be run although its base can, so the fault is the commit's own."""


def check_push(
    repository: Repository, push: Push, configs: Sequence[Committed], progress: Progress
) -> Result | None:
    """Raises DoesNotLoadError for a configuration that the push itself has broken.

    One that cannot be evaluated for any other cause gets a warning, and the rest are still judged.
    """
    results = {}
    for committed in configs:
        result, problem = None, None
        try:
            result = _check(repository, push, committed, progress, len(configs))
        except EvalgateError as error:
            problem = error
        unmeasured = result is None or result.result == "inconclusive"
        if unmeasured and (fault := _new_fault(repository, push, committed)):
            raise DoesNotLoadError(f"In {committed.path}: {fault}" if len(configs) > 1 else fault)
        if result:
            results[committed.path] = result
        elif len(configs) > 1:
            progress.warn(f"evalgate did not check `{committed.path}` in `{push.ref}`. {problem}")
        else:
            progress.warn(f"evalgate did not check `{push.ref}`, and lets the push go. {problem}")
    if len(results) < 2:
        return next(iter(results.values()), None)
    suites = [
        suite.model_copy(update={"config": path})
        for path, result in results.items()
        for suite in result.suites
    ]
    notes = [f"In `{path}`: {note}" for path, result in results.items() for note in result.notes]
    flags = CheckOptions(quick=True).flags()
    return whole_result(suites, base_note=push.base.note, flags=flags, notes=tuple(notes))


def _check(
    repository: Repository, push: Push, committed: Committed, progress: Progress, one_of: int
) -> Result:
    """Raises an EvalgateError for a commit that cannot be evaluated."""
    if committed.config is None:
        raise UsageError(committed.problem or "")
    project = Project(repository.root / committed.path, committed.config)
    own = Tree(repository, project, push.commit)
    with _tree_for(own) as tree:
        _say_what_is_called(tree, progress)
        quick = CheckOptions(quick=True)
        result = check(Scope.of(tree), quick, progress, push.base, one_of=one_of)
        if tree.checkout:
            for settings in project.config.suites.values():
                if why := tree.environment(settings).why_not_independent():
                    raise InconclusiveError(f"It {why}.")
            regressed = [suite for suite in result.suites if suite.result == "regressed"]
            if regressed and not any(_checkouts_work(tree, suite) for suite in regressed):
                raise InconclusiveError(
                    f"It fails in a temporary checkout, and its base is no better there. {_NEEDS}"
                )
            if result.result == "inconclusive" and _own_code_fails(tree, result):
                reason = f"{result.reason.rstrip('.')}. It ran in a temporary checkout. {_NEEDS}"
                result = result.model_copy(update={"reason": reason})
    if unseen := _uncommitted_baselines(own):
        note = f"The uncommitted changes to {listed(unseen)} were not used. Commit them."
        return result.model_copy(update={"notes": (*result.notes, note)})
    return result


def _new_fault(repository: Repository, push: Push, committed: Committed) -> str | None:
    """What keeps a suite of the pushed commit from loading, if the base has no such trouble."""
    if not push.base.commit:
        return None
    file = repository.root / committed.path
    if committed.config is None:
        before = committed_config(repository, push.base.commit, committed.path)
        return committed.problem if before and before.config else None
    own = Tree(repository, Project(file, committed.config), push.commit)
    with (
        suppress(EvalgateError),
        _tree_for(own) as pushed,
        Revision(pushed, push.base.commit) as base,
    ):
        for name in committed.config.suites if base.config else ():
            fault = _fault_in_loading(pushed, name)
            if fault and not (base.suite(name) and _fault_in_loading(base.tree, name)):
                return fault
    return None


def _fault_in_loading(tree: Tree, name: str) -> str | None:
    """Does all that a check does before its first call, and returns the error if there is one."""
    try:
        read_baseline(tree.project.folder, name)
        suite = load_suite(tree, name, Progress())
        with closing(suite.runner.open(suite.cases)):
            return None
    except (MissingKeyError, NewerFormatError):
        # These are about this machine, and say nothing of the commit.
        return None
    except UsageError as error:
        return str(error)


def _say_what_is_called(tree: Tree, progress: Progress) -> None:
    for name, suite in tree.project.config.suites.items():
        if template := suite.target.outside_address():
            url = Template(template).safe_substitute(tree.environment(suite).own_variables)
            progress.warn(
                f"`{name}` calls {redact(url.partition('?')[0])}, which may not be serving this "
                "commit. Set the target's `start` to have the commit served."
            )


@contextmanager
def _tree_for(own: Tree) -> Iterator[Tree]:
    clear_abandoned(own.repository)
    # The user's own tree, where it is the commit, has the ignored files that a checkout lacks.
    if own.status.head == own.commit and not own.status.changed and _is_clean(own):
        yield own
        return
    with Revision(own, own.commit) as pushed:
        yield pushed.tree


def _uncommitted_baselines(tree: Tree) -> list[str]:
    paths = {*tree.status.changed, *tree.status.untracked}
    files = [tree.project.folder / baseline_path(s) for s in tree.project.config.suites]
    return sorted(paths.intersection(os.path.relpath(f.resolve(), tree.root) for f in files))


def _is_clean(tree: Tree) -> bool:
    if not tree.status.untracked:
        return True
    if _uncommitted_baselines(tree):
        return False
    suites = (load_suite(tree, name, Progress()) for name in tree.project.config.suites)
    try:
        return not any(suite.tree_fingerprint for suite in suites)
    except UsageError:
        # An untracked file may be the cause, so only a checkout shows whether the commit loads.
        return False


def _own_code_fails(tree: Tree, result: Result) -> bool:
    settings = tree.project.config.suites
    failing = (suite for suite in result.suites if any(case.failure for case in suite.cases))
    return any(settings[suite.name].target.runs_code for suite in failing)


def _checkouts_work(tree: Tree, result: SuiteResult) -> bool:
    """Whether the failures are the commit's own, and not those of any temporary checkout."""
    settings = tree.project.config.suites[result.name]
    regressed = [case for case in result.cases if case.verdict == "regressed"]
    by_control = any(
        case.confirmation and case.confirmation.basis == "control" for case in regressed
    )
    if not settings.target.runs_code or by_control or not regressed:
        return True
    with Revision(tree, result.base or tree.commit) as base:
        if not (result.base and base.suite(result.name)):
            return any(case.candidate and case.candidate.passes for case in result.cases)
        suite = load_suite(base.tree, result.name, Progress())
        ids = {case.id for case in regressed}
        cases = [case for case in suite.cases if case.id in ids][:_PROBED_CASES]
        with prepared([(suite, cases)], RunOptions(trials=_PROBES), Progress()) as [run]:
            run.begin("probe", partial=True)
            probed = run.screen()
        return not cases or any(case.candidate and case.candidate.passes for case in probed)
