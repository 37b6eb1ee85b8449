"""What each released format stored still opens, whole. The files in format-N/ are never edited."""

import json
import shutil
from pathlib import Path

import pytest

from evalgate.records.baselines import Baseline
from evalgate.records.calibration import Calibrations
from evalgate.records.results import Result
from evalgate.records.runs import MeasuredCase, RunHeader
from evalgate.records.trials import Trial

FORMAT_1 = Path(__file__).with_name("format-1")


def answer(request):
    if request.body["model"] == "judge":
        return json.dumps({"reason": "It is on the subject.", "verdict": "PASS"})
    return request.system


def settings_for(model):
    return {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "a-key-for-tests"}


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
    assert ran.verdicts == {case["id"]: case["verdict"] for case in stored["cases"]}
    assert sorted(ran.verdicts.values()) == ["flaky", "regressed", *["unchanged"] * 4]


def test_a_run_still_stands_for_its_commit(frozen):
    shown = frozen.json("show", "main", expect=0)

    assert shown.suite["summary"]["passed"] == 5
    assert shown.cases["failing"]["candidate"] == {"passes": 0, "trials": 5, "errors": 0}
    assert "It is on the subject." in frozen.evalgate("show", "--format=html", expect=0).stdout
    assert "5/5" in frozen.evalgate("history", "returns", expect=0).stdout


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [
        ("project/baselines/judges/*.json", Calibrations),
        ("project/baselines/*.json", Baseline),
        ("result.json", Result),
        ("runs/**/run.json", RunHeader),
        ("runs/**/cases.jsonl", MeasuredCase),
        ("runs/**/trials.jsonl", Trial),
    ],
)
def test_no_stored_field_is_dropped_or_altered(pattern, kind):
    [path] = FORMAT_1.glob(pattern)
    data = path.read_bytes()
    for record in data.splitlines() if path.suffix == ".jsonl" else [data]:
        assert_holds(kind.model_validate_json(record).model_dump(mode="json"), json.loads(record))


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
