"""`evalgate bisect`: which commit broke a case. Each commit runs from a temporary checkout."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Generic, TypeVar

from evalgate.baselines.suite_baseline import Follower
from evalgate.checks.grader import Grader
from evalgate.config.environments import EnvironmentSettings
from evalgate.config.suites import Suite
from evalgate.environments.git import Commit, Repository
from evalgate.errors import InconclusiveError, MissingKeyError, UsageError
from evalgate.gate.sampler import Status, TrialRequest
from evalgate.history import bisection
from evalgate.history.bisection import BreakSearch
from evalgate.progress import Progress
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.records.history import Culprit, Tried
from evalgate.records.matching import Place
from evalgate.records.runs import Rate
from evalgate.records.trials import Usage, total_usage
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import RunOptions
from evalgate.repo.revision import Revision
from evalgate.repo.scope import Scope
from evalgate.repo.tree import Tree
from evalgate.trials.source import TrialSource

V = TypeVar("V")

_CANARIES = 3
_ENVIRONMENT_KEYS = set(EnvironmentSettings.model_fields)
_MOST_FILES = 500


def bisect(tree: Tree, good: str, bad: str, options: RunOptions, progress: Progress) -> Culprit:
    """`options.cases` names the case."""
    suite, case = one_case(tree, options, progress)
    commits, merged = _commits(tree.repository, good, bad)
    with closing(_Commits(suite, case, commits, options, progress)) as samples:
        progress.begin(f"{suite.name}: bisecting", None)
        after_good = [index for index in range(len(commits)) if index not in merged]
        search = BreakSearch(
            samples.sample,
            samples.known(),
            samples.touching_the_same,
            by_launch=bool(suite.settings.runner),
        )
        found = search.search(after_good, merged)
        progress.end()
    return Culprit(
        result=found.outcome,
        reason=_reason(found, case.id, commits, samples.problems),
        suite=suite.name,
        case=case.id,
        first_bad=None if found.first_bad is None else commits[found.first_bad].sha,
        candidates=tuple(commits[index].sha for index in found.candidates),
        tried=tuple(
            Tried(
                commit=commits[index].sha,
                subject=commits[index].subject,
                counts=found.seen.get(index),
                skipped=samples.problems.get(index, "no reply") if index in found.skipped else None,
            )
            for index in sorted({*found.seen, *found.skipped})
        ),
        calls=samples.calls,
    )


def one_case(tree: Tree, options: RunOptions, progress: Progress) -> tuple[LoadedSuite, Case]:
    selected = Scope.of(tree).selected(replace(options, fresh=True), progress)
    matched = [f"{case.id}` in `{suite.name}" for suite, cases in selected for case in cases]
    if len(matched) > 1:
        raise UsageError(
            f"That matches {listed(matched)}. Name one case, with `--suite` if need be."
        )
    [(suite, [case])] = selected
    # Today's checks must be usable, or every version would be skipped for their fault.
    if not suite.settings.runner:
        Grader(suite.settings, [case], suite.environment).close()
    return suite, case


def _commits(repository: Repository, good: str, bad: str) -> tuple[list[Commit], range]:
    """Oldest first, and the places of those that do not hold the good commit."""
    first, last = repository.require(good), repository.require(bad)
    if first == last or repository.merge_base(first, last) != first:
        raise UsageError(
            f"`{good}` does not come before `{bad}`. Name an earlier commit as `--good`."
        )
    commits = repository.first_parents(f"{first}..{last}")[::-1]
    # A good commit on a merged branch is not the parent of the first commit after it.
    before = dict.fromkeys([first, *repository.parents(commits[0].sha)[:1]])
    commits = [repository.first_parents(sha, 1)[0] for sha in before] + commits
    holding = {*repository.git("rev-list", "--ancestry-path", f"{first}..{last}").split()}
    return commits, range(1, next(at for at, commit in enumerate(commits) if commit.sha in holding))


class Versions(ABC, Generic[V]):
    """Several versions of the system, each run from a checkout on today's case and checks."""

    def __init__(
        self,
        suite: LoadedSuite,
        case: Case,
        options: RunOptions,
        progress: Progress,
        canaries: Sequence[Case] = (),
    ) -> None:
        """A version that crashes on the `canaries` too is taken not to run."""
        self.suite, self.case, self._progress = suite, case, progress
        self._options = replace(options, fresh=True, resume=False)
        self.calls = 0
        self.used: Usage | None = None
        # Why each version that cannot run cannot.
        self.problems: dict[V, str] = {}
        self._canaries = canaries
        self._working: set[V] = set()
        # The one that was used last comes last.
        self._open_runs: dict[V, tuple[TrialSource | None, ExitStack]] = {}

    @abstractmethod
    def _check_out(self, version: V, cleanup: ExitStack) -> tuple[Tree, Suite]:
        """Gives its tree and its own settings, or raises UsageError."""

    def close(self, keep: int = 0) -> None:
        while len(self._open_runs) > keep:
            run, cleanup = self._open_runs.pop(next(iter(self._open_runs)))
            if run:
                self.calls += run.calls.made
                self.used = total_usage([self.used, run.calls.used])
            cleanup.close()

    def sample(self, version: V, count: int) -> Sequence[Status] | None:
        run = None if version in self.problems else self._run_at(version)
        if not run:
            return None
        requests = [TrialRequest(self.case.id, "candidate", "screen")] * count
        try:
            seen = [observed.status for observed in run.sample(requests)]
        except UsageError as error:
            # A provider may refuse the settings that this version has.
            self.problems[version] = str(error).splitlines()[0]
            return None
        problem = self._why_not_itself(run) or self._why_broken(version, run, seen)
        if self._options.budget.spent:
            raise InconclusiveError(f"The search stopped early: {run.calls.stopped}")
        if problem:
            self.problems[version] = problem
            return None
        return seen

    def _run_at(self, version: V) -> TrialSource | None:
        """Each open version has its own workers, so only the two that a pair needs stay open."""
        if version not in self._open_runs:
            self.close(keep=1)
            with ExitStack() as cleanup:
                self._open_runs[version] = self._open(version, cleanup), cleanup.pop_all()
        self._open_runs[version] = self._open_runs.pop(version)
        return self._open_runs[version][0]

    def _open(self, version: V, cleanup: ExitStack) -> TrialSource | None:
        today, then = self.suite, None
        try:
            tree, then = self._check_out(version, cleanup)
            # A version from before these keys were set needs what they give all the same.
            own = {key: getattr(then, key) for key in then.model_fields_set & _ENVIRONMENT_KEYS}
            settings = today.settings.model_copy(update={"target": then.target, **own})
            suite = today.against(tree, settings)
            run = TrialSource(suite, (self.case, *self._canaries), self._options, self._progress)
        except UsageError as error:
            if isinstance(error, MissingKeyError) and then and then.target == today.settings.target:
                raise
            self.problems[version] = str(error).splitlines()[0]
            return None
        cleanup.callback(run.close)
        run.begin("bisect", 0, partial=True)
        return run

    def _why_not_itself(self, run: TrialSource) -> str | None:
        why = run.suite.environment.why_not_independent()
        return why and f"it {why}"

    def _why_broken(self, version: V, run: TrialSource, seen: Sequence[Status]) -> str | None:
        """A crash on this case alone is a failure; a crash on every case says nothing of it."""
        if set(seen) == {Status.CRASH} and version not in self._working and self._canaries:
            others = run.sample(
                [TrialRequest(case.id, "candidate", "canary") for case in self._canaries]
            )
            if {observed.status for observed in others} == {Status.CRASH}:
                return "it crashes on other cases too"
        self._working.add(version)
        return run.calls.stopped


