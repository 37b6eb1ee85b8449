import json
import shlex

import pytest

from tests.support.model_server import Raw, busy, completion
from tests.support.scripted import BASELINE

STRICT = 'policy = "strict"'


def test_the_strict_table_comes_out_of_real_commits(scripted):
    before = {"a": "P", "b": "P", "c": "P", "d": "F", "e": "PPPFF", "f": "F"}
    base = scripted.recorded(before, gate=STRICT)
    head = scripted.change(b="F", c="PPPPF", d="P", e="F")

    ran = scripted.json("check", expect=1)

    table = {
        name: (case["baseline"]["passes"], case["candidate"]["passes"], case["verdict"])
        for name, case in ran.cases.items()
    }
    assert table == {
        "a": (5, 5, "unchanged"),
        "b": (5, 0, "regressed"),
        "c": (5, 4, "regressed"),
        "d": (0, 5, "fixed"),
        "e": (3, 0, "flaky"),
        "f": (0, 0, "unchanged"),
    }
    assert (ran.json["format"], ran.json["result"]) == (1, "regressed")
    assert [ran.suite[key] for key in ("commit", "base", "dirty")] == [head, base, False]
    assert ran.suite["calls"] == len(scripted.model.requests) == 30
    summary = ran.suite["summary"]
    assert (summary["total"], summary["passed"], summary["pass_rate"]) == (6, 2, 0.467)
    assert summary["by_tag"]["b"].items() >= {"total": 1, "failed": 1}.items()

    scripted.change(b="P", c="P")
    scripted.evalgate("check", expect=0)


def test_a_break_is_confirmed_against_the_base_though_the_mean_is_level(scripted):
    scripted.recorded({"a": "P", "b": "P", "c": "F"})
    scripted.change(b="F", c="P")

    ran = scripted.json("check", "--output", "report.md", expect=1)

    assert ran.verdicts == {"a": "unchanged", "b": "regressed", "c": "fixed"}
    broken = ran.cases["b"]
    assert broken["candidate"] == {"passes": 0, "trials": 5, "errors": 0}
    assert (broken["baseline_output"], broken["failure"]["output"]) == ("right", "wrong")
    assert "base passed" in broken["evidence"]
    assert "5/5 → 0/5" in scripted.read("report.md")


def test_the_rerun_command_in_the_report_works(scripted):
    scripted.recorded(["a", "b[1]"])
    scripted.change(**{"b[1]": "F"})
    report = scripted.evalgate("check", "--verbose", expect=1).stdout
    command = next(line for line in report.splitlines() if "evalgate check --suite" in line)

    assert scripted.json(*shlex.split(command)[1:], expect=1).verdicts == {"b[1]": "regressed"}


def test_one_unlucky_trial_does_not_block_and_needs_no_control(scripted):
    scripted.recorded("ab")
    scripted.change(a="F" + "P" * 99)

    ran = scripted.json("check", expect=0)

    assert ran.verdicts == {"a": "flaky", "b": "unchanged"}
    assert {request.system for request in scripted.model.requests} == {scripted.read("prompt.json")}
    assert not (scripted.root / ".git/evalgate/checkouts").exists()


def test_cases_that_were_never_stable_are_flaky_whatever_they_do(scripted):
    scripted.recorded({"a": "PPPFF", "b": "P"}, settings="trials = 10")
    scripted.change(a="PPFFF")

    case = scripted.json("check", expect=0).cases["a"]

    assert (case["verdict"], case["baseline"]["passes"], case["candidate"]["passes"]) == (
        "flaky",
        6,
        4,
    )


def test_quick_screens_only_stable_cases_once(scripted):
    scripted.recorded({"a": "P", "b": "P", "c": "F"})
    scripted.evalgate("check", "--quick", expect=0)
    assert sorted(request.user for request in scripted.model.requests) == ["a", "b"]

    scripted.change(b="F")
    assert scripted.json("check", "--quick", expect=1).verdicts["b"] == "regressed"


