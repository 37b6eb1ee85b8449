"""What a suite's files were when its run began, and whether they stayed so."""

import hashlib
import os
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from evalgate.project.inputs import Dependence, SuiteInputs
from evalgate.project.workspace import Tree
from evalgate.prose import listed
from evalgate.system.git import Repository


class TreeState:
    def __init__(self, tree: Tree, inputs: SuiteInputs) -> None:
        self._tree, self._inputs = tree, inputs
        self._since = time.time_ns()
        status = tree.status
        paths = [*status.changed, *filter(inputs.may_be_new_input, status.untracked)]
        # A digest of each file that is not as the commit has it. Baselines do not count.
        self.uncommitted = {
            path: content_digest(tree.root / path) for path in paths if not tree.is_baseline(path)
        }

    def change(self) -> str | None:
        """What has happened to the tree since, if that bears on the suite."""
        tree, repository = self._tree, self._tree.repository
        if tree.checkout:
            return None
        if repository.head() != tree.commit:
            return "HEAD moved during the run. Run it again, and leave the tree as it is meanwhile"
        paths = {*repository.status(untracked=False).changed} - self.uncommitted.keys()
        paths |= {
            path
            for path, content in self.uncommitted.items()
            if content_digest(tree.root / path) != content
        }
        # A checkout or a stash that was undone again leaves only the files' times.
        if self._was_written(repository.head_log()):
            paths |= {p for p in tree.files.tracked if self._was_written(tree.root / p)}
        edited = sorted(filter(self.is_read, paths))
        if not edited:
            return None
        return (
            f"{listed(edited, 3)} changed during the run. Run it again, and leave the tree as it "
            "is meanwhile. A file that the application writes belongs in `.gitignore`"
        )

    @cached_property
    def possible_inputs(self) -> dict[str, Path]:
        """Every file that a trial may rest on, less those that only describe the cases."""
        tree, inputs, home = self._tree, self._inputs, self._tree.repository.root
        found = {path: tree.root / path for path in self._not_ignored()}
        # A checkout is lent the ignored files of the user's own tree.
        ignored = (path.rstrip("/") for path in tree.repository.ignored())
        for path in filter(inputs.may_shape_a_trial, ignored):
            found |= {os.path.relpath(file, home): file for file in _files_at(home / path)}
        return {
            path: file
            for path, file in found.items()
            if not (tree.is_baseline(path) or inputs.only_describes_cases(path))
        }

    def input_written(self) -> str | None:
        """Names one of the possible inputs that has been written since the run began."""
        files = self.possible_inputs
        return next((path for path in files if self._was_written(files[path])), None)

    def _not_ignored(self) -> Iterator[str]:
        yield from filter(self._inputs.dependence, self._tree.files.tracked)
        yield from filter(self._inputs.may_shape_a_trial, self._tree.status.untracked)

    def _was_written(self, file: Path) -> bool:
        return file.exists() and self._since < file.stat().st_mtime_ns <= time.time_ns()

    def is_read(self, path: str) -> bool:
        """A baseline does not count, since no trial depends on it."""
        certain = self._inputs.dependence(path) is Dependence.CERTAINLY
        return certain and not self._tree.is_baseline(path)


def _files_at(path: Path) -> list[Path]:
    """Installed packages are too many to read, and their manifests stand for them."""
    if path.name == "node_modules" or (path / "pyvenv.cfg").exists():
        return []
    return [file for file in (path, *path.rglob("*")) if file.is_file()]


def content_digest(file: Path) -> str | None:
    if (file / ".git").exists():
        submodule = Repository(file)
        changed = submodule.status(untracked=False).changed
        state = [submodule.head(), *(content_digest(file / path) for path in changed)]
        return hashlib.sha256(str(state).encode()).hexdigest()
    try:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError:
        return None
