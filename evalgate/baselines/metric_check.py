"""A suite's metrics against the base's: each before and now, and the verdict on each limit."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from evalgate.analysis.metrics import (
    Before,
    Figures,
    compared,
    describe,
    figures_of,
    in_order,
    suite_mean,
    with_moved,
)
from evalgate.baselines.base_suite import BaseSuite
from evalgate.baselines.metric_records import of_cases, stored_mean
from evalgate.baselines.suite_baseline import SuiteBaseline
from evalgate.checks.planning import scoring_checks, why_not_given
from evalgate.config.metrics import SPEND, Limit
from evalgate.config.suites import Suite
from evalgate.gate.allowance import Allowance
from evalgate.gate.metrics.limited import Finding, Limited
from evalgate.gate.metrics.limits import hold_to_limits
from evalgate.gate.sampler import Sampler
from evalgate.project.loaded_suite import LoadedSuite
from evalgate.prose import listed
from evalgate.records.baselines import BaselineMetric
from evalgate.records.cases import Case
from evalgate.records.metrics import MetricResult
from evalgate.records.runs import MeasuredCase

_SUSPICIOUS_GAIN = 0.5
_RECORD = "Run `evalgate baseline`, and commit its file"


def limits_in_force(base: BaseSuite | None, today: Suite) -> Mapping[str, Limit]:
    return (base.settings if base else today).metrics


@dataclass(frozen=True)
class MetricCheck:
    suite: LoadedSuite
    baseline: SuiteBaseline
    base: BaseSuite | None
    measured: Sequence[MeasuredCase]
    # Every case was run, with all of its trials.
    whole: bool

    @property
    def base_cases(self) -> dict[str, Case]:
        """Limits are measured on these, so that no edit to a check or a case can loosen one."""
        return {case.id: case for case in self._scorer.cases} if self._by_the_base else {}

    def results(
        self, sampler: Sampler, allowance: Allowance, earlier: Iterable[MeasuredCase]
    ) -> tuple[MetricResult, ...]:
        before = dict(self._before())
        shown = describe(self.measured, earlier, before, shares_launches=self._by_launch)
        results = {metric.name: metric for metric in shown}
        limits = {**self.suite.settings.metrics, **self._limits}
        for name, finding in self._findings(sampler, allowance).items():
            metric = results.get(name, MetricResult(name=name))
            results[name] = self._with_finding(metric, limits[name], finding)
        return tuple(results[name] for name in in_order(results))

    @property
    def _limits(self) -> Mapping[str, Limit]:
        return limits_in_force(self.base, self.suite.settings)

    @property
    def _by_launch(self) -> bool:
        return bool(self.suite.settings.runner)

    @property
    def _by_the_base(self) -> bool:
        wanted = self.whole and self._limits and not self._by_launch
        return bool(wanted and self.base and self.base.loaded)

    @property
    def _scorer(self) -> LoadedSuite:
        return (self._by_the_base and self.base and self.base.loaded) or self.suite

    @cached_property
    def _now(self) -> Figures:
        return figures_of(self.measured)

    @cached_property
    def _on_base(self) -> Mapping[str, BaselineMetric]:
        recorded = self.baseline.on_base
        if self.base and self.baseline.moved and not (recorded and recorded.metrics):
            recorded = self.base.revision.baseline(self.base.name)
        return (recorded and recorded.metrics) or {}

    @property
    def _in_tree(self) -> Mapping[str, BaselineMetric]:
        return (self.baseline.in_tree and self.baseline.in_tree.metrics) or {}

    def _before(self) -> Iterator[tuple[str, Before]]:
        entries = self._on_base if self.baseline.on_base else self._in_tree
        today = of_cases(case.fingerprint for case in self.measured)
        recorded = of_cases(case.fingerprint for case in self.baseline.deciding.cases.values())
        for name, entry in entries.items() if self.whole else ():
            if mean := stored_mean(entry, shares_launches=self._by_launch):
                yield name, Before(mean, "baseline", today in (entry.fingerprint, recorded))

    def _findings(self, sampler: Sampler, allowance: Allowance) -> dict[str, Finding]:
        settled = {name: self._without_trials(name, sampler) for name in self._limits}
        found = {name: finding for name, finding in settled.items() if finding}
        for _ in found:
            allowance.turn(needed=False)
        limited = [self._limited(name) for name in self._limits if name not in found]
        for name, finding in hold_to_limits(limited, sampler, allowance).items():
            found[name] = self._explained(name, finding)
        for name in self.suite.settings.metrics.keys() - self._limits.keys():
            found[name] = Finding("not applied", "this change adds it, so it holds once merged")
            if self.whole and name not in self._now and not self._hidden_by_reuse(name):
                found[name] = Finding("unmeasured", self._why_not_given(name, self._now))
        return found

    def _without_trials(self, name: str, sampler: Sampler) -> Finding | None:
        if not self.whole:
            return Finding("not applied", "only part of the suite was run")
        if (reason := self._signed_off(name)) and not self._recorded_again(name):
            return Finding("accepted", reason)
        if self.base and not (self._by_launch or self._by_the_base):
            return Finding("unmeasured", "the base's cases and checks cannot be loaded")
        if self._by_the_base and (why := sampler.why_no_base_version()):
            return Finding("unmeasured", f"the base's checks cannot run: {why}")
        given = self._now if self._by_launch or name in SPEND else self._scored_by
        if name not in given and not self._hidden_by_reuse(name):
            return Finding("unmeasured", self._why_not_given(name, given))
        return None

    def _why_not_given(self, name: str, given: Collection[str]) -> str:
        settings = self.suite.settings
        if name not in ("cost", "tokens") or "tokens" in self._now or not settings.target.runs_code:
            return why_not_given(name, given)
        said = "no trial reported its usage. Have the application report `usage`"
        if not settings.proxy:
            return f"{said}, or set `proxy = true`"
        return f"{said}: the proxy gives a trial's own only where a process serves one at a time"

    def _hidden_by_reuse(self, name: str) -> bool:
        """Stored answers have no latency, and fresh trials will."""
        return name == "latency" and any(case.reused for case in self.measured)

    def _signed_off(self, name: str) -> str | None:
        """The reason, if this change signs the metric off."""
        now, was = (side.get(name) for side in (self._in_tree, self._on_base))
        serial = was.accepted.serial if was and was.accepted else 0
        return (
            now.accepted.reason if now and now.accepted and now.accepted.serial > serial else None
        )

    def _recorded_again(self, name: str) -> bool:
        """Signed off and then recorded, so that it is held to that new record."""
        entry = self._in_tree.get(name)
        current = entry and entry.fingerprint == of_cases(self.suite.fingerprints.values())
        return bool(self._signed_off(name) and entry and current and not entry.retired)

    @cached_property
    def _scored_by(self) -> Mapping[str, Mapping[str, object]]:
        return scoring_checks(self._scorer.settings, self._scorer.cases)

    def _limited(self, name: str) -> Limited:
        own = self._now.get(name, {})
        metric = Limited(
            name,
            self._limits[name],
            cases=self._to_pair(name),
            screened={case: figure.mean for case, figure in own.items()},
            now=suite_mean(own, shares_launches=self._by_launch) if own else None,
            version="base" if self._by_the_base else "current",
        )
        scorer, entry = self._scorer, self._on_base.get(name)
        if self._recorded_again(name):
            scorer, entry = self.suite, self._in_tree[name]
            metric = replace(metric, cases=(), version="current")
        elif not self.baseline.on_base:
            entry = self._in_tree.get(name)
        if not entry or entry.retired:
            return metric
        same_checks = scorer is self.suite or self._has_same_checks(name)
        today = of_cases(self.suite.fingerprints.values())
        return replace(
            metric,
            stored=stored_mean(entry, shares_launches=self._by_launch),
            comparable=same_checks and entry.fingerprint == today and len(own) >= entry.cases,
            recorded_cases=self._recorded_cases(scorer, entry),
            recorded_count=entry.cases,
        )

    def _to_pair(self, name: str) -> list[str]:
        """Less those that this change removes, unless it removes them all."""
        every = [case.id for case in self._scorer.cases]
        giving = every if self._by_launch or name in SPEND else [*self._scored_by[name]]
        kept = {*self.suite.fingerprints, *(moved.id for moved in self.baseline.moved.values())}
        return [case for case in giving if case in kept] or giving

    def _has_same_checks(self, name: str) -> bool:
        """A score's name is no part of a fingerprint."""
        today = scoring_checks(self.suite.settings, self.suite.cases).get(name, {})
        return [*today.values()] == [*self._scored_by.get(name, {}).values()]

    def _recorded_cases(self, scorer: LoadedSuite, entry: BaselineMetric) -> list[str]:
        """Cases may have been added since, and not recorded."""
        known = {case.fingerprint for case in self.baseline.deciding.cases.values()}
        every = scorer.fingerprints
        for cases in ([*every], [case for case in every if every[case] in known]):
            if of_cases(every[case] for case in cases) == entry.fingerprint:
                return cases
        return []

    def _explained(self, name: str, finding: Finding) -> Finding:
        if finding.verdict == "unguarded":
            # With no figure to hold it to, only a change that records one may pass.
            was, now = self._on_base.get(name), self._in_tree.get(name)
            is_recorded = now and now.fingerprint == of_cases(self.suite.fingerprints.values())
            if now and is_recorded and now != was:
                return Finding("unguarded", f"{finding.evidence}. This change records one")
            said = f"{finding.evidence}. {_RECORD}"
            return Finding("unguarded" if was and was.retired else "unmeasured", said)
        if finding.verdict == "within" and finding.silent:
            return Finding("unguarded", f"{listed(finding.silent, 3)} no longer gave it")
        if finding.verdict == "within" and self._recorded_again(name):
            return Finding("accepted", self._signed_off(name) or "")
        return finding

    def _looks_rescaled(self, metric: MetricResult, limit: Limit) -> bool:
        """Each side of a runner's suite scores itself."""
        if not (self._by_launch and metric.base and metric.now is not None and metric.has_moved):
            return False
        gain = limit.worse * (metric.base - metric.now) / abs(metric.base)
        return metric.name not in SPEND and gain >= _SUSPICIOUS_GAIN

    def _with_finding(self, metric: MetricResult, limit: Limit, finding: Finding) -> MetricResult:
        # A whole run beside the baseline is more exact than the few pairs that clear a limit,
        # unless they show it wrong.
        is_exact = finding.verdict == "within" and bool(metric.change_interval)
        if metric.base is not None and metric.now is not None:
            is_exact = is_exact and limit.excess(metric.base, metric.now) <= 0
        if finding.basis and not (is_exact and self._has_same_checks(metric.name)):
            fresh = compared(metric.name, finding.base, finding.now, finding.change, finding.basis)
            metric = fresh.model_copy(update={"moved_most": metric.moved_most})
        if finding.cases and (metric.basis == "control" or not metric.moved_most):
            metric = with_moved(metric, finding.cases)
        if finding.verdict == "within" and self._looks_rescaled(metric, limit):
            doubt = "it is so much better that this change may have given it another scale"
            finding = Finding("unguarded", doubt)
        verdict = {"verdict": finding.verdict, "blocked": finding.verdict == "blocked"}
        return metric.model_copy(
            update=verdict | {"limit": str(limit), "evidence": finding.evidence}
        )
