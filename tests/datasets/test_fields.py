from itertools import permutations

import pytest


@pytest.mark.parametrize(
    ("record", "wanted"),
    [
        (
            {"task_id": "T/0", "prompt": " p\n", "category": "a, b"},
            ("T/0", " p\n", None, ("a, b",)),
        ),
        ({"key": 7, "user_input": "p", "reference": "r"}, ("7", "p", "r", ())),
        ({"id": 0, "question": "p", "answer": "said", "ground_truth": 0}, ("0", "p", 0, ())),
        ({"name": "n", "inputs": {"a": 1}, "expectedOutput": False}, ("n", {"a": 1}, False, ())),
        ({"id": 3.0, "Question": "p", "Best Answer": "r", "mode": "m"}, ("3", "p", "r", ("m",))),
        ({"id": "x", "q": "p", "ideal": ["a"], "tags": "s; t"}, ("x", "p", ["a"], ("s", "t"))),
    ],
)
def test_usual_names_are_inferred(load, record, wanted):
    (case,) = load("a.jsonl", [record]).cases
    assert (case.id, case.input, case.expected, case.tags) == wanted


def test_other_fields_stay_available(load):
    (case,) = load("a.jsonl", [{"question": "p", "answer": "r", "test": "t"}]).cases
    assert (case.mapped, case.extra) == ({"question": "p", "answer": "r"}, {"test": "t"})


def test_rows_may_use_different_names(load):
    dataset = load("a.jsonl", [{"input": "p", "expected": "1"}, {"question": "q", "answer": "2"}])
    assert [(case.input, case.expected) for case in dataset.cases] == [("p", "1"), ("q", "2")]


def test_a_recorded_answer_never_stands_in_for_a_missing_truth(load):
    rows = [{"input": "p", "answer": "x", "ground_truth": "y"}, {"input": "q", "answer": "z"}]
    assert [case.expected for case in load("a.jsonl", rows).cases] == ["y", None]


def test_fields_override_the_inference(load):
    row = {"id": "no", "n": 1, "a": "x", "input": "y", "work": "2+2\n#### 4", "meta": {"t": ["u"]}}
    part = {"field": "work", "pattern": r"#### (.+)"}
    dataset = load("a.jsonl", [row], id="n", input=["a", "input"], expected=part, tags="meta.t")
    (case,) = dataset.cases
    assert (case.id, case.expected, case.tags) == ("1", "4", ("u",))
    assert case.input == {"a": "x", "input": "y"}
    assert dataset.fields["expected"] == part


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ("anser", "Did you mean `answer`?"),
        ({"field": "answer", "pattern": "####"}, "case `x`: the pattern `####` finds nothing"),
        ({"field": "answer", "pattern": "("}, "is not valid"),
    ],
)
def test_a_field_that_is_not_there_is_refused(refusal, choice, cause):
    assert cause in refusal("a.jsonl", [{"id": "x", "input": "p", "answer": "r"}], expected=choice)


def test_chat_messages_in_a_cell(load):
    (case,) = load("a.csv", 'input\n"[{""role"": ""user"", ""content"": ""hi""}]"\n').cases
    assert case.input == [{"role": "user", "content": "hi"}]


def test_a_customer_name_is_not_an_id(load):
    dataset = load("a.csv", "name,question\nAl,p\nAl,q\n")
    assert [case.extra for case in dataset.cases] == [{"name": "Al"}] * 2
    assert "`name` repeat" in dataset.warnings[0]


def test_derived_ids_are_the_same_in_every_release(load):
    inputs = ["What's the fee?", "你好", [{"role": "user", "content": "Hi"}], {"b": "y", "a": "x"}]
    cases = load("a.jsonl", [{"input": value} for value in inputs]).cases
    assert [case.id for case in cases] == [
        "whats-the-fee-fb76980f55f9",
        "case-965cf6c42ea9",
        "hi-b03cbbe7211f",
        "x-y-6263377739c7",
    ]


def test_ids_follow_the_whole_input_and_not_the_row(load):
    def ids(*endings):
        cases = load("a.jsonl", [{"input": "long " * 99 + end} for end in endings]).cases
        return {case.input: case.id for case in cases}

    before, after = ids("a", "b"), ids("c", "b", "a")
    assert before.items() < after.items()
    assert len(set(after.values())) == 3


def test_repeated_inputs_get_distinct_ids_in_any_order(load):
    rows = [{"input": "q", "expected": expected} for expected in "aabc"]
    seen = set()
    for order in set(permutations(range(4))):
        dataset = load("a.jsonl", [rows[index] for index in order])
        seen.add(frozenset((case.id, case.expected) for case in dataset.cases))
    assert [{case_id for case_id, _ in ids} for ids in seen] == [
        {
            "q-90edba1c9d0b-0b8cb0",
            "q-90edba1c9d0b-dca972",
            "q-90edba1c9d0b-dca972-2",
            "q-90edba1c9d0b-e0c89c",
        }
    ]
    assert dataset.warnings == (
        "a.jsonl:1: the same input is repeated at a.jsonl:2, a.jsonl:3, a.jsonl:4.",
    )


def test_a_twin_with_other_context_keeps_its_id_when_its_expectation_is_edited(load):
    def ids(expected):
        rows = [{"input": "q", "context": context, "expected": expected} for context in "ab"]
        return [case.id for case in load("a.jsonl", rows).cases]

    assert ids("old") == ids("new")


def test_a_repeated_id_names_both_lines(refusal):
    message = refusal("a.jsonl", [{"id": 1, "input": "p"}, {"id": "1", "input": "q"}])
    assert message.startswith("a.jsonl:2: case `1` repeats the id at a.jsonl:1.")
