"""Every question that evalgate asks of git. None touches the user's tree, index or stash.

They go through GitPython's `Git`, which runs git's own commands and keeps no state between them.
Its `Repo` and object model are left alone: they fail in SHA-256 and reftable repositories, and are
not safe in threads.
"""

import base64
import contextlib
import os
import posixpath
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evalgate import redaction
from evalgate.errors import InconclusiveError, UsageError

# Stands for HEAD until the repository has a commit.
NO_COMMIT = "0" * 40
# The modes of entries.
LINK, SUBMODULE, _FOLDER = "120000", "160000", "040000"
# `ls-tree` prints an entry's type before its hash, and `ls-files` prints its stage after it.
_ENTRY = re.compile(r"(\d+) (?:blob |tree |commit )?(\w+)[ \d]*\t([^\0]+)\0")
# For each kind of line of `status`, how many fields come before its path or value.
_STATUS_FIELDS = {"#": 2, "1": 8, "u": 10, "?": 1, "!": 1}
_MOST_LINKS = 40

# `git rev-parse --local-env-vars`, less the ones that carry configuration. A hook inherits these,
# and they would turn any git command, ours or the user's code's, on the real repository.
_REPOSITORY_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
)
_NETWORK_SECONDS = 600
_QUIET_FETCH = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
# For the commits that evalgate makes itself, where the user may have set no name.
OWN_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "evalgate"), ("EMAIL", "evalgate@localhost"))
}


class GitError(InconclusiveError):
    """A git command failed; the message has git's own words."""


class Commit(NamedTuple):
    sha: str
    date: str
    subject: str


class TreeEntry(NamedTuple):
    mode: str
    sha: str
    path: str


class TreeStatus(NamedTuple):
    changed: list[str]
    untracked: list[str]
    # A folder that is ignored whole is given without its files.
    ignored: Sequence[str] = ()
    head: str = NO_COMMIT


def run_git(
    folder: Path,
    *args: str,
    stdin: bytes | Iterator[bytes] = b"",
    env: Mapping[str, str] = {},
    seconds: float | None = None,
) -> bytes:
    for name in _REPOSITORY_VARIABLES:
        os.environ.pop(name, None)
    if not shutil.which("git"):
        raise UsageError("git was not found. Install it and put it on PATH.")
    # Importing it is slow.
    import git

    with tempfile.TemporaryFile() if stdin else contextlib.nullcontext() as given:
        if given:
            given.writelines([stdin] if isinstance(stdin, bytes) else stdin)
            given.seek(0)
        # Given the folder itself, GitPython would run elsewhere if it could not enter it.
        status, output, said = git.Git().execute(
            ["git", "-C", str(folder), *args],
            istream=given,
            env={**_settings(), **env},
            kill_after_timeout=seconds,
            with_extended_output=True,
            with_exceptions=False,
            stdout_as_string=False,
            strip_newline_in_stdout=False,
        )
    if status:
        raise GitError(f"`git {args[0]}` failed: {redaction.excerpt(said.strip(), 600)}")
    assert isinstance(output, bytes)
    return output


