"""Whether a suite may be skipped for a change. When in doubt, it runs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from evalgate.project.globs import entering, matcher
from evalgate.project.inputs import SuiteInputs
from evalgate.prose import listed

if TYPE_CHECKING:
    from evalgate.project.loaded_suite import LoadedSuite
    from evalgate.project.options import CheckOptions
    from evalgate.project.revision import Revision


class Skip(NamedTuple):
    allowed: bool
    # For the report, where a suite runs for another reason than the change.
    notes: tuple[str, ...] = ()


def may_skip(suite: "LoadedSuite", base: "Revision | None", options: "CheckOptions") -> Skip:
    if not (base and options.watch) or options.cases or options.shards:
        return Skip(False)
    # A suite that is new always runs. Any other edit to `watch` is an edit to the configuration,
    # which every suite depends on, so only this side's patterns need to be asked.
    was = base.suite(suite.name)
    return skip_for(suite.inputs, base.changed) if was and was.watch is not None else Skip(False)


def skip_for(inputs: SuiteInputs, changed: Iterable[str]) -> Skip:
    """The rule itself, which the hook applies before it loads anything."""
    if inputs.suite.watch is None or any(map(inputs.dependence, changed)):
        return Skip(False)
    if idle := idle_patterns(inputs):
        note = f"`{inputs.name}` was not skipped, as {listed(idle)} in `watch` matches no file."
        return Skip(False, (f"{note} Correct it, or take it out.",))
    return Skip(True)


def idle_patterns(inputs: SuiteInputs) -> list[str]:
    """Those that are mistyped or were left behind by a rename, and so cannot see their files."""
    files = inputs.files
    # git does not list the files that are behind a link to a folder.
    linked_folders = [link for link in files.links if (files.root / link).is_dir()]
    return [
        pattern
        for pattern in inputs.suite.watch or ()
        if not any(map(matcher([pattern], inputs.prefix), files.tracked))
        and not any(map(entering([pattern], inputs.prefix), linked_folders))
    ]
