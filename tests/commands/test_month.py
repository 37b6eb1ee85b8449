"""A team's month on a bare remote. Every planted break blocks, and nothing else does."""

import json
import random
from dataclasses import dataclass

import pytest

from tests.commands.test_reverts import sign_off_as_told
from tests.support.monorepo import with_verdict
from tests.support.project import Project

pytestmark = pytest.mark.slow

SUITE = """
[suites.{name}]
dataset = "{name}.jsonl"
watch = ["prompt.txt"]
control = true
target = {{ type = "openai", base_url = "{url}", model = "noisy", system_file = "prompt.txt" }}
"""
# A case's chance of passing, in percent. `y` and `z` are flaky, and `k` waits for its fix.
RATES = dict.fromkeys("abcdefgh", 98) | {"k": 0, "y": 60, "z": 70}


class NoisyModel:
    """The prompt has a line for each case with its chance. The draws are the same in every run."""

    def __init__(self, server):
        self.server, self.drifted = server, set()
        server.answer = self.answer

    def answer(self, request):
        rates = dict(line.split() for line in request.system.splitlines() if line)
        rate = 0 if request.user in self.drifted else int(rates.get(request.user, 98))
        draw = random.Random(f"{request.system} {request.user} {request.repeat}")
        return "right" if draw.uniform(0, 100) < rate else "wrong"


@dataclass
class Colleague(Project):
    """A clone. Its owner runs git and evalgate, and never opens a baseline."""

    def branch(self, name, start="main"):
        self.git("fetch", "--quiet")
        self.git("checkout", "--quiet", "--no-track", "-b", name, f"origin/{start}")

    def set_rates(self, **rates):
        now = dict(line.split() for line in self.read("prompt.txt").splitlines() if line) | rates
        self.write("prompt.txt", "".join(f"{case} {rate}\n\n" for case, rate in now.items()))

    def set_suites(self, url, **suites):
        tables = "".join(SUITE.format(name=name, url=url) for name in suites)
        self.write("evalgate.toml", f'[gate]\nbranches = ["release/*"]\n{tables}')
        for file in self.root.glob("*.jsonl"):
            file.unlink()
        for name, ids in suites.items():
            self.add_cases(name, ids)

    def add_cases(self, suite, ids):
        with (self.root / f"{suite}.jsonl").open("a") as dataset:
            for each in ids:
                print(json.dumps({"id": each, "input": each, "expected": "right"}), file=dataset)

    def push(self, message):
        self.commit(message)
        self.git("push", "--quiet", "--force", "origin", "HEAD")

    def rebase(self):
        """True if a baseline was in conflict."""
        self.git("fetch", "--quiet")
        if self.evalgate("rebase", "origin/main", program="git").code == 0:
            return False
        assert "baseline --merge" in self.evalgate("check", expect=2).stderr
        self.evalgate("baseline", "--merge", expect=0)
        self.git("add", "--all")
        self.git("-c", "core.editor=true", "rebase", "--continue")
        return True


class Server:
    """The bare remote, with pipelines that run in fresh shallow clones."""

    def __init__(self, folder):
        self.folder, self.jobs = folder, 0
        self.bare = Project.create(folder / "remote.git", "--bare")
        self.merger = self.clone("merger")

    def clone(self, name, *flags):
        self.bare.git("clone", "--quiet", *flags, self.bare.root.as_uri(), self.folder / name)
        return Colleague(self.folder / name)

    def job(self, branch, *flags, **variables):
        self.jobs += 1
        clone = self.clone(f"job-{self.jobs}", "--depth=3", "--branch", branch)
        clone.git("checkout", "--quiet", "--detach")
        known = {"COMMIT_SHA": clone.git("rev-parse", "HEAD"), "DEFAULT_BRANCH": "main"}
        env = {f"CI_{name}": value for name, value in (known | variables).items()}
        return clone.json("check", *flags, env=env | {"GITLAB_CI": "true"})

    def request(self, branch, into="main"):
        return self.job(
            branch,
            PIPELINE_SOURCE="merge_request_event",
            MERGE_REQUEST_TARGET_BRANCH_NAME=into,
            MERGE_REQUEST_DIFF_BASE_SHA=self.bare.git("merge-base", branch, into),
        )

    def blocks(self, branch, cases, into="main"):
        ran = self.request(branch, into)
        assert (ran.code, with_verdict(ran, "regressed")) == (1, cases), ran.stdout
        return ran

    def squash(self, branch, into="main"):
        """The request's pipeline passes, and so does that of the push which follows."""
        passes(self.request(branch, into))
        before = self.bare.git("rev-parse", into)
        self.merger.git("fetch", "--quiet")
        self.merger.git("checkout", "--quiet", "-B", into, before)
        self.merger.git("merge", "--quiet", "--squash", f"origin/{branch}")
        self.merger.push(f"Merge {branch}")
        passes(self.job(into, PIPELINE_SOURCE="push", COMMIT_BRANCH=into, COMMIT_BEFORE_SHA=before))
        return self.bare.git("rev-parse", into)

    def night(self):
        flags = ("--base", "HEAD", "--fail-on", "drifted")
        return self.job("main", *flags, PIPELINE_SOURCE="schedule", COMMIT_BRANCH="main")

    def quiet_nights(self, nights):
        for _ in range(nights):
            assert passes(self.night())["result"] == "pass"


