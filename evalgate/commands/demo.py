"""`evalgate demo`: a prompt change that goes wrong, in a repository of its own."""

from collections.abc import Callable
from importlib import resources
from pathlib import Path

from evalgate.commands.baseline import record
from evalgate.commands.check import check
from evalgate.environments.git import OWN_IDENTITY, run_git
from evalgate.progress import Progress
from evalgate.records.results import Result
from evalgate.repo.options import CheckOptions, RunOptions
from evalgate.repo.scope import Scope
from evalgate.repo.tree import Tree

_FILES = ("evalgate.toml", "bot.py", "prompt.md", "support.jsonl")
_EDIT = "Answer in one sentence.\n- Gift cards are valid for 24 months.\n"


def demo(folder: Path, tell: Callable[[str], None]) -> tuple[Result, Tree]:
    def git(*args: str) -> None:
        # The user's hooks and signing key have no part in this story.
        plain = ("-c", "core.hooksPath=/dev/null", "-c", "commit.gpgSign=false")
        run_git(folder, *plain, *args, env=OWN_IDENTITY)

    def commit(message: str) -> None:
        git("add", "--all", "--force")
        git("commit", "--quiet", "--message", message)

    for name in _FILES:
        (folder / name).write_bytes(
            (resources.files("evalgate.commands") / "demo_project" / name).read_bytes()
        )
    git("init", "--quiet", "--initial-branch=main")
    commit("Add the support bot")
    tell("1. A small support bot answers from prompt.md. Record how it does today:")
    tell("   $ evalgate baseline")
    recorded = record(Scope.open([folder]), RunOptions(), Progress())
    tell(f"   {recorded.reason}.")
    tell("   $ git add --all && git commit\n")
    commit("Record the baseline")

    git("checkout", "--quiet", "-b", "shorter-answers")
    with (folder / "prompt.md").open("a") as prompt:
        prompt.write(_EDIT)
    commit("Ask for shorter answers, and cover gift cards")
    tell("2. On a branch, add two harmless-looking lines to the prompt:")
    tell("".join(f"   + {line}\n" for line in _EDIT.splitlines()))
    tell("3. Check the branch, as CI would:\n   $ evalgate check --explain\n")
    tree = Tree.open(folder)
    return check(Scope.of(tree), CheckOptions(explain=True), Progress()), tree
