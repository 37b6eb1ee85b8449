"""Gathers the facts about each case, for `gate/holds.py` to say what the case is held to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from evalgate.baselines.base_suite import BaseSuite
from evalgate.baselines.suite_baseline import BaseCase, SuiteBaseline
from evalgate.config.suites import Policy
from evalgate.gate.control import Records
from evalgate.gate.holds import Edit, Hold, RecordState, SignOffState, is_stable, why_held
from evalgate.gate.recording import record_status
from evalgate.gate.sampler import Screened
from evalgate.gate.statistics import fisher_lower
from evalgate.records.baselines import BaselineCase
from evalgate.records.cases import GRADING, Case
from evalgate.records.runs import MeasuredCase
from evalgate.repo.inputs import shapes_dependencies
from evalgate.repo.loaded_suite import LoadedSuite

_BEYOND_CHANCE = 0.01


@dataclass(frozen=True)
class Holding:
    baseline: SuiteBaseline
    policy: Policy
    # The base's `setup` may be run only to record the base. The hook would be too slow for that.
    may_set_up: bool = True
    # False for a check that looks for drift, whose job may have left files of its own in the tree.
    is_change: bool = True

    @property
    def suite(self) -> LoadedSuite:
        """Today's suite, for all but one that this change deletes."""
        assert self.baseline.today
        return self.baseline.today

    @property
    def base(self) -> BaseSuite | None:
        return self.baseline.base

    def on_base(self, name: str) -> Case | None:
        """Returns the base's own version of the case, where more than its record is at hand."""
        was = self.baseline.before.get(name)
        return self.base.by_id.get(was.origin.id) if self.base and was and was.stayed else None

    @cached_property
    def gone(self) -> list[MeasuredCase]:
        """A case whose removal an earlier change signed off is forgotten."""
        return [
            MeasuredCase(id=name, fingerprint=was.fingerprint)
            for name, was in ((name, self.baseline.before[name]) for name in self.baseline.gone)
            if not (was.entry and was.entry.retired)
            or self.baseline.signed_off(name)
            or self.on_base(name)
        ]

    @cached_property
    def holds(self) -> dict[str, Hold]:
        """By today's ids, with the cases that are gone."""
        cases = self.baseline.today.cases if self.baseline.today else ()
        found = {case.id: self._hold(case.id, case) for case in cases}
        return found | {case.id: self._hold(case.id, None) for case in self.gone}

    @cached_property
    def records(self) -> Records:
        counts = [*filter(None, (hold.counts for hold in self.holds.values()))]
        flaky = sum(record_status(record, self.policy) == "flaky" for record in counts)
        return Records(len(counts), flaky)

    @cached_property
    def is_same_tree(self) -> bool:
        """Whether the base differs from this tree only in its baselines."""
        base, suite = self.base, self.baseline.today
        if not (base and suite):
            return False
        strays = () if self.is_change else suite.tree.status.untracked
        used = {p for p in strays if suite.inputs.may_be_new_input(p) or shapes_dependencies(p)}
        return all(map(suite.tree.is_baseline, base.revision.changed - ({*strays} - used)))

    def has_nothing_to_compare(self, screened: Sequence[Screened]) -> bool:
        """Whether the base is this same tree, and no baseline says how the cases should fare."""
        if not (self.base and self.is_same_tree) or self.baseline.has_records or self.records.total:
            return False
        # A commit that changes nothing and fails nothing needs no comparison.
        is_commit = self.is_change and self.base.revision.commit != self.suite.tree.commit
        return not is_commit or any(case.fails for case in screened)

    @cached_property
    def why_no_control(self) -> str | None:
        if not self.base:
            return "there is no base commit with a usable configuration for this suite"
        today = self.baseline.today
        return self.base.settings.why_no_control(today.settings) if today else None

    @cached_property
    def can_record_the_base(self) -> bool:
        needs_setup = self.base and self.base.settings.setup
        return not self.why_no_control and (self.may_set_up or not needs_setup)

    @cached_property
    def base_versions(self) -> dict[str, Case]:
        """The base's version of each case that this change edits, under today's id."""
        return {
            name: was.model_copy(update={"id": name})
            for name, hold in self.holds.items()
            if hold.edit in ("row", "surroundings") and (was := self.on_base(name))
        }

    def newly_records(self, case: str) -> bool:
        """Whether this change gives the case a record that the base lacks, or makes it stable."""
        entry, was = self.baseline.current_in_tree(case), self.baseline.before.get(case)
        if not entry or (was and entry == was.entry):
            return False
        is_recorded = was and was.entry and was.is_current and was.entry.grading == entry.grading
        return not is_recorded or is_stable(entry, self.policy)

    def contradicts_new_record(self, case: MeasuredCase) -> bool:
        entry, now = self.baseline.current_in_tree(case.id), case.candidate
        if not (entry and now and now.failures and is_stable(entry, self.policy)):
            return False
        chance = fisher_lower(now.passes, now.measured, entry.passes, entry.measured)
        is_plain = self.policy == "strict" or not now.passes or chance <= _BEYOND_CHANCE
        return is_plain and self.newly_records(case.id)

    def _hold(self, name: str, case: Case | None) -> Hold:
        was, own = self.baseline.before.get(name), self.baseline.current_in_tree(name)
        edit = self._edit(case, was) if case and was else None
        # A change cannot hide an edit from its own check by recording the edited case.
        state, entry = self._record(was, None if edit else own)
        sign_off: SignOffState | None = "signed" if self.baseline.signed_off(name) else None
        if sign_off and own and is_stable(own, self.policy):
            sign_off, entry, edit = "recorded again", own, None
        reason = why_held(
            state,
            stable=bool(entry and is_stable(entry, self.policy)),
            on_base=was is not None or (case is not None and self._may_be_on_base(case)),
            has_control=self.can_record_the_base,
            sign_off=sign_off,
        )
        return Hold(reason, entry, edit)

    def _record(
        self, was: BaseCase | None, own: BaselineCase | None
    ) -> tuple[RecordState, BaselineCase | None]:
        state: RecordState = "missing"
        if was and was.entry and was.is_current:
            state = self._state_of(was.entry)
            # The control is one suite, which may never have passed a case that came from another.
            if not was.stayed:
                return "own" if is_stable(was.entry, self.policy) else state, was.entry
        if own and state != "current" and self.is_same_tree and self._state_of(own) == "current":
            # It was recorded from the very code that the base has.
            return "current", own
        if own and not self.baseline.has_records:
            return "own", own
        # Counts that a sign-off has overtaken are still shown, though they hold nothing.
        shown = was.entry if was and was.describes else None
        return state, shown if shown and shown.trials else None

    def _state_of(self, entry: BaselineCase) -> RecordState:
        grades_itself = self.baseline.today and self.baseline.today.settings.runner
        return "current" if grades_itself or entry.grading == GRADING else "other grading"

    def _may_be_on_base(self, case: Case) -> bool:
        return not self.base.proves_new(case) if self.base else self.baseline.base_is_unusable

    def _edit(self, case: Case, was: BaseCase) -> Edit | None:
        base = self.base
        is_same = was.fingerprint == self.suite.fingerprints[case.id]
        if is_same and not (base and case.id in base.with_edited_check_data):
            return None
        before = self.on_base(case.id)
        if not (base and base.loaded and before) or base.settings.runner:
            return "opaque"
        is_untouched = self.suite.tree.in_repository(case.file) not in base.revision.changed
        if is_untouched and (case.file, case.input) == (before.file, before.input):
            # The row is only read in another way, as after an edit to `fields`.
            return "surroundings"
        return "surroundings" if self._in_base_surroundings[case.id] == was.fingerprint else "row"

    @cached_property
    def _in_base_surroundings(self) -> dict[str, str]:
        """The fingerprints that today's rows would have among the base's checks and files."""
        assert self.base and self.base.loaded
        return dict(self.base.loaded.with_cases(self.suite.cases).fingerprints)
