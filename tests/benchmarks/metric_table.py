"""How often a limit blocks, and at what cost: python -m tests.benchmarks.metric_table"""

import argparse
from collections import Counter
from math import exp, sin
from random import Random

from tabulate import tabulate

from evalgate.config.metrics import Limit
from evalgate.gate.holds import Reason
from evalgate.gate.limits import Limited, hold_to_limits
from evalgate.gate.sampler import Allowance, Control, ControlKind, Observation, Status
from evalgate.gate.statistics import mean_of, over_cases
from evalgate.records.metrics import Figure

DROP, RISE = Limit(max_drop=0.05), Limit(max_rise="25%")


class Score:
    """Cases differ, and a trial is off its case's mean by `sd`. Only a `share` of them fall."""

    name, limit = "f1", DROP

    def __init__(self, fall=0.0, sd=0.15, share=1.0):
        self.fall, self.sd, self.share = fall, sd, share

    def case(self, random, place):
        """The base's mean and this change's. `place` is from 0 to 1."""
        mean = random.uniform(0.6, 0.9)
        return mean, mean - self.fall / self.share * (place < self.share)

    def trial(self, random, mean, _clock):
        return random.gauss(mean, self.sd)


class PassOrFail(Score):
    def trial(self, random, mean, _clock):
        return float(random.random() < mean)


class Cost:
    """Log-normal, within a case and `between` cases. A `runaway` trial has a Pareto tail too."""

    name, limit = "cost", RISE

    def __init__(self, rise=0.0, sd=0.4, between=0.5, runaway=0.0):
        self.rise, self.sd, self.between, self.runaway = rise, sd, between, runaway

    def case(self, random, _place):
        size = random.lognormvariate(0, self.between)
        return size, size * (1 + self.rise)

    def trial(self, random, size, _clock):
        loop = 5 * random.paretovariate(1.5) if random.random() < self.runaway else 1
        return size * loop * exp(random.gauss(0, self.sd))


class Latency(Cost):
    """The provider slows steadily, to twice in 300 calls, and swings 2.7-fold every 150."""

    name = "latency"

    def trial(self, random, size, clock):
        return super().trial(random, size, clock) * (1 + clock / 300) * exp(sin(clock / 24) / 2)


class Simulated:
    """The gate's sampler, over a suite with one metric for each of `kinds`."""

    block_size = 1

    def __init__(self, random, kinds, cases, control):
        self.random, self.kinds, self.has_control, self.calls = random, kinds, control, 0
        self.ids = [str(number) for number in range(cases)]
        self.means = {
            kind: {id: kind.case(random, (int(id) + 0.5) / cases) for id in self.ids}
            for kind in kinds
        }

    def sample(self, requests):
        observed = []
        for case, side, *_ in requests:
            self.calls += 1
            metrics = {
                kind.name: kind.trial(self.random, means[case][side == "candidate"], self.calls)
                for kind, means in self.means.items()
            }
            observed.append(Observation(Status.PASS, metrics))
        return observed

    def control(self):
        return Control(ControlKind.INDEPENDENT if self.has_control else ControlKind.NONE)

    open_control = control

    def limited(self, kind, trials, recorded):
        before, now = (self._run(kind, side, trials) for side in (0, 1))
        stored, screened = (mean_of(over_cases(run), len(run)) for run in (before, now))
        return Limited(
            kind.name,
            kind.limit,
            Reason.STABLE if recorded else Reason.UNRECORDED,
            self.ids,
            {id: figure.mean for id, figure in zip(self.ids, now, strict=True)},
            stored if recorded else None,
            screened,
            recorded_cases=self.ids,
            recorded_count=len(self.ids),
        )

    def _run(self, kind, side, trials):
        figures = []
        for means in self.means[kind].values():
            values = [kind.trial(self.random, means[side], 0) for _ in range(trials)]
            mean = sum(values) / trials
            spread = (sum([(value - mean) ** 2 for value in values]) / (trials - 1)) ** 0.5
            figures.append(Figure(mean, spread, trials))
        return figures


