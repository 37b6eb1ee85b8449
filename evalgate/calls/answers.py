"""Models' answers, kept for `reuse`. The n-th time that a run makes a request, it gets the n-th.

There is a folder for each request, and a file for each answer. A file is written whole and never
changed, so checks need no lock, and two stores can be joined by copying one over the other. Nothing
here raises: what cannot be read or written is paid for again.
"""

import contextlib
import os
import random
import re
import secrets
import threading
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_MOST_BYTES = 256 * 2**20
# A small file takes a whole block of the disk, and so does its folder.
_BLOCK = 4096
_TIME_DIGITS = 19
_GZIP = 16 + zlib.MAX_WBITS
# The folder may be the user's choice, so only files with names like ours are ever deleted.
_KEY, _NAME = re.compile("[0-9a-f]{32}"), re.compile(f"[0-9]{{{_TIME_DIGITS}}}-")
# An empty file that hides the answers before it. Deleted ones would come back with a joined store.
_ANEW = "anew"
# So many requests' folders show well enough whether the store needs pruning.
_SAMPLED = 64


class StoredAnswer(NamedTuple):
    content_type: str
    body: bytes


class Entry(NamedTuple):
    key: str
    # It starts with the time, so names sort by age.
    name: str

    @property
    def stored_at(self) -> float:
        return int(self.name[:_TIME_DIGITS]) / 1e9

    @property
    def is_answer(self) -> bool:
        return self.name.endswith(".gz")


