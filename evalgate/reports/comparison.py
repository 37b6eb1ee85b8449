"""The report of variants run on the same cases."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from evalgate.config.metrics import SPEND
from evalgate.prose import clip, counted
from evalgate.records.comparison import Comparison, Contrast, Variant
from evalgate.records.metrics import written
from evalgate.records.results import CaseResult, Spend
from evalgate.reports import cards, figures, measures
from evalgate.reports.cards import with_verdict
from evalgate.reports.commands import quote
from evalgate.reports.document import (
    ABSENT,
    FULL,
    Block,
    Command,
    Detail,
    Heading,
    Prose,
    code,
)
from evalgate.reports.figures import fraction, percent, points

_SCORES_IN_A_CELL = 3


def compose(comparison: Comparison) -> Iterator[Block]:
    yield headline(comparison)
    yield from standings(comparison)
    yield from contrasts(comparison)
    yield from tags(comparison, FULL)
    yield from _cases(comparison)
    yield from spend(comparison)
    yield from remarks(comparison)


def headline(comparison: Comparison) -> Heading:
    reason = clip(comparison.reason, 600)
    if comparison.flags:
        reason += f" (with {figures.names(comparison.flags, 10)})"
    if comparison.result == "inconclusive":
        return Heading(f"INCONCLUSIVE: {reason}", 1, "warning")
    return Heading(f"COMPARED: {reason}", 1)


def standings(comparison: Comparison) -> Iterator[Block]:
    names = scores(comparison.variants)
    rows = [
        (
            code(variant.name) + (" (winner)" if variant.name == comparison.winner else ""),
            *(ABSENT if (mean := means.get(n)) is None else written(n, mean) for n in names),
            measures.covered_rate(summary),
            figures.rate_interval(summary.interval) if summary.interval else ABSENT,
            f"{len(with_verdict(variant.run, 'passed')):,} of {summary.total:,}",
        )
        for variant in comparison.variants
        for summary, means in [(variant.run.summary, {m.name: m.now for m in variant.run.metrics})]
    ]
    header = ("Variant", *map(code, names), "Pass rate", "95% interval", "Cases passed")
    yield from Detail(rows=len(rows)).table(header, rows, "lr")
    if comparison.result == "inconclusive":
        yield Prose("Once the cause is fixed, compare again:")
        yield Command(f"evalgate compare --suite {quote(comparison.suite)}")


def scores(variants: Sequence[Variant]) -> list[str]:
    names = (each.name for variant in variants for each in variant.run.metrics)
    return [name for name in dict.fromkeys(names) if name not in SPEND]


def contrasts(comparison: Comparison) -> Iterator[Block]:
    header = ("Pair", "Change (points)", "95% interval", "Better")
    pairs = [_contrast(contrast) for contrast in comparison.contrasts]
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


def _contrast(contrast: Contrast) -> Sequence[str]:
    change = contrast.change
    return (
        f"{code(contrast.first)} → {code(contrast.second)}",
        points(change.value if change else None),
        figures.change_interval(change) if change else ABSENT,
        "no clear winner" if contrast.winner is None else code(contrast.winner),
    )


def tags(comparison: Comparison, detail: Detail) -> Iterator[Block]:
    columns = [variant.run.summary.by_tag for variant in comparison.variants]
    rows = [
        [code(tag), *(percent(each[tag].pass_rate) if tag in each else ABSENT for each in columns)]
        for tag in sorted({tag for column in columns for tag in column})
    ]
    return detail.table(_header("Tag", comparison), rows, "lr", "By tag")


def matrix(variants: Sequence[Variant]) -> dict[str, list[CaseResult | None]]:
    """Each case under each variant, those on which the variants differ most first."""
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


def _cases(comparison: Comparison) -> Iterator[Block]:
    cases, names = matrix(comparison.variants), scores(comparison.variants)[:_SCORES_IN_A_CELL]
    differing = sum(any(spread(row)) for row in cases.values())
    rows = [[code(id), *(standing(case, names) for case in row)] for id, row in cases.items()]
    title = f"By case: the variants differ on {differing:,} of {counted(len(rows), 'case')}"
    first = f"Case ({' · '.join(['passes', *map(code, names)])})" if names else "Case"
    return FULL.table(_header(first, comparison), rows, "lr", title)


def spend(comparison: Comparison) -> Iterator[Block]:
    sides = {f" of {code(v.name)}": v.run.summary.spend or Spend() for v in comparison.variants}
    return measures.spend_table(sides)


def remarks(comparison: Comparison) -> Iterator[Block]:
    notes = []
    for variant in comparison.variants:
        if missed := with_verdict(variant.run, "unmeasured"):
            count, cause = counted(len(missed), "case"), cards.reason(missed[0])
            notes.append(f"{code(variant.name)}: {count} unmeasured: {cause}")
        notes += [f"{code(variant.name)}: {note}" for note in variant.run.notes]
    if notes:
        yield Heading("Notes")
        yield FULL.bullets(notes)
    commits = [f"commit {figures.commit(each.run.commit)}" for each in comparison.variants[:1]]
    facts = ["evalgate compare", f"suite {code(comparison.suite)}", *commits]
    yield Prose(" · ".join(facts), "quiet")


def _header(first: str, comparison: Comparison) -> list[str]:
    return [first, *(code(variant.name) for variant in comparison.variants)]
