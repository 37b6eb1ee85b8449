"""A runner's suite beside the base's, where the tests cannot be parted from the application."""

import posixpath
import re

from evalgate.progress import Progress
from evalgate.repo.globs import matcher
from evalgate.repo.loaded_suite import LoadedSuite, load_suite
from evalgate.repo.options import RunOptions
from evalgate.repo.revision import Revision
from evalgate.runners.external import ExternalRunner
from evalgate.runners.sources import altered_files

# Prompts and documents beside the tests are what is tested, and not how it is judged.
_NOT_TEST_CODE = re.compile(r"(prompt|instruction)[^/]*$|prompts/|\.(md|j2|jinja2?)$", re.I)


def listed_like(today: LoadedSuite, base: LoadedSuite) -> LoadedSuite:
    """A test that skips itself shows that only in a launch, and may do so on the base too."""
    if not (isinstance(today.runner, ExternalRunner) and isinstance(base.runner, ExternalRunner)):
        return base
    listing = base.runner.listing
    if today.runner.listing.skipped & listing.fingerprints.keys() and not listing.launches:
        base = load_suite(base.tree, base.name, Progress(), RunOptions(trials=1))
    if today.calls and isinstance(base.runner, ExternalRunner):
        base.runner.charge_listing_to(today.calls)
    return base


def altered_around_tests(
    suite: LoadedSuite, on_base: LoadedSuite | None, revision: Revision
) -> list[str]:
    """Lists the files in which lines around the tests were altered, as opposed to a test itself."""
    tree = suite.tree
    sides = filter(None, (suite, on_base))
    tests = {s.tree.in_repository(name) for s in sides for name in s.runner.test_files()}
    results = getattr(suite.settings.runner, "results", None)
    is_results = matcher([results] if results else [], tree.prefix)
    # Tests that lie at the top have the whole application beside them.
    folders = {f"{posixpath.dirname(path)}/" for path in tests} - {"/", f"{tree.prefix}/"}

    def surrounds_tests(path: str) -> bool:
        folder, name = posixpath.split(path)
        if name == "conftest.py":
            return any(test.startswith(f"{folder}/".lstrip("/")) for test in tests)
        is_ours = tree.is_baseline(path) or is_results(path)
        beside = path.startswith((*folders,)) and not (is_ours or _NOT_TEST_CODE.search(path))
        return beside or path in tests

    before, now = {}, {}
    for path in filter(surrounds_tests, revision.changed):
        file = tree.root / path
        before[path] = (tree.repository.read(revision.commit, path) or b"").decode(errors="replace")
        now[path] = file.read_text("utf-8", "replace") if file.is_file() else ""
    return altered_files(before, now)
