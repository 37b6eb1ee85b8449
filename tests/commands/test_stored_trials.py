"""With `watch` and `reuse`, a check keeps the trials of a case whose inputs are as they were."""

import pytest

from tests.support.skills import SKILLS, Skills

SPOT_CHECKS = 5


@pytest.fixture
def skills(project):
    """Every case has been tried once on this branch."""
    skills = Skills(project.root).set_up('reuse = "7d"')
    skills.write(".gitignore", "*.local.md\n")
    skills.append("agent.sh", "# It also reads $TONE.")
    skills.evalgate("check", expect=0)
    return skills


def screened_afresh(ran):
    return {name.rpartition("-")[0] for name, case in ran.cases.items() if not case["reused"]}


def test_a_later_push_pays_for_what_it_changes_and_a_few_fresh_trials(skills):
    skills.append("README.md")
    forecast = skills.json("check", "--dry-run", expect=0).json
    assert (forecast["suites"][0]["stored_trials"], forecast["usual"]["calls"]) == (16, SPOT_CHECKS)
    ran = skills.json("check", expect=0)
    assert (ran.suite["calls"], len(skills.calls)) == (SPOT_CHECKS, SPOT_CHECKS)
    assert (ran.suite["reuse"]["answers"], ran.warnings) == (16, [])
    assert not any("proxy" in note for note in ran.suite["notes"])

    skills.append("skills/pdf/SKILL.md")
    skills.add_case("sql-9", "sql")
    ran = skills.json("check", expect=0)
    assert [name for name in ran.cases if not ran.cases[name]["reused"]] == [
        "pdf-0",
        "pdf-1",
        "sql-9",
    ]
    assert ran.suite["reuse"]["missed"] == 6
    skills.evalgate("check", "--quick", expect=0)
    assert len(skills.calls) == SPOT_CHECKS


@pytest.mark.parametrize(
    ("path", "variables", "afresh"),
    [
        ("skills/csv/new.md", {}, {"csv"}),
        ("skills/csv/notes.local.md", {}, {"csv"}),
        ("AGENTS.md", {}, {*SKILLS}),
        ("requirements.txt", {}, {*SKILLS}),
        ("README.md", {"TONE": "rude"}, {*SKILLS}),
        ("README.md", {"OPENAI_MODEL": "another"}, {*SKILLS}),
        ("README.md", {"CI_PIPELINE_SOURCE": "schedule"}, {*SKILLS}),
        ("README.md", {"BUILD_NUMBER": "7"}, set()),
    ],
)
def test_whatever_a_case_may_depend_on_is_in_its_key(skills, path, variables, afresh):
    skills.write(path, "New.\n")
    assert screened_afresh(skills.json("check", env=variables, expect=0)) == afresh


def test_a_case_that_changed_its_tag_still_depends_on_the_old_ones_files(skills):
    skills.add_case("pdf-0", "csv")
    skills.evalgate("check", expect=0)
    skills.append("skills/pdf/SKILL.md", "break pdf-0")
    assert skills.json("check", expect=1).verdicts["pdf-0"] == "regressed"


def test_on_a_long_lived_branch_every_file_is_in_every_key(skills):
    skills.git("checkout", "--quiet", "-B", "main")
    skills.evalgate("check", expect=0)
    assert screened_afresh(skills.json("check", expect=0)) == set()
    skills.append("skills/pdf/SKILL.md")
    assert screened_afresh(skills.json("check", expect=0)) == {*SKILLS}


@pytest.mark.parametrize("policy", ["confirm", "strict"])
def test_stored_failures_alone_never_block(skills, policy):
    skills.drift("break git-0")
    skills.evalgate("check", "--fresh")
    assert len(skills.calls) >= 16
    skills.drift("")
    skills.evalgate("check", "--policy", policy, expect=0)


def test_a_model_that_changed_behind_the_stored_trials_is_noticed(skills):
    skills.drift("break all")
    ran = skills.json("check")
    assert ran.suite["reuse"]["stopped"] and screened_afresh(ran) == {*SKILLS}
    assert ran.code or ran.warnings


def test_trials_made_while_an_input_was_written_are_not_stored(skills):
    skills.write("skills/pdf/draft.local.md", "A draft.")
    skills.append("agent.sh", 'touch "skills/pdf/draft.local"".md"')
    ran = skills.json("check", expect=0)
    assert any("draft.local.md` was written during" in note for note in ran.suite["notes"])
    assert screened_afresh(skills.json("check", expect=0)) == {*SKILLS}


def test_a_damaged_store_is_paid_for_again(skills):
    for file in skills.root.glob(".git/evalgate/answers/*/*.gz"):
        file.write_bytes(b"torn")
    assert screened_afresh(skills.json("check", expect=0)) == {*SKILLS}


def test_the_hook_reuses_trials_by_the_files_of_the_commit_that_is_pushed(skills, monkeypatch):
    monkeypatch.setenv("OUTSIDE", str(skills.root.parent))
    remote = skills.root.with_name("remote.git")
    skills.git("init", "--quiet", "--bare", "--initial-branch=main", remote)
    skills.git("remote", "add", "origin", remote)
    skills.git("push", "--quiet", "origin", "main")
    skills.append("skills/sql/SKILL.md")
    skills.git("checkout", "HEAD~1", "--", "skills")
    skills.evalgate("hook", "install", expect=0)
    skills.git("push", "--quiet", "origin", "change")
    assert len(skills.calls) == 2 + SPOT_CHECKS and {"sql-0", "sql-1"} <= {*skills.calls}
