"""The requests that a suite made when it last ran as it is now. They are kept with the answers.

Only running an application shows its requests, so `--dry-run` goes by these.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence

from pydantic import ValidationError

from evalgate.errors import EvalgateError
from evalgate.project.loaded_suite import LoadedSuite
from evalgate.project.tree_state import content_digest
from evalgate.records.record import Record
from evalgate.store.answers import Replays
from evalgate.traffic.calls import Call

# With fewer than this share of the cases making a request that they made before, requests vary.
_HARDLY_ANY = 0.1


class _CaseRequests(Record):
    fingerprint: str
    trials: int
    keys: tuple[str, ...]


class _Requests(Record):
    commit: str
    uncommitted: dict[str, str | None]
    cases: dict[str, _CaseRequests]


class LastRequests:
    def __init__(self, suite: LoadedSuite, replays: Replays) -> None:
        self._suite, self._replays = suite, replays
        judge = suite.settings.judge and suite.settings.judge.model_dump(exclude_defaults=True)
        system = [suite.tree.prefix, suite.name, suite.target_fingerprint, judge]
        self._key = hashlib.sha256(json.dumps(system, default=str).encode()).hexdigest()[:32]
        self._cases = self._read()

    def stored_trials(self, wanted: Mapping[str, int]) -> float:
        """How many of so many trials for each case would need no real call."""
        known = {case: each for case, each in self._cases.items() if case in wanted}
        made = Counter(key for each in known.values() for key in each.keys)
        stored = sum(min(count, self._replays.count(key)) for key, count in made.items())
        trials = sum(min(each.trials, wanted[case]) for case, each in known.items())
        return trials * stored / (made.total() or 1)

    def vary(self, calls: Mapping[str, Sequence[Call]]) -> bool:
        """Whether hardly any of the target's requests are those of last time."""
        again = [case for case in calls if case in self._cases]
        before = {key for case in again for key in self._cases[case].keys}
        now = {call.key for case in again for call in calls[case] if call.service == "target"}
        return bool(before and now) and len(before & now) < _HARDLY_ANY * min(len(again), len(now))

    def replace(self, calls: Mapping[str, Sequence[Call]], trials: Mapping[str, int]) -> None:
        suite = self._suite
        cases = {
            case: _CaseRequests(
                fingerprint=suite.fingerprints[case],
                trials=trials[case],
                keys=tuple(sorted(call.key for call in made)),
            )
            for case, made in calls.items()
        }
        requests = _Requests(
            commit=suite.tree.commit,
            uncommitted=suite.tree_state.uncommitted,
            cases=self._cases | cases,
        )
        self._replays.store.write_note(self._key, requests.model_dump_json().encode())

    def _read(self) -> dict[str, _CaseRequests]:
        try:
            last = _Requests.model_validate_json(self._replays.store.read_note(self._key))
            if self._suite.settings.target.runs_code and self._code_has_changed(last):
                return {}
        except (ValidationError, EvalgateError):
            return {}
        now = self._suite.fingerprints
        return {
            case: each for case, each in last.cases.items() if now.get(case) == each.fingerprint
        }

    def _code_has_changed(self, last: _Requests) -> bool:
        suite, tree = self._suite, self._suite.tree
        if not tree.repository.resolve(last.commit):
            return True
        changed = tree.changed_since(last.commit) - last.uncommitted.keys()
        changed |= {
            path
            for path, content in last.uncommitted.items()
            if content_digest(tree.root / path) != content
        }
        # Cases and settings have fingerprints of their own.
        own = suite.inputs.read_by_evalgate
        others = (path for path in changed - own if not suite.inputs.in_dataset(path))
        return any(map(suite.tree_state.is_read, others))
