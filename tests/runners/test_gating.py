"""The same story for each real runner: noise passes, a break blocks, an outage is neither."""

import pytest

from tests.runners import suites
from tests.support.model_server import Raw

slow = pytest.mark.slow


def asked(model, question):
    return sum(request.user.endswith(f"|{question}") for request in model.requests)


@pytest.mark.parametrize(
    "write_suite",
    [
        suites.command,
        pytest.param(suites.pytest, marks=slow),
        pytest.param(suites.deepeval, marks=slow),
        pytest.param(suites.promptfoo, marks=slow),
        pytest.param(suites.vitest, marks=slow),
        pytest.param(suites.jest, marks=slow),
    ],
)
def test_a_suite_is_gated(project, model, keys, write_suite):
    id_of = write_suite(project).format
    project.seconds = 1200
    project.commit()
    recorded = project.json("baseline", env=keys, expect=0)
    assert "3 of 4 cases stable" in recorded.suite["reason"]
    assert (recorded.suite["calls"], asked(model, "hours")) == (4 * 5, 5)
    good = project.commit()

    project.write("prompt.txt", "Be kind.")
    unchanged = project.json("check", "--trials", 2, env=keys, expect=0)
    assert unchanged.verdicts == {
        id_of(each): "flaky" if each == "noisy" else "unchanged" for each in suites.QUESTIONS
    }
    project.commit()

    project.write("prompt.txt", "Forget the hours")
    model.forget()
    broken = project.json("check", "--quick", env=keys, expect=1)
    [case] = [case for case in broken.suite["cases"] if case["verdict"] == "regressed"]
    assert (case["id"], case["failure"]["output"]) == (id_of("hours"), "no idea")
    assert case["confirmation"]["basis"] == "control"
    # After the launch that lists the cases, only the suspect is run.
    assert asked(model, "refund") == asked(model, "noisy") == 1
    assert broken.suite["calls"] <= 3 + 20
    bad = project.commit()

    found = project.json("bisect", id_of("hours"), "--good", good, env=keys, expect=0)
    assert found.json["first_bad"] == bad

    model.answer = lambda request: Raw(500, {"error": {"message": "the model is down"}})
    outage = project.json("check", env=keys, expect=3)
    assert set(outage.verdicts.values()) == {"unmeasured"}
    assert "500" in outage.suite["reason"]
    assert project.git("status", "--porcelain") == ""


# For each framework: its test file, where that may move, a rename, and a loosened assertion.
EDITS = {
    suites.pytest: (
        *("evals/test_bot.py", "evals/test_moved.py"),
        ("def test_bot", "def test_assistant"),
        ("assert question in output", "assert output"),
    ),
    suites.vitest: (
        *("bot.test.js", "moved.test.js"),
        ('describe("bot"', 'describe("assistant"'),
        (".toBe(true)", ".toBeDefined()"),
    ),
}
EDITS[suites.jest] = EDITS[suites.vitest]


def steady(project, model, keys, write_suite):
    """A recorded suite in which no case is noisy, and a branch for the change."""
    model.answer = lambda request: "noisy" if "noisy" in request.user else suites.answer(request)
    write_suite(project)
    project.commit()
    project.json("baseline", env=keys, expect=0)
    project.commit()
    project.git("checkout", "-b", "change")


def verdict_on_hours(ran):
    [verdict] = [verdict for name, verdict in ran.verdicts.items() if "hours" in name]
    return verdict


@slow
@pytest.mark.parametrize("write_suite", EDITS)
def test_a_test_is_followed_and_its_edit_is_shown(project, model, keys, write_suite):
    file, moved, rename, loosening = EDITS[write_suite]
    steady(project, model, keys, write_suite)

    project.git("mv", file, moved)
    project.commit()
    ran = project.json("check", "--quick", env=keys, expect=0)
    assert (set(ran.verdicts.values()), ran.warnings) == ({"unchanged"}, [])

    project.write("prompt.txt", "Forget the hours")
    project.edit(moved, *rename)
    assert verdict_on_hours(project.json("check", "--quick", env=keys, expect=1)) == "regressed"

    project.git("reset", "--hard", "main")
    project.write("prompt.txt", "Forget the hours")
    project.edit(file, *loosening)
    ran = project.json("check", "--quick", env=keys, expect=0)
    assert verdict_on_hours(ran) == "changed"
    assert "changed" in ran.warnings


@slow
def test_a_break_is_found_behind_a_second_provider(project, model, keys):
    steady(project, model, keys, suites.promptfoo)
    second = '{"id": "openai:chat:second", "config": {"maxRetries": 0}}'
    project.edit("promptfooconfig.yaml", '"providers": [', f'"providers": [{second}, ')
    project.write("prompt.txt", "Forget the hours")

    verdicts = project.json("check", "--quick", env=keys, expect=1).verdicts

    assert verdicts == {
        f"{each} [provider 2]": "regressed" if each == "hours" else "unchanged"
        for each in suites.QUESTIONS
    }
