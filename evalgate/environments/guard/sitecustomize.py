"""Keeps a Python process that runs in a temporary checkout inside that checkout.

An editable install or PYTHONPATH leads to the user's own tree. A control that followed it would
run the candidate, fail along with it, and excuse a real regression. So imports are led to the
checkout, and whatever is still read from the user's tree is logged for evalgate to weigh. A path
that is written in the code cannot be led anywhere, so changing the user's files by it is refused.

Python imports this at start-up, from PYTHONPATH. It needs only Python 3.8's standard library.
"""

# pathlib is slow to import, and would itself be imported before the guard is up.
# ruff: noqa: PTH110, PTH119, PTH120, PTH123
from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_CHECKOUT = os.environ["EVALGATE_CHECKOUT"] + "/"
# It holds the checkout, what `setup` installed, and evalgate's notes for this guard.
_SCRATCH = os.path.dirname(_CHECKOUT[:-1]) + "/"


def _paths_in(name: str) -> list[str]:
    with contextlib.suppress(FileNotFoundError), open(_SCRATCH + name, "rb") as file:
        return [os.fsdecode(path) + "/" for path in file.read().split(b"\0") if path]
    return []


[_REAL] = _paths_in("real-tree")
# Copies of the user's files that `carry` does not name. They may be built from the change.
_UNASKED = tuple(_CHECKOUT + path for path in _paths_in("unasked"))
_log = os.open(_SCRATCH + "strays", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_HERE = os.path.dirname(__file__)
# The interpreter and evalgate may well be installed inside the user's tree.
_NOT_THE_PROJECT = tuple(
    os.path.realpath(folder) + "/"
    for folder in (sys.prefix, sys.base_prefix, f"{_HERE}/../child")
    if not _REAL.startswith(os.path.realpath(folder) + "/")
)
# A repository of dotfiles holds the home folder's caches too.
_HOME_FILES = os.path.realpath(os.environ.get("HOME", "/nonexistent")) + "/."
# The events that change files, and how many of their first arguments name those files.
_CHANGES = {"os.remove": 1, "os.rename": 2, "os.truncate": 1, "shutil.rmtree": 1}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_logged: set[str] = set()


def _in_real_tree(path: str) -> str | None:
    """Its path within the user's tree, if that is where it is."""
    resolved = os.path.realpath(path) + "/"
    elsewhere = resolved.startswith((_CHECKOUT, *_NOT_THE_PROJECT)) or "site-packages/" in resolved
    return None if elsewhere or not resolved.startswith(_REAL) else resolved[len(_REAL) : -1]


def _moved(path: str) -> str:
    inside = _in_real_tree(path) if path else None
    return path if inside is None else os.path.normpath(_CHECKOUT + inside)


def _note(path: str) -> None:
    if path not in _logged:
        _logged.add(path)
        os.write(_log, os.fsencode(path) + b"\0")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int):
        path = os.fsdecode(arguments[0])
        if arguments[2] & _WRITING:
            _refuse_change(path)
        else:
            _note_read(path)
    elif event == "sqlite3.connect" and "mode=ro" not in os.fsdecode(arguments[0]):
        _refuse_change(_database_file(os.fsdecode(arguments[0])))
    elif event in _CHANGES:
        for path in arguments[: _CHANGES[event]]:
            if not isinstance(path, int):
                _refuse_change(os.fsdecode(path))


def _note_read(path: str) -> None:
    inside = _in_real_tree(path)
    if _UNASKED and (resolved := os.path.realpath(path) + "/").startswith(_UNASKED):
        inside = resolved[len(_CHECKOUT) : -1]
    if inside:
        _note(importlib.util.source_from_cache(inside) if _is_bytecode(inside) else inside)


def _refuse_change(path: str) -> None:
    inside = _in_real_tree(path)
    if inside is not None and not (_REAL + inside).startswith((_HOME_FILES, _SCRATCH)):
        _note(inside)
        raise PermissionError(
            f"evalgate runs this commit in a temporary checkout, and does not let it change "
            f"`{inside}` in your tree. Name it by a relative path, or in a variable."
        )


def _database_file(name: str) -> str:
    from urllib.parse import unquote, urlsplit

    return unquote(urlsplit(name).path) if name.startswith("file:") else name


def _is_bytecode(path: str) -> bool:
    folder, name = os.path.split(path)
    return folder.endswith("__pycache__") and name.endswith(".pyc") and name.count(".") == 2


def _installed_copies() -> set[str]:
    """Top-level modules that `pip install .` copied from the user's tree."""
    from urllib.parse import quote

    modules: set[str] = set()
    for folder in sys.path:
        for name in os.listdir(folder) if os.path.basename(folder) == "site-packages" else ():  # noqa: PTH208
            with contextlib.suppress(OSError):
                with open(f"{folder}/{name}/direct_url.json") as origin:
                    text = origin.read()
                source = "file://" + quote(_REAL[:-1])
                if source + '"' in text or source + "/" in text:
                    with open(f"{folder}/{name}/RECORD") as record:
                        modules |= {line.split("/")[0].split(".")[0] for line in record}
    return modules


class _IntoCheckout:
    """Editable installs often work by import hook rather than by sys.path."""

    copies: set[str]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        others = [finder for finder in sys.meta_path if finder is not self]
        specs = (
            each.find_spec(name, path, target) for each in others if hasattr(each, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec is None or not spec.has_location or not spec.origin:
            return spec
        installed = "site-packages" in spec.origin and not spec.origin.startswith(_SCRATCH)
        if name in self.copies and installed:
            _note(spec.origin)
        moved = _moved(spec.origin)
        if moved != spec.origin and os.path.exists(moved):
            return importlib.util.spec_from_file_location(name, moved)
        return spec


def _install() -> None:
    sys.path[:] = [_moved(entry) for entry in sys.path if entry != _HERE]
    finder = _IntoCheckout()
    finder.copies = _installed_copies()
    sys.meta_path.insert(0, finder)
    sys.addaudithook(_audit)
    shadowed = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if shadowed and shadowed.loader:
        shadowed.loader.exec_module(importlib.util.module_from_spec(shadowed))


_install()
