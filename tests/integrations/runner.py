"""Runs the steps of action.yml, or of a recipe, as GitHub's runner would.

`run:` steps go to their shell as written. The few actions that they use are played here.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.support.tables import assert_tables_render

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
SHELLS = {"bash": ["bash", "--noprofile", "--norc", "-eo", "pipefail"], "sh": ["sh", "-e"]}
_TOKEN = re.compile(r"'[^']*'|[\w.\-]+|&&|\|\||[=!]=|[()]|\S")


def evaluate(expression, contexts):
    def to_python(token):
        if token in ("&&", "||"):
            return {"&&": "and", "||": "or"}[token]
        if token[0] in "'()" or token in ("==", "!="):
            return token
        root, *path = token.split(".")
        value = contexts[root]
        assert root != "inputs" or path[0] in value, f"{token} is not declared"
        for key in path:
            value = value.get(key, "") if value else ""
        return repr(value)

    return eval(" ".join(map(to_python, _TOKEN.findall(expression))), {})


def expand(value, contexts):
    def text(value):
        return str(value).lower() if isinstance(value, bool) else str(value)

    return re.sub(r"\$\{\{(.*?)\}\}", lambda m: text(evaluate(m[1], contexts)), text(value))


@dataclass
class Job:
    workspace: Path
    environment: dict
    # The `github` context.
    github: dict
    # A folder for each artifact of the run.
    artifacts: Path
    # What actions/setup-python provides.
    fetched_python: str = sys.executable
    # The ids of steps to leave out.
    skipped: list = field(default_factory=list)
    # The folder that holds action.yml.
    source: Path = ROOT
    exit_code: int = 0
    log: str = ""
    summary: str = ""
    outputs: dict = field(default_factory=dict)
    # How long each step took, by its name.
    seconds: dict = field(default_factory=dict)

    def run_action(self, inputs, until=None):
        action = yaml.safe_load((self.source / "action.yml").read_text())
        declared = action["inputs"]
        assert inputs.keys() <= declared.keys()
        contexts = self._contexts()
        contexts["inputs"] = {
            name: expand(inputs.get(name, spec["default"]), contexts)
            for name, spec in declared.items()
        }
        steps = [step for step in action["runs"]["steps"] if step.get("id") not in self.skipped]
        last = [step.get("id") for step in steps].index(until) + 1 if until else None
        self.run_steps(steps[:last], contexts)
        for name, spec in action["outputs"].items():
            self.outputs[name] = expand(spec["value"], contexts)
        return self

    def run_steps(self, steps, contexts=None):
        contexts = contexts or self._contexts()
        for step in steps:
            if self.exit_code or not evaluate(step.get("if", "'always'"), contexts):
                continue
            started = time.perf_counter()
            outputs = self._run(step, contexts) if "run" in step else self._use(step, contexts)
            self.seconds[step.get("name")] = time.perf_counter() - started
            contexts["steps"][step.get("id")] = {"outputs": outputs}
        return self

    def _contexts(self):
        runner = {"temp": self.environment["RUNNER_TEMP"]}
        return {"github": self.github, "runner": runner, "steps": {}}

    def _run(self, step, contexts):
        with tempfile.TemporaryDirectory() as folder:
            script, outputs, summary = (Path(folder, name) for name in ("sh", "out", "md"))
            script.write_text(expand(step["run"], contexts))
            outputs.touch()
            summary.touch()
            environment = {
                **self.environment,
                **{name: expand(value, contexts) for name, value in step.get("env", {}).items()},
                "GITHUB_ACTION_PATH": f"{self.source}/./",
                "GITHUB_OUTPUT": str(outputs),
                "GITHUB_STEP_SUMMARY": str(summary),
            }
            done = subprocess.run(
                [*SHELLS[step.get("shell", "bash")], script],
                cwd=self.workspace / expand(step.get("working-directory", "."), contexts),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            print(f"--- {step['name']}\n{done.stdout}")
            self.exit_code = done.returncode
            self.log += done.stdout
            self.summary += summary.read_text()
            if self.source == ROOT:
                assert_tables_render(self.summary)
            return dict(line.split("=", 1) for line in outputs.read_text().splitlines())

    def _caches_of(self, ref):
        return self.artifacts.with_name("caches") / ref

    def _saved(self, *prefixes):
        """The newest that matches, of this job's ref or else of the default branch."""
        for ref in (self.environment["GITHUB_REF"], "refs/heads/main"):
            for prefix in prefixes:
                if found := [*self._caches_of(ref).glob(f"{prefix}*")]:
                    return max(found, key=lambda folder: folder.stat().st_mtime_ns)
        return None

    def _use(self, step, contexts):
        given = {name: expand(value, contexts) for name, value in step["with"].items()}
        match step["uses"].partition("@")[0]:
            case "actions/setup-python":
                assert given["update-environment"] == "false"
                return {"python-path": self.fetched_python}
            case "actions/upload-artifact":
                assert re.fullmatch(r"[\w\-]+", given["name"])
                shutil.rmtree(self.artifacts / given["name"], ignore_errors=True)
                shutil.copytree(given["path"], self.artifacts / given["name"])
            case "actions/download-artifact":
                found = list(self.artifacts.glob(given["pattern"]))
                # A lone artifact gets no folder of its own.
                flat = given.get("merge-multiple") == "true" or len(found) == 1
                for artifact in found:
                    folder = Path(given["path"], "" if flat else artifact.name)
                    shutil.copytree(artifact, folder, dirs_exist_ok=True)
            case "actions/cache/save":
                cache = self._caches_of(self.environment["GITHUB_REF"])
                shutil.copytree(given["path"], cache / given["key"], copy_function=shutil.copy)
                (cache / given["key"]).touch()
            case "actions/cache/restore":
                if saved := self._saved(given["key"], given["restore-keys"]):
                    shutil.copytree(saved, given["path"], dirs_exist_ok=True)
            case other:
                raise AssertionError(f"{other} is not played here")
        return {}
