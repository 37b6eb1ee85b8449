"""Which of a suite's cases a change touches, where `watch` has `{{tag}}`. When in doubt, all."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from evalgate.baselines.holding import Holding
from evalgate.prose import listed
from evalgate.records.baselines import metrics_of
from evalgate.records.cases import Case
from evalgate.repo.watch import idle_patterns


class ChosenCases(NamedTuple):
    """The cases that a check runs."""

    cases: Sequence[Case]
    left_out: Sequence[Case] = ()
    # The reason for each case that runs, or else the one reason why they all do.
    why: dict[str, str] | str | None = None
    # Each case's tags on either side. Empty where every file belongs to every case.
    tags: Mapping[str, Collection[str]] = {}


def choose(holding: Holding, cases: Sequence[Case], *, lands: bool, has_floor: bool) -> ChosenCases:
    """`lands` is true of a push to a long-lived branch, and `has_floor` with `min_pass_rate`."""
    if not holding.suite.inputs.tag_patterns:
        return ChosenCases(cases)
    if lands:
        return ChosenCases(cases, why="this is a long-lived branch")
    base = holding.base
    if not (base and (base.known or base.settings.runner)):
        return ChosenCases(cases, why="the base's cases are not known")
    tags = {case.id: {*case.tags} for case in holding.suite.cases}
    for name in holding.baseline.before:
        if then := holding.on_base(name):
            tags.setdefault(name, set()).update(then.tags)
    why = _touched(holding, tags, has_floor=has_floor)
    if isinstance(why, str):
        return ChosenCases(cases, why=why, tags=tags)
    touched = [case for case in cases if case.id in why]
    if not why or (not touched and holding.baseline.gone):
        return ChosenCases(
            cases, (), "the change touches the suite, and no case in particular", tags
        )
    return ChosenCases(touched, [case for case in cases if case.id not in why], why, tags)


def _touched(
    holding: Holding, tags: Mapping[str, Collection[str]], *, has_floor: bool
) -> dict[str, str] | str:
    """Returns each touched case with its reason, or else the reason why every case is."""
    suite, baseline, base = holding.suite, holding.baseline, holding.base
    assert base
    inputs = suite.inputs
    if idle := idle_patterns(inputs):
        return f"{listed(idle)} in `watch` matches no file"
    if metrics_of(baseline.in_tree) != metrics_of(baseline.on_base):
        return "the baseline's metrics changed"
    every_tag = set[str]().union(*tags.values())
    changed = sorted(filter(inputs.dependence, base.revision.changed))
    file_of: dict[str, str] = {}
    for path in changed:
        claimants = inputs.claimants(path, every_tag)
        if not (claimants or inputs.only_describes_cases(path)):
            return f"{listed([path])} changed, and no case's tag claims it"
        file_of = dict.fromkeys(claimants, path) | file_of
    # Tests share their file's helpers and fixtures, whichever tag claims that file.
    test_files = {*changed} if suite.settings.runner else set()
    reasons = {}
    for case in suite.cases:
        tag = min(file_of.keys() & tags[case.id], default=None)
        why = f"{listed([file_of[tag]])} changed" if tag else _why_touched_itself(holding, case)
        if test_files and suite.tree.in_repository(case.file) in test_files:
            why = why or "its file changed"
        if has_floor and not ((record := holding.holds[case.id].counts) and record.measured):
            why = why or "`min_pass_rate` needs its pass rate, and it has no record"
        if why:
            reasons[case.id] = why
    return reasons


def _why_touched_itself(holding: Holding, case: Case) -> str | None:
    baseline, was = holding.baseline, holding.baseline.before.get(case.id)
    if not (was and was.stayed):
        return "the base does not have it"
    then = holding.on_base(case.id) or case
    same_row = (case.tags, case.trials, case.extra) == (then.tags, then.trials, then.extra)
    if holding.holds[case.id].edit or not same_row:
        return "it was edited"
    if baseline.signed_off(case.id) or baseline.entry_in_tree(case.id) != was.entry:
        return "its record changed"
    return None
