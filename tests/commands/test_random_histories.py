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
from tests.support.skills import SKILLS, Skills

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


def harmless_push(skills, random):
    """Edits a file, a case's tags or the baseline, or adds a case."""
    skill, name = random.choice(SKILLS), random.choice(sorted(skills.cases))
    match random.choice(["file", "file", "retag", "add", "record"]):
        case "file":
            paths = [
                "README.md",
                "AGENTS.md",
                "skills/untested/SKILL.md",
                f"skills/{skill}/more.md",
            ]
            skills.append(random.choice(paths))
        case "retag":
            skills.add_case(name, *random.sample([skill, "smoke"], random.randrange(3)))
        case "add":
            skills.add_case(f"{skill}-{len(skills.cases)}", skill)
        case "record":
            skills.evalgate("baseline", "--trials", random.choice([5, 6]), expect=0)
    skills.commit()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(HISTORIES // 3))
def test_neither_tags_nor_stored_trials_hide_a_break_in_a_watched_file(project, seed):
    """Two branches share one store, as they do in a clone."""
    random, gate = Random(seed), ["", 'policy = "strict"'][seed % 2]
    skills = Skills(project.root).set_up('reuse = "7d"', gate)
    on_base = dict(skills.cases)
    for branch in ("one", "two"):
        skills.git("checkout", "--quiet", "-b", branch, "main")
        skills.cases = dict(on_base)
        for _ in range(CHANGES):
            harmless_push(skills, random)
            skills.evalgate("check", expect=0)

        victim = random.choice(sorted(on_base))
        path = random.choice(["AGENTS.md", *[f"skills/{victim[:3]}/SKILL.md"] * 2])
        skills.append(path, f"break {victim}")
        assert skills.json("check", expect=1).verdicts[victim] == "regressed"
        skills.append("README.md")
        assert skills.json("check", expect=1).verdicts[victim] == "regressed"
        skills.git("revert", "--no-edit", "HEAD~1")
        skills.evalgate("check", expect=0)

    # A branch whose agent ignores the break stores passes for it, which are of no use to another.
    skills.git("checkout", "--quiet", "-b", "planting", "main")
    skills.append(path, f"break {victim}")
    skills.git("branch", "honest")
    skills.write("agent.sh", "echo right")
    skills.evalgate("check", expect=0)
    skills.git("checkout", "--quiet", "--force", "honest")
    assert skills.json("check", expect=1).verdicts[victim] == "regressed"
