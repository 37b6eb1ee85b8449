"""Temporary checkouts of other commits, and the ignored files that are carried into them.

What is carried is copied, never linked: through a linked `node_modules` the base would load this
change's workspace packages, and `npm ci` in the checkout would empty the user's own.
"""

import contextlib
import os
import secrets
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from evalgate.errors import EvalgateError, InconclusiveError
from evalgate.system import janitor
from evalgate.system.files import locked, try_lock, writing
from evalgate.system.git import SUBMODULE, Repository
from evalgate.system.processes import LoggedProcess

_PREFIX = "evalgate-checkout-"
_COPY_SECONDS = 3600


@dataclass(frozen=True)
class Checkout:
    repository: Repository
    commit: str
    scratch: Path
    # What was copied in from the user's tree, as paths within it.
    carried: set[Path] = field(default_factory=set)
    _steps: dict[Hashable, EvalgateError | None] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def root(self) -> Path:
        return self.scratch / "tree"

    def once(self, name: Hashable, step: Callable[[], None]) -> None:
        """Suites share a checkout. A step that failed for one is not tried again for the next."""
        with self._lock:
            if name not in self._steps:
                try:
                    step()
                    self._steps[name] = None
                except EvalgateError as error:
                    self._steps[name] = error
        if failure := self._steps[name]:
            raise failure

    def strays(self) -> list[str]:
        """Files of the user's tree that code run here has read, and that are not this commit's."""
        log = self.scratch / "strays"
        read = set(os.fsdecode(log.read_bytes()).split("\0")[:-1]) if log.exists() else set()
        return sorted(path for path in read if self._differs(path))

    def _differs(self, path: str) -> bool:
        real, own = self.repository.root / path, self.root / path
        if not real.is_file() or path.startswith(".git/") or ".egg-info/" in path:
            return False
        if not self.carried.isdisjoint([Path(path), *Path(path).parents]):
            return False
        return real == own or not own.is_file() or real.read_bytes() != own.read_bytes()


@contextlib.contextmanager
def checked_out(repository: Repository, commit: str) -> Iterator[Checkout]:
    """Outside the user's tree, so that code walking up from it cannot find the user's files."""
    claims = repository.storage / "checkouts"
    with contextlib.ExitStack() as cleanup:
        with locked(claims), writing(claims):
            # Named before it is made, so that there is no moment at which a signal would leave it.
            scratch = Path(tempfile.gettempdir()).resolve() / (_PREFIX + secrets.token_hex(6))
            janitor.watch(str(scratch))
            claim = claims / scratch.name
            cleanup.callback(claim.unlink, missing_ok=True)
            cleanup.callback(janitor.clean, str(scratch))
            held = cleanup.enter_context(claim.open("wb", buffering=0))
            try_lock(held.fileno())
            held.write(os.fsencode(scratch))
            scratch.mkdir(0o700)
        checkout = Checkout(repository, commit, scratch)
        _export(repository, commit, checkout.root, scratch / "index")
        yield checkout


def clear_abandoned(repository: Repository) -> None:
    """Remove checkouts whose run died along with its janitor, as when a container is stopped."""
    claims = repository.storage / "checkouts"
    if not claims.is_dir():
        return
    with locked(claims):
        for claim in claims.iterdir():
            with contextlib.suppress(OSError), claim.open("rb") as held:
                if try_lock(held.fileno()):
                    scratch = Path(os.fsdecode(held.read()))
                    if scratch.name == claim.name and claim.name.startswith(_PREFIX):
                        janitor.remove_folder(str(scratch))
                    claim.unlink()


def _export(repository: Repository, commit: str, folder: Path, index: Path) -> None:
    folder.mkdir(exist_ok=True)
    repository.export(commit, folder, index)
    if not (folder / ".gitmodules").exists():
        return
    for entry in repository.entries(commit):
        if entry.mode == SUBMODULE and (repository.root / entry.path / ".git").exists():
            submodule = Repository(repository.root / entry.path)
            if submodule.resolve(entry.sha):
                _export(submodule, entry.sha, folder / entry.path, index)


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
