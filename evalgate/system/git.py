"""Every question that evalgate asks of git.

Only git's own commands are used, which read every kind of repository. Nothing here touches the
user's tree, index or stash.
"""

import base64
import os
import posixpath
import subprocess
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from evalgate import redaction
from evalgate.errors import InconclusiveError, UsageError

# Stands for HEAD until the repository has a commit.
NO_COMMIT = "0" * 40
# The modes of entries.
LINK, SUBMODULE, _FOLDER = "120000", "160000", "040000"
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


class Entry(NamedTuple):
    mode: str
    sha: str
    path: str


class TreeStatus(NamedTuple):
    changed: list[str]
    untracked: list[str]


def run_git(
    folder: Path,
    *args: str,
    stdin: bytes = b"",
    env: Mapping[str, str] = {},
    seconds: float | None = None,
) -> bytes:
    for name in _REPOSITORY_VARIABLES:
        os.environ.pop(name, None)
    # In English, since some of git's messages are told apart by their words.
    variables = {**os.environ, "LC_ALL": "C", "LANGUAGE": "C", "GIT_OPTIONAL_LOCKS": "0", **env}
    argv = ["git", "-C", str(folder), *args]
    try:
        done = subprocess.run(
            argv, input=stdin, env=variables, capture_output=True, timeout=seconds, check=False
        )
    except FileNotFoundError:
        raise UsageError("git was not found. Install it and put it on PATH.") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"`git {args[0]}` did not end within {seconds:g} seconds.") from None
    if done.returncode:
        said = redaction.excerpt(os.fsdecode(done.stderr).strip(), 600)
        raise GitError(f"`git {args[0]}` failed: {said}")
    return done.stdout


