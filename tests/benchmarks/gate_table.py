"""How often the gate blocks, and at what cost: python -m tests.benchmarks.gate_table"""

import argparse
from collections import defaultdict
from pathlib import Path
from random import Random
from statistics import fmean

from tabulate import tabulate

from evalgate.gate.recording import TRIALS_WITH_NO_CONTROL, earns_stability, extra_trials
from evalgate.gate.sampler import Allowance, ControlKind
from tests.benchmarks.gate_simulation import (
    MODELS,
    OTHER_SHAPES,
    RandomSampler,
    SimulatedSuite,
    check_with_shared_draws,
    profile,
    screen,
)

NONE, UNKNOWN = ControlKind.NONE, ControlKind.UNKNOWN
ROWS = {
    "unchanged": "Nothing changed: blocked or inconclusive",
    "drift": "One case fails on both sides (drift): blocked",
    "zero": "One case falls to 0%: blocked",
    "half": "One case falls to 50%: blocked",
    "slip": "One case slips from 99% to 80%: blocked",
    "broad": "A third of the cases lose a fifth of their passes: blocked",
    "broad seen": "The same: blocked or amber",
    "fifth": "Every case loses a fifth: blocked or amber",
    "unstable": "Every case under 90% falls to 0%: blocked or amber",
    "warned": "Nothing changed: any warning",
    "ten": "Nothing changed, ten suites in one check: blocked",
    "nightly": "Nothing changed, `--fail-on drifted`: blocked",
    "nightly drift": "One case drifts to 0%, `--fail-on drifted`: blocked",
    "calls": "Calls when nothing changed, over cases × trials",
    "quick calls": "`--quick`: calls when nothing changed",
    "quick unchanged": "`--quick`: nothing changed, blocked or inconclusive",
    "quick zero": "`--quick`: one case falls to 0%, blocked",
    "unknown unchanged": "Control not known to be independent, no change: blocked or inconclusive",
    "unknown warned": "The same: any warning",
    "unknown drift": "The same: one case fails on both sides, `regressed`",
    "alone unchanged": "No control: nothing changed, blocked or inconclusive",
    "alone zero": "No control: one case falls to 0%, blocked",
    "alone half": "No control: one case falls to 50%, blocked",
    "alone plain": "No control: 60 steady cases fall to 40%, blocked",
    "alone broad": "No control: a third lose a fifth, blocked or amber",
    "alone noted": "No control: nothing changed, any warning",
    "recorded": "Cases with a true rate ≥ 97% recorded as stable",
}
SMALL_ROWS = {
    "calls": "Nothing changed, 5 trials: mean calls",
    "most calls": "The same: the most calls",
    "unchanged": "The same: blocked or inconclusive",
    "warned": "The same: any warning",
    "one calls": "Nothing changed, 1 trial: mean calls",
    "most one calls": "The same: the most calls",
    "one unchanged": "The same: blocked or inconclusive",
    "one warned": "The same: any warning",
    "zero": "One case falls to 0%: blocked",
    "one zero": "The same, with 1 trial",
    "half": "One case falls to 50%: blocked",
    "fifth": "Every case loses a fifth: blocked or amber",
    "unrecorded unchanged": "No baseline: nothing changed, blocked or inconclusive",
    "unrecorded calls": "No baseline: nothing changed, mean calls",
    "unrecorded zero": "No baseline: one case falls to 0%, blocked",
    "unrecorded half": "No baseline: one case falls to 50%, blocked",
}
STRICT_ROWS = ("unchanged", "drift", "zero", "half", "slip", "broad", "calls", "recorded")


def measure(name, policy, repetitions, cases=200, trials=5, seed=0, *, small=False):
    """The mean of each row over seeded repetitions, or the largest where its name says "most"."""
    random, draw_rate = Random(f"{seed} {Path(name).name} {policy}"), profile(name)
    seen = defaultdict(list)

    def drawn(size=cases, trials=trials, **settings):
        """A suite, and a good case in it."""
        while True:
            rates = [draw_rate(random) for _ in range(size)]
            suite = SimulatedSuite(random, rates, trials, policy, **settings)
            if victims := [case for case in suite.stable if suite.rates[case] >= 0.95]:
                return suite, random.choice(victims)

    for _ in range(repetitions):
        rows = [*(_in_a_small_suite(drawn) if small else _scenarios(*drawn()))]
        rows += _in_other_suites(drawn, cases) if policy == "confirm" and not small else ()
        for row, value in rows:
            seen[row].append(value)
    return {row: (max if "most" in row else fmean)(values) for row, values in seen.items()}


