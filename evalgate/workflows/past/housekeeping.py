"""`evalgate sync` and `evalgate prune`: sharing stored runs, and clearing old ones."""

from datetime import UTC, datetime, timedelta

from evalgate.errors import UsageError
from evalgate.store.git import GitError
from evalgate.store.runs import StoredRun
from evalgate.store.sharing import Exchange, Sharing
from evalgate.workflows.project.workspace import Workspace


def sync(workspace: Workspace, remote: str | None, *, push: bool) -> Exchange:
    repository, settings = workspace.repository, workspace.project.config.sync
    settings = settings.model_copy(update={"remote": remote or settings.remote})
    is_address = "/" in settings.remote or ":" in settings.remote
    if not is_address and settings.remote not in repository.git("remote").split():
        raise UsageError(
            f"There is no remote `{settings.remote}`. Add it, or name another with `--remote`."
        )
    local = workspace.runs.runs(synced=False) if push else []
    try:
        return Sharing(repository, settings).exchange(
            [run for run in local if run.header.stands_for_commit]
        )
    except GitError as error:
        raise GitError(
            f"{error}\nNothing was lost. Mend that, and run `evalgate sync` again."
        ) from None


def prune(workspace: Workspace, days: int, *, dry_run: bool) -> list[StoredRun]:
    """The local runs that were removed, or would be."""
    before = (datetime.now(UTC) - timedelta(days=days)).isoformat(timespec="seconds")
    old = [run for run in workspace.runs.runs(synced=False) if run.header.date <= before]
    return [run for run in old if dry_run or workspace.runs.remove(run)]
