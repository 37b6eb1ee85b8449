"""Joining the results of `run --shard`, made on other machines."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from evalgate.errors import UnusableShardsError, UsageError
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.records.record import parse_stored
from evalgate.records.results import Result, SuiteResult
from evalgate.records.runs import MeasuredCase
from evalgate.repo.loaded_suite import LoadedSuite

_REMEDY = "Save each shard with `evalgate run --shard I/N --output FILE.json`."


class Shards:
    """Raises UnusableShardsError unless together they are one whole run of this very commit."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._results = {path: _read(path) for path in dict.fromkeys(paths)}

    def of(self, suite: LoadedSuite) -> list[SuiteResult]:
        parts = {}
        for path, result in self._results.items():
            for part in result.suites:
                folder = posixpath.join(result.project, posixpath.dirname(part.config or ""))
                if (posixpath.normpath(folder), part.name) == (suite.tree.prefix, suite.name):
                    _require_same_system(path, part, suite)
                    parts[path] = part
        if not parts:
            raise UnusableShardsError(f"no shard holds the suite `{suite.name}`")
        shapes = {(part.shard.count if part.shard else 1, part.trials) for part in parts.values()}
        if len(shapes) > 1:
            raise UnusableShardsError("the shards differ in their number of shards or of trials")
        count = shapes.pop()[0]
        indexes = [part.shard.index if part.shard else 1 for part in parts.values()]
        if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in indexes]:
            raise UnusableShardsError(f"shard {listed(missing)} of `{suite.name}` is missing")
        if len(indexes) > count:
            raise UnusableShardsError(f"a shard of `{suite.name}` was given twice")
        return list(parts.values())

    def screened(self, suite: LoadedSuite, cases: Sequence[Case]) -> list[MeasuredCase]:
        found = {case.id: case for part in self.of(suite) for case in part.cases if case.candidate}
        absent = [
            case.id
            for case in cases
            if case.id not in found or found[case.id].fingerprint != suite.fingerprints[case.id]
        ]
        if absent:
            raise UnusableShardsError(f"no shard ran {listed(absent)} as the dataset now has it")
        return [
            MeasuredCase(**{key: getattr(found[case.id], key) for key in MeasuredCase.model_fields})
            for case in cases
        ]


def _read(path: Path) -> Result:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UnusableShardsError(f"the shard `{path}` is missing ({error.strerror})") from None
    result = parse_stored(Result, data, str(path), _REMEDY)
    if result.command != "run":
        raise UsageError(f"{path} is the result of `{result.command}`, not of `run`. {_REMEDY}")
    return result


def _require_same_system(path: Path, part: SuiteResult, suite: LoadedSuite) -> None:
    commit = suite.tree.commit
    if part.commit != commit:
        raise UnusableShardsError(
            f"the shard `{path}` is from commit `{part.commit[:7]}`, not `{commit[:7]}`"
        )
    theirs = part.target_fingerprint, part.tree_fingerprint
    if theirs != (suite.target_fingerprint, suite.tree_fingerprint):
        raise UnusableShardsError(
            f"the shard `{path}` ran with other uncommitted changes than these"
        )
