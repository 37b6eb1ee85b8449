"""Stored runs, under runs/<commit>/<suite>/<run>/.

run.json      the header
cases.jsonl   one line a case; its counts are filled in when the run finishes
trials.jsonl  one line a trial, appended as each finishes

Runs that came from a remote lie under synced/ in the same layout, without their trials. If
outputs are shared, examples.jsonl there holds a passing and a failing trial of each case.
What a crash or a careless hand has damaged is passed over, with a warning in the log.
"""

import glob
import logging
import os
import re
import shutil
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalgate.errors import NewerFormatError, UsageError
from evalgate.files import locked, replace_file, try_lock, writing
from evalgate.records.record import R, parse_stored
from evalgate.records.results import SuiteResult
from evalgate.records.runs import MeasuredCase, RunHeader
from evalgate.records.trials import Trial

HEADER, CASES, TRIALS = "run.json", "cases.jsonl", "trials.jsonl"
EXAMPLES = "examples.jsonl"
LOCAL, SYNCED = "runs", "synced"
_CASE_OF_LINE = re.compile(rb'\{"case":"([^"\\]*)"')

_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    header: RunHeader
    synced: bool = False

    def cases(self) -> list[MeasuredCase]:
        return list(self._lines(CASES, MeasuredCase))

    def trials(self) -> Iterator[Trial]:
        return self._lines(TRIALS, Trial) if (self.folder / TRIALS).exists() else iter(())

    def examples(self, cases: Container[str]) -> Iterator[Trial]:
        """Gives whichever trials of these cases are here. Other cases' lines are not parsed."""

        def wanted(line: bytes) -> bool:
            named = _CASE_OF_LINE.match(line)
            return not named or named[1].decode(errors="replace") in cases

        name = EXAMPLES if self.synced else TRIALS
        trials = self._lines(name, Trial, wanted) if (self.folder / name).exists() else ()
        return (trial for trial in trials if trial.case in cases)

    def _lines(
        self, name: str, kind: type[R], wanted: Callable[[bytes], bool] = bool
    ) -> Iterator[R]:
        with (self.folder / name).open("rb") as file:
            for number, line in enumerate(file, 1):
                # A line with no end was torn by a crash, and is not a record.
                if not line.endswith(b"\n"):
                    return
                try:
                    if wanted(line):
                        yield kind.model_validate_json(line)
                except ValidationError:
                    _log.warning("%s:%d is damaged, and was skipped.", self.folder / name, number)


