"""Applies a case's checks to a reply, having first refused any check that cannot work."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pkgutil import resolve_name
from typing import Literal, NamedTuple

from evalgate.calls.caller import B, Caller
from evalgate.checks.fingerprints import judge_fingerprint
from evalgate.checks.planning import CasePart, FieldsRead, needs_expected, parts_of, turns_covered
from evalgate.checks.probes import Context, Probe, Resources, Ruling, Unusable, refusing
from evalgate.config.checks import AnyCheck, Judge
from evalgate.config.metrics import SPEND
from evalgate.config.suites import Suite
from evalgate.config.targets import TargetSettings, path_in_workspace
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import DIRECT, Router
from evalgate.errors import CallFault, UsageError, UserCodeCrash
from evalgate.records.cases import Case
from evalgate.records.trials import CheckResult, Reply, Trial, Usage, total_usage
from evalgate.redaction import excerpt

# The function that makes each check's probe. A suite imports only the modules that it uses.
_PROBES = {
    "answer": "answer:answer",
    "choice": "choice:choice",
    "equals": "text:equals",
    "contains": "text:contains",
    "regex": "text:matches_pattern",
    "length": "text:length",
    "refusal": "text:refusal",
    "token_f1": "text:token_f1",
    "context_recall": "text:context_recall",
    "number": "numbers:number",
    **dict.fromkeys(SPEND, "numbers:ceiling"),
    "json": "structure:json_check",
    "tool_call": "tools:tool_call",
    "skill": "tools:skill",
    "python": "programs:function",
    "command": "programs:command",
    "similarity": "similarity:similarity",
    "judge": "judge:judge",
}
_imported = cache(resolve_name)
# These call a model, so they run after all the others, in this order.
_PAID = {"similarity": 1, "judge": 2}
_REASON_LIMIT = 600
_Status = Literal["pass", "fail", "unknown", "skipped"]


class _Step(NamedTuple):
    """One check, ready for one turn of a case or, with no turn, for all of it."""

    check: AnyCheck
    probe: Probe
    turn: int | None
    # The fingerprint of a judge's model and rubric.
    judge: str | None
    # This ends the reason for a failure.
    remark: str

    def apply(self, reply: Reply, call: Caller) -> CheckResult:
        try:
            holds, reason, score = self.probe(reply, call)
        except UserCodeCrash as crash:
            return self.result("fail", str(crash))
        if holds is None:
            return self.result("unknown", reason)
        passed = holds != self.check.negate
        if score is None and self.check.metric_name:
            score = float(passed)
        if passed and score is None and self.judge is None:
            return _plain_pass(self.check.label, self.turn)
        return self.result("pass" if passed else "fail", reason + self.remark, score)

    def result(self, status: _Status, reason: str = "", score: float | None = None) -> CheckResult:
        return CheckResult(
            check=self.check.label,
            name=self.check.metric_name,
            status=status,
            reason=excerpt(reason, _REASON_LIMIT),
            score=score,
            judge=self.judge,
            turn=self.turn,
        )


@cache
def _plain_pass(label: str, turn: int | None) -> CheckResult:
    return CheckResult(check=label, status="pass", turn=turn)


class _Metered:
    """A caller that notes each answer's usage as it comes, so that a later fault loses none."""

    def __init__(self, call: Caller) -> None:
        self._call = call
        self.used: list[Usage | None] = []

    @property
    def router(self) -> Router:
        return self._call.router

    def __call__(self, service: str, attempt: Callable[[float], B]) -> B:
        answer = self._call(service, attempt)
        self.used.append(answer.usage)
        return answer


