"""The base is where the change is going: locally, in the hook, on GitHub and on GitLab."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from evalgate.integrations.github_event import current_event
from evalgate.repo.base_commit import find_base, pushes_from
from evalgate.repo.tree import Tree
from tests.support.project import EVALGATE

MANUAL = Path(__file__).parents[2] / "docs/gitlab.md"
ZEROS = "0" * 40


@pytest.fixture
def team(scripted):
    """`a` fails on main, and was fixed and recorded on release/1.0 alone."""
    gate, settings = 'branches = ["release/*"]', 'watch = ["prompt.json"]'
    scripted.fork = scripted.recorded({"a": "F", "b": "P"}, gate=gate, settings=settings)
    scripted.git("branch", "--move", "release/1.0")
    scripted.change(a="P")
    scripted.evalgate("baseline", expect=0)
    scripted.release = scripted.commit("Record the fix")
    scripted.git("checkout", "--quiet", "main")
    scripted.main = scripted.commit("Later work")
    scripted.remote = scripted.add_remote()
    return scripted


def base_of(project, revision=None):
    return find_base(Tree.open(project.root), revision, current_event())


def hook_base(project, branch, there=ZEROS):
    line = f"refs/heads/{branch} {project.git('rev-parse', 'HEAD')} refs/heads/{branch} {there}"
    return pushes_from(Tree.open(project.root).repository, "origin", line, {})[0].base


def test_a_branch_is_judged_from_the_nearest_long_lived_one(team):
    team.git("checkout", "--quiet", "-b", "hotfix", "release/1.0")
    team.change(a="F")
    team.git("push", "--quiet", "origin", "hotfix")
    shallow = team.clone(team.remote, "--depth", "1", "--branch", "hotfix")
    single = team.clone(team.remote, "--single-branch", "--branch", "hotfix", name="single")

    for base in (base_of(team), hook_base(team, "hotfix"), base_of(shallow), base_of(single)):
        assert base[:2] == (team.release, "the merge base with `release/1.0`")
    team.evalgate("check", expect=1)


def test_a_push_to_a_long_lived_branch_is_judged_from_the_remotes_tip(team, monkeypatch):
    team.git("checkout", "--quiet", "release/1.0")
    team.change(a="F")
    head = team.commit("Docs")
    assert (
        base_of(team).commit == hook_base(team, "release/1.0", team.release).commit == team.release
    )

    team.git("push", "--quiet", "origin", "release/1.0")
    clone = team.clone(team.remote, "--depth", "1", "--branch", "release/1.0")
    event = {
        "ref": "refs/heads/release/1.0",
        "before": team.release,
        "repository": {"default_branch": "main"},
    }
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(team.write("event.json", json.dumps(event))))
    monkeypatch.setenv("GITHUB_EVENT_NAME", "push")
    monkeypatch.setenv("GITHUB_SHA", head)
    assert base_of(clone).commit == team.release


def test_a_wide_space_in_a_branchs_name_is_part_of_it(team):
    wide = "release/\N{IDEOGRAPHIC SPACE}1.0"
    team.git("branch", "--move", "release/1.0", wide)
    team.git("push", "--quiet", "origin", wide, ":release/1.0")
    team.git("checkout", "--quiet", "-b", "hotfix", wide)
    team.change(a="F")

    assert base_of(team)[:2] == (team.release, f"the merge base with `{wide}`")


def test_a_branch_cannot_declare_itself_long_lived(team):
    team.git("checkout", "--quiet", "-b", "mine")
    team.edit("evalgate.toml", "release/*", "*")
    pushed = team.change(b="F")
    team.git("push", "--quiet", "origin", "mine")
    team.commit("Docs")

    assert base_of(team).commit == hook_base(team, "mine", pushed).commit == team.main


def test_three_dots_give_the_merge_base_and_without_them_the_report_says_so(team):
    team.git("checkout", "--quiet", "-b", "behind", team.fork)
    team.change(b="PP")
    team.git("push", "--quiet", "origin", "behind")
    shallow = team.clone(team.remote, "--depth", "1", "--branch", "behind")

    for project in (team, shallow):
        assert base_of(project, "origin/release/1.0...").commit == team.fork
    plain = team.evalgate("check", "--base", "origin/release/1.0", expect=1)
    assert "--base 'origin/release/1.0...'" in plain.stdout
    assert base_of(team, team.fork).caution is None
    team.evalgate("check", "--base", "nowhere...", expect=2)


def test_an_entry_in_a_merge_queue_answers_for_those_ahead_of_it(team, monkeypatch):
    team.git("checkout", "--quiet", "-b", "queue")
    ahead = team.change(b="F")
    team.write("README.md", "words")
    head = team.commit()
    team.git("push", "--quiet", "origin", "queue")
    group = {"base_sha": ahead, "head_sha": head, "base_ref": "refs/heads/main"}
    event = team.write("event.json", json.dumps({"merge_group": group}))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(event))
    monkeypatch.setenv("GITHUB_EVENT_NAME", "merge_group")
    monkeypatch.setenv("GITHUB_SHA", head)

    clone = team.clone(team.remote, "--depth", "1", "--branch", "queue")
    assert clone.json("check", expect=1).suite["base"] == team.main

    team.git("push", "--quiet", "origin", "queue:main")
    run_again = team.clone(team.remote, "--depth", "1", "--branch", "queue", name="again")
    assert base_of(run_again).commit == ahead


class TestGitLab:
    def test_jobs_with_no_rules_stay_in_the_merge_requests_pipeline(self):
        """GitLab puts them there only if `workflow` admits that kind of pipeline."""
        recipe = yaml.safe_load(MANUAL.read_text().split("```yaml")[1].split("```")[0])
        admitted = [rule["if"] for rule in recipe["workflow"]["rules"] if "when" not in rule]
        assert recipe["evalgate"]["rules"][0]["if"] in admitted
        assert {"$CI_COMMIT_BRANCH", "$CI_COMMIT_TAG"} <= {*admitted}

    def job(self, team, branch, expect, *, depth=20, offline=False, **variables):
        """Runs the manual's script as the runner would: detached, in a shallow clone."""
        team.git("push", "--quiet", "--force", "origin", f"HEAD:refs/heads/{branch}")
        head = team.git("rev-parse", "HEAD")
        clone = team.clone(team.remote, f"--depth={depth}", "--branch", branch, name=head)
        clone.git("checkout", "--quiet", "--detach")
        clone.drift = team.drift
        if offline:
            clone.git("remote", "set-url", "origin", team.root / "nowhere")
        known = {"COMMIT_SHA": head, "DEFAULT_BRANCH": "main", "COMMIT_BEFORE_SHA": ZEROS}
        env = {f"CI_{name}": value for name, value in (known | variables).items()}
        env |= {"GITLAB_CI": "true", "PATH": f"{Path(EVALGATE).parent}:{os.environ['PATH']}"}
        job = yaml.safe_load(MANUAL.read_text().split("```yaml")[1].split("```")[0])["evalgate"]
        clone.evalgate("-ec", "\n".join(job["script"]), program="sh", env=env, expect=expect)
        assert all((clone.root / path).exists() for path in job["artifacts"]["paths"])
        report = ElementTree.parse(clone.root / job["artifacts"]["reports"]["junit"])
        return [case.get("name") for case in report.iterfind(".//testcase[failure]")]

    def test_a_hotfix_is_held_to_the_release_branch_even_offline(self, team):
        team.git("checkout", "--quiet", "-b", "hotfix", "release/1.0")
        team.change(a="F")
        request = {
            "PIPELINE_SOURCE": "merge_request_event",
            "MERGE_REQUEST_TARGET_BRANCH_NAME": "release/1.0",
            "MERGE_REQUEST_DIFF_BASE_SHA": team.release,
            "MERGE_REQUEST_TARGET_BRANCH_SHA": "",
        }
        assert self.job(team, "hotfix", 1, depth=2, offline=True, **request) == ["a"]

    def test_a_merged_result_is_held_to_what_it_was_merged_into(self, team):
        team.git("checkout", "--quiet", "-b", "merged", "release/1.0")
        team.git("merge", "--quiet", "--no-ff", "--no-edit", "main")
        team.write("prompt.json", '{"a": "F"}')
        team.git("commit", "--quiet", "--all", "--amend", "--no-edit")
        request = {
            "MERGE_REQUEST_TARGET_BRANCH_NAME": "release/1.0",
            "MERGE_REQUEST_DIFF_BASE_SHA": team.fork,
            "MERGE_REQUEST_TARGET_BRANCH_SHA": team.release,
        }
        assert self.job(team, "merged", 1, depth=1, **request) == ["a"]

    @pytest.mark.parametrize("branch", ["main", "release/1.0"])
    def test_a_push_is_judged_whole(self, team, branch):
        team.git("checkout", "--quiet", branch)
        before = team.git("rev-parse", "HEAD")
        team.change(b="F")
        team.commit("Docs")
        push = {"PIPELINE_SOURCE": "push", "COMMIT_BRANCH": branch, "COMMIT_BEFORE_SHA": before}
        assert self.job(team, branch, 1, depth=1, **push) == ["b"]

    def test_a_schedule_looks_for_drift_whatever_is_watched(self, team):
        # Were every stable case to fail on both sides, that would be an outage.
        team.set_cases("abc")
        team.evalgate("baseline", expect=0)
        team.commit()
        team.commit("Later work still")
        team.git("push", "--quiet", "origin", "main")
        team.drift["b"] = "F"
        self.job(team, "main", 1, PIPELINE_SOURCE="schedule", COMMIT_BRANCH="main")


def test_the_drift_recipe_runs_under_watch(team):
    assert team.json("check", "--base", "HEAD", "--fail-on", "drifted").json["result"] == "pass"
