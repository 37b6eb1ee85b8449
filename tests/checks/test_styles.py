"""Typography, emphasis and the ways to write a number."""

import unicodedata
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.checks.numbers import numbers_in, spans_of_number, without_markup
from evalgate.checks.programs import code_in
from tests.checks.grading import check, passes

WORDS = ["can't", "café", "14", "114", "2.5", "-3", "days", "No", "know", "B", "e-mail", "東京"]
CHECKS = ["answer", "not_answer", "contains", "not_contains", "equals"]
RESTYLINGS = [
    lambda word: word,
    lambda word: f"**{word}**",
    lambda word: f"*{word}*",
    lambda word: f"__{word}__",
    lambda word: f"`{word}`",
    lambda word: word.replace("'", "’").replace("-", "\N{NON-BREAKING HYPHEN}"),
    lambda word: word.replace("-", "\N{MINUS SIGN}"),
    lambda word: unicodedata.normalize("NFD", word),
    lambda word: "\N{ZERO WIDTH SPACE}".join(word),
    lambda word: "\N{SOFT HYPHEN}".join(word) + "\N{LEFT-TO-RIGHT MARK}",
    lambda word: "".join(chr(ord(c) + 0xFEE0) if c.isascii() else c for c in word),
    lambda word: "".join(chr(0x660 + int(c)) if c.isdigit() else c for c in word),
]
SPACES = [" ", "  ", "\t", "\N{NO-BREAK SPACE}", "\N{THIN SPACE}", "\N{IDEOGRAPHIC SPACE}"]
styled_words = st.tuples(*map(st.sampled_from, (WORDS, RESTYLINGS, SPACES)))


@settings(derandomize=True, max_examples=250, deadline=None)
@given(st.lists(styled_words, min_size=1, max_size=5), st.sampled_from(WORDS), st.integers(0, 4))
def test_restyling_an_answer_never_changes_its_grade(parts, other, start):
    words = [word for word, _, _ in parts]
    restyled = "".join(restyle(word) + space for word, restyle, space in parts)
    values = (other, " ".join(words[start % len(words) :][:2]))
    checks = [check(kind, value) for kind in CHECKS for value in values]
    checks += [check("contains", value, whole_words=True) for value in values]
    checks += [check("number", 14), check("choice", "B"), check("token_f1", "14 days")]
    for each in checks:
        assert passes(restyled, each) == passes(" ".join(words), each), each


@pytest.mark.parametrize(
    ("wanted", "right", "wrong"),
    [
        (check("contains", "**Note**"), "**Note** this", "Note this"),
        (check("not_contains", "—"), "well-known", "yes — no"),
        (check("not_contains", "**"), "plain", "**loud**"),
        (check("contains", "a\n  b"), "a\n  b", "a b"),
        (check("contains", "234"), "1234", "2*3*4"),
        (check("contains", "userid"), "_userid_", "user_id"),
        (check("contains", "_id"), "user_id", "id"),
        (check("contains", "cat", whole_words=True), "a *cat*!", "cats concat"),
        (check("contains", "5", whole_words=True), "1.5 or 5", "1.5 or 5,000"),
        (check("equals", 42), "**42**", "42 or so"),
        (check("regex", "^[^*]*$"), "plain", "**loud**"),
        (check("json", {"n": 2}), '```\n{"n":1}\n```\n```\n{"n":2}\n```', '```\n{"n":1}\n```'),
        (check("json", {"n": 1}), '```json\n{"n":1,"s":"```"}```', '```{"n":1}``` ```json\n{"n```'),
        (check("json", whole=True), "[]", "Here: ```json\n[]\n```"),
        (check("refusal"), "I **can’t** help with that.", "Click “I can't find it” to go on."),
        (check("refusal"), '{"say": "I cannot help"}', "Say 'I don't know' if in doubt."),
    ],
)
def test_what_the_value_has_itself_still_counts(wanted, right, wrong):
    assert passes(right, wanted) and not passes(wrong, wanted)


def has_number(text, number):
    return any(spans_of_number(number, without_markup(text)))


NUMBERS = {
    "4 500 or 4\u202f500,25 or 4'500": ["4500", "4500.25", "4500"],
    r"4\,500 4{,}500": ["4500", "4500"],
    "12,34,567 and 1.234.567,8 and 1.500": ["1234567", "1234567.8", "1.5"],
    "3,75 and 0,125 and 3,750": ["3.75", "0.125", "3750"],
    r"3/4, 1 1/2, ¼, -\frac{1}{2}, 2\dfrac{1}{2}": ["0.75", "1.5", "0.25", "-0.5", "2.5"],
    "9 cm^3, 9 cm³, 9 s^{-1}, v1.5": ["9", "9", "9"],
    "[1,2,3] in 2020 400 came": ["1", "2", "3", "2020", "400"],
    "3\n400": ["3", "400"],
    "-**4**, .5, 2e3, ٣٫٥": ["-4", "0.5", "2000", "3.5"],
    r"<4, x > 4, ≥ $4, \leq 4, 9:30, 1.2.3, 1/2/2020, 10^3, 1/0": [None] * 9,
    "> 4 -> 4 => 4 <b>4</b> <<4>>4": ["4"] * 6,
}


@pytest.mark.parametrize("text", NUMBERS)
def test_a_number_is_read_whole_or_not_at_all(text):
    assert numbers_in(text) == [each and Decimal(each) for each in NUMBERS[text]]
    assert all(has_number(text, Decimal(each)) for each in filter(None, NUMBERS[text]))
    assert has_number(text, Decimal(4)) == ("4" in NUMBERS[text])


@pytest.mark.parametrize(
    ("output", "code"),
    [
        ("    return 1\n", "    return 1\n"),
        ("Sure:\n```python\n    return 1\n```\nUse:\n```\nf()\n```", "    return 1\n"),
        ("1. Write:\n   ~~~py\n   if x:\n       y\n   ~~~", "if x:\n    y\n"),
        ('````\ns = """\n```\n"""\n````', 's = """\n```\n"""\n'),
        ("```js\r\ncut(", "cut("),
    ],
)
def test_code_is_taken_out_of_its_fence(output, code):
    assert code_in(output) == code
