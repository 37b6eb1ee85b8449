"""The Action's own steps, in shallow clones of a private repository that keep no credential."""

import fcntl
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.integrations import samples
from tests.integrations.runner import ROOT, Job
from tests.integrations.samples import FORK, PULL
from tests.integrations.shop import BOT, CONFIG, FACTS, Shop, facts, git
from tests.support import skills
from tests.support.github_server import FORK_TOKEN, JOB_TOKEN, REPOSITORY, refusal
from tests.support.skills import Skills

pytestmark = pytest.mark.slow

BROKEN = facts(returns="No returns.")
# A version manager's `python` is a shell script that costs more than the worker it starts.
JOB_PATH = f"{Path(sys.executable).resolve().parent}:{os.environ['PATH']}"
PASSED_ON = ("HOME", "TMPDIR", "GITHUB_API_URL", "GITHUB_SERVER_URL", "GITHUB_REPOSITORY")


def recipe_steps(name, job):
    return yaml.safe_load((ROOT / "docs/recipes" / name).read_text())["jobs"][job]["steps"]


def recipe_inputs(name, job):
    return recipe_steps(name, job)[-1]["with"]


@pytest.fixture(scope="session")
def runner_temp(tmp_path_factory):
    """The install step is slow, so it runs once. Later jobs find its work in RUNNER_TEMP."""
    shared = tmp_path_factory.getbasetemp()
    folder = (shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared) / "runner temp"
    folder.mkdir(exist_ok=True)
    variables = {"RUNNER_TEMP": str(folder), "GITHUB_EVENT_NAME": "push", "GITHUB_RUN_ATTEMPT": "1"}
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        job = Job(folder, os.environ | variables, {"token": ""}, folder)
        assert job.run_action({}, until="install").exit_code == 0
    return folder


