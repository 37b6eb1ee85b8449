"""For each case that a report shows in full, a reply from before and one from now, compared.

A run's summary cuts outputs short and has no passages, so that it stays small in memory. The whole
replies are read back from the stored trials, for these few cases only.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain

from evalgate.errors import UsageError
from evalgate.records.results import CaseResult, SuiteResult
from evalgate.records.run_files import StoredRun
from evalgate.records.runs import Failure
from evalgate.records.trials import Reply, Side, Trial
from evalgate.repo.tree import Tree
from evalgate.reports.cards import NOISE
from evalgate.trials.totals import shown_output

_MOST_CASES = 200
_MOST_BYTES = 32 * 2**20

# What the summary has of a trial: its failure, which is None for a pass, and its output.
_Summed = tuple[Failure | None, str | None]


def explained(tree: Tree, suite: SuiteResult, earlier: Iterable[StoredRun] = ()) -> SuiteResult:
    """Compares a check's or a run's replies with the control's, or the base's stored ones."""
    own = tree.runs.run_of(suite) if _shown_in_full(suite) else None
    return with_differences(suite, own, earlier) if own else suite


def with_differences(
    suite: SuiteResult, own: StoredRun, earlier: Iterable[StoredRun]
) -> SuiteResult:
    """Adds each shown case's difference. Old replies come from `earlier`, the nearest first."""
    if not (chosen := {case.id: case for case in _shown_in_full(suite)}):
        return suite
    from evalgate.reports.comparing import difference_of

    wanted = {id: (case.failure, case.outputs[1]) for id, case in chosen.items()}
    now = _whole_replies([(own, "candidate")], wanted)
    sources: Iterable[tuple[StoredRun, Side]] = ((run, "candidate") for run in earlier)
    if suite.diff and suite.diff.confirmed:
        sources = chain([(own, "control")], sources)
    wanted = {id: _before(case) for id, case in chosen.items() if case.outputs[0] is not None}
    before = _whole_replies(sources, wanted)
    for id, case in chosen.items():
        difference = difference_of(case, before.get(id), now.get(id))
        chosen[id] = case.model_copy(update={"difference": difference})
    return suite.model_copy(update={"cases": tuple(chosen.get(c.id, c) for c in suite.cases)})


def _shown_in_full(suite: SuiteResult) -> list[CaseResult]:
    """Lists the regressions first, and the worst of them first."""
    group = {case.id for case in suite.worse_together}
    cases = [
        case
        for case in suite.cases
        if (case.verdict == "fixed" and case.baseline_failure)
        or (case.failure and (case.verdict not in NOISE or case.id in group))
    ]
    return sorted(cases, key=lambda case: (case.verdict != "regressed", case.rate))[:_MOST_CASES]


def _before(case: CaseResult) -> _Summed:
    passed = case.baseline_output is not None and bool(case.failure or not case.baseline_failure)
    return None if passed else case.baseline_failure, case.outputs[0]


def _whole_replies(
    sources: Iterable[tuple[StoredRun, Side]], wanted: Mapping[str, _Summed]
) -> dict[str, Reply]:
    missing = set(wanted)
    found, room = {}, _MOST_BYTES
    # The summary's outputs do where a run is damaged, or was pruned meanwhile.
    with suppress(UsageError, OSError):
        for run, side in sources if missing else ():
            for trial in run.examples(missing):
                reply = trial.reply
                if reply and trial.side == side and _matches(trial, reply, *wanted[trial.case]):
                    found[trial.case] = reply
                    missing.discard(trial.case)
                    room -= len(reply.model_dump_json())
                if not missing or room < 0:
                    return found
    return found


def _matches(trial: Trial, reply: Reply, failure: Failure | None, output: str | None) -> bool:
    if failure is None:
        return trial.status == "pass" and shown_output(reply) == output
    if trial.status != "fail" or (failure.turn or 0) > len(reply.turns):
        return False
    if output is None:
        # A crash has no output, but it may have cut a conversation or a tool loop short.
        return trial.error == failure.reason
    return shown_output(reply.at_turn(failure.turn)) == output
