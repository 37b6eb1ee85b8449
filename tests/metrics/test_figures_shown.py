import json
from xml.etree import ElementTree

import pytest

from evalgate.gate.statistics import Mean
from evalgate.records.metrics import written
from evalgate.trials.metrics import compared
from evalgate.trials.summary import possible_change
from tests.metrics.scored import metrics
from tests.support.scripted import BASELINE


def test_a_fresh_clone_shows_before_and_now_in_every_format(scored):
    scored.start_with(settings="", f1=[1, 0.8, 0.9, 0.9, 0.9])
    scored.change(f1=0.7, tokens=2000)
    clone = scored.clone(scored.root)

    def report(format):
        return clone.evalgate(
            "check", "--base=origin/main", "--verbose", f"--format={format}", expect=0
        ).stdout

    f1 = json.loads(report("json"))["suites"][0]["metrics"][0]
    assert (f1["name"], f1["base"], f1["now"], f1["blocked"]) == ("f1", 0.9, 0.7, False)
    assert f1["base_interval"] == pytest.approx([0.8665, 0.9335], abs=1e-3)
    for format in ("text", "markdown", "html"):
        shown = report(format)
        assert "0.9 (0.866 to 0.934)" in shown and "+100%" in shown and "$0.002" in shown
    properties = ElementTree.fromstring(report("junit")).iter("property")
    assert {each.get("name"): each.get("value") for each in properties}["f1.now"] == "0.7"


def test_a_blocked_report_names_the_cases_and_the_command(scored):
    scored.start_with()
    scored.change(c=0.3)

    text = scored.evalgate("check", "--output=result.xml", expect=1).stdout

    assert "Moved most" in text and "evalgate accept --metric f1 --suite main --reason" in text
    [failed] = ElementTree.parse(scored.root / "result.xml").iterfind(".//testcase[failure]")
    assert failed.get("name") == "(metric: f1)"


def test_history_diff_and_sync_keep_each_score(scored):
    scored.start_with()
    scored.change(b=0.5)
    scored.evalgate("run", expect=0)
    remote = scored.add_remote()
    scored.evalgate("sync", expect=0)
    clone = scored.clone(remote, "--branch=change")
    clone.evalgate("sync", expect=0)

    points = clone.json("history", expect=0).suite["points"]
    assert [point["metrics"].get("f1") for point in points] == [0.9, None, 0.8]
    assert 'aria-label="f1 over commits"' in clone.evalgate("history", "--format=html").stdout
    assert clone.json("history", "b").suite["points"][-1]["metrics"]["f1"] == 0.5
    f1 = metrics(clone.json("diff", "HEAD~2", "HEAD", expect=0))["f1"]
    assert f1["moved_most"] == [{"id": "b", "base": 0.9, "now": 0.5}]


def test_compare_pairs_each_metric_by_case(scored):
    scored.start_with('variants.terse = { system_file = "terse.json" }')
    scored.write("terse.json", json.dumps({"f1": 0.7, "a": 0.6, "tokens": 500}))

    contrasts = scored.json("compare", expect=0).json["metrics"]

    f1 = contrasts[0]["metric"]
    assert (contrasts[0]["second"], f1["base"], f1["now"]) == ("terse", 0.9, 0.675)
    assert f1["change_interval"] == pytest.approx([-0.3046, -0.1454], abs=1e-3)
    report = scored.evalgate("compare", expect=0).stdout
    assert report.startswith("COMPARED: `f1` is 0.9 for `current` against 0.675 for `terse`. ")
    assert "-50%" in report and "differ on 4 of 4 cases" in report and "5/5 · 0.6\n" in report


def test_recording_again_changes_no_byte_until_a_metric_moves(scored):
    scored.start_with(f1=[1, 0.8, 0.9, 0.7, 0.9, 1, 0.6])
    recorded = scored.read(BASELINE)

    for _ in range(3):
        scored.evalgate("baseline", expect=0)
        assert scored.read(BASELINE) == recorded

    before = scored.stored_metrics()
    scored.change(f1=0.3)
    scored.evalgate("baseline", expect=0)
    assert [name for name, now in scored.stored_metrics().items() if now != before[name]] == ["f1"]


def test_a_baseline_without_metrics_is_not_rewritten_for_its_spend(scripted):
    scripted.recorded("ab")
    stored = json.loads(scripted.read(BASELINE))
    older = json.dumps({key: stored[key] for key in ("format", "models", "cases")})
    scripted.write(BASELINE, older)

    scripted.evalgate("baseline", expect=0)

    assert scripted.read(BASELINE) == older


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("f1", 0.91234, "0.912"),
        ("f1", -0.2, "-0.2"),
        ("f1", 0, "0"),
        ("f1", 1e-30, "1e-30"),
        ("tokens", 1200.4, "1,200"),
        ("cost", 0.000123456, "$0.000123"),
        ("latency", 0.25, "250 ms"),
        ("latency", 0.9999, "1 s"),
        ("latency", 10, "10 s"),
    ],
)
def test_values_are_written_to_three_digits(name, value, text):
    assert written(name, value) == text


@pytest.mark.parametrize(
    ("name", "base", "now", "seen", "now_interval", "change_interval"),
    [
        ("latency", 2, 0.5, [], (0, 2.5), (-2, 0.5)),
        ("f1", 0.9, 0.5, [0, 1], (0, 1), (-0.9, 0.1)),
        ("steps", 0.9, 0.5, [0, 3], (0, 2.5), (-0.9, 1.6)),
        ("sentiment", 0.9, 0.5, [-1, 1], (-1.5, 1), (-2.4, 0.1)),
    ],
)
def test_an_interval_stays_within_what_is_possible(
    name, base, now, seen, now_interval, change_interval
):
    means = (Mean(value, 1, 60) for value in (base, now, now - base))
    metric = compared(name, *means, "run", seen)
    assert metric.now_interval == pytest.approx(now_interval, abs=0.01)
    assert metric.change_interval == pytest.approx(change_interval, abs=0.01)


def test_a_perfect_pass_rate_cannot_have_risen():
    change = possible_change([(1, 1)] * 3)
    assert change.low < change.value == change.high == 0
