"""How many launches past the first five the gate asks of a runner, under simulated noise.

python -m tests.benchmarks.launch_counts [--repetitions 1000] [--cases 20 200] [PROFILE...]
"""

import argparse
from random import Random
from statistics import fmean

from tabulate import tabulate

from evalgate.gate.holds import is_stable
from evalgate.gate.recording import extra_trials
from evalgate.gate.sampler import ControlKind
from tests.benchmarks.gate_simulation import MODELS, LaunchSampler, checked, profile, screen

TRIALS = 5


def one_suite(random, rates):
    """For each scenario, its further launches and whether it blocked."""
    rates = {str(number): rate for number, rate in enumerate(rates)}
    recording = LaunchSampler(random, rates)
    baseline = extra_trials(screen(random, rates, TRIALS), recording)
    yield "`baseline`", recording.launches, False

    def check(changes, trials=TRIALS):
        sampler = LaunchSampler(random, rates | changes, rates, ControlKind.UNKNOWN)
        found = checked(baseline, screen(random, rates | changes, trials), "confirm", sampler)
        return sampler.launches, found.blocked

    yield "Nothing changed", *check({})
    if steady := [c for c in rates if is_stable(baseline[c], "confirm") and rates[c] >= 0.99]:
        yield "A steady case breaks outright", *check({random.choice(steady): 0})
        yield "The same, with one trial", *check({random.choice(steady): 0}, trials=1)
        yield "It falls to 50%", *check({random.choice(steady): 0.5})


def figures(names, cases, repetitions, seed=0):
    random, runs = Random(seed), {}
    for name in names:
        draw = profile(name)
        for _ in range(repetitions):
            for scenario, *run in one_suite(random, [draw(random) for _ in range(cases)]):
                runs.setdefault(scenario, []).append(run)
    for scenario, each in runs.items():
        launches, blocked = zip(*each, strict=True)
        within = fmean(count <= 20 for count in launches)
        mean = f"{fmean(launches):.1f}"
        yield scenario, cases, mean, max(launches), f"{within:.1%}", f"{fmean(blocked):.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profiles", nargs="*", default=[*MODELS])
    parser.add_argument("--cases", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--repetitions", type=int, default=1000, help="For each profile.")
    options = parser.parse_args()
    rows = [
        row
        for cases in options.cases
        for row in figures(options.profiles, cases, options.repetitions)
    ]
    headers = ["Scenario", "Cases", "Mean", "Most", "At most 20", "Blocked"]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
