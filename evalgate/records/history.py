"""Stored runs along a branch's history, and the search for the commit that broke a case."""

from typing import Literal

from evalgate.records.record import FORMAT, Record
from evalgate.records.results import Cause
from evalgate.records.runs import Rate

State = Literal["passing", "flaky", "failing"]
# What one point of a history is.
Step = Literal["commit", "run"]
SearchOutcome = Literal["found", "fails_at_good", "passes_at_bad", "ambiguous", "unconfirmed"]


class Point(Record):
    """One commit, or one run of it. Without a stored run, it has no figures."""

    commit: str
    subject: str
    # In a history by run, its id. The date is then the run's.
    run: str | None = None
    date: str
    pass_rate: float | None = None
    counts: Rate | None = None
    # Dollars and seconds a trial.
    cost: float | None = None
    latency: float | None = None
    # The mean a trial of each named score, and of tokens.
    metrics: dict[str, float] = {}
    synced: bool = False


class StateChange(Record):
    case: str
    # The first commit measured in the new state, and the last one measured before it.
    commit: str
    after_commit: str
    # Likewise, in a history by run.
    run: str | None = None
    after_run: str | None = None
    before: State
    after: State
    counts: Rate


class FlakyCase(Record):
    id: str
    counts: Rate
    # Further trials that would show which side of the stable line it is on; None if too many.
    trials_to_settle: int | None


class SuiteHistory(Record):
    name: str
    # Set when the history is of one case.
    case: str | None = None
    # Set when it is only of the cases with one of these tags.
    tags: tuple[str, ...] = ()
    by: Step = "commit"
    # Oldest first.
    points: tuple[Point, ...]
    changes: tuple[StateChange, ...] = ()
    flakiest: tuple[FlakyCase, ...] = ()


class History(Record):
    format: int = FORMAT
    suites: tuple[SuiteHistory, ...]


class Tried(Record):
    commit: str
    subject: str
    # Fresh trials.
    counts: Rate | None = None
    # Why it could not run.
    skipped: str | None = None


class Culprit(Record):
    format: int = FORMAT
    result: SearchOutcome
    reason: str
    suite: str
    case: str
    first_bad: str | None = None
    # Where skipped commits hide the answer: one of these is the first bad.
    candidates: tuple[str, ...] = ()
    # Oldest first.
    tried: tuple[Tried, ...] = ()
    # From `--hunks`, and empty where it could not tell.
    cause: tuple[Cause, ...] | None = None
    calls: int
