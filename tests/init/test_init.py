"""`evalgate init` in projects as people have them."""

import tomllib
from pathlib import Path

import pytest
import yaml

from tests.integrations.test_workflow_files import lint
from tests.support.project import Project

CASES = "question,answer\nWhat is two and two?,four\n"
ASKS = "def ask(): return post('/chat/completions')\n"
WORKFLOW = ".github/workflows/evalgate.yml"
PACKAGE = '[build-system]\n[project]\nname = "a"\n[project.optional-dependencies]\ndev = []\n'


def steps(project, name=WORKFLOW):
    return yaml.safe_load(project.read(name))["jobs"][Path(name).stem]["steps"]


def scripts(project, name=WORKFLOW):
    return [line for step in steps(project, name) for line in step.get("run", "").splitlines()]


@pytest.mark.parametrize(
    "flags",
    [
        ["--function", "bot:answer"],
        ["--target", "command", "--command", "echo 'it is four'"],
        ["--command", "cat >/dev/null && echo four"],
        ["--model", "small", "--url", "{model}"],
    ],
)
def test_an_own_dataset_and_target_run_with_no_edit(project, model, flags):
    model.answer = lambda _: "four"
    project.write("my data/sums (new).csv", CASES)
    project.write("bot.py", "def answer(question):\n    return 'four'\n")
    flags = [flag.format(model=model.url) for flag in flags]

    said = project.evalgate("init", "--dataset", "my data/sums (new).csv", *flags, expect=0)

    assert "1 case" in said.stdout
    assert not (project.root / "datasets").exists()
    assert "1 of 1 case stable" in project.evalgate("baseline", expect=0).stdout


@pytest.mark.parametrize("kind", ["openai", "anthropic", "http", "python", "command"])
def test_each_kind_gets_a_configuration_that_loads(project, kind):
    project.evalgate("init", "--target", kind, expect=0)

    suite = tomllib.loads(project.read("evalgate.toml"))["suites"]["assistant"]
    assert suite["target"]["type"] == kind
    assert "return-window" in project.evalgate("cases", expect=0).stdout


def test_the_workflow_installs_the_extras_that_the_suites_need(project):
    project.write(
        "evalgate.toml",
        '[suites.a]\ndataset = "Cases.XLSX"\ntarget = { type = "command", argv = ["cat"] }\n'
        'embeddings = { type = "local", model = "models/small" }\n',
    )

    project.evalgate("init", expect=0)

    assert steps(project)[-1]["with"]["extras"] == "embeddings, xlsx"


def test_evals_that_exist_are_gated_as_they_are(project):
    project.write("tests/evals/test_bot.py", "def test_greets(): ask\n" + ASKS)
    project.write("tests/test_unit.py", "def test_unit(): pass\n")
    project.write("promptfooconfig.yaml", "providers: [anthropic:messages:small]\n")
    project.write(".env", "ACME_API_KEY=never-written-out\nREGION=north\nGITHUB_TOKEN=x\n")

    said = project.evalgate("init", expect=0).stdout

    assert "pytest tests in `tests/evals`" in said and not (project.root / "prompts").exists()
    assert [*project.json("run", "--suite", "evals", "--trials", 1, expect=0).cases] == [
        "tests/evals/test_bot.py::test_greets"
    ]
    suites = tomllib.loads(project.read("evalgate.toml"))["suites"]
    assert suites["promptfoo"]["env_file"] == ".env"
    assert scripts(project)[0] == "python -m pip install pytest"
    assert scripts(project)[1].startswith("npm install --global promptfoo@0.")
    assert [*steps(project)[-1]["env"]] == ["ACME_API_KEY", "ANTHROPIC_API_KEY"]
    assert "never-written-out" not in project.read(WORKFLOW)


@pytest.mark.parametrize(
    ("files", "install"),
    [
        ({"uv.lock": "", "requirements.txt": ""}, "uv sync --frozen"),
        ({"poetry.lock": ""}, "poetry install"),
        ({"pyproject.toml": '[project]\nname = "a"'}, "uv sync"),
        ({"pyproject.toml": PACKAGE}, "python -m pip install -e '.[dev]'"),
        (
            {"requirements.txt": "", "requirements-dev.txt": "", "requirements-docs.txt": ""},
            "python -m pip install -r requirements-dev.txt -r requirements.txt",
        ),
        ({"package.json": "{}"}, "npm install"),
        ({"package.json": "{}", "package-lock.json": ""}, "npm ci"),
        ({"package.json": "{}", "pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile"),
    ],
)
def test_the_workflow_installs_the_projects_dependencies(project, files, install):
    for name, text in files.items():
        project.write(name, text)
    project.evalgate("init", expect=0)
    assert install in scripts(project)
    assert "OWNER/evalgate" in steps(project)[-1]["uses"]


@pytest.mark.parametrize(
    ("pyproject", "added"),
    [("[tool.pytest.ini_options]", True), ('[dependency-groups]\ndev = ["pytest>=8"]', False)],
)
def test_pytest_is_installed_unless_the_project_asks_for_it(project, pyproject, added):
    files = {"uv.lock": "", "pyproject.toml": pyproject, "test_evals.py": "def test_a(): pass"}
    for name, text in files.items():
        project.write(name, text)
    project.evalgate("init", expect=0)
    assert ("uv pip install pytest" in scripts(project)) == added


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.11"'),
        ("pyproject.toml", '[project]\nrequires-python = "<3.14,>=3.11"'),
        ("Pipfile", '[requires]\npython_version = "3.11"'),
    ],
)
def test_the_workflow_has_the_projects_python(project, name, text):
    project.write(name, text)
    project.evalgate("init", expect=0)
    assert steps(project)[1]["with"] == {"python-version": "3.11"}


