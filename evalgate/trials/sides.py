"""A run's requests for trials, put together into launches."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from evalgate.gate.sampler import Observation, Status, TrialRequest
from evalgate.records.trials import Side, Trial, Version
from evalgate.trials.making import OpenSide

# Requests that are served together, each under its position in the batch.
Launch = dict[int, TrialRequest]
# A side is opened once more for the base's versions of edited cases.
SideKey = tuple[Side, Version]


def launches(
    requests: Iterable[tuple[int, TrialRequest]], sides: Mapping[SideKey, OpenSide]
) -> Iterator[Launch]:
    """Where a side shares launches, the n-th request for each of its cases goes into its n-th."""
    shared: dict[tuple[Side, int], Launch] = {}
    asked: Counter[tuple[Side, str]] = Counter()
    for position, request in requests:
        if sides[request.side, request.version].launcher.shares_launches:
            asked[request.side, request.case] += 1
            turn = asked[request.side, request.case]
            shared.setdefault((request.side, turn), {})[position] = request
        else:
            yield {position: request}
    yield from shared.values()


def observation_of(trial: Trial, launch: int | None = None) -> Observation:
    if trial.status == "error":
        return Observation(Status.ERROR, launch=launch)
    if trial.reply is None:
        return Observation(Status.CRASH, launch=launch, fresh=not trial.reused)
    status = Status.PASS if trial.status == "pass" else Status.WRONG
    return Observation(status, trial.metrics, launch, fresh=not trial.reused)
