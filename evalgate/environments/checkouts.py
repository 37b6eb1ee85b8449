"""Temporary checkouts of other commits, which no run leaves behind."""

import contextlib
import os
import secrets
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from evalgate.environments import janitor
from evalgate.environments.git import SUBMODULE, Repository
from evalgate.errors import EvalgateError
from evalgate.files import locked, try_lock, writing

T = TypeVar("T")
_PREFIX = "evalgate-checkout-"


class Checkout:
    def __init__(self, repository: Repository, scratch: Path) -> None:
        """`scratch` holds the tree, and the files that guard/sitecustomize.py reads and writes."""
        self.repository, self.scratch, self.root = repository, scratch, scratch / "tree"
        self._outcomes: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def once(self, name: Hashable, step: Callable[[], T]) -> T:
        """Take a step once for all the suites that share this checkout, even if it fails."""
        with self._lock:
            if name not in self._outcomes:
                try:
                    self._outcomes[name] = step()
                except EvalgateError as error:
                    self._outcomes[name] = error
        outcome: T = self._outcomes[name]
        if isinstance(outcome, EvalgateError):
            raise outcome
        return outcome


@contextlib.contextmanager
def checked_out(repository: Repository, commit: str) -> Iterator[Checkout]:
    """It lies outside the user's tree, so that code walking up from it finds no file of theirs."""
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
            (scratch / "real-tree").write_bytes(os.fsencode(repository.root))
        checkout = Checkout(repository, scratch)
        _export(repository, commit, checkout.root, scratch / "index")
        yield checkout


def tree_holding(folder: Path) -> Path:
    """Return the top of the repository or of the checkout that a folder is in, or else itself."""
    for each in (folder, *folder.parents):
        if (each / ".git").exists() or each.parent.name.startswith(_PREFIX):
            return each
    return folder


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
        submodule = repository.submodule(entry) if entry.mode == SUBMODULE else None
        if submodule and submodule.resolve(entry.sha):
            _export(submodule, entry.sha, folder / entry.path, index)
