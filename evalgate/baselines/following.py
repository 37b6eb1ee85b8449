"""A case's record on the base commit, wherever it is: under another id, suite or configuration."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath

from evalgate.baselines.base_suite import BaseSuite
from evalgate.baselines.matching import match, under_todays_ids
from evalgate.baselines.suite_baseline import Moved, Place, SuiteBaseline
from evalgate.config.loading import CONFIG_NAMES, load_project
from evalgate.errors import EvalgateError
from evalgate.progress import Progress
from evalgate.project.loaded_suite import LoadedSuite, load_suite
from evalgate.project.revision import Revision
from evalgate.project.workspace import Workspace
from evalgate.records.baselines import Baseline, BaselineCase
from evalgate.store.baselines import FOLDER, parse_baseline


class Follower:
    """Other suites are read only when a case has no record, or a record has no case."""

    def __init__(self, workspace: Workspace, base: Revision | None) -> None:
        self._workspace = workspace
        self._base = base
        self._fingerprints: dict[Place, Mapping[str, str] | None] = {}
        self._base_fingerprints: dict[str, Mapping[str, str]] = {}

    def note_cases(self, suite: LoadedSuite) -> None:
        """So that they are not loaded again, which for a runner would take a launch."""
        self._fingerprints[self._place(suite.name)] = suite.fingerprints

    def baseline(self, name: str) -> SuiteBaseline:
        """Under today's ids, with the records that came to the suite and less those that left."""
        plain, place = SuiteBaseline.read(self._workspace, self._base, name), self._place(name)
        fingerprints = self._cases_at(place)
        if fingerprints is None:
            return plain
        in_tree = plain.in_tree and under_todays_ids(
            plain.in_tree, self._tied_to_records(name, plain.in_tree, fingerprints)
        )
        own = plain.on_base or Baseline(cases={})
        fingerprints = self._tied_to_records(name, own, fingerprints)
        found = match(own.cases, fingerprints)
        moved = {case: Moved(place, was) for case, was in found.items() if was != case}
        arrived = self._arrivals(place, own, fingerprints)
        if not (plain.on_base or arrived):
            return SuiteBaseline(name, None, in_tree)
        unclaimed = own.cases.keys() - found.values()
        left = self._taken_from(place) if unclaimed else set()
        kept = {was: entry for was, entry in own.cases.items() if was not in left}
        cases = under_todays_ids(Baseline(cases=kept), fingerprints).cases
        cases |= {case: self._on_base[at].cases[was] for case, (at, was) in arrived.items()}
        on_base = own.model_copy(update={"cases": cases})
        return SuiteBaseline(name, on_base, in_tree, moved | arrived)

    def _tied_to_records(
        self, name: str, baseline: Baseline, fingerprints: Mapping[str, str]
    ) -> Mapping[str, str]:
        """A case edited earlier and renamed now is tied to its record only by the base's case."""
        found = match(baseline.cases, fingerprints)
        if len(found) in (len(fingerprints), len(baseline.cases)):
            return fingerprints
        on_base, claimed = self._cases_on_base(name), set(found.values())
        recorded = {
            on_base[case]: baseline.cases[was].fingerprint
            for case, was in match(baseline.cases, on_base).items()
            if was not in claimed
        }
        return {
            case: print_ if case in found else recorded.get(print_, print_)
            for case, print_ in fingerprints.items()
        }

    def _cases_on_base(self, name: str) -> Mapping[str, str]:
        if name not in self._base_fingerprints:
            settings = self._base and self._base.suite(name)
            loaded = self._base and settings and BaseSuite(self._base, name, settings).loaded
            self._base_fingerprints[name] = loaded.fingerprints if loaded else {}
        return self._base_fingerprints[name]

    def _place(self, name: str) -> Place:
        """A configuration that has moved is known by where it was."""
        return Place(self._base.prefix if self._base else self._workspace.prefix, name)

    def _arrivals(
        self, place: Place, own: Baseline, fingerprints: Mapping[str, str]
    ) -> dict[str, Moved]:
        claimed = match(own.cases, fingerprints)
        wanting = {case: print_ for case, print_ in fingerprints.items() if case not in claimed}
        arrived: dict[str, Moved] = {}
        for other, baseline in self._on_base.items() if wanting else ():
            if other == place or not _have_a_case_in_common(baseline.cases, wanting):
                continue
            # Two suites may share a dataset, so a record is free only if its own case has left.
            still_there = self._cases_at(other)
            if still_there is None:
                continue
            held = set(match(baseline.cases, still_there).values())
            free = {name: entry for name, entry in baseline.cases.items() if name not in held}
            # Ids alone would be too little to go on, as many datasets number their cases.
            if _have_a_case_in_common(free, wanting):
                for case, was in match(free, wanting).items():
                    arrived[case] = Moved(other, was)
                    del wanting[case]
        return arrived

    def _taken_from(self, place: Place) -> set[str]:
        taken = set()
        for other in self._suites_now.keys() - {place}:
            own = self._on_base.get(other, Baseline(cases={}))
            arrived = self._arrivals(other, own, self._cases_at(other) or {})
            taken |= {was for at, was in arrived.values() if at == place}
        return taken

    def _cases_at(self, place: Place) -> Mapping[str, str] | None:
        """Empty for a suite that is gone, and None where it cannot be told without a launch."""
        if place not in self._fingerprints:
            own = self._workspace if place == self._place(place.suite) else None
            self._fingerprints[place] = _fingerprints(own or self._suites_now.get(place), place)
        return self._fingerprints[place]

    @cached_property
    def _suites_now(self) -> dict[Place, Workspace]:
        others = {
            Place(workspace.prefix, name): workspace
            for workspace in self._other_projects()
            for name in workspace.project.config.suites
        }
        own = {self._place(name): self._workspace for name in self._workspace.project.config.suites}
        return others | own

    def _other_projects(self) -> Iterator[Workspace]:
        own = self._workspace
        for path in sorted({*own.files.tracked, *own.status.untracked}):
            if posixpath.basename(path) in CONFIG_NAMES and own.root / path != own.project.path:
                with suppress(EvalgateError):
                    project = load_project(own.root / path)
                    yield Workspace(own.repository, project, own.commit, own.checkout)

    @cached_property
    def _on_base(self) -> dict[Place, Baseline]:
        """Every baseline of the base commit, those of suites that have been renamed too."""
        repository, found = self._workspace.repository, {}
        for entry in repository.entries(self._base.commit) if self._base else ():
            path = PurePosixPath(entry.path) if entry.path.endswith(".json") else None
            if self._base and path and path.parent.name == FOLDER:
                data = repository.read(self._base.commit, entry.path) or b""
                # It may be another tool's file. A damaged one is refused by its own suite.
                with suppress(EvalgateError):
                    place = Place(str(path.parent.parent), path.stem)
                    found[place] = parse_baseline(data, entry.path)
        return found


def _fingerprints(workspace: Workspace | None, place: Place) -> Mapping[str, str] | None:
    settings = workspace.project.config.suites.get(place.suite) if workspace else None
    if not (workspace and settings):
        return {}
    with suppress(EvalgateError):
        if not settings.runner:
            return load_suite(workspace, place.suite, Progress()).fingerprints
    return None


def _have_a_case_in_common(entries: Mapping[str, BaselineCase], cases: Mapping[str, str]) -> bool:
    return not {entry.fingerprint for entry in entries.values()}.isdisjoint(cases.values())
