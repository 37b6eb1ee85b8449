"""A real git repository in which tests run the real command."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support import forks
from tests.support.forks import EVALGATE
from tests.support.tables import assert_tables_render


@dataclass
class Ran:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    @property
    def suite(self):
        return self.json["suites"][0]

    @property
    def cases(self):
        return {case["id"]: case for case in self.suite["cases"]}

    @property
    def warnings(self):
        return [warning["kind"] for warning in self.json["warnings"]]

    @property
    def verdicts(self):
        return {name: case["verdict"] for name, case in self.cases.items()}


@dataclass
class Project:
    root: Path
    # For one command.
    seconds = 300

    @classmethod
    def create(cls, root, *init_flags):
        root.mkdir(parents=True)
        project = cls(root)
        project.git("init", "--quiet", "--initial-branch=main", *init_flags)
        return project

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def write_cases(self, cases, name="cases.jsonl"):
        return self.write(name, "".join(json.dumps(case) + "\n" for case in cases))

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def git(self, *args):
        done = subprocess.run(
            ["git", *map(str, args)], cwd=self.root, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, message="change"):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def start(self, *args, env=None, cwd=".", program=EVALGATE, **how):
        return subprocess.Popen(
            [program, *map(str, args)],
            cwd=self.root / cwd,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            **how,
        )

    def evalgate(self, *args, expect=None, env=None, cwd=".", **how):
        """`expect` is the exit code. A traceback or a broken table fails the test in any case.

        It runs in a fork where it can. `program=EVALGATE` gives a new interpreter, as `start` does.
        """
        variables = os.environ | (env or {})
        if not how and forks.can_run(variables):
            ran = Ran(*forks.run(map(str, args), self.root / cwd, variables, self.seconds))
        else:
            with self.start(*args, env=env, cwd=cwd, **how) as process:
                try:
                    stdout, stderr = process.communicate(timeout=self.seconds)
                finally:
                    process.kill()
            ran = Ran(process.returncode, stdout, stderr)
        assert "This is a bug in evalgate" not in ran.stderr, ran.stderr
        assert expect in (None, ran.code), f"{ran.code}\n{ran.stdout}\n{ran.stderr}"
        for markdown in self._markdown_of(ran, [*map(str, args)], cwd, variables):
            assert_tables_render(markdown)
        return ran

    def _markdown_of(self, ran, args, cwd, variables):
        """What a command printed, and the files that it was told to write as markdown."""
        # The other formats may quote a model's own markdown as it is.
        if not ran.stdout.startswith(("{", "<")):
            yield ran.stdout
        outputs = re.findall(r"--output[= ](\S+\.md)\b", " ".join(args), re.IGNORECASE)
        for name in [*outputs, variables.get("GITHUB_STEP_SUMMARY", "")]:
            if (file := self.root / cwd / name).is_file():
                yield file.read_text(encoding="utf-8")

    def json(self, *args, **how):
        return self.evalgate(*args, "--format", "json", **how)
