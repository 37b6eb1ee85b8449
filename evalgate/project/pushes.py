"""What a push brings to the remote, and which suites that touches.

Nothing here is checked out, and little is imported, so that an idle push is not held up.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalgate.errors import UsageError
from evalgate.project.base_commit import Base, Destination, choose_base
from evalgate.project.finding import Committed
from evalgate.project.inputs import SuiteInputs
from evalgate.project.remote_history import RemoteHistory
from evalgate.project.sources import TreeFiles
from evalgate.project.watch import skip_for
from evalgate.system.git import NO_COMMIT, Repository


class Push(NamedTuple):
    ref: str
    commit: str
    base: Base


def pushes_from(
    repository: Repository,
    remote: str,
    lines: str,
    environment: Mapping[str, str],
    configs: Sequence[str] = (".",),
) -> list[Push]:
    """`lines` is what git gives a pre-push hook. pre-commit eats that, and sets variables."""
    updates = [line.rsplit(" ", 3)[1:] for line in lines.splitlines() if line.count(" ") >= 3]
    if not updates and "PRE_COMMIT_REMOTE_BRANCH" in environment:
        remote = environment.get("PRE_COMMIT_REMOTE_NAME", remote)
        pushed = environment.get("PRE_COMMIT_TO_REF") or environment["PRE_COMMIT_LOCAL_BRANCH"]
        there = environment.get("PRE_COMMIT_FROM_REF", "0")
        updates = [[pushed, environment["PRE_COMMIT_REMOTE_BRANCH"], there]]
    found: dict[tuple[str, str | None], Push] = {}
    for pushed, ref, there in updates:
        # Deletions, notes and tags of anything but a commit have nothing to judge.
        is_code = ref.startswith(("refs/heads/", "refs/tags/", "refs/for/")) and pushed.strip("0")
        commit = repository.resolve(pushed) if is_code else None
        if not commit or (ref.startswith("refs/tags/") and _is_there(repository, remote, commit)):
            continue
        name = ref.split("/", 2)[2]
        # A tag or a ref for review keeps its full name, so that it is taken for no branch.
        branch, before = ref.removeprefix("refs/heads/"), there if there.strip("0") else None
        going = Destination(branch=branch, before=before, unpushed=True)
        base = choose_base(RemoteHistory(repository, commit, remote, offline=True), going, configs)
        if base.commit != commit:
            found.setdefault((commit, base.commit), Push(name, commit, base))
    return list(found.values())


def touches_nothing(repository: Repository, push: Push, committed: Committed) -> bool:
    """True only where `check` would skip every suite of the pushed commit.

    What a suite depends on is read from the working tree. That holds for the commit too as long as
    the two differ in nothing that it depends on, so those differences count as changes.
    """
    suites = committed.config.suites if committed.config else {}
    if not (push.base.commit and suites) or any(each.watch is None for each in suites.values()):
        return False
    changed = repository.changed_between(push.base.commit, push.commit)
    changed += repository.status(untracked=False).changed
    if (head := repository.head()) == NO_COMMIT:
        return False
    if head != push.commit:
        changed += repository.changed_between(head, push.commit)
    files = TreeFiles(repository, repository.root)
    try:
        return all(
            skip_for(SuiteInputs(files, committed.path, name, suite), changed).allowed
            for name, suite in suites.items()
        )
    except UsageError:
        # Checking it gives the error, for this configuration alone.
        return False


def _is_there(repository: Repository, remote: str, commit: str) -> bool:
    return not repository.git("rev-list", "-n1", commit, "--not", f"--remotes={remote}")
