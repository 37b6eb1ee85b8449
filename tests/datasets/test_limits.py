"""Each limit, through the real command under a cap on memory and processor time."""

import resource
import sys

import pytest

from evalgate.datasets import documents

LONG = documents.MAX_RECORD_CHARACTERS + 1
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))
OVER = {
    "long.jsonl": (lambda: f'{{"input": "{"x" * LONG}"}}', "limit of 10,000,000 characters"),
    "long.yaml": (lambda: f"- input: {'x' * LONG}", "limit of 10,000,000 characters"),
    "long.csv": (lambda: 'input\n"' + "x" * LONG, "limit of 10,000,000 characters"),
    "deep.json": (lambda: "[" * 1_000_000, "64 levels"),
    "deep.jsonl": (lambda: f'{{"input": {"[" * 65}{"]" * 65}}}', "64 levels"),
    "deep.yaml": (lambda: "[" * 1_000_000, "64 levels"),
    "chain.yaml": (lambda: CHAIN, "64 levels"),
    "aliases.yaml": (lambda: ALIASES, "aliases written out"),
    "many.csv": (lambda: "input\n" + "q\n" * (documents.MAX_CASES + 1), "200,000 cases"),
    "wide.csv": (lambda: "input" + ",x" * 5000 + "\nq\n", "1,000 columns"),
    "checks.yaml": (lambda: f"- {{input: q, checks: [{'json, ' * 1001}]}}", "1,000 checks"),
    "id.csv": (lambda: f"id,input\n{'x' * 501},q\n", "at most 500 characters"),
    "fields.jsonl": (
        lambda: "".join(f'{{"input": "q{n}", "f{n}": 1}}\n' for n in range(1001)),
        "1,000 field names",
    ),
    "repeats.yaml": (
        lambda: f"- input: &a {'x' * 1_000_000}\n" + "- input: *a\n" * 101,
        "100,000,000 characters",
    ),
}


def _cap():
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (500_000_000, 500_000_000))


def refused(project, name):
    return project.evalgate("cases", name, expect=2, preexec_fn=_cap).stderr


@pytest.mark.parametrize("name", OVER)
def test_past_a_limit_the_file_is_refused(project, name):
    text, cause = OVER[name]
    project.write(name, text())
    assert cause in refused(project, name)


def test_a_huge_file_is_not_read(project):
    with (project.root / "a.jsonl").open("wb") as file:
        file.truncate(2_000_000_000)
    assert "limit of 100 MB" in refused(project, "a.jsonl")


def test_a_slow_pattern_is_stopped(project):
    project.write_cases([{"input": "q", "answer": "a" * 80 + "!"}])
    project.write(
        "evalgate.toml",
        """
        [suites.s]
        dataset = "cases.jsonl"
        fields.expected = { field = "answer", pattern = "^(a|aa)+$" }
        target = { type = "command", argv = ["cat"] }
        """,
    )
    assert "limit of 1 s" in refused(project, "cases.jsonl")
