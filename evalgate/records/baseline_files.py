"""The committed baselines, and the judges' calibrations beside them."""

import json
from pathlib import Path

from evalgate.files import replace_file
from evalgate.records.baselines import Baseline, BaselineCase
from evalgate.records.calibration import Calibrations
from evalgate.records.record import Record, parse_stored

FOLDER = "baselines"


def baseline_path(suite: str) -> str:
    return f"{FOLDER}/{suite}.json"


def calibrations_path(suite: str) -> str:
    return f"{FOLDER}/judges/{suite}.json"


def has_conflict(data: bytes) -> bool:
    return b"\n=======" in data


def parse_baseline(data: bytes, name: str) -> Baseline:
    remedy = "Restore it from git or, during a merge or rebase, run `evalgate baseline --merge`."
    if has_conflict(data):
        remedy = "Run `evalgate baseline --merge`."
    stored = parse_stored(Baseline, data, name, remedy)
    cases = {case: _joined(entry) for case, entry in stored.cases.items()}
    return stored.model_copy(update={"cases": cases})


def read_baseline(folder: Path, suite: str) -> Baseline | None:
    path = folder / baseline_path(suite)
    return parse_baseline(path.read_bytes(), baseline_path(suite)) if path.is_file() else None


def write_baseline(folder: Path, suite: str, baseline: Baseline) -> None:
    """Sorts the cases, a few lines each, so that branches which update different ones merge."""
    in_order = {case: _split(baseline.cases[case]) for case in sorted(baseline.cases)}
    _write(folder / baseline_path(suite), baseline.model_copy(update={"cases": in_order}))


def _split(entry: BaselineCase) -> BaselineCase:
    """A stored `fingerprint` is the same in every release, so its second part goes beside it."""
    first, _, second = entry.fingerprint.partition("+")
    return entry.model_copy(update={"fingerprint": first, "fields_read": second or None})


def _joined(entry: BaselineCase) -> BaselineCase:
    if entry.fields_read is None:
        return entry
    whole = f"{entry.fingerprint}+{entry.fields_read}"
    return entry.model_copy(update={"fingerprint": whole, "fields_read": None})


def read_calibrations(folder: Path, suite: str) -> Calibrations:
    path = folder / calibrations_path(suite)
    if not path.is_file():
        return Calibrations()
    remedy = "Restore it from git, or delete it and run `evalgate calibrate`."
    return parse_stored(Calibrations, path.read_bytes(), calibrations_path(suite), remedy)


def write_calibrations(folder: Path, suite: str, calibrations: Calibrations) -> None:
    _write(folder / calibrations_path(suite), calibrations)


def _write(path: Path, record: Record) -> None:
    document = record.model_dump(mode="json", exclude_none=isinstance(record, Baseline))
    replace_file(path, [json.dumps(document, indent=2, ensure_ascii=False).encode(), b"\n"])
