"""What the gate is given, what it may ask for, and how much it may ask for."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from sys import maxsize
from typing import NamedTuple, Protocol, TypeVar

from evalgate.gate.holds import Hold
from evalgate.records.runs import Counts
from evalgate.records.trials import Side, Step, Version

# The chance, for a whole check, that a change which alters nothing is blocked by fresh pairs.
ALPHA = 0.01
# The `block_size` of a sampler whose every block can hold a trial of each case.
WHOLE_SUITE = maxsize
_FEWEST_TRIALS, _TIMES_SCREENING, _MOST_LAUNCHES = 120, 3, 72

T = TypeVar("T", bound=Hashable)
# One version of a case.
Member = tuple[str, Version]


@dataclass(frozen=True, slots=True)
class Screened:
    """A case after its first N trials."""

    id: str
    hold: Hold
    # None for a case that is gone from the dataset.
    counts: Counts | None
    # The same replies, graded by the base's checks, where this change edits only those.
    by_base_checks: Counts | None = None
    # A stored answer stood in for a call in `counts`.
    reused: bool = False
    # The answers behind `counts` are stored, and the base can be given them.
    answers_kept: bool = False

    @property
    def is_held(self) -> bool:
        """Whether it is held to something, and enough of its trials were measured to compare."""
        return bool(self.hold.reason.held_to and self.counts and not self.counts.unmeasured)

    @property
    def fails(self) -> bool:
        """Whether it failed a trial, by this change's checks or by the base's."""
        return any(counts and counts.failures for counts in (self.counts, self.by_base_checks))


class Status(Enum):
    PASS = "pass"
    WRONG = "wrong"
    # A failure in which the system gave no answer at all.
    CRASH = "crash"
    # Not measured.
    ERROR = "error"
    # Not measured, because this side's runner has no such case.
    ABSENT = "absent"


class Observation(NamedTuple):
    """All that the gate learns from one trial."""

    status: Status
    metrics: Mapping[str, float] = {}
    # Trials of one block may depend on each other. None is a block of one.
    block: int | None = None
    # False where a stored answer stood in for a call.
    fresh: bool = True


class TrialRequest(NamedTuple):
    case: str
    side: Side
    step: Step
    version: Version = "current"


class Pair(NamedTuple):
    base: Observation
    candidate: Observation


class ControlKind(Enum):
    """What is known of the base, as something to run beside this change."""

    NONE = auto()
    # It runs, but on dependencies that this change edits.
    SHARES_DEPENDENCIES = auto()
    # It may reach a service, an index or a cache that was built from this change.
    UNKNOWN = auto()
    INDEPENDENT = auto()
    SAME_TREE = auto()


class Control(NamedTuple):
    kind: ControlKind
    # A clause that says why it is not known to be independent.
    why: str = ""

    @property
    def exists(self) -> bool:
        return self.kind is not ControlKind.NONE

    @property
    def is_independent(self) -> bool:
        return self.kind in (ControlKind.INDEPENDENT, ControlKind.SAME_TREE)


class Source(Protocol):
    """Trials come in independent blocks, each of one side and with one trial of a case at most."""

    @property
    def block_size(self) -> int:
        """The most cases that a block holds: 1 for lone trials, and `WHOLE_SUITE` for launches."""

    def sample(self, requests: Sequence[TrialRequest]) -> Sequence[Observation]:
        """Makes the trials concurrently. Once the run has stopped, each is a free ERROR."""


class Sampler(Source, Protocol):
    """A source that has the base too."""

    def control(self) -> Control:
        """Says what is known so far. Opening the control, and its trials, may show more."""

    def open_control(self) -> Control:
        """Checks the base out, if that has not been tried yet."""

    def why_no_base_version(self) -> str | None:
        """Gets ready to try edited cases as the base has them, or says why that cannot be done."""

    def same_as_base(self, members: Sequence[Member]) -> set[Member]:
        """Replays the stored answers against the base, and returns those that behave the same."""


def ceiling(screening_trials: int, block_size: int) -> int:
    """The most blocks that a suite may draw after screening. A launch takes seconds."""
    if block_size == WHOLE_SUITE:
        return _MOST_LAUNCHES
    return max(_FEWEST_TRIALS, _TIMES_SCREENING * screening_trials)


class Draws:
    """Asks a source for trials, and keeps them under a ceiling that is counted in blocks."""

    def __init__(self, source: Source, ceiling: int = maxsize) -> None:
        self._source = source
        self.block_size = source.block_size
        self.ceiling = self.left = ceiling

    def next_round(self, wanted: Mapping[T, int], *, sides: int = 1) -> list[T]:
        """Lists each member as often as it is to be tried. The first are served first.

        Members that share blocks keep pace, so that no block leaves one of them waiting.
        """
        counts = {member: count for member, count in wanted.items() if count > 0}
        room = self.left // sides
        most = min(room, *counts.values()) if counts and self.block_size > 1 else room
        batch = [member for member, count in counts.items() for _ in range(min(count, most))]
        return batch[: room * self.block_size]

    def alone(self, members: Sequence[Member], side: Side, step: Step) -> Sequence[Observation]:
        self.left -= self._blocks(members)
        return self._source.sample([TrialRequest(c, side, step, version) for c, version in members])

    def rounds(
        self, members: Mapping[T, Member], wanted: Callable[[T], int], side: Side, step: Step
    ) -> Iterator[tuple[T, Observation]]:
        """Tries one side until no member wants more trials, or the ceiling is reached."""
        counts = {each: wanted(each) for each in members}
        while batch := self.next_round(counts):
            answers = self.alone([members[each] for each in batch], side, step)
            yield from zip(batch, answers, strict=True)
            counts = {each: wanted(each) for each in counts if counts[each] > 0}

    def pairs(self, members: Sequence[Member], step: Step) -> list[Pair]:
        """The two sides take turns to go first."""
        self.left -= 2 * self._blocks(members)
        requests: list[TrialRequest] = []
        for index, (case, version) in enumerate(members):
            control = TrialRequest(case, "control", step, version)
            candidate = control._replace(side="candidate")
            requests += (candidate, control) if index % 2 else (control, candidate)
        answers = self._source.sample(requests)
        in_turn = enumerate(zip(answers[::2], answers[1::2], strict=True))
        return [Pair(*reversed(pair)) if index % 2 else Pair(*pair) for index, pair in in_turn]

    def _blocks(self, members: Sequence[Member]) -> int:
        return max(-(-len(members) // self.block_size), *Counter(members).values(), 0)


class Allowance:
    """What the suites of one check share: the bound on false blocks, and whether it is red yet.

    Each suite and each limited metric is a part, and has one turn. A part that needs no fresh
    trials leaves its share to those after it. Since it takes its share before it draws, the shares
    add up to ALPHA at most, whatever is drawn.
    """

    def __init__(self, parts: int = 1, *, one_of: int = 1) -> None:
        self._parts_left = parts
        self._left = ALPHA / one_of
        self.even_share = self._left / max(parts, 1)
        self.is_red = False

    def turn(self, *, needed: bool) -> float:
        share = self._left / max(self._parts_left, 1) if needed else 0
        self._parts_left -= 1
        self._left -= share
        return share
