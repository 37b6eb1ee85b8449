import venv

import pytest

from evalgate.config.environments import EnvironmentSettings
from evalgate.environments.env_files import read_env_files
from evalgate.environments.environment import Environment
from evalgate.errors import UsageError
from tests.support.applications import basis, toml

SECRET = "sk-from-the-env-file"


@pytest.mark.parametrize(
    "saved",
    [
        b"ONE=1\nTWO=a b\n",
        b"\xef\xbb\xbfONE=1\r\nTWO=a b",
        b"# Notes\n\nexport ONE = 1  # more\n  TWO='a b'\n",
        b'ONE="1"\nTWO=x\nTWO="a ${NOT_SET:-b}"\n',
    ],
)
def test_a_file_as_people_write_it(tmp_path, saved):
    (tmp_path / ".env").write_bytes(saved)
    assert read_env_files([tmp_path / ".env", tmp_path / "none"]) == {"ONE": "1", "TWO": "a b"}


@pytest.mark.parametrize("line", [f'KEY="{SECRET}', SECRET, f"KEY: {SECRET}", f"KEY={SECRET}\0"])
def test_a_line_that_cannot_be_read_is_named_and_not_shown(tmp_path, line):
    (tmp_path / ".env").write_text(f"ONE=1\n\n{line}\n")
    with pytest.raises(UsageError, match=r"\.env:3: ") as raised:
        read_env_files([tmp_path / ".env"])
    assert SECRET not in str(raised.value)


def test_each_suite_has_its_own_variables_under_the_real_ones_and_no_secret_is_kept(app):
    app.configure('env_file = ["shared.env", "own.env"]', suites=["one"])
    with_file = app.read("evalgate.toml")
    app.configure(suites=["two"])
    app.write("evalgate.toml", with_file + app.read("evalgate.toml"))
    app.write("shared.env", f"WORD=early\nREAL=file\nSHOP_KEY={SECRET}\n")
    app.write("own.env", "WORD=late\n")
    app.write(".env", "OWN_TOKEN=loaded-by-the-bot\n")
    app.write("bot.sh", 'echo "<$WORD $REAL $SHOP_KEY> $(cat .env)"')

    ran = app.json("run", "--trials", "1", env={"REAL": "real"})

    assert [suite["cases"][0]["failure"]["output"] for suite in ran.json["suites"]] == [
        "<late real [redacted]> OWN_TOKEN=[redacted]",
        "< real > OWN_TOKEN=[redacted]",
    ]
    assert SECRET not in app.stored()


def test_the_model_and_the_judge_get_their_address_and_key_from_it_on_both_sides(app, model):
    verdict = '{"reason": "Fine.", "verdict": "pass"}'
    model.answer = lambda request: (
        verdict
        if request.body["model"] == "judge"
        else ("wrong" if request.user in request.system else "right")
    )
    app.write(".gitignore", "keys\n")
    app.write("keys", f"OPENAI_BASE_URL={model.url}\nOPENAI_API_KEY={SECRET}\n")
    app.write("prompt.md", "-")
    settings = (
        'env_file = "keys"\njudge = { type = "openai", model = "judge" }\n'
        'checks = [{ type = "contains" }, { type = "judge", rubric = "Is it polite?" }]'
    )
    app.record(settings, 'type = "openai"\nmodel = "m"\nsystem_file = "prompt.md"')
    app.write("prompt.md", "a")

    assert basis(app.json("check", expect=1)) == "control"
    assert {each.headers["authorization"] for each in model.requests} == {f"Bearer {SECRET}"}
    assert {each.body["model"] for each in model.requests} == {"m", "judge"}

    (app.root / "keys").unlink()
    assert "`keys`" in app.evalgate("check", expect=2).stderr


def test_a_tracked_file_is_each_commits_own(app):
    app.write("settings.env", "BROKEN=none")
    app.write("bot.sh", '[ "$(cat)" = "$BROKEN" ] || echo right')
    app.record('env_file = "settings.env"\ncontrol = true\nwatch = ["bot.sh"]')
    app.write("settings.env", "BROKEN=a")

    assert basis(app.json("check", expect=1)) == "control"


@pytest.mark.parametrize("place", [".venv", "../activated"])
def test_the_projects_virtual_environment_serves_where_evalgates_own_cannot(app, place):
    venv.create(app.root / place, symlinks=True)
    [packages] = (app.root / place).glob("lib/*/site-packages")
    (packages / "only_here.py").write_text("WORD = 'right'")
    app.write(".gitignore", ".venv\n")
    app.write("bot.py", "from only_here import WORD\ndef answer(question):\n    return WORD\n")
    env = {} if place == ".venv" else {"VIRTUAL_ENV": str(app.root / place)}
    app.record(target='type = "python"\nfunction = "bot:answer"', env=env)
    app.edit("bot.py", "return WORD", "return question == 'a' or WORD")

    assert basis(app.json("check", expect=1, env=env)) == "control"


def test_the_projects_pytest_comes_before_condas_where_evalgate_is_installed_beside_it(
    tmp_path, monkeypatch
):
    for place in (".venv", "conda"):
        (tmp_path / place / "bin").mkdir(parents=True)
        for program in ("python", "pytest"):
            (tmp_path / place / "bin" / program).touch(0o755)
    own = str(tmp_path / ".venv/bin/python")
    monkeypatch.setattr("sys.executable", own)
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))

    assert Environment(tmp_path, EnvironmentSettings()).python_with("pytest", None) == own


def test_a_program_of_the_project_is_found_without_being_on_the_path(app):
    app.write("node_modules/.bin/bot", "#!/bin/sh\necho right").chmod(0o755)
    app.configure(target=f'type = "command"\nargv = {toml("bot")}')

    assert app.json("run", "--trials", "1").suite["summary"]["pass_rate"] == 1


def test_an_accent_reaches_the_program_under_an_ascii_locale_and_is_hidden_in_a_secret(app):
    app.write(".env", "WORD=café\nSHOP_PASSWORD=sésame-ouvre\n")
    app.write("bot.sh", 'echo "$WORD $SHOP_PASSWORD"')
    app.configure('env_file = ".env"')
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    ran = app.json("run", "--trials", "1", env=ascii_only)

    assert ran.cases["a"]["failure"]["output"] == "café [redacted]"


def test_a_value_that_explodes_is_refused_only_where_a_suite_needs_it(app):
    app.write(".env", "A=0123456789\n" + f"A={'${A}' * 10}\n" * 30)
    app.write("bot.sh", "echo right")
    app.configure()
    app.evalgate("run", "--trials", "1", expect=0)

    app.configure('env_file = ".env"')
    assert ".env:6: " in app.evalgate("run", expect=2).stderr
