"""`doctor` on applications that are set up well, in part, and not at all."""

import sys

import pytest

from tests.runners import suites
from tests.support.applications import Application, toml
from tests.support.model_server import Raw


@pytest.fixture
def app(tmp_path):
    return Application.create(tmp_path / "app")


def findings(ran, topic):
    return [finding for finding in ran.suite["findings"] if finding["topic"] == topic]


def statuses(ran):
    return {finding["topic"]: finding["status"] for finding in reversed(ran.suite["findings"])}


def test_a_sound_suite_costs_two_calls_and_stores_nothing(scripted):
    scripted.recorded("abc", settings="control = true")
    stored, calls = [*scripted.root.glob(".git/evalgate/runs/**/*")], len(scripted.model.requests)

    ran = scripted.json("doctor", expect=0)

    assert statuses(ran) == dict.fromkeys(
        ["key", "target", "checks", "model", "price", "baseline", "control"], "ok"
    )
    assert len(scripted.model.requests) == calls + 2
    assert stored and [*scripted.root.glob(".git/evalgate/runs/**/*")] == stored
    assert scripted.evalgate("doctor", expect=0).stdout.startswith("A check can run.\n")


def test_the_price_of_a_check_is_given_with_what_would_cut_it(scripted):
    scripted.set_up("abcd", target="price = { input = 100_000, output = 100_000 }")
    scripted.git("checkout", "--quiet", "-b", "change")
    a_trial = scripted.json("run", "--trials", 1, "--limit", 1).suite["summary"]["total_usage"][
        "cost"
    ]
    [price] = findings(scripted.json("doctor", expect=0), "price")
    assert f"about 20 trials (${20 * a_trial:,.2f}, " in price["text"]
    most = scripted.json("check", "--dry-run").json["worst"]["calls"]
    assert f"at most {most} trials (${most * a_trial:,.2f}, " in price["text"]
    assert price["status"] == "warning"
    assert all(setting in price["advice"] for setting in ("{{tag}}", "reuse", "trials = 2"))


@pytest.mark.parametrize(
    ("keys", "calls", "status"),
    [("", "ask(case)", "ok"), ("proxy = true", "ask(case)", "ok"), ("", "case", "warning")],
)
def test_the_model_calls_of_a_script_are_counted(project, model, keys, calls, status):
    project.write("app.py", suites.APP)
    project.write(
        "run.py",
        "import json\nfrom app import ask\n"
        f"rows = [dict(id=case, passed=True, output={calls}) for case in 'ab']\n"
        "json.dump(rows, open('out.json', 'w'))\n",
    )
    runner = {"type": "command", "argv": [sys.executable, "run.py"], "results": "out.json"}
    suites.configure(project, runner)
    project.write("evalgate.toml", project.read("evalgate.toml") + keys)
    project.commit()

    ran = project.json("doctor", expect=0, env=suites.keys_for(model))

    [counted] = findings(ran, "model")
    assert ("2 model calls" if status == "ok" else "No call to a model") in counted["text"]
    assert [*statuses(ran).values()].count("warning") == (status == "warning")
    assert len(model.requests) == (4 if status == "ok" else 0)


@pytest.mark.parametrize(
    ("script", "env"),
    [
        ("name=OPENAI_BASE; printenv ${name}_URL || echo right", {}),
        ("printenv OPENAI_BASE_URL || echo right", {"OPENAI_API_KEY": "a-key-for-tests"}),
        ("echo right", {"OPENAI_BASE_URL": "to be filled in"}),
    ],
)
def test_counting_gives_no_address_to_code_that_might_go_elsewhere(app, script, env):
    app.write("bot.sh", script)
    app.configure()
    assert statuses(app.json("doctor", expect=0, env=env))["checks"] == "ok"


def test_its_fixes_take_a_new_user_from_nothing_to_a_control(app):
    app.write(".gitignore", ".env\nindex/\nnotes.txt\n")
    app.write("notes.txt", "unrelated")
    app.write("index/answer", "right\n")
    app.write(".env", "SHOP_API_KEY=a-key-that-is-secret\n")
    app.write("bot.sh", ': "${SHOP_API_KEY:?}"\ncat index/answer && echo "$SHOP_API_KEY"\n')
    app.configure()

    def follow(topic, expect):
        ran = app.json("doctor", expect=expect)
        assert "a-key-that-is-secret" not in ran.stdout
        fix = next(finding["fix"] for finding in findings(ran, topic) if finding["fix"])
        if " = " in fix:
            app.edit("evalgate.toml", "[suites.main]\n", f"[suites.main]\n{fix}\n")
        return fix

    assert follow("key", expect=3) == 'env_file = ".env"'
    assert follow("control", expect=0).startswith("git add")
    app.commit()
    assert follow("control", expect=0) == 'carry = ["index"]'
    assert "baseline" not in statuses(app.json("doctor", expect=0))
    app.evalgate("baseline", expect=0)
    assert follow("baseline", expect=0).startswith("git add baselines/main.json")
    app.commit()
    found = statuses(app.json("doctor", expect=0))
    assert [topic for topic, status in found.items() if status != "ok"] == ["model"]


