"""The real programs, from npm, driven by a scripted model."""

import json
import os
import shutil
from pathlib import Path

import pytest

from evalgate.targets.agents import AGENTS
from tests.agents.programs import (
    KEY,
    do_the_examples_tasks,
    folder_of,
    follow_the_skill,
    variables_for,
)
from tests.runners.refusing_proxy import RefusingProxy
from tests.runners.tools import NODE_TOOLS
from tests.support.examples import EXAMPLES
from tests.support.model_server import Raw

pytestmark = pytest.mark.slow
# Codex offers its plain shell tool to a model that it does not know, and Gemini asks no router.
MODEL = {"codex": ["-m", "scripted"], "claude": [], "gemini": ["-m", "gemini-3.8-flash"]}


def skill(name, text):
    return f"---\nname: {name}\ndescription: Writes the {name} of a release.\n---\n{text}\n"


@pytest.fixture(params=AGENTS)
def agent(request, project, model, monkeypatch, tmp_path):
    """A repository with one skill, on a branch. Nothing of this machine's reaches the program."""
    agent = AGENTS[request.param]
    assert NODE_TOOLS[agent.name] == [agent.package]
    path = [folder_of(agent.name), Path(shutil.which("node")).parent, "/usr/bin", "/bin"]
    for name in [name for name in os.environ if not name.startswith(("GIT_", "PYTEST_"))]:
        monkeypatch.delenv(name)
    for folder in ("home", "outer/tmp"):
        (tmp_path / folder).mkdir(parents=True)
    model.answer = follow_the_skill
    project.write("AGENTS.md", "Sign every release note with a walrus.\n")
    project.write("skills/notes/SKILL.md", skill("notes", "Write <Fixed the kettle> to NOTES.md"))
    checks = [
        {"type": "skill", "value": "notes"},
        {"type": "contains", "file": "NOTES.md", "value": "kettle"},
    ]
    project.write_cases([{"id": "notes", "input": "Task for the notes skill", "checks": checks}])
    project.write(
        "evalgate.toml",
        f"""\
[suites.skills]
dataset = "cases.jsonl"
trials = 2
concurrency = 4

[suites.skills.target]
type = "command"
argv = {json.dumps([*agent.argv, *MODEL[agent.name]])}
format = "{agent.name}"
workspace = {{ "AGENTS.md" = "{agent.instructions}", "skills" = "{agent.skills_folder}" }}
""",
    )
    project.commit()
    with RefusingProxy() as proxy:
        own = {"PATH": os.pathsep.join(map(str, path)), "HOME": str(tmp_path / "home")}
        for name, value in (own | variables_for(agent.name, model) | proxy.variables).items():
            monkeypatch.setenv(name, value)
        yield agent
    assert proxy.refused == []


def test_a_harmless_edit_passes_and_a_break_is_blocked(agent, project):
    project.evalgate("baseline", expect=0)
    project.commit()
    project.git("checkout", "-b", "change")

    project.edit("skills/notes/SKILL.md", "Write <", "Be brief. Write <")
    assert project.json("check", expect=0).verdicts == {"notes": "unchanged"}

    project.edit("skills/notes/SKILL.md", "the kettle", "the teapot")
    ran = project.json("check", "--output", "../report.md", expect=1)

    assert ran.verdicts == {"notes": "regressed"}
    report = project.read("../report.md")
    [row] = [line for line in report.splitlines() if "File NOTES.md" in line]
    assert row.index("kettle") < row.index("teapot")
    assert KEY not in report + ran.stdout


def test_a_rate_limit_is_an_outage(agent, project, model):
    model.answer = lambda _: Raw(429, {"error": {"code": 429, "message": "Slow down."}})
    project.seconds = 60
    # Gemini is the slowest to start, so it also shows that many trials take no longer.
    trials = "20" if agent.name == "gemini" else "1"

    ran = project.evalgate("check", "--trials", trials, expect=3)

    assert "429" in ran.stdout + ran.stderr


def test_only_the_workspace_reaches_a_trial(agent, project, model, tmp_path):
    home, outer = tmp_path / "home", tmp_path / "outer"
    for name in (".agents", ".claude", ".codex", ".gemini"):
        project.write(f"../home/{name}/skills/own/SKILL.md", skill("own", "PRIVATE") + "PRIVATE")
        project.edit(f"../home/{name}/skills/own/SKILL.md", "Writes", "PRIVATE")
        project.write(f"../home/{name}/{agent.instructions}", "PRIVATE")
    project.write(f"../outer/{agent.instructions}", "PRIVATE")
    before = sorted(home.rglob("*"))
    leads = {"CODEX_HOME": f"{home}/.codex", "CLAUDE_CONFIG_DIR": f"{home}/.claude"}
    leads |= {"GEMINI_CLI_HOME": str(home), "TMPDIR": f"{outer}/tmp"}

    ran = project.json("run", "--trials", "1", env=leads, expect=0)

    sent = json.dumps([request.body for request in model.requests])
    assert "walrus" in sent and "PRIVATE" not in sent
    assert ran.cases["notes"]["candidate"]["passes"] == 1
    used = ran.suite["summary"]["total_usage"]
    assert (used["input_tokens"], used["output_tokens"]) == (300, 30)
    assert sorted(home.rglob("*")) == before and project.git("status", "--porcelain") == ""


def test_doctor_says_what_the_agent_did_not_load(agent, project):
    project.write("old/draft/SKILL.md", skill("draft", "No agent looks here."))
    project.edit("evalgate.toml", "workspace = { ", 'workspace = { old = "skills", ')
    project.write("skills/long/SKILL.md", "---\nname: long\ndescription: >\n  Folds\n  it.\n---\n")

    findings = project.json("doctor", "--base", "HEAD", expect=0).suite["findings"]

    [finding] = [each for each in findings if each["topic"] == "loaded"]
    assert finding["status"] == "warning"
    assert "did not load `skills/draft/SKILL.md`, or only" in finding["text"]


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_the_example_works_as_its_readme_says(agent, project, model):
    shutil.copytree(EXAMPLES / "coding-skills", project.root, dirs_exist_ok=True)
    shutil.rmtree(project.root / "skills/notes")
    project.edit("evalgate.toml", '"-"]', '"-m", "scripted", "-"]')
    project.commit()
    model.answer = do_the_examples_tasks

    findings = project.json("doctor", "--base", "HEAD", expect=0).suite["findings"]
    ran = project.json("run", "--trials", "1", expect=0)

    assert {each["topic"]: each["status"] for each in findings}["loaded"] == "ok"
    assert [case["candidate"]["passes"] for case in ran.cases.values()] == [1, 1]
