"""How a project's own dependencies are installed, going by the files that it has."""

import re
import shlex
import shutil
import tomllib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

Language = Literal["python", "node"]


class Installer(NamedTuple):
    install: str
    # Gets the installer itself on one of GitHub's runners.
    before: tuple[str, ...] = ()
    # Shell that gives the virtual environment that it made.
    environment: str | None = None


class Dependencies(NamedTuple):
    language: Language
    folder: Path
    installer: Installer


_COREPACK = ("npm install --global --force corepack", "corepack enable")
_BUN = Installer("bun install --frozen-lockfile", ("npm install --global bun",))
_BY_LOCK_FILE: Mapping[Language, Mapping[str, Installer]] = {
    "python": {
        "uv.lock": Installer("uv sync --frozen", ("pipx install uv",), "$PWD/.venv"),
        "poetry.lock": Installer(
            "poetry install", ("pipx install poetry",), "$(poetry env info --path)"
        ),
        "pdm.lock": Installer("pdm sync", ("pipx install pdm",), "$PWD/.venv"),
        "Pipfile.lock": Installer(
            "pipenv sync --dev", ("pipx install pipenv",), "$(pipenv --venv)"
        ),
    },
    "node": {
        "pnpm-lock.yaml": Installer("pnpm install --frozen-lockfile", _COREPACK),
        "yarn.lock": Installer("yarn install --frozen-lockfile", _COREPACK),
        "bun.lock": _BUN,
        "bun.lockb": _BUN,
        "package-lock.json": Installer("npm ci"),
        "npm-shrinkwrap.json": Installer("npm ci"),
    },
}
_MANIFESTS = (
    "pyproject.toml",
    "Pipfile",
    "*requirements*.txt",
    "requirements/*.txt",
    "package.json",
)
# A package's name as it starts a line or an item of a list, and not as in `[tool.pytest]`.
_ASKS_FOR = rb"""(?m)(^|[\[{,])\s*["']?%b\b"""
# The version that evalgate is tested with.
_PROMPTFOO = "0.121.20"
_FOR_TESTING = ("dev", "test", "tests", "eval", "evals")
_REQUIREMENTS = re.compile(
    r"requirements(/base|[/_\-](dev|tests?|evals?))?\.txt|(dev|test)[_\-]requirements\.txt"
)


def dependencies_of(folder: Path, root: Path) -> list[Dependencies]:
    """For each language, the nearest at or above `folder`. A workspace's lock file is above."""
    folders = [each for each in (folder, *folder.parents) if each.is_relative_to(root)]
    found = []
    for language in _BY_LOCK_FILE:
        candidates = (
            Dependencies(language, each, installer)
            for installers in (_pinned, _unpinned)
            for each in folders
            for installer in installers(language, each)
        )
        if nearest := next(candidates, None):
            found.append(nearest)
    return found


def missing_runners(
    kinds: Container[str], dependencies: Sequence[Dependencies], folder: Path
) -> list[Dependencies]:
    """Those among these kinds of suite that the project's own files do not ask for."""
    files = (
        file for each in dependencies for name in _MANIFESTS for file in each.folder.glob(name)
    )
    declared = b"\n".join(map(Path.read_bytes, files))
    has_uv = any(each.installer.install.startswith("uv ") for each in dependencies)
    pip = "uv pip" if has_uv else "python -m pip"
    promptfoo = f"promptfoo@{_promptfoo_version(folder)}"
    runners = {
        "pytest": Dependencies("python", folder, Installer(f"{pip} install {_pytest(folder)}")),
        "promptfoo": Dependencies("node", folder, Installer(f"npm install --global {promptfoo}")),
    }
    return [
        runner
        for name, runner in runners.items()
        if name in kinds and not re.search(_ASKS_FOR % name.encode(), declared)
    ]


def setup_for(folder: Path, dependencies: Iterable[Dependencies]) -> list[str]:
    """The `setup` that installs those of them that are the folder's own. Empty if there is none."""
    installs = [each.installer.install for each in dependencies if each.folder == folder]
    return ["sh", "-c", " && ".join(installs)] if installs[1:] else shlex.split("".join(installs))


