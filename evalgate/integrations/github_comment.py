"""Which pull request gets the report, and its one comment for each key, kept at the newest run."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from time import sleep
from typing import Any, Self, TypeVar

import httpx
from pydantic import AliasPath, Field, ValidationError

from evalgate.calls.transport import trusted_certificates
from evalgate.errors import CallFault, TransientFault, UsageError
from evalgate.integrations.github_event import Event, Trigger
from evalgate.records.record import Record
from evalgate.records.results import Origin
from evalgate.redaction import excerpt, hide

_ACTIONS_BOT = "github-actions[bot]"
_MAX_PAGES = 100
_MAX_REDIRECTS = 3
# GitHub asks for at least this long after a rate limit that names no time.
_UNSTATED_WAIT = 60.0

R = TypeVar("R", bound=Record)
# GitHub takes 65,536 characters. The rest is for the marker, the footer and redactions.
REPORT_LIMIT = 64_000
_ATTEMPTS = 5
_LONGEST_WAIT_IN_ALL = 180
_MARKER = re.compile(r"<!-- evalgate key=(\w+) head=(\w*) run=(\d{1,20})\.(\d{1,20}) -->")

T = TypeVar("T")


class Refused(CallFault):
    """Asking again would get the same answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class User(Record):
    login: str
    type: str = "User"


class Comment(Record):
    id: int
    body: str | None = None
    # None once the account is deleted.
    user: User | None = None


class PullRequest(Record):
    head: str = Field(validation_alias=AliasPath("head", "sha"))
    head_repository: str = Field("", validation_alias=AliasPath("head", "repo", "full_name"))


class GitHubClient:
    """Raises TransientFault or Refused. It never retries: a write must be planned afresh."""

    def __init__(self, api_url: str, repository: str, token: str) -> None:
        self._api = api_url.rstrip("/")
        self._repository = f"{self._api}/repos/{repository}"
        headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/vnd.github+json",
            "User-Agent": "evalgate",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        # GitHub itself gives up on a request after ten seconds.
        self._http = httpx.Client(headers=headers, timeout=20, verify=trusted_certificates())

    def close(self) -> None:
        self._http.close()

    def pull_request(self, number: int) -> PullRequest:
        return _parse(PullRequest, _json(self._send("GET", f"{self._repository}/pulls/{number}")))

    def comments(self, number: int) -> Iterator[Comment]:
        """Oldest first. A page is fetched only when the caller reads on."""
        url = f"{self._repository}/issues/{number}/comments?per_page=100"
        for _ in range(_MAX_PAGES):
            response = self._send("GET", url)
            page = _json(response)
            if not isinstance(page, list):
                raise _not_github()
            yield from (_parse(Comment, comment) for comment in page)
            if "next" not in response.links:
                return
            url = response.links["next"]["url"]
        raise Refused(f"the list of comments had not ended after {_MAX_PAGES} pages.")

    def create_comment(self, number: int, body: str) -> Comment:
        url = f"{self._repository}/issues/{number}/comments"
        return _parse(Comment, _json(self._send("POST", url, {"body": body})))

    def update_comment(self, comment: Comment, body: str) -> None:
        self._send("PATCH", f"{self._repository}/issues/comments/{comment.id}", {"body": body})

    def delete_comment(self, comment: Comment) -> None:
        self._send("DELETE", f"{self._repository}/issues/comments/{comment.id}")

    def wrote(self, comment: Comment) -> bool:
        if comment.user is None:
            return False
        if self._person:
            return comment.user.login == self._person
        # Any app's token takes over the job's own comment, which spares most runs a request.
        login = comment.user.login
        return login == _ACTIONS_BOT or (comment.user.type == "Bot" and login == self._app)

    @cached_property
    def _person(self) -> str | None:
        """None for an app's token, GITHUB_TOKEN included: `/user` refuses those."""
        try:
            return _parse(User, _json(self._send("GET", f"{self._api}/user"))).login
        except Refused:
            return None

    @cached_property
    def _app(self) -> str | None:
        """Only GraphQL tells an app's token whose it is."""
        url = f"{self._api.removesuffix('/v3')}/graphql"
        try:
            reply = _json(self._send("POST", url, {"query": "{ viewer { login } }"}))
            return str(reply["data"]["viewer"]["login"]).removesuffix("[bot]") + "[bot]"
        except (Refused, KeyError, TypeError):
            return None

    def _send(self, method: str, url: str, body: dict[str, str] | None = None) -> httpx.Response:
        # httpx would follow a renamed repository's redirect by turning a POST into a GET.
        for _ in range(_MAX_REDIRECTS + 1):
            try:
                if _origin(url) != _origin(self._api):
                    raise Refused("the reply points to another host, which gets no token.")
                response = self._http.request(method, url, json=body)
            except httpx.InvalidURL:
                raise _not_github() from None
            except httpx.RequestError as error:
                cause = str(error) or type(error).__name__
                raise TransientFault(f"{self._api} did not answer ({cause}).") from None
            if response.is_success:
                return response
            if response.next_request is None:
                raise _fault(response)
            url = str(response.next_request.url)
        raise Refused("the API kept redirecting. Check GITHUB_API_URL.")


def connect() -> GitHubClient:
    """The repository comes from the environment alone: a saved result does not get to choose."""
    token = os.environ.get("GITHUB_TOKEN", "").strip()
    hide(token)
    if not token:
        raise UsageError(
            "GITHUB_TOKEN is not set. In a workflow, give the step "
            "`env: GITHUB_TOKEN: ${{ github.token }}`."
        )
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError("GITHUB_TOKEN holds characters that no token has. Set it again.")
    repository = os.environ.get("GITHUB_REPOSITORY", "").strip()
    if not re.fullmatch(r"[\w.\-]+/[\w.\-]+", repository):
        raise UsageError("GITHUB_REPOSITORY does not name a repository. Set it to OWNER/NAME.")
    api_url = os.environ.get("GITHUB_API_URL", "").strip() or "https://api.github.com"
    if not _is_address(api_url):
        raise UsageError(
            "GITHUB_API_URL is not an address. For Enterprise Server, set it to "
            "https://HOST/api/v3."
        )
    try:
        return GitHubClient(api_url, repository, token)
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
        raise UsageError(
            f"The proxy or certificate variables cannot be used ({error}). Fix or unset them."
        ) from None


def _is_address(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host)


def _origin(url: str) -> tuple[str, str, int | None]:
    parts = httpx.URL(url)
    return parts.scheme, parts.host, parts.port


def _fault(response: httpx.Response) -> CallFault:
    status = response.status_code
    try:
        said = str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        said = response.reason_phrase
    message = f"GitHub answered {status} ({excerpt(' '.join(said.split()), 200)})."
    stated = response.headers.get("retry-after", "")
    if stated.isdecimal() and (status in (403, 429) or status >= 500):
        return TransientFault(message, retry_after=float(stated))
    if status in (403, 429):
        reset = response.headers.get("x-ratelimit-reset", "")
        if response.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
            return TransientFault(message, retry_after=max(float(reset) - time.time(), 0) + 1)
        if status == 429 or "rate limit" in said.lower():
            return TransientFault(message, retry_after=_UNSTATED_WAIT)
    return TransientFault(message) if status >= 500 else Refused(message, status)


def _json(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise _not_github() from None


def _parse(kind: type[R], document: Any) -> R:
    try:
        return kind.model_validate(document)
    except ValidationError:
        raise _not_github() from None


def _not_github() -> Refused:
    return Refused(
        "the reply is not one of GitHub's API. Check GITHUB_API_URL: "
        "for Enterprise Server it ends in /api/v3."
    )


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
