"""What a command was asked to do beyond the configuration, and the cases that this chooses."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from evalgate.calls.admission import Budget
from evalgate.config.suites import FailOn, Gate, Policy
from evalgate.config.validation import nearest
from evalgate.errors import UsageError
from evalgate.records.cases import Case
from evalgate.records.runs import MeasuredCase, Shard

C = TypeVar("C", Case, MeasuredCase)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    suites: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    limit: int | None = None
    shard: Shard | None = None
    trials: int | None = None
    concurrency: int | None = None
    max_calls: int | None = None
    max_cost: float | None = None
    resume: bool = False
    # No stored answer stands in for a call.
    fresh: bool = False
    # Only the cases that the baseline has no current record of.
    unrecorded: bool = False
    # No trial will be made, so none may be spent on listing a runner's cases.
    no_calls: bool = False
    # What is left of `max_calls` and `max_cost`. Every suite and every copy of these shares it.
    budget: Budget = field(default_factory=Budget, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.budget.limit(self.max_calls, self.max_cost)

    @property
    def filtered(self) -> bool:
        return bool(self.cases or self.tags or self.limit or self.shard)

    def flags(self) -> tuple[str, ...]:
        """Gives the flags that bear on the result, as they would be typed."""
        typed = []
        for flag, values in self._given().items():
            for value in values if isinstance(values, tuple) else [values]:
                if value is True:
                    typed.append(flag)
                elif value is not None and value is not False:
                    typed.append(f"{flag} {shlex.quote(str(value))}")
        return tuple(typed)

    def _given(self) -> dict[str, object]:
        return {
            "--suite": self.suites,
            "--case": self.cases,
            "--tag": self.tags,
            "--limit": self.limit,
            "--shard": self.shard and f"{self.shard.index}/{self.shard.count}",
            "--new": self.unrecorded,
            "--trials": self.trials,
            "--max-calls": self.max_calls,
            "--max-cost": self.max_cost,
            "--fresh": self.fresh,
        }


@dataclass(frozen=True, kw_only=True)
class CheckOptions(RunOptions):
    base: str | None = None
    quick: bool = False
    policy: Policy | None = None
    fail_on: tuple[FailOn, ...] | None = None
    min_pass_rate: float | None = None
    report_only: bool = False
    # Search for the lines that broke each regressed case.
    explain: bool = False
    watch: bool = True
    # False in the hook, which never runs the base's `setup` only to record it.
    may_set_up: bool = True
    # Results of `run --shard` that stand in for screening.
    shards: tuple[Path, ...] = ()

    def over(self, gate: Gate) -> Gate:
        """Lays the flags that were given over a configuration's `[gate]`."""
        given = {key: getattr(self, key, None) for key in Gate.model_fields}
        return gate.model_copy(update={key: given[key] for key in given if given[key] is not None})

    def _given(self) -> dict[str, object]:
        return super()._given() | {
            "--quick": self.quick,
            "--policy": self.policy,
            "--fail-on": None if self.fail_on is None else ",".join(self.fail_on),
            "--min-pass-rate": self.min_pass_rate,
            "--report-only": self.report_only,
            "--no-watch": not self.watch,
        }


def select(suites: Sequence[Sequence[C]], options: RunOptions) -> list[list[C]]:
    """Gives each suite's chosen cases. A filter need only match in one of the suites."""
    ids = matching_ids(options.cases, {case.id for cases in suites for case in cases})
    known_tags = {tag for cases in suites for case in cases for tag in case.tags}
    for tag in options.tags:
        if tag not in known_tags:
            hint = nearest(tag, known_tags) if known_tags else "No case has any tag."
            raise UsageError(f"`--tag {tag}` matches no case. {hint}")

    def wanted(case: C) -> bool:
        tagged = not options.tags or any(tag in case.tags for tag in options.tags)
        return tagged and (not options.cases or case.id in ids)

    chosen = [[case for case in cases if wanted(case)][: options.limit] for cases in suites]
    if options.cases and options.tags and not any(chosen):
        raise UsageError("No case matches both `--case` and `--tag`. Leave one of them out.")
    return chosen


def matching_ids(patterns: Sequence[str], ids: set[str]) -> set[str]:
    """An id is not also read as a glob, so that one which holds `[` or `*` names itself alone."""
    matched: set[str] = set()
    for pattern in patterns:
        found = {pattern} if pattern in ids else {one for one in ids if fnmatchcase(one, pattern)}
        if not found:
            hint = nearest(pattern, sorted(ids)[:2000])
            raise UsageError(
                f"`{pattern}` matches no case. "
                + (hint if len(hint) < 200 else "`evalgate cases FILE` lists the ids.")
            )
        matched |= found
    return matched
