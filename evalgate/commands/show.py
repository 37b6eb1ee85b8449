"""`evalgate show`: a stored run, with no calls."""

from collections import defaultdict

from evalgate.commands.results import run_result, whole_result
from evalgate.history.stored_runs import latest_runs
from evalgate.records.results import Result
from evalgate.records.run_files import StoredRun
from evalgate.records.runs import MeasuredCase
from evalgate.repo.options import RunOptions, select
from evalgate.repo.tree import Tree
from evalgate.reports.examples import with_differences
from evalgate.trials.totals import CaseTotals


def show(tree: Tree, revision: str | None, options: RunOptions) -> Result:
    runs = latest_runs(tree, revision, options.suites)
    chosen = select([_measured_cases(run) for run in runs], options)
    suites = [
        with_differences(
            run_result(run.header, cases, run.header.used, notes=_provenance(run)), run, ()
        )
        for run, cases in zip(runs, chosen, strict=True)
        if cases or not options.filtered
    ]
    return whole_result(suites, command="show", project=tree.prefix, flags=options.flags())


def _measured_cases(run: StoredRun) -> list[MeasuredCase]:
    """A run that never finished has its counts in its trials alone."""
    if run.header.finished:
        return run.cases()
    totals: dict[str, CaseTotals] = defaultdict(CaseTotals)
    for trial in run.trials():
        if trial.step == "screen":
            totals[trial.case].add(trial)
    return [totals[case.id].summed_up(case, "The run did not finish.") for case in run.cases()]


def _provenance(run: StoredRun) -> tuple[str, ...]:
    header = run.header
    made = f"Made by `evalgate {header.command}` on {header.date}"
    flaws = {"dirty": header.dirty, "partial": header.partial, "unfinished": not header.finished}
    if what := " and ".join(flaw for flaw, holds in flaws.items() if holds):
        return (f"{made}. It is {what}, so `diff` and `history` leave it out.",)
    return (f"{made}{', and synced from the remote' if run.synced else ''}.",)
