"""The metrics in a baseline file, which keep their figures until those move beyond noise."""

from collections.abc import Iterable, Mapping, Sequence

from evalgate.config.metrics import SPEND, Limit
from evalgate.gate.statistics import Mean, mean_of, over_cases, rounded
from evalgate.records.baselines import Baseline, BaselineMetric, next_sign_off
from evalgate.records.metrics import Figure
from evalgate.records.record import digest
from evalgate.records.runs import MeasuredCase
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.trials.metrics import figures_of, in_order

# The chance, each way, that noise alone rewrites a figure.
_BY_CHANCE = 0.0001
_SMALLEST_SHARE = 0.02
# Latency differs from run to run by more than one run's trials show. In seconds.
_LATENCY_NOISE, _LIMITED_LATENCY_NOISE = 0.5, 0.25


def of_cases(fingerprints: Iterable[str]) -> str:
    """Says which cases and checks a mean is of, whatever their ids."""
    return digest(sorted(fingerprints))


def metrics_of(file: Baseline | None) -> dict[str, BaselineMetric]:
    return dict(file.metrics or {}) if file else {}


def stored_mean(entry: BaselineMetric, *, by_launch: bool) -> Mean | None:
    if entry.mean is None:
        return None
    figure = Figure(entry.mean, entry.spread, entry.count)
    return mean_of(figure, entry.cases, by_launch=by_launch)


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
        name: _updated(name, stored.get(name), entry, limits.get(name), by_launch)
        for name, entry in fresh.items()
    }
    # The change that signed a vanished metric off may not have been merged yet.
    for name in stored.keys() - fresh.keys():
        if accepted := stored[name].accepted:
            kept[name] = BaselineMetric(accepted=accepted)
    return {name: kept[name] for name in in_order(kept)} or None


def with_sign_offs(
    file: Baseline, on_base: Baseline | None, names: Iterable[str], reason: str
) -> Baseline:
    metrics, before = metrics_of(file), metrics_of(on_base)
    for name in names:
        sides = [side[name] for side in (metrics, before) if name in side] or [BaselineMetric()]
        sign_off = next_sign_off(reason, *sides)
        metrics[name] = sides[0].model_copy(update={"accepted": sign_off})
    return file.model_copy(update={"metrics": metrics or None})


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


def _updated(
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