class RunWriter:
    """A run being written. One process at a time holds it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / TRIALS
        with writing(self._path):
            folder.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("ab+", buffering=0)
        if not try_lock(self._file.fileno()):
            self._file.close()
            raise UsageError("That run is still going in another process. Wait for it to end.")
        self._drop_torn_line()

    def describe(self, header: RunHeader, cases: Iterable[MeasuredCase] | None = None) -> None:
        """The header goes last, so that it never speaks of cases that are not there."""
        if cases is not None:
            with writing(self._path):
                os.fsync(self._file.fileno())
            replace_file(self.folder / CASES, case_lines(cases))
        replace_file(self.folder / HEADER, [header.model_dump_json().encode()])

    def append(self, trial: Trial) -> None:
        """It is not buffered: once this returns, killing the process cannot lose the trial."""
        line = trial.model_dump_json(exclude_defaults=True).encode() + b"\n"
        with writing(self._path):
            try:
                while line:
                    line = line[self._file.write(line) :]
            except OSError:
                self._drop_torn_line()
                raise

    def close(self) -> None:
        self._file.close()

    def _drop_torn_line(self) -> None:
        descriptor = self._file.fileno()
        end = os.fstat(descriptor).st_size
        while end and os.pread(descriptor, 1, end - 1) != b"\n":
            start = max(0, end - 65536)
            end = start + os.pread(descriptor, end - start, start).rfind(b"\n") + 1
        self._file.truncate(end)


def case_lines(cases: Iterable[MeasuredCase], **dump: Any) -> Iterator[bytes]:
    for case in cases:
        yield case.model_dump_json(exclude_defaults=True, **dump).encode() + b"\n"


def parse_header(data: bytes, name: str) -> RunHeader:
    return parse_stored(RunHeader, data, name, "The run was skipped.")


def best_first(runs: Iterable[StoredRun]) -> list[StoredRun]:
    """Keeps the runs that stand for their commit, with whole, real and local ones first."""
    usable = [run for run in runs if run.header.stands_for_commit]
    return sorted(usable, key=lambda run: (not run.header.complete, run.header.reused, run.synced))


def id_at(time: datetime) -> str:
    """Gives what the id of a run that began then starts with. Ids sort by time."""
    return f"{time:%Y%m%dT%H%M%S%f}"


@dataclass(frozen=True)
class RunStore:
    """The runs of one configuration, or with `project` None, of every one in the repository."""

    storage: Path
    project: str | None

    def writer(self, header: RunHeader) -> RunWriter:
        with locked(self.storage / LOCAL):
            return RunWriter(self.storage / LOCAL / header.folder)

    def runs(self, commit: str = "*", suite: str = "*", *, synced: bool = True) -> list[StoredRun]:
        """Lists runs, the newest first. One that is both local and synced is given as local."""
        found: dict[str, StoredRun] = {}
        for source in (LOCAL, SYNCED) if synced else (LOCAL,):
            for folder in self._folders(source, commit, suite):
                run = _open(folder)
                if run and self.project in (None, run.header.project):
                    found.setdefault(f"{run.header.id}/{run.header.suite}", run)
        return [found[key] for key in sorted(found, reverse=True)]

    def standing(self, commit: str, suite: str, *, synced: bool = True) -> list[StoredRun]:
        """Gives the runs that stand for a commit: whole, finished and clean. The best is first."""
        return best_first(self.runs(commit, suite, synced=synced))

    def run_of(self, result: SuiteResult) -> StoredRun | None:
        """Finds the run behind a result, whichever of the repository's configurations made it."""
        name = f"{result.commit}/{result.name}/{result.run}"
        return _open(self.storage / LOCAL / name) or _open(self.storage / SYNCED / name)

    def trials_of(self, result: SuiteResult) -> Iterable[Trial]:
        run = self.run_of(result)
        return run.trials() if run else ()

    def commits(self) -> set[str]:
        return {
            path.name for source in (LOCAL, SYNCED) for path in self.storage.glob(f"{source}/*")
        }

    def folders_before(self, time: datetime) -> list[Path]:
        """Finds the old runs. Fetched and damaged ones count whichever configuration made them."""
        date = time.isoformat(timespec="seconds")
        own = [run.folder for run in self.runs(synced=False) if run.header.date <= date]
        damaged = [folder for folder in self._folders(LOCAL) if not _open(folder)]
        return own + [each for each in damaged + self._folders(SYNCED) if each.name < id_at(time)]

    def remove(self, folder: Path) -> bool:
        """Gives False for a run that is still going, or that another process has removed."""
        with locked(self.storage / LOCAL):
            if not folder.exists():
                return False
            with (folder / TRIALS).open("ab") as trials:
                if not try_lock(trials.fileno()):
                    return False
                (folder / HEADER).unlink(missing_ok=True)
                shutil.rmtree(folder)
            for parent in folder.parents[:2]:
                if not any(parent.iterdir()):
                    parent.rmdir()
        return True

    def _folders(self, source: str, commit: str = "*", suite: str = "*") -> list[Path]:
        # Unlike Path.glob, this does not raise when another process removes a folder meanwhile.
        top = self.storage / source
        headers = glob.glob(f"{commit}/{suite}/*/{HEADER}", root_dir=top)  # noqa: PTH207
        return [(top / header).parent for header in headers]


def _open(folder: Path) -> StoredRun | None:
    """Gives None where there is no run, or a damaged one."""
    try:
        header = parse_header((folder / HEADER).read_bytes(), str(folder / HEADER))
        (folder / CASES).stat()
        return StoredRun(folder, header, synced=folder.parents[2].name == SYNCED)
    except NewerFormatError:
        raise
    except UsageError as error:
        _log.warning("%s", error)
    except OSError as error:
        if (folder / HEADER).exists():
            _log.warning("%s: %s. The run was skipped.", error.filename, error.strerror)
    return None
