"""`evalgate baseline --merge`: settle git's conflicts in baselines, with no calls."""

import posixpath
import shlex
from collections.abc import Iterator, Mapping, Sequence

from evalgate.analysis.assembly import whole_result
from evalgate.baselines.merging import Merged, merge
from evalgate.errors import EvalgateError
from evalgate.progress import Progress
from evalgate.project.loaded_suite import load_suite
from evalgate.project.options import RunOptions
from evalgate.project.scope import Scope
from evalgate.project.workspace import Tree
from evalgate.prose import counted
from evalgate.records.results import Result, SuiteResult, Summary
from evalgate.store.baselines import FOLDER, baseline_path, read_baseline, write_baseline
from evalgate.store.conflicts import conflict_in
from evalgate.system.files import locked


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
    conflict = conflict_in(tree.repository, folder / path)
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
