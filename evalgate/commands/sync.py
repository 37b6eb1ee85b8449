"""`evalgate sync`: sharing stored runs."""

from collections import defaultdict
from collections.abc import Sequence

from evalgate.environments.git import GitError
from evalgate.errors import UsageError
from evalgate.history.sharing import Exchange, Sharing, fetch_all_again
from evalgate.repo.scope import Scope
from evalgate.repo.tree import Tree


def sync(scope: Scope, remote: str | None, *, push: bool, pruned_too: bool) -> list[Exchange]:
    """One exchange for all the configurations whose `[sync]` is the same."""
    alike = defaultdict(list)
    for tree in scope.trees:
        alike[tree.project.config.sync.model_dump_json()].append(tree)
    sharings = [(open_sharing(group[0], remote), group) for group in alike.values()]
    if pruned_too:
        fetch_all_again(scope.trees[0].repository.storage)
    return [_exchange(sharing, group if push else []) for sharing, group in sharings]


def _exchange(sharing: Sharing, pushing: Sequence[Tree]) -> Exchange:
    local = [run for tree in pushing for run in tree.runs.runs(synced=False)]
    try:
        return sharing.exchange([run for run in local if run.header.stands_for_commit])
    except GitError as error:
        raise GitError(
            f"{error}\nNothing was lost. Fix that, and run `evalgate sync` again."
        ) from None


def open_sharing(tree: Tree, remote: str | None = None) -> Sharing:
    repository, settings = tree.repository, tree.project.config.sync
    settings = settings.model_copy(update={"remote": remote or settings.remote})
    is_address = "/" in settings.remote or ":" in settings.remote
    if not is_address and settings.remote not in repository.git("remote").split():
        raise UsageError(
            f"There is no remote `{settings.remote}`. Add it, or name another as `sync.remote`."
        )
    return Sharing(repository, settings)