def passes(ran):
    assert ran.code == 0, ran.stdout + ran.stderr
    assert not with_verdict(ran, "removed")
    return ran.json


def test_a_month(tmp_path, model):
    provider, server = NoisyModel(model), Server(tmp_path)
    first, second, third = map(server.clone, ["first", "second", "third"])

    first.git("checkout", "--quiet", "-B", "main")
    first.write(".gitattributes", "*.jsonl merge=union\n")
    first.write("prompt.txt", "")
    first.set_rates(**RATES)
    first.set_suites(model.url, support=RATES)
    first.evalgate("baseline", expect=0)
    first.push("Add the suite")
    first.git("push", "--quiet", "origin", "main:release/1.0")
    server.quiet_nights(3)

    # Three branches overlap, and each adds cases. The second also breaks one.
    for colleague, name, ids in (
        (first, "one", "lm"),
        (second, "two", "no"),
        (third, "three", "p"),
    ):
        colleague.branch(name)
        colleague.add_cases("support", ids)
        colleague.evalgate("baseline", "--new", expect=0)
        colleague.push(f"Add {ids}")
    second.set_rates(b=0)
    second.push("Reword the prompt")
    server.squash("one")
    server.blocks("two", "b")
    passes(server.request("three"))
    second.set_rates(b=99)
    second.push("Mend the prompt")
    assert second.rebase()
    second.push("Rebase")
    server.squash("two")
    assert third.rebase()
    third.set_rates(l=0, n=0)
    third.push("Shorten the prompt")
    server.blocks("three", "ln")
    third.git("reset", "--quiet", "--hard", "HEAD~")
    third.push("Keep the prompt")
    server.squash("three")
    server.quiet_nights(4)

    # A fix lands on main. A branch that is behind is not blamed for lacking it.
    third.branch("behind")
    third.set_rates(h=99)
    third.push("Tune the prompt")
    first.branch("fix")
    first.set_rates(k=99)
    first.evalgate("baseline", expect=0)
    first.push("Fix k")
    fix = server.squash("fix")
    third.git("fetch", "--quiet")
    passes(third.json("check"))
    server.squash("behind")

    # The release has a fix of its own, which only its own baseline knows of.
    second.branch("backport", "release/1.0")
    second.set_rates(y=99)
    second.evalgate("baseline", expect=0)
    second.push("Fix y")
    server.squash("backport", "release/1.0")
    second.branch("hotfix", "release/1.0")
    second.set_rates(y=0)
    second.push("Hurry")
    assert with_verdict(second.json("check", expect=1), "regressed") == "y"
    server.blocks("hotfix", "y", "release/1.0")
    second.set_rates(y=100)
    second.push("Take more care")
    server.squash("hotfix", "release/1.0")
    server.quiet_nights(4)

    # The suite is split, first with a break in each half.
    third.branch("split")
    third.set_suites(model.url, billing="abcdlmy", shipping="efghknopz")
    third.set_rates(a=0, p=0)
    third.push("Split the suite")
    server.blocks("split", "ap")
    third.git("restore", "--source", "origin/main", "prompt.txt")
    third.push("Keep the prompt")
    server.squash("split")
    server.quiet_nights(2)
    third.branch("record")
    third.evalgate("baseline", expect=0)
    third.push("Record again")
    server.squash("record")
    server.quiet_nights(3)

    # The fix has to go, though the prompt has moved on since.
    first.branch("revert")
    first.git("revert", "--no-edit", fix)
    first.push("Revert the fix")
    blocked = server.blocks("revert", "k")
    assert fix in [suite["diff"]["reverts"] for suite in blocked.json["suites"]]
    sign_off_as_told(first)
    first.evalgate("baseline", "--new", expect=0)
    first.push("Record the revert")
    server.squash("revert")
    server.quiet_nights(4)

    # The provider's model changes. That is for the night to find, and no fault of a branch.
    provider.drifted = {"c"}
    night = server.night()
    assert (night.code, with_verdict(night, "drifted")) == (1, "c")
    second.branch("innocent")
    second.set_rates(d=99)
    second.push("Tune the prompt")
    server.squash("innocent")
