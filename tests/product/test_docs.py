"""The manual's examples are run, or where they need more than the demo has, parsed."""

import json
import os
import re
import shlex
import sys
import tomllib
from pathlib import Path

import click
import jsonschema
import pytest

from evalgate.cli.main import evalgate
from evalgate.config.loading import json_schema
from evalgate.config.suites import Config
from tests.product.reference import PAGE, reference
from tests.support.project import EVALGATE, Project

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
ON_PATH = {"PATH": f"{Path(EVALGATE).parent}{os.pathsep}{os.environ['PATH']}"}

ASKS_A_MODEL = """
import json, os, pathlib, urllib.request

def ask(question):
    system = {"role": "system", "content": pathlib.Path("prompt.md").read_text()}
    body = {"model": "m", "messages": [system, {"role": "user", "content": question}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    sent = urllib.request.Request(url, json.dumps(body).encode())
    sent.add_header("Content-Type", "application/json")
    return json.load(urllib.request.urlopen(sent))["choices"][0]["message"]["content"]
"""


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands_in(page):
    return re.findall(r"^evalgate (.+)", "".join(blocks(page, "(?:sh|console)")), re.MULTILINE)


def configurations_in(page):
    return blocks(page, "toml")


def links_in(page):
    text = page.read_text(encoding="utf-8")
    prose = re.sub(r"```.*?```|`[^`\n]*`(?!\])", "", text, flags=re.DOTALL)
    return re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose)


def each_page_with(find):
    return pytest.mark.parametrize("page", [*filter(find, PAGES)], ids=lambda page: page.name)


def run_examples(project, page, **env):
    assert blocks(page, "sh")
    script = "".join(blocks(page, "sh"))
    return project.evalgate("-exc", script, program="bash", env=ON_PATH | env, expect=0)


@pytest.fixture
def shop(tmp_path):
    Project(tmp_path).evalgate("demo", "--keep", "shop", expect=0)
    return Project(tmp_path / "shop")


def test_the_command_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == reference(), "Run `make docs`."


def test_the_readmes_steps_work_in_a_repository_that_has_code(project, model):
    project.write("app.py", "print('An application')")
    model.answer = lambda request: request.system
    key = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "a-key-for-tests"}

    assert "no regression" in run_examples(project, PAGES[0], **key).stdout

    project.edit("prompts/assistant.md", "30 days", "a month")
    assert project.json("check", env=key, expect=1).verdicts["return-window"] == "regressed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("baselines", "Answers are one sentence from now on"),
        ("history", "broke `return-sale`"),
        ("hook", "Removed"),
        ("cost", "Dry run"),
        ("runs", "passed every trial"),
    ],
)
def test_the_examples_run_in_the_demos_repository(shop, name, shown):
    assert shown in run_examples(shop, ROOT / "docs" / f"{name}.md").stdout


@pytest.mark.slow
def test_each_step_of_the_tutorial_prints_what_the_page_shows(tmp_path):
    def without_greeting(text):
        return re.sub(r"Hello\.|Hi there\.|Good question\.", "", text)

    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    steps = re.findall(r"```sh\n(.*?)```\s*(?:```text\n(.*?)```)?", page, re.DOTALL)
    assert len(steps) == 6
    for number, (script, shown) in enumerate(steps):
        ran = Project(tmp_path / "helpdesk" if number else tmp_path).evalgate(
            "-ec", script, program="bash", env=ON_PATH, expect=int("REGRESSED" in shown)
        )
        printed = without_greeting(ran.stdout).splitlines()
        assert not set(without_greeting(shown).splitlines()) - set(printed), ran.stdout


@pytest.mark.slow
def test_the_worked_example_gates_an_existing_suite(project, model):
    page = ROOT / "docs" / "runners.md"
    model.answer = lambda request: request.system
    project.write("tests/evals/test_support.py", blocks(page, "python")[0])
    project.write("prompt.md", "Returns take 30 days. Shipping is free over $50.")
    project.write("app.py", ASKS_A_MODEL)
    env = ON_PATH | {"OPENAI_BASE_URL": model.url}

    ran = project.evalgate("-ec", *blocks(page, "sh"), program="bash", env=env, expect=1)

    assert set(blocks(page, "text")[0].splitlines()) <= set(ran.stdout.splitlines()), ran.stdout
    assert blocks(page, "toml")[0] in project.read("evalgate.toml")


@pytest.mark.slow
def test_logged_outputs_are_graded_and_become_cases(shop):
    row = {"id": "req-17", "input": "Can I send it back?", "output": "No.", "expected": "30 days"}
    shop.write("traffic.jsonl", json.dumps(row))

    run_examples(shop, ROOT / "docs" / "logs.md")

    added = [json.loads(line)["input"] for line in shop.read("support.jsonl").splitlines()[-2:]]
    assert added == ["Can I send it back?", "Do you ship to Oslo?"]


def test_the_schema_example_saves_the_schema(project):
    run_examples(project, ROOT / "docs" / "configuration.md")
    assert json.loads(project.read("evalgate.schema.json")) == json_schema()


@pytest.mark.slow
def test_the_pytest_example_fails_on_the_demos_branch_and_passes_on_main(shop):
    [example] = blocks(ROOT / "docs" / "python.md", "python")
    shop.write("test_gate.py", example)

    def pytest_run(expect):
        return shop.evalgate("-m", "pytest", "-q", program=sys.executable, expect=expect).stdout

    assert "2 stable cases regressed" in pytest_run(1)
    shop.git("checkout", "main")
    assert "1 passed" in pytest_run(0)


@pytest.mark.parametrize("find", [commands_in, configurations_in, links_in])
def test_the_tests_below_have_something_to_check(find):
    assert find(ROOT / "README.md")
    assert sum(len(find(page)) for page in PAGES) >= 20


@each_page_with(commands_in)
def test_every_command_shown_is_one_that_evalgate_takes(page):
    for line in commands_in(page):
        name, *words = shlex.split(re.split(r" (?:&&|\|\|?|>) ", line)[0], comments=True)
        command = evalgate.get_command(click.Context(evalgate), name)
        assert command, line
        command.make_parser(click.Context(command)).parse_args(words)


@pytest.fixture(scope="module")
def schema():
    schema = json_schema()
    validator = jsonschema.validators.validator_for(schema)
    validator.check_schema(schema)
    return validator(schema)


@each_page_with(configurations_in)
def test_every_configuration_shown_is_valid_and_fits_the_schema(page, schema):
    rest = {"dataset": "cases.jsonl", "target": {"type": "openai", "model": "m"}}
    for block in configurations_in(page):
        table = tomllib.loads(block)
        if not table.keys() <= Config.model_fields.keys():
            table = {"suites": {"shown": table}}
        suites = table.get("suites", {"any": {}})
        table["suites"] = {
            name: suite if "runner" in suite else rest | suite for name, suite in suites.items()
        }
        assert Config.model_validate(table).suites.keys() == suites.keys()
        schema.validate(table)


@each_page_with(links_in)
def test_every_link_leads_somewhere(page):
    for link in links_in(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings
            ]
