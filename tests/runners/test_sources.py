import pytest

from evalgate.runners.sources import NodeTestFile


def read(text, *titles):
    return NodeTestFile(text).test_at(1, 1, titles or ["t"])


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("x => f('a', [1,],)", '(x) => f("a", [1])', True),
        ("() => { a(); /* ) */ b() // it's }\n }", "() => { a()\n b(); }", True),
        ("() => f('it\\'s', `b`)", "() => f(\"it's\", 'b')", True),
        ("() => f(`a ${ g({ b: `)` }) }`)", "() => f(`a ${g({b:`)`})}`)", True),
        ("() => f('a b')", "() => f('a  b')", False),
        ("() => f('http://a')", "() => f('http://b')", False),
        ("() => f(/[)'/] a/, 1)", "() => f(/[)'/] a/, 2)", False),
        ("() => f(/a b/)", "() => f(/ab/)", False),
        ("() => f(a / 2, b / 3)", "() => f(a/2, b/3)", True),
        ("() => f(<p>it's</p>,\n 1)", "() => f(<p>it's</p>,\n 2)", False),
        ("() => (a || b) && c", "() => a || (b && c)", False),
    ],
)
def test_only_layout_is_left_out_of_a_test(one, other, is_same):
    first, second = read(f"test('t', {one}); after(1, 2)"), read(f"it('t', {other}, 5000)")
    assert first.words
    assert (first.words == second.words) == is_same


@pytest.mark.parametrize(
    ("title", "shown", "values"),
    [
        ("'costs $5 or 9%s'", "costs $5 or 9%s", []),
        ("`asks ${q} twice`", "asks why twice", ["why"]),
        ("'asks ' + q", "asks why", ["why"]),
        ("c.name", "why", ["why"]),
        ("c['name']", "why", ["why"]),
        ("'$q is %s'", "why is so", ["why", "so"]),
    ],
)
def test_what_a_loop_puts_in_a_title_is_a_parameter(title, shown, values):
    assert read(f"test.each(a, b)({title}, () => {{}})", shown).title_values == values


def test_a_test_is_found_by_its_title_when_its_place_is_wrong():
    file = NodeTestFile("it.each`a`('row $a', one);\nit('another', two);")
    for line in 2, 99:
        assert file.test_at(line, 1, ["row 7"]).words == ["(", "one", ")"]


def test_helpers_and_constants_are_no_tests_own_lines():
    text = (
        "const LIMIT = 1;\n// Why.\ndescribe('a', () => {\n  vi.mock('x', f);\n"
        "  it('b', () => {\n    ok();\n  });\n});"
    )
    assert NodeTestFile(text).own_lines() == {2, 3, 5, 6, 7, 8}
