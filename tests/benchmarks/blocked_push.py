"""A blocked check of a pytest suite, with the two sides' launches in turn and at once.

python -m tests.benchmarks.blocked_push [--repeats 3] [--latency 0 1]
"""

import argparse
import os
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from evalgate.environments.git import OWN_IDENTITY
from tests.benchmarks.runner_launches import seconds
from tests.runners import suites
from tests.support.model_server import ModelServer
from tests.support.project import EVALGATE, Project


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--latency", type=float, nargs="+", default=[0, 1], help="Seconds a call.")
    options = parser.parse_args()
    os.environ.update(OWN_IDENTITY)
    with TemporaryDirectory() as folder, ModelServer() as model:
        project, keys = Project.create(Path(folder) / "project"), suites.keys_for(model)
        suites.pytest(project)
        project.write(".gitignore", "__pycache__\n")
        model.answer = suites.answer
        project.evalgate("baseline", env=keys, expect=0)
        project.commit()
        project.write("prompt.txt", "Forget the hours")

        def check(*flags):
            ask = ("check", "--quick", *flags)
            return seconds(lambda: project.evalgate(*ask, env=keys, expect=1, program=EVALGATE))

        print("| A call takes | In turn | At once |\n|---|---|---|")
        for wait in options.latency:
            model.answer = lambda request, wait=wait: time.sleep(wait) or suites.answer(request)
            pairs = [(check("--concurrency", "1"), check()) for _ in range(options.repeats)]
            in_turn, at_once = map(median, zip(*pairs, strict=True))
            print(f"| {wait:g} s | {in_turn:.1f} s | {at_once:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
