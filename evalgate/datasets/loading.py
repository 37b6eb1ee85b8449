"""A suite's files as one dataset."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from evalgate.config.suites import Fields
from evalgate.datasets import documents
from evalgate.datasets.building import CaseBuilder, distinct_cases
from evalgate.datasets.documents import Row
from evalgate.datasets.ids import asked
from evalgate.datasets.mapping import CaseFile, named_in
from evalgate.datasets.misreadings import Review, Uses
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
    for name in paths:
        rows = read_rows(folder / name, name, named_in(fields), encoding)
        files.append(CaseFile(rows, folder, name, fields))
        if sum(len(file.rows) for file in files) > documents.MAX_CASES:
            raise UsageError(f"{name}: {documents.TOO_MANY}")
    cases = distinct_cases(files)
    remaining = iter(cases)
    for file in files:
        Review(file, list(islice(remaining, len(file.rows))), uses).run()
        warnings += file.warnings()
    warnings += _repeated_inputs(cases)
    first = files[0].shown()
    others = {file.name: file.shown() for file in files if file.shown() != first}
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
    Review(file, cases, uses, is_log=True).run()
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
            # Excel's lock files start with `~$`.
            found = [name for name in found if not Path(name).match("~$*.[xX][lL]*")]
            # A workbook is often the source of the CSV beside it.
            unwanted = ("",) if format_of(pattern) == "xlsx" else ("", "xlsx")
            matches = [name for name in found if format_of(name) not in unwanted]
            warnings += [_left_out(name) for name in found if format_of(name) in unwanted]
        if not matches:
            raise UsageError(
                f"{pattern}: no such dataset file. Paths are relative to the configuration file."
            )
        for match in matches:
            name = Path(os.path.relpath(folder / match, folder)).as_posix()
            files.setdefault((folder / name).resolve(), name)
    return list(files.values()), warnings


def _left_out(name: str) -> str:
    advice = " For workbooks, end a pattern in `.xlsx`." if format_of(name) else ""
    return f"{name} is left out: it is not JSONL, JSON, YAML, CSV or TSV.{advice}"


def _repeated_inputs(cases: Sequence[Case]) -> Iterator[str]:
    by_input = defaultdict(list)
    for case in cases:
        by_input[asked(case)].append(case)
    repeats = [group for group in by_input.values() if len(group) > 1]
    for first, *others in repeats[:_REPEATS_SHOWN]:
        places = ", ".join(f"{case.file}:{case.line}" for case in others[:5])
        more = f" and {len(others) - 5} more" if len(others) > 5 else ""
        yield f"{first.file}:{first.line}: the same input is repeated at {places}{more}."
    if len(repeats) > _REPEATS_SHOWN:
        yield f"{len(repeats) - _REPEATS_SHOWN} more inputs are repeated."
