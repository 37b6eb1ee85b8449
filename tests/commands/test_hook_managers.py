"""`hook install` beside the real husky, lefthook and pre-commit."""

import os
import shutil
import sys

import pytest

from tests.runners.tools import node_modules_with

THEIRS = "cat > .git/seen"
FILES = {
    "husky": (".husky/pre-push", f"{THEIRS}\nexit 0\n"),
    "lefthook": (
        "lefthook.yml",
        f"# Ours\npre-push:\n    commands:\n        theirs:\n            run: {THEIRS}\n"
        "            use_stdin: true\n\n# More\ncolors: false\n",
    ),
    "pre-commit": (
        ".pre-commit-config.yaml",
        "repos:\n-   repo: local\n    hooks:\n    -   id: theirs\n        name: theirs\n"
        "        language: system\n        stages: [pre-push]\n        always_run: true\n"
        "        entry: sh -c 'echo $PRE_COMMIT_REMOTE_BRANCH > .git/seen'\nfail_fast: true\n",
    ),
}


@pytest.fixture
def app(scripted, tmp_path, monkeypatch):
    """evalgate is not on its PATH, as in an editor."""
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ("git", "node"):
        (tools / name).symlink_to(shutil.which(name))
    scripted.recorded("abc")
    scripted.add_remote()
    managers = node_modules_with("hook-managers") / ".bin"
    monkeypatch.setenv("PATH", f"{tools}:{managers}:{os.defpath}")
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "pre-commit"))
    return scripted


def activate(app, manager):
    program, *arguments = {
        "husky": ["husky"],
        "lefthook": ["lefthook", "install"],
        "pre-commit": [sys.executable, "-m", "pre_commit", "install", "--hook-type", "pre-push"],
    }[manager]
    app.evalgate(*arguments, program=program, expect=0)


def push(app, expect, ref="HEAD"):
    ran = app.evalgate("push", "origin", ref, program="git", expect=expect)
    return ran.stdout + ran.stderr


@pytest.mark.slow
@pytest.mark.parametrize("manager", FILES)
@pytest.mark.parametrize("already_active", [True, False])
def test_both_hooks_outlive_the_manager_writing_its_own_again(app, manager, already_active):
    name, text = FILES[manager]
    app.write(name, text)
    if already_active:
        activate(app, manager)
    app.evalgate("hook", "install", expect=0)
    assert name in app.evalgate("hook", "install", expect=0).stdout
    app.change(a="F")
    assert sys.prefix not in app.git("show", "HEAD")
    assert "evalgate stopped" in push(app, expect=1)

    activate(app, manager)

    assert "evalgate stopped" in push(app, expect=1)
    app.change(a="PP")
    assert push(app, expect=0).count("` passed") == 1
    assert "refs/heads/change" in app.read(".git/seen")
    app.evalgate("hook", "uninstall", expect=0)
    assert app.read(name) == text
    app.change(a="F")
    push(app, expect=0)


@pytest.mark.slow
@pytest.mark.parametrize("manager", FILES)
def test_a_teammate_without_evalgate_is_warned_and_can_push(app, manager):
    app.write(*FILES[manager])
    activate(app, manager)
    app.evalgate("hook", "install", expect=0)
    app.git("config", "--unset", "evalgate.python")
    app.change(a="F")
    assert "was not checked" in push(app, expect=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [("lefthook.yml", "# Nothing yet"), (".lefthook.toml", ""), ("lefthook.json", "{}")],
)
def test_lefthook_judges_a_branch_that_is_not_checked_out(app, name, text):
    app.write(name, text)
    app.evalgate("hook", "install", expect=0)
    activate(app, "lefthook")
    app.commit()
    app.git("push", "--no-verify", "--set-upstream", "origin", "change")
    app.git("checkout", "-b", "other")
    app.change(a="F")
    app.git("checkout", "change")
    assert "evalgate stopped" in push(app, expect=1, ref="other")
    app.evalgate("hook", "uninstall", expect=0)
    assert "evalgate" not in app.read(name)


@pytest.mark.slow
def test_pre_commit_adopted_later_keeps_our_hook_and_the_one_before_it(app):
    earlier = f"#!/bin/sh\n{THEIRS}\n"
    app.write(".git/hooks/pre-push", earlier).chmod(0o755)
    app.evalgate("hook", "install", expect=0)
    app.write(".pre-commit-config.yaml", "repos: []\n")
    activate(app, "pre-commit")
    app.change(a="F")

    assert "evalgate stopped" in push(app, expect=1)
    assert "refs/heads/change" in app.read(".git/seen")
    app.evalgate("hook", "install", expect=0)
    assert app.read(".git/hooks/pre-push.legacy") == earlier
    app.evalgate("hook", "uninstall", expect=0)
    assert app.read(".pre-commit-config.yaml") == "repos: []\n"


def test_lefthook_is_not_made_to_displace_the_users_own_hook(scripted):
    scripted.set_up("a")
    scripted.write("lefthook.yml", "colors: false\n")
    scripted.write(".git/hooks/pre-push", "#!/bin/sh\n").chmod(0o755)
    for _ in range(2):
        assert "still runs first" in scripted.evalgate("hook", "install", expect=0).stdout
    assert scripted.read("lefthook.yml") == "colors: false\n"


@pytest.mark.parametrize("manager", FILES)
def test_each_configuration_of_a_monorepo_is_added(scripted, manager):
    scripted.set_up("a")
    scripted.write("my app/evalgate.toml", scripted.read("evalgate.toml"))
    scripted.write(*FILES[manager])
    for folder in (".", "my app", "."):
        scripted.evalgate("hook", "install", cwd=folder, expect=0)
    script = ".lefthook/pre-push/evalgate.sh" if manager == "lefthook" else FILES[manager][0]
    assert scripted.read(script).count("hook run --config . --config 'my app' --") == 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{repos: [{repo: meta, hooks: []}]}\n", "add this under `repos:`"),
        ("repos: [\n", "cannot be read"),
        ("repos: [meta]\n", "cannot edit"),
    ],
)
def test_a_file_that_cannot_be_edited_is_left_as_it_is(scripted, text, said):
    scripted.set_up("a")
    scripted.write(".pre-commit-config.yaml", text)
    assert said in scripted.evalgate("hook", "install", expect=2).stderr
    assert scripted.read(".pre-commit-config.yaml") == text
