"""What a command was asked to do, beyond what the configuration says."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from evalgate.config.suites import FailOn, Gate, Policy
from evalgate.records.runs import Shard
from evalgate.traffic.admission import Budget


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
        """Those that bear on the result, as they would be typed."""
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
