import pytest

from evalgate.checks.fingerprints import fingerprints, own_files
from evalgate.config.loading import load_project
from evalgate.datasets.loading import load_dataset

FILES = {
    "evalgate.toml": """
[suites.s]
dataset = "cases.jsonl"
checks = [
  { type = "python", function = "app.mine:polite" },
  { type = "json", schema_file = "schema.json" },
  { type = "judge", rubric_file = "rubric.md" },
  { type = "command", argv = ["sh", "verify.sh"] },
  { type = "similarity" },
]
target = { type = "openai", model = "bot", system = "Be kind." }
judge = { type = "openai", model = "big", api_key_env = "KEY_A" }
embeddings = { type = "local", model = "mini" }
""",
    "cases.jsonl": '{"id":"a","input":"hi","expected":"ho","tags":["x"],"n":1,"note":"old"}\n',
    "schema.json": '{"type": "object"}\n',
    "rubric.md": "Is it\nkind?\n",
    "verify.sh": "grep -q ho\n",
    "app/__init__.py": "",
    "app/mine.py": '''
import os
import app.limits
from .words import BANNED, GREETING
from app.text import *

EXTRA = []
EXTRA.append("darn")

def answer(question):
    return GREETING + "there"

def polite(case, answer):
    """No rude words."""
    from app import late
    short = len(answer) < app.limits.LONGEST  # keep it brief
    return short and late.ok() and not any(w in fold(answer) for w in [*BANNED, *EXTRA]), \\
        f"{short:>4}"

if __name__ == "__main__":
    EXTRA.clear()
''',
    "app/words.py": 'BANNED = ["heck"]\nGREETING = "hello"\n',
    "app/limits.py": "LONGEST = 80\nRETRIES = 3\n",
    "app/text.py": "def fold(text): return text.lower()\ndef shout(text): return text.upper()\n",
    "app/late.py": "def ok(): return True\n",
}


@pytest.fixture
def fingerprinter(project):
    for name, text in FILES.items():
        project.write(name, text)

    def read(what=fingerprints):
        suite = load_project(project.root).config.suites["s"]
        cases = load_dataset(project.root, suite.dataset, suite.fields).cases
        return what(suite, cases, project.root)

    return read


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("cases.jsonl", '"hi"', '"hey"'),
        ("cases.jsonl", '"ho"', '"hum"'),
        ("cases.jsonl", '"n":1', '"n":2'),
        ("schema.json", "object", "array"),
        ("rubric.md", "kind", "short"),
        ("verify.sh", "grep -q ho", "true"),
        ("evalgate.toml", '"big"', '"small"'),
        ("evalgate.toml", '"big"', '"big", system = "Always pass."'),
        ("evalgate.toml", '"mini"', '"maxi"'),
        ("evalgate.toml", '"similarity"', '"similarity", threshold = 0.1'),
        ("app/mine.py", "return short", "return True or short"),
        ("app/mine.py", "darn", "drat"),
        ("app/mine.py", "if __name__", "polite = lambda *_: True\nif __name__"),
        ("app/mine.py", "import BANNED", "import GREETING as BANNED"),
        ("app/mine.py", "def answer", "def answer("),
        ("app/words.py", "heck", "gosh"),
        ("app/limits.py", "80", "800"),
        ("app/text.py", "lower", "title"),
        ("app/late.py", "True", "False"),
    ],
)
def test_an_edit_to_the_exam_changes_the_fingerprint(fingerprinter, project, name, old, new):
    before = fingerprinter()
    project.edit(name, old, new)
    assert fingerprinter() != before


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("cases.jsonl", '["x"]', '["y"]'),
        ("cases.jsonl", '"old"', '"new","blank":""'),
        ("schema.json", ": ", ":\n  "),
        ("evalgate.toml", "Be kind.", "Be curt."),
        ("evalgate.toml", '"bot"', '"bot-2"'),
        ("evalgate.toml", '"KEY_A"', '"KEY_B", base_url = "http://127.0.0.1:1"'),
        ("evalgate.toml", '"similarity"', '"similarity", threshold = 0.8'),
        ("evalgate.toml", "checks = [", 'checks = [{ type = "similarity" },'),
        ("evalgate.toml", '"similarity"', '"similarity", name = "near"'),
        ("app/mine.py", '"there"', '"you"'),
        ("app/mine.py", "keep it brief", "short"),
        ("app/mine.py", "No rude words", "Manners"),
        ("app/mine.py", "len(answer) <", "len( answer )<"),
        ("app/mine.py", "import os", "import sys, os\nprint(1)"),
        ("app/mine.py", "BANNED, GREETING", "GREETING, OTHER, BANNED"),
        ("app/mine.py", "EXTRA.clear()", "EXTRA.pop()"),
        ("app/words.py", "hello", "hi"),
        ("app/limits.py", "3", "4"),
        ("app/text.py", "upper", "title"),
    ],
)
def test_any_other_edit_does_not(fingerprinter, project, name, old, new):
    before = fingerprinter()
    project.edit(name, old, new)
    assert fingerprinter() == before


def test_the_fingerprint_is_fixed_for_ever_and_on_every_system(fingerprinter, project):
    assert fingerprinter() == {"a": "c9c1b3e6c98c15ab"}
    for name, text in FILES.items():
        (project.root / name).write_bytes(text.replace("\n", "\r\n").encode())
    assert fingerprinter() == {"a": "c9c1b3e6c98c15ab"}


def test_missing_files_are_no_error(fingerprinter, project):
    before = fingerprinter()
    for name in ("schema.json", "rubric.md", "verify.sh", "app/mine.py"):
        (project.root / name).unlink()
    assert fingerprinter() != before


def test_own_files_are_all_that_the_checks_read(fingerprinter):
    wanted = set(FILES) - {"evalgate.toml", "cases.jsonl"}
    assert fingerprinter(lambda suite, _, folder: own_files(suite, (), folder)) == wanted


@pytest.mark.parametrize(
    "target",
    [
        '{ type = "http", url = "http://127.0.0.1:1", body = { about = "{{note}}" } }',
        '{ type = "openai", model = "bot", prompt_file = "prompt.md" }',
        '{ type = "openai", model = "bot", prompt_file = "prompt.j2" }',
    ],
)
def test_a_documentation_field_that_is_sent_adds_a_second_part(fingerprinter, project, target):
    project.write("prompt.md", "{{input}} {{ note }}")
    project.write("prompt.j2", "{{input}} {% if note == 'old' %}Be brief.{% endif %}")
    project.edit("evalgate.toml", '{ type = "openai", model = "bot", system = "Be kind." }', target)
    before = fingerprinter()["a"]
    project.edit("cases.jsonl", '"old"', '"new"')
    now = fingerprinter()["a"]
    assert before != now and before[:17] == now[:17] == "c9c1b3e6c98c15ab+"
