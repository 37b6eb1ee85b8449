"""Putting fresh counts into a baseline file, so that luck alone changes nothing in it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from evalgate.baselines.following import Follower
from evalgate.baselines.matching import under_todays_ids
from evalgate.baselines.metric_records import recorded_metrics
from evalgate.baselines.suite_baseline import SuiteBaseline
from evalgate.config.suites import Policy
from evalgate.errors import EvalgateError
from evalgate.gate.near_misses import earns_stability, record_status
from evalgate.gate.verdicts import is_stable
from evalgate.project.base_commit import find_base
from evalgate.project.loaded_suite import LoadedSuite
from evalgate.project.revision import Revision
from evalgate.project.workspace import Workspace
from evalgate.prose import counted
from evalgate.records.baselines import Baseline, BaselineCase
from evalgate.records.results import SuiteResult
from evalgate.records.runs import Rate
from evalgate.store import baselines
from evalgate.system.files import locked


def unstable_on_record(suite: LoadedSuite, policy: Policy) -> set[str]:
    """The cases that must earn stability: recorded as flaky or failing, and not edited since."""
    old = baselines.read_baseline(suite.workspace.project.folder, suite.name)
    return {
        name
        for name, entry in _records(suite, old).items()
        if suite.fingerprints.get(name) == entry.fingerprint and not is_stable(entry, policy)
    }


def _records(suite: LoadedSuite, own: Baseline | None) -> dict[str, BaselineCase]:
    """With those of cases that came from another suite, so that a move changes no standing."""
    entries = under_todays_ids(own, suite.fingerprints).cases if own else {}
    if lacking := suite.fingerprints.keys() - entries.keys():
        with suppress(EvalgateError):
            commit = find_base(suite.workspace, None, None).commit
            base = Revision(suite.workspace, commit) if commit else None
            follower = Follower(suite.workspace, base)
            follower.note_cases(suite)
            followed = follower.baseline(suite.name)
            moved = sorted(lacking.intersection(followed.moved))
            return entries | {name: followed.deciding.cases[name] for name in moved}
    return entries


@dataclass(frozen=True)
class BaselineWriter:
    workspace: Workspace
    policy: Policy
    demote: bool

    def write(
        self, suite: LoadedSuite, result: SuiteResult, rates: Mapping[str, Rate]
    ) -> SuiteResult:
        folder, path = self.workspace.project.folder, baselines.baseline_path(suite.name)
        if result.result != "pass":
            note = f"`{path}` was not written. Add `--resume` to make only the missing calls."
            return result.model_copy(update={"notes": (*result.notes, note)})
        with locked(folder):
            old = baselines.read_baseline(folder, suite.name)
            entries = _records(suite, old)
            spared, unproven = [], []
            grading = {case.id: case.grading for case in result.cases}
            asked = {case.id: case.candidate.trials for case in result.cases if case.candidate}
            for name, rate in rates.items():
                fresh = BaselineCase(
                    passes=rate.passes,
                    trials=rate.measured,
                    grading=grading[name],
                    fingerprint=suite.fingerprints[name],
                )
                if self._spares(entries.get(name), fresh):
                    spared.append(f"`{name}` ({fresh.passes}/{fresh.trials})")
                elif self._is_unproven(entries.get(name), fresh):
                    unproven.append(f"`{name}` ({fresh.passes}/{fresh.trials})")
                    entries[name] = self._still_unstable(entries[name], fresh)
                else:
                    entries[name] = self._updated(entries.get(name), fresh, asked[name])
            if len(rates) == len(suite.cases):
                self._drop_gone(suite, entries)
            changed = old is None or entries != old.cases
            metrics = recorded_metrics(suite, result.cases, old, rewriting=changed)
            changed = changed or metrics != (old and old.metrics)
            if changed:
                baseline = Baseline(models=result.models, metrics=metrics, cases=entries)
                baselines.write_baseline(folder, suite.name, baseline)
        stable = sum(self._is_stable(entries[name]) for name in rates)
        guards = f"{stable} of {counted(len(rates), 'case')} stable"
        reason = f"wrote `{path}`: {guards}. Commit it" if changed else f"`{path}` holds: {guards}"
        notes = list(result.notes)
        if spared:
            notes.append(
                f"Kept stable despite a bad run: {', '.join(spared[:20])}. To stop guarding "
                "them, record again with `--demote`."
            )
        if unproven:
            notes.append(
                f"Not yet stable despite a good run: {', '.join(unproven[:20])}. A case that was "
                "recorded with failures needs 19 passes of 20."
            )
        return result.model_copy(update={"reason": reason, "notes": tuple(notes)})

    def _is_stable(self, entry: BaselineCase) -> bool:
        return record_status(entry, self.policy) == "stable" and not entry.retired

    def _spares(self, old: BaselineCase | None, fresh: BaselineCase) -> bool:
        if self.demote or old is None or not old.is_same_test(fresh):
            return False
        return self._is_stable(old) and not self._is_stable(fresh)

    def _is_unproven(self, old: BaselineCase | None, fresh: BaselineCase) -> bool:
        if old is None or old.fingerprint != fresh.fingerprint or is_stable(old, self.policy):
            return False
        return is_stable(fresh, self.policy) and not earns_stability(fresh, self.policy)

    def _still_unstable(self, old: BaselineCase, fresh: BaselineCase) -> BaselineCase:
        accepted = old.accepted and old.accepted.model_copy(update={"recorded": True})
        return old.model_copy(update={"grading": fresh.grading, "accepted": accepted})

    def _updated(self, old: BaselineCase | None, fresh: BaselineCase, asked: int) -> BaselineCase:
        """Noise alone changes no byte, so that the file's diff is worth reading."""
        if old is None:
            return fresh
        same_status = record_status(old, self.policy) == record_status(fresh, self.policy)
        same_case = old.is_same_test(fresh) and not old.retired
        if same_case and same_status and asked <= old.trials:
            return old
        # The sign-off stays, as the change that made it may not have been merged yet.
        accepted = old.accepted and old.accepted.model_copy(update={"recorded": True})
        return fresh.model_copy(update={"accepted": accepted})

    def _drop_gone(self, suite: LoadedSuite, entries: dict[str, BaselineCase]) -> None:
        gone = entries.keys() - suite.fingerprints.keys()
        signed = {name for name in gone if entries[name].accepted}
        if signed:
            signed = self._unmerged(suite.name, signed)
        for name in gone - signed:
            del entries[name]

    def _unmerged(self, suite: str, signed: set[str]) -> set[str]:
        """The sign-offs that `check` still needs."""
        try:
            commit = find_base(self.workspace, None, None).commit
            baseline = SuiteBaseline.read(
                self.workspace, Revision(self.workspace, commit) if commit else None, suite
            )
        except EvalgateError:
            return signed
        return {name for name in signed if baseline.signed_off(name)}
