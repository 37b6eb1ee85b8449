import json
import os

import pytest

from tests.support.github_server import JOB_TOKEN, REPOSITORY, GitHub


@pytest.fixture
def github(tmp_path, monkeypatch):
    """An Enterprise Server on loopback, and an environment that knows no other GitHub."""
    for name in list(os.environ):
        if name.startswith("GITHUB_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with GitHub("/api/v3", tmp_path / "server") as server:
        monkeypatch.setenv("GITHUB_API_URL", server.api_url)
        monkeypatch.setenv("GITHUB_SERVER_URL", server.url)
        monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
        monkeypatch.setenv("GITHUB_TOKEN", JOB_TOKEN)
        yield server


@pytest.fixture
def in_job(github, tmp_path, monkeypatch):
    """Sets what the runner sets for an event. Keywords are GITHUB_ variables."""

    def enter(name, payload, **variables):
        path = tmp_path / "event.json"
        path.write_text(json.dumps(payload))
        usual = {"run_id": 100, "run_attempt": 1, "actions": "true", "sha": "f" * 40}
        for key, value in (usual | variables | {"event_name": name, "event_path": path}).items():
            monkeypatch.setenv(f"GITHUB_{key.upper()}", str(value))

    return enter
