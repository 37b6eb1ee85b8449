"""With `{{tag}}` in `watch`, a check runs the cases that the change touches."""

import pytest

from evalgate.repo.globs import matcher
from tests.runners.suites import configure
from tests.support.skills import SKILLS, Skills


@pytest.fixture
def skills(project):
    return Skills(project.root).set_up()


@pytest.mark.parametrize(
    ("pattern", "tag", "path", "matches"),
    [
        ("skills/{{tag}}/**", "pdf", "skills/pdf/a/b.md", True),
        ("skills/{{tag}}", "pdf", "skills/pdf-forms/a.md", False),
        ("skills/{{ tag }}", "office/pdf", "skills/office/pdf/a.md", True),
        ("skills/{{tag}}.md", None, "skills/office/pdf.md", True),
        ("skills/{{tag}}/**", None, "skills/README.md", False),
        ("{{{tag}},all}.{md,txt}", "pdf", "pdf.txt", True),
        ("skills/{{tag}}", "c++[*]", "skills/c++[*]/a.md", True),
        ("skills/{{tag}}", "*", "skills/pdf/a.md", False),
    ],
)
def test_a_tag_stands_in_a_glob_as_plain_text(pattern, tag, path, matches):
    assert matcher([pattern], ".", tag)(path) is matches


def test_an_edit_to_one_skill_runs_its_cases_and_counts_the_others(skills):
    skills.append("skills/pdf/SKILL.md")
    ran = skills.json("check", "--fail-on", "removed", expect=0)
    assert ran.verdicts.keys() == {"pdf-0", "pdf-1"} and len(skills.calls) == 4
    assert (ran.suite["left_out"], ran.warnings) == (6, [])
    assert "6 left out" in skills.evalgate("check", expect=0).stdout

    skills.evalgate("check", "--no-watch", expect=0)
    assert skills.skills_called == {*SKILLS}
    assert skills.json("check", "--tag", "csv", expect=0).json["result"] == "skipped"


def test_a_dry_run_says_which_cases_would_run_and_why(skills):
    def said():
        return " ".join(skills.evalgate("check", "--dry-run", expect=0).stdout.split())

    skills.append("README.md")
    assert "would not run: nothing that the suite watches has changed" in said()
    skills.append("skills/pdf/SKILL.md")
    forecast = skills.json("check", "--dry-run", expect=0).suite
    assert forecast["why"] == {"`skills/pdf/SKILL.md` changed": ["pdf-0", "pdf-1"]}
    assert (forecast["left_out"], forecast["usual"]["calls"], skills.calls) == (6, 4, [])
    assert "would leave out 6 cases" in said()
    skills.append("AGENTS.md")
    assert "would run every case, as" in said()


def test_a_broken_skill_blocks_and_its_sign_off_runs_no_other(skills):
    skills.append("skills/csv/SKILL.md", "break all")
    ran = skills.json("check", expect=1)
    assert ran.verdicts == {"csv-0": "regressed", "csv-1": "regressed"}
    skills.evalgate("accept", "csv-0", "csv-1", "--reason", "Meant", expect=0)
    skills.evalgate("check", expect=0)
    assert skills.skills_called == {"csv"}


@pytest.mark.parametrize("path", ["AGENTS.md", "skills/new/SKILL.md", "agent.sh"])
def test_a_file_that_no_tag_claims_runs_every_case(skills, path):
    skills.append("skills/pdf/SKILL.md")
    skills.append(path, "# More.")
    ran = skills.json("check", expect=0)
    assert skills.skills_called == {*SKILLS}
    assert f"Every case ran, as `{path}` changed" in ran.suite["notes"][0]


def test_a_shared_file_that_a_skill_links_to_is_still_shared(skills):
    (skills.root / "skills/pdf/rules.md").symlink_to("../../AGENTS.md")
    base = skills.commit()
    skills.append("AGENTS.md", "break sql-0")
    assert skills.json("check", "--base", base, expect=1).verdicts["sql-0"] == "regressed"


