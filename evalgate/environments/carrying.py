"""Copies what git does not track, and the application needs, from the user's tree to a checkout.

Copies, never links: through a linked `node_modules` the base would load this change's workspace
packages, and `npm ci` in the checkout would empty the user's own.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalgate.environments.checkouts import Checkout
from evalgate.errors import InconclusiveError
from evalgate.system.processes import LoggedProcess

_COPY_SECONDS = 3600


def carry(checkout: Checkout, named: Iterable[Path], *, node_modules: bool) -> None:
    """The `named` paths, the ignored `.env*` files and, if asked, every ignored `node_modules`."""
    carrier = _Carrier(checkout)
    for path in named:
        carrier.carry(path.relative_to(checkout.repository.root))
    for path in carrier.usual(node_modules=node_modules):
        carrier.copy(path)
    carrier.point_links_here()


class _Carrier:
    """Its paths are relative to the top of both trees."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._real, self._own = checkout.repository.root, checkout.root
        self._ignored = [Path(path) for path in checkout.repository.ignored()]

    def usual(self, *, node_modules: bool) -> Iterator[Path]:
        for path in self._ignored:
            if "node_modules" in path.parts:
                package = Path(*path.parts[: path.parts.index("node_modules")])
                wanted = node_modules and (self._own / package).is_dir()
            else:
                # A folder named `.env` is a virtual environment.
                wanted = path.name.startswith(".env") and (self._real / path).is_file()
            if wanted:
                yield path

    def carry(self, path: Path) -> None:
        """What git tracks there is the commit's own business, and must not come from the change."""
        if not self._checkout.repository.tracks(str(path)):
            self.copy(path)
        for ignored in self._ignored:
            if ignored.is_relative_to(path):
                self.copy(ignored)

    def copy(self, path: Path) -> None:
        source, destination = self._real / path, self._own / path
        # One of the commit's own links may lead out of the checkout.
        leaves = not destination.parent.resolve().is_relative_to(self._own)
        if leaves or os.path.lexists(destination) or not source.exists():
            return
        destination.parent.mkdir(parents=True, exist_ok=True)
        content = source.resolve()
        if source.is_symlink() and content.is_relative_to(self._real):
            destination.symlink_to(self._own / content.relative_to(self._real))
            self.carry(content.relative_to(self._real))
        else:
            _copy(content, destination)
            self._checkout.carried.add(path)

    def point_links_here(self) -> None:
        """A link into the user's tree would run the change's code, and let the base write there."""
        for link in _links(str(self._own)):
            written = link.readlink()
            if Path(os.path.normpath(link.parent / written)).is_relative_to(self._own):
                continue
            meant = (self._real / link.parent.relative_to(self._own) / written).resolve()
            if meant.is_relative_to(self._real):
                meant = self._own / meant.relative_to(self._real)
            link.parent.chmod(link.parent.stat().st_mode | 0o200)
            link.unlink()
            link.symlink_to(meant)


def _copy(source: Path, destination: Path) -> None:
    # cp is several times as fast as shutil on many small files, and clones where the disk can.
    argv = ["cp", "-a", str(source), str(destination)]
    with LoggedProcess(argv, destination.parent, os.environ) as copying:
        if copying.exit_code(wait=_COPY_SECONDS) != 0:
            raise InconclusiveError(f"Cannot copy {source} to a checkout. {copying.end_of_log()}")


def _links(folder: str) -> Iterator[Path]:
    with os.scandir(folder) as listing:
        entries = list(listing)
    for entry in entries:
        if entry.is_symlink():
            yield Path(entry)
        elif entry.is_dir():
            yield from _links(entry.path)
