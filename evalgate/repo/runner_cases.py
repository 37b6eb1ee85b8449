"""The cheapest way to learn a runner's cases, given what the command will do with them."""

from collections.abc import Sequence

from evalgate.calls.launches import Launch
from evalgate.calls.path import SuiteCalls
from evalgate.config.runners import RunnerSettings
from evalgate.environments.model_calls import DIRECT
from evalgate.errors import InconclusiveError, UsageError
from evalgate.gate.holds import is_stable
from evalgate.progress import Progress
from evalgate.records.baselines import Baseline
from evalgate.records.cases import Case
from evalgate.repo.globs import has_tag
from evalgate.repo.options import CheckOptions, RunOptions
from evalgate.repo.tree import Tree
from evalgate.runners.external import ExternalRunner, Listing
from evalgate.runners.rows import ResultRow
from evalgate.runners.tool import Hung, Mistake, Tool, ToolLaunch


def external_runner(
    tree: Tree,
    name: str,
    baseline: Baseline | None,
    progress: Progress,
    options: RunOptions | None,
    calls: SuiteCalls | None,
) -> ExternalRunner:
    """`options` is None where no trials follow."""
    settings = tree.project.config.suites[name]

    def find_cases(runner: ExternalRunner) -> Listing:
        search = _Search(tree, name, baseline, runner.tool)
        progress.begin(f"{name}: starting the runner", None)
        try:
            return search.listing(options, calls)
        finally:
            progress.end()

    return ExternalRunner(settings, tree.environment(settings), progress, find_cases)


class _Search:
    """The launches that it takes to know the cases, beside what the baseline says of them."""

    def __init__(self, tree: Tree, name: str, baseline: Baseline | None, tool: Tool) -> None:
        self._tree, self._name, self._tool = tree, name, tool
        self._settings = tree.project.config.suites[name]
        entries, policy = baseline.cases if baseline else {}, tree.project.config.gate.policy
        self._recorded = {case: entry.fingerprint for case, entry in entries.items()}
        self._stable = {
            case for case, each in entries.items() if is_stable(each, policy) and not each.retired
        }
        self._needs_keys = False
        self._launches: list[ToolLaunch] = []
        # For each case, the first row that measures it, or else the first.
        self._rows: dict[str, ResultRow] = {}

    def listing(self, options: RunOptions | None, calls: SuiteCalls | None) -> Listing:
        settings = self._settings
        # Only a baseline can say that a test is meant to be skipped for want of a key. So with
        # none, a check keeps the test as unmeasured, and so does the base's listing for it.
        self._needs_keys = not self._recorded and (not options or isinstance(options, CheckOptions))
        trials = _first_trials(options, settings.trials)
        # `--case` takes globs too, so only the baseline can show that it names ids.
        named = {*options.cases} if options else set()
        only = dict.fromkeys(sorted(named)) if named and named < self._recorded.keys() else None
        runs_all = options and trials and not (options.filtered or options.unrecorded)
        # A launch of every case would pay for those that a check leaves out or has stored.
        by_case = settings.reuses_trials or any(map(has_tag, settings.watch or ()))
        by_case = by_case and isinstance(options, CheckOptions)
        must_not_run = options and options.no_calls
        prefers_a_list = must_not_run or (not only and (by_case or not runs_all))
        assert isinstance(settings.target, RunnerSettings)
        if prefers_a_list and settings.target.lists_cases:
            self._add(self._tool.launch({}, settings.timeout))
            return self._found(kept=())
        if must_not_run:
            return self._remembered()
        stored = calls.replays if calls and trials else None
        router = Launch(calls, stored if stored and not stored.fresh else None) if calls else DIRECT
        # It takes two launches to say that a case is gone.
        for _ in range(max(trials if runs_all or only else 0, 2)):
            self._add(self._tool.launch(only, settings.timeout, router))
            if self._is_settled({*(only or self._recorded)}):
                break
        return self._found(kept=self._launches)

    def _add(self, launch: ToolLaunch) -> None:
        if isinstance(launch.fault, Mistake):
            raise UsageError(launch.gap_at(""))
        self._launches.append(launch)
        for name, row in launch.rows.items():
            if name not in self._rows or (row.measured and not self._rows[name].measured):
                self._rows[name] = row

    def _is_settled(self, expected: set[str]) -> bool:
        """Whether every case has said what it is, or no further launch could help."""
        rows = self._rows.values()
        in_doubt = any(row.status == "error" and row.content is None for row in rows)
        known = bool(rows) and expected <= self._rows.keys() and not in_doubt
        spent = len(self._launches) > self._settings.retries
        hopeless = spent and not any(row.measured for row in rows)
        return known or hopeless or isinstance(self._launches[-1].fault, Hung)

    def _found(self, kept: Sequence[ToolLaunch]) -> Listing:
        cases, fingerprints = [], {}
        for name, row in self._rows.items():
            is_missed = name in self._stable or (self._needs_keys and row.lacks_a_key)
            if row.status != "skip" or is_missed:
                cases.append(row.case())
                # A case that ended early may not have said what it is.
                is_mute = row.content is None and row.status != "pass" and name in self._recorded
                fingerprints[name] = self._recorded[name] if is_mute else row.fingerprint
        for name, fingerprint in self._recorded.items():
            if name not in self._rows and not self._is_gone(name):
                cases.append(Case(id=name, input=None))
                fingerprints[name] = fingerprint
        if not cases:
            gaps = [each.gap_at(start) for each in self._launches for start in each.gaps]
            raise InconclusiveError(gaps[-1] if gaps else "The runner skips every case.")
        return Listing(cases, fingerprints, frozenset(self._rows.keys() - fingerprints), kept)

    def _is_gone(self, case: str) -> bool:
        """Whether a recorded case with no row was removed. If not, it stays, and is unmeasured."""
        if any(each.asked and case not in each.asked for each in self._launches):
            return False
        if case not in self._stable and self._rows:
            return True
        return any(each.gap_at(case) is None for each in self._launches)

    def _remembered(self) -> Listing:
        """The cases as they were in the last whole run, or else as the baseline has them."""
        for run in self._tree.runs.runs(suite=self._name):
            if run.header.finished and not run.header.partial and (cases := run.cases()):
                return Listing(
                    [Case(id=case.id, input=case.input, tags=case.tags) for case in cases],
                    {case.id: case.fingerprint for case in cases},
                )
        if not self._recorded:
            raise UsageError(
                f"The runner of `{self._name}` can list its cases only by running them, and no run "
                "or baseline is stored. Run `evalgate run --trials 1` first."
            )
        return Listing([Case(id=case, input=None) for case in self._recorded], self._recorded)


def _first_trials(options: RunOptions | None, usual: int) -> int:
    """How many trials the command is sure to make of each case that it chooses."""
    if options is None or options.resume or (isinstance(options, CheckOptions) and options.shards):
        return 0
    return options.trials or (1 if isinstance(options, CheckOptions) and options.quick else usual)
