"""The configurations that a folder stands for: the nearest one above it, or else those below."""

import contextlib
import os
import posixpath
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from evalgate.config.loading import CONFIG_NAMES, Project, find_project, load_project, parse_config
from evalgate.config.suites import Config
from evalgate.environments.git import GitError, Repository, run_git
from evalgate.errors import UsageError
from evalgate.prose import listed

T = TypeVar("T")


class Committed(NamedTuple):
    """A configuration file in a commit. If it cannot be used, `problem` says why."""

    path: str
    text: bytes
    config: Config | None
    problem: str | None = None


def projects_at(start: Path | None) -> list[Project]:
    """`start` is a configuration file or a folder; by default, the current one."""
    folder = (start or Path.cwd()).resolve()
    if not folder.is_dir():
        return [load_project(start)]
    if nearest := find_project(folder):
        return [nearest]
    tracked: list[str] = []
    with contextlib.suppress(GitError, UsageError):
        tracked = os.fsdecode(run_git(folder, "ls-files", "-z")).split("\0")[:-1]

    def read(path: str) -> Project | None:
        return find_project(folder / path) if (folder / path).is_file() else None

    if below := _below(".", tracked, read):
        return below
    raise UsageError(
        f"There is no evalgate.toml, nor [tool.evalgate] in a pyproject.toml, at or above "
        f"{folder}, and git tracks none below it. Run `evalgate init` to write one."
    )


def one_project_at(start: Path | None) -> Project:
    """Serves a command that works on one configuration, and must not guess which."""
    projects = projects_at(start)
    if len(projects) > 1:
        below = listed(os.path.relpath(project.path) for project in projects)
        raise UsageError(
            f"This command works on one configuration, and there are {len(projects)} below "
            f"{start or 'this folder'}: {below}. Name one with `--config`."
        )
    return projects[0]


def holds_config(file: Path) -> bool:
    return file.is_file() and find_project(file) is not None


# A commit never changes, and one check asks for its base's configuration more than once.
@lru_cache
def committed_config(repository: Repository, commit: str, path: str) -> Committed | None:
    text = repository.read(commit, path)
    try:
        config = None if text is None else parse_config(text, f"{commit[:7]}:{path}")
    except UsageError as error:
        return Committed(path, text or b"", None, str(error))
    return Committed(path, text, config) if text and config else None


def configs_in(repository: Repository, commit: str, places: Sequence[str]) -> list[Committed]:
    """Finds what `projects_at` would at these places in the repository, as a commit has it."""
    read = partial(committed_config, repository, commit)
    found: list[Committed] = []
    for place in map(PurePosixPath, map(posixpath.normpath, places)):
        above = (str(folder / name) for folder in (place, *place.parents) for name in CONFIG_NAMES)
        if place.suffix == ".toml":
            found += filter(None, [read(str(place))])
        elif nearest := next(filter(None, map(read, above)), None):
            found.append(nearest)
        else:
            found += _below(str(place), (entry.path for entry in repository.entries(commit)), read)
    return [*{each.path: each for each in found}.values()]


def _below(folder: str, paths: Iterable[str], read: Callable[[str], T | None]) -> list[T]:
    """Reads one for each folder, where evalgate.toml comes before pyproject.toml."""
    found: dict[PurePosixPath, T] = {}
    for path in sorted(PurePosixPath(each) for each in paths if each.endswith(CONFIG_NAMES)):
        wanted = path.name in CONFIG_NAMES and path.is_relative_to(folder)
        if wanted and path.parent not in found and (config := read(str(path))):
            found[path.parent] = config
    return [*found.values()]
