from contextlib import ExitStack

import pytest

from evalgate.config.suites import Suite
from evalgate.environments.checkouts import checked_out
from evalgate.environments.git import Repository
from evalgate.environments.in_checkout import CheckoutEnvironment
from tests.support.applications import Application


@pytest.fixture
def app(project):
    return Application(project.root)


@pytest.fixture
def in_checkout(app, temporary):
    """Gives the environment of a commit's checkout."""
    with ExitStack() as stack:

        def environment(commit, **settings):
            target = {"type": "command", "argv": ["sh"]}
            suite = Suite.model_validate({"dataset": "d", "target": target, **settings})
            checkout = stack.enter_context(checked_out(Repository(app.root), commit))
            return CheckoutEnvironment(checkout, ".", suite)

        yield environment


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """Where checkouts go. No test here may leave one behind."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    yield folder
    assert not list(folder.glob("evalgate-*"))
