"""Stored runs on a ref of their own, which a clone does not fetch.

The ref's tree has the run store's layout. Every run has a path of its own, so two pushes never
disagree: whoever loses the race fetches, and adds the same files on top.

A file `pruned-before`, in the store or in the ref, holds a time. Runs from before it were deleted
there on purpose, and are not brought back.
"""

import random
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalgate.config.suites import Sync
from evalgate.environments.git import OWN_IDENTITY, GitError, Repository
from evalgate.errors import InconclusiveError, UsageError
from evalgate.files import locked, replace_file, writing
from evalgate.records import run_files
from evalgate.records.runs import MeasuredCase

_ATTEMPTS = 20
_PRUNED = "pruned-before"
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


@dataclass
class Exchange:
    fetched: int = 0
    pushed: int = 0
    # Why each run on the remote that could not be used was passed over.
    refused: tuple[str, ...] = ()


def stop_fetching_before(storage: Path, first_id: str) -> None:
    replace_file(storage / _PRUNED, [max(first_id, _pruned_before(storage)).encode()])


def fetch_all_again(storage: Path) -> None:
    (storage / _PRUNED).unlink(missing_ok=True)


def _pruned_before(storage: Path) -> str:
    return (storage / _PRUNED).read_text() if (storage / _PRUNED).exists() else ""


class Sharing:
    def __init__(self, repository: Repository, settings: Sync) -> None:
        if settings.ref.startswith(("refs/heads/", "refs/tags/")):
            raise UsageError(
                f"`sync.ref` is {settings.ref}, which every clone would fetch. "
                "Use a ref of its own, such as refs/evalgate/runs."
            )
        self._repository = repository
        self._settings = settings
        self._tracking = f"refs/evalgate-remote/{settings.ref.removeprefix('refs/')}"

    def exchange(self, outgoing: list[run_files.StoredRun]) -> Exchange:
        done = Exchange()
        with locked(self._repository.storage / run_files.SYNCED):
            tip = self._fetch()
            for attempt in range(1, _ATTEMPTS + 1):
                there = self._runs_at(tip)
                self._unpack(there, done)
                first_id = self._pruned_at(tip)
                missing = [
                    run
                    for run in outgoing
                    if _folder_of(run) not in there and run.header.id >= first_id
                ]
                if not missing:
                    return done
                try:
                    self._push(self._commit(tip, self._listing(missing), "Add runs"))
                except GitError as error:
                    time.sleep(random.uniform(0, 0.1 * attempt))
                    before, tip = tip, self._fetch()
                    if tip == before and "lock" not in str(error).replace("block", ""):
                        raise
                else:
                    done.pushed = len(missing)
                    return done
        raise InconclusiveError("Other pushes kept coming first. Run `evalgate sync` again.")

    def prune(self, first_id: str, *, dry_run: bool) -> int:
        """Rewrites the ref without the earlier runs, and without the history that holds them."""
        git, ref = self._repository.git, self._settings.ref
        with locked(self._repository.storage / run_files.SYNCED):
            tip = self._fetch()
            old = {folder for folder in self._runs_at(tip) if Path(folder).name < first_id}
            if dry_run or not (tip and old):
                return len(old)
            marker = git("hash-object", "-w", "--stdin", stdin=first_id.encode())
            listing = f"100644 {marker}\t{_PRUNED}\0" + "".join(
                f"{entry.mode} {entry.sha}\t{entry.path}\0"
                for entry in self._repository.entries(tip)
                if entry.path != _PRUNED and entry.path.rpartition("/")[0] not in old
            )
            commit = self._commit(None, listing, "Prune runs")
            self._push(commit, f"--force-with-lease={ref}:{tip}")
            git("update-ref", self._tracking, commit)
        return len(old)

    def _pruned_at(self, tip: str | None) -> str:
        marker = self._repository.read(tip, _PRUNED) if tip else None
        return (marker or b"").decode(errors="replace")

    def _fetch(self) -> str | None:
        remote, ref = self._settings.remote, self._settings.ref
        try:
            self._repository.fetch(remote, f"+{ref}:{self._tracking}")
        except GitError as error:
            if "couldn't find remote ref" not in str(error):
                raise
            return None
        return self._repository.resolve(self._tracking)

    def _push(self, commit: str, *flags: str) -> None:
        # Without --no-verify this would fire our own pre-push hook.
        alone = ("--no-verify", "--quiet", "--no-follow-tags", "--recurse-submodules=no")
        self._repository.remote(
            "push", *alone, *flags, "--", self._settings.remote, f"{commit}:{self._settings.ref}"
        )

    def _runs_at(self, tip: str | None) -> dict[str, dict[str, str]]:
        """Each run's folder, with the blob of each of its files."""
        found: dict[str, dict[str, str]] = {}
        for entry in self._repository.entries(tip) if tip else ():
            folder, _, name = entry.path.rpartition("/")
            if _RUN_FOLDER.fullmatch(folder) and entry.mode == "100644":
                found.setdefault(folder, {})[name] = entry.sha
        return {
            key: files
            for key, files in found.items()
            if {run_files.HEADER, run_files.CASES} <= {*files}
        }

    def _unpack(self, there: dict[str, dict[str, str]], done: Exchange) -> None:
        storage = self._repository.storage
        done.refused, first_id = (), _pruned_before(storage)
        for folder, files in there.items():
            if Path(folder).name < first_id or any(
                (storage / at / folder / run_files.HEADER).exists()
                for at in (run_files.LOCAL, run_files.SYNCED)
            ):
                continue
            header, cases = self._repository.blobs(
                [files[run_files.HEADER], files[run_files.CASES]]
            )
            if problem := _problem_with(folder, header, cases):
                done.refused += (problem,)
                continue
            if run_files.EXAMPLES in files:
                examples = self._repository.blobs([files[run_files.EXAMPLES]])
                replace_file(storage / run_files.SYNCED / folder / run_files.EXAMPLES, examples)
            replace_file(storage / run_files.SYNCED / folder / run_files.CASES, [cases])
            replace_file(storage / run_files.SYNCED / folder / run_files.HEADER, [header])
            done.fetched += 1

    def _listing(self, missing: list[run_files.StoredRun]) -> str:
        """The runs' files, stored as blobs and listed for an index."""
        kept = None if self._settings.outputs else _COUNTS
        listing = ""
        for run in missing:
            cases = b"".join(run_files.case_lines(run.cases(), include=kept))
            files = {
                run_files.CASES: cases,
                run_files.HEADER: run.header.model_dump_json().encode(),
            }
            if self._settings.outputs:
                files[run_files.EXAMPLES] = _examples(run)
            for name, content in files.items():
                blob = self._repository.git("hash-object", "-w", "--stdin", stdin=content)
                listing += f"100644 {blob}\t{_folder_of(run)}/{name}\0"
        return listing

    def _commit(self, tip: str | None, listing: str, message: str) -> str:
        git = self._repository.git
        with tempfile.TemporaryDirectory() as scratch, writing(Path(scratch)):
            env = {"GIT_INDEX_FILE": f"{scratch}/index", **OWN_IDENTITY}
            git("read-tree", tip or "--empty", env=env)
            git("update-index", "-z", "--index-info", stdin=listing.encode(), env=env)
            tree = git("write-tree", env=env)
            parent = ("-p", tip) if tip else ()
            return git("commit-tree", "--no-gpg-sign", tree, *parent, "-m", message, env=env)


