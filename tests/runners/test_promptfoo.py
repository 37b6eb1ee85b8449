"""Ids and outcomes, from the real promptfoo."""

import json
import os

import pytest

from evalgate.calls.prices import Pricing
from evalgate.runners.promptfoo import rows_of
from tests.runners import suites
from tests.support.model_server import Raw, completion

PROVIDER = """
module.exports = class {
  id = () => "file://provider.cjs";
  async callApi(prompt) {
    if (prompt.includes("crash")) throw new TypeError("no such field");
    return { output: prompt };
  }
};
"""


def rows(folder, providers, **keys):
    """The rows for one test under each provider, from as much of a results file as is read."""
    check = {"type": "python", "value": f"file://{folder}/check.py"}
    test = {"description": "hours", "vars": {"q": "When?"}, "assert": [check]}
    results = [
        {"testIdx": 0, "promptIdx": at, "provider": {"id": name}, "testCase": test, "success": True}
        | keys
        for at, name in enumerate(providers)
    ]
    columns = [{"raw": "{{q}}", "label": "{{q}}", "provider": name} for name in providers]
    document = {"config": {}, "results": {"results": results, "prompts": columns}}
    return rows_of(document, set(), folder)


def test_a_case_is_known_again_behind_a_new_provider_and_in_another_checkout(tmp_path):
    [alone] = rows(tmp_path / "base", ["old"])
    new, old = rows(tmp_path / "change", ["new", "old"])

    assert [alone.id, new.id, old.id] == ["hours", "hours [provider 1]", "hours [provider 2]"]
    assert alone.fingerprint == old.fingerprint
    assert alone.traits == old.traits != new.traits


@pytest.mark.parametrize(
    ("keys", "status", "judge_tokens"),
    [
        ({"gradingResult": {"tokensUsed": {"prompt": 0, "completion": 0}}}, "pass", None),
        ({"success": False, "gradingResult": {"tokensUsed": {"prompt": 900}}}, "fail", 900),
        ({"success": False, "error": "Expected no 'status 429'"}, "fail", None),
        ({"success": False, "failureReason": 2, "error": "API error: 500"}, "error", None),
        ({"gradingResult": {"componentResults": [{"reason": "API error: 429"}]}}, "error", None),
    ],
)
def test_a_result_becomes_a_trial(tmp_path, keys, status, judge_tokens):
    trial = rows(tmp_path, ["one"], **keys)[0].trial("hours", Pricing(None))
    used = trial.judge_usage and trial.judge_usage.input_tokens
    assert (trial.status, used) == (status, judge_tokens)


def configure(project, model_name, prompt, tests, *more_providers):
    provider = {"id": f"openai:chat:{model_name}", "config": {"maxRetries": 0}}
    settings = {
        "prompts": [f"{prompt} {{{{q}}}}", {"label": "terse", "raw": "{{q}}"}],
        "providers": [provider, *more_providers],
        "defaultTest": {"vars": {"tone": prompt}, "options": {"provider": provider}},
        "evaluateOptions": {"repeat": 3},
        "tests": tests,
    }
    project.write("promptfooconfig.yaml", json.dumps(settings))


@pytest.mark.slow
def test_ids_survive_edits_and_choose_tests(project, model, keys):
    suites.promptfoo(project)
    model.answer = lambda request: request.user
    tests = [
        {"description": "a (b)?", "vars": {"q": "first"}, "metadata": {"tags": ["described"]}},
        {"vars": {"q": "second"}, "metadata": {"tags": "plain"}},
        {"description": "twins", "vars": {"q": ["left", "right"]}},
    ]
    configure(project, "one", "Say", tests)
    before = project.json("run", "--trials", 1, env=keys, expect=0).cases
    assert len(before) == len(model.requests) == 8
    assert [*before][:2] == ["a (b)? [prompt 1]", "a (b)? [terse]"]
    assert [*before][2].startswith("second [#")

    configure(project, "another", "Tell", tests[::-1])
    model.forget()
    after = project.json("run", "--trials", 2, "--tag", "plain", env=keys, expect=0).cases
    assert {name: case["fingerprint"] for name, case in after.items()} == {
        name: before[name]["fingerprint"] for name in [*before][2:4]
    }
    assert sorted(request.user for request in model.requests[8:]) == ["Tell second", "second"]

    twin = project.json("run", "--trials", 2, "--case", [*before][4], env=keys, expect=0)
    assert [case["candidate"]["passes"] for case in twin.cases.values()] == [2]


