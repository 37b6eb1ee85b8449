"""Every command, the hook and the Action's steps, beside those of an earlier commit.

python -m tests.benchmarks.side_by_side COMMIT [WORD...]

Each version sets up a small project and one ten times as large. The versions then take turns, each
time in a fresh copy of their project. The best time counts, as a busy machine only adds to it.
Words choose the rows that hold one of them.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from tabulate import tabulate

from tests.benchmarks.speed import ROOT, Bench, Cost, environment, measure, served
from tests.integrations import samples
from tests.integrations.runner import Job
from tests.support.github_server import JOB_TOKEN, REPOSITORY, GitHub
from tests.support.project import Project

CASES, FILES, COMMITS, STORED_RUNS = 100, 300, 10, 2
CONFIG = """\
[suites.main]
dataset = "cases.jsonl"
concurrency = 32
watch = ["prompt.md"]
target = {{ type = "openai", model = "m", base_url = "{url}", system_file = "prompt.md" }}
variants.other = {{ model = "n" }}
"""
JUDGED = """\
[suites.main]
dataset = "cases.jsonl"
concurrency = 32
target = {{ type = "openai", model = "m", base_url = "{url}" }}
checks = [{{ type = "judge", rubric = "Is it right?" }}]
judge = {{ type = "openai", model = "m", base_url = "{url}" }}
"""
PUSH = "git push --dry-run origin HEAD:refs/heads/change"
# The branch to start from, the command, and its exit code.
COMMANDS = {
    "--help": ("main", "--help", 0),
    "schema": ("main", "schema", 0),
    "completion": ("main", "completion bash", 0),
    "demo": ("main", "demo", 0),
    "init": ("bare", "init --dataset cases.jsonl --target openai", 0),
    "doctor": ("harmless", "doctor", 0),
    "cases": ("main", "cases", 0),
    "run": ("harmless", "run", 0),
    "baseline": ("harmless", "baseline", 0),
    "check, passing": ("harmless", "check", 0),
    "check, blocked": ("broken", "check", 1),
    "check --dry-run": ("harmless", "check --dry-run", 0),
    "accept": ("broken", "accept c7 --reason meant", 0),
    "show": ("main", "show", 0),
    "show, as a page": ("main", "show --format html", 0),
    "diff": ("main", "diff HEAD~ HEAD", 0),
    "history": ("main", "history", 0),
    "bisect": ("broken", "bisect c7 --good main", 0),
    "compare": ("main", "compare", 0),
    "grade": ("main", "grade outputs.jsonl", 0),
    "add": ("main", "add --input Why? --expected right", 0),
    "calibrate": ("main", "calibrate outputs.jsonl --config judged.toml", 0),
    "sync": ("main", "sync", 0),
    "prune": ("main", "prune --older-than 0", 0),
    "comment": ("main", f"comment ../result.json --pr {samples.PULL}", 0),
    "hook install": ("main", "hook install", 0),
    "hook, skipping": ("unwatched", PUSH, 0),
    "hook, passing": ("harmless", PUSH, 0),
}
# Whether the job has to install evalgate, as a job's first use of the Action does.
ACTION_ROWS = {"Action, all steps": True, "Action, once installed": False}


class Version:
    """One version of evalgate, with the project that it set up."""

    def __init__(self, bench, source, scale):
        self.bench, self.source = bench, source
        self.folder = Path(tempfile.mkdtemp(dir=bench.scratch))
        self.project = project = Project.create(self.folder / "work/project")
        self._write_files(scale)
        for number in range(COMMITS * scale, 0, -1):
            project.write("notes.md", f"Note {number}\n")
            project.commit()
            if number <= STORED_RUNS * scale:
                self._evalgate("run")
        self._evalgate("baseline")
        for _ in range(2):
            project.commit()
            self._evalgate("run")
        project.git("init", "--quiet", "--bare", "--initial-branch=main", "../remote")
        project.git("remote", "add", "origin", "../remote")
        project.git("push", "--quiet", "origin", "main")
        self._branch("unwatched", "notes.md", "Another note\n")
        self._branch("bare", "evalgate.toml", None)
        self._branch("broken", "prompt.md", "Be BROKEN.\n", later_commits=COMMITS * scale)
        self._branch("harmless", "prompt.md", "Be brief.\n")
        project.git("push", "--quiet", "origin", "harmless")
        self._evalgate("check", "--output", "../result.json")
        self._evalgate("hook", "install")
        (self.folder / "work").rename(self.folder / "kept")

    def _write_files(self, scale):
        project, url = self.project, self.bench.url()
        cases = [
            {"id": f"c{n}", "input": f"What is the answer to question {n}?", "expected": "right"}
            for n in range(CASES * scale)
        ]
        project.write_cases(cases)
        outputs = (case | {"output": "right", "label": "pass"} for case in cases)
        project.write_cases(outputs, "outputs.jsonl")
        project.write("prompt.md", "Answer.\n")
        project.write("evalgate.toml", CONFIG.format(url=url))
        project.write("judged.toml", JUDGED.format(url=url))
        project.write("app/bot.py", "import openai\n\ndef ask(text):\n    return openai.OpenAI()\n")
        project.write(
            "app/web.py", "from app.bot import ask\n\ndef page():\n    return ask('Hi')\n"
        )
        for n in range(FILES * scale):
            project.write(
                f"app/part{n // 30}/file{n}.py", f"def step_{n}():\n    return {n}\n" * 30
            )

    def _branch(self, name, file, text, later_commits=0):
        self.project.git("switch", "--quiet", "--create", name, "main")
        if text is None:
            self.project.git("rm", "--quiet", file)
        else:
            self.project.write(file, text)
        for _ in range(1 + later_commits):
            self.project.commit()

    def _evalgate(self, *args):
        self.bench.evalgate(self.project, *args, times=1)

    def _start_afresh(self, branch):
        subprocess.run("rm -rf work && cp -al kept work", shell=True, cwd=self.folder, check=True)
        self.project.git("switch", "--quiet", branch)
        # The copy has left git's index out of date, which is not the command's to pay for.
        self.project.git("status")

    def command(self, work):
        branch, line, code = COMMANDS[work]
        self._start_afresh(branch)
        argv = line.split() if line == PUSH else [self.bench.command, *line.split()]
        return measure(self.project, *argv, times=1, expect=code)

    def action(self, work):
        """Plays the job of a push to a branch."""
        self._start_afresh("harmless")
        installs, after = ACTION_ROWS[work], self.project.git("rev-parse", "HEAD")
        temp = Path(tempfile.mkdtemp(dir=self.folder)) if installs else self.folder
        event = samples.push(self.project.git("rev-parse", "main"), after)
        (temp / "event.json").write_text(json.dumps(event | {"ref": "refs/heads/harmless"}))
        variables = {
            "RUNNER_TEMP": str(temp),
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_NAME": "push",
            "GITHUB_EVENT_PATH": str(temp / "event.json"),
            "GITHUB_REF": "refs/heads/harmless",
            "GITHUB_RUN_ATTEMPT": "1",
            "GITHUB_RUN_ID": str(time.time_ns()),
            "GITHUB_SHA": after,
            "GITHUB_WORKSPACE": str(self.project.root),
        }
        context = {"token": JOB_TOKEN, "event_name": "push", "event": event}
        job = Job(self.project.root, os.environ | variables, context, temp, source=self.source)
        with redirect_stdout(io.StringIO()):
            assert job.run_action({}).outputs["result"] == "pass", job.log
        return Cost(sum(job.seconds.values()), 0, 0)


def compared(versions, work, times):
    runs = [
        [
            version.action(work) if work in ACTION_ROWS else version.command(work)
            for version in versions
        ]
        for _ in range(times)
    ]
    for figure, form in (("wall", ".2f"), ("megabytes", ".0f")):
        was, now = (min(getattr(run[side], figure) for run in runs) for side in (0, 1))
        yield f"{was:{form}} → {now:{form}} ({now / was - 1:+.0%})" if was else ""


def source_of(commit):
    folder = ROOT / ".benchmarks" / f"source-{commit}"
    if not folder.exists():
        folder.mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("words", nargs="*")
    parser.add_argument("--times", type=int, default=3)
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    options = parser.parse_args()
    works = [*COMMANDS, *ACTION_ROWS]
    rows = {work: [] for work in works if any(map(work.__contains__, options.words or [""]))}
    source = source_of(options.commit)
    installed = environment(f"evalgate-{options.commit}", source), environment("evalgate", ROOT)
    with served() as (port, scratch), GitHub() as github:
        github.set_pull(samples.PULL, "f" * 40)
        os.environ |= {
            "GITHUB_API_URL": github.api_url,
            "GITHUB_SERVER_URL": github.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_TOKEN": JOB_TOKEN,
            "GIT_AUTHOR_NAME": "benchmark",
            "GIT_COMMITTER_NAME": "benchmark",
            "EMAIL": "benchmark@example.invalid",
        }
        for scale in options.scales:
            versions = [
                Version(Bench(port, scratch, folder), origin, scale)
                for folder, origin in zip(installed, (source, ROOT), strict=True)
            ]
            for work, cells in rows.items():
                cells += compared(versions, work, options.times)
                print(work, *cells[-2:], file=sys.stderr)
        # The server would check the comments' tables, which an earlier version may get wrong.
        github.exchanges.clear()
    figures = [f"{each} (× {scale})" for scale in options.scales for each in ("Wall, s", "MB")]
    print(tabulate(([work, *rows[work]] for work in rows), ["Work", *figures], "github"))


if __name__ == "__main__":
    main()
