"""The ignored files that are carried into a checkout.

They are copied, never linked: through a linked `node_modules` the base would load this change's
workspace packages, and `npm ci` in the checkout would empty the user's own.
"""

import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from evalgate.environments.checkouts import Checkout
from evalgate.environments.env_files import is_env_file, readable_variables
from evalgate.environments.processes import LoggedProcess
from evalgate.environments.tree_paths import TreePath, tree_paths
from evalgate.errors import InconclusiveError, UsageError
from evalgate.files import replace_file

_COPY_SECONDS = 3600
# A variable may name a cache that the application never reads. `carry` has no such limit.
_MOST_BYTES_UNASKED = 10**9
_SETTINGS_FILES = {".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".properties"}
_LARGEST_SETTINGS_FILE = 64_000


class Carrier:
    """Copies from the user's tree to a checkout, and leaves no path there that leads back.

    Such a path would run the change's code, and let another commit write to the user's data.
    The paths that it keeps are relative to the top of both trees.
    """

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._real, self._own = checkout.repository.root, checkout.root
        # What every checkout gets, and what `carry` names.
        self._carried: set[Path] = set()
        # What only a variable or an argument names. It may have been built from the change.
        self._unasked: set[Path] = set()
        # These are empty but for what was copied later, so they may still be filled.
        self._made_folders: set[Path] = set()
        self._lock = threading.RLock()

    def carry(self, named: list[Path], *, node_modules: bool) -> None:
        """Copy the `named` paths, the ignored `.env` files and, if asked, every `node_modules`."""
        if outside := [path for path in named if not path.is_relative_to(self._real)]:
            raise UsageError(
                f"`carry` names {outside[0]}, which is outside the repository. Take it out, and "
                "let the application find it by an absolute path."
            )
        with self._lock:
            # The commit's own links come first, or a copy could be made through one of them.
            tracked = [*_files(self._own)]
            self._point_links_here(tracked)
            paths = [path.relative_to(self._real) for path in named]
            copies = [copy for path in paths for copy in self._untracked_in(path)]
            copies += self._usual(node_modules=node_modules)
            self._copy_all(copies, self._carried)
            for file in filter(is_env_file, map(Path, tracked)):
                self._redirect_file(file)

    def redirected(self, text: str, folder: Path, variables: Mapping[str, str]) -> str:
        """Lead each path into the user's tree to the checkout, which gets a copy.

        `folder` is where a relative path starts, and `variables` fill in `$NAME`.
        """
        for found in reversed([*tree_paths(text, self._real, folder, variables)]):
            if not self._stays(found.existing):
                with self._lock:
                    self._provide(found)
                text = found.moved_to(self._own, text)
        return text

    def strays(self) -> list[str]:
        """List the user's files that code in the checkout has read, unless they are its own."""
        log = self._checkout.scratch / "strays"
        read = set(os.fsdecode(log.read_bytes()).split("\0")[:-1]) if log.exists() else set()
        return sorted(filter(self._differs, read))

    def _differs(self, path: str) -> bool:
        real, own = self._real / path, self._own / path
        if not real.is_file() or path.startswith(".git/") or ".egg-info/" in path:
            return False
        if _is_within(Path(path), self._carried):
            return False
        if _is_within(Path(path), self._unasked):
            return True
        return real == own or not own.is_file() or real.read_bytes() != own.read_bytes()

    @cached_property
    def _ignored(self) -> list[Path]:
        return [Path(path) for path in self._checkout.repository.ignored()]

    def _usual(self, *, node_modules: bool) -> Iterator[Path]:
        for path in self._ignored:
            if "node_modules" in path.parts:
                package = Path(*path.parts[: path.parts.index("node_modules")])
                wanted = node_modules and (self._own / package).is_dir()
            else:
                wanted = is_env_file(self._real / path)
            if wanted:
                yield path

    def _untracked_in(self, path: Path) -> list[Path]:
        """What git tracks there is the commit's own business, and must not come from the change."""
        if self._checkout.repository.tracks(str(path)):
            return [ignored for ignored in self._ignored if ignored.is_relative_to(path)]
        return [path]

    def _stays(self, path: Path) -> bool:
        """Whether it is part of an installed interpreter, which would not work from a copy."""
        whole = self._real / path
        for place in (self._real / each for each in (path, *path.parents) if each.name):
            marks = (place / "pyvenv.cfg", place / "conda-meta")
            if any(map(os.path.lexists, marks)) or place == Path(sys.base_prefix):
                return True
            # A repository of dotfiles holds the home folder's tools and credentials.
            if place.parent == Path.home() and place.name[0] == "." and place.is_dir():
                return True
        # The temporary folder may itself be in the user's tree.
        return whole.is_relative_to(self._checkout.scratch)

    def _provide(self, found: TreePath) -> None:
        """Give the checkout its own copy of what a path names, or the folder to create it in."""
        path = found.existing
        # Whether a checkout has `node_modules` is for `setup` and `carry` to say.
        if {".git", "node_modules"} & {*path.parts}:
            return
        if not found.is_whole or self._checkout.scratch.is_relative_to(self._real / path):
            self._make_folder(path)
            return
        # A program finds its libraries beside its `bin`.
        if "bin" in path.parts[1:]:
            installation = Path(*path.parts[: path.parts.index("bin", 1)])
            path = installation if self._lacks(installation) else path
        if self._lacks(path) and path not in self._unasked:
            untracked = self._untracked_in(path)
            self._unasked.update([path, *untracked])
            listed = b"\0".join(map(os.fsencode, self._unasked))
            replace_file(self._checkout.scratch / "unasked", [listed])
            # Nothing may need it, so a copy that fails is no reason to go without the commit.
            with contextlib.suppress(OSError, InconclusiveError):
                if _fits(self._real / path, _MOST_BYTES_UNASKED):
                    self._copy_all(untracked, set())

    def _lacks(self, path: Path) -> bool:
        return path in self._made_folders or not os.path.lexists(self._own / path)

    def _make_folder(self, path: Path) -> bool:
        """Return False if one of the commit's own links would put it outside the checkout."""
        if not (self._own / path).resolve().is_relative_to(self._own):
            return False
        for folder in reversed([path, *path.parents]):
            if not os.path.lexists(self._own / folder):
                (self._own / folder).mkdir()
                self._made_folders.add(folder)
        return (self._own / path).is_dir()

    def _copy_all(self, paths: Iterable[Path], record: set[Path]) -> None:
        copies = {self._own / copy for path in paths for copy in self._copy(path, record)}
        files = [file for copy in copies for file in _files(copy)]
        self._point_links_here(files)
        for file in (Path(file) for file in files if "/node_modules/" not in file):
            # The JSON files within a folder are more likely data than settings, and may be many.
            is_settings = file.suffix in _SETTINGS_FILES or (
                file.suffix == ".json" and file in copies
            )
            if is_env_file(file) or (is_settings and not file.is_symlink()):
                self._redirect_file(file)

    def _copy(self, path: Path, record: set[Path]) -> Iterator[Path]:
        """Yield what has been copied, which for a link is what the link leads to."""
        source, destination = self._real / path, self._own / path
        if self._lacks(path) or _is_within(path, self._unasked):
            record.add(path)
        if not (self._lacks(path) and source.exists() and self._make_folder(path.parent)):
            return
        content = source.resolve()
        if path in self._made_folders:
            self._made_folders.remove(path)
            for inner in source.iterdir():
                yield from self._copy(path / inner.name, record)
        elif source.is_symlink() and content.is_relative_to(self._real):
            destination.symlink_to(self._own / content.relative_to(self._real))
            for inner in self._untracked_in(content.relative_to(self._real)):
                yield from self._copy(inner, record)
        else:
            _copy_contents(content, destination)
            yield path
            # While an SQLite database is in use, its latest rows are in a file beside it.
            if os.path.isfile(f"{source}-wal"):  # noqa: PTH113 - Path.is_file may raise
                yield from self._copy(Path(f"{path}-wal"), record)

    def _point_links_here(self, files: Iterable[str]) -> None:
        for link in map(Path, filter(os.path.islink, files)):
            written = link.readlink()
            if Path(os.path.normpath(link.parent / written)).is_relative_to(self._own):
                continue
            in_tree = self._real / link.parent.relative_to(self._own) / written
            meant = Path(os.path.realpath(in_tree))
            if meant.is_relative_to(self._real):
                meant = self._own / meant.relative_to(self._real)
            _unlink(link)
            link.symlink_to(meant)

    def _redirect_file(self, file: Path) -> None:
        is_env = is_env_file(file)
        if not (is_env or (file.is_file() and file.stat().st_size <= _LARGEST_SETTINGS_FILE)):
            return
        text, mode = os.fsdecode(file.read_bytes()), file.stat().st_mode
        own_variables = readable_variables(file) if is_env and "$" in text else {}
        redirected = self.redirected(text, file.parent, {**own_variables, **os.environ})
        if redirected != text:
            # It may be a link to a file of the user's, which must stay as it is.
            _unlink(file)
            file.write_bytes(os.fsencode(redirected))
            file.chmod(mode)


def _is_within(path: Path, places: set[Path]) -> bool:
    return not places.isdisjoint([path, *path.parents])


def _copy_contents(source: Path, destination: Path) -> None:
    # cp is several times as fast as shutil on many small files, and clones where the disk can.
    argv = ["cp", "-a", str(source), str(destination)]
    with LoggedProcess(argv, destination.parent, os.environ) as copying:
        if copying.exit_code(wait=_COPY_SECONDS) != 0:
            raise InconclusiveError(f"Cannot copy {source} to a checkout. {copying.end_of_log()}")


def _unlink(file: Path) -> None:
    file.parent.chmod(file.parent.stat().st_mode | 0o200)
    file.unlink()


def _fits(path: Path, most_bytes: int) -> bool:
    sizes = (os.lstat(file).st_size for file in _files(path.resolve()))
    return all(total <= most_bytes for total in itertools.accumulate(sizes))


def _files(path: Path | os.DirEntry[str]) -> Iterator[str]:
    """Yield every file and link at or below this path. No link is followed."""
    if path.is_symlink() or not path.is_dir():
        yield os.fspath(path)
        return
    with os.scandir(path) as listing:
        entries = list(listing)
    for entry in entries:
        yield from _files(entry)
