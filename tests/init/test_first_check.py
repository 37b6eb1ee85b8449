"""Five small repositories, each taken from `init` to a blocked change with no edit or baseline."""

import json
import sys
from pathlib import Path

import pytest

from tests.runners import suites
from tests.runners.refusing_proxy import RefusingProxy
from tests.runners.tools import node_modules_with, python_with
from tests.support.model_server import completion

pytestmark = pytest.mark.slow

TOPICS = ["refund", "hours"]
CASES = [{"id": topic, "question": topic, "expected": f"about {topic}"} for topic in TOPICS]


def whole_reply(request):
    """The AI SDK refuses a choice that has no index."""
    reply = completion({"content": suites.answer(request)})
    reply.body["choices"][0]["index"] = 0
    return reply


def use_python(project, python):
    """As the project's own `.venv`, which nobody has activated."""
    (project.root / ".venv").symlink_to(Path(python).parents[1])


def script_with_a_report(project):
    use_python(project, sys.executable)
    project.write("requirements.txt", "openai\n")
    project.write("support/bot.py", suites.SDK_APP)
    project.write("evals/cases.json", json.dumps(CASES))
    project.write(
        "evals/run_evals.py",
        """
import argparse, json
from datetime import datetime
from pathlib import Path

from support.bot import ask

HERE = Path(__file__).parent

def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--output-dir", type=Path, default=HERE / "reports")
    args = parser.parse_args()
    rows = []
    for case in json.loads((HERE / "cases.json").read_text()):
        answer = ask(case["question"])
        rows.append(case | {"answer": answer, "passed": case["expected"] in answer})
    args.output_dir.mkdir(exist_ok=True)
    report = args.output_dir / f"run-{datetime.now():%Y%m%d-%H%M%S}.json"
    report.write_text(json.dumps({"total": len(rows), "results": rows}))

if __name__ == "__main__":
    main()
""",
    )
    return "It writes `evals/reports/run-*.json`"


def script_beside_its_unit_tests(project):
    project.write("app.py", suites.APP)
    project.write_cases(CASES, "evals/golden.jsonl")
    project.write(
        "evals/run_evals.py",
        """
import csv, json, sys
sys.path.insert(0, ".")
from app import ask

def grade(answer, expected):
    return "PASS" if expected in answer else "FAIL"

def main():
    cases = [json.loads(line) for line in open("evals/golden.jsonl")]
    rows = [[c["id"], grade(ask(c["question"]), c["expected"])] for c in cases]
    with open("evals/results.csv", "w", newline="") as file:
        csv.writer(file).writerows([["id", "result"], *rows])
    return any(result == "FAIL" for _, result in rows)

if __name__ == "__main__":
    sys.exit(main())
""",
    )
    project.write(
        "tests/test_run_evals.py",
        "from evals.run_evals import grade\n\ndef test_grade():\n"
        "    assert grade('a b', 'a') == 'PASS'\n",
    )
    return "Passed over `tests/test_run_evals.py`: unit tests of `evals/run_evals.py`"


def langgraph_under_pytest(project):
    use_python(project, python_with("langgraph-pytest"))
    project.write("pyproject.toml", '[tool.pytest.ini_options]\npythonpath = ["src"]\n')
    project.write("src/agent/__init__.py", "from agent.graph import graph\n")
    project.write(
        "src/agent/graph.py",
        """
from pathlib import Path
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

def with_prompt(question):
    return f"{Path('prompt.txt').read_text()}|{question}"

def reply(state):
    return {"messages": [ChatOpenAI(model="m").invoke(with_prompt(state["messages"][-1].content))]}

builder = StateGraph(MessagesState)
builder.add_node(reply)
builder.add_edge(START, "reply")
graph = builder.compile()
""",
    )
    project.write(
        "tests/test_response.py",
        f"""
import pytest
from agent import graph

@pytest.mark.parametrize("topic", {TOPICS})
def test_answers(topic):
    assert topic in graph.invoke({{"messages": [topic]}})["messages"][-1].content
""",
    )
    project.write(
        "tests/test_prompt.py",
        "from agent.graph import with_prompt\n\ndef test_ends():\n"
        "    assert with_prompt('a').endswith('a')\n",
    )
    return "Passed over `tests/test_prompt.py`"


def vitest_with_the_ai_sdk(project):
    suites.install(project, "vitest", "vitest")
    for package in ("ai", "@ai-sdk"):
        (project.root / "node_modules" / package).symlink_to(
            node_modules_with("vercel-ai") / package
        )
    project.write("package.json", '{"type": "module", "devDependencies": {"vitest": "^3.2"}}')
    project.write(
        "vitest.eval.config.ts", "export default { test: { include: ['evals/**/*.eval.ts'] } };"
    )
    project.write(
        "src/bot.ts",
        """
import { readFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { generateText } from "ai";

export async function ask(question: string) {
  const prompt = `${readFileSync("prompt.txt")}|${question}`;
  return (await generateText({ model: openai.chat("m"), prompt })).text;
}
""",
    )
    test = f"""
import {{ expect, test, vi }} from "vitest";
import {{ ask }} from "../src/bot";

test.each({TOPICS})("knows %s", async (topic) => {{
  expect(await ask(topic)).toContain(topic);
}});
"""
    project.write("evals/bot.eval.ts", test)
    mock = 'vi.mock("ai", () => ({ generateText: async ({ prompt }) => ({ text: prompt }) }));\n'
    project.write("tests/bot.test.ts", test + mock)
    return "Passed over `tests/bot.test.ts`: the model is mocked"


def promptfoo_with_two_providers(project):
    suites.install(project, "promptfoo", "promptfoo")
    tests = "".join(
        f"  - vars: {{q: {topic}}}\n    assert: [{{type: contains, value: {topic}}}]\n"
        for topic in TOPICS
    )
    project.write(
        "promptfooconfig.yaml",
        "prompts: ['{{system}}|{{q}}']\nproviders: [openai:chat:small, openai:chat:large]\n"
        f"defaultTest: {{vars: {{system: 'file://prompt.txt'}}}}\ntests:\n{tests}",
    )
    return "Found promptfoo tests"


@pytest.mark.parametrize(
    "repository",
    [
        script_with_a_report,
        script_beside_its_unit_tests,
        langgraph_under_pytest,
        vitest_with_the_ai_sdk,
        promptfoo_with_two_providers,
    ],
)
def test_what_init_wrote_blocks_a_broken_prompt(project, model, repository):
    said = repository(project)
    project.write(".gitignore", "node_modules\n.venv\n")
    project.write("prompt.txt", "Be brief.")
    model.answer = whole_reply

    with RefusingProxy() as proxy:
        env = proxy.variables | suites.keys_for(model) | {"LANGSMITH_TRACING": "false"}
        assert said in project.evalgate("init", expect=0, env=env).stdout
        project.commit()
        project.git("switch", "--quiet", "--create", "change")
        project.write("prompt.txt", "Forget the refund policy.")
        project.commit()
        ran = project.json("check", expect=1, env=env)

    regressed = [case for case, verdict in ran.verdicts.items() if verdict == "regressed"]
    assert regressed and all("refund" in case for case in regressed)
    assert not project.git("status", "--short")
