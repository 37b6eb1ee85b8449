"""What the base commit knows of each of a suite's cases, wherever the case was then.

Today's cases are matched with the base's, and the base's with its records. Where the base's cases
cannot be read, its records stand in for them.
"""

import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from evalgate.baselines.base_suite import BaseSuite, recorded_fingerprints
from evalgate.config.loading import CONFIG_NAMES, load_project
from evalgate.errors import EvalgateError
from evalgate.progress import Progress
from evalgate.records.baseline_files import FOLDER, parse_baseline, read_baseline
from evalgate.records.baselines import Baseline, BaselineCase, new_sign_off
from evalgate.records.matching import CaseAt, Fingerprints, Moves, Place, Traits, match
from evalgate.repo.loaded_suite import LoadedSuite, load_suite
from evalgate.repo.options import CheckOptions
from evalgate.repo.revision import Revision
from evalgate.repo.tree import Tree


class BaseCase(NamedTuple):
    origin: CaseAt
    fingerprint: str
    # The base has it in the suite that serves as the control.
    stayed: bool
    entry: BaselineCase | None = None
    # Where the entry is kept, which a move that was not recorded since leaves behind.
    entry_at: CaseAt | None = None
    # The entry is of this version of the case.
    describes: bool = False

    @property
    def is_current(self) -> bool:
        return self.describes and not (self.entry and self.entry.retired)


@dataclass(frozen=True)
class SuiteBaseline:
    suite: str
    # The base's suite of that name, or else the one that most of the cases came from.
    base: BaseSuite | None
    # The base has a configuration that cannot be read.
    base_is_unusable: bool
    # None for a suite that is deleted, or whose runner was not asked for its cases.
    today: LoadedSuite | None
    # The files. The entries of `in_tree` are under today's ids.
    on_base: Baseline | None
    in_tree: Baseline | None
    # By today's ids, with the cases that are gone.
    before: Mapping[str, BaseCase]
    gone: Sequence[str]
    # The cases whose entry in the tree describes them as they are now.
    recorded_in_tree: frozenset[str]

    @cached_property
    def has_records(self) -> bool:
        """Whether the base has any. If not, those in the tree are used where they are stricter."""
        return any(case.entry and case.entry.trials for case in self.before.values())

    @property
    def source(self) -> Literal["base", "working tree", "nowhere"]:
        return (
            "base" if self.has_records else "working tree" if self.recorded_in_tree else "nowhere"
        )

    def entry_in_tree(self, case: str) -> BaselineCase | None:
        return self.in_tree.cases.get(case) if self.in_tree else None

    def current_in_tree(self, case: str) -> BaselineCase | None:
        return self.entry_in_tree(case) if case in self.recorded_in_tree else None

    @property
    def suite_signed_off(self) -> str | None:
        return new_sign_off(self.in_tree, self.on_base)

    def signed_off(self, case: str) -> str | None:
        """Gives the reason, if this change signs the case off."""
        now, was = self.entry_in_tree(case), self.before.get(case)
        on_base = (was and was.entry) or (self.on_base.cases.get(case) if self.on_base else None)
        return new_sign_off(now, on_base) or self.suite_signed_off

    def moved_from(self, case: str) -> str | None:
        if not (was := self.before.get(case)) or case in self.gone:
            return None
        place, name = was.origin
        if place.suite != self.suite or (self.base and not was.stayed):
            return f"{place.suite}/{name}"
        return name if name != case else None


def under_todays_ids(baseline: Baseline, suite: LoadedSuite) -> Baseline:
    """Entries whose case is gone stay, under another name if a case has taken theirs."""
    return _renamed(baseline, match(recorded_fingerprints(baseline, suite), suite.fingerprints))


def _renamed(baseline: Baseline, found: Mapping[str, str]) -> Baseline:
    cases, claimed = {case: baseline.cases[was] for case, was in found.items()}, {*found.values()}
    for name, entry in baseline.cases.items():
        if name not in claimed:
            cases[f"{name} (earlier)" if name in found else name] = entry
    return baseline.model_copy(update={"cases": cases})


