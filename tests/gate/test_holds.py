"""What a case is held to, and what it means when both sides fail it."""

from itertools import product

import pytest

from evalgate.gate.control import when_both_fail
from evalgate.gate.holds import Reason, is_stable, why_held
from evalgate.gate.sampler import ControlKind
from evalgate.gate.suspects import Standing
from tests.gate.scripted_sampler import rate

# The record, whether it is stable, whether the base has the case; with a control, and with none.
HOLDS = [
    ("current", True, True, Reason.STABLE, Reason.STABLE),
    ("current", False, True, Reason.NOT_STABLE, Reason.NOT_STABLE),
    ("other grading", True, True, Reason.OTHER_GRADING, Reason.OTHER_GRADING),
    ("other grading", False, True, Reason.NOT_STABLE, Reason.NOT_STABLE),
    ("missing", False, True, Reason.UNRECORDED, Reason.UNGUARDED),
    ("missing", True, True, Reason.UNRECORDED, Reason.UNGUARDED),
    ("missing", False, False, Reason.NEW, Reason.NEW),
    ("own", True, True, Reason.OWN_RECORD, Reason.OWN_RECORD),
    ("own", True, False, Reason.OWN_RECORD, Reason.OWN_RECORD),
    ("own", False, True, Reason.UNRECORDED, Reason.UNGUARDED),
    ("own", False, False, Reason.NOT_STABLE, Reason.NOT_STABLE),
]


@pytest.mark.parametrize(("record", "stable", "on_base", "with_control", "with_none"), HOLDS)
def test_what_a_case_is_held_to(record, stable, on_base, with_control, with_none):
    facts = {"stable": stable, "on_base": on_base}
    assert why_held(record, **facts, has_control=True) is with_control
    assert why_held(record, **facts, has_control=False) is with_none
    for has_control, (sign_off, reason) in product(
        (True, False),
        {"signed": Reason.SIGNED_OFF, "recorded again": Reason.RECORDED_AGAIN}.items(),
    ):
        assert why_held(record, **facts, has_control=has_control, sign_off=sign_off) is reason


def test_only_these_reasons_hold_a_case():
    assert {reason.name: reason.held_to for reason in Reason if reason.held_to} == {
        "STABLE": "record",
        "OTHER_GRADING": "record",
        "OWN_RECORD": "record",
        "RECORDED_AGAIN": "record",
        "UNRECORDED": "base",
    }


@pytest.mark.parametrize(
    ("control", "stable", "other_grading"),
    [
        (ControlKind.NONE, None, None),
        (ControlKind.SHARES_DEPENDENCIES, None, None),
        (ControlKind.INDEPENDENT, Standing.DRIFTED, Standing.UNGUARDED),
        (ControlKind.SAME_TREE, Standing.DRIFTED, Standing.UNGUARDED),
        (ControlKind.UNKNOWN, Standing.BOTH_FAIL, Standing.UNGUARDED),
    ],
)
def test_when_both_sides_fail(control, stable, other_grading):
    assert when_both_fail(Reason.STABLE, control) is stable
    assert when_both_fail(Reason.OTHER_GRADING, control) is other_grading
    assert when_both_fail(Reason.OWN_RECORD, control) is None


@pytest.mark.parametrize(
    ("counts", "under_confirm", "under_strict"),
    [
        ("5/5", True, True),
        ("9/10", True, False),
        ("18/20", True, False),
        ("17/19", False, False),
        ("0/0", False, False),
    ],
)
def test_the_stable_line(counts, under_confirm, under_strict):
    assert is_stable(rate(counts), "confirm") is under_confirm
    assert is_stable(rate(counts), "strict") is under_strict
