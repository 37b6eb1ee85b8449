"""A search for the commit, or the part of a change, that broke a case, when any trial may mislead.

It keeps the likelihood of each commit being the first bad one and samples where that divides
evenly, so an unlucky trial is outweighed later instead of sending the search astray for good.
The parts of a change are searched as a history in which each commit adds one of them.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, combinations, pairwise, product
from math import exp, log
from typing import Generic, TypeVar

from evalgate.errors import InconclusiveError
from evalgate.gate.evidence import Pairs, Tally, doubt
from evalgate.gate.sampler import ALPHA, Status
from evalgate.gate.statistics import log_likelihood
from evalgate.records.history import SearchOutcome
from evalgate.records.runs import Rate

Sample = Callable[[int, int], Sequence[Status] | None]
P = TypeVar("P", bound=Hashable)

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
# Errors at this many commits are an outage, not a fault of those commits.
_OUTAGE = 4
# A cause of more parts than this tells the author little.
_MOST_PARTS = 3
_MOST_RELATED, _MOST_OTHERS = 24, 8
_PROBE_TRIALS = 8


@dataclass(frozen=True)
class Bisection:
    outcome: SearchOutcome
    first_bad: int | None = None
    # With "ambiguous", the commits of which one is the first bad; with "unconfirmed", a guess.
    candidates: tuple[int, ...] = ()
    # Fresh trials only.
    seen: Mapping[int, Rate] = field(default_factory=dict)
    skipped: tuple[int, ...] = ()
    # Those that confirmed the answer.
    pairs: Pairs = field(default_factory=Pairs)


def bisect(
    size: int,
    sample: Sample,
    known: Mapping[int, Rate],
    *,
    by_launch: bool = False,
    frugal: bool = False,
) -> Bisection:
    """Commit 0 is said to be good and `size - 1` bad. `sample` gives None where it cannot run.

    A `frugal` search makes fewer trials, in more rounds.
    """
    if size < 2:
        raise ValueError("A bisection needs a good commit and a bad one.")
    known = {index: run for index, run in known.items() if run.measured}
    search = _Search(size, sample, known, by_launch, frugal)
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
    frugal: bool = False
    pairs: Pairs = field(default_factory=Pairs)
    tallies: dict[int, Tally] = field(default_factory=dict)
    skipped: set[int] = field(default_factory=set)

    @property
    def in_outage(self) -> bool:
        return sum(tally.erroring for tally in self.tallies.values()) >= _OUTAGE

    @property
    def _step(self) -> int:
        """Trials at a time at one commit. Launches follow each other, so none is made ahead."""
        return 1 if self.by_launch else self._batch_size

    @property
    def _batch_size(self) -> int:
        return _SMALL_BATCH if self.frugal else _BATCH

    def batch(self, index: int, count: int = 0) -> Sequence[Status]:
        """A batch, or nothing from a commit that cannot run or only gives errors."""
        count = count or self._batch_size
        answers = None if index in self.skipped else self.sample(index, count)
        tally = self.tallies.setdefault(index, Tally())
        for seen in answers or ():
            tally.add(seen)
        if not answers or tally.erroring:
            self.skipped.add(index)
            return ()
        return answers

    def doubt_at(self, index: int, step: int = 0) -> float:
        while self.batch(index, step or self._step):
            tally = self.tallies[index]
            odds = doubt(tally.passes, tally.failures)
            dear = self.by_launch or self.frugal
            as_told = dear and (odds if index else -odds) >= _AS_TOLD_ODDS
            if as_told or abs(odds) >= _END_ODDS or tally.measured >= _END_TRIALS:
                return odds
        return 0.0

    def narrow(self) -> tuple[int, int]:
        """The last good and first bad commit, with nothing that can run between them."""
        steps = _STEPS_A_HALVING * self.size.bit_length() * _BATCH // self._batch_size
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
        pairs = self.pairs = Pairs()
        step = self._step
        for _ in range(_MOST_PAIRS // step):
            if self.skipped & {good, bad} or pairs.case_e_value() < _GIVE_UP:
                break
            for before, after in zip(self.batch(good, step), self.batch(bad, step), strict=False):
                pairs.add(before, after)
            if pairs.case_e_value() >= _ATTEMPTS / ALPHA:
                return True
        return False

    def result(
        self, outcome: SearchOutcome, first_bad: int | None = None, candidates: tuple[int, ...] = ()
    ) -> Bisection:
        seen = {
            index: Rate(passes=tally.passes, trials=tally.measured)
            for index, tally in sorted(self.tallies.items())
            if tally.measured
        }
        skipped = tuple(sorted(self.skipped))
        return Bisection(outcome, first_bad, candidates, seen, skipped, self.pairs)


@dataclass(frozen=True)
class Blamed(Generic[P]):
    """Fresh `pairs` showed the case passing with the parts `beside`, and not with these as well."""

    parts: tuple[P, ...]
    beside: frozenset[P]
    pairs: Pairs


@dataclass
class PartSearch(Generic[P]):
    """Finds the parts of a change that break a case. `sample` tries a choice of them."""

    sample: Callable[[frozenset[P], int], Sequence[Status] | None]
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
        return found if len(found) > 1 else [*self._partner_of(found[0], parts), *found]

    def confirm(self, parts: tuple[P, ...], beside: frozenset[P]) -> Blamed[P] | None:
        line = [beside, beside | {*parts}]
        found = self._bisect(line)
        return Blamed(parts, beside, found.pairs) if found.first_bad else None

    def _first_to_break(
        self, parts: Sequence[P], beside: frozenset[P] = frozenset()
    ) -> Blamed[P] | None:
        if not parts:
            return None
        line = [beside | {*parts[:count]} for count in range(len(parts) + 1)]
        found = self._bisect(line)
        self.outcome = self.outcome or found.outcome
        if found.first_bad:
            return Blamed((parts[found.first_bad - 1],), line[found.first_bad - 1], found.pairs)
        if found.outcome != "ambiguous":
            return None
        # The change does not run with only some of these. One may be the cause, or a few together.
        suspects, failing = [parts[at - 1] for at in found.candidates], line[found.candidates[-1]]
        together = []
        for part in suspects:
            fails = self._fails(failing - {part})
            if fails is False:
                return self.confirm((part,), failing - {part})
            if fails:
                failing -= {part}
            else:
                together.append(part)
        few = 0 < len(together) <= _MOST_PARTS
        return self.confirm((*together,), failing - {*together}) if few else None

    def _partner_of(self, blamed: Blamed[P], parts: Sequence[P]) -> list[Blamed[P]]:
        """Finds the earlier part that it needs, if it does no harm alone."""
        alone = frozenset(blamed.parts)
        if not blamed.beside or self._fails(alone) is not False:
            return []
        earlier = [part for part in parts if part in blamed.beside]
        return [*filter(None, [self._first_to_break(earlier, alone)])]

    def _bisect(self, line: Sequence[frozenset[P]]) -> Bisection:
        return bisect(
            len(line),
            lambda at, count: self.sample(line[at], count),
            {},
            by_launch=self.by_launch,
            frugal=True,
        )

    def _fails(self, chosen: Iterable[P]) -> bool | None:
        """None if this choice cannot run."""
        search = _Search(1, lambda _, count: self.sample(frozenset(chosen), count), {}, False)
        odds = search.doubt_at(0, _SMALL_BATCH)
        return None if search.skipped else odds > 0


def _without(parts: Sequence[P], found: Sequence[Blamed[P]]) -> list[P]:
    return [part for part in parts if not any(part in each.parts for each in found)]


class BreakSearch:
    def __init__(
        self,
        sample: Sample,
        known: Mapping[int, Rate],
        related: Callable[[int], set[int]],
        *,
        by_launch: bool = False,
    ) -> None:
        """`related` gives the later commits that touch a commit's files, as a fix mostly does."""
        self._sample, self._known, self._related = sample, known, related
        self._bisection = partial(bisect, by_launch=by_launch)
        self._statuses: dict[int, list[Status]] = defaultdict(list)
        self._skipped: set[int] = set()

    def search(self, after_good: Sequence[int], merged: Sequence[int]) -> Bisection:
        """`after_good` is the good commit, then those that hold it.

        `merged` is the line that the first of those merged it into. That line lacks fixes that the
        good commit has, so it is searched only if the merge is the first to fail.
        """
        found = self._last_break(after_good)
        if merged and found.first_bad == after_good[1]:
            earlier = self._last_break([*merged, after_good[1]])
            found = earlier if earlier.outcome in ("found", "ambiguous") else found
        seen = {index: _rate(statuses) for index, statuses in sorted(self._statuses.items())}
        measured = {index: rate for index, rate in seen.items() if rate.trials}
        return replace(found, seen=measured, skipped=tuple(sorted(self._skipped)))

    def _last_break(self, line: Sequence[int]) -> Bisection:
        found = self._bisect(line)
        while found.first_bad is not None:
            fixed = self._fixed_after(found.first_bad, line)
            later = None if fixed is None else self._bisect(line[line.index(fixed) :])
            if later is None or later.outcome not in ("found", "ambiguous"):
                break
            found = later
        return found

    def _bisect(self, line: Sequence[int]) -> Bisection:
        known = {at: self._known[index] for at, index in enumerate(line) if index in self._known}
        found = self._bisection(len(line), lambda at, count: self._trials(line[at], count), known)
        self._skipped.update(line[at] for at in found.skipped)
        return replace(
            found,
            first_bad=None if found.first_bad is None else line[found.first_bad],
            candidates=tuple(line[at] for at in found.candidates),
        )

    def _fixed_after(self, broke: int, line: Sequence[int]) -> int | None:
        later, related = line[line.index(broke) + 1 : -1], self._related(broke)
        chosen = {*_spread(later, _MOST_OTHERS)}
        chosen.update(_spread([index for index in later if index in related], _MOST_RELATED))
        chosen.update(i for i in later if i in self._known and not self._known[i].failures)
        try:
            return next(filter(self._passes, sorted(chosen, reverse=True)), None)
        except InconclusiveError:
            # The budget is spent, which takes nothing from the answer that is confirmed already.
            return None

    def _passes(self, index: int) -> bool:
        """Most of these commits fail, and one trial is enough to show that."""
        earlier = _rate(self._statuses.get(index, []))
        if earlier.failures > 1 or (index in self._known and not self._known[index].passes):
            return False
        if self._trials(index, 1) != [Status.PASS]:
            return False
        more = self._trials(index, _PROBE_TRIALS - 1) or ()
        return _rate(more).passes >= _PROBE_TRIALS - 2

    def _trials(self, index: int, count: int) -> list[Status] | None:
        statuses = self._sample(index, count)
        if statuses is None:
            self._skipped.add(index)
            return None
        self._statuses[index] += statuses
        return [*statuses]


def _rate(statuses: Sequence[Status]) -> Rate:
    measured = [status for status in statuses if status != Status.ERROR]
    return Rate(passes=measured.count(Status.PASS), trials=len(measured))


def _spread(indices: Sequence[int], most: int) -> Sequence[int]:
    return indices[:: -(-len(indices) // most) or 1]
