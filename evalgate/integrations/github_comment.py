"""Which pull request gets the report, and its one comment for each key, kept at the newest run."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from time import sleep
from typing import TypeVar

import httpx
from pydantic import AliasChoices, AliasPath, Field, TypeAdapter

from evalgate.calls.transport import trusted_certificates
from evalgate.errors import CallFault, TransientFault, UsageError
from evalgate.integrations.github_event import Event, Trigger
from evalgate.records.record import Record
from evalgate.records.results import Origin
from evalgate.redaction import excerpt, hide, redact

_ACTIONS_BOT = "github-actions[bot]"
_MAX_PAGES = 100
_MAX_REDIRECTS = 3
_ATTEMPTS = 5
_LONGEST_WAIT_IN_ALL = 180
# GitHub asks for at least this long after a rate limit that names no time.
_UNSTATED_WAIT = 60.0
# The comment's hidden first line. Comments that are already posted depend on its form.
_MARKER = re.compile(r"<!-- evalgate key=(\w+) head=(\w*) run=(\d{1,20})\.(\d{1,20}) -->")
_NOT_GITHUB = (
    "the reply is not one of GitHub's API. Check GITHUB_API_URL: "
    "for Enterprise Server it ends in /api/v3."
)
_ADVICE = {
    401: "GITHUB_TOKEN is wrong or has expired.",
    403: "Give the job `permissions: pull-requests: write`.",
    404: "Check the repository and the number, and that the token can see them.",
}
_ADVICE_IN_A_FORK = _ADVICE | {
    403: "A fork's run cannot write: the report is in the job summary, and the fork-comment "
    "recipe in evalgate's docs can post it."
}

T = TypeVar("T")


class _Refused(CallFault):
    """Asking again would get the same answer."""


class _Comment(Record):
    id: int
    body: str | None = None
    # There is no user once the account is deleted.
    login: str = Field("", validation_alias=AliasPath("user", "login"))
    user_type: str = Field("User", validation_alias=AliasPath("user", "type"))


class _PullRequest(Record):
    head: str = Field(validation_alias=AliasPath("head", "sha"))
    head_repository: str = Field("", validation_alias=AliasPath("head", "repo", "full_name"))


class _User(Record):
    login: str = Field(validation_alias=AliasChoices("login", AliasPath("data", "viewer", "login")))


class _Api:
    """GitHub's REST API. It raises a CallFault, and never retries: a write is planned afresh."""

    def __init__(self, event: Event) -> None:
        """The repository comes from the environment alone: a saved result may not choose it."""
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
        self._url = (
            os.environ.get("GITHUB_API_URL", "").strip().rstrip("/") or "https://api.github.com"
        )
        if not _origin(self._url):
            raise UsageError(
                "GITHUB_API_URL is not an address. For Enterprise Server, set it to "
                "https://HOST/api/v3."
            )
        self.repository = f"{self._url}/repos/{repository}"
        self._advice = _ADVICE_IN_A_FORK if event.from_fork else _ADVICE
        headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/vnd.github+json",
            "User-Agent": "evalgate",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        try:
            # GitHub itself gives up on a request after ten seconds.
            self.http = httpx.Client(headers=headers, timeout=20, verify=trusted_certificates())
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            raise UsageError(
                f"The proxy or certificate variables cannot be used ({error}). Fix or unset them."
            ) from None

    def pull_request(self, number: int) -> _PullRequest:
        return _read(_PullRequest, self.send("GET", f"{self.repository}/pulls/{number}"))

    def own_comments(self, number: int, start: str) -> Iterator[_Comment]:
        """Those with this start, oldest first. A page is fetched only when the caller reads on."""
        url = f"{self.repository}/issues/{number}/comments?per_page=100"
        for _ in range(_MAX_PAGES):
            response = self.send("GET", url)
            for comment in _read(list[_Comment], response):
                # Anyone can paste a marker.
                if (comment.body or "").startswith(start) and self._wrote(comment):
                    yield comment
            if "next" not in response.links:
                return
            url = response.links["next"]["url"]
        raise _Refused(f"the list of comments had not ended after {_MAX_PAGES} pages.")

    def _wrote(self, comment: _Comment) -> bool:
        if self._person:
            return comment.login == self._person
        # Any app's token takes over the job's own comment, which spares most runs a request.
        is_bot = comment.user_type == "Bot"
        return comment.login == _ACTIONS_BOT or (is_bot and comment.login == self._app)

    @cached_property
    def _person(self) -> str | None:
        """None for an app's token, GITHUB_TOKEN included: `/user` refuses those."""
        with suppress(_Refused):
            return _read(_User, self.send("GET", f"{self._url}/user")).login
        return None

    @cached_property
    def _app(self) -> str | None:
        """Only GraphQL tells an app's token whose it is."""
        url = f"{self._url.removesuffix('/v3')}/graphql"
        with suppress(_Refused):
            viewer = _read(_User, self.send("POST", url, query="{ viewer { login } }"))
            return viewer.login.removesuffix("[bot]") + "[bot]"
        return None

    def send(self, method: str, url: str, **fields: str) -> httpx.Response:
        # httpx would follow a renamed repository's redirect by turning a POST into a GET.
        for _ in range(_MAX_REDIRECTS + 1):
            if _origin(url) != _origin(self._url):
                raise _Refused("the reply points to another host, which gets no token.")
            try:
                response = self.http.request(method, url, json=fields or None)
            except httpx.RequestError as error:
                cause = str(error) or type(error).__name__
                raise TransientFault(f"{self._url} did not answer ({cause}).") from None
            if response.is_success:
                return response
            if response.next_request is None:
                raise self._fault(response)
            url = str(response.next_request.url)
        raise _Refused("the API kept redirecting. Check GITHUB_API_URL.")

    def _fault(self, response: httpx.Response) -> CallFault:
        status, headers, said = response.status_code, response.headers, response.reason_phrase
        with suppress(ValueError, KeyError, TypeError):
            said = str(response.json()["message"])
        message = f"GitHub answered {status} ({excerpt(' '.join(said.split()), 200)})."
        stated, reset = headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
        if stated.isdecimal() and (status in (403, 429) or status >= 500):
            return TransientFault(message, retry_after=float(stated))
        if status in (403, 429):
            if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
                return TransientFault(message, retry_after=max(float(reset) - time.time(), 0) + 1)
            if status == 429 or "rate limit" in said.lower():
                return TransientFault(message, retry_after=_UNSTATED_WAIT)
        if status == 404 and response.request.method == "PATCH":
            return TransientFault(f"the comment has been deleted: {message}")
        advice = self._advice.get(status, "")
        return TransientFault(message) if status >= 500 else _Refused(f"{message} {advice}")


