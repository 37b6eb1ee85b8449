import pytest

from evalgate.gate.recording import extra_trials, record_status
from tests.gate.scripted_sampler import ScriptedSampler, counts, rate


@pytest.mark.parametrize(
    ("first", "errors", "script", "total"),
    [
        ("5/5", 0, "W", "5/5"),
        ("1/1", 0, "P", "5/5"),
        ("3/5", 2, "EP", "5/5"),
        ("3/3", 0, "W|P", "19/20"),
        ("4/5", 0, "P", "19/20"),
        ("4/5", 0, "C|P", "18/20"),
        ("4/5", 0, "W", "4/7"),
        ("0/1", 0, "W", "0/3"),
        ("3/5", 0, "P", "3/5"),
        ("29/30", 0, "P", "39/40"),
        ("1/5", 4, "P", "1/1"),
        ("4/5", 0, "PP|E", "6/7"),
    ],
)
def test_extra_trials(first, errors, script, total):
    sampler = ScriptedSampler({"a": script})
    assert extra_trials({"a": counts(first, errors)}, sampler) == {"a": rate(total)}


def test_cases_share_their_batches():
    sampler = ScriptedSampler()
    extra_trials({"a": counts("3/3"), "b": counts("1/1")}, sampler)
    assert (len(sampler.batches), sampler.steps) == (1, {"record": 6})


def test_status():
    recorded = [rate(text) for text in ("5/5", "18/20", "1/5", "0/5")]
    assert [record_status(r, "confirm") for r in recorded] == [
        "stable",
        "stable",
        "flaky",
        "failing",
    ]
    assert [record_status(r, "strict") for r in recorded] == ["stable", "flaky", "flaky", "failing"]
