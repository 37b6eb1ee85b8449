"""Short histories of everyday steps, in which the truth about each case is known."""

import json
import os
from random import Random

import pytest

pytestmark = pytest.mark.slow

MODES = [
    {"settings": "control = true\ntrials = 2"},
    {"settings": "control = false\ntrials = 2"},
    {"settings": "trials = 2"},
    {"settings": "trials = 2", "gate": 'policy = "strict"'},
]
HISTORIES = int(os.environ.get("EVALGATE_HISTORIES", "8"))
CHANGES = 3


class History:
    """A case is known by its input, which never changes, so that the model can tell them apart."""

    def __init__(self, scripted, random):
        self.project, self.random = scripted, random
        self.cases = {text: {"id": text, "input": text, "expected": "right"} for text in "abcde"}
        self.broken = set()
        self.steps = []

    def take(self, step):
        text = self.random.choice(sorted(self.cases))
        self.steps.append(f"{step} {text}")
        getattr(self, step)(text)
        self.project.write_cases(self.cases.values())
        self.project.write("prompt.json", json.dumps(dict.fromkeys(self.broken, "F")))
        self.project.commit()

    def edit(self, text):
        self.cases[text]["expected"] = self.random.choice(["right.", "Right.", "Right", "RIGHT"])

    def rename(self, text):
        self.cases[text]["id"] = f"{text}{len(self.steps)}"

    def remove(self, text):
        if len(self.cases) > 2:
            del self.cases[text]

    def sign_off(self, text):
        # A case that has no record yet cannot be signed off, which is exit 2.
        self.project.evalgate("accept", self.cases[text]["id"], "--reason", "Meant")

    def record(self, _):
        self.project.evalgate("baseline", "--demote", expect=0)

    def spoil(self, text):
        self.broken.add(text)


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_a_break_is_never_a_plain_pass_and_nothing_else_blocks(scripted, seed):
    random = Random(seed)
    scripted.recorded("abcde", **MODES[seed % len(MODES)])
    history = History(scripted, random)
    for change in range(CHANGES):
        steps = random.choices(["edit", "rename", "remove", "sign_off", "record"], k=3)
        for step in steps:
            history.take(step)
        assert scripted.json("check").code != 1, history.steps
        if change:
            before = scripted.git("rev-parse", "HEAD")
            cases = json.dumps(history.cases)
            for step in random.sample(["spoil", random.choice(["edit", "rename", "record"])], 2):
                history.take(step)
            ran = scripted.json("check")
            assert ran.code in (1, 3) or ran.warnings, history.steps
            scripted.git("reset", "--quiet", "--hard", before)
            history.cases, history.broken = json.loads(cases), set()
            history.steps.append("undo the last two")
        scripted.merge()
        history.steps.append("merge")
