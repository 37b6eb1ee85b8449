"""Which of a suite's cases a change touches, where `watch` has `{{tag}}`. When in doubt, all."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalgate.baselines.holding import Holding
from evalgate.project.watch import idle_patterns
from evalgate.prose import listed
from evalgate.records.cases import Case


class Choice(NamedTuple):
    """The cases that a check runs."""

    cases: Sequence[Case]
    left_out: Sequence[Case] = ()
    # The reason for each case that runs, or else the one reason why they all do.
    why: Mapping[str, str] | str | None = None


def choose(holding: Holding, cases: Sequence[Case], *, lands: bool, has_floor: bool) -> Choice:
    """`lands` is true of a push to a long-lived branch, and `has_floor` with `min_pass_rate`."""
    if not (holding.suite and holding.suite.inputs.tag_patterns):
        return Choice(cases)
    why = "this is a long-lived branch" if lands else _touched(holding, has_floor=has_floor)
    if isinstance(why, str):
        return Choice(cases, why=why)
    touched = [case for case in cases if case.id in why]
    if not why or (not touched and holding.baseline.gone):
        return Choice(cases, why="the change touches the suite, and no case in particular")
    return Choice(touched, [case for case in cases if case.id not in why], why)


def _touched(holding: Holding, *, has_floor: bool) -> dict[str, str] | str:
    """Returns each touched case with its reason, or else the reason why every case is."""
    suite, baseline, base = holding.suite, holding.baseline, holding.baseline.base
    assert suite
    inputs = suite.inputs
    if not (base and (base.known or base.settings.runner)):
        return "the base's cases are not known"
    if idle := idle_patterns(inputs):
        return f"{listed(idle)} in `watch` matches no file"
    if (baseline.in_tree and baseline.in_tree.metrics) != (
        baseline.on_base and baseline.on_base.metrics
    ):
        return "the baseline's metrics changed"
    tags = {tag for case in (*suite.cases, *base.by_id.values()) for tag in case.tags}
    changed = sorted(filter(inputs.dependence, base.revision.changed))
    file_of: dict[str, str] = {}
    for path in changed:
        claimants = inputs.claimants(path, tags)
        if not (claimants or inputs.only_describes_cases(path)):
            return f"{listed([path])} changed, and no case's tag claims it"
        file_of = dict.fromkeys(claimants, path) | file_of
    # Tests share their file's helpers and fixtures, whichever tag claims that file.
    test_files = {*changed} if suite.settings.runner else set()
    reasons = {}
    for case in suite.cases:
        why = _why_touched(holding, case, file_of)
        if test_files and suite.workspace.in_repository(case.file) in test_files:
            why = why or "its file changed"
        if has_floor and not ((record := holding.holds[case.id].counts) and record.measured):
            why = why or "`min_pass_rate` needs its pass rate, and it has no record"
        if why:
            reasons[case.id] = why
    return reasons


def _why_touched(holding: Holding, case: Case, file_of: Mapping[str, str]) -> str | None:
    """`file_of` has a changed file for each tag that claims one."""
    baseline = holding.baseline
    was = baseline.before.get(case.id)
    if not (was and baseline.base and was.origin.place == baseline.base.place):
        return "the base does not have it"
    then = baseline.base.by_id.get(was.origin.id, case)
    if tag := min(file_of.keys() & {*case.tags, *then.tags}, default=None):
        return f"{listed([file_of[tag]])} changed"
    same_row = (case.tags, case.trials, case.extra) == (then.tags, then.trials, then.extra)
    if holding.holds[case.id].edit or not same_row:
        return "it was edited"
    if baseline.signed_off(case.id) or baseline.entry_in_tree(case.id) != was.entry:
        return "its record changed"
    return None
