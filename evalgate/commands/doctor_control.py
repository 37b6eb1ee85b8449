"""Whether the base works from a temporary checkout, and what it lacks there if not."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from evalgate.commands.doctor_this_side import Attempt, attempt
from evalgate.config.suites import Suite
from evalgate.environments.git import NO_COMMIT
from evalgate.errors import EvalgateError
from evalgate.records.cases import Case
from evalgate.records.previews import Finding
from evalgate.repo.finding import Committed
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.revision import Revision

# Ignored, and either carried unasked or of no use to a checkout.
_NOT_TO_CARRY = re.compile(r"\..*|__pycache__|node_modules|venv|.*\.(egg-info|pyc|log)")

_WITHOUT_IT = "While that is so, only cases that `evalgate baseline` has recorded can fail a check."


def control(
    suite: LoadedSuite, case: Case, here: Attempt, base: Revision | None, *, is_recorded: bool
) -> Iterator[Finding]:
    """`is_recorded` is whether the baseline has every case, and so can stand in for the base."""
    if finding := _ruled_out(suite.name, suite.settings):
        yield finding.model_copy(update={"status": "untried"}) if is_recorded else finding
    elif here.problem:
        yield Finding(topic="control", status="untried", text="Not tried.")
    elif suite.tree.commit == NO_COMMIT:
        text, (advice, fix) = "There is no commit to compare a change with.", _commit_them()
        yield Finding(topic="control", status="warning", text=text, advice=advice, fix=fix)
    elif base and base.suite(suite.name) == suite.settings:
        yield _tried(suite, case, here, base, f"The commit to compare with, {base.commit[:7]},")
    else:
        with _head_with_todays_settings(suite) as head:
            yield _tried(suite, case, here, head, "Your last commit, with today's settings,")


def _head_with_todays_settings(suite: LoadedSuite) -> Revision:
    """The base that later changes will have, so that a setting can be tried before it is merged."""
    tree, project = suite.tree, suite.tree.project
    head = Revision(tree, tree.commit)
    head.committed = Committed(tree.in_repository(project.path.name), b"", project.config)
    return head


def _tried(suite: LoadedSuite, case: Case, here: Attempt, revision: Revision, who: str) -> Finding:
    settings = suite.settings.model_copy(update={"target": suite.settings.target.as_control()})
    try:
        base = suite.against(revision.tree, settings)
    except EvalgateError as error:
        return _none(f"{who} cannot be checked out: {error}")
    there = attempt(base, case)
    if there.problem:
        text = f"{who} does not work in a temporary checkout: {there.problem}"
        return _none(text, *_what_it_lacks(suite, there.problem))
    if why := base.environment.why_not_independent():
        advice = "Have the application find its files from its own folder, or by a relative path."
        return _none(f"{who} {why}, so it would run the change's files.", advice)
    if _passed(here) and not _passed(there):
        text = f"{who} answers, but failed the case that passes here, perhaps by chance."
        advice, fix = _what_it_lacks(suite, "")
        return Finding(topic="control", status="warning", text=text, advice=advice, fix=fix)
    return Finding(topic="control", status="ok", text=f"{who} works in a temporary checkout.")


def _passed(tried: Attempt) -> bool:
    return tried.trial is not None and tried.trial.status == "pass"


def _none(text: str, advice: str | None = None, fix: str | None = None) -> Finding:
    advice = " ".join(filter(None, [_WITHOUT_IT, advice]))
    return Finding(topic="control", status="warning", text=text, advice=advice, fix=fix)


def _commit_them() -> tuple[str, str]:
    return "Commit the application's files:", "git add --all && git commit"


def _what_it_lacks(suite: LoadedSuite, problem: str) -> tuple[str, str | None]:
    """A guess, from the files that the user's tree has and a checkout does not."""
    tree, settings = suite.tree, suite.settings
    if "`setup`" in problem:
        return "Correct `setup`.", None
    ignored = [
        os.path.relpath(path, tree.prefix)
        for path in tree.repository.ignored()
        if not any(map(_NOT_TO_CARRY.fullmatch, PurePosixPath(path).parts))
    ]
    ignored = [path for path in ignored if path not in settings.carry]
    named = [path for path in ignored if _is_named(path, problem)]
    new = [path for path in tree.status.untracked if _is_named(path, problem)]
    if not named and (new or (not ignored and suite.tree_fingerprint)):
        return _commit_them()
    table = f"`[suites.{suite.name}]`"
    if likely := named or [path for path in ignored if not path.startswith("../")][:5]:
        carry = json.dumps([*settings.carry, *likely], ensure_ascii=False)
        return (
            f"A checkout lacks what git ignores. Name what it needs in {table}:",
            f"carry = {carry}",
        )
    return (
        f"Name any ignored files that it needs in `carry`, or build them with `setup`, in {table}.",
        None,
    )


def _is_named(path: str, problem: str) -> bool:
    return bool(re.search(rf"\b{re.escape(PurePosixPath(path).stem)}\b", problem))


def _ruled_out(name: str, suite: Suite) -> Finding | None:
    address = suite.target.outside_address()
    if suite.control is False:
        why = "the suite sets `control = false`"
        advice = "Remove that, or record a baseline:"
        fix = f"evalgate baseline --suite {name}"
    elif address and address == suite.target.as_control().outside_address():
        why = "both would call the same address"
        advice = (
            "Name a deployment of your main branch in `control_url`, or have evalgate serve each, "
            "with `{{port}}` in `url` and a line like this beside it:"
        )
        fix = 'start = ["uvicorn", "app:app", "--port", "{{port}}"]'
    else:
        return None
    text = f"No earlier commit can be run to compare with, as {why}. {_WITHOUT_IT}"
    return Finding(topic="control", status="warning", text=text, advice=advice, fix=fix)
