"""Files of the project: finding them, and writing so that a crash cannot leave one half done."""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalgate.errors import InconclusiveError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InconclusiveError(
            f"Cannot write {path}: {error.strerror}. What was stored before is intact. "
            "Make room there, or fix the permissions, and try again."
        ) from None


def replace_file(path: Path, chunks: Iterable[bytes]) -> None:
    """A link is followed, and the file's permissions are kept."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                if path.exists():
                    draft.chmod(path.stat().st_mode)
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits for other processes. Locking the folder itself leaves no lock file in the tree."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """False while another live process holds it. The lock goes when the descriptor closes."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def module_paths(module: str) -> list[str]:
    """Where a module of the project may be, in the order that the worker looks."""
    if module.endswith(".py"):
        return [module]
    stem = module.replace(".", "/")
    return [f"{root}{stem}{end}" for root in ("", "src/") for end in ("/__init__.py", ".py")]


def module_file(folder: Path, module: str) -> Path | None:
    return next((folder / path for path in module_paths(module) if (folder / path).is_file()), None)


def existing(folder: Path, paths: Iterable[str]) -> list[str]:
    # Unlike Path.is_file, this does not raise on a word too long to be a file name.
    return [path for path in paths if os.path.isfile(folder / path)]  # noqa: PTH113


def readable_text(file: Path, most: int = -1) -> str:
    """Read a file whose faults must stop nothing. One that cannot be read has no text."""
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open(encoding="utf-8-sig", errors="replace") as opened:
                return opened.read(most)
    return ""
