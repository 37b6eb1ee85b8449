"""The project as it was at another commit."""

import posixpath
from contextlib import ExitStack
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import PurePosixPath

from evalgate.config.loading import CONFIG_NAMES, Project
from evalgate.config.suites import Config, Suite
from evalgate.environments.checkouts import checked_out
from evalgate.records.baseline_files import baseline_path, parse_baseline
from evalgate.records.baselines import Baseline
from evalgate.repo.finding import Committed, committed_config
from evalgate.repo.tree import Tree


class Revision(ExitStack):
    """Its files are read from git. It is checked out only when its code has to run."""

    def __init__(self, current: Tree, commit: str) -> None:
        super().__init__()
        self.commit, self._current = commit, current

    @cached_property
    def changed(self) -> set[str]:
        """The paths that differ between here and the tree being evaluated."""
        return self._current.changed_since(self.commit)

    @cached_property
    def committed(self) -> Committed | None:
        return self._config_at(self._current.config_path) or self._before_a_move()

    @property
    def config(self) -> Config | None:
        return self.committed.config if self.committed else None

    @property
    def prefix(self) -> str:
        return (
            posixpath.dirname(self.committed.path if self.committed else self._current.config_path)
            or "."
        )

    def in_folder(self, folder: str) -> "Revision":
        """Gives the same commit, seen through the configuration that it has in another folder."""
        other = self.enter_context(Revision(self._current, self.commit))
        paths = (posixpath.normpath(f"{folder}/{name}") for name in CONFIG_NAMES)
        other.committed = next(filter(None, map(self._config_at, paths)), None)
        return other

    def suite(self, name: str) -> Suite | None:
        return self.config.suites.get(name) if self.config else None

    def baseline(self, suite: str) -> Baseline | None:
        path = posixpath.normpath(f"{self.prefix}/{baseline_path(suite)}")
        data = self._current.repository.read(self.commit, path)
        return None if data is None else parse_baseline(data, f"{self.commit[:7]}:{path}")

    @cached_property
    def tree(self) -> Tree:
        """The checkout, which lasts until the revision is closed. It needs a `config`."""
        assert self.committed and self.config
        repository = self._current.repository
        checkout = self.enter_context(checked_out(repository, self.commit))
        project = Project(checkout.root / self.committed.path, self.config)
        return Tree(repository, project, self.commit, checkout)

    def _config_at(self, path: str) -> Committed | None:
        return committed_config(self._current.repository, self.commit, path)

    def _before_a_move(self) -> Committed | None:
        """A configuration that this change moved must not escape its base's gate.

        git's own rename detection would miss an untracked file, or a move into pyproject.toml.
        """
        current = self._current
        suites, text = current.project.config.suites.keys(), current.project.path.read_bytes()

        def likeness(old: Committed) -> tuple[int, float]:
            shared = len(suites & old.config.suites.keys()) if old.config else 0
            return shared, SequenceMatcher(None, old.text.split(), text.split()).ratio()

        def kinship(old: Committed) -> tuple[int, bool, int, float]:
            """Packages may have the same configuration, and move together."""
            folder, (shared, ratio) = PurePosixPath(old.path).parent, likeness(old)
            files = {name: current.project.folder / name for name in map(baseline_path, suites)}
            brought = sum(
                file.read_bytes() == current.repository.read(self.commit, str(folder / name))
                for name, file in files.items()
                if file.is_file()
            )
            return shared, folder.name == current.project.folder.name, brought, ratio

        def still_there(path: str) -> bool:
            file = current.root / path
            return file.is_file() and (
                file.name != "pyproject.toml" or b"tool.evalgate" in file.read_bytes()
            )

        paths = {path for path in self.changed if posixpath.basename(path) in CONFIG_NAMES}
        gone = {path for path in paths if not still_there(path)}
        gone |= {current.in_repository(name) for name in CONFIG_NAMES}
        best = max(filter(None, map(self._config_at, sorted(gone))), key=kinship, default=None)
        in_place = best and (posixpath.dirname(best.path) or ".") == current.prefix
        return best if best and (in_place or likeness(best) > (0, 0.5)) else None
