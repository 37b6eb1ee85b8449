"""Finding and reading the configuration, and its JSON Schema."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from pydantic import ValidationError

from evalgate.config.suites import Config
from evalgate.config.validation import explain, nearest
from evalgate.errors import UsageError

CONFIG_NAMES = ("evalgate.toml", "pyproject.toml")


@dataclass(frozen=True)
class Project:
    """A configuration and the file it came from."""

    path: Path
    config: Config

    @property
    def folder(self) -> Path:
        return self.path.parent

    def suite_names(self, wanted: Sequence[str] = ()) -> list[str]:
        for name in wanted:
            if name not in self.config.suites:
                hint = nearest(name, self.config.suites)
                raise UsageError(f"{self.path.name} has no suite `{name}`. {hint}")
        return list(dict.fromkeys(wanted or self.config.suites))

    def require_dataset(self, name: str) -> None:
        if self.config.suites[name].runner:
            raise UsageError(
                f"The suite `{name}` has a `runner`, which holds its own cases, prompts and "
                "checks. This command needs a suite with a `dataset` and a `target`."
            )


def decode(data: bytes, name: str | PurePath) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}:{line}: this is not UTF-8 text. Save it as UTF-8.") from None


def read_text(folder: Path, name: str) -> str:
    """Read a file that the configuration names, with one kind of line end on every system."""
    try:
        return decode((folder / name).read_bytes(), name).replace("\r\n", "\n")
    except OSError as error:
        raise UsageError(
            f"{name}: {error.strerror}. Paths are relative to the configuration file."
        ) from None


def parse_config(data: bytes, name: str) -> Config | None:
    """Return the configuration, or None for a pyproject.toml that says nothing about evalgate."""
    in_pyproject = PurePath(name).name == "pyproject.toml"
    if in_pyproject and b"evalgate" not in data:
        return None
    text = decode(data, name)
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{name}: this is not valid TOML: {error}. {_remedy(text)}") from None
    if in_pyproject:
        if "evalgate" not in table.get("tool", {}):
            return None
        table = table["tool"]["evalgate"]
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        raise UsageError(f"{name}: {explain(error, table)}") from None


def _remedy(text: str) -> str:
    """Give the next step, and name any pasted characters that look right and are not."""
    pasted = {"\xa0": "a no-break space", "\u201c": "curly quotes", "```": "a code fence"}
    found = [name for mark, name in pasted.items() if mark in text]
    return f"Fix it there; the file holds {' and '.join(found)}." if found else "Fix it there."


def find_project(start: Path) -> Project | None:
    """Read a configuration file, or the nearest one at or above a folder of the repository."""
    start = start.resolve()
    if start.is_file():
        return _read(start)
    for folder in (start, *start.parents):
        for name in CONFIG_NAMES:
            if (folder / name).is_file() and (project := _read(folder / name)):
                return project
        if (folder / ".git").exists():
            break
    return None


def load_project(start: Path | None = None) -> Project:
    if start and not start.exists():
        raise UsageError(f"{start} does not exist. Name a configuration file or its folder.")
    project = find_project(start or Path.cwd())
    if project is None:
        raise UsageError(
            f"There is no evalgate.toml, nor [tool.evalgate] in a pyproject.toml, at or above "
            f"{start or Path.cwd()}. Run `evalgate init` to write one."
        )
    return project


def _read(path: Path) -> Project | None:
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    config = parse_config(path.read_bytes(), str(shown))
    return Project(path, config) if config else None


def json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema()
    # The models know a check by its plain type; a file may use the shorthands too.
    for table in schema["$defs"].values():
        keys = table.get("properties", {})
        if "negate" in keys:
            plain = keys["type"].get("enum") or [keys["type"]["const"]]
            if "match" in keys:
                plain += ["contains_all", "contains_any"]
            names = [*plain, *(f"not_{name}" for name in plain)]
            keys["type"] = {"enum": sorted({*names, *(name.replace("_", "-") for name in names)})}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "evalgate",
    }
