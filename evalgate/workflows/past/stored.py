"""`evalgate show` and `evalgate diff`: stored runs, read again with no calls."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from evalgate.config.suites import Gate
from evalgate.errors import UsageError
from evalgate.gate.conclusion import conclude_check
from evalgate.gate.lab import Screened
from evalgate.gate.summary import pass_rate, spend_of, summarize
from evalgate.gate.verdicts import decide
from evalgate.records.results import Recorded, Result, SuiteResult
from evalgate.records.runs import MeasuredCase, Rate
from evalgate.records.trials import Trial
from evalgate.runner.tally import Tally
from evalgate.store.runs import StoredRun
from evalgate.workflows.project.options import RunOptions
from evalgate.workflows.project.selection import select
from evalgate.workflows.project.workspace import Workspace
from evalgate.workflows.running.results import (
    diff_of,
    ruled,
    run_result,
    suite_result,
    whole_result,
)


def standing_run(workspace: Workspace, revision: str, suite: str) -> StoredRun:
    commit = workspace.repository.require(revision)
    if runs := workspace.runs.standing(commit, suite):
        return runs[0]
    raise _nothing_stored(revision, suite, others=bool(workspace.runs.runs(commit, suite)))


def trials_of(workspace: Workspace, suite: SuiteResult) -> Iterable[Trial]:
    runs = workspace.runs.runs(suite.commit, suite.name, synced=False)
    return next((run.trials() for run in runs if run.header.id == suite.run), ())


def measured_cases(run: StoredRun) -> list[MeasuredCase]:
    """A run that never finished has its counts in its trials alone."""
    if run.header.finished:
        return run.cases()
    tallies: dict[str, Tally] = defaultdict(Tally)
    for trial in run.trials():
        if trial.step == "screen":
            tallies[trial.case].add(trial)
    return [tallies[case.id].summed_up(case, "The run did not finish.") for case in run.cases()]


def latest_runs(
    workspace: Workspace, revision: str | None, suites: Sequence[str]
) -> list[StoredRun]:
    """For a named commit, the run that stands for it comes first. For none, HEAD's newest."""
    commit = workspace.repository.require(revision) if revision else workspace.commit
    chosen: dict[str, StoredRun] = {}
    for run in workspace.runs.runs(commit):
        if run.header.command in ("run", "baseline", "check"):
            chosen.setdefault(run.header.suite, run)
    missing = next((name for name in suites if name not in chosen), None)
    if missing or not chosen:
        raise _nothing_stored(revision or "HEAD", missing, others=False)
    names = suites or sorted(chosen)
    standing = {name: workspace.runs.standing(commit, name) if revision else [] for name in names}
    return [(standing[name] or [chosen[name]])[0] for name in names]


def show(workspace: Workspace, revision: str | None, options: RunOptions) -> Result:
    runs = latest_runs(workspace, revision, options.suites)
    chosen = select([measured_cases(run) for run in runs], options)
    suites = [
        run_result(run.header, cases, notes=_provenance(run))
        for run, cases in zip(runs, chosen, strict=True)
        if cases or not options.filtered
    ]
    return whole_result(suites, command="show", project=workspace.prefix, flags=options.flags())


def diff(workspace: Workspace, first: str, second: str, options: RunOptions) -> Result:
    commits = [workspace.repository.require(revision) for revision in (first, second)]
    stored = {
        run.header.suite
        for run in workspace.runs.runs(commits[0])
        if run.header.stands_for_commit and run.header.suite in workspace.project.config.suites
    }
    names = options.suites or sorted(stored) or workspace.project.suite_names()
    pairs = [[standing_run(workspace, side, name) for side in (first, second)] for name in names]
    chosen = select([run.cases() for pair in pairs for run in pair], options)
    suites = [
        _compared(before, after, was, now)
        for (before, after), was, now in zip(pairs, chosen[::2], chosen[1::2], strict=True)
        if was or now
    ]
    return whole_result(
        suites,
        command="diff",
        project=workspace.prefix,
        flags=options.flags(),
        base_note=f"the run stored for `{first}`",
    )


def _compared(
    before: StoredRun, after: StoredRun, was: list[MeasuredCase], now: list[MeasuredCase]
) -> SuiteResult:
    earlier = {case.id: case for case in was}
    present = {case.id for case in now}
    gone = [
        MeasuredCase(id=case.id, input=case.input, tags=case.tags, fingerprint=case.fingerprint)
        for case in was
        if case.id not in present
    ]
    screened = [_screened(case, earlier.get(case.id)) for case in now + gone]
    decision = decide(screened, "strict", len(was), None)
    outputs = {case.id: case.passing_output for case in was}
    cases = tuple(
        ruled(case, seen, decision, baseline_output=outputs.get(case.id))
        for case, seen in zip(now + gone, screened, strict=True)
    )
    edited = {case.id for case in screened if case.edited}
    recorded = Recorded(
        commit=before.header.commit,
        synced=before.synced,
        pass_rate=pass_rate(was),
        spend=spend_of(was),
    )
    return suite_result(
        after.header,
        conclude_check(cases, decision, Gate(), whole=True),
        base=before.header.commit,
        calls=0,
        cases=cases,
        summary=summarize(cases, edited=edited),
        diff=diff_of(
            cases,
            edited,
            decision,
            policy="strict",
            confirmed=False,
            baseline_from="run",
            recorded=recorded,
        ),
    )


def _screened(case: MeasuredCase, earlier: MeasuredCase | None) -> Screened:
    if not (earlier and earlier.candidate) or earlier.candidate.unmeasured:
        return Screened(case.id, None, case.candidate)
    baseline = Rate(passes=earlier.candidate.passes, trials=earlier.candidate.measured)
    return Screened(
        case.id, baseline, case.candidate, edited=earlier.fingerprint != case.fingerprint
    )


def _provenance(run: StoredRun) -> tuple[str, ...]:
    header = run.header
    made = f"Made by `evalgate {header.command}` on {header.date}"
    flaws = {"dirty": header.dirty, "partial": header.partial, "unfinished": not header.finished}
    if what := " and ".join(flaw for flaw, holds in flaws.items() if holds):
        return (f"{made}. It is {what}, so it does not stand for its commit.",)
    return (f"{made}{', and synced from the remote' if run.synced else ''}.",)


def _nothing_stored(revision: str, suite: str | None, *, others: bool) -> UsageError:
    what = f"No run of `{suite}`" if suite else "No run"
    why = ": those there are dirty, partial or unfinished" if others else ""
    return UsageError(
        f"{what} is stored for `{revision}`{why}. Run `evalgate run` on a clean checkout of that "
        "commit, or fetch your team's runs with `evalgate sync`."
    )
