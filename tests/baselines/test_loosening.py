"""Which edits to a suite's settings, or around its tests, need a reviewer's look."""

import pytest

from evalgate.baselines.loosening import gate_edits, suite_edits
from evalgate.config.suites import Gate, Suite
from evalgate.runners.sources import altered_files

FUNCTION = {"type": "python", "function": "bot:answer"}
MODEL = {"type": "openai", "model": "small"}


@pytest.mark.parametrize(
    ("before", "now", "loosens"),
    [
        ({"policy": "strict"}, {}, True),
        ({}, {"policy": "strict"}, False),
        ({"fail_on": ["removed"]}, {"fail_on": ["changed"]}, True),
        ({"fail_on": ["removed"]}, {"fail_on": ["removed", "loosened"]}, False),
        ({"min_pass_rate": 0.8}, {}, True),
        ({"min_pass_rate": 0.8}, {"min_pass_rate": 0.9}, False),
        ({}, {"branches": ["release/*"]}, True),
    ],
)
def test_the_gate(before, now, loosens):
    assert [edit.loosens for edit in gate_edits(Gate(**before), Gate(**now))] == [loosens]


def suite(settings):
    usual = {} if "runner" in settings else {"dataset": "cases.jsonl", "target": FUNCTION}
    return Suite.model_validate(usual | settings)


def cost(share):
    return {"metrics": {"cost": {"max_rise": share}}}


@pytest.mark.parametrize(
    ("before", "now", "loosens"),
    [
        ({}, {}, False),
        ({}, {"trials": 1}, True),
        ({}, {"trials": 9}, False),
        ({}, {"control": True}, True),
        ({}, {"control": False}, True),
        ({"control": False}, {}, False),
        ({}, {"watch": ["app/**"]}, True),
        ({"watch": ["app/**"]}, {"watch": ["app/**", "lib/**"]}, False),
        ({"watch": ["app/**"]}, {}, False),
        (cost("10%"), cost("50%"), True),
        (cost("10%"), {}, True),
        (cost("50%"), cost("10%"), False),
        ({}, cost("10%"), False),
        ({}, {"target": FUNCTION | {"function": "stub:answer"}}, True),
        ({"target": MODEL}, {}, True),
        ({"target": MODEL}, {"target": MODEL | {"model": "large", "system": "Be brief."}}, False),
        ({}, {"concurrency": 2}, False),
        ({"runner": {"type": "pytest"}}, {"runner": {"type": "pytest", "args": ["-k", "a"]}}, True),
    ],
)
def test_a_suites_settings(before, now, loosens):
    assert any(edit.loosens for edit in suite_edits(suite(before), suite(now))) == loosens


FIXTURE = "import pytest\n\n@pytest.fixture\ndef bot():\n    return Bot()\n"
TESTS = "LOWEST = 0.8\nCASES = ['a']\n\ndef test_a():\n    assert score() > LOWEST\n"


@pytest.mark.parametrize(
    ("name", "before", "now", "altered"),
    [
        ("conftest.py", FIXTURE, FIXTURE.replace("Bot()", "Stub()"), True),
        ("conftest.py", FIXTURE, FIXTURE.replace("    return", "    patch()\n    return"), True),
        ("conftest.py", FIXTURE, FIXTURE + "app.answer = str\n", True),
        ("conftest.py", FIXTURE, FIXTURE + "def bot():\n    return Stub()\n", True),
        ("conftest.py", "", "@fixture(autouse=True)\ndef fake(monkeypatch): ...\n", True),
        ("conftest.py", "", "def pytest_collection_modifyitems(items): ...\n", True),
        ("conftest.py", FIXTURE, f"# Shared.\nimport os\n{FIXTURE}def other(): ...\n", False),
        ("test_a.py", TESTS, TESTS.replace("0.8", "0.1"), True),
        ("test_a.py", TESTS, TESTS.replace("> LOWEST", "> 0"), False),
        ("test_a.py", TESTS, TESTS.replace("'a'", "'a', 'b'") + "def test_b(): ...\n", False),
        ("cases.json", '[\n"a"\n]', '[\n"a",\n"b"\n]', False),
        ("cases.json", '[\n"a"\n]', '[\n"b"\n]', True),
        ("a.test.ts", "import { a } from 'x'\n", "import { a, b } from 'x'\n", False),
        ("a.test.ts", "", "vi.mock('./bot')\n", True),
    ],
)
def test_the_files_around_a_runners_tests(name, before, now, altered):
    assert altered_files({name: before}, {name: now}) == [name] * altered


def test_an_edit_to_a_very_long_expression_is_seen():
    before = "PROMPT = " + " + ".join(["'a'"] * 1500)
    assert altered_files({"a.py": before}, {"a.py": before + " + 'b'"}) == ["a.py"]


def test_moving_a_file_alters_nothing():
    assert altered_files({"a.py": TESTS, "b.py": ""}, {"a.py": "", "b.py": TESTS}) == []
