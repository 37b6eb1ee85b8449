"""The user's own pytest, vitest or jest, with a plugin that selects tests and logs how each ends.

The plugins are in `environments/child/plugin`. They all log the same events, as JSON Lines.
"""

import json
import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalgate.config.runners import NodeTestSettings, PytestSettings
from evalgate.environments.environment import Environment
from evalgate.environments.workers import fault_behind
from evalgate.errors import UserCodeCrash
from evalgate.records.cases import Case
from evalgate.runners.rows import ResultRow, digest, from_properties, tells_of_an_outage
from evalgate.runners.sources import NodeTestFile
from evalgate.runners.tool import (
    BrokenLaunch,
    Invocation,
    Launched,
    Mistake,
    Reported,
    Tool,
    node_program,
)

_PLUGINS = Path(__file__).parents[1] / "environments/child/plugin"
# pytest's exit codes. vitest and jest have only the first two.
_RAN_TO_THE_END = (0, 1, 5)
_USAGE_ERROR = 4

_DEEPEVAL = {
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DEEPEVAL_UPDATE_WARNING_OPT_IN": "0",
    "ENABLE_DEEPEVAL_CACHE": "0",
    # It would turn a judge's outage into a failed assertion.
    "IGNORE_DEEPEVAL_ERRORS": "0",
}

_NODE_OPTIONS = {
    "vitest": [
        *("--watch=false", "--bail=0", "--no-cache", "--coverage.enabled=false", "--allowOnly"),
        *("--passWithNoTests", "--reporter=dot", f"--reporter={_PLUGINS}/vitest_reporter.mjs"),
    ],
    "jest": [
        *("--watchAll=false", "--bail=0", "--ci", "--coverage=false", "--forceExit"),
        *("--passWithNoTests", "--no-watchman", f"--testRunner={_PLUGINS}/jest_runner.cjs"),
        *("--reporters=default", f"--reporters={_PLUGINS}/jest_reporter.cjs"),
    ],
}
# jest needs this to load ES modules, and projects set it in the script that runs jest.
_ES_MODULES = "--experimental-vm-modules"

_Event = dict[str, Any]


class _Framework(Tool):
    # What to look at when it does not start.
    _suspects: str

    @abstractmethod
    def _invocation(self, scratch: Path, wanted: Sequence[Case] | None) -> Invocation: ...

    def _described(self, tests: Sequence[_Event]) -> list[_Event]:
        """The keys of a row for each test that the plugin collected."""
        return [*tests]

    def _outage_in(self, event: _Event, calls: Sequence[_Event] = ()) -> str | None:
        """`calls` are those that the plugin saw the test make to a model."""
        last = calls[-1].get("failed_calls", []) if calls else []
        fault = fault_behind(event["reason"], [*event.get("failed_calls", ()), *last])
        return None if isinstance(fault, UserCodeCrash) else str(fault)

    def collect(self, seconds: float) -> Launched:
        return self.launch([], seconds)

    def invocation(self, scratch: Path, wanted: Sequence[Case] | None) -> Invocation:
        if wanted is not None:
            (scratch / "wanted.json").write_text(json.dumps([case.id for case in wanted]))
        argv, variables = self._invocation(scratch, wanted)
        return Invocation(argv, variables | {"EVALGATE_LAUNCH": str(scratch)})

    def read(self, scratch: Path, wanted: Sequence[Case] | None, code: int) -> Reported:
        events = _events(scratch)
        if code == _USAGE_ERROR or not events["started"]:
            raise Mistake(f"{self.name} could not start. Check {self._suspects}.")
        gaps = self._gaps(events, wanted)
        if not events["finished"] or code not in _RAN_TO_THE_END:
            running = [each["id"] for each in events["phase"][-1:]]
            where = "".join(f", in or after `{name}`" for name in running)
            raise BrokenLaunch(f"{self.name} exited with {code} before it had finished{where}.")
        if stray := events["finished"][-1].get("stray"):
            raise BrokenLaunch(f"{self.name} met an error that belongs to no test: {stray}")
        tests = {test["id"]: test for each in events["collected"] for test in each["tests"]}
        if not (tests or gaps or wanted):
            raise Mistake(f"{self.name} found no test. Check `args`.")
        phases, calls = _by_test(events["phase"]), _by_test(events["model call"])
        described = self._described([*tests.values()])
        return Reported([self._row(t, phases[t["id"]], calls[t["id"]]) for t in described], gaps)

    def _gaps(
        self, events: dict[str, list[_Event]], wanted: Sequence[Case] | None
    ) -> dict[str, str]:
        gaps = {
            each["id"]: f"`{each['id']}` was skipped: {each['reason']}."
            for each in events["skipped file"]
        }
        for each in events["broken file"]:
            name = each["id"]
            why = gaps[name] = f"{self.name} could not collect `{name}`: {each['reason']}."
            # Other files do not matter to a launch for given cases.
            if not wanted:
                raise BrokenLaunch(why) if self._outage_in(each) else Mistake(why)
        return gaps

    def _row(self, test: _Event, phases: Sequence[_Event], calls: Sequence[_Event]) -> ResultRow:
        """The first failure decides, so that a rerun cannot hide it."""
        for outcome in ("crashed", "wrong"), ("passed",), ("skipped",):
            if phase := next((each for each in phases if each["outcome"] in outcome), None):
                said = dict.fromkeys(filter(None, (call.get("said") for call in calls)))
                seen = {
                    "latency": phase.get("seconds"),
                    "output": phase.get("said", "\n\n".join(said)),
                }
                recorded = from_properties(phase.get("properties", ()))
                return ResultRow(**seen | test | recorded | self._status(phase, calls))
        return ResultRow(**{"status": "error", "reason": "It was collected, but not run."} | test)

    def _status(self, phase: _Event, calls: Sequence[_Event]) -> dict[str, str]:
        reason, outcome = phase["reason"], phase["outcome"]
        if outcome in ("passed", "skipped"):
            return {"status": "pass" if outcome == "passed" else "skip", "reason": reason}
        if outage := self._outage_in(phase, calls):
            return {"status": "error", "reason": outage}
        return {"status": "fail", "exception" if outcome == "crashed" else "reason": reason}


