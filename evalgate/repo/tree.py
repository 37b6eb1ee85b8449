"""The tree that is being evaluated: the user's own, or a temporary checkout of one commit."""

import os
import posixpath
from functools import cached_property
from pathlib import Path
from typing import Self

from evalgate import redaction
from evalgate.config.loading import CONFIG_NAMES, Project
from evalgate.config.suites import Config, Suite
from evalgate.environments.checkouts import Checkout, clear_abandoned
from evalgate.environments.env_files import hide_secrets
from evalgate.environments.environment import Environment
from evalgate.environments.git import NO_COMMIT, Repository, TreeStatus
from evalgate.errors import UsageError
from evalgate.records.baseline_files import FOLDER, baseline_path
from evalgate.records.run_files import RunStore
from evalgate.repo.finding import holds_config, one_project_at
from evalgate.repo.sources import TreeFiles


class Tree:
    def __init__(
        self,
        repository: Repository,
        project: Project,
        commit: str | None = None,
        checkout: Checkout | None = None,
        status: TreeStatus | None = None,
    ) -> None:
        """`commit` is HEAD unless it is given."""
        self.repository, self.project, self.checkout = repository, project, checkout
        # As the command found it.
        self.status = status or (TreeStatus([], []) if checkout else repository.status())
        self.commit = commit or self.status.head
        self.root = checkout.root if checkout else repository.root
        # The configuration's folder, which is "." at the top, and its file, as git names them.
        self.prefix = project.folder.relative_to(self.root).as_posix()
        self.config_path = self.in_repository(project.path.name)
        self.runs = RunStore(repository.storage, self.prefix)
        hide_secrets(project, [self.root / path for path in self.status.ignored])

    @classmethod
    def open(cls, config: Path | Project | None = None) -> Self:
        redaction.hide_environment()
        project = config if isinstance(config, Project) else one_project_at(config)
        repository = Repository(project.folder)
        clear_abandoned(repository)
        return cls(repository, project)

    @classmethod
    def open_even_if_deleted(cls, config: Path | None) -> Self:
        """Lets the removal of a configuration be signed off. It is then named by its file."""
        if not config or config.name not in CONFIG_NAMES or holds_config(config):
            return cls.open(config)
        file = config.resolve()
        return cls(Repository(next(filter(Path.is_dir, file.parents))), deleted_project(file))

    def beside(self, project: Project) -> "Tree":
        """Gives the same tree, seen through another configuration."""
        return Tree(self.repository, project, self.commit, self.checkout, self.status)

    def environment(self, suite: Suite) -> Environment:
        if self.checkout:
            from evalgate.environments.in_checkout import CheckoutEnvironment

            return CheckoutEnvironment(self.checkout, self.prefix, suite)
        return Environment(self.project.folder, suite)

    @cached_property
    def files(self) -> TreeFiles:
        return TreeFiles(self.repository, self.root, self.commit if self.checkout else None)

    def is_baseline(self, path: str) -> bool:
        """`path` is as git names it. The folder of baselines, or one of them, may be a link."""
        return any(f"{path}/".startswith(f"{place}/") for place in self._baseline_places)

    @cached_property
    def _baseline_places(self) -> set[str]:
        names = [FOLDER, *map(baseline_path, self.project.config.suites)]
        files = [self.project.folder / name for name in names]
        return {
            os.path.relpath(each, self.root) for file in files for each in (file, file.resolve())
        }

    def in_repository(self, path: str) -> str:
        """Gives git's name for a path that is relative to the configuration."""
        return posixpath.normpath(posixpath.join(self.prefix, path))

    def changed_since(self, commit: str) -> set[str]:
        same = self.commit in (commit, NO_COMMIT)
        committed = [] if same else self.repository.changed_between(commit, self.commit)
        return {*committed, *self.status.changed, *self.status.untracked}

    def refuse_to_overwrite(self, report: Path) -> None:
        """Keeps a report from replacing a baseline, or a file that one of the suites reads."""
        path = os.path.relpath(report.resolve(), self.root)
        if self.is_baseline(path) and path.endswith(".json"):
            raise UsageError(
                f"`--output {report}` is where baselines are kept. Choose another name."
            )
        if not report.exists():
            return
        from evalgate.repo.inputs import SuiteInputs

        for name, suite in self.project.config.suites.items():
            versions = (suite, *map(suite.variant, suite.variants))
            inputs = (SuiteInputs(self.files, self.config_path, name, each) for each in versions)
            if any(each.must_not_be_replaced(path) for each in inputs):
                raise UsageError(
                    f"`--output {report}` would replace a file that the suite `{name}` reads. "
                    "Choose another name."
                )


def deleted_project(file: Path) -> Project:
    """Stands for a configuration that only the base has, so that its suites count as deleted."""
    return Project(file, Config.model_construct(suites={}))
