"""How often `--explain` names the right hunks: python -m tests.benchmarks.cause_table"""

import argparse
from random import Random
from statistics import fmean

from tabulate import tabulate

from evalgate.gate.sampler import Status
from evalgate.history.bisection import PartSearch

# The command's ceiling, and the trials with which it first sees how the whole change fails.
MOST_TRIALS, FIRST_TRIALS = 300, 2
# Each gives how many hunks are at fault, whether `all` or `any` of them break it, and the rates.
SCENARIOS = {
    "One hunk: 99% to 2%": (1, all, 0.99, 0.02),
    "One hunk: 99% to 50%": (1, all, 0.99, 0.5),
    "One hunk: 90% to 20%": (1, all, 0.9, 0.2),
    "Two hunks are needed": (2, all, 0.99, 0.02),
    "Either of two is enough": (2, any, 0.99, 0.02),
    "No hunk: it stays at 70%": (0, all, 0.7, 0.7),
}


class OutOfTrials(Exception):
    pass


def search_once(random, size, at_fault, breaks, before, after):
    culprits, calls = set(random.sample(range(size), at_fault)), FIRST_TRIALS

    def sample(chosen, trials):
        nonlocal calls
        if calls + trials > MOST_TRIALS + FIRST_TRIALS:
            raise OutOfTrials
        calls += trials
        rate = after if breaks(hunk in chosen for hunk in culprits) else before
        return [Status.PASS if random.random() < rate else Status.WRONG for _ in range(trials)]

    try:
        named = {hunk for each in PartSearch(sample).find(range(size)) for hunk in each.parts}
    except OutOfTrials:
        named = set()
    right, wrong = bool(named) and named == culprits, bool(named - culprits)
    return right, bool(named) and named < culprits, wrong, not named, calls


def measure(scenario, repetitions, size=12):
    random = Random(f"{scenario} {size}")
    runs = [search_once(random, size, *SCENARIOS[scenario]) for _ in range(repetitions)]
    columns = ("right", "one of two", "wrong", "could not tell", "calls")
    means = dict(zip(columns, map(fmean, zip(*runs, strict=True)), strict=True))
    return means | {"most calls": max(run[-1] for run in runs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=1000)
    parser.add_argument("--hunks", type=int, default=12)
    options = parser.parse_args()
    rows = [{"": name, **measure(name, options.repetitions, options.hunks)} for name in SCENARIOS]
    print(tabulate(rows, "keys", "github", floatfmt=("", *[".1%"] * 4, ".1f", ".0f")))


if __name__ == "__main__":
    main()
