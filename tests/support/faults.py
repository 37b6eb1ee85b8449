"""Runs under injected faults and kills. The tests use a few seeds, the benchmarks many."""

import json
import random
import signal
import threading
import time

from tests.support.model_server import Raw, busy, cut_off, reset, trickle

FAULTS = [busy(429), busy(500), busy(529), reset, cut_off, Raw(body=b"<html>"), trickle]
SCRIPTS = {f"s{n}": "P" for n in range(7)} | {"never": "F"}


def record_for_faults(scripted):
    scripted.recorded(SCRIPTS, settings="timeout = 3\nconcurrency = 40")


def check_with_faults(scripted, seed, share=0.2):
    """Odd seeds break a case. Gives the check, with the exit code and verdicts of a clean one."""
    breaks = seed % 2
    scripted.change(s0="F" if breaks else "P")
    luck = random.Random(seed)
    scripted.model.answer = lambda request: (
        luck.choice(FAULTS) if luck.random() < share else scripted.answer(request)
    )
    clean = dict.fromkeys(SCRIPTS, "unchanged") | ({"s0": "regressed"} if breaks else {})
    return scripted.json("check"), breaks, clean


def is_wrong(ran, code, verdicts):
    differing = {ran.verdicts[name] for name in verdicts if ran.verdicts[name] != verdicts[name]}
    return ran.code not in (code, 3) or bool(differing - {"unmeasured"})


def stop_after(scripted, calls, stop, *args, delay=0.0):
    """Sends `stop` once the server has had so many calls, and holds the later ones till then."""
    reached, stopped = threading.Event(), threading.Event()

    def answer(request):
        if len(scripted.model.requests) > calls:
            reached.set()
            if not delay:
                stopped.wait(60)
        return scripted.answer(request)

    scripted.model.answer = answer
    with scripted.start(*args) as process:
        assert reached.wait(60)
        time.sleep(delay)
        process.send_signal(stop)
        _, stderr = process.communicate(timeout=60)
    stopped.set()
    scripted.model.answer = scripted.answer
    return process.returncode, stderr


def kill_and_resume(scripted, seed, trials, concurrency):
    """Gives the trials lost that were stored, and the calls made beyond those under way."""
    luck = random.Random(seed)
    scripted.change(seed=str(seed))
    earlier = len(scripted.stored_trials())
    stop_after(
        scripted, luck.randrange(trials - 1), signal.SIGKILL, "run", delay=luck.random() / 200
    )
    stored = [json.dumps(trial) for trial in scripted.stored_trials()]
    ran = scripted.json("run", "--resume", expect=0)
    after = [json.dumps(trial) for trial in scripted.stored_trials()]
    assert len(after) - earlier == trials
    assert ran.suite["calls"] == len(after) - len(stored)
    lost = len(set(stored) - set(after))
    return lost, max(0, len(scripted.model.requests) - trials - concurrency)
