"""Which of the project's files a target is made of."""

import os
from collections.abc import Iterable
from pathlib import Path

from evalgate.config.targets import AnyTarget, CommandTarget, ModelTarget, PythonTarget


def module_paths(module: str) -> list[str]:
    """Where a module of the project may be, in the order that the worker looks."""
    if module.endswith(".py"):
        return [module]
    stem = module.replace(".", "/")
    return [f"{root}{stem}{end}" for root in ("", "src/") for end in ("/__init__.py", ".py")]


def module_file(folder: Path, module: str) -> Path | None:
    return next((folder / path for path in module_paths(module) if (folder / path).is_file()), None)


def named_paths(target: AnyTarget) -> list[str]:
    """Paths that the settings may refer to. Not all of them need exist."""
    match target:
        case ModelTarget():
            return [name for name in (target.system_file, target.prompt_file) if name]
        case PythonTarget():
            return module_paths(target.function.partition(":")[0])
        case CommandTarget():
            return [word for word in target.argv if not word.startswith("/")]
    return []


def existing(folder: Path, paths: Iterable[str]) -> list[str]:
    # Unlike Path.is_file, this does not raise on a word too long to be a file name.
    return [path for path in paths if os.path.isfile(folder / path)]  # noqa: PTH113
