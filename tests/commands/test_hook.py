import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.project import EVALGATE
from tests.support.scripted import Scripted


@pytest.fixture
def hooked(scripted):
    scripted.recorded("abc", settings='watch = ["prompt.json"]')
    scripted.add_remote()
    scripted.evalgate("hook", "install", expect=0)
    return scripted


def push(project, *refs, expect, env=None):
    ran = project.evalgate(
        "push", "origin", *refs or ["HEAD"], program="git", expect=expect, env=env
    )
    return ran.stdout + ran.stderr


def executable(project, name, text):
    project.write(name, text).chmod(0o755)


def test_a_regression_stops_the_push_and_a_mend_lets_it_go(hooked):
    broken = hooked.change(a="F")

    said = push(hooked, expect=1)

    assert all(words in said for words in ("5/5 → 0/1", "evalgate accept", "--no-verify"))
    assert "Cost and latency" not in said
    assert "wrong" in hooked.evalgate("show", broken, expect=0).stdout
    assert hooked.git("rev-parse", "origin/change") != broken
    mended = hooked.change(a="PP")
    push(hooked, expect=0)
    assert hooked.git("rev-parse", "origin/change") == mended
    assert len(hooked.model.requests) == 3


def test_a_sign_off_lets_the_push_go(hooked):
    hooked.change(a="F")
    hooked.evalgate("accept", "a", "--reason", "Intended", expect=0)
    assert "uncommitted changes to `baselines/main.json`" in push(hooked, expect=1)
    hooked.commit()
    push(hooked, expect=0)


def test_a_baseline_that_was_never_committed_vouches_for_nothing(scripted):
    scripted.set_up("ab", settings="control = false")
    scripted.add_remote()
    scripted.evalgate("hook", "install", expect=0)
    scripted.evalgate("baseline", expect=0)
    scripted.git("commit", "--allow-empty", "--message", "Without the baseline")

    said = push(scripted, expect=0)

    assert "could not measure" in said and "once the base branch has its file" in said


def test_it_judges_the_commit_and_not_the_working_tree(hooked):
    hooked.change(a="F")
    hooked.write("prompt.json", "{}")
    push(hooked, expect=1)

    hooked.change(a="PP")
    hooked.write("prompt.json", '{"a": "F"}')
    push(hooked, expect=0)


def test_the_default_branch_is_judged_against_the_remotes_tip(hooked):
    hooked.git("checkout", "main")
    hooked.change(a="F")
    hooked.commit("Unrelated")
    push(hooked, expect=1)


def test_several_refs_new_branches_tags_and_deletions(hooked):
    hooked.git("tag", "-a", "-m", "Already there", "old")
    push(hooked, "old", ":change", expect=0)
    assert not hooked.model.requests
    hooked.change(b="PP")
    hooked.git("checkout", "-b", "bad", "main")
    hooked.change(a="F")
    hooked.git("tag", "-a", "-m", "Broken", "v2")
    hooked.git("checkout", "main")

    assert "`bad`" in push(hooked, "change", "bad", expect=1)
    push(hooked, "v2", expect=1)
    push(hooked, "change:refs/heads/new", expect=0)


def test_a_push_that_touches_nothing_watched_is_skipped(hooked):
    hooked.write("README.md", "words")
    hooked.commit()

    assert "skipped" in push(hooked, expect=0)
    assert not hooked.model.requests


def test_being_offline_or_without_a_key_warns_and_lets_it_go(hooked):
    hooked.change(a="E", b="E", c="E")
    assert "503" in push(hooked, expect=0)

    hooked.write("evalgate.toml", hooked.read("evalgate.toml") + 'api_key_env = "NO_SUCH_KEY"\n')
    hooked.change(a="F")
    assert "NO_SUCH_KEY" in push(hooked, expect=0)


@pytest.mark.parametrize("hooks", [".git/hooks", "elsewhere"])
def test_an_earlier_hook_runs_first_under_its_own_name_and_comes_back(scripted, hooks):
    scripted.recorded("ab")
    scripted.add_remote()
    scripted.git("config", "core.hooksPath", hooks)
    earlier = (
        '#!/usr/bin/env sh\n{ basename "$0"; echo "$1"; cat; } > .git/seen\nexit "${FAIL:-0}"\n'
    )
    executable(scripted, f"{hooks}/pre-push", earlier)
    scripted.evalgate("hook", "install", expect=0)
    scripted.evalgate("hook", "install", expect=0)
    commit = scripted.change(a="F")

    assert "evalgate" not in push(scripted, expect=1, env={"FAIL": "1"})
    assert "evalgate stopped" in push(scripted, expect=1)
    assert scripted.read(".git/seen").startswith(f"pre-push\norigin\nHEAD {commit}")

    scripted.evalgate("hook", "uninstall", expect=0)
    scripted.evalgate("hook", "uninstall", expect=0)
    assert scripted.read(f"{hooks}/pre-push") == earlier


