"""The part of GitHub's REST API that a pull-request comment needs."""

import os
import re
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeVar

import httpx
from pydantic import AliasPath, Field, ValidationError

from evalgate.errors import CallFault, TransientFault, UsageError
from evalgate.records.record import Record
from evalgate.redaction import excerpt, hide
from evalgate.system.transport import trusted_certificates

_ACTIONS_BOT = "github-actions[bot]"
_MAX_PAGES = 100
_MAX_REDIRECTS = 3
# GitHub asks for at least this long after a rate limit that names no time.
_UNSTATED_WAIT = 60.0

R = TypeVar("R", bound=Record)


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
