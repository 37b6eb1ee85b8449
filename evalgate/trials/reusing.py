"""Which of a run's trials may use stored answers, and what came of those that did.

Where a target's requests cannot be seen, a whole trial is stored as the answer, under a key made
of all that the case may depend on.
"""

import hashlib
import json
import os
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError

from evalgate.calls.answers import GivenAgain, Replays, StoredAnswer
from evalgate.calls.path import Call, NotSent, SuiteCalls
from evalgate.errors import EvalgateError
from evalgate.gate.sampler import Member, TrialRequest
from evalgate.records.cases import GRADING, Case
from evalgate.records.record import Record, digest
from evalgate.records.results import SuiteResult
from evalgate.records.runs import MeasuredCase, Reuse
from evalgate.records.trials import Reply, Trial, TurnReply, total_usage
from evalgate.redaction import names_a_secret
from evalgate.repo.loaded_suite import LoadedSuite, content_digest
from evalgate.repo.watch import idle_patterns
from evalgate.trials.retries import Drawn, OpenSide, as_reused

# With fewer than this share of the cases making a request that they made before, requests vary.
_HARDLY_ANY = 0.1
# A trial's status, and a hash of what it said.
_Outcome = tuple[str, int]

# Other configurations share the store, and may reuse for longer than this one does.
_KEPT_AT_LEAST = 30 * 86_400
# Shards and stored trials say which models gave their answers, but not to which requests.
_ANY_REQUEST = ""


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
        """Estimate how many of the trials that each case wants would need no real call."""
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
        changed = suite.tree_state.edited_since(last.uncommitted, tree.changed_since(last.commit))
        # Cases and settings have fingerprints of their own.
        own = suite.inputs.read_by_evalgate
        others = (path for path in changed - own if not suite.inputs.in_dataset(path))
        return any(map(suite.tree_state.is_read, others))


@dataclass
class _Seen:
    """One version of a case."""

    # For each trial.
    screened: list[Sequence[Call]] = field(default_factory=list)
    retried: list[Sequence[Call]] = field(default_factory=list)
    outcomes: Counter[_Outcome] = field(default_factory=Counter)


def trial_keys(
    suite: LoadedSuite, cases: Sequence[Case], tags: Mapping[str, Collection[str]]
) -> dict[str, str]:
    """Gives the key of each case's stored trials, or none if the suite stores no whole trial.

    `tags` are each case's. A file that no tag claims is in every key.
    """
    if not suite.settings.reuses_trials or idle_patterns(suite.inputs):
        return {}
    inputs, every_tag = suite.inputs, set[str]().union(*tags.values())
    files: defaultdict[str | None, list[object]] = defaultdict(list)
    for path, file in sorted(suite.tree_state.possible_inputs.items()):
        state = path, content_digest(file), os.access(file, os.X_OK), inputs.files.links.get(path)
        for tag in inputs.claimants(path, every_tag) or [None]:
            files[tag].append(state)
    claimed = {tag: _key(states) for tag, states in files.items()}
    # A new key for the same model changes no reply, but a missing one does.
    variables = {
        name: bool(value) if names_a_secret(name) else value
        for name, value in suite.environment.own_variables.items()
        if inputs.may_read_variable(name)
    }
    shared = _key(GRADING, suite.tree.prefix, suite.name, claimed.get(None), variables)
    # Tests share their file's helpers and fixtures, whichever tag claims that file.
    test_files = {case.file for case in cases} if suite.settings.runner else set()
    tests = {name: content_digest(suite.tree.project.folder / name) for name in test_files}
    return {
        case.id: _key(
            shared,
            suite.target_fingerprint,
            [case.id, suite.fingerprints[case.id], case.tags, case.extra, tests.get(case.file)],
            sorted(claimed[tag] for tag in tags.get(case.id, ()) if tag in claimed),
        )
        for case in cases
    }


def _key(*parts: object) -> str:
    return digest(*parts, length=32)


