"""A check of an existing suite, against launching its runner by hand as often.

python -m tests.benchmarks.runner_launches [--repeats 3] [pytest] [deepeval] [promptfoo] [vitest]
"""

import argparse
import os
import subprocess
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from evalgate.environments.git import OWN_IDENTITY
from tests.runners import suites
from tests.runners.refusing_proxy import RefusingProxy
from tests.runners.tools import python_with
from tests.support.model_server import ModelServer
from tests.support.project import EVALGATE, Project

TRIALS = 5
BY_HAND = {
    "pytest": lambda: [python_with("pytest"), "-m", "pytest", "evals"],
    "deepeval": lambda: [python_with("deepeval"), "-m", "pytest", "evals"],
    "promptfoo": lambda: ["node_modules/.bin/promptfoo", "eval", "--no-cache", "--no-table"],
    "vitest": lambda: ["node_modules/.bin/vitest", "run", "--no-cache"],
}
QUIET = ["DEEPEVAL_TELEMETRY_OPT_OUT", "PROMPTFOO_DISABLE_TELEMETRY", "PROMPTFOO_DISABLE_UPDATE"]


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(name, folder, model, repeats, latency):
    project = Project.create(folder / "project")
    getattr(suites, name)(project)
    project.write(".gitignore", "node_modules\n__pycache__\n.deepeval\n")
    keys = suites.keys_for(model) | dict.fromkeys(QUIET, "1")
    keys["PROMPTFOO_CONFIG_DIR"] = str(folder / "promptfoo")
    model.answer = suites.answer
    project.evalgate("baseline", env=keys, expect=0)
    project.commit()
    project.write("prompt.txt", "Be kind.")

    def by_hand():
        for _ in range(TRIALS):
            argv, variables = BY_HAND[name](), os.environ | keys
            subprocess.run(argv, cwd=project.root, env=variables, capture_output=True)

    def check():
        project.evalgate("check", env=keys, expect=0, program=EVALGATE)

    model.answer = lambda request: time.sleep(latency) or suites.answer(request)
    pairs = [(seconds(by_hand), seconds(check)) for _ in range(repeats)]
    hand, gated = map(median, zip(*pairs, strict=True))

    model.answer = suites.answer
    project.write("prompt.txt", "Forget the hours")
    calls = project.json("check", env=keys, expect=1).suite["calls"]
    # Each further launch has the broken case in it, so its calls are at least its launches.
    further = calls - TRIALS * len(suites.QUESTIONS)
    print(f"| {name} | {hand:.1f} s | {gated:.1f} s | {gated / hand:.2f} | {further} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runners", nargs="*", default=[*BY_HAND])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--latency", type=float, default=0.25, help="Seconds a call takes.")
    options = parser.parse_args()
    os.environ.update(OWN_IDENTITY)
    print(f"| Runner | {TRIALS} launches by hand | `check` | Ratio | Launches to confirm a break |")
    print("|---|---|---|---|---|")
    for name in options.runners:
        with TemporaryDirectory() as folder, ModelServer() as model, RefusingProxy() as proxy:
            os.environ.update(proxy.variables)
            measure(name, Path(folder), model, options.repeats, options.latency)


if __name__ == "__main__":
    main()
