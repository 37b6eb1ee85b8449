import json
import signal
import socket
import sys
from pathlib import Path

import pytest

from tests.support.applications import alive, basis, eventually, toml
from tests.support.model_server import Raw

START = toml(sys.executable, "-S", Path(__file__).with_name("service.py"))
URL = 'type = "http"\nurl = "http://127.0.0.1:{{port}}/chat"'
SERVICE = f"{URL}\nstart = {START}"


@pytest.fixture
def pids(app, tmp_path, monkeypatch):
    """A line for each service that was started: its process, and its children."""
    monkeypatch.setenv("PIDS", str(tmp_path / "pids"))
    plan(app)
    return tmp_path / "pids"


def plan(app, **actions):
    app.write("plan.json", json.dumps(actions))


def test_each_side_has_its_own_and_all_are_stopped_with_their_children(app, pids):
    app.record(target=SERVICE)
    pids.unlink()
    plan(app, a=500, b="wrong")

    ran = app.json("check", expect=1)

    assert ran.verdicts == {"a": "regressed", "b": "regressed", "c": "unchanged"}
    assert basis(ran) == "control"
    assert "HTTP 500" in ran.cases["a"]["failure"]["reason"]
    assert len(pids.read_text().splitlines()) == 2 and not alive(pids)

    plan(app, a=503)
    assert app.json("check", expect=3).verdicts["a"] == "unmeasured"


@pytest.mark.parametrize(("settings", "code"), [("", 3), ("control = true", 0)])
def test_its_control_excuses_drift_only_if_it_is_said_to_be_independent(app, pids, settings, code):
    app.record(settings, SERVICE)
    app.write("README.md", "Words")

    ran = app.json("check", expect=code, env={"DRIFT": '{"a": "wrong"}'})

    assert ran.verdicts["a"] == ("unmeasured" if code else "drifted")


def test_trials_wait_until_it_is_ready(app, pids):
    app.write("plan.json", '{"warm-up": 1}')
    app.configure(target=f'{SERVICE}\nready = "/health"')
    assert app.json("run", "--trials", "1").suite["summary"]["pass_rate"] == 1


def test_suites_do_not_hold_their_services_at_once(app, pids):
    plan(app, alone=True)
    app.configure(target=SERVICE, suites=["one"])
    first = app.read("evalgate.toml")
    app.configure(target=SERVICE.replace('"-S"', '"-S", "-B"'), suites=["two"])
    app.write("evalgate.toml", first + app.read("evalgate.toml"))

    app.evalgate("run", expect=0)

    assert len(pids.read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("script", "more", "said"),
    [
        ("echo no module named app; exit 3", "", "exited with 3 before it was ready. Its log ends"),
        ("echo no module named app", "", "must stay in the foreground"),
        ("echo no module named app; wait", "start_timeout = 1", "nothing listens on port"),
    ],
)
def test_one_that_never_comes_up_is_told_once_with_its_log(app, pids, script, more, said):
    start = toml("sh", "-c", f"sleep 600 & echo $! >> $PIDS; {script}")
    app.configure(target=f"{URL}\nstart = {start}\n{more}")

    ran = app.json("run", expect=3)

    assert said in ran.json["reason"] and "no module named app" in ran.json["reason"]
    assert len(pids.read_text().split()) == 1 and not alive(pids)


def test_one_that_dies_halfway_gives_no_verdict(app, pids):
    app.record(target=SERVICE)
    plan(app, b="die")

    ran = app.json("check", expect=3)

    assert "exited with 9" in ran.json["reason"] and "out of memory" in ran.json["reason"]
    assert "regressed" not in ran.verdicts.values() and ran.verdicts["b"] == "unmeasured"
    assert not alive(pids)


def test_a_base_that_does_not_come_up_is_no_control(app, pids):
    app.record(target=SERVICE)
    app.write("plan.json", "not JSON")
    app.commit()
    app.git("branch", "--force", "main")
    plan(app, a="wrong")

    ran = app.json("check", expect=1)

    assert basis(ran) == "stored" and "JSONDecodeError" in json.dumps(ran.suite)


def test_a_fixed_port_works_unless_it_is_taken(app, pids):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        app.configure(target=SERVICE.replace("{{port}}", str(port)))
        assert f"port {port} is taken" in app.json("run", expect=3).json["reason"]
        assert not pids.exists()
    app.evalgate("run", expect=0)


@pytest.mark.parametrize(
    ("target", "said"),
    [
        (f'{URL}\nstart = ["no-such-server"]', "`start` is a list of words"),
        (f'{URL}\nready = "/health"', "`ready` is for a service"),
        (SERVICE.replace(":{{port}}", ""), "needs the service's port"),
        (f'{SERVICE}\ncontrol_url = "http://127.0.0.1:1"', "Keep one"),
    ],
)
def test_settings_that_cannot_work_are_refused(app, target, said):
    app.configure(target=target)
    assert said in app.evalgate("run", expect=2).stderr


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_stops_it_too(app, pids, stop):
    plan(app, a="hang")
    app.configure(target=SERVICE)

    with app.start("run") as process:
        eventually(pids.with_name("asked").exists)
        assert len(alive(pids)) == 3
        process.send_signal(stop)
        process.communicate(timeout=60)

    eventually(lambda: not alive(pids))


@pytest.mark.slow
def test_the_hook_and_bisect_serve_the_commit(app, pids):
    app.record(target=SERVICE)
    app.install_hook()
    plan(app, a="wrong")
    broken = app.commit()
    app.commit("Later")
    plan(app)

    assert "evalgate stopped" in app.push(expect=1)
    assert app.json("bisect", "a", "--good", "main").json["first_bad"] == broken
    assert not alive(pids)


def deployments(model):
    """What each path of the server gets wrong."""
    broken = {}
    model.answer = lambda request: Raw(
        body={"output": broken.get(request.path) == request.body["input"] or "right"}
    )
    return broken


def test_without_start_the_hook_says_what_it_called(app, model):
    deployments(model)
    app.record(target=f'type = "http"\nurl = "{model.origin}/chat?key=in-the-query"')
    app.install_hook()
    app.commit()

    said = app.push(expect=0)

    assert f"{model.origin}/chat" in said and "`start`" in said and "in-the-query" not in said


def test_a_deployment_of_the_base_is_a_control_that_may_excuse(app, model):
    broken = deployments(model)
    urls = f'url = "{model.origin}/preview"\ncontrol_url = "{model.origin}/base"'
    app.record(target=f'type = "http"\n{urls}')

    broken["/preview"] = "a"
    assert basis(app.json("check", expect=1)) == "control"
    broken["/base"] = "a"
    assert app.json("check", expect=0).verdicts["a"] == "drifted"