def _examples(run: run_files.StoredRun) -> bytes:
    """Each case's first passing and first failing reply, for a report elsewhere to compare."""
    lines: dict[tuple[str, str], bytes] = {}
    shown = {"output", "tool_calls", "context", "turns"}
    for trial in run.trials():
        key = (trial.case, trial.status)
        if trial.reply and trial.step == "screen" and key not in lines:
            kept: dict[str, Any] = {"case": True, "status": True, "reply": shown}
            line = trial.model_dump_json(include=kept, exclude_defaults=True).encode() + b"\n"
            lines[key] = line if len(line) <= _LONGEST_EXAMPLE else b""
    return b"".join(lines.values())


def _folder_of(run: run_files.StoredRun) -> str:
    return f"{run.header.commit}/{run.header.suite}/{run.header.id}"


def _problem_with(folder: str, header: bytes, cases: bytes) -> str | None:
    """A bad run on the remote must not get into the store, where it would trouble every reader."""
    try:
        parsed = run_files.parse_header(header, folder)
        for line in cases.split(b"\n")[:-1]:
            MeasuredCase.model_validate_json(line)
    except UsageError as error:
        return str(error)
    except ValueError:
        return f"{folder}: its cases are damaged."
    if folder != f"{parsed.commit}/{parsed.suite}/{parsed.id}":
        return f"{folder}: its header is that of another run."
    return None
