"""The gate's error rates and calls with `reuse` on: python -m tests.benchmarks.reuse_gate

The gate's own code decides. The store and the model are simulated.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from random import Random
from statistics import fmean

from tabulate import tabulate

from evalgate.gate.control import Records
from evalgate.gate.holds import is_stable
from evalgate.gate.recording import extra_trials, record_status
from evalgate.gate.sampler import Allowance, Control, ControlKind, Screened, TrialRequest
from evalgate.gate.stored_answers import SPOT_CHECKED, why_not_reusable
from evalgate.gate.verdicts import decide
from evalgate.records.runs import Counts
from tests.benchmarks.gate_simulation import MODELS, PASS, WRONG, hold, profile

TRIALS = 5
PUSHES, PROMPT_PUSHES = 20, (0, 7, 14)
ROWS = {
    "unchanged": "Nothing changed: blocked or inconclusive",
    "reworded": "A harmless change to the prompt: blocked or inconclusive, for each push",
    "warned": "Nothing changed: any warning",
    "prompt zero": "The prompt breaks one case: blocked",
    "code zero": "The code breaks one case: blocked",
    "prompt half": "The prompt takes one case to 50%: blocked",
    "code half": "The code takes one case to 50%: blocked",
    "alone unchanged": "No control: nothing changed, blocked or inconclusive",
    "alone zero": "No control: the code breaks one case, blocked",
    "stopped": "Nothing changed: reuse stops",
    "provider zero": "Every case fails behind the address: reuse stops",
    "provider half": "Every case loses half behind the address: reuse stops",
    "same calls": "Calls: no request changed since the last check",
    "tenth calls": "Calls: a tenth of the cases' requests changed",
    "pushes calls": "Calls: 20 pushes, of which 3 change the prompt",
}


@dataclass
class Commit:
    # For each case, a name for its request, and how often the answer to that is right.
    requests: dict
    # For some cases, the share of right answers that the code leaves right.
    spared: dict = field(default_factory=dict)

    def reworded(self, name, cases):
        return Commit(self.requests | {case: (name, self.requests[case][1]) for case in cases})


class StoredSampler:
    """One check. An answer is whether it is right, and a draw for what code makes of it."""

    block_size = 1

    def __init__(self, random, store, candidate, base, *, reusing=True):
        self.random, self.store, self.reusing = random, store, reusing
        self.commits = {"candidate": candidate, "control": base}
        self.stored = {key: len(answers) for key, answers in store.items()}
        self.taken, self.given = Counter(), defaultdict(list)
        self.calls = 0

    def sample(self, requests):
        return [*map(self._trial, requests)]

    def _trial(self, request):
        commit, case = self.commits[request.side], request.case
        name, rate = commit.requests[case]
        key, screens = (case, name), request.step in ("screen", "retry")
        reused = screens and self.reusing and self.taken[key] < self.stored.get(key, 0)
        if reused:
            answer = self.store[key][self.taken[key]]
            self.taken[key] += 1
        else:
            answer = self.random.random() < rate, self.random.random()
            self.store[key].append(answer)
            self.calls += 1
        if screens:
            self.given[case].append(answer)
        return (PASS if _passes(commit, case, answer) else WRONG)._replace(fresh=not reused)

    def screen(self, step="screen"):
        """Each case's counts, and the cases that got a stored answer."""
        counts, reused = {}, set()
        for case in self.commits["candidate"].requests:
            seen = self.sample([TrialRequest(case, "candidate", step)] * TRIALS)
            passes = sum(each.status is PASS.status for each in seen)
            counts[case] = Counts(passes=passes, trials=TRIALS)
            reused |= {case for each in seen if not each.fresh}
        return counts, reused

    def same_as_base(self, members):
        def is_same(case):
            ours, base = self.commits.values()
            return ours.requests[case][0] == base.requests[case][0] and all(
                _passes(ours, case, answer) == _passes(base, case, answer)
                for answer in self.given[case]
            )

        return {member for member in members if is_same(member[0])}

    def control(self):
        if self.commits["control"]:
            return Control(ControlKind.INDEPENDENT)
        return Control(ControlKind.NONE, "it is simulated")

    open_control = control


def _passes(commit, case, answer):
    return answer[0] and answer[1] < commit.spared.get(case, 1)


@dataclass
class Checked:
    blocked: bool
    stopped: bool
    warned: bool
    stopped_reusing: bool
    calls: int


