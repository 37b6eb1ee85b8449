"""`evalgate sync` and `evalgate prune`: sharing stored runs, and clearing old ones."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta

from evalgate.calls.answers import AnswerStore
from evalgate.environments.git import GitError
from evalgate.files import replace_file
from evalgate.history.sharing import PRUNED, Sharing, pruned_before
from evalgate.prose import counted
from evalgate.records.run_files import id_at
from evalgate.repo.scope import Scope
from evalgate.repo.tree import Tree


def sync(scope: Scope, remote: str | None, *, push: bool, pruned_too: bool) -> str:
    """Makes one exchange for all the configurations whose `[sync]` is the same, and sums up."""
    alike = defaultdict(list)
    for tree in scope.trees:
        alike[tree.project.config.sync.model_dump_json()].append(tree)
    sharings = {Sharing(trees[0], remote): trees for trees in alike.values()}
    if pruned_too:
        (scope.trees[0].repository.storage / PRUNED).unlink(missing_ok=True)
    for sharing, trees in sharings.items():
        local = [run for tree in trees if push for run in tree.runs.runs(synced=False)]
        try:
            sharing.exchange([run for run in local if run.header.stands_for_commit])
        except GitError as error:
            advice = "Nothing was lost. Fix that, and run `evalgate sync` again."
            raise GitError(f"{error}\n{advice}") from None
    fetched, pushed = sum(each.fetched for each in sharings), sum(each.pushed for each in sharings)
    return f"Fetched {counted(fetched, 'run')} and pushed {pushed:,}."


def prune(tree: Tree, days: int, *, shared: bool, dry_run: bool) -> str:
    """Deletes old runs and the answers stored for `reuse`, and says how many."""
    store, before = tree.runs, datetime.now(UTC) - timedelta(days=days)
    there = ""
    if shared:
        there = f" here and {Sharing(tree).prune(id_at(before), dry_run=dry_run):,} on the remote"
    old = store.folders_before(before)
    if not dry_run:
        first_id = max(id_at(before), pruned_before(store.storage))
        replace_file(store.storage / PRUNED, [first_id.encode()])
        old = [*filter(store.remove, old)]
    answers = AnswerStore(store.storage).prune(before.timestamp(), dry_run=dry_run)
    also = f", and {counted(answers, 'stored answer')}" if answers else ""
    return f"{'Would delete' if dry_run else 'Deleted'} {counted(len(old), 'run')}{there}{also}."
