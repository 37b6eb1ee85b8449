"""A small project hosted on the loopback GitHub, with the commits that events refer to."""

import json
import subprocess

from tests.support.github_server import REPOSITORY
from tests.support.project import Project

FACTS = {"returns": "30 days", "shipping": "2 days", "warranty": "1 year", "support": "9 to 5"}
CONFIG = """\
[suites.support]
dataset = "cases.jsonl"
trials = 3
concurrency = 2
watch = ["facts.json", "bot.py"]
target = { type = "python", function = "bot:answer" }
"""
BOT = """\
import json, os, pathlib

def answer(topic):
    if topic == os.environ.get("PROVIDER_FORGOT"):
        return "No idea."
    return json.loads(pathlib.Path(__file__).with_name("facts.json").read_text())[topic]
"""


def facts(**changes):
    return {"facts.json": json.dumps(FACTS | changes)}


def git(folder, *arguments):
    identity = ["-c", "user.name=CI", "-c", "user.email=ci@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


class Shop:
    def __init__(self, root, github, folder="."):
        self.clone, self.folder = root / "shop", folder
        self.bare = github.git_root / f"{REPOSITORY}.git"
        self._url = f"{github.url}/{REPOSITORY}.git"
        git(root, "init", "-q", "--bare", "-b", "main", self.bare)
        git(self.bare, "config", "uploadpack.allowAnySHA1InWant", "true")
        git(root, "init", "-q", "-b", "main", self.clone)
        cases = "".join(
            json.dumps({"id": topic, "input": topic, "expected": fact}) + "\n"
            for topic, fact in FACTS.items()
        )
        self.commit("main", facts() | {"cases.jsonl": cases, "bot.py": BOT})
        self.commit("main", {"evalgate.toml": CONFIG})
        Project(self.clone).evalgate("baseline", cwd=folder, expect=0)
        self.commit("main", {})

    def tip(self, branch):
        return git(self.bare, "rev-parse", branch)

    def commit(self, branch, files):
        """A new branch starts from main."""
        if branch != git(self.clone, "branch", "--show-current"):
            known = git(self.clone, "branch", "--list", branch)
            git(self.clone, "switch", "-q", *([branch] if known else ["-c", branch, "main"]))
        (self.clone / self.folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (self.clone / self.folder / name).write_text(text)
        git(self.clone, "add", "-A")
        git(self.clone, "commit", "-q", "-m", f"Change {', '.join(files)}")
        git(self.clone, "push", "-q", self.bare, branch)
        return self.tip(branch)

    def merge(self, branch, ref):
        """GitHub's test merge of `branch` into main."""
        tree = git(self.bare, "merge-tree", "--write-tree", "main", branch)
        sha = git(self.bare, "commit-tree", tree, "-p", "main", "-p", branch, "-m", "Merge")
        git(self.bare, "update-ref", ref, sha)
        return sha

    def check_out(self, folder, sha, ref):
        """As actions/checkout does by default, and with `persist-credentials: false`."""
        git(folder, "init", "-q")
        git(folder, "remote", "add", "origin", self._url)
        branch = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
        tracking = f"refs/remotes/origin/{branch}" if branch else f"refs/remotes/{ref[5:]}"
        git(
            folder,
            "fetch",
            "-q",
            "--no-tags",
            "--depth=1",
            self.bare.as_uri(),
            f"+{sha}:{tracking}",
        )
        git(folder, "checkout", "-q", *(["-B", branch] if branch else []), tracking)