class Suite:
    def __init__(self, random, rates):
        self.random, self.store = random, defaultdict(list)
        self.main = Commit({str(number): ("main", rate) for number, rate in enumerate(rates)})
        recording = StoredSampler(random, self.store, self.main, None, reusing=False)
        self.baseline = extra_trials(recording.screen()[0], recording)
        self.stable = [case for case, rate in self.baseline.items() if is_stable(rate, "confirm")]
        # A baseline's own answers pass its stable cases, which flatters reuse. So they are old.
        self.store.clear()
        self.check(self.main)

    def check(self, commit, *, base=True, reusing=True, store=None):
        store = self.store if store is None else store
        base = self.main if base is True else base
        sampler = StoredSampler(self.random, store, commit, base, reusing=reusing)
        counts, reused = sampler.screen()
        spot = [case for case in self.stable if case in reused and not counts[case].failures]
        spot = self.random.sample(spot, min(SPOT_CHECKED, len(spot)))
        outdated = spot and why_not_reusable({case: counts[case] for case in spot}, sampler)
        if outdated:
            sampler.reusing = False
            store.clear()
            counts, reused = sampler.screen("again")
        cases = [
            Screened(
                case,
                hold(self.baseline[case]),
                now,
                reused=case in reused,
                answers_kept=sampler.reusing,
            )
            for case, now in counts.items()
        ]
        flaky = sum(record_status(each, "confirm") == "flaky" for each in self.baseline.values())
        decision = decide(cases, "confirm", Records(len(cases), flaky), sampler, Allowance())
        verdicts = {decided.verdict for decided in decision.cases.values()}
        blocked = "regressed" in verdicts or decision.group is not None
        return Checked(
            blocked=blocked,
            stopped=blocked or "unmeasured" in verdicts or decision.unsettled is not None,
            warned=bool(decision.weaker) or "drifted" in verdicts,
            stopped_reusing=bool(outdated),
            calls=sampler.calls,
        )

    def aside(self, commit, **how):
        """A check that leaves the store as it is."""
        store = defaultdict(list, {key: [*answers] for key, answers in self.store.items()})
        return self.check(commit, store=store, **how)


def scenarios(suite, victim, *, pushes):
    main, every = suite.main, [*suite.main.requests]
    without = suite.aside(main, reusing=False).calls
    same = suite.check(main)
    yield from {"unchanged": same.stopped, "warned": same.warned}.items()
    yield from {"stopped": same.stopped_reusing, "same calls": same.calls / without}.items()
    yield "tenth calls", suite.aside(main.reworded("new", every[::10])).calls / without
    for name, rate in (("zero", 0), ("half", 0.5)):
        prompt = main.reworded("new", every)
        prompt.requests[victim] = ("new", rate)
        yield f"prompt {name}", suite.aside(prompt).blocked
        code = Commit(main.requests, {victim: rate / main.requests[victim][1]})
        yield f"code {name}", suite.aside(code).blocked
        behind = Commit({case: ("main", was * rate) for case, (_, was) in main.requests.items()})
        yield f"provider {name}", suite.aside(behind, base=behind).stopped_reusing
    yield "alone unchanged", suite.aside(main, base=None).stopped
    yield "alone zero", suite.aside(Commit(main.requests, {victim: 0}), base=None).blocked
    if pushes:
        commit, calls = main, 0
        for push in range(PUSHES):
            commit = main.reworded(push, every) if push in PROMPT_PUSHES else commit
            checked = suite.check(commit)
            calls += checked.calls
            yield "reworded", checked.stopped
        yield "pushes calls", calls / (PUSHES * without)


def measure(name, repetitions, cases=200, seed=0):
    random, draw_rate, seen = Random(f"{seed} {name}"), profile(name), defaultdict(list)
    while (done := len(seen["unchanged"])) < repetitions:
        suite = Suite(random, [draw_rate(random) for _ in range(cases)])
        if victims := [case for case in suite.stable if suite.main.requests[case][1] >= 0.95]:
            for row, value in scenarios(suite, random.choice(victims), pushes=done % 10 == 0):
                seen[row].append(value)
    return {row: fmean(values) for row, values in seen.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profiles", nargs="*", default=[*MODELS], help="names, or files of rates")
    parser.add_argument("--repetitions", type=int, default=1000)
    asked = parser.parse_args()
    columns = [measure(name, asked.repetitions) for name in asked.profiles]
    rows = [
        [text, *(f"{each[row]:.3f}" if "calls" in row else f"{each[row]:.1%}" for each in columns)]
        for row, text in ROWS.items()
    ]
    print(tabulate(rows, ["", *asked.profiles], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