class _Commits(Versions[int]):
    def __init__(
        self,
        suite: LoadedSuite,
        case: Case,
        commits: Sequence[Commit],
        options: RunOptions,
        progress: Progress,
    ) -> None:
        others = [other for other in suite.cases if other.id != case.id]
        canaries = others[:: max(1, len(others) // _CANARIES)][:_CANARIES]
        super().__init__(suite, case, options, progress, canaries)
        self.commits = commits

    def touching_the_same(self, index: int) -> set[int]:
        repository, sha = self.suite.tree.repository, self.commits[index].sha
        files = repository.changed_between(repository.parents(sha)[0], sha)[:_MOST_FILES]
        span = f"{sha}..{self.commits[-1].sha}"
        later = repository.git(
            "--literal-pathspecs", "rev-list", "--first-parent", span, "--", *files
        )
        return {at for at, commit in enumerate(self.commits) if commit.sha in later}

    def known(self) -> dict[int, Rate]:
        store, fingerprint = self.suite.tree.runs, self.suite.fingerprints[self.case.id]
        known: dict[int, Rate] = {}
        for index, commit in enumerate(self.commits):
            for run in store.runs(commit.sha, self.suite.name):
                header = run.header
                if header.stands_for_commit or (header.command == "bisect" and header.finished):
                    for case in run.cases():
                        same = (case.id, case.fingerprint) == (self.case.id, fingerprint)
                        if same and case.candidate and case.candidate.measured and not case.reused:
                            known.setdefault(index, case.candidate)
        return known

    def _check_out(self, version: int, cleanup: ExitStack) -> tuple[Tree, Suite]:
        today = self.suite
        revision = cleanup.enter_context(Revision(today.tree, self.commits[version].sha))
        then = revision.suite(today.name)
        if then is None and (place := self._former_place(revision)):
            folder, name = place
            revision = revision.in_folder(folder)
            then = revision.suite(name)
        if then is None:
            raise UsageError(f"it has no usable configuration for `{today.name}`")
        return revision.tree, then

    def _open(self, version: int, cleanup: ExitStack) -> TrialSource | None:
        if run := super()._open(version, cleanup):
            # A commit that turned out not to be itself leaves nothing for a later search to reuse.
            cleanup.callback(lambda: version in self.problems or run.sum_up())
        return run

    def _former_place(self, revision: Revision) -> Place | None:
        """The suite that had the case then, before a rename, a split or a merge."""
        follower = Follower(self.suite.tree, revision)
        follower.note(self.suite)
        was = follower.baseline(self.suite.name).before.get(self.case.id)
        return was.origin.place if was else None


def _reason(
    found: bisection.Bisection, case: str, commits: Sequence[Commit], problems: dict[int, str]
) -> str:
    suspects = listed(commits[index].sha[:7] for index in found.candidates)
    if found.first_bad is not None:
        return f"`{commits[found.first_bad].sha[:12]}` broke `{case}`, confirmed against its parent"
    if found.outcome == "fails_at_good":
        return (
            f"`{case}` fails at the good commit too. Name an earlier one, unless the model drifted "
            "or checkouts lack an untracked file"
        )
    if found.outcome == "passes_at_bad":
        return f"`{case}` passes at the bad commit. Changes that are not committed are not searched"
    if found.outcome == "ambiguous":
        return f"One of {suspects} broke `{case}`; commits that cannot run hide which"
    ends = [index for index in (0, len(commits) - 1) if index in problems]
    cause = f"`{commits[ends[0]].sha[:7]}` cannot run: {problems[ends[0]]}" if ends else ""
    return f"No commit was confirmed to have broken `{case}`. {cause or f'Likeliest: {suspects}'}"
