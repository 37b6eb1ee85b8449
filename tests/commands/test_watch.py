"""`watch` skips a suite only when nothing that the suite depends on has changed."""

import json

import pytest

from evalgate.progress import Progress
from evalgate.repo.base_commit import Base, Push
from evalgate.repo.finding import configs_in
from evalgate.repo.inputs import Dependence, shapes_dependencies
from evalgate.repo.loaded_suite import load_suite
from evalgate.repo.tree import Tree
from evalgate.repo.watch import touches_nothing
from tests.support.project import Project

PYTHON = 'type = "python"\nfunction = "app.bot:answer"'
MODEL = 'type = "openai"\nmodel = "m"\nsystem_file = "{}"'
FILES = {
    "app/__init__.py": "from . import logs\n",
    "app/logs.py": "",
    "app/bot.py": (
        "import json, app.text as text  # tidy\nfrom core.words import (\n    greeting,\n)\n"
        'PERSONA = Path("data/persona.txt")\n'
        "def answer(question):\n    from .deep.late import run\n    return PERSONA.read_text()\n"
    ),
    "app/text.py": 'importlib.import_module("plugins.one")\n',
    "app/deep/late.py": "from .. import shared\n",
    "app/shared.py": "",
    "app/unused.py": "",
    "plugins/one.py": "",
    "data/persona.txt": "",
    "libs/core/src/core/__init__.py": "",
    "libs/core/src/core/words.py": "",
    "tool/__main__.py": "import app.bot\n",
    "run.sh": '#!/bin/sh\nexec python "$(dirname "$0")/scripts/go.py"\n',
    "scripts/go.py": "import beside\n",
    "scripts/beside.py": "",
    "web/main.mjs": "import a from './lib/a.js'\nconst kit = require('@shop/kit')\n",
    "web/lib/a.ts": "export * from '../more'\n",
    "web/more/index.js": "",
    "web/other.js": "",
    "kit/package.json": '{"name": "@shop/kit"}',
    "kit/index.js": "",
    "notes/a.md": "",
}
UNRELATED = ["README.md", "app/unused.py", "web/other.js", "elsewhere/uv.lock"]


def command(*argv):
    return f'type = "command"\nargv = {json.dumps(argv)}'


def configure(project, target, watch="notes", case=None):
    project.write_cases([{"input": "q", "expected": "a"} | (case or {})])
    project.write(
        "evalgate.toml",
        f'[suites.main]\ndataset = "cases.jsonl"\nwatch = ["{watch}"]\n'
        f"[suites.main.target]\n{target}\n",
    )
    return project.commit()


def touched(project, paths):
    inputs = load_suite(Tree.open(project.root), "main", Progress()).inputs
    return [path for path in paths if inputs.dependence(path)]


@pytest.fixture
def code(project):
    for name, text in FILES.items():
        project.write(name, text)
    return project


@pytest.mark.parametrize(
    ("target", "used"),
    [
        (PYTHON, [name for name in FILES if name.startswith(("app/", "plugins", "data", "libs"))]),
        (PYTHON, ["uv.lock", "requirements/prod.txt", "libs/core/pyproject.toml", "json.py"]),
        (command("python", "-m", "tool"), ["tool/__main__.py", "app/shared.py", "poetry.lock"]),
        (command("sh", "-c", "python -m app.bot"), ["app/bot.py", "plugins/one.py"]),
        (command("./run.sh"), ["run.sh", "scripts/go.py", "scripts/beside.py"]),
        (
            command("node", "web/main.mjs"),
            ["web/lib/a.ts", "web/more/index.js", "kit/index.js", "web/package-lock.json"],
        ),
    ],
)
def test_it_follows_what_the_target_imports_and_no_further(code, target, used):
    used = [path for path in used if path not in UNRELATED]
    configure(code, target)

    assert touched(code, [*used, *UNRELATED]) == used


@pytest.mark.parametrize("target", [command("npm", "run", "bot"), command("bot-server"), PYTHON])
def test_where_the_code_cannot_be_followed_any_source_or_manifest_counts(code, target):
    code.write("app/text.py", "importlib.import_module(name)\n")
    configure(code, target)

    assert touched(code, UNRELATED) == UNRELATED[1:]


def test_the_files_that_another_tools_settings_name_count(code):
    code.write("evals/tool.yaml", "prompts: [file://one.txt]\ntests: file://cases/*.csv\n")
    used = ["evals/one.txt", "evals/cases/a.csv"]
    for name in used:
        code.write(name, "")
    configure(code, command("some-tool", "evals/tool.yaml"))

    assert touched(code, [*used, "evals/two.txt"]) == used


