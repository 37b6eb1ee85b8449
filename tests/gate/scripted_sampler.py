"""A sampler whose answers are written out: P passes, W is wrong, C crashes, E is an error,
and A is a case that the side does not have.
"""

from collections import Counter

from evalgate.gate.control import Records
from evalgate.gate.holds import Hold, Reason, is_stable
from evalgate.gate.sampler import Allowance, Control, ControlKind, Observation, Screened, Status
from evalgate.gate.verdicts import decide
from evalgate.records.runs import Counts, Rate

INDEPENDENT, UNKNOWN = ControlKind.INDEPENDENT, ControlKind.UNKNOWN
SHARED = ControlKind.SHARES_DEPENDENCIES
LETTERS = {
    "P": Status.PASS,
    "W": Status.WRONG,
    "C": Status.CRASH,
    "E": Status.ERROR,
    "A": Status.ABSENT,
}


class ScriptedSampler:
    """A script repeats, or repeats from its `|`. The script of "*" serves the other cases.

    That of "a@base" is for the base's version of the case `a`.
    """

    block_size = 1

    def __init__(
        self,
        candidate=(),
        control=(),
        *,
        absent=None,
        unopenable=None,
        kind=ControlKind.INDEPENDENT,
        budget=None,
    ):
        self.scripts = {"candidate": dict(candidate), "control": dict(control)}
        self.absent, self.unopenable, self.kind = absent, unopenable, kind
        self.budget = budget
        self.opened = False
        self.batches = []
        self.calls = Counter()

    def sample(self, requests):
        assert requests
        assert len(self.batches) < 1000, "the gate never stops drawing"
        self.batches.append(list(requests))
        return [
            Observation(self._answer(case if version == "current" else f"{case}@base", side))
            for case, side, _, version in requests
        ]

    def _answer(self, case, side):
        assert side == "candidate" or (self.opened and not self.absent)
        if self.budget is not None and self.calls.total() >= self.budget:
            return Status.ERROR
        scripts = self.scripts[side]
        opening, _, loop = scripts.get(case, scripts.get("*", "P")).rpartition("|")
        turn = self.calls[case, side]
        self.calls[case, side] += 1
        letter = opening[turn] if turn < len(opening) else loop[(turn - len(opening)) % len(loop)]
        return LETTERS[letter]

    def control(self):
        if self.absent:
            return Control(ControlKind.NONE, self.absent)
        return Control(self.kind, self.kind.name.lower().replace("_", " "))

    def open_control(self):
        self.opened = True
        self.absent = self.absent or self.unopenable
        return self.control()

    def why_no_base_version(self):
        return None

    @property
    def steps(self):
        return Counter(sample.step for batch in self.batches for sample in batch)


def rate(text):
    passes, trials = map(int, text.split("/"))
    return Rate(passes=passes, trials=trials)


def counts(text, errors=0):
    return Counts(**rate(text).model_dump(), errors=errors)


def case(name, before="5/5", now="5/5", errors=0, *, reason=None, edit=None, by_base=None):
    """With no `reason`, it is held to `before` if that is stable, and is new if there is none."""
    record = before and rate(before)
    if not reason:
        stable = record and is_stable(record, "confirm")
        reason = Reason.STABLE if stable else Reason.NOT_STABLE if record else Reason.NEW
    hold = Hold(reason, record, edit)
    return Screened(name, hold, now and counts(now, errors), by_base and counts(by_base))


def unrecorded(name, now="5/5", **more):
    return case(name, None, now, reason=Reason.UNRECORDED, **more)


def several(prefix, number, *args, **flags):
    return [case(f"{prefix}{index}", *args, **flags) for index in range(number)]


def confirm(cases, sampler, size=None, flaky=0):
    return decide(cases, "confirm", Records(size or len(cases), flaky), sampler, Allowance())


def strictly(cases, sampler):
    return decide(cases, "strict", Records(len(cases)), sampler, Allowance())


def guarded(decision):
    return sum(case.guarded for case in decision.cases.values())