class Repository:
    def __init__(self, folder: Path) -> None:
        # git repeats a flag that it does not know. That parts paths which may hold line breaks.
        questions = ("--show-toplevel", "--next", "--git-common-dir", "--next", "--git-dir")
        try:
            answers = os.fsdecode(run_git(folder, "rev-parse", *questions)).removesuffix("\n")
        except GitError as error:
            if "not a git repository" not in str(error):
                raise UsageError(str(error)) from None
            raise UsageError(
                f"{folder} is not in a git repository, and results are stored by commit. "
                "Run `git init` there."
            ) from None
        self.root, common, own = ((folder / path).resolve() for path in answers.split("\n--next\n"))
        # Shared by linked worktrees, and never part of a working tree.
        self.storage = common / "evalgate"
        # git writes to this file whenever HEAD is moved, or a stash is made.
        self.head_log = own / "logs/HEAD"

    def git(self, *args: str, **how: Any) -> str:
        return os.fsdecode(run_git(self.root, *args, **how)).removesuffix("\n")

    def ask(self, *args: str, **how: Any) -> str | None:
        """Run a command that answers "no" by failing, and return None if it does."""
        try:
            return self.git(*args, **how)
        except GitError:
            return None

    def _names(self, *args: str) -> list[str]:
        return self.git(*args).split("\0")[:-1]

    def _entries(self, *args: str) -> list[TreeEntry]:
        return [TreeEntry(*parts) for parts in _ENTRY.findall(self.git(*args))]

    def resolve(self, revision: str) -> str | None:
        # A partial clone would otherwise fetch a missing commit, with all of its history.
        question = ("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return self.ask(*question, env={"GIT_NO_LAZY_FETCH": "1"})

    def require(self, revision: str) -> str:
        if commit := self.resolve(revision):
            return commit
        if revision == "HEAD":
            raise UsageError("This branch has no commit yet. Commit your files first.")
        raise UsageError(f"`{revision}` is not a commit here. Check the name, or fetch it.")

    def branch(self) -> str | None:
        return self.ask("branch", "--show-current") or None

    def parents(self, commit: str) -> list[str]:
        """Read from the commit itself, since a shallow clone hides them from `rev-parse`."""
        header = self.git("cat-file", "commit", commit).partition("\n\n")[0]
        return [line[7:] for line in header.splitlines() if line.startswith("parent ")]

    def merge_base(self, commit: str, *others: str) -> str | None:
        return self.ask("merge-base", commit, *others)

    def first_parents(self, span: str, limit: int = -1) -> list[Commit]:
        """List the commits on the first-parent line, the newest first."""
        shown = "--format=%H%x1f%cI%x1f%s"
        log = self._names(
            "log", "-z", "--no-show-signature", "--first-parent", f"-n{limit}", shown, span, "--"
        )
        return [Commit(*line.split("\x1f", 2)) for line in log]

    def is_shallow(self) -> bool:
        return self.git("rev-parse", "--is-shallow-repository") == "true"

    def main_remote(self) -> str | None:
        remotes = self.git("remote").split()
        return "origin" if "origin" in remotes else next(iter(remotes), None)

    def status(self, *, untracked: bool = True) -> TreeStatus:
        others = ("--untracked-files=all", "--ignored=matching") if untracked else ("-uno",)
        how = ("--porcelain=v2", "-z", "--no-renames", "--branch", "--no-ahead-behind")
        found = defaultdict(list)
        for line in self._names("status", *how, *others):
            found[line[0]].append(line.split(" ", _STATUS_FIELDS[line[0]])[-1])
        head = found["#"][0].replace("(initial)", NO_COMMIT)
        return TreeStatus(found["1"] + found["u"], found["?"], found["!"], head)

    def changed_between(self, first: str, second: str) -> list[str]:
        every = ("--no-renames", "--ignore-submodules=none")
        return self._names("diff-tree", "-r", "-z", "--name-only", *every, first, second)

    def entries(self, tree: str) -> list[TreeEntry]:
        return self._entries("ls-tree", "-r", "-z", tree)

    def tracked(self) -> list[TreeEntry]:
        """List the files in the index, with those of submodules."""
        return self._entries("ls-files", "-z", "--stage", "--recurse-submodules")

    def tracks(self, path: str) -> bool:
        """Whether the index has this file, or any file in this folder."""
        return bool(self._names("--literal-pathspecs", "ls-files", "-z", "--", path))

    def ignored(self) -> Sequence[str]:
        return self.status().ignored

    def read(self, commit: str, path: str, links: int = _MOST_LINKS) -> bytes | None:
        """Read a commit's file, through links and submodules. None if there is no such file."""
        steps = [*accumulate(path.split("/"), posixpath.join)]
        listed = self._entries("--literal-pathspecs", "ls-tree", "-z", commit, "--", *steps)
        entry = next((e for e in listed if e.path in steps and e.mode != _FOLDER), None)
        if entry is None or not links:
            return None
        rest = path.removeprefix(entry.path)
        if entry.mode == SUBMODULE:
            submodule = self.submodule(entry) if rest else None
            return submodule.read(entry.sha, rest[1:]) if submodule else None
        content = run_git(self.root, "cat-file", "blob", entry.sha)
        if entry.mode != LINK:
            return None if rest else content
        beside = self.root / posixpath.dirname(entry.path)
        linked = os.path.relpath(beside / f"{os.fsdecode(content)}{rest}", self.root)
        return None if linked.split("/")[0] == ".." else self.read(commit, linked, links - 1)

    def submodule(self, entry: TreeEntry) -> "Repository | None":
        """The user's clone of it, if there is one. The entry's commit is fetched if need be."""
        if not (self.root / entry.path / ".git").exists():
            return None
        clone = Repository(self.root / entry.path)
        if not clone.resolve(entry.sha) and (remote := clone.main_remote()):
            depth = "--depth=1" if clone.is_shallow() else None
            for source in dict.fromkeys([remote, clone._address_for_token(remote)]):
                with contextlib.suppress(GitError):
                    clone.fetch(source, entry.sha, depth=depth)
                    break
        return clone

    def _address_for_token(self, remote: str) -> str:
        """actions/checkout clones a submodule's SSH address over HTTPS, and so must we."""
        server = os.environ.get("GITHUB_SERVER_URL", "")
        address = self.git("remote", "get-url", remote)
        over_ssh = f"git@{urlsplit(server).hostname}:"
        return address.replace(over_ssh, f"{server}/") if address.startswith(over_ssh) else remote

    def blobs(self, shas: Sequence[str]) -> list[bytes]:
        output = run_git(self.root, "cat-file", "--batch", stdin="\n".join(shas).encode())
        contents, position = [], 0
        for _ in shas:
            start = output.index(b"\n", position) + 1
            position = start + int(output[position:start].split()[2]) + 1
            contents.append(output[start : position - 1])
        return contents

    def export(self, commit: str, folder: Path, index: Path) -> None:
        """Write out a commit's files through an index of our own, so no worktree is registered."""
        from evalgate.environments.processes import LoggedProcess

        self._fetch_missing_files(commit)
        # A filter such as git-lfs may fetch. It must not outlive us, nor wait for a password.
        env = {**os.environ, "GIT_INDEX_FILE": str(index), **_settings()}
        git = ("git", "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
        for step in (["read-tree", commit], ["checkout-index", "--all", f"--prefix={folder}/"]):
            with LoggedProcess([*git, *step], self.root, env) as process:
                if process.exit_code(wait=_NETWORK_SECONDS) != 0:
                    raise GitError(f"git cannot check out {commit[:7]}. {process.end_of_log()}")

    def _fetch_missing_files(self, commit: str) -> None:
        """A partial clone would otherwise make a request of its remote for each file."""
        promisors = self.ask("config", "--name-only", "--get-regexp", r"^remote\..*\.promisor$")
        if not promisors:
            return
        remote = promisors.splitlines()[0].removeprefix("remote.").removesuffix(".promisor")
        objects = self.git("rev-list", "--objects", "--missing=print", f"{commit}^{{tree}}")
        if missing := [line[1:] for line in objects.splitlines() if line.startswith("?")]:
            # With no negotiation, as the remote takes the clone to have its commits' files.
            fetch = ("-c", "fetch.negotiationAlgorithm=noop", "fetch", *_QUIET_FETCH, "--stdin")
            # If this fails the checkout asks again, and its error says more.
            self.ask(*fetch, remote, stdin="\n".join(missing).encode(), seconds=_NETWORK_SECONDS)

    def remote(self, *args: str) -> str:
        """Run a command that reaches a remote, and so needs a time limit."""
        return self.git(*args, seconds=_NETWORK_SECONDS)

    def fetch(self, remote: str, *refspecs: str, depth: str | None = None) -> None:
        self.remote("fetch", *_QUIET_FETCH, *([depth] if depth else []), "--", remote, *refspecs)


def _settings() -> dict[str, str]:
    """In a partial clone any command may fetch, so each gets the token and none may prompt.

    The Action's token goes to GitHub alone, and in no file or command line.
    """
    settings = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
    token, server = os.environ.get("EVALGATE_GIT_TOKEN"), os.environ.get("GITHUB_SERVER_URL")
    if not token or not server:
        return settings
    credential = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    redaction.hide(credential)
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    settings["GIT_CONFIG_COUNT"] = str(first + 2)
    # The empty value drops a header that the checkout step left, as GitHub refuses two.
    for position, value in enumerate(["", f"AUTHORIZATION: basic {credential}"], first):
        settings[f"GIT_CONFIG_KEY_{position}"] = f"http.{server}/.extraheader"
        settings[f"GIT_CONFIG_VALUE_{position}"] = value
    return settings
