"""Workspaces through the real command, with a shell script in the agent's place."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from evalgate.environments.workspaces import TrialWorkspace
from evalgate.records.trials import ChangedFile

# It runs the task, which is a line of shell.
SHELL = '[suites.s.target]\ntype = "command"\nargv = ["sh"]\n'
HAS_OUT = {"type": "contains", "file": "out.txt", "value": "tea"}


def configure(project, cases, workspace='{ "skills" = ".agents/skills" }', suite="", target=SHELL):
    project.write("skills/brew/SKILL.md", "tea\n")
    project.write_cases(cases)
    place = f"workspace = {workspace}\n" if workspace else ""
    head = f'[suites.s]\ndataset = "cases.jsonl"\ntrials = 1\n{suite}\n'
    project.write("evalgate.toml", head + target + place)
    project.commit()


def passing(ran):
    return {name for name, case in ran.cases.items() if case["candidate"]["passes"]}


def test_each_form_of_files_and_each_kind_of_check(project):
    project.write("fixture/src/a.txt", "tea")
    project.write("fixture/run.sh", "echo tea").chmod(0o755)
    project.write("skills/brew/evals/answers.txt", "secret")
    project.write("skills/brew/verify.sh", "grep -q tea out.txt")
    project.write("solution.sh", "true")
    project.write(
        "look.py",
        "def look(case, output, reply):\n"
        "    return open(reply['workspace'] + '/out.txt').read() == 'tea'",
    )
    everything = {"type": "equals", "value": "./.agents/skills/brew/SKILL.md"}
    cases = {
        "folder": ("./run.sh >out.txt; cat src/a.txt >>out.txt", "fixture", HAS_OUT),
        "paths": ("cp fixture/src/a.txt out.txt", ["fixture/src"], HAS_OUT),
        "table": ("mv in/a out.txt", {"in/a": "tea"}, HAS_OUT),
        "no-tests": ("find . ~ -type f ! -path './.git/*'", None, everything),
        "command": ("echo tea >out.txt", None, {"argv": ["sh", "skills/brew/verify.sh"]}),
        "python": ("printf tea >out.txt", None, {"type": "python", "function": "look:look"}),
        "json": ("echo '{\"a\": 1}' >o", None, {"type": "json", "file": "o", "value": {"a": 1}}),
        "only-said": ("echo tea", None, HAS_OUT),
        "negated-and-missing": ("echo tea", None, HAS_OUT | {"negate": True}),
        "linked-out": (f"ln -s {project.root}/fixture/src/a.txt out.txt", None, HAS_OUT),
        "not-written": ("echo No solution.sh", None, {"argv": ["sh", "solution.sh"]}),
    }
    rows = [
        {"id": name, "input": task, "files": files, "checks": [{"type": "command"} | check]}
        for name, (task, files, check) in cases.items()
    ]
    configure(project, rows)

    ran = project.json("run")

    assert passing(ran) == {"folder", "paths", "table", "no-tests", "command", "python", "json"}
    assert "no file out.txt" in ran.cases["only-said"]["failure"]["reason"]
    assert project.git("status", "--porcelain") == ""


def test_the_control_has_the_bases_skill_and_the_report_shows_the_file(project):
    task = "cat .agents/skills/brew/SKILL.md >>out.txt"
    case = {"id": "brew", "input": task, "files": {"out.txt": "We serve "}, "checks": [HAS_OUT]}
    configure(project, [case])
    project.edit("evalgate.toml", "trials = 1", 'trials = 5\nwatch = ["evalgate.toml"]')
    project.commit()
    project.git("checkout", "-b", "change")
    project.write("skills/brew/SKILL.md", "coffee\n")

    ran = project.json("check", expect=1)

    [change] = [c for c in ran.cases["brew"]["difference"]["changes"] if c["part"] == "file"]
    sides = ["".join(span[side] for span in change["spans"]) for side in (0, 1)]
    assert (change["name"], sides) == ("out.txt", ["We serve tea\n", "We serve coffee\n"])


def test_a_package_takes_files_from_above_it_and_the_checked_file_is_shown_first(project):
    project.write("common/AGENTS.md", "tea")
    target = SHELL + 'workspace = { "../common/AGENTS.md" = "AGENTS.md" }\n'
    project.write("bot/evalgate.toml", '[suites.s]\ndataset = "cases.jsonl"\n' + target)
    task = "for name in a b c d e f g h i out.txt; do cp AGENTS.md $name; done"
    project.write_cases([{"id": "a", "input": task, "checks": [HAS_OUT]}], "bot/cases.jsonl")
    project.commit()
    project.git("checkout", "-b", "change")
    project.write("common/AGENTS.md", "coffee")

    ran = project.json("check", cwd="bot", expect=1)

    assert ran.cases["a"]["difference"]["changes"][0]["name"] == "out.txt"


def test_an_edit_to_a_fixture_is_an_edit_to_its_case(project):
    project.write("fixture/out.txt", "tea")
    configure(project, [{"id": "a", "input": "true", "files": "fixture", "checks": [HAS_OUT]}])
    project.edit("evalgate.toml", "trials = 1", 'trials = 5\nwatch = ["skills/**"]')
    project.evalgate("baseline", expect=0)
    project.commit()
    project.git("checkout", "-b", "change")
    project.write("fixture/out.txt", "coffee")

    assert project.json("check").verdicts == {"a": "changed"}


def test_a_skills_evals_go_to_the_judge_with_the_files(project, model):
    model.answer = lambda request: "PASS" if "green" in request.user else "FAIL"
    for skill in ("brew", "pour"):
        project.write(f"skills/{skill}/evals/files/in.txt", "green" if skill == "brew" else "black")
        item = {
            "id": 1,
            "prompt": f"cp evals/files/in.txt {skill}",
            "files": ["evals/files/in.txt"],
        }
        item |= {"expected_output": "A copy"}
        item |= {"expectations" if skill == "brew" else "assertions": ["It keeps {{braces}}"]}
        evals = {"skill_name": skill, "evals": [item]}
        project.write(f"skills/{skill}/evals/evals.json", json.dumps(evals))
    judge = f'judge = {{ type = "openai", model = "m", base_url = "{model.url}" }}'
    configure(project, [], suite=judge)
    project.edit("evalgate.toml", "cases.jsonl", "skills/*/evals/evals.json")

    ran = project.json("run")

    assert (set(ran.cases), passing(ran)) == ({"brew-1", "pour-1"}, {"brew-1"})
    assert ran.cases["brew-1"]["tags"] == ["brew"] and "warning" not in ran.stderr.lower()
    asked = [request.user for request in model.requests if "green" in request.user]
    assert ["A copy" in asked[0], "It keeps {{braces}}" in asked[1]] == [True, True]

    project.edit("evalgate.toml", "workspace =", "# workspace =")
    assert "`files` are not given to the target" in project.evalgate("run", expect=2).stderr


CODEX = '[suites.s.target]\ntype = "command"\nformat = "codex"\nargv = ["./codex"]\n'


@pytest.mark.parametrize(
    ("case", "settings", "said"),
    [
        ({"files": "nowhere"}, {}, "`nowhere` does not exist"),
        ({"files": ["../beside"]}, {}, "outside the workspace"),
        ({"files": "../beside"}, {}, "out of the repository"),
        ({"files": "linked"}, {}, "out of the repository"),
        ({"files": {"/etc/motd": "x"}}, {}, "outside the workspace"),
        ({"files": {".git/config": "x"}}, {}, "outside the workspace"),
        ({"files": [1]}, {}, "a list of paths"),
        ({"files": {".agents/skills/brew/SKILL.md": "x"}}, {}, "two things at"),
        ({"files": {"a": "x", "a/b": "x"}}, {}, "two things at `a`"),
        ({"checks": [HAS_OUT | {"file": "a/../../b"}]}, {}, "outside the workspace"),
        ({"to": "../b"}, {"suite": 'checks = [{type = "json", file = "{{to}}"}]'}, "outside the"),
        ({}, {"workspace": ""}, "Give a `command` target a `workspace`"),
        ({}, {"workspace": '["AGENT.md"]'}, "`AGENT.md` does not exist"),
        ({}, {"workspace": '{ skills = "../skills" }'}, "outside the workspace"),
        ({"checks": [{"type": "skill", "value": "brew"}]}, {}, "cannot report tool calls"),
        ({}, {"target": CODEX}, "OPENAI_API_KEY is not set"),
        ({}, {"target": CODEX.replace("./codex", "no-codex")}, "is not a program"),
    ],
)
def test_bad_input_is_refused_before_any_call(project, tmp_path, case, settings, said):
    touch = f"touch {tmp_path}/called"
    project.write("codex", f"#!/bin/sh\n{touch}").chmod(0o755)
    project.write("../beside/secret", "x")
    project.write("linked/a", "x").with_name("b").symlink_to(tmp_path / "beside/secret")
    configure(project, [{"input": touch, "checks": [HAS_OUT]} | case], **settings)

    assert said in project.evalgate("run", expect=2).stderr
    assert not (tmp_path / "called").exists()


def test_without_a_workspace_files_is_plain_data(project):
    configure(project, [{"id": "a", "input": "echo 1", "expected": 1, "files": "nowhere"}], "")
    assert passing(project.json("run", expect=0)) == {"a"}


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(")")[2].split()[0] != "Z"


def eventually(holds):
    give_up = time.monotonic() + 30
    while not holds() and time.monotonic() < give_up:
        time.sleep(0.05)
    return holds()


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="needs /proc")
@pytest.mark.parametrize("ending", ["hang", signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_behind_and_nothing_is_judged(project, tmp_path, ending):
    note = tmp_path / "note"
    task = f"(setsid sleep 300 & echo $! $PWD >{note}.new); mv {note}.new {note}; sleep 300"
    suite = "timeout = 1" if ending == "hang" else ""
    configure(
        project, [{"input": task, "checks": [HAS_OUT]}], "[]", suite, SHELL + 'format = "codex"\n'
    )

    with project.start("run") as process:
        assert eventually(note.exists)
        if ending != "hang":
            process.send_signal(ending)
        process.communicate(timeout=60)

    assert process.returncode == {"hang": 3, signal.SIGINT: 130, signal.SIGKILL: -9}[ending]
    pid, folder = note.read_text().split()
    assert eventually(lambda: not is_running(pid) and not Path(folder).parent.exists())


def test_changes_are_what_differs_from_what_was_given(tmp_path):
    workspace = TrialWorkspace(tmp_path, dict.fromkeys(["same", "edited", "gone", "~/own"], "a"))
    folder = Path(workspace.folder)
    (folder / "same").write_text("a")
    (folder / "edited").write_text("b")
    (folder / "gone").unlink()
    (folder / "binary").write_bytes(b"\0")
    (folder / "link").symlink_to("/etc")
    os.mkfifo(folder / "pipe")

    changes = workspace.changes()
    workspace.close()

    assert changes == (
        ChangedFile(path="binary", left="(1 bytes, digest 6e340b9c)"),
        ChangedFile(path="edited", given="a", left="b"),
        ChangedFile(path="gone", given="a"),
        ChangedFile(path="link", left="(a link to /etc)"),
        ChangedFile(path="pipe", left="(not a file that can be read)"),
    )
    assert not folder.exists()


def test_a_key_that_is_left_in_a_file_is_not_stored(project):
    key = {"SHOP_API_KEY": "made-up-4f9a8b7c6d5e"}
    configure(project, [{"id": "a", "input": "echo $SHOP_API_KEY >out.txt", "checks": [HAS_OUT]}])

    ran = project.json("run", env=key)

    stored = [path.read_bytes() for path in project.root.rglob("*") if path.is_file()]
    assert any(b'"left"' in content for content in stored)
    assert not any(b"4f9a8b7c6d5e" in content for content in [*stored, ran.stdout.encode()])


def test_the_bases_checks_do_not_grade_a_workspace_that_is_gone(project):
    suite = 'checks = [{ type = "contains", file = "out.txt", value = "tea" }]'
    configure(project, [{"id": "a", "input": "echo green tea >out.txt"}], suite=suite)
    project.edit("evalgate.toml", "trials = 1", "trials = 5")
    project.evalgate("baseline", expect=0)
    project.commit()
    project.git("checkout", "-b", "change")
    project.edit("evalgate.toml", '"tea"', '"green"')

    assert project.json("check", expect=0).verdicts == {"a": "changed"}
