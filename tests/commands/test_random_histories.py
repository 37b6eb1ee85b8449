"""Short histories of everyday steps, in which the truth about each case is known.

A break is never a plain pass. With no break a check never exits 1, and with no drift either it
exits 0. Whatever stops a change, the report's own command lets it through.
"""

import json
import os
import re
import shlex
from random import Random

import pytest

from tests.support.scripted import BASELINE

MODES = [
    {"settings": "control = true\ntrials = 2"},
    {"settings": "control = false\ntrials = 2"},
    {"settings": "trials = 2"},
    {"settings": "trials = 2", "gate": 'policy = "strict"'},
]
HISTORIES = int(os.environ.get("EVALGATE_HISTORIES", "12"))
CHANGES = 3
HARMLESS = ["add", "edit", "rename", "remove", "sign_off", "record", "loosen", "forget", "reword"]


class History:
    """A case is known by its input, which never changes, so that the model can tell them apart."""

    def __init__(self, scripted, random):
        self.project, self.random = scripted, random
        self.cases = {text: {"id": text, "input": text, "expected": "right"} for text in "abcde"}
        self.prompt, self.steps = {}, []

    def take(self, step, text=None):
        text = text or self.random.choice(sorted(self.cases))
        self.steps.append(f"{step} {text}")
        getattr(self, step)(text)
        self.project.write_cases(self.cases.values())
        self.project.write("prompt.json", json.dumps(self.prompt))
        self.project.commit()

    def add(self, _):
        text = f"new{len(self.steps)}"
        self.cases[text] = {"id": text, "input": text, "expected": "right"}

    def edit(self, text):
        self.cases[text]["expected"] = self.random.choice(["Right", "RIGHT", "right."])

    def rename(self, text):
        self.cases[text]["id"] = f"{text}-{len(self.steps)}"

    def remove(self, text):
        if text not in "abc":
            del self.cases[text]

    def sign_off(self, text):
        self.project.evalgate("accept", self.cases[text]["id"], "--reason", "Meant", expect=0)

    def record(self, _):
        self.project.evalgate("baseline", "--demote", expect=0)

    def forget(self, _):
        (self.project.root / BASELINE).unlink(missing_ok=True)

    def loosen(self, _):
        config = self.project.read("evalgate.toml")
        self.project.write("evalgate.toml", config.replace("trials = 2", "trials = 1"))

    def reword(self, _):
        self.prompt["nobody asks this"] = "P" * len(self.steps)

    def upgrade(self, _):
        """The baseline is now one that an earlier version graded."""
        if (self.project.root / BASELINE).exists():
            older = re.sub(r'"grading": \d+', '"grading": 2', self.project.read(BASELINE))
            self.project.write(BASELINE, older)

    def spoil(self, text):
        self.prompt[text] = "F"

    def check(self):
        """Returns the check, after seeing that the report's own command would get it through."""
        project, report = self.project, self.project.root.with_name("report.txt")
        ran = project.json("check", "--output", report)
        if ran.code:
            commands = re.findall(r"^ *evalgate (accept .*)", report.read_text(), re.MULTILINE)
            assert commands, (self.steps, report.read_text())
            project.evalgate(*shlex.split(commands[0].replace("…", "Meant")), expect=0)
            assert project.json("check").code == 0, self.steps
            project.git("reset", "--quiet", "--hard")
            project.git("clean", "--quiet", "--force", "-d")
        return ran

    def aside(self, *steps):
        """Checks a change of these steps on top of the base, and then drops it."""
        before, state = self.project.git("rev-parse", "HEAD"), json.dumps([self.cases, self.prompt])
        for step in steps:
            self.take(*step)
        ran = self.check()
        self.project.git("reset", "--quiet", "--hard", before)
        self.cases, self.prompt = json.loads(state)
        self.steps.append("drop those")
        return ran


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, HISTORIES))]
)
def test_a_break_is_never_a_plain_pass_and_nothing_else_blocks(scripted, seed):
    random, mode = Random(seed), MODES[seed % len(MODES)]
    scripted.set_up("abcde", **mode)
    scripted.git("checkout", "--quiet", "-b", "change")
    history = History(scripted, random)
    for _ in range(CHANGES):
        for step in [*random.choices(HARMLESS, k=3), "reword"]:
            history.take(step)
        assert history.check().code == 0, history.steps
        if random.random() < 0.3:
            history.take("upgrade")
        scripted.merge()
        history.steps.append("merge")

        victim = random.choice(sorted(history.cases))
        cover = random.choice(["edit", "rename", "remove", "record", "loosen", "forget", "reword"])
        broken = history.aside(("spoil", victim), (cover, victim))
        assert broken.code or broken.warnings, history.steps
        if "control = false" not in mode["settings"] and (cover != "remove" or victim in "abc"):
            assert broken.code == 1, history.steps

        # Only a control can tell drift from a break, and `strict` asks none.
        if mode in (MODES[0], MODES[2]):
            scripted.drift = {victim: "F"}
            drifted = history.aside(("reword",))
            assert drifted.code == 3 or (drifted.code == 0 and drifted.warnings), history.steps
            scripted.drift = {}
