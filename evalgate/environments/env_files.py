"""`.env` files. Their variables never enter evalgate's own process, which all suites share."""

import contextlib
import io
import os
from collections import ChainMap
from collections.abc import Iterable, Mapping
from pathlib import Path

from evalgate import redaction
from evalgate.config.loading import Project, read_text
from evalgate.errors import UsageError
from evalgate.files import readable_text

_TEMPLATES = {"example", "sample", "template", "dist"}
# Linux starts no program with a longer variable, nor macOS with more in all.
_LONGEST_VARIABLE, _MOST_BYTES = 128_000, 1_000_000


def is_env_file(path: Path) -> bool:
    # A folder named `.env` is a virtual environment.
    is_named_so = path.name.startswith(".env") or path.name.endswith(".env")
    return is_named_so and os.path.isfile(path)  # noqa: PTH113 - Path.is_file may raise


def read_env_files(paths: Iterable[Path]) -> dict[str, str]:
    """A later file wins. One that is missing is left out: in CI, secrets stand in for it."""
    variables: dict[str, str] = {}
    for path in filter(Path.exists, paths):
        variables |= _parse(read_text(path.parent, path.name), variables, strict_about=path.name)
    redaction.hide_environment(variables)
    return variables


def readable_variables(path: Path) -> dict[str, str]:
    """Read a file that no suite asked for, and whose faults must therefore stop nothing."""
    text = readable_text(path, _MOST_BYTES)
    return _parse(text, {}) if text else {}


def loaded_by_code(folder: Path) -> dict[str, str]:
    """Read the variables that an application in this folder is likely to load for itself."""
    return readable_variables(folder / ".env") | readable_variables(folder / ".env.local")


def hide_secrets(project: Project, ignored: Iterable[Path] = ()) -> None:
    """Hide what any suite's `env_file` holds, and any `.env` file that its code may load.

    Those are the ones among the `ignored` paths, and in the configuration's folder or above it.
    """
    settings, folder = project.config, project.folder
    nearby = [*ignored]
    for each in (folder, *folder.parents):
        with contextlib.suppress(OSError):
            nearby += each.glob(".env*")
    named = [name for suite in settings.suites.values() for name in suite.env_file]
    keys = set(redaction.named_variables(settings))
    for name in keys:
        redaction.hide(os.environ.get(name, "").strip())
    for path in {*filter(is_env_file, nearby), *(folder / Path(n).expanduser() for n in named)}:
        variables = readable_variables(path)
        redaction.hide_generated(variables)
        # The other values of a `.env.example` are descriptions, such as "openai-api-key".
        if _TEMPLATES.isdisjoint(path.name.split(".")):
            redaction.hide_environment(variables, keys)


def _parse(text: str, earlier: Mapping[str, str], strict_about: str = "") -> dict[str, str]:
    """A faulty line is an error in the file named by `strict_about`, and is otherwise skipped."""
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    variables: dict[str, str] = {}
    known = ChainMap(dict(os.environ), variables, dict(earlier))
    size = sum(map(len, earlier.values()))
    for name, value, (written, first_line), unreadable in parse_stream(io.StringIO(text)):
        fault = None
        if unreadable or "\0" in written or (name and (value is None or "=" in name)):
            fault = "this is not `NAME=value`. Check its quotes, or start it with `#`."
        elif name and value is not None:
            parts = [part.resolve(known) for part in parse_variables(_as_a_variable(value))]
            length = sum(map(len, parts))
            if length > _LONGEST_VARIABLE or size + length > _MOST_BYTES:
                fault = (
                    f"with each `${{NAME}}` filled in, `{name}` is too long to pass to a program. "
                    f"Keep it under {_LONGEST_VARIABLE // 1000} kB, and all variables under 1 MB."
                )
            else:
                variables[_as_a_variable(name)] = "".join(parts)
                size += length
        if fault and strict_about:
            # The line is not shown, as it may hold a key.
            line = first_line + written.removesuffix(written.lstrip()).count("\n")
            raise UsageError(f"{strict_about}:{line}: {fault}")
    return variables


def _as_a_variable(text: str) -> str:
    """Spell it as `os.environ` would, so that a program gets the same bytes under any locale."""
    return os.fsdecode(text.encode())