@pytest.fixture
def answers(runner_temp):
    """Every job keeps its stored answers in this folder, so the tests that use it take turns."""
    with (runner_temp / "answers.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield runner_temp / "evalgate-answers"


@pytest.fixture(scope="session")
def evalgate(runner_temp):
    [command] = runner_temp.glob("evalgate-venv-*/bin/evalgate")
    return command


@pytest.fixture
def shop(request, tmp_path, github):
    return Shop(tmp_path, github, getattr(request, "param", "."))


@pytest.fixture
def start(shop, tmp_path, runner_temp):
    """A fresh job for an event, checked out and not yet run."""
    run_ids = itertools.count(100)
    (tmp_path / "artifacts").mkdir()

    def start_job(name, payload, sha, ref, token=JOB_TOKEN, **variables):
        run_id = next(run_ids)
        workspace, event = tmp_path / f"job {run_id}", tmp_path / f"event-{run_id}.json"
        workspace.mkdir()
        shop.check_out(workspace, sha, ref)
        event.write_text(json.dumps(payload))
        environment = {name: os.environ[name] for name in PASSED_ON if name in os.environ} | {
            "CI": "true",
            "PATH": JOB_PATH,
            "RUNNER_TEMP": str(runner_temp),
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_NAME": name,
            "GITHUB_EVENT_PATH": str(event),
            "GITHUB_REF": ref,
            "GITHUB_RUN_ATTEMPT": "1",
            "GITHUB_RUN_ID": str(run_id),
            "GITHUB_SHA": sha,
            "GITHUB_WORKSPACE": str(workspace),
        }
        context = {"token": token, "event_name": name, "event": payload}
        return Job(workspace, environment | variables, context, tmp_path / "artifacts")

    return start_job


@pytest.fixture
def pull_request(shop, github, start):
    """Pushes `files` to the pull request, if given, and starts its job."""
    opened_against = shop.tip("main")

    def start_job(files=None, source=REPOSITORY, **options):
        ref = f"refs/pull/{PULL}/merge"
        if files:
            github.set_pull(PULL, shop.commit("change", files), source)
            shop.merge("change", ref)
        payload = samples.pull_request(shop.tip("change"), source, opened_against)
        return start("pull_request", payload, shop.tip(ref), ref, **options)

    return start_job


@pytest.fixture
def push_to_main(shop, start):
    def start_job(*commits, **options):
        before = shop.tip("main")
        after = [shop.commit("main", files) for files in commits][-1]
        return start("push", samples.push(before, after), after, "refs/heads/main", **options)

    return start_job


def saved_suite(job):
    return json.loads(Path(job.outputs["result-file"]).read_text())["suites"][0]


def test_a_break_is_red_and_its_mend_turns_the_same_comment_green(shop, github, pull_request):
    shop.commit("change", {"notes.txt": "begun"})
    moved_on = shop.commit("main", {"README": "main has moved since the payload's base"})

    red = pull_request(BROKEN).run_action({})
    assert red.exit_code == 1
    assert [red.outputs[name] for name in ("result", "regressed")] == ["regressed", "1"]
    assert saved_suite(red)["base"] == moved_on
    [comment] = github.comments(PULL)
    assert "No returns." in comment["body"]
    assert "No returns." in red.summary
    assert "\n::error file=cases.jsonl,line=1," in red.log
    [artifact] = red.artifacts.iterdir()
    assert sorted(path.name for path in artifact.iterdir()) == ["report.html", "result.json"]
    assert git(red.workspace, "status", "--porcelain") == ""

    green = pull_request(facts(returns="Within 30 days.")).run_action({})
    assert (green.exit_code, green.outputs["result"]) == (0, "pass")
    assert github.comments(PULL) == [comment]
    assert "No returns." not in comment["body"]
    assert shop.tip("change")[:7] in comment["body"]
    assert "::warning" not in green.log
    assert len(list(green.artifacts.iterdir())) == 2


def test_a_warning_is_amber_in_the_comment_the_summary_and_the_log(shop, github, pull_request):
    fewer = (shop.clone / "cases.jsonl").read_text().partition("\n")[2]
    job = pull_request({"cases.jsonl": fewer}).run_action({})
    assert (job.exit_code, job.outputs["result"]) == (0, "pass")
    headline = "## ⚠️ PASS with 1 warning (removed)"
    assert headline in job.summary and headline in github.comments(PULL)[0]["body"]
    assert "\n::warning title=support%3A removed::1 stable case removed: `returns`." in job.log


@pytest.mark.parametrize("shop", ["services/help desk"], indirect=True)
def test_a_project_in_a_subfolder_with_inputs_as_people_type_them(github, pull_request):
    other = CONFIG.replace("support", "other")
    inputs = {
        "working-directory": "services/help desk",
        "suites": " support,\n",
        "fail-on": "removed, changed",
        "comment-key": "$(touch pwned) --python 3.12",
        "report-only": True,
        "artifact": False,
    }
    job = pull_request(BROKEN | {"evalgate.toml": CONFIG + other}).run_action(inputs)
    assert (job.exit_code, job.outputs["result"]) == (0, "regressed")
    suites = json.loads(Path(job.outputs["result-file"]).read_text())["suites"]
    assert [suite["name"] for suite in suites] == ["support"]
    assert "::warning file=services/help desk/cases.jsonl,line=1," in job.log
    assert len(github.comments(PULL)) == 1
    assert list(job.artifacts.iterdir()) == list(job.workspace.rglob("pwned")) == []


@pytest.mark.parametrize("shop", ["services/help desk"], indirect=True)
@pytest.mark.parametrize("config", ["", "services/help desk,\n  billing/evalgate.toml\n"])
def test_a_monorepo_gets_one_verdict_and_one_comment(shop, github, pull_request, config):
    for folder in ("billing", "search"):
        shutil.copytree(shop.clone / shop.folder, shop.clone / folder)
    shop.commit("main", {})

    job = pull_request(BROKEN).run_action({"config": config})

    assert (job.exit_code, job.outputs["regressed"]) == (1, "1")
    suites = json.loads(Path(job.outputs["result-file"]).read_text())["suites"]
    assert [suite["result"] for suite in suites].count("skipped") == (1 if config else 2)
    assert "::error file=services/help desk/cases.jsonl,line=1," in job.log
    assert "::warning" not in job.log
    [comment] = github.comments(PULL)
    assert "services/help desk/evalgate.toml" in comment["body"]


def test_a_push_is_compared_with_what_main_was_before_it(shop, github, push_to_main):
    before = shop.tip("main")
    job = push_to_main(BROKEN, {"README": "a later commit of the same push"}).run_action({})
    assert (job.exit_code, saved_suite(job)["base"]) == (1, before)
    assert github.exchanges == []


@pytest.fixture
def reusing(model):
    """The files of a suite with `reuse`."""
    model.answer = lambda request: " ".join(FACTS.values())
    target = f'{{ type = "openai", model = "m", base_url = "{model.url}", system_file = "p.md" }}'
    config = f'[suites.support]\ndataset = "cases.jsonl"\nreuse = "7d"\ntarget = {target}\n'
    return {"evalgate.toml": config, "p.md": "One."}


@pytest.fixture
def screening_calls(answers):
    def run(job, **inputs):
        # As on a new machine.
        shutil.rmtree(answers, ignore_errors=True)
        assert job.run_action({"history": "none", "comment": False} | inputs).exit_code == 0
        return sum(5 - case["reused"] for case in saved_suite(job)["cases"])

    return run


@pytest.mark.parametrize("repository", [{"private": False}, {}], ids=["public", "unknown"])
def test_a_public_repository_caches_mains_answers_only_when_told_to(
    pull_request, push_to_main, reusing, screening_calls, tmp_path, repository
):
    def calls(job, **inputs):
        job.github["event"] = job.github["event"] | {"repository": repository}
        return screening_calls(job, **inputs)

    assert calls(push_to_main(reusing)) == 20
    assert not (tmp_path / "caches").exists()
    assert calls(pull_request({"p.md": "Two."})) == 20
    assert calls(pull_request({"notes.txt": "more"})) == 0
    assert calls(push_to_main({"README": "more"}), cache=True) == 20
    assert calls(pull_request({"p.md": "One."}), cache=True) == 0


def test_a_pull_request_reuses_mains_answers_and_its_own_and_main_never_gets_those(
    shop, start, pull_request, push_to_main, reusing, screening_calls
):
    assert screening_calls(push_to_main(reusing)) == 20
    assert screening_calls(pull_request({"p.md": "Two."})) == 20
    assert screening_calls(pull_request({"notes.txt": "more"})) == 0
    assert screening_calls(pull_request({"p.md": "One."})) == 0
    assert screening_calls(pull_request(), fresh=True) == 20
    assert screening_calls(push_to_main({"p.md": "Two."})) == 20
    assert screening_calls(start("schedule", {}, shop.tip("main"), "refs/heads/main")) == 20


def test_a_pull_request_pays_for_each_skill_once_and_plants_no_pass_for_another(
    shop, pull_request, push_to_main, answers, tmp_path
):
    outside = Skills(tmp_path / "skills")
    outside.drift("")
    settings = f'{skills.WATCH}\ncontrol = true\nreuse = "7d"'
    cases = [(skill, f"{skill}-{number}") for skill in skills.SKILLS for number in range(5)]
    rows = ({"id": id, "input": id, "expected": "right", "tags": [tag]} for tag, id in cases)
    for skill in skills.SKILLS:
        (shop.clone / "skills" / skill).mkdir(parents=True)
    shop.commit(
        "main",
        {f"skills/{skill}/SKILL.md": "" for skill in skills.SKILLS}
        | {"evalgate.toml": skills.CONFIG.format(gate="", settings=settings), "AGENTS.md": ""}
        | {"agent.sh": skills.AGENT, "cases.jsonl": "\n".join(map(json.dumps, rows))},
    )

    def calls(files, start_job=pull_request, exit_code=0):
        shutil.rmtree(answers, ignore_errors=True)
        (tmp_path / "calls").write_text("")
        job = start_job(files, OUTSIDE=str(tmp_path))
        assert job.run_action({"history": "none", "comment": False}).exit_code == exit_code
        return len(outside.calls)

    edits = [{f"skills/{skill}/SKILL.md": "More."} for skill in skills.SKILLS[:3]]
    pushes = [files for n, edit in enumerate(edits) for files in (edit, {"notes.txt": str(n)})]
    # Six whole checks would make 600 calls.
    assert [*map(calls, pushes)] == [25, 5, 30, 5, 30, 5]
    calls({"skills/pdf/SKILL.md": "break pdf-3"}, exit_code=1)
    assert calls(edits[0] | edits[1] | edits[2], push_to_main) == 100


def test_a_merge_queue_commit_is_compared_with_its_base(shop, github, start):
    shop.commit("change", BROKEN)
    ref = "refs/heads/gh-readonly-queue/main/pr-7"
    sha = shop.merge("change", ref)
    job = start("merge_group", samples.merge_group(shop.tip("main"), sha), sha, ref).run_action({})
    assert (job.exit_code, saved_suite(job)["base"]) == (1, shop.tip("main"))
    assert github.exchanges == []


def test_an_unwatched_change_is_skipped_and_the_summary_says_so(github, pull_request):
    job = pull_request({"README": "only words"}).run_action({})
    assert (job.exit_code, job.outputs["result"]) == (0, "skipped")
    assert "skipped" in job.summary.lower()
    assert github.comments(PULL) == []


def test_a_failure_to_post_leaves_the_verdict_alone(github, pull_request):
    github.script("POST", refusal(403, "Resource not accessible by integration"))
    job = pull_request(facts(returns="Within 30 days.")).run_action({})
    assert (job.exit_code, job.outputs["result"]) == (0, "pass")
    assert "pull-requests: write" in job.log


def needing_a_key(github):
    target = f'type = "openai", model = "m", base_url = "{github.url}", api_key_env = "MODEL_KEY"'
    return {"evalgate.toml": CONFIG.replace('type = "python", function = "bot:answer"', target)}


def test_a_fork_without_a_key_is_inconclusive_and_blocks_unless_told_not_to(github, pull_request):
    fork = {"source": FORK, "token": FORK_TOKEN, "MODEL_KEY": ""}
    job = pull_request(needing_a_key(github), **fork).run_action({})
    assert (job.exit_code, job.outputs["result"]) == (3, "inconclusive")
    assert all(word in job.summary for word in ("MODEL_KEY", "branch"))
    assert github.comments(PULL) == []

    lenient = pull_request(**fork).run_action({"fail-on-inconclusive": False})
    assert lenient.exit_code == 0
    assert "::warning title=evalgate::Inconclusive" in lenient.log


def test_a_missing_key_at_home_fails_however_lenient_the_inputs(github, pull_request):
    inputs = {"fail-on-inconclusive": False, "report-only": True}
    job = pull_request(needing_a_key(github)).run_action(inputs)
    assert (job.exit_code, job.outputs["result"]) == (2, "")
    assert "MODEL_KEY" in job.log


def test_the_fork_recipe_posts_what_the_fork_could_not(
    shop, github, start, pull_request, evalgate, tmp_path
):
    def run_recipe(run_id):
        (tmp_path / str(run_id)).mkdir()
        payload = samples.workflow_run(shop.tip("change"), FORK, run_id)
        variables = {
            "PATH": f"{evalgate.parent}:{os.environ['PATH']}",
            "RUNNER_TEMP": str(tmp_path / str(run_id)),
        }
        job = start("workflow_run", payload, shop.tip("main"), "refs/heads/main", **variables)
        install, *steps = recipe_steps("fork-comment.yml", "comment")
        assert install["name"] == "Install evalgate"
        assert job.run_steps(steps).exit_code == 0

    fork = pull_request(BROKEN, source=FORK, token=FORK_TOKEN)
    run_recipe(98)
    assert fork.run_action({}).exit_code == 1
    assert "No returns." in fork.summary
    assert github.comments(PULL) == []

    run_recipe(100)
    [comment] = github.comments(PULL)
    assert "No returns." in comment["body"]

    pull_request(source=FORK, token=FORK_TOKEN).run_action({"suites": "support"})
    run_recipe(101)
    assert len(github.comments(PULL)) == 2


def test_shards_give_one_verdict_and_a_lost_one_is_inconclusive(github, pull_request):
    def run_shards(files):
        for shard, change in [("1/2", files), ("2/2", None)]:
            assert pull_request(change).run_action({"shard": shard}).exit_code == 0

    join = recipe_inputs("shards.yml", "evalgate")
    run_shards(BROKEN)
    assert github.comments(PULL) == []
    job = pull_request().run_action(join)
    assert (job.exit_code, job.outputs["regressed"]) == (1, "1")
    assert saved_suite(job)["summary"]["total"] == 4
    assert len(github.comments(PULL)) == 1

    run_shards(facts(returns="Within 30 days."))
    shutil.rmtree(*job.artifacts.glob("*-2-of-2"))
    job = pull_request().run_action(join)
    assert (job.exit_code, job.outputs["result"]) == (3, "inconclusive")

    shutil.rmtree(*job.artifacts.glob("*-1-of-2"))
    job = pull_request().run_action(join | {"fail-on-inconclusive": False})
    assert job.exit_code == 2
    assert "No shard left a result" in job.log
    assert f"/runs/{job.environment['GITHUB_RUN_ID']})" in github.comments(PULL)[0]["body"]


def test_the_drift_recipe_is_red_only_once_the_provider_has_moved(shop, start):
    shop.commit("main", {"evalgate.toml": CONFIG + "control = true\n"})

    def run_recipe(**variables):
        job = start(
            "schedule", samples.schedule(), shop.tip("main"), "refs/heads/main", **variables
        )
        return job.run_action(recipe_inputs("drift-watch.yml", "drift"))

    steady = run_recipe()
    assert (steady.exit_code, steady.outputs["result"]) == (0, "pass")
    drifted = run_recipe(PROVIDER_FORGOT="returns")
    assert (drifted.exit_code, drifted.outputs["result"]) == (1, "blocked")
    verdicts = {case["id"]: case["verdict"] for case in saved_suite(drifted)["cases"]}
    assert verdicts["returns"] == "drifted"


def test_what_main_records_reaches_a_later_pull_request(shop, pull_request, push_to_main):
    inputs = recipe_inputs("record-main.yml", "record")
    refused = push_to_main(facts(returns="Some 30 days."), token=FORK_TOKEN).run_action(inputs)
    assert refused.exit_code == 0
    assert "This run was not shared" in refused.log

    assert push_to_main(facts(returns="Just 30 days.")).run_action(inputs).exit_code == 0
    shared = shop.tip("refs/evalgate/runs")
    job = pull_request(BROKEN).run_action({"history": "write"})
    assert saved_suite(job)["diff"]["recorded"]["commit"] == shop.tip("main")
    assert shop.tip("refs/evalgate/runs") == shared


def test_user_code_gets_the_jobs_python_and_no_token(pull_request, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    report = "import sys; pathlib.Path(os.environ['SEEN']).write_text(f'{sys.prefix} {os.environ}')"
    variables = {"PATH": f"{tmp_path}/env/bin:{os.environ['PATH']}", "SEEN": f"{tmp_path}/seen"}
    files = {"bot.py": BOT + report, "click.py": "raise SystemExit('shadowed')"}
    job = pull_request(files, PYTHONPATH=".", **variables).run_action({})
    assert job.exit_code == 0
    seen = (tmp_path / "seen").read_text()
    assert seen.startswith(f"{tmp_path}/env ")
    assert JOB_TOKEN not in seen + job.log + (job.workspace / ".git/config").read_text()


def test_a_venv_serves_where_the_jobs_python_lacks_a_package(pull_request):
    job = pull_request({"bot.py": "import only_in_the_venv\n" + BOT, ".gitignore": ".venv"})
    venv = job.workspace / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "only_in_the_venv.py").touch()
    assert job.run_action({}).outputs["result"] == "pass"


def test_explain_reaches_the_check(pull_request):
    cases = saved_suite(pull_request(BROKEN).run_action({"explain": True}))["cases"]

    assert {each["path"] for case in cases for each in case["cause"] or ()} == {*BROKEN}


def test_quick_and_the_budgets_reach_the_check(pull_request):
    harmless = {"bot.py": BOT + "# harmless"}
    quick = pull_request(harmless).run_action({"quick": True, "max-calls": 4})
    assert (quick.exit_code, saved_suite(quick)["calls"]) == (0, 4)

    spent = pull_request().run_action({"max-calls": 4, "max-cost": "2.50"})
    assert (spent.exit_code, spent.outputs["result"]) == (3, "inconclusive")
    flags = json.loads(Path(spent.outputs["result-file"]).read_text())["flags"]
    assert {"--max-calls 4", "--max-cost 2.5"} <= set(flags)


@pytest.mark.parametrize("shop", ["apps/shop"], indirect=True)
def test_a_tree_that_another_user_owns_as_in_a_container(pull_request, tmp_path):
    job = pull_request(BROKEN, HOME=str(tmp_path), GIT_TEST_ASSUME_DIFFERENT_OWNER="1")
    status = subprocess.run(["git", "status"], cwd=job.workspace, env=job.environment)
    assert status.returncode == 128

    assert job.run_action({"working-directory": "apps/shop"}).outputs["result"] == "regressed"
    assert not (tmp_path / ".gitconfig").exists()


def test_a_bare_container_needs_only_a_shell_git_and_a_fetched_python(pull_request, tmp_path):
    """BusyBox's tools differ from GNU's, so the steps use none of either."""
    (tmp_path / "bin").mkdir()
    for tool in ("sh", "git"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    python = tmp_path / "moved/bin/python"
    python.parent.mkdir(parents=True)
    needs_library = f'[ "$LD_LIBRARY_PATH" = "/theirs:{tmp_path}/moved/lib" ]'
    python.write_text(f'#!/bin/sh\n{needs_library} && exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    files = {
        "evalgate.toml": CONFIG + CONFIG.replace("support", "other"),
        "bot.py": BOT + f"assert os.environ['LD_LIBRARY_PATH'].endswith('{tmp_path}/moved/lib')",
    }
    job = pull_request(files, PATH=str(tmp_path / "bin"), LD_LIBRARY_PATH="/theirs")
    job.fetched_python = str(python)
    # The first step would find this machine's /usr/bin/python3.
    job.skipped = ["found"]

    assert job.run_action({"suites": "support\n"}).exit_code == 0
    suites = json.loads(Path(job.outputs["result-file"]).read_text())["suites"]
    assert [(suite["name"], suite["result"]) for suite in suites] == [("support", "pass")]


def test_an_output_cannot_give_the_runner_commands(pull_request):
    output = (
        "\n::error::forged\n  ::set-env name=A::b\r::stop-commands::x ##[set-env name=A]b\x1b[2J"
    )
    job = pull_request(facts(returns=output)).run_action({})
    assert job.exit_code == 1
    assert "forged" in job.log
    commands = [line for line in job.log.splitlines() if line.lstrip().startswith("::")]
    assert [line.split(",")[0] for line in commands] == ["::error file=cases.jsonl"]
    assert not any(live in job.log for live in ("##[", "\x1b[2J"))


def test_a_bad_input_fails_before_anything_is_installed(tmp_path):
    environment = {"PATH": JOB_PATH, "RUNNER_TEMP": str(tmp_path), "GITHUB_EVENT_NAME": "push"}
    job = Job(tmp_path, environment, {"token": ""}, tmp_path)
    assert job.run_action({"extras": "dev] --pre"}).exit_code == 2
    assert "::error title=evalgate::The input 'extras' takes" in job.log
    assert list(tmp_path.iterdir()) == []
