"""`evalgate run`: N trials a case, stored under the commit, with no gate."""

from evalgate.commands.results import run_result, whole_result
from evalgate.progress import Progress
from evalgate.records.results import Result
from evalgate.repo.options import RunOptions
from evalgate.repo.scope import Scope
from evalgate.reports.examples import explained
from evalgate.trials.source import prepared


def run(scope: Scope, options: RunOptions, progress: Progress) -> Result:
    suites = []
    with prepared(scope.selected(options, progress), options, progress) as runs:
        for each in runs:
            each.begin("run", partial=bool(options.shard))
        for each in runs:
            measured = each.screen()
            result = run_result(
                each.journal.header, measured, each.calls.used, notes=each.suite.notes
            )
            tree = each.suite.tree
            suites.append(scope.placed(tree, explained(tree, result)))
    flags = scope.flags() + options.flags()
    return whole_result(suites, command="run", project=scope.folder, flags=flags)
