"""Models' answers, kept for `reuse`. The n-th time that a run makes a request, it gets the n-th.

There is a folder for each request, and a file for each answer. A file is written whole and never
changed, so checks need no lock, and two stores can be joined by copying one over the other. Nothing
here raises: what cannot be read or written is paid for again.
"""

import os
import random
import re
import secrets
import threading
import time
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_MOST_BYTES = 256 * 2**20
# A small file takes a whole block of the disk, and so does its folder.
_BLOCK = 4096
_GZIP = 16 + zlib.MAX_WBITS
# The folder may be the user's choice, so only files with names like ours are ever deleted.
_KEY, _NAME = re.compile(r"[0-9a-f]{32}\Z"), re.compile("[0-9]{19}-")
# An empty file that hides the answers before it. Deleted ones would come back with a joined store.
_ANEW = "anew"
# So many requests' folders show well enough whether the store needs pruning.
_SAMPLED = 64


class StoredAnswer(NamedTuple):
    content_type: str
    body: bytes


class Entry(NamedTuple):
    key: str
    # It starts with the time in nanoseconds, so names sort by age.
    name: str

    @property
    def stored_at(self) -> float:
        return int(self.name.partition("-")[0]) / 1e9


class AnswerStore:
    def __init__(self, storage: Path) -> None:
        """`storage` is evalgate's folder in the repository."""
        self.folder = Path(os.environ.get("EVALGATE_ANSWERS") or storage / "answers").absolute()
        # Why an answer could not be stored.
        self.failure: str | None = None

    def entries(self, key: str, until: float) -> list[Entry]:
        """Return a request's answers as they stood at that time, the oldest first."""
        found: list[Entry] = []
        for entry in self._files([key]):
            if entry.stored_at < until and entry.name.endswith(_ANEW):
                found.clear()
            elif entry.stored_at < until and entry.name.endswith(".gz"):
                found.append(entry)
        return found

    def read(self, entry: Entry) -> StoredAnswer | None:
        """Return None if the file is gone, or is damaged and now removed."""
        try:
            # Making a Path for each answer would cost as much as reading it.
            with open(f"{self.folder}/{entry.key}/{entry.name}", "rb", 0) as file:  # noqa: PTH123
                stored = file.read()
        except OSError:
            return None
        with suppress(ValueError, zlib.error):
            key, kind, body = zlib.decompress(stored, _GZIP).split(b"\n", 2)
            if key.decode() == entry.key:
                return StoredAnswer(kind.decode(), body)
        self.remove(entry)
        return None

    def add(self, key: str, answer: StoredAnswer, ending: str = "gz") -> Entry | None:
        content = f"{key}\n{answer.content_type}\n".encode() + answer.body
        name = f"{secrets.token_hex(4)}.{ending}"
        return self._write(key, time.time_ns(), name, zlib.compress(content, 3, _GZIP))

    def write_note(self, key: str, content: bytes) -> None:
        """Store what is not an answer, and is to travel and be pruned with them."""
        earlier = self._files([key])
        if self.add(key, StoredAnswer("", content), "note"):
            self.remove(*earlier)

    def read_note(self, key: str) -> bytes:
        notes = [entry for entry in self._files([key]) if entry.name.endswith("note")]
        return next((note.body for note in map(self.read, reversed(notes)) if note), b"")

    def start_anew(self, key: str, since: float) -> None:
        if self.entries(key, since):
            self._write(key, int(since * 1e9), _ANEW, b"")

    def remove(self, *entries: Entry) -> None:
        for entry in entries:
            with suppress(OSError):
                self.folder.joinpath(*entry).unlink()

    def prune_if_due(self, before: float, most_bytes: int = _MOST_BYTES) -> None:
        """Prune when a sample shows that it is worth a look at every file.

        It then leaves some room, so that the next runs need not do the same.
        """
        keys = _names_in(str(self.folder), _KEY)
        sampled = random.sample(keys, min(len(keys), _SAMPLED))
        entries = self._files(sampled)
        size = sum(map(self._room_taken, entries)) + len(sampled) * _BLOCK
        expired = sum(entry.stored_at < before for entry in entries)
        if size * len(keys) > most_bytes * len(sampled):
            self.prune(before, most_bytes * 4 // 5)
        elif expired > (len(entries) / 10 if len(keys) > _SAMPLED else 0):
            self.prune(before, most_bytes)

    def prune(self, before: float, most_bytes: int = _MOST_BYTES, *, dry_run: bool = False) -> int:
        """Remove the answers stored before that time, and then the oldest until the rest fit."""
        size, keys, old = 0, set(), []
        entries = self._files(_names_in(str(self.folder), _KEY))
        for entry in sorted(entries, key=lambda entry: entry.name, reverse=True):
            keys.add(entry.key)
            size += self._room_taken(entry)
            if entry.stored_at < before or size + len(keys) * _BLOCK > most_bytes:
                old.append(entry)
        for entry in () if dry_run else reversed(old):
            self.remove(entry)
            with suppress(OSError):
                (self.folder / entry.key).rmdir()
        return sum(entry.name.endswith(".gz") for entry in old)

    def _write(self, key: str, nanoseconds: int, ending: str, content: bytes) -> Entry | None:
        entry = Entry(key, f"{nanoseconds:019}-{ending}")
        draft = self.folder / key / f"{entry.name}.tmp"
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            draft.replace(draft.with_name(entry.name))
        except OSError as error:
            self.failure = error.strerror
            self.remove(Entry(key, draft.name))
            return None
        return entry

    def _files(self, keys: list[str]) -> list[Entry]:
        return [
            Entry(key, name) for key in keys for name in _names_in(f"{self.folder}/{key}", _NAME)
        ]

    def _room_taken(self, entry: Entry) -> int:
        with suppress(OSError):
            return -(-self.folder.joinpath(*entry).stat().st_size // _BLOCK) * _BLOCK
        return 0


def _names_in(folder: str, pattern: re.Pattern[str]) -> list[str]:
    with suppress(OSError):
        return sorted(filter(pattern.match, os.listdir(folder)))  # noqa: PTH208 - as in `read`
    return []


class Replays:
    """One run's use of the store. No answer is given twice, so N trials stay independent."""

    def __init__(
        self, store: AnswerStore, seconds: float, fresh: bool = False, only_full_sets: bool = False
    ) -> None:
        """Answers that are older than `seconds` are left alone."""
        self.store, self._seconds = store, seconds
        # No answer is to be reused, and a request's earlier answers make way for this run's.
        self.fresh = fresh
        # As in a quick check: a request is answered only if it has an answer for every trial.
        self.only_full_sets = only_full_sets
        # What is stored after this is the run's own, and has already been counted once.
        self.started = time.time()
        self.has_stored = False
        self._found: dict[str, list[Entry]] = {}
        self._taken: Counter[str] = Counter()
        self._replaced: set[str] = set()
        self._lock = threading.Lock()

    def count(self, key: str) -> int:
        """Return how many answers there were to reuse when the run started."""
        if key not in self._found:
            stored = self.store.entries(key, self.started)
            young = [entry for entry in stored if self.started - entry.stored_at < self._seconds]
            self._found.setdefault(key, young)
        return len(self._found[key])

    def take(self, key: str) -> tuple[Entry, StoredAnswer] | None:
        while True:
            with self._lock:
                if self._taken[key] == self.count(key):
                    return None
                entry = self._found[key][self._taken[key]]
                self._taken[key] += 1
            if answer := self.store.read(entry):
                return entry, answer

    def keep(self, key: str, answer: StoredAnswer) -> Entry | None:
        if self.fresh and key not in self._replaced:
            self._replaced.add(key)
            self.store.start_anew(key, self.started)
        self.has_stored = True
        return self.store.add(key, answer)


class GivenAgain(Replays):
    """Only these answers, for the base to be given what this change was given."""

    def __init__(self, store: AnswerStore, entries: Iterable[Entry]) -> None:
        super().__init__(store, 0)
        for entry in sorted(set(entries)):
            self._found.setdefault(entry.key, []).append(entry)

    @property
    def used_up(self) -> bool:
        return all(self._taken[key] == len(entries) for key, entries in self._found.items())
