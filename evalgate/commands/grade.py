"""`evalgate grade`: a suite's checks applied to recorded outputs, with no call to the target."""

import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from evalgate.calls.path import SuiteCalls
from evalgate.checks.grader import Grader
from evalgate.checks.planning import needs_expected
from evalgate.commands.outputs import Output, read_outputs
from evalgate.commands.results import case_result, whole_result
from evalgate.gate.conclusion import Conclusion, conclude_run
from evalgate.progress import Progress
from evalgate.prose import counted, listed
from evalgate.records.results import Result, SuiteResult
from evalgate.records.runs import MeasuredCase, rates_of
from evalgate.records.trials import Trial, total_usage
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import RunOptions
from evalgate.runners.native import graded
from evalgate.trials.retries import SideCalls
from evalgate.trials.summary import summarize
from evalgate.trials.totals import CaseTotals, described

OUTPUT_FIELD_FLAG = "--output-field"


def grade(
    suite: LoadedSuite,
    path: Path,
    options: RunOptions,
    progress: Progress,
    *,
    output_field: str | None = None,
    min_pass_rate: float | None = None,
) -> Result:
    """Nothing is stored: these outputs say nothing about the commit that is checked out."""
    outputs = distinct(read_outputs(path, suite, output_field))[: options.limit]
    calls = SuiteCalls(suite.settings, options.budget, progress, options.concurrency)
    trials = _grade_all(suite, [*map(_without_turns, outputs)], calls, progress)
    measured = [_measured(each, trials.get(each.case.id), calls.stopped) for each in outputs]
    cases = tuple(map(case_result, measured))
    tree = suite.tree
    result = SuiteResult(
        name=suite.name,
        commit=tree.commit,
        calls=calls.made,
        trials=1,
        partial=True,
        cases=cases,
        summary=summarize(cases, total_usage(trial.judge_usage for trial in trials.values())),
        notes=(*_notes(suite, outputs), *_turns_left_out(suite, outputs)),
        **_conclude(measured, calls.stopped, min_pass_rate)._asdict(),
    )
    given = {OUTPUT_FIELD_FLAG: output_field, "--min-pass-rate": min_pass_rate}
    flags = [f"{flag} {shlex.quote(str(value))}" for flag, value in given.items() if value]
    return whole_result(
        [result], command="grade", project=tree.prefix, flags=(*options.flags(), *flags)
    )


def distinct(outputs: Sequence[Output]) -> list[Output]:
    """Traffic repeats itself, so later rows with one id are numbered."""
    seen: Counter[str] = Counter()
    taken = {each.case.id for each in outputs}
    renamed = []
    for each in outputs:
        name = first = each.case.id
        seen[first] += 1
        while seen[first] > 1 and (name := f"{first}#{seen[first]}") in taken:
            seen[first] += 1
        renamed.append(Output(each.case.model_copy(update={"id": name}), each.reply))
    return renamed


def _without_turns(output: Output) -> Output:
    return Output(output.case.model_copy(update={"turns": ()}), output.reply)


def _grade_all(
    suite: LoadedSuite, outputs: Sequence[Output], calls: SuiteCalls, progress: Progress
) -> dict[str, Trial]:
    whole = suite.settings
    # Traffic comes with no right answer, and is held to the checks that need none.
    free = tuple(check for check in whole.checks if not needs_expected(check))
    variants = {True: whole, False: whole.model_copy(update={"checks": free})}
    trials: dict[str, Trial] = {}
    side = SideCalls(calls)
    with ExitStack() as stack:
        graders = {}
        for expects, settings in variants.items():
            cases = [each.case for each in outputs if (each.case.expected is not None) == expects]
            grader = Grader(settings, cases, suite.environment)
            graders[expects] = stack.enter_context(closing(grader))

        def grade_one(output: Output) -> None:
            case, call = output.case, side.caller(output.case.id)
            trials[case.id] = graded(case, output.reply, graders[case.expected is not None], call)
            progress.advance()

        progress.begin(suite.name, len(outputs))
        calls.each(grade_one, outputs)
        progress.end()
    return trials


def _measured(output: Output, trial: Trial | None, stopped: str | None) -> MeasuredCase:
    totals = CaseTotals()
    if trial:
        totals.add(trial)
    return totals.summed_up(described(output.case, "", 1), stopped)


def _conclude(cases: list[MeasuredCase], stopped: str | None, floor: float | None) -> Conclusion:
    if (conclusion := conclude_run(cases, stopped)).result == "inconclusive":
        return conclusion
    passed = sum(rate == 1 for rate in rates_of(cases))
    reason = f"{passed:,} of {counted(len(cases), 'output')} passed"
    if floor and passed / len(cases) < floor:
        return Conclusion("blocked", f"{reason}, under the floor of {floor:.1%}")
    return Conclusion("pass", reason)


def _notes(suite: LoadedSuite, outputs: Sequence[Output]) -> tuple[str, ...]:
    lacking = sum(each.case.expected is None for each in outputs)
    left_out = dict.fromkeys(check.type for check in suite.settings.checks if needs_expected(check))
    if not (lacking and left_out):
        return ()
    rows = counted(lacking, "row")
    return (f"Not applied to {rows} with no `expected`: {listed(left_out)}.",)


def _turns_left_out(suite: LoadedSuite, outputs: Sequence[Output]) -> tuple[str, ...]:
    checked = {
        case.id
        for case in (*suite.cases, *(each.case for each in outputs))
        if any(turn.checks or turn.expected is not None for turn in case.turns)
    }
    if not (count := sum(each.case.id in checked for each in outputs)):
        return ()
    rows = counted(count, "row")
    return (f"The checks of single turns were not applied to {rows}: a row has one reply.",)
