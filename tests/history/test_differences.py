"""Two replies compared, and a chat read for a report."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.history.trends import state_changes
from evalgate.records.chats import last_user_message, messages_of
from evalgate.records.runs import Failure, Rate
from evalgate.records.trials import Reply, ToolCall, TurnReply
from evalgate.reports.comparing import compare
from evalgate.reports.words import changed_words

LONG = " ".join(f"Clause {n} of the policy applies to order {n * 7}." for n in range(2000))


def swaps(before, now):
    return [span for span in changed_words(before, now) if span[0] != span[1]]


def changes(before, now):
    return [
        (each.part, each.name, *("".join(span[side] for span in each.spans) for side in (0, 1)))
        for each in compare(before, now).changes
        if not each.same
    ]


def call(name, **arguments):
    return ToolCall(name=name, arguments=arguments)


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ("It costs 3.50 a day.", "It costs 3.75 a day.", [("3.50", "3.75")]),
        ("返品は三十日以内です", "返品は七日以内です", [("三十", "七")]),
        ("يمكنك الإرجاع خلال ثلاثين يوماً", "يمكنك الإرجاع خلال سبعة يوماً", [("ثلاثين", "سبعة")]),
        ("आप तीस दिन में लौटा सकते हैं", "आप सात दिन में लौटा सकते हैं", [("तीस", "सात")]),
        ("Yes. Keep the receipt.", "Yes.", [(" Keep the receipt.", "")]),
        ("one two three", "one\ntwo three", [(" ", "\n")]),
        ("Yes, the shop is open", "No way to tell the hour", None),
        (LONG + " Yes", LONG + " No", [("Yes", "No")]),
        (LONG, LONG.replace("order 7000.", "order none."), [("7000", "none")]),
        (f"Hi. {LONG} Yes", f"Ho. {LONG} No", [("Hi", "Ho"), ("Yes", "No")]),
        ("Hi " + "la " * 5000 + "yes", "Ho " + "la " * 5000 + "no", [("Hi", "Ho"), ("yes", "no")]),
    ],
    ids=range(11),
)
def test_changed_words(before, now, expected):
    assert swaps(before, now) == (expected or [(before, now)])
    assert sum(len(old + new) for old, new in changed_words(before, now)) < 1000


def test_of_many_changes_the_first_and_the_last_are_kept():
    found = swaps(LONG[:9000] + " Yes", LONG[:9000].replace("policy", "rule") + " No")
    assert found == [("policy", "rule")] * 3 + [("Yes", "No")]


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.text("ab .\n日", max_size=7), st.text("ab .\n日", max_size=7), st.integers(0, 3000))
def test_short_texts_are_whole_and_a_difference_is_never_cut_away(before, now, at):
    spans = changed_words(before, now)
    assert ["".join(span[side] for span in spans) for side in (0, 1)] == [before, now]
    long = [LONG[:at] + text + LONG[at:3000] for text in (before, now)]
    assert bool(swaps(*long)) == (before != now)


def test_json_is_compared_by_path_whatever_its_layout():
    before = {"total": 1, "items": [{"id": "a"}, {"id": "b"}], "due date": None, "ok": 1}
    now = {"ok": True, "items": [{"id": "new"}, {"id": "a"}, {"id": "b"}], "total": "1"}
    fenced = f"```json\n{json.dumps(now, indent=2)}\n```"
    assert changes(Reply(output=json.dumps(before)), Reply(output=fenced)) == [
        ("field", "$.total", "1", '"1"'),
        ("field", "$.items[0]", "", '{"id": "new"}'),
        ("field", '$["due date"]', "null", ""),
        ("field", "$.ok", "1", "true"),
    ]


@pytest.mark.parametrize(
    "now", ['{"a":1}', '{"a": 1', "[" * 5000 + "]" * 5000, '```\n{"a": 1}\n```']
)
def test_json_that_is_broken_or_equal_is_compared_as_text(now):
    assert [part for part, *_ in changes(Reply(output='{"a": 1}'), Reply(output=now))] == ["output"]


def test_too_many_changed_fields_are_counted():
    before, now = (Reply(output=json.dumps(dict.fromkeys(map(str, range(50)), n))) for n in (1, 2))
    difference = compare(before, now)
    assert (len(difference.changes), difference.left_out) == (40, 10)


def test_tool_calls_are_compared_by_name_and_argument():
    before = Reply(tool_calls=[call("find", id=7), call("check"), call("refund", amount=20, id=7)])
    now = Reply(tool_calls=[call("find", id=7), call("refund", id=7, amount=200)])
    assert changes(before, now) == [
        ("tool call", "refund.amount", "20", "200"),
        ("tool call", "", "check({})", ""),
    ]


def test_passages_that_came_went_or_moved():
    def retrieved(*passages):
        return Reply(output="Yes", context=passages)

    assert changes(retrieved("kept", "returns"), retrieved("kept", "shipping", "fees")) == [
        ("passage", "2", "returns", "shipping"),
        ("passage", "3", "", "fees"),
    ]
    assert changes(retrieved("a", "b"), retrieved("b", "a")) == [
        ("passage", "order", "1, 2", "2, 1")
    ]


def test_a_conversation_is_compared_by_turn_up_to_the_one_that_failed():
    def talk(*outputs):
        return Reply(turns=[TurnReply(user=f"q{n}", output=text) for n, text in enumerate(outputs)])

    found = compare(
        talk("hi", "sure", "bye"),
        talk("hi", "no", "ciao"),
        Failure(check="answer", reason="", turn=2),
    ).changes
    assert [(each.turn, each.part, each.same) for each in found] == [
        (1, "user", True),
        (1, "output", True),
        (2, "user", True),
        (2, "output", False),
    ]


def test_a_chat_is_read_in_any_providers_shape():
    asked = {"function": {"name": "find", "arguments": '{"id": 7}'}}
    chat = messages_of(
        [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url"}]},
            {"role": "assistant", "content": None, "tool_calls": [asked]},
            {"role": "assistant", "content": [{"type": "tool_use", "name": "go", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "content": "done"}]},
        ]
    )
    assert chat == [
        ("user", "Hi\n[image_url]"),
        ("assistant", 'find({"id": 7})'),
        ("assistant", "go({})"),
        ("tool", "done"),
    ]
    assert last_user_message(chat) == 0
    assert messages_of([{"name": "Ada", "role": "engineer"}]) == messages_of([]) == []


@pytest.mark.parametrize(
    ("trials", "expected"),
    [
        ("PPPPPF", [(5, "passing", "failing")]),
        ("FFFFP", [(4, "failing", "passing")]),
        ("FFFFPPPPPF", [(4, "failing", "passing"), (9, "passing", "failing")]),
        ("PPFPPP", []),
    ],
)
def test_a_single_turn_at_the_last_commit_is_a_change_of_state(trials, expected):
    assert state_changes([Rate(passes=t == "P", trials=1) for t in trials]) == expected
