"""A suite's files as one dataset."""

import glob
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from evalgate.config.suites import Fields
from evalgate.datasets import documents
from evalgate.datasets.building import CaseBuilder
from evalgate.datasets.documents import Row
from evalgate.datasets.ids import asked, settle_ids
from evalgate.datasets.mapping import CaseFile, named_in
from evalgate.datasets.misreadings import Uses, review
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
    folder: Path,
    patterns: Sequence[str],
    fields: Fields,
    encoding: str | None = None,
    uses: Uses | None = None,
) -> Dataset:
    """Read the files. Without `uses`, a field that the suite may have a use for only warns."""
    # Suppressed, not chained, so that what was read is freed before the message is built.
    with suppress(MemoryError):
        return _load(folder, patterns, fields, encoding, uses)
    raise UsageError(f"{', '.join(patterns)}: this does not fit in memory. Split the suite.")


def _load(
    folder: Path, patterns: Sequence[str], fields: Fields, encoding: str | None, uses: Uses | None
) -> Dataset:
    paths, warnings = find_files(folder, patterns)
    sizes = [(folder / name).stat().st_size for name in paths]
    documents.check_size(sum(sizes), paths[sizes.index(max(sizes))])
    files: list[CaseFile] = []
    cases: list[Case] = []
    unnamed: list[Case | None] = []
    for name in paths:
        rows = read_rows(folder / name, name, named_in(fields), encoding)
        if len(cases) + len(rows) > documents.MAX_CASES:
            raise UsageError(f"{name}: {documents.TOO_MANY}")
        files.append(CaseFile(rows, folder, name, fields))
        builder = CaseBuilder(files[-1])
        cases += builder.build()
        unnamed += builder.unnamed
    settle_ids(cases, unnamed)
    remaining = iter(cases)
    for file in files:
        review(file, list(islice(remaining, len(file.rows))), uses)
        warnings += file.warnings()
    warnings += _repeated_inputs(cases)
    first = files[0].found.shown()
    others = {file.name: file.found.shown() for file in files if file.found.shown() != first}
    shown = first | {"files": others} if others else first
    return Dataset(tuple(cases), tuple(paths), shown, tuple(warnings))


def cases_from_rows(
    rows: Sequence[Row], name: str, fields: Fields, uses: Uses | None = None
) -> list[Case]:
    """Make a case of each recorded output, in order. Unlike a dataset's, their ids may repeat."""
    if not rows:
        return []
    file = CaseFile(rows, Path(), name, fields)
    cases = CaseBuilder(file).build()
    review(file, cases, uses, is_log=True)
    return cases


def find_files(folder: Path, patterns: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the files that the patterns name, and warnings about those left out."""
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
