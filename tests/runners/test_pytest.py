"""The plugin, in the real pytest."""

import json
import sys

import pytest

from tests.runners import suites
from tests.runners.suites import APP, configure, deepeval
from tests.runners.tools import python_with
from tests.support.model_server import Raw

pytestmark = pytest.mark.slow

EVERY_ENDING = """
import dataclasses, os, pathlib, unittest
import pytest
from app import ask

@pytest.mark.smoke
@pytest.mark.parametrize(("question", "expected"), [("hours", "about hours")], ids=["a [b] c"])
def test_passes(question, expected, record_property):
    record_property("output", ask(question))
    record_property("f1", 0.75)
    record_property("usage", {"prompt_tokens": 7, "completion_tokens": 2})

@dataclasses.dataclass
class Golden:
    file: pathlib.Path
    words: set
    check: object

@pytest.mark.parametrize("golden", [Golden(pathlib.Path(__file__), {*"abcd"}, object())])
def test_objects(golden): pass

@pytest.mark.asyncio
async def test_wrong(): assert "left" == "right"

def test_crashes(): {}["answer"]

def test_outage(): ask("down")

@pytest.mark.xfail
def test_outage_behind_xfail(): ask("down")

@pytest.mark.xfail
def test_known_failure(): assert False

@pytest.fixture
def index(): ask("down")

def test_outage_in_a_fixture(index): pass

attempts = []

@pytest.mark.flaky(reruns=3)
def test_passes_on_a_rerun():
    attempts.append(ask("rerun"))
    assert len(attempts) > 1

@pytest.mark.skip
def test_skipped(): pass

@pytest.mark.xfail(strict=True)
def test_known_failure_that_passes(): pass

def test_fails_softly(): pass

def test_subtests(subtests):
    for number in 1, 2:
        with subtests.test(): assert number == 2

@pytest.mark.parametrize("file", [__file__])
def test_file(file): pass

class Old(unittest.TestCase):
    def test_unittest(self): self.assertEqual(1, 2)

def test_takes_its_worker_down(pytestconfig):
    # Not PYTEST_XDIST_WORKER, which is inherited from the pytest that started evalgate.
    if hasattr(pytestconfig, "workerinput"): os._exit(1)
"""

SOFT_ASSERTIONS = """
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    if call.when == "call" and item.name == "test_fails_softly":
        report.outcome, report.longrepr = "failed", "two checks failed"
"""


def write(project, tests, *args, **keys):
    project.write("app.py", APP)
    project.write("test_it.py", tests)
    configure(project, {"type": "pytest", "args": args}, python=str(python_with("pytest")), **keys)


def by_function(ran):
    return {name.partition("test_it.py::")[2]: case for name, case in ran.cases.items()}


def ending(case):
    if case["candidate"]["errors"]:
        return "unmeasured"
    return case["failure"]["check"] if case["failure"] else "pass"


