"""`evalgate grade`: a suite's checks applied to recorded outputs, with no call to the target."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from evalgate.calls.caller import Caller
from evalgate.calls.path import SuiteCalls
from evalgate.checks.grader import Grader
from evalgate.checks.planning import needs_expected
from evalgate.commands.outputs import read_outputs, work_through
from evalgate.commands.results import case_result, whole_result
from evalgate.gate.conclusion import Conclusion, conclude_run
from evalgate.progress import Progress
from evalgate.prose import counted, listed
from evalgate.records.cases import Case
from evalgate.records.results import Result, SuiteResult
from evalgate.records.runs import MeasuredCase, rates_of
from evalgate.records.trials import Trial, total_usage
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import RunOptions
from evalgate.runners.native import graded
from evalgate.trials.summary import summarize
from evalgate.trials.totals import CaseTotals, described

OUTPUT_FIELD_FLAG = "--output-field"


def grade(
    suite: LoadedSuite,
    path: Path,
    options: RunOptions,
    progress: Progress,
    output_field: str | None = None,
    min_pass_rate: float | None = None,
) -> Result:
    """Grade a file, and store nothing: its outputs say nothing about the commit checked out."""
    outputs = read_outputs(path, suite, output_field)[: options.limit]
    # A row has one reply, so the checks of single turns cannot be applied.
    rows = [case.model_copy(update={"turns": ()}) for case, _ in outputs]
    calls = SuiteCalls(suite.settings, options.budget, progress, options.concurrency)
    with closing(Grader(suite.settings, rows, suite.environment, logged=True)) as grader:

        def grade_row(at: int, call: Caller) -> Trial:
            return graded(rows[at], outputs[at].reply, grader, call)

        trials = work_through(len(rows), grade_row, suite.name, calls, progress)
    measured = [_measured(case, trials.get(at), calls.stopped) for at, case in enumerate(rows)]
    cases = tuple(map(case_result, measured))
    result = SuiteResult(
        name=suite.name,
        commit=suite.tree.commit,
        calls=calls.made,
        trials=1,
        partial=True,
        cases=cases,
        summary=summarize(cases, total_usage(trial.judge_usage for trial in trials.values())),
        notes=tuple(_notes(suite, [case for case, _ in outputs])),
        **_conclude(measured, calls.stopped, min_pass_rate)._asdict(),
    )
    given = {OUTPUT_FIELD_FLAG: output_field, "--min-pass-rate": min_pass_rate}
    flags = [f"{flag} {shlex.quote(str(value))}" for flag, value in given.items() if value]
    return whole_result(
        [result], command="grade", project=suite.tree.prefix, flags=(*options.flags(), *flags)
    )


def _measured(case: Case, trial: Trial | None, stopped: str | None) -> MeasuredCase:
    totals = CaseTotals()
    if trial:
        totals.add(trial)
    return totals.summed_up(described(case, "", 1), stopped)


def _conclude(cases: list[MeasuredCase], stopped: str | None, floor: float | None) -> Conclusion:
    if (conclusion := conclude_run(cases, stopped)).result == "inconclusive":
        return conclusion
    passed = sum(rate == 1 for rate in rates_of(cases))
    reason = f"{passed:,} of {counted(len(cases), 'output')} passed"
    if floor and passed / len(cases) < floor:
        return Conclusion("blocked", f"{reason}, under the floor of {floor:.1%}")
    return Conclusion("pass", reason)


def _notes(suite: LoadedSuite, rows: Sequence[Case]) -> Iterator[str]:
    left_out = dict.fromkeys(check.type for check in suite.settings.checks if needs_expected(check))
    if left_out and (lacking := sum(case.expected is None for case in rows)):
        yield f"Not applied to {counted(lacking, 'row')} with no `expected`: {listed(left_out)}."
    by_turn = {
        case.id
        for case in (*suite.cases, *rows)
        if any(turn.checks or turn.expected is not None for turn in case.turns)
    }
    if count := sum(case.id in by_turn for case in rows):
        some = counted(count, "row")
        yield f"The checks of single turns were not applied to {some}: a row has one reply."
