"""Which commit a change is judged against: the one where it is going.

`choose_base` answers for every command. A CI system and the pre-push hook differ only in how much
they know of the change's `Destination`. Little is imported, so that an idle push is not held up.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from evalgate.environments.git import NO_COMMIT, Repository
from evalgate.errors import UsageError
from evalgate.repo.finding import configs_in
from evalgate.repo.remote_history import RemoteHistory

if TYPE_CHECKING:
    from evalgate.integrations.github_event import Event
    from evalgate.repo.tree import Tree


class Base(NamedTuple):
    # None where there is no earlier commit at all.
    commit: str | None
    # How it was chosen, for the report.
    note: str
    # False for a check that looks for drift, where there is no change for `watch` to look at.
    is_change: bool = True
    # Why the choice may mislead.
    caution: str | None = None
    # The commit lands on a long-lived branch, where `{{tag}}` in `watch` leaves no case out.
    lands: bool = False


class Heading(NamedTuple):
    """What a CI system, or git before a push, says of where a commit is going."""

    default_branch: str | None = None
    # For a change on its way into a branch: the base if the system names one that can be trusted,
    # and the branch.
    base: Base | None = None
    into: str | None = None
    # For a push: the branch or tag, and the commit that the remote had under that name.
    branch: str | None = None
    before: str | None = None
    # True in the hook, where the remote does not have the commit yet.
    unpushed: bool = False
    scheduled: bool = False


class Push(NamedTuple):
    """One branch or tag that is being pushed."""

    ref: str
    commit: str
    base: Base


def find_base(tree: "Tree", revision: str | None, event: "Event | None", *others: "Tree") -> Base:
    """Finds the base of the working tree. `others` are checked with it, against the same base."""
    every = (tree, *others)
    repository, head = tree.repository, tree.commit
    history = RemoteHistory(repository, head, repository.main_remote())
    said = _said_by_github(repository, head, event) if event else _said_by_gitlab(head)
    has_edits = not all(
        any(each.is_baseline(path) for each in every) for path in tree.status.changed
    )
    if revision:
        base = _named(history, revision, has_edits)
    elif head == NO_COMMIT:
        base = Base(None, "none, as the repository has no commit yet")
    else:
        base = choose_base(history, said, [each.config_path for each in every], has_edits=has_edits)
    if said.branch and said.branch == said.default_branch and not (said.base or said.into):
        base = base._replace(lands=True)
    return base._replace(is_change=False) if said.scheduled else base


def pushes_from(
    repository: Repository,
    remote: str,
    lines: str,
    environment: Mapping[str, str],
    configs: Sequence[str] = (".",),
) -> list[Push]:
    """Lists what a push brings to the remote, each with its base. Nothing is fetched.

    `lines` is what git gives a pre-push hook. pre-commit consumes that, and sets variables instead.
    """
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
        going = Heading(branch=branch, before=before, unpushed=True)
        base = choose_base(RemoteHistory(repository, commit, remote, offline=True), going, configs)
        if base.commit != commit:
            found.setdefault((commit, base.commit), Push(name, commit, base))
    return list(found.values())


def choose_base(
    history: RemoteHistory, going: Heading, configs: Sequence[str], *, has_edits: bool = False
) -> Base:
    """Finds the base of `history.head`. `configs` are files or folders that may name `branches`."""
    if base := _of_merge(history, going):
        return base

    def step_back(why: str) -> Base:
        if going.unpushed:
            return Base(None, "none, as the remote has no earlier commit of this")
        return _last_step(history, why, has_edits)

    default = going.default_branch or history.default_branch()
    if default is None:
        pushed = _of_push(history, going) if going.unpushed else None
        return (pushed or step_back("no default branch was found"))._replace(lands=not has_edits)
    branch = going.branch or history.repository.branch()
    patterns = () if branch == default else _branch_patterns(history, default, configs, going)
    if branch and branch in _long_lived([branch], default, patterns):
        lands = bool(going.branch) or not has_edits
        if base := _of_push(history, going):
            return base._replace(lands=lands)
        # After a push, the remote's copy of the branch is this very commit.
        shared = None if going.branch and not going.unpushed else history.merge_base([branch])
        if shared and (shared != history.head or going.unpushed):
            return Base(shared, f"the merge base with `{history.remote}/{branch}`", lands=lands)
        # A branch that the remote has never had is judged from where it left the others.
        if shared or branch == default or not history.remote or going.scheduled:
            return step_back(f"this is `{branch}` itself")._replace(lands=lands)

    known = history.branches() - {branch} if patterns else set()
    branches = _long_lived(known, default, patterns)
    # A push also brings whatever the user's own copy of a branch has and the remote's lacks.
    shared = history.merge_base(branches) if going.unpushed else None
    shared = shared or history.merge_base(branches, local=True)
    nearest = _nearest_branch(history, shared, branches) if shared else default
    if shared and (shared != history.head or going.unpushed):
        return Base(shared, f"the merge base with `{nearest}`")
    if going.unpushed or not history.repository.branch():
        return step_back(f"this is `{nearest}` itself")
    if shared is None:
        raise UsageError(f"This branch shares no history with `{default}`. Name a `--base`.")
    return Base(history.head, f"HEAD, as this branch has no commit that `{nearest}` lacks")


def _named(history: RemoteHistory, revision: str, has_edits: bool) -> Base:
    note = f"`--base {revision}`"
    if three_dots := re.fullmatch(r"(.+)\.\.\.(HEAD)?", revision):
        if shared := history.merge_base_with(three_dots[1]):
            return Base(shared, f"the merge base with `{three_dots[1]}`")
        raise UsageError(f"HEAD shares no history with `{three_dots[1]}`. Name another `--base`.")
    commit, repository = history.require(revision), history.repository
    if commit == history.head:
        return Base(commit, note, is_change=has_edits)
    shared = repository.merge_base(commit, history.head)
    # A shallow clone may hide the path between the two.
    if shared == commit or (shared is None and repository.is_shallow()):
        return Base(commit, note)
    caution = (
        f"`{revision}` is not an ancestor of HEAD, so what it has gained since counts as undone "
        f"by this change. For the merge base, use `--base '{revision}...'`."
    )
    return Base(commit, note, caution=caution)


def _of_merge(history: RemoteHistory, going: Heading) -> Base | None:
    """Finds the base of a pull request, a merge request or an entry in a merge queue."""
    if going.base and going.base.commit:
        if history.obtain(going.base.commit):
            return going.base
        if not going.into:
            history.require(going.base.commit)
    if not (going.into and (shared := history.merge_base([going.into]))):
        return None
    # A job that is run again after the merge finds its own commit on the branch.
    if shared == history.head and (base := _of_push(history, going)):
        return base
    return Base(shared, f"the merge base with `{going.into}`")


def _of_push(history: RemoteHistory, going: Heading) -> Base | None:
    # After a forced push, the commit before it may be gone for good.
    if going.before and going.before != history.head and (tip := history.obtain(going.before)):
        return Base(tip, "the remote's tip" if going.unpushed else "the tip before this push")
    return None


def _last_step(history: RemoteHistory, why: str, has_edits: bool) -> Base:
    """With no other branch to compare with, the change is the edits, or else the last commit."""
    if has_edits:
        return Base(history.head, f"HEAD, as {why} and has uncommitted changes")
    parents = history.repository.parents(history.head)
    if not parents:
        return Base(history.head, f"HEAD, as {why} and has one commit")
    return Base(history.require(parents[0]), f"the commit before HEAD, as {why}")


def _branch_patterns(
    history: RemoteHistory, default: str, configs: Sequence[str], going: Heading
) -> list[str]:
    """Reads `branches` from the default branch, so that no change declares itself long-lived."""
    repository = history.repository
    tip = next(iter(history.tips([default], local=True)), None)
    tip = tip or history.obtain(f"{history.remote}/{default}")
    # An offline clone of one branch has nothing better than that branch before the push.
    tip = tip or (going.before and repository.resolve(going.before))
    if not tip:
        return []
    # The default branch may keep its configuration in another place than this commit does.
    found = configs_in(repository, tip, configs) or configs_in(repository, tip, ["."])
    return [pattern for each in found if each.config for pattern in each.config.gate.branches]


def _long_lived(names: Iterable[str], default: str, patterns: Sequence[str]) -> list[str]:
    """Lists the default branch, then those of `names` that `branches` matches."""
    matched = (name for name in names if any(fnmatchcase(name, each) for each in patterns))
    return [*dict.fromkeys([default, *sorted(matched)])]


def _nearest_branch(history: RemoteHistory, shared: str, branches: Sequence[str]) -> str:
    """Names the first of the branches that holds this merge base."""
    for branch in branches if len(branches) > 1 else ():
        tips = history.tips([branch], local=True)
        if any(history.repository.merge_base(shared, tip) == shared for tip in tips):
            return branch
    return branches[0]


def _said_by_github(repository: Repository, head: str, event: "Event") -> Heading:
    # An event says nothing about another repository, or another commit checked out in it.
    if head not in (event.sha, event.origin.head if event.origin else None):
        return Heading()
    base = None
    if event.origin and event.base_branch:
        parents = repository.parents(head)
        if head != event.origin.head and len(parents) == 2:
            base = Base(parents[0], f"the tip of `{event.base_branch}` in GitHub's test merge")
    return Heading(event.default_branch, base, event.base_branch, event.branch, event.before)


def _said_by_gitlab(head: str) -> Heading:
    def variable(name: str) -> str | None:
        # A commit that does not apply is given as zeros, or left empty.
        value = os.environ.get(f"CI_{name}", "")
        return value if value.strip("0") else None

    if not os.environ.get("GITLAB_CI") or variable("COMMIT_SHA") not in (head, None):
        return Heading()
    into, base = variable("MERGE_REQUEST_TARGET_BRANCH_NAME"), None
    # Set only where HEAD is GitLab's own merge, for which the diff's base would be too old.
    if tip := variable("MERGE_REQUEST_TARGET_BRANCH_SHA"):
        base = Base(tip, f"the tip of `{into}` in GitLab's merged result")
    elif shared := variable("MERGE_REQUEST_DIFF_BASE_SHA"):
        base = Base(shared, f"the merge request's merge base with `{into}`")
    return Heading(
        default_branch=variable("DEFAULT_BRANCH"),
        base=base,
        into=into,
        branch=variable("COMMIT_BRANCH"),
        before=variable("COMMIT_BEFORE_SHA"),
        scheduled=variable("PIPELINE_SOURCE") == "schedule",
    )


def _is_there(repository: Repository, remote: str, commit: str) -> bool:
    return not repository.git("rev-list", "-n1", commit, "--not", f"--remotes={remote}")
