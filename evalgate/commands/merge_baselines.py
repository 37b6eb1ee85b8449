"""`evalgate baseline --merge`: settle git's conflicts in baselines, with no calls."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from evalgate.commands.results import whole_result
from evalgate.environments.git import Repository
from evalgate.errors import EvalgateError
from evalgate.files import locked
from evalgate.progress import Progress
from evalgate.prose import counted
from evalgate.records.baseline_files import (
    FOLDER,
    baseline_path,
    has_conflict,
    parse_baseline,
    read_baseline,
    write_baseline,
)
from evalgate.records.baselines import Baseline, BaselineCase, SignOff
from evalgate.records.results import Result, SuiteResult, Summary
from evalgate.repo.loaded_suite import load_suite
from evalgate.repo.options import RunOptions
from evalgate.repo.scope import Scope
from evalgate.repo.tree import Tree

_HUNK = re.compile(
    rb"^<{7}.*?\n(?P<first>.*?)(?:^\|{7}.*?\n.*?)?^={7}[ \r]*\n(?P<second>.*?)^>{7}[^\n]*\n?",
    re.MULTILINE | re.DOTALL,
)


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


class Conflict(NamedTuple):
    ancestor: Baseline
    upstream: Baseline
    own: Baseline


def _conflict_in(repository: Repository, file: Path) -> Conflict | None:
    path = os.path.relpath(file.resolve(), repository.root)
    versions = _from_the_index(repository, path) or _from_the_markers(file)
    if not versions:
        return None
    # A side that deleted the whole file is taken to have left it alone, so that nothing is lost.
    ancestor, first, second = (
        parse_baseline(data, path) if (data := each or versions[0]) else Baseline(cases={})
        for each in versions
    )
    # A merge brings upstream into the branch. A rebase or a stash puts the branch's work on top.
    merging = repository.resolve("MERGE_HEAD")
    return Conflict(ancestor, *((second, first) if merging else (first, second)))


def _from_the_index(repository: Repository, path: str) -> list[bytes | None]:
    if path.startswith("../"):
        return []
    listed = repository.git("--literal-pathspecs", "ls-files", "-z", "--unmerged", "--", path)
    stages = {line.split()[2]: line.split()[1] for line in listed.split("\0")[:-1]}
    if not stages:
        return []
    contents = dict(zip(stages, repository.blobs([*stages.values()]), strict=True))
    return [contents.get(stage) for stage in "123"]


def _from_the_markers(file: Path) -> list[bytes | None]:
    """Once the markers have been staged or committed, git no longer has the three versions."""
    data = file.read_bytes() if file.is_file() else b""
    if not (has_conflict(data) and _HUNK.search(data)):
        return []
    return [None, _HUNK.sub(rb"\g<first>", data), _HUNK.sub(rb"\g<second>", data)]


def merge_baselines(scope: Scope, suites: Sequence[str]) -> Result:
    results: list[SuiteResult] = []
    for tree, names in scope.suite_names(suites):
        folder = tree.project.folder
        # The file of a suite that one side renamed is in conflict too.
        others = [] if suites else sorted(file.stem for file in (folder / FOLDER).glob("*.json"))
        with scope.naming(tree), locked(folder):
            merged = (_merge_one(scope, tree, name) for name in dict.fromkeys(names + others))
            results += filter(None, merged)
    if not results:
        nothing = "no baseline is in conflict"
        return Result(result="pass", reason=nothing, command="baseline", project=scope.folder)
    return whole_result(results, command="baseline", project=scope.folder, flags=("--merge",))


def _merge_one(scope: Scope, tree: Tree, name: str) -> SuiteResult | None:
    folder, path = tree.project.folder, baseline_path(name)
    conflict = _conflict_in(tree.repository, folder / path)
    if conflict is None:
        if name in tree.project.config.suites:
            # For its error, if the file is damaged in a way that no merge explains.
            read_baseline(folder, name)
        return None
    merged = merge(*conflict, _fingerprints(tree, name))
    write_baseline(folder, name, merged.baseline)
    notes = list(_notes(merged))
    if name not in tree.project.config.suites:
        notes.append(f"No suite is named `{name}` now. Its records were kept in `{path}`.")
    config = scope.config_of(tree)
    file = posixpath.join(posixpath.dirname(config or ""), path)
    return SuiteResult(
        name=name,
        config=config,
        result="pass",
        reason=f"merged {counted(len(merged.baseline.cases), 'case')}. "
        f"Run `git add {shlex.quote(file)}`, and go on",
        commit=tree.commit,
        summary=Summary(),
        notes=tuple(notes),
    )


def _fingerprints(tree: Tree, name: str) -> Mapping[str, str]:
    """None are known while the dataset is in conflict too."""
    try:
        known = name in tree.project.config.suites
        return (
            load_suite(tree, name, Progress(), RunOptions(no_calls=True)).fingerprints
            if known
            else {}
        )
    except EvalgateError:
        return {}


def _notes(merged: Merged) -> Iterator[str]:
    for name, outcome in merged.contested.items():
        yield f"Both sides changed `{name}`: {outcome}."
    if merged.contested:
        yield "To measure one of those afresh, run `evalgate baseline --case ID`."
    if merged.dropped:
        names = ", ".join(f"`{name}`" for name in merged.dropped)
        yield f"Left out, as one side removed them and the other did not touch them: {names}."
