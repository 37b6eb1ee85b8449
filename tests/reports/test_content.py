"""What text and markdown reports say."""

import re
import subprocess
import sys

import pytest

from evalgate.errors import UsageError
from evalgate.records.history import History, Point, SuiteHistory
from evalgate.records.metrics import MetricResult
from evalgate.records.results import Confirmation, GateWarning, Spend
from evalgate.records.runs import Failure
from evalgate.records.trials import Usage
from evalgate.reports import figures
from evalgate.reports.formats import fit_markdown, render
from tests.reports import samples
from tests.reports.gfm import outline
from tests.reports.samples import case, regressed, result, suite


def text_of(*cases, outcome="pass", **fields):
    return render(result(suite(cases, outcome, **fields)), "text", verbose=True)


def unfolded(markdown):
    before, _, rest = markdown.partition("<details>")
    return before + rest.rpartition("</details>")[2]


def test_a_regression_comes_first_with_all_that_explains_it():
    assert render(samples.broken(2), "text").startswith(
        """\
REGRESSED: 2 stable cases regressed in support
2 regressed · 1 fixed · 1 flaky · 15 unchanged · pass rate 86.3% (-6.3 points)
Broken: `ret-1`, `ret-2`

ret-1 regressed: 5/5 → 0/5
Failed `contains`: the output lacks `30 days`
  Input  │ How long do I have to return a jacket?
  Before │ You can return any item within 30 days of delivery for a full refund.
  Now    │ You can return most items soon after delivery for store credit.
  Diff   │ “any item within 30 days of” → “most items soon after”; \
“a full refund” → “store credit”
Evidence: base passed 7 of 7 just now, this change 0 of 7

ret-2 regressed: 5/5 → 0/5
"""
    )


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_sections_come_in_order_of_urgency(format):
    report = render(samples.everything(), format, verbose=True)
    marks = [
        "REGRESSED with 1 warning (changed): words",
        "base passed 49 of 50 just now, this change 30 of 50",
        "Unmeasured: 1 case",
        "Accepted: 1 case",
        "For the reviewer",
        "evalgate accept --suite words",
        "Sliding",
        "Drifted: 1 case",
        "Changed: 2 cases",
        "Removed: 1 case",
        "evalgate baseline --suite words --case gwords --case fwords --case words\n",
        "By tag",
        "Pass rate 53.3% (9 of 10 cases measured), 95% interval 43.3% to 63.3%",
        "Change -40.0 points (95% interval -50.0 to -30.0, paired over 8 cases)",
        "pass^5 75%",
        "The gate guards 8 of 10 cases",
        "Target at",
        "flags `words`",
        "skipped, as nothing watched changed: `3words`",
    ]
    assert re.search(".*".join(map(re.escape, marks)), report, re.DOTALL)


def test_how_to_accept_is_said_once_and_unchanged_cases_are_a_count():
    report = render(samples.broken(3), "markdown")
    assert report.count("evalgate accept") == 1
    assert "15 unchanged" in report and "ok-1" not in report


def test_the_page_offers_a_sign_off_for_each_regressed_case():
    assert "evalgate accept one --suite support" in render(
        result(suite([regressed("one")])), "html"
    )


def test_the_sign_off_names_every_regressed_case_or_says_that_it_covers_the_suite():
    few = text_of(*map(regressed, "abc"), outcome="regressed")
    assert "evalgate accept a b c --suite support" in few
    many = text_of(*(regressed(f"c{n}") for n in range(21)), outcome="regressed")
    assert "the whole suite" in many and "evalgate accept --suite support" in many


@pytest.mark.parametrize("verdict", ["accepted", "changed", "new"])
def test_a_case_that_fails_without_blocking_still_says_why(verdict):
    failure = Failure(check="contains", reason="it lacks the days")
    report = text_of(case("a", verdict, now=0, failure=failure))
    assert "`a` 5/5 → 0/5: Failed `contains`: it lacks the days" in report


