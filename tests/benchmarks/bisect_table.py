"""How often bisection names the right commit: python -m tests.benchmarks.bisect_table"""

import argparse
from random import Random
from statistics import fmean

from tabulate import tabulate

from evalgate.gate.sampler import Status
from evalgate.history.bisection import Bisection
from evalgate.records.runs import Rate


class History:
    """Commits with known pass rates; None cannot run."""

    def __init__(self, random, rates):
        self.random, self.rates = random, rates
        self.calls = 0
        self.checkouts = set()

    def sample(self, index, trials):
        self.checkouts.add(index)
        if self.rates[index] is None:
            return None
        self.calls += trials
        return [Status.PASS if self._passes(index) else Status.WRONG for _ in range(trials)]

    def stored_runs(self):
        return {
            index: Rate(passes=sum(self._passes(index) for _ in range(5)), trials=5)
            for index in range(len(self.rates))
        }

    def _passes(self, index):
        return self.random.random() < self.rates[index]


def measure(before, after, repetitions, size=64, stored=False):
    random, runs = Random(f"{before} {after} {size} {stored}"), []
    for _ in range(repetitions):
        culprit = random.randrange(1, size)
        history = History(random, [before] * culprit + [after] * (size - culprit))
        known = history.stored_runs() if stored else {}
        named = Bisection(range(size), history.sample, known).run().first_bad
        right = named == culprit and after < before
        runs.append((right, named is not None and not right, history.calls, len(history.checkouts)))
    right, wrong, calls, checkouts = zip(*runs, strict=True)
    return {
        "right": fmean(right),
        "wrong": fmean(wrong),
        "calls": fmean(calls),
        "most calls": max(calls),
        "checkouts": fmean(checkouts),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=1000)
    parser.add_argument("--commits", type=int, default=64)
    options = parser.parse_args()
    rows = []
    for before, after, stored in (
        (1, 0, False),
        (0.98, 0.3, False),
        (0.98, 0.3, True),
        (0.98, 0.5, False),
        (0.85, 0.2, False),
        (0.7, 0.7, False),
    ):
        label = f"{before:.0%} to {after:.0%}{', every commit stored' * stored}"
        rows.append(
            {"fall": label, **measure(before, after, options.repetitions, options.commits, stored)}
        )
    print(tabulate(rows, "keys", "github", floatfmt=("", ".1%", ".1%", ".0f", ".0f", ".1f")))


if __name__ == "__main__":
    main()