@pytest.mark.slow
def test_outages_are_told_from_wrong_answers_and_crashes(project, model, keys):
    suites.promptfoo(project)
    project.edit("evalgate.toml", "runner =", "retries = 0\nrunner =")
    model.answer = lambda request: Raw(500) if "down" in str(request.body) else request.user
    project.write("provider.cjs", PROVIDER)
    judges = {"judged": "llm-rubric", "factual": "factuality", "alike": "similar"}
    checks = {"wrong": "equals", **judges}
    tests = [{"description": name, "vars": {"q": name}} for name in ("down", "crash", *checks)]
    for test in tests[2:]:
        test["assert"] = [{"type": checks[test["description"]], "value": "down"}]
    tests[-1]["assert"][0]["provider"] = {"id": "openai:embedding:e", "config": {"maxRetries": 0}}
    configure(project, "one", "Say", tests, {"id": "file://provider.cjs", "label": "own"})

    cases = project.json("run", "--trials", 1, env=keys, expect=3).cases
    assert "500" in cases["down [provider 1, terse]"]["error"]
    for name in judges:
        assert cases[f"{name} [own, terse]"]["error"].startswith("The judge: API error: 500")
    assert cases["crash [own, terse]"]["failure"]["check"] == "crash"
    assert cases["wrong [own, terse]"]["failure"]["output"] == "wrong"


def test_a_missing_program_or_configuration_is_named(project):
    suites.configure(project, {"type": "promptfoo"})
    assert "`promptfooconfig.yaml` does not exist" in project.evalgate("run", expect=2).stderr

    project.write("promptfooconfig.yaml", "")
    folders = os.environ["PATH"].split(os.pathsep)
    without = [each for each in folders if not os.access(f"{each}/promptfoo", os.X_OK)]
    ran = project.evalgate("run", env={"PATH": os.pathsep.join(without)}, expect=2)
    assert "npm install --save-dev promptfoo" in ran.stderr


@pytest.mark.slow
def test_assertions_are_fingerprinted_and_a_judges_tokens_count(project, model, keys):
    suites.promptfoo(project)
    verdict = {"content": json.dumps({"pass": True, "score": 1, "reason": "Fine."})}
    used = {"prompt_tokens": 900, "completion_tokens": 100, "total_tokens": 1000}
    own = {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}
    model.answer = lambda request: completion(
        verdict, usage=used if "is polite" in str(request.body) else own
    )
    judged = {"description": "judged", "assert": [{"type": "llm-rubric", "value": "is polite"}]}
    plain = {"description": "plain", "assert": [{"type": "contains", "value": "Fine."}]}
    tests = [test | {"vars": {"q": "Why?"}} for test in (judged, plain)]
    configure(project, "one", "Say", tests)
    before = project.json("run", "--trials", 1, env=keys, expect=0)
    total = before.suite["summary"]["total_usage"]
    assert total["input_tokens"] + total["output_tokens"] == 4 * 100 + 2 * 1000

    tests[0]["description"], plain["assert"][0]["value"] = "renamed", "F"
    configure(project, "another", "Tell", tests, {"id": "openai:chat:second"})
    after = project.json("run", "--trials", 1, env=keys, expect=0).cases

    assert [
        name
        for name, case in after.items()
        if case["fingerprint"] in {each["fingerprint"] for each in before.cases.values()}
    ] == [name for name in after if name.startswith("renamed")]
    assert len(after) == 8
