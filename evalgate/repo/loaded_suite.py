"""A suite with its cases loaded, and the state of the files that it reads."""

import hashlib
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from evalgate.calls.answers import AnswerStore, Replays
from evalgate.calls.path import SuiteCalls
from evalgate.config.runners import RunnerSettings
from evalgate.config.suites import Suite
from evalgate.environments.environment import Environment
from evalgate.environments.git import Repository
from evalgate.errors import UsageError
from evalgate.files import existing
from evalgate.progress import Progress
from evalgate.prose import listed
from evalgate.records.baseline_files import read_baseline
from evalgate.records.cases import Case
from evalgate.records.record import digest
from evalgate.repo.inputs import Dependence, SuiteInputs
from evalgate.repo.options import CheckOptions, RunOptions
from evalgate.repo.tree import Tree
from evalgate.runners.native import NativeRunner
from evalgate.runners.runner import Runner


class TreeState:
    """The files of a suite as they were when its run began, to tell whether they change."""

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
        """Says what has happened to the tree since, if that bears on the suite."""
        tree, repository = self._tree, self._tree.repository
        if tree.checkout:
            return None
        now = repository.status(untracked=False)
        if now.head != tree.commit:
            return "HEAD moved during the run. Run it again, and leave the tree as it is meanwhile"
        paths = self.edited_since(self.uncommitted, now.changed)
        # A checkout or a stash that was undone again leaves only the files' times.
        if self._was_written(repository.head_log):
            paths |= {p for p in tree.files.tracked if self._was_written(tree.root / p)}
        edited = sorted(filter(self.is_read, paths))
        if not edited:
            return None
        return (
            f"{listed(edited, 3)} changed during the run. Run it again, and leave the tree as it "
            "is meanwhile. A file that the application writes belongs in `.gitignore`"
        )

    def edited_since(self, then: Mapping[str, str | None], changed: Iterable[str]) -> set[str]:
        """Narrows the paths `changed` since a commit, by the digests of what was uncommitted."""
        edited = {path for path in then if content_digest(self._tree.root / path) != then[path]}
        return edited | ({*changed} - then.keys())

    @cached_property
    def possible_inputs(self) -> dict[str, Path]:
        """Every file that a trial may rest on, less those that only describe the cases."""
        tree, inputs, home = self._tree, self._inputs, self._tree.repository.root
        found = {path: tree.root / path for path in filter(inputs.dependence, tree.files.tracked)}
        for path in filter(inputs.may_shape_a_trial, tree.status.untracked):
            found[path] = tree.root / path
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

    def _was_written(self, file: Path) -> bool:
        return file.exists() and self._since < file.stat().st_mtime_ns <= time.time_ns()

    def is_read(self, path: str) -> bool:
        """Whether the suite certainly reads the file. No trial depends on a baseline."""
        certain = self._inputs.dependence(path) is Dependence.CERTAINLY
        return certain and not self._tree.is_baseline(path)


def _files_at(path: Path) -> list[Path]:
    """Installed packages are too many to read, and their manifests stand for them."""
    if path.name == "node_modules" or (path / "pyvenv.cfg").exists():
        return []
    return [file for file in (path, *path.rglob("*")) if file.is_file()]


def content_digest(file: Path) -> str | None:
    if (file / ".git").exists():
        submodule = Repository(file).status(untracked=False)
        state = [submodule.head, *(content_digest(file / path) for path in submodule.changed)]
        return hashlib.sha256(str(state).encode()).hexdigest()
    try:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError:
        return None


