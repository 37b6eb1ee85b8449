"""A suite's metrics against the base's: each before and now, and the verdict on each limit."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from evalgate.baselines.base_suite import BaseSuite
from evalgate.baselines.holding import Holding
from evalgate.checks.planning import scoring_checks, why_not_given
from evalgate.config.metrics import SPEND, Limit
from evalgate.config.suites import Suite
from evalgate.gate.holds import Reason, RecordState, SignOffState, why_held
from evalgate.gate.limits import Limited, LimitFinding, hold_to_limits
from evalgate.gate.sampler import Allowance, Sampler
from evalgate.gate.statistics import Mean, mean_of
from evalgate.prose import listed
from evalgate.records.baselines import BaselineMetric, metrics_of, new_sign_off
from evalgate.records.cases import GRADING
from evalgate.records.metrics import Figure, MetricResult
from evalgate.records.record import digest
from evalgate.records.runs import MeasuredCase
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import CheckOptions
from evalgate.trials.metrics import (
    Before,
    compared,
    describe,
    figures_of,
    in_order,
    suite_mean,
    with_moved,
)

_SUSPICIOUS_GAIN = 0.5
# Of the recorded cases, the share whose mean may be set beside the recorded mean of them all.
_FAIR_SHARE = 0.5
_NO_USAGE = "no trial reported its usage. Have the application report `usage`"
_PROXY_CANNOT_TELL = ": the proxy gives a trial's own only where a process serves one at a time"
_ADDED = "this change adds it, so it holds once merged"
_RECORD = "Run `evalgate baseline`, and commit its file"


def of_cases(fingerprints: Iterable[str]) -> str:
    """Says which cases and checks a mean is of, whatever their ids."""
    return digest(sorted(fingerprints))


def stored_mean(entry: BaselineMetric, *, by_launch: bool) -> Mean | None:
    if entry.mean is None:
        return None
    figure = Figure(entry.mean, entry.spread, entry.count)
    return mean_of(figure, entry.cases, by_launch=by_launch)


def limits_in_force(base: BaseSuite | None, today: Suite) -> Mapping[str, Limit]:
    return (base.settings if base else today).metrics


def base_scorer(holding: Holding, options: CheckOptions) -> LoadedSuite | None:
    """Limits are measured on the base's cases and checks, so that no edit to those loosens one."""
    base, settings = holding.base, holding.suite.settings
    is_wanted = limits_in_force(base, settings) and not (options.filtered or settings.runner)
    return base.loaded if base and is_wanted else None