def test_a_pass_is_the_verdict_the_counts_the_cost_and_a_fold():
    report = render(samples.passing(), "markdown")
    assert [line for line in unfolded(report).splitlines() if line] == [
        "## ✅ PASS: no stable case regressed",
        "1 flaky · 19 unchanged · pass rate 99%",
        "100 calls",
        "<sub>evalgate check · commit `c0ffee1` · base `ba5eba1`</sub>",
    ]
    assert "`tone-1` 4/5 (recorded 3/5)" in report


def test_a_plain_pass_has_six_lines_however_much_there_is_to_say():
    cases = [*samples.steady(3), case("n", "new", None, 0), case("f", "fixed", 0)]
    busy = {"notes": ["The base had to be recorded.", "Two.", "Three."], "diff": {"edits": ["X."]}}
    skipped = suite([], "skipped", "c", False)
    subject = result(
        suite(cases, name="a", **busy), suite(cases, name="b", left_out=7, **busy), skipped
    )

    text, comment = render(subject, "text"), unfolded(render(subject, "markdown"))

    assert len(text.splitlines()) == len([*filter(None, comment.splitlines())]) == 6
    assert "7 left out" in text
    assert "Note: 2 new cases failed every trial, without blocking: `a / n`, `b / n`.\n" in text
    assert "had to be recorded" in text and "5 more notes · `--verbose` shows more" in text
    everything = render(subject, "text", verbose=True)
    assert all(said in everything for said in ("In `b`: Three.", "New: 1 case", "X."))


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_only_a_new_case_that_failed_every_trial_is_named_in_a_plain_pass(format):
    cases = [case("never", "new", None, 0), case("once", "new", None, 1), case("ok", "new", None)]
    report = render(result(suite(cases)), format).replace("<code>", "`").replace("</code>", "`")
    assert "1 new case failed every trial, without blocking: `never`." in report
    assert "every trial" not in render(result(suite(cases[1:])), format)


LIMITED = MetricResult(name="f1", base=0.9, now=0.5, blocked=True, verdict="blocked", limit="0.1")
LOST = case("a", "unmeasured", now=0, errors=5)


@pytest.mark.parametrize(
    ("outcome", "cases", "fields", "command"),
    [
        ("regressed", [regressed("a")], {"diff": {"to_sign_off": ["a", "b"]}}, "accept a b --"),
        ("regressed", [regressed("a")], {"diff": {"to_sign_off": None}}, "check --suite support"),
        ("blocked", [case("a")], {"diff": {"to_sign_off": []}}, "accept --suite support"),
        ("blocked", [case("a")], {"metrics": [LIMITED]}, "accept --metric f1"),
        ("blocked", [case("a", "flaky", 3, 1)], {}, "check --suite support"),
        ("inconclusive", [LOST], {"diff": {"baseline_from": "nowhere"}}, "check --suite support"),
        ("inconclusive", [case("a", "new")], {"diff": {"baseline_from": "nowhere"}}, "baseline"),
        ("inconclusive", [], {"diff": False}, "check --suite support"),
    ],
)
def test_a_red_or_inconclusive_report_has_one_command(outcome, cases, fields, command):
    report = render(result(suite(cases, outcome, **fields)), "text")
    [shown] = re.findall(r"^  evalgate (.*)", report, re.MULTILINE)
    assert shown.startswith(command)


def test_edits_sign_offs_and_notes_are_never_folded():
    cases = [case(id, "accepted", now=0, accepted="new policy") for id in "ab"]
    checked = suite(cases, diff={"edits": ("`trials` fell from 5 to 1.",)}, notes=("A note.",))
    warning = GateWarning(kind="accepted", suite="support", text="2 cases signed off.")
    shown = unfolded(render(samples.warned(result(checked), warning), "markdown"))
    assert "- `trials` fell from 5 to 1." in shown
    assert "`a` 5/5 → 0/5: signed off: “new policy”" in shown
    assert "Note: A note." in shown


def test_the_verdict_line_says_when_it_does_not_block_or_is_unconfirmed():
    assert render(samples.broken(report_only=True), "text").startswith("REGRESSED (report-only")
    stored = text_of(regressed("a"), outcome="regressed", diff={"confirmed": False})
    assert stored.startswith("REGRESSED (unconfirmed)")


