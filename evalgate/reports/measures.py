"""A suite's figures: pass rates, scores, cost, tokens and latency. What is unknown is left out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil

from evalgate.config.metrics import SPEND
from evalgate.environments.git import NO_COMMIT
from evalgate.prose import clip, counted
from evalgate.records.metrics import Interval, MetricResult, written
from evalgate.records.results import EarlierRun, Spend, SuiteResult, Summary
from evalgate.records.trials import Usage, total_usage
from evalgate.reports import figures
from evalgate.reports.document import ABSENT, Bar, Block, Bullets, Detail, Heading, Prose, Row, code
from evalgate.reports.figures import Writer, dollars, measure, percent, points

_BASES = {"control": "the base just now", "baseline": "the baseline", "run": "a stored run"}
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
# Anything quicker is the time of no model.
_LEAST_LATENCY = 0.001
_MOST_CASES_BY_METRIC = 5
_MOST_METRICS_BY_CASE = 3
# Any edit to a prompt moves its tokens a little.
_NOTABLE_SHARE = 0.1


def has_moved(suite: SuiteResult) -> bool:
    """Whether a change in the suite's pass rate is more than noise."""
    change = suite.diff and suite.diff.change
    if change and (change.low > 0 or change.high < 0):
        return True
    return suite.result == "regressed" or any(each.kind == "weaker" for each in suite.warnings)


def cost_line(suites: Sequence[SuiteResult]) -> str:
    """Says what the whole command spent and reused, and which metrics have clearly moved."""
    used = total_usage(suite.summary.total_usage for suite in suites) or Usage()
    calls, reused = sum(suite.calls for suite in suites), [s.reuse for s in suites if s.reuse]
    said = [counted(calls, "real call" if reused else "call")] if calls or reused else []
    said += _spent(used)
    if answers := sum(reuse.answers for reuse in reused):
        age = _age(max(reuse.oldest for reuse in reused))
        saved = _spent(total_usage(reuse.saved for reuse in reused) or Usage())
        saving = f", which saved {saved[-1]}" if saved else ""
        said.append(f"reused {counted(answers, 'stored answer')}, up to {age} old{saving}")
    moved = [m for suite in suites for m in suite.metrics if _is_notable(m) and not m.blocked]
    return " · ".join([*said, *(each.movement for each in moved[:_MOST_METRICS_BY_CASE])])


def _spent(usage: Usage) -> list[str]:
    said = []
    if usage.input_tokens is not None and usage.output_tokens is not None:
        said.append(counted(usage.input_tokens + usage.output_tokens, "token"))
    return said + ([] if usage.cost is None else [dollars(usage.cost)])


def _age(seconds: float) -> str:
    unit, length = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    return counted(max(ceil(seconds / length), 1), unit)