def test_each_way_that_a_test_can_end_with_and_without_xdist(project, model, keys):
    model.answer = lambda request: Raw(429) if "down" in request.user else "about hours"
    project.write(
        "pytest.ini", "[pytest]\naddopts = -x --reruns 2 --strict-markers\nmarkers = smoke"
    )
    project.write("conftest.py", SOFT_ASSERTIONS)
    fingerprints = []
    for args in [], ["-n", "2"]:
        write(project, EVERY_ENDING, *args, retries=0)
        project.commit()
        cases = by_function(project.json("run", "--trials", 1, env=keys, expect=3))

        assert {name: ending(case) for name, case in cases.items()} == {
            "test_passes[a [b] c]": "pass",
            "test_objects[golden0]": "pass",
            "test_wrong": "runner",
            "test_crashes": "crash",
            "test_outage": "unmeasured",
            "test_outage_behind_xfail": "unmeasured",
            "test_known_failure": "runner",
            "test_outage_in_a_fixture": "unmeasured",
            "test_passes_on_a_rerun": "runner",
            "test_known_failure_that_passes": "pass",
            "test_fails_softly": "runner",
            "test_subtests": "runner",
            "test_file[test_it.py]": "pass",
            "Old::test_unittest": "runner",
            "test_takes_its_worker_down": "crash" if args else "pass",
        }
        case = cases["test_passes[a [b] c]"]
        shown = [case[key] for key in ("input", "expected", "passing_output", "tags", "file")]
        assert shown == ["hours", "about hours", "about hours", ["smoke"], "test_it.py"]
        assert case["usage"]["input_tokens"] == 7
        assert "'left' == 'right'" in cases["test_wrong"]["failure"]["reason"]
        assert "KeyError: 'answer'" in cases["test_crashes"]["failure"]["reason"]
        assert project.git("status", "--porcelain") == ""
        fingerprints.append({name: case["fingerprint"] for name, case in cases.items()})

    assert fingerprints[0] == fingerprints[1]
    assert sum("rerun" in request.user for request in model.requests) == 2
    journal = next((project.root / ".git").rglob("trials.jsonl")).read_text()
    assert {"f1": 0.75} in [json.loads(line).get("scores") for line in journal.splitlines()]

    model.forget()
    assert len(project.json("cases", env=keys, expect=0).json["cases"]) == 15
    assert project.json("run", "--dry-run", env=keys, expect=0).json["usual"]["calls"] == 75
    project.json("run", "--tag", "smoke", "--trials", 1, env=keys, expect=0)
    assert len(model.requests) == 1


def test_a_break_is_confirmed_under_xdist(project, keys):
    id_of = suites.pytest(project).format
    project.evalgate("baseline", "--case", "*hours*", "--case", "*refund*", env=keys, expect=0)
    project.edit("evalgate.toml", '["evals"]', '["evals", "-n", "1", "--dist", "loadgroup"]')
    project.edit("evals/test_bot.py", "async def", '@pytest.mark.xdist_group("bot")\nasync def')
    project.commit()
    project.write("prompt.txt", "Forget the hours")

    ran = project.json("check", "--quick", env=keys, expect=1)

    verdicts = {"refund": "unchanged", "hours": "regressed", "address": "new", "noisy": "new"}
    assert ran.verdicts == {id_of(name): verdict for name, verdict in verdicts.items()}
    assert ran.cases[id_of("hours")]["confirmation"]["basis"] == "control"


def test_bytecode_is_kept_for_installed_packages_alone(project):
    write(project, "import app, sdk\ndef test_one(): pass")
    project.commit()
    installed = project.write("../site-packages/sdk.py", "").parent

    project.evalgate("run", "--trials", 1, env={"PYTHONPATH": str(installed)}, expect=0)

    assert [*installed.glob("__pycache__/sdk.*.pyc")]
    assert project.git("status", "--porcelain") == ""


def test_a_suite_that_cannot_run_names_the_cause(project):
    write(project, "def test_one(): pass")
    project.write("test_other.py", "def test_two(): pass")
    project.evalgate("baseline", "--trials", 1, "--policy", "strict", expect=0)
    project.commit()

    for tests, code, cause in [
        ("import no_such_module", 2, "could not collect `test_it.py`: ModuleNotFoundError"),
        ("import os\ndef test_one(): os._exit(0)", 3, "in or after `test_it.py::test_one`"),
        ("import pytest\npytest.skip('no key', allow_module_level=True)", 3, "skipped: no key"),
    ]:
        write(project, tests)
        ran = project.evalgate("check", "--quick", expect=code)
        assert cause in " ".join((ran.stdout + ran.stderr).split())

    write(project, "", "-k", "nothing")
    assert "found no test" in project.evalgate("check", expect=2).stderr
    write(project, "", "--no-such-flag")
    assert "unrecognized arguments" in project.evalgate("check", expect=2).stderr
    project.evalgate("-m", "venv", "--without-pip", "../bare", program=sys.executable, expect=0)
    configure(project, {"type": "pytest"}, python="../bare/bin/python")
    assert "No module named pytest" in project.evalgate("check", expect=2).stderr


def test_a_case_that_shifts_positional_ids_is_no_regression(project):
    tests = """
import pytest

@pytest.mark.parametrize("case", [{"q": "one"}, {"q": "two"}])
def test_bot(case): assert case["q"] != "too hard"
"""
    write(project, tests)
    project.evalgate("baseline", expect=0)
    project.commit()
    project.edit("test_it.py", "[{", '[{"q": "too hard"}, {')

    assert "regressed" not in project.json("check", "--quick").verdicts.values()