def test_an_outage_is_one_line_for_its_cause_and_offers_no_sign_off():
    lost = [case(id, "unmeasured", now=0, errors=5, error="quota spent") for id in "abc"]
    report = text_of(case("d"), *lost, outcome="inconclusive")
    assert "(1 of 4 cases measured)" in report
    assert "- `a`, `b`, `c`: quota spent" in report
    assert "evalgate accept" not in report


def test_a_suspect_that_could_not_be_settled_shows_its_wrong_answer():
    suspect = case("a", "unmeasured", now=0, confirmation=Confirmation(), evidence="cut short")
    assert samples.NOW in text_of(suspect, outcome="inconclusive")


def test_a_team_with_no_baseline_is_not_asked_for_one():
    first = result(suite([case("a", "new", None)], diff={"baseline_from": "nowhere"}))
    for format in ("text", "markdown", "html"):
        assert "evalgate baseline" not in render(first, format, verbose=True)
    local = text_of(case("a"), diff={"baseline_from": "working tree"})
    assert "the working tree's was used" in local


def test_a_crash_shows_its_exception_and_a_chat_its_turns():
    crash = Failure(check="crash", reason="KeyError: 'days'")
    report = text_of(regressed("a", failure=crash, input=[{"role": "user", "content": "Hi"}]))
    assert "Crashed: KeyError: 'days'" in report and "│ user: Hi" in report
    assert "Now" not in report


def test_a_long_output_keeps_its_start_and_its_answer():
    failure = Failure(check="number", reason="", output="First" + "\nstep" * 5000 + " so 48")
    report = render(result(suite([regressed("a", failure=failure)])), "text")
    assert "First" in report and "so 48" in report and report.count("step") < 20


def test_commands_quote_their_arguments():
    report = text_of(
        regressed("-it's *"), outcome="regressed", name="my suite", diff={"policy": "strict"}
    )
    quoted = """'-it'"'"'s *'"""
    assert f"--suite 'my suite' --case {quoted} --base ba5eba122222 --policy strict\n" in report
    assert f"""accept --suite 'my suite' --reason "…" -- {quoted}\n""" in report


def test_the_worst_suite_comes_first():
    both = result(suite([case("1")], name="a"), suite([regressed("1")], "regressed", "b"))
    report = render(both, "text", verbose=True)
    assert report.index("Suite b: regressed") < report.index("Suite a: pass")


def test_unknown_spending_is_not_zero():
    checked = suite([case("a")])
    spend = Spend(trials=5, judge_usage=Usage(input_tokens=70, cost=0))
    summary = checked.summary.model_copy(update={"spend": spend})
    report = render(result(checked.model_copy(update={"summary": summary})), "markdown")
    assert "| Judge | 5 | 70 | $0.00 | $0.00 |" in report
    assert "Target" not in report and "unknown" not in report and "Latency" not in report


@pytest.mark.parametrize(
    ("write", "value", "written"),
    [
        (figures.dollars, 0.0000004, "$0.00000040"),
        (figures.dollars, 1234.5, "$1,234.50"),
        (figures.percent, 0.942, "94.2%"),
        (figures.percent, 0.9999, "99.9%"),
        (figures.percent, 1, "100%"),
        (figures.points, -0.0001, "0"),
        (figures.points, 0.0004, "0"),
        (figures.points, 0.1, "+10.0"),
    ],
)
def test_figures(write, value, written):
    assert write(value) == written


def test_a_run_shows_failing_outputs_and_claims_no_pass():
    report = render(samples.plain_run(), "text", verbose=True)
    assert report.startswith("DONE: 2 cases run\n1 passed · 1 failed · pass rate 60%\n")
    assert f"Output │ {samples.NOW}" in report
    assert "By tag" in report and "420 ms" in report and "guards" not in report


def test_long_lists_are_capped():
    report = render(samples.broken(2000, alike=False), "markdown")
    assert report.count("Evidence:") == 10 and unfolded(report).count("Evidence:") == 3
    assert "… and 1,950 more." in report


