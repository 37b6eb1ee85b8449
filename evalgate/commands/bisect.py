"""`evalgate bisect`: which commit broke a case."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from evalgate.baselines.suite_baseline import Follower
from evalgate.checks.grader import Grader
from evalgate.config.suites import Suite
from evalgate.environments.git import Commit, Repository
from evalgate.errors import InconclusiveError, UsageError
from evalgate.gate.sampler import Status, TrialRequest
from evalgate.history.bisection import Bisection, Found
from evalgate.history.versions import Versions
from evalgate.progress import Progress
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.records.history import Culprit, Tried
from evalgate.records.runs import Rate
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import RunOptions
from evalgate.repo.revision import Revision
from evalgate.repo.scope import Scope
from evalgate.repo.tree import Tree
from evalgate.trials.source import TrialSource

_CANARIES = 3
_MOST_FILES = 500
# In looking for a fix after a break: the commits to try that touch its files, and the others.
_MOST_RELATED, _MOST_OTHERS = 24, 8
_PROBE_TRIALS = 8
_REASONS = {
    "found": "`{first:.12}` broke `{case}`, confirmed against its parent",
    "fails_at_good": "`{case}` fails at the good commit too. Name an earlier one, unless the model "
    "drifted or checkouts lack an untracked file",
    "passes_at_bad": "`{case}` passes at the bad commit. Changes that are not committed are not "
    "searched",
    "ambiguous": "One of {suspects} broke `{case}`; commits that cannot run hide which",
    "unconfirmed": "No commit was confirmed to have broken `{case}`. {hint}",
}


def bisect(tree: Tree, good: str, bad: str, options: RunOptions, progress: Progress) -> Culprit:
    """`options.cases` names the case."""
    suite, case = one_case(tree, options, progress)
    first, merged, later = _commits(tree.repository, good, bad)
    every = [first, *merged, *later]
    with _Commits(suite, case, options, progress) as commits:
        progress.begin(f"{suite.name}: bisecting", None)
        found = commits.last_break([first, *later])
        # The merged line lacks fixes that the good commit has, so it is searched only now.
        if merged and found.first_bad == later[0]:
            earlier = commits.last_break([*merged, later[0]])
            found = earlier if earlier.pairs else found
    shas = tuple(commit.sha for commit in found.suspects)
    suspects = listed(sha[:7] for sha in shas)
    hint = f"Likeliest: {suspects}"
    if end := next(filter(commits.problems.get, (first, later[-1])), None):
        hint = f"`{end.sha[:7]}` cannot run: {commits.problems[end]}"
    return Culprit(
        result=found.outcome,
        reason=_REASONS[found.outcome].format(
            case=case.id, first="".join(shas[:1]), suspects=suspects, hint=hint
        ),
        suite=suite.name,
        case=case.id,
        first_bad=shas[0] if found.first_bad else None,
        candidates=() if found.first_bad else shas,
        tried=tuple(filter(None, map(commits.tried, every))),
        calls=commits.calls,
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


def _commits(
    repository: Repository, good: str, bad: str
) -> tuple[Commit, list[Commit], list[Commit]]:
    """Gives the good commit, the line that it was merged into if any, and those that hold it."""
    first, last = repository.require(good), repository.require(bad)
    holding = {*repository.git("rev-list", "--ancestry-path", f"{first}..{last}").split()}
    if last not in holding:
        raise UsageError(
            f"`{good}` does not come before `{bad}`. Name an earlier commit as `--good`."
        )
    length = len(repository.first_parents(f"{first}..{last}"))
    # One more takes in the commit that this line starts from, which need not be the good one.
    line = repository.first_parents(last, length + 1)[::-1]
    merged = [commit for commit in line if commit.sha not in holding and commit.sha != first]
    later = [commit for commit in line if commit.sha in holding]
    return repository.first_parents(first, 1)[0], merged, later


class _Commits(Versions[Commit]):
    def __init__(
        self, suite: LoadedSuite, case: Case, options: RunOptions, progress: Progress
    ) -> None:
        super().__init__(suite, case, options, progress)
        others = [other for other in suite.cases if other.id != case.id]
        self.canaries = others[:: max(1, len(others) // _CANARIES)][:_CANARIES]

    def last_break(self, line: Sequence[Commit]) -> Found[Commit]:
        """A case may break, be fixed and break again. The last break is the one to mend."""
        known = {commit: rate for commit in line if (rate := self._stored(commit))}
        found = Bisection(line, self.sample, known, self.by_launch).run()
        while found.first_bad and (fixed := self._fixed_after(found.first_bad, line, known)):
            later = Bisection(line[line.index(fixed) :], self.sample, known, self.by_launch).run()
            if not later.pairs:
                break
            found = later
        return found

    def tried(self, commit: Commit) -> Tried | None:
        tally, skipped = self.tallies.get(commit), self.problems.get(commit)
        if tally and tally.erroring:
            skipped = skipped or "no reply"
        counts = (
            Rate(passes=tally.passes, trials=tally.measured) if tally and tally.measured else None
        )
        if not (counts or skipped):
            return None
        return Tried(commit=commit.sha, subject=commit.subject, counts=counts, skipped=skipped)

    def check_out(self, version: Commit, cleanup: ExitStack) -> tuple[Tree, Suite]:
        today = self.suite
        revision = cleanup.enter_context(Revision(today.tree, version.sha))
        then = revision.suite(today.name)
        if then is None:
            # Another suite may have had the case, before a rename, a split or a merge.
            follower = Follower(today.tree, revision)
            follower.note(today)
            if was := follower.baseline(today.name).before.get(self.case.id):
                revision = revision.in_folder(was.origin.place.folder)
                then = revision.suite(was.origin.place.suite)
        if then is None:
            raise UsageError(f"it has no usable configuration for `{today.name}`")
        return revision.tree, then

    def excuse_for_crash(self, version: Commit, run: TrialSource) -> str | None:
        others = [TrialRequest(case.id, "candidate", "canary") for case in self.canaries]
        all_crash = {observed.status for observed in run.sample(others)} == {Status.CRASH}
        return "it crashes on other cases too" if all_crash else None

    def finish(self, version: Commit, run: TrialSource) -> None:
        super().finish(version, run)
        # A later search reuses the counts, unless the commit turned out not to be itself.
        if version not in self.problems:
            run.sum_up()

    def _stored(self, commit: Commit) -> Rate | None:
        wanted = (self.case.id, self.suite.fingerprints[self.case.id])
        for run in self.suite.tree.runs.runs(commit.sha, self.suite.name):
            header = run.header
            if header.stands_for_commit or (header.command == "bisect" and header.finished):
                for case in run.cases():
                    if case.fresh_counts and (case.id, case.fingerprint) == wanted:
                        return case.fresh_counts
        return None

    def _fixed_after(
        self, broke: Commit, line: Sequence[Commit], known: dict[Commit, Rate]
    ) -> Commit | None:
        """Finds the latest commit that passes again. A fix mostly touches the break's files."""
        repository, later = self.suite.tree.repository, line[line.index(broke) + 1 : -1]
        files = repository.changed_between(f"{broke.sha}^", broke.sha)[:_MOST_FILES]
        walk = ("rev-list", "--first-parent", f"{broke.sha}..{line[-1].sha}")
        related = repository.git("--literal-pathspecs", *walk, "--", *files)
        chosen = {
            *_spread(later, _MOST_OTHERS),
            *_spread([commit for commit in later if commit.sha in related], _MOST_RELATED),
            *(commit for commit in known if not known[commit].failures),
        }
        chosen -= {commit for commit in known if not known[commit].passes}
        chosen -= {commit for commit, tally in self.tallies.items() if tally.failures > 1}
        newest_first = (commit for commit in reversed(later) if commit in chosen)
        # A spent budget takes nothing from the answer that is confirmed already.
        with suppress(InconclusiveError):
            return next(filter(self._passes, newest_first), None)
        return None

    def _passes(self, commit: Commit) -> bool:
        """Most of these commits fail, and one trial is enough to show that."""
        if self.sample(commit, 1) != [Status.PASS]:
            return False
        more = self.sample(commit, _PROBE_TRIALS - 1) or ()
        return more.count(Status.PASS) >= _PROBE_TRIALS - 2


def _spread(commits: Sequence[Commit], most: int) -> Sequence[Commit]:
    return commits[:: math.ceil(len(commits) / most) or 1]
