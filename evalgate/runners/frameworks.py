"""The user's own pytest, vitest or jest, with a plugin that selects tests and logs how each ends.

The plugins are in `environments/child/plugin`. They all log the same events, as JSON Lines.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from evalgate.config.runners import NodeTestSettings, PytestSettings
from evalgate.config.suites import Suite
from evalgate.environments.environment import Environment
from evalgate.environments.workers import fault_behind
from evalgate.errors import UserCodeCrash
from evalgate.records.record import digest
from evalgate.runners.rows import ResultRow, from_properties, tells_of_an_outage
from evalgate.runners.sources import NodeTestFile
from evalgate.runners.tool import BrokenLaunch, Mistake, Tool, ToolLaunch, node_program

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
_NOT_RUN: _Event = {"status": "error", "reason": "It was collected, but not run."}


class _Framework(Tool):
    """Asked for no case at all, it lists its tests and runs none."""

    # What to look at when it does not start.
    _suspects: str

    def _rows(
        self, launch: ToolLaunch, scratch: Path, argv: list[str], variables: dict[str, str]
    ) -> list[ResultRow]:
        if launch.asked is not None:
            (scratch / "wanted.json").write_text(json.dumps([*launch.asked]))
        code = self.execute(launch, argv, variables | {"EVALGATE_LAUNCH": str(scratch)})
        # Each worker has a file, whose last line a crash may have cut off.
        logs = (file.read_bytes().split(b"\n")[:-1] for file in sorted(scratch.glob("events-*")))
        events = _grouped((json.loads(line) for log in logs for line in log), "kind")
        if code == _USAGE_ERROR or not events["started"]:
            raise Mistake(f"{self.name} could not start. Check {self._suspects}.")
        for each in events["skipped file"]:
            launch.gaps[each["id"]] = f"`{each['id']}` was skipped: {each['reason']}."
        for each in events["broken file"]:
            why = f"{self.name} could not collect `{each['id']}`: {each['reason']}."
            # Other files do not matter to a launch for given cases.
            if not launch.asked:
                raise BrokenLaunch(why) if self._outage_in(each, ()) else Mistake(why)
            launch.gaps[each["id"]] = why
        if not events["finished"] or code not in _RAN_TO_THE_END:
            begun = events["running"] or events["phase"]
            where = f", in or after `{begun[-1]['id']}`" if begun else ""
            raise BrokenLaunch(f"{self.name} exited with {code} before it had finished{where}.")
        if stray := events["finished"][-1].get("stray"):
            raise BrokenLaunch(f"{self.name} met an error that belongs to no test: {stray}")
        tests = {test["id"]: test for each in events["collected"] for test in each["tests"]}
        if not (tests or launch.gaps or launch.asked):
            raise Mistake(f"{self.name} found no test. Check `args`.")
        phases, calls = _grouped(events["phase"], "id"), _grouped(events["model call"], "id")
        described = self._described([*tests.values()])
        return [self._row(test, phases[test["id"]], calls[test["id"]]) for test in described]

    def _described(self, tests: list[_Event]) -> list[_Event]:
        """The keys of a row for each test that the plugin collected."""
        return tests

    def _outage_in(self, event: _Event, calls: Sequence[_Event]) -> str | None:
        """`calls` are those that the plugin saw the test make to a model."""
        last = calls[-1].get("failed_calls", []) if calls else []
        fault = fault_behind(event["reason"], [*event.get("failed_calls", ()), *last])
        return None if isinstance(fault, UserCodeCrash) else str(fault)

    def _row(self, test: _Event, phases: Sequence[_Event], calls: Sequence[_Event]) -> ResultRow:
        if not phases:
            return ResultRow(**_NOT_RUN | test)
        # The first failure decides, so that a rerun cannot hide it.
        phase = min(phases, key=lambda each: ("fail", "pass", "skip").index(each["status"]))
        said = dict.fromkeys(filter(None, (call.get("said") for call in calls)))
        seen = {"latency": phase.get("seconds"), "output": phase.get("said", "\n\n".join(said))}
        ending = {key: phase.get(key) for key in ("status", "reason")}
        if phase["status"] == "fail" and (outage := self._outage_in(phase, calls)):
            ending = {"status": "error", "reason": outage}
        elif phase.get("crashed"):
            ending["exception"] = phase["reason"]
        return ResultRow(**seen | test | from_properties(phase.get("properties", ())) | ending)


class PytestTool(_Framework):
    name = "pytest"
    _suspects = "`python`, `args` and `conftest.py`"

    def __init__(self, suite: Suite, environment: Environment) -> None:
        settings = cast("PytestSettings", suite.target)
        self.folder = environment.folder
        interpreter = environment.python_with("pytest", suite.python)
        self._argv = environment.program([interpreter, "-m", "pytest", *settings.args])
        variables = environment.variables()
        path = os.pathsep.join(filter(None, [variables.get("PYTHONPATH"), str(_PLUGINS)]))
        self._variables = variables | _DEEPEVAL | {"PYTHONPATH": path}

    def run(self, launch: ToolLaunch, scratch: Path) -> list[ResultRow]:
        options = ["-p", "evalgate_pytest", "-o", f"cache_dir={scratch}/cache", "--maxfail=0"]
        if launch.asked is not None:
            options.append("--continue-on-collection-errors" if launch.asked else "--collect-only")
        cache = {"DEEPEVAL_CACHE_FOLDER": f"{scratch}/deepeval"}
        return self._rows(launch, scratch, [*self._argv, *options], self._variables | cache)


class NodeTestTool(_Framework):
    """vitest or jest."""

    _suspects = "`args` and its configuration"

    def __init__(self, suite: Suite, environment: Environment) -> None:
        settings = cast("NodeTestSettings", suite.target)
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

    def run(self, launch: ToolLaunch, scratch: Path) -> list[ResultRow]:
        return self._rows(launch, scratch, self._argv, self._variables)

    def _described(self, tests: list[_Event]) -> list[_Event]:
        files = {
            name: NodeTestFile((self.folder / name).read_text("utf-8-sig", "replace"))
            for name in {test["file"] for test in tests}
        }
        # Files run side by side, and so are logged in any order.
        in_order = sorted(tests, key=lambda test: test["file"])
        return [_node_test(test, files[test["file"]]) for test in in_order]

    def _outage_in(self, event: _Event, calls: Sequence[_Event]) -> str | None:
        """JavaScript often throws a plain error, in which only the text tells of the status."""
        reason: str = event["reason"]
        # A test may throw an error of its own that quotes a wrong answer.
        unquoted = reason
        for said in filter(None, (call.get("said") for call in calls)):
            unquoted = unquoted.replace(said, "")
        has_only_text = event.get("crashed") and not event["failed_calls"]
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


def _grouped(events: Iterable[_Event], key: str) -> defaultdict[str, list[_Event]]:
    grouped = defaultdict(list)
    for event in events:
        grouped[event[key]].append(event)
    return grouped
