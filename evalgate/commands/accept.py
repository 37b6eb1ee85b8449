"""`evalgate accept`: sign an intended change off, in the baseline file."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Literal, NamedTuple

from evalgate.baselines.metric_check import limits_in_force
from evalgate.baselines.suite_baseline import Follower, SuiteBaseline
from evalgate.config.validation import nearest
from evalgate.errors import UsageError
from evalgate.files import locked
from evalgate.prose import listed
from evalgate.records.baseline_files import write_baseline
from evalgate.records.baselines import (
    Baseline,
    BaselineCase,
    BaselineMetric,
    metrics_of,
    next_sign_off,
)
from evalgate.redaction import redact
from evalgate.repo.base_commit import find_base
from evalgate.repo.options import matching_ids
from evalgate.repo.revision import Revision
from evalgate.repo.tree import Tree


class Signed(NamedTuple):
    suite: str
    noun: Literal["case", "metric"]
    names: list[str]


def accept(
    tree: Tree,
    patterns: Sequence[str],
    suites: Sequence[str],
    reason: str,
    revision: str | None = None,
    metrics: Sequence[str] = (),
) -> list[Signed]:
    # Reports suggest the command with an ellipsis where the reason goes.
    if not reason.strip().strip("….").strip():
        raise UsageError("`--reason` says nothing. Tell the reviewer why the change is intended.")
    if not (patterns or suites or metrics):
        raise UsageError(
            "Name the cases to accept, a `--metric`, or a whole suite with `--suite NAME`."
        )
    # The base knows the cases and suites that this change has deleted.
    commit = find_base(tree, revision, None).commit
    with ExitStack() as stack:
        base = stack.enter_context(Revision(tree, commit)) if commit else None
        return _accept(tree, base, patterns, suites, redact(reason.strip()), metrics)


def _accept(
    tree: Tree,
    base: Revision | None,
    patterns: Sequence[str],
    suites: Sequence[str],
    reason: str,
    metrics: Sequence[str],
) -> list[Signed]:
    known = [
        *tree.project.config.suites,
        *(base.config.suites if base and base.config else ()),
    ]
    if not known:
        raise UsageError(f"{tree.project.path} is no configuration, here or on the base.")
    for name in suites:
        if name not in known:
            raise UsageError(
                f"There is no suite `{name}`, here or on the base. {nearest(name, known)}"
            )

    with locked(tree.project.folder):
        follower = Follower(tree, base)
        baselines = [follower.baseline(name) for name in dict.fromkeys(suites or known)]
        ids = _chosen_cases(baselines, patterns) if patterns or not metrics else {}
        limited = _chosen_limits(tree, baselines, metrics)
        for noun, chosen in (("cases", ids), ("limits", limited)):
            if len(chosen) > 1 and not suites:
                raise UsageError(
                    f"That matches {noun} in {listed(chosen)}. Say which with `--suite`."
                )
        for baseline in baselines:
            if baseline.suite in ids or baseline.suite in limited:
                names, limits = ids.get(baseline.suite, set()), limited.get(baseline.suite, set())
                signed = _signed(baseline, names, limits, reason, whole=not (patterns or metrics))
                write_baseline(tree.project.folder, baseline.suite, signed)
    return [
        *(Signed(suite, "case", sorted(names)) for suite, names in ids.items()),
        *(Signed(suite, "metric", sorted(names)) for suite, names in limited.items()),
    ]


def _chosen_cases(
    baselines: Sequence[SuiteBaseline], patterns: Sequence[str]
) -> dict[str, set[str]]:
    ids = {
        baseline.suite: {*_entries(baseline), *_fingerprints(baseline)} for baseline in baselines
    }
    if not patterns:
        # The suite's own sign-off covers the cases that have no entry.
        return {baseline.suite: {*_entries(baseline)} for baseline in baselines}
    for baseline in baselines:
        # A runner's cases are not known without a launch, so one with no record is taken on trust.
        if not baseline.today and (len(baselines) == 1 or not ids[baseline.suite]):
            ids[baseline.suite] |= {
                each
                for each in patterns
                if not ({*each} & {*"*?"} or each in set().union(*ids.values()))
            }
    matched = matching_ids(patterns, set().union(*ids.values()))
    return {suite: names & matched for suite, names in ids.items() if names & matched}


def _chosen_limits(
    tree: Tree,
    baselines: Sequence[SuiteBaseline],
    metrics: Sequence[str],
) -> dict[str, set[str]]:
    today = tree.project.config.suites
    limits = {
        each.suite: {*limits_in_force(each.base, today[each.suite])}
        for each in baselines
        if each.suite in today
    }
    known = set().union(*limits.values())
    for name in metrics:
        if name not in known:
            hint = nearest(name, known) if known else "A metric without one never blocks."
            raise UsageError(f"The base sets no limit on `{name}`. {hint}")
    return {suite: names & {*metrics} for suite, names in limits.items() if names & {*metrics}}


def _fingerprints(baseline: SuiteBaseline) -> dict[str, str]:
    on_base = {name: was.fingerprint for name, was in baseline.before.items()}
    return on_base | dict(baseline.today.fingerprints if baseline.today else {})


def _entries(baseline: SuiteBaseline) -> dict[str, BaselineCase]:
    on_base = {name: was.entry for name, was in baseline.before.items() if was.entry}
    return on_base | (baseline.in_tree.cases if baseline.in_tree else {})


def _signed(
    baseline: SuiteBaseline, names: set[str], limits: set[str], reason: str, *, whole: bool
) -> Baseline:
    entries, before, fingerprints = _entries(baseline), baseline.before, _fingerprints(baseline)
    file = baseline.in_tree or (baseline.on_base or Baseline(cases={})).model_copy(
        update={"cases": entries}
    )
    cases = dict(file.cases)
    for name in names:
        # A case with no record gets an entry with no trials, which holds only its sign-off.
        entry = entries.get(name) or BaselineCase(fingerprint=fingerprints.get(name, ""))
        on_base = before[name].entry if name in before else None
        sign_off = next_sign_off(reason, entry, on_base)
        cases[name] = entry.model_copy(update={"accepted": sign_off})
    metrics, on_base_metrics = metrics_of(file), metrics_of(baseline.on_base)
    for name in limits:
        figure = metrics.get(name) or on_base_metrics.get(name) or BaselineMetric()
        sign_off = next_sign_off(reason, figure, on_base_metrics.get(name))
        metrics[name] = figure.model_copy(update={"accepted": sign_off})
    accepted = next_sign_off(reason, file, baseline.on_base) if whole else file.accepted
    return file.model_copy(
        update={"cases": cases, "metrics": metrics or None, "accepted": accepted}
    )
