"""Where one suite's trials come from, on either side. It hides whether they come in launches."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, count

from evalgate.gate.sampler import WHOLE_SUITE, Member, Observation, Status, TrialRequest
from evalgate.progress import Progress
from evalgate.records.cases import Case
from evalgate.records.results import SuiteResult
from evalgate.records.runs import Counts, MeasuredCase
from evalgate.records.trials import Side, Step, Trial, Version, total_usage
from evalgate.repo.loaded_suite import LoadedSuite, calls_for
from evalgate.repo.options import RunOptions
from evalgate.runners.runner import Runner
from evalgate.trials.journal import Journal, new_header
from evalgate.trials.retries import OpenSide, SideCalls
from evalgate.trials.reusing import Reusing
from evalgate.trials.totals import CaseTotals

# Requests that are served together, each under its position in the batch.
_Block = dict[int, TrialRequest]
# A case that has failed so often in launches of its own does not fail for another launch's sake.
_FAILURES_ALONE = 3


class TrialSource:
    """Creating one checks all that can be checked without a call. `begin` starts its journal."""

    def __init__(
        self, suite: LoadedSuite, cases: Sequence[Case], options: RunOptions, progress: Progress
    ) -> None:
        self.suite, self.cases, self.progress, self._options = suite, cases, progress, options
        self.calls = suite.calls or calls_for(suite.tree, suite.settings, options, progress)
        self.reuse = Reusing(suite, self.calls)
        self.block_size = WHOLE_SUITE if suite.settings.runner else 1
        # A side is opened once more for the base's versions of edited cases.
        self.sides: dict[tuple[Side, Version], OpenSide] = {}
        # All the command's sources. Only one at a time keeps its workers and services.
        self.together_with: Sequence[TrialSource] = ()
        # Each side has faults of its own. Without the candidate's trials, no others are of use.
        self._side_calls: dict[Side, SideCalls] = {
            "candidate": SideCalls(self.calls),
            "control": SideCalls(self.calls, essential=False),
        }
        # Trials past the first N that an earlier attempt at this run already paid for.
        self._paid: dict[TrialRequest, deque[Observation]] = defaultdict(deque)
        self._blocks = count()
        # A runner's two sides may be launched at once, unless they share what `carry` names or the
        # user has said how many launches may run. The trials decide the rest.
        is_set = options.concurrency or "concurrency" in suite.settings.model_fields_set
        self._may_overlap = bool(suite.settings.runner) and not (is_set or suite.settings.carry)
        # How each case's trials have ended with this change, less the failures that were reused.
        self._endings: Counter[tuple[str, str]] = Counter()
        self._open = ExitStack()
        self._open.callback(self.reuse.prune)
        self.open_side("candidate", suite.runner)

    def close(self) -> None:
        self._open.close()

    def open_side(self, side: Side, runner: Runner, base_versions: Sequence[Case] = ()) -> None:
        """Raises UsageError for whatever can be known to be wrong without a call."""
        opened = OpenSide(runner, base_versions or self.cases, self._side_calls[side])
        self.sides[side, "base" if base_versions else "current"] = opened
        self._open.callback(opened.close)

    def rest(self) -> None:
        for side in self.sides.values():
            side.close()

    def why_gave_up(self, side: Side) -> str | None:
        return self._side_calls[side].stopped

    def begin(
        self,
        command: str,
        trials: int | None = None,
        *,
        at_least: Mapping[str, int] = {},
        partial: bool = False,
        base: str | None = None,
        variant: str | None = None,
    ) -> None:
        """`trials`, or else `--trials`, replaces the suite's N, each case's own and `at_least`."""
        options, usual = self._options, self.suite.settings.trials
        wanted = {c.id: max(c.trials or usual, at_least.get(c.id, 0)) for c in self.cases}
        if (fixed := options.trials if trials is None else trials) is not None:
            wanted, usual = dict.fromkeys(wanted, fixed), fixed
        elif at_least and wanted:
            [(usual, _)] = Counter(wanted.values()).most_common(1)
        said = {"command": command, "shard": options.shard, "base": base, "variant": variant}
        header = new_header(self.suite, self.cases, trials=usual, partial=partial, **said)
        journal = self.journal = Journal(self.suite, self.cases, wanted, header, options.resume)
        self._open.callback(journal.close)
        self._open.callback(self._store_spending)
        for trial in journal.earlier.trials() if journal.earlier else ():
            self._take_back(trial)

    def take_over(self, shards: Sequence[SuiteResult]) -> None:
        """Counts what other machines spent on this run's first N trials."""
        for shard in shards:
            self.calls.count(shard.calls, shard.summary.total_usage)
        self.journal.models |= {model for shard in shards for model in shard.models}
        self.reuse.take_over(shards)

    def screen(self, made_elsewhere: Sequence[MeasuredCase] = ()) -> list[MeasuredCase]:
        """Makes the first N trials of each case, less those that are already stored."""
        wanted = self.journal.wanted
        done = {
            c.id: c for c in made_elsewhere if c.candidate and c.candidate.trials >= wanted[c.id]
        }
        self._screen({case: wanted[case] for case in wanted if case not in done}, "screen")
        if self.calls.replays and self.calls.replays.only_full_sets:
            # The other stored answers are free too, and keep one lucky answer from deciding.
            free = filter(self.reuse.was_free, wanted)
            self._screen(dict.fromkeys(free, self.suite.settings.trials), "screen")
        return self.sum_up(done)

    def screen_again(
        self, measured: Sequence[MeasuredCase], cases: Collection[str], why: str
    ) -> list[MeasuredCase]:
        """Repeats these cases' first trials with real calls, as all that follow will be."""
        self.reuse.stop(why, cases)
        self.journal.models.clear()
        self._screen({case: self.journal.wanted[case] for case in cases}, "again")
        return self.sum_up({case.id: case for case in measured if case.id not in cases})

    def sum_up(self, done: Mapping[str, MeasuredCase] = {}) -> list[MeasuredCase]:
        """Stores the first N trials' counts. Those of the `done` cases are known already."""
        journal, stopped = self.journal, self.calls.stopped
        cases = [done.get(case.id) or journal.sum_up(case.id, stopped) for case in self.cases]
        self._heed_the_tree()
        self.reuse.remember_requests(cases)
        complete = not any(case.candidate and case.candidate.errors for case in cases)
        journal.update(
            cases,
            finished=True,
            complete=complete,
            stopped=None if complete else self.calls.stopped,
            calls=self.calls.made,
            models=tuple(sorted(journal.models)),
            reuse=self.reuse.summary(),
        )
        return cases

    def grade_by_base_checks(self, cases: Sequence[MeasuredCase]) -> dict[str, Counts]:
        """Has the base's checks grade the first N replies, or new ones where those are not here."""
        side, totals = self.sides["candidate", "base"], {case.id: CaseTotals() for case in cases}
        launcher, wanted = side.launcher, self.journal.wanted
        redrawn = {trial.case for trial in self.journal.trials() if trial.step == "again"}

        def grade(trial: Trial) -> None:
            call = side.calls.caller(trial.case)
            if regraded := launcher.regrade(side.cases[trial.case], trial, call):
                regraded = regraded.model_copy(update={"step": "regrade", "version": "base"})
                self.journal.append(regraded)

        self.journal.base_versions.update(totals)
        first = (
            trial
            for trial in self.journal.trials()
            if trial.case in totals and trial.status != "error"
            if trial.step == ("again" if trial.case in redrawn else "screen")
        )
        self.calls.each(grade, first)
        untried = [case for case in totals if not (totals[case].measured or totals[case].error)]
        due = Counter({case: wanted[case] for case in untried}).elements()
        self.sample([TrialRequest(case, "candidate", "regrade", "base") for case in due])
        return {case: each.counts(wanted[case]) for case, each in totals.items()}

    def sample(self, requests: Sequence[TrialRequest]) -> list[Observation]:
        observed = {
            position: self._paid[request].popleft()
            for position, request in enumerate(requests)
            # Which trials were in one block is not stored.
            if self._paid.get(request) and self.block_size == 1
        }

        def observe(block: _Block) -> None:
            number = next(self._blocks) if len(block) > 1 else None
            for position, trial in self._make(block).items():
                observed[position] = _observation(trial, number)

        missing = [each for each in enumerate(requests) if each[0] not in observed]
        blocks: Iterable[_Block] = self._in_blocks(missing)
        if self._may_overlap and all(request.step == "control" for request in requests):
            blocks = self._launch_both_sides([*blocks], observe, observed)
        self.calls.each(observe, blocks)
        self._heed_the_tree()
        unmeasured = Observation(Status.ERROR)
        return [observed.get(position, unmeasured) for position in range(len(requests))]

    def same_on_the_base(self, members: Sequence[Member]) -> set[Member]:
        """Replays this change's answers to the base, and returns the cases that behave the same."""
        same = set()
        for batch in [members] if self.block_size > 1 else [[member] for member in members]:
            if base := self.sides.get(("control", batch[0][1])):
                same.update(self.reuse.behave_the_same(batch, base))
        return same

    def _launch_both_sides(
        self,
        blocks: list[_Block],
        observe: Callable[[_Block], None],
        observed: dict[int, Observation],
    ) -> list[_Block]:
        """Launches pairs at once for cases that always fail alone, and returns the blocks left.

        Two launches may clash over a port or a database. So they count only while the base passes
        and this change fails as it did alone. Otherwise all of them are made again, in turn.
        """
        overlapped: list[_Block] = []
        for start in range(0, len(blocks), 2):
            pair = blocks[start : start + 2]
            asked = pair[0] | pair[-1]
            at_once = len({each.side for each in asked.values()}) == 2 and all(
                self._endings[case, "fail"] >= _FAILURES_ALONE and not self._endings[case, "pass"]
                for case, *_ in asked.values()
            )
            self.calls.each(observe, pair, 2 if at_once else 1)
            overlapped += pair if at_once else ()
            if at_once and not all(_shows_a_break(asked[at], observed.get(at)) for at in asked):
                self._may_overlap = False
                for position in chain.from_iterable(overlapped):
                    observed.pop(position, None)
                return overlapped + blocks[start + 2 :]
        return []

    def _screen(self, trials: Mapping[str, int], step: Step) -> None:
        missing = {name: trials[name] - self.journal.screening[name].measured for name in trials}
        requests = (TrialRequest(name, "candidate", step) for name in Counter(missing).elements())
        self.progress.begin(self.journal.header.variant or self.suite.name, sum(missing.values()))
        self.calls.each(self._make, self._in_blocks(enumerate(requests)))
        self.progress.end()

    def _in_blocks(self, requests: Iterable[tuple[int, TrialRequest]]) -> Iterator[_Block]:
        """Where trials share launches, a side's n-th request for each case goes into its n-th."""
        for other in {*self.together_with} - {self}:
            other.rest()
        shared: dict[tuple[int, Side], _Block] = {}
        asked: Counter[tuple[Side, str]] = Counter()
        for position, request in requests:
            # This opens a side that was resting, before any thread needs it.
            if self.sides[request.side, request.version].launcher.shares_launches:
                asked[request.side, request.case] += 1
                turn = asked[request.side, request.case]
                shared.setdefault((turn, request.side), {})[position] = request
            else:
                yield {position: request}
        yield from shared.values()

    def _make(self, block: _Block) -> dict[int, Trial]:
        requests = [*block.values()]
        side = self.sides[requests[0].side, requests[0].version]
        kept = {}
        for position, trial in zip(block, self.reuse.draw(requests, side), strict=True):
            request = block[position]
            # An interrupt kills workers and connections, which is no fault of the case.
            if trial.status != "pass" and self.calls.interrupted:
                continue
            if request.step != "screen":
                trial = trial.model_copy(update=request._asdict())
            is_telling = trial.status == "pass" or not trial.reused
            if self._may_overlap and request.side == "candidate" and is_telling:
                self._endings[request.case, trial.status] += 1
            kept[position] = trial
            self.journal.append(trial)
            self.progress.advance()
        return kept

    def _heed_the_tree(self) -> None:
        """Trials made while the files changed measure no commit, and are never used again."""
        if self.journal.header.tree_changed:
            return
        if change := self.suite.tree_state.change():
            self.calls.stop(change)
            self.journal.update(tree_changed=change, dirty=True, tree_fingerprint="changed")
        else:
            self.reuse.store_trials()

    def _store_spending(self) -> None:
        """Confirmation goes on after the header has been stored."""
        if self.journal.header.finished:
            further = self.journal.further_trials
            self.journal.update(calls=self.calls.made, used=self.calls.used, further_trials=further)

    def _take_back(self, trial: Trial) -> None:
        """Counts a trial from an earlier attempt at this run."""
        self.reuse.resumed.add(trial.case)
        # Whether the first N trials are to be drawn or graded again is for this attempt to find.
        if trial.step in ("again", "regrade"):
            return
        self.journal.count(trial)
        if not trial.reused:
            usage = trial.reply.usage if trial.reply else None
            self.calls.count(0, total_usage([usage, trial.judge_usage]))
        if trial.step != "screen" and trial.status != "error":
            request = TrialRequest(trial.case, trial.side, trial.step, trial.version)
            self._paid[request].append(_observation(trial))


def _shows_a_break(request: TrialRequest, seen: Observation | None) -> bool:
    wanted = [Status.PASS] if request.side == "control" else [Status.WRONG, Status.CRASH]
    return seen is not None and seen.status in wanted


def _observation(trial: Trial, block: int | None = None) -> Observation:
    if trial.status == "error":
        return Observation(Status.ABSENT if trial.absent else Status.ERROR, block=block)
    if trial.reply is None:
        return Observation(Status.CRASH, block=block, fresh=not trial.reused)
    status = Status.PASS if trial.status == "pass" else Status.WRONG
    return Observation(status, trial.metrics, block, fresh=not trial.reused)


@contextmanager
def prepared(
    selected: Sequence[tuple[LoadedSuite, Sequence[Case]]], options: RunOptions, progress: Progress
) -> Iterator[list[TrialSource]]:
    """Opens all at once, so that a mistake in the last suite is found before any is paid for."""
    with ExitStack() as stack:
        sources: list[TrialSource] = []
        for suite, cases in selected:
            source = stack.enter_context(closing(TrialSource(suite, cases, options, progress)))
            if sources:
                source.rest()
            sources.append(source)
            source.together_with = sources
        yield sources
