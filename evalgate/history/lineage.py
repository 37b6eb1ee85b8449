"""The stored runs of a suite's cases, wherever those cases were at the time.

A case is known by its fingerprint, which no move or new id alters. Two suites may share cases and
differ in their targets, so a suite inherits a case's runs only from one that the case has left.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from evalgate.config.loading import find_project
from evalgate.errors import EvalgateError
from evalgate.progress import Progress
from evalgate.records.cases import GRADING
from evalgate.records.matching import Place, match
from evalgate.records.run_files import RunStore, StoredRun, best_first
from evalgate.records.runs import MeasuredCase
from evalgate.repo.options import RunOptions
from evalgate.repo.tree import Tree


class Measurement(NamedTuple):
    run: StoredRun
    # Under the ids that they have now.
    cases: list[MeasuredCase]


class _Seen(NamedTuple):
    """A case as one run had it."""

    fingerprint: str
    grading: int | None
    # What it goes by today. Another version of evalgate gives the same content another fingerprint.
    id_now: str
    fingerprint_now: str


class Lineage:
    def __init__(self, tree: Tree, suite: str) -> None:
        self._tree = tree
        self._place = Place(tree.prefix, suite)
        self._cases_at = cache(self._load)
        today = self._cases_at(self._place)
        # For each id and fingerprint that a case has had, its id now.
        self.ids = {name: name for name in today}
        self._fingerprints = {fingerprint: name for name, fingerprint in today.items()}
        # Each case as the walk last met it, by the id that it had there.
        self._last_seen: dict[str, _Seen] = {}
        # Those that ran the same cases at the same commit as this suite.
        self._siblings: set[Place] = set()

    def walk(
        self, commits: Iterable[str], *, every_run: bool = False
    ) -> Iterator[list[Measurement]]:
        """Gives each commit's best run of each suite, or every run. Both go newest first."""
        today = self._cases_at(self._place)
        self._last_seen = {name: _Seen(each, GRADING, name, each) for name, each in today.items()}
        store = RunStore(self._tree.repository.storage, None)
        for commit in commits:
            places: dict[Place, list[StoredRun]] = defaultdict(list)
            for run in best_first(store.runs(commit)):
                places[Place(run.header.project, run.header.suite)].append(run)
            chosen = {place: runs if every_run else runs[:1] for place, runs in places.items()}
            found = [self._renamed(run, run.cases()) for run in chosen.pop(self._place, [])]
            held = {case.id for each in found for case in each.cases}
            for place, runs in chosen.items():
                inherited = [self._inherited(place, run, held) for run in runs]
                found += [each for each in inherited if each.cases]
                held |= {case.id for each in inherited for case in each.cases}
            yield sorted(found, key=lambda each: each.run.header.id, reverse=True)

    def _renamed(self, run: StoredRun, cases: list[MeasuredCase]) -> Measurement:
        """Matches the run's cases with those of the runs after it, back from today's."""
        later, renamed = self._last_seen, []
        fingerprints = {name: seen.fingerprint for name, seen in later.items()}
        found = match({case.id: case.fingerprint for case in cases}, fingerprints)
        matched = {was: later.pop(name) for name, was in found.items()}
        taken = {seen.id_now for seen in (*matched.values(), *later.values())}
        for case in cases:
            # A case that has been removed may have lost its id to another.
            name = f"{case.id} (earlier)" if case.id in taken else case.id
            fingerprint = case.fingerprint
            if seen := matched.get(case.id):
                is_edited = seen.grading == case.grading and seen.fingerprint != fingerprint
                name, fingerprint = seen.id_now, fingerprint if is_edited else seen.fingerprint_now
            later[case.id] = _Seen(case.fingerprint, case.grading, name, fingerprint)
            self.ids.setdefault(case.id, name)
            self._fingerprints.setdefault(case.fingerprint, name)
            if (name, fingerprint) != (case.id, case.fingerprint):
                case = case.model_copy(update={"id": name, "fingerprint": fingerprint})
            renamed.append(case)
        return Measurement(run, renamed)

    def _inherited(self, place: Place, run: StoredRun, held: set[str]) -> Measurement:
        """Picks the cases that have since moved here from another suite, unless they are `held`."""
        cases = [] if place in self._siblings else run.cases()
        shared = {self._fingerprints.get(case.fingerprint) for case in cases} - {None}
        if shared & held:
            self._siblings.add(place)
        if not shared or shared & held:
            return Measurement(run, [])
        still_there = self._cases_at(place)
        fingerprints = {*still_there.values()}
        # Once the two suites are known to be related, an id finds a case that was edited since.
        moved = [
            case
            for case in cases
            if (case.fingerprint in self._fingerprints or case.id in self.ids)
            and not (case.fingerprint in fingerprints or case.id in still_there or case.id in held)
        ]
        return self._renamed(run, moved)

    def _load(self, place: Place) -> dict[str, str]:
        """Gives each case's fingerprint in the working tree, and none for a suite that is gone."""
        tree, (prefix, suite) = self._tree, place
        try:
            if prefix != tree.prefix:
                project = find_project(tree.root / prefix)
                if project is None or project.folder != tree.root / prefix:
                    return {}
                tree = tree.beside(project)
            if suite not in tree.project.config.suites:
                return {}
            # Slow to import, and needed only where a case has moved.
            from evalgate.repo.loaded_suite import load_suite

            return dict(load_suite(tree, suite, Progress(), RunOptions(no_calls=True)).fingerprints)
        except EvalgateError:
            return {}
