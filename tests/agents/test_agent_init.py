import json
import os
import tomllib

import pytest

SKILL = "---\nname: {0}\ndescription: Works on {0} files.\n---\nSteps.\n"
EVALS = '{"skill_name": "pdf", "evals": [{"id": 1, "prompt": "Go", "expected_output": "Gone"}]}'


def suite_of(project):
    return tomllib.loads(project.read("evalgate.toml"))["suites"]["skills"]


def test_each_skill_gets_cases_and_the_workflow_a_pinned_program(project):
    project.write("AGENTS.md", "Be brief.")
    project.write("skills/pdf/SKILL.md", SKILL.format("pdf"))
    project.write("skills/pdf/evals/evals.json", EVALS)
    project.write("skills/xlsx/SKILL.md", SKILL.format("xlsx"))
    project.write("deploy.py", "import os\nos.environ['STRIPE_API_KEY']")

    project.evalgate("init", "--target", "codex", "--model", "m", expect=0)

    suite, workflow = suite_of(project), project.read(".github/workflows/evalgate.yml")
    assert (suite["watch"], suite["reuse"]) == (["AGENTS.md", "skills/{{tag}}/**"], "7d")
    assert suite["target"]["workspace"] == {"AGENTS.md": "AGENTS.md", "skills": ".agents/skills"}
    assert suite["target"]["argv"][-3:] == ["--model", "m", "-"] and "judge" in suite
    tags = {case["id"]: case["tags"] for case in project.json("cases", expect=0).json["cases"]}
    assert tags == {"pdf-1": ["pdf"], "xlsx-is-used": ["xlsx"]}
    assert "npm install --global @openai/codex@0." in workflow
    assert "secrets.OPENAI_API_KEY" in workflow and "STRIPE" not in workflow


@pytest.mark.parametrize(
    ("agent", "files", "workspace"),
    [
        ("gemini", {"AGENTS.md": "."}, {"AGENTS.md": "GEMINI.md"}),
        ("claude", {"AGENTS.md": ".", "CLAUDE.md": "."}, {"CLAUDE.md": "CLAUDE.md"}),
        ("claude", {"AGENTS.md": ".", "CLAUDE.md": "@AGENTS.md"}, None),
        ("claude", {"SKILL.md": "."}, {".": ".claude/skills/project"}),
        ("claude", {"src/pdf/SKILL.md": "."}, {"src/pdf": ".claude/skills/pdf"}),
    ],
)
def test_files_go_where_the_agent_looks(project, agent, files, workspace):
    for name, text in files.items():
        project.write(name, text)

    project.evalgate("init", "--target", agent, expect=0)

    assert suite_of(project)["target"]["workspace"] == (workspace or {name: name for name in files})


def test_with_nothing_to_test_nothing_is_written(project):
    assert "no SKILL.md" in project.evalgate("init", "--target", "claude", expect=2).stderr
    assert project.git("status", "--porcelain") == ""


def test_a_check_pays_only_for_the_skill_that_changed(project, tmp_path):
    events = [
        {"type": "item.completed", "item": {"type": "command_execution", "command": "@@"}},
        {"type": "turn.completed"},
    ]
    printed = "\n".join(map(json.dumps, events)).replace("@@", "cat $task/SKILL.md")
    script = f"task=$(grep -oE 'pdf|xlsx'); echo $task >>{tmp_path}/log; cat <<END\n{printed}\nEND"
    project.write("../bin/codex", f"#!/bin/sh\n{script}").chmod(0o755)
    variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "OPENAI_API_KEY": "made-up"}
    for name in ("pdf", "xlsx"):
        project.write(f"skills/{name}/SKILL.md", SKILL.format(name))
    project.write("app.py", "")
    project.evalgate("init", "--target", "codex", expect=0)
    project.commit()
    project.git("checkout", "-b", "change")

    def tasks_run_after_editing(name):
        project.write("../log", "")
        project.write(name, project.read(name) + "More.\n")
        project.evalgate("check", env=variables, expect=0)
        return project.read("../log").split()

    assert tasks_run_after_editing("app.py") == []
    assert tasks_run_after_editing("skills/pdf/SKILL.md") == ["pdf"] * 5
    assert len(tasks_run_after_editing("app.py")) < 5
