"""Putting fresh counts into a baseline file, so that luck alone changes nothing in it."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from evalgate.baselines.base_suite import recorded_fingerprints
from evalgate.baselines.metric_records import recorded_metrics
from evalgate.baselines.suite_baseline import Follower, SuiteBaseline, under_todays_ids
from evalgate.config.suites import Policy
from evalgate.errors import EvalgateError
from evalgate.files import locked
from evalgate.gate.holds import is_stable
from evalgate.gate.recording import earns_stability, record_status
from evalgate.prose import counted, listed
from evalgate.records import baseline_files
from evalgate.records.baselines import Baseline, BaselineCase
from evalgate.records.results import SuiteResult
from evalgate.records.runs import Rate
from evalgate.repo.base_commit import find_base
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.revision import Revision


def unstable_on_record(suite: LoadedSuite, policy: Policy) -> set[str]:
    """Finds the cases that must earn stability: those with a current record of failures."""
    entries = _records(suite, baseline_files.read_baseline(suite.tree.project.folder, suite.name))
    return {
        name
        for name, entry in entries.items()
        if entry.trials and entry.fingerprint == suite.fingerprints.get(name)
        if not is_stable(entry, policy)
    }


def _records(suite: LoadedSuite, own: Baseline | None) -> dict[str, BaselineCase]:
    """Adds those of cases that came from another suite, so that a move changes no standing."""
    entries = under_todays_ids(own, suite).cases if own else {}
    if suite.settings.runner:
        renewed = recorded_fingerprints(Baseline(cases=entries), suite)
        entries = {n: e.model_copy(update={"fingerprint": renewed[n]}) for n, e in entries.items()}
    if lacking := suite.fingerprints.keys() - entries.keys():
        with suppress(EvalgateError):
            followed = _beside_the_base(suite)
            for name in sorted(lacking & followed.before.keys()):
                was = followed.before[name]
                if was.entry and was.entry_at != ((suite.tree.prefix, suite.name), name):
                    entries[name] = was.entry
    return entries


def _beside_the_base(suite: LoadedSuite) -> SuiteBaseline:
    commit = find_base(suite.tree, None, None).commit
    with ExitStack() as stack:
        base = stack.enter_context(Revision(suite.tree, commit)) if commit else None
        follower = Follower(suite.tree, base)
        follower.note(suite)
        return follower.baseline(suite.name)


@dataclass(frozen=True)
class BaselineWriter:
    policy: Policy
    demote: bool

    def write(
        self, suite: LoadedSuite, result: SuiteResult, rates: Mapping[str, Rate]
    ) -> SuiteResult:
        folder, path = suite.tree.project.folder, baseline_files.baseline_path(suite.name)
        if result.result != "pass":
            note = f"`{path}` was not written. Add `--resume` to make only the missing calls."
            return result.model_copy(update={"notes": (*result.notes, note)})
        with locked(folder):
            old = baseline_files.read_baseline(folder, suite.name)
            entries = _records(suite, old)
            spared, unproven = [], []
            grading = {case.id: case.grading for case in result.cases}
            asked = {case.id: case.candidate.trials for case in result.cases if case.candidate}
            ignored = {
                case.id: case.file for case in suite.cases if case.file in suite.ignored_files
            }
            for name, rate in rates.items():
                fresh = BaselineCase(
                    passes=rate.passes,
                    trials=rate.measured,
                    grading=grading[name],
                    fingerprint=suite.fingerprints[name],
                    ignored_file=ignored.get(name),
                )
                if self._spares(entries.get(name), fresh):
                    spared.append(f"`{name}` ({fresh.passes}/{fresh.trials})")
                elif self._is_unproven(entries.get(name), fresh):
                    unproven.append(f"`{name}` ({fresh.passes}/{fresh.trials})")
                    entries[name] = self._still_unstable(entries[name], fresh)
                else:
                    entries[name] = self._updated(entries.get(name), fresh, asked[name])
            on_gone = _drop_gone(suite, entries) if len(rates) == len(suite.cases) else []
            changed = old is None or entries != old.cases
            metrics = recorded_metrics(suite, result.cases, old, rewriting=changed)
            changed = changed or metrics != (old and old.metrics)
            if changed:
                baseline = Baseline(
                    models=result.models,
                    accepted=old and old.accepted,
                    metrics=metrics,
                    cases=entries,
                )
                baseline_files.write_baseline(folder, suite.name, baseline)
        stable = {name for name in rates if self._is_stable(entries[name])}
        guards = f"{len(stable)} of {counted(len(rates), 'case')} stable"
        reason = f"wrote `{path}`: {guards}. Commit it" if changed else f"`{path}` holds: {guards}"
        notes = [*result.notes, *on_gone]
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
        cases = (case.model_copy(update={"stable": case.id in stable}) for case in result.cases)
        return result.model_copy(update={"reason": reason, "notes": (*notes,), "cases": (*cases,)})

    def _is_stable(self, entry: BaselineCase) -> bool:
        return record_status(entry, self.policy) == "stable" and not entry.retired

    def _spares(self, old: BaselineCase | None, fresh: BaselineCase) -> bool:
        if self.demote or old is None or not old.is_same_test(fresh):
            return False
        return self._is_stable(old) and not self._is_stable(fresh)

    def _is_unproven(self, old: BaselineCase | None, fresh: BaselineCase) -> bool:
        if not (old and old.trials and old.fingerprint == fresh.fingerprint) or is_stable(
            old, self.policy
        ):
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
            return old.model_copy(update={"ignored_file": fresh.ignored_file})
        # The sign-off stays, as the change that made it may not have been merged yet.
        accepted = old.accepted and old.accepted.model_copy(update={"recorded": True})
        return fresh.model_copy(update={"accepted": accepted})


def _drop_gone(suite: LoadedSuite, entries: dict[str, BaselineCase]) -> list[str]:
    """Removes the entries of cases that have left the dataset, and says what became of them."""
    gone, folder = entries.keys() - suite.fingerprints.keys(), suite.tree.project.folder
    signed = {name for name in gone if entries[name].accepted}
    # A colleague may have the file that holds these cases.
    absent = {
        name: file
        for name in gone - signed
        if (file := entries[name].ignored_file) and not (folder / file).exists()
    }
    if signed:
        # A check still needs the sign-offs that have not been merged.
        with suppress(EvalgateError):
            signed = {*filter(_beside_the_base(suite).signed_off, signed)}
    dropped = sorted(gone - signed - absent.keys())
    for name in dropped:
        del entries[name]
    notes = []
    if absent:
        notes.append(
            f"Kept the records of {listed(sorted(absent))}, as the ignored file "
            f"{listed(sorted({*absent.values()}))} is not here. If they are gone for good, sign "
            "them off with `evalgate accept`."
        )
    if dropped:
        notes.append(
            f"Dropped the records of {listed(dropped, 20)}, which the dataset no longer has. If a "
            "file is only missing here, restore the baseline with git."
        )
    return notes
