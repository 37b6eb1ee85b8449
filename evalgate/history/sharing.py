"""Stored runs on a ref of their own, which a clone does not fetch.

The ref's tree has the run store's layout. Every run has a path of its own, so two pushes never
disagree: whoever loses the race fetches, and adds the same files on top.

A file `pruned-before`, in the store or in the ref, holds a time. Runs from before it were deleted
there on purpose, and are not brought back.
"""

import logging
import random
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from evalgate.environments.git import GitError
from evalgate.errors import InconclusiveError, UsageError
from evalgate.files import locked, replace_file
from evalgate.records.run_files import (
    CASES,
    EXAMPLES,
    HEADER,
    LOCAL,
    SYNCED,
    StoredRun,
    case_lines,
    parse_header,
)
from evalgate.records.runs import MeasuredCase
from evalgate.repo.tree import Tree

PRUNED = "pruned-before"
_ATTEMPTS = 20
_LONGEST_EXAMPLE = 64 * 1024
_RUN_FOLDER = re.compile(r"[0-9a-f]{40,64}/\w[\w.\-]*/\w[\w\-]*")
# Failure reasons and errors quote outputs, so they stay behind with them.
_COUNTS = {
    "id",
    "tags",
    "fingerprint",
    "grading",
    "candidate",
    "usage",
    "judge_usage",
    "latency",
    "calls_a_trial",
    "metrics",
}

_log = logging.getLogger(__name__)


def pruned_before(storage: Path) -> str:
    return (storage / PRUNED).read_text() if (storage / PRUNED).exists() else ""