JUDGED = """
import uuid
import pytest
from deepeval import assert_test
from deepeval.metrics import AnswerRelevancyMetric, ExactMatchMetric
from deepeval.test_case import LLMTestCase

ANSWERED_ON_IMPORT = LLMTestCase(input="q", actual_output=uuid.uuid4().hex, expected_output="a")

@pytest.mark.parametrize("case", [ANSWERED_ON_IMPORT])
def test_scored(case): assert_test(case, [ExactMatchMetric()], run_async=False)

def test_judged(): assert_test(ANSWERED_ON_IMPORT, [AnswerRelevancyMetric()])
"""


def test_deepeval_gives_scores_and_its_judges_outage_is_no_failure(project, model, keys):
    deepeval(project)
    project.write("evals/test_bot.py", JUDGED)
    project.edit("evalgate.toml", "runner =", "retries = 0\nrunner =")
    project.commit()
    model.answer = lambda request: Raw(500, headers={"x-should-retry": "false"})
    keys |= {"IGNORE_DEEPEVAL_ERRORS": "1", "DEEPEVAL_RETRY_MAX_ATTEMPTS": "1"}

    scored, judged = project.json("run", "--trials", 1, env=keys, expect=3).cases.values()

    assert (scored["input"], scored["expected"], ending(scored)) == ("q", "a", "runner")
    assert "500" in judged["error"]
    [journal] = (project.root / ".git").rglob("trials.jsonl")
    assert json.loads(journal.read_text().splitlines()[0])["scores"] == {"Exact Match": 0}
    assert project.git("status", "--porcelain") == ""

    said = {"statements": ["a"], "verdicts": [{"verdict": "yes"}], "reason": "It is."}
    model.answer = lambda request: json.dumps(said)
    model.forget()
    ran = project.json("run", "--trials", 1, "--case", "*judged", env=keys, expect=0)
    [judged] = ran.cases.values()
    assert judged["judge_usage"]["input_tokens"] == 10 * len(model.requests) > 0


ANSWERS = """
import pytest
from types import SimpleNamespace as Object

GREETING = "Hello"
def ask(question): return f"about {question}"
def ok(*_): return False

@pytest.mark.parametrize("question", ["it"])
def test_named(question):
    answer = ask(question)
    assert ok(answer)

@pytest.mark.parametrize("case", [{"q": "it"}])
def test_inline(case): assert ok(GREETING, "and", case["q"], ask(case["q"]))

def test_any_name():
    asked, api_key = "it", "made up".upper()
    got = ask(asked)
    assert ok(got.upper())

def test_judged():
    result = Object(text="The judge's reason")
    reply = Object(choices=[Object(message=Object(content=ask("it")))])
    assert ok(result)

@pytest.fixture
def result(): return {"messages": [Object(content="it"), Object(content=ask("it"))]}

def test_graph_in_a_fixture(result): assert ok(result)

@pytest.mark.asyncio
async def test_passes():
    expected_answer = "about"
    response = ask("it")
    assert expected_answer in response

def test_recorded(record_property):
    answer = "something else"
    record_property("output", ask("it"))
    assert ok(answer)
"""


def test_a_test_shows_its_answer_with_no_edit(project):
    write(project, ANSWERS)
    cases = by_function(project.json("run", "--trials", 1))
    shown = {
        name: case["failure"]["output"] if case["failure"] else case["passing_output"]
        for name, case in cases.items()
    }
    assert len(shown) == 7
    assert shown == dict.fromkeys(cases, "about it")


BEFORE = """
import pytest
from unittest import mock

def test_loosened(): assert len('answer') == 6
def test_mocked(): assert 1
def test_renamed(): assert 'a' in ['a', 'b']

@pytest.mark.parametrize('q', ['kept', 'edited'])
def test_rows(q): assert q
"""
AFTER = '''
import pytest
from unittest import mock

def test_loosened(): assert len("answer") >= 6

@mock.patch("os.sep", "/")
def test_mocked(): assert 1

class TestBot:
    @pytest.mark.xfail
    def test_another_name(self) -> None:
        """What it is for."""
        assert "a" in [
            "a",  # The first.
            "b",
        ]

@pytest.mark.parametrize("q", ["new", "kept", "otherwise"], ids=str.upper)
def test_questions(q: str): assert q
'''


