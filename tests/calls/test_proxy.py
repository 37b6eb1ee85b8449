"""`proxy`: an application's own model calls, counted, budgeted and paced."""

import itertools
import time

import pytest

from tests.calls.proxied import BOT, FORMS, HIDES_ERRORS
from tests.support.model_server import Raw, busy
from tests.support.sdk_models import CALL_COST, CLIENTS, said

TWICE = "from client import ask\n\ndef answer(text):\n    return ask(ask(text))\n"


@pytest.mark.parametrize("form", FORMS)
def test_calls_tokens_and_cost_are_those_that_the_provider_saw(app, form):
    app.set_up(form=form, bot=TWICE)
    ran = app.json("run", "--trials", 2, expect=0)

    assert ran.suite["calls"] == len(app.model.requests) == 12
    used = ran.suite["summary"]["total_usage"]
    assert used == {"input_tokens": 120, "output_tokens": 60, "cost": pytest.approx(12 * CALL_COST)}
    own_address = form in ("python", "command")
    assert (ran.cases["a"]["usage"] or {}).get("input_tokens") == (40 if own_address else None)
    assert ran.suite["notes"] == []


@pytest.mark.slow
@pytest.mark.parametrize("client", [name for name in CLIENTS if name != "plain"])
def test_each_sdk_is_counted_and_then_reused(app, client):
    app.set_up('proxy = true\nreuse = "1h"', client=client, ids="a")
    first = app.json("run", "--concurrency", 1, expect=0)
    again = app.json("run", "--concurrency", 1, expect=0)

    assert first.cases["a"]["usage"]["output_tokens"] == 25
    assert "key-for-tests" in str(app.model.requests[0].headers)
    assert (len(app.model.requests), again.suite["calls"]) == (5, 0)
    assert again.cases["a"]["candidate"]["passes"] == again.suite["reuse"]["answers"] == 5


@pytest.mark.parametrize("form", ["python", "service", "runner"])
@pytest.mark.parametrize("limit", [("--max-calls", 2), ("--max-cost", 2.5 * CALL_COST)])
def test_a_budget_holds_though_the_application_hides_errors(app, form, limit):
    app.set_up(form=form, bot=HIDES_ERRORS)
    ran = app.json("run", *limit, expect=3)

    assert len(app.model.requests) == ran.suite["calls"] == 2
    assert limit[0] in ran.json["reason"]
    assert not any(case["failure"] for case in ran.cases.values())


def test_the_pace_is_that_of_model_calls(app):
    times = []
    app.model.answer = lambda request: times.append(time.monotonic()) or said(request, "right")
    app.set_up("proxy = true\nrequests_per_minute = 600", bot=TWICE)
    app.evalgate("run", "--trials", 1, expect=0)
    assert len(times) == 6
    assert times[-1] - times[0] > 0.4


@pytest.mark.parametrize("form", ["command", "service", "runner"])
def test_a_trial_that_fails_in_a_hidden_outage_is_drawn_again(app, form):
    def answer(request):
        return busy() if (request.user, request.repeat) == ("b", 0) else said(request, "right")

    app.model.answer = answer
    app.set_up(form=form, bot=HIDES_ERRORS)
    ran = app.json("run", "--trials", 1, expect=0)
    assert (ran.suite["summary"]["pass_rate"], ran.suite["calls"]) == (1, 4)


def test_a_lasting_hidden_outage_is_inconclusive_and_a_wrong_answer_is_not(app):
    app.recorded("proxy = true\nretries = 1", bot=HIDES_ERRORS)
    app.model.answer = lambda request: busy()
    assert set(app.json("check", expect=3).verdicts.values()) == {"unmeasured"}

    app.model.answer = lambda request: Raw(401, {"error": {"message": "bad key"}})
    assert "Check the key" in app.json("check", expect=3).json["reason"]

    def refuses_the_change(request):
        return Raw(400, {"error": "too long"}) if "!" in request.user else said(request, "right")

    app.model.answer = refuses_the_change
    app.edit("bot.py", "ask(text)", 'ask(text + "!")')
    app.evalgate("check", expect=1)


def test_an_outage_that_the_application_gets_over_excuses_nothing(app):
    replies = itertools.cycle([False, True])
    app.model.answer = lambda request: said(request, "wrong") if next(replies) else busy()
    app.set_up(bot=HIDES_ERRORS.replace('"Sorry."', "ask(text)"), ids="a")
    ran = app.json("run", "--trials", 1, expect=0)
    assert (ran.cases["a"]["candidate"], ran.suite["calls"]) == (
        {"passes": 0, "trials": 1, "errors": 0},
        2,
    )


def test_it_says_when_no_call_comes_through(app):
    app.set_up(bot="def answer(text):\n    return 'right'\n")
    note, left_alone = app.json("run", expect=0).suite["notes"]
    assert "left OPENAI_API_BASE unset" in left_alone
    assert "No call came through the proxy" in note
    assert "OPENAI_BASE_URL" in note
    stopped = app.json("run", "--trials", 20, "--max-cost", 1, expect=3)
    assert "`--max-cost` cannot be kept" in stopped.json["reason"]


def test_named_variables_are_set_and_may_come_from_the_applications_own_env_file(app):
    app.set_up('proxy = ["LLM_URL"]')
    app.edit("client.py", "OPENAI_BASE_URL", "LLM_URL")
    assert "`proxy` names LLM_URL, which is not set" in app.evalgate("run", expect=2).stderr

    app.write(".env", f"LLM_URL={app.model.origin}/gateway\n")
    assert app.json("run", "--trials", 1, expect=0).suite["calls"] == 3
    assert {request.path for request in app.model.requests} == {"/gateway/chat/completions"}


def test_a_variable_that_could_lead_a_client_astray_is_left_unset_and_the_report_says_so(
    app, monkeypatch
):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OPENAI_API_BASE", app.model.url)
    app.set_up(bot=BOT + "import os\nassert not os.getenv('OPENAI_BASE_URL')\n")
    app.edit("client.py", "OPENAI_BASE_URL", "OPENAI_API_BASE")
    ran = app.json("run", "--trials", 1, expect=0)

    assert ran.suite["calls"] == len(app.model.requests) == 3
    assert "left OPENAI_BASE_URL unset, as OPENAI_API_BASE is set" in ran.suite["notes"][0]


@pytest.mark.parametrize(
    ("setting", "hint"),
    [
        ("reuse = true", '"7d"'),
        ("reuse = 7", '"7d"'),
        ('reuse = "0d"', '"7d"'),
        ('reuse = "a week"', '"7d"'),
        ("proxy = []", "LLM_BASE_URL"),
        ('proxy = "true"', "LLM_BASE_URL"),
        ('proxy = "http://127.0.0.1:1"', "LLM_BASE_URL"),
    ],
)
def test_a_bad_setting_is_refused_with_an_example(app, setting, hint):
    app.set_up(setting)
    assert hint in app.evalgate("run", expect=2).stderr
