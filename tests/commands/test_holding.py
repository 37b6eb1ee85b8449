"""A case is guarded from the day that it is merged, and no gap in what is known is a plain pass."""

import json
import re
import shlex
from typing import get_args

import pytest

from evalgate.config.suites import FailOn
from tests.support.applications import Application
from tests.support.model_server import Raw
from tests.support.scripted import BASELINE

FUNCTION = 'type = "python"\nfunction = "bot:answer"'
BOT = """
import os
def answer(question):
    return "wrong" if question in os.environ.get("DRIFT", "") else "right"
"""


def on_a_branch(scripted, scripts, **config):
    """With no baseline."""
    scripted.set_up(scripts, **config)
    scripted.git("checkout", "--quiet", "-b", "change")


def sign_off_as_told(project, report):
    [command] = re.findall(r"evalgate (accept .*)", report)
    project.evalgate(*shlex.split(command.replace("…", "Intended")), expect=0)


@pytest.mark.parametrize("flags", [[], ["--quick"], ["--policy", "strict"]])
def test_a_break_is_blocked_with_no_baseline_at_all(scripted, flags):
    on_a_branch(scripted, {"a": "P", "b": "P", "c": "PFF"})
    scripted.change(b="PP")
    harmless = scripted.json("check", *flags, expect=0)
    assert (set(harmless.verdicts.values()), harmless.warnings) == ({"new"}, [])
    scripted.change(a="F")

    report = scripted.evalgate("check", *flags, expect=1).stdout

    assert "had to be recorded" in report
    assert not (scripted.root / BASELINE).exists()
    sign_off_as_told(scripted, report)
    assert scripted.json("check", *flags, expect=0).verdicts["a"] == "accepted"
    scripted.merge()
    scripted.change(b="F")
    assert scripted.json("check", *flags, expect=1).verdicts["b"] == "regressed"


@pytest.mark.parametrize(("settings", "code"), [("", 1), ("control = false", 0)])
def test_a_case_merged_with_no_record_is_guarded_or_named(scripted, settings, code):
    scripted.recorded("ab", settings=settings)
    scripted.set_cases("abc")
    scripted.change(c="F")
    assert scripted.json("check", expect=0).warnings == []
    scripted.change(c="P")
    scripted.merge()
    scripted.change(c="F")

    assert scripted.json("check", expect=code).warnings == ([] if code else ["unguarded"])


def test_with_no_baseline_a_change_cannot_hide_a_break(scripted):
    on_a_branch(scripted, "abc")
    scripted.change(a="F")
    scripted.set_cases("bc")
    assert scripted.json("check", expect=0).warnings == ["removed"]
    scripted.set_cases("abc")
    scripted.edit("cases.jsonl", '"a", "expected": "right"', '"a", "expected": "wrong"')
    assert scripted.json("check", expect=0).warnings == ["changed"]
    scripted.evalgate("baseline", expect=0)
    assert scripted.json("check", expect=0).warnings == ["changed"]
    scripted.set_cases("abc")
    scripted.evalgate("baseline", expect=0)
    broken = scripted.json("check", expect=1).cases["a"]
    assert (broken["verdict"], broken["baseline"]) == ("regressed", None)


def test_with_no_baseline_a_base_that_fails_too_or_is_down_is_not_green(scripted):
    on_a_branch(scripted, {"a": "F", "b": "P"}, settings="retries = 0")
    scripted.change(b="PP")
    assert scripted.json("check", expect=0).warnings == ["unguarded"]
    scripted.merge()
    scripted.evalgate("check", "--base", "HEAD", expect=3)
    scripted.change(a="E")
    scripted.merge()
    scripted.change(a="F")
    assert scripted.json("check", expect=3).verdicts["a"] == "unmeasured"


