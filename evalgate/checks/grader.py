"""Applies a case's checks to a reply."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal, NamedTuple

from evalgate.checks.findings import PaidProbe, Unusable
from evalgate.checks.planning import parts_of
from evalgate.checks.probes import Probes
from evalgate.checks.transcripts import at_turn
from evalgate.config.checks import AnyCheck, Judge, Similarity, ToolCalled
from evalgate.config.suites import Suite
from evalgate.config.targets import TargetSettings
from evalgate.environments.environment import Environment
from evalgate.errors import CallFault, MissingKeyError, UsageError, UserCodeCrash
from evalgate.records.cases import Case
from evalgate.records.trials import CheckResult, Reply, Usage, total_usage
from evalgate.redaction import excerpt
from evalgate.targets.caller import B, Caller

_REASON_LIMIT = 600


class Grade(NamedTuple):
    status: Literal["pass", "fail", "error"]
    # Code checks first, then similarity, then judges.
    checks: tuple[CheckResult, ...]
    error: str | None = None
    judge_usage: Usage | None = None


class _Step(NamedTuple):
    check: AnyCheck
    probe: PaidProbe
    # Not run once another check could not be measured, or, unless it is named, has failed.
    paid: bool = False
    judge: str | None = None
    turn: int | None = None


class Grader:
    def __init__(
        self,
        suite: Suite,
        cases: Sequence[Case],
        environment: Environment,
        *,
        target: TargetSettings | None = None,
        recording: bool = False,
    ) -> None:
        """Raises UsageError for whatever can be known to be wrong without a call.

        `target` is where the replies will come from, unless they exist already. `recording` is for
        trials that go into a baseline.
        """
        self._suite = suite
        self._target = target
        self._recording = recording
        self._probes = Probes(suite, environment)
        try:
            self._steps = {case.id: self._prepare(case) for case in cases}
        except BaseException:
            self.close()
            raise

    def grade(self, case: Case, reply: Reply, call: Caller) -> Grade:
        """Safe to call from threads. A fault in a check's own call becomes the status "error"."""
        used: list[Usage | None] = []
        results = _empty_replies(reply, self._target)
        failed, error = bool(results), None
        for step in self._steps[case.id]:
            # A metric that left out the failing trials would flatter the change.
            if step.paid and (error or (failed and not step.check.metric_name)):
                results.append(_result(step, "skipped", ""))
                continue
            try:
                result = _apply(
                    step, at_turn(reply, step.turn), metered(call, used) if step.paid else call
                )
            except CallFault as fault:
                result = _result(step, "unknown", str(fault))
                error = error or f"`{result.check}` check: {result.reason}"
            failed = failed or result.status == "fail"
            results.append(result)
        usage = total_usage(used) if used else None
        if failed or error:
            return Grade(
                "fail" if failed else "error", tuple(results), None if failed else error, usage
            )
        return self._unless_unknown(Grade("pass", tuple(results), None, usage))

    def close(self) -> None:
        self._probes.close()

    def _unless_unknown(self, grade: Grade) -> Grade:
        unknown = next((result for result in grade.checks if result.status == "unknown"), None)
        others_passed = any(result.status == "pass" for result in grade.checks)
        if unknown is None:
            return grade
        reason = f"The judge answered UNKNOWN: {unknown.reason}"
        if not (self._recording and others_passed):
            return grade._replace(status="error", error=reason)
        # Recorded as stable, a case that the judge cannot decide would leave every check
        # inconclusive. Left unmeasured, it would keep the other cases from being recorded.
        failure = unknown.model_copy(update={"status": "fail", "reason": reason})
        checks = tuple(failure if result is unknown else result for result in grade.checks)
        return grade._replace(status="fail", checks=checks)

    def _prepare(self, case: Case) -> list[_Step]:
        parts = parts_of(case, self._suite)
        if not any(part.checks for part in parts):
            others = f" Its other fields: {', '.join(case.extra)}." if case.extra else ""
            raise UsageError(
                f"{case.where} has nothing to check. Give it `expected` or `checks`, or give the "
                f"suite `checks`.{others}"
            )
        steps = []
        for turn, seen, checks in parts:
            for check in checks:
                try:
                    steps.append(self._step(check, seen)._replace(turn=turn))
                except MissingKeyError:
                    raise
                except (Unusable, UsageError) as problem:
                    where = f"{case.where}, turn {turn}" if turn else case.where
                    raise UsageError(f"{where}, check `{check.label}`: {problem}") from None
        return sorted(steps, key=lambda step: (step.paid, step.judge is not None))

    def _step(self, check: AnyCheck, case: Case) -> _Step:
        if isinstance(check, Judge):
            probe, fingerprint = self._probes.judge(check, case)
            return _Step(check, probe, paid=True, judge=fingerprint)
        if isinstance(check, Similarity):
            return _Step(check, self._probes.similarity(check, case), paid=True)
        target = self._target
        if isinstance(check, ToolCalled) and target and not target.reports_tools:
            raise Unusable(
                f"this `{target.type}` target cannot report tool calls. An `http` target needs "
                'the path to them in `tool_calls`, and a `command` needs `format = "json"`.'
            )
        code = self._probes.code(check, case)
        return _Step(check, lambda reply, _: code(reply))


def _empty_replies(reply: Reply, target: TargetSettings | None) -> list[CheckResult]:
    """A failure for each turn that the token limit ended before it had an answer."""
    return [
        CheckResult(check="reply", status="fail", reason=_no_room(seen, target), turn=turn)
        for turn in range(1, len(reply.turns) + 1) or [None]
        if _ended_before_answering(seen := at_turn(reply, turn))
    ]


def _no_room(reply: Reply, target: TargetSettings | None) -> str:
    params = getattr(target, "params", {})
    limits = [f"`{key}` = {params[key]}" for key in params if re.fullmatch("max_.*tokens", key)]
    limit = f"the token limit ({limits[0]})" if limits else "the token limit"
    spent = " on reasoning" if reply.reasoning else ""
    return f"the reply is empty: {limit} was used up{spent} before any answer. Raise it"


def _ended_before_answering(reply: Reply) -> bool:
    still_thinking = reply.raw is not None and "</think" not in reply.raw
    return (reply.truncated or still_thinking) and not (reply.output.strip() or reply.tool_calls)


def metered(call: Caller, used: list[Usage | None]) -> Caller:
    """Notes each answer's usage as it comes, so that a later fault loses none of it."""

    def call_and_note(service: str, attempt: Callable[[float], B]) -> B:
        answer = call(service, attempt)
        used.append(answer.usage)
        return answer

    return call_and_note


def _apply(step: _Step, reply: Reply, call: Caller) -> CheckResult:
    try:
        holds, reason, score = step.probe(reply, call)
    except UserCodeCrash as crash:
        return _result(step, "fail", str(crash))
    if holds is None:
        return _result(step, "unknown", reason)
    passed = holds != step.check.negate
    if score is None and step.check.metric_name:
        score = float(passed)
    if passed and score is None and step.judge is None:
        return _plain_pass(step.check.label, step.turn)
    return _result(step, "pass" if passed else "fail", reason, score)


def _result(
    step: _Step,
    status: Literal["pass", "fail", "unknown", "skipped"],
    reason: str,
    score: float | None = None,
) -> CheckResult:
    return CheckResult(
        check=step.check.label,
        name=step.check.metric_name,
        status=status,
        reason=excerpt(reason, _REASON_LIMIT),
        score=score,
        judge=step.judge,
        turn=step.turn,
    )


@cache
def _plain_pass(label: str, turn: int | None) -> CheckResult:
    return CheckResult(check=label, status="pass", turn=turn)
