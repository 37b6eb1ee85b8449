"""Whether a change takes files back to an earlier state of its base's branch."""

from collections.abc import Collection
from pathlib import PurePosixPath

from evalgate.records.baseline_files import FOLDER
from evalgate.repo.inputs import SuiteInputs
from evalgate.repo.remote_history import RemoteHistory
from evalgate.repo.revision import Revision
from evalgate.repo.tree import Tree

# How far to look back: in the commits that changed the files, and in all that a clone lacks.
_MOST_COMMITS, _FETCHED = 30, 100
_MOST_FILES = 500
_PLAIN = ("--no-ext-diff", "--no-textconv", "--no-color", "--no-renames", "--no-prefix", "-U0")


def reverted_commit(tree: Tree, base: Revision, inputs: SuiteInputs | None) -> str | None:
    """Finds the earliest commit that the change undoes. Files that `inputs` lacks may differ."""
    # A revert's baseline is whatever git, a sign-off or a recording made of it.
    changed = {
        path
        for path in base.changed - {*tree.status.untracked}
        if not (tree.is_baseline(path) or PurePosixPath(path).match(f"{FOLDER}/*.json"))
    }
    if not changed or len(changed) > _MOST_FILES:
        return None
    repository = tree.repository
    RemoteHistory(repository, base.commit, repository.main_remote()).deepen(_FETCHED)
    undone = _undone(tree, base.commit, changed)
    if undone or not inputs:
        return undone
    used = {*filter(inputs.dependence, changed)}
    return _undone(tree, base.commit, used) if used and used != changed else None


def _undone(tree: Tree, base: str, paths: Collection[str]) -> str | None:
    def ask(*args: str) -> str | None:
        return tree.repository.ask("--literal-pathspecs", *args, "--", *paths)

    now = [tree.commit] if tree.checkout else []
    undoing = _edited_lines(ask("diff", *_PLAIN, "-R", base, *now) or "")
    walk = ("--first-parent", "-m", f"-n{_MOST_COMMITS}", "--no-show-signature", "--no-follow")
    log = ask("log", *walk, "--format=%x00%H %P", *_PLAIN, base) or ""
    for entry in f"\n{log}".split("\n\0")[1:]:
        header, _, patch = entry.partition("\n")
        commit, *parents = header.split()
        # Later commits may have edited other lines of the same files.
        if parents and undoing and _edited_lines(patch) == undoing:
            return commit
        if parents and ask("diff", *_PLAIN, "--quiet", parents[0], *now) is not None:
            return commit
    return None


def _edited_lines(patch: str) -> list[str]:
    """Lists a patch's lines and the names of their files, without the lines' places."""
    return sorted(line for line in patch.split("\n") if line.startswith(("+", "-")))
