"""Any program that runs its cases once and writes their results to a file."""

import fcntl
import glob
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import cast

from evalgate.config.runners import CommandRunnerSettings
from evalgate.config.suites import Suite
from evalgate.environments import janitor
from evalgate.environments.environment import Environment
from evalgate.errors import UsageError
from evalgate.files import existing
from evalgate.records.record import digest
from evalgate.runners.results import NoOutcome, read_report, read_results
from evalgate.runners.rows import ResultRow
from evalgate.runners.tool import BrokenLaunch, Mistake, Tool, ToolLaunch

_SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".sh", ".rb", ".go")
_OWN_PYTHON = ".venv/bin/python"

# One of these changes whenever a file is written.
_state_of = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


class CommandTool(Tool):
    name = "The runner"

    def __init__(self, suite: Suite, environment: Environment) -> None:
        self.folder, self._home = environment.folder, environment.home
        self._settings = cast("CommandRunnerSettings", suite.target)
        program, *args = self._settings.argv
        # As with pytest, the project's own environment need not be activated.
        if program in ("python", "python3") and (environment.home / _OWN_PYTHON).exists():
            program = _OWN_PYTHON
        self._argv = environment.program([program, *args])
        self._variables = environment.variables()
        self._variables.pop("EVALGATE_CASES", None)

    def test_files(self) -> set[str]:
        words = self._settings.files()
        modules = [word.replace(".", "/") + ".py" for word in words]
        scripts = [word for word in words + modules if word.endswith(_SCRIPT_ENDINGS)]
        return {*map(os.path.normpath, existing(self.folder, scripts))}

    def run(self, launch: ToolLaunch, scratch: Path) -> list[ResultRow]:
        results, cases = scratch / "results", scratch / "cases.json"
        variables = self._variables | {"EVALGATE_RESULTS": str(results)}
        if launch.asked is not None:
            cases.write_text(json.dumps([*launch.asked]))
            variables["EVALGATE_CASES"] = str(cases)
        argv = [word.replace("{{results}}", str(results)) for word in self._argv]
        if pattern := self._settings.results:
            reports = _Reports(self._settings, pattern, self.folder)
            with _alone_at(self.folder / pattern), reports.borrowed(scratch, self._home):
                code = self.execute(launch, argv, variables)
                rows = reports.rows(code)
        else:
            code = self.execute(launch, argv, variables)
            rows = self._rows_in(results, may_lack=bool(code or launch.asked is not None))
        # Test runners exit with an error when a case fails, so that alone is not a crash.
        if code and all(row.status in ("pass", "skip") for row in rows):
            wrote = "though no case failed" if rows else "and wrote no results"
            raise BrokenLaunch(f"The runner exited with {code}, {wrote}.")
        if code:
            launch.gaps[""] = (
                f"The runner exited with {code} and did not report this case. If it was removed "
                "on purpose, sign that off with `evalgate accept`."
            )
        return rows

    def _rows_in(self, results: Path, *, may_lack: bool) -> list[ResultRow]:
        if not results.is_file():
            if may_lack:
                return []
            raise Mistake(
                "The runner wrote no results. Name the file that it writes as the runner's "
                "`results`, or have it write to the path in `EVALGATE_RESULTS`."
            )
        if self._settings.fields or self._settings.threshold is not None:
            return read_report(results, "EVALGATE_RESULTS", self._settings)
        return read_results(results.read_bytes())


class _Reports:
    """The files in the user's tree to which a script writes its results, during one launch."""

    def __init__(self, settings: CommandRunnerSettings, pattern: str, folder: Path) -> None:
        self._pattern, self._folder = pattern, folder
        self._before: dict[Path, tuple[int, ...]] = {}
        self._read = cache(lambda file: read_report(file, os.path.relpath(file, folder), settings))

    @contextmanager
    def borrowed(self, scratch: Path, home: Path) -> Iterator[None]:
        """Lends the script their place, and then puts the user's own reports back.

        A glob may also match files that are no reports, and anyone may write those meanwhile.
        They are left alone, so only a plain path can be put back if evalgate is killed.
        """
        plain, self._before = self._folder / self._pattern, self._matches()
        copies = {file: scratch / f"kept-{at}{file.suffix}" for at, file in enumerate(self._before)}
        try:
            # A script may count on a folder that git ignores, and so a checkout lacks.
            for parent in reversed(Path(self._pattern).parents):
                if (home / parent).is_dir():
                    (self._folder / parent).mkdir(exist_ok=True)
            for file, copy in copies.items():
                shutil.copy2(file, copy, follow_symlinks=False)
            if plain in copies:
                janitor.watch((str(copies[plain]), str(plain)))
                # A script that appends to its file, or resumes from it, must start afresh.
                plain.unlink()
        except OSError as error:
            raise UsageError(f"`results`: {error}. Check its permissions.") from None
        try:
            yield
        finally:
            changed = {file for file, _ in self._matches().items() ^ self._before.items()}
            for file in [f for f in changed if f == plain or self._any_report(f, copies.get(f))]:
                file.unlink(missing_ok=True)
                if file in copies:
                    janitor.clean((str(copies[file]), str(file)))

    def rows(self, code: int) -> list[ResultRow]:
        """Those of the files that the launch wrote. `code` is what it exited with."""
        written = [file for file, now in self._matches().items() if now != self._before.get(file)]
        if not written:
            stale = " What is there is stale: it is from before the launch." if self._before else ""
            lack = f"did not write `{self._pattern}`.{stale}"
            if code:
                raise BrokenLaunch(f"The runner exited with {code}, and {lack}")
            raise Mistake(
                f"The runner {lack} Correct `results`, which is relative to the configuration."
            )
        tables: list[list[ResultRow]] = []
        refusals: list[NoOutcome] = []
        for file in written:
            # A glob may also match a file of totals, or a copy such as `latest.json`.
            try:
                if self._read(file) not in tables:
                    tables.append(self._read(file))
            except NoOutcome as refusal:
                refusals.append(refusal)
        if not tables:
            raise refusals[0]
        return [row for rows in tables for row in rows]

    def _any_report(self, *files: Path | None) -> bool:
        for file in filter(None, files):
            with suppress(BrokenLaunch, OSError):
                if self._read(file):
                    return True
        return False

    def _matches(self) -> dict[Path, tuple[int, ...]]:
        found = glob.glob(self._pattern, root_dir=self._folder, recursive=True)  # noqa: PTH207
        files = sorted({self._folder / name for name in (self._pattern, *found)})
        return {file: _state_of(file.lstat()) for file in files if file.is_file()}


@contextmanager
def _alone_at(place: Path) -> Iterator[None]:
    """Holds off other threads, other suites and other commands that write to the same place."""
    name = digest(os.getuid(), os.path.realpath(place))
    path = Path(tempfile.gettempdir(), f"evalgate-results-{name}.lock")
    while True:
        with path.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # The last holder deleted it, and another launch may hold a new one.
            if not os.fstat(lock.fileno()).st_nlink:
                continue
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return
