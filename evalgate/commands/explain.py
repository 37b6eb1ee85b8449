"""`check --explain` and `bisect --hunks`: which lines of a change broke a case.

A variant is a checkout of the base with some of the change's parts laid over it.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from evalgate.baselines.holding import Holding
from evalgate.commands.bisect import one_case
from evalgate.config.loading import find_project
from evalgate.config.suites import Suite
from evalgate.environments.checkouts import checked_out
from evalgate.errors import EvalgateError, InconclusiveError, UsageError
from evalgate.gate.evidence import Pairs
from evalgate.gate.sampler import Status
from evalgate.history.bisection import Blamed, PartSearch
from evalgate.history.versions import Versions
from evalgate.integrations.github_event import current_event
from evalgate.progress import Progress
from evalgate.records.cases import Case
from evalgate.records.history import Culprit, SearchOutcome
from evalgate.records.results import CaseResult, Cause, SuiteResult
from evalgate.records.run_files import RunStore
from evalgate.records.trials import total_usage
from evalgate.repo.base_commit import find_base
from evalgate.repo.change import ChangePart, Hunk, SplitChange
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import RunOptions
from evalgate.repo.revision import Revision
from evalgate.repo.tree import Tree
from evalgate.trials.source import TrialSource

_MOST_CASES, _MOST_FILES = 3, 1000
# For one case. A runner's trials are launches.
_MOST_TRIALS, _MOST_LAUNCHES = 300, 100
_WHY_NOT: dict[SearchOutcome | None, str] = {
    "fails_at_good": "the case fails with no part of the change too, so the cause may be a "
    "dependency, an ignored file, a service or the suite's own tests",
    "passes_at_bad": "the case passes in a checkout of the whole change, so the cause may be an "
    "ignored file",
    "ambiguous": "the parts in question do not run apart",
    "found": "the case still fails without the lines that were found",
}


class _Subject(NamedTuple):
    """A suite, and the change to it that is searched."""

    suite: LoadedSuite
    base: Revision
    name_on_base: str
    change: SplitChange
    # The causes that were found for other cases, which are tried first.
    known: list[Hunk]


def with_causes(
    results: Sequence[SuiteResult],
    suites: Sequence[tuple[LoadedSuite, Holding]],
    options: RunOptions,
    progress: Progress,
) -> Iterator[SuiteResult]:
    """Adds causes to a finished check. Whatever goes wrong here leaves its verdict as it is."""
    room = _MOST_CASES
    for result, (suite, holding) in zip(results, suites, strict=True):
        chosen = _failing_differently(result.cases)[:room]
        room -= len(chosen)
        yield _explained(result, chosen, suite, holding, options, progress) if chosen else result


def bisect_hunks(
    tree: Tree, good: str | None, bad: str | None, options: RunOptions, progress: Progress
) -> Culprit:
    """`options.cases` names the case. With no `bad`, the change ends at the working tree."""
    suite, case = one_case(tree, options, progress)
    repository = tree.repository
    first = repository.require(good) if good else find_base(tree, None, current_event()).commit
    if not first:
        raise UsageError("There is no earlier commit to compare with. Name one with `--good`.")
    with (
        Revision(tree, first) as base,
        _subject(suite, base, suite.name, bad and repository.require(bad)) as subject,
    ):
        return _Variants(subject, suite, case, options, progress).search()


def _failing_differently(cases: Sequence[CaseResult]) -> list[CaseResult]:
    """Gives a regressed case for each way of failing, and first one for each check that fails."""
    regressed = [case for case in cases if case.verdict == "regressed"]
    by_failure: dict[object, CaseResult] = {}
    by_check: dict[object, CaseResult] = {}
    # The less often a case passes, the fewer trials its search takes.
    for case in sorted(regressed, key=lambda case: (case.candidate and case.candidate.rate) or 0):
        failure = case.failure
        by_failure.setdefault(failure and (failure.check, failure.reason, failure.output), case)
        by_check.setdefault(failure and failure.check, case)
    return [*{case.id: case for case in (*by_check.values(), *by_failure.values())}.values()]


def _explained(
    result: SuiteResult,
    chosen: Sequence[CaseResult],
    suite: LoadedSuite,
    holding: Holding,
    options: RunOptions,
    progress: Progress,
) -> SuiteResult:
    base, answers, searches = holding.baseline.base, dict[str, Culprit](), list[_Variants]()
    why_not = base.settings.why_no_control(suite.settings) if base else "the base cannot run"
    try:
        if base and not why_not:
            with _subject(suite, base.revision, base.name) as subject:
                for each in chosen:
                    graded, case = _as_it_regressed(each, suite, holding)
                    searches.append(_Variants(subject, graded, case, options, progress))
                    answers[each.id] = searches[-1].search()
    except (EvalgateError, OSError) as error:
        why_not = str(error)
    cases = {case.id: case for case in result.cases}
    for each in chosen:
        said: dict[str, object] = {"cause": (), "cause_note": _could_not_tell(str(why_not))}
        if answer := answers.get(each.id):
            said = {"cause": answer.cause or (), "cause_note": answer.reason}
        cases[each.id] = each.model_copy(update=said)
    used = total_usage([result.summary.total_usage, *(search.used for search in searches)])
    return result.model_copy(
        update={
            "cases": (*cases.values(),),
            "calls": result.calls + sum(search.calls for search in searches),
            "summary": result.summary.model_copy(update={"total_usage": used}),
        }
    )


def _as_it_regressed(
    case: CaseResult, suite: LoadedSuite, holding: Holding
) -> tuple[LoadedSuite, Case]:
    """An edited case may have regressed only as the base asks and grades it."""
    on_base = case.confirmation and case.confirmation.version == "base" and holding.baseline.base
    if on_base and on_base.loaded and not suite.settings.runner:
        version = holding.base_versions[case.id]
        return on_base.loaded.with_cases([version]), version
    return suite, next(each for each in suite.cases if each.id == case.id)


@contextmanager
def _subject(
    suite: LoadedSuite, base: Revision, name_on_base: str, bad: str | None = None
) -> Iterator[_Subject]:
    tree, runner = suite.tree, suite.settings.runner
    repository = tree.repository
    tests = {*map(tree.in_repository, suite.runner.test_files())}

    def defines_the_suite(path: str) -> bool:
        # A dataset's checks need no entry here, as they grade from outside the variant.
        is_test = runner and (runner.is_test_file(path) or runner.is_setup_file(path))
        return is_test or path in tests or suite.inputs.in_dataset(path)

    paths = repository.changed_between(base.commit, bad) if bad else base.changed
    paths = [path for path in paths if not tree.is_baseline(path)]
    if len(paths) > _MOST_FILES:
        raise UsageError(f"the change has over {_MOST_FILES:,} files, too many to search.")
    with ExitStack() as stack:
        after = stack.enter_context(checked_out(repository, bad)).root if bad else tree.root
        # The control's checkout will not do, as running has altered it.
        with checked_out(repository, base.commit) as before:
            change = SplitChange(before.root, after, paths, defines_the_suite)
        yield _Subject(suite, base, name_on_base, change, [])


class _Variants(Versions[frozenset[ChangePart]]):
    def __init__(
        self,
        subject: _Subject,
        suite: LoadedSuite,
        case: Case,
        options: RunOptions,
        progress: Progress,
    ) -> None:
        super().__init__(suite, case, options, progress)
        self._subject = subject
        self._whole = _parts_of(subject.change.hunks)
        self._trials_left = _MOST_LAUNCHES if self.by_launch else _MOST_TRIALS
        self._by_hunk = PartSearch(self._try, self.by_launch)

    def search(self) -> Culprit:
        self.progress.begin(f"{self.suite.name}: finding what broke {self.case.id}", None)
        cause: list[Cause] = []
        with self:
            try:
                edits, pairs = self._edits_at_fault()
                cause = [*map(self._subject.change.described, edits)]
                note = _confirmed_by(pairs)
            except InconclusiveError as error:
                note = _could_not_tell(str(error))
        outcome = self._by_hunk.outcome or "unconfirmed"
        if outcome == "found":
            outcome = "unconfirmed"
        return Culprit(
            result="found" if cause else outcome,
            reason=note,
            suite=self.suite.name,
            case=self.case.id,
            cause=tuple(sorted(cause, key=lambda each: (each.path, each.line))),
            calls=self.calls,
        )

    def _edits_at_fault(self) -> tuple[list[Hunk], Pairs]:
        """Gives the lines, or whole hunks, or else raises InconclusiveError with the reason."""
        hunks, known = self._subject.change.hunks, self._subject.known
        if not hunks:
            raise InconclusiveError("nothing has changed but the suite's own cases and checks")
        if not self.sample(self._whole, 1 if self.by_launch else 2):
            raise InconclusiveError(f"a checkout of the change fails: {self.problems[self._whole]}")
        for edit in known:
            rest = (*self._whole.difference(edit),)
            if same := self._by_hunk.confirm([edit], frozenset([edit, rest])):
                return [edit], same.pairs
        if not (found := self._by_hunk.find(hunks)):
            unconfirmed = "fresh trials confirmed no part of the change"
            raise InconclusiveError(_WHY_NOT.get(self._by_hunk.outcome, unconfirmed))
        narrowed = [each for blamed in found for each in self._lines_of(blamed) or [blamed]]
        edits = [edit for each in narrowed for edit in each.parts]
        known += edits if len(edits) == 1 else []
        return edits, narrowed[-1].pairs

    def _lines_of(self, blamed: Blamed[Hunk]) -> list[Blamed[Hunk]]:
        """Searches a hunk's lines as hunks of their own. Empty where it cannot be narrowed."""

        def among_the_rest(lines: frozenset[Hunk], count: int) -> Sequence[Status] | None:
            return self._try(blamed.beside | lines, count)

        [hunk, *others] = blamed.parts
        if len(hunk) > 1 and not others:
            with suppress(InconclusiveError):
                return PartSearch(among_the_rest, self.by_launch).find([(part,) for part in hunk])
        return []

    def _try(self, hunks: frozenset[Hunk], count: int) -> Sequence[Status] | None:
        self._trials_left -= count
        if self._trials_left < 0:
            raise InconclusiveError("the search reached its ceiling of trials")
        return self.sample(_parts_of(hunks), count)

    def excuse_for_crash(self, version: frozenset[ChangePart], run: TrialSource) -> str | None:
        whole = self.tallies.get(self._whole)
        return "it lacks a part that it needs" if whole and not whole.crashes else None

    def check_out(self, version: frozenset[ChangePart], cleanup: ExitStack) -> tuple[Tree, Suite]:
        today, base = self._subject.suite.tree, self._subject.base
        checkout = cleanup.enter_context(checked_out(today.repository, base.commit))
        try:
            self._subject.change.lay_over(checkout.root, version)
        except OSError as error:
            raise UsageError(f"its files cannot be written ({error})") from None
        # The change may move the configuration, or rename the suite.
        places = [today.config_path, *([base.committed.path] if base.committed else [])]
        names = (self._subject.suite.name, self._subject.name_on_base)
        files = (checkout.root / place for place in places)
        for project in filter(None, (find_project(file) for file in files if file.is_file())):
            for settings in filter(None, map(project.config.suites.get, names)):
                tree = Tree(today.repository, project, base.commit, checkout)
                # Its trials say nothing of any commit, so they go when its checkout does.
                tree.runs = RunStore(checkout.scratch, tree.prefix)
                return tree, settings
        raise UsageError(f"it has no configuration for `{self.suite.name}`")


def _parts_of(hunks: Iterable[Hunk]) -> frozenset[ChangePart]:
    return frozenset(part for hunk in hunks for part in hunk)


def _confirmed_by(pairs: Pairs) -> str:
    without = pairs.both_passed + pairs.only_base_passed
    with_it = pairs.both_passed + pairs.only_candidate_passed
    return f"The case passed {without} of {pairs.total} without that edit, and {with_it} with it."


def _could_not_tell(why: str) -> str:
    reason = " ".join(why.split()).rstrip(".")
    return f"Could not tell which lines broke it: {reason[:1].lower()}{reason[1:]}."
