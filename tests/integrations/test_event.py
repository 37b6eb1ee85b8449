import subprocess
import sys

import pytest

from evalgate.errors import UsageError
from evalgate.integrations.github_event import current_event
from evalgate.records.results import Origin
from tests.integrations import samples
from tests.integrations.samples import FORK, HEAD, NEW, OLD, PULL
from tests.support.github_server import REPOSITORY


def test_there_is_no_event_outside_actions(github):
    assert current_event() is None


def test_a_pull_request_names_its_base_branch_and_not_the_commit_that_can_lag(in_job):
    in_job("pull_request", samples.pull_request(), sha=NEW)
    event = current_event()
    assert event.origin == Origin(repository=REPOSITORY, pull_request=PULL, head=HEAD)
    assert (event.before, event.base_branch) == (None, "main")
    assert (event.sha, event.default_branch) == (NEW, "main")


@pytest.mark.parametrize(
    ("name", "payload", "base"),
    [
        ("push", samples.push(OLD, NEW), OLD),
        ("push", samples.push("0" * 40, NEW), None),
        ("push", samples.push("0" * 64, NEW), None),
        ("push", samples.push(OLD, NEW, "topic"), OLD),
        ("merge_group", samples.merge_group(OLD, NEW), OLD),
        ("schedule", {"schedule": "23 5 * * *"}, None),
    ],
)
def test_the_base_that_the_payload_names(in_job, name, payload, base):
    in_job(name, payload)
    assert (current_event().before, current_event().origin) == (base, None)


@pytest.mark.parametrize(
    ("name", "payload", "actor", "from_fork"),
    [
        ("pull_request", samples.pull_request(), "member", False),
        ("pull_request", samples.pull_request(source=FORK), "outsider", True),
        ("pull_request", samples.pull_request(source=None), "outsider", True),
        ("pull_request", samples.pull_request(), "dependabot[bot]", True),
        ("push", samples.push(OLD, NEW, "dependabot/pip"), "dependabot[bot]", True),
        ("push", samples.push(OLD, NEW), "member", False),
        ("pull_request_target", samples.pull_request(source=FORK), "outsider", False),
    ],
)
def test_which_runs_have_no_secrets(in_job, name, payload, actor, from_fork):
    in_job(name, payload, actor=actor)
    assert current_event().from_fork is from_fork


@pytest.mark.parametrize("content", ["", "{", "[]", "null"])
def test_a_payload_that_cannot_be_read_is_named(in_job, tmp_path, content):
    in_job("pull_request", {})
    (tmp_path / "event.json").write_text(content)
    with pytest.raises(UsageError, match=r"GITHUB_EVENT_PATH names .*event\.json"):
        current_event()


def test_reading_the_event_does_not_load_httpx():
    script = "import sys, evalgate.integrations.github_event; print('httpx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
