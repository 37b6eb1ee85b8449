import pytest

from evalgate.history.trends import is_sliding, is_steady, state_changes
from tests.gate.scripted_sampler import rate


def series(text):
    return [rate(counts) for counts in text.split()]


@pytest.mark.parametrize(
    ("runs", "changes"),
    [
        ("", []),
        ("0/5", []),
        ("5/5 5/5 4/5 5/5", []),
        ("5/5 5/5 4/5", []),
        ("4/5 5/5 5/5", []),
        ("3/5 2/5 5/5 3/5 1/5", []),
        ("5/5 0/5", [(1, "passing", "failing")]),
        ("5/5 0/0 0/5", [(2, "passing", "failing")]),
        ("5/5 5/5 0/5 5/5", [(2, "passing", "failing"), (3, "failing", "passing")]),
        ("3/3 3/3 0/3 3/3", [(2, "passing", "failing"), (3, "failing", "passing")]),
        ("5/5 5/5 5/5 2/5 3/5 2/5", [(3, "passing", "flaky")]),
        ("0/5 1/5 0/5 5/5 5/5", [(3, "failing", "passing")]),
        ("1/1 1/1 1/1 0/1 0/1", [(3, "passing", "failing")]),
    ],
)
def test_state_changes(runs, changes):
    assert state_changes(series(runs)) == changes


@pytest.mark.parametrize(
    ("runs", "steady", "sliding"),
    [
        ("", False, False),
        ("5/5 5/5", False, False),
        ("5/5 5/5 5/5", True, False),
        ("0/5 0/5 5/5 5/5 5/5", True, False),
        ("5/5 4/5 5/5 5/5", True, False),
        ("5/5 5/5 5/5 4/5", False, False),
        ("4/5 5/5 4/5 5/5", False, False),
        ("5/5 5/5 5/5 5/5 0/5", False, True),
        ("3/5 4/5 3/5 3/5", False, True),
        ("800/1000 790/1000", False, True),
    ],
)
def test_steady_and_sliding(runs, steady, sliding):
    assert (is_steady(series(runs)), is_sliding(series(runs))) == (steady, sliding)
