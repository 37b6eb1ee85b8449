"""Putting fresh counts and metrics into a baseline file, which luck alone never changes."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from evalgate.baselines.base_suite import recorded_fingerprints
from evalgate.baselines.metric_check import of_cases, stored_mean
from evalgate.baselines.suite_baseline import Follower, SuiteBaseline, under_todays_ids
from evalgate.config.metrics import SPEND, Limit
from evalgate.config.suites import Policy
from evalgate.errors import EvalgateError
from evalgate.files import locked
from evalgate.gate.holds import is_stable
from evalgate.gate.recording import earns_stability, record_status
from evalgate.gate.statistics import Mean, over_cases, rounded
from evalgate.prose import counted, listed
from evalgate.records.baseline_files import baseline_path, read_baseline, write_baseline
from evalgate.records.baselines import Baseline, BaselineCase, BaselineMetric, metrics_of
from evalgate.records.metrics import Figure
from evalgate.records.results import SuiteResult
from evalgate.records.runs import MeasuredCase, Rate
from evalgate.repo.base_commit import find_base
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.revision import Revision
from evalgate.trials.metrics import figures_of, in_order

# The chance, each way, that noise alone rewrites a figure.
_BY_CHANCE = 0.0001
_SMALLEST_SHARE = 0.02
# Latency differs from run to run by more than one run's trials show. In seconds.
_LATENCY_NOISE, _LIMITED_LATENCY_NOISE = 0.5, 0.25
_SPARED = "Kept stable despite a bad run: {}. To stop guarding them, record again with `--demote`."
_UNPROVEN = (
    "Not yet stable despite a good run: {}. A case that was recorded with failures needs 19 passes "
    "of 20."
)


def unstable_on_record(suite: LoadedSuite, policy: Policy) -> set[str]:
    """Finds the cases that must earn stability: those with a current record of failures."""
    entries = _records(suite, read_baseline(suite.tree.project.folder, suite.name))
    now = suite.fingerprints
    return {name for name, entry in entries.items() if _must_earn(entry, now.get(name), policy)}


def _must_earn(entry: BaselineCase, fingerprint: str | None, policy: Policy) -> bool:
    return bool(entry.trials) and entry.fingerprint == fingerprint and not is_stable(entry, policy)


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


def write_records(
    suite: LoadedSuite, result: SuiteResult, rates: Mapping[str, Rate], policy: Policy, demote: bool
) -> SuiteResult:
    folder, path = suite.tree.project.folder, baseline_path(suite.name)
    if result.result != "pass":
        note = f"`{path}` was not written. Add `--resume` to make only the missing calls."
        return result.model_copy(update={"notes": (*result.notes, note)})
    with locked(folder):
        old = read_baseline(folder, suite.name)
        entries = _records(suite, old)
        ignored = {case.id: case.file for case in suite.cases if case.file in suite.ignored_files}
        for case in result.cases:
            fresh = BaselineCase(
                passes=rates[case.id].passes,
                trials=rates[case.id].measured,
                grading=case.grading,
                fingerprint=suite.fingerprints[case.id],
                ignored_file=ignored.get(case.id),
            )
            was, asked = entries.get(case.id), case.candidate.trials if case.candidate else 0
            entries[case.id] = _updated(was, fresh, asked, policy, demote) if was else fresh
        on_gone = _drop_gone(suite, entries) if len(rates) == len(suite.cases) else []
        changed = old is None or entries != old.cases
        metrics = recorded_metrics(suite, result.cases, old, rewriting=changed)
        if changed := changed or metrics != (old and old.metrics):
            kept = old.accepted if old else None
            new = Baseline(models=result.models, accepted=kept, metrics=metrics, cases=entries)
            write_baseline(folder, suite.name, new)
    stable = {name for name in rates if is_stable(entries[name], policy)}
    guards = f"{len(stable)} of {counted(len(rates), 'case')} stable"
    reason = f"wrote `{path}`: {guards}. Commit it" if changed else f"`{path}` holds: {guards}"
    notes = [*result.notes, *on_gone]
    if not any(rate.passes for rate in rates.values()):
        notes.append("No trial passed. If the system under test is down, discard this recording.")
    did_well = {name for name, rate in rates.items() if is_stable(rate, policy)}
    for names, note in ((stable - did_well, _SPARED), (did_well - stable, _UNPROVEN)):
        shown = [f"`{n}` ({rates[n].passes}/{rates[n].measured})" for n in rates if n in names]
        notes += [note.format(", ".join(shown[:20]))] if shown else []
    cases = (case.model_copy(update={"stable": case.id in stable}) for case in result.cases)
    return result.model_copy(update={"reason": reason, "notes": (*notes,), "cases": (*cases,)})


def _updated(
    old: BaselineCase, fresh: BaselineCase, asked: int, policy: Policy, demote: bool
) -> BaselineCase:
    """Noise alone changes no byte, so that the file's diff is worth reading."""
    is_current = old.is_same_test(fresh) and not old.retired
    if is_current and is_stable(old, policy) and not (demote or is_stable(fresh, policy)):
        return old
    # The sign-off stays, as the change that made it may not have been merged yet.
    accepted = old.accepted and old.accepted.model_copy(update={"recorded": True})
    may_be_luck = is_stable(fresh, policy) and not earns_stability(fresh, policy)
    if may_be_luck and _must_earn(old, fresh.fingerprint, policy):
        return old.model_copy(update={"grading": fresh.grading, "accepted": accepted})
    same_status = record_status(old, policy) == record_status(fresh, policy)
    if is_current and same_status and asked <= old.trials:
        return old.model_copy(update={"ignored_file": fresh.ignored_file})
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


