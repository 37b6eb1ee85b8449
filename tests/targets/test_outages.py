"""A provider's outage, as real clients raise it inside a Python target, is not a crash."""

import json
import os
import socket
from contextlib import closing
from pathlib import Path

import pytest

from evalgate.config.suites import Suite
from evalgate.environments.environment import Environment
from evalgate.errors import CallFault, FatalFault, TransientFault, TrialFault, UserCodeCrash
from evalgate.records.cases import Case
from evalgate.targets.conversation import Conversation
from evalgate.targets.target import open_target
from tests.support.model_server import Raw, cut_off, reset

CLIENTS = ("openai", "anthropic", "botocore", "aiohttp", "genai", "urllib")
CLIENTS += ("a_wrapper", "a_task_group")
# No client may look for settings or credentials anywhere else.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}


def error(status, message="no", headers=None, **fields):
    headers = {"content-type": "application/json", **(headers or {})}
    return Raw(status, {"error": {"message": message, **fields}}, headers)


def aws(status, kind, message="no"):
    return Raw(status, {"message": message}, {"x-amzn-errortype": kind})


def error_event(kind, name=""):
    data = json.dumps({"type": "error", "error": {"type": kind, "message": "no"}})
    return Raw(200, f"{name}data: {data}\n\n".encode(), {"content-type": "text/event-stream"})


def hangs(handler):
    handler.server.closing.wait(60)


RETRIED, STOPS, FAILS = TransientFault, FatalFault, UserCodeCrash
ROWS = [
    *[(client, error(status), RETRIED) for client in CLIENTS for status in (429, 500, 503)],
    *[(client, fault, RETRIED) for client in CLIENTS for fault in (reset, cut_off, hangs, None)],
    *[(client, error(401), STOPS) for client in CLIENTS],
    *[(client, error(status), FAILS) for client in CLIENTS for status in (400, 404)],
    ("openai stream", error_event("server_error"), RETRIED),
    ("anthropic stream", error_event("overloaded_error", "event: error\n"), RETRIED),
    ("anthropic stream", error_event("invalid_request_error", "event: error\n"), FAILS),
    ("botocore", aws(400, "ThrottlingException"), RETRIED),
    ("botocore", aws(404, "ResourceNotFoundException", "This model has been retired"), STOPS),
    ("botocore", aws(400, "ValidationException"), FAILS),
    ("anthropic", error(400, "Your credit balance is too low"), STOPS),
    ("anthropic", error(404, "model: old", type="not_found_error"), STOPS),
    ("openai", error(404, code="model_not_found"), STOPS),
    ("openai", error(429, code="insufficient_quota"), STOPS),
    ("openai", error(429, "Request too large for m"), TrialFault),
    ("openai", error(400, code="unsupported_parameter"), FAILS),
    ("genai", error(404, "models/old is not found"), STOPS),
]


@pytest.mark.slow
def test_what_each_clients_errors_mean(model, monkeypatch):
    """One test, because importing the clients takes longer than all the calls."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "GEMINI_"))]:
        monkeypatch.delenv(name)
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    suite = Suite(dataset="unused", target={"type": "python", "function": "sdk_application:answer"})
    application = open_target(suite, Environment(Path(__file__).parent), [])

    def fault(client, reply):
        model.answer = lambda _: reply
        name, _, stream = client.partition(" ")
        url = model.origin if reply else f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        asked = {"client": name, "url": url, "seconds": 0.2 if reply is hangs else 30}
        with pytest.raises(CallFault) as raised:
            application.reply(
                Conversation(Case(id="a", input=asked | ({"stream": True} if stream else {}))), 60
            )
        return raised.value

    with closing(application), socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        met = [(client, reply, fault(client, reply), kind) for client, reply, kind in ROWS]
        limited = fault("a_task_group", error(429, "Slow down", {"retry-after": "7"}))
        delayed = fault("genai", error(429, details=[{"retryDelay": "17s"}]))

    assert [row for row in met if type(row[2]) is not row[3]] == []
    assert all(raised.unreachable for _, reply, raised, _ in met if reply is None)
    assert (limited.rate_limited, limited.retry_after, delayed.retry_after) == (True, 7, 17)
    assert "Slow down" in str(limited)


OWN_ERRORS = """
import asyncio

class Coded(Exception):
    code = property(lambda self: self.args[0])

class HTTPException(Exception):
    status_code = property(lambda self: self.args[0])

class Touchy(Exception):
    response = property(lambda self: 1 / 0)

def circular():
    error = ValueError()
    error.__cause__ = error
    return error

def answer(source):
    exec(source)
"""


def test_only_a_call_that_failed_makes_an_exception_an_outage(function):
    bot = function(OWN_ERRORS)
    for source, kind in {
        "raise Coded(500)": FAILS,
        "raise Coded(403)": FAILS,
        "raise HTTPException(500)": FAILS,
        "raise Touchy()": FAILS,
        "raise circular()": FAILS,
        "raise ExceptionGroup('', [KeyError(), ValueError()])": FAILS,
        "asyncio.run(asyncio.wait_for(asyncio.sleep(60), 0.01))": FAILS,
        "raise Coded(503)": RETRIED,
        "raise HTTPException(500) from ConnectionResetError()": RETRIED,
        "try: raise ConnectionResetError()\nexcept OSError: raise KeyError() from None": RETRIED,
    }.items():
        with pytest.raises(CallFault) as raised:
            bot.reply(Conversation(Case(id="a", input=source)), 30)
        assert type(raised.value) is kind, source


def test_an_outage_inside_a_python_check_leaves_the_trial_unmeasured(project):
    project.write("grade.py", "def grade(*_):\n    raise ExceptionGroup('', [ConnectionError()])")
    project.write_cases([{"input": "Hi"}])
    project.write(
        "evalgate.toml",
        '[suites.s]\ndataset = "cases.jsonl"\ntrials = 1\n'
        'checks = [{ type = "python", function = "grade:grade" }]\n'
        'target = { type = "command", argv = ["cat"] }\n',
    )
    project.commit()
    assert "ConnectionError" in project.evalgate("run", expect=3).stdout
