"""`evalgate baseline`: run, or take a stored run, and write baselines/<suite>.json."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from evalgate.baselines.writing import unstable_on_record, write_records
from evalgate.commands.results import run_result, whole_result
from evalgate.config.suites import Policy, Suite
from evalgate.errors import UsageError
from evalgate.gate.conclusion import Conclusion
from evalgate.gate.recording import TRIALS_WITH_NO_CONTROL, extra_trials
from evalgate.history.stored_runs import standing_run
from evalgate.progress import Progress
from evalgate.prose import listed
from evalgate.records import baseline_files
from evalgate.records.cases import Case
from evalgate.records.results import Result, SuiteResult
from evalgate.records.runs import MeasuredCase, Rate
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import RunOptions
from evalgate.repo.scope import Scope
from evalgate.trials.source import TrialSource, prepared


def record(
    scope: Scope,
    options: RunOptions,
    progress: Progress,
    *,
    demote: bool = False,
    stored_at: str | None = None,
    policy: Policy | None = None,
) -> Result:
    # A stored run has been graded already.
    adjust = (lambda suite: suite) if stored_at else LoadedSuite.for_recording
    flags = scope.flags() + options.flags()
    options = replace(options, no_calls=bool(stored_at), fresh=True)
    selected = scope.selected(options, progress, adjust)
    if not selected:
        recorded = "every case has a current record"
        return Result(result="pass", reason=recorded, command="baseline", project=scope.folder)
    for suite, _ in selected:
        # Read now, so that a damaged file is refused before any call.
        with scope.naming(suite.tree):
            baseline_files.read_baseline(suite.tree.project.folder, suite.name)

    def policy_of(suite: LoadedSuite) -> Policy:
        return policy or suite.tree.project.config.gate.policy

    def write(suite: LoadedSuite, result: SuiteResult, rates: Mapping[str, Rate]) -> SuiteResult:
        written = write_records(suite, result, rates, policy_of(suite), demote)
        return scope.placed(suite.tree, written)

    if stored_at:
        found = [_from_store(suite, cases, stored_at) for suite, cases in selected]
        suites = [write(*each) for each in found]
    else:
        with prepared(selected, options, progress) as sources:
            for source in sources:
                source.begin(
                    "baseline",
                    trials_to_record(source.suite.settings, options, policy_of(source.suite)),
                )
            suites = [
                write(source.suite, *_measure(source, policy_of(source.suite)))
                for source in sources
            ]
    return whole_result(suites, command="baseline", project=scope.folder, flags=flags)


def trials_to_record(settings: Suite, options: RunOptions, policy: Policy) -> int | None:
    """Gives every case's N, or None where each has its usual one."""
    is_alone = policy == "confirm" and settings.why_no_control()
    needed = max(settings.trials, TRIALS_WITH_NO_CONTROL) if is_alone else None
    return options.trials or settings.baseline_trials or needed


def _on_the_control(settings: Suite) -> tuple[str, ...]:
    if not (why := settings.why_no_control()):
        return ()
    return (
        f"The suite has no control, as {why}. Checks then guard only the recorded cases, and "
        "blame a provider's drift on the change.",
    )


def _measure(source: TrialSource, policy: Policy) -> tuple[SuiteResult, Mapping[str, Rate]]:
    measured = source.screen()
    rates: Mapping[str, Rate] = _rates(measured)
    result = run_result(source.journal.header, measured)
    if result.result == "pass" and policy == "confirm":
        source.progress.begin(f"{source.suite.name}: near misses", None)
        counts = {case.id: case.candidate for case in measured if case.candidate}
        rates = extra_trials(counts, source, unstable_on_record(source.suite, policy))
        source.progress.end()
    notes = (*source.suite.notes, *_on_the_control(source.suite.settings))
    result = run_result(
        source.journal.header, measured, source.calls.used, calls=source.calls.made, notes=notes
    )
    if source.calls.stopped and result.result == "pass":
        result = result.model_copy(
            update=Conclusion("inconclusive", source.calls.stopped)._asdict()
        )
    return result, rates


def _from_store(
    suite: LoadedSuite, cases: Sequence[Case], revision: str
) -> tuple[LoadedSuite, SuiteResult, Mapping[str, Rate]]:
    run = standing_run(suite.tree, revision, suite.name)
    if run.header.reused:
        raise UsageError(
            f"The run stored for `{revision}` reused stored answers, and a baseline takes real "
            "calls only. Leave `--from` out, or store a run with `evalgate run --fresh`."
        )
    now = {case.id: suite.fingerprints[case.id] for case in cases}
    same = [case for case in run.cases() if now.get(case.id) == case.fingerprint]
    if not same:
        raise UsageError(
            f"The cases of `{suite.name}` have all changed since the run stored for `{revision}`. "
            "Leave `--from` out to record them afresh."
        )
    differing = sorted(now.keys() - {case.id for case in same})
    notes = _on_the_control(suite.settings)
    if differing:
        notes += (f"Not recorded, as they are new or edited since that run: {listed(differing)}.",)
    result = run_result(run.header, same, calls=0, notes=notes)
    return suite, result, _rates(same)


def _rates(cases: Sequence[MeasuredCase]) -> dict[str, Rate]:
    return {case.id: case.candidate for case in cases if case.candidate}
