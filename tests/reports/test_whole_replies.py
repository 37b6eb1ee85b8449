"""Through the real command: what differs between two replies reaches every format."""

import json
import re

import pytest

from tests.reports.gfm import Outline, outline
from tests.support.model_server import Raw
from tests.support.project import Project

APP = """
import json, pathlib

def answer(input):
    replies = json.loads(pathlib.Path(__file__).with_name("replies.json").read_text())
    return replies[input if isinstance(input, str) else "chat"]
"""
CONFIG = """
[sync]
outputs = {outputs}

[suites.shop]
dataset = "cases.jsonl"
target = {{ type = "python", function = "app:answer" }}
"""
TERMS = " ".join(f"Clause {n} applies." for n in range(400))
SECRET = "sk-not-a-real-key-123"
CHAT = [
    {"role": "system", "content": TERMS},
    {"role": "user", "content": "Where is parcel 7?"},
    {"role": "assistant", "tool_calls": [{"function": {"name": "track", "arguments": "{}"}}]},
    {"role": "tool", "content": TERMS},
]
REFUND = {"type": "tool_call", "name": "refund", "arguments": {"amount": 20}}
CASES = [
    {"id": "long", "input": "long", "expected": "granted"},
    {"id": "tool", "input": "tool", "checks": [REFUND]},
    {"id": "rag", "input": "rag", "expected": "thirty"},
    {"id": "chat", "input": CHAT, "expected": "Leeds"},
    {"id": "steady", "input": "steady", "expected": "fine"},
]


def replies(verdict, amount, days, passage, town):
    refund = {"name": "refund", "arguments": {"amount": amount}}
    return {
        "long": f"{TERMS} So it is {verdict}",
        "tool": {"output": TERMS, "tool_calls": [refund]},
        "rag": {"output": f"{days} days", "context": ["Opening hours", f"{passage} {SECRET}"]},
        "chat": f"In {town}",
        "steady": "fine",
    }


GOOD = replies("granted", 20, "thirty", "Returns policy", "Leeds")
BAD = replies("refused", 999, "seven", "Shipping table", "York")
CHANGED = ["granted", "refused", "refund.amount", "999", "Returns policy", "Shipping table"]


@pytest.fixture(autouse=True)
def _secret(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)


def shop(project, first, outputs="false"):
    project.write("app.py", APP)
    project.write(".gitignore", "__pycache__\nout.*\n")
    project.write("evalgate.toml", CONFIG.format(outputs=outputs))
    project.write_cases(CASES)
    return answer_with(project, first)


def answer_with(project, replies):
    project.write("replies.json", json.dumps(replies))
    return project.commit()


def test_the_difference_is_in_view_in_every_format(project):
    shop(project, GOOD)
    project.evalgate("baseline", expect=0)
    base = project.commit()
    answer_with(project, BAD)
    files = [f"out.{ending}" for ending in ("md", "json", "xml", "html")]

    ran = project.evalgate(
        "check", "--verbose", "--base", base, *(f"--output={f}" for f in files), expect=1
    )

    for report in (ran.stdout, *map(project.read, files)):
        assert [word for word in CHANGED if word not in report] == []
        assert SECRET not in report
    assert len(ran.stdout) < len(TERMS)
    assert "│ user: Where is parcel 7?\n" in ran.stdout and "assistant: track({})" in ran.stdout
    assert "<ins>`refused`</ins>" in project.read("out.md")
    assert '"preview">Where is parcel 7?<' in project.read("out.html")
    long = json.loads(project.read("out.json"))["suites"][0]["cases"][0]
    assert long["baseline_output"] == long["failure"]["output"] == TERMS[:3999] + "…"


def test_diff_shows_the_first_commits_reply_and_why_it_failed(project):
    first = shop(project, GOOD | {"chat": "In Hull", "rag": "no idea"})
    project.evalgate("run", expect=0)
    answer_with(project, GOOD)
    project.evalgate("baseline", expect=0)
    base = project.commit()
    answer_with(project, GOOD | {"chat": "In York"})
    project.evalgate("check", "--base", base, expect=1)

    ran = project.evalgate("diff", first, "HEAD", "--output", "out.html", expect=0)

    assert re.search(r"Before: Failed .*thirty.*\n(.*\n)*  Before │ no idea\n", ran.stdout)
    assert "BeforeIn Hull" in Outline(project.read("out.html")).text.replace("\n", "")
    assert "In Leeds" not in project.read("out.html")


