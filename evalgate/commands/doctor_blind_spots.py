"""What a suite cannot see as it is set up. None of it takes a call."""

import shlex
from collections.abc import Iterator

from evalgate.baselines.suite_baseline import SuiteBaseline
from evalgate.checks.planning import parts_of
from evalgate.commands.init_suite import setting
from evalgate.config.checks import Length
from evalgate.config.suites import Policy
from evalgate.environments.git import Repository
from evalgate.gate.holds import is_stable
from evalgate.integrations import hooks
from evalgate.integrations.hooks import managers_of
from evalgate.prose import counted, listed
from evalgate.records.baseline_files import baseline_path
from evalgate.records.previews import Finding
from evalgate.repo.dependencies import dependencies_of, setup_for
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.watch import idle_patterns


def baseline(suite: LoadedSuite, held: SuiteBaseline, policy: Policy) -> Iterator[Finding]:
    """A suite needs none, since a check records what it lacks, so only a useless one warns."""
    if not (entries := held.in_tree.cases if held.in_tree else {}):
        return
    stable = [each for each in entries.values() if is_stable(each, policy) and not each.retired]
    text = f"It has {len(stable):,} of {counted(len(entries), 'case')} as passing reliably."
    if stable:
        yield Finding(topic="baseline", status="ok", text=text)
    else:
        advice = "Only those can fail a check. Once some pass, record it again:"
        yield _warning("baseline", text, advice, f"evalgate baseline --suite {suite.name}")
    path = baseline_path(suite.name)
    if not _is_committed(suite, path):
        text = f"`{path}` is not committed, so CI and the hook do not see it."
        yield _warning("baseline", text, fix=f"git add {shlex.quote(path)} && git commit")


def _is_committed(suite: LoadedSuite, path: str) -> bool:
    tree = suite.tree
    committed = tree.repository.resolve("HEAD") and tree.repository.read(
        tree.commit, tree.in_repository(path)
    )
    return bool(committed) and tree.in_repository(path) not in tree.status.changed


def weak_checks(suite: LoadedSuite) -> Iterator[Finding]:
    weak = [
        case.id
        for case in (() if suite.settings.runner else suite.cases)
        if all(
            part.case.expected in (None, "")
            and all(check.negate or isinstance(check, Length) for check in part.checks)
            for part in parts_of(case, suite.settings)
        )
    ]
    if weak:
        text = f"A wrong answer would pass {listed(weak, 3)}, where no check says what is right."
        yield _warning("checks", text, "Add an `expected`, or a positive check.")


def shared_dependencies(suite: LoadedSuite) -> Iterator[Finding]:
    settings, tree = suite.settings, suite.tree
    runs_here = settings.target.runs_code and not settings.target.outside_address()
    if settings.setup or not runs_here or settings.control is False:
        return
    folder = tree.project.folder
    if argv := setup_for(folder, dependencies_of(folder, tree.root)):
        yield Finding(
            topic="dependencies",
            status="untried",
            text="Both commits run with the packages that you have installed.",
            advice=f"To test upgrades too, add to `[suites.{suite.name}]`:",
            fix=setting("setup", argv).strip(),
        )


def idle_watch(suite: LoadedSuite) -> Iterator[Finding]:
    for pattern in idle_patterns(suite.inputs):
        text = f"`{pattern}` matches no file, so the suite is never skipped."
        yield _warning("watch", text, "Correct it in `watch`.")


def hook(repository: Repository) -> Finding:
    script = hooks.hook_path(repository)
    managers = managers_of(repository.root, script, script)
    if hooks.installed(script) or any(
        each.is_run_by(script) and "evalgate" in hooks.text_of(each.file) for each in managers
    ):
        return Finding(topic="hook", status="ok", text="Pushes are checked.")
    text = "Pushes are not checked."
    return Finding(topic="hook", status="untried", text=text, fix="evalgate hook install")


def _warning(topic: str, text: str, advice: str | None = None, fix: str | None = None) -> Finding:
    return Finding(topic=topic, status="warning", text=text, advice=advice, fix=fix)
