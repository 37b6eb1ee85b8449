import pytest

from tests.calls.proxied import Proxied
from tests.support.sdk_models import said, variables_for


@pytest.fixture
def app(project, model, monkeypatch):
    """An application whose model answers "right". Both providers' addresses are on loopback."""
    for name, value in variables_for(model).items():
        monkeypatch.setenv(name, value)
    model.answer = lambda request: said(request, "right")
    return Proxied(project.root, model)