class Reusing:
    """In a suite with no `reuse`, it allows nothing and keeps nothing."""

    def __init__(self, suite: LoadedSuite, calls: SuiteCalls) -> None:
        self._suite, self._calls, self._replays = suite, calls, calls.replays
        # Cases with trials from a shard or an earlier attempt, whose answers must not count twice.
        self.resumed: set[str] = set()
        # The model behind a request's stored answers, and the one that has answered it since.
        self.changed_model: tuple[str, str] | None = None
        self._stored_models: defaultdict[str, set[str]] = defaultdict(set)
        self._seen: defaultdict[Member, _Seen] = defaultdict(_Seen)
        self._of_shards: list[Reuse] = []
        self._requests_vary = False
        self._wanted = self._active
        self._stopped: str | None = None
        # By case, where whole trials are stored. Then the real ones that are not stored yet.
        self._trial_keys: Mapping[str, str] = {}
        self._unstored: list[Trial] = []
        self._has_a_reply = False

    @property
    def _active(self) -> bool:
        return bool(self._replays and not self._replays.fresh)

    def use_whole_trials(self, cases: Sequence[Case], tags: Mapping[str, Collection[str]]) -> None:
        self._trial_keys = trial_keys(self._suite, cases, tags)

    def draw(self, requests: Sequence[TrialRequest], side: OpenSide) -> list[Trial]:
        """Give a trial for each request of a block: a stored one, or else one that is made now."""
        if not (replays := self._replays):
            return [trial for trial, _ in side.draw([request.case for request in requests])]
        stored = {request: self._stored_trial(request, replays) for request in requests}
        due = [request for request in requests if not stored[request]]
        # A stored trial holds its judge's answers, which must not count a second time.
        has_trials = any(map(replays.count, filter(None, map(self._trial_key, due))))
        answers = replays if not has_trials and all(map(self._may_reuse, due)) else None
        made = iter(side.draw([request.case for request in due], answers) if due else ())
        drawn = [stored[request] or next(made) for request in requests]
        for call in _distinct(calls for _, calls in drawn):
            self._note_model(call.key, call.model, reused=call.reused)
        for request, each in zip(requests, drawn, strict=True):
            self._note(request, each, is_new=not stored[request])
        return [trial for trial, _ in drawn]

    def _stored_trial(self, request: TrialRequest, replays: Replays) -> Drawn | None:
        """Takes the case's next stored trial, if it has one left and this step may use it."""
        if not ((key := self._trial_key(request)) and self._may_reuse(request)):
            return None
        if replays.only_full_sets and replays.count(key) < self._suite.settings.trials:
            return None
        while found := replays.take(key):
            with suppress(ValueError):
                trial = as_reused(Trial.model_validate_json(found[1].body), ["target"])
                call = Call("target", key=_ANY_REQUEST, entry=found[0], reused=True)
                if reply := trial.reply:
                    call.usage = total_usage([reply.usage, trial.judge_usage])
                    call.model = reply.model
                return Drawn(trial, [call])
        return None

    def store_trials(self) -> None:
        """Stores the real trials so far, unless the files that they were made from have changed."""
        trials, self._unstored = self._unstored, []
        # If nothing ever replied, the cause may lie outside every key, as with a missing package.
        if not (self._replays and trials and self._has_a_reply):
            return
        if written := self._suite.tree_state.input_written():
            self._replays.store.failure = f"`{written}` was written during the run"
            return
        for trial in trials:
            body = trial.model_dump_json(exclude_defaults=True).encode()
            self._replays.keep(self._trial_keys[trial.case], StoredAnswer("application/json", body))

    def _may_reuse(self, request: TrialRequest) -> bool:
        return self._active and _screens(request) and request.case not in self.resumed

    def _trial_key(self, request: TrialRequest) -> str | None:
        is_own = _screens(request) and request.version == "current"
        return self._trial_keys.get(request.case) if is_own else None

    def _note(self, request: TrialRequest, drawn: Drawn, *, is_new: bool) -> None:
        trial, calls = drawn
        if request.step == "spot" and trial.reply:
            self._note_model(_ANY_REQUEST, trial.reply.model, reused=False)
        self._has_a_reply |= trial.reply is not None
        if _screens(request) and trial.status != "error":
            if is_new and self._trial_key(request):
                self._unstored.append(trial)
                calls = [*calls, Call("target")]
            seen = self._seen[request.case, request.version]
            (seen.retried if request.step == "retry" else seen.screened).append(calls)
            seen.outcomes[_outcome(trial)] += 1

    def take_over(self, shards: Sequence[SuiteResult]) -> None:
        """Counts what was reused by the other machines that made this run's first trials."""
        self.resumed |= {case.id for shard in shards for case in shard.cases}
        self._of_shards = [shard.reuse for shard in shards if shard.reuse]
        self._stored_models[_ANY_REQUEST] = {model for shard in shards for model in shard.models}

    def stop(self, why: str, cases: Iterable[str]) -> None:
        """Every call is real from now on, and these cases' stored answers count for nothing."""
        if self._replays:
            self._replays.fresh, self._stopped = True, self._stopped or why
        for case in cases:
            self._seen.pop((case, "current"), None)

    def was_free(self, case: str) -> bool:
        """Whether every call of the case's first trials had a stored answer."""
        calls = _distinct(self._seen.get((case, "current"), _Seen()).screened)
        return bool(calls) and all(call.reused for call in calls)

    def can_give_again(self, case: str) -> bool:
        """Whether the base could be given the answers that this case's trials were."""
        kept = self._active and self._calls.sees_requests_of("target")
        return kept and case not in self.resumed and (case, "current") in self._seen

    def behave_the_same(self, members: Sequence[Member], base: OpenSide) -> list[Member]:
        """Replay these members' answers to the base, and return those that behave the same.

        A runner's members are launched together, so one other request rules them all out.
        """
        seen = {member: self._seen[member] for member in members}
        calls = _distinct(some for each in seen.values() for some in each.screened + each.retried)
        entries = [call.entry for call in calls if call.entry]
        if not (self._replays and entries):
            return []
        given = GivenAgain(self._replays.store, entries)
        drawn: list[Drawn] = []

        def launch(turn: int) -> None:
            due = [case for (case, _), each in seen.items() if each.outcomes.total() > turn]
            drawn.extend(base.replay(due, given))

        self._calls.each(launch, range(max(each.outcomes.total() for each in seen.values())))
        if any(isinstance(call.fault, NotSent) for call in _distinct(some for _, some in drawn)):
            return []
        is_shared = self._suite.settings.runner or any(call.shared for call in calls)
        if not (is_shared or given.used_up):
            return []
        outcomes: defaultdict[str, Counter[_Outcome]] = defaultdict(Counter)
        for trial, _ in drawn:
            outcomes[trial.case][_outcome(trial)] += 1
        return [each for each in members if _alike(outcomes[each[0]], seen[each].outcomes)]

    def remember_requests(self, cases: Sequence[MeasuredCase]) -> None:
        """Keeps the requests of screening for the next run, and for `--dry-run`."""
        if not self._replays or self._replays.only_full_sets or self._trial_keys:
            return
        # A call that may be any of several cases' is given to the first.
        given: set[Call] = set()
        calls = {}
        for (case, version), seen in self._seen.items():
            if version == "current":
                calls[case] = [call for call in _distinct(seen.screened) if call not in given]
                given.update(calls[case])
        if calls:
            last = LastRequests(self._suite, self._replays)
            self._requests_vary |= bool(self._calls.coverage.relayed) and last.vary(calls)
            last.replace(calls, {c.id: c.candidate.measured for c in cases if c.candidate})

    def summary(self) -> Reuse | None:
        if not (self._replays and self._wanted):
            return None
        calls = _distinct(launch for s in self._seen.values() for launch in s.screened + s.retried)
        reused = [call for call in calls if call.reused]
        ages = (self._replays.started - call.entry.stored_at for call in reused if call.entry)
        shards = [] if self._stopped else self._of_shards
        return Reuse(
            answers=len(reused) + sum(each.answers for each in shards),
            missed=len(calls) - len(reused) + sum(each.missed for each in shards),
            oldest=round(max([0, *ages, *(each.oldest for each in shards)]), 3),
            saved=total_usage([*(call.usage for call in reused), *(s.saved for s in shards)]),
            stopped=self._stopped,
            requests_vary=self._requests_vary or any(each.requests_vary for each in shards),
        )

    def prune(self) -> None:
        if self._replays and self._replays.has_stored:
            suites = self._suite.tree.project.config.suites.values()
            longest = max(_KEPT_AT_LEAST, *(suite.reuse_seconds for suite in suites))
            self._replays.store.prune_if_due(time.time() - longest)

    def _note_model(self, key: str, model: str | None, *, reused: bool) -> None:
        if model and reused:
            self._stored_models[key].add(model)
        elif model and (before := self._stored_models.get(key)) and model not in before:
            self.changed_model = min(before), model


def _screens(request: TrialRequest) -> bool:
    return request.side == "candidate" and request.step in ("screen", "again", "retry")


def _distinct(launches: Iterable[Sequence[Call]]) -> list[Call]:
    # A runner's cases all have the very same lists.
    lists = {id(calls): calls for calls in launches}
    return [*dict.fromkeys(call for calls in lists.values() for call in calls)]


def _outcome(trial: Trial) -> _Outcome:
    if trial.status == "fail" and (trial.reply is None or trial.error):
        return "crash", 0
    parts: list[Reply | TurnReply] = [trial.reply, *trial.reply.turns] if trial.reply else []
    return trial.status, hash(str([(part.output, part.tool_calls) for part in parts]))


def _alike(base: Counter[_Outcome], candidate: Counter[_Outcome]) -> bool:
    """Two sides that only ever crash may each have a cause of its own."""
    return base == candidate and any(status != "crash" for status, _ in base)
