"""Whether the base works from a temporary checkout, and what it lacks there if not."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from evalgate.config.suites import Suite
from evalgate.doctor.attempts import Attempt, attempt
from evalgate.errors import EvalgateError
from evalgate.project.finding import Committed
from evalgate.project.loaded_suite import LoadedSuite
from evalgate.project.revision import Revision
from evalgate.records.cases import Case
from evalgate.records.checkup import Finding
from evalgate.system.git import NO_COMMIT

# Ignored, and either carried unasked or of no use to a checkout.
_NOT_TO_CARRY = re.compile(r"\..*|__pycache__|node_modules|venv|.*\.(egg-info|pyc|log)")

UNSEEN_WITHOUT_CONTROL = (
    "Without a control, a check guards only the cases in the baseline, and blames a provider's "
    "drift on the change."
)


def control(
    suite: LoadedSuite, case: Case, here: Attempt, base: Revision | None
) -> Iterator[Finding]:
    if finding := ruled_out(suite.name, suite.settings):
        yield finding
    elif here.problem:
        yield Finding(topic="control", status="untried", text="Not tried.")
    elif suite.workspace.commit == NO_COMMIT:
        yield _none("There is no commit to run as the base.", *_commit_them())
    elif base and base.suite(suite.name) == suite.settings:
        yield from _tried(suite, case, here, base, f"The base, {base.commit[:7]},")
    else:
        with _head_with_todays_settings(suite) as head:
            yield from _tried(suite, case, here, head, "HEAD, with today's settings,")
        if base and base.suite(suite.name):
            text = "The suite's settings differ from the base's, and the control uses the base's."
            advice = "Yours apply to it once they are merged."
            yield Finding(topic="control", status="warning", text=text, advice=advice)


def _head_with_todays_settings(suite: LoadedSuite) -> Revision:
    """The base that later changes will have, so that a setting can be tried before it is merged."""
    workspace, project = suite.workspace, suite.workspace.project
    head = Revision(workspace, workspace.commit)
    head.committed = Committed(workspace.in_repository(project.path.name), b"", project.config)
    return head


def _tried(
    suite: LoadedSuite, case: Case, here: Attempt, revision: Revision, who: str
) -> Iterator[Finding]:
    settings = suite.settings.model_copy(update={"target": suite.settings.target.as_control()})
    try:
        base = suite.against(revision.workspace, settings)
    except EvalgateError as error:
        yield _none(f"{who} cannot be checked out: {error}")
        return
    there = attempt(base, case)
    if there.problem:
        text = f"{who} does not work in a temporary checkout: {there.problem}"
        yield _none(text, *_what_it_lacks(suite, there.problem))
    elif why := base.environment.why_not_independent():
        advice = "Have the application find its files from its own folder, or by a relative path."
        yield _none(f"{who} {why}, so it would run the change's files.", advice)
    elif _passed(here) and not _passed(there):
        text = f"{who} answers, but failed the case that passes here, perhaps by chance."
        advice, fix = _what_it_lacks(suite, "")
        yield Finding(topic="control", status="warning", text=text, advice=advice, fix=fix)
    else:
        yield Finding(topic="control", status="ok", text=f"{who} works in a temporary checkout.")
        if not (there.independent or settings.control):
            yield Finding(
                topic="drift",
                status="warning",
                text="If your model's provider broke a case, the change would be blamed. evalgate "
                "cannot tell whether the base uses a service or index built from the change.",
                advice=f"If it uses none, add to `[suites.{suite.name}]`:",
                fix="control = true",
            )


def _passed(tried: Attempt) -> bool:
    return tried.trial is not None and tried.trial.status == "pass"


def _none(text: str, advice: str | None = None, fix: str | None = None) -> Finding:
    advice = " ".join(filter(None, [UNSEEN_WITHOUT_CONTROL, advice]))
    return Finding(topic="control", status="warning", text=text, advice=advice, fix=fix)


def _commit_them() -> tuple[str, str]:
    return "Commit the application's files:", "git add --all && git commit"


def _what_it_lacks(suite: LoadedSuite, problem: str) -> tuple[str, str | None]:
    """A guess, from the files that the user's tree has and a checkout does not."""
    workspace, settings = suite.workspace, suite.settings
    if "`setup`" in problem:
        return "Correct `setup`.", None
    ignored = [
        os.path.relpath(path, workspace.prefix)
        for path in workspace.repository.ignored()
        if not any(map(_NOT_TO_CARRY.fullmatch, PurePosixPath(path).parts))
    ]
    ignored = [path for path in ignored if path not in settings.carry]
    named = [path for path in ignored if _is_named(path, problem)]
    new = [path for path in workspace.status.untracked if _is_named(path, problem)]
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


def ruled_out(name: str, suite: Suite) -> Finding | None:
    address = suite.target.outside_address()
    if suite.control is False:
        why = "it sets `control = false`"
        advice = "Remove that, or record a baseline:"
        fix = f"evalgate baseline --suite {name}"
    elif address and address == suite.target.as_control().outside_address():
        why = "this change and its base would call the same address"
        advice = (
            "Name a deployment of the base in `control_url`, or have evalgate serve each side, "
            "with `{{port}}` in `url` and a line like this beside it:"
        )
        fix = 'start = ["uvicorn", "app:app", "--port", "{{port}}"]'
    else:
        return None
    text = f"`{name}` has no control, as {why}. {UNSEEN_WITHOUT_CONTROL}"
    return Finding(topic="control", status="warning", text=text, advice=advice, fix=fix)
