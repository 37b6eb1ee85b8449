"""`evalgate compare`: variants of a suite's target, on the same cases."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from evalgate.commands.results import run_result
from evalgate.config.metrics import SPEND
from evalgate.config.validation import nearest
from evalgate.errors import UsageError
from evalgate.progress import Progress
from evalgate.prose import counted, listed
from evalgate.records.cases import Case
from evalgate.records.comparison import Comparison, Contrast, MetricContrast, Variant
from evalgate.records.metrics import written
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import RunOptions
from evalgate.repo.scope import Scope
from evalgate.repo.tree import Tree
from evalgate.trials.metrics import metric_contrasts
from evalgate.trials.source import prepared
from evalgate.trials.summary import possible_change

# The suite's target as it is configured.
_CURRENT = "current"

Variants = dict[str, tuple[LoadedSuite, list[Case]]]


def load_variants(
    tree: Tree, names: Sequence[str], options: RunOptions, progress: Progress
) -> Variants:
    suites = tree.project.config.suites
    chosen = tree.project.suite_names(options.suites)
    varied = [name for name in chosen if suites[name].variants]
    if all(suites[name].runner for name in chosen):
        tree.project.require_dataset(chosen[0])
    if not varied:
        raise UsageError(
            "There is no variant to compare. Add a table such as `[suites.NAME.variants.small]` "
            "with the keys of `target` that differ."
        )
    if len(varied) > 1:
        raise UsageError(f"{listed(varied)} all have variants. Choose one with `--suite`.")
    [(suite, cases)] = Scope.of(tree).selected(replace(options, suites=(*varied,)), progress)
    defined = suite.settings.variants
    # A variant that is the current target under another name stands for it.
    is_named = any(suite.settings.variant(name).target == suite.settings.target for name in defined)
    wanted = list(dict.fromkeys(names or (defined if is_named else [_CURRENT, *defined])))
    if len(wanted) == 1:
        wanted = list(dict.fromkeys([_CURRENT, *wanted]))
    for name in wanted:
        if name != _CURRENT and name not in defined:
            hint = nearest(name, [_CURRENT, *defined])
            raise UsageError(f"The suite `{suite.name}` has no variant `{name}`. {hint}")
    if len(wanted) < 2:
        raise UsageError("It takes two variants to compare. Name another with `--variant`.")
    loaded = {n: suite.against(tree, suite.settings.variant(n)) for n in wanted if n in defined}
    return {name: (loaded.get(name, suite), cases) for name in wanted}


def compare(variants: Variants, options: RunOptions, progress: Progress) -> Comparison:
    with prepared(list(variants.values()), options, progress) as runs:
        for name, run in zip(variants, runs, strict=True):
            run.begin("compare", partial=True, variant=name)
        measured = [run.screen() for run in runs]
    results = [
        Variant(name=name, run=run_result(run.journal.header, cases, run.calls.used))
        for name, run, cases in zip(variants, runs, measured, strict=True)
    ]
    pairs = list(combinations(results, 2))
    contrasts = tuple(_contrast(first, second, len(pairs)) for first, second in pairs)
    wins = [contrast.winner for contrast in contrasts]
    winner = next((name for name in variants if wins.count(name) == len(variants) - 1), None)
    reason = f"`{winner}` is clearly the best" if winner else "there is no clear winner"
    if not any(wins) and any(each.change and each.change.value for each in contrasts):
        reason += f": over {counted(len(measured[0]), 'case')}, the difference may be chance"
    metrics = (*metric_contrasts(results),)
    if not winner and (lead := _leading_score(metrics)):
        reason = f"{lead}. The pass rates show no clear winner"
    unmeasured = next((each for each in results if each.run.result != "pass"), None)
    if unmeasured:
        winner, reason = None, f"`{unmeasured.name}`: {unmeasured.run.reason}"
    return Comparison(
        result="inconclusive" if unmeasured else "pass",
        reason=reason,
        suite=runs[0].suite.name,
        winner=winner,
        variants=tuple(results),
        contrasts=contrasts,
        metrics=metrics,
        flags=options.flags(),
    )


def _leading_score(contrasts: Sequence[MetricContrast]) -> str | None:
    """Describes the widest gap in a score, a clear one if it can. Higher need not be better."""

    def gap(contrast: MetricContrast) -> tuple[bool, float]:
        first, second = contrast.metric.base or 0, contrast.metric.now or 0
        return contrast.metric.has_moved, abs(second - first) / (max(abs(first), abs(second)) or 1)

    scores = (each for each in contrasts if each.metric.name not in SPEND and gap(each)[1])
    if not (widest := max(scores, key=gap, default=None)):
        return None
    name = widest.metric.name
    sides = [(widest.metric.base or 0, widest.first), (widest.metric.now or 0, widest.second)]
    high, low = (f"{written(name, value)} for `{who}`" for value, who in sorted(sides)[::-1])
    doubt = "" if widest.metric.has_moved else ", which may be chance"
    return f"`{name}` is {high} against {low}{doubt}"


def _contrast(first: Variant, second: Variant, comparisons: int) -> Contrast:
    runs = first.run, second.run
    sides = ([case.candidate.rate if case.candidate else None for case in r.cases] for r in runs)
    both = [(a, b) for a, b in zip(*sides, strict=True) if a is not None and b is not None]
    change = possible_change(both, comparisons)
    winner = None
    if change and (change.low > 0 or change.high < 0):
        winner = second.name if change.low > 0 else first.name
    return Contrast(first=first.name, second=second.name, change=change, winner=winner)