class Follower:
    """Follows one configuration's cases back to a commit."""

    def __init__(self, tree: Tree, base: Revision | None, options: CheckOptions | None = None):
        """Only a check, which gives `options`, may launch a runner to learn the base's cases."""
        self._tree, self._base, self._options = tree, base, options
        self._noted: dict[Place, LoadedSuite] = {}
        self._today, self._base_suite = cache(self._load_today), cache(self._find_base_suite)
        self._records = cache(self._read_records)
        self._recorded = cache(self._fingerprints_recorded)
        self._base_cases = cache(self._read_base_cases)
        self._entries = Moves(self._recorded, self._own_cases, self._places_of_entries)
        self._entries_at = cache(self._entries.origins)
        self._cases = Moves(self._base_cases, self._cases_today, self._places, self._traits)

    def note(self, suite: LoadedSuite) -> None:
        """Saves loading the suite again, which for a runner would take a launch."""
        self._noted[self._place(suite.name)] = suite

    @property
    def deleted(self) -> list[str]:
        """The suites that only the base has."""
        on_base = self._base.config.suites if self._base and self._base.config else {}
        return [name for name in on_base if name not in self._tree.project.config.suites]

    def baseline(self, name: str) -> SuiteBaseline:
        place = self._place(name)
        origins, today = self._cases.origins(place), self._today(place)
        fingerprints = self._cases_today(place)
        gone = {
            f"{was} (earlier)" if was in fingerprints else was: CaseAt(place, was)
            for was in self._cases.gone(place)
        }
        sources = Counter(origin.place for origin in origins.values()).most_common()
        base = next(filter(None, map(self._base_suite, (place, *dict(sources)))), None)
        before = {case: self._base_case(at, base) for case, at in (origins | gone).items()}
        in_tree, current = read_baseline(self._tree.project.folder, name), set()
        if in_tree:
            recorded = recorded_fingerprints(in_tree, today)
            found = match(recorded, fingerprints)
            current = {case for case, was in found.items() if recorded[was] == fingerprints[case]}
            # A case edited earlier and renamed now is tied to its entry only by the base's case.
            free = in_tree.cases.keys() - found.values()
            for case, was in before.items() if free else ():
                if case not in found and was.entry_at and was.entry_at.id in free:
                    found[case] = was.entry_at.id
            in_tree = _renamed(in_tree, found)
            current = {case for case in current if not in_tree.cases[case].retired}
        unusable = bool(self._base and self._base.committed and not self._base.config)
        on_base, recorded_now = self._records(place), frozenset(current)
        return SuiteBaseline(
            name, base, unusable, today, on_base, in_tree, before, [*gone], recorded_now
        )

    def _base_case(self, origin: CaseAt, control: BaseSuite | None) -> BaseCase:
        stayed = control is not None and origin.place == control.place
        entry_at = self._entries_at(origin.place).get(origin.id)
        fingerprint = self._base_cases(origin.place)[origin.id]
        if not entry_at and origin.id not in self._own_cases(origin.place):
            entry_at = CaseAt(origin.place, origin.id)
        if not (entry_at and (records := self._records(entry_at.place))):
            return BaseCase(origin, fingerprint, stayed)
        entry = records.cases[entry_at.id]
        describes = self._recorded(entry_at.place)[entry_at.id] == fingerprint
        return BaseCase(origin, fingerprint, stayed, entry, entry_at, describes)

    def _place(self, name: str) -> Place:
        """A configuration that has moved is known by where it was."""
        return Place(self._base.prefix if self._base else self._tree.prefix, name)

    def _places(self) -> Iterator[Place]:
        yield from (*self._suites_now, *self._baselines)
        if base := self._base:
            # A suite that only the base has was in a configuration that this change edits.
            edited = (path for path in base.changed if posixpath.basename(path) in CONFIG_NAMES)
            for folder in {posixpath.dirname(path) or "." for path in edited}:
                config = base.in_folder(folder).config
                yield from (Place(folder, name) for name in (config.suites if config else ()))

    def _places_of_entries(self) -> Iterator[Place]:
        return self._places() if self._baselines else iter(())

    def _traits(self, place: Place) -> tuple[Traits, Traits]:
        base = self._base_suite(place)
        before, now = (
            {case.id: case.traits for case in suite.cases if case.traits} if suite else {}
            for suite in (base and base.known, self._today(place))
        )
        return before, now

    def _cases_today(self, place: Place) -> Fingerprints:
        """A suite whose cases cannot be told is taken to have those that it had."""
        if today := self._today(place):
            return today.fingerprints
        return self._base_cases(place) if self._tree_of(place) else {}

    def _own_cases(self, place: Place) -> Fingerprints:
        base = self._base_suite(place)
        return {**base.known.fingerprints, **base.unedited} if base and base.known else {}

    def _read_base_cases(self, place: Place) -> Fingerprints:
        """Adds a stand-in for each entry whose case the base is not shown to have lost earlier."""
        base, own, records = self._base_suite(place), self._own_cases(place), self._records(place)
        stand_ins = {
            case: self._recorded(place)[case]
            for case in (self._entries.gone(place) if records else ())
            if records and case not in own and not (base and base.proves_gone(records.cases[case]))
        }
        return {**own, **stand_ins} if stand_ins else own

    def _fingerprints_recorded(self, place: Place) -> Fingerprints:
        if not (records := self._records(place)):
            return {}
        base = self._base_suite(place)
        recorded = recorded_fingerprints(records, (base and base.known) or self._today(place))
        if base and base.known:
            was = base.known.fingerprints
            recorded |= {c: now for c, now in base.unedited.items() if recorded.get(c) == was[c]}
        return recorded

    def _read_records(self, place: Place) -> Baseline | None:
        if self._base and place == self._place(place.suite):
            base = self._base_suite(place)
            # A damaged file is an error here, and is passed over where it is another suite's.
            return base.baseline if base else self._base.baseline(place.suite)
        return self._baselines.get(place)

    def _find_base_suite(self, place: Place) -> BaseSuite | None:
        if not self._base:
            return None
        is_own = place.folder == self._base.prefix
        revision = self._base if is_own else self._base.in_folder(place.folder)
        if not (settings := revision.suite(place.suite)):
            return None
        options, is_wanted = self._options, place in self._noted or not self._tree_of(place)
        is_allowed = options and not options.no_calls and (options.may_set_up or not settings.setup)
        may_launch = bool(is_allowed and is_wanted)
        return BaseSuite(revision, place.suite, settings, self._today(place), may_launch)

    def _tree_of(self, place: Place) -> Tree | None:
        if place == self._place(place.suite):
            return self._tree if place.suite in self._tree.project.config.suites else None
        return self._suites_now.get(place)

    def _load_today(self, place: Place) -> LoadedSuite | None:
        tree = self._tree_of(place)
        if place in self._noted or not tree:
            return self._noted.get(place)
        with suppress(EvalgateError):
            if not tree.project.config.suites[place.suite].runner:
                return load_suite(tree, place.suite, Progress())
        return None

    @cached_property
    def _suites_now(self) -> dict[Place, Tree]:
        own, found = self._tree, dict[Place, Tree]()
        for path in sorted({*own.files.tracked, *own.status.untracked}):
            if posixpath.basename(path) in CONFIG_NAMES and own.root / path != own.project.path:
                with suppress(EvalgateError):
                    project = load_project(own.root / path)
                    other = own.beside(project)
                    found |= {Place(other.prefix, name): other for name in project.config.suites}
        return found | {self._place(name): own for name in own.project.config.suites}

    @cached_property
    def _baselines(self) -> dict[Place, Baseline]:
        """Every baseline of the base commit, those of suites that have been renamed too."""
        repository, found = self._tree.repository, {}
        for entry in repository.entries(self._base.commit) if self._base else ():
            path = PurePosixPath(entry.path) if entry.path.endswith(".json") else None
            if self._base and path and path.parent.name == FOLDER:
                data = repository.read(self._base.commit, entry.path) or b""
                # It may be another tool's file.
                with suppress(EvalgateError):
                    place = Place(str(path.parent.parent), path.stem)
                    found[place] = parse_baseline(data, entry.path)
        return found
