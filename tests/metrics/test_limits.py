import json
import sys

import pytest

from tests.metrics.scored import F1, LIMITS, PRICE, metrics, warned
from tests.support.scripted import BASELINE

NO_CONTROL = f"{LIMITS}\ncontrol = false"


def test_a_fall_and_a_rise_block_while_every_case_passes(scored):
    scored.start_with()
    scored.change(f1=0.8, c=0.5, tokens=2000)

    ran = scored.json("check", expect=1)

    f1, cost = metrics(ran)["f1"], metrics(ran)["cost"]
    assert ran.json["result"] == "blocked" and set(ran.verdicts.values()) == {"unchanged"}
    assert (f1["base"], f1["now"], f1["blocked"], f1["basis"]) == (0.9, 0.725, True, "control")
    assert f1["moved_most"][0] == {"id": "c", "base": 0.9, "now": 0.5}
    assert (cost["base"], cost["now"], cost["blocked"]) == (0.001, 0.002, True)
    assert not metrics(ran)["tokens"]["blocked"]
    assert "`f1` fell from 0.9 to 0.725 (may fall 0.05)" in ran.json["reason"]


def test_a_change_at_its_limits_passes_plainly_and_cheaply(scored):
    scored.start_with()
    scored.change(a=0.8, b=0.8, tokens=1250)

    ran = scored.json("check", expect=0)

    assert warned(ran) == [] and metrics(ran)["f1"]["verdict"] == "within"
    scored.change(a=0.9, b=0.9, tokens=1000)
    assert scored.json("check", expect=0).suite["calls"] == 20 + 40


@pytest.mark.slow
@pytest.mark.parametrize(
    "edits",
    [
        [("max_drop = 0.05", "max_drop = 0.5")],
        [('name = "f1"', 'name = "overlap"'), ("f1 = {", "overlap = {")],
        [(F1, '{ type = "token_f1", threshold = 0 }, { type = "length", min = 1, name = "f1" }')],
    ],
    ids=["loosened", "renamed", "name moved"],
)
@pytest.mark.parametrize("settings", [LIMITS, NO_CONTROL], ids=["control", "none"])
def test_a_change_cannot_loosen_its_own_limit(scored, edits, settings):
    scored.start_with(settings)
    for old, new in edits:
        scored.edit("evalgate.toml", old, new)
    scored.change(f1=0.7)
    scored.evalgate("baseline", expect=0)

    f1 = metrics(scored.json("check", expect=1))["f1"]

    assert (f1["base"], f1["now"], f1["blocked"]) == (0.9, 0.7, True)


@pytest.mark.slow
def test_a_rescaled_check_neither_hides_a_fall_nor_makes_one(scored):
    scored.write("mine.py", "def share(case, output):\n    return output.count('w') / 10\n")
    scored.start_with(
        check='{ type = "python", function = "mine:share", name = "f1", threshold = 0 }'
    )

    scored.edit("mine.py", "/ 10", "/ 100")
    assert metrics(scored.json("check", expect=0))["f1"]["now"] == 0.9

    scored.change(f1=0.7)
    assert metrics(scored.json("check", expect=1))["f1"]["now"] == 0.7


@pytest.mark.parametrize(("control", "kind"), [("control = true", "drifted"), ("", "undecided")])
def test_a_fall_on_both_sides_only_warns(scored, control, kind):
    scored.start_with(f"{LIMITS}\n{control}")
    scored.drift = {"f1": 0.6}
    scored.write("README.md", "Words")

    ran = scored.json("check", expect=0)

    assert warned(ran) == [kind] and "fell from 0.9 to 0.6" in ran.json["warnings"][0]["text"]


@pytest.mark.slow
@pytest.mark.parametrize("control", ["true", "false"])
def test_stored_answers_from_a_bad_hour_neither_warn_nor_are_shown(scored, control):
    scored.start_with(f'{LIMITS}\nreuse = "7d"\ncontrol = {control}')
    scored.drift = {"f1": 0.3}
    scored.evalgate("run", "--fresh", expect=0)
    scored.drift = {}

    ran = scored.json("check", expect=0)

    assert ran.suite["reuse"]["answers"] and warned(ran) == []
    assert (metrics(ran)["f1"]["verdict"], metrics(ran)["f1"]["now"]) == ("within", 0.9)


