"""One trial of one case on one side. Nothing of it is stored."""

import time
from contextlib import closing
from typing import NamedTuple

from evalgate.errors import EvalgateError
from evalgate.progress import Progress
from evalgate.project.loaded_suite import LoadedSuite
from evalgate.records.cases import Case
from evalgate.records.trials import Trial
from evalgate.traffic.admission import Budget
from evalgate.traffic.calls import SuiteCalls
from evalgate.trials.calls import Drawn, SideCalls


class Attempt(NamedTuple):
    """It has a trial, or else the error that was found before any call."""

    trial: Trial | None = None
    refused: EvalgateError | None = None
    # Nothing that a change builds or deploys can be behind its system.
    independent: bool = False
    # With `proxy` and `reuse`: whether another trial would start with the same request.
    repeats: bool | None = None
    # The model calls that came through the proxy.
    relayed: int = 0

    @property
    def problem(self) -> str | None:
        """Why there is no reply."""
        if self.trial is None:
            return str(self.refused)
        return None if self.trial.reply else self.trial.error or "There was no reply."


def attempt(suite: LoadedSuite, case: Case) -> Attempt:
    calls = suite.calls or SuiteCalls(suite.settings, Budget(), Progress())
    side, drawn = SideCalls(calls), list[Drawn]()
    # One retry tells a blip from an outage, and keeps nobody waiting.
    side.retries = min(side.retries, 1)
    try:
        # Opened for every case, so that a mistake in any of them is found.
        with closing(side.open(suite.runner, suite.cases)) as launcher:
            calls.each(lambda one: drawn.extend(side.draw(launcher, [one])), [case])
            keys, repeats = [call.key for call in drawn[0].calls if call.relayed], None
            if keys and suite.settings.reuse and suite.calls:
                # Long enough for a clock in a prompt to move on. No call of this trial is sent.
                time.sleep(1)
                [again] = side.replay(launcher, [case], None)
                repeats = any(call.key in keys for call in again.calls)
    except EvalgateError as error:
        return Attempt(refused=error)
    return Attempt(drawn[0].trial, None, launcher.independent, repeats, len(keys))
