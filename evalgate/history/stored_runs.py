"""Finding the stored runs of a commit."""

from collections.abc import Sequence

from evalgate.errors import UsageError
from evalgate.records.run_files import StoredRun, best_first
from evalgate.repo.tree import Tree


def standing_run(tree: Tree, revision: str, suite: str) -> StoredRun:
    if runs := tree.runs.standing(tree.repository.require(revision), suite):
        return runs[0]
    raise no_clean_run(tree, revision, suite)


def no_clean_run(tree: Tree, revision: str, suite: str | None) -> UsageError:
    what = f"No run of `{suite}`" if suite else "No run"
    others = tree.runs.runs(tree.repository.resolve(revision) or tree.commit, suite or "*")
    why = ": those there are dirty, partial or unfinished" if others else ""
    return UsageError(
        f"{what} is stored for `{revision}`{why}. Run `evalgate run` on a clean checkout of that "
        "commit, or fetch your team's runs with `evalgate sync`."
    )


def latest_runs(tree: Tree, revision: str | None, suites: Sequence[str]) -> list[StoredRun]:
    """Gives each suite's newest run of HEAD. For a named commit, one that stands for it wins."""
    commit = tree.repository.require(revision) if revision else tree.commit
    commands = ("run", "baseline", "check")
    runs = [run for run in tree.runs.runs(commit) if run.header.command in commands]
    preferred = best_first(runs) + runs if revision else runs
    chosen = {run.header.suite: run for run in reversed(preferred)}
    missing = next((name for name in suites if name not in chosen), None)
    if missing or not chosen:
        raise no_clean_run(tree, revision or "HEAD", missing)
    return [chosen[name] for name in suites or sorted(chosen)]
