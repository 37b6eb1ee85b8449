"""A search along a line of versions for the one that broke a case, when any trial may mislead.

It keeps the likelihood of each version being the first bad one and samples where that divides
evenly, so an unlucky trial is outweighed later instead of sending the search astray for good.
The parts of a change are searched as a line in which each version adds one of them.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, combinations, pairwise, product
from math import exp, log
from typing import Generic, NamedTuple, TypeVar

from evalgate.gate.evidence import Pairs, Tally, doubt
from evalgate.gate.sampler import ALPHA, Status
from evalgate.gate.statistics import log_likelihood
from evalgate.records.history import SearchOutcome
from evalgate.records.runs import Rate

V = TypeVar("V", bound=Hashable)
P = TypeVar("P", bound=Hashable)
# Makes so many trials of a version, or gives None if it cannot run.
Sample = Callable[[V, int], Sequence[Status] | None]

# Assumed pass rates before and after the break.
_FALLS = tuple(product((0.99, 0.93, 0.8), (0.02, 0.3, 0.55)))
_BATCH, _SMALL_BATCH = 4, 2
_END_TRIALS, _END_ODDS = 32, log(100)
# Where trials are dear, these odds are enough to take the caller's word for an end.
_AS_TOLD_ODDS = log(10)
_SURE = 0.98
_ATTEMPTS = 3
_STEPS_A_HALVING = 6
_MOST_PAIRS, _GIVE_UP = 60, 0.02
# A stored run may predate drift, so it counts for no more than this many trials.
_STORED_TRIALS = 5
# Errors at this many versions are an outage, not a fault of those versions.
_OUTAGE = 4
# A cause of more parts than this tells the author little.
_MOST_PARTS = 3


class Found(NamedTuple, Generic[V]):
    outcome: SearchOutcome
    # One of these is the first bad version. With "unconfirmed", they are only a guess.
    suspects: Sequence[V] = ()
    # The fresh trials that confirmed it, if they did.
    pairs: Pairs | None = None

    @property
    def first_bad(self) -> V | None:
        return self.suspects[0] if self.outcome == "found" else None


@dataclass
class Bisection(Generic[V]):
    """The first version of the `line` is said to be good, and the last one bad."""

    line: Sequence[V]
    sample: Sample[V]
    # What stored runs say.
    known: Mapping[V, Rate] = field(default_factory=dict)
    # Launches follow each other, so none is made before it is known to be needed.
    by_launch: bool = False
    # A smaller batch makes fewer trials, in more rounds.
    batch: int = _BATCH

    def __post_init__(self) -> None:
        self._last, self._step = len(self.line) - 1, 1 if self.by_launch else self.batch
        # Both go by the place in the line.
        self._tallies: dict[int, Tally] = defaultdict(Tally)
        self._skipped: set[int] = set()

    def run(self) -> Found[V]:
        is_dear = self._step < _BATCH
        as_told = _AS_TOLD_ODDS if is_dear else _END_ODDS
        if self._doubt_at(0, -as_told, _END_ODDS) >= _END_ODDS:
            return Found("fails_at_good")
        if self._doubt_at(self._last, -_END_ODDS, as_told) <= -_END_ODDS:
            return Found("passes_at_bad")
        for _ in range(_ATTEMPTS):
            if not (gap := self._narrow()):
                return Found("unconfirmed")
            suspects = self.line[gap[0] + 1 : gap[1] + 1]
            if pairs := self._confirm(*gap):
                return Found("found" if len(suspects) == 1 else "ambiguous", suspects, pairs)
            self.known = {}
        return Found("unconfirmed", suspects)

    def first_fails(self) -> bool | None:
        """Says whether the first version fails, with no word taken for it. None: it cannot run."""
        odds = self._doubt_at(0, -_END_ODDS, _END_ODDS)
        return None if self._skipped else odds > 0

    def _try(self, at: int, count: int) -> Sequence[Status]:
        """Gives nothing for a version that cannot run, or that only gives errors."""
        statuses = None if at in self._skipped else self.sample(self.line[at], count)
        tally = self._tallies[at]
        for status in statuses or ():
            tally.add(status)
        if not statuses or tally.erroring:
            self._skipped.add(at)
            return ()
        return statuses

    def _doubt_at(self, at: int, low: float, high: float) -> float:
        """Makes trials until the log odds that the version fails leave these bounds."""
        while self._try(at, self._step):
            tally = self._tallies[at]
            odds = doubt(tally.passes, tally.failures)
            if not low < odds < high or tally.measured >= _END_TRIALS:
                return odds
        return 0.0

    def _narrow(self) -> tuple[int, int] | None:
        """Finds a good and a bad version with none that runs between them. None is an outage."""
        steps = _STEPS_A_HALVING * len(self.line).bit_length() * _BATCH // self.batch
        while sum(tally.erroring for tally in self._tallies.values()) < _OUTAGE:
            # For each version, the chance that it is bad.
            bad = list(accumulate(self._chances_of_first_bad()))
            inner = [at for at in range(1, self._last) if at not in self._skipped]
            gaps = pairwise([0, *inner, self._last])
            low, high = max(gaps, key=lambda gap: bad[gap[1]] - bad[gap[0]])
            if steps and bad[high] - bad[low] < _SURE:
                steps -= bool(self._try(self._most_telling(inner, bad), self.batch))
            elif untried := [at for at in (low, high) if at not in self._tallies]:
                self._try(untried[0], self.batch)
            else:
                return low, high
        return None

    def _most_telling(self, places: Sequence[int], bad: Sequence[float]) -> int:
        doubts = [min(chance, 1 - chance) for chance in bad]
        holes = sorted(at for at in self._skipped if doubts[at] > 0.05)

        def worth(at: int) -> float:
            # Versions that cannot run come in stretches, so keep away from them.
            after = bisect_left(holes, at)
            room = min((abs(hole - at) for hole in holes[max(after - 1, 0) : after + 1]), default=1)
            # One that is already checked out is worth a less even split.
            return doubts[at] * room * (1.25 if at in self._tallies else 1)

        return max(places, key=worth)

    def _counts_at(self, at: int) -> tuple[int, int]:
        """Gives a version's passes and failures: fresh ones, or else those of a stored run."""
        tally, stored = self._tallies.get(at), self.known.get(self.line[at])
        if tally and tally.measured:
            return tally.passes, tally.failures
        if not (stored and stored.measured):
            return 0, 0
        trials = min(stored.measured, _STORED_TRIALS)
        passes = round(stored.passes * trials / stored.measured)
        return passes, trials - passes

    def _chances_of_first_bad(self) -> list[float]:
        counts = map(self._counts_at, range(len(self.line)))
        running = (accumulate(column) for column in zip(*counts, strict=True))
        # The passes and failures before each version. Most versions are untried, so many repeat.
        *splits, (passed, failed) = zip(*running, strict=True)
        scores = {
            (passes, failures): [
                log_likelihood(passes, failures, before)
                + log_likelihood(passed - passes, failed - failures, after)
                for before, after in _FALLS
            ]
            for passes, failures in set(splits)
        }
        top = max(map(max, scores.values()))
        weights = {split: sum(exp(s - top) for s in each) for split, each in scores.items()}
        total = sum(weights[split] for split in splits)
        return [0.0, *(weights[split] / total for split in splits)]

    def _confirm(self, good: int, bad: int) -> Pairs | None:
        """It takes fresh pairs only, so that the search's luck cannot confirm its own answer."""
        pairs, step = Pairs(), self._step
        for _ in range(_MOST_PAIRS // step):
            if self._skipped & {good, bad} or pairs.case_e_value() < _GIVE_UP:
                break
            for before, after in zip(self._try(good, step), self._try(bad, step), strict=False):
                pairs.add(before, after)
            if pairs.case_e_value() >= _ATTEMPTS / ALPHA:
                return pairs
        return None


class Blamed(NamedTuple, Generic[P]):
    """Fresh `pairs` showed the case passing with the parts `beside`, and not with these as well."""

    parts: tuple[P, ...]
    beside: frozenset[P]
    pairs: Pairs


@dataclass
class PartSearch(Generic[P]):
    """Finds the parts of a change that break a case. A version is a choice of them."""

    sample: Sample[frozenset[P]]
    by_launch: bool = False
    # How the first bisection ended, which says why there is no answer.
    outcome: SearchOutcome | None = None

    def find(self, parts: Sequence[P]) -> list[Blamed[P]]:
        """Finds what has to be taken out for the case to pass. Empty if it cannot tell."""
        found: list[Blamed[P]] = []
        # Another part may break the case too, so the search goes on among the rest.
        rest = parts
        while not found or ({*rest} != found[-1].beside and self._fails(rest)):
            if len(found) == _MOST_PARTS or not (blamed := self._first_to_break(rest)):
                return []
            found.append(blamed)
            rest = _without(parts, found)
        # Half of a harmless edit can break the case too, and is then found beside the real cause.
        for size in range(1, len(found)):
            for fewer in combinations(found, size):
                if self._fails(_without(parts, fewer)) is False:
                    return [*fewer]
        # A part that does no harm alone needs an earlier one, which is to blame as well.
        last = found[-1]
        if len(found) == 1 and last.beside and self._fails(last.parts) is False:
            earlier = [part for part in parts if part in last.beside]
            if partner := self._first_to_break(earlier, frozenset(last.parts)):
                return [partner, last]
        return found

    def confirm(self, parts: Sequence[P], failing: frozenset[P]) -> Blamed[P] | None:
        """Blames these parts if a failing version passes without them."""
        beside = failing.difference(parts)
        pairs = self._bisect([beside, failing]).pairs
        return Blamed((*parts,), beside, pairs) if pairs else None

    def _first_to_break(
        self, parts: Sequence[P], beside: frozenset[P] = frozenset()
    ) -> Blamed[P] | None:
        if not parts:
            return None
        line = [beside.union(parts[:count]) for count in range(len(parts) + 1)]
        found = self._bisect(line)
        self.outcome = self.outcome or found.outcome
        if not found.pairs:
            return None
        suspects = [parts[line.index(version) - 1] for version in found.suspects]
        failing = found.suspects[-1]
        if len(suspects) == 1:
            return Blamed((*suspects,), failing.difference(suspects), found.pairs)
        # The change does not run with only some of these. One may be the cause, or a few together.
        together = []
        for part in suspects:
            fails = self._fails(failing - {part})
            if fails is False:
                return self.confirm([part], failing)
            if fails:
                failing -= {part}
            else:
                together.append(part)
        return self.confirm(together, failing) if 0 < len(together) <= _MOST_PARTS else None

    def _bisect(self, line: Sequence[frozenset[P]]) -> Found[frozenset[P]]:
        return Bisection(line, self.sample, by_launch=self.by_launch, batch=_SMALL_BATCH).run()

    def _fails(self, chosen: Iterable[P]) -> bool | None:
        return Bisection([frozenset(chosen)], self.sample, batch=_SMALL_BATCH).first_fails()


def _without(parts: Sequence[P], found: Sequence[Blamed[P]]) -> list[P]:
    return [part for part in parts if not any(part in each.parts for each in found)]
