"""Warnings, the names of what broke, each reason once, and nothing made of noise."""

from xml.etree import ElementTree

import pytest

from evalgate.records.results import Confirmation, GateWarning, Group
from evalgate.records.runs import Counts, Failure
from evalgate.records.trials import Reply, ToolCall, TurnReply
from evalgate.reports.annotations import annotations
from evalgate.reports.comparing import compare
from evalgate.reports.formats import fit_markdown, render
from tests.reports import samples
from tests.reports.samples import case, regressed, result, suite, warned

WEAKER = GateWarning(kind="weaker", suite="support", text="The suite fell from 68% to 20%.")


def text_of(*cases, outcome="regressed", **fields):
    return render(result(suite(cases, outcome, **fields)), "text", verbose=True)


def test_a_warning_turns_a_pass_amber_in_every_format():
    subject = warned(samples.passing(), WEAKER)
    headline = "PASS with 1 warning (weaker): no stable case regressed"
    assert render(subject, "text", color=True).startswith(f"\x1b[1;33m{headline}")
    assert render(subject, "markdown").startswith(f"## ⚠️ {headline}")
    assert fit_markdown(subject, 10).startswith("## ⚠️ PASS with 1 warning (weaker)")
    assert f'<h1 class="warning">{headline}</h1>' in render(subject, "html")
    for format in ("text", "markdown", "html", "junit", "json"):
        assert render(subject, format).count(WEAKER.text) == (2 if format == "json" else 1)
    assert annotations(subject) == [
        "::warning title=support%3A weaker::The suite fell from 68%25 to 20%25."
    ]
    root = ElementTree.fromstring(render(subject, "junit"))
    assert root.find(".//testcase[@name='(warning: weaker)']/skipped") is not None
    assert root.get("failures") == root.get("errors") == "0"


def test_a_regression_stays_red_beside_a_warning():
    report = render(warned(samples.broken(), WEAKER), "markdown")
    assert report.startswith("## ❌ REGRESSED with 1 warning (weaker):")
    assert report.index("Broken: `ret-1`, `ret-2`, `ret-3`") < report.index(WEAKER.text) < 300


def test_suites_of_two_configurations_are_told_apart():
    def of(folder):
        config = f"{folder}/evalgate.toml"
        return suite([regressed("a")], "regressed", config=config, warnings=[WEAKER])

    subject = result(of("web"), of("api"), warnings=[WEAKER, WEAKER])
    assert "Warning in `support (api/evalgate.toml)` (weaker)" in render(subject, "text")
    assert annotations(subject)[-1].startswith("::error file=api/datasets/support.jsonl,")


@pytest.mark.parametrize("format", ["text", "markdown", "html", "junit"])
def test_an_edited_or_renamed_regression_says_so(format):
    subject = result(suite([regressed("a", edited=True, moved_from="old/b")], "regressed"))
    report = render(subject, format)
    assert "dited in this change" in report and "old/b" in report


def test_one_reason_is_said_once_and_its_cases_listed():
    def failing(name, number, **failure):
        texts = ({key: text.format(n) for key, text in failure.items()} for n in range(number))
        return [regressed(f"{name}{n}", failure=Failure(**each)) for n, each in enumerate(texts)]

    report = text_of(
        regressed("alone"),
        *failing("sorry", 3, check="answer", reason="it lacks {}", output="Sorry, no."),
        *failing("crash", 12, check="crash", reason="KeyError in row {}"),
    )

    assert report.count("KeyError") == report.count("Sorry, no.") == 1
    assert "Cases: `sorry0`, `sorry1`, `sorry2`." in report and "`crash11`." in report
    order = [
        "12 cases fail for one reason",
        "3 cases fail for one reason",
        "alone regressed: 5/5 → 0/5",
    ]
    assert sorted(order, key=report.index) == order


def test_a_noisy_suite_has_nothing_that_reads_as_a_finding():
    undecided = Confirmation(undecided=True)
    cases = [case("up", "flaky", 2, 4), case("same", "flaky", 3, 3), case("down", "flaky", 4, 3)]
    report = text_of(*cases, case("close", "flaky", now=4, confirmation=undecided), outcome="pass")
    assert report.splitlines()[1] == "4 flaky · pass rate 70%"
    assert "`same` 3/5, as before" in report and report.count("`close`") == 1
    assert not any(word in report for word in ("→", "worse", "Undecided", "Change"))


def test_a_case_has_the_gates_verdict_and_one_reason():
    close = case("close", "flaky", now=2, evidence="undecided when its trials ran out")
    report = text_of(close, outcome="pass")
    assert "Flaky: 1 case\n  - `close` 2/5 (recorded 5/5): undecided when" in report
    assert report.count("undecided when its trials ran out") == 1


def test_a_group_is_named_as_broken():
    counts = {"candidate": Counts(passes=3, trials=9), "control": Counts(passes=9, trials=9)}
    group = Group(cases=("a", "b"), basis="stored", **counts)
    report = text_of(*(case(id, "flaky", now=3) for id in "ab"), diff={"group": group})
    assert "Broken: `a`, `b`" in report and "Flaky" not in report
    assert "the baseline recorded 9 of 9, and this change passed 3 of 9" in report


def test_a_missing_earlier_output_is_explained_once():
    report = text_of(*(regressed(id, baseline_output=None) for id in "ab"))
    assert report.count("No earlier output") == 1 and "Before" not in report


def test_outputs_that_were_cut_to_the_same_text_say_so():
    failure = Failure(check="answer", reason="", output="a" * 4000)
    report = text_of(regressed("a", baseline_output="a" * 4000, failure=failure))
    assert "The first 4,000 characters are the same" in report


def test_a_conversation_points_at_the_turn_that_failed():
    def talk(output, calls=()):
        opening = [TurnReply(user=f"Hello {n}", output="Hi") for n in range(8)]
        asked = TurnReply(user="Refund order 7", output=output, tool_calls=calls)
        return Reply(turns=[*opening, asked, TurnReply(user="Thanks", output="Bye")])

    now = talk("Refunded", [ToolCall(name="refund", arguments={"order": 7})])
    failure = Failure(check="not_tool_call", reason="it called `refund`", turn=9)
    report = text_of(
        regressed("a", failure=failure, difference=compare(talk("Sure?"), now, failure))
    )
    assert "Failed `not_tool_call` at turn 9: it called `refund`" in report
    assert (
        """\
  Turn 9 (failed), user:
         │ Refund order 7
  Turn 9 (failed), tool call:
  Before │ (none)
  Now    │ refund({"order": 7})
"""
        in report
    )
    shown, _, folded = report.partition("The rest of the reply")
    assert "Hello 7" in shown and "Hello 0" not in shown and "Hello 0" in folded
    assert "Thanks" not in report


def test_a_comparison_names_its_filter():
    subject = samples.comparison().model_copy(update={"flags": ("--tag returns",)})
    assert "<code>--tag returns</code>)</h1>" in render(subject, "html")


def test_what_a_warning_says_is_not_said_again_in_the_open():
    text = "`gone` left the baseline."
    edits = {"edits": (text, "`trials` fell.")}
    checked = result(suite([case("a"), case("gone", "removed", now=None)], diff=edits))
    warning = GateWarning(kind="loosened", suite="support", text=text)
    shown, _, folded = render(warned(checked, warning), "markdown").partition("<details>")
    assert shown.count("`gone`") == 1 and "`trials` fell." in folded
