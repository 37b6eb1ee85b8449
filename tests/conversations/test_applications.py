"""Conversations with the user's own function, program or service."""

import json
import sys
from collections import defaultdict

import pytest

from tests.support.model_server import Raw, busy, completion

TALK = {"id": "talk", "turns": ["one", "two", {"user": "three", "expected": "one two three"}]}
PYTHON = 'type = "python"\nfunction = "bot:answer"'
REMEMBERS = """
import os, time
heard = {}

def answer(messages, session):
    said = messages[-1]["content"]
    if said == "die":
        os._exit(3)
    if said == "hang":
        time.sleep(60)
    heard.setdefault(session, []).append(said)
    time.sleep(0.005)
    return {"output": " ".join(heard[session]), "tool_calls": [said], "usage": {"cost": 0.5}}
"""


def suite(project, target, cases, settings="trials = 1"):
    project.write_cases(cases)
    head = f'[suites.s]\ndataset = "cases.jsonl"\n{settings}\n'
    project.write("evalgate.toml", f"{head}[suites.s.target]\n{target}\n")
    project.commit()


def service(model, body):
    return f'type = "http"\nurl = "{model.url}"\nbody = {body}'


@pytest.mark.parametrize("sharing", ["", "processes = 2"])
def test_each_trial_has_a_session_and_a_worker_and_only_a_crash_fails(project, sharing):
    project.write("bot.py", REMEMBERS)
    dies = {"id": "dies", "turns": ["one", "die", "three"], "expected": "three"}
    suite(project, f"{PYTHON}\n{sharing}", [dies, TALK], "trials = 4\nconcurrency = 3")
    cases = project.json("run").cases
    assert cases["talk"]["candidate"] == {"passes": 4, "trials": 4, "errors": 0}
    assert cases["talk"]["usage"]["cost"] == 4 * 3 * 0.5
    assert cases["dies"]["candidate"] == {"passes": 0, "trials": 4, "errors": 0}
    failure = cases["dies"]["failure"]
    assert (failure["check"], failure["turn"]) == ("crash", 2)
    report = project.evalgate("show").stdout
    assert "Turn 1, output:" in report and "Turn 2 (failed), user:" in report


def test_the_timeout_covers_the_whole_conversation(project):
    project.write("bot.py", REMEMBERS)
    hangs = {"id": "hangs", "turns": ["one", "hang"], "expected": "hang"}
    suite(project, PYTHON, [hangs], "trials = 1\ntimeout = 1.5")
    reason = project.json("run").cases["hangs"]["failure"]["reason"]
    assert "what the earlier turns left of the trial's `timeout`" in reason


def test_a_command_gets_the_messages_so_far(project):
    project.write("bot.py", "import json, sys\nprint(json.dumps(json.load(sys.stdin)[-2:]))")
    first = json.dumps([{"role": "user", "content": "one"}])
    last = [{"role": "assistant", "content": first}, {"role": "user", "content": "two"}]
    case = {"id": "a", "turns": ["one", "two"], "checks": [{"type": "json", "value": last}]}
    suite(project, f'type = "command"\nargv = ["{sys.executable}", "bot.py"]', [case])
    assert project.json("run", expect=0).cases["a"]["candidate"]["passes"] == 1


def test_a_command_that_names_the_session_keeps_each_trials_history_apart(project, tmp_path):
    count_turns = ["sh", "-c", 'echo >> "$0"; wc -l < "$0"', f"{tmp_path}/{{{{session}}}}.log"]
    case = {"id": "a", "turns": [{"user": "one", "expected": 1}, {"user": "two", "expected": 2}]}
    suite(project, f'type = "command"\nargv = {json.dumps(count_turns)}', [case], "trials = 3")
    assert project.json("run", expect=0).cases["a"]["candidate"]["passes"] == 3
    assert len(list(tmp_path.glob("*.log"))) == 3