def test_quick_with_nothing_stable_is_not_green(scripted):
    scripted.recorded({"a": "F"})
    assert "evalgate baseline" in scripted.evalgate("check", "--quick", expect=3).stdout


def test_flags_override_the_gate_and_are_printed(scripted):
    scripted.recorded({"a": "P", "b": "F"})
    scripted.change(a="PPPP" + "F" + "P" * 99)

    strict = scripted.evalgate("check", "--policy", "strict", expect=1)
    watched = scripted.json("check", "--min-pass-rate", "0.9", "--report-only", expect=0)

    assert "--policy strict" in strict.stdout
    assert watched.json["result"] == "blocked"
    scripted.evalgate("check", "--min-pass-rate", "0.9", expect=1)
    scripted.evalgate("check", "--min-pass-rate", "0.9", "--case", "b", expect=0)


def test_with_no_baseline_every_case_is_new(scripted):
    scripted.set_up({"a": "P", "b": "F"})

    assert "nothing has changed" in scripted.evalgate("check", expect=3).stdout
    scripted.change(a="PP")

    assert set(scripted.json("check", expect=0).verdicts.values()) == {"new"}


def test_the_working_trees_baseline_serves_until_the_base_has_one(scripted):
    scripted.set_up("ab")
    scripted.git("checkout", "-b", "change")
    scripted.evalgate("baseline", expect=0)
    scripted.change(a="F")

    ran = scripted.evalgate("check", expect=1)

    assert "working tree" in ran.stdout


def test_an_uncommitted_dataset_is_evaluated_and_marks_the_run_dirty(scripted):
    scripted.recorded("a")
    scripted.write("notes.txt", "not part of the suite")
    assert scripted.json("check", expect=0).suite["dirty"] is False

    scripted.set_cases("ab")
    ran = scripted.json("check", expect=0)

    assert (ran.verdicts["b"], ran.suite["dirty"]) == ("new", True)


def test_a_new_served_model_name_is_only_a_note(scripted):
    scripted.recorded("a")
    scripted.model.answer = lambda _: completion({"content": "right"}, model="scripted-2")

    ran = scripted.json("check", expect=0)

    assert ran.verdicts == {"a": "unchanged"}
    assert "scripted-2" in ran.suite["notes"][0]


def test_two_suites_keep_the_same_id_apart(scripted):
    scripted.set_up(["1"])
    other = scripted.suite_table("other").replace("prompt.json", "other.json")
    scripted.write("evalgate.toml", scripted.read("evalgate.toml") + other)
    scripted.write("other.json", "{ }")
    scripted.evalgate("baseline", expect=0)
    scripted.commit()
    scripted.change(**{"1": "F"})

    suites = scripted.json("check", expect=1).json["suites"]

    assert [suite["cases"][0]["verdict"] for suite in suites] == ["regressed", "unchanged"]
    assert "--suite" in scripted.evalgate("accept", "1", "--reason", "x", expect=2).stderr


