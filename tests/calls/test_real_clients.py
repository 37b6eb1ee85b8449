"""The proxy with real frameworks' clients. Every address that they are given is on loopback."""

import os
import subprocess
from contextlib import closing

import pytest

from evalgate.calls.admission import Budget
from evalgate.calls.credentials import PROVIDERS
from evalgate.calls.launches import Launch
from evalgate.calls.path import SuiteCalls
from evalgate.config.suites import Suite
from evalgate.progress import Progress
from tests.runners.tools import node_modules_with, python_with
from tests.support.model_server import ModelServer
from tests.support.sdk_models import said

pytestmark = pytest.mark.slow

QUIET = {
    "OPENAI_API_KEY": "sk-openai-key-for-tests",
    "ANTHROPIC_API_KEY": "sk-anthropic-key-for-tests",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_TELEMETRY": "False",
    "LANGSMITH_TRACING": "false",
    "DO_NOT_TRACK": "1",
}
# Each prints "right" once for each call.
PROGRAMS = {
    "langchain": """
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
print("".join(chunk.content for chunk in ChatOpenAI(model="m", max_retries=0).stream("Hi")))
print(ChatAnthropic(model="m", max_retries=0).invoke("Hi").content)
""",
    "llamaindex": """
from llama_index.llms.openai import OpenAI
print(OpenAI(model="gpt-4o-mini", max_retries=0).complete("Hi"))
""",
    "litellm": """
import litellm
reply = litellm.completion("openai/m", [{"role": "user", "content": "Hi"}], num_retries=0)
print(reply.choices[0].message.content)
""",
    "vercel-ai": """
const { generateText } = require("ai");
const models = [require("@ai-sdk/openai").openai.chat, require("@ai-sdk/anthropic").anthropic];
for (const model of models) {
  const asked = { model: model("m"), prompt: "Hi", maxRetries: 0, maxOutputTokens: 99 };
  generateText(asked).then((reply) => console.log(reply.text));
}
""",
    "azure": """
const client = new (require("openai").AzureOpenAI)({ apiKey: "azure-key", apiVersion: "1" });
client.chat.completions.create({ model: "m", messages: [{ role: "user", content: "Hi" }] })
  .then((reply) => console.log(reply.choices[0].message.content));
""",
}


@pytest.fixture
def provider(model, monkeypatch):
    """It stands for both providers' own addresses."""
    monkeypatch.setitem(PROVIDERS, "openai", model.url)
    with ModelServer() as anthropic:
        monkeypatch.setitem(PROVIDERS, "anthropic", anthropic.origin)
        model.answer = anthropic.answer = lambda request: said(request, "right")
        anthropic.requests = model.requests
        yield model


def run_behind_the_proxy(client, folder, needed, **variables):
    """`needed` are the variables without which the client would call its default address."""
    if client in ("vercel-ai", "azure"):
        variables["NODE_PATH"] = str(node_modules_with("vercel-ai"))
        argv = ["node", "-e", PROGRAMS[client]]
    else:
        argv = [python_with("litellm" if client == "litellm" else "frameworks")]
        argv += ["-c", PROGRAMS[client]]
    target = {"type": "command", "argv": ["true"]}
    calls = SuiteCalls(Suite(dataset="d", target=target, proxy=True), Budget(), Progress())
    given = {"PATH": os.environ["PATH"], "HOME": str(folder), **QUIET, **variables}
    with closing(Launch(calls).route(given, folder)) as route:
        assert all(route.variables[name].startswith("http://127.0.0.1:") for name in needed)
        done = subprocess.run(argv, env=route.variables, cwd=folder, capture_output=True, text=True)
    calls.let_all_end()
    assert done.stdout.split() == ["right"] * calls.made != [], done.stderr[-2000:]
    return calls


@pytest.mark.parametrize(
    ("client", "count"), [("langchain", 2), ("llamaindex", 1), ("litellm", 1), ("vercel-ai", 2)]
)
def test_with_no_address_set_each_call_reaches_the_provider_and_is_counted(
    provider, project, client, count
):
    needed = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL")
    calls = run_behind_the_proxy(client, project.root, needed)

    assert (calls.made, calls.used.output_tokens, calls.notes()) == (count, 5 * count, [])
    paths = {request.path for request in provider.requests}
    assert paths <= {"/v1/chat/completions", "/v1/messages"}


@pytest.mark.parametrize(
    ("client", "variable", "path"),
    [
        ("litellm", "OPENAI_API_BASE", "/chat/completions"),
        ("azure", "AZURE_OPENAI_ENDPOINT", "/openai/deployments/m/chat/completions?api-version=1"),
    ],
)
def test_a_gateways_calls_and_key_reach_only_the_gateway(provider, project, client, variable, path):
    with ModelServer() as gateway:
        gateway.answer = lambda request: said(request, "right")
        calls = run_behind_the_proxy(client, project.root, [variable], **{variable: gateway.origin})

    assert ([request.path for request in gateway.requests], provider.requests) == ([path], [])
    assert calls.made == 1