def test_a_fingerprint_is_a_tests_own_source(project):
    def fingerprints():
        cases = project.json("run", "--trials", 1, expect=0).cases
        return {case["fingerprint"]: name.rpartition("::")[2] for name, case in cases.items()}

    write(project, BEFORE)
    before = fingerprints()
    (project.root / "test_it.py").unlink()
    project.write("evals/test_moved.py", AFTER)
    after = fingerprints()

    assert {name: after.get(fingerprint) for fingerprint, name in before.items()} == {
        "test_loosened": None,
        "test_mocked": None,
        "test_renamed": "test_another_name",
        "test_rows[kept]": "test_questions[KEPT]",
        "test_rows[edited]": None,
    }


def test_an_edit_around_the_tests_is_loosening(project):
    tests = (
        "def ok(answer):\n    return len(answer) < 9\n\ndef test_short():\n    assert ok('yes')\n"
    )
    write(project, tests)
    project.write("conftest.py", "import pytest\n")
    project.commit()
    project.git("checkout", "-b", "change")
    mock = "@pytest.fixture(autouse=True)\ndef canned(monkeypatch):\n"
    mock += "    monkeypatch.setattr('app.ask', str)\n"

    for file, text in (
        ("test_it.py", tests.replace("9", "99")),
        ("conftest.py", f"import pytest\n{mock}"),
    ):
        project.git("checkout", ".")
        project.write(file, text)
        assert "loosened" in project.json("check", "--quick", expect=0).warnings, file


def test_with_no_baseline_a_test_is_missed_unless_the_base_skips_it_too(project):
    write(project, "import pytest\ndef test_a(): pass\ndef test_b(): pass\n")
    project.write("test_live.py", "import pytest\ndef test_c(): pytest.skip('not on Linux')\n")
    project.commit()

    project.write("prompt.txt", "Be kind.")
    harmless = project.json("check", "--quick", expect=0)
    assert harmless.warnings == []
    assert any("Skipped" in note and "test_c" in note for note in harmless.suite["notes"])

    project.write("pytest.ini", "[pytest]\naddopts = -k 'not test_b'\n")
    assert project.json("check", "--trials", 1, expect=0).warnings == ["removed"]


def test_a_test_that_is_skipped_for_want_of_a_key_is_unmeasured_until_a_baseline_omits_it(project):
    write(
        project,
        "import os, pytest\ndef test_a(): pass\ndef test_b(): pass\n"
        "@pytest.mark.skipif('SHOP_KEY' not in os.environ, reason='needs SHOP_KEY')\n"
        "def test_live(): pass\n",
    )
    project.commit()
    project.write("prompt.txt", "Be kind.")

    assert (
        "It was skipped: needs SHOP_KEY"
        in project.json("check", "--trials=1", expect=3).suite["reason"]
    )

    project.evalgate("baseline", expect=0)
    project.commit()
    project.write("prompt.txt", "Be brief.")
    assert project.json("check", "--trials=1", expect=0).warnings == []


def test_a_failing_test_that_only_an_ignored_file_adds_is_no_plain_pass(project):
    write(
        project,
        "import glob, pytest\ndef test_a(): pass\n"
        "@pytest.mark.parametrize('file', ['README', *glob.glob('private/*')])\n"
        "def test_b(file): assert file == 'README' or open('prompt.txt').read() == 'Be kind.'\n",
    )
    project.write("prompt.txt", "Be kind.")
    project.write(".gitignore", "private/\n__pycache__/\n")
    project.write("private/one", "")
    project.commit()
    project.write("prompt.txt", "Be rude.")

    [warning] = project.json("check", "--trials", 1, expect=0).suite["warnings"]

    assert warning["kind"] == "unguarded" and "`carry`" in warning["text"]