class AnswerStore:
    def __init__(self, storage: Path) -> None:
        """`storage` is evalgate's folder in the repository."""
        self.folder = Path(os.environ.get("EVALGATE_ANSWERS") or storage / "answers").absolute()
        # Why an answer could not be stored.
        self.failure: str | None = None

    def entries(self, key: str, until: float) -> list[Entry]:
        """A request's answers as they stood at that time, the oldest first."""
        found: list[Entry] = []
        for entry in self._files(key):
            if entry.stored_at < until and entry.name.endswith(_ANEW):
                found.clear()
            elif entry.stored_at < until and entry.is_answer:
                found.append(entry)
        return found

    def read(self, entry: Entry) -> StoredAnswer | None:
        """None if it is gone or damaged."""
        try:
            key, kind, body = zlib.decompress(self._bytes(entry), _GZIP).split(b"\n", 2)
            if key.decode() == entry.key:
                return StoredAnswer(kind.decode(), body)
        except OSError:
            return None
        except (ValueError, zlib.error):
            pass
        self.remove(entry)
        return None

    def add(self, key: str, answer: StoredAnswer) -> Entry | None:
        return self._add(key, answer, "gz")

    def write_note(self, key: str, content: bytes) -> None:
        """For what is not an answer, and is to travel and be pruned with them."""
        earlier = self._files(key)
        if self._add(key, StoredAnswer("", content), "note"):
            for entry in earlier:
                self.remove(entry)

    def read_note(self, key: str) -> bytes:
        """Empty if there is none."""
        notes = (
            self.read(entry) for entry in self._files(key)[::-1] if entry.name.endswith("note")
        )
        return next((note.body for note in notes if note), b"")

    def start_anew(self, key: str, since: float) -> None:
        if self.entries(key, since):
            self._write(Entry(key, _name(int(since * 1e9), _ANEW)), b"")

    def remove(self, entry: Entry) -> None:
        with contextlib.suppress(OSError):
            self._path(entry).unlink()

    def prune_if_due(self, before: float, most_bytes: int = _MOST_BYTES) -> None:
        """Prunes when a sample shows that it is worth a look at every file.

        It then leaves some room, so that the next runs need not do the same.
        """
        keys = self._keys()
        sampled = random.sample(keys, min(len(keys), _SAMPLED))
        entries = [entry for key in sampled for entry in self._files(key)]
        size = sum(map(self._size, entries)) + len(sampled) * _BLOCK
        expired = sum(entry.stored_at < before for entry in entries)
        if size * len(keys) > most_bytes * len(sampled):
            self.prune(before, most_bytes * 4 // 5)
        elif expired > (len(entries) / 10 if len(keys) > _SAMPLED else 0):
            self.prune(before, most_bytes)

    def prune(self, before: float, most_bytes: int = _MOST_BYTES, *, dry_run: bool = False) -> int:
        """Removes the answers stored before that time, and then the oldest until the rest fit."""
        size, keys, old = 0, set(), []
        entries = (entry for key in self._keys() for entry in self._files(key))
        for entry in sorted(entries, key=lambda entry: entry.name, reverse=True):
            keys.add(entry.key)
            size += self._size(entry)
            if entry.stored_at < before or size + len(keys) * _BLOCK > most_bytes:
                old.append(entry)
        for entry in () if dry_run else reversed(old):
            self.remove(entry)
            with contextlib.suppress(OSError):
                (self.folder / entry.key).rmdir()
        return sum(entry.is_answer for entry in old)

    def _add(self, key: str, answer: StoredAnswer, ending: str) -> Entry | None:
        content = f"{key}\n{answer.content_type}\n".encode() + answer.body
        entry = Entry(key, _name(time.time_ns(), f"{secrets.token_hex(4)}.{ending}"))
        return self._write(entry, zlib.compress(content, 3, _GZIP))

    def _write(self, entry: Entry, content: bytes) -> Entry | None:
        draft = entry._replace(name=f"{entry.name}.tmp")
        try:
            self._path(draft).parent.mkdir(parents=True, exist_ok=True)
            self._path(draft).write_bytes(content)
            self._path(draft).replace(self._path(entry))
        except OSError as error:
            self.failure = error.strerror
            self.remove(draft)
            return None
        return entry

    def _keys(self) -> list[str]:
        return [*filter(_KEY.fullmatch, _names_in(str(self.folder)))]

    def _files(self, key: str) -> list[Entry]:
        names = filter(_NAME.match, _names_in(f"{self.folder}/{key}"))
        return [Entry(key, name) for name in sorted(names)]

    def _size(self, entry: Entry) -> int:
        """The room that it takes on the disk."""
        try:
            return -(-self._path(entry).stat().st_size // _BLOCK) * _BLOCK
        except OSError:
            return 0

    def _bytes(self, entry: Entry) -> bytes:
        # Making a Path for each answer would cost as much as reading it.
        with open(f"{self.folder}/{entry.key}/{entry.name}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()

    def _path(self, entry: Entry) -> Path:
        return self.folder / entry.key / entry.name


def _name(nanoseconds: int, ending: str) -> str:
    return f"{nanoseconds:0{_TIME_DIGITS}}-{ending}"


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 - see `_bytes`
    except OSError:
        return []


class Replays:
    """One run's use of the store. No answer is given twice, so N trials stay independent."""

    def __init__(
        self,
        store: AnswerStore,
        seconds: float,
        *,
        fresh: bool = False,
        only_full_sets: bool = False,
    ) -> None:
        """Answers that are older than `seconds` are left alone."""
        self.store = store
        # No answer is to be reused, and a request's earlier answers make way for this run's.
        self.fresh = fresh
        # As in a quick check: a request is answered only if it has an answer for every trial.
        self.only_full_sets = only_full_sets
        # What is stored after this is the run's own, and has already been counted once.
        self.started = time.time()
        self.has_stored = False
        self._seconds = seconds
        self._unused: dict[str, deque[Entry]] = {}
        self._counts: dict[str, int] = {}
        self._replaced: set[str] = set()
        self._lock = threading.Lock()

    def count(self, key: str) -> int:
        """How many answers there were to reuse when the run started."""
        with self._lock:
            self._left(key)
            return self._counts[key]

    def take(self, key: str) -> tuple[Entry, StoredAnswer] | None:
        while True:
            with self._lock:
                if not (left := self._left(key)):
                    return None
                entry = left.popleft()
            if answer := self.store.read(entry):
                return entry, answer

    def keep(self, key: str, answer: StoredAnswer) -> Entry | None:
        if self.fresh and key not in self._replaced:
            self._replaced.add(key)
            self.store.start_anew(key, self.started)
        self.has_stored = True
        return self.store.add(key, answer)

    def _left(self, key: str) -> deque[Entry]:
        if key not in self._unused:
            stored = self.store.entries(key, self.started)
            young = [entry for entry in stored if self.started - entry.stored_at < self._seconds]
            self._unused[key], self._counts[key] = deque(young), len(young)
        return self._unused[key]


class GivenAgain(Replays):
    """Only these answers, for the base to be given what this change was given."""

    def __init__(self, store: AnswerStore, entries: Iterable[Entry]) -> None:
        super().__init__(store, 0)
        self._given: defaultdict[str, deque[Entry]] = defaultdict(deque)
        for entry in sorted(set(entries)):
            self._given[entry.key].append(entry)

    @property
    def used_up(self) -> bool:
        return not any(self._given.values())

    def _left(self, key: str) -> deque[Entry]:
        return self._given[key]
