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
