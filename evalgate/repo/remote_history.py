"""Commits and merge bases that a CI clone may have left out, fetched when they are needed."""

import contextlib
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product

from evalgate.environments.git import GitError, Repository
from evalgate.errors import UsageError

_USUAL_DEFAULTS = ("main", "master", "trunk", "develop")
_DEEPEN = (
    "This clone is shallow, and fetching more failed. Run `git fetch --unshallow` (in Actions, "
    "give the checkout step `fetch-depth: 0`; in GitLab, set `GIT_DEPTH: 0`), or name the base "
    "with `--base`."
)


class RemoteHistory:
    def __init__(
        self, repository: Repository, head: str, remote: str | None, *, offline: bool = False
    ) -> None:
        """With `offline`, every answer comes from what the clone already has."""
        self.repository, self.head, self.remote = repository, head, remote
        self._asked = None if offline else remote
        # They change only with a fetch.
        self._refs = cache(self._read_refs)

    def tracking(self, branch: str) -> str:
        return f"refs/remotes/{self.remote}/{branch}"

    def tips(self, branches: Sequence[str], *, local: bool = False) -> list[str]:
        """Gives the commits of the remote's branches and then, with `local`, of the user's own."""
        names = [*map(self.tracking, branches), *(f"refs/heads/{b}" for b in branches if local)]
        return [self._refs()[name] for name in names if name in self._refs()]

    def default_branch(self) -> str | None:
        """The remote is asked when the clone does not say."""
        pointed_at = self._refs().get(self.tracking("HEAD"), "")
        if pointed_at.startswith("refs/"):
            return pointed_at.removeprefix(self.tracking(""))
        for place, name in product((self.tracking(""), "refs/heads/"), _USUAL_DEFAULTS):
            if place + name in self._refs():
                return name
        if not self._asked:
            return None
        try:
            answer = self.repository.remote("ls-remote", "--symref", "--", self._asked, "HEAD")
        except GitError as error:
            raise UsageError(
                f"This clone lacks the default branch, and `{self.remote}` could not be asked for "
                f"it. Fetch that branch, or name the base with `--base`. {error}"
            ) from None
        words = answer.split()
        return words[1].removeprefix("refs/heads/") if words[:1] == ["ref:"] else None

    def branches(self) -> set[str]:
        """Lists the branches, with those that a shallow or single-branch clone has not heard of."""
        refs = [*self._refs()]
        if self._asked and not self._is_whole():
            with contextlib.suppress(GitError):
                listing = self.repository.remote("ls-remote", "--heads", "--", self._asked)
                refs += listing.replace("\t", "\n").split("\n")
        places = ("refs/heads/", self.tracking(""))
        names = {ref.removeprefix(at) for ref in refs for at in places if ref.startswith(at)}
        return names - {"HEAD"}

    def _is_whole(self) -> bool:
        """Whether the clone fetches every branch, with all its history."""
        every = any("*" in refspec for refspec in self._configured())
        return every and not self.repository.is_shallow()

    def merge_base(self, branches: Sequence[str], *, local: bool = False) -> str | None:
        """Finds the nearest one. With `local`, the user's own copies of the branches count too."""

        def found() -> str | None:
            tips = self.tips(branches, local=local)
            return self.repository.merge_base(self.head, *tips) if tips else None

        shared = found()
        # One branch's merge base is no answer while another's may be nearer.
        if not self._asked or (shared and (len(branches) == 1 or self._is_whole())):
            return shared
        refspecs = [f"+refs/heads/{branch}:{self.tracking(branch)}" for branch in branches]
        if self.repository.is_shallow():
            return self._deepened(found, refspecs, branches[0])
        if [self.repository.branch()] != branches:
            self._try_fetch(refspecs)
        return found()

    def merge_base_with(self, revision: str) -> str | None:
        tip = self.require(revision)
        found = partial(self.repository.merge_base, self.head, tip)
        shared = found()
        return (
            self._deepened(found, [tip], revision) if not shared and self._can_deepen() else shared
        )

    def require(self, revision: str) -> str:
        if commit := self.obtain(revision):
            return commit
        if self.repository.is_shallow():
            raise UsageError(f"The base `{revision}` is not here. {_DEEPEN}")
        return self.repository.require(revision)

    def obtain(self, revision: str) -> str | None:
        """Resolves a revision, after fetching it if the clone lacks it."""
        repository = self.repository
        if (commit := repository.resolve(revision)) or not self._asked:
            return commit
        shallow = repository.is_shallow()
        branch = revision.removeprefix(f"{self.remote}/")
        is_sha = len(revision) in (40, 64) and revision.isalnum()
        refspec = revision if is_sha else f"+{branch}:{self.tracking(branch)}"
        attempts = [(refspec, "--depth=1" if shallow else None)]
        if shallow:
            attempts.append((self.head, "--deepen=100"))
        for refspec, depth in attempts:
            self._try_fetch([refspec], depth)
            if commit := repository.resolve(revision) or repository.resolve(self.tracking(branch)):
                return commit
        return None

    def deepen(self, depth: int) -> None:
        """Fetches what a shallow clone lacks of the commits before `head`, if it can."""
        if self._can_deepen() and len(self.repository.first_parents(self.head, depth)) < depth:
            self._try_fetch([self.head], f"--depth={depth}")

    def _can_deepen(self) -> bool:
        return bool(self._asked) and self.repository.is_shallow()

    def _deepened(
        self, found: Callable[[], str | None], refspecs: list[str], name: str
    ) -> str | None:
        for depth in ("--depth=100", "--unshallow"):
            # A commit made here is unknown to the remote, which then refuses the whole request.
            failure = self._try_fetch([*refspecs, self.head], depth)
            failure = failure and self._try_fetch([*refspecs, *self._configured()], depth)
            if (shared := found()) or not (failure or self.repository.is_shallow()):
                break
            if failure:
                raise UsageError(f"The merge base with `{name}` is missing. {_DEEPEN} {failure}")
        return shared

    def _read_refs(self) -> dict[str, str]:
        """Gives each branch, here and on the remote, with the ref or commit that it points at."""
        shown = "--format=%(refname) %(symref) %(objectname)"
        listed = self.repository.git("for-each-ref", shown, "refs/heads/", self.tracking(""))
        # git forbids only ASCII's spaces in a name, and Python would split at Unicode's too.
        return dict(re.findall(r"(?m)^([^ ]+) +([^ \n]+)", listed))

    def _configured(self) -> list[str]:
        setting = f"remote.{self.remote}.fetch"
        return (self.repository.ask("config", "--get-all", setting) or "").split()

    def _try_fetch(self, refspecs: list[str], depth: str | None = None) -> GitError | None:
        assert self._asked
        self._refs.cache_clear()
        try:
            self.repository.fetch(self._asked, *refspecs, depth=depth)
        except GitError as error:
            return error
        return None
