import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.integrations.runner import ACTION, ROOT

RECIPES = sorted(ROOT.glob("docs/recipes/*.yml"))
WORKFLOWS = [*sorted(ROOT.glob(".github/workflows/*.yml")), *RECIPES]
_PATH = os.pathsep.join(
    [str(Path(sys.executable).parent), os.environ["PATH"], str(ROOT / ".tools/bin")]
)


def require(tool):
    if not shutil.which(tool, path=_PATH):
        stop = pytest.fail if os.environ.get("EVALGATE_REQUIRE_TOOLS") else pytest.skip
        stop(f"{tool} is not installed; .ci/install-tools or the dev extra provides it")


def lint(tool, *arguments, cwd=ROOT):
    require(tool)
    done = subprocess.run(
        [tool, *arguments], cwd=cwd, env={"PATH": _PATH}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def workflows(project):
    """This repository's own, the recipes, and the one that `init` writes."""
    project.evalgate("init", "--action", "OWNER/evalgate@main", expect=0)
    return [*WORKFLOWS, project.root / ".github/workflows/evalgate.yml"]


def test_zizmor_finds_nothing(workflows):
    options = ["--offline", "--strict-collection", "--config", ".github/zizmor.yml"]
    lint("zizmor", *options, "action.yml", *workflows)


def test_actionlint_finds_nothing_in_workflows_and_recipes(tmp_path, workflows):
    # As a local action, ours has the inputs that each workflow gives it checked too.
    (tmp_path / ".git").mkdir()
    (tmp_path / ".github/workflows").mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", tmp_path)
    for number, path in enumerate(workflows):
        text = path.read_text().replace("uses: OWNER/evalgate@main", "uses: ./")
        (tmp_path / f".github/workflows/{number}-{path.name}").write_text(text)
    lint("actionlint", cwd=tmp_path)


def test_actionlint_finds_nothing_in_the_actions_steps(tmp_path):
    # actionlint reads steps only in a workflow.
    require("shellcheck")
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {
        "runs-on": "ubuntu-latest",
        "outputs": {name: spec["value"] for name, spec in ACTION["outputs"].items()},
        "steps": ACTION["runs"]["steps"],
    }
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}
    (tmp_path / "steps.yml").write_text(yaml.safe_dump(workflow))
    lint("actionlint", "steps.yml", cwd=tmp_path)


def test_no_expression_is_pasted_into_a_script():
    assert not [step for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")]


def test_the_manual_lists_every_input_output_and_recipe():
    manual = (ROOT / "docs/github.md").read_text()
    for section, names in [("Inputs", ACTION["inputs"]), ("Outputs", ACTION["outputs"])]:
        table = manual.split(f"## {section}\n")[1].split("\n## ")[0]
        assert re.findall(r"^\| `([\w-]+)` ", table, re.M) == list(names)
    assert [path.name for path in RECIPES if f"(recipes/{path.name})" not in manual] == []
