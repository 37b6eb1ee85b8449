"""What each case is held to: which record, and which version of the case it describes."""

from dataclasses import dataclass, field, replace

from evalgate.baselines.base_suite import BaseSuite
from evalgate.baselines.suite_baseline import SuiteBaseline
from evalgate.config.suites import Policy
from evalgate.gate.sampler import Screened
from evalgate.gate.statistics import fisher_lower
from evalgate.gate.verdicts import is_stable
from evalgate.records.baselines import BaselineCase
from evalgate.records.cases import Case
from evalgate.records.runs import MeasuredCase, Rate

_BEYOND_CHANCE = 0.01


@dataclass
class Holding:
    baseline: SuiteBaseline
    base: BaseSuite | None
    policy: Policy
    # The base's version of each case that this change edited, under today's id.
    base_versions: dict[str, Case] = field(default_factory=dict)
    # Cases that differ from their record, though this change did not edit them.
    edited_earlier: set[str] = field(default_factory=set)

    def screened(self, case: MeasuredCase) -> Screened:
        accepted = self.baseline.signed_off(case.id) is not None
        if accepted and (again := self._stable_record_in_tree(case)):
            rate = _rate(again)
            flags = {"accepted": True, "recorded_again": True, "base_holds": False}
            return Screened(case.id, rate, case.candidate, **flags)
        entry = self.baseline.deciding.cases.get(case.id)
        if entry is None:
            return Screened(case.id, None, case.candidate, accepted=accepted)
        screened = Screened(
            case.id,
            _rate(entry),
            case.candidate,
            edited=entry.fingerprint != case.fingerprint,
            accepted=accepted,
            retired=entry.retired,
            base_holds=self._base_holds(case.id, entry),
        )
        return self._beside_the_base(screened, case, entry) if screened.edited else screened

    def newly_records(self, case: MeasuredCase) -> bool:
        """Whether this change adds the case to the baseline, or makes it stable there."""
        entry, before = self._record_in_tree(case), self.baseline.deciding.cases.get(case.id)
        if not entry or entry == before:
            return False
        return before is None or is_stable(entry, self.policy)

    def contradicts_new_record(self, case: MeasuredCase) -> bool:
        entry, now = self._stable_record_in_tree(case), case.candidate
        if not (entry and now and now.measured and self.newly_records(case)):
            return False
        chance = fisher_lower(now.passes, now.measured, entry.passes, entry.measured)
        strictly = self.policy == "strict" and now.failures > 0
        return strictly or not now.passes or chance <= _BEYOND_CHANCE

    def _record_in_tree(self, case: MeasuredCase) -> BaselineCase | None:
        entry = self.baseline.in_tree.cases.get(case.id) if self.baseline.in_tree else None
        current = entry and entry.fingerprint == case.fingerprint and not entry.retired
        return entry if current and case.candidate else None

    def _stable_record_in_tree(self, case: MeasuredCase) -> BaselineCase | None:
        entry = self._record_in_tree(case)
        return entry if entry and is_stable(entry, self.policy) else None

    def _base_holds(self, case: str, entry: BaselineCase) -> bool:
        if not (self.base and self.baseline.on_base):
            return False
        moved = self.baseline.moved.get(case)
        if moved is None or moved.place == self.base.place:
            return True
        # It may have moved here in an earlier change, which left its record behind.
        return entry.fingerprint in self.base.by_fingerprint

    def _beside_the_base(
        self, screened: Screened, case: MeasuredCase, entry: BaselineCase
    ) -> Screened:
        if not (self.base and self.base.loaded):
            return screened
        on_base = self.base.by_fingerprint
        if case.fingerprint in on_base and entry.fingerprint not in on_base:
            self.edited_earlier.add(case.id)
        elif version := self.base.version_of(case.id, entry.fingerprint):
            self.base_versions[case.id] = version.model_copy(update={"id": case.id})
        return replace(
            screened,
            stale=entry.fingerprint not in on_base,
            has_base_version=case.id in self.base_versions,
        )


def _rate(entry: BaselineCase) -> Rate:
    return Rate(passes=entry.passes, trials=entry.trials)