@pytest.mark.parametrize(
    ("answer", "key", "topic", "code", "said"),
    [
        ("right", "", "key", 2, "MY_KEY is empty"),
        (Raw(401), "a-key-for-tests", "key", 3, "401"),
        (Raw(503), "a-key-for-tests", "target", 3, "503"),
    ],
)
def test_a_model_that_cannot_be_called(app, model, answer, key, topic, code, said):
    model.answer = lambda _: answer
    keys = f'type = "openai"\nmodel = "m"\nbase_url = "{model.url}"\napi_key_env = "MY_KEY"'
    app.configure(target=keys)

    ran = app.json("doctor", expect=code, env={"MY_KEY": key})

    assert [name for name, status in statuses(ran).items() if status == "broken"] == [topic]
    assert said in findings(ran, topic)[0]["text"]


@pytest.mark.parametrize(
    ("name", "text", "topic"),
    [
        ("cases.jsonl", "{not json", "dataset"),
        ("cases.jsonl", '{"input": "a"}', "checks"),
        ("baselines/main.json", "{", "baseline"),
    ],
)
def test_a_bad_file_is_named_and_the_next_suite_is_still_examined(app, name, text, topic):
    app.write("bot.sh", "echo right")
    app.configure(suites=("main", "other"))
    app.write(name, text)

    ran = app.json("doctor", expect=2)

    assert statuses(ran)[topic] == "broken"
    assert [suite["name"] for suite in ran.json["suites"]] == ["main", "other"]


def test_a_setup_that_fails_is_shown_with_its_log(app):
    app.write("bot.sh", "echo right")
    app.record(f"setup = {toml('sh', '-c', 'echo no such package; exit 7')}")
    said = app.evalgate("doctor", expect=0).stdout
    assert all(words in said for words in ("no such package", "Correct `setup`"))


def test_the_setup_that_it_suggests_works(app):
    app.write("bot.sh", "echo right")
    app.write("requirements.txt", "")
    app.record()
    [shared] = findings(app.json("doctor", expect=0), "dependencies")
    app.edit("evalgate.toml", "[suites.main]\n", f"[suites.main]\n{shared['fix']}\n")

    found = statuses(app.json("doctor", expect=0))

    assert found["control"] == "ok" and "dependencies" not in found


@pytest.mark.parametrize(
    ("settings", "fix"), [("", "start = "), ("control = false", "evalgate baseline")]
)
def test_baseline_says_when_a_suite_has_no_control(app, model, settings, fix):
    model.answer = lambda _: Raw(body={"output": "right"})
    app.configure(settings, f'type = "http"\nurl = "{model.url}"')
    said = app.evalgate("baseline", expect=0).stdout
    assert "has no control" in said
    assert fix in findings(app.json("doctor", expect=0), "control")[0]["fix"]

    app.configure("", f'type = "http"\nurl = "{model.url}"\ncontrol_url = "{model.url}/base"')
    assert "has no control" not in app.evalgate("baseline", expect=0).stdout


def test_what_the_suite_cannot_see(app):
    app.write("bot.sh", '[ "$(cat)" = b ] && echo wrong || echo right')
    app.record('watch = ["scr/**"]\ncontrol = false')
    weak = '{"id": "weak", "input": "d", "checks": [{"type": "not_contains", "value": "x"}]}\n'
    app.write("cases.jsonl", app.read("cases.jsonl") + weak)

    said = app.evalgate("doctor", expect=0).stdout

    for words in (
        "2 of 3 cases as passing reliably",
        "would pass `weak`",
        "`scr/**` matches no file",
        "`control = false`",
        "evalgate hook install",
    ):
        assert words in said


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pytest", "command"])
def test_a_runner_makes_one_trial_on_each_side(app, tmp_path, kind):
    log = f"open({str(tmp_path / 'ran')!r}, 'a').write"
    app.write("test_bot.py", "".join(f"def test_{n}(): {log}('{n}')\n" for n in "abc"))
    app.write(
        "run.py",
        "import json, os\nwanted = os.environ.get('EVALGATE_CASES')\n"
        "for case in json.load(open(wanted)) if wanted else 'abc':\n"
        f"    {log}(case)\n"
        "    row = json.dumps({'id': case, 'status': 'pass'})\n"
        "    print(row, file=open(os.environ['EVALGATE_RESULTS'], 'a'))\n",
    )
    argv = f", argv = {toml(sys.executable, 'run.py')}" * (kind == "command")
    app.write("evalgate.toml", f'[suites.main]\ntrials = 1\nrunner = {{ type = "{kind}"{argv} }}')
    app.commit()
    app.evalgate("baseline", expect=0)
    app.commit()
    (tmp_path / "ran").unlink()

    found = statuses(app.json("doctor", expect=0))

    assert [found[topic] for topic in ("runner", "checks", "baseline", "control")] == ["ok"] * 4
    assert (tmp_path / "ran").read_text() == "aa"
