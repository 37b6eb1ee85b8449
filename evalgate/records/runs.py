"""A stored run: what was run, and each case's trials summed up."""

from collections.abc import Iterable
from typing import Any, Self

from pydantic import NonNegativeInt, model_validator

from evalgate.records.chats import Message
from evalgate.records.metrics import Figure
from evalgate.records.record import FORMAT, Record
from evalgate.records.trials import Usage


class Reuse(Record):
    answers: int = 0
    # Requests of screening and retries for which no answer was stored.
    missed: int = 0
    # The age of the oldest answer, in seconds.
    oldest: float = 0
    # What those calls would have used.
    saved: Usage | None = None
    # Why the run stopped reusing, and made calls after all.
    stopped: str | None = None
    # Nearly every request differs from the last run's, though nothing had been changed.
    requests_vary: bool = False


class Rate(Record):
    passes: NonNegativeInt = 0
    trials: NonNegativeInt = 0

    @property
    def measured(self) -> int:
        return self.trials

    @property
    def failures(self) -> int:
        return self.measured - self.passes

    @property
    def rate(self) -> float | None:
        return self.passes / self.measured if self.measured else None

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if self.failures < 0:
            raise ValueError("there are more passes than measured trials.")
        return self


class Counts(Rate):
    """`errors` are those of the `trials` that were not measured, or never made."""

    errors: NonNegativeInt = 0

    @property
    def measured(self) -> int:
        return self.trials - self.errors

    @property
    def unmeasured(self) -> bool:
        return self.measured == 0 or 2 * self.measured < self.trials


class Failure(Record):
    """One failing trial that stands for the rest."""

    # The first check that failed; "crash"; or "runner", where another tool did the grading.
    check: str
    reason: str
    output: str = ""
    # The judge's fingerprint, where no failure of this case rests on anything else.
    judge: str | None = None
    # In a conversation, the turn whose check failed, counted from 1.
    turn: int | None = None

    @property
    def has_output(self) -> bool:
        """A crash has none and a runner need not report it, which differs from an empty one."""
        return bool(self.output) or self.check not in ("crash", "runner")


class MeasuredCase(Record):
    """Long texts are cut here; the run's trials hold outputs whole."""

    id: str
    input: Any = None
    # Of a chat too long for `input`, its first message and its last few.
    chat: tuple[Message, ...] = ()
    expected: Any = None
    tags: tuple[str, ...] = ()
    fingerprint: str = ""
    # The version of the rules that graded it. Files written by 0.1 name none.
    grading: int | None = None
    # Relative to the configuration's folder.
    file: str = ""
    line: int = 0
    # None for a case that is gone from the dataset.
    candidate: Counts | None = None
    passing_output: str | None = None
    failure: Failure | None = None
    # Why a trial was not measured.
    error: str | None = None
    # Totals over the trials that `candidate` counts.
    usage: Usage | None = None
    judge_usage: Usage | None = None
    # Mean seconds a trial.
    latency: float | None = None
    # Mean calls to the target: a conversation or a tool loop makes several.
    calls_a_trial: float = 1
    # Each named score, and cost, tokens and latency, over the trials that gave it.
    metrics: dict[str, Figure] = {}
    # Those of the trials in which a stored answer stood in for a call.
    reused: int = 0

    @property
    def fresh_counts(self) -> Counts | None:
        """Its counts, if it was measured with no stored answer standing in for a call."""
        return (
            self.candidate
            if self.candidate and self.candidate.measured and not self.reused
            else None
        )


class Shard(Record):
    index: int
    count: int


class RunHeader(Record):
    format: int = FORMAT
    # Sorts by time.
    id: str
    suite: str
    # The configuration's folder within the repository: suite names are unique only there.
    project: str
    commit: str
    dirty: bool
    date: str
    command: str
    trials: int
    dataset_fingerprint: str
    target_fingerprint: str
    # Of the uncommitted changes; empty in a clean tree.
    tree_fingerprint: str = ""
    # Quick, filtered or one shard.
    partial: bool = False
    shard: Shard | None = None
    # For `compare`.
    variant: str | None = None
    # The commit that control trials ran.
    base: str | None = None
    finished: bool = False
    # Every trial that was wanted was measured.
    complete: bool = False
    # Why the run ended early.
    stopped: str | None = None
    # How HEAD, or the files that the suite reads, changed while it ran.
    tree_changed: str | None = None
    calls: int = 0
    # Those that a check paid for after the first N of each case.
    further_trials: int | None = None
    # By every call, those of confirmation too.
    used: Usage | None = None
    # As the server named them.
    models: tuple[str, ...] = ()
    reuse: Reuse | None = None

    @property
    def folder(self) -> str:
        """Where the run lies, in the store and on the remote."""
        return f"{self.commit}/{self.suite}/{self.id}"

    @property
    def reused(self) -> bool:
        return bool(self.reuse and self.reuse.answers)

    @property
    def stands_for_commit(self) -> bool:
        return self.finished and not (self.dirty or self.partial or self.stopped)


def rates_of(cases: Iterable[MeasuredCase]) -> list[float]:
    rates = (case.candidate.rate for case in cases if case.candidate)
    return [rate for rate in rates if rate is not None]
