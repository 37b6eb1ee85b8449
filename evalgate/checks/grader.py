"""Applies a case's checks to a reply, having first refused any check that cannot work."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from evalgate.calls.caller import B, Caller
from evalgate.checks import numbers, structure, text, tools
from evalgate.checks.answer import answer
from evalgate.checks.choice import Options, choice
from evalgate.checks.planning import CasePart, FieldsRead, implied_checks, parts_of, turns_covered
from evalgate.checks.probes import PaidProbe, Probe, Ruling, Unusable, at_turn, filled
from evalgate.checks.rubrics import Rubric, read_rubric
from evalgate.config import checks as kinds
from evalgate.config.checks import AnyCheck, Judge, Similarity, ToolCalled
from evalgate.config.loading import read_text
from evalgate.config.suites import Suite
from evalgate.config.targets import TargetSettings, path_in_workspace
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import DIRECT, Router
from evalgate.environments.workspaces import text_left
from evalgate.errors import CallFault, MissingKeyError, UsageError, UserCodeCrash
from evalgate.records.cases import Case
from evalgate.records.trials import CheckResult, Reply, Usage, total_usage
from evalgate.redaction import excerpt

_REASON_LIMIT = 600
# A user may well believe that one of these reads `expected`.
_OPAQUE = (Judge, kinds.PythonCheck, kinds.CommandCheck)
_WHY_IMPLIED = " (no other check reads `expected`)"

if TYPE_CHECKING:
    from evalgate.checks.judge import JudgeModel
    from evalgate.checks.programs import Programs
    from evalgate.checks.similarity import Embedder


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
    # Ends the reason for a failure.
    remark: str = ""


class Grader:
    def __init__(
        self,
        suite: Suite,
        cases: Sequence[Case],
        environment: Environment,
        *,
        target: TargetSettings | None = None,
        recording: bool = False,
        dataset: Sequence[Case] | None = None,
        router: Router = DIRECT,
    ) -> None:
        """Raises UsageError for whatever can be known to be wrong without a call.

        `target` is where the replies will come from, unless they exist already. `recording` is for
        trials that go into a baseline. `dataset` is all the suite's cases, where `cases` are only
        some: the labels that an answer is picked from must not depend on which cases run.
        """
        self._suite = suite
        self._target = target
        self._recording = recording
        self._read = FieldsRead(suite, environment.folder)
        labels = Options.labels_among(case.expected for case in dataset or cases)
        self._probes = Probes(suite, environment, labels, router)
        try:
            self._steps = {case.id: self._prepare(case) for case in cases}
        except BaseException:
            self.close()
            raise

    def grade(self, case: Case, reply: Reply, call: Caller) -> Grade:
        """Safe to call from threads. A fault in a check's own call becomes the status "error"."""
        used: list[Usage | None] = []
        results, empty = self._missing_answers(case, reply, call)
        failed, error = bool(results or empty), None
        for step in self._steps[case.id]:
            # A metric that left out the failing trials would flatter the change.
            if step.paid and (error or (failed and not step.check.metric_name)):
                results.append(_result(step, "skipped", ""))
                continue
            try:
                result = _apply(
                    step, at_turn(reply, step.turn), _Metered(call, used) if step.paid else call
                )
            except CallFault as fault:
                result = _result(step, "unknown", str(fault))
                error = error or f"`{result.check}` check: {result.reason}"
            failed = failed or result.status == "fail"
            results.append(result)
        results += empty
        usage = total_usage(used) if used else None
        if failed or error:
            return Grade(
                "fail" if failed else "error", tuple(results), None if failed else error, usage
            )
        return self._unless_unknown(Grade("pass", tuple(results), None, usage))

    def close(self) -> None:
        self._probes.close()

    def _missing_answers(
        self, case: Case, reply: Reply, call: Caller
    ) -> tuple[list[CheckResult], list[CheckResult]]:
        """Fail each turn with no answer, which would pass any check on what must not be said.

        The turns that the token limit cut off are returned apart, as that explains any other
        failure and so is reported first.
        """
        cut_off, empty = [], []
        for turn in range(1, len(reply.turns) + 1) or [None]:
            seen = at_turn(reply, turn)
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
        if all(getattr(step.check, "file", None) for step in steps) and empty.workspace:
            return True
        about_text = [step for step in steps if not isinstance(step.check, kinds.Ceiling)]
        # A retriever may return passages and nothing else.
        if about_text and all(isinstance(step.check, kinds.ContextRecall) for step in about_text):
            return True
        # A check asks for this reply if it passes it, and would fail one that says something.
        return any(
            _apply(step, empty, call).status == "pass"
            and all(_apply(step, Reply(output=text), call).status == "fail" for text in "aZ0")
            for step in steps
            if isinstance(step.check, kinds.Equals | kinds.Regex | kinds.Length | kinds.Refusal)
        )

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
        if not any(part.checks or part.case.expected is not None for part in parts):
            others = f" Its other fields: {', '.join(case.extra)}." if case.extra else ""
            raise UsageError(
                f"{case.where} has nothing to check. Give it `expected` or `checks`, or give the "
                f"suite `checks`.{others}"
            )
        steps = []
        for part in parts:
            implied = implied_checks(part, self._read)
            is_surprising = any(isinstance(check, _OPAQUE) for check in part.checks)
            for check in part.checks + implied:
                try:
                    step = self._on_its_file(self._step(check, part.case), part)
                except MissingKeyError:
                    raise
                except (Unusable, UsageError) as problem:
                    where = f"{case.where}, turn {part.turn}" if part.turn else case.where
                    raise UsageError(f"{where}, check `{check.label}`: {problem}") from None
                if is_surprising and check in implied:
                    step = step._replace(remark=_WHY_IMPLIED)
                steps += [step._replace(turn=turn) for turn in turns_covered(check, part)]
        return sorted(steps, key=lambda step: (step.paid, step.judge is not None))

    def needs_workspace(self, case: Case) -> bool:
        """Whether its checks would look at a trial's workspace, which no stored reply has."""
        return any(
            getattr(step.check, "file", None)
            or isinstance(step.check, kinds.PythonCheck | kinds.CommandCheck)
            for step in self._steps[case.id]
        )

    def _on_its_file(self, step: _Step, part: CasePart) -> _Step:
        """Give a check that has a `file` the text of that file in place of the reply's."""
        if not (isinstance(step.check, kinds.OfText) and step.check.file):
            return step
        if not self._target or self._target.workspace_paths is None:
            raise Unusable(
                "`file` reads a trial's workspace. Give a `command` target a `workspace`."
            )
        if part.turn:
            raise Unusable("`file` is read after the last turn. Move the check to the case.")
        try:
            name = path_in_workspace(str(self._probes.own(step.check, step.check.file, part.case)))
        except ValueError as error:
            raise Unusable(str(error)) from None

        def probe(reply: Reply, call: Caller) -> Ruling:
            ruling = step.probe(Reply(output=text_left(reply.workspace, name)), call)
            return ruling._replace(reason=f"{name}: {ruling.reason}")

        return step._replace(probe=probe)

    def _step(self, check: AnyCheck, case: Case) -> _Step:
        if isinstance(check, Judge):
            probe, fingerprint = self._probes.judge(check, case)
            return _Step(check, probe, paid=True, judge=fingerprint)
        if isinstance(check, Similarity):
            return _Step(check, self._probes.similarity(check, case), paid=True)
        target = self._target
        if isinstance(check, ToolCalled | kinds.SkillUsed) and target and not target.reports_tools:
            raise Unusable(
                f"this `{target.type}` target cannot report tool calls. An `http` target needs "
                'the path to them in `tool_calls`, and a `command` needs a `format` such as "json".'
            )
        if isinstance(check, kinds.PythonCheck):
            return _Step(check, self._probes.programs.function(check, case))
        if isinstance(check, kinds.CommandCheck):
            return _Step(check, self._probes.programs.command(check, case))
        code = self._probes.code(check, case)
        return _Step(check, lambda reply, _: code(reply))


