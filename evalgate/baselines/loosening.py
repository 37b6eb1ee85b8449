"""What a change does to how its own suite is judged, in sentences for the reviewer.

An edit loosens the gate unless it plainly tightens it.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from evalgate.baselines.holding import Holding
from evalgate.config.metrics import Limit
from evalgate.config.suites import Gate, Suite
from evalgate.gate.conclusion import GateEdit
from evalgate.gate.holds import Reason, is_stable
from evalgate.prose import listed
from evalgate.records.baseline_files import read_baseline
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.revision import Revision

_FROM_THE_BASE = "; the base's value decides this check"
# The keys that say which code a target runs, and which part of its reply is graded.
_POINTS_AT_CODE = {"type", "function", "argv", "start", "url", "control_url", "output"}


def _watches_more(was: tuple[str, ...] | None, now: tuple[str, ...] | None) -> bool:
    # A new pattern with a tag takes its files away from the other cases.
    return now is None or (
        was is not None and {*now} >= {*was} and not any("{{" in each for each in {*now} - {*was})
    )


# For each setting: whether an edit from the first value to the second plainly tightens the gate,
# and what the edit means for this check.
_SETTINGS: dict[str, tuple[Callable[[Any, Any], bool], str]] = {
    "gate.policy": (lambda was, now: now == "strict", _FROM_THE_BASE),
    "gate.fail_on": (lambda was, now: {*now} >= {*was}, _FROM_THE_BASE),
    "gate.min_pass_rate": (lambda was, now: (now or 0) >= (was or 0), _FROM_THE_BASE),
    "trials": (lambda was, now: now >= was, "; this check makes the larger number"),
    "control": (lambda was, now: now is None, _FROM_THE_BASE),
    "watch": (_watches_more, ""),
    "dataset": (lambda was, now: True, ""),
    "reuse": (lambda was, now: True, "; a block still takes fresh trials"),
}


def edits_of(holding: Holding, revision: Revision | None) -> Iterator[GateEdit]:
    suite, base = holding.suite, holding.base
    if revision and revision.config:
        yield from gate_edits(revision.config.gate, suite.tree.project.config.gate)
    if base:
        yield from suite_edits(base.settings, suite.settings)
    yield from _record_edits(holding, suite)
    is_blind = base and not (base.known or holding.baseline.has_records)
    if base and is_blind and any(map(suite.inputs.in_dataset, base.revision.changed)):
        yield GateEdit("The dataset was edited, and the base's cannot be read to compare.", True)
    if base and suite.settings.runner:
        from evalgate.repo.runner_edits import altered_around_tests

        if altered := altered_around_tests(suite, base.known, base.revision):
            yield GateEdit(f"Code or data around the tests was altered: {listed(altered)}.", True)


def gate_edits(before: Gate, now: Gate) -> Iterator[GateEdit]:
    for key in Gate.model_fields:
        yield from _setting(f"gate.{key}", getattr(before, key), getattr(now, key))


def suite_edits(before: Suite, now: Suite) -> Iterator[GateEdit]:
    for key in ("trials", "control", "watch", "dataset", "reuse"):
        yield from _setting(key, getattr(before, key), getattr(now, key))
    for name in {**before.metrics, **now.metrics}:
        was, limit = before.metrics.get(name), now.metrics.get(name)
        if was != limit:
            said = f"The limit on `{name}` was edited (was {was or 'none'}; now {limit or 'none'})"
            yield GateEdit(f"{said}{_FROM_THE_BASE}.", not _is_stricter(was, limit))
    if keys := _repointed(before, now):
        what = "runner" if now.runner else "target"
        yield GateEdit(f"The {what}'s {listed(keys)} changed, so it may test other code.", True)
    if before.target.price != now.target.price:
        yield GateEdit("The target's `price` was edited.", False)
    if before.checks != now.checks:
        kinds = (listed(check.label for check in side.checks) or "none" for side in (before, now))
        yield GateEdit("The suite's `checks` were edited (were {}; now {}).".format(*kinds), False)
    for key in ("fields", "judge", "embeddings"):
        if getattr(before, key) != getattr(now, key):
            yield GateEdit(f"The suite's `{key}` was edited.", False)


def _setting(key: str, was: object, now: object) -> Iterator[GateEdit]:
    if was != now:
        shown = ("unset" if value is None else f"`{json.dumps(value)}`" for value in (was, now))
        said = "`{}` was changed from {} to {}".format(key, *shown)
        tightens, effect = _SETTINGS.get(key, (lambda was, now: False, _FROM_THE_BASE))
        yield GateEdit(f"{said}{effect}.", not tightens(was, now))


def _is_stricter(was: Limit | None, now: Limit | None) -> bool:
    if not (was and now):
        return was is None
    same_kind = (was.worse, type(was.amount) is str) == (now.worse, type(now.amount) is str)
    return same_kind and now.allowed(1) <= was.allowed(1)


def _repointed(before: Suite, now: Suite) -> list[str]:
    """Another model or prompt is what a check is for. Other code may not be the application."""
    if not (before.target.runs_code or now.target.runs_code):
        return []
    was, target = (side.target.model_dump(exclude={"price"}) for side in (before, now))
    keys = was.keys() | target.keys()
    keys = keys if before.runner or now.runner else keys & _POINTS_AT_CODE
    return sorted(key for key in keys if was.get(key) != target.get(key))


def _record_edits(holding: Holding, suite: LoadedSuite) -> Iterator[GateEdit]:
    """A stable record that is dropped or demoted would hold no later change."""
    baseline = holding.baseline
    lost: dict[str, list[str]] = {"dropped": [], "demoted": []}
    others = []
    for name, hold in holding.holds.items():
        was, own = baseline.before.get(name), baseline.current_in_tree(name)
        if not (was and was.entry and was.entry_at) or name not in suite.fingerprints:
            continue
        held = hold.reason.held_to == "record" and hold.reason is not Reason.RECORDED_AGAIN
        is_stable_now = own and is_stable(own, holding.policy)
        if held and was.is_current and not (hold.edit or is_stable_now):
            if own or not _stays_elsewhere(suite, *was.entry_at):
                lost["demoted" if own else "dropped"].append(name)
        elif own and own != was.entry:
            others.append(name)
    if parts := [f"{what} {listed(names)}" for what, names in lost.items() if names]:
        what = "edited" if baseline.in_tree else "deleted"
        said = f"The baseline was {what} ({'; '.join(parts)}), with no sign-off"
        yield GateEdit(f"{said}; the base's decides this check.", True)
    if others:
        yield GateEdit(f"The baseline was edited (recorded again: {listed(others)}).", False)


def _stays_elsewhere(suite: LoadedSuite, place: tuple[str, str], entry: str) -> bool:
    """Whether a moved case's record is still in the file of the suite that it came from."""
    if place == (suite.tree.prefix, suite.name):
        return False
    kept = read_baseline(suite.tree.root / place[0], place[1])
    return bool(kept and entry in kept.cases)