def test_edited_rows_run_and_a_case_cannot_shed_its_tag(skills):
    skills.append("skills/pdf/SKILL.md", "break pdf-0")
    skills.add_case("pdf-0", "smoke")
    skills.add_case("sql-9", "sql")
    del skills.cases["git-1"]
    skills.write_cases(skills.cases.values())
    ran = skills.json("check", expect=1)
    assert ran.verdicts.keys() == {"pdf-0", "pdf-1", "sql-9", "git-1"}
    assert [ran.verdicts[name] for name in ("pdf-0", "git-1")] == ["regressed", "removed"]


def test_a_push_to_a_long_lived_branch_runs_every_case(skills):
    skills.git("checkout", "--quiet", "main")
    skills.write("skills/pdf/SKILL.md", "Not committed yet.\n")
    skills.evalgate("check", expect=0)
    assert skills.skills_called == {"pdf"}
    skills.commit()
    skills.evalgate("check", expect=0)
    assert skills.skills_called == {*SKILLS}


def test_the_floor_counts_the_other_cases_at_their_records(skills):
    skills.append("skills/pdf/SKILL.md")
    skills.add_case("pdf-9", "pdf")
    skills.append("skills/pdf/SKILL.md", "break pdf-9")
    skills.evalgate("check", "--min-pass-rate", "0.85", expect=0)
    assert "88.9%" in skills.json("check", "--min-pass-rate", "0.9", expect=1).json["reason"]


def test_the_hook_chooses_cases_too(skills, monkeypatch):
    monkeypatch.setenv("OUTSIDE", str(skills.root.parent))
    remote = skills.root.with_name("remote.git")
    skills.git("init", "--quiet", "--bare", "--initial-branch=main", remote)
    skills.git("remote", "add", "origin", remote)
    skills.git("push", "--quiet", "origin", "main")
    skills.evalgate("hook", "install", expect=0)
    skills.append("skills/sql/SKILL.md")
    skills.git("push", "--quiet", "origin", "change")
    assert sorted(skills.calls) == ["sql-0", "sql-1"]
    skills.git("push", "--quiet", "origin", "change:main")
    assert skills.skills_called == {*SKILLS}


TESTS = """
import os, pathlib, pytest

def ask(skill):
    with open(os.environ["OUTSIDE"] + "/calls", "a") as log:
        log.write(skill + "-0\\n")
    assert "break" not in pathlib.Path(f"skills/{skill}/SKILL.md").read_text()

@pytest.mark.pdf
def test_pdf():
    ask("pdf")

@pytest.mark.csv
def test_csv():
    ask("csv")
"""


@pytest.mark.slow
def test_a_runners_tags_choose_its_tests_and_their_trials_are_reused(project):
    skills = Skills(project.root)
    runner = {"type": "pytest", "args": ["tests"]}
    configure(skills, runner, watch=["skills/{{tag}}/**"], reuse="7d", trials=2)
    skills.write("tests/test_skills.py", TESTS)
    skills.write(".gitignore", "__pycache__\n")
    skills.append("skills/csv/SKILL.md")
    skills.append("skills/pdf/SKILL.md")
    skills.evalgate("baseline", expect=0)
    skills.commit()
    skills.git("checkout", "--quiet", "-b", "change")
    skills.append("skills/pdf/SKILL.md")
    assert skills.json("check", expect=0).suite["left_out"] == 1
    assert skills.calls == ["pdf-0"] * 2
    skills.append("skills/csv/SKILL.md")
    assert skills.json("check", expect=0).suite["reuse"]["answers"] == 2
    assert sorted(skills.calls) == ["csv-0", "csv-0", "pdf-0"]
    skills.append("skills/pdf/SKILL.md", "break")
    skills.evalgate("check", expect=1)
