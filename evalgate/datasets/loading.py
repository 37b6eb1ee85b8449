"""A suite's files as one dataset."""

import glob
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalgate.config.suites import Fields
from evalgate.datasets import limits
from evalgate.datasets.building import CaseBuilder
from evalgate.datasets.documents import Row
from evalgate.datasets.ids import asked, tell_apart
from evalgate.datasets.mapping import named_in
from evalgate.datasets.rows import format_of, read_rows
from evalgate.errors import UsageError
from evalgate.records.cases import Case

_REPEATS_SHOWN = 10


@dataclass(frozen=True)
class Dataset:
    cases: tuple[Case, ...]
    # Relative to the configuration's folder.
    files: tuple[str, ...]
    # The first file's mapping; under `files`, that of each file which differs.
    fields: dict[str, Any]
    warnings: tuple[str, ...]


def load_dataset(
    folder: Path, patterns: Sequence[str], fields: Fields, encoding: str | None = None
) -> Dataset:
    # Suppressed, not chained, so that what was read is freed before the message is built.
    with suppress(MemoryError):
        return _load(folder, patterns, fields, encoding)
    raise UsageError(f"{', '.join(patterns)}: this does not fit in memory. Split the suite.")


def _load(folder: Path, patterns: Sequence[str], fields: Fields, encoding: str | None) -> Dataset:
    files, warnings = find_files(folder, patterns)
    sizes = [(folder / name).stat().st_size for name in files]
    limits.check_size(sum(sizes), files[sizes.index(max(sizes))])
    cases: list[Case] = []
    unnamed: list[Case | None] = []
    mappings = {}
    for name in files:
        rows = read_rows(folder / name, name, named_in(fields), encoding)
        if len(cases) + len(rows) > limits.MAX_CASES:
            raise UsageError(f"{name}: {limits.TOO_MANY}")
        builder = CaseBuilder(rows, folder, name, fields)
        cases += builder.build()
        unnamed += builder.unnamed
        mappings[name] = builder.found.shown()
        warnings += builder.file.warnings()
    settle_ids(cases, unnamed)
    warnings += _repeated_inputs(cases)
    first = mappings[files[0]]
    others = {name: mapping for name, mapping in mappings.items() if mapping != first}
    shown = first | {"files": others} if others else first
    return Dataset(tuple(cases), tuple(files), shown, tuple(warnings))


def cases_from_rows(
    rows: Sequence[Row], name: str, fields: Fields, folder: Path = Path()
) -> list[Case]:
    """A case for each row, in order. Ids may repeat, as they do in recorded outputs."""
    return CaseBuilder(rows, folder, name, fields).build() if rows else []


def find_files(folder: Path, patterns: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files that the patterns name, and warnings about those left out."""
    files: dict[Path, str] = {}
    warnings = []
    for pattern in patterns:
        matches = [pattern]
        if not os.path.exists(folder / pattern):  # noqa: PTH110 (pathlib raises on a long name)
            found = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
            found = sorted(name for name in found if (folder / name).is_file())
            matches = [name for name in found if _is_taken(name, pattern)]
            cause = "is left out: it is not JSONL, JSON, YAML, CSV or TSV."
            warnings += [
                f"{name} {cause}" + " For workbooks, end a pattern in `.xlsx`." * _is_workbook(name)
                for name in found
                if not _is_taken(name, pattern) and not Path(name).name.startswith("~$")
            ]
        if not matches:
            raise UsageError(
                f"{pattern}: no such dataset file. Paths are relative to the configuration file."
            )
        for match in matches:
            name = Path(os.path.relpath(folder / match, folder)).as_posix()
            files.setdefault((folder / name).resolve(), name)
    return list(files.values()), warnings


def _is_taken(name: str, pattern: str) -> bool:
    """A workbook is often the source of the CSV beside it. Excel's lock files start with `~$`."""
    if _is_workbook(name):
        return _is_workbook(pattern) and not Path(name).name.startswith("~$")
    return bool(format_of(name))


def _is_workbook(name: str) -> bool:
    return format_of(name) == "xlsx"


def settle_ids(cases: list[Case], unnamed: Sequence[Case | None]) -> None:
    """Makes derived ids distinct in place, and refuses other repeats."""
    twins: dict[str, dict[int, Case]] = defaultdict(dict)
    for index, case in enumerate(unnamed):
        if case:
            twins[case.id][index] = case
    for group in (group for group in twins.values() if len(group) > 1):
        for index, case_id in zip(group, tell_apart(list(group.values())), strict=True):
            cases[index] = cases[index].model_copy(update={"id": case_id})
    seen: dict[str, Case] = {}
    for case in cases:
        if (first := seen.setdefault(case.id, case)) is not case:
            raise UsageError(
                f"{case.where} repeats the id at {first.file}:{first.line}. Give each case its "
                'own id, or set `fields = { id = "" }` to derive ids from the inputs.'
            )


def _repeated_inputs(cases: Sequence[Case]) -> list[str]:
    by_input = defaultdict(list)
    for case in cases:
        by_input[asked(case)].append(case)
    repeats = [group for group in by_input.values() if len(group) > 1]
    warnings = [_repeated(group) for group in repeats[:_REPEATS_SHOWN]]
    if len(repeats) > _REPEATS_SHOWN:
        warnings.append(f"{len(repeats) - _REPEATS_SHOWN} more inputs are repeated.")
    return warnings


def _repeated(cases: Sequence[Case]) -> str:
    places = ", ".join(f"{case.file}:{case.line}" for case in cases[1:6])
    more = f" and {len(cases) - 6} more" if len(cases) > 6 else ""
    return f"{cases[0].file}:{cases[0].line}: the same input is repeated at {places}{more}."
