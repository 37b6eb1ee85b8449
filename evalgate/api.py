"""The Python API: what `evalgate run` and `evalgate check` do, for use from pytest."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from evalgate.commands import check as checking
from evalgate.commands import run as running
from evalgate.config.loading import Project, load_project
from evalgate.config.suites import Policy
from evalgate.errors import UsageError
from evalgate.progress import Progress
from evalgate.records.results import Result
from evalgate.repo.options import CheckOptions, RunOptions
from evalgate.repo.scope import Scope
from evalgate.reports.formats import render

_Config = Project | str | PathLike[str]


def load_config(path: str | PathLike[str] | None = None) -> Project:
    """`path` is a configuration file or a folder; by default, the nearest one above."""
    return load_project(None if path is None else Path(path))


def run(
    config: _Config | Sequence[_Config] | None = None,
    *,
    suites: Sequence[str] = (),
    cases: Sequence[str] = (),
    tags: Sequence[str] = (),
    trials: int | None = None,
    fresh: bool = False,
) -> Result:
    """Run N trials a case and store them under the commit, with no gate."""
    options = RunOptions(fresh=fresh, **_chosen(trials, suites=suites, cases=cases, tags=tags))
    return running.run(_scope(config), options, Progress())


def check(
    config: _Config | Sequence[_Config] | None = None,
    *,
    base: str | None = None,
    suites: Sequence[str] = (),
    cases: Sequence[str] = (),
    tags: Sequence[str] = (),
    trials: int | None = None,
    quick: bool = False,
    policy: Policy | None = None,
    fresh: bool = False,
    explain: bool = False,
) -> Result:
    """Run and compare with the base's baseline. A regression is a result, not an exception."""
    if policy not in (None, "confirm", "strict"):
        raise UsageError(f"`policy` is {policy!r}. Use 'confirm' or 'strict'.")
    chosen = _chosen(trials, suites=suites, cases=cases, tags=tags)
    options = CheckOptions(
        base=base, quick=quick, policy=policy, fresh=fresh, explain=explain, **chosen
    )
    return checking.check(_scope(config), options, Progress())


def report(result: Result, format: Literal["text", "markdown", "json", "junit"] = "text") -> str:
    return render(result, format)


def _scope(config: _Config | Sequence[_Config] | None) -> Scope:
    given = [config] if isinstance(config, Project | str | PathLike) else config or ()
    return Scope.open([each if isinstance(each, Project) else Path(each) for each in given])


def _chosen(trials: int | None, **filters: Sequence[str]) -> dict[str, Any]:
    """Checks the options that `run` and `check` share. A lone name stands for a list of one."""
    if trials is not None and trials < 1:
        raise UsageError(f"`trials` is {trials}, which would measure nothing. Use 1 or more.")
    lists = {
        key: (names,) if isinstance(names, str) else (*names,) for key, names in filters.items()
    }
    return {"trials": trials, **lists}
