"""A suite as the base commit has it: the control's settings, and its versions of edited cases."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from evalgate.baselines.suite_baseline import Place, SuiteBaseline
from evalgate.config.suites import Suite
from evalgate.errors import EvalgateError
from evalgate.progress import Progress
from evalgate.project.globs import matching
from evalgate.project.loaded_suite import LoadedSuite, load_suite
from evalgate.project.revision import Revision
from evalgate.records.cases import Case


@dataclass(frozen=True)
class BaseSuite:
    revision: Revision
    name: str
    settings: Suite

    @classmethod
    def find(cls, base: Revision | None, baseline: SuiteBaseline) -> "BaseSuite | None":
        """The suite of that name, or else the one that most of its cases came from."""
        if base is None:
            return None
        sources = Counter(moved.place for moved in baseline.moved.values())
        for place in (Place(base.prefix, baseline.suite), *dict(sources.most_common())):
            revision = base if place.folder == base.prefix else base.in_folder(place.folder)
            if settings := revision.suite(place.suite):
                return cls(revision, place.suite, settings)
        return None

    @property
    def place(self) -> Place:
        return Place(self.revision.prefix, self.name)

    def has_the_cases_of(self, today: LoadedSuite) -> bool:
        """As far as can be told without a checkout."""
        was, now = self.settings, today.settings
        same_source = now.dataset and (was.dataset, was.fields) == (now.dataset, now.fields)
        return bool(same_source) and not matching(
            now.dataset, today.workspace.prefix, self.revision.changed
        )

    @cached_property
    def loaded(self) -> LoadedSuite | None:
        """This takes a checkout. A runner's tests cannot be parted from its system."""
        if self.settings.runner:
            return None
        try:
            return load_suite(self.revision.workspace, self.name, Progress())
        except EvalgateError:
            return None

    @cached_property
    def by_fingerprint(self) -> Mapping[str, Case]:
        suite = self.loaded
        return {suite.fingerprints[case.id]: case for case in suite.cases} if suite else {}

    def version_of(self, case: str, recorded: str) -> Case | None:
        """The one that was recorded, by its fingerprint, or else the one with this id."""
        if self.loaded and self.loaded.fingerprints.get(case) == recorded:
            return self._by_id[case]
        return self.by_fingerprint.get(recorded) or self._by_id.get(case)

    @cached_property
    def _by_id(self) -> Mapping[str, Case]:
        return {case.id: case for case in self.loaded.cases} if self.loaded else {}
