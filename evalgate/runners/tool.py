"""What the other runners have in common: a program that is launched, and leaves rows behind."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from evalgate.environments import janitor
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import DIRECT, Route, Router
from evalgate.environments.processes import LoggedProcess, how_it_ended
from evalgate.errors import UsageError
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.redaction import excerpt
from evalgate.runners.rows import ResultRow


class BrokenLaunch(Exception):
    """Nothing that the launch reported can be believed."""


class Mistake(BrokenLaunch):
    """It will be the same next time, until the user corrects the suite."""


class Invocation(NamedTuple):
    argv: list[str]
    variables: dict[str, str]


class Reported(NamedTuple):
    rows: Sequence[ResultRow]
    # Why cases whose ids start with each key may exist though they have no row.
    gaps: Mapping[str, str] = {}


@dataclass(frozen=True)
class Launched:
    # The ids asked for; None for all.
    asked: frozenset[str] | None
    end_of_log: str
    rows: Mapping[str, ResultRow] = field(default_factory=dict)
    gaps: Mapping[str, str] = field(default_factory=dict)
    # With a fault there is no row, and one gap covers every id.
    fault: Literal["broken", "mistake", "hung"] | None = None
    # The way that its model calls took.
    route: Route = field(default_factory=lambda: Route({}))

    @property
    def measured(self) -> bool:
        return any(row.measured for row in self.rows.values())

    def gap_at(self, case: str) -> str | None:
        causes = (why for start, why in self.gaps.items() if case.startswith(start))
        return next((f"{excerpt(why, 1000)} {self.end_of_log}" for why in causes), None)


class Tool(ABC):
    """Creating one raises UsageError if its program is missing."""

    # As a sentence starts with it.
    name: str
    folder: Path
    # Whether its results always say what its own judges used.
    reports_judges = False

    @abstractmethod
    def invocation(self, scratch: Path, wanted: Sequence[Case] | None) -> Invocation:
        """Whatever the program writes goes into `scratch`, so that the user's tree stays clean."""

    @abstractmethod
    def read(self, scratch: Path, wanted: Sequence[Case] | None, code: int) -> Reported:
        """Raises BrokenLaunch."""

    def collect(self, seconds: float) -> Launched | None:
        """A row for each case, with none of them run. None if the program cannot do that."""
        return None

    def test_files(self) -> set[str]:
        """The files of tests or assertions that no row names, relative to `folder`."""
        return set()

    def around_launch(self, scratch: Path) -> AbstractContextManager[None]:
        """Lasts from before the program starts until its results have been read."""
        return nullcontext()

    def launch(
        self, wanted: Sequence[Case] | None, seconds: float, router: Router = DIRECT
    ) -> Launched:
        """One trial of each of the `wanted` cases, or of all. Safe to call from threads."""
        asked = None if wanted is None else frozenset(case.id for case in wanted)
        with _scratch_folder() as scratch, self.around_launch(scratch):
            argv, variables = self.invocation(scratch, wanted)
            with (
                router.routed(variables, self.folder) as route,
                LoggedProcess(argv, self.folder, route.variables) as process,
            ):
                code = process.wait(seconds)
                log = process.end_of_log()
            launched = partial(Launched, asked, log, route=route)
            if code is None:
                why = f"{self.name} did not finish within the suite's `timeout`."
                return launched(gaps={"": why}, fault="hung")
            try:
                reported = self._checked(scratch, wanted, code)
            except Mistake as mistake:
                return launched(gaps={"": str(mistake)}, fault="mistake")
            except BrokenLaunch as broken:
                return launched(gaps={"": str(broken)}, fault="broken")
        return launched({row.id: row for row in reported.rows}, reported.gaps)

    def _checked(self, scratch: Path, wanted: Sequence[Case] | None, code: int) -> Reported:
        if code < 0:
            raise BrokenLaunch(f"{self.name} {how_it_ended(code)}.")
        rows, gaps = self.read(scratch, wanted, code)
        if repeated := [name for name, n in Counter(row.id for row in rows).items() if n > 1]:
            raise Mistake(
                f"{self.name} reported {listed(repeated)} more than once. Give each case an id of "
                "its own, and run it once in a launch."
            )
        if wanted is None and not rows and not gaps:
            raise Mistake(f"{self.name} found no case to run.")
        if wanted is None and all(row.status == "skip" for row in rows):
            why = next(filter(None, [*(row.reason for row in rows), *gaps.values()]), "no reason")
            raise BrokenLaunch(f"{self.name} skipped every case: {why.rstrip('.')}.")
        return Reported(rows, gaps)


def node_program(name: str, environment: Environment) -> str:
    """The project's own copy comes before one on PATH. `npx` would download one."""
    # This makes a checkout ready, with its packages.
    variables = environment.variables()
    trees = (environment.folder, environment.home)
    folders = (folder for tree in trees for folder in (tree, *tree.parents))
    copies = (folder / "node_modules/.bin" / name for folder in folders)
    found = next(filter(shutil.which, map(str, copies)), None)
    if program := found or shutil.which(name, path=variables.get("PATH")):
        return program
    raise UsageError(
        f"{name} is neither in `node_modules` nor on PATH. Install it, as with "
        f"`npm install --save-dev {name}`."
    )


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix="evalgate-launch-")
    janitor.watch(folder)
    try:
        yield Path(folder)
    finally:
        janitor.clean(folder)