def _origin(url: str) -> tuple[str, str, int | None] | None:
    """The scheme, host and port, or None for text that is no web address."""
    with suppress(httpx.InvalidURL):
        parts = httpx.URL(url)
        if parts.scheme in ("http", "https") and parts.host:
            return parts.scheme, parts.host, parts.port
    return None


def _read(kind: type[T], response: httpx.Response) -> T:
    try:
        return TypeAdapter(kind).validate_python(response.json())
    except ValueError:
        raise _Refused(_NOT_GITHUB) from None


class PullRequestComment:
    """The comment for one key, as the run that measured `head` would have it."""

    def __init__(self, event: Event, key: str, head: str, text: str) -> None:
        self._api, self._event, self._head = _Api(event), event, head
        # The key may come from a fork, so it is not written as it came.
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:16]
        self._start = f"<!-- evalgate key={digest} "
        marker = f"{self._start}head={head} run={event.run[0]}.{event.run[1]} -->"
        self._body = f"{marker}\n{redact(text)}"

    def post(self, claimed: Origin | None, given: int | None, *, create: bool) -> bool:
        """Returns False if the comment shows a newer run, and raises a CallFault if GitHub refuses.

        It keeps trying through outages and rate limits, but never holds a job up for long.
        """
        waited = 0.0
        with self._api.http:
            for attempt in range(_ATTEMPTS - 1):
                try:
                    return self._put(self._number(claimed, given), create)
                except TransientFault as fault:
                    wait = 0.5 * 2**attempt if fault.retry_after is None else fault.retry_after
                    waited += wait
                    if waited > _LONGEST_WAIT_IN_ALL:
                        why = f"{fault} It asks for {wait:.0f} s more; run again later."
                        raise _Refused(why) from None
                    sleep(wait)
            return self._put(self._number(claimed, given), create)

    def _put(self, number: int, create: bool) -> bool:
        """It looks before it writes, so a POST whose reply was lost is not made twice."""
        issues, found = f"{self._api.repository}/issues", self._find(number)
        if found is None:
            if not create:
                return True
            posted = self._api.send("POST", f"{issues}/{number}/comments", body=self._body)
            created, found = _read(_Comment, posted), self._find(number)
            if found is None or found[0] >= created.id:
                return True
            # Another run posted at the same moment. The earlier comment is the one that stays.
            self._api.send("DELETE", f"{issues}/comments/{created.id}")
        comment_id, marker = found
        if self._is_newer(marker[2], (int(marker[3]), int(marker[4])), number):
            return False
        if marker.string != self._body:
            self._api.send("PATCH", f"{issues}/comments/{comment_id}", body=self._body)
        return True

    def _find(self, number: int) -> tuple[int, re.Match[str]] | None:
        for comment in self._api.own_comments(number, self._start):
            if marker := _MARKER.match(comment.body or ""):
                return comment.id, marker
        return None

    def _is_newer(self, head: str, run: tuple[int, int], number: int) -> bool:
        """The pull request's present head wins. Failing that, the run that started later."""
        if head != self._head:
            with suppress(_Refused):
                if (present := self._api.pull_request(number).head) in (head, self._head):
                    return present == head
        return self._event.run[0] > 0 and run > self._event.run

    def _number(self, claimed: Origin | None, given: int | None) -> int:
        """The caller's number, else the event's, else the one in the result, once GitHub agrees."""
        event = self._event
        if event.trigger:
            return self._vouched_for(event.trigger, claimed, given)
        if given:
            return given
        if event.origin:
            return event.origin.pull_request
        if claimed:
            number = claimed.pull_request
            if self._api.pull_request(number).head != claimed.head:
                raise _Refused(
                    f"the result is not for the newest commit of pull request {number}. "
                    "Pass --pr to post it anyway."
                )
            return number
        if event.name:
            raise _Refused(f"this `{event.name}` event has no pull request.")
        raise UsageError("No pull request is known here. Name it: `evalgate comment FILE --pr N`.")

    def _vouched_for(self, trigger: Trigger, claimed: Origin | None, given: int | None) -> int:
        """A fork wrote the result, and could name anyone's pull request in it."""
        if not (number := given or (claimed and claimed.pull_request)):
            raise _Refused("the result was not made for a pull request.")
        if claimed and claimed.head != trigger.head:
            raise UsageError(
                "The result is for another commit than the run that started this job. "
                "Post only that run's own artifact."
            )
        pull_request = self._api.pull_request(number)
        if not trigger.head_repository or pull_request.head_repository != trigger.head_repository:
            raise UsageError(
                f"Pull request {number} comes from another repository than the run that started "
                "this job. Post only that run's own artifact."
            )
        if pull_request.head != trigger.head:
            raise _Refused(f"pull request {number} is now at another commit than the one measured.")
        return number
