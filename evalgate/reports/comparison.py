"""The report of variants run on the same cases."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from evalgate.config.metrics import SPEND
from evalgate.prose import clip, counted
from evalgate.records.comparison import Comparison, Variant
from evalgate.records.metrics import written
from evalgate.records.results import CaseResult, Spend, SuiteResult
from evalgate.reports import cards, document, figures, measures
from evalgate.reports.commands import quote
from evalgate.reports.document import ABSENT, FULL, Bar, Block, Detail, Heading, Prose, Row, code
from evalgate.reports.figures import fraction, percent, points

_SCORES_IN_A_CELL = 3


def compose(comparison: Comparison, detail: Detail = FULL) -> Iterator[Block]:
    variants = comparison.variants
    flags = f" (with {figures.names(comparison.flags, 10)})" if comparison.flags else ""
    is_open = comparison.result == "inconclusive"
    line = f"{'INCONCLUSIVE' if is_open else 'COMPARED'}: {clip(comparison.reason, 600)}{flags}"
    yield Heading(line, 1, "warning" if is_open else None)
    yield from _standings(comparison)
    if is_open:
        yield Prose("Once the cause is fixed, compare again:")
        yield document.Command(f"evalgate compare --suite {quote(comparison.suite)}")
    yield from _contrasts(comparison)
    yield from _tags(variants, detail)
    if not detail.is_page:
        yield from _cases(variants)
    spent = {f" of {code(each.name)}": each.run.summary.spend or Spend() for each in variants}
    yield from measures.spend_table(spent)
    if notes := [f"{code(each.name)}: {note}" for each in variants for note in _notes(each.run)]:
        yield from (Heading("Notes"), detail.bullets(notes))
    commit = figures.commit(variants[0].run.commit)
    yield Prose(f"evalgate compare · suite {code(comparison.suite)} · commit {commit}", "quiet")


def _standings(comparison: Comparison) -> Iterator[Block]:
    names, rows = scores(comparison.variants), []
    for variant in comparison.variants:
        summary, means = variant.run.summary, {each.name: each.now for each in variant.run.metrics}
        name = code(variant.name) + " (winner)" * (variant.name == comparison.winner)
        rates = measures.covered_rate(summary), figures.interval(summary.interval, percent)
        passed = f"{len(variant.run.having('passed')):,} of {summary.total:,}"
        rows.append([name, *(figures.measure(n, means.get(n)) for n in names), *rates, passed])
    header = ("Variant", *map(code, names), "Pass rate", "95% interval", "Cases passed")
    return Detail(rows=len(rows)).table(header, rows, "lr")


def scores(variants: Sequence[Variant]) -> list[str]:
    names = (each.name for variant in variants for each in variant.run.metrics)
    return [name for name in dict.fromkeys(names) if name not in SPEND]


def _contrasts(comparison: Comparison) -> Iterator[Block]:
    pairs = [
        (
            f"{code(each.first)} → {code(each.second)}",
            points(each.change.value if each.change else None),
            figures.interval(each.change, points),
            "no clear winner" if each.winner is None else code(each.winner),
        )
        for each in comparison.contrasts
    ]
    header = ("Pair", "Change (points)", "95% interval", "Better")
    yield from Detail(rows=len(pairs)).table(header, pairs, "lrrl", "Paired by case")
    moves = [
        (
            f"{code(each.first)} → {code(each.second)}",
            code(each.metric.name),
            measures.metric_change(each.metric),
            figures.names([case.id for case in each.metric.moved_most], 3) * each.metric.has_moved,
        )
        for each in comparison.metrics
    ]
    header = ("Pair", "Metric", "Change (95% interval)", "Moved most")
    yield from Detail(rows=len(moves)).table(header, moves, "llrl")


def _tags(variants: Sequence[Variant], detail: Detail) -> Iterator[Block]:
    columns = [variant.run.summary.by_tag for variant in variants]
    rows: list[Row] = []
    for tag in sorted({tag for column in columns for tag in column}):
        rates = [column[tag].pass_rate if tag in column else None for column in columns]
        rows.append([code(tag), *(ABSENT if r is None else Bar(percent(r), r) for r in rates)])
    return detail.table(["Tag", *(code(each.name) for each in variants)], rows, "lr", "By tag")


def matrix(variants: Sequence[Variant]) -> dict[str, list[CaseResult | None]]:
    """Lists each case under each variant, those on which the variants differ most first."""
    rows: dict[str, list[CaseResult | None]] = {}
    for column, variant in enumerate(variants):
        for case in variant.run.cases:
            rows.setdefault(case.id, [None] * len(variants))[column] = case
    return dict(sorted(rows.items(), key=lambda row: spread(row[1]), reverse=True))


def spread(cases: Sequence[CaseResult | None]) -> tuple[float, float]:
    """Says how far apart the variants are on one case: in pass rate, and then in any score."""
    rates, by_score = [], defaultdict(list)
    for case in filter(None, cases):
        if case.candidate and case.candidate.rate is not None:
            rates.append(case.candidate.rate)
        for name in case.metrics.keys() - {*SPEND}:
            by_score[name].append(case.metrics[name].mean)
    gaps = (max(means) - min(means) for means in by_score.values())
    return max(rates, default=0) - min(rates, default=0), max(gaps, default=0)


def standing(case: CaseResult | None, names: Sequence[str]) -> str:
    """Gives one variant's passes on a case, and then its scores, such as "5/5 · 0.64"."""
    means = [written(n, case.metrics[n].mean) for n in names if case and n in case.metrics]
    return " · ".join([fraction(case.candidate if case else None), *means])


def _cases(variants: Sequence[Variant]) -> Iterator[Block]:
    cases, names = matrix(variants), scores(variants)[:_SCORES_IN_A_CELL]
    differing = sum(any(spread(row)) for row in cases.values())
    rows = [[code(id), *(standing(case, names) for case in row)] for id, row in cases.items()]
    title = f"By case: the variants differ on {differing:,} of {counted(len(rows), 'case')}"
    first = f"Case ({' · '.join(['passes', *map(code, names)])})" if names else "Case"
    return FULL.table([first, *(code(each.name) for each in variants)], rows, "lr", title)


def _notes(run: SuiteResult) -> Iterator[str]:
    if missed := run.having("unmeasured"):
        yield f"{counted(len(missed), 'case')} unmeasured: {cards.reason(missed[0])}"
    yield from run.notes