def python_version(folder: Path) -> str | None:
    """That of the project's own environment, or else the lowest that its manifest allows."""
    declared = [
        *re.findall(r"(?m)^version(?:_info)? *= *(.*)", _text(folder / ".venv/pyvenv.cfg")),
        *re.findall(r"(?m)^python_(?:full_)?version *= *(.*)", _text(folder / "Pipfile")),
        *re.findall(r'"python_(?:full_)?version": (.*)', _text(folder / "Pipfile.lock")),
        _tool(folder, "poetry").get("dependencies", {}).get("python", ""),
        _pyproject_in(folder).get("project", {}).get("requires-python", ""),
    ]
    allowed = re.sub(r"(<=?|!=) *[\d.]+", "", " ".join(map(str, declared)))
    return next(iter(re.findall(r"\b3\.\d+", allowed)), None)


def _pytest(folder: Path) -> str:
    installed = folder.glob(".venv/lib/*/site-packages/pytest-[0-9]*.dist-info")
    return next((each.stem.replace("-", "==") for each in installed), "pytest")


def _promptfoo_version(folder: Path) -> str:
    """The one that the project's scripts name, or else the one that is installed here."""
    scripts = [folder / "package.json", folder / "Makefile", *folder.glob(".github/workflows/*")]
    found = re.findall(r"promptfoo@(\d[\w.]*)", " ".join(map(_text, scripts)))
    program = shutil.which(folder / "node_modules/.bin/promptfoo") or shutil.which("promptfoo")
    for above in Path(program).resolve().parents if program else ():
        if above.name == "promptfoo":
            found += re.findall(r'"version": *"(\d[\w.]*)"', _text(above / "package.json"))
    return found[0] if found else _PROMPTFOO


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig", "replace") if file.is_file() else ""


def _pyproject_in(folder: Path) -> dict[str, Any]:
    """Empty where there is none that can be read."""
    with suppress(OSError, ValueError):
        return tomllib.loads((folder / "pyproject.toml").read_text("utf-8-sig"))
    return {}


def _pinned(language: Language, folder: Path) -> Iterator[Installer]:
    for name, installer in _BY_LOCK_FILE[language].items():
        if (folder / name).is_file():
            is_workspace = name == "uv.lock" and "workspace" in _tool(folder, "uv")
            yield installer._replace(install=installer.install + " --all-packages" * is_workspace)
    if language == "python":
        texts = [*folder.glob("*.txt"), *folder.glob("requirements/*.txt")]
        names = sorted(path.relative_to(folder).as_posix() for path in texts)
        if files := [f"-r {name}" for name in names if _REQUIREMENTS.fullmatch(name)]:
            yield Installer(" ".join(["python -m pip install", *files, *_package(folder)]))


def _unpinned(language: Language, folder: Path) -> Iterator[Installer]:
    if language == "node":
        if (folder / "package.json").is_file():
            yield Installer("npm install")
    elif _tool(folder, "poetry"):
        yield _BY_LOCK_FILE["python"]["poetry.lock"]
    elif (folder / "Pipfile").is_file():
        yield _BY_LOCK_FILE["python"]["Pipfile.lock"]._replace(install="pipenv install --dev")
    elif "project" in _pyproject_in(folder) and not _package(folder):
        # An application that is no package, which pip would try to build.
        yield _BY_LOCK_FILE["python"]["uv.lock"]._replace(install="uv sync")
    elif package := _package(folder):
        yield Installer(" ".join(["python -m pip install", *package]))


def _package(folder: Path) -> list[str]:
    """pip's arguments for the project itself, if it can be built."""
    pyproject = _pyproject_in(folder)
    if not ("build-system" in pyproject or (folder / "setup.py").is_file()):
        return []
    offered = pyproject.get("project", {}).get("optional-dependencies", {})
    extras = ",".join(name for name in _FOR_TESTING if name in offered)
    return ["-e", shlex.quote(f".[{extras}]" if extras else ".")]


def _tool(folder: Path, name: str) -> Any:
    return _pyproject_in(folder).get("tool", {}).get(name, {})
