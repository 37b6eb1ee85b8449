"""The result of a run or a check. Every report renders from it.

Prose fields (`reason`, `evidence`, `notes` and the like) are plain sentences in which backticks
mark code. A result may come from a fork, so renderers trust none of its text.
"""

from typing import Literal

from evalgate.config.suites import Policy
from evalgate.records.metrics import MetricResult
from evalgate.records.record import FORMAT, Record
from evalgate.records.runs import Counts, Failure, MeasuredCase, Rate, Reuse, Shard
from evalgate.records.trials import Usage, Version

Moment = Literal["before", "now"]
ReplyPart = Literal["user", "output", "field", "tool call", "passage", "file"]
# A stretch of text as it was, and as it is. The two are equal where nothing changed.
Span = tuple[str, str]
Verdict = Literal[
    "accepted",
    "removed",
    "unmeasured",
    "new",
    "regressed",
    "changed",
    "unchanged",
    "drifted",
    "fixed",
    "flaky",
]
Outcome = Literal["pass", "regressed", "blocked", "inconclusive", "skipped"]
WarningKind = Literal[
    "weaker",
    "removed",
    "changed",
    "drifted",
    "accepted",
    "loosened",
    "unguarded",
    "undecided",
    "errors",
]


class Change(Record):
    """One part of the two replies. Long stretches are cut to their ends."""

    part: ReplyPart
    # The field's path, the tool with its argument's path, the passage's rank, or the file's path.
    name: str = ""
    # In a conversation, counted from 1.
    turn: int | None = None
    spans: tuple[Span, ...] = ()
    # Set where the other reply has no such part.
    only: Moment | None = None

    @property
    def same(self) -> bool:
        return not self.only and all(before == now for before, now in self.spans)


class Difference(Record):
    # The replies that there are: a crash has none, and an earlier one is not always stored.
    moments: tuple[Moment, ...] = ()
    changes: tuple[Change, ...] = ()
    # Further changes, which were too many to keep.
    left_out: int = 0
    # Why no difference can be seen.
    note: str | None = None


class GateWarning(Record):
    """Something that needs a look. It turns the headline amber, and changes no exit code."""

    kind: WarningKind
    suite: str
    text: str


class Estimate(Record):
    """A mean with its 95% interval, computed over cases, not over trials."""

    value: float
    low: float
    high: float
    cases: int


class Confirmation(Record):
    """Trials made after screening, kept apart from the first N."""

    # Candidate trials on their own.
    retry: Counts | None = None
    # The two sides of the fresh pairs.
    candidate: Counts | None = None
    control: Counts | None = None
    # The base's trials that stood in for a record.
    recorded: Counts | None = None
    # What the verdict rests on.
    basis: Literal["retry", "control", "stored"] = "retry"
    # Its trials ran out while it was neither plainly fine nor plainly worse.
    undecided: bool = False
    # Given the same stored answers, the base made the same requests and gave the same outputs.
    unaltered: bool = False
    # The version of an edited case that these trials tried.
    version: Version = "current"

    @property
    def base_passed(self) -> bool:
        return any(counts and counts.passes for counts in (self.control, self.recorded))


class Cause(Record):
    """Lines of a change that were confirmed to break a case."""

    # From the top of the repository.
    path: str
    # The first of them, in this change's numbering. For lines that were taken out, their place.
    line: int
    # How many. It is 0 where lines were only taken out, and for a file that counts as a whole.
    lines: int
    # Each line that was taken out after a "-", and each that was put in after a "+".
    diff: str = ""


class CaseResult(MeasuredCase):
    verdict: Verdict | None = None
    baseline: Rate | None = None
    # Stable in its record, or on the base where that had to be recorded.
    stable: bool = False
    # This change edited its input, expectation or checks.
    edited: bool = False
    # Where its record is, if under another id or suite: "old-id", or "old-suite/old-id".
    moved_from: str | None = None
    # Neither a record nor the base can show that it broke.
    unguarded: bool = False
    # This change's own baseline has it, which counts once the change is merged.
    newly_recorded: bool = False
    confirmation: Confirmation | None = None
    # The one reason for its verdict, such as "base passed 7 of 7 just now, this change 0 of 7".
    evidence: str | None = None
    baseline_output: str | None = None
    # How it failed in an earlier run.
    baseline_failure: Failure | None = None
    # From the whole replies, for a case that reports show in full.
    difference: Difference | None = None
    # An earlier change signed it off, and it has not been recorded since.
    signed_off_earlier: bool = False
    # The reason given to `accept`.
    accepted: str | None = None
    # For a regression that rests on a judge alone: how far that judge has been checked.
    judge_note: str | None = None
    # From `--explain`. It is empty where the search could not tell, and None where none was made.
    cause: tuple[Cause, ...] | None = None
    # The trials that confirmed the cause, or why the search could not tell.
    cause_note: str | None = None

    @property
    def state(self) -> str:
        """The gate's verdict, or with no gate whether the case passed or was recorded stable."""
        if self.verdict:
            return self.verdict
        if self.candidate is None or self.candidate.unmeasured:
            return "unmeasured"
        return "stable" if self.stable else "failed" if self.candidate.failures else "passed"

    @property
    def rate(self) -> float:
        return (self.candidate and self.candidate.rate) or 0

    @property
    def outputs(self) -> tuple[str | None, str | None]:
        """The output before and the one now. Where they can be, they are a pass and a fail."""
        failed_before, failed_now = (
            failure.output if failure and failure.has_output else None
            for failure in (self.baseline_failure, self.failure)
        )
        passed_before = self.baseline_output
        if self.failure:
            return failed_before if passed_before is None else passed_before, failed_now
        return failed_before if self.baseline_failure else passed_before, self.passing_output


