"""Which pull request gets the report, and its one comment for each key, kept at the newest run."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from time import sleep
from typing import Self, TypeVar

from evalgate.errors import TransientFault, UsageError
from evalgate.github.client import Comment, GitHubClient, Refused
from evalgate.github.event import Event, Trigger
from evalgate.records.results import Origin

# GitHub takes 65,536 characters. The rest is for the marker, the footer and redactions.
REPORT_LIMIT = 64_000
_ATTEMPTS = 5
_LONGEST_WAIT_IN_ALL = 180
_MARKER = re.compile(r"<!-- evalgate key=(\w+) head=(\w*) run=(\d{1,20})\.(\d{1,20}) -->")

T = TypeVar("T")


@dataclass(frozen=True)
class Marker:
    """The comment's hidden first line. Comments that are already posted depend on its form."""

    key: str
    head: str
    run: tuple[int, int]

    @classmethod
    def new(cls, key: str, head: str, run: tuple[int, int]) -> Self:
        """Key and head may come from a fork, so neither is written as it came."""
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:16]
        return cls(digest, head if re.fullmatch(r"[0-9a-f]{7,64}", head) else "", run)

    @classmethod
    def of(cls, comment: Comment) -> Self | None:
        found = _MARKER.match(comment.body or "")
        return cls(found[1], found[2], (int(found[3]), int(found[4]))) if found else None

    def __str__(self) -> str:
        return f"<!-- evalgate key={self.key} head={self.head} run={self.run[0]}.{self.run[1]} -->"


def put_comment(
    client: GitHubClient, number: int, marker: Marker, text: str, *, create: bool
) -> bool:
    """False if the comment shows a newer run and was left alone.

    Safe to repeat: it looks before it writes, so a POST whose reply was lost is not made twice.
    """
    body = f"{marker}\n{text}"
    found = _find(client, number, marker.key)
    if found is None:
        if not create:
            return True
        created = client.create_comment(number, body)
        found = _find(client, number, marker.key)
        if found is None or found[0].id >= created.id:
            return True
        # Another run posted at the same moment. The earlier comment is the one that stays.
        client.delete_comment(created)
    comment, shown = found
    if _is_newer(shown, marker, client, number):
        return False
    if comment.body != body:
        try:
            client.update_comment(comment, body)
        except Refused as error:
            if error.status == 404:
                raise TransientFault(f"the comment has been deleted: {error}") from None
            raise
    return True


def _find(client: GitHubClient, number: int, key: str) -> tuple[Comment, Marker] | None:
    for comment in client.comments(number):
        marker = Marker.of(comment)
        # Anyone can paste a marker.
        if marker and marker.key == key and client.wrote(comment):
            return comment, marker
    return None


def _is_newer(shown: Marker, ours: Marker, client: GitHubClient, number: int) -> bool:
    """The pull request's present head wins. Failing that, the run that started later."""
    if shown.head != ours.head:
        try:
            head = client.pull_request(number).head
        except Refused:
            head = None
        if head in (shown.head, ours.head):
            return head == shown.head
    return ours.run[0] > 0 and shown.run > ours.run


def patiently(action: Callable[[], T]) -> T:
    """Repeats `action` through outages and rate limits, but never holds a job up for long."""
    waited = 0.0
    for attempt in range(_ATTEMPTS - 1):
        try:
            return action()
        except TransientFault as fault:
            wait = 0.5 * 2**attempt if fault.retry_after is None else fault.retry_after
            waited += wait
            if waited > _LONGEST_WAIT_IN_ALL:
                raise Refused(f"{fault} It asks for {wait:.0f} s more; run again later.") from None
            sleep(wait)
    return action()


def find_pull_request(
    client: GitHubClient, event: Event | None, claimed: Origin | None, given: int | None
) -> int:
    """The caller's number, else the event's, else the one in the result, once GitHub agrees."""
    if event and event.trigger:
        number = given or (claimed.pull_request if claimed else None)
        if number is None:
            raise Refused("the result was not made for a pull request.")
        _verify(client, number, claimed, event.trigger)
        return number
    if given:
        return given
    if event and event.origin:
        return event.origin.pull_request
    if claimed:
        if client.pull_request(claimed.pull_request).head != claimed.head:
            raise Refused(
                f"the result is not for the newest commit of pull request {claimed.pull_request}. "
                "Pass --pr to post it anyway."
            )
        return claimed.pull_request
    if event:
        raise Refused(f"this `{event.name}` event has no pull request.")
    raise UsageError("No pull request is known here. Name it: `evalgate comment FILE --pr N`.")


def _verify(client: GitHubClient, number: int, claimed: Origin | None, trigger: Trigger) -> None:
    """A fork wrote the result, and could name anyone's pull request in it."""
    if claimed and claimed.head != trigger.head:
        raise UsageError(
            "The result is for another commit than the run that started this job. "
            "Post only that run's own artifact."
        )
    pull_request = client.pull_request(number)
    if not trigger.head_repository or pull_request.head_repository != trigger.head_repository:
        raise UsageError(
            f"Pull request {number} comes from another repository than the run that started "
            "this job. Post only that run's own artifact."
        )
    if pull_request.head != trigger.head:
        raise Refused(f"pull request {number} is now at another commit than the one measured.")


def advice(refusal: Refused, event: Event | None) -> str:
    if refusal.status == 401:
        return "GITHUB_TOKEN is wrong or has expired."
    if refusal.status == 403 and event and event.from_fork:
        return (
            "A fork's run cannot write: the report is in the job summary, and the "
            "fork-comment recipe in evalgate's docs can post it."
        )
    if refusal.status == 403:
        return "Give the job `permissions: pull-requests: write`."
    if refusal.status == 404:
        return "Check the repository and the number, and that the token can see them."
    return ""
