"""The CPU of a fully reused check, beside that of the same check without `reuse`.

python -m tests.benchmarks.reuse_speed [--cases N] [--installed FOLDER]

The model answers at once, so a real call costs as little as it can.
"""

import argparse
import sys
from pathlib import Path
from statistics import median

from tabulate import tabulate

from evalgate.calls.answers import AnswerStore, StoredAnswer
from tests.benchmarks.speed import Bench, served


def recorded(bench, cases, settings):
    project = bench.project(bench.url(), cases)
    project.edit("evalgate.toml", "concurrency", f"{settings}\nconcurrency")
    project.commit()
    bench.evalgate(project, "baseline", times=1)
    project.commit()
    return project


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--times", type=int, default=3)
    parser.add_argument("--installed", type=Path, default=Path(sys.prefix))
    options = parser.parse_args()
    with served() as (port, scratch):
        bench = Bench(port, scratch, options.installed)
        plain, reusing = (recorded(bench, options.cases, each) for each in ("", 'reuse = "7d"'))
        store, rows = AnswerStore(reusing.root / ".git/evalgate"), []
        for others in (0, 20_000):
            for number in range(others):
                store.add(f"{number:032x}", StoredAnswer("text/plain", b"another suite's"))
            runs = [
                [bench.evalgate(p, "check", "--no-watch", times=1).cpu for p in (plain, reusing)]
                for _ in range(options.times)
            ]
            without, reused = map(median, zip(*runs, strict=True))
            rows.append([5 * options.cases + others, without, reused, reused / without])
    headers = ["Stored answers", "Without reuse, s", "Reused, s", "Ratio"]
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
