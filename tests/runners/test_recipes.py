"""The recipes in examples/runners, each with the real framework."""

import pytest

from tests.runners import suites
from tests.runners.tools import python_with
from tests.support.model_server import Raw, completion

NAMES = ["right", "wrong", "down", "crash"]

INSPECT_TASK = f"""
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, solver

@solver
def prepare():
    async def solve(state, generate):
        return {{}}["field"] if state.sample_id == "crash" else state
    return solve

@task
def bot():
    samples = [Sample(id=name, input=name, target="right") for name in {NAMES}]
    return Task(dataset=samples, solver=[prepare(), generate()], scorer=includes(), epochs=3)
"""

PYDANTIC_DATASET = f"""
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains
from app import ask

def task(question):
    return {{}}["field"] if question == "crash" else ask(question)

cases = [Case(name=name, inputs=name) for name in {NAMES}]
dataset = Dataset(name="bot", cases=cases, evaluators=[Contains("right")])
"""


def answer(request):
    if "down" in request.user:
        return Raw(401, {"error": {"message": "the key has expired"}})
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    return completion(
        {"content": request.user}, usage=usage, id="1", created=1, object="chat.completion"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "file", "suite", "words"),
    [
        ("inspect-ai", "run_inspect.py", INSPECT_TASK, ["evals.py", "openai-api/openai/m"]),
        (
            "pydantic-evals",
            "run_pydantic_evals.py",
            PYDANTIC_DATASET,
            ["evals:dataset", "evals:task"],
        ),
    ],
    ids=["inspect-ai", "pydantic-evals"],
)
def test_a_recipe_tells_the_endings_apart(project, model, keys, tool, file, suite, words):
    model.answer = answer
    project.write("app.py", suites.SDK_APP)
    project.write("evals.py", suite)
    argv = [str(python_with(tool)), suites.recipe(project, file), *words]
    suites.configure(project, {"type": "command", "argv": argv})
    project.commit()
    keys["XDG_DATA_HOME"] = keys["XDG_CACHE_HOME"] = str(project.root.parent)

    cases = project.json("run", "--trials", 1, env=keys, expect=3).cases

    assert cases["right"]["passing_output"].endswith("right")
    assert cases["wrong"]["failure"]["output"].endswith("wrong")
    assert "401" in cases["down"]["error"]
    assert cases["crash"]["failure"]["check"] == "crash"
    # The second launch retried one case alone.
    asked = sorted(request.user.rpartition("|")[2] for request in model.requests)
    assert asked == ["down", "down", "right", "wrong"]
    assert project.git("status", "--porcelain") == ""
