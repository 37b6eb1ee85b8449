"""A search for the commit that broke a case, when any one trial may mislead.

It keeps the likelihood of each commit being the first bad one and samples where that divides
evenly, so an unlucky trial is outweighed later instead of sending the search astray for good.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, product
from math import exp, log
from typing import Literal

from evalgate.gate.evidence import Pairs, Tally, doubt
from evalgate.gate.sampler import ALPHA, Status
from evalgate.gate.statistics import log_likelihood
from evalgate.records.runs import Rate

Outcome = Literal["found", "fails_at_good", "passes_at_bad", "ambiguous", "unconfirmed"]
Sample = Callable[[int, int], Sequence[Status] | None]

# Assumed pass rates before and after the break.
_FALLS = tuple(product((0.99, 0.93, 0.8), (0.02, 0.3, 0.55)))
_BATCH = 4
_END_TRIALS, _END_ODDS = 32, log(100)
# Where each trial is a launch, these odds are enough to take the user's word for an end.
_AS_TOLD_ODDS = log(10)
_SURE = 0.98
_ATTEMPTS = 3
_STEPS_A_HALVING = 6
_MOST_PAIRS, _GIVE_UP = 60, 0.02
# A stored run may predate drift, so it counts for no more than this many trials.
_STORED_TRIALS = 5
# Errors at this many commits are an outage, not a fault of those commits.
_OUTAGE = 4


@dataclass(frozen=True)
class Bisection:
    outcome: Outcome
    first_bad: int | None = None
    # With "ambiguous", the commits of which one is the first bad; with "unconfirmed", a guess.
    candidates: tuple[int, ...] = ()
    # Fresh trials only.
    seen: Mapping[int, Rate] = field(default_factory=dict)
    skipped: tuple[int, ...] = ()


def bisect(
    size: int, sample: Sample, known: Mapping[int, Rate], *, by_launch: bool = False
) -> Bisection:
    """Commit 0 is said to be good and `size - 1` bad. `sample` gives None where it cannot run."""
    if size < 2:
        raise ValueError("A bisection needs a good commit and a bad one.")
    search = _Search(size, sample, {i: run for i, run in known.items() if run.measured}, by_launch)
    if search.doubt_at(0) >= _END_ODDS:
        return search.result("fails_at_good")
    if search.doubt_at(size - 1) <= -_END_ODDS:
        return search.result("passes_at_bad")
    suspects: tuple[int, ...] = ()
    for _ in range(_ATTEMPTS):
        good, bad = search.narrow()
        suspects = tuple(range(good + 1, bad + 1))
        if search.in_outage:
            return search.result("unconfirmed")
        if search.confirm(good, bad):
            if len(suspects) == 1:
                return search.result("found", first_bad=bad)
            return search.result("ambiguous", candidates=suspects)
        search.known = {}
    return search.result("unconfirmed", candidates=suspects)


@dataclass
class _Search:
    size: int
    sample: Sample
    known: Mapping[int, Rate]
    by_launch: bool
    tallies: dict[int, Tally] = field(default_factory=dict)
    skipped: set[int] = field(default_factory=set)

    @property
    def in_outage(self) -> bool:
        return sum(tally.erroring for tally in self.tallies.values()) >= _OUTAGE

    @property
    def _step(self) -> int:
        """Trials at a time at one commit. Launches follow each other, so none is made ahead."""
        return 1 if self.by_launch else _BATCH

    def batch(self, index: int, count: int = _BATCH) -> Sequence[Status]:
        """A batch, or nothing from a commit that cannot run or only gives errors."""
        answers = None if index in self.skipped else self.sample(index, count)
        tally = self.tallies.setdefault(index, Tally())
        for seen in answers or ():
            tally.add(seen)
        if not answers or tally.erroring:
            self.skipped.add(index)
            return ()
        return answers

    def doubt_at(self, index: int) -> float:
        while self.batch(index, self._step):
            tally = self.tallies[index]
            odds = doubt(tally.passes, tally.failures)
            as_told = self.by_launch and (odds if index else -odds) >= _AS_TOLD_ODDS
            if as_told or abs(odds) >= _END_ODDS or tally.measured >= _END_TRIALS:
                return odds
        return 0.0

    def narrow(self) -> tuple[int, int]:
        """The last good and first bad commit, with nothing that can run between them."""
        steps = _STEPS_A_HALVING * self.size.bit_length()
        while True:
            # For each commit, the chance that it is bad.
            bad = list(accumulate(self._chances_of_first_bad()))
            posts = [
                i for i in range(self.size) if i not in self.skipped or i in (0, self.size - 1)
            ]
            low, high = max(pairwise(posts), key=lambda gap: bad[gap[1]] - bad[gap[0]])
            if self.in_outage:
                return 0, self.size - 1
            if bad[high] - bad[low] >= _SURE or not steps:
                untried = [i for i in (low, high) if i not in self.tallies]
                if not untried:
                    return low, high
                self.batch(untried[0])
                continue
            steps -= bool(self.batch(self._most_telling(posts[1:-1], bad)))

    def _most_telling(self, indices: Sequence[int], bad: Sequence[float]) -> int:
        doubts = [min(chance, 1 - chance) for chance in bad]
        holes = sorted(index for index in self.skipped if doubts[index] > 0.05)

        def worth(index: int) -> float:
            # Commits that cannot run come in stretches, so keep away from them.
            at = bisect_left(holes, index)
            room = min((abs(hole - index) for hole in holes[max(at - 1, 0) : at + 1]), default=1)
            # One that is already checked out is worth a less even split.
            return doubts[index] * room * (1.25 if index in self.tallies else 1)

        return max(indices, key=worth)

    def _chances_of_first_bad(self) -> list[float]:
        counts = [(0, 0)] * self.size
        for index, run in self.known.items():
            if 0 <= index < self.size:
                trials = min(run.measured, _STORED_TRIALS)
                passes = round(run.passes * trials / run.measured)
                counts[index] = (passes, trials - passes)
        for index, tally in self.tallies.items():
            if tally.measured:
                counts[index] = (tally.passes, tally.failures)
        passed, failed = (list(accumulate(column)) for column in zip(*counts, strict=True))
        splits = list(zip(passed[:-1], failed[:-1], strict=True))
        scores = {
            (passes, failures): [
                log_likelihood(passes, failures, before)
                + log_likelihood(passed[-1] - passes, failed[-1] - failures, after)
                for before, after in _FALLS
            ]
            for passes, failures in set(splits)
        }
        top = max(map(max, scores.values()))
        weights = {split: sum(exp(s - top) for s in each) for split, each in scores.items()}
        total = sum(weights[split] for split in splits)
        return [0.0, *(weights[split] / total for split in splits)]

    def confirm(self, good: int, bad: int) -> bool:
        """Fresh pairs only, so the search's luck cannot confirm its own answer."""
        pairs, step = Pairs(), self._step
        for _ in range(_MOST_PAIRS // step):
            if self.skipped & {good, bad} or pairs.case_e_value() < _GIVE_UP:
                break
            for before, after in zip(self.batch(good, step), self.batch(bad, step), strict=False):
                pairs.add(before, after)
            if pairs.case_e_value() >= _ATTEMPTS / ALPHA:
                return True
        return False

    def result(
        self, outcome: Outcome, first_bad: int | None = None, candidates: tuple[int, ...] = ()
    ) -> Bisection:
        seen = {
            index: Rate(passes=tally.passes, trials=tally.measured)
            for index, tally in sorted(self.tallies.items())
            if tally.measured
        }
        return Bisection(outcome, first_bad, candidates, seen, tuple(sorted(self.skipped)))
