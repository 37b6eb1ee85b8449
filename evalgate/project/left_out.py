"""Configurations that a check does not cover: those that it deletes, and those that it hides."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evalgate.config.loading import CONFIG_NAMES
from evalgate.errors import UsageError
from evalgate.project.finding import committed_at, holds_config
from evalgate.project.revision import Revision
from evalgate.project.scope import Scope
from evalgate.project.workspace import Tree
from evalgate.prose import listed
from evalgate.records.results import GateWarning


class LeftOut(NamedTuple):
    # To be checked as configurations that have lost every suite.
    deleted: Sequence[Tree] = ()
    # For those that lie below one that was found without being named.
    warnings: Sequence[GateWarning] = ()


def left_out(scope: Scope, bases: Sequence[Revision]) -> LeftOut:
    """`bases` is the base commit, as each of the scope's configurations sees it."""
    own = scope.trees[0]
    deleted = []
    if bases and any(posixpath.basename(path) in CONFIG_NAMES for path in bases[0].changed):
        covered = {base.committed.path for base in bases if base.committed}
        found = (
            each
            for at in scope.starts
            for each in committed_at(own.repository, bases[0].commit, at)
        )
        usable = dict.fromkeys(
            each.path for each in found if each.config and each.path not in covered
        )
        lost = (own.root / path for path in usable if not holds_config(own.root / path))
        deleted = [Tree.of_deleted(own.repository, file) for file in lost]
    checked = {each.project.folder for each in scope.trees}
    searched = tuple(f"{at}/".removeprefix("./") for at in scope.starts if not at.endswith(".toml"))
    hidden = [
        path
        for path in sorted(own.files.tracked if searched else ())
        if path.endswith(CONFIG_NAMES) and path.startswith(searched)
        if (own.root / path).parent not in checked and _is_a_package(own.root / path)
    ]
    text = (
        f"This command does not check {listed(hidden)}, as it finds another configuration first. "
        "Name those to check with `--config`."
    )
    first = next(iter(own.project.config.suites), "")
    return LeftOut(deleted, [GateWarning(kind="unguarded", suite=first, text=text)] * bool(hidden))


def _is_a_package(file: Path) -> bool:
    try:
        return file.name in CONFIG_NAMES and holds_config(file)
    except UsageError:
        # It is a configuration, though one with a mistake in it.
        return True