@pytest.mark.parametrize(
    ("flags", "secrets"),
    [
        ([], ["OPENAI_API_KEY"]),
        (["--target", "anthropic"], ["ANTHROPIC_API_KEY"]),
        (["--model", "small", "--url", "http://127.0.0.1:1/v1"], []),
        (["--function", "bot:answer"], ["ANTHROPIC_API_KEY", "SEARCH_TOKEN"]),
    ],
)
def test_the_workflow_passes_only_the_keys_that_are_used(project, flags, secrets):
    if flags:
        project.write("bot.py", "import anthropic, os\nkey = os.environ['SEARCH_TOKEN']\n")
        project.write("other.py", "import openai\n")
        project.write(".env.example", "OPENAI_API_KEY=\nANTHROPIC_API_KEY=\n")
    project.evalgate("init", *flags, expect=0)
    assert [*steps(project)[-1].get("env", ())] == secrets
    lint("actionlint", cwd=project.root)


def test_promptfoo_is_pinned_to_the_version_that_the_project_runs(project):
    project.write("promptfooconfig.yaml", "")
    project.write("Makefile", "evals:\n\tnpx promptfoo@0.118.3 eval\n")
    project.evalgate("init", expect=0)
    assert "npm install --global promptfoo@0.118.3" in scripts(project)


def test_an_application_with_no_evals_gets_the_line_to_run_and_no_files(project):
    project.write("shop/bot.py", "import litellm\ndef answer(q): return litellm.completion(q)\n")
    project.write("tests/test_cart.py", "def test_total(): pass\n")
    project.write("data/questions.csv", CASES)
    project.commit()

    said = project.evalgate("init", expect=0).stdout

    assert "evalgate init --dataset data/questions.csv --function shop.bot:answer" in said
    assert "Passed over `tests/test_cart.py`" in said
    assert not project.git("status", "--short")


def test_files_that_cannot_be_parsed_do_not_hide_the_evals(project):
    project.write("evals/test_bot.py", "def test_greets(): ask\n" + ASKS)
    for name in ("a.py", "b.test.ts", "package.json", "pyproject.toml", "evals/run evals.py"):
        (project.root / name).write_bytes(b"\xff\xfe\0 `def test(\n" + b"(" * 5000)
    (project.root / "gone.py").symlink_to("nowhere")
    assert "Found pytest tests in `evals`" in project.evalgate("init", expect=0).stdout


def test_a_workspace_is_installed_from_its_top_and_the_workflow_lints(project):
    for name in ("yarn.lock", "apps/my bot/package.json", "apps/my bot/poetry.lock", ".nvmrc"):
        project.write(name, "")
    project.write(".gitattributes", "*.bin filter=lfs\n")

    project.evalgate("init", "--action", "example/evalgate@v1", cwd="apps/my bot", expect=0)

    written = steps(project, ".github/workflows/evalgate-apps-my-bot.yml")
    checkout, node, _, poetry, yarn, _ = written
    assert checkout["with"]["lfs"] and node["with"] == {"node-version-file": ".nvmrc"}
    assert poetry["working-directory"] == "apps/my bot" and "working-directory" not in yarn
    lint("actionlint", cwd=project.root)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--dataset", "missing.csv"], "missing.csv"),
        (["--dataset", "broken.jsonl"], "broken.jsonl:1"),
        (["--dataset", "../outside.csv"], "outside the repository"),
        (["--function", "bot.answer"], "`module:function`"),
        (["--target", "python", "--url", "http://127.0.0.1:1"], "takes no --url"),
        (["--command", "echo 'open"], "closing quotation"),
        (["--action", "a\nb"], "OWNER/REPO@REF"),
    ],
)
def test_bad_input_writes_nothing(project, flags, said):
    project.write("broken.jsonl", "{not json\n")
    Project(project.root.parent).write("outside.csv", CASES)
    assert said in project.evalgate("init", *flags, expect=2).stderr
    assert project.git("status", "--short") == "?? broken.jsonl"


def test_a_dataset_that_needs_fields_gets_a_configuration_to_put_them_in(project):
    project.write("odd.csv", "alpha,beta\n1,2\n")
    assert "fields" in project.evalgate("init", "--dataset", "odd.csv", expect=0).stderr
    assert 'dataset = "odd.csv"' in project.read("evalgate.toml")


def test_a_second_suite_is_shown_and_not_written_over_the_first(project):
    project.evalgate("init", expect=0)
    first = project.read("evalgate.toml")
    project.write("sums.csv", CASES)
    assert "[suites.sums]" in project.evalgate("init", "--dataset", "sums.csv", expect=2).stderr
    assert project.read("evalgate.toml") == first
