"""evalgate beside its peers, whole process, against one loopback server.

python -m tests.benchmarks.speed [PART...]

Each tool gets an environment of its own under .benchmarks/. Figures are medians.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tabulate import tabulate

from tests.support.project import Project

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PEERS = {"pydantic-evals": "pydantic_evals_job.py", "inspect-ai": "inspect_ai_job.py"}
QUIET = {"DO_NOT_TRACK": "1", "LOGFIRE_SEND_TO_LOGFIRE": "false", "OTEL_SDK_DISABLED": "true"}
IDEAL_SECONDS = 3.2
# A process's peak memory starts at its parent's size, so a bare interpreter is the parent.
TIMER = """
import os, sys, time
started = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
wall, cpu = time.perf_counter() - started, used.ru_utime + used.ru_stime
print("", os.waitstatus_to_exitcode(status), wall, cpu, used.ru_maxrss)
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float

    def __str__(self):
        return f"{self.wall:.2f} s wall, {self.cpu:.2f} s CPU, {self.megabytes:.0f} MB"


def environment(name, *packages):
    folder = ROOT / ".benchmarks" / name
    if name == "evalgate":
        shutil.rmtree(folder, ignore_errors=True)
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
        subprocess.run([*pip, "install", "-qq", *packages], check=True)
        (folder / "ready").touch()
    return folder


def measure(project, *argv, times=5, expect=0):
    def once():
        timed = [sys.executable, "-ISc", TIMER, *argv]
        done = subprocess.run(timed, cwd=project.root, env=os.environ | QUIET, capture_output=True)
        *_, code, wall, cpu, peak = done.stdout.split()
        assert int(code) == expect, (done.stdout + done.stderr).decode()[-3000:]
        return Cost(
            float(wall), float(cpu), int(peak) / (2**20 if sys.platform == "darwin" else 2**10)
        )

    return Cost(*map(median, zip(*(once() for _ in range(times)), strict=True)))


class Bench:
    """Each part yields rows: the work, what was measured, the target, and whether it was met."""

    def __init__(self, port, scratch, installed=None):
        self.port, self.scratch = port, scratch
        self.installed = installed or environment("evalgate", ROOT)
        self.command = self.installed / "bin/evalgate"

    def url(self, delay=0, size=5, limiter="none"):
        return f"http://127.0.0.1:{self.port}/{delay}/{size}/{limiter}/v1"

    def project(self, url, cases=200):
        project = Project.create(Path(tempfile.mkdtemp(dir=self.scratch)) / "project")
        project.git("config", "user.name", "benchmark")
        project.git("config", "user.email", "benchmark@example.invalid")
        project.write_cases(
            {"id": f"c{n}", "input": f"What is the answer to question {n}?", "expected": "right"}
            for n in range(cases)
        )
        project.write(
            "evalgate.toml",
            '[suites.main]\ndataset = "cases.jsonl"\nconcurrency = 32\nwatch = ["cases.jsonl"]\n'
            f'target = {{ type = "openai", model = "m", base_url = "{url}" }}\n',
        )
        project.commit()
        return project

    def evalgate(self, project, *args, times=5):
        return measure(project, self.command, *args, times=times)

    def peer(self, name, project, url):
        python = environment(name, name, "openai") / "bin/python"
        return measure(project, python, HERE / "peers" / PEERS[name], url, "cases.jsonl", times=3)

    def wall(self):
        project = self.project(self.url(100))
        cost = self.evalgate(project, "run")
        ratio = cost.wall / IDEAL_SECONDS
        yield "200 × 5, 100 ms replies", f"{cost}: {ratio:.2f} × ideal", "≤ 1.25 ×", ratio <= 1.25

    def peers(self):
        instant, slow = self.project(self.url()), self.project(self.url(100))
        ours = self.evalgate(instant, "run")
        yield "200 × 5, 0 ms replies", ours, "≤ 65 MB", ours.megabytes <= 65
        for name, most in (("pydantic-evals", 0.5), ("inspect-ai", 0.1)):
            theirs = self.peer(name, instant, self.url())
            ratio = ours.cpu / theirs.cpu
            yield f"{name}, 0 ms", f"{theirs}: ours is {ratio:.2f} ×", f"≤ {most} ×", ratio <= most
            yield f"{name}, 100 ms", self.peer(name, slow, self.url(100)), "", None

    def concurrency(self):
        project = self.project(self.url(100), cases=1000)
        few, many = (
            self.evalgate(project, "run", "--concurrency", each, times=3).cpu / 5
            for each in ("32", "256")
        )
        measured = f"{many:.2f} ms against {few:.2f} ms: {many / few:.2f} ×"
        yield "CPU a call, concurrency 256 against 32", measured, "≤ 1.5 ×", many <= 1.5 * few

    def scale(self):
        small, large = (
            self.evalgate(self.project(self.url(size=1000), cases), "run", times=times)
            for cases, times in ((2_000, 3), (20_000, 1))
        )
        ratio = large.wall / 10 / small.wall
        measured = f"{large.wall / 100:.2f} ms a trial: {ratio:.2f} × that at 2,000"
        yield "20,000 × 5, 1 kB outputs", measured, "≤ 1.2 ×", ratio <= 1.2
        yield "its peak memory", f"{large.megabytes:.0f} MB", "≤ 300 MB", large.megabytes <= 300

    def limits(self):
        for limiter in ("bucket", "small-bucket", "window"):
            project = self.project(self.url(100, limiter=limiter))
            cost = self.evalgate(project, "run", "--concurrency", "64", "--output=r.json", times=1)
            [suite] = json.loads(project.read("r.json"))["suites"]
            errors = sum(case["candidate"]["errors"] for case in suite["cases"])
            rate = 1000 / cost.wall
            measured = f"{rate:.1f} a second, {suite['calls'] - 1000} refused, {errors} unmeasured"
            yield f"50 a second, {limiter}", measured, "≥ 40 a second", rate >= 40 and not errors

    def install(self):
        files = (path for path in (self.installed / "lib").rglob("*") if path.is_file())
        megabytes = sum(path.stat().st_blocks * 512 for path in files) / 1e6
        yield "Core install", f"{megabytes:.0f} MB on disk", "≤ 45 MB", megabytes <= 45


PARTS = ["wall", "peers", "concurrency", "scale", "limits", "install"]


@contextmanager
def served():
    """The server's port, and a folder for projects."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, HERE / "fast_server.py"], **pipes) as server,
        tempfile.TemporaryDirectory() as scratch,
    ):
        yield int(server.stdout.readline()), scratch


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parts = parser.parse_args().parts or PARTS
    with served() as (port, scratch):
        samples = Bench(port, scratch)
        rows = []
        for part in parts:
            for row in getattr(samples, part)():
                print(f"{row[0]}: {row[1]}", file=sys.stderr)
                rows.append(row)
    marks = {True: "met", False: "MISSED", None: ""}
    table = [(work, str(measured), target, marks[met]) for work, measured, target, met in rows]
    print(tabulate(table, ["Work", "Measured", "Target", ""], "github", disable_numparse=True))
    return any(met is False for *_, met in rows)


if __name__ == "__main__":
    sys.exit(main())
