"""Whether a suite may be skipped for a change. When in doubt, it runs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from evalgate.environments.git import NO_COMMIT, Repository
from evalgate.errors import UsageError
from evalgate.prose import listed
from evalgate.repo.base_commit import Push
from evalgate.repo.finding import Committed
from evalgate.repo.globs import entering, matcher
from evalgate.repo.inputs import SuiteInputs
from evalgate.repo.sources import TreeFiles

if TYPE_CHECKING:
    from evalgate.repo.loaded_suite import LoadedSuite
    from evalgate.repo.options import CheckOptions
    from evalgate.repo.revision import Revision


class Skip(NamedTuple):
    allowed: bool
    # For the report, where a suite runs for another reason than the change.
    notes: tuple[str, ...] = ()


def may_skip(suite: "LoadedSuite", base: "Revision | None", options: "CheckOptions") -> Skip:
    if not (base and options.watch) or options.cases or options.shards:
        return Skip(False)
    # A suite that is new always runs. Any other edit to `watch` is an edit to the configuration,
    # which every suite depends on, so only this side's patterns need to be asked.
    was = base.suite(suite.name)
    return _skip_for(suite.inputs, base.changed) if was and was.watch is not None else Skip(False)


def _skip_for(inputs: SuiteInputs, changed: Iterable[str]) -> Skip:
    if inputs.suite.watch is None or any(map(inputs.dependence, changed)):
        return Skip(False)
    if idle := idle_patterns(inputs):
        note = f"`{inputs.name}` was not skipped, as {listed(idle)} in `watch` matches no file."
        return Skip(False, (f"{note} Correct it, or take it out.",))
    return Skip(True)


def touches_nothing(repository: Repository, push: Push, committed: Committed) -> bool:
    """Whether it is certain that `check` would skip every suite of the pushed commit.

    What a suite depends on is read from the working tree. That holds for the commit too as long as
    the two differ in nothing that it depends on, so those differences count as changes.
    """
    suites = committed.config.suites if committed.config else {}
    if not (push.base.commit and suites) or any(each.watch is None for each in suites.values()):
        return False
    status = repository.status(untracked=False)
    if status.head == NO_COMMIT:
        return False
    changed = status.changed + repository.changed_between(push.base.commit, push.commit)
    if status.head != push.commit:
        changed += repository.changed_between(status.head, push.commit)
    files = TreeFiles(repository, repository.root)
    try:
        return all(
            _skip_for(SuiteInputs(files, committed.path, name, suite), changed).allowed
            for name, suite in suites.items()
        )
    except UsageError:
        # Checking it gives the error, for this configuration alone.
        return False


def idle_patterns(inputs: SuiteInputs) -> list[str]:
    """Lists those of `watch` that match no file, as after a typing slip or a rename."""
    files = inputs.files
    # git does not list the files that are behind a link to a folder.
    linked_folders = [link for link in files.links if (files.root / link).is_dir()]
    return [
        pattern
        for pattern in inputs.suite.watch or ()
        if not any(map(matcher([pattern], inputs.prefix), files.tracked))
        and not any(map(entering([pattern], inputs.prefix), linked_folders))
    ]
