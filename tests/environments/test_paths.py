"""Nothing that runs in a temporary checkout is handed a path into the user's tree."""

import json
import os
import sqlite3
import subprocess
import sys
import venv
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest

from evalgate.environments import carrying
from evalgate.environments.tree_paths import tree_paths
from tests.support.applications import Application, basis
from tests.support.project import Project


@pytest.fixture
def app(tmp_path):
    app = Application(Project.create(tmp_path / "my shop").root)
    app.write(".gitignore", ".env*\n*.db\n.venv\nvar/\ntools/\n*.local.*\n")
    app.write("src/bot.py", "")
    app.write("dev.db", "the user's")
    return app


def test_each_spelling_is_led_to_the_checkout(app, in_checkout, tmp_path, monkeypatch):
    real = str(app.root)
    (tmp_path / "alias").symlink_to(app.root)
    (tmp_path / "deep").symlink_to(app.root / "src")
    (tmp_path / "my shop copy").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    environment = in_checkout(app.commit())
    own = str(environment.folder)
    around = [
        "{}",
        "{}/",
        "{}/dev.db",
        "{}/not/there.log",
        "sqlite:///{}/dev.db?timeout=5",
        "sqlite://{}/dev.db",
        "file:{}/dev.db",
        "file://localhost{}/dev.db",
        "/usr/bin:{0}/src:{0}:/bin",
        "--db={0}/dev.db -I{0}/src",
        "cd '{}' && ls",
        '["{0}/src","{0}/dev.db"]',
        "Data Source={}/dev.db;Mode=rw",
        "${{NOT_SET:-{}}}",
    ]
    expected = {text.format(real): text.format(own) for text in around} | {
        f"file://{quote(real)}/dev.db": f"file://{own}/dev.db",
        quote(f"sqlite:///{real}/dev.db", safe=""): quote(f"sqlite:///{own}/dev.db", safe=""),
        real.replace(" ", "\\ ") + "/dev.db": f"{own}/dev.db",
        json.dumps(f"{real}/dev.db").replace("/", "\\/"): f'"{own}\\/dev.db"',
        "~/my shop/dev.db": f"{own}/dev.db",
        "sqlite:///~/alias/dev.db": f"sqlite:///{own}/dev.db",
        "$HOME/my shop/dev.db": f"{own}/dev.db",
        "sqlite:///${HOME}/alias/dev.db": f"sqlite:///{own}/dev.db",
        f"{tmp_path}/alias/dev.db": f"{own}/dev.db",
        f"{tmp_path}/deep/bot.py": f"{own}/src/bot.py",
        f"{tmp_path}//./my shop/src/../dev.db": f"{own}/dev.db",
        os.path.relpath(f"{real}/dev.db", own): f"{own}/dev.db",
    }
    kept = [f"{real} copy/dev.db", f"{real}.tmp", f"{real}/../elsewhere", f"https://host{real}"]
    expected |= {text: text for text in [*kept, "dev.db", "../dev.db", "/", "a/b", "$NOT_SET/x"]}

    assert dict(zip(expected, environment.program(["sh", *expected])[1:], strict=True)) == expected
    assert (environment.folder / "dev.db").read_text() == "the user's"


def test_a_host_that_is_named_like_the_tree_is_no_path():
    tree = Path("/usr")
    assert not [*tree_paths("postgres://usr:word@usr/usr http://usr/", tree, Path("/"), {})]


def test_no_variable_or_carried_file_leads_back(app, in_checkout, tmp_path, monkeypatch):
    line = f"URL='sqlite:///{app.root}/dev.db'\n"
    app.write(".env.shared", line)
    app.git("add", "--force", ".env.shared")
    base = app.commit()
    files = [
        ".env",
        "src/.env.local",
        "var/own.env",
        "var/named.env",
        "var/conf/app.yaml",
        "config.local.json",
    ]
    for name in files:
        app.write(name, line)
    (app.root / ".env.linked").symlink_to(app.write("../outside.env", line))
    app.write(".env.parts", f"TOP={tmp_path}\nDB=${{TOP}}/my shop/dev.db\n")
    app.write("var/logs/old.log", "")
    monkeypatch.setenv("SETTINGS", f"{app.root}/var/named.env")
    monkeypatch.setenv("LOG", f"{app.root}/var/logs/new.log")

    environment = in_checkout(
        base, env_file="var/own.env", carry=["config.local.json", "var/own.env", "var/conf"]
    )
    variables, own = environment.variables(), environment.folder

    assert [name for name, value in variables.items() if "my shop" in value] == []
    for name in [*files, ".env.shared", ".env.linked"]:
        assert (own / name).read_text() == f"URL='sqlite:///{own}/dev.db'\n"
        assert app.read(name) == line
    assert (own / ".env.parts").read_text().endswith(f"DB={own}/dev.db\n")
    assert [*(own / "var/logs").iterdir()] == []

    # Another suite's `carry` still gets the whole folder.
    environment._carrier.carry([app.root / "var"], node_modules=False)
    assert (own / "var/logs/old.log").exists()


