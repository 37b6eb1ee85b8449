"""Suites with known pass rates, run through the gate's own code."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from evalgate.gate.control import Records
from evalgate.gate.holds import Hold, is_stable, why_held
from evalgate.gate.recording import extra_trials, record_status
from evalgate.gate.sampler import (
    WHOLE_SUITE,
    Allowance,
    Control,
    ControlKind,
    Observation,
    Screened,
    Status,
    TrialRequest,
)
from evalgate.gate.verdicts import decide
from evalgate.records.runs import Counts

PASS, WRONG = Observation(Status.PASS), Observation(Status.WRONG)

# Beta distributions fitted to real models' pass rates by case; the manual names the sources.
MODELS = {
    "temperature-zero": (0.010, 0.0008),
    "sampled": (0.41, 0.096),
    "math": (0.42, 0.10),
    "agent": (0.64, 0.86),
}
OTHER_SHAPES = {
    "uniform": (1, 1),
    "near-97": (32, 1),
    "near-90": (18, 2),
    "near-80": (8, 2),
    "u-shaped": (0.2, 0.2),
}


def profile(name):
    """A function that draws one case's pass rate, from a named shape or a file of rates."""
    shapes = MODELS | OTHER_SHAPES
    if name in shapes:
        return lambda random: random.betavariate(*shapes[name])
    rates = [float(line) for line in Path(name).read_text().split()]
    return lambda random: random.choice(rates)


class RandomSampler:
    """With `base` None there is no control."""

    block_size = 1

    def __init__(self, random, candidate, base=None, kind=ControlKind.INDEPENDENT):
        self.random = random
        self.rates = {"candidate": candidate, "control": base}
        self._control = Control(kind if base else ControlKind.NONE, "it is simulated")
        self.steps = Counter()
        self.rounds = 0

    def sample(self, requests):
        self.rounds += 1
        self.steps.update(sample.step for sample in requests)
        chance, rates = self.random.random, self.rates
        return [PASS if chance() < rates[side][case] else WRONG for case, side, *_ in requests]

    def control(self):
        return self._control

    open_control = control


class LaunchSampler(RandomSampler):
    """The n-th request for each case of a side is in its n-th launch. Draws are independent."""

    block_size = WHOLE_SUITE
    launches = 0

    def sample(self, requests):
        turns, numbers, observed = Counter(), {}, []
        for (case, side, *_), seen in zip(requests, super().sample(requests), strict=True):
            turns[case, side] += 1
            number = numbers.setdefault((side, turns[case, side]), self.launches + len(numbers))
            observed.append(seen._replace(block=number))
        self.launches += len(numbers)
        return observed


class SharedDrawSampler(LaunchSampler):
    """Another tool's suite, in which one draw decides every case of a launch."""

    def sample(self, requests):
        draws = cache(lambda _: self.random.random())
        return [
            (PASS if draws(seen.block) < self.rates[side][case] else WRONG)._replace(
                block=seen.block
            )
            for (case, side, *_), seen in zip(requests, super().sample(requests), strict=True)
        ]


@cache
def _counts(passes, trials):
    return Counts(passes=passes, trials=trials)


def screen(random, rates, trials):
    chance = random.random
    return {
        case: _counts(sum([chance() < rate for _ in range(trials)]), trials)
        for case, rate in rates.items()
    }


@dataclass
class Checked:
    cases: dict
    blocked: bool
    # Blocked, or inconclusive.
    stopped: bool
    # The kinds of warning that trials can lead to.
    warnings: set
    calls: int
    rounds: int
    steps: Counter


class SimulatedSuite:
    """Cases with true pass rates, and a baseline freshly recorded from them."""

    def __init__(self, random, rates, trials=5, policy="confirm", baseline_trials=None):
        self.random, self.trials, self.policy = random, trials, policy
        self.rates = {str(number): rate for number, rate in enumerate(rates)}
        self.baseline = screen(random, self.rates, baseline_trials or trials)
        if policy == "confirm":
            self.baseline = extra_trials(self.baseline, RandomSampler(random, self.rates))
        self.stable = [case for case, rate in self.baseline.items() if is_stable(rate, policy)]

    def check(
        self,
        changes=None,
        *,
        drift=None,
        control=ControlKind.INDEPENDENT,
        quick=False,
        recorded=True,
        allowance=None,
    ):
        """`changes` are new rates for the candidate alone, and `drift` for both sides."""
        base = self.rates | (drift or {})
        candidate = base | (changes or {})
        screened = {case: candidate[case] for case in self.stable} if quick else candidate
        counts = screen(self.random, screened, 1 if quick else self.trials)
        sampler = RandomSampler(self.random, candidate, base, control)
        return checked(self.baseline if recorded else {}, counts, self.policy, sampler, allowance)


@cache
def hold(record, policy="confirm", has_control=True):
    state, stable = ("current", is_stable(record, policy)) if record else ("missing", False)
    return Hold(why_held(state, stable=stable, on_base=True, has_control=has_control), record)


def checked(baseline, counts, policy, sampler, allowance=None):
    has_control = sampler.control().exists
    cases = [
        Screened(case, hold(baseline.get(case), policy, has_control), now)
        for case, now in counts.items()
    ]
    flaky = sum(record_status(record, policy) == "flaky" for record in baseline.values())
    records = Records(len(baseline), flaky)
    decision = decide(cases, policy, records, sampler, allowance or Allowance())
    verdicts = {decided.verdict for decided in decision.cases.values()}
    blocked = "regressed" in verdicts or decision.group is not None
    warnings = {
        "weaker": decision.weaker,
        "drifted": "drifted" in verdicts,
        "undecided": any(decided.undecided for decided in decision.cases.values()),
    }
    return Checked(
        cases=decision.cases,
        blocked=blocked,
        stopped=blocked or "unmeasured" in verdicts or decision.unsettled is not None,
        warnings={kind for kind, found in warnings.items() if found},
        calls=sum(now.trials for now in counts.values()) + sampler.steps.total(),
        rounds=sampler.rounds,
        steps=sampler.steps,
    )


def check_with_shared_draws(random, rates, trials=5, *, control=True):
    """Records and checks an unchanged suite through `SharedDrawSampler`."""
    rates = {str(number): rate for number, rate in enumerate(rates)}
    sampler = SharedDrawSampler(random, rates, rates if control else None)

    def screened():
        requests = [TrialRequest(case, "candidate", "screen") for case in rates] * trials
        answers = zip(requests, sampler.sample(requests), strict=True)
        passes = Counter(request.case for request, seen in answers if seen.status is Status.PASS)
        return {case: _counts(passes[case], trials) for case in rates}

    return checked(extra_trials(screened(), sampler), screened(), "confirm", sampler)