def test_a_deleted_module_counts(code):
    gone = ["app/shared.py", "libs/core/src/core/__init__.py", "libs/core/src/core/words.py"]
    for name in gone:
        (code.root / name).unlink()
    configure(code, PYTHON)

    assert touched(code, gone) == gone


def test_it_follows_links_to_files_and_to_folders(project):
    for name in ("versions/2/system.md", "versions/1/system.md", "common/faq.md", "kb/a.md"):
        project.write(name, "text")
    (project.root / "current").symlink_to("versions/2")
    (project.root / "system.md").symlink_to("current/system.md")
    (project.root / "kb/common").symlink_to("../common")
    configure(project, MODEL.format("system.md"), watch="kb/**/*.md")
    used = ["versions/2/system.md", "current", "common/faq.md", "kb/common"]

    assert touched(project, [*used, "versions/1/system.md", "common/logo.png"]) == used


@pytest.mark.parametrize(
    ("prompt", "watch"), [("vendor/system.md", "notes"), ("own.md", "vendor/*.md")]
)
def test_a_submodule_that_moves_runs_the_suite(project, tmp_path, prompt, watch):
    vendor = Project.create(tmp_path / "vendor")
    vendor.write("system.md", "one")
    vendor.commit()
    project.write("own.md", "own")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", vendor.root, "vendor")
    project.git("config", "-f", ".gitmodules", "submodule.vendor.ignore", "all")
    base = configure(project, MODEL.format(prompt), watch)
    project.write("vendor/system.md", "two")
    moved = Project(project.root / "vendor").commit()
    project.git("update-index", "--cacheinfo", f"160000,{moved},vendor")
    project.commit()

    assert touched(project, Tree.open(project.root).changed_since(base)) == ["vendor"]


def test_the_hook_skips_only_what_check_would(code):
    code.write("grading.py", "from rules import LIMIT\ndef grade(case, output): return LIMIT\n")
    code.write("rules.py", "LIMIT = 1\n")
    configure(code, PYTHON, case={"checks": [{"type": "python", "function": "grading:grade"}]})

    def skips(path, then=lambda: None):
        base = code.git("rev-parse", "HEAD")
        code.write(path, "LIMIT = 2\n")
        commit = code.commit()
        then()
        repository = Tree.open(code.root).repository
        push = Push("main", commit, Base(base, ""))
        return touches_nothing(repository, push, *configs_in(repository, commit, ["."]))

    assert skips("README.md")
    assert not skips("rules.py")
    assert not skips("plugins/one.py")
    # The working tree no longer imports the module, but the pushed commit does.
    assert not skips("app/shared.py", then=lambda: code.write("app/deep/late.py", ""))


def test_a_change_to_an_imported_module_is_caught(project):
    project.write("bot/__main__.py", "from bot.words import WORD\nprint(WORD)\n")
    project.write("bot/words.py", 'WORD = "a"\n')
    project.write("notes/a.md", "")
    configure(project, command("python3", "-m", "bot"))
    project.evalgate("baseline", expect=0)
    project.commit()
    project.git("checkout", "--quiet", "-b", "change")
    project.write("README.md", "words")
    assert project.json("check", expect=0).json["result"] == "skipped"

    project.write("bot/words.py", 'WORD = "b"\n')
    project.evalgate("check", "--policy", "strict", expect=1)


WORKFLOWS = ".github/workflows"


