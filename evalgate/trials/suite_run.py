"""One suite being run: its trials are made, stored as they finish, and summed up."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from typing import Self

from evalgate.gate.sampler import Observation, Status, TrialRequest
from evalgate.progress import Progress
from evalgate.project.loaded_suite import LoadedSuite
from evalgate.project.options import RunOptions
from evalgate.project.suite_calls import calls_for
from evalgate.records.cases import Case
from evalgate.records.results import SuiteResult
from evalgate.records.runs import MeasuredCase
from evalgate.records.trials import Side, Step, Trial, Version, total_usage
from evalgate.runners.runner import Runner
from evalgate.store.runs import Journal
from evalgate.trials.headers import new_header
from evalgate.trials.making import OpenSide, TrialMaker
from evalgate.trials.resuming import run_to_resume
from evalgate.trials.run_totals import RunTotals
from evalgate.trials.sides import Launch, SideKey, launches, observation_of
from evalgate.trials.totals import CaseTotals, described


class SuiteRun:
    """Creating one checks all that can be checked without a call. `begin` starts storing."""

    def __init__(
        self,
        suite: LoadedSuite,
        cases: Sequence[Case],
        options: RunOptions,
        progress: Progress,
    ) -> None:
        self.suite = suite
        self.cases = {case.id: case for case in cases}
        self.trials = suite.settings.trials
        self._own_trials = {case.id: case.trials for case in cases if case.trials}
        if options.trials:
            self.give_every_case(options.trials)
        self.calls = suite.calls or calls_for(suite.workspace, suite.settings, options, progress)
        self.progress = progress
        self.totals = RunTotals()
        self._options = options
        # Trials past the first N that an earlier attempt at this run already paid for.
        self._paid: dict[TrialRequest, deque[Observation]] = defaultdict(deque)
        self._lock = threading.Lock()
        self._launches = count()
        self._open = ExitStack()
        self.maker = self._open.enter_context(closing(TrialMaker(suite, self.calls)))
        self.reuse = self.maker.reuse
        self.sides: dict[SideKey, OpenSide] = {}
        # The command's other runs. Only one at a time keeps its workers and services.
        self.others: Sequence[SuiteRun] = ()
        self.open_side("candidate", suite.runner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def give_every_case(self, trials: int) -> None:
        """Before `begin`: this N, in place of the suite's and of any case's own."""
        self.trials, self._own_trials = trials, {}

    def _trials_of(self, case: str) -> int:
        return self._own_trials.get(case, self.trials)

    def take_over(self, shards: Sequence[SuiteResult]) -> None:
        """Before `begin`, for a run whose first N trials were made on other machines."""
        self.trials = shards[0].trials
        for shard in shards:
            self.calls.count(shard.calls, shard.summary.total_usage)
        self.totals.models |= {model for shard in shards for model in shard.models}
        self.reuse.take_over(shards)

    def begin(
        self,
        command: str,
        *,
        partial: bool = False,
        base: str | None = None,
        variant: str | None = None,
    ) -> None:
        workspace = self.suite.workspace
        self.header = new_header(
            self.suite,
            [*self.cases.values()],
            partial=partial,
            command=command,
            trials=self.trials,
            shard=self._options.shard,
            base=base,
            variant=variant,
        )
        earlier = run_to_resume(workspace.runs, self.header) if self._options.resume else None
        if earlier:
            self.header = earlier.header.model_copy(update={"finished": False})
        self._journal: Journal = self._open.enter_context(
            closing(workspace.runs.journal(self.header))
        )
        self._described = [*map(self._describe, self.cases)]
        self._journal.describe(self.header, self._described)
        self._earlier_calls = self.header.calls
        self._open.callback(self._store_spending)
        for trial in earlier.trials() if earlier else ():
            self._take_back(trial)

    def screen(self) -> list[MeasuredCase]:
        """The first N trials of each case, less those that are already stored."""
        self._screen({case: self._trials_of(case) for case in self.cases}, "screen")
        if self.calls.replays and self.calls.replays.only_full_sets:
            # The other stored answers are free too, and keep one lucky answer from deciding.
            free = filter(self.reuse.was_free, self.cases)
            self._screen(dict.fromkeys(free, self.suite.settings.trials), "screen")
        return self.sum_up()

    def screen_again(
        self, measured: Sequence[MeasuredCase], cases: Sequence[str], why: str
    ) -> list[MeasuredCase]:
        """With real calls for these cases, and for all that follows."""
        self.reuse.stop(why, cases)
        self.totals.models.clear()
        self._screen({case: self._trials_of(case) for case in cases}, "again")
        again = {
            name: self.totals.screening.pop(name).summed_up(
                self._describe(name), self.calls.stopped
            )
            for name in cases
        }
        return self.screened([again.get(case.id, case) for case in measured])

    def sum_up(self) -> list[MeasuredCase]:
        stopped = self.calls.stopped
        return self.screened(
            [
                self.totals.screening.pop(case.id, CaseTotals()).summed_up(case, stopped)
                for case in self._described
            ]
        )

    def screened(self, cases: list[MeasuredCase]) -> list[MeasuredCase]:
        """Stores the first N trials' counts, wherever those trials were made."""
        self._described = []
        self._heed_the_tree()
        self.reuse.remember_requests(cases)
        complete = not any(case.candidate and case.candidate.errors for case in cases)
        self.header = self.header.model_copy(
            update={
                "finished": True,
                "complete": complete,
                "stopped": None if complete else self.calls.stopped,
                "calls": self._earlier_calls + self.calls.made,
                "models": tuple(sorted(self.totals.models)),
                "reuse": self.reuse.summary(),
            }
        )
        self._journal.describe(self.header, cases)
        return cases

    def open_side(self, side: Side, runner: Runner, base_versions: Sequence[Case] = ()) -> None:
        cases = base_versions or [*self.cases.values()]
        version: Version = "base" if base_versions else "current"
        self.sides[side, version] = self.maker.open(side, runner, cases)

    def in_base_version(self, case: MeasuredCase, fingerprint: str) -> MeasuredCase:
        """With the question that the base asks, and this change's answers to that."""
        asked = described(self.sides["candidate", "base"].cases[case.id], fingerprint, self.trials)
        tried = self.totals.base_versions[case.id].summed_up(asked)
        fields = ("input", "chat", "expected", "fingerprint", "failure", "passing_output")
        return case.model_copy(update={field: getattr(tried, field) for field in fields})

    def rest(self) -> None:
        """Ends its workers and services until it next makes a trial."""
        for side in self.sides.values():
            side.close()

    def _take_turn(self) -> None:
        for other in self.others:
            other.rest()

    def sample(self, requests: Sequence[TrialRequest]) -> list[Observation]:
        observed = {
            position: self._paid[request].popleft()
            for position, request in enumerate(requests)
            # Which of a runner's trials were launched together is not stored.
            if self._paid.get(request) and not self.suite.settings.runner
        }
        missing = [each for each in enumerate(requests) if each[0] not in observed]

        def observe(launch: Launch) -> None:
            number = next(self._launches) if len(launch) > 1 else None
            for position, trial in self._make(launch).items():
                observed[position] = observation_of(trial, number)

        self._each(observe, missing)
        self._heed_the_tree()
        unmeasured = Observation(Status.ERROR)
        return [observed.get(position, unmeasured) for position in range(len(requests))]

    def _describe(self, case: str) -> MeasuredCase:
        return described(self.cases[case], self.suite.fingerprints[case], self._trials_of(case))

    def _screen(self, trials: Mapping[str, int], step: Step) -> None:
        missing = {name: trials[name] - self.totals.screening[name].measured for name in trials}
        requests = (
            TrialRequest(name, "candidate", step) for name in missing for _ in range(missing[name])
        )
        self.progress.begin(self.header.variant or self.suite.name, sum(missing.values()))
        self._each(self._make, enumerate(requests))
        self.progress.end()

    def _each(
        self, work: Callable[[Launch], object], requests: Iterable[tuple[int, TrialRequest]]
    ) -> None:
        self._take_turn()
        self.calls.each(work, launches(requests, self.sides))

    def _heed_the_tree(self) -> None:
        """Trials made while the files changed measure no commit, and cannot be resumed."""
        if self.header.tree_changed or not (change := self.suite.tree.change()):
            return
        self.calls.stop(change)
        spoiled = {"tree_changed": change, "dirty": True, "tree_fingerprint": "changed"}
        self.header = self.header.model_copy(update=spoiled)
        self._journal.describe(self.header)

    def _store_spending(self) -> None:
        """Confirmation goes on after the header has been stored."""
        spent = {"calls": self._earlier_calls + self.calls.made, "used": self.calls.used}
        if self.header.finished:
            self._journal.describe(self.header.model_copy(update=spent))

    def _make(self, launch: Launch) -> dict[int, Trial]:
        requests = [*launch.values()]
        side = self.sides[requests[0].side, requests[0].version]
        made = zip(launch, self.maker.make(side, requests), strict=True)
        # An interrupt kills workers and connections, which is no fault of the case.
        kept = {at: t for at, t in made if t.status == "pass" or not self.calls.interrupted}
        with self._lock:
            for trial in kept.values():
                self._journal.append(trial)
                self.totals.add(trial)
                self.progress.advance()
        return kept

    def _take_back(self, trial: Trial) -> None:
        """One from an earlier attempt at this run."""
        self.reuse.resumed.add(trial.case)
        # Whether the first N trials are to be drawn again is for this attempt to find.
        if trial.step == "again":
            return
        self.totals.add(trial)
        if not trial.reused:
            usage = trial.reply.usage if trial.reply else None
            self.calls.count(0, total_usage([usage, trial.judge_usage]))
        if trial.step != "screen" and trial.status != "error":
            request = TrialRequest(trial.case, trial.side, trial.step, trial.version)
            self._paid[request].append(observation_of(trial))


@contextmanager
def prepared(
    selected: Sequence[tuple[LoadedSuite, Sequence[Case]]], options: RunOptions, progress: Progress
) -> Iterator[list[SuiteRun]]:
    """All at once, so that a mistake in the last suite is found before the first is paid for."""
    with ExitStack() as stack:
        runs: list[SuiteRun] = []
        for suite, cases in selected:
            runs.append(stack.enter_context(SuiteRun(suite, cases, options, progress)))
            if len(runs) > 1:
                runs[-1].rest()
        for run in runs:
            run.others = [other for other in runs if other is not run]
        yield runs
