"""For each case that a report shows in full, a reply from before and one from now, compared.

A run's summary cuts outputs short and has no passages, so that it stays small in memory. The whole
replies are read back from the stored trials, for these few cases only.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from evalgate.checks.probes import at_turn
from evalgate.errors import UsageError
from evalgate.history.earlier_runs import runs_before
from evalgate.records.results import CaseResult, Difference, SuiteResult
from evalgate.records.run_files import StoredRun
from evalgate.records.runs import Failure, MeasuredCase
from evalgate.records.trials import Reply, Side, Trial
from evalgate.repo.tree import Tree
from evalgate.reports.comparing import compare, is_unreported, noted, of_summary, outputs_of
from evalgate.trials.totals import shown_output

_MOST_CASES = 200
_MOST_BYTES = 32 * 2**20


class _Wanted(NamedTuple):
    """What the summary has of one trial."""

    # None is a pass.
    failure: Failure | None
    output: str | None

    def is_of(self, trial: Trial, reply: Reply) -> bool:
        if self.failure is None:
            return trial.status == "pass" and shown_output(reply) == self.output
        if trial.status != "fail" or (self.failure.turn or 0) > len(reply.turns):
            return False
        if self.output is None:
            # A crash has no output, but it may have cut a conversation or a tool loop short.
            return trial.error == self.failure.reason
        return shown_output(at_turn(reply, self.failure.turn)) == self.output


def explained(tree: Tree, suite: SuiteResult) -> SuiteResult:
    """For a check or a run, whose earlier replies are the control's or the base's stored ones."""
    own = tree.runs.run_of(suite) if _shown_in_full(suite) else None
    if own is None:
        return suite
    return with_differences(suite, own, runs_before(tree, suite.base, own.header))


def with_differences(
    suite: SuiteResult, own: StoredRun, earlier: Iterable[StoredRun]
) -> SuiteResult:
    """`earlier` are the runs that the outputs from before were taken from, the nearest first."""
    chosen = {case.id: case for case in _shown_in_full(suite)}
    wanted = {id: _Wanted(case.failure, outputs_of(case)[1]) for id, case in chosen.items()}
    now = _whole_replies([(own, "candidate")], wanted)
    sources: Iterable[tuple[StoredRun, Side]] = ((run, "candidate") for run in earlier)
    if suite.diff and suite.diff.confirmed:
        sources = chain([(own, "control")], sources)
    wanted = {id: _wanted_before(case) for id, case in chosen.items()}
    before = _whole_replies(sources, {id: w for id, w in wanted.items() if w.output is not None})
    cases = (
        case.model_copy(update={"difference": _compared(case, before, now)})
        if case.id in chosen
        else case
        for case in suite.cases
    )
    return suite.model_copy(update={"cases": tuple(cases)})


def _shown_in_full(suite: SuiteResult) -> list[CaseResult]:
    """Regressions first, and the worst of them first."""
    group = suite.worse_together
    cases = [
        case
        for case in suite.cases
        if (case.verdict == "fixed" and case.baseline_failure)
        or (case.failure and (case.verdict not in ("flaky", "unchanged") or case.id in group))
    ]
    cases.sort(key=lambda case: (case.verdict != "regressed", _rate(case)))
    return cases[:_MOST_CASES]


def _rate(case: MeasuredCase) -> float:
    return (case.candidate and case.candidate.rate) or 0


def _wanted_before(case: CaseResult) -> _Wanted:
    passed = case.baseline_output is not None and bool(case.failure or not case.baseline_failure)
    return _Wanted(None if passed else case.baseline_failure, outputs_of(case)[0])


def _whole_replies(
    sources: Iterable[tuple[StoredRun, Side]], wanted: Mapping[str, _Wanted]
) -> dict[str, Reply]:
    missing = set(wanted)
    found, room = {}, _MOST_BYTES
    # The summary's outputs do where a run is damaged, or was pruned meanwhile.
    with suppress(UsageError, OSError):
        for run, side in sources if missing else ():
            for trial in run.examples(missing):
                reply = trial.reply
                if not reply or trial.side != side or trial.status == "error":
                    continue
                if wanted[trial.case].is_of(trial, reply):
                    found[trial.case] = reply
                    missing.discard(trial.case)
                    room -= len(reply.model_dump_json())
                if not missing or room < 0:
                    return found
    return found


def _compared(case: CaseResult, before: dict[str, Reply], now: dict[str, Reply]) -> Difference:
    replies = before.get(case.id), now.get(case.id)
    # A whole reply beside a cut one would show the cut as a change.
    cut = [reply is None for reply in replies] != [text is None for text in outputs_of(case)]
    # The summary has no transcript, so the whole reply says more even with nothing beside it.
    whole = replies[1] or Reply()
    has_steps = (
        whole.turns or whole.files or any(call.result is not None for call in whole.tool_calls)
    )
    if (cut and not has_steps) or is_unreported(case):
        return of_summary(case)
    difference = compare(*replies, case.failure)
    return noted(difference, "The reply is the same as before, so the grading is what differs.")
