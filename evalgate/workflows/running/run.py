"""`evalgate run`: N trials a case, stored under the commit, with no gate."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from evalgate.records.cases import Case
from evalgate.records.results import Result
from evalgate.runner.budget import Budget
from evalgate.runner.progress import Progress
from evalgate.workflows.project.options import RunOptions
from evalgate.workflows.project.suites import LoadedSuite, load_selected
from evalgate.workflows.project.workspace import Workspace
from evalgate.workflows.running.results import run_result, whole_result
from evalgate.workflows.running.suite_run import SuiteRun


@contextmanager
def prepared(
    selected: Sequence[tuple[LoadedSuite, Sequence[Case]]], options: RunOptions, progress: Progress
) -> Iterator[list[SuiteRun]]:
    """All at once, so that a mistake in the last suite is found before the first is paid for."""
    budget = Budget(options.max_calls, options.max_cost)
    with ExitStack() as stack:
        yield [
            stack.enter_context(SuiteRun(suite, cases, options, budget, progress))
            for suite, cases in selected
        ]


def run(workspace: Workspace, options: RunOptions, progress: Progress) -> Result:
    suites = []
    with prepared(load_selected(workspace, options, progress), options, progress) as runs:
        for each in runs:
            each.begin("run", partial=bool(options.shard))
        for each in runs:
            measured = each.screen()
            suites.append(run_result(each.header, measured, each.used))
    return whole_result(suites, command="run", project=workspace.prefix, flags=options.flags())
