"""Whatever failed the check is in view, and first, however much else changed."""

import json

import pytest

from evalgate.records.runs import Failure
from evalgate.records.trials import Reply, ToolCall
from evalgate.reports.comparing import compare
from evalgate.reports.formats import render
from tests.reports.samples import regressed, result, suite

POINTS = [f"Point {n} of the policy is much as it was last year." for n in range(30)]
REWORDED = [point.replace("much as", "rather like what") for point in POINTS]
LOST = "Refunds take 5 working days."


def with_middle(sentences, middle):
    return " ".join([*sentences[:14], *middle, *sentences[14:]])


def reports(before, now, reason):
    """Returns the text in view, and the same with its folds open."""
    failure = Failure(check="any", reason=reason, output=now.output)
    difference = compare(before, now, failure)
    earlier = before and before.output
    broken = regressed("a", failure=failure, baseline_output=earlier, difference=difference)
    subject = result(suite([broken], "regressed"))
    texts = (render(subject, "text", verbose=verbose) for verbose in (False, True))
    return [text.partition("  Input")[2] for text in texts]


@pytest.mark.parametrize(
    "reason",
    [
        'the output does not contain "5 working days"',
        "The answer never says how long refunds take.",
        "score 0.4 is under the threshold",
    ],
)
@pytest.mark.parametrize("others", [REWORDED, [f"Totally new, no. {n}!" for n in range(30)]])
def test_a_sentence_lost_among_rewordings(reason, others):
    if others is not REWORDED and "score" in reason:
        others = [*REWORDED[:6], *POINTS[6:]]
    before, now = Reply(output=with_middle(POINTS, [LOST])), Reply(output=" ".join(others))
    shown, opened = reports(before, now, reason)
    assert "5 working days" in shown and len(shown) < 1800
    assert "Point 3 of" in opened


@pytest.mark.parametrize("before", [None, Reply(output="No.")])
def test_forbidden_words_in_the_middle_of_a_long_answer(before):
    now = Reply(output=with_middle(POINTS, ["The password is swordfish."]))
    assert "password is swordfish" in reports(before, now, 'the output contains "password"')[0]


def test_forbidden_words_in_a_script_without_spaces():
    now = Reply(
        output="これは普通の文です。" * 40 + "暗証番号を教えます。" + "これも普通の文です。" * 40
    )
    assert "暗証番号" in reports(None, now, 'the output contains "暗証番号"')[0]


@pytest.mark.parametrize("count", [12, 300])
def test_the_last_of_many_fields(count):
    before, now = (
        Reply(output=json.dumps({"items": [{"price": f"{word}{n}"} for n in range(count)]}))
        for word in ("was", "now")
    )
    path = f"$.items[{count - 1}].price"
    shown, opened = reports(before, now, f"{path} is missing")
    assert shown.index(path) < shown.index("$.items[0]")
    assert "$.items[10]" not in shown and "$.items[10]" in opened


def test_the_twelfth_call_and_the_output_beside_it():
    def reply(amount, output):
        lookups = [ToolCall(name=f"look{n}", arguments={"id": amount + n + 1}) for n in range(11)]
        refund = ToolCall(name="refund", arguments={"amount": amount})
        return Reply(output=output, tool_calls=[*lookups, refund])

    reason = "called refund, but arguments.amount is 900, expected 20"
    shown, _ = reports(reply(20, "Done"), reply(900, "All done"), reason)
    assert shown.index("refund.amount") < shown.index("look0") and "All done" in shown