class MetricCheck:
    def __init__(self, holding: Holding, measured: Sequence[MeasuredCase], options: CheckOptions):
        suite, baseline, base = holding.suite, holding.baseline, holding.base
        self.suite, self.baseline, self._holding, self._options = suite, baseline, holding, options
        self._limits = limits_in_force(base, suite.settings)
        self._by_launch = bool(suite.settings.runner)
        self._by_the_base = base_scorer(holding, options)
        self._scorer = self._by_the_base or suite
        self._on_base = metrics_of(baseline.on_base) or metrics_of(base.baseline if base else None)
        self._in_tree = metrics_of(baseline.in_tree)
        self._today = of_cases(suite.fingerprints.values())
        self._measured, self._now = measured, figures_of(measured)
        self._whole = len(measured) == len(suite.cases)

    def results(
        self, sampler: Sampler, allowance: Allowance, earlier: Iterable[MeasuredCase]
    ) -> tuple[MetricResult, ...]:
        shown = describe(self._measured, earlier, dict(self._before()), by_launch=self._by_launch)
        results = {metric.name: metric for metric in shown}
        limits = {**self.suite.settings.metrics, **self._limits}
        for name, finding in self._findings(sampler, allowance).items():
            metric = results.get(name, MetricResult(name=name))
            results[name] = self._with_finding(metric, limits[name], finding)
        return tuple(results[name] for name in in_order(results))

    @property
    def _recorded_fingerprints(self) -> list[str]:
        if not self.baseline.has_records:
            return [self.suite.fingerprints[case] for case in self.baseline.recorded_in_tree]
        return [was.fingerprint for was in self.baseline.before.values() if was.is_current]

    def _before(self) -> Iterator[tuple[str, Before]]:
        entries = self._on_base if self.baseline.has_records else self._in_tree
        is_recorded = self._today == of_cases(self._recorded_fingerprints)
        for name, entry in entries.items() if self._whole else ():
            comparable = is_recorded or entry.fingerprint == self._today
            if mean := stored_mean(entry, by_launch=self._by_launch):
                yield name, Before(mean, "baseline", comparable)

    def _findings(self, sampler: Sampler, allowance: Allowance) -> dict[str, LimitFinding]:
        settled = {name: self._without_trials(name, sampler) for name in self._limits}
        found = {name: finding for name, finding in settled.items() if finding}
        for _ in found:
            allowance.turn(needed=False)
        limited = [self._limited(name) for name in self._limits if name not in found]
        for name, finding in hold_to_limits(limited, sampler, allowance).items():
            found[name] = self._explained(name, finding)
        for name in self.suite.settings.metrics.keys() - self._limits.keys():
            missing = None if self._options.filtered else self._if_not_given(name, self._now)
            found[name] = missing or LimitFinding("not applied", _ADDED)
        return found

    def _without_trials(self, name: str, sampler: Sampler) -> LimitFinding | None:
        if self._options.filtered:
            return LimitFinding("not applied", "only part of the suite was run")
        if self._hold(name)[0] is Reason.SIGNED_OFF:
            return LimitFinding("accepted", self._signed_off(name) or "")
        if (self._options.quick or not self._whole) and self._is_no_worse_than_recorded(name):
            return LimitFinding("within", "the cases that ran are within it, beside the baseline")
        if self._holding.base and not (self._by_launch or self._by_the_base):
            return LimitFinding("unmeasured", "the base's cases and checks cannot be loaded")
        if self._by_the_base and (why := sampler.why_no_base_version()):
            return LimitFinding("unmeasured", f"the base's checks cannot run: {why}")
        given = self._now if self._by_launch or name in SPEND else self._scored_by
        return self._if_not_given(name, given)

    def _if_not_given(self, name: str, given: Collection[str]) -> LimitFinding | None:
        # Stored answers have no latency, and fresh trials will.
        if name in given or (name == "latency" and any(case.reused for case in self._measured)):
            return None
        settings, why = self.suite.settings, why_not_given(name, given)
        if name in ("cost", "tokens") and "tokens" not in self._now and settings.target.runs_code:
            why = _NO_USAGE + (_PROXY_CANNOT_TELL if settings.proxy else ", or set `proxy = true`")
        return LimitFinding("unmeasured", why)

    def _is_no_worse_than_recorded(self, name: str) -> bool:
        """Saves a check that is meant to be cheap its pairs. A whole check always draws them."""
        entry, now = self._hold(name)[1], self._now.get(name)
        if not (entry and entry.mean is not None and now and self._has_same_checks(name)):
            return False
        is_fair = len(now) >= _FAIR_SHARE * entry.cases
        return is_fair and self._limits[name].excess(entry.mean, suite_mean(now).value) <= 0

    def _signed_off(self, name: str) -> str | None:
        """Gives the reason, if this change signs the metric off."""
        return new_sign_off(self._in_tree.get(name), self._on_base.get(name))

    def _hold(self, name: str) -> tuple[Reason, BaselineMetric | None]:
        """Says what the limit is held to, and gives the stored figure if one is in force."""
        own, has_records = self._in_tree.get(name), self.baseline.has_records
        entry = self._on_base.get(name) if has_records else own
        sign_off: SignOffState | None = "signed" if self._signed_off(name) else None
        if sign_off and own and not own.retired and own.fingerprint == self._today:
            sign_off, entry = "recorded again", own
        gradings = {was.entry.grading for was in self.baseline.before.values() if was.entry}
        state: RecordState = "current" if has_records else "own"
        if not entry or entry.retired or entry.mean is None:
            state, entry = "missing", None
        elif gradings - {GRADING} and not (self._by_launch or name in SPEND):
            state = "other grading"
        has_control = self._holding.can_record_the_base
        reason = why_held(
            state, stable=True, on_base=True, has_control=has_control, sign_off=sign_off
        )
        return reason, entry

    @cached_property
    def _scored_by(self) -> Mapping[str, Mapping[str, object]]:
        return scoring_checks(self._scorer.settings, self._scorer.cases)

    def _limited(self, name: str) -> Limited:
        own, (reason, entry) = self._now.get(name, {}), self._hold(name)
        scorer = self.suite if reason is Reason.RECORDED_AGAIN else self._scorer
        metric = Limited(
            name,
            self._limits[name],
            reason,
            cases=self._to_pair(name),
            screened={case: figure.mean for case, figure in own.items()},
            now=suite_mean(own, by_launch=self._by_launch) if own else None,
            version="current" if scorer is self.suite else "base",
            by_launch=self._by_launch,
        )
        if not (entry and self._whole):
            return metric
        same_checks = scorer is self.suite or self._has_same_checks(name)
        return replace(
            metric,
            stored=stored_mean(entry, by_launch=self._by_launch),
            comparable=same_checks and entry.fingerprint == self._today and len(own) >= entry.cases,
            recorded_cases=self._recorded_cases(scorer, entry),
            recorded_count=entry.cases,
        )

    def _to_pair(self, name: str) -> list[str]:
        """Leaves out the cases that were not run or are removed, unless that is all of them."""
        every = [case.id for case in self._scorer.cases]
        giving = every if self._by_launch or name in SPEND else [*self._scored_by[name]]
        before = self.baseline.before if self._by_the_base else {}
        kept = {before[c.id].origin.id if c.id in before else c.id for c in self._measured}
        return [case for case in giving if case in kept] or giving

    def _has_same_checks(self, name: str) -> bool:
        """A score's name is no part of a fingerprint."""
        today = scoring_checks(self.suite.settings, self.suite.cases).get(name, {})
        return [*today.values()] == [*self._scored_by.get(name, {}).values()]

    def _recorded_cases(self, scorer: LoadedSuite, entry: BaselineMetric) -> list[str]:
        """Cases may have been added since, and not recorded."""
        known = {*self._recorded_fingerprints}
        every = scorer.fingerprints
        for cases in ([*every], [case for case in every if every[case] in known]):
            if of_cases(every[case] for case in cases) == entry.fingerprint:
                return cases
        return []

    def _explained(self, name: str, finding: LimitFinding) -> LimitFinding:
        if finding.verdict == "unguarded":
            was, now = self._on_base.get(name), self._in_tree.get(name)
            records = now and now != was and now.fingerprint == self._today
            advice = "This change records one" if records else _RECORD
            advice = advice if self._whole else "A whole check applies it"
            return LimitFinding("unguarded", f"{finding.evidence}. {advice}")
        if finding.verdict == "within" and finding.silent:
            return LimitFinding("unguarded", f"{listed(finding.silent, 3)} no longer gave it")
        if finding.verdict == "within" and self._hold(name)[0] is Reason.RECORDED_AGAIN:
            return LimitFinding("accepted", self._signed_off(name) or "")
        return finding

    def _looks_rescaled(self, metric: MetricResult, limit: Limit) -> bool:
        """Each side of a runner's suite scores itself."""
        if not (self._by_launch and metric.base and metric.now is not None and metric.has_moved):
            return False
        gain = limit.worse * (metric.base - metric.now) / abs(metric.base)
        return metric.name not in SPEND and gain >= _SUSPICIOUS_GAIN

    def _with_finding(
        self, metric: MetricResult, limit: Limit, finding: LimitFinding
    ) -> MetricResult:
        # A whole run beside the baseline is more exact than the few pairs that clear a limit,
        # unless they show it wrong.
        is_exact = finding.verdict == "within" and bool(metric.change_interval)
        if metric.base is not None and metric.now is not None:
            is_exact = is_exact and limit.excess(metric.base, metric.now) <= 0
        if finding.basis and not (is_exact and self._has_same_checks(metric.name)):
            seen = (value for _, *values in finding.cases for value in values)
            fresh = compared(
                metric.name, finding.base, finding.now, finding.change, finding.basis, seen
            )
            metric = fresh.model_copy(update={"moved_most": metric.moved_most})
        if finding.cases and (metric.basis == "control" or not metric.moved_most):
            metric = with_moved(metric, finding.cases)
        if finding.verdict == "within" and self._looks_rescaled(metric, limit):
            doubt = "it is so much better that this change may have given it another scale"
            finding = LimitFinding("unguarded", doubt)
        said = {"verdict": finding.verdict, "evidence": finding.evidence, "limit": str(limit)}
        return metric.model_copy(update={**said, "blocked": finding.verdict == "blocked"})