def tags(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    missed = Counter(tag for case in suite.having("unmeasured") for tag in case.tags)
    # Any other tag that is lower than before may be so by chance.
    fallen = {tag for case in (*suite.broken, *suite.having("drifted")) for tag in case.tags}
    by_tag, is_clear = sorted(suite.summary.by_tag.items()), has_moved(suite)
    by_tag.sort(key=lambda item: (item[1].change or 0, item[1].pass_rate or 0))
    rows: list[Row] = [
        (
            code(name),
            f"{tag.total:,}" + f" ({missed[name]:,} unmeasured)" * bool(missed[name]),
            f"{tag.failed:,}",
            Bar(percent(tag.pass_rate), tag.pass_rate, tag.baseline_pass_rate, name in fallen),
            percent(tag.baseline_pass_rate if is_clear else None),
            points(tag.change if is_clear else None),
        )
        for name, tag in by_tag
        if tag.pass_rate is not None
    ]
    header = ("Tag", "Cases", "Failing", "Pass rate", "Baseline", "Change (points)")
    yield from detail.table(header, rows, "lr", "By tag")
    if rows and detail.is_page and suite.diff:
        yield Prose("A tick marks the baseline. A red bar has a case that got worse.", "quiet")


def covered_rate(summary: Summary) -> str:
    """Gives the pass rate, with how much of the suite it stands for where that is not all."""
    covered = f" ({summary.measured:,} of {counted(summary.total, 'case')} measured)"
    return percent(summary.pass_rate) + covered * (summary.measured < summary.total)


def overall(suite: SuiteResult) -> Iterator[Block]:
    if lines := [*_rate_lines(suite)]:
        yield from (Heading("Overall"), Bullets(lines))
    if now := suite.summary.spend:
        sides = {"": now}
        if (recorded := suite.diff and suite.diff.recorded) and recorded.spend:
            sides[f" {_when(recorded)}"] = recorded.spend
        yield from spend_table(sides)


def _rate_lines(suite: SuiteResult) -> Iterator[str]:
    summary, diff = suite.summary, suite.diff
    if summary.pass_rate is not None:
        interval = f", 95% interval {figures.interval(summary.interval, percent)}"
        yield f"Pass rate {covered_rate(summary)}{interval if summary.interval else ''}."
    if diff and diff.change and (diff.better or diff.worse):
        interval = f"95% interval {figures.interval(diff.change, points)}"
        paired = f"paired over {counted(diff.change.cases, 'case')}"
        if has_moved(suite):
            yield f"Change {points(diff.change.value)} points ({interval}, {paired})."
        else:
            yield f"No clear change from the baseline ({interval} points, {paired})."
    # Where no case is flaky, pass^k is the pass rate over again.
    if summary.pass_k is not None and percent(summary.pass_k) != percent(summary.pass_rate):
        yield (
            f"pass^{summary.k} {percent(summary.pass_k)}: "
            f"the chance that a case passes {summary.k} trials in a row."
        )
    if diff and summary.total:
        yield f"The gate guards {diff.guarded:,} of {counted(summary.total, 'case')}."
    if diff and diff.recorded and diff.recorded.pass_rate is not None:
        kind = "synced" if diff.recorded.synced else "stored"
        yield (
            f"A {kind} run {_when(diff.recorded)} "
            f"had a pass rate of {percent(diff.recorded.pass_rate)}."
        )


def _when(recorded: EarlierRun) -> str:
    unborn = recorded.commit == NO_COMMIT
    return "before the first commit" if unborn else f"at {figures.commit(recorded.commit)}"


def spend_table(sides: dict[str, Spend]) -> Iterator[Block]:
    """Each key of `sides` ends the names of its two rows, the target's and the judge's."""
    rows = []
    for side, spent in sides.items():
        latencies = [_latency(spent.latency), _latency(spent.latency_p95)]
        roles = ("Target", spent.usage, latencies), ("Judge", spent.judge_usage, [ABSENT] * 2)
        for role, usage, times in roles:
            used = usage or Usage()
            each = used.cost / spent.trials if used.cost is not None and spent.trials else None
            counts = measure("tokens", used.input_tokens), measure("tokens", used.output_tokens)
            cells = [*counts, dollars(used.cost), dollars(each), *times]
            if {*cells} != {ABSENT}:
                rows.append([role + side, f"{spent.trials:,}", *cells])
    header = ("", "Trials", "Tokens in", "Tokens out", "Cost", "Cost per trial", "Latency", "p95")
    return Detail().table(header, rows, "lr", "Cost and latency")


def _latency(seconds: float | None) -> str:
    return written("latency", seconds) if seconds and seconds >= _LEAST_LATENCY else ABSENT


def _is_notable(metric: MetricResult) -> bool:
    base, now = metric.base or 0, metric.now or 0
    is_far = metric.name not in SPEND or abs(now - base) >= _NOTABLE_SHARE * base
    return metric.has_moved and is_far


def needs_its_cases(metric: MetricResult) -> bool:
    """Whether it moved by enough that the reader will ask in which cases."""
    return _is_notable(metric) or metric.verdict in ("blocked", "undecided", "drifted", "accepted")


def _says_something(metric: MetricResult) -> bool:
    """Whether it needs a row. Spend with no limit and no comparison has a table already."""
    is_compared = metric.change_interval is not None or (metric.name != "latency" and metric.base)
    return bool(
        metric.limit or (metric.now is not None and (metric.name not in SPEND or is_compared))
    )


def metrics(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    shown = sorted(
        filter(_says_something, suite.metrics), key=lambda each: (not each.blocked, not each.limit)
    )
    if not shown:
        return
    blocked = [each for each in shown if each.verdict == "blocked"]
    yield Heading("Metrics", tone="bad" if blocked else None)
    header = ("Metric", "Before", "Now", "Change", "Limit")
    yield from detail.table(header, [*map(_row, shown)], "lrrrl")
    yield Prose(f"Means per trial, with 95% intervals. {_what_before_is(shown)}".strip(), "quiet")
    for each in blocked[: detail.rows]:
        yield detail.prose(f"{code(each.name)} is past its limit, as shown by {each.evidence}.")
    moved = [
        (code(case.id), code(m.name), written(m.name, case.base), written(m.name, case.now))
        for m in (blocked or [*filter(needs_its_cases, shown)])[:_MOST_METRICS_BY_CASE]
        for case in m.moved_most[:_MOST_CASES_BY_METRIC]
    ]
    if detail.cards:
        yield from detail.table(("Moved most", "Metric", "Before", "Now"), moved, "llr")


def _row(metric: MetricResult) -> Sequence[str]:
    write, verdict = partial(written, metric.name), "BLOCKED" if metric.blocked else metric.verdict
    before = _with_interval(write, metric.base, metric.base_interval)
    now = _with_interval(write, metric.now, metric.now_interval)
    limit = f"{clip(metric.limit, 60)}: {verdict}" if metric.limit else ""
    return code(metric.name), before, now, metric_change(metric), limit


def _with_interval(write: Writer, value: float | None, ends: Interval | None) -> str:
    if value is None:
        return ABSENT
    low, high = map(write, ends or (value, value))
    return write(value) + f" ({low} to {high})" * (low != high)


def metric_change(metric: MetricResult) -> str:
    """Gives a metric's change with its interval. Spend changes by a share, as its limits do."""
    base, now = metric.base, metric.now
    if base is None or now is None or metric.change_interval is None:
        return ABSENT

    def signed(amount: float) -> str:
        if metric.name in SPEND and base:
            return f"{amount / base:+z,.0%}".replace("+0%", "0%")
        return "+" * (amount > 0) + written(metric.name, amount)

    return _with_interval(signed, now - base, metric.change_interval)


def _what_before_is(metrics: Sequence[MetricResult]) -> str:
    used = {_BASES[each.basis]: each.basis for each in metrics if each.basis}
    parts = [
        f"{words} for {figures.names([m.name for m in metrics if m.basis == basis], 10)}"
        for words, basis in used.items()
    ]
    return f"Before is {', and '.join(parts if len(used) > 1 else used)}." if used else ""