@pytest.mark.parametrize(("settings", "code"), [("", 1), ("control = false", 3)])
def test_a_record_that_another_version_graded(scripted, settings, code):
    scripted.set_up("abc", settings=settings)
    scripted.evalgate("baseline", expect=0)
    older = json.loads(scripted.read(BASELINE))
    for number, entry in enumerate(older["cases"].values()):
        del entry["grading"]
        entry["fingerprint"] = f"{number:016}"
    scripted.write(BASELINE, json.dumps(older))
    scripted.commit()
    scripted.git("checkout", "--quiet", "-b", "change")
    scripted.change(b="PP")
    harmless = scripted.json("check", expect=0)
    assert (set(harmless.verdicts.values()), harmless.warnings) == ({"unchanged"}, [])
    scripted.change(a="F")

    ran = scripted.json("check", expect=code)

    assert ("on the base branch" in ran.json["reason"]) == (code == 3)
    if code == 1:
        scripted.merge()
        scripted.change(b="P")
        [warning] = scripted.json("check", expect=0).json["warnings"]
        assert warning["kind"] == "unguarded" and "on the base branch" in warning["text"]


def test_drift_behind_an_application_is_not_blamed_on_a_readme_edit(project):
    app, drift = Application(project.root), {"DRIFT": "a"}
    app.write("bot.py", BOT)
    app.record(target=FUNCTION)
    assert app.json("check", "--base", "HEAD", expect=0, env=drift).verdicts["a"] == "drifted"
    app.write("README.md", "Words")
    app.commit()

    report = app.evalgate("check", expect=3, env=drift).stdout

    assert "Either the provider" in report and "control = true" in report
    sign_off_as_told(app, report)
    app.evalgate("check", expect=0, env=drift)


def test_without_a_control_the_default_record_shows_a_partial_fall(scripted):
    scripted.recorded("abcd", settings="control = false")
    assert {entry["trials"] for entry in scripted.baseline().values()} == {20}
    scripted.change(a="PFPFF")

    assert scripted.json("check", expect=1).verdicts["a"] == "regressed"


@pytest.mark.parametrize("mode", [{}, {"gate": 'policy = "strict"'}])
def test_the_bases_checks_grade_the_same_replies(scripted, mode):
    scripted.recorded("abc", settings='checks = [{ type = "equals" }]', **mode)
    scripted.edit(
        "evalgate.toml",
        '"equals"',
        '"regex", value = "." }, { type = "python", function = "own:ok"',
    )
    scripted.write("own.py", "def ok(case, output):\n    return bool(case['expected'])\n")
    harmless = scripted.json("check", expect=0)
    assert (harmless.warnings, harmless.suite["calls"]) == (["changed"], 15)
    scripted.change(a="F")

    broken = scripted.json("check", expect=1).cases["a"]

    assert (broken["verdict"], broken["failure"]["check"]) == ("regressed", "equals")


def test_a_row_that_is_only_read_in_another_way_hides_no_break(scripted):
    scripted.recorded("abc", settings="# More.")
    blind = 'checks = [{ type = "regex", value = "." }]\nfields.expected = ""'
    scripted.edit("evalgate.toml", "# More.", blind)
    assert "changed" in scripted.json("check", expect=0).warnings
    scripted.change(a="F")
    assert scripted.json("check", expect=1).verdicts["a"] == "regressed"


@pytest.mark.parametrize("opened", ["'data/good.txt'", "Path(__file__).parent / 'data' / NAME"])
def test_a_file_that_a_check_reads_is_among_what_surrounds_a_case(scripted, opened):
    scripted.write("data/good.txt", "right")
    scripted.write(
        "own.py",
        "from pathlib import Path\nNAME = 'good' + '.txt'\ndef ok(case, output):\n"
        f"    return case['expected'] and output in Path({opened}).read_text().split()\n",
    )
    scripted.recorded("ab", settings='checks = [{ type = "python", function = "own:ok" }]')
    scripted.change(b="PP")
    assert scripted.json("check", expect=0).warnings == []
    scripted.write("data/good.txt", "right wrong")
    scripted.change(a="F")

    assert scripted.json("check", expect=1).verdicts["a"] == "regressed"