def test_the_interpreter_and_installed_programs_keep_working(app, in_checkout, monkeypatch):
    base = app.commit()
    venv.create(app.root / ".venv", symlinks=True)
    app.write("tools/greet/bin/greet", '#!/bin/sh\ncat "${0%/*}/../lib/word"').chmod(0o755)
    app.write("tools/greet/lib/word", "hello")
    monkeypatch.setenv("PATH", f"{app.root}/.venv/bin:{app.root}/tools/greet/bin:{os.defpath}")
    environment = in_checkout(base)

    argv = environment.program(["sh", "-c", "greet; python -c 'import sys; print(sys.prefix)'"])
    said = subprocess.check_output(argv, env=environment.variables(), text=True)

    assert said == f"hello{app.root}/.venv\n"
    assert environment.program(["greet"]) == [f"{environment.folder}/tools/greet/bin/greet"]


def test_what_is_too_large_is_copied_only_when_carry_names_it(app, in_checkout, monkeypatch):
    monkeypatch.setattr(carrying, "_MOST_BYTES_UNASKED", 5)
    monkeypatch.setenv("DB", f"{app.root}/dev.db")
    base = app.commit()

    assert not Path(in_checkout(base).variables()["DB"]).exists()
    assert Path(in_checkout(base, carry="dev.db").variables()["DB"]).exists()


@pytest.mark.parametrize(("carry", "is_independent"), [([], False), (["dev.db"], True)])
def test_a_copy_that_nobody_vouched_for_excuses_nothing(
    app, in_checkout, monkeypatch, carry, is_independent
):
    monkeypatch.setenv("INDEX", f"{app.root}/dev.db")
    environment = in_checkout(app.commit(), carry=carry)
    argv = [sys.executable, "-c", "import os; open(os.environ['INDEX'])"]

    subprocess.run(argv, env=environment.variables(), check=True)

    assert (environment.why_not_independent() is None) is is_independent


@pytest.mark.parametrize("carry", [[], ["dev.db"]])
def test_a_database_that_is_in_use_is_copied_with_its_latest_rows(
    app, in_checkout, monkeypatch, carry
):
    base = app.commit()
    (app.root / "dev.db").unlink()
    monkeypatch.setenv("DB", f"{app.root}/dev.db")
    with closing(sqlite3.connect(app.root / "dev.db")) as in_use:
        in_use.execute("pragma journal_mode = wal")
        in_use.execute("create table orders as select 'tea'")
        copy = in_checkout(base, carry=carry).variables()["DB"]

    with closing(sqlite3.connect(copy)) as copied:
        assert copied.execute("select * from orders").fetchall() == [("tea",)]


def test_python_cannot_change_the_users_files_by_a_path_in_its_code(app, in_checkout):
    environment = in_checkout(app.commit())
    changes = [
        "open(path, 'w')",
        "os.remove(path)",
        "os.replace('src/bot.py', path)",
        "shutil.rmtree(os.path.dirname(path))",
        "sqlite3.connect(path)",
        "sqlite3.connect(pathlib.Path(path).as_uri(), uri=True)",
    ]
    code = f"import os, pathlib, shutil, sqlite3\npath = {str(app.root / 'dev.db')!r}\n" + "".join(
        f"try: {change}\nexcept PermissionError as error: print(error)\n" for change in changes
    )

    said = subprocess.check_output(
        [sys.executable, "-c", code], env=environment.variables(), cwd=environment.folder, text=True
    )

    assert said.count("does not let it change") == len(changes)
    assert app.read("dev.db") == "the user's"


SYNCS_ITS_SCHEMA = """
import os, sqlite3, dotenv
dotenv.load_dotenv(".env", override=True)
TABLES = ["orders"]
with sqlite3.connect(os.environ["DATABASE_URL"].removeprefix("sqlite:///")) as database:
    for (name,) in database.execute("select name from sqlite_master").fetchall():
        if name not in TABLES:
            database.execute(f"drop table {name}")

def answer(question):
    [(word,)] = database.execute("select word from orders")
    return word
"""


def test_the_base_syncs_the_schema_of_its_own_copy_of_the_database(app):
    (app.root / "dev.db").unlink()
    app.write(".env", f"DATABASE_URL=sqlite:///{app.root}/dev.db\n")
    app.write("bot.py", SYNCS_ITS_SCHEMA)
    with closing(sqlite3.connect(app.root / "dev.db")) as database:
        database.execute("create table orders as select 'right' as word")
        app.record(target='type = "python"\nfunction = "bot:answer"')
        database.execute("create table refunds as select 1")
        app.edit("bot.py", '["orders"]', '["orders", "refunds"]')
        app.edit("bot.py", "return word", "return question == 'a' or word")

        assert basis(app.json("check", expect=1)) == "control"
        assert database.execute("select * from refunds").fetchall() == [(1,)]
