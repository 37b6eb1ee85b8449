"""No everyday edit takes a broken case out of the gate, and none blocks a sound one."""

import pytest

from tests.support.scripted import BASELINE

MODES = {
    "control": {"settings": "control = true"},
    "no control": {"settings": "control = false"},
    "strict": {"gate": 'policy = "strict"'},
}
in_every_mode = pytest.mark.parametrize("mode", MODES)
PARSER = "def parse(text):\n    return text\n"
CHECK = "from parsing import parse\n\ndef ok(case, output):\n    return parse(output) == 'right'\n"


def write_cases(scripted, ids, inputs="abcd", **fields):
    scripted.write_cases(
        {"id": name, "input": text, "expected": "right"} | fields
        for name, text in zip(ids, inputs, strict=True)
    )


@in_every_mode
@pytest.mark.parametrize("ids", ["wxyz", "bcda"])
def test_a_case_is_the_same_under_another_id(scripted, mode, ids):
    scripted.recorded("abcd", **MODES[mode])
    write_cases(scripted, ids)
    harmless = scripted.json("check", expect=0)
    assert (set(harmless.verdicts.values()), harmless.warnings) == ({"unchanged"}, [])
    scripted.change(a="F")

    broken = scripted.json("check", expect=1).cases[ids[0]]

    assert (broken["verdict"], broken["moved_from"]) == ("regressed", "a")


@in_every_mode
def test_an_edited_case_that_breaks_is_tried_as_the_base_has_it(scripted, mode):
    scripted.recorded("abcd", **MODES[mode])
    write_cases(scripted, "abcd", expected="Right.")
    scripted.change(a="F")

    ran = scripted.json("check", expect=1)

    assert ran.verdicts == {"a": "regressed"} | dict.fromkeys("bcd", "changed")
    assert ran.cases["a"]["edited"]
    assert ran.cases["a"]["confirmation"]["version"] == ("current" if mode == "control" else "base")


@in_every_mode
def test_tightening_a_test_passes_with_a_warning(scripted, mode):
    scripted.recorded("abcd", **MODES[mode])
    write_cases(scripted, "abcd", expected="right, and more")

    ran = scripted.json("check", expect=0)

    assert (set(ran.verdicts.values()), ran.warnings) == ({"changed"}, ["changed"])
    assert "0/20" in ran.json["warnings"][0]["text"]


@in_every_mode
@pytest.mark.parametrize("breaks", [False, True])
def test_a_helper_that_both_the_application_and_a_check_import(scripted, mode, breaks):
    scripted.write("parsing.py", PARSER)
    scripted.write("checks.py", CHECK)
    scripted.write("bot.py", "from parsing import parse\ndef answer(q):\n    return parse('right')")
    scripted.write_cases({"id": name, "input": name} for name in "abc")
    scripted.write(
        "evalgate.toml",
        "[gate]\n{gate}\n[suites.main]\ndataset = 'cases.jsonl'\nconcurrency = 1\n{settings}\n"
        "checks = [{{ type = 'python', function = 'checks:ok' }}]\n"
        "target = {{ type = 'python', function = 'bot:answer' }}\n".format_map(
            {"gate": "", "settings": ""} | MODES[mode]
        ),
    )
    scripted.commit()
    scripted.evalgate("baseline", expect=0)
    scripted.commit()
    scripted.git("checkout", "--quiet", "-b", "change")
    scripted.edit("parsing.py", "return text", "return text[1:]" if breaks else "return text[:]")

    ran = scripted.json("check", expect=int(breaks))

    assert set(ran.verdicts.values()) == {"regressed" if breaks else "changed"}


@pytest.mark.parametrize("earlier", ["edit", "sign-off"])
@pytest.mark.parametrize(("mode", "code"), [("control", 1), ("no control", 0), ("strict", 1)])
def test_what_an_earlier_change_left_unrecorded_is_guarded_or_named(scripted, earlier, mode, code):
    scripted.recorded("abcd", **MODES[mode])
    if earlier == "edit":
        write_cases(scripted, "abcd", expected="Right.")
    else:
        scripted.evalgate("accept", "--suite", "main", "--reason", "A new tone", expect=0)
    scripted.merge()
    harmless = scripted.json("check", expect=0)
    assert harmless.warnings == ([] if code else ["unguarded"])
    assert "fixed" not in harmless.verdicts.values()
    scripted.change(**dict.fromkeys("abcd", "F"))

    ran = scripted.json("check", expect=code)

    assert ran.warnings == ([] if code else ["unguarded"])
    if not code:
        scripted.evalgate("check", "--fail-on", "unguarded", expect=1)


@pytest.mark.parametrize(("mode", "code"), [("control", 1), ("no control", 0)])
def test_a_case_left_unrecorded_is_the_same_under_another_id(scripted, mode, code):
    scripted.recorded("abcd", **MODES[mode])
    write_cases(scripted, "abcd", team="billing")
    scripted.merge()
    write_cases(scripted, "wxcd", team="billing")
    warnings = [] if code else ["unguarded"]
    assert scripted.json("check", expect=0).warnings == warnings
    scripted.change(a="F")

    ran = scripted.json("check", expect=code)

    assert (set(ran.verdicts), ran.warnings) == (set("wxcd"), warnings)


