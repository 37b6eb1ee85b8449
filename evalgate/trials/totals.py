"""Trials summed up as they finish, so that a run never holds all of them in memory."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from evalgate.gate.statistics import Running
from evalgate.prose import clip
from evalgate.records.cases import GRADING, Case
from evalgate.records.chats import Message, messages_of, shortened
from evalgate.records.runs import Counts, Failure, MeasuredCase
from evalgate.records.trials import Reply, Trial, Usage, total_usage
from evalgate.redaction import excerpt, redact, redact_json
from evalgate.templates import as_text

TEXT_KEPT = 4000
_LAST_MESSAGES, _MESSAGE_KEPT = 4, 600


def described(case: Case, fingerprint: str, trials: int) -> MeasuredCase:
    """Describe a case as it stands before any trial."""
    kept = _kept(case.input)
    return MeasuredCase(
        id=case.id,
        input=kept,
        chat=_kept_chat(case.input) if isinstance(kept, str) else (),
        expected=_kept(case.expected),
        tags=case.tags,
        fingerprint=fingerprint,
        grading=GRADING,
        file=case.file,
        line=case.line,
        candidate=Counts(trials=trials, errors=trials),
    )


def _kept(value: Any) -> Any:
    text = as_text(value)
    return excerpt(text, TEXT_KEPT) if len(text) > TEXT_KEPT else redact_json(value)


def _kept_chat(value: Any) -> tuple[Message, ...]:
    messages = shortened(messages_of(value), _LAST_MESSAGES)
    return tuple((redact(role), clip(redact(text), _MESSAGE_KEPT)) for role, text in messages)


def whole_output(reply: Reply) -> str:
    calls = [
        f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})"
        for call in reply.tool_calls
    ]
    return "\n".join(filter(None, [reply.output, *calls]))


def shown_output(reply: Reply) -> str:
    return excerpt(whole_output(reply), TEXT_KEPT)


def _failure_of(trial: Trial) -> Failure:
    failed = trial.failed_check
    if not failed or not trial.reply:
        turns = trial.reply.turns if trial.reply else ()
        return Failure(check="crash", reason=trial.error or "", turn=len(turns) or None)
    reply = trial.reply.at_turn(failed.turn)
    cut_off = " (the token limit cut the output off)" if reply.truncated else ""
    return Failure(
        check=failed.check,
        reason=failed.reason + cut_off,
        output=shown_output(reply),
        judge=failed.judge,
        turn=failed.turn,
    )


@dataclass(slots=True)
class CaseTotals:
    """One case's trials."""

    passes: int = 0
    measured: int = 0
    calls: int = 0
    reused: int = 0
    output: str | None = None
    failure: Failure | None = None
    error: str | None = None
    usage: Usage | None = None
    judge_usage: Usage | None = None
    metrics: dict[str, Running] = field(default_factory=lambda: defaultdict(Running))

    def add(self, trial: Trial) -> None:
        if trial.status == "error":
            self.error = trial.error
            return
        self.measured += 1
        for name, value in trial.metrics.items():
            self.metrics[name].add(value)
        self.calls += trial.reply.calls if trial.reply else 1
        self.reused += trial.reused
        if trial.judge_usage:
            self.judge_usage = total_usage([self.judge_usage, trial.judge_usage])
        if trial.reply:
            self.usage = total_usage([self.usage, trial.reply.usage])
        if trial.status == "pass":
            self.passes += 1
            if self.output is None and trial.reply:
                self.output = shown_output(trial.reply)
        elif self.failure is None or self.failure.judge:
            # A failure that code can show is better evidence than a judge's.
            self.failure = _failure_of(trial)

    def counts(self, wanted: int) -> Counts:
        """Trials that were wanted and never made count as errors."""
        trials = max(wanted, self.measured)
        return Counts(passes=self.passes, trials=trials, errors=trials - self.measured)

    def summed_up(self, case: MeasuredCase, stopped: str | None = None) -> MeasuredCase:
        """Add these totals to a case as `described` gave it."""
        counts = self.counts(case.candidate.trials if case.candidate else 0)
        latency = self.metrics.get("latency")
        totals = {
            "candidate": counts,
            "passing_output": self.output,
            "failure": self.failure,
            "error": (self.error or stopped) if counts.errors else None,
            "reused": self.reused,
            "usage": self.usage,
            "judge_usage": self.judge_usage,
            "metrics": {name: each.figure() for name, each in sorted(self.metrics.items())},
            "calls_a_trial": round(self.calls / self.measured, 3) if self.measured else 1,
            "latency": round(latency.mean, 6) if latency else None,
        }
        # Each field that is given takes memory, in every case.
        return case.model_copy(update={k: v for k, v in totals.items() if v != getattr(case, k)})
