"""What each released format stored still opens, whole. The files in format-N/ are never edited."""

import contextlib
import json
import shutil
import time
from pathlib import Path

import pytest

from evalgate.records.baselines import Baseline
from evalgate.records.calibration import Calibrations
from evalgate.records.results import Result
from evalgate.records.runs import MeasuredCase, RunHeader
from evalgate.records.trials import Trial
from tests.product.shop_model import answer, settings_for
from tests.support.github_server import JOB_TOKEN, REPOSITORY, GitHub
from tests.support.model_server import ModelServer

FORMAT_1 = Path(__file__).with_name("format-1")
# The files beside this folder were stored by 0.1.0.
STORY = FORMAT_1 / "0.2.0"
STORY_PORT = 28417


def commit_as_frozen(project, files):
    """Runs are keyed by commit, so everything that goes into its hash is fixed."""
    shutil.copytree(files, project.root, dirs_exist_ok=True, copy_function=shutil.copyfile)
    fixed = {"NAME": "tests", "EMAIL": "tests@example.invalid", "DATE": "2026-01-01T00:00:00Z"}
    env = {
        f"GIT_{role}_{part}": value
        for role in ("AUTHOR", "COMMITTER")
        for part, value in fixed.items()
    }
    project.git("add", "--all")
    project.evalgate("commit", "--message", "Frozen", program="git", env=env, expect=0)


@pytest.fixture
def frozen(project):
    commit_as_frozen(project, FORMAT_1 / "project")
    shutil.copytree(FORMAT_1 / "runs", project.root / ".git/evalgate/runs")
    project.git("checkout", "--quiet", "-b", "change")
    return project


def test_a_baseline_still_matches_its_cases_and_guards_them(frozen, model):
    model.answer = answer
    frozen.edit("prompt.md", "30 days", "a month")

    ran = frozen.json("check", env=settings_for(model), expect=1)

    [stored] = json.loads((FORMAT_1 / "result.json").read_bytes())["suites"]
    # 0.1.0 called a case flaky for having been signed off earlier.
    verdicts = {case["id"]: case["verdict"] for case in stored["cases"]}
    assert ran.verdicts == verdicts | {"signed-off": "unchanged"}
    assert sorted(ran.verdicts.values()) == ["regressed", *["unchanged"] * 5]


def test_a_run_still_stands_for_its_commit(frozen):
    shown = frozen.json("show", "main", expect=0)

    assert shown.suite["summary"]["passed"] == 5
    assert shown.cases["failing"]["candidate"] == {"passes": 0, "trials": 5, "errors": 0}
    assert "It is on the subject." in frozen.evalgate("show", "--format=html", expect=0).stdout
    assert "5/5" in frozen.evalgate("history", "returns", expect=0).stdout


@pytest.fixture
def story(project):
    """What 0.2.0 stored as five suites were recorded, changed, signed off and recorded again.

    Each commit is tagged with its folder's name. `main` has the first baselines.
    """
    for files in sorted((STORY / "commits").iterdir()):
        commit_as_frozen(project, files)
        project.git("tag", files.name)
    project.git("checkout", "--quiet", "-b", "change", "3-change")
    project.git("branch", "--force", "main", "2-baselines")
    shutil.copytree(STORY / "runs", project.root / ".git/evalgate/runs")
    return project


def stored_result(name):
    return json.loads((STORY / "results" / f"{name}.json").read_bytes())


def of_each(result, listed, *fields):
    """These fields of each of the `cases` or `metrics`, by the suite's name and its own."""
    return {
        (suite["name"], item.get("id") or item["name"]): [item[field] for field in fields]
        for suite in result["suites"]
        for item in suite[listed]
    }


def test_an_upgrade_alone_shows_no_case_as_edited_or_new(story, model):
    model.answer = answer
    story.git("checkout", "--quiet", "-B", "change", "main")
    story.commit("Change nothing")

    now = story.json("check", "--trials=1", env=settings_for(model), expect=0).json

    fields = of_each(now, "cases", "edited", "baseline")
    recorded = of_each(stored_result("baseline"), "cases", "candidate")
    assert fields == {
        case: [False, {"passes": counts["passes"], "trials": counts["trials"]}]
        for case, [counts] in recorded.items()
    }


@pytest.mark.parametrize(
    "suites",
    [["shop"], pytest.param(["faq", "app", "script", "pytest"], marks=pytest.mark.slow)],
    ids="-".join,
)
def test_baselines_with_metrics_and_sign_offs_give_the_verdicts_that_they_gave(
    story, model, suites
):
    model.answer = answer
    stored = stored_result("check")
    stored["suites"] = [suite for suite in stored["suites"] if suite["name"] in suites]

    flags = [f"--suite={name}" for name in suites]
    now = story.json("check", *flags, env=settings_for(model), expect=1).json

    fields = ("verdict", "baseline", "edited", "moved_from", "accepted")
    assert of_each(now, "cases", *fields) == of_each(stored, "cases", *fields)
    assert of_each(now, "metrics", "verdict") == of_each(stored, "metrics", "verdict")