@dataclass(frozen=True)
class LoadedSuite:
    tree: Tree
    name: str
    settings: Suite
    runner: Runner
    # If it was loaded for trials. A runner may make calls before its run, to learn its cases.
    calls: SuiteCalls | None = None

    @property
    def cases(self) -> Sequence[Case]:
        return self.runner.cases

    @property
    def fingerprints(self) -> Mapping[str, str]:
        return self.runner.fingerprints

    @cached_property
    def environment(self) -> Environment:
        return self.tree.environment(self.settings)

    def against(self, tree: Tree, settings: Suite, ids: Mapping[str, str] = {}) -> "LoadedSuite":
        """Puts these cases and checks to another commit's target or to a variant."""
        if isinstance(settings.target, RunnerSettings) != bool(self.settings.runner):
            raise UsageError(f"`{self.name}` has a `runner` at one commit and none at the other.")
        runner = self.runner.against(settings, tree.environment(settings), ids)
        return LoadedSuite(tree, self.name, settings, runner)

    def with_cases(self, cases: Sequence[Case]) -> "LoadedSuite":
        """Gives this dataset suite other cases, with the same checks and files."""
        assert isinstance(self.runner, NativeRunner)
        return replace(self, runner=replace(self.runner, cases=cases))

    @cached_property
    def ignored_files(self) -> set[str]:
        """The files of its cases that git cannot see, relative to the configuration."""
        tree = self.tree
        seen = {*tree.files.tracked, *tree.status.untracked}
        files = {case.file for case in self.cases} - {""}
        return {
            file for file in files if seen.isdisjoint(tree.files.names_of(tree.in_repository(file)))
        }

    def for_recording(self) -> "LoadedSuite":
        """Readies the suite for trials that go into a baseline."""
        if not isinstance(self.runner, NativeRunner):
            return self
        return replace(self, runner=replace(self.runner, recording=True))

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of its results should know of its calls."""
        return (*sorted(self.runner.notes), *(self.calls.notes() if self.calls else ()))

    @cached_property
    def inputs(self) -> SuiteInputs:
        tree, check_files = self.tree, self.runner.check_files()
        return SuiteInputs(tree.files, tree.config_path, self.name, self.settings, check_files)

    def dataset_fingerprint(self, cases: Sequence[Case]) -> str:
        return digest(sorted((case.id, self.fingerprints[case.id]) for case in cases))

    @cached_property
    def target_fingerprint(self) -> str:
        folder, target = self.tree.project.folder, self.settings.target
        files = {path: content_digest(folder / path) for path in existing(folder, target.files())}
        return digest(target.model_dump(exclude_defaults=True), files)

    @cached_property
    def tree_state(self) -> TreeState:
        return TreeState(self.tree, self.inputs)

    @property
    def tree_fingerprint(self) -> str:
        """A digest of what is not committed, which is empty when the commit says it all."""
        return digest(self.tree_state.uncommitted) if self.tree_state.uncommitted else ""


def load_suite(
    tree: Tree, name: str, progress: Progress, options: RunOptions | None = None
) -> LoadedSuite:
    """`options` are those of the trials to come."""
    settings = tree.project.config.suites[name]
    calls = calls_for(tree, settings, options, progress) if options else None
    if settings.runner:
        from evalgate.repo.runner_cases import external_runner

        baseline = None
        # A damaged baseline is for the commands that need one to refuse.
        with suppress(UsageError):
            baseline = read_baseline(tree.project.folder, name)
        external = external_runner(tree, name, baseline, progress, options, calls)
        suite = LoadedSuite(tree, name, settings, external, calls)
        if options:
            # The launch that lists the cases is a trial, so note the tree's state before it.
            _ = suite.tree_state
        return suite
    runner = NativeRunner.load(settings, tree.environment(settings), progress)
    return LoadedSuite(tree, name, settings, runner, calls)


def calls_for(tree: Tree, settings: Suite, options: RunOptions, progress: Progress) -> SuiteCalls:
    """Sets up the path for a suite's calls, by the command's flags and the kind of job."""
    replays = None
    if settings.reuse:
        replays = Replays(
            AnswerStore(tree.repository.storage),
            settings.reuse_seconds,
            fresh=options.fresh or _is_scheduled(),
            only_full_sets=isinstance(options, CheckOptions) and options.quick,
        )
    return SuiteCalls(settings, options.budget, progress, options.concurrency, replays)


def _is_scheduled() -> bool:
    """A scheduled job is there to notice drift, which stored answers would hide."""
    return "schedule" in map(os.environ.get, ("GITHUB_EVENT_NAME", "CI_PIPELINE_SOURCE"))
