"""older-project/ was recorded by version 0.1. Its target repeats the input; every case passed."""

import json
import shutil
from pathlib import Path

import pytest

from evalgate.records.cases import GRADING


@pytest.fixture
def older(project):
    shutil.copytree(Path(__file__).with_name("older-project"), project.root, dirs_exist_ok=True)
    project.commit()
    project.git("checkout", "--quiet", "-b", "change")
    return project


def entries(project):
    return json.loads(project.read("baselines/s.json"))["cases"]


def test_recording_again_keeps_every_fingerprint_and_names_the_rules(older):
    older.edit("cases.jsonl", '"not_tool_call"', '"length", "max": 9')
    older.edit("cases.jsonl", '"mine:stars"', '"mine:stars", "threshold": 0.5')
    before = entries(older)

    older.evalgate("baseline", expect=0)

    now = entries(older)
    edited = {name for name in before if before[name]["fingerprint"] != now[name]["fingerprint"]}
    assert edited == {"no-tools"}
    assert {entry["grading"] for entry in now.values()} == {GRADING}
