"""A change cannot write its own gate, and no intended change is a dead end."""

import pytest

from tests.support.scripted import BASELINE


def edits(ran):
    return " ".join(ran.suite["diff"]["edits"])


def test_recording_again_does_not_hide_a_break(scripted):
    scripted.recorded("ab")
    scripted.change(a="F")
    scripted.evalgate("baseline", "--demote", expect=0)
    scripted.commit()

    assert "demoted `a`" in edits(scripted.json("check", expect=1))


def test_deleting_the_baseline_does_not_hide_a_break(scripted):
    scripted.recorded("ab")
    scripted.git("rm", BASELINE)
    scripted.change(a="F")

    assert "deleted" in edits(scripted.json("check", expect=1))


def test_the_gate_comes_from_the_base(scripted):
    scripted.recorded("ab", gate='policy = "strict"', settings="trials = 5")
    scripted.edit("evalgate.toml", '"strict"', '"confirm"')
    scripted.edit("evalgate.toml", "trials = 5", "trials = 2")
    scripted.change(a="F" + "P" * 99)

    listed = edits(scripted.json("check", expect=1))

    assert "`gate.policy`" in listed
    assert "`trials`" in listed


@pytest.mark.parametrize("committed", [True, False])
def test_a_moved_configuration_is_followed(scripted, committed):
    scripted.recorded("ab")
    scripted.change(a="F")
    (scripted.root / "evals").mkdir()
    for name in ("evalgate.toml", "cases.jsonl", "prompt.json"):
        (scripted.root / name).rename(scripted.root / "evals" / name)
    scripted.git("rm", BASELINE)
    if committed:
        scripted.commit()

    ran = scripted.json("check", cwd="evals", expect=1)

    assert ran.cases["a"]["confirmation"]["basis"] == "control"


def test_a_move_into_pyproject_is_followed(scripted):
    scripted.recorded("ab", gate='policy = "strict"')
    suite = scripted.suite_table().replace("[suites", "[tool.evalgate.suites")
    scripted.git("rm", "evalgate.toml")
    scripted.write("pyproject.toml", suite)
    scripted.change(a="F" + "P" * 99)

    assert scripted.json("check", expect=1).suite["diff"]["policy"] == "strict"


def test_removed_changed_and_regressed_are_told_apart(scripted):
    scripted.recorded({"a": "P", "b": "F", "c": "P", "d": "P"})
    scripted.set_cases("bcd")
    scripted.edit("cases.jsonl", '"b", "expected": "right"', '"b", "expected": "wrong"')
    scripted.commit()
    scripted.evalgate("check", expect=0)
    assert scripted.json("check", "--fail-on", "removed", expect=1).json["result"] == "blocked"
    scripted.change(c="F")

    ran = scripted.json("check", expect=1)

    assert ran.verdicts == {"a": "removed", "b": "changed", "c": "regressed", "d": "unchanged"}
    assert "removed: `a`" in ran.json["warnings"][0]["text"]


def test_an_edited_case_still_regresses_against_the_control(scripted):
    scripted.recorded("ab")
    scripted.edit("cases.jsonl", '"a", "expected": "right"', '"a", "expected": "Right."')
    scripted.change(a="F")

    assert scripted.json("check", expect=1).verdicts["a"] == "regressed"


def test_a_check_edited_to_pass_everything_hides_no_break(scripted):
    scripted.write("own.py", "def ok(case, output):\n    return output == case['expected']\n")
    checks = 'control = false\nchecks = [{ type = "python", function = "own:ok" }]'
    scripted.recorded("ab", settings=checks)
    scripted.edit("own.py", "output ==", "None !=")
    scripted.change(a="F")

    ran = scripted.json("check", expect=1)

    assert ran.verdicts == {"a": "regressed", "b": "changed"}
    assert ran.warnings == ["changed"]

    scripted.evalgate("accept", "--suite", "main", "--reason", "A new check", expect=0)
    scripted.evalgate("check", expect=0)


def test_a_case_left_stale_on_the_base_blocks_no_later_change(scripted):
    scripted.recorded("ab")
    scripted.edit("cases.jsonl", '"a", "expected": "right"', '"a", "expected": "Right."')
    scripted.merge()

    ran = scripted.evalgate("check", "--fail-on", "changed", expect=0)

    assert ran.stdout.startswith("PASS: no regression in 2 cases")


