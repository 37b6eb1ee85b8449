"""`evalgate prune`: clearing old runs and stored answers."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from evalgate.calls.answers import AnswerStore
from evalgate.commands.sync import open_sharing
from evalgate.history.sharing import stop_fetching_before
from evalgate.records.run_files import id_at
from evalgate.repo.tree import Tree


class Pruned(NamedTuple):
    """How many runs and answers were removed, or would be."""

    here: int
    on_remote: int
    # Those stored for `reuse`.
    answers: int


def prune(tree: Tree, days: int, *, shared: bool, dry_run: bool) -> Pruned:
    store, before = tree.runs, datetime.now(UTC) - timedelta(days=days)
    first_id = id_at(before)
    on_remote = open_sharing(tree).prune(first_id, dry_run=dry_run) if shared else 0
    old = store.folders_before(before)
    if not dry_run:
        stop_fetching_before(store.storage, first_id)
    answers = AnswerStore(store.storage).prune(before.timestamp(), dry_run=dry_run)
    return Pruned(sum(dry_run or store.remove(folder) for folder in old), on_remote, answers)
