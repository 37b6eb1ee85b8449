"""Gathers the facts about each case, for `gate/holds.py` to say what the case is held to."""

from dataclasses import dataclass
from functools import cache, cached_property

from evalgate.baselines.base_suite import why_no_control
from evalgate.baselines.suite_baseline import BaseCase, SuiteBaseline
from evalgate.config.suites import Policy
from evalgate.gate.control import Records
from evalgate.gate.holds import Edit, Hold, RecordState, SignOffState, is_stable, why_held
from evalgate.gate.recording import record_status
from evalgate.gate.statistics import fisher_lower
from evalgate.records.baselines import BaselineCase
from evalgate.records.cases import GRADING, Case
from evalgate.records.runs import Counts, Rate
from evalgate.repo.inputs import shapes_dependencies
from evalgate.repo.loaded_suite import LoadedSuite

_BEYOND_CHANCE = 0.01


@dataclass(frozen=True)
class Holding:
    baseline: SuiteBaseline
    # None for a suite that this change deletes.
    suite: LoadedSuite | None
    policy: Policy
    # The base's `setup` may be run only to record the base. The hook would be too slow for that.
    may_set_up: bool = True
    # False for a check that looks for drift, whose job may have left files of its own in the tree.
    is_change: bool = True

    @cached_property
    def holds(self) -> dict[str, Hold]:
        """By today's ids, with the cases that are gone."""
        cases = {case.id: case for case in self.suite.cases} if self.suite else {}
        # A case whose removal an earlier change signed off is forgotten.
        gone = [
            name
            for name in self.baseline.gone
            if not ((entry := self.baseline.before[name].entry) and entry.retired)
            or self.baseline.signed_off(name)
            or self._was_read(self.baseline.before[name])
        ]
        return {name: self._hold(name, cases.get(name)) for name in (*cases, *gone)}

    @cached_property
    def records(self) -> Records:
        counts = [*filter(None, (hold.counts for hold in self.holds.values()))]
        flaky = sum(record_status(record, self.policy) == "flaky" for record in counts)
        return Records(len(counts), flaky)

    @cached_property
    def is_same_tree(self) -> bool:
        """Whether the base differs from this tree only in its baselines."""
        base, suite = self.baseline.base, self.suite
        if not (base and suite):
            return False
        strays = () if self.is_change else suite.tree.status.untracked
        unused = {
            p for p in strays if not (suite.inputs.may_be_new_input(p) or shapes_dependencies(p))
        }
        return all(map(suite.tree.is_baseline, base.revision.changed - unused))

    @property
    def has_nothing_to_compare(self) -> bool:
        """Whether the base is this same tree, and no baseline says how the cases should fare."""
        return self.is_same_tree and not (self.baseline.has_records or self.records.total)

    @cached_property
    def has_control(self) -> bool:
        base = self.baseline.base
        if not base or (base.settings.setup and not self.may_set_up):
            return False
        return not (self.suite and why_no_control(base.settings, self.suite.settings))

    @cached_property
    def base_versions(self) -> dict[str, Case]:
        """The base's version of each case that this change edits, under today's id."""
        base, before = self.baseline.base, self.baseline.before
        return {
            name: base.by_id[before[name].origin.id].model_copy(update={"id": name})
            for name, hold in self.holds.items()
            if base and hold.edit in ("row", "surroundings")
        }

    def newly_records(self, case: str) -> bool:
        """Whether this change gives the case a record that the base lacks, or makes it stable."""
        entry, was = self.baseline.current_in_tree(case), self.baseline.before.get(case)
        if not entry or (was and entry == was.entry):
            return False
        is_recorded = was and was.entry and was.is_current and was.entry.grading == entry.grading
        return not is_recorded or is_stable(entry, self.policy)

    def contradicts_new_record(self, case: str, now: Counts | None) -> bool:
        entry = self.baseline.current_in_tree(case)
        if not (entry and now and now.failures and is_stable(entry, self.policy)):
            return False
        chance = fisher_lower(now.passes, now.measured, entry.passes, entry.measured)
        is_plain = self.policy == "strict" or not now.passes or chance <= _BEYOND_CHANCE
        return is_plain and self.newly_records(case)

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
            has_control=self.has_control,
            sign_off=sign_off,
        )
        return Hold(reason, entry and _rate(entry.passes, entry.trials), edit)

    def _record(
        self, was: BaseCase | None, own: BaselineCase | None
    ) -> tuple[RecordState, BaselineCase | None]:
        state: RecordState = "missing"
        if was and was.entry and was.is_current:
            state = self._state_of(was.entry)
            # The control is one suite, which may never have passed a case that came from another.
            if not (self.baseline.base and was.origin.place == self.baseline.base.place):
                return "own" if is_stable(was.entry, self.policy) else state, was.entry
        if own and state != "current" and self.is_same_tree and self._state_of(own) == "current":
            # It was recorded from the very code that the base has.
            return "current", own
        if own and not self.baseline.has_records:
            return "own", own
        # Counts that a sign-off has overtaken are still shown, though they hold nothing.
        return (
            state,
            was.entry if was and was.describes and was.entry and was.entry.trials else None,
        )

    def _state_of(self, entry: BaselineCase) -> RecordState:
        grades_itself = self.suite and self.suite.settings.runner
        return "current" if grades_itself or entry.grading == GRADING else "other grading"

    def _may_be_on_base(self, case: Case) -> bool:
        base = self.baseline.base
        if not (base and self.suite):
            return self.baseline.base_is_unusable
        return not base.proves_new(case)

    def _was_read(self, was: BaseCase) -> bool:
        """Whether the base's own version of the case is at hand, and not just its record."""
        base = self.baseline.base
        return bool(base and was.origin.place == base.place and was.origin.id in base.by_id)

    def _edit(self, case: Case, was: BaseCase) -> Edit | None:
        base = self.baseline.base
        assert self.suite
        is_same = was.fingerprint == self.suite.fingerprints[case.id]
        if is_same and not (base and case.id in base.with_edited_check_data):
            return None
        if not (base and base.loaded and self._was_read(was)) or base.settings.runner:
            return "opaque"
        before = base.by_id[was.origin.id]
        is_untouched = self.suite.tree.in_repository(case.file) not in base.revision.changed
        if is_untouched and (case.file, case.input) == (before.file, before.input):
            # The row is only read in another way, as after an edit to `fields`.
            return "surroundings"
        return "surroundings" if self._in_base_surroundings[case.id] == was.fingerprint else "row"

    @cached_property
    def _in_base_surroundings(self) -> dict[str, str]:
        """The fingerprints that today's rows would have among the base's checks and files."""
        base = self.baseline.base
        assert self.suite and base and base.loaded
        return dict(base.loaded.with_cases(self.suite.cases).fingerprints)


@cache
def _rate(passes: int, trials: int) -> Rate:
    return Rate(passes=passes, trials=trials)