def heavy(rise):
    return Cost(rise, between=1.5, runaway=0.02)


ROWS = {
    "Score: nothing changed": ([Score()], {}),
    "Score falls 0.05": ([Score(0.05)], {}),
    "Score falls 0.10": ([Score(0.10)], {}),
    "Score falls 0.15": ([Score(0.15)], {}),
    "Score falls 0.05, all in a tenth of the cases": ([Score(0.05, share=0.1)], {}),
    "Score falls 0.15, all in a fifth of the cases": ([Score(0.15, share=0.2)], {}),
    "Score of 0 or 1 falls 0.05": ([PassOrFail(0.05)], {}),
    "Score of 0 or 1 falls 0.20": ([PassOrFail(0.2)], {}),
    "Score falls 0.15, 20 cases": ([Score(0.15)], {"cases": 20}),
    "Score, no stored figure: nothing changed": ([Score()], {"recorded": False}),
    "Score, no stored figure: falls 0.15": ([Score(0.15)], {"recorded": False}),
    "Cost: nothing changed": ([Cost()], {}),
    "Cost rises 25%": ([Cost(0.25)], {}),
    "Cost rises 60%": ([Cost(0.6)], {}),
    "Heavy-tailed cost: nothing changed": ([heavy(0)], {}),
    "Heavy-tailed cost rises 25%": ([heavy(0.25)], {}),
    "Heavy-tailed cost rises 60%": ([heavy(0.6)], {}),
    "Cost with log sd 1 rises 25%": ([Cost(0.25, sd=1)], {}),
    "Cost with log sd 1 rises 60%": ([Cost(0.6, sd=1)], {}),
    "Drifting latency: nothing changed": ([Latency()], {}),
    "Drifting latency rises 25%": ([Latency(0.25)], {}),
    "Drifting latency rises 60%": ([Latency(0.6)], {}),
    "Three limits: nothing changed": ([Score(), Cost(), Latency()], {}),
    "No control: nothing changed": ([Score(), Cost()], {"control": False}),
    "No control: score falls 0.05": ([Score(0.05)], {"control": False}),
    "No control: score falls 0.10": ([Score(0.10)], {"control": False}),
    "No control: cost rises 25%": ([Cost(0.25)], {"control": False}),
    "No control: cost rises 60%": ([Cost(0.6)], {"control": False}),
    "No control: heavy-tailed cost rises 25%": ([heavy(0.25)], {"control": False}),
    "No control: heavy-tailed cost rises 60%": ([heavy(0.6)], {"control": False}),
}


def measure(row, repetitions, seed=0):
    """The shares that were blocked and that were only warned of, and the mean extra calls."""
    kinds, settings = ROWS[row]
    random, seen = Random(f"{seed} {row}"), Counter()
    for _ in range(repetitions):
        suite = Simulated(random, kinds, settings.get("cases", 200), settings.get("control", True))
        limited = [suite.limited(kind, 5, settings.get("recorded", True)) for kind in kinds]
        # The suite's cases have taken their share of the bound.
        allowance = Allowance(parts=1 + len(limited))
        allowance.turn(needed=True)
        verdicts = {each.verdict for each in hold_to_limits(limited, suite, allowance).values()}
        seen["blocked"] += "blocked" in verdicts
        seen["warned"] += "blocked" not in verdicts and verdicts != {"within"}
        seen["calls"] += suite.calls
    return {key: total / repetitions for key, total in seen.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="Only the rows that hold one of these.")
    parser.add_argument("--repetitions", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    table = []
    for row in ROWS:
        if not given.words or any(word in row for word in given.words):
            found = measure(row, given.repetitions, given.seed)
            table.append(
                [row, f"{found['blocked']:.1%}", f"{found['warned']:.1%}", round(found["calls"])]
            )
    print(tabulate(table, ["Scenario", "Blocked", "Only warned", "Extra calls"], "github"))


if __name__ == "__main__":
    main()
