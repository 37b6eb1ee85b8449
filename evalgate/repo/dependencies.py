"""How a project's own dependencies are installed, going by the files that it has."""

import re
import shlex
import shutil
import tomllib
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, Literal, NamedTuple

from evalgate.files import readable_text


class Installer(NamedTuple):
    language: Literal["python", "node"]
    install: str
    # Gets the installer itself on one of GitHub's runners.
    before: tuple[str, ...] = ()
    # Shell that gives the virtual environment that it made.
    environment: str | None = None
    folder: Path = Path()


def _from_pipx(install: str, environment: str = "$PWD/.venv") -> Installer:
    return Installer("python", install, (f"pipx install {install.split()[0]}",), environment)


_COREPACK = ("npm install --global --force corepack", "corepack enable")
_BUN = Installer("node", "bun install --frozen-lockfile", ("npm install --global bun",))
_BY_LOCK_FILE = {
    "uv.lock": _from_pipx("uv sync --frozen"),
    "poetry.lock": _from_pipx("poetry install", "$(poetry env info --path)"),
    "pdm.lock": _from_pipx("pdm sync"),
    "Pipfile.lock": _from_pipx("pipenv sync --dev", "$(pipenv --venv)"),
    "pnpm-lock.yaml": Installer("node", "pnpm install --frozen-lockfile", _COREPACK),
    "yarn.lock": Installer("node", "yarn install --frozen-lockfile", _COREPACK),
    "bun.lock": _BUN,
    "bun.lockb": _BUN,
    "package-lock.json": Installer("node", "npm ci"),
    "npm-shrinkwrap.json": Installer("node", "npm ci"),
}
_MANIFESTS = ("pyproject.toml", "Pipfile", "*requirements*.txt", "requirements/*", "package.json")
_FOR_TESTING = ("dev", "test", "tests", "eval", "evals")
_REQUIREMENTS = re.compile(
    r"requirements(/base|[/_\-](dev|tests?|evals?))?\.txt|(dev|test)[_\-]requirements\.txt"
)
# The version that evalgate is tested with, and the one for a project that names none.
_PROMPTFOO, _PYTHON = "0.121.20", "3.13"


def installers_for(folder: Path, root: Path) -> list[Installer]:
    """Gives each language's nearest, at or above `folder`. A workspace's lock file is above."""
    folders = [each for each in (folder, *folder.parents) if each.is_relative_to(root)]
    nearest: dict[str, Installer] = {}
    for installers_in in (_pinned, _unpinned):
        for each in folders:
            for installer in installers_in(each):
                nearest.setdefault(installer.language, installer._replace(folder=each))
    return [nearest[language] for language in ("python", "node") if language in nearest]


def missing_runners(
    kinds: Container[str], installers: Sequence[Installer], folder: Path
) -> Iterator[Installer]:
    """Gives those among these kinds of suite that the project's own files do not ask for."""
    files = (file for each in installers for name in _MANIFESTS for file in each.folder.glob(name))
    text = "\n".join(map(readable_text, files))
    # A package's name starts a line or an item of a list, unlike that in `[tool.pytest]`.
    declared = re.findall(r"""(?m)(?:^|[\[{,])\s*["']?(\w+)""", text)
    if "pytest" in kinds and "pytest" not in declared:
        pip = "uv" if any(each.install.startswith("uv ") for each in installers) else "python -m"
        installed = folder.glob(".venv/lib/*/site-packages/pytest-[0-9]*.dist-info")
        pytest = next((each.stem.replace("-", "==") for each in installed), "pytest")
        yield Installer("python", f"{pip} pip install {pytest}", folder=folder)
    if "promptfoo" in kinds and "promptfoo" not in declared:
        version = _promptfoo_version(folder)
        yield Installer("node", f"npm install --global promptfoo@{version}", folder=folder)


def setup_for(folder: Path, installers: Iterable[Installer]) -> list[str]:
    """Gives the `setup` that runs those of them that are the folder's own, if there are any."""
    installs = [each.install for each in installers if each.folder == folder]
    return ["sh", "-c", " && ".join(installs)] if installs[1:] else shlex.split("".join(installs))


def python_version(folder: Path) -> str:
    """Gives that of the project's own environment, or else the lowest that its manifest allows."""
    files = (folder / name for name in (".venv/pyvenv.cfg", "Pipfile", "Pipfile.lock"))
    setting = r'(?m)^(?:version(?:_info)?| *"?python_(?:full_)?version"?) *[=:] *(.*)'
    declared = [
        *re.findall(setting, "\n".join(map(readable_text, files))),
        _setting(folder, "tool", "poetry", "dependencies", "python"),
        _setting(folder, "project", "requires-python"),
    ]
    allowed = re.sub(r"(<=?|!=) *[\d.]+", "", " ".join(map(str, declared)))
    return next(iter(re.findall(r"\b3\.\d+", allowed)), _PYTHON)


def _promptfoo_version(folder: Path) -> str:
    """Gives the one that the project's scripts name, or else the one that is installed here."""
    scripts = [folder / "package.json", folder / "Makefile", *folder.glob(".github/workflows/*")]
    found = re.findall(r"promptfoo@(\d[\w.]*)", " ".join(map(readable_text, scripts)))
    program = shutil.which(folder / "node_modules/.bin/promptfoo") or shutil.which("promptfoo")
    for above in Path(program).resolve().parents if program else ():
        if above.name == "promptfoo":
            found += re.findall(r'"version": *"(\d[\w.]*)"', readable_text(above / "package.json"))
    return found[0] if found else _PROMPTFOO


def _pinned(folder: Path) -> Iterator[Installer]:
    for name, installer in _BY_LOCK_FILE.items():
        if (folder / name).is_file():
            if name == "uv.lock" and _setting(folder, "tool", "uv", "workspace") is not None:
                installer = _from_pipx(f"{installer.install} --all-packages")
            yield installer
    texts = [*folder.glob("*.txt"), *folder.glob("requirements/*.txt")]
    names = sorted(path.relative_to(folder).as_posix() for path in texts)
    if files := [f"-r {name}" for name in names if _REQUIREMENTS.fullmatch(name)]:
        yield Installer("python", " ".join(["python -m pip install", *files, *_package(folder)]))


def _unpinned(folder: Path) -> Iterator[Installer]:
    if (folder / "package.json").is_file():
        yield Installer("node", "npm install")
    if _setting(folder, "tool", "poetry"):
        yield _BY_LOCK_FILE["poetry.lock"]
    elif (folder / "Pipfile").is_file():
        yield _BY_LOCK_FILE["Pipfile.lock"]._replace(install="pipenv install --dev")
    elif package := _package(folder):
        yield Installer("python", " ".join(["python -m pip install", *package]))
    elif _setting(folder, "project") is not None:
        # It is an application and no package, which pip would try to build.
        yield _from_pipx("uv sync")


def _package(folder: Path) -> list[str]:
    """Gives pip's arguments for the project itself, if it can be built."""
    if _setting(folder, "build-system") is None and not (folder / "setup.py").is_file():
        return []
    offered = _setting(folder, "project", "optional-dependencies") or ()
    extras = ",".join(name for name in _FOR_TESTING if name in offered)
    return ["-e", shlex.quote(f".[{extras}]" if extras else ".")]


def _setting(folder: Path, *keys: str) -> Any:
    """Looks it up in the folder's pyproject.toml. It is None where that cannot be read."""
    with suppress(ValueError, LookupError, TypeError):
        return reduce(getitem, keys, tomllib.loads(readable_text(folder / "pyproject.toml")))
    return None
