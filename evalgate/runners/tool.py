"""What the other runners have in common: a program that is launched, and leaves rows behind."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalgate.deadlines import Deadline
from evalgate.environments import janitor
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import DIRECT, Route, Router
from evalgate.environments.processes import LoggedProcess, how_it_ended
from evalgate.errors import UsageError
from evalgate.prose import listed
from evalgate.redaction import excerpt
from evalgate.runners.rows import ResultRow


class BrokenLaunch(Exception):
    """Nothing that the launch reported can be believed."""


class Mistake(BrokenLaunch):
    """It will be the same next time, until the user corrects the suite."""


class Hung(BrokenLaunch):
    """The program ran out of time, so another launch is not worth waiting for."""


@dataclass
class ToolLaunch:
    """One trial of some cases: what the tool is asked for, and then what came of it."""

    # The input of each case to run, by its id. None asks for every case.
    asked: Mapping[str, Any] | None
    seconds: float
    router: Router = DIRECT
    # The way that its model calls took.
    route: Route = field(default_factory=lambda: Route({}))
    end_of_log: str = ""
    rows: dict[str, ResultRow] = field(default_factory=dict)
    # Why cases whose ids start with each key may exist though they have no row.
    gaps: dict[str, str] = field(default_factory=dict)
    # With a fault there is no row, and one gap covers every id.
    fault: BrokenLaunch | None = None

    def covers(self, case: str) -> bool:
        return self.asked is None or case in self.asked

    def gap_at(self, case: str) -> str | None:
        causes = (why for start, why in self.gaps.items() if case.startswith(start))
        return next((f"{excerpt(why, 1000)} {self.end_of_log}" for why in causes), None)


class Tool(ABC):
    """A program that runs its own cases. Creating one raises UsageError if it is missing."""

    # As a sentence starts with it.
    name: str
    folder: Path
    # Whether its results always say what its own judges used.
    reports_judges = False

    @abstractmethod
    def run(self, launch: ToolLaunch, scratch: Path) -> Sequence[ResultRow]:
        """Has `execute` run the program, and reads its rows. Raises BrokenLaunch.

        Whatever the program writes goes into `scratch`, so that the user's tree stays clean.
        """

    def test_files(self) -> set[str]:
        """The files of tests or assertions that no row names, relative to `folder`."""
        return set()

    def execute(self, launch: ToolLaunch, argv: list[str], variables: Mapping[str, str]) -> int:
        """Runs the program to its end, and returns its exit code."""
        with (
            launch.router.routed(variables, self.folder) as launch.route,
            LoggedProcess(argv, self.folder, launch.route.variables) as process,
            Deadline(launch.seconds, process.kill) as deadline,
        ):
            code = process.wait()
            launch.end_of_log = process.end_of_log()
        if deadline.expired:
            raise Hung(f"{self.name} did not finish within the suite's `timeout`.")
        if code < 0:
            raise BrokenLaunch(f"{self.name} {how_it_ended(code)}.")
        return code

    def launch(
        self, asked: Mapping[str, Any] | None, seconds: float, router: Router = DIRECT
    ) -> ToolLaunch:
        """Makes one trial of each case that is asked for. Safe to call from threads."""
        launch = ToolLaunch(asked, seconds, router)
        scratch = tempfile.mkdtemp(prefix="evalgate-launch-")
        janitor.watch(scratch)
        try:
            rows = self.run(launch, Path(scratch))
            self._require_usable(rows, launch)
            launch.rows = {row.id: row for row in rows}
        except BrokenLaunch as fault:
            launch.gaps, launch.fault = {"": str(fault)}, fault
        finally:
            janitor.clean(scratch)
        return launch

    def _require_usable(self, rows: Sequence[ResultRow], launch: ToolLaunch) -> None:
        if repeated := [name for name, n in Counter(row.id for row in rows).items() if n > 1]:
            raise Mistake(
                f"{self.name} reported {listed(repeated)} more than once. Give each case an id of "
                "its own, and run it once in a launch."
            )
        if launch.asked is None and all(row.status == "skip" for row in rows):
            reasons = [*(row.reason for row in rows), *launch.gaps.values()]
            if not reasons:
                raise Mistake(f"{self.name} found no case to run.")
            why = next(filter(None, reasons), "no reason")
            raise BrokenLaunch(f"{self.name} skipped every case: {why.rstrip('.')}.")


def node_program(name: str, environment: Environment) -> str:
    """The project's own copy comes before one on PATH. `npx` would download one."""
    # This makes a checkout ready, with its packages.
    variables = environment.variables()
    trees = (environment.folder, environment.home)
    folders = (folder for tree in trees for folder in (tree, *tree.parents))
    copies = (str(folder / "node_modules/.bin" / name) for folder in folders)
    for candidate in (*copies, name):
        if program := shutil.which(candidate, path=variables.get("PATH")):
            return program
    raise UsageError(
        f"{name} is neither in `node_modules` nor on PATH. Install it, as with "
        f"`npm install --save-dev {name}`."
    )
