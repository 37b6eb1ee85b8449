import threading
import time

import pytest

from evalgate.calls.admission import Pace
from tests.support.faults import check_with_faults, is_wrong, record_for_faults
from tests.support.model_server import Raw


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_faults_never_give_a_wrong_verdict(scripted, seed):
    record_for_faults(scripted)
    assert not is_wrong(*check_with_faults(scripted, seed))


def test_transport_errors_are_retried_and_wrong_answers_never(scripted):
    scripted.set_up({"a": "EEP", "b": "F", "c": "E"}, settings="trials = 1\nretries = 2")

    ran = scripted.json("run", expect=3)

    assert sorted(request.user for request in scripted.model.requests) == [*"aaabccc"]
    assert [ran.cases[name]["candidate"]["errors"] for name in "abc"] == [0, 0, 1]


def test_every_trial_is_a_call_and_trials_run_at_once(scripted):
    scripted.set_up({"a": "PF"}, settings="concurrency = 5")
    all_five = threading.Barrier(5, timeout=60)
    scripted.model.answer = lambda request: (all_five.wait(), scripted.answer(request))[1]

    assert scripted.json("run", expect=0).cases["a"]["candidate"]["passes"] == 3


@pytest.mark.slow
def test_rate_limits_do_not_use_up_retries_while_others_get_through(scripted):
    scripted.set_up(
        [f"c{n}" for n in range(40)], settings="trials = 1\nretries = 1\nconcurrency = 2"
    )
    served = threading.Semaphore(0)

    def answer(request):
        if request.user == "c0" and request.repeat < 4:
            # Two more calls have come in, so the first of them has been answered since.
            while served.acquire(blocking=False):
                pass
            for _ in range(2):
                served.acquire(timeout=30)
            return Raw(429, {}, {"retry-after": 0})
        served.release()
        time.sleep(0.02)
        return "right"

    scripted.model.answer = answer
    assert scripted.json("run", expect=0).cases["c0"]["candidate"]["passes"] == 1


def test_one_429_holds_every_worker():
    pace = Pace(None, threading.Event())
    sent = pace.wait()
    pace.refused(sent, 0.2)
    assert pace.wait() >= sent + 0.2


def test_a_stated_rate_spaces_the_calls():
    pace = Pace(60 * 50, threading.Event())
    times = [pace.wait() for _ in range(11)]
    assert times[-1] - times[0] >= 10 / 50 - 0.01


def test_a_key_that_is_echoed_reaches_no_file_or_log(scripted):
    key = "sk-test-0123456789abcdef"
    scripted.set_up("ab", settings="concurrency = 1", target='api_key_env = "SOME_VARIABLE"')
    scripted.model.answer = lambda request: (
        f"{'x' * 3990}{key} \ud83d \u2028"
        if request.user == "a"
        else Raw(401, {"error": {"message": f"Bad key {key}"}})
    )
    outputs = [word for end in ("md", "json", "xml", "html") for word in ("--output", f"r.{end}")]

    ran = scripted.evalgate("check", *outputs, expect=3, env={"SOME_VARIABLE": key})

    written = b"".join(path.read_bytes() for path in scripted.root.rglob("*") if path.is_file())
    assert "Bad key [redacted]" in ran.stdout
    assert key[:8].encode() not in written + (ran.stdout + ran.stderr).encode()
    assert scripted.stored_trials()[0]["reply"]["output"].endswith("[redacted] ? \u2028")
    scripted.evalgate("show", "--format", "html", expect=0)