def _no_room(reply: Reply, target: TargetSettings | None) -> str:
    params = getattr(target, "params", {})
    limits = [f"`{key}` = {params[key]}" for key in params if re.fullmatch("max_.*tokens", key)]
    limit = f"the token limit ({limits[0]})" if limits else "the token limit"
    spent = " on reasoning" if reply.reasoning else ""
    return f"the reply is empty: {limit} was used up{spent} before any answer. Raise it"


class _Metered:
    """Notes each answer's usage as it comes, so that a later fault loses none of it."""

    def __init__(self, call: Caller, used: list[Usage | None]) -> None:
        self._call, self._used = call, used
        self.router = call.router

    def __call__(self, service: str, attempt: Callable[[float], B]) -> B:
        answer = self._call(service, attempt)
        self._used.append(answer.usage)
        return answer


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
    return _result(step, "pass" if passed else "fail", reason + step.remark, score)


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


class Probes:
    """Opens the judge, the embedder and the workers only for a suite that uses them."""

    def __init__(
        self,
        suite: Suite,
        environment: Environment,
        labels: Options | None = None,
        router: Router = DIRECT,
    ) -> None:
        self._router = router
        self._suite = suite
        self._environment = environment
        self._labels = labels
        self._opened = ExitStack()
        self._validators: dict[str, structure.Validator] = {}
        self._rubrics: dict[int, tuple[Rubric, str]] = {}

    def code(self, check: kinds.AnyCheck, case: Case) -> Probe:
        """For a check that calls no model and runs none of the user's code."""
        match check:
            case kinds.Length():
                return text.length(check)
            case kinds.Refusal():
                return text.refusal(check)
            case kinds.Ceiling():
                return numbers.ceiling(check)
        return self._comparison(check, self._value(check, case), case)

    def similarity(self, check: kinds.Similarity, case: Case) -> PaidProbe:
        from evalgate.checks.similarity import similarity

        return similarity(check, self._value(check, case), self._embedder)

    def judge(self, check: kinds.Judge, case: Case) -> tuple[PaidProbe, str]:
        """With the fingerprint of the judge's model and rubric."""
        from evalgate.checks.fingerprints import judge_fingerprint

        model, folder = self._judge, self._environment.folder
        if id(check) not in self._rubrics:
            fingerprint = judge_fingerprint(self._suite, check, folder)
            self._rubrics[id(check)] = read_rubric(check, folder), fingerprint
        rubric, fingerprint = self._rubrics[id(check)]
        rubric = rubric._replace(reference=self.own(check, rubric.reference, case))
        return model.probe(check, rubric, case), fingerprint

    def close(self) -> None:
        self._opened.close()

    def _comparison(self, check: kinds.AnyCheck, value: Any, case: Case) -> Probe:
        match check:
            case kinds.Answer():
                return answer(check, value, case.input, self._labels)
            case kinds.Choice():
                return choice(value, self.own(check, check.options, case) or case.choices)
            case kinds.Contains():
                return text.contains(check, value)
            case kinds.Equals():
                return text.equals(check, value)
            case kinds.Regex():
                return text.matches_pattern(check, value)
            case kinds.Number():
                return numbers.number(check, value)
            case kinds.Json():
                written = structure.structured(value)
                # An `expected` of plain text is meant for another check.
                wanted = value if written is None and check.value is not None else written
                validator = self._validator(check)
                return structure.json_output(wanted, validator, whole=check.whole)
            case kinds.ToolCalled():
                arguments = self.own(check, check.arguments, case)
                filled_in = check.model_copy(update={"arguments": arguments})
                return tools.tool_call(filled_in, value)
            case kinds.SkillUsed():
                return tools.skill(value, negate=check.negate)
            case kinds.TokenF1():
                return text.token_f1(check, value)
            case kinds.ContextRecall():
                return text.context_recall(check, value)
        raise TypeError(f"`{check.type}` compares with no value")

    def own(self, check: kinds.AnyCheck, value: Any, case: Case) -> Any:
        """A suite's values are templates. A case's are case text, which stays as written."""
        if value is None or any(check is own for own in case.checks):
            return value
        return filled(value, case)

    def _value(self, check: Any, case: Case) -> Any:
        return case.expected if check.value is None else self.own(check, check.value, case)

    def _validator(self, check: kinds.Json) -> structure.Validator | None:
        if check.schema_file is None and check.json_schema is None:
            return None
        key = check.schema_file or json.dumps(check.json_schema, default=str)
        if key not in self._validators:
            source = read_text(self._environment.folder, key) if check.schema_file else key
            try:
                schema = json.loads(source)
            except ValueError as error:
                raise Unusable(f"{key} is not JSON: {error}. Fix it.") from None
            self._validators[key] = structure.compile_schema(schema)
        return self._validators[key]

    @cached_property
    def programs(self) -> "Programs":
        from evalgate.checks.programs import Programs

        return self._opened.enter_context(
            closing(Programs(self._suite, self._environment, self._router))
        )

    @cached_property
    def _judge(self) -> "JudgeModel":
        from evalgate.checks.judge import JudgeModel

        if self._suite.judge is None:
            raise Unusable("the suite has no judge. Add `[suites.NAME.judge]` with a model.")
        model = JudgeModel(self._suite.judge, self._environment)
        return self._opened.enter_context(closing(model))

    @cached_property
    def _embedder(self) -> "Embedder":
        from evalgate.checks.similarity import open_embedder

        if self._suite.embeddings is None:
            raise Unusable(
                "the suite has no embeddings model. Add `[suites.NAME.embeddings]` with "
                '`type = "openai"` or `"local"`, and a `model`.'
            )
        embedder = open_embedder(self._suite.embeddings, self._environment)
        return self._opened.enter_context(closing(embedder))
