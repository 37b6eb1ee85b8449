"""A suite's figures, from its cases'."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from evalgate.records.results import CaseResult, Estimate, Spend, Summary, TagSummary
from evalgate.records.runs import MeasuredCase, rates_of
from evalgate.records.trials import Usage, total_usage
from evalgate.trials.estimates import mean_interval, paired_change, pass_hat_k


def pass_rate(cases: Iterable[MeasuredCase]) -> float | None:
    rates = rates_of(cases)
    return round(fmean(rates), 3) if rates else None


def rate_pairs(cases: Iterable[CaseResult]) -> list[tuple[float, float]]:
    """The baseline's rate and this run's, for each case that asks the same of both."""
    pairs = (
        (case.baseline.rate, case.candidate.rate)
        for case in cases
        if case.baseline and case.candidate and not case.edited
    )
    return [(before, now) for before, now in pairs if before is not None and now is not None]


def possible_change(pairs: Sequence[tuple[float, float]], comparisons: int = 1) -> Estimate | None:
    """The paired change, with an interval that takes the first rate past neither 0 nor 1."""
    if not (change := paired_change(pairs, comparisons)):
        return None
    first = fmean(first for first, _ in pairs)
    ends = {"low": max(change.low, 0 - first), "high": min(change.high, 1 - first)}
    return change.model_copy(update=ends)


def spend_of(cases: Sequence[MeasuredCase]) -> Spend:
    latencies = sorted(case.latency for case in cases if case.latency is not None)
    return Spend(
        trials=sum(case.candidate.measured for case in cases if case.candidate),
        usage=total_usage(case.usage for case in cases),
        judge_usage=total_usage(case.judge_usage for case in cases),
        latency=round(fmean(latencies), 6) if latencies else None,
        latency_p95=latencies[math.ceil(0.95 * len(latencies)) - 1] if latencies else None,
    )


def summarize(cases: Sequence[CaseResult], used: Usage | None = None) -> Summary:
    """Cases that are gone from the dataset are left out. `used` includes confirmation."""
    present = [case for case in cases if case.candidate]
    counts = [case.candidate for case in present if case.candidate]
    rates = rates_of(present)
    k = max((each.measured for each in counts), default=0)
    tagged = defaultdict(list)
    for case in present:
        for tag in case.tags:
            tagged[tag].append(case)
    return Summary(
        total=len(present),
        measured=sum(not each.unmeasured for each in counts),
        passed=sum(rate == 1 for rate in rates),
        pass_rate=pass_rate(present),
        interval=mean_interval(rates),
        pass_k=pass_hat_k(counts, k) if k else None,
        k=k,
        by_tag={tag: _tag_summary(tagged[tag]) for tag in sorted(tagged)},
        spend=spend_of(present),
        total_usage=used,
    )


def _tag_summary(cases: list[CaseResult]) -> TagSummary:
    pairs = rate_pairs(cases)
    return TagSummary(
        total=len(cases),
        failed=sum(rate < 1 for rate in rates_of(cases)),
        pass_rate=pass_rate(cases),
        baseline_pass_rate=round(fmean(before for before, _ in pairs), 3) if pairs else None,
        change=round(fmean(now - before for before, now in pairs), 3) if pairs else None,
    )
