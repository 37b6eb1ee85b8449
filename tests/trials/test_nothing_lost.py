import os
import resource
import signal
import subprocess
import time

import pytest

from tests.support.faults import kill_and_resume, stop_after
from tests.support.scripted import BASELINE

ONE_AT_A_TIME = "concurrency = 1"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_its_trials_and_says_how_to_resume(scripted, stop):
    scripted.set_up({"a": "F", "b": "P", "c": "P"}, settings=ONE_AT_A_TIME)

    code, said = stop_after(scripted, 7, stop, "run", "--suite", "main")

    assert (code, len(scripted.stored_trials())) == (130, 7)
    assert "evalgate run --suite main --resume" in said
    assert scripted.json("show", expect=0).cases["b"]["candidate"]["passes"] == 2
    scripted.model.forget()
    ran = scripted.json("run", "--suite", "main", "--resume", expect=0)
    assert [request.user for request in scripted.model.requests] == [*"bbbccccc"]
    assert ran.cases["a"]["candidate"] == {"passes": 0, "trials": 5, "errors": 0}


@pytest.mark.slow
def test_kills_at_random_moments_lose_no_stored_trial(scripted):
    scripted.set_up([f"c{n}" for n in range(40)])
    assert [kill_and_resume(scripted, seed, 200, 8) for seed in range(2)] == [(0, 0)] * 2


def test_after_an_outage_only_the_errors_are_made_again(scripted):
    scripted.set_up("ab", settings="retries = 0")
    scripted.drift = {"a": "F", "b": "PPEEE"}
    scripted.evalgate("run", expect=3)
    scripted.drift = {}
    scripted.model.forget()

    ran = scripted.json("run", "--resume", expect=0)

    assert [request.user for request in scripted.model.requests] == [*"bbb"]
    assert [ran.cases[name]["candidate"]["passes"] for name in "ab"] == [0, 5]


def test_confirmation_trials_are_not_paid_for_twice(scripted):
    scripted.recorded("ab", settings=ONE_AT_A_TIME)
    scripted.change(a="F")
    whole = scripted.json("check", expect=1).suite["calls"]
    scripted.model.forget()
    stop_after(scripted, whole - 3, signal.SIGKILL, "check")

    assert scripted.json("check", "--resume", expect=1).suite["calls"] == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda project: project.write("prompt.json", "{}"), "prompt"),
        (lambda project: project.set_cases("abc"), "cases"),
        (lambda project: project.write("code.txt", "edited"), "files have been edited"),
        (lambda project: project.commit(), "another commit"),
    ],
)
def test_resume_refuses_once_anything_has_changed(scripted, change, cause):
    scripted.write("code.txt", "")
    scripted.set_up("ab")
    scripted.evalgate("run", "--max-calls", 3, expect=3)
    change(scripted)

    assert cause in scripted.evalgate("run", "--resume", expect=2).stderr
    assert len(scripted.model.requests) == 3


def test_a_torn_last_line_is_no_trial(scripted):
    scripted.set_up("ab", settings=ONE_AT_A_TIME)
    stop_after(scripted, 4, signal.SIGKILL, "run")
    [journal] = scripted.root.glob(".git/evalgate/runs/*/*/*/trials.jsonl")
    journal.write_bytes(journal.read_bytes()[:-20])

    assert scripted.json("show", expect=0).cases["a"]["candidate"]["passes"] == 3
    assert scripted.json("run", "--resume", expect=0).suite["calls"] == 7
    assert len(scripted.stored_trials()) == 10


def test_a_full_disk_stops_the_run_and_damages_nothing(scripted):
    scripted.recorded("ab", settings=ONE_AT_A_TIME)
    before = scripted.read(BASELINE)

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    ran = scripted.evalgate("baseline", "--trials", 50, expect=3, preexec_fn=little_room)

    assert "Cannot write" in ran.stderr
    assert scripted.read(BASELINE) == before
    made = len(scripted.model.requests)
    resumed = scripted.json("baseline", "--trials", 50, "--resume", expect=0)
    assert 1 < made < 50
    assert resumed.suite["calls"] == 100 - made + 1


def eventually(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return bool(state) and not state.startswith("Z")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_child_or_checkout_outlives_the_run(scripted, tmp_path, stop):
    pids, temporary = tmp_path / "pids", tmp_path / "temporary"
    temporary.mkdir()
    target = '{ type = "python", function = "bot:answer" }'
    scripted.write("evalgate.toml", f'[suites.main]\ndataset = "cases.jsonl"\ntarget = {target}\n')
    scripted.write(
        "bot.py",
        "import os\ndef answer(_):\n    if 'EVALGATE_CHECKOUT' in os.environ:\n"
        f"        os.system('echo $PPID $$ >> {pids}; exec sleep 600')\n    return 'right'\n",
    )
    scripted.set_cases("a")
    scripted.evalgate("baseline", expect=0)
    scripted.commit()
    scripted.edit("bot.py", "right", "wrong")

    with scripted.start("check", env={"TMPDIR": str(temporary)}) as process:
        eventually(lambda: pids.exists() and pids.read_text())
        assert list(temporary.iterdir())
        process.send_signal(stop)

    eventually(lambda: not any(map(is_running, pids.read_text().split())))
    eventually(lambda: not list(temporary.iterdir()))


def test_the_next_run_clears_a_checkout_that_nothing_else_could(scripted, tmp_path):
    scripted.set_up("a")
    (left := tmp_path / "evalgate-checkout-left").mkdir()
    scripted.write(f".git/evalgate/checkouts/{left.name}", os.fspath(left))

    scripted.evalgate("run", expect=0)

    assert not left.exists()
