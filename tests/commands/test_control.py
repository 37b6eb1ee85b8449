"""Any control that runs may confirm a fall, but few may excuse."""

import json
import subprocess
import sys
import venv

import pytest

from tests.support.applications import Application
from tests.support.model_server import Raw

TRUSTED = "control = true"
BOT = """
import os
from {package} import wording

def answer(question):
    return "wrong" if question in os.environ.get("DRIFT", "") else wording.reply(question)
"""
GOOD = "def reply(question):\n    return 'right'\n"
BROKEN = "def reply(question):\n    return 'wrong' if question == 'a' else 'right'\n"
FUNCTION = 'type = "python"\nfunction = "app.bot:answer"'


def record(scripted, target=FUNCTION, settings=TRUSTED, env=None):
    table = f'[suites.main]\ndataset = "cases.jsonl"\nconcurrency = 2\n{settings}\n'
    scripted.write("evalgate.toml", f"{table}[suites.main.target]\n{target}\n")
    scripted.set_cases("abc")
    scripted.commit()
    scripted.evalgate("baseline", expect=0, env=env)
    scripted.commit()
    scripted.git("checkout", "--quiet", "-b", "change")


def write_app(scripted, wording=GOOD):
    scripted.write("src/app/__init__.py", "")
    scripted.write("src/app/bot.py", BOT.format(package="app"))
    scripted.write("src/app/wording.py", wording)


def notes(ran):
    return " ".join(ran.suite["notes"])


def test_a_trusted_control_tells_drift_from_a_regression(scripted):
    scripted.recorded("abc", settings=TRUSTED)
    scripted.drift = {"a": "F"}
    scripted.change(c="PP")

    assert scripted.json("check", expect=0).verdicts["a"] == "drifted"
    assert scripted.json("check", "--fail-on", "drifted", expect=1).json["result"] == "blocked"


def test_a_server_of_ones_own_may_be_built_from_the_candidate(scripted):
    scripted.recorded("abc")
    scripted.drift = {"a": "F"}
    scripted.change(b="PP")

    ran = scripted.json("check", expect=3)

    assert ran.verdicts["a"] == "unmeasured"
    assert "control = true" in ran.json["reason"]


def test_a_change_cannot_grant_itself_trust(scripted):
    scripted.recorded("abc", settings="trials = 5")
    scripted.edit("evalgate.toml", "trials = 5", TRUSTED)
    scripted.drift = {"a": "F"}

    assert scripted.json("check", expect=3).warnings == ["loosened"]


@pytest.mark.parametrize(
    "path", ["requirements-dev.txt", "uv.lock", "web/package-lock.json", ".github/workflows/ci.yml"]
)
def test_a_change_to_the_shared_environment_is_not_excused(scripted, path):
    scripted.recorded("abc", settings=TRUSTED)
    scripted.write(path, "changed")
    scripted.drift = {"a": "F"}

    assert path in notes(scripted.json("check", expect=1))


def test_with_the_control_off_the_base_is_never_run(scripted):
    scripted.recorded("abc", settings="control = false")
    scripted.change(a="F")

    scripted.evalgate("check", expect=1)

    assert len({request.system for request in scripted.model.requests}) == 1


def test_a_base_whose_model_is_gone_does_not_stop_the_check(scripted):
    scripted.recorded("abc", settings=TRUSTED)
    scripted.edit("evalgate.toml", '"scripted"', '"newer"')
    scripted.change(a="F")
    scripted.model.answer = lambda request: (
        scripted.answer(request) if request.body["model"] == "newer" else Raw(404)
    )

    assert "404" in notes(scripted.json("check", expect=1))


def test_the_users_tree_index_and_stash_are_untouched(scripted, tmp_path):
    scripted.recorded("abc")
    scripted.write("prompt.json", "{}")
    scripted.git("stash")
    scripted.write("staged.txt", "staged")
    scripted.git("add", "staged.txt")
    scripted.write("prompt.json", '{"a": "F"}')
    (temporary := tmp_path / "temporary").mkdir()

    def state():
        index = (scripted.root / ".git/index").read_bytes()
        questions = (["status", "-s"], ["stash", "list"], ["worktree", "list"])
        return index, [scripted.git("--no-optional-locks", *each) for each in questions]

    before = state()
    ran = scripted.json("check", expect=1, env={"TMPDIR": str(temporary)})

    assert ran.cases["a"]["confirmation"]["basis"] == "control"
    assert state() == before
    assert not list(temporary.iterdir())


def test_a_function_that_raises_has_regressed_and_the_exception_is_shown(scripted):
    write_app(scripted)
    record(scripted, settings="")
    scripted.write(
        "src/app/wording.py", "def reply(q):\n    return {'b': 'right', 'c': 'right'}[q]"
    )

    report = scripted.evalgate("check", expect=1).stdout

    assert "KeyError: 'a' (at src/app/wording.py:2)" in report


def test_a_python_control_can_excuse_drift(scripted):
    write_app(scripted)
    record(scripted)

    assert scripted.json("check", expect=0, env={"DRIFT": "a"}).verdicts["a"] == "drifted"


@pytest.mark.parametrize("missing", ["raise", "return 'wrong'"])
def test_a_control_that_lacks_an_untracked_file_excuses_nothing(scripted, missing):
    scripted.write(".gitignore", "index.txt\n")
    scripted.write("index.txt", "right")
    reads_index = (
        "def reply(question):\n    try:\n        return open('index.txt').read()\n"
        f"    except OSError:\n        {missing}\n"
    )
    write_app(scripted, reads_index)
    record(scripted)
    scripted.write("src/app/wording.py", BROKEN)

    assert scripted.json("check", expect=1).verdicts["a"] == "regressed"