def recorded_metrics(
    suite: LoadedSuite, cases: Sequence[MeasuredCase], old: Baseline | None, *, rewriting: bool
) -> dict[str, BaselineMetric] | None:
    """`rewriting` says that the file changes anyway."""
    stored, limits = metrics_of(old), suite.settings.metrics
    every = of_cases(suite.fingerprints.values())
    fresh = {name: _entry(by_case, every) for name, by_case in figures_of(cases).items()}
    if len(cases) < len(suite.cases):
        ran = {case.id for case in cases}
        others = of_cases(each for id, each in suite.fingerprints.items() if id not in ran)
        extended = {
            name: _pooled(entry, fresh.get(name), every)
            for name, entry in stored.items()
            if name in limits and entry.fingerprint == others
        }
        return stored | extended or None
    if not (stored or rewriting or limits or fresh.keys() - {*SPEND}):
        # A file from before there were metrics is not rewritten for its latency alone.
        return None
    by_launch = bool(suite.settings.runner)
    kept = {
        name: _updated_metric(name, stored.get(name), entry, limits.get(name), by_launch)
        for name, entry in fresh.items()
    }
    # The change that signed a vanished metric off may not have been merged yet.
    for name in stored.keys() - fresh.keys():
        if accepted := stored[name].accepted:
            kept[name] = BaselineMetric(accepted=accepted)
    return {name: kept[name] for name in in_order(kept)} or None


def _entry(by_case: Mapping[str, Figure], fingerprint: str) -> BaselineMetric:
    figure = over_cases([*by_case.values()])
    return BaselineMetric(
        mean=figure.mean,
        spread=float(f"{figure.spread:.3g}"),
        count=figure.count,
        cases=len(by_case),
        fingerprint=fingerprint,
    )


def _pooled(old: BaselineMetric, added: BaselineMetric | None, fingerprint: str) -> BaselineMetric:
    """With cases that were recorded on their own, as by `baseline --new`."""
    update: dict[str, object] = {"fingerprint": fingerprint}
    if added and added.mean is not None and old.mean is not None:
        cases, count = old.cases + added.cases, old.count + added.count
        variance = (old.spread**2 * old.count + added.spread**2 * added.count) / count
        update |= {
            "mean": rounded((old.mean * old.cases + added.mean * added.cases) / cases),
            "spread": float(f"{variance**0.5:.3g}"),
            "count": count,
            "cases": cases,
        }
    return old.model_copy(update=update)


def _updated_metric(
    name: str,
    old: BaselineMetric | None,
    fresh: BaselineMetric,
    limit: Limit | None,
    by_launch: bool,
) -> BaselineMetric:
    before = old and stored_mean(old, by_launch=by_launch)
    now = stored_mean(fresh, by_launch=by_launch)
    # Without a limit, other cases are no reason to rewrite a line that branches would conflict on.
    outdated = old and limit and (old.fingerprint, old.cases) != (fresh.fingerprint, fresh.cases)
    if old and before and now and not (outdated or old.retired):
        more_trials = fresh.count // fresh.cases >= 2 * (old.count // max(old.cases, 1))
        if not (_has_moved(name, before, now, limit) or (limit and more_trials)):
            return old
    accepted = old and old.accepted and old.accepted.model_copy(update={"recorded": True})
    return fresh.model_copy(update={"accepted": accepted})


def _has_moved(name: str, before: Mean, now: Mean, limit: Limit | None) -> bool:
    change, smaller = now.less(before), min(abs(before.value), abs(now.value))
    least = _SMALLEST_SHARE * smaller if name in SPEND else 0
    if name == "latency":
        allowed = limit.allowed(smaller) if limit else smaller
        least = max(allowed, _LIMITED_LATENCY_NOISE if limit else _LATENCY_NOISE)
    return abs(change.value) > max(least, change.margin(_BY_CHANCE))