@pytest.mark.parametrize(
    ("files", "changed"),
    [
        ({"bot.py": "import settings", "settings.py": 'SYSTEM = "texts/a.md"'}, "texts/a.md"),
        ({"bot.py": "\ufeffimport settings"}, "settings.py"),
        ({"bot.py": 'load("triage")'}, "texts/triage.md"),
        ({"bot.py": 'path = f"texts/{name}.md"'}, "texts/a.md"),
        ({"bot.py": 'HERE / "texts" / name'}, "texts/deep/a.md"),
        ({"bot.py": 'NAME = "tone (formal).md"'}, "texts/tone (formal).md"),
        ({"bot.py": '"app.toml"', "app.toml": 'system = "texts/a.md"'}, "texts/a.md"),
        ({"bot.py": '"app.yaml"', "app.yaml": "folder: texts\n"}, "texts/a.md"),
        ({"bot.py": '"main.j2"', "main.j2": "{% include 'rules.md' %}"}, "texts/rules.md"),
        ({".env": "SYSTEM=texts/a.md"}, "texts/a.md"),
        ({"bot.py": "import_module(name)", "Bot.java": '"/a.txt"'}, "resources/a.txt"),
        ({}, "build.gradle"),
        ({}, "gradle/libs.versions.toml"),
        ({}, "notes/Cargo.toml"),
        ({}, "Dockerfile"),
        ({}, "pnpm-workspace.yaml"),
        ({}, ".gitlab-ci.yml"),
        ({f"{WORKFLOWS}/a.yml": "uses: OWNER/evalgate@main"}, f"{WORKFLOWS}/a.yml"),
        (
            {f"{WORKFLOWS}/a.yml": "run: make evals", "Makefile": "evals:\n\tevalgate check"},
            f"{WORKFLOWS}/a.yml",
        ),
        (
            {f"{WORKFLOWS}/a.yml": f"uses: ./{WORKFLOWS}/b.yml", f"{WORKFLOWS}/b.yml": "evalgate"},
            f"{WORKFLOWS}/a.yml",
        ),
        (
            {f"{WORKFLOWS}/a.yml": "uses: ./.github/actions/set-up\nrun: evalgate check"},
            ".github/actions/set-up/action.yml",
        ),
    ],
)
def test_a_file_that_is_mentioned_or_shapes_the_job_counts(project, files, changed):
    unrelated = {"README.md": "", "site/a.html": "", f"{WORKFLOWS}/site.yml": "run: hugo"}
    for name, text in ({"bot.py": "", changed: ""} | unrelated | files).items():
        project.write(name, text)
    configure(project, 'type = "python"\nfunction = "bot:answer"')

    assert touched(project, [changed, *unrelated]) == [changed]


def test_only_a_sign_that_a_file_is_read_makes_it_certain(project):
    expected = {
        Dependence.CERTAINLY: ["bot.py", "cases.jsonl", "read.txt", "notes/a.md"],
        Dependence.POSSIBLY: ["written.txt", "named.txt", "notes/app.log", "uv.lock"],
        Dependence.NO: ["other.txt", "other.py", "other/prompt.md"],
    }
    for name in (name for names in expected.values() for name in names):
        project.write(name, "text")
    project.write("bot.py", 'open("read.txt")\nopen("written.txt", "w")\nNAME = "named.txt"\n')
    configure(project, 'type = "python"\nfunction = "bot:answer"')
    inputs = load_suite(Tree.open(project.root), "main", Progress()).inputs

    for dependence, names in expected.items():
        assert [name for name in names if inputs.dependence(name) is not dependence] == []


def test_what_shapes_the_installed_dependencies():
    shaping = ["a/yarn.lock", "requirements/dev.txt", "app/build.gradle.kts", f"{WORKFLOWS}/a.yml"]
    others = ["file-lock.py", "docs/requirements.md", "block", ".env.example", ".github/logo.png"]
    assert [*filter(shapes_dependencies, shaping + others)] == shaping


def test_a_pattern_that_a_rename_left_behind_skips_nothing(scripted):
    scripted.write("kb/a.md", "")
    scripted.recorded("a", settings='watch = ["kb/**", "prompt.json"]')
    scripted.git("mv", "kb", "knowledge")
    scripted.merge()
    scripted.add_remote()
    scripted.evalgate("hook", "install", expect=0)
    scripted.write("knowledge/a.md", "edited")
    scripted.commit()

    result = scripted.json("check", expect=0).json
    assert result["result"] == "pass"
    assert "`kb/**` in `watch` matches no file" in result["notes"][0]
    assert "passed" in scripted.evalgate("push", "origin", "HEAD", program="git").stderr


def test_a_bad_pattern_is_refused_but_a_dataset_may_be_named_like_one(scripted):
    scripted.set_up("a", settings='watch = ["v[9-0].md"]')
    assert "`v[9-0].md` is not a glob" in scripted.evalgate("check", expect=2).stderr

    scripted.edit("evalgate.toml", "v[9-0].md", "notes")
    scripted.edit("evalgate.toml", "cases.jsonl", "cases[2024-01].jsonl")
    scripted.git("mv", "cases.jsonl", "cases[2024-01].jsonl")
    scripted.evalgate("check", expect=0)


@pytest.mark.parametrize(
    ("code", "counts"),
    [
        ('open("prompt.md")', False),
        ('open("../search/prompt.md")', True),
        ('THEIRS = "search"\nopen(ROOT / THEIRS / "prompt.md")', True),
    ],
)
def test_a_file_of_the_same_name_in_another_package_counts_only_if_the_code_goes_there(
    project, code, counts
):
    files = ["apps/billing/prompt.md", "apps/prompt.md", "apps/search/prompt.md"]
    for file in files:
        project.write(file, "")
    billing = Project(project.root / "apps/billing")
    billing.write("bot.py", code)
    configure(billing, 'type = "python"\nfunction = "bot:answer"')

    assert touched(billing, files) == (files if counts else files[:2])