@pytest.mark.parametrize("outputs", ["true", "false"])
def test_replies_reach_a_clone_only_where_outputs_are_shared(project, outputs):
    first = shop(project, GOOD, outputs)
    remote, clone = (project.root.with_name(name) for name in ("remote.git", "clone"))
    project.git("clone", "--quiet", "--bare", ".", remote)
    project.git("remote", "add", "origin", remote)
    project.evalgate("run", "--trials", 1, expect=0)
    project.evalgate("sync", expect=0)
    project.git("clone", "--quiet", remote, clone)
    other = Project(clone)
    other.evalgate("sync", expect=0)
    answer_with(other, BAD)
    other.evalgate("run", "--trials", 1, expect=0)

    report = other.evalgate("diff", first, "HEAD", "--format", "markdown", expect=1).stdout

    shown, shared = outline(report).text, project.git("-C", remote, "log", "-p", "--glob=evalgate")
    assert "refused" in shown and SECRET not in shared
    if outputs == "true":
        assert [word for word in CHANGED if word not in shown] == []
    else:
        assert "No earlier output" in shown and "outputs = true" in shown
        assert "Returns policy" not in shared and "parcel" not in shared and "long" in shared


def test_figures_add_up_when_the_budget_stops_a_run(scripted):
    scripted.set_up("abcdefghij")
    ran = scripted.evalgate("run", "--max-calls", 32, "--concurrency", 1, expect=3)
    assert "6 passed · 4 unmeasured · pass rate 100% (6 of 10 cases measured)" in ran.stdout
    assert set(re.findall(r"(\d+) of 10", ran.stdout)) == {"6"}


def test_history_names_its_filter_and_a_break_after_unmeasured_commits(scripted):
    scripted.set_up("ab", settings="trials = 1")
    for _ in range(3):
        scripted.commit()
        scripted.evalgate("run", expect=0)
    scripted.commit()
    scripted.change(a="F")
    scripted.evalgate("run", expect=0)

    report = scripted.evalgate("history", "--tag", "a", expect=0).stdout

    assert report.startswith("History of `main`, cases tagged `a`:")
    assert "passing → failing" in report and "1 unmeasured commit before it" in report
    assert "Flakiest" not in report


def test_a_reason_quotes_long_values_from_where_they_part(project):
    shop(project, {})
    send = {"type": "tool_call", "name": "send", "arguments": {"body": f"{TERMS} Yes"}}
    equals = {"type": "equals", "value": f"{TERMS} Yes"}
    project.write_cases(
        {"id": id, "input": id, "checks": [check]} for id, check in (("a", send), ("b", equals))
    )
    call = {"name": "send", "arguments": {"body": f"{TERMS} No"}}
    answer_with(project, {"a": {"output": "", "tool_calls": [call]}, "b": f"{TERMS} No"})

    report = project.evalgate("run", "--trials", 1, expect=0).stdout

    wanted, got = (f'"…Clause 399 applies. {word}"' for word in ("Yes", "No"))
    assert f"body is {got}, expected {wanted}" in report
    assert f"expected {wanted}, got {got}" in report


def test_variants_whose_replies_part_late_show_where(scripted):
    variant = '[suites.main.variants.other]\nmodel = "other"'
    scripted.set_up("a", target=variant)
    scripted.model.answer = lambda request: f"{TERMS} right, says {request.body['model']}"

    page = scripted.evalgate("compare", "--trials", 1, "--format", "html", expect=0).stdout

    assert "<mark>scripted</mark>" in page and "<mark>other</mark>" in page


def test_a_rate_says_what_it_covers_for_a_tag_and_a_variant(scripted):
    scripted.set_up(["a1", "a2"], target='[suites.main.variants.other]\nmodel = "other"')
    scripted.model.answer = lambda request: "right" if request.user == "a1" else Raw(400)
    ran = scripted.evalgate("run", "--trials", 1, "--verbose", expect=3)
    assert re.search(r"a +2 \(1 unmeasured\) +0 +100%", ran.stdout)
    ran = scripted.evalgate("compare", "--trials", 1, expect=3)
    assert re.search(r"other +100% \(1 of 2 cases measured\)", ran.stdout)