class TagSummary(Record):
    total: int
    failed: int
    pass_rate: float | None = None
    # Both over the tag's comparable cases only.
    baseline_pass_rate: float | None = None
    change: float | None = None


class Spend(Record):
    """What the first N trials a case used."""

    trials: int = 0
    usage: Usage | None = None
    judge_usage: Usage | None = None
    # Mean seconds a trial, and the 95th percentile of the cases' means.
    latency: float | None = None
    latency_p95: float | None = None


class Summary(Record):
    total: int = 0
    measured: int = 0
    passed: int = 0
    pass_rate: float | None = None
    interval: Estimate | None = None
    # The chance that a case passes all of k trials, averaged over cases.
    pass_k: float | None = None
    k: int = 0
    by_tag: dict[str, TagSummary] = {}
    spend: Spend | None = None
    # Everything that the run used, confirmation and control included.
    total_usage: Usage | None = None


class Group(Record):
    """Stable cases confirmed worse together, though none alone."""

    cases: tuple[str, ...]
    candidate: Counts
    # With "stored", the baseline's counts stand in for the control's.
    control: Counts
    basis: Literal["control", "stored"] = "control"


class EarlierRun(Record):
    """What a stored run of the base, or of a commit before it, holds. It decides nothing."""

    commit: str
    synced: bool = False
    pass_rate: float | None = None
    spend: Spend | None = None
    # Not stable in the baseline, yet passing steadily in recent runs.
    steady: tuple[str, ...] = ()
    # Stable in the baseline, yet failing in recent runs.
    sliding: tuple[str, ...] = ()


class Diff(Record):
    policy: Policy
    # False for `diff`, which makes no calls.
    confirmed: bool = True
    # The base commit; the working tree, if the base has no baseline; nowhere; or a stored run.
    baseline_from: Literal["base", "working tree", "nowhere", "run"] = "base"
    # Stable cases that this check could hold to their baseline.
    guarded: int = 0
    # The paired change in pass rate, and the cases whose rate rose and fell.
    change: Estimate | None = None
    better: int = 0
    worse: int = 0
    group: Group | None = None
    # What else this change did to its own tests or gate, besides what the warnings name.
    edits: tuple[str, ...] = ()
    recorded: EarlierRun | None = None
    # The commit of the base's branch that this change undoes.
    reverts: str | None = None
    # The cases to name in the `accept` that lets this change through; empty for the whole suite.
    to_sign_off: tuple[str, ...] | None = None


class SuiteResult(Record):
    name: str
    result: Outcome
    reason: str = ""
    commit: str
    dirty: bool = False
    base: str | None = None
    calls: int = 0
    summary: Summary
    cases: tuple[CaseResult, ...] = ()
    diff: Diff | None = None
    metrics: tuple[MetricResult, ...] = ()
    warnings: tuple[GateWarning, ...] = ()
    notes: tuple[str, ...] = ()
    # In a result of several configurations, this suite's file, relative to the result's `project`.
    config: str | None = None
    # The stored run's id.
    run: str | None = None
    trials: int = 0
    partial: bool = False
    # How many cases did not run, as `{{tag}}` in `watch` shows that the change does not touch them.
    left_out: int = 0
    shard: Shard | None = None
    dataset_fingerprint: str = ""
    target_fingerprint: str = ""
    tree_fingerprint: str = ""
    models: tuple[str, ...] = ()
    reuse: Reuse | None = None

    @property
    def full_name(self) -> str:
        """Suites of several configurations may share a name."""
        return f"{self.name} ({self.config})" if self.config else self.name

    def having(self, *states: str) -> list[CaseResult]:
        """Lists the cases in any of these states, the lowest pass rate first."""
        return sorted((case for case in self.cases if case.state in states), key=lambda c: c.rate)

    @property
    def worse_together(self) -> list[CaseResult]:
        """The cases of the group that is confirmed worse as a whole, the worst first."""
        members = set(self.diff.group.cases if self.diff and self.diff.group else ())
        return sorted((case for case in self.cases if case.id in members), key=lambda c: c.rate)

    @property
    def broken(self) -> list[CaseResult]:
        return self.having("regressed") + self.worse_together


class Origin(Record):
    """The pull request that a result was made for."""

    repository: str
    pull_request: int
    # Its head commit; the suites' `commit` is GitHub's test merge.
    head: str


class Result(Record):
    format: int = FORMAT
    result: Outcome
    # The verdict line, less its first word.
    reason: str
    command: Literal["check", "diff", "run", "show", "baseline", "grade"] = "check"
    # The configuration's folder within the repository; "." at the top.
    project: str = "."
    # How the base was chosen, such as "the merge base with origin/main".
    base_note: str | None = None
    # Flags that overrode the configuration or narrowed the run.
    flags: tuple[str, ...] = ()
    report_only: bool = False
    # Those of every suite.
    warnings: tuple[GateWarning, ...] = ()
    notes: tuple[str, ...] = ()
    origin: Origin | None = None
    suites: tuple[SuiteResult, ...] = ()

    @property
    def compares(self) -> bool:
        return self.command in ("check", "diff")

    @property
    def exit_code(self) -> int:
        if self.report_only:
            return 0
        return {"regressed": 1, "blocked": 1, "inconclusive": 3}.get(self.result, 0)