def test_without_a_control_the_few_cases_that_were_timed_do_not_stand_for_all(scored):
    scored.start_with('control = false\nreuse = "7d"\nmetrics.latency = { max_rise = "25%" }')
    scored.set_cases("abcde")

    assert metrics(scored.json("check", expect=0))["latency"]["verdict"] == "not applied"


def test_a_gain_that_was_never_recorded_is_still_guarded(scored):
    scored.start_with(f1=0.6)
    scored.change(f1=1)
    scored.merge()
    scored.change(f1=0.8)

    assert metrics(scored.json("check", expect=1))["f1"]["base"] == 1


def test_without_a_control_latency_only_warns(scored):
    scored.start_with('control = false\nmetrics.latency = { max_rise = "25%" }')
    stored = json.loads(scored.read(BASELINE))
    stored["metrics"]["latency"] |= {"mean": 1e-9, "spread": 0}
    scored.write(BASELINE, json.dumps(stored))
    scored.merge()

    assert warned(scored.json("check", "--trials=20", expect=0)) == ["undecided"]


@pytest.mark.slow
def test_without_a_control_added_cases_do_not_move_the_mean_that_is_held(scored):
    scored.start_with(NO_CONTROL)
    scored.set_cases("abcde")
    scored.change(e=0.1)
    assert metrics(scored.json("check", expect=0))["f1"]["now"] == 0.9

    scored.evalgate("baseline", "--new", expect=0)
    scored.merge()
    assert scored.stored_metrics()["f1"]["mean"] == 0.74
    scored.change(f1=0.8)
    scored.evalgate("check", expect=1)


@pytest.mark.slow
def test_without_a_control_or_a_figure_a_limit_is_unguarded(scored):
    scored.start_with(NO_CONTROL)
    stored = json.loads(scored.read(BASELINE))
    scored.write(BASELINE, json.dumps({key: stored[key] for key in ("format", "cases")}))
    scored.merge()

    assert "Run `evalgate baseline`" in scored.evalgate("check", expect=0).stdout
    scored.evalgate("baseline", expect=0)
    assert warned(scored.json("check", expect=0)) == ["unguarded"] * 2
    scored.merge()
    assert warned(scored.json("check", expect=0)) == []


@pytest.mark.slow
def test_a_sign_off_excuses_one_metric_in_one_change(scored):
    scored.start_with()
    scored.change(f1=0.7, tokens=2000)
    scored.evalgate("accept", "--metric", "cost", "--reason", "A larger model", expect=0)
    assert [m["name"] for m in scored.json("check", expect=1).suite["metrics"] if m["blocked"]] == [
        "f1"
    ]

    scored.evalgate("accept", "--metric", "f1", "--suite", "main", "--reason", "Terser", expect=0)
    ran = scored.json("check", expect=0)
    assert warned(ran) == ["accepted"] * 2 and set(ran.verdicts.values()) == {"unchanged"}

    scored.merge()
    assert warned(scored.json("check", expect=0)) == []
    scored.change(f1=0.5)
    scored.evalgate("check", expect=1)


@pytest.mark.slow
def test_a_metric_signed_off_and_recorded_is_held_to_its_new_record(scored):
    scored.start_with()
    scored.change(f1=0.7)
    scored.evalgate("accept", "--metric", "f1", "--reason", "Terser", expect=0)
    scored.evalgate("baseline", expect=0)
    assert warned(scored.json("check", expect=0)) == ["accepted"]

    scored.change(f1=0.4)
    assert metrics(scored.json("check", expect=1))["f1"]["base"] == 0.7


def test_a_renamed_suite_keeps_its_limits(scored):
    scored.start_with()
    scored.edit("evalgate.toml", "suites.main", "suites.other")
    scored.edit("evalgate.toml", LIMITS, "")
    scored.change(f1=0.7)

    assert metrics(scored.json("check", expect=1))["f1"]["blocked"]


def test_part_of_a_suite_says_that_its_limits_were_not_applied(scored):
    scored.start_with()
    scored.change(f1=0.7)

    assert "only part of the suite" in scored.evalgate("check", "--case", "a", expect=0).stdout


def test_the_dry_run_counts_the_pairs(scored):
    scored.start_with()

    assert scored.json("check", "--dry-run", expect=0).json["usual"]["calls"] == 60


def test_a_budget_that_runs_out_is_no_pass(scored):
    scored.start_with()
    scored.change(f1=0.8)

    assert "--max-calls" in scored.json("check", "--max-calls=24", expect=3).json["reason"]


