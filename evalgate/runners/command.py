"""Any program that runs its cases once and writes their results to a file."""

import fcntl
import glob
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path

from evalgate.config.runners import CommandRunnerSettings
from evalgate.environments import janitor
from evalgate.environments.environment import Environment
from evalgate.errors import UsageError
from evalgate.files import existing
from evalgate.records.cases import Case
from evalgate.runners.results import NoOutcome, read_report, read_results
from evalgate.runners.rows import ResultRow, digest
from evalgate.runners.tool import BrokenLaunch, Invocation, Mistake, Reported, Tool

_SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".sh", ".rb", ".go")
_OWN_PYTHON = ".venv/bin/python"


class CommandTool(Tool):
    name = "The runner"

    def __init__(self, settings: CommandRunnerSettings, environment: Environment) -> None:
        self.folder = environment.folder
        self._settings = settings
        program, *args = settings.argv
        # As with pytest, the project's own environment need not be activated.
        if program in ("python", "python3") and (environment.home / _OWN_PYTHON).exists():
            program = _OWN_PYTHON
        self._argv = environment.program([program, *args])
        self._variables = environment.variables()
        self._variables.pop("EVALGATE_CASES", None)
        self._report = _Report(environment, settings.results) if settings.results else None

    def test_files(self) -> set[str]:
        words = self._settings.files()
        modules = [word.replace(".", "/") + ".py" for word in words]
        scripts = [word for word in words + modules if word.endswith(_SCRIPT_ENDINGS)]
        return {*map(os.path.normpath, existing(self.folder, scripts))}

    def around_launch(self, scratch: Path) -> AbstractContextManager[None]:
        return self._report.borrowed(scratch) if self._report else nullcontext()

    def invocation(self, scratch: Path, wanted: Sequence[Case] | None) -> Invocation:
        results, cases = scratch / "results", scratch / "cases.json"
        variables = self._variables | {"EVALGATE_RESULTS": str(results)}
        if wanted is not None:
            cases.write_text(json.dumps([case.id for case in wanted]))
            variables["EVALGATE_CASES"] = str(cases)
        argv = [word.replace("{{results}}", str(results)) for word in self._argv]
        return Invocation(argv, variables)

    def read(self, scratch: Path, wanted: Sequence[Case] | None, code: int) -> Reported:
        results = scratch / "results"
        if self._report:
            rows = self._rows_of(self._report, code)
        elif results.is_file():
            is_own_shape = self._settings.fields or self._settings.threshold is not None
            rows = (
                read_report(results, "EVALGATE_RESULTS", self._settings)
                if is_own_shape
                else read_results(results.read_bytes())
            )
        elif code or wanted is not None:
            rows = []
        else:
            raise Mistake(
                "The runner wrote no results. Name the file that it writes as the runner's "
                "`results`, or have it write to the path in `EVALGATE_RESULTS`."
            )
        if not code:
            return Reported(rows)
        # Test runners exit with an error when a case fails, so that alone is not a crash.
        if all(row.status in ("pass", "skip") for row in rows):
            wrote = "though no case failed" if rows else "and wrote no results"
            raise BrokenLaunch(f"The runner exited with {code}, {wrote}.")
        why = (
            f"The runner exited with {code} and did not report this case. If it was removed on "
            "purpose, sign that off with `evalgate accept`."
        )
        return Reported(rows, {"": why})

    def _rows_of(self, report: "_Report", code: int) -> list[ResultRow]:
        if not (written := report.written()):
            stale = " What is there is stale: it is from before the launch." * report.had_files
            if code:
                raise BrokenLaunch(
                    f"The runner exited with {code}, and did not write `{report.pattern}`.{stale}"
                )
            raise Mistake(
                f"The runner did not write `{report.pattern}`.{stale} Correct `results`, which is "
                "relative to the configuration."
            )
        tables: list[list[ResultRow]] = []
        refusals: list[NoOutcome] = []
        for file in written:
            try:
                rows = read_report(file, os.path.relpath(file, self.folder), self._settings)
            except NoOutcome as refusal:
                # A glob may also match a file of totals.
                refusals.append(refusal)
                continue
            # It may match a copy too, such as `latest.json`.
            if rows not in tables:
                tables.append(rows)
        if not tables:
            raise refusals[0]
        return [row for rows in tables for row in rows]


class _Report:
    """The place in the user's tree to which a script writes its results."""

    def __init__(self, environment: Environment, pattern: str) -> None:
        self.pattern = pattern
        self._folder, self._home = environment.folder, environment.home
        # The size and times of each file that was there when the launch began.
        self._before: dict[Path, tuple[int, ...]] = {}
        self.had_files = False

    @contextmanager
    def borrowed(self, scratch: Path) -> Iterator[None]:
        """Gives one launch the place to itself, and then leaves the user's files as they were."""
        with self._alone(), ExitStack() as afterwards:
            theirs = self._matches()
            self.had_files = bool(theirs)
            try:
                # A script may count on a folder that git ignores, and so a checkout lacks.
                for parent in reversed(Path(self.pattern).parents):
                    if (self._home / parent).is_dir():
                        (self._folder / parent).mkdir(exist_ok=True)
                for number, file in enumerate(theirs):
                    copy = shutil.copy2(file, scratch / f"kept-{number}", follow_symlinks=False)
                    janitor.watch((str(copy), str(file)))
                    afterwards.callback(janitor.clean, (str(copy), str(file)))
                # A script that appends to its file, or resumes from it, must start afresh. A glob
                # may match files that the script needs, so those stay.
                if (plain := self._folder / self.pattern) in theirs:
                    plain.unlink()
            except OSError as error:
                raise UsageError(f"`results`: {error}. Check its permissions.") from None
            self._before = {file: _state(file) for file in self._matches()}
            try:
                yield
            finally:
                for file in self.written():
                    file.unlink()

    def written(self) -> list[Path]:
        return [file for file in self._matches() if _state(file) != self._before.get(file)]

    def _matches(self) -> list[Path]:
        found = glob.glob(self.pattern, root_dir=self._folder, recursive=True)  # noqa: PTH207
        files = {self._folder / name for name in (self.pattern, *found)}
        return sorted(file for file in files if file.is_file())

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Holds off other threads, other suites and other commands that write to the same place."""
        place = digest(os.getuid(), os.path.realpath(self._folder / self.pattern))
        path = Path(tempfile.gettempdir(), f"evalgate-results-{place}.lock")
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


def _state(file: Path) -> tuple[int, ...]:
    status = file.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
