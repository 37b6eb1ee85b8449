"""Three versions of a baseline made into one, case by case."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from evalgate.records.baselines import Baseline, BaselineCase, SignOff


@dataclass
class Merged:
    baseline: Baseline
    # For each case that both sides changed, what was kept of it.
    contested: dict[str, str] = field(default_factory=dict)
    # Removed by one side, and untouched by the other.
    dropped: list[str] = field(default_factory=list)


def merge(
    ancestor: Baseline, upstream: Baseline, own: Baseline, fingerprints: Mapping[str, str]
) -> Merged:
    """`own` is the side that is going into `upstream`. `fingerprints` are the dataset's now."""
    sides = (ancestor, upstream, own)
    cases: dict[str, BaselineCase] = {}
    contested, dropped = {}, []
    for name in sorted({*upstream.cases, *own.cases}):
        was, theirs, ours = (side.cases.get(name) for side in sides)
        if theirs == ours or was in (theirs, ours):
            entry = theirs if ours == was else ours
        elif theirs and ours:
            entry, contested[name] = _of_both(was, theirs, ours, fingerprints.get(name))
        else:
            entry, contested[name] = theirs or ours, "kept, though one side removed it"
        if entry:
            cases[name] = entry
        else:
            dropped.append(name)
    rest = _combined(*(side.model_dump(exclude={"cases"}) for side in sides))
    of_suite = [
        side.accepted
        for side in (upstream, own)
        if side.accepted and side.accepted != ancestor.accepted
    ]
    rest |= {"cases": cases, "accepted": _joined(of_suite) if of_suite else ancestor.accepted}
    return Merged(Baseline.model_validate(rest), contested, dropped)


def _of_both(
    was: BaselineCase | None, theirs: BaselineCase, ours: BaselineCase, fingerprint: str | None
) -> tuple[BaselineCase, str]:
    """The record and the sign-off are settled apart, so that neither takes the other with it."""
    earlier = was.accepted if was else None
    serial = earlier.serial if earlier else 0
    signed = [side for side in (theirs, ours) if side.accepted and side.accepted.serial > serial]

    def claim(entry: BaselineCase) -> tuple[bool, bool, bool, float, int]:
        """A record of the case as it now is, then one that was meant, then the stricter."""
        is_new = was is None or _record(entry) != _record(was)
        fits = entry.fingerprint == fingerprint
        return fits, is_new, entry in signed, entry.rate or 0, entry.trials

    kept, other = sorted((theirs, ours), key=claim, reverse=True)
    said = f"kept {kept.passes}/{kept.trials}"
    if _record(kept) != _record(other):
        said += f" over {other.passes}/{other.trials}"
    sign_offs = [side.accepted for side in signed if side.accepted]
    accepted = _joined(sign_offs) if sign_offs else kept.accepted or other.accepted
    if sign_offs:
        said += f", with the sign-off{' of each side' if len(sign_offs) > 1 else ''}"
    return kept.model_copy(update={"accepted": accepted}), said


def _record(entry: BaselineCase) -> BaselineCase:
    return entry.model_copy(update={"accepted": None})


def _joined(sign_offs: list[SignOff]) -> SignOff:
    """The serial rises past both, as a sign-off that the base already has excuses nothing."""
    if len(sign_offs) == 1:
        return sign_offs[0]
    joined = {
        "reason": "; ".join(dict.fromkeys(each.reason for each in sign_offs)),
        "serial": max(each.serial for each in sign_offs) + 1,
        "recorded": all(each.recorded for each in sign_offs),
    }
    return sign_offs[-1].model_copy(update=joined)


def _combined(was: Any, theirs: Any, ours: Any) -> Any:
    """Any other field. Of two figures for the same thing, upstream's guards the base already."""
    if ours == was or theirs in (was, ours):
        return theirs if ours == was else ours
    if isinstance(theirs, dict) and isinstance(ours, dict):
        before = was if isinstance(was, dict) else {}
        keys = {**theirs, **ours}
        merged = {k: _combined(before.get(k), theirs.get(k), ours.get(k)) for k in keys}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(theirs, tuple) and isinstance(ours, tuple):
        return (*theirs, *(item for item in ours if item not in theirs))
    return ours if theirs is None else theirs
