"""The configurations that one command covers, and those that it leaves out."""

import os
import posixpath
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

from evalgate.checks.planning import require_limited_scores
from evalgate.config.loading import CONFIG_NAMES, Project
from evalgate.config.validation import nearest
from evalgate.environments.git import Repository
from evalgate.errors import EvalgateError, UsageError
from evalgate.integrations.github_event import Event
from evalgate.progress import Progress
from evalgate.prose import listed
from evalgate.records.baseline_files import read_baseline
from evalgate.records.cases import GRADING, Case
from evalgate.records.record import digest
from evalgate.records.results import GateWarning, SuiteResult
from evalgate.records.runs import Shard
from evalgate.repo.base_commit import Base, find_base
from evalgate.repo.finding import configs_in, holds_config, projects_at
from evalgate.repo.loaded_suite import LoadedSuite, load_suite
from evalgate.repo.options import RunOptions, select
from evalgate.repo.revision import Revision
from evalgate.repo.tree import Tree, deleted_project


@dataclass(frozen=True)
class Scope:
    trees: Sequence[Tree]
    # Within the repository: where the commands that a report suggests are run.
    folder: str
    # Within the repository: the files and folders that the configurations were found from.
    starts: Sequence[str] = ()

    @classmethod
    def of(cls, tree: Tree) -> Self:
        return cls([tree], tree.prefix)

    @classmethod
    def open(cls, configs: Sequence[Path | Project] = ()) -> Self:
        given = configs or [Path.cwd()]
        paths = (at.path if isinstance(at, Project) else at for at in given)
        starts = [*dict.fromkeys(path.resolve() for path in paths)]
        found = ([at] if isinstance(at, Project) else projects_at(at) for at in given)
        projects = {project.path: project for project in chain.from_iterable(found)}
        first, *others = projects.values()
        tree = Tree.open(first)
        root = tree.root
        if other := next((each for each in others if Repository(each.folder).root != root), None):
            raise UsageError(
                f"{other.path} is in another repository than {first.path}, "
                "and one result is for one commit. Run a command for each."
            )
        if len(starts) > 1:
            folder = Path.cwd() if Path.cwd().is_relative_to(root) else root
        else:
            is_within = not others and starts[0].is_relative_to(first.folder)
            folder = first.folder if is_within else starts[0]
        folder_name, *names = (os.path.relpath(each, root) for each in (folder, *starts))
        return cls([tree, *map(tree.beside, others)], folder_name, names)

    def base(self, revision: str | None, event: Event | None) -> Base:
        first, *others = self.trees
        return find_base(first, revision, event, *others)

    def config_of(self, tree: Tree) -> str | None:
        """Gives what `--config` takes in `folder`, or None where it is not needed."""
        alone = len(self.trees) == 1 and tree is self.trees[0]
        if alone and tree.prefix == self.folder:
            return None
        return os.path.relpath(tree.project.path, tree.root / self.folder)

    def placed(self, tree: Tree, result: SuiteResult) -> SuiteResult:
        return result.model_copy(update={"config": self.config_of(tree)})

    def flags(self) -> tuple[str, ...]:
        """Gives the `--config` flags, where `folder` alone does not say what was covered."""
        named = self.starts if len(self.starts) > 1 else ()
        return tuple(f"--config {shlex.quote(os.path.relpath(at, self.folder))}" for at in named)

    @contextmanager
    def naming(self, tree: Tree) -> Iterator[None]:
        """Errors give paths from their configuration, so among several they must say which."""
        try:
            yield
        except EvalgateError as error:
            if config := self.config_of(tree):
                error.args = (f"In {config}: {error}",)
            raise

    def suite_names(
        self, wanted: Sequence[str], deleted: Collection[str] = ()
    ) -> Iterator[tuple[Tree, list[str]]]:
        """A name need only be in one of the configurations, or among the `deleted`."""
        known = {name for each in self.trees for name in each.project.config.suites}
        for name in wanted:
            if name not in known and name not in deleted:
                [first, *others] = self.trees
                lacks = "No configuration has a" if others else f"{first.project.path.name} has no"
                raise UsageError(f"{lacks} suite `{name}`. {nearest(name, sorted(known))}")
        for tree in self.trees:
            own = tree.project.config.suites
            yield tree, [name for name in dict.fromkeys(wanted or own) if name in own]

    def selected(
        self,
        options: RunOptions,
        progress: Progress,
        adjust: Callable[[LoadedSuite], LoadedSuite | None] = lambda suite: suite,
        deleted: Collection[str] = (),
    ) -> list[tuple[LoadedSuite, list[Case]]]:
        """Loads the suites that have chosen cases. `adjust` gives None for one to leave out."""
        suites: list[LoadedSuite] = []
        for tree, names in self.suite_names(options.suites, deleted):
            with self.naming(tree):
                loaded = [load_suite(tree, name, progress, options) for name in names]
                for suite in filter(None, map(adjust, loaded)):
                    _vet(suite, progress)
                    suites.append(suite)
        chosen = select([suite.cases for suite in suites], options)
        if options.unrecorded:
            chosen = [*map(_unrecorded, suites, chosen)]
        return [
            (suite, [case for case in cases if _in_shard(case, options.shard)])
            for suite, cases in zip(suites, chosen, strict=True)
            if cases
        ]


def _vet(suite: LoadedSuite, progress: Progress) -> None:
    if not suite.settings.runner:
        require_limited_scores(suite.name, suite.settings, suite.cases)
    for file in suite.environment.missing_env_files():
        progress.warn(f"In `{suite.name}`, the `env_file` `{file}` is missing, and is skipped.")


def _unrecorded(suite: LoadedSuite, cases: list[Case]) -> list[Case]:
    """Keeps those that are new, or were edited, regraded or signed off since their record."""
    baseline = read_baseline(suite.tree.project.folder, suite.name)
    entries = baseline.cases.items() if baseline else ()
    current = {
        name: each.fingerprint
        for name, each in entries
        if each.grading == GRADING and not each.retired
    }
    return [case for case in cases if current.get(case.id) != suite.fingerprints[case.id]]


def _in_shard(case: Case, shard: Shard | None) -> bool:
    """It goes by the id alone, so that adding or moving a case moves no other to another shard."""
    return shard is None or int(digest(case.id), 16) % shard.count == shard.index - 1


class LeftOut(NamedTuple):
    # To be checked as configurations that have lost every suite.
    deleted: Sequence[Tree] = ()
    # For those that lie below one that was found without being named.
    warnings: Sequence[GateWarning] = ()


def left_out(scope: Scope, bases: Sequence[Revision]) -> LeftOut:
    """Finds what the scope misses. `bases` is the base commit, as each configuration sees it."""
    own = scope.trees[0]
    deleted = []
    if bases and any(posixpath.basename(path) in CONFIG_NAMES for path in bases[0].changed):
        covered = {base.committed.path for base in bases if base.committed}
        found = configs_in(own.repository, bases[0].commit, scope.starts)
        files = (own.root / each.path for each in found if each.config and each.path not in covered)
        deleted = [own.beside(deleted_project(file)) for file in files if not holds_config(file)]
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