def _in_a_small_suite(drawn):
    for prefix, trials in (("one ", 1), ("", 5)):
        suite, victim = drawn(20, trials)
        unchanged = suite.check()
        yield f"{prefix}calls", unchanged.calls
        yield f"most {prefix}calls", unchanged.calls
        yield f"{prefix}unchanged", unchanged.stopped
        yield f"{prefix}warned", bool(unchanged.warnings)
        yield f"{prefix}zero", suite.check({victim: 0}).blocked
    yield "half", suite.check({victim: 0.5}).blocked
    yield "fifth", _flagged(suite.check(_less_a_fifth(suite)))
    unrecorded = suite.check(recorded=False)
    yield "unrecorded unchanged", unrecorded.stopped
    yield "unrecorded calls", unrecorded.calls
    yield "unrecorded zero", suite.check({victim: 0}, recorded=False).blocked
    yield "unrecorded half", suite.check({victim: 0.5}, recorded=False).blocked


def _scenarios(suite, victim):
    whole = len(suite.rates) * suite.trials
    unchanged = suite.check()
    yield "unchanged", unchanged.stopped
    yield "calls", unchanged.calls / whole
    drifted = suite.check(drift={victim: 0})
    yield "drift", drifted.blocked
    yield "zero", suite.check({victim: 0}).blocked
    yield "half", suite.check({victim: 0.5}).blocked
    yield "slip", suite.check({victim: 0.8}, drift={victim: 0.99}).blocked
    broad = suite.check(_a_third_less_a_fifth(suite))
    yield "broad", broad.blocked
    stable = set(suite.stable)
    yield from (("recorded", case in stable) for case, rate in suite.rates.items() if rate >= 0.97)
    if suite.policy == "strict":
        return
    yield "broad seen", _flagged(broad)
    yield "warned", bool(unchanged.warnings)
    yield "nightly", unchanged.stopped or "drifted" in unchanged.warnings
    yield "nightly drift", drifted.blocked or "drifted" in drifted.warnings
    yield "fifth", _flagged(suite.check(_less_a_fifth(suite)))
    if unstable := [case for case, rate in suite.rates.items() if rate < 0.9]:
        yield "unstable", _flagged(suite.check(dict.fromkeys(unstable, 0)))
    quick = suite.check(quick=True)
    yield "quick calls", quick.calls / whole
    yield "quick unchanged", quick.stopped
    yield "quick zero", suite.check({victim: 0}, quick=True).blocked
    unknown = suite.check(control=UNKNOWN)
    yield "unknown unchanged", unknown.stopped
    yield "unknown warned", bool(unknown.warnings)
    yield "unknown drift", suite.check(drift={victim: 0}, control=UNKNOWN).blocked


def _in_other_suites(drawn, cases):
    suite, victim = drawn(baseline_trials=TRIALS_WITH_NO_CONTROL)
    random, alone = suite.random, suite.check(control=NONE)
    yield "alone unchanged", alone.stopped
    yield "alone noted", bool(alone.warnings)
    yield "alone zero", suite.check({victim: 0}, control=NONE).blocked
    yield "alone half", suite.check({victim: 0.5}, control=NONE).blocked
    yield "alone broad", _flagged(suite.check(_a_third_less_a_fifth(suite), control=NONE))
    rates = [*random.choices([*suite.rates.values()], k=max(cases - 60, 0)), *[0.99] * 60]
    steady = SimulatedSuite(random, rates, suite.trials, baseline_trials=TRIALS_WITH_NO_CONTROL)
    fallen = dict.fromkeys([*steady.rates][-60:], 0.4)
    yield "alone plain", steady.check(fallen, control=NONE).blocked
    allowance = Allowance(parts=10)
    yield "ten", any(drawn()[0].check(allowance=allowance).blocked for _ in range(10))


