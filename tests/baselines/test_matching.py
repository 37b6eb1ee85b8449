import pytest

from evalgate.records.matching import CaseAt, Moves, Place, match


def cases(text):
    """Each word is an id and a fingerprint of one letter each."""
    return {word[0]: word[1] for word in text.split()}


@pytest.mark.parametrize(
    ("before", "now", "found"),
    [
        ("a1 b2", "a1 b2", "aa bb"),
        ("a1 b2", "x1 b2", "xa bb"),
        ("a1 b2", "a2 b1", "ab ba"),
        ("a1 b2", "a9 b2", "aa bb"),
        ("a1 b2", "x9 b2", "bb"),
        ("a1 b2", "a9 b1 c2", "ba cb"),
        ("a1 b1", "b1 c1", "bb ca"),
    ],
)
def test_content_outranks_the_id(before, now, found):
    assert match(cases(before), cases(now)) == cases(found)


def test_traits_outrank_the_ids_of_twins():
    traits_now = {"a": ["second model"], "b": ["first model"]}
    assert match(cases("a1"), cases("a1 b1"), {"a": ["first model"]}, traits_now) == {"b": "a"}


ONE, OTHER = Place(".", "one"), Place("app", "other")


@pytest.mark.parametrize(
    ("before", "now", "arrived", "gone"),
    [
        (("a1 b2", "c3"), ("a1", "c3 x2"), "xb", ""),
        # A copy is no move, and an id alone is too little to go on.
        (("a1 b2", "c3"), ("a1 b2", "c3 b2"), "", ""),
        (("a1 b2", "c3"), ("a1", "c3 b9"), "", "b"),
        (("a1 b2", ""), ("", "a1 b9"), "aa bb", ""),
    ],
)
def test_a_case_is_followed_to_another_suite(before, now, arrived, gone):
    sides = (dict(zip((ONE, OTHER), map(cases, side), strict=True)) for side in (before, now))
    moves = Moves(*(side.__getitem__ for side in sides), lambda: (ONE, OTHER))
    from_one = {case: at for case, at in moves.origins(OTHER).items() if at.place == ONE}
    assert from_one == {case: CaseAt(ONE, was) for case, was in cases(arrived).items()}
    assert moves.gone(ONE) == [*gone]
