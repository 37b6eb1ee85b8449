"""Which cases another runner has. Most tell only by running them, so those launches are kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evalgate.config.suites import Suite
from evalgate.errors import InconclusiveError, UsageError
from evalgate.records.cases import Case
from evalgate.runners.rows import ResultRow
from evalgate.runners.tool import Launched, Tool
from evalgate.system.model_calls import Router


@dataclass(frozen=True)
class Recorded:
    """What the baseline says that the suite has."""

    fingerprints: Mapping[str, str] = field(default_factory=dict)
    stable: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Listing:
    cases: Sequence[Case]
    fingerprints: Mapping[str, str]
    # What each case was listed from, and those that are left out for being skipped.
    rows: Mapping[str, ResultRow] = field(default_factory=dict)
    # They stand for the first trials of a run.
    launches: Sequence[Launched] = ()


def collected(tool: Tool, settings: Suite, recorded: Recorded) -> Listing | None:
    """With no case run, if the tool can do that."""
    launched = tool.collect(settings.timeout)
    return _listing([_usable(launched)], recorded, are_trials=False) if launched else None


def launched_for(
    tool: Tool,
    settings: Suite,
    recorded: Recorded,
    only: Sequence[str] | None,
    trials: int,
    router: Router,
) -> Listing:
    """One launch, or up to `trials` while there is a doubt. `only` are recorded ids."""
    wanted = None if only is None else [Case(id=name, input=None) for name in only]
    expected = set(recorded.fingerprints if only is None else only)
    launches: list[Launched] = []
    # It takes two launches to say that a case is gone.
    while len(launches) < max(trials, 2):
        launches.append(_usable(tool.launch(wanted, settings.timeout, router)))
        rows = _best_rows(launches)
        hopeless = len(launches) > settings.retries and not any(each.measured for each in launches)
        known = rows and expected <= rows.keys() and not any(map(_may_lack_content, rows.values()))
        if known or hopeless or launches[-1].fault == "hung":
            break
    return _listing(launches, recorded, are_trials=True)


def _usable(launched: Launched) -> Launched:
    if launched.fault == "mistake":
        raise UsageError(launched.gap_at(""))
    return launched


def _may_lack_content(row: ResultRow) -> bool:
    return row.status == "error" and row.content is None


def _best_rows(launches: Sequence[Launched]) -> dict[str, ResultRow]:
    rows: dict[str, ResultRow] = {}
    for launched in launches:
        for name, row in launched.rows.items():
            if name not in rows or (row.measured and not rows[name].measured):
                rows[name] = row
    return rows


def _listing(launches: Sequence[Launched], recorded: Recorded, *, are_trials: bool) -> Listing:
    rows = _best_rows(launches)
    cases, fingerprints = [], {}
    for name, row in rows.items():
        if row.status != "skip" or name in recorded.stable:
            cases.append(row.case())
            fingerprints[name] = row.fingerprint
            if row.content is None and row.status != "pass":
                # A case that ended early may not have said what it is.
                fingerprints[name] = recorded.fingerprints.get(name, fingerprints[name])
    for name, fingerprint in recorded.fingerprints.items():
        if name not in rows and not _is_gone(name, launches, recorded):
            cases.append(Case(id=name, input=None))
            fingerprints[name] = fingerprint
    if not cases:
        gaps = [each.gap_at(start) for each in launches for start in each.gaps]
        raise InconclusiveError(gaps[-1] if gaps else "The runner skips every case.")
    return Listing(cases, fingerprints, rows, launches if are_trials else ())


def _is_gone(case: str, launches: Sequence[Launched], recorded: Recorded) -> bool:
    """Of a recorded case with no row. One that is not gone stays, and is unmeasured."""
    if any(each.asked and case not in each.asked for each in launches):
        return False
    if case not in recorded.stable and any(each.rows for each in launches):
        return True
    return any(each.gap_at(case) is None for each in launches)