def _a_third_less_a_fifth(suite):
    third = suite.random.sample(list(suite.rates), len(suite.rates) // 3)
    return {case: 0.8 * suite.rates[case] for case in third}


def _less_a_fifth(suite):
    return {case: 0.8 * rate for case, rate in suite.rates.items()}


def _flagged(checked):
    return checked.stopped or bool(checked.warnings)


def other_figures(repetitions, seed=0):
    """Those that need no profile."""
    random = Random(seed)
    for control in (True, False):
        runs = [
            check_with_shared_draws(random, [0.9] * 20, control=control) for _ in range(repetitions)
        ]
        label = "Nothing changed, 20 cases at 90% that share one draw in each launch"
        share = fmean(run.stopped for run in runs)
        yield f"{label}{'' if control else ', no control'}: blocked", f"{share:.1%}"
    for rate in (0.7, 0.99):
        rates = dict.fromkeys(map(str, range(20 * repetitions)), rate)
        again = extra_trials(screen(random, rates, 5), RandomSampler(random, rates), rates)
        share = fmean(earns_stability(counts, "confirm") for counts in again.values())
        yield f"A flaky case, now at {rate:.0%}, is recorded again: made stable", f"{share:.1%}"


def mass_break(repetitions, seed=0):
    """Half of 200 cases, each passing 99% of the time, change at once."""
    random = Random(seed)
    for label, rate, drifts, control in (
        ("fall to 0%", 0, False, ControlKind.INDEPENDENT),
        ("fall to 0%, no control", 0, False, NONE),
        ("fall to 50%", 0.5, False, ControlKind.INDEPENDENT),
        ("drift to 0%", 0, True, ControlKind.INDEPENDENT),
    ):
        runs = []
        for _ in range(repetitions):
            suite = SimulatedSuite(random, [0.99] * 200)
            fallen = dict.fromkeys(suite.stable[:100], rate)
            runs.append(suite.check(fallen, drift=fallen if drifts else None, control=control))
        named = fmean(sum(r.verdict == "regressed" for r in run.cases.values()) for run in runs)
        calls, rounds = fmean(run.calls for run in runs), fmean(run.rounds for run in runs)
        yield f"100 of 200 cases {label}", f"{named:.1f}", f"{calls - 1000:.0f}", f"{rounds:.0f}"


def _rows(labels, columns, calls_format):
    for row, label in labels.items():
        style = calls_format if "calls" in row else ".1%"
        yield [label, *(format(column.get(row, 0), style) for column in columns)]


def _print(rows, headers):
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    shapes = ", ".join(MODELS | OTHER_SHAPES)
    parser.add_argument("profiles", nargs="*", help=f"{shapes}, or a file of one pass rate a line")
    parser.add_argument("--repetitions", type=int, default=1000)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--policy", choices=("confirm", "strict"), help="default: both")
    parser.add_argument("--small", action="store_true", help="only the table for 20 cases")
    options = parser.parse_args()
    names = options.profiles or list(MODELS)
    sizes = (options.repetitions, options.cases, options.trials, options.seed)
    headers = [Path(name).stem for name in names]
    columns = [measure(name, "confirm", *sizes, small=True) for name in names]
    _print(_rows(SMALL_ROWS, columns, ".0f"), ["20 cases", *headers])
    if options.small:
        return
    for policy in [options.policy] if options.policy else ["confirm", "strict"]:
        rows = ROWS if policy == "confirm" else {row: ROWS[row] for row in STRICT_ROWS}
        columns = [measure(name, policy, *sizes) for name in names]
        _print(_rows(rows, columns, ".2f"), [f"`{policy}`", *headers])
    _print(
        mass_break(max(options.repetitions // 20, 1), options.seed),
        ["Mass break", "Named regressed", "Calls after the first 1,000", "Rounds"],
    )
    _print(other_figures(options.repetitions, options.seed), ["Scenario", "Share"])


if __name__ == "__main__":
    main()
