"""`evalgate diff`: two stored runs, compared with no calls."""

from functools import cache

from evalgate.commands.results import diff_of, suite_result, whole_result, with_verdict
from evalgate.config.suites import Gate
from evalgate.gate.conclusion import Findings, conclude_check
from evalgate.gate.holds import Hold, Reason, is_stable, why_held
from evalgate.gate.sampler import Screened
from evalgate.gate.verdicts import decide_without_trials
from evalgate.history.earlier_runs import earlier_run
from evalgate.history.lineage import Lineage, Measurement
from evalgate.history.stored_runs import no_clean_run
from evalgate.prose import listed
from evalgate.records.matching import match
from evalgate.records.results import Result, SuiteResult
from evalgate.records.run_files import StoredRun
from evalgate.records.runs import MeasuredCase, Rate
from evalgate.repo.options import RunOptions, select
from evalgate.repo.tree import Tree
from evalgate.reports.examples import with_differences
from evalgate.trials.metrics import describe
from evalgate.trials.summary import summarize

_REGRADED = "Different versions of evalgate graded the two runs, which may explain a difference."


def diff(tree: Tree, first: str, second: str, options: RunOptions) -> Result:
    commits = {revision: tree.repository.require(revision) for revision in (first, second)}
    found = cache(lambda revision, suite: _found(tree, commits[revision], suite))

    def required(revision: str, suite: str) -> Measurement:
        if measurement := found(revision, suite):
            return measurement
        raise no_clean_run(tree, revision, suite)

    stored = [name for name in tree.project.config.suites if found(first, name)]
    names = options.suites or sorted(stored) or tree.project.suite_names()
    left_out = [name for name in tree.project.config.suites if name not in names]
    note = f"Not compared, as no clean run is stored for `{first}`: {listed(left_out, 50)}."
    pairs = [[required(side, name) for side in (first, second)] for name in names]
    chosen = select([side.cases for pair in pairs for side in pair], options)
    suites = [
        with_differences(_compared(before.run, after.run, was, now), after.run, [before.run])
        for (before, after), was, now in zip(pairs, chosen[::2], chosen[1::2], strict=True)
        if was or now
    ]
    return whole_result(
        suites,
        command="diff",
        project=tree.prefix,
        flags=options.flags(),
        base_note=f"the run stored for `{first}`",
        notes=(note,) if left_out and not options.suites else (),
    )


def _found(tree: Tree, commit: str, suite: str) -> Measurement | None:
    """Finds the suite's own run, or else those of the suites that had its cases then."""
    if own := tree.runs.standing(commit, suite):
        return Measurement(own[0], own[0].cases())
    [found] = Lineage(tree, suite).walk([commit])
    cases = [case for each in found for case in each.cases]
    return Measurement(found[0].run, cases) if found else None


def _compared(
    before: StoredRun, after: StoredRun, was: list[MeasuredCase], now: list[MeasuredCase]
) -> SuiteResult:
    by_id = {case.id: case for case in was}
    found = match(*({case.id: case.fingerprint for case in side} for side in (was, now)))
    earlier = {case: by_id[name] for case, name in found.items()}
    gone = []
    for name in by_id.keys() - found.values():
        case, shown = by_id[name], f"{name} (earlier)" if name in found else name
        earlier[shown] = case
        gone.append(
            MeasuredCase(id=shown, input=case.input, tags=case.tags, fingerprint=case.fingerprint)
        )
    every = now + sorted(gone, key=lambda case: case.id)
    screened = [Screened(c.id, _hold(c, earlier.get(c.id)), c.candidate) for c in every]
    decision = decide_without_trials(screened, "strict")
    then = {
        name: {"baseline_output": case.passing_output, "baseline_failure": case.failure}
        for name, case in earlier.items()
    }
    cases = tuple(
        with_verdict(case, held.hold, decision, **then.get(case.id, {}))
        for case, held in zip(every, screened, strict=True)
    )
    regraded = any(earlier[case.id].grading != case.grading for case in now if case.id in earlier)
    return suite_result(
        after.header,
        conclude_check(Findings(after.header.suite, Gate(), cases, decision)),
        base=before.header.commit,
        calls=0,
        notes=(_REGRADED,) if regraded else (),
        cases=cases,
        summary=summarize(cases),
        metrics=describe(now, was),
        diff=diff_of(
            cases,
            decision,
            policy="strict",
            confirmed=False,
            baseline_from="run",
            recorded=earlier_run(before, was),
        ),
    )


def _hold(case: MeasuredCase, earlier: MeasuredCase | None) -> Hold:
    """Says what a case is held to, with the earlier run in place of a baseline."""
    if not (earlier and earlier.candidate) or earlier.candidate.unmeasured:
        return Hold(Reason.NEW)
    record = Rate(passes=earlier.candidate.passes, trials=earlier.candidate.measured)
    reason = why_held(
        "current", stable=is_stable(record, "strict"), on_base=True, has_control=False
    )
    # Another version may give an unedited case another fingerprint.
    edited = earlier.fingerprint != case.fingerprint and earlier.grading == case.grading
    return Hold(reason, record, "opaque" if edited and case.candidate else None)