class TestNotMeasuredIsNotGreen:
    def test_an_outage_with_no_baseline(self, scripted):
        scripted.set_up({"a": "E", "b": "E"})
        assert "503" in scripted.evalgate("check", expect=3).stdout

    def test_one_wrong_answer_among_errors_is_no_regression(self, scripted):
        scripted.recorded("ab", settings="trials = 3\nretries = 0")
        scripted.change(a="FEE", b="E")

        assert set(scripted.json("check", expect=3).verdicts.values()) == {"unmeasured"}

    def test_a_regression_outranks_an_outage(self, scripted):
        scripted.recorded("abc")
        scripted.change(a="F", b="E")

        ran = scripted.json("check", expect=1)

        assert ran.verdicts == {"a": "regressed", "b": "unmeasured", "c": "unchanged"}

    def test_a_budget_that_cuts_confirmation_short(self, scripted):
        scripted.recorded("ab")
        scripted.change(a="F")

        ran = scripted.json("check", "--max-calls", 12, expect=3)

        assert ran.verdicts["a"] == "unmeasured"
        assert len(scripted.model.requests) == 12
        assert "--max-calls" in ran.json["reason"]

    @pytest.mark.parametrize(
        ("reply", "cause"),
        [
            (Raw(401, {"error": {"message": "Incorrect API key"}}), "Incorrect API key"),
            (Raw(429, {"error": {"message": "no", "code": "insufficient_quota"}}), "quota"),
            (Raw(429, {}, {"retry-after": 86400}), "Retry-After"),
            (Raw(400, {"error": {"message": "top_k", "code": "unsupported_parameter"}}), "params"),
        ],
    )
    def test_a_permanent_error_stops_the_run_at_once(self, scripted, reply, cause):
        scripted.recorded("abcdef", settings="concurrency = 2")
        scripted.model.answer = lambda _: reply

        ran = scripted.json("check", expect=3)

        assert cause in ran.json["reason"]
        assert len(scripted.model.requests) <= 2

    def test_a_long_outage_stops_the_run(self, scripted):
        scripted.set_up([f"c{n}" for n in range(100)], settings="retries = 0")
        scripted.model.answer = lambda _: busy()

        assert "in a row" in scripted.json("check", expect=3).json["reason"]
        assert len(scripted.model.requests) < 100


class TestBadInputCostsNothing:
    @pytest.mark.parametrize("key", [None, "", "  "])
    def test_a_missing_key(self, scripted, key):
        scripted.set_up("a", target='api_key_env = "SOME_KEY"')

        ran = scripted.evalgate("check", expect=2, env={} if key is None else {"SOME_KEY": key})

        assert "SOME_KEY" in ran.stderr
        assert not scripted.model.requests
        assert not (scripted.root / ".git/evalgate/runs").exists()

    @pytest.mark.parametrize(
        ("flags", "cause"),
        [
            (["--trials", "0"], "--trials"),
            (["--case", "z*"], "matches no case"),
            (["--tag", "z"], "matches no case"),
            (["--case", "a", "--tag", "b"], "both"),
            (["--suite", "mian"], "Did you mean `main`"),
            (["--base", "nowhere"], "nowhere"),
            (["--output", "report.pdf"], ".md"),
            (["--fail-on", "flaky"], "drifted"),
            (["main"], "--base"),
        ],
    )
    def test_bad_flags(self, scripted, flags, cause):
        scripted.set_up("ab")
        assert cause in scripted.evalgate("check", *flags, expect=2).stderr
        assert not scripted.model.requests

    def test_a_mistake_in_the_last_suite(self, scripted):
        scripted.set_up("a")
        last = scripted.suite_table("last", target='prompt = "{{inpt}}"')
        scripted.write("evalgate.toml", scripted.read("evalgate.toml") + last)

        assert "Did you mean `input`" in scripted.evalgate("run", expect=2).stderr
        assert not scripted.model.requests

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            (json.dumps({"format": 99, "cases": {}}), "Upgrade evalgate"),
            ("<<<<<<< HEAD\n{}\n=======\n{}\n>>>>>>> x\n", "merge conflict"),
            ('{"format": 1, "cases": {"a": {"passes": 5}}}', "cases.a"),
        ],
    )
    @pytest.mark.parametrize("command", ["check", "baseline"])
    def test_a_baseline_that_cannot_be_read(self, scripted, command, text, cause):
        scripted.set_up("a")
        scripted.write(BASELINE, text)

        assert cause in scripted.evalgate(command, expect=2).stderr
        assert not scripted.model.requests
        assert scripted.read(BASELINE) == text


def test_a_failure_says_when_the_token_limit_cut_the_output_off(scripted):
    scripted.set_up(["a"])
    scripted.model.answer = lambda _: completion({"content": "rig"}, "length")

    said = scripted.evalgate("run", expect=0).stdout

    assert 'does not contain "right" (the token limit cut the output off)' in said
