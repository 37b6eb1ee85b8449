"""The configurations that one command covers: one as a rule, and several in a monorepo."""

import os
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from evalgate.config.loading import Project
from evalgate.config.validation import nearest
from evalgate.errors import EvalgateError, UsageError
from evalgate.github.event import Event
from evalgate.progress import Progress
from evalgate.project.base_commit import Base, find_base
from evalgate.project.finding import projects_at
from evalgate.project.inputs import SuiteInputs
from evalgate.project.loaded_suite import LoadedSuite, chosen_cases, load_suites
from evalgate.project.options import RunOptions
from evalgate.project.workspace import Workspace
from evalgate.records.cases import Case
from evalgate.records.results import SuiteResult


@dataclass(frozen=True)
class Scope:
    workspaces: Sequence[Workspace]
    # Within the repository: where the commands that a report suggests are run.
    folder: str
    # Within the repository: the files and folders that the configurations were found from.
    starts: Sequence[str] = ()

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        return cls([workspace], workspace.prefix)

    @classmethod
    def open(cls, configs: Sequence[Path | Project] = ()) -> Self:
        starts = [*dict.fromkeys(_path_of(each).resolve() for each in configs or [Path.cwd()])]
        projects = {
            project.path: project
            for each in [*configs] or [Path.cwd()]
            for project in ([each] if isinstance(each, Project) else projects_at(each))
        }
        workspaces = [*map(Workspace.open, projects.values())]
        root = workspaces[0].root
        if other := next((each for each in workspaces if each.root != root), None):
            raise UsageError(
                f"{other.project.path} is in another repository than {workspaces[0].project.path}, "
                "and one result is for one commit. Run a command for each."
            )
        if len(starts) > 1:
            folder = Path.cwd() if Path.cwd().is_relative_to(root) else root
        else:
            own = workspaces[0].project.folder
            folder = own if len(workspaces) == 1 and starts[0].is_relative_to(own) else starts[0]
        folder_name, *names = (os.path.relpath(each, root) for each in (folder, *starts))
        return cls(workspaces, folder_name, names)

    def base(self, revision: str | None, event: Event | None) -> Base:
        first, *others = self.workspaces
        return find_base(first, revision, event, *others)

    def config_of(self, workspace: Workspace) -> str | None:
        """What `--config` takes, in `folder`. None where that is not needed."""
        alone = len(self.workspaces) == 1 and workspace is self.workspaces[0]
        if alone and workspace.prefix == self.folder:
            return None
        return os.path.relpath(workspace.project.path, workspace.root / self.folder)

    def placed(self, workspace: Workspace, result: SuiteResult) -> SuiteResult:
        return result.model_copy(update={"config": self.config_of(workspace)})

    def workspace_of(self, result: SuiteResult) -> Workspace | None:
        return next((w for w in self.workspaces if self.config_of(w) == result.config), None)

    def flags(self) -> tuple[str, ...]:
        """`--config`, where `folder` alone does not say what was covered."""
        named = self.starts if len(self.starts) > 1 else ()
        return tuple(f"--config {shlex.quote(os.path.relpath(at, self.folder))}" for at in named)

    @contextmanager
    def naming(self, workspace: Workspace) -> Iterator[None]:
        """Errors give paths from their configuration, so among several they must say which."""
        try:
            yield
        except EvalgateError as error:
            if config := self.config_of(workspace):
                error.args = (f"In {config}: {error}",)
            raise

    def suite_names(
        self, wanted: Sequence[str], deleted: Collection[str] = ()
    ) -> Iterator[tuple[Workspace, list[str]]]:
        """A name need only be in one of the configurations, or among the `deleted`."""
        known = {name for each in self.workspaces for name in each.project.config.suites}
        for name in wanted:
            if name not in known and name not in deleted:
                [first, *others] = self.workspaces
                lacks = "No configuration has a" if others else f"{first.project.path.name} has no"
                raise UsageError(f"{lacks} suite `{name}`. {nearest(name, sorted(known))}")
        for workspace in self.workspaces:
            own = workspace.project.config.suites
            yield workspace, [name for name in dict.fromkeys(wanted or own) if name in own]

    def selected(
        self,
        options: RunOptions,
        progress: Progress,
        adjust: Callable[[LoadedSuite], LoadedSuite | None] = lambda suite: suite,
        deleted: Collection[str] = (),
    ) -> list[tuple[LoadedSuite, list[Case]]]:
        """Each suite that has chosen cases. `adjust` gives None for a suite to leave out."""
        suites: list[LoadedSuite] = []
        for workspace, names in self.suite_names(options.suites, deleted):
            with self.naming(workspace):
                suites += load_suites(workspace, names, options, progress, adjust)
        return chosen_cases(suites, options)


def refuse_to_overwrite(configs: Sequence[Path], reports: Sequence[Path]) -> None:
    """Keeps a report from replacing a file that one of the configurations' suites reads."""
    try:
        scope = Scope.open(configs)
    except UsageError:
        # The command says so itself, if it needs a configuration.
        return
    for workspace in scope.workspaces:
        _refuse_in(workspace, reports)


def _refuse_in(workspace: Workspace, reports: Sequence[Path]) -> None:
    config_path = workspace.in_repository(workspace.project.path.name)
    for report in reports:
        path = os.path.relpath(report.resolve(), workspace.root)
        if workspace.is_baseline(path) and path.endswith(".json"):
            raise UsageError(
                f"`--output {report}` is where baselines are kept. Choose another name."
            )
        for name, suite in workspace.project.config.suites.items() if report.exists() else ():
            for settings in (suite, *map(suite.variant, suite.variants)):
                inputs = SuiteInputs(workspace.files, config_path, name, settings)
                if inputs.must_not_be_replaced(path):
                    raise UsageError(
                        f"`--output {report}` would replace a file that the suite `{name}` reads. "
                        "Choose another name."
                    )


def _path_of(config: Path | Project) -> Path:
    return config.path if isinstance(config, Project) else config
