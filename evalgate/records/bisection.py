"""The search for the commit, or the lines, that broke a case."""

from typing import Literal

from evalgate.records.record import FORMAT, Record
from evalgate.records.results import Cause
from evalgate.records.runs import Rate


class Tried(Record):
    commit: str
    subject: str
    # Fresh trials.
    counts: Rate | None = None
    # Why it could not run.
    skipped: str | None = None


class Culprit(Record):
    format: int = FORMAT
    result: Literal["found", "fails_at_good", "passes_at_bad", "ambiguous", "unconfirmed"]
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
