"""`evalgate hook install` and `uninstall`. Each says what it did, a sentence at a time."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from evalgate.environments.git import Repository
from evalgate.integrations import hooks
from evalgate.integrations.hooks import PYTHON_SETTING, Lefthook, Manager, managers_of


def install_hook(repository: Repository, folder: str) -> Iterator[str]:
    """Adds the configuration in `folder` to those that a push is judged by."""
    hook = hooks.hook_path(repository)
    ours = hooks.installed(hook)
    folders = [*(hooks.folders_in(hooks.text_of(ours)) if ours else ()), folder]
    # What git would run if our own script were not in the way.
    theirs = hooks.earlier(hook) if ours == hook else hook
    manager = next(iter(managers_of(repository.root, hook, theirs)), None)
    if manager and _would_disable(manager, theirs):
        manager = None
    if manager:
        manager.add(folders)
        repository.git("config", PYTHON_SETTING, sys.executable)
        files = " and ".join(map(os.path.relpath, manager.files()))
        yield f"Added evalgate to what {manager.name} runs before a push. Commit {files}."
    if ours:
        hooks.uninstall(ours)
    if not (manager and manager.is_run_by(hook)):
        kept = " The hook that was there still runs first." * hooks.install(hook, folders)
        until = f", until {manager.name} handles pushes in this clone" if manager else ""
        yield f"Installed {hook}{until}.{kept}"


def uninstall_hook(repository: Repository) -> Iterator[str]:
    hook = hooks.hook_path(repository)
    if ours := hooks.installed(hook):
        hooks.uninstall(ours)
        yield f"Removed {ours}."
    for manager in managers_of(repository.root, hook, hook):
        if manager.remove():
            yield f"Took evalgate out of {os.path.relpath(manager.file)}."
    repository.ask("config", "--unset", PYTHON_SETTING)


def _would_disable(manager: Manager, theirs: Path) -> bool:
    """Once it is told of pushes, lefthook moves the user's own hook aside, and never runs it."""
    is_new = isinstance(manager, Lefthook) and not manager.handles_pushes()
    return is_new and theirs.exists() and not manager.is_run_by(theirs)
