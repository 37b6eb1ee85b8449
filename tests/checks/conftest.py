import pytest

CONFIG = """\
[suites.s]
dataset = "cases.jsonl"
trials = 1
retries = 0
{suite}
[suites.s.target]
type = "openai"
base_url = "{url}"
model = "bot"
{target}
[suites.s.judge]
type = "{judge_type}"
base_url = "{url}"
model = "judge"
{judge}
"""


@pytest.fixture
def suite(project, model):
    """Writes and commits one suite, whose target and judge are both the loopback server."""

    def write(cases=None, *, suite="", target="", judge="", judge_type="openai"):
        tables = {"suite": suite, "target": target, "judge": judge, "judge_type": judge_type}
        project.write("evalgate.toml", CONFIG.format(url=model.url, **tables))
        project.write_cases(cases or [{"id": "seed", "input": "seed", "expected": "seed"}])
        project.commit()

    return write


@pytest.fixture
def grade(project):
    """Grades named rows with the real command, and gives each one's status and reason."""

    def run(rows, **how):
        records = [{"id": name, "input": f"ask {name}", **row} for name, row in rows.items()]
        project.write_cases(records, "outputs.jsonl")
        ran = project.json("grade", "outputs.jsonl", **how)
        assert ran.code in (0, 3), ran.stderr
        return {name: _outcome(case) for name, case in ran.cases.items()}

    return run


def _outcome(case):
    if case["candidate"]["errors"]:
        return "error", case["error"]
    return ("fail", case["failure"]["reason"]) if case["failure"] else ("pass", "")
