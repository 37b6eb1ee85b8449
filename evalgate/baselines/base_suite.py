"""A suite as the base commit has it: its settings, its cases, and whether it can be a control."""

import glob
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evalgate.checks.fingerprints import cases_that_name
from evalgate.config.suites import Suite
from evalgate.errors import EvalgateError
from evalgate.progress import Progress
from evalgate.records.baselines import Baseline, BaselineCase
from evalgate.records.cases import GRADING, Case
from evalgate.records.matching import Place, match
from evalgate.repo.loaded_suite import LoadedSuite, load_suite
from evalgate.repo.revision import Revision

_DEFINES_CASES = {"runner", "dataset", "fields", "encoding", "checks", "judge", "embeddings"}
_DATA = (".json", ".jsonl", ".csv", ".tsv", ".yaml", ".yml", ".toml", ".xlsx", ".parquet")


def recorded_fingerprints(baseline: Baseline | None, suite: LoadedSuite | None) -> dict[str, str]:
    """Gives each entry's fingerprint as today's code would have written it for `suite`'s case."""
    entries = baseline.cases if baseline else {}
    fingerprints = {case: entry.fingerprint for case, entry in entries.items()}
    if not (suite and entries):
        return fingerprints
    now = suite.fingerprints
    if suite.settings.runner:
        renewed = {case.former_fingerprint: now[case.id] for case in suite.cases}
        terser = (c.id for c in suite.cases if fingerprints.get(c.id) in c.partial_fingerprints)
        fingerprints |= {case: now[case] for case in terser}
        return {case: renewed.get(each, each) for case, each in fingerprints.items()}
    # Another version may have read the case otherwise, so its entry is taken to be current.
    other = {case for case, entry in entries.items() if entry.grading != GRADING}
    found = match(fingerprints, now) if other else {}
    return fingerprints | {was: now[case] for case, was in found.items() if was in other}


@dataclass(frozen=True)
class BaseSuite:
    revision: Revision
    name: str
    settings: Suite
    # The suite of that name in the tree that is being checked, if its cases are known.
    today: LoadedSuite | None = None
    # A runner may be launched on the base, to learn its cases.
    may_launch: bool = False

    @property
    def place(self) -> Place:
        return Place(self.revision.prefix, self.name)

    @cached_property
    def baseline(self) -> Baseline | None:
        return self.revision.baseline(self.name)

    @cached_property
    def loaded(self) -> LoadedSuite | None:
        """The base's own cases and checks, read by today's code. This takes a checkout."""
        if self.settings.runner and not (self.may_launch and self.settings.control is not False):
            return None
        try:
            suite = load_suite(self.revision.tree, self.name, Progress())
            if self.settings.runner and self.today:
                from evalgate.repo.runner_edits import listed_like

                suite = listed_like(self.today, suite)
            return suite if suite.cases else None
        except EvalgateError:
            return None

    @cached_property
    def known(self) -> LoadedSuite | None:
        """A suite with the base's cases: today's, if this change cannot have touched them."""
        if self.may_differ:
            return self.loaded
        # A runner's cases may come from anywhere, so its records must speak for the base.
        return None if self.settings.runner else self.today

    @cached_property
    def by_id(self) -> Mapping[str, Case]:
        return {case.id: case for case in self.known.cases} if self.known else {}

    @cached_property
    def unedited(self) -> Mapping[str, str]:
        """Today's fingerprint for each case of which a script only said less on one side."""
        if not (self.known and self.today and self.settings.runner):
            return {}
        before, now = self.known.fingerprints, self.today.fingerprints
        return {
            case.id: now[case.id]
            for case in self.today.cases
            if (was := self.by_id.get(case.id))
            if before[case.id] in case.partial_fingerprints
            or now[case.id] in was.partial_fingerprints
        }

    @cached_property
    def with_edited_check_data(self) -> set[str]:
        """Today's cases whose checks' code names a file that this change edits."""
        if not self.today or self.today.settings.runner:
            return set()
        today, tree = self.today, self.today.tree
        # A file that is new to git may be one that a check writes, such as a log.
        edited = self.revision.changed - {*tree.status.untracked}
        data = [path for path in edited if not (tree.is_baseline(path) or path.endswith(".py"))]
        data = [path for path in data if not today.inputs.in_dataset(path)]
        return cases_that_name(data, today.settings, today.cases, tree.project.folder)

    def proves_new(self, case: Case) -> bool:
        """Whether this change adds the case. A checkout also lacks those that git ignores."""
        if not (self.known and self.today) or case.file in self.today.ignored_files:
            return False
        if not self.settings.runner or self._edits_tests:
            return True
        return any(Path(path).stem in case.id for path in self._changed)

    def proves_gone(self, entry: BaselineCase) -> bool:
        """Whether the base's tracked files show that this entry's case went earlier."""
        if not self.known or self.settings.runner or entry.ignored_file:
            return False
        # An entry of another version does not say whether git ignored its case's file.
        may_be_ignored = any(map(glob.has_magic, self.settings.dataset))
        return entry.grading == GRADING or not (may_be_ignored or self.known.ignored_files)

    @cached_property
    def _changed(self) -> list[str]:
        assert self.today
        return [path for path in self.revision.changed if not self.today.tree.is_baseline(path)]

    @cached_property
    def _edits_tests(self) -> bool:
        assert self.today
        tests = {*map(self.today.tree.in_repository, self.today.runner.test_files())}
        return any(path in tests or path.endswith(_DATA) for path in self._changed)

    @cached_property
    def may_differ(self) -> bool:
        """Whether the base's cases may not be today's, and so have to be read from a checkout."""
        if not (today := self.today):
            return True
        tree, now = today.tree, today.fingerprints
        was, settings = (
            side.model_dump(include=_DEFINES_CASES) for side in (self.settings, today.settings)
        )
        recorded = recorded_fingerprints(self.baseline, today)
        edited = any(now.get(case, each) != each for case, each in recorded.items())
        if was != settings or self.place.folder != tree.prefix or edited:
            return True
        if today.settings.runner:
            # Any edit may make a test vanish. Exact records would show that, and save a launch.
            entries = self.baseline.cases if self.baseline else {}
            exact = now.items() <= {c: entry.fingerprint for c, entry in entries.items()}.items()
            return bool(self._changed) and not exact
        names = {name for path in self._changed for name in tree.files.names_of(path)}
        files = {case.file for case in today.cases} | today.runner.check_files()
        # A file may lie in a submodule, which git names as one changed path.
        own = {str(up) for file in files for up in Path(tree.in_repository(file), "_").parents}
        lost = recorded.keys() - now.keys()
        return bool(lost or self.with_edited_check_data or own & names) or any(
            map(today.inputs.in_dataset, names)
        )