@pytest.mark.parametrize("record_too", [False, True])
def test_a_sign_off_passes_its_own_change_and_no_later_one(scripted, record_too):
    scripted.recorded("ab")
    scripted.change(a="F")
    scripted.evalgate("accept", "a", "--reason", "We dropped that policy", expect=0)
    if record_too:
        scripted.evalgate("baseline", expect=0)
    scripted.commit()
    assert "We dropped that policy" in scripted.evalgate("check", expect=0).stdout

    scripted.merge()
    assert scripted.json("check", expect=0).verdicts["a"] != "accepted"
    scripted.change(a="P")
    scripted.evalgate("baseline", expect=0)
    scripted.merge()
    scripted.change(a="F")
    scripted.evalgate("check", expect=1)

    scripted.evalgate("accept", "a", "--reason", "We dropped that policy", expect=0)
    scripted.evalgate("check", expect=0)


def test_a_sign_off_covers_only_its_cases(scripted):
    scripted.recorded(["a1", "a2", "b", "c"])
    scripted.change(a1="F", a2="E", b="F")
    scripted.evalgate("accept", "a*", "--reason", "Intended", expect=0)

    ran = scripted.json("check", expect=1)

    assert ran.verdicts == {"a1": "accepted", "a2": "accepted", "b": "regressed", "c": "unchanged"}


def test_a_removal_that_was_signed_off_is_then_forgotten(scripted):
    scripted.recorded("ab", gate='fail_on = ["removed"]')
    scripted.set_cases("b")
    scripted.evalgate("baseline", expect=0)
    scripted.evalgate("check", expect=1)
    scripted.evalgate("accept", "a", "--reason", "Obsolete", expect=0)
    scripted.evalgate("baseline", expect=0)
    assert scripted.json("check", expect=0).verdicts["a"] == "accepted"

    scripted.merge()
    assert scripted.json("check", expect=0).verdicts == {"b": "unchanged"}
    scripted.evalgate("baseline", expect=0)
    assert list(scripted.baseline()) == ["b"]


def test_a_removed_suite_is_inconclusive_until_signed_off(scripted):
    scripted.recorded("ab")
    scripted.edit("evalgate.toml", "suites.main", "suites.other")
    scripted.set_cases("cd")
    scripted.commit()

    suites = {each["name"]: each for each in scripted.json("check", expect=3).json["suites"]}
    assert {case["verdict"] for case in suites["main"]["cases"]} == {"removed"}

    scripted.evalgate("accept", "--suite", "main", "--reason", "Replaced", expect=0)
    scripted.evalgate("check", expect=0)


def test_a_broad_weakening_blocks_as_a_group_and_one_sign_off_clears_it(scripted):
    names = [f"c{n}" for n in range(20)]
    scripted.recorded(names)
    scripted.change(**dict.fromkeys(names, "PPPPF"))

    ran = scripted.json("check", expect=1)
    assert set(ran.verdicts.values()) == {"flaky"}
    assert len(ran.suite["diff"]["group"]["cases"]) == 20

    scripted.evalgate("accept", "--suite", "main", "--reason", "A cheaper model", expect=0)
    scripted.evalgate("check", expect=0)


class TestWatch:
    @pytest.fixture(autouse=True)
    def _watching(self, scripted):
        scripted.write("app/deep/code.txt", "1")
        scripted.recorded("ab", settings='watch = ["app/**"]')

    def test_an_unrelated_change_is_skipped_and_says_so(self, scripted):
        scripted.write("README.md", "words")
        scripted.commit()

        assert scripted.json("check", expect=0).json["result"] == "skipped"
        assert not scripted.model.requests
        assert scripted.json("check", "--no-watch", expect=0).json["result"] == "pass"

    @pytest.mark.parametrize(
        "path", ["app/deep/code.txt", "app/new.txt", "prompt.json", "cases.jsonl", "evalgate.toml"]
    )
    def test_watched_files_and_the_suites_own_run_it(self, scripted, path):
        with (scripted.root / path).open("a") as file:
            file.write("\n")
        assert scripted.json("check", expect=0).json["result"] == "pass"

    def test_narrowing_it_does_not_skip_the_change_that_does_so(self, scripted):
        scripted.edit("evalgate.toml", "app/**", "nothing/**")
        assert "`watch`" in edits(scripted.json("check", expect=0))

        scripted.merge()
        assert "matches no file" in scripted.evalgate("check", expect=0).stdout
