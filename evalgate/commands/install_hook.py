"""`evalgate hook install` and `uninstall`. Each says what it did, a sentence at a time."""

import os
import sys
from collections.abc import Iterator

from evalgate.environments.git import Repository
from evalgate.integrations.hooks import PYTHON_SETTING, Hook


def install_hook(repository: Repository, folder: str) -> Iterator[str]:
    """Adds the configuration in `folder` to those that a push is judged by."""
    hook = Hook(repository)
    folders = [*hook.folders, folder]
    manager = next(iter(hook.managers()), None)
    if manager and manager.would_disable(hook.theirs):
        manager = None
    if manager:
        files = " and ".join(map(os.path.relpath, manager.add(folders)))
        repository.git("config", PYTHON_SETTING, sys.executable)
        yield f"Added evalgate to what {manager.name} runs before a push. Commit {files}."
    hook.uninstall()
    if not (manager and manager.is_run_by(hook.path)):
        kept = " The hook that was there still runs first." if hook.install(folders) else ""
        until = f", until {manager.name} handles pushes in this clone" if manager else ""
        yield f"Installed {hook.path}{until}.{kept}"


def uninstall_hook(repository: Repository) -> Iterator[str]:
    hook = Hook(repository)
    if hook.ours:
        hook.uninstall()
        yield f"Removed {hook.ours}."
    for manager in hook.managers():
        if manager.remove():
            yield f"Took evalgate out of {os.path.relpath(manager.file)}."
    repository.ask("config", "--unset", PYTHON_SETTING)
