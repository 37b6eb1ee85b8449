"""Running counts, and the sequential tests that are read from them."""

from collections.abc import Collection
from dataclasses import dataclass
from math import exp, log

from evalgate.gate.sampler import Status
from evalgate.gate.statistics import STABLE_RATE, log_likelihood
from evalgate.records.runs import Counts, Rate

# What a trial adds to the log odds that a case passes 50% of the time rather than 90%.
PASS_STEP = log(0.5 / STABLE_RATE)
FAILURE_STEP = log(0.5 / (1 - STABLE_RATE))

# Weight, then the assumed rates of the base and the candidate.
_FALLS = ((0.35, 0.99, 0.02), (0.45, 0.98, 0.5), (0.2, 0.8, 0.1))
_STAKES = (0.3, 0.55, 0.8)
_ERRORS_TOLERATED = 4
_UNMEASURED = (Status.ERROR, Status.ABSENT)
# An e-value that is getting somewhere.
PROMISING = 2


@dataclass(slots=True)
class Tally:
    passes: int = 0
    # Crashes are among the failures.
    failures: int = 0
    crashes: int = 0
    errors: int = 0
    errors_in_a_row: int = 0

    def add(self, status: Status) -> None:
        if status in _UNMEASURED:
            self.errors += 1
            self.errors_in_a_row += 1
            return
        self.errors_in_a_row = 0
        if status is Status.PASS:
            self.passes += 1
        else:
            self.failures += 1
            self.crashes += status is Status.CRASH

    @property
    def measured(self) -> int:
        return self.passes + self.failures

    @property
    def mostly_crashes(self) -> bool:
        """Whether most of its failures are crashes."""
        return 2 * self.crashes > self.failures

    @property
    def erroring(self) -> bool:
        """Whether errors are too many to be worth drawing again."""
        return max(self.errors_in_a_row, self.errors - self.measured) > _ERRORS_TOLERATED

    def errors_alone(self, other: "Tally") -> bool:
        """Whether it is erroring while the other still answers, so the run has not stopped."""
        return self.erroring and not other.errors_in_a_row

    def counts(self) -> Counts:
        return Counts(passes=self.passes, trials=self.measured + self.errors, errors=self.errors)

    def __str__(self) -> str:
        return f"{self.passes} of {self.measured}"


def pooled(counts: Collection[Rate | Tally]) -> tuple[int, int]:
    """Adds up the passes, and the trials that were measured."""
    return sum(each.passes for each in counts), sum(each.measured for each in counts)


def doubt(passes: int, failures: int) -> float:
    """The log odds that a case passes 50% of the time rather than 90%."""
    return passes * PASS_STEP + failures * FAILURE_STEP


@dataclass(slots=True)
class Pairs:
    """Fresh trials of the base and the candidate, side by side.

    Both e-values stay under 1/a for ever, with chance 1 - a, if trials are independent and the
    candidate is no worse than the base.
    """

    total: int = 0
    only_base_passed: int = 0
    only_candidate_passed: int = 0
    both_passed: int = 0

    def add(self, base: Status, candidate: Status) -> None:
        if base in _UNMEASURED or candidate in _UNMEASURED:
            return
        self.total += 1
        if base is Status.PASS and candidate is Status.PASS:
            self.both_passed += 1
        elif base is Status.PASS:
            self.only_base_passed += 1
        elif candidate is Status.PASS:
            self.only_candidate_passed += 1

    def case_e_value(self) -> float:
        """Turner, Ly and Grünwald's e-value for two-by-two tables, over several sizes of fall."""
        base = self.both_passed + self.only_base_passed
        candidate = self.both_passed + self.only_candidate_passed
        both = base + candidate
        return sum(
            weight
            * exp(
                log_likelihood(base, self.total - base, before)
                + log_likelihood(candidate, self.total - candidate, after)
                - log_likelihood(both, 2 * self.total - both, (before + after) / 2)
            )
            for weight, before, after in _FALLS
        )

    @property
    def lead(self) -> int:
        return self.only_base_passed - self.only_candidate_passed

    def group_e_value(self) -> float:
        """A bet on the base in each pair that differs, so the cases need not share a rate."""
        return sum(
            (1 + stake) ** self.only_base_passed * (1 - stake) ** self.only_candidate_passed
            for stake in _STAKES
        ) / len(_STAKES)