def test_a_change_that_lowers_trials_still_gets_the_bases(scripted):
    scripted.recorded("ab", settings="trials = 5", gate='fail_on = ["loosened"]')
    scripted.edit("evalgate.toml", "trials = 5", "trials = 1")
    report = scripted.evalgate("check", expect=1).stdout
    assert "`trials` was changed" in report and len(scripted.model.requests) == 10
    scripted.change(a="PPFFF")
    assert scripted.json("check", expect=1).verdicts["a"] == "regressed"

    sign_off_as_told(scripted, report)

    assert scripted.json("check", expect=0).warnings == ["accepted"]


@pytest.mark.parametrize("edit", ["drop", "demote", "delete"])
def test_a_stable_record_that_is_given_up_is_loosened(scripted, edit):
    scripted.recorded("ab")
    baseline = json.loads(scripted.read(BASELINE))
    baseline["cases"]["a"]["passes"] = 1
    if edit == "drop":
        del baseline["cases"]["a"]
    scripted.write(BASELINE, json.dumps(baseline))
    if edit == "delete":
        scripted.git("rm", "--force", BASELINE)

    assert scripted.json("check", expect=0).warnings == ["loosened"]
    scripted.evalgate("check", "--fail-on", ",".join(get_args(FailOn)), expect=1)


def test_cases_in_an_ignored_file_are_never_lost_in_silence(scripted):
    scripted.write(".gitignore", "private.jsonl\n")
    rows = [json.dumps({"id": name, "input": name, "expected": "right"}) for name in "xyz"]
    private = scripted.write("private.jsonl", "\n".join(rows))
    scripted.set_up("a")
    scripted.edit("evalgate.toml", "cases.jsonl", "*.jsonl")
    scripted.evalgate("baseline", expect=0)
    scripted.commit()
    scripted.git("checkout", "--quiet", "-b", "change")
    private.write_text(rows[0])
    assert scripted.json("check", expect=0).warnings == ["removed"]
    private.unlink()

    assert "Kept the records of `x`" in scripted.evalgate("baseline", expect=0).stdout

    assert set(scripted.baseline()) == set("axyz")
    scripted.set_cases("b")
    assert "Dropped the records of `a`" in scripted.evalgate("baseline", expect=0).stdout


def test_a_sign_off_does_not_excuse_an_outage(scripted):
    scripted.recorded("ab", settings="retries = 0")
    scripted.evalgate("accept", "--suite", "main", "--reason", "A new model", expect=0)
    scripted.model.answer = lambda _: Raw(503)

    scripted.evalgate("check", expect=3)


def test_a_configuration_below_the_one_that_is_found_is_named_on_every_check(scripted):
    scripted.write("package/evalgate.toml", scripted.suite_table())
    scripted.recorded("ab")

    [warning] = scripted.json("check", expect=0).json["warnings"]

    assert warning["kind"] == "unguarded" and "package/evalgate.toml" in warning["text"]
    assert scripted.json("check", "--config", "evalgate.toml", expect=0).warnings == []


@pytest.mark.parametrize("control", ["", "control = false"])
def test_a_quick_check_does_not_pass_over_a_limit(project, control):
    app = Application(project.root)
    app.write("bot.py", "def answer(q):\n    return {'output': 'right', 'usage': {'cost': 1}}\n")
    app.record(f'metrics = {{ cost = {{ max_rise = "25%" }} }}\n{control}', FUNCTION)
    app.write("README.md", "Words")
    harmless = app.json("check", "--quick", expect=0)
    assert (harmless.warnings, harmless.suite["calls"]) == ([], 3)
    app.edit("bot.py", "'cost': 1", "'cost': 3")

    assert app.json("check", "--quick", expect=1).suite["metrics"][0]["blocked"]
