"""Makes a suite's trials on either side. It is all that a sampler needs to know about calls."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from evalgate.gate.sampler import TrialRequest
from evalgate.project.loaded_suite import LoadedSuite
from evalgate.records.cases import Case
from evalgate.records.trials import Side, Trial
from evalgate.runners.runner import Launcher, Runner
from evalgate.traffic.calls import SuiteCalls
from evalgate.trials.calls import SideCalls
from evalgate.trials.reusing import Member, Reusing


class OpenSide:
    """One side's system, with the cases and the grader of one version of the suite."""

    def __init__(self, runner: Runner, cases: Sequence[Case], calls: SideCalls) -> None:
        self.cases = {case.id: case for case in cases}
        self.calls = calls
        self._open = partial(calls.open, runner, cases)
        self._launcher: Launcher | None = self._open()

    @property
    def launcher(self) -> Launcher:
        """Opened again if it was closed. Ask for it once before trials start in other threads."""
        self._launcher = self._launcher or self._open()
        return self._launcher

    def close(self) -> None:
        """Ends its workers and services until it next makes a trial."""
        if launcher := self._launcher:
            self._launcher = None
            launcher.close()


class TrialMaker:
    """`calls` has the figures so far, `stopped` and `each`. `reuse` governs stored answers."""

    def __init__(self, suite: LoadedSuite, calls: SuiteCalls) -> None:
        self.calls = calls
        self.reuse = Reusing(suite, calls)
        # Each side has faults of its own. Without the candidate's trials, no others are of use.
        self._sides: dict[Side, SideCalls] = {
            "candidate": SideCalls(calls),
            "control": SideCalls(calls, essential=False),
        }
        self._open = ExitStack()
        self._open.callback(self.reuse.prune)

    def open(self, side: Side, runner: Runner, cases: Sequence[Case]) -> OpenSide:
        """Raises UsageError for whatever can be known to be wrong without a call."""
        opened = OpenSide(runner, cases, self._sides[side])
        self._open.callback(opened.close)
        return opened

    def make(self, side: OpenSide, requests: Sequence[TrialRequest]) -> list[Trial]:
        """One launch, with a trial for each request. Call it from `calls.each`."""
        cases = [side.cases[request.case] for request in requests]
        drawn = side.calls.draw(side.launcher, cases, self.reuse.replays_for(requests))
        self.reuse.note(requests, drawn)
        return [
            trial.model_copy(
                update={"side": request.side, "step": request.step, "version": request.version}
            )
            if request.step != "screen"
            else trial
            for request, (trial, _) in zip(requests, drawn, strict=True)
        ]

    def why_gave_up(self, side: Side) -> str | None:
        return self._sides[side].stopped

    def gives_the_same(self, members: Sequence[Member], base: OpenSide) -> list[Member]:
        """Replays this change's answers to the base, and returns the cases that behave the same."""
        launcher = base.launcher
        replay = partial(base.calls.replay, launcher)
        return self.reuse.behave_the_same(members, base.cases, replay, launcher.shares_launches)

    def close(self) -> None:
        self._open.close()