def test_a_service_with_sessions_starts_over_and_one_without_repeats_the_turn(project, model):
    heard = defaultdict(list)

    def acts_and_then_fails(request):
        heard[request.body["id"]].append(request.body["say"])
        fails = len(model.requests) == 2 or request.body["say"] == "never"
        return busy() if fails else Raw(body={"output": " ".join(heard[request.body["id"]])})

    model.answer = acts_and_then_fails
    with_sessions = service(model, '{ say = "{{input}}", id = "{{session}}" }')
    suite(project, with_sessions, [TALK])
    ran = project.json("run", expect=0)
    assert list(heard.values()) == [["one", "two"], ["one", "two", "three"]]
    assert (ran.cases["talk"]["candidate"]["passes"], ran.suite["calls"]) == (1, 5)

    suite(
        project,
        with_sessions,
        [TALK | {"turns": ["a", "never"], "expected": "a"}],
        "trials = 1\nretries = 2",
    )
    error = project.json("run", expect=3).cases["talk"]["error"]
    assert error.startswith("Turn 2: ") and "It failed in 3 sessions" in error

    model.forget()
    model.answer = lambda _: busy() if len(model.requests) == 2 else Raw(body={"output": "Hm."})
    suite(project, service(model, '{ messages = "{{messages}}" }'), [TALK])
    project.json("run", expect=0)
    assert [len(request.body["messages"]) for request in model.requests] == [1, 3, 3, 5]


def test_a_cases_own_session_and_messages_fields_are_sent_as_before(project, model):
    model.answer = lambda _: Raw(body={"output": "ok"})
    cases = [{"input": "a", "expected": "ok", "session": "mine"}, {"input": "b", "expected": "ok"}]
    body = '{ id = "{{session}}", chat = "{{messages}}" }'
    suite(project, service(model, body), cases, "trials = 2\nconcurrency = 1")
    project.evalgate("run", expect=0)
    ids = [request.body["id"] for request in model.requests]
    assert (ids.count("mine"), len(set(ids))) == (2, 3)
    assert model.requests[0].body["chat"][0]["role"] == "user"


def test_what_each_check_sees(project, model):
    model.answer = lambda _: completion({"content": '{"reason": "fine", "verdict": "PASS"}'})
    project.write("bot.py", REMEMBERS)
    project.write(
        "mine.py",
        "def seen(case, output, reply):\n"
        "    said = [each['content'] for each in reply['transcript']]\n"
        "    calls = [each['name'] for each in reply['tool_calls']]\n"
        "    return (said, calls) == (['one', 'one', 'two', 'one two'], ['two'])\n",
    )
    of_turn = [
        {"type": "python", "function": "mine:seen"},
        {"type": "cost", "max": 0.5},
        {"type": "judge", "rubric": "Is it calm?"},
    ]
    whole = [{"type": "tool_call", "value": ["one", "two", "three"], "exact": True}]
    turns = ["one", {"user": "two", "checks": of_turn}, "three"]
    judge = f'[suites.s.judge]\ntype = "openai"\nmodel = "m"\nbase_url = "{model.url}"'
    settings = 'trials = 1\nchecks = [{ type = "equals", value = "one two three" }]'
    suite(project, f"{PYTHON}\n{judge}", [{"id": "a", "turns": turns, "checks": whole}], settings)
    assert project.json("run", "--dry-run").json["usual"]["calls"] == 4
    ran = project.json("run", expect=0)
    assert (ran.cases["a"]["candidate"]["passes"], ran.suite["calls"]) == (1, 4)
    [request] = model.requests
    assert '"content": "one two"' in request.user and "three" not in request.user
    assert "--max-calls 2" in project.json("run", "--max-calls", 2, expect=3).suite["reason"]


def test_what_the_target_cannot_serve_is_refused_before_any_call(project, model):
    watched = {"user": "one", "checks": [{"type": "not_tool_call"}]}
    for body, case, cause in [
        ('{ id = "{{session}}" }', TALK, "Put {{messages}} in its `body`"),
        ('"{{messages}}"', {"turns": [watched]}, "turn 1, check `not_tool_call`"),
        ('"{{messages}}"', {"turns": ["one", "two"]}, "has nothing to check"),
        ('"{{messages}}"', {"turns": ["one", " "]}, "turn 2: it is empty"),
    ]:
        suite(project, service(model, body), [case])
        assert cause in project.evalgate("run", expect=2).stderr
    assert not model.requests


def test_grade_holds_a_recorded_last_reply_to_the_cases_own_checks(project):
    talk = {"id": "a", "turns": [{"user": "one", "expected": "first"}, "two"], "expected": "last"}
    suite(project, PYTHON, [talk])
    rows = [{"turns": talk["turns"], "output": output} for output in ("last", "first")]
    project.write_cases(rows, "rows.jsonl")
    ran = project.json("grade", "rows.jsonl", expect=0)
    assert [case["candidate"]["passes"] for case in ran.cases.values()] == [1, 0]
    assert "single turns were not applied to 2 rows" in ran.suite["notes"][0]