class Grader:
    def __init__(
        self,
        suite: Suite,
        cases: Sequence[Case],
        environment: Environment,
        *,
        target: TargetSettings | None = None,
        recording: bool = False,
        logged: bool = False,
        dataset: Sequence[Case] | None = None,
        router: Router = DIRECT,
    ) -> None:
        """Raise UsageError for whatever can be known to be wrong without a call.

        `target` is where the replies will come from, unless they exist already. `recording` is for
        trials that go into a baseline. A `logged` reply may come with no right answer, and is then
        held to the checks that need none. `dataset` is all the suite's cases, where `cases` are
        only some: the labels that an answer is picked from must not depend on which cases run.
        """
        self._suite, self._target, self._recording = suite, target, recording
        self._folder = environment.folder
        self._read = FieldsRead(suite, self._folder)
        open_ended = tuple(check for check in suite.checks if not needs_expected(check))
        lenient = suite.model_copy(update={"checks": open_ended}) if logged else suite
        self._steps: dict[str, list[_Step]] = {}
        with ExitStack() as opened:
            self._shared = Resources(suite, environment, opened, dataset or cases, router)
            for case in cases:
                steps = self._prepare(case, lenient if case.expected is None else suite)
                self._steps[case.id] = sorted(steps, key=lambda step: _PAID.get(step.check.type, 0))
            self.close = opened.pop_all().close

    def grade(self, case: Case, reply: Reply, call: Caller) -> Trial:
        """Grade a reply, from any thread. A fault in a check's own call leaves it unmeasured."""
        metered = _Metered(call)
        results, empty = self._missing_answers(case, reply, call)
        failed, error = bool(results or empty), None
        for step in self._steps[case.id]:
            # A named check runs after a failure, or its metric would flatter the change.
            if step.check.type in _PAID and (error or (failed and not step.check.metric_name)):
                results.append(step.result("skipped"))
                continue
            try:
                result = step.apply(reply.at_turn(step.turn), metered)
            except CallFault as fault:
                result = step.result("unknown", str(fault))
                error = error or f"`{result.check}` check: {result.reason}"
            failed = failed or result.status == "fail"
            results.append(result)
        statuses = [result.status for result in results]
        if "unknown" in statuses and not (failed or error):
            at = statuses.index("unknown")
            error = f"The judge answered UNKNOWN: {results[at].reason}"
            # Recorded as stable, a case that the judge cannot decide would leave every check
            # inconclusive. Left unmeasured, it would keep the other cases from being recorded.
            if self._recording and "pass" in statuses:
                results[at] = results[at].model_copy(update={"status": "fail", "reason": error})
                failed = True
        status: Literal["pass", "error"] = "error" if error else "pass"
        return Trial(
            case=case.id,
            status="fail" if failed else status,
            reply=reply,
            checks=(*results, *empty),
            error=None if failed else error,
            judge_usage=total_usage(metered.used),
        )

    def needs_workspace(self, case: Case) -> bool:
        """Say whether its checks would look at a trial's workspace, which no stored reply has."""
        checks = (step.check for step in self._steps[case.id])
        return any(_file_of(check) or check.type in ("python", "command") for check in checks)

    def _missing_answers(
        self, case: Case, reply: Reply, call: Caller
    ) -> tuple[list[CheckResult], list[CheckResult]]:
        """Fail each turn with no answer, which would pass any check on what must not be said.

        The turns that the token limit cut off are returned apart, as that explains any other
        failure and so is reported first.
        """
        cut_off, empty = [], []
        for turn in range(1, len(reply.turns) + 1) or [None]:
            seen = reply.at_turn(turn)
            if seen.output.strip() or seen.tool_calls or seen.files:
                continue
            failure = partial(CheckResult, check="reply", status="fail", turn=turn)
            still_thinking = seen.raw is not None and "</think" not in seen.raw
            if seen.truncated or still_thinking:
                cut_off.append(failure(reason=_no_room(seen, self._target)))
            elif not self._expects_no_text(case, turn, seen, call):
                empty.append(failure(reason="the output is empty"))
        return cut_off, empty

    def _expects_no_text(self, case: Case, turn: int | None, empty: Reply, call: Caller) -> bool:
        # The case's own expectation and checks are about its last turn.
        meant = {turn, None} if turn == len(case.turns) or not case.turns else {turn}
        if any(p.case.expected == "" for p in parts_of(case, self._suite) if p.turn in meant):
            return True
        steps = [step for step in self._steps[case.id] if step.turn in meant]
        # Where only the workspace is graded, a program need not print anything.
        if empty.workspace and all(_file_of(step.check) for step in steps):
            return True
        # A retriever may return passages and nothing else.
        if {step.check.type for step in steps} - {*SPEND} == {"context_recall"}:
            return True
        # A check asks for this reply if it passes it, and would fail one that says something.
        return any(
            step.apply(empty, call).status == "pass"
            and all(step.apply(Reply(output=text), call).status == "fail" for text in "aZ0")
            for step in steps
            if step.check.type in ("equals", "regex", "length", "refusal")
        )

    def _prepare(self, case: Case, suite: Suite) -> Iterator[_Step]:
        parts = parts_of(case, suite)
        if not any(part.checks or part.case.expected is not None for part in parts):
            others = f" Its other fields: {', '.join(case.extra)}." if case.extra else ""
            raise UsageError(
                f"{case.where} has nothing to check. Give it `expected` or `checks`, or give the "
                f"suite `checks`.{others}"
            )
        for part in parts:
            implied = self._read.implied_checks(part)
            # A user may well believe that one of these reads `expected`.
            is_opaque = any(check.type in ("judge", "python", "command") for check in part.checks)
            for check in part.checks + implied:
                with refusing(check, case, part.turn):
                    probe = self._probe(check, part)
                judge = None
                if isinstance(check, Judge):
                    judge = self._shared.once(judge_fingerprint, check, suite.judge, self._folder)
                is_surprise = is_opaque and check in implied
                remark = " (no other check reads `expected`)" if is_surprise else ""
                for turn in turns_covered(check, part):
                    yield _Step(check, probe, turn, judge, remark)

    def _probe(self, check: AnyCheck, part: CasePart) -> Probe:
        target, context = self._target, Context(check, part.case, self._shared)
        if check.type in ("tool_call", "skill") and target and not target.reports_tools:
            raise Unusable(
                f"this `{target.type}` target cannot report tool calls. An `http` target needs "
                'the path to them in `tool_calls`, and a `command` needs a `format` such as "json".'
            )
        make = _imported(f"evalgate.checks.{_PROBES[check.type]}")
        probe: Probe = make(check, context)
        if not _file_of(check):
            return probe
        from evalgate.environments.workspaces import text_left

        if not target or target.workspace_paths is None:
            raise Unusable(
                "`file` reads a trial's workspace. Give a `command` target a `workspace`."
            )
        if part.turn:
            raise Unusable("`file` is read after the last turn. Move the check to the case.")
        try:
            name = path_in_workspace(str(context.meant(_file_of(check))))
        except ValueError as error:
            raise Unusable(str(error)) from None

        def on_the_file(reply: Reply, call: Caller) -> Ruling:
            ruling = probe(Reply(output=text_left(reply.workspace, name)), call)
            return ruling._replace(reason=f"{name}: {ruling.reason}")

        return on_the_file


def _file_of(check: AnyCheck) -> str | None:
    return getattr(check, "file", None)


def _no_room(reply: Reply, target: TargetSettings | None) -> str:
    params = getattr(target, "params", {})
    limits = [f"`{key}` = {params[key]}" for key in params if re.fullmatch("max_.*tokens", key)]
    limit = f"the token limit ({limits[0]})" if limits else "the token limit"
    spent = " on reasoning" if reply.reasoning else ""
    return f"the reply is empty: {limit} was used up{spent} before any answer. Raise it"
