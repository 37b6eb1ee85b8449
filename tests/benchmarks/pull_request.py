"""What a pull request costs under each setting: python -m tests.benchmarks.pull_request

Four skills have five cases each, whose pass rates are drawn from a profile. Of six pushes, three
each edit another skill, and three edit only documents. A seventh breaks one stable case. The real
command runs, and the agent counts its own calls. `--choosing` times the choice of cases instead.
"""

import argparse
import json
import os
import resource
from pathlib import Path
from random import Random
from statistics import fmean, median
from tempfile import TemporaryDirectory

from evalgate.environments.git import OWN_IDENTITY
from tests.benchmarks.gate_simulation import profile
from tests.support.project import EVALGATE
from tests.support.skills import SKILLS, WATCH, Skills

WHOLE, REUSE = 'watch = ["AGENTS.md", "skills/**"]', 'reuse = "7d"'
SETTINGS = {
    "default": ("", ()),
    "two-trials": ("trials = 2\nbaseline_trials = 5", ()),
    "quick": ("", ("--quick",)),
    "reuse": (f"{WHOLE}\n{REUSE}", ()),
    "tags": (WATCH, ()),
    "tags-reuse": (f"{WATCH}\n{REUSE}", ()),
}
PUSHES = [path for skill in SKILLS[:3] for path in (f"skills/{skill}/SKILL.md", "README.md")]
CONFIG = """[suites.main]
dataset = "cases.jsonl"
target = { type = "python", function = "agent:answer" }
control = true
concurrency = 1
"""
AGENT = """import json, os, pathlib, random

OUTSIDE = pathlib.Path(os.environ["OUTSIDE"])
RATES = json.loads((OUTSIDE / "rates").read_text())

def answer(case):
    with (OUTSIDE / "calls").open("a") as log:
        print(case, file=log)
    skill = pathlib.Path("skills", case.split("-")[0], "SKILL.md").read_text()
    return "right" if f"break {case}" not in skill and random.random() < RATES[case] else "wrong"
"""


def start(folder, settings, rates):
    project = Skills.create(Path(folder) / "project")
    project.root.with_name("rates").write_text(json.dumps(rates))
    project.write("evalgate.toml", CONFIG + settings)
    project.write("agent.py", AGENT)
    project.write("AGENTS.md", "Be brief.")
    for skill in {case.split("-")[0] for case in rates}:
        project.write(f"skills/{skill}/SKILL.md", "")
    project.write_cases(
        {"id": case, "input": case, "expected": "right", "tags": [case.split("-")[0]]}
        for case in rates
    )
    project.commit()
    project.evalgate("baseline", expect=0)
    project.commit()
    project.git("checkout", "--quiet", "-b", "change")
    return project


def pull_request(name, rates):
    """Returns the six pushes' calls, how many were stopped, and whether the seventh was."""
    settings, flags = SETTINGS[name]
    with TemporaryDirectory() as folder:
        project, calls, stopped = start(folder, settings, rates), 0, 0
        for path in PUSHES:
            project.append(path)
            stopped += bool(project.evalgate("check", *flags).code)
            calls += len(project.calls)
        records = json.loads(project.read("baselines/main.json"))["cases"]
        victim = max(rates, key=lambda c: (records[c]["passes"] / records[c]["trials"], rates[c]))
        project.append(f"skills/{victim.split('-')[0]}/SKILL.md", f"break {victim}")
        return calls, stopped, project.evalgate("check", *flags).code == 1


def choosing():
    """Compares a check by tag with one that is told the same cases, in CPU seconds."""
    rates = {f"skill{tag}-{case}": 1 for tag in range(200) for case in range(10)}
    for name, settings in (("tags", WATCH), ("tags-reuse", f"{WATCH}\n{REUSE}")):
        with TemporaryDirectory() as folder:
            project = start(folder, f"trials = 1\n{settings}", rates)
            for number in range(20_000):
                place = f"skills/skill{number % 200}" if number % 4 == 0 else f"src/{number % 300}"
                project.write(f"{place}/file{number}.{('md', 'py', 'json')[number % 3]}", "")
            base = project.commit()
            project.append("skills/skill7/SKILL.md")

            def cpu(*flags, project=project, base=base):
                before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
                ran = project.json("check", "--base", base, *flags, expect=0, program=EVALGATE)
                assert len(ran.cases) == 10
                return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

            by_tag = median(cpu() for _ in range(3))
            project.edit("evalgate.toml", settings, "")
            told = median(cpu("--tag", "skill7", base=project.commit() + "~1") for _ in range(3))
            print(f"{name}: {by_tag:.2f} s of CPU, against {told:.2f} s with --tag and no watch")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", default=[*SETTINGS])
    parser.add_argument("--profile", default="agent")
    parser.add_argument("--repetitions", type=int, default=10)
    parser.add_argument("--choosing", action="store_true")
    options = parser.parse_args()
    os.environ.update(OWN_IDENTITY)
    if options.choosing:
        return choosing()
    draw, cases = profile(options.profile), [f"{skill}-{n}" for skill in SKILLS for n in range(5)]
    randoms = map(Random, range(options.repetitions))
    suites = [{case: draw(random) for case in cases} for random in randoms]
    print("| Setting | Calls | Most | Harmless pushes stopped | Breaks blocked |\n" + "|---" * 5)
    for name in options.settings:
        calls, stopped, blocked = zip(*(pull_request(name, each) for each in suites), strict=True)
        figures = f"{fmean(calls):.0f} | {max(calls)} | {sum(stopped)} | {sum(blocked)}"
        print(f"| {name} | {figures} of {len(suites)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
