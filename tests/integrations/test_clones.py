"""The base's files are found in every kind of clone, with no credential but the job's token."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalgate.environments.checkouts import checked_out
from evalgate.environments.git import GitError, Repository, run_git
from tests.support.github_server import JOB_TOKEN, REPOSITORY
from tests.support.project import Project


@pytest.fixture
def hosted(github, tmp_path, monkeypatch):
    """A private repository whose last commit edits every file."""
    source = Project.create(tmp_path / "source")
    for text in ("old", "new"):
        for name in ("app/prompt.md", *(f"docs/{number}.md" for number in range(8))):
            source.write(name, f"{text} {name}")
        source.commit()
    source.bare = github.git_root / f"{REPOSITORY}.git"
    source.git("clone", "--quiet", "--bare", ".", source.bare)
    for setting in ("allowAnySHA1InWant", "allowFilter"):
        source.git("-C", source.bare, "config", f"uploadpack.{setting}", "true")
    monkeypatch.delenv("GIT_NO_LAZY_FETCH", raising=False)
    monkeypatch.setenv("EVALGATE_GIT_TOKEN", JOB_TOKEN)
    return source


def test_a_sparse_partial_clone_fetches_what_it_lacks_with_the_token(hosted, github, monkeypatch):
    clone = Project(hosted.root.with_name("clone"))
    hosted.git("clone", "--filter=blob:none", "--sparse", hosted.bare.as_uri(), clone.root)
    clone.git("sparse-checkout", "set", "app")
    clone.git("remote", "set-url", "origin", f"{github.url}/{REPOSITORY}.git")
    repository, base = Repository(clone.root), hosted.git("rev-parse", "HEAD^")
    with monkeypatch.context() as tokenless, pytest.raises(GitError, match="Username"):
        tokenless.delenv("EVALGATE_GIT_TOKEN")
        repository.read(base, "app/prompt.md")

    assert repository.read(base, "app/prompt.md") == b"old app/prompt.md"

    packs = len([*clone.root.glob(".git/objects/pack/*.pack")])
    with checked_out(repository, base) as checkout:
        assert (checkout.root / "docs/7.md").read_text() == "old docs/7.md"
    assert len([*clone.root.glob(".git/objects/pack/*.pack")]) == packs + 1


@pytest.mark.parametrize("over_ssh", [False, True])
def test_a_bumped_submodules_earlier_commit_is_fetched(
    hosted, github, project, monkeypatch, over_ssh
):
    project.git("clone", "--quiet", "--depth=1", hosted.bare.as_uri(), "vendor")
    address = f"git@127.0.0.1:{REPOSITORY}.git" if over_ssh else f"{github.url}/{REPOSITORY}.git"
    project.git("-C", "vendor", "remote", "set-url", "origin", address)
    # The job has no SSH key.
    monkeypatch.setenv("GIT_SSH_COMMAND", "false")
    project.write(".gitmodules", f'[submodule "vendor"]\npath = vendor\nurl = {address}\n')
    project.git("add", ".gitmodules")
    earlier = hosted.git("rev-parse", "HEAD^")
    project.git("update-index", "--add", "--cacheinfo", f"160000,{earlier},vendor")
    project.git("commit", "--quiet", "--message", "Before the bump")
    base = project.git("rev-parse", "HEAD")
    project.commit()

    with checked_out(Repository(project.root), base) as checkout:
        assert (checkout.root / "vendor/app/prompt.md").read_text() == "old app/prompt.md"


@pytest.mark.parametrize("kind", ["--object-format=sha256", "--ref-format=reftable"])
def test_newer_formats_are_read_from_many_threads(tmp_path, kind):
    if subprocess.run(["git", "init", kind, tmp_path / "probe"], capture_output=True).returncode:
        pytest.skip(f"this git lacks {kind}")
    project = Project.create(tmp_path / "new", kind)
    for number in range(8):
        project.write(f"{number}.txt", f"{number}\n")
    commit, repository = project.commit(), Repository(project.root)

    with ThreadPoolExecutor(8) as pool:
        read = [*pool.map(lambda number: repository.read(commit, f"{number}.txt"), range(8))]

    assert read == [b"%d\n" % number for number in range(8)]
    assert (repository.status().head, repository.branch()) == (commit, "main")


def test_a_command_that_outlasts_its_limit_is_an_error(project):
    with pytest.raises(GitError, match="did not complete"):
        run_git(project.root, "-c", "alias.wait=!exec sleep 3", "wait", seconds=0.1)


def test_without_git_only_the_commands_that_need_it_fail(scripted, tmp_path):
    scripted.set_up("a")
    assert not shutil.which("git", path=str(tmp_path))

    def run(*args):
        argv = [sys.executable, "-X", "importtime", "-m", "evalgate", *args]
        env = os.environ | {"PATH": str(tmp_path)}
        return subprocess.run(argv, cwd=scripted.root, env=env, capture_output=True, text=True)

    listing, check = run("cases", "cases.jsonl"), run("check")

    assert listing.returncode == 0 and "git.cmd" not in listing.stderr
    assert check.returncode == 2 and "git was not found" in check.stderr
