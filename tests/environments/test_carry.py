import json
import os
import signal

import pytest

from evalgate.errors import UsageError
from tests.support.applications import alive, basis, eventually

BOT = '. ./.env && . node_modules/wording/reply.sh && reply "$(cat)"'
WORDING = 'reply() { [ "$1" = "none" ] || cat "$INDEX"; }'


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_what_is_carried_and_when(app, in_checkout):
    app.write(".gitignore", ".env*\nnode_modules/\n*.idx\n*.log\nbuild\n")
    tracked = {".gitignore", "data/words.txt", "web/app.js"}
    for name in tracked - {".gitignore"}:
        app.write(name, "base")
    base = app.commit()
    usual = {".env", "web/.env.local", "node_modules/a/index.js", "web/node_modules/b/index.js"}
    named = {"data/deep/one.idx", "build/out/app.js", "two.idx", "forgotten.db"}
    left = {"run.log", "build/other.js", "data/added.txt", "tools/.env/bin/python", "draft.py"}
    for name in {*usual, *named, *left, "data/words.txt"}:
        app.write(name, "change")

    environment = in_checkout(base, carry=["data", "build/out/", "*.idx", "./forgotten.db"])

    assert files_in(environment.folder) == tracked
    environment.variables()
    assert files_in(environment.folder) == tracked | usual | named
    assert (environment.folder / "data/words.txt").read_text() == "base"

    with_setup = in_checkout(base, setup=["true"])
    with_setup.variables()
    assert files_in(with_setup.folder) == tracked | {".env", "web/.env.local"}


def test_no_link_or_variable_leads_from_a_checkout_to_the_users_files(app, in_checkout, tmp_path):
    app.write(".gitignore", "node_modules\nindex*\nmodels\n.env\n")
    app.write("packages/ui/index.js", "ignored")
    own = app.write("packages/ui/main.js", "base")
    (app.root / "tracked").symlink_to(own)
    base = app.commit()
    own.write_text("change")
    app.write("index-2/words", "index")
    app.write("../elsewhere/weights", "weights")
    app.write("../library/lib.js", "library")
    (app.root / "node_modules").mkdir()
    for link, target in {
        "node_modules/relative": "../packages/ui",
        "node_modules/absolute": own.parent,
        "node_modules/outside": "../../library",
        "index": "index-2",
        "models": tmp_path / "elsewhere",
    }.items():
        (app.root / link).symlink_to(target)
    app.write(".env", f"INDEX={app.root}/index\nLOG={app.root}/absent.log\n")

    environment = in_checkout(base, carry=["index", "models"], env_file=".env")
    variables, folder = environment.variables(), environment.folder

    assert (variables["INDEX"], variables["LOG"]) == (f"{folder}/index", f"{folder}/absent.log")
    assert (folder / "node_modules/outside/lib.js").read_text() == "library"
    reached = {
        "node_modules/relative/main.js": "base",
        "node_modules/absolute/main.js": "base",
        "tracked": "base",
        "index/words": "index",
        "models/weights": "weights",
    }
    assert {name: (folder / name).read_text() for name in reached} == reached
    for name in reached:
        (folder / name).write_text("overwritten")
    assert "overwritten" not in {(app.root / name).read_text() for name in reached}


def test_a_path_outside_the_repository_is_refused(app, in_checkout):
    app.write("../index", "")
    with pytest.raises(UsageError, match="outside the repository"):
        in_checkout(app.commit(), carry="../index").variables()


def test_a_carried_file_that_is_read_from_the_users_tree_is_no_stray(app, in_checkout):
    app.write(".gitignore", "index/\n")
    base = app.commit()
    for name in ("index/words", "draft.txt"):
        app.write(name, "")
    environment = in_checkout(base, carry="index")
    environment.variables()
    (environment.folder / "index/words").write_text("written by the base")

    (environment.folder.parent / "strays").write_text("index/words\0draft.txt\0")

    assert environment.why_not_independent() == "read `draft.txt` from outside its checkout"


@pytest.fixture
def workspace(app):
    """It needs its `.env`, an index, and a package of its own through `node_modules`."""
    app.write(".gitignore", ".env\nindex.txt\nnode_modules/\n")
    app.write(".env", "INDEX=index.txt")
    app.write("index.txt", "right")
    app.write("packages/wording/reply.sh", WORDING)
    (app.root / "node_modules").mkdir()
    (app.root / "node_modules/wording").symlink_to("../packages/wording")
    app.write("bot.sh", BOT)
    app.record('carry = "index.txt"\ncontrol = true')
    return app


def test_the_control_the_hook_and_bisect_have_the_same_environment(workspace):
    workspace.install_hook()
    workspace.commit("Harmless")
    workspace.edit("packages/wording/reply.sh", "none", "a")
    broken = workspace.commit()
    workspace.commit("Later")

    assert basis(workspace.json("check", expect=1)) == "control"
    assert workspace.json("bisect", "a", "--good", "main").json["first_bad"] == broken
    workspace.write("packages/wording/reply.sh", WORDING)
    assert "evalgate stopped" in workspace.push(expect=1)


def test_a_missing_path_is_named_before_any_call(workspace):
    (workspace.root / "index.txt").unlink()
    assert "`carry` names `index.txt`" in workspace.evalgate("check", expect=2).stderr


def test_a_check_with_no_suspect_makes_no_checkout(workspace):
    workspace.write("bot.sh", f"# Harmless.\n{BOT}")
    claims = workspace.root / ".git/evalgate/checkouts"

    workspace.evalgate("check", expect=0)
    assert not claims.exists()

    workspace.edit("packages/wording/reply.sh", "none", "a")
    workspace.evalgate("check", expect=1)
    assert claims.exists()


def with_filter(app, smudge):
    """As git-lfs is one: it runs for each file that is checked out."""
    app.write(".gitattributes", "*.bin filter=large\n")
    app.write("weights.bin", "")
    app.write("bot.sh", "echo right")
    app.record("control = true")
    app.write("bot.sh", '[ "$(cat)" = a ] || echo right')
    for key, value in {"smudge": smudge, "clean": "cat", "required": "true"}.items():
        app.git("config", f"filter.large.{key}", value)


def test_a_file_that_cannot_be_fetched_is_named_with_the_cause(app):
    with_filter(app, "echo 'Downloading' >&2; echo 'Bad credentials' >&2; exit 2")

    said = json.dumps(app.json("check", expect=1).suite)

    assert "Bad credentials" in said and "weights.bin" in said and "git -c" not in said


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_the_base_is_checked_out_leaves_nothing(app, temporary, tmp_path, stop):
    pids = tmp_path / "pids"
    with_filter(app, f"echo $$ $PPID > {pids}.new; mv {pids}.new {pids}; exec sleep 600")

    with app.start("check") as process:
        eventually(pids.exists)
        assert list(temporary.iterdir())
        os.kill(process.pid, stop)
        process.communicate(timeout=60)

    eventually(lambda: not alive(pids) and not list(temporary.iterdir()))