def test_a_control_that_reads_the_candidates_files_excuses_nothing(scripted):
    broken = scripted.write("broken.txt", "")
    write_app(
        scripted,
        f"def reply(q):\n    return 'wrong' if q in open({str(broken)!r}).read() else 'right'",
    )
    record(scripted)
    scripted.write("broken.txt", "a")

    assert "`broken.txt` from outside" in notes(scripted.json("check", expect=1))


FINDER = """
import importlib.util, sys

class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "library":
            return importlib.util.spec_from_file_location(name, {init!r})

sys.meta_path.append(Finder())
"""


@pytest.mark.slow
@pytest.mark.parametrize("route", ["pth file", "import hook", "PYTHONPATH"])
@pytest.mark.parametrize("kind", ["python", "command"])
def test_an_editable_install_does_not_lead_the_control_to_the_candidate(scripted, route, kind):
    venv.create(scripted.root / ".venv", symlinks=True)
    [site] = scripted.root.glob(".venv/lib/*/site-packages")
    scripted.write(".gitignore", ".venv\n")
    init = scripted.write("packages/src/library/__init__.py", "")
    scripted.write("packages/src/library/wording.py", GOOD)
    main = "if __name__ == '__main__':\n    print(answer(input()))\n"
    scripted.write("bot.py", BOT.format(package="library") + main)
    env = {"PYTHONPATH": str(init.parents[1])} if route == "PYTHONPATH" else {}
    if route == "pth file":
        (site / "library.pth").write_text(f"{init.parents[1]}\n")
    if route == "import hook":
        (site / "library_finder.py").write_text(FINDER.format(init=str(init)))
        (site / "library.pth").write_text("import library_finder\n")
    targets = {
        "python": 'type = "python"\nfunction = "bot:answer"\npython = ".venv/bin/python"',
        "command": 'type = "command"\nargv = [".venv/bin/python", "bot.py"]',
    }
    record(scripted, targets[kind], env=env)
    scripted.write("packages/src/library/wording.py", BROKEN)

    ran = scripted.json("check", expect=1, env=env)

    assert ran.cases["a"]["confirmation"]["basis"] == "control"


@pytest.mark.slow
@pytest.mark.parametrize("editable", [True, False])
def test_a_src_project_installed_with_pip(scripted, editable):
    write_app(scripted)
    scripted.write(".gitignore", ".venv\n")
    scripted.write(
        "pyproject.toml",
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[project]\nname = "app"\nversion = "1"\n',
    )
    venv.create(scripted.root / ".venv", symlinks=True)
    install = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index", "-qI"]
    install += ["--prefix", ".venv", *(["-e"] if editable else []), "."]
    program = "from app.bot import answer; print(answer(input()))"
    command = f'type = "command"\nargv = [".venv/bin/python", "-c", "{program}"]'
    subprocess.run(install, cwd=scripted.root, check=True)
    record(scripted, command)
    scripted.write("src/app/wording.py", BROKEN)
    subprocess.run(install, cwd=scripted.root, check=True)

    ran = scripted.json("check", expect=1)

    assert ran.cases["a"]["confirmation"]["basis"] == ("control" if editable else "stored")


def test_a_prompt_named_by_its_absolute_path_is_the_candidates(scripted):
    scripted.set_up("abc", settings=TRUSTED)
    scripted.edit("evalgate.toml", "prompt.json", str(scripted.root / "prompt.json"))
    scripted.evalgate("baseline", expect=0)
    scripted.commit()
    scripted.change(a="F")

    assert "from outside its checkout" in notes(scripted.json("check", expect=1))


def test_on_a_fork_a_function_that_lacks_its_key_is_inconclusive(scripted, tmp_path):
    write_app(scripted, "import os\ndef reply(_):\n    return os.environ['OWN_KEY']\n")
    record(scripted, env={"OWN_KEY": "right"})
    pull_request = {"number": 7, "head": {"repo": {"full_name": "other/app"}}}
    (event := tmp_path / "event.json").write_text(json.dumps({"pull_request": pull_request}))
    fork = {"GITHUB_EVENT_PATH": str(event), "GITHUB_REPOSITORY": "example/app"}

    report = scripted.evalgate("check", expect=3, env=fork).stdout

    assert "OWN_KEY" in report
    assert "pull/7/head" in report
    scripted.write("src/app/wording.py", "def reply(_):\n    raise ValueError\n")
    scripted.evalgate("check", expect=1, env=fork | {"OWN_KEY": "right"})


COUNTS_WORKERS = """
import os, pathlib
marks = pathlib.Path(os.environ["MARKS"])
running = sum(os.path.exists(f"/proc/{mark.name}") for mark in marks.iterdir())
(marks / str(os.getpid())).write_text(str(running + 1))

def answer(question):
    return "right"
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It counts processes in /proc.")
def test_many_suites_with_suspects_hold_about_one_suites_workers(project, tmp_path):
    (marks := tmp_path / "marks").mkdir()
    app, env = Application(project.root), {"MARKS": str(marks)}
    app.write("bot.py", COUNTS_WORKERS)
    app.record(target='type = "python"\nfunction = "bot:answer"', suites="vwxyz", env=env)
    app.edit("bot.py", '"right"', '"wrong" if question == "a" else "right"')

    app.evalgate("check", expect=1, env=env)

    # Two a side, and those of the first suite while each other suite is being checked for faults.
    assert max(int(mark.read_text()) for mark in marks.iterdir()) <= 6
