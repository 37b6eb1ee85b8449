"""Showing a result on GitHub. Nothing that goes wrong here alters the verdict."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from evalgate.errors import CallFault, UsageError
from evalgate.integrations.github_event import (
    Event,
    append_summary,
    current_event,
    run_url,
    set_outputs,
)
from evalgate.records.record import parse_stored
from evalgate.records.results import Result
from evalgate.redaction import redact
from evalgate.reports.annotations import annotations
from evalgate.reports.formats import fit_markdown

Warn = Callable[[str], None]

MAX_RESULT_BYTES = 128 * 1024 * 1024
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
        set_outputs(
            {
                "result": result.result,
                "regressed": verdicts["regressed"],
                "fixed": verdicts["fixed"],
            }
        )
    except (OSError, UsageError) as error:
        warn(f"The step's outputs were not written: {error}")
    return annotations(result)


def post_comment(result: Result, *, key: str | None, warn: Warn) -> None:
    """Every failure is a warning."""
    try:
        _post(result, key, pull_request=None, warn=warn)
    except UsageError as error:
        warn(_not_posted(str(error)))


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
    # These import httpx, which a check that posts nothing does not need.
    from evalgate.integrations.github_comment import (
        REPORT_LIMIT,
        Marker,
        Refused,
        advice,
        connect,
        find_pull_request,
        patiently,
        put_comment,
    )

    event = current_event()
    run = event.run if event else (0, 0)
    marker = Marker.new(key or _default_key(result), _head(result, event), run)
    with closing(connect()) as client:
        text = redact(fit_markdown(result, REPORT_LIMIT).rstrip() + _footer(marker.head, event))

        def put() -> bool:
            number = find_pull_request(client, event, result.origin, pull_request)
            # A change that touches nothing watched is not worth a notification.
            return put_comment(client, number, marker, text, create=result.result != "skipped")

        try:
            if not patiently(put):
                warn("The comment was left as it is, because it shows a newer run.")
        except Refused as refusal:
            warn(_not_posted(f"{refusal} {advice(refusal, event)}"))
        except CallFault as fault:
            warn(_not_posted(str(fault)))


def _default_key(result: Result) -> str:
    """Jobs that check different things must not overwrite each other, nor a part the whole."""
    narrowing = sorted(flag for flag in result.flags if flag.split(" ")[0] in _NARROWING)
    command = [] if result.command == "check" else [result.command]
    return " ".join([result.project, *narrowing, *command])


def _head(result: Result, event: Event | None) -> str:
    if event and event.trigger:
        return event.trigger.head
    if origin := result.origin or (event.origin if event else None):
        return origin.head
    return result.suites[0].commit if result.suites else ""


def _footer(head: str, event: Event | None) -> str:
    parts = [f"For the pull request as of `{head[:7]}`"] if head else []
    if event and (url := run_url(event.run[0])):
        parts.append(f"[logs and full report]({url})")
    if event and event.trigger:
        parts.append("as reported by the pull request's own run, which its author controls")
    return f"\n\n<sub>{' · '.join(parts)}</sub>" if parts else ""


def _not_posted(cause: str) -> str:
    return redact(f"The comment was not posted: {cause}".strip())
