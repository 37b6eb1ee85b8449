"""The user's own pytest, with a plugin that selects tests and says how each one ended."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalgate.config.runners import PytestSettings
from evalgate.environments.environment import Environment
from evalgate.errors import UserCodeCrash
from evalgate.records.cases import Case
from evalgate.runners.rows import Row, from_properties
from evalgate.runners.tool import BrokenLaunch, Invocation, Launched, Mistake, Reported, Tool
from evalgate.system.workers import fault_behind

_PLUGIN = Path(__file__).parents[1] / "system/child/plugin/evalgate_pytest.py"
# pytest's exit codes.
_RAN_TO_THE_END = (0, 1, 5)
_USAGE_ERROR = 4

_DEEPEVAL = {
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DEEPEVAL_UPDATE_WARNING_OPT_IN": "0",
    "ENABLE_DEEPEVAL_CACHE": "0",
    # It would turn a judge's outage into a failed assertion.
    "IGNORE_DEEPEVAL_ERRORS": "0",
}

Event = dict[str, Any]


class PytestTool(Tool):
    name = "pytest"

    def __init__(
        self, settings: PytestSettings, environment: Environment, python: str | None
    ) -> None:
        self.folder = environment.folder
        interpreter = environment.python_with("pytest", python)
        self._argv = environment.program([interpreter, "-m", "pytest", *settings.args])
        variables = environment.variables()
        path = os.pathsep.join(filter(None, [variables.get("PYTHONPATH"), str(_PLUGIN.parent)]))
        self._variables = variables | _DEEPEVAL | {"PYTHONPATH": path}

    def collect(self, seconds: float) -> Launched:
        return self.launch([], seconds)

    def invocation(self, scratch: Path, wanted: Sequence[Case] | None) -> Invocation:
        options = ["-p", _PLUGIN.stem, "-o", f"cache_dir={scratch}/cache", "--maxfail=0"]
        if wanted is not None:
            (scratch / "wanted.json").write_text(json.dumps([case.id for case in wanted]))
            options.append("--continue-on-collection-errors" if wanted else "--collect-only")
        places = {"EVALGATE_LAUNCH": str(scratch), "DEEPEVAL_CACHE_FOLDER": f"{scratch}/deepeval"}
        return Invocation([*self._argv, *options], self._variables | places)

    def read(self, scratch: Path, wanted: Sequence[Case] | None, code: int) -> Reported:
        events = _events(scratch)
        if code == _USAGE_ERROR or not events["started"]:
            raise Mistake("pytest could not start. Check `python`, `args` and `conftest.py`.")
        gaps = {
            each["id"]: f"`{each['id']}` was skipped: {each['reason']}."
            for each in events["skipped file"]
        }
        for each in events["broken file"]:
            why = gaps[each["id"]] = f"pytest could not collect `{each['id']}`: {each['reason']}."
            # Other files do not matter to a launch for given cases.
            if not wanted:
                raise BrokenLaunch(why) if _outage_in(each) else Mistake(why)
        if not events["finished"] or code not in _RAN_TO_THE_END:
            running = [each["id"] for each in events["phase"][-1:]]
            where = "".join(f", in or after `{name}`" for name in running)
            raise BrokenLaunch(f"pytest exited with {code} before it had finished{where}.")
        tests = {test["id"]: test for each in events["collected"] for test in each["tests"]}
        if not (tests or gaps or wanted):
            raise Mistake("pytest found no test. Check `args`.")
        phases = defaultdict(list)
        for phase in events["phase"]:
            phases[phase["id"]].append(phase)
        return Reported([_row(test, phases[name]) for name, test in tests.items()], gaps)


def _events(scratch: Path) -> dict[str, list[Event]]:
    """By kind. Each of xdist's workers has a file, whose last line a crash may have cut off."""
    events = defaultdict(list)
    for file in sorted(scratch.glob("events-*")):
        for line in file.read_text().split("\n")[:-1]:
            event = json.loads(line)
            events[event["kind"]].append(event)
    return events


def _row(test: Event, phases: Sequence[Event]) -> Row:
    """The first failure decides, so that a rerun cannot hide it."""
    for outcome in ("crashed", "wrong"), ("passed",), ("skipped",):
        if phase := next((each for each in phases if each["outcome"] in outcome), None):
            keys = from_properties(phase.get("properties", ()))
            return Row(**{"latency": phase.get("seconds")} | test | keys | _status(phase))
    return Row(**{"status": "error", "reason": "It was collected, but not run."} | test)


def _status(phase: Event) -> dict[str, str]:
    reason = phase["reason"]
    if phase["outcome"] in ("passed", "skipped"):
        return {"status": "pass" if phase["outcome"] == "passed" else "skip", "reason": reason}
    if outage := _outage_in(phase):
        return {"status": "error", "reason": outage}
    return {"status": "fail", "exception" if phase["outcome"] == "crashed" else "reason": reason}


def _outage_in(event: Event) -> str | None:
    fault = fault_behind(event["reason"], event.get("failed_calls", ()))
    return None if isinstance(fault, UserCodeCrash) else str(fault)
