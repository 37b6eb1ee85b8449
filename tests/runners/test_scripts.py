"""A script that writes a report of its own, and knows nothing of evalgate."""

import os
import sys
import time

import pytest

from tests.runners.suites import configure

SCRIPT = """
import json, pathlib, sys, time

broken = pathlib.Path("prompt.txt").read_text().split()
rows = [
    {"question": q, "answer": "no idea" if q in broken else f"about {q}", "passed": q not in broken}
    for q in ("refund", "hours")
]
%s
sys.exit(any(not row["passed"] for row in rows))
"""
OVERWRITES = 'json.dump({"summary": {"total": 2}, "results": rows}, open("out/report.json", "w"))'
APPENDS = """
for row in rows:
    print(json.dumps(row), file=open("out/report.json", "a"))
    time.sleep(0.02)
"""
STAMPS = """
for name in f"out/run-{time.time_ns()}.json", "out/run-latest.json":
    json.dump(rows, open(name, "w"))
"""
MINE = '[{"question": "from last week", "passed": true}]\n'


def write(project, writing, results="out/report.json", **keys):
    project.write("run_evals.py", SCRIPT % writing)
    argv = [sys.executable, "-S", "run_evals.py"]
    configure(project, {"type": "command", "argv": argv, "results": results}, **keys)


def files_in(folder):
    return {file.name: (file.read_text(), file.stat().st_mtime_ns) for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("writing", "results", "kept_as"),
    [
        (OVERWRITES, "out/report.json", "tracked"),
        (APPENDS, "out/report.json", "untracked"),
        (STAMPS, "out/run-*.json", "ignored"),
    ],
    ids=["overwrites", "appends", "stamps"],
)
def test_a_script_is_gated_and_the_users_reports_stay(project, writing, results, kept_as):
    write(project, writing, results, concurrency=4)
    project.write(".gitignore", "out\n" if kept_as == "ignored" else "")
    project.commit()
    for name in "report", "run-1", "run-latest":
        project.write(f"out/{name}.json", MINE)
    before = files_in(project.root / "out")
    recorded = project.json("baseline", expect=0)
    assert [case["candidate"]["passes"] for case in recorded.cases.values()] == [5, 5]
    project.git("add", "." if kept_as == "tracked" else "baselines")
    project.git("commit", "--message", "Record")

    project.write("prompt.txt", "Forget the hours")
    cases = project.json("check", "--quick", expect=1).cases.values()

    [case] = [case for case in cases if case["verdict"] == "regressed"]
    assert (case["input"], case["failure"]["output"]) == ("hours", "no idea")
    assert case["confirmation"]["basis"] == "control"
    assert files_in(project.root / "out") == before


@pytest.mark.parametrize(("ending", "code"), [("", 0), ("[:-9]", 3)], ids=["whole", "cut-off"])
def test_a_wide_glob_undoes_only_reports(project, ending, code):
    # The script stands in for an editor or a build that writes beside it.
    writing = f"""
open("out/report.json", "w").write(json.dumps(rows){ending})
open("out/edited.json", "w").write('{{"theme": "dark"}}')
open("out/added.json", "w").write("[1]")
pathlib.Path("out/deleted.json").unlink(missing_ok=True)
"""
    write(project, writing, "**/*.json")
    project.write(".gitignore", "out\n")
    for name, text in {"report": MINE, "edited": "{}", "deleted": "{}"}.items():
        project.write(f"out/{name}.json", text)
    project.commit()

    project.evalgate("run", "--trials", 2, expect=code)

    left = {file.stem: file.read_text() for file in (project.root / "out").iterdir()}
    assert left == {"report": MINE, "edited": '{"theme": "dark"}', "added": "[1]"}


def test_a_report_that_was_not_written_whole_gives_no_verdict(project):
    project.write("out/report.json", MINE)
    for writing, code, cause in [
        ("", 2, "did not write `out/report.json`. What is there is stale"),
        ("1 / 0", 3, "ZeroDivisionError"),
        ('open("out/report.json", "w").write(json.dumps(rows)[:-9])', 3, "not valid JSON"),
        ('json.dump([{"id": 1}], open("out/report.json", "w"))', 2, "whether a case passed"),
    ]:
        write(project, writing)
        project.commit()
        ran = project.evalgate("baseline", expect=code)
        assert cause in " ".join((ran.stdout + ran.stderr).split())
        assert project.git("status", "--porcelain") == ""


def wait_until(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def test_the_users_report_comes_back_though_evalgate_is_killed(project):
    write(project, f'{OVERWRITES}\nopen("../written", "w")\ntime.sleep(600)')
    report = project.write("out/report.json", MINE)
    project.commit()

    with project.start("run", env={"TMPDIR": os.fspath(project.root.parent)}) as process:
        wait_until((project.root.parent / "written").exists)
        assert report.read_text() != MINE
        process.kill()

    wait_until(lambda: not project.git("status", "--porcelain"))
    assert report.read_text() == MINE


@pytest.mark.parametrize(
    ("terse", "is_recorded"),
    [
        ('{"passed": True} if r["passed"] else r | {"expected": "more"}', True),
        ('r if r["passed"] else {"error": "KeyError: 0"}', False),
    ],
    ids=["details-of-failures", "crash"],
)
def test_a_break_that_changes_what_a_row_says_is_no_edit(project, terse, is_recorded):
    rows = f'[{{"id": r["question"], "passed": False}} | ({terse}) for r in rows]'
    write(project, f'json.dump({rows}, open("report.json", "w"))', "report.json")
    if is_recorded:
        project.evalgate("baseline", expect=0)
    project.commit()
    project.write("prompt.txt", "Forget the hours")

    case = project.json("check", "--quick", expect=1).cases["hours"]
    assert (case["verdict"], case["edited"]) == ("regressed", False)