@pytest.mark.parametrize("limit", [65_000, 6000, 3000, 1500, 600, 200])
def test_markdown_shrinks_to_fit_and_keeps_verdict_and_counts(limit):
    report = fit_markdown(samples.broken(2000), limit)
    assert len(report) <= limit
    assert report.startswith("## ❌ REGRESSED: 2,000 stable cases regressed in support\n")
    assert "2,000 regressed · 1 fixed · 1 flaky · 15 unchanged" in report
    assert report.count("```") % 2 == 0


def test_background_goes_before_any_regression_does():
    full = render(samples.broken(3), "markdown")
    assert fit_markdown(samples.broken(3), len(full)) == full
    shorter = fit_markdown(samples.broken(3), len(full) - 1)
    assert "By tag" not in shorter and "store credit" in shorter
    assert "Shortened" in shorter


@pytest.mark.slow
def test_a_flood_of_hostile_suites_still_fits_a_comment():
    flood = samples.everything(samples.HOSTILE * 50)
    report = fit_markdown(flood.model_copy(update={"suites": flood.suites * 40}), 65_000)
    assert len(report) <= 65_000
    assert "80 regressed" in report
    assert outline(report).layout[-4:] == ["p", "sub", "/sub", "/p"]


def test_history_is_strips_changes_and_flakiest_cases():
    lines = [line.split() for line in render(samples.history(), "text").splitlines()]
    assert ["Pass", "rate", "▆▆·██▁▂·▇", "65%", "100%", "95%"] in lines
    assert ["support", "passing", "→", "failing", "0/5", "4abcdef", "5abcdef"] in [
        line[:7] for line in lines
    ]
    assert ["edge", "31/35", "88.6%", "too", "many"] in lines


@pytest.mark.parametrize(("rate", "shown"), [(1, "██"), (0, "▁▁"), (None, "evalgate run")])
def test_a_flat_or_empty_history(rate, shown):
    points = [Point(commit=name, subject="", date="", pass_rate=rate) for name in "ab"]
    history = History(suites=[SuiteHistory(name="a", points=points)])
    assert shown in render(history, "text")
    assert "of 2 commits measured" in render(history, "html")


def test_history_names_the_last_good_commit_of_a_fall_and_the_first_of_a_recovery():
    [fell] = samples.history().suites
    back = fell.changes[0].model_copy(update={"before": "failing", "after": "flaky"})
    both = fell.model_copy(update={"changes": (*fell.changes, back)})
    report = render(History(suites=[both]), "markdown")
    marks = [
        "Last good | First bad",
        "passing → failing",
        "Last bad | First good",
        "failing → flaky",
    ]
    assert sorted(marks, key=report.index) == marks


def test_a_comparison_leads_with_the_cases_that_differ_most():
    report = render(samples.comparison(), "markdown")
    assert "| `small` → `large` | +20.0 | -10.0 to +50.0 | no clear winner |" in report
    assert "| `returns` | 50% | 100% |" in report
    assert "| `large-2` | 0/5 | 5/5 |\n| `large-1` | 4/5 | 3/5 |\n| `large-0` |" in report


def test_junit_is_only_for_results():
    with pytest.raises(UsageError, match="A history has no `junit` format"):
        render(samples.history(), "junit")


def test_a_plain_pass_in_a_terminal_loads_no_other_report():
    script = (
        "import sys, evalgate.reports.examples; from evalgate.reports.formats import render;"
        "from evalgate.records.results import Result;"
        "render(Result.model_validate_json(sys.stdin.read()), 'text'); print(*sys.modules)"
    )
    passed = samples.passing().model_dump_json()
    loaded = subprocess.check_output([sys.executable, "-c", script], input=passed, text=True)
    others = ("comparing", "comparison", "history", "markdown", "junit", "html_blocks")
    assert not {"tabulate", *(f"evalgate.reports.{name}" for name in others)} & {*loaded.split()}


def test_only_a_text_table_loads_tabulate():
    script = (
        "import sys; from evalgate.records.results import Result;"
        "from evalgate.reports.formats import render;"
        "[render(Result(result='skipped', reason=''), name) for name in ('text', 'markdown')];"
        "print([name for name in sys.modules if 'tabulate' in name or 'reports.html' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
