import os
import signal

import pytest

from tests.support import forks, tables
from tests.support.model_server import ModelServer
from tests.support.project import Project
from tests.support.scripted import Scripted

_FOREIGN = ("CI_", "GITHUB_", "GITLAB_", "GIT_", "OPENAI_", "ANTHROPIC_", "PRE_COMMIT", "RUNNER_")

# This comes before any test's imports, so that they all get the renderer that is checked.
tables.check_every_render()


def pytest_sessionstart():
    # A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionfinish():
    forks.stop_servers()


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    """No test sees the developer's keys, git settings or CI job."""
    for name in list(os.environ):
        if name.startswith(_FOREIGN) or name in ("EVALGATE_PYTHON", "EVALGATE_GIT_TOKEN"):
            monkeypatch.delenv(name)
    # With it, each of the many commands that tests run would compile the package again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "tests")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "tests@example.invalid")


@pytest.fixture
def project(tmp_path):
    """An empty git repository on `main`."""
    return Project.create(tmp_path / "project")


@pytest.fixture
def model():
    """A loopback model server; set `model.answer` to script it."""
    with ModelServer() as server:
        yield server


@pytest.fixture
def scripted(project, model):
    """A project whose prompt file says how each case fares against `model`."""
    return Scripted(project.root, model)