class PytestTool(_Framework):
    name = "pytest"
    _suspects = "`python`, `args` and `conftest.py`"

    def __init__(
        self, settings: PytestSettings, environment: Environment, python: str | None
    ) -> None:
        self.folder = environment.folder
        interpreter = environment.python_with("pytest", python)
        self._argv = environment.program([interpreter, "-m", "pytest", *settings.args])
        variables = environment.variables()
        path = os.pathsep.join(filter(None, [variables.get("PYTHONPATH"), str(_PLUGINS)]))
        self._variables = variables | _DEEPEVAL | {"PYTHONPATH": path}

    def _invocation(self, scratch: Path, wanted: Sequence[Case] | None) -> Invocation:
        options = ["-p", "evalgate_pytest", "-o", f"cache_dir={scratch}/cache", "--maxfail=0"]
        if wanted is not None:
            options.append("--continue-on-collection-errors" if wanted else "--collect-only")
        cache = {"DEEPEVAL_CACHE_FOLDER": f"{scratch}/deepeval"}
        return Invocation([*self._argv, *options], self._variables | cache)


class NodeTestTool(_Framework):
    """vitest or jest."""

    _suspects = "`args` and its configuration"

    def __init__(self, settings: NodeTestSettings, environment: Environment) -> None:
        self.name, self.folder = settings.type, environment.folder
        program = node_program(self.name, environment)
        args = settings.args
        if self.name == "vitest" and args[:1] != ["run"]:
            args = ["run", *args]
        self._argv = [program, *args, *_NODE_OPTIONS[self.name]]
        self._variables = environment.variables() | {
            "EVALGATE_FOLDER": str(self.folder),
            "EVALGATE_PLUGINS": f"{_PLUGINS}/",
            "EVALGATE_PROGRAM": program,
            "NO_COLOR": "1",
        }
        with suppress(OSError):
            if self.name == "jest" and _ES_MODULES in (self.folder / "package.json").read_text():
                options = self._variables.get("NODE_OPTIONS", "")
                self._variables["NODE_OPTIONS"] = f"{options} {_ES_MODULES}"

    def _invocation(self, scratch: Path, wanted: Sequence[Case] | None) -> Invocation:
        return Invocation(self._argv, self._variables)

    def _described(self, tests: Sequence[_Event]) -> list[_Event]:
        files = {
            name: NodeTestFile((self.folder / name).read_text("utf-8-sig", "replace"))
            for name in {test["file"] for test in tests}
        }
        # Files run side by side, and so are logged in any order.
        in_order = sorted(tests, key=lambda test: test["file"])
        return [_node_test(test, files[test["file"]]) for test in in_order]

    def _outage_in(self, event: _Event, calls: Sequence[_Event] = ()) -> str | None:
        """JavaScript often throws a plain error, in which only the text tells of the status."""
        reason: str = event["reason"]
        # A test may throw an error of its own that quotes a wrong answer.
        unquoted = reason
        for said in filter(None, (call.get("said") for call in calls)):
            unquoted = unquoted.replace(said, "")
        has_only_text = event["outcome"] == "crashed" and not event["failed_calls"]
        by_text = reason if has_only_text and tells_of_an_outage(unquoted) else None
        return super()._outage_in(event, calls) or by_text


def _node_test(test: _Event, file: NodeTestFile) -> _Event:
    titles, row = test["titles"], test.get("row")
    code = file.test_at(test.get("line", 0), test.get("column", 0), titles)
    # The tests that a loop defines have one body, and show their values only in their titles.
    values = [code.block_values, code.title_values if row is None else row]
    asked, expected = row, None
    if isinstance(row, dict) and "expected" in row:
        rest = {key: part for key, part in row.items() if key != "expected"}
        asked, expected = next(iter(rest.values())) if len(rest) == 1 else rest, row["expected"]
    return {
        "id": test["id"],
        "source": digest(code.words, values),
        # So the former fingerprint is the one that the recipe for vitest gave.
        "parameters": {},
        "traits": [test["file"], *titles],
        "input": asked,
        "expected": expected,
        "file": test["file"],
        "line": test.get("line"),
        **({"status": "skip", "reason": ""} if test["skips"] else {}),
    }


def _events(scratch: Path) -> dict[str, list[_Event]]:
    """By kind. Each worker has a file, whose last line a crash may have cut off."""
    events = defaultdict(list)
    for file in sorted(scratch.glob("events-*")):
        for line in file.read_bytes().split(b"\n")[:-1]:
            event = json.loads(line)
            events[event["kind"]].append(event)
    return events


def _by_test(events: Sequence[_Event]) -> defaultdict[str, list[_Event]]:
    grouped = defaultdict(list)
    for event in events:
        grouped[event["id"]].append(event)
    return grouped
