"""Finding the stored runs of a commit, and reading them again."""

from collections import defaultdict
from collections.abc import Sequence

from evalgate.errors import UsageError
from evalgate.records.run_files import StoredRun
from evalgate.records.runs import MeasuredCase
from evalgate.repo.tree import Tree
from evalgate.trials.totals import CaseTotals


def standing_run(tree: Tree, revision: str, suite: str) -> StoredRun:
    commit = tree.repository.require(revision)
    if runs := tree.runs.standing(commit, suite):
        return runs[0]
    raise no_clean_run(tree, revision, suite)


def no_clean_run(tree: Tree, revision: str, suite: str) -> UsageError:
    others = tree.runs.runs(tree.repository.require(revision), suite)
    return _nothing_stored(revision, suite, others=bool(others))


def measured_cases(run: StoredRun) -> list[MeasuredCase]:
    """A run that never finished has its counts in its trials alone."""
    if run.header.finished:
        return run.cases()
    totals: dict[str, CaseTotals] = defaultdict(CaseTotals)
    for trial in run.trials():
        if trial.step == "screen":
            totals[trial.case].add(trial)
    return [totals[case.id].summed_up(case, "The run did not finish.") for case in run.cases()]


def latest_runs(tree: Tree, revision: str | None, suites: Sequence[str]) -> list[StoredRun]:
    """For a named commit, the run that stands for it comes first. For none, HEAD's newest."""
    commit = tree.repository.require(revision) if revision else tree.commit
    chosen: dict[str, StoredRun] = {}
    for run in tree.runs.runs(commit):
        if run.header.command in ("run", "baseline", "check"):
            chosen.setdefault(run.header.suite, run)
    missing = next((name for name in suites if name not in chosen), None)
    if missing or not chosen:
        raise _nothing_stored(revision or "HEAD", missing, others=False)
    names = suites or sorted(chosen)
    standing = {name: tree.runs.standing(commit, name) if revision else [] for name in names}
    return [(standing[name] or [chosen[name]])[0] for name in names]


def _nothing_stored(revision: str, suite: str | None, *, others: bool) -> UsageError:
    what = f"No run of `{suite}`" if suite else "No run"
    why = ": those there are dirty, partial or unfinished" if others else ""
    return UsageError(
        f"{what} is stored for `{revision}`{why}. Run `evalgate run` on a clean checkout of that "
        "commit, or fetch your team's runs with `evalgate sync`."
    )
