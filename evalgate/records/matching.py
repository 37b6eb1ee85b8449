"""Whether two cases are the same case: by their content, their ids and where they are kept.

Checks, baselines, history and runners all ask here. Content outranks the id, so a case that was
renamed, or whose neighbours' numbers have shifted, is still itself.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

# Each case's fingerprint, by its id.
Fingerprints = Mapping[str, str]
# What tells apart cases of one content, such as a test's name or its provider, by the case's id.
Traits = Mapping[str, Collection[str]]

_NO_TRAITS: Traits = {}
_MOST_TWINS = 200


class Place(NamedTuple):
    # The configuration's folder within the repository.
    folder: str
    suite: str


class CaseAt(NamedTuple):
    place: Place
    id: str


def match(
    before: Fingerprints,
    now: Fingerprints,
    traits_before: Traits = _NO_TRAITS,
    traits_now: Traits = _NO_TRAITS,
) -> dict[str, str]:
    """Gives each case of `now` that was there before the id that it had then."""
    has_traits = bool(traits_before and traits_now)
    found = {} if has_traits else {case: case for case in now if before.get(case) == now[case]}
    alike: defaultdict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, cases in enumerate((before, now)):
        for case, fingerprint in cases.items():
            if case not in found:
                alike[fingerprint][side].append(case)

    def likeness(pair: tuple[str, str]) -> tuple[int, bool]:
        was, case = pair
        return len({*traits_before.get(was, ())} & {*traits_now.get(case, ())}), was == case

    claimed = {*found}
    for olds, news in alike.values():
        # Trying every pair of a great many twins would take too long, so they keep their order.
        pairs = product(olds, news) if len(olds) <= _MOST_TWINS else zip(olds, news, strict=False)
        for was, case in sorted(pairs, key=likeness, reverse=True):
            if was not in claimed and case not in found:
                found[case] = was
                claimed.add(was)
    edited = (case for case in now if case not in found and case in before)
    return found | {case: case for case in edited if case not in claimed}


class Moves:
    """Matches the cases of several suites, so that one which went to another suite is followed.

    Other suites are read only once a suite has a case that it cannot account for.
    """

    def __init__(
        self,
        before: Callable[[Place], Fingerprints],
        now: Callable[[Place], Fingerprints],
        places: Callable[[], Iterable[Place]],
        traits: Callable[[Place], tuple[Traits, Traits]] = lambda _: ({}, {}),
    ) -> None:
        self._before, self._now, self._places = cache(before), cache(now), places
        self._within = cache(lambda at: match(self._before(at), self._now(at), *traits(at)))

    def origins(self, place: Place) -> dict[str, CaseAt]:
        """Says where each of the suite's cases was before, if it was anywhere."""
        own = {case: CaseAt(place, was) for case, was in self._within(place).items()}
        return own | self._across[place] if len(own) < len(self._now(place)) else own

    def gone(self, place: Place) -> list[str]:
        """Lists the suite's earlier cases that are in no suite now."""
        left = self._left(place)
        arrivals = self._across.values() if left else ()
        taken = {was for arrived in arrivals for at, was in arrived.values() if at == place}
        return [case for case in left if case not in taken]

    def _left(self, place: Place) -> dict[str, str]:
        if not (before := self._before(place)):
            return {}
        claimed = set(self._within(place).values())
        return {case: each for case, each in before.items() if case not in claimed}

    @cached_property
    def _across(self) -> defaultdict[Place, dict[str, CaseAt]]:
        """Two suites may share a dataset, so a case can arrive only from a suite that it left."""
        arrived: defaultdict[Place, dict[str, CaseAt]] = defaultdict(dict)
        places = sorted(set(self._places()))
        for source, left in ((at, self._left(at)) for at in places):
            for place in places if left else ():
                known = self._within(place).keys() | arrived[place].keys()
                wanting = {
                    case: each for case, each in self._now(place).items() if case not in known
                }
                # Ids alone would be too little to go on, as many datasets number their cases.
                if not set(left.values()).isdisjoint(wanting.values()):
                    for case, was in match(left, wanting).items():
                        arrived[place][case] = CaseAt(source, was)
                        del left[was]
        return arrived
