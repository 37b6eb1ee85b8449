"""A suite whose prompt decides how each case fares, so that a commit really changes the system."""

import json
from dataclasses import dataclass, field

from tests.support.model_server import ModelServer, busy
from tests.support.project import Project

BASELINE = "baselines/main.json"
SUITE = """
[suites.{name}]
dataset = "cases.jsonl"
{settings}

[suites.{name}.target]
type = "openai"
base_url = "{url}"
model = "scripted"
system_file = "prompt.json"
{target}
"""


@dataclass
class Scripted(Project):
    """A case's script is letters, repeated trial after trial: Pass, Fail or Error."""

    model: ModelServer
    # Scripts that hold whatever the prompt says, as when a provider's model changes.
    drift: dict = field(default_factory=dict)

    def __post_init__(self):
        self.model.answer = self.answer

    def answer(self, request):
        script = self.drift.get(request.user) or json.loads(request.system).get(request.user, "P")
        return {"P": "right", "F": "wrong", "E": busy()}[script[request.repeat % len(script)]]

    def suite_table(self, name="main", settings="", target=""):
        return SUITE.format(name=name, settings=settings, target=target, url=self.model.url)

    def set_up(self, scripts, settings="", gate="", target=""):
        """`scripts` maps ids to scripts, or is the ids of cases that always pass."""
        scripts = scripts if isinstance(scripts, dict) else dict.fromkeys(scripts, "P")
        self.write(
            "evalgate.toml", f"[gate]\n{gate}\n" + self.suite_table("main", settings, target)
        )
        self.set_cases(scripts)
        self.write("prompt.json", json.dumps(scripts))
        return self.commit("Add the suite")

    def set_cases(self, ids):
        self.write_cases(
            {"id": name, "tags": [name[0]], "input": name, "expected": "right"} for name in ids
        )

    def recorded(self, scripts, **config):
        """Set up, with the baseline on main, and now on a branch."""
        self.set_up(scripts, **config)
        self.evalgate("baseline", expect=0)
        base = self.commit("Record the baseline")
        self.git("checkout", "--quiet", "-b", "change")
        self.model.forget()
        return base

    def change(self, **scripts):
        self.write("prompt.json", json.dumps(json.loads(self.read("prompt.json")) | scripts))
        self.model.forget()
        return self.commit(f"Change {', '.join(scripts)}")

    def merge(self):
        """Squash the branch into main, and start another."""
        self.commit()
        self.git("checkout", "--quiet", "main")
        self.git("merge", "--squash", "change")
        self.commit("Merge")
        self.git("checkout", "--quiet", "-B", "change")

    def baseline(self):
        return json.loads(self.read(BASELINE))["cases"]

    def add_remote(self):
        remote = self.root.with_name("remote.git")
        self.git("init", "--quiet", "--bare", "--initial-branch=main", remote)
        self.git("remote", "add", "origin", remote)
        self.git("push", "--quiet", "--all", "origin")
        return remote

    def clone(self, source, *flags, name="clone"):
        self.git("clone", "--quiet", *flags, f"file://{source}", self.root.with_name(name))
        return Scripted(self.root.with_name(name), self.model)

    def stored_trials(self):
        """Whole lines only."""
        files = self.root.glob(".git/evalgate/runs/*/*/*/trials.jsonl")
        return [json.loads(line) for file in files for line in file.read_bytes().split(b"\n")[:-1]]
