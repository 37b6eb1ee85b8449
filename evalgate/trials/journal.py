"""One run as it is stored: its header, each trial as it ends, and what the trials add up to."""

import secrets
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from evalgate.errors import UsageError
from evalgate.records.cases import Case
from evalgate.records.run_files import RunStore, StoredRun, id_at
from evalgate.records.runs import MeasuredCase, RunHeader
from evalgate.records.trials import Trial, Version
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.trials.totals import CaseTotals, described, shown_output

_SAME_JOB = ("command", "shard", "variant")
_MUST_BE_THE_SAME = {
    "commit": "HEAD is another commit",
    "dataset_fingerprint": "the cases, their checks or the choice of them have changed",
    "target_fingerprint": "the target or its prompt has changed",
    "tree_fingerprint": "files have been edited",
    "trials": "the number of trials has changed",
    "base": "the base is another commit",
}


class Journal:
    """It keeps totals and no trial, so that a large run stays small in memory."""

    def __init__(
        self,
        suite: LoadedSuite,
        cases: Sequence[Case],
        wanted: Mapping[str, int],
        header: RunHeader,
        resume: bool,
    ) -> None:
        """`wanted` is each case's N."""
        self._suite, self._cases, self.wanted = suite, {case.id: case for case in cases}, wanted
        self.earlier = _run_to_resume(suite.tree.runs, header) if resume else None
        self.header = header
        if self.earlier:
            self.header = self.earlier.header.model_copy(update={"finished": False})
        self._earlier_calls = self.header.calls
        self._lock = threading.Lock()
        # Of each case's first N trials, and the models that served those.
        self.screening: dict[str, CaseTotals] = defaultdict(CaseTotals)
        self.models: set[str] = set()
        self.further_trials = 0
        # This change's trials of edited cases, as the base has them.
        self.base_versions: dict[str, CaseTotals] = defaultdict(CaseTotals)
        # What each case's control answered when it passed.
        self.control_outputs: dict[tuple[str, Version], str] = {}
        self._files = suite.tree.runs.writer(self.header)
        self._described = {name: self._describe(name) for name in self._cases}
        self._files.describe(self.header, self._described.values())

    def append(self, trial: Trial) -> None:
        with self._lock:
            self._files.append(trial)
            self.count(trial)

    def count(self, trial: Trial) -> None:
        reply = trial.reply
        if trial.step in ("screen", "again"):
            self.screening[trial.case].add(trial)
            if reply and reply.model:
                self.models.add(reply.model)
            return
        self.further_trials += not trial.reused and trial.step != "regrade"
        if reply and trial.side == "control" and trial.status == "pass":
            self.control_outputs.setdefault((trial.case, trial.version), shown_output(reply))
        elif trial.side == "candidate" and trial.version == "base":
            self.base_versions[trial.case].add(trial)

    def sum_up(self, case: str, stopped: str | None) -> MeasuredCase:
        """Trials that were never made count as errors."""
        before = self._described.pop(case, None) or self._describe(case)
        return self.screening.pop(case, CaseTotals()).summed_up(before, stopped)

    def as_the_base_has_it(self, case: MeasuredCase, asked: Case, fingerprint: str) -> MeasuredCase:
        """Shows the question that the base asks, and this change's answers to that."""
        tried = self.base_versions[case.id].summed_up(described(asked, fingerprint, 0))
        fields = ("input", "chat", "expected", "fingerprint", "failure", "passing_output")
        return case.model_copy(update={name: getattr(tried, name) for name in fields})

    def trials(self) -> Iterator[Trial]:
        return StoredRun(self._files.folder, self.header).trials()

    def update(self, cases: Sequence[MeasuredCase] | None = None, **said: Any) -> None:
        """`calls` among `said` are those of this attempt at the run."""
        if "calls" in said:
            said["calls"] += self._earlier_calls
        self.header = self.header.model_copy(update=said)
        self._files.describe(self.header, cases)

    def close(self) -> None:
        self._files.close()

    def _describe(self, case: str) -> MeasuredCase:
        return described(self._cases[case], self._suite.fingerprints[case], self.wanted[case])


def new_header(suite: LoadedSuite, cases: Sequence[Case], partial: bool, **said: Any) -> RunHeader:
    now = datetime.now(UTC)
    return RunHeader(
        id=f"{id_at(now)}-{secrets.token_hex(3)}",
        suite=suite.name,
        project=suite.tree.prefix,
        commit=suite.tree.commit,
        dirty=bool(suite.tree_fingerprint),
        date=now.isoformat(timespec="seconds"),
        dataset_fingerprint=suite.dataset_fingerprint(cases),
        target_fingerprint=suite.target_fingerprint,
        tree_fingerprint=suite.tree_fingerprint,
        partial=partial or len(cases) < len(suite.cases),
        **said,
    )


def _run_to_resume(store: RunStore, wanted: RunHeader) -> StoredRun:
    runs = store.runs(suite=wanted.suite, synced=False)
    runs = [run for run in runs if not _differing(_SAME_JOB, run.header, wanted)]
    if not runs:
        raise UsageError(
            f"No `evalgate {wanted.command}` of `{wanted.suite}` is stored, so there is nothing "
            "to resume. Leave `--resume` out."
        )
    for run in runs:
        if not _differing(_MUST_BE_THE_SAME, run.header, wanted):
            return run
    why = _MUST_BE_THE_SAME[_differing(_MUST_BE_THE_SAME, runs[0].header, wanted)[0]]
    raise UsageError(
        f"Cannot resume the run of `{wanted.suite}` from {runs[0].header.date}: {why} since. "
        "Undo that, or leave `--resume` out to start afresh."
    )


def _differing(keys: Iterable[str], stored: RunHeader, wanted: RunHeader) -> list[str]:
    return [key for key in keys if getattr(stored, key) != getattr(wanted, key)]
