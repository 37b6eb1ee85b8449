"""What the Action makes of its inputs and of evalgate's exit code."""

import re
from pathlib import Path

import pytest

from evalgate.integrations.github_action import arguments, refusal, verdict
from tests.integrations.runner import ACTION, ROOT

DEFAULTS = {name: spec["default"] for name, spec in ACTION["inputs"].items()}
CHECK = ["check", "--github", "--output=/job/out/report.html", "--output=/job/out/result.json"]


@pytest.mark.parametrize(
    ("name", "inputs", "said"),
    [
        ("push", {"report-only": "no"}, "'report-only' takes true or false"),
        ("push", {"fail-on-inconclusive": ""}, "'fail-on-inconclusive' takes true or false"),
        ("push", {"history": "yes"}, "none, read or write"),
        ("push", {"cache": "yes"}, "auto, true or false"),
        ("push", {"shard": "3"}, "I/N"),
        ("push", {"quick": "yes"}, "'quick' takes true or false"),
        ("push", {"quick": "true", "shard": "1/2"}, "has no shards"),
        ("push", {"max-calls": "1,000"}, "a whole number"),
        ("push", {"max-cost": "$5"}, "a plain number"),
        ("push", {"shard": "1/2", "join-shards": "true"}, "either"),
        ("push", {"extras": "dev] --pre"}, "any of prices, embeddings and xlsx"),
        ("push", {"working-directory": "missing"}, "names no folder"),
        ("pull_request_target", {}, "Use pull_request"),
    ],
)
def test_a_bad_input_is_refused(name, inputs, said):
    assert refusal(DEFAULTS, "push") is None
    assert said in refusal(DEFAULTS | inputs, name)


@pytest.mark.parametrize(
    ("event", "inputs", "added"),
    [
        ("push", {"comment-key": "a"}, []),
        ("pull_request", {"comment-key": "--a b"}, ["--comment", "--comment-key=--a b"]),
        ("pull_request", {"comment": "false", "comment-key": "a"}, []),
        ("schedule", {"base": "HEAD"}, ["--base=HEAD", "--no-watch"]),
        ("push", {"suites": " a,b\r\n c\n"}, ["--suite=a", "--suite=b", "--suite=c"]),
        ("push", {"config": "a b,\r\n c.toml\n"}, ["--config=a b", "--config=c.toml"]),
        ("push", {"fail-on": "removed, weaker"}, ["--fail-on=removed", "--fail-on=weaker"]),
        ("push", {"quick": "true", "max-cost": "2.50"}, ["--quick", "--max-cost=2.50"]),
        ("push", {"report-only": "true", "fresh": "true"}, ["--report-only", "--fresh"]),
    ],
)
def test_each_input_reaches_the_check(event, inputs, added):
    given = arguments(DEFAULTS | inputs, event, Path("/job"), pull_request=event == "pull_request")
    assert given[0] == "check"
    assert sorted(given) == sorted(CHECK + added)


def test_a_shard_only_runs():
    inputs = DEFAULTS | {"shard": "1/4", "report-only": "true", "base": "main"}
    given = arguments(inputs, "pull_request", Path("/job"), pull_request=True)
    assert given == ["run", "--shard=1/4", "--output=/job/out/shard-1-of-4.json"]


@pytest.mark.parametrize(
    ("status", "result", "inputs", "exit_code"),
    [
        (0, "pass", {}, 0),
        (1, "regressed", {"fail-on-inconclusive": "false"}, 1),
        (3, "inconclusive", {}, 3),
        (3, "inconclusive", {"fail-on-inconclusive": "false"}, 0),
        (3, "pass", {"fail-on-inconclusive": "false"}, 3),
        (3, "inconclusive", {"shard": "1/2"}, 0),
    ],
)
def test_the_verdict(status, result, inputs, exit_code):
    assert verdict(DEFAULTS | inputs, status, result) == exit_code


@pytest.mark.parametrize(
    ("status", "result", "exit_code"),
    [(0, None, 4), (1, None, 1), (2, None, 2), (3, None, 3), (4, "pass", 4), (137, "pass", 137)],
)
@pytest.mark.parametrize("shard", ["", "1/2"])
def test_no_verdict_is_never_green(status, result, exit_code, shard, capsys):
    given = verdict(DEFAULTS | {"fail-on-inconclusive": "false", "shard": shard}, status, result)
    assert given == exit_code
    assert "gave no verdict" in capsys.readouterr().out


def test_the_script_that_the_action_starts_is_there():
    commands = "\n".join(step.get("run", "") for step in ACTION["runs"]["steps"])
    [script] = re.findall(r'\$GITHUB_ACTION_PATH/([^"]+)', commands)
    assert (ROOT / script).is_file()