def test_a_sign_off_says_how_its_cases_fare_now(scripted):
    scripted.recorded("abcd")
    scripted.evalgate("accept", "--suite", "main", "--reason", "A new tone", expect=0)
    scripted.change(**dict.fromkeys("abcd", "F"))

    (warning,) = scripted.json("check", expect=0).json["warnings"]

    assert (warning["kind"], warning["suite"]) == ("accepted", "main")
    assert "now 0/20" in warning["text"]


@in_every_mode
def test_a_case_signed_off_and_recorded_is_held_to_its_new_record(scripted, mode):
    scripted.recorded("abcd", **MODES[mode])
    scripted.evalgate("accept", "--suite", "main", "--reason", "A new tone", expect=0)
    scripted.evalgate("baseline", expect=0)
    scripted.commit()
    scripted.evalgate("check", expect=0)
    scripted.change(a="F")

    assert scripted.json("check", expect=1).verdicts["a"] == "regressed"


def test_the_base_cannot_excuse_a_record_that_it_does_not_hold(scripted):
    scripted.recorded({"a": "F", "b": "P", "c": "P"}, settings="control = true")
    scripted.change(a="P")
    scripted.evalgate("accept", "a", "--reason", "Fixed", expect=0)
    scripted.evalgate("baseline", expect=0)
    scripted.change(a="F")

    assert scripted.json("check", expect=1).verdicts["a"] == "regressed"


def test_removing_stable_cases_warns_in_that_change_alone(scripted):
    scripted.recorded("abcd")
    scripted.set_cases("a")
    assert scripted.json("check", expect=0).warnings == ["removed"]
    scripted.merge()

    assert scripted.json("check", expect=0).warnings == []


def test_rewording_cases_that_have_no_id_warns_until_they_are_recorded(scripted):
    scripted.set_up("abc")
    scripted.write_cases({"input": text, "expected": "right"} for text in "abc")
    scripted.evalgate("baseline", expect=0)
    scripted.commit()
    scripted.git("checkout", "--quiet", "-b", "change")
    scripted.write_cases({"input": text, "expected": "right"} for text in ("a?", "b", "c"))
    scripted.change(**{"a?": "F"})
    assert scripted.json("check", expect=0).warnings == ["removed"]
    scripted.merge()

    assert scripted.json("check", expect=0).warnings == ["unguarded"]


@pytest.mark.parametrize("mode", ["control", "no control"])
def test_a_fall_of_the_cases_that_are_not_stable_is_weaker(scripted, mode):
    shaky = [f"s{n}" for n in range(12)]
    scripted.recorded(dict.fromkeys("ab", "P") | dict.fromkeys(shaky, "PFPFP"), **MODES[mode])
    assert scripted.json("check", expect=0).warnings == []
    scripted.change(**dict.fromkeys(shaky, "F"))

    assert scripted.json("check", expect=0).warnings == ["weaker"]
    assert scripted.json("check", "--fail-on", "weaker", expect=1).json["result"] == "blocked"


def test_without_a_control_a_broad_and_plain_fall_blocks(scripted):
    names = [f"c{n}" for n in range(30)]
    scripted.recorded(names, settings="control = false\nbaseline_trials = 5")
    scripted.change(**dict.fromkeys(names[:10], "PFFPF"))

    ran = scripted.json("check", expect=1)

    assert (len(ran.suite["diff"]["group"]["cases"]), ran.warnings) == (10, [])


@pytest.mark.parametrize(("setting", "code"), [("baseline_trials = 5", 0), ("", 1)])
def test_without_a_control_more_recorded_trials_show_a_halved_case(scripted, setting, code):
    scripted.recorded("abcd", settings=f"control = false\n{setting}")
    scripted.change(a="PF")

    assert scripted.json("check", expect=code).warnings == ([] if code else ["undecided"])


def test_a_linked_baselines_folder_is_read_from_the_base(scripted):
    (scripted.root / "stored").mkdir()
    (scripted.root / "baselines").symlink_to("stored")
    scripted.recorded("ab")
    scripted.change(a="F")
    scripted.evalgate("baseline", "--demote", expect=0)

    assert scripted.json("check", expect=1).verdicts["a"] == "regressed"


def test_a_provider_that_turns_bad_halfway_gives_no_verdict(scripted):
    scripted.recorded("abcd", settings="control = true\nconcurrency = 1")
    scripted.model.answer = lambda _: "right" if len(scripted.model.requests) <= 10 else "wrong"

    ran = scripted.json("check", expect=3)

    assert "both depend on is down" in ran.json["reason"]


def test_the_evidence_says_what_a_base_that_is_not_trusted_did(scripted):
    scripted.recorded("abc")
    scripted.drift = {"a": "F"}
    scripted.change(b="PP")

    assert "base passed 0 of 5 just now" in scripted.json("check", expect=3).cases["a"]["evidence"]


def test_calls_that_keep_being_made_again_are_a_warning(scripted):
    scripted.recorded("abc")
    scripted.change(a="EP")

    assert scripted.json("check", expect=0).warnings == ["errors"]


def test_a_suite_with_no_stable_case_is_unguarded(scripted):
    scripted.recorded({"a": "PF", "b": "F"})

    assert scripted.json("check", expect=0).warnings == ["unguarded"]
    assert BASELINE in scripted.git("ls-files")