class Sharing:
    def __init__(self, tree: Tree, remote: str | None = None) -> None:
        settings = tree.project.config.sync
        self._repository, self._storage = tree.repository, tree.repository.storage
        self._remote, self._ref = remote or settings.remote, settings.ref
        self._with_outputs = settings.outputs
        self._tracking = f"refs/evalgate-remote/{self._ref.removeprefix('refs/')}"
        # The runs that `exchange` has moved.
        self.fetched = self.pushed = 0
        is_address = "/" in self._remote or ":" in self._remote
        if not is_address and self._remote not in self._repository.git("remote").split():
            raise UsageError(
                f"There is no remote `{self._remote}`. Add it, or name another as `sync.remote`."
            )
        if self._ref.startswith(("refs/heads/", "refs/tags/")):
            raise UsageError(
                f"`sync.ref` is {self._ref}, which every clone would fetch. "
                "Use a ref of its own, such as refs/evalgate/runs."
            )

    def exchange(self, outgoing: Sequence[StoredRun]) -> None:
        with locked(self._storage / SYNCED):
            tip = self._fetch()
            for attempt in range(1, _ATTEMPTS + 1):
                there = self._runs_at(tip)
                self._unpack(there)
                marker = self._repository.read(tip, PRUNED) if tip else None
                new = (run for run in outgoing if run.header.folder not in there)
                missing = [run for run in new if run.header.id.encode() >= (marker or b"")]
                try:
                    if missing:
                        parent = [f"from {tip}\n".encode()] if tip else []
                        self._push("Add runs", chain(parent, self._additions(missing)))
                    self.pushed = len(missing)
                    return
                except GitError as error:
                    time.sleep(random.uniform(0, 0.1 * attempt))
                    before, tip = tip, self._fetch()
                    if tip == before and "lock" not in str(error).replace("block", ""):
                        raise
        raise InconclusiveError("Other pushes kept coming first. Run `evalgate sync` again.")

    def prune(self, first_id: str, *, dry_run: bool) -> int:
        """Rewrites the ref without the earlier runs, and without the history that holds them."""
        with locked(self._storage / SYNCED):
            tip = self._fetch()
            old = [folder for folder in self._runs_at(tip) if Path(folder).name < first_id]
            if old and not dry_run:
                whole = self._repository.git("rev-parse", f"{tip}^{{tree}}")
                edits = f'M 040000 {whole} ""\n' + "".join(f"D {folder}\n" for folder in old)
                commands = [edits.encode(), _file(PRUNED, first_id.encode())]
                self._push("Prune runs", commands, f"--force-with-lease={self._ref}:{tip}")
        return len(old)

    def _fetch(self) -> str | None:
        try:
            self._repository.fetch(self._remote, f"+{self._ref}:{self._tracking}")
        except GitError as error:
            if "couldn't find remote ref" not in str(error):
                raise
            return None
        return self._repository.resolve(self._tracking)

    def _push(self, message: str, commands: Iterable[bytes], *flags: str) -> None:
        """Pushes the commit that these commands of `git fast-import` describe."""
        start = f"commit {self._tracking}\ncommitter evalgate <evalgate@localhost> now\n"
        stream = chain([f"{start}data {len(message)}\n{message}\n".encode()], commands)
        self._repository.git("fast-import", "--quiet", "--force", "--date-format=now", stdin=stream)
        # Without --no-verify this would fire our own pre-push hook.
        alone = ("--no-verify", "--quiet", "--no-follow-tags", "--recurse-submodules=no")
        refspec = f"{self._tracking}:{self._ref}"
        self._repository.remote("push", *alone, *flags, "--", self._remote, refspec)

    def _runs_at(self, tip: str | None) -> dict[str, dict[str, str]]:
        """Gives each run's folder, with the blob of each of its files."""
        found: dict[str, dict[str, str]] = {}
        for entry in self._repository.entries(tip) if tip else ():
            folder, _, name = entry.path.rpartition("/")
            if _RUN_FOLDER.fullmatch(folder) and entry.mode == "100644":
                found.setdefault(folder, {})[name] = entry.sha
        return {folder: blobs for folder, blobs in found.items() if {HEADER, CASES} <= {*blobs}}

    def _unpack(self, there: dict[str, dict[str, str]]) -> None:
        first_id = pruned_before(self._storage)
        for folder, blobs in there.items():
            is_here = any((self._storage / at / folder / HEADER).exists() for at in (LOCAL, SYNCED))
            if is_here or Path(folder).name < first_id:
                continue
            # The header comes last, so that it never speaks of files that are not there.
            names = [name for name in (EXAMPLES, CASES, HEADER) if name in blobs]
            files = dict(zip(names, self._repository.blobs([blobs[n] for n in names]), strict=True))
            if problem := _problem_with(folder, files[HEADER], files[CASES]):
                _log.warning("A run on the remote was skipped. %s", problem)
                continue
            for name, content in files.items():
                replace_file(self._storage / SYNCED / folder / name, [content])
            self.fetched += 1

    def _additions(self, runs: Iterable[StoredRun]) -> Iterator[bytes]:
        for run in runs:
            folder, shared = run.header.folder, None if self._with_outputs else _COUNTS
            yield _file(f"{folder}/{HEADER}", run.header.model_dump_json().encode())
            yield _file(f"{folder}/{CASES}", b"".join(case_lines(run.cases(), include=shared)))
            if self._with_outputs:
                yield _file(f"{folder}/{EXAMPLES}", _examples(run))


def _file(path: str, content: bytes) -> bytes:
    """Gives the command that has `git fast-import` write a file."""
    return f"M 100644 inline {path}\ndata {len(content)}\n".encode() + content + b"\n"


def _examples(run: StoredRun) -> bytes:
    """Gives each case's first passing and failing replies, for a report elsewhere to compare."""
    lines: dict[tuple[str, str], bytes] = {}
    shown = {"output", "tool_calls", "context", "turns"}
    for trial in run.trials():
        key = (trial.case, trial.status)
        if trial.reply and trial.step == "screen" and key not in lines:
            kept: dict[str, Any] = {"case": True, "status": True, "reply": shown}
            line = trial.model_dump_json(include=kept, exclude_defaults=True).encode() + b"\n"
            lines[key] = line if len(line) <= _LONGEST_EXAMPLE else b""
    return b"".join(lines.values())


def _problem_with(folder: str, header: bytes, cases: bytes) -> str | None:
    """A bad run on the remote must not get into the store, where it would trouble every reader."""
    try:
        parsed = parse_header(header, folder)
        for line in cases.split(b"\n")[:-1]:
            MeasuredCase.model_validate_json(line)
    except UsageError as error:
        return str(error)
    except ValueError:
        return f"{folder}: its cases are damaged."
    if folder != parsed.folder:
        return f"{folder}: its header is that of another run."
    return None
