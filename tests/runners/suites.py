"""One small eval suite, as each runner's users would write it, and the model that it calls."""

import json
import sys
from pathlib import Path

from tests.runners.tools import node_modules_with, python_with

RECIPES = Path(__file__).parents[2] / "examples" / "runners"
QUESTIONS = ["refund", "hours", "address", "noisy"]


def answer(request):
    """A request is `prompt|question`. The prompt names the questions that it breaks."""
    prompt, _, question = request.user.rpartition("|")
    is_wrong = question in prompt.split() or (question == "noisy" and request.repeat % 2)
    return "no idea" if is_wrong else f"about {question}"


def keys_for(model):
    return {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "a-key-for-tests"}


def configure(project, runner, **keys):
    table = ", ".join(f"{key} = {json.dumps(value)}" for key, value in runner.items())
    more = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    project.write("evalgate.toml", f"[suites.evals]\nrunner = {{ {table} }}\n{more}")
    project.write("prompt.txt", "Be brief.")


APP = """
import json, os, urllib.request
from pathlib import Path

def ask(question):
    message = {"role": "user", "content": f"{Path('prompt.txt').read_text()}|{question}"}
    url, body = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"messages": [message]}
    with urllib.request.urlopen(url, json.dumps(body).encode()) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]
"""

SDK_APP = """
from pathlib import Path
from openai import OpenAI

client = OpenAI(max_retries=0)

def ask(question):
    message = {"role": "user", "content": f"{Path('prompt.txt').read_text()}|{question}"}
    return client.chat.completions.create(model="m", messages=[message]).choices[0].message.content
"""


def command(project):
    project.write("app.py", APP)
    project.write(
        "run.py",
        f"""
import json, os
from app import ask

cases = os.environ.get("EVALGATE_CASES")
with open(os.environ["EVALGATE_RESULTS"], "w") as results:
    for question in json.load(open(cases)) if cases else {QUESTIONS}:
        row = {{"id": question, "input": question}}
        try:
            row["output"] = ask(question)
            row["status"] = "pass" if question in row["output"] else "fail"
        except Exception as error:
            row.update(status="fail", exception=f"{{type(error).__name__}}: {{error}}")
        print(json.dumps(row), file=results)
""",
    )
    configure(project, {"type": "command", "argv": [sys.executable, "-S", "run.py"]})
    return "{}"


def pytest(project):
    project.write("app.py", APP)
    project.write(
        "evals/test_bot.py",
        f"""
import asyncio
import pytest
from app import ask

@pytest.mark.asyncio
@pytest.mark.flaky(reruns=2)
@pytest.mark.parametrize("question", {QUESTIONS})
async def test_bot(question):
    output = await asyncio.to_thread(ask, question)
    assert question in output
""",
    )
    configure(project, {"type": "pytest", "args": ["evals"]}, python=str(python_with("pytest")))
    return "evals/test_bot.py::test_bot[{}]"


def deepeval(project):
    project.write("app.py", SDK_APP)
    project.write(
        "evals/test_bot.py",
        f"""
import pytest
from deepeval import assert_test
from deepeval.metrics import ExactMatchMetric
from deepeval.test_case import LLMTestCase
from app import ask

@pytest.mark.parametrize("question", {QUESTIONS})
def test_bot(question):
    expected = f"about {{question}}"
    case = LLMTestCase(input=question, actual_output=ask(question), expected_output=expected)
    assert_test(case, [ExactMatchMetric()])
""",
    )
    configure(project, {"type": "pytest", "args": ["evals"]}, python=str(python_with("deepeval")))
    return "evals/test_bot.py::test_bot[{}]"


def promptfoo(project):
    tests = [
        {"description": each, "vars": {"q": each}, "assert": [{"type": "contains", "value": each}]}
        for each in QUESTIONS
    ]
    settings = {
        "prompts": ["{{system}}|{{q}}"],
        "providers": [{"id": "openai:chat:m", "config": {"maxRetries": 0}}],
        "defaultTest": {"vars": {"system": "file://prompt.txt"}},
        "tests": tests,
    }
    project.write("promptfooconfig.yaml", json.dumps(settings))
    install(project, "promptfoo", "promptfoo")
    configure(project, {"type": "promptfoo"})
    return "{}"


NODE_APP = """
async function ask(question) {
  const content = `${require("node:fs").readFileSync("prompt.txt")}|${question}`;
  const body = JSON.stringify({ messages: [{ role: "user", content }] });
  const url = `${process.env.OPENAI_BASE_URL}/chat/completions`;
  const reply = await fetch(url, { method: "POST", body });
  if (!reply.ok) throw new Error(`status ${reply.status}`);
  return (await reply.json()).choices[0].message.content;
}
module.exports = { ask };
"""


def node_tests(project, tool, tests):
    """`tests` may use `ask`, and the functions that vitest and jest have in common."""
    kind = tool.partition("-")[0]
    if kind == "vitest":
        imports = 'import { beforeAll, describe, expect, test } from "vitest";\n'
        imports += 'import { ask } from "./app.cjs";\n'
    else:
        imports = 'const { ask } = require("./app.cjs");\n'
    project.write("package.json", "{}")
    project.write("app.cjs", NODE_APP)
    project.write("bot.test.js", imports + tests)
    install(project, tool, kind)
    configure(project, {"type": kind})


def _node_suite(project, tool):
    tests = f"""
describe("bot", () => {{
  test.each({QUESTIONS})("%s", async (question) => {{
    expect((await ask(question)).includes(question)).toBe(true);
  }});
}});
"""
    node_tests(project, tool, tests)
    return "bot.test.js > bot > {}"


def vitest(project):
    return _node_suite(project, "vitest")


def jest(project):
    return _node_suite(project, "jest")


def recipe(project, name):
    project.write(name, (RECIPES / name).read_text())
    return name


def install(project, tool, *packages):
    """Links to the packages alone, so that no checkout copies all that they depend on."""
    project.write(".gitignore", "node_modules\n")
    installed, own = node_modules_with(tool), project.root / "node_modules"
    (own / ".bin").mkdir(parents=True, exist_ok=True)
    for package in packages:
        (own / package).symlink_to(installed / package)
        if (program := installed / ".bin" / package).exists():
            (own / ".bin" / package).symlink_to(program.resolve())
