"""The real runners that the tests drive, each installed once under `.tools/runners`."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CACHE = Path(__file__).parents[2] / ".tools" / "runners"
# As they were before a test shut off the network.
_VARIABLES = dict(os.environ)

# deepeval and the others bring pytest plugins and pins of their own, so each is kept apart.
PYTHON_TOOLS = {
    "pytest": ["pytest", "pytest-xdist", "pytest-asyncio", "pytest-rerunfailures"],
    "deepeval": ["deepeval~=4.3.0"],
    "agents": ["langchain", "langchain-openai", "langgraph", "openai-agents", "pydantic-ai-slim"],
    "inspect-ai": ["inspect-ai~=0.3.298", "openai"],
    "pydantic-evals": ["pydantic-evals~=2.82", "openai"],
    "litellm": ["litellm"],
    "langgraph-pytest": ["langgraph", "langchain-openai", "pytest"],
    "frameworks": ["langchain-openai", "langchain-anthropic", "llama-index-llms-openai"],
}
# The last releases that run on Node 20.
NODE_TOOLS = {
    "vitest": ["vitest@3.2"],
    "vitest-4": ["vitest@4"],
    "jest": ["jest@30"],
    "vercel-ai": ["ai@6", "@ai-sdk/openai@3", "@ai-sdk/anthropic@3", "openai@6"],
    "promptfoo": ["promptfoo@0.121.20"],
    "hook-managers": ["husky@9", "lefthook@2"],
    "codex": ["@openai/codex@0.177.4"],
    "claude": ["@anthropic-ai/claude-code@2.1.358"],
    "gemini": ["@google/gemini-cli@0.72.0"],
}


def python_with(tool):
    return _installed(tool, PYTHON_TOOLS[tool], _pip) / "bin" / "python"


def node_modules_with(tool):
    if not (shutil.which("npm") or os.environ.get("EVALGATE_REQUIRE_TOOLS")):
        pytest.skip("npm is not installed")
    return _installed(tool, NODE_TOOLS[tool], _npm) / "node_modules"


def _installed(tool, packages, install):
    folder = CACHE / f"{tool}-{hashlib.sha256(repr(packages).encode()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            install(folder, packages)
            (folder / "ready").touch()
    return folder


def _pip(folder, packages):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    # Most of their modules are never imported.
    flags = ["--quiet", "--no-compile"]
    subprocess.run([*pip, "install", *flags, *packages], check=True, env=_VARIABLES)


def _npm(folder, packages):
    flags = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--silent"]
    subprocess.run(
        ["npm", "install", "--prefix", folder, *flags, *packages], check=True, env=_VARIABLES
    )