class Repository:
    def __init__(self, folder: Path) -> None:
        try:
            # One at a time, since a path may hold a line break.
            root, common = (
                os.fsdecode(run_git(folder, "rev-parse", question)).removesuffix("\n")
                for question in ("--show-toplevel", "--git-common-dir")
            )
        except GitError as error:
            if "not a git repository" not in str(error):
                raise UsageError(str(error)) from None
            raise UsageError(
                f"{folder} is not in a git repository, and results are stored by commit. "
                "Run `git init` there."
            ) from None
        self.root = Path(root).resolve()
        # Shared by linked worktrees, and never part of a working tree.
        self.storage = (folder / common).resolve() / "evalgate"

    def git(self, *args: str, **how: Any) -> str:
        return os.fsdecode(run_git(self.root, *args, **how)).removesuffix("\n")

    def ask(self, *args: str) -> str | None:
        """For commands that answer "no" by failing."""
        try:
            return self.git(*args)
        except GitError:
            return None

    def _names(self, *args: str) -> list[str]:
        return self.git(*args).split("\0")[:-1]

    def resolve(self, revision: str) -> str | None:
        return self.ask("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def require(self, revision: str) -> str:
        if commit := self.resolve(revision):
            return commit
        if revision == "HEAD":
            raise UsageError("This branch has no commit yet. Commit your files first.")
        raise UsageError(f"`{revision}` is not a commit here. Check the name, or fetch it.")

    def head(self) -> str:
        return self.resolve("HEAD") or NO_COMMIT

    def branch(self) -> str | None:
        return self.ask("branch", "--show-current") or None

    def parents(self, commit: str) -> list[str]:
        """Read from the commit itself, since a shallow clone hides them from `rev-parse`."""
        header = self.git("cat-file", "commit", commit).partition("\n\n")[0]
        return [line[7:] for line in header.splitlines() if line.startswith("parent ")]

    def merge_base(self, commit: str, *others: str) -> str | None:
        return self.ask("merge-base", commit, *others)

    def first_parents(self, span: str, limit: int = -1) -> list[Commit]:
        """Newest first."""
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
        others = f"--untracked-files={'all' if untracked else 'no'}"
        lines = self._names("status", "--porcelain", "-z", others, "--no-renames")
        return TreeStatus(
            [line[3:] for line in lines if not line.startswith("??")],
            [line[3:] for line in lines if line.startswith("??")],
        )

    def changed_between(self, first: str, second: str) -> list[str]:
        every = ("--no-renames", "--ignore-submodules=none")
        return self._names("diff-tree", "-r", "-z", "--name-only", *every, first, second)

    def entries(self, tree: str) -> list[Entry]:
        return _entries(self._names("ls-tree", "-r", "-z", tree))

    def tracked(self) -> list[Entry]:
        """The files in the index, with those of submodules."""
        listed = self._names("ls-files", "-z", "--stage", "--recurse-submodules")
        parts = (line.partition("\t") for line in listed)
        return [Entry(about.split()[0], about.split()[1], path) for about, _, path in parts]

    def tracked_here(self, folder: Path) -> list[str]:
        """The index's files under a folder, as named from there, without those of submodules."""
        return os.fsdecode(run_git(folder, "ls-files", "-z")).split("\0")[:-1]

    def tracks(self, path: str) -> bool:
        """The file, or any file in the folder."""
        return bool(self._names("--literal-pathspecs", "ls-files", "-z", "--", path))

    def ignored(self) -> list[str]:
        """A folder that is ignored whole is given without its files."""
        how = ("--ignored=matching", "--untracked-files=all", "--no-renames")
        lines = self._names("status", "--porcelain", "-z", *how)
        return [line[3:] for line in lines if line.startswith("!!")]

    def head_log(self) -> Path:
        """The file that git writes to whenever HEAD is moved, or a stash is made."""
        return self.root / self.git("rev-parse", "--git-path", "logs/HEAD")

    def read(self, commit: str, path: str, links: int = _MOST_LINKS) -> bytes | None:
        """As a checkout would, through links and submodules. None where there is no such file."""
        steps = [*accumulate(path.split("/"), posixpath.join)]
        listed = self._names("--literal-pathspecs", "ls-tree", "-z", commit, "--", *steps)
        entry = next((e for e in _entries(listed) if e.path in steps and e.mode != _FOLDER), None)
        if entry is None or not links:
            return None
        rest = path.removeprefix(entry.path)
        if entry.mode == SUBMODULE:
            cloned = rest and (self.root / entry.path / ".git").exists()
            return Repository(self.root / entry.path).read(entry.sha, rest[1:]) if cloned else None
        content = run_git(self.root, "cat-file", "blob", entry.sha)
        if entry.mode != LINK:
            return None if rest else content
        beside = self.root / posixpath.dirname(entry.path)
        linked = os.path.relpath(beside / f"{os.fsdecode(content)}{rest}", self.root)
        return None if linked.split("/")[0] == ".." else self.read(commit, linked, links - 1)

    def blobs(self, shas: Sequence[str]) -> list[bytes]:
        output = run_git(self.root, "cat-file", "--batch", stdin="\n".join(shas).encode())
        contents, position = [], 0
        for _ in shas:
            start = output.index(b"\n", position) + 1
            position = start + int(output[position:start].split()[2]) + 1
            contents.append(output[start : position - 1])
        return contents

    def export(self, commit: str, folder: Path, index: Path) -> None:
        """The commit's files, through an index of our own: no worktree is registered."""
        from evalgate.system.processes import LoggedProcess

        # A filter such as git-lfs may fetch. It must not outlive us, nor wait for a password.
        env = {**os.environ, "GIT_INDEX_FILE": str(index), **_remote_settings()}
        git = ("git", "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
        for step in (["read-tree", commit], ["checkout-index", "--all", f"--prefix={folder}/"]):
            with LoggedProcess([*git, *step], self.root, env) as process:
                if process.exit_code(wait=_NETWORK_SECONDS) != 0:
                    raise GitError(f"git cannot check out {commit[:7]}. {process.end_of_log()}")

    def remote(self, *args: str) -> str:
        """A command that reaches a remote. It never waits for a password."""
        return self.git(*args, env=_remote_settings(), seconds=_NETWORK_SECONDS)

    def fetch(self, remote: str, *refspecs: str, depth: str | None = None) -> None:
        quiet = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
        self.remote("fetch", *quiet, *([depth] if depth else []), "--", remote, *refspecs)


def _entries(lines: list[str]) -> list[Entry]:
    parts = (line.partition("\t") for line in lines)
    return [Entry(about.split()[0], about.split()[2], path) for about, _, path in parts]


def _remote_settings() -> dict[str, str]:
    return {"GIT_TERMINAL_PROMPT": "0", **_token_settings()}


def _token_settings() -> dict[str, str]:
    """The Action's token goes to GitHub alone, and in no file or command line."""
    token, server = os.environ.get("EVALGATE_GIT_TOKEN"), os.environ.get("GITHUB_SERVER_URL")
    if not token or not server:
        return {}
    credential = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    redaction.hide(credential)
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    settings = {"GIT_CONFIG_COUNT": str(first + 2)}
    # The empty value drops a header that the checkout step left, as GitHub refuses two.
    for position, value in enumerate(["", f"AUTHORIZATION: basic {credential}"], first):
        settings[f"GIT_CONFIG_KEY_{position}"] = f"http.{server}/.extraheader"
        settings[f"GIT_CONFIG_VALUE_{position}"] = value
    return settings
