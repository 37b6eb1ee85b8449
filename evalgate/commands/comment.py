"""Showing a result on GitHub. Nothing that goes wrong here alters the verdict."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from evalgate.errors import CallFault, UsageError
from evalgate.integrations.github_event import Event, append_summary, current_event, set_outputs
from evalgate.records.record import parse_stored
from evalgate.records.results import Result
from evalgate.redaction import redact
from evalgate.reports.annotations import annotations
from evalgate.reports.formats import fit_markdown

Warn = Callable[[str], None]

MAX_RESULT_BYTES = 128 * 1024 * 1024
# GitHub takes 65,536 characters. The rest is for the marker, the footer and redactions.
_REPORT_LIMIT = 64_000
_NARROWING = ("--config", "--suite", "--case", "--tag", "--limit", "--shard", "--quick")
_SAVE_ONE = "Save a result with `evalgate check --output result.json`."


def publish_to_job(result: Result, warn: Warn) -> list[str]:
    """Writes the job summary and the step's outputs, and returns annotations to print."""
    verdicts = Counter(case.verdict for suite in result.suites for case in suite.cases)
    try:
        append_summary(lambda room: fit_markdown(result, room))
    except (OSError, UsageError) as error:
        warn(f"The job summary was not written: {error}")
    try:
        set_outputs(result=result.result, regressed=verdicts["regressed"], fixed=verdicts["fixed"])
    except (OSError, UsageError) as error:
        warn(f"The step's outputs were not written: {error}")
    return annotations(result)


def post_comment(result: Result, *, key: str | None, warn: Warn) -> None:
    """Posts the result of a check. Every failure is a warning."""
    try:
        _post(result, key, pull_request=None, warn=warn)
    except UsageError as error:
        warn(_not_posted(error))


def post_saved_result(path: Path, *, key: str | None, pull_request: int | None, warn: Warn) -> None:
    """A bad file or set-up raises UsageError. What GitHub refuses is a warning."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_RESULT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. {_SAVE_ONE}") from None
    if len(data) > MAX_RESULT_BYTES:
        raise UsageError(
            f"{path} is over {MAX_RESULT_BYTES // 2**20} MiB, more than a saved result may be. "
            "Save one for each suite, or post with `evalgate check --comment`."
        )
    _post(parse_stored(Result, data, str(path), _SAVE_ONE), key, pull_request, warn)


def _post(result: Result, key: str | None, pull_request: int | None, warn: Warn) -> None:
    # This imports httpx, which a check that posts nothing does not need.
    from evalgate.integrations.github_comment import PullRequestComment

    event = current_event() or Event(name="")
    head = _head(result, event)
    text = fit_markdown(result, _REPORT_LIMIT).rstrip() + _footer(head, event)
    comment = PullRequestComment(event, key or _default_key(result), head, text)
    try:
        # A change that touches nothing watched is not worth a notification.
        if not comment.post(result.origin, pull_request, create=result.result != "skipped"):
            warn("The comment was left as it is, because it shows a newer run.")
    except CallFault as fault:
        warn(_not_posted(fault))


def _default_key(result: Result) -> str:
    """Jobs that check different things must not overwrite each other, nor a part the whole."""
    narrowing = sorted(flag for flag in result.flags if flag.split(" ")[0] in _NARROWING)
    command = [] if result.command == "check" else [result.command]
    return " ".join([result.project, *narrowing, *command])


def _head(result: Result, event: Event) -> str:
    """The commit that was measured. A fork may have written it, so it must look like one."""
    known = event.trigger or result.origin or event.origin
    head = known.head if known else next((suite.commit for suite in result.suites), "")
    return head if re.fullmatch(r"[0-9a-f]{7,64}", head) else ""


def _footer(head: str, event: Event) -> str:
    parts = [f"For the pull request as of `{head[:7]}`"] if head else []
    if event.run_url:
        parts.append(f"[logs and full report]({event.run_url})")
    if event.trigger:
        parts.append("as reported by the pull request's own run, which its author controls")
    return f"\n\n<sub>{' · '.join(parts)}</sub>" if parts else ""


def _not_posted(cause: Exception) -> str:
    return redact(f"The comment was not posted: {cause}".strip())