def command_suite(scripted, script):
    executable(scripted, "bot", f"#!/bin/sh\n{script}\n")
    scripted.write(
        "evalgate.toml",
        '[suites.main]\ndataset = "cases.jsonl"\ntarget = { type = "command", argv = ["./bot"] }\n',
    )
    scripted.set_cases("abc")
    scripted.evalgate("baseline", expect=0)
    scripted.commit()
    scripted.add_remote()
    scripted.evalgate("hook", "install", expect=0)


def test_a_target_that_runs_git_init_leaves_the_real_repository_alone(scripted, tmp_path):
    command_suite(scripted, f'cd "$(mktemp -d {tmp_path}/t.XXXX)" && git init -q && echo right')
    scripted.git("worktree", "add", "-b", "linked", tmp_path / "linked")
    linked = Scripted(tmp_path / "linked", scripted.model)
    linked.commit()
    config = scripted.read(".git/config")

    assert "` passed" in push(linked, expect=0)

    assert scripted.read(".git/config") == config
    assert all((folder / ".git").is_dir() for folder in tmp_path.glob("t.*"))


def test_a_checkout_that_lacks_an_untracked_file_is_not_judged(scripted):
    scripted.write(".gitignore", "index.txt\n")
    scripted.write("index.txt", "right")
    command_suite(scripted, "cat index.txt")
    scripted.git("checkout", "-b", "change")
    scripted.commit()
    scripted.git("checkout", "main")

    assert "untracked file" in push(scripted, "change", expect=0)


def test_a_commit_that_crashes_everywhere_is_stopped_from_a_checkout_too(scripted):
    command_suite(scripted, "echo right")
    scripted.git("checkout", "-b", "change")
    scripted.edit("bot", "echo right", "exit 1")
    scripted.commit()
    scripted.git("checkout", "main")

    push(scripted, "change", expect=1)


MODEL_FILES = {
    "a broken configuration": ("evalgate.toml", "[suites.main\n", "not valid TOML"),
    "a broken dataset": ("cases.jsonl", '{"input": \n', "cases.jsonl"),
    "a missing prompt": ("prompt.json", None, "prompt.json"),
    "a broken baseline": ("baselines/main.json", "{", "baselines/main.json"),
}


@pytest.mark.parametrize(("name", "text", "cause"), MODEL_FILES.values(), ids=MODEL_FILES)
def test_a_commit_that_breaks_a_file_of_the_suite_is_stopped(hooked, name, text, cause):
    hooked.write(name, text) if text else hooked.git("rm", "--quiet", name)
    hooked.commit()

    said = push(hooked, expect=1)

    assert cause in said and "does not load although its base does" in said


def test_code_that_does_not_load_is_stopped_unless_the_base_is_no_better(scripted):
    scripted.write("bot.py", 'def answer(question):\n    return "right"\n')
    target = 'target = { type = "python", function = "bot:answer" }'
    scripted.write("evalgate.toml", f'[suites.main]\ndataset = "cases.jsonl"\n{target}\n')
    scripted.set_cases("a")
    scripted.evalgate("baseline", expect=0)
    scripted.commit()
    scripted.add_remote()
    scripted.evalgate("hook", "install", expect=0)

    scripted.write("bot.py", "def answer(question:\n")
    scripted.commit()
    assert "SyntaxError" in push(scripted, expect=1)

    scripted.write("bot.py", "import no_such_package\n")
    scripted.commit()
    # An edit that is not committed has the commit run from a checkout.
    scripted.write("bot.py", "")
    assert "no_such_package" in push(scripted, expect=1)

    scripted.git("push", "--quiet", "--no-verify", "origin", "main")
    scripted.commit()
    assert "lets the push go" in push(scripted, expect=0)


def test_with_pre_commit(scripted, tmp_path):
    """The published hook, less the environment that pre-commit would download and build."""
    [hook] = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    local = {"repo": "local", "hooks": [hook | {"language": "system"}]}
    scripted.write(".pre-commit-config.yaml", yaml.safe_dump({"repos": [local]}))
    scripted.recorded("abc")
    scripted.add_remote()
    env = {
        "PRE_COMMIT_HOME": str(tmp_path / "pre-commit"),
        "PATH": f"{Path(EVALGATE).parent}{os.pathsep}{os.environ['PATH']}",
    }
    install = [sys.executable, "-m", "pre_commit", "install", "--hook-type", "pre-push"]
    subprocess.run(install, cwd=scripted.root, env=os.environ | env, check=True)

    scripted.change(a="F")
    assert "evalgate stopped" in push(scripted, expect=1, env=env)
    scripted.change(a="PP")
    assert "` passed" in push(scripted, expect=0, env=env)
