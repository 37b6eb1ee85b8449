import fcntl
import os
import pty
import shutil
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

import evalgate
from tests.support.project import EVALGATE, Project

ROOT = Path(__file__).parents[2]


def test_the_demo_fixes_one_case_and_breaks_two_while_one_stays_flaky(tmp_path):
    ran = Project(tmp_path).json("demo", expect=0, env={"TMPDIR": str(tmp_path)})

    assert {name: verdict for name, verdict in ran.verdicts.items() if verdict != "unchanged"} == {
        "return-sale": "regressed",
        "refund-time": "regressed",
        "gift-expiry": "fixed",
        "delivery-time": "flaky",
    }
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_built_from_a_git_address(project, tmp_path):
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, project.root)
    shutil.copytree(ROOT / "evalgate", project.root / "evalgate")
    project.commit()
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", f"git+file://{project.root}"], check=True)
    shutil.rmtree(project.root)
    elsewhere, env = Project(tmp_path), {"PYTHONPATH": str(tmp_path / "site")}

    found = elsewhere.evalgate(
        "-c", "import evalgate; print(evalgate)", program=sys.executable, env=env
    )
    ran = elsewhere.evalgate("demo", "--output", "demo.html", expect=0, env=env)

    assert str(tmp_path / "site") in found.stdout
    assert "2 stable cases regressed" in ran.stdout


def test_this_repository_passes_its_own_gate(project):
    for name in ("evalgate/commands/demo_project", "datasets", "baselines"):
        shutil.copytree(ROOT / name, project.root / name)
    shutil.copy(ROOT / "evalgate.toml", project.root)
    project.commit()

    assert set(project.json("check", expect=0).verdicts.values()) == {"unchanged"}


def test_init_in_a_subfolder_overwrites_nothing_and_lacks_only_a_key(project):
    project.write("evals/prompts/assistant.md", "mine")

    project.evalgate("init", "--action", "example/evalgate@v1", cwd="evals", expect=0)

    workflow = project.read(".github/workflows/evalgate-evals.yml")
    assert "uses: example/evalgate@v1" in workflow
    assert 'working-directory: "evals"' in workflow
    assert project.read("evals/prompts/assistant.md") == "mine"
    assert "Wrote" not in project.evalgate("init", cwd="evals", expect=0).stdout
    assert "OPENAI_API_KEY" in project.evalgate("baseline", cwd="evals", expect=2).stderr


def test_init_below_a_project_says_that_it_makes_a_second(project):
    assert not project.evalgate("init", expect=0).stderr
    assert "second project" in project.evalgate("init", cwd="prompts", expect=0).stderr


def test_a_terminal_gets_a_bar_and_a_log_gets_plain_lines(scripted):
    scripted.set_up("ab")
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))

    subprocess.run([EVALGATE, "run"], cwd=scripted.root, stderr=terminal, check=True)

    assert "0/10" in os.read(reader, 10_000).decode(errors="replace")
    assert scripted.evalgate("run", expect=0).stderr == "main: 10 trials to run\n"
    os.close(reader)
    os.close(terminal)


def test_the_shell_completes_commands_and_suites(scripted):
    scripted.set_up("a")

    def completed(words):
        line = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return scripted.evalgate(env={"_EVALGATE_COMPLETE": "bash_complete", **line}).stdout

    assert completed("evalgate bis") == "plain,bisect\n"
    assert completed("evalgate check --suite m") == "plain,main\n"
    assert "_EVALGATE_COMPLETE" in scripted.evalgate("completion", "zsh", expect=0).stdout


def test_help_imports_nothing_heavy(project):
    ran = project.evalgate("--help", expect=0, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"pydantic", "httpx", "git", "tabulate", "yaml"}


def test_the_python_api(scripted):
    scripted.recorded("ab")
    scripted.change(a="F")
    config = evalgate.load_config(scripted.root)

    result = evalgate.check(config, base="main")

    assert isinstance(result, evalgate.Result)
    assert (result.result, result.exit_code) == ("regressed", 1)
    assert "5/5 → 0/5" in evalgate.report(result, "markdown")
    assert evalgate.run(config, cases=["b"], trials=2).suites[0].calls == 2
    with pytest.raises(evalgate.EvalgateError, match="no suite"):
        evalgate.run(config, suites=["other"])