@pytest.mark.slow
def test_a_sign_off_that_was_recorded_excuses_no_later_break(story):
    story.git("checkout", "--quiet", "-b", "later", "4-recorded")
    story.edit("prompt.md", "We are open.", "We are shut.")

    ran = story.json("check", "--suite=script", "--base=4-recorded", expect=1)

    assert ran.verdicts == {"open": "regressed", "returns": "unchanged"}


def test_stored_runs_are_shown_and_compared_whole(story):
    fields = ("input", "expected", "candidate", "passing_output", "failure", "usage", "metrics")
    shown = story.json("show", "main", expect=0).json
    assert of_each(shown, "cases", *fields) == of_each(stored_result("run"), "cases", *fields)

    compared, stored = story.json("diff", "main", "change", expect=1).json, stored_result("diff")
    # 0.2.0 did not follow a renamed case in a `diff`.
    verdicts = of_each(stored, "cases", "verdict") | {("shop", "new-name"): ["unchanged"]}
    del verdicts["shop", "old-name"]
    assert of_each(compared, "cases", "verdict") == verdicts
    f1 = [of_each(each, "metrics", "base", "now")["app", "f1"] for each in (compared, stored)]
    assert f1[0] == f1[1]

    page = story.evalgate("show", "main", "--format=html", expect=0).stdout
    for of_a_trial in ("It has left the depot.", "I am not sure.", "It is on the subject."):
        assert of_a_trial in page
    history = story.evalgate("history", "returns", "--suite=shop", expect=0).stdout
    assert "5/5" in history
    assert "0/5" in history


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("check", ["Shipping is no longer free", "Returns take a month", "may fall 0.05"]),
        ("diff", ["Returns take a month"]),
        ("out-of-budget", ["max-calls"]),
    ],
)
def test_a_saved_result_is_still_posted(project, name, shown):
    with GitHub() as github:
        github.set_pull(1, "0" * 40)
        env = {
            "GITHUB_API_URL": github.api_url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_TOKEN": JOB_TOKEN,
        }
        project.evalgate("comment", STORY / "results" / f"{name}.json", "--pr=1", env=env, expect=0)

    [comment] = github.comments(1)
    assert [text for text in shown if text not in comment["body"]] == []


@pytest.fixture
def model_at_the_same_address():
    """An answer is stored under its request's address. Another test run may have the port."""
    for _ in range(600):
        with contextlib.suppress(OSError):
            server = ModelServer(STORY_PORT)
            break
        time.sleep(0.1)
    else:
        pytest.fail(f"Port {STORY_PORT} is in use.")
    with server:
        yield server


def test_stored_answers_are_still_reused(story, model_at_the_same_address):
    model = model_at_the_same_address
    # A file's name starts with the time at which it was stored, and old answers expire.
    files = sorted((STORY / "answers").glob("*/*"), key=lambda file: file.name)
    for nanoseconds, file in enumerate(files, time.time_ns() - 10**9):
        name = f"{nanoseconds}-{file.name.partition('-')[2]}"
        copy = story.root / ".git/evalgate/answers" / file.parent.name / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)

    ran = story.json("run", "--suite=faq", "--suite=app", env=settings_for(model), expect=0)

    assert model.requests == []
    # Two cases of five trials each, and in `faq` a judge for one of the cases.
    reused = {suite["name"]: suite["reuse"]["answers"] for suite in ran.json["suites"]}
    assert reused == {"faq": 15, "app": 10}
    assert [suite["summary"]["passed"] for suite in ran.json["suites"]] == [2, 2]


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [
        ("**/baselines/judges/*.json", Calibrations),
        ("**/baselines/*.json", Baseline),
        ("result.json", Result),
        ("**/results/*.json", Result),
        ("**/runs/**/run.json", RunHeader),
        ("**/runs/**/cases.jsonl", MeasuredCase),
        ("**/trials.jsonl", Trial),
    ],
)
def test_no_stored_field_is_dropped_or_altered(pattern, kind):
    paths = list(FORMAT_1.glob(pattern))
    assert paths
    for path in paths:
        data = path.read_bytes()
        for record in data.splitlines() if path.suffix == ".jsonl" else [data]:
            read = kind.model_validate_json(record).model_dump(mode="json")
            assert_holds(read, json.loads(record))


def assert_holds(read, stored):
    """Later releases may add fields."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(read[key], value)
    elif isinstance(stored, list):
        for pair in zip(read, stored, strict=True):
            assert_holds(*pair)
    else:
        assert read == stored
