"""A case's `files`: what its trials find in their workspace."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from evalgate.config.targets import path_in_workspace
from evalgate.datasets import names
from evalgate.datasets.json_reader import unpacked
from evalgate.environments.workspaces import files_at
from evalgate.errors import UsageError
from evalgate.records.cases import Case, Files
from evalgate.templates import as_text


def refuse_unused_files(cases: Sequence[Case]) -> None:
    """For a suite with no workspace. Only in a skill's evals is `files` known to be needed."""
    for case in cases:
        if case.file.endswith("evals.json") and "prompt" in case.mapped and case.extra.get("files"):
            raise UsageError(
                f"{case.where}: its `files` are not given to the target. Use a `command` with a "
                '`workspace`. If they are only data, set `fields = { data = ["files"] }`.'
            )


def with_files(cases: Sequence[Case], folder: Path) -> tuple[Case, ...]:
    """Only a suite with a workspace asks for this. In any other, `files` is plain data."""

    @cache
    def listed(dataset: str, written: str, is_alone: bool) -> dict[str, Path]:
        beside = (folder / dataset).parent
        # A skill's `evals/evals.json` names its files from the skill's own folder.
        homes = [beside.parent] * (beside.name == "evals" and dataset.endswith("evals.json"))
        places = [home / written for home in (*homes, beside, folder)]
        source = next(filter(os.path.exists, places), places[0])
        is_whole = is_alone and os.path.isdir(source)  # noqa: PTH112
        return files_at(source, "." if is_whole else path_in_workspace(written), folder)

    def read(case: Case, written: Any) -> Files:
        if isinstance(written, dict):
            return {path_in_workspace(name): as_text(text) for name, text in written.items()}
        paths = written if isinstance(written, list) else [written]
        if not all(isinstance(path, str) for path in paths):
            raise ValueError("it should be a folder, a list of paths, or a table of name and text.")
        parts = (listed(case.file, path.strip(), path is written) for path in paths)
        return {name: source for part in parts for name, source in part.items()}

    given = []
    for case in cases:
        written = next((case.extra[key] for key in case.extra if names.plain(key) == "files"), None)
        try:
            files = {} if names.is_blank(written) else read(case, unpacked(written))
        except ValueError as error:
            raise UsageError(f"{case.where}, `files`: {error}") from None
        given.append(case.model_copy(update={"files": files}))
    return tuple(given)