def test_a_new_price_for_the_same_model_neither_blocks_nor_hides_a_rise(scored):
    scored.start_with()
    scored.edit("evalgate.toml", "input = 1,", "input = 3,")
    assert "`price` was edited" in " ".join(scored.json("check", expect=0).suite["diff"]["edits"])

    scored.edit("evalgate.toml", "input = 3,", "input = 0.1,")
    scored.change(tokens=2000)
    assert metrics(scored.json("check", expect=1))["cost"]["blocked"]


def test_a_dearer_model_is_held_to_the_old_ones_cost(scored):
    scored.start_with()
    scored.edit("evalgate.toml", "input = 1,", "input = 3,")
    scored.edit("evalgate.toml", '"scripted"', '"larger"')

    assert metrics(scored.json("check", expect=1))["cost"]["blocked"]


def test_an_application_that_reports_no_usage_is_told_of_the_proxy(project):
    target = f'target = {{ type = "command", argv = ["echo", "right"], {PRICE} }}'
    limit = 'metrics.cost = { max_rise = "25%" }'
    project.write("evalgate.toml", f'[suites.main]\ndataset = "cases.jsonl"\n{target}\n{limit}')
    project.write_cases([{"id": "a", "input": "a", "expected": "right"}])
    project.commit()
    project.evalgate("baseline")
    project.commit()

    assert "set `proxy = true`" in project.json("check", expect=3).json["reason"]


def test_an_unknown_price_is_no_pass(scored):
    scored.start_with(target="")

    assert "its price is unknown" in scored.json("check", expect=3).json["reason"]


@pytest.mark.parametrize(
    ("limit", "said"),
    [
        ("f2 = { max_drop = 0.1 }", "no check has that `name`. Did you mean `f1`?"),
        ('costs = { max_rise = "5%" }', "Did you mean `cost`?"),
        ("f1 = 0.05", "a limit is written"),
        ("f1 = {}", "either `max_drop` or `max_rise`"),
        ("f1 = { max_dorp = 0.1 }", "Did you mean `max_drop`?"),
        ("f1 = { max_drop = -0.1 }", "from 0 up"),
        ("f1 = { max_drop = nan }", "from 0 up"),
        ('f1 = { max_drop = "a lot" }', "from 0 up"),
        ("cost = { max_rise = 25 }", "is a percentage"),
        ('cost = { max_drop = "5%" }', "is a percentage"),
    ],
)
def test_a_mistaken_limit_is_refused_before_any_call(scored, limit, said):
    scored.write("evalgate.toml", scored.suite_table("main", f"checks = [{F1}]\nmetrics.{limit}"))
    scored.set_cases("a")
    scored.write("prompt.json", "{}")

    assert said in scored.evalgate("check", expect=2).stderr
    assert not scored.model.requests


def test_accept_suggests_the_nearest_limit(scored):
    scored.start_with()

    ran = scored.evalgate("accept", "--metric", "costs", "--reason", "Meant", expect=2)

    assert "Did you mean `cost`?" in ran.stderr


RUNNER = """
import json, os
with open(os.environ["EVALGATE_RESULTS"], "w") as results:
    for id in "abcd":
        print(json.dumps({"id": id, "status": "pass", "scores": {"f1": 0.9}}), file=results)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scores", "code", "said"),
    [
        ('{"f1": 0.88}', 0, "no regression"),
        ('{"f1": 0.7}', 1, "fell from 0.9 to 0.7"),
        ('{"f1": 70}', 0, "may have given it another scale"),
        ('{"f1_score": 0.9}', 3, "Did you mean f1_score?"),
        ('{"f1": float("nan") if id == "b" else 0.9}', 3, "the base gives f1 in b"),
    ],
)
def test_a_runners_scores_are_held_too(project, scores, code, said):
    runner = (
        f'runner = {{ type = "command", argv = {json.dumps([sys.executable, "-S", "run.py"])} }}'
    )
    project.write("evalgate.toml", f"[suites.main]\n{runner}\nmetrics.f1 = {{ max_drop = 0.05 }}")
    project.write("run.py", RUNNER)
    project.commit()
    project.evalgate("baseline", expect=0)
    project.commit()
    project.git("checkout", "--quiet", "-b", "change")
    project.edit("run.py", '{"f1": 0.9}', scores)

    assert said in " ".join(project.evalgate("check", expect=code).stdout.replace("`", "").split())
