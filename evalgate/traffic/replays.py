"""Which stored answer a request gets: the n-th time that a run makes it, the n-th."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable

from evalgate.store.answers import Answer, AnswerStore, Entry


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

    def take(self, key: str) -> tuple[Entry, Answer] | None:
        while True:
            with self._lock:
                if not (left := self._left(key)):
                    return None
                entry = left.popleft()
            if answer := self.store.read(entry):
                return entry, answer

    def keep(self, key: str, answer: Answer) -> Entry | None:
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
