import json
import sys
import venv
import zipfile
from pathlib import Path

import pip
import pytest

from tests.support.applications import alive, basis, toml

BOT = '[ "$(cat)" = "$(cat deps/broken)$DRIFT" ] || echo right'


def test_it_runs_once_in_the_checkout_and_a_dependency_bump_is_blamed_or_cleared(app, tmp_path):
    log = tmp_path / "ran"
    install = f"pwd >> {log}; rm -rf deps; mkdir deps; cp package.json deps/broken; chmod a-w deps"
    app.write(".gitignore", "deps/\n")
    app.write("deps/broken", "")
    app.write("package.json", "")
    app.write("bot.sh", BOT)
    app.record(f"control = true\nsetup = {toml('sh', '-c', install)}", suites=["one", "two"])
    app.write("package.json", "\n")

    app.evalgate("check", expect=0)
    assert not log.exists()

    assert app.json("check", expect=0, env={"DRIFT": "a"}).verdicts["a"] == "drifted"
    [where] = log.read_text().splitlines()
    assert not Path(where).is_relative_to(app.root)

    app.write("deps/broken", "a")
    assert basis(app.json("check", expect=1)) == "control"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo resolving; echo no such version $NPM_TOKEN >&2; exit 7", "exited with 7"),
        ("echo resolving; echo no such version $NPM_TOKEN; wait", "`setup_timeout` of 1 s"),
    ],
)
def test_one_that_fails_or_hangs_is_told_with_its_log(app, tmp_path, script, cause):
    pids, secret = tmp_path / "pids", {"NPM_TOKEN": "npm-secret-value"}
    setup = toml("sh", "-c", f"sleep 600 & echo $! >> {pids}; {script}")
    seconds = 1 if "timeout" in cause else 100
    app.write("bot.sh", "echo right")
    app.record(f"control = true\nsetup = {setup}\nsetup_timeout = {seconds}", suites=["one", "two"])
    app.write("bot.sh", '[ "$(cat)" = a ] || echo right')

    ran = app.json("check", expect=1, env=secret)

    assert basis(ran) == "stored"
    assert cause in json.dumps(ran.suite)
    assert "resolving | no such version [redacted]" in json.dumps(ran.suite)
    assert len(pids.read_text().split()) == 1 and not alive(pids)


def write_wheel(path, version, broken):
    about = f"wording-{version}.dist-info"
    files = {
        "wording.py": f"BROKEN = {broken!r}",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: wording\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(path / f"wording-{version}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
        wheel.writestr(f"{about}/RECORD", "".join(f"{name},,\n" for name in files))


@pytest.mark.slow
def test_pip_installs_the_bases_version_and_leaves_the_users_environment_alone(app, tmp_path):
    venv.create(app.root / ".venv", symlinks=True)
    [packages] = app.root.glob(".venv/lib/*/site-packages")
    (packages / "pip").symlink_to(Path(pip.__file__).parent)
    (packages / "only_here.py").write_text("WORD = 'right'")
    write_wheel(tmp_path, 1, broken="")
    write_wheel(tmp_path, 2, broken="a")
    (packages / "wording.py").write_text("BROKEN = ''")
    app.write(".gitignore", ".venv\n")
    app.write("requirements.txt", "wording==1")
    app.write(
        "bot.py",
        "import only_here, wording\n"
        "def answer(question):\n    return question == wording.BROKEN or only_here.WORD\n",
    )
    install = toml("pip", "install", "--no-index", "-f", tmp_path, "-r", "requirements.txt")
    app.record(f"setup = {install}", 'type = "python"\nfunction = "bot:answer"')
    app.write("requirements.txt", "wording==2")
    zipfile.ZipFile(tmp_path / "wording-2-py3-none-any.whl").extractall(packages)
    before = {path: path.stat().st_mtime for path in packages.iterdir()}

    ran = app.json("check", expect=1, env={"VIRTUAL_ENV": str(app.root / ".venv")})

    assert basis(ran) == "control"
    assert {path: path.stat().st_mtime for path in packages.iterdir()} == before


@pytest.mark.parametrize(
    "target",
    [
        'type = "python"\nfunction = "bot:answer"\npython = ".venv/bin/python"',
        'type = "command"\nargv = [".venv/bin/python", "-S", "bot.py"]',
    ],
    ids=["python", "command"],
)
def test_a_virtual_environment_that_it_makes_is_the_bases(app, target):
    venv.create(app.root / ".venv", symlinks=True)
    app.write(".gitignore", ".venv\n")
    app.write(".venv/broken", "")
    app.write(
        "bot.py",
        "import sys\n"
        "def answer(question):\n"
        "    broken = open(sys.executable.removesuffix('bin/python') + 'broken').read()\n"
        "    return question == broken or 'right'\n"
        "if __name__ == '__main__':\n    print(answer(input()))\n",
    )
    setup = toml("sh", "-c", f"{sys.executable} -m venv --without-pip .venv && : > .venv/broken")
    app.record(f"control = true\nsetup = {setup}", target)
    app.write(".venv/broken", "a")

    assert basis(app.json("check", expect=1)) == "control"


def test_a_named_system_python_gives_way_to_what_it_installed(app):
    system = str(Path(sys.executable).resolve())
    app.write(
        "bot.py",
        "import os, sys\n"
        "def answer(question):\n"
        "    has_the_bump = 'BUMPED' in os.environ and not sys.prefix.endswith('.venv')\n"
        "    return (has_the_bump and question == 'a') or 'right'\n",
    )
    setup = toml(system, "-m", "venv", "--without-pip", ".venv")
    target = f'type = "python"\nfunction = "bot:answer"\npython = "{system}"'
    app.record(f"control = true\nsetup = {setup}", target)

    assert basis(app.json("check", expect=1, env={"BUMPED": "1"})) == "control"
