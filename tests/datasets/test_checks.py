import textwrap

import pytest

from evalgate.config.checks import parse_check

EXACT = {"ignore_case": False}


def parsed(*tables):
    return tuple(map(parse_check, tables))


def contains(value, **options):
    return {"type": "contains", "value": value, "strip": False, **options}


def test_options_get_types_and_text_stays_as_written(load):
    text = """
    - input: q
      checks:
        - {type: contains, value: no, ignore_case: no}
        - {type: equals, value: 1.10}
        - {type: regex, value: 42}
        - {type: number, value: 3, tolerance: 0.50}
        - {type: json, schema: {maximum: 1.50, additionalProperties: False}}
        - {type: command, argv: [sleep, 1, 0.10]}
        - refusal
    """
    assert load("a.yaml", textwrap.dedent(text)).cases[0].checks == parsed(
        {"type": "contains", "value": "no", **EXACT},
        {"type": "equals", "value": "1.10"},
        {"type": "regex", "value": "42"},
        {"type": "number", "value": 3, "tolerance": 0.5},
        {"type": "json", "schema": {"maximum": 1.5, "additionalProperties": False}},
        {"type": "command", "argv": ["sleep", "1", "0.10"]},
        {"type": "refusal"},
    )


@pytest.mark.parametrize("cell", ['[{""type"": ""length"", ""max"": 9}]', "{type: length, max: 9}"])
def test_checks_in_a_cell(load, cell):
    first, second = load("a.csv", f'input,checks\np,"{cell}"\nq,\n').cases
    assert (first.checks, second.checks) == (parsed({"type": "length", "max": 9}), ())


def test_must_and_refuse(load):
    rows = [{"q": "p", "must": ["a", 3], "refuse": False}, {"q": "q", "must": [], "refuse": True}]
    assert [case.checks for case in load("a.jsonl", rows).cases] == [
        parsed({"type": "contains", "value": ["a", "3"]}, {"type": "refusal", "value": False}),
        parsed({"type": "refusal"}),
    ]


def test_patterns_ignore_case(load):
    (case,) = load("a.csv", 'question,must_match,must_not_match\np,[0-9],"[""a|b""]"\n').cases
    assert case.checks == parsed(
        {"type": "regex", "value": "[0-9]", "ignore_case": True},
        {"type": "not_regex", "value": "a|b", "ignore_case": True},
    )


@pytest.mark.parametrize(
    ("cell", "check"),
    [
        ("Paris", {"type": "equals", "value": "Paris", **EXACT}),
        ("python", {"type": "equals", "value": "python", **EXACT}),
        ("note: soon", {"type": "equals", "value": "note: soon", **EXACT}),
        ("contains: Hi {{who}}", contains("Hi Al", **EXACT)),
        ("not-icontains:x", contains("x", negate=True)),
        ("contains-any:a, b", contains(["a", "b"], match="any", **EXACT)),
        ("starts-with:a.", {"type": "regex", "value": r"\Aa\."}),
        ("is-json", {"type": "json", "whole": True}),
        ("similar(0.9):hi", {"type": "similarity", "value": "hi", "threshold": 0.9}),
        ("latency(1500)", {"type": "latency", "max": 1.5}),
        ("grade: is kind", {"type": "judge", "rubric": "is kind"}),
        ("factuality:x", {"type": "judge", "rubric": "correctness", "value": "x"}),
    ],
)
def test_promptfoo_cells(load, cell, check):
    (case,) = load("a.csv", f'who,question,__expected1,__expected2\nAl,q,"{cell}",\n').cases
    assert (case.input, case.checks) == ({"who": "Al", "question": "q"}, parsed(check))


def test_promptfoo_tests_with_defaults(load):
    text = """
    prompts: [unused]
    tests:
      - vars: {topic: tea}
        assert: [{type: equals, value: [1, 2], weight: 2}]
    defaultTest:
      vars: {tone: dry}
      assert: [{type: icontains, value: "{{topic}}"}]
    """
    (case,) = load("a.yaml", textwrap.dedent(text)).cases
    assert case.input == {"tone": "dry", "topic": "tea"}
    assert case.checks == parsed(
        {"type": "equals", "value": [[1, 2]], "whole": True, **EXACT}, contains("tea")
    )


def test_pydantic_evaluators(load):
    text = """
    cases:
      - inputs: q
        evaluators:
          - EqualsExpected
          - Contains: {value: x, case_sensitive: false}
          - MaxDuration: 2
    evaluators:
      - LLMJudge: is kind
    """
    assert load("a.yaml", textwrap.dedent(text)).cases[0].checks == parsed(
        {"type": "equals", **EXACT},
        contains("x"),
        {"type": "latency", "max": 2},
        {"type": "judge", "rubric": "is kind"},
    )


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"__expected": "javascript: output.length > 1"}, "`javascript`"),
        ({"__expected": "contains-json"}, "`contains-json`"),
        ({"__expected": "x", "__prefix": "Say "}, "`__prefix`"),
        ({"assert": [{"type": "rouge-n", "value": "x"}, {"type": "bleu"}]}, "`rouge-n`, `bleu`"),
        ({"assert": [{"type": "not-contains-all", "value": ["x"]}]}, "`not-contains-all`"),
        ({"assert": [{"type": "is-json", "transform": "x"}]}, "`is-json with transform`"),
        ({"assert": [{"type": "equals", "value": "{{a | trim}}"}]}, "Nunjucks"),
        ({"assert": [{"type": "equals", "value": "file://x.txt"}]}, "file://x.txt"),
        ({"assert": [{"type": "is-json"}], "options": {"transform": "x"}}, "`options.transform`"),
        ({"evaluators": [{"IsInstance": "Reply"}, "Concise"]}, "`IsInstance`, `Concise`"),
    ],
)
def test_a_check_that_we_lack_is_refused_by_name(load, refusal, fields, name):
    rows = [{"id": "x", "input": "q", **fields}]
    message = refusal("a.jsonl", rows)
    assert message.startswith("a.jsonl:1: case `x`: evalgate has no equivalent of")
    assert name in message
    assert load("a.jsonl", rows, checks="").cases[0].checks == ()


LOST = {
    "expcted": "  input: q\n  expcted: a\n",
    "`check`": "  input: q\n  expected: a\n  check: [{type: refusal}]\n",
    "chekcs": "  input: q\n  chekcs: [refusal]\n",
    "assertions": "  input: q\n  assertions: [{type: is-json}]\n",
    "must_not_contain": "  input: q\n  must_not_contain: [a]\n",
    "`graders`": "  input: q\n  graders: [{type: contains, value: a}]\n",
    "unknown key `vaule`": "  input: q\n  checks: [{type: contains, vaule: a}]\n",
    "`checks` is empty": "  input: q\n  checks:\n",
    "like a check of": "  input: q\n  checks:\n  - type: refusal\n- type: contains\n",
    "`value` stands after": "  input: q\n  checks:\n  - type: contains\n  value: a\n",
    "outside `checks`": "  input: q\n  type: contains\n  value: a\n",
    "`checks` stands inside `input`": "  input:\n    a: b\n    checks: [{type: refusal}]\n",
    "`assert` stands inside `vars`": "  vars:\n    a: b\n    assert: [{type: python}]\n",
    "`checks` stands inside": "  input: |\n    q\n    checks:\n      - type: refusal\n",
    "`expected` stands inside the text": "  input: |\n    q\n    expected: a\n",
    "`expected` stands inside `input`": "  input:\n    a: b\n    expected: a\n",
    "outside every case": "  input: q\nchecks:\n- type: refusal\n",
    "not valid YAML": "  input: q\n    expected: a\n",
    "appears twice": "  input: q\n  checks:\n  - type: refusal\n    type: json\n",
}


@pytest.mark.parametrize("cause", LOST)
def test_a_lost_check_is_refused_naming_the_case(refusal, cause):
    message = refusal(
        "a.yaml", f"cases:\n- {{id: ok, input: p, expected: a}}\n- id: x\n{LOST[cause]}"
    )
    assert cause in message
    assert "case `x`" in message


def test_honest_fields_are_not_taken_for_slips(load):
    row = {"input": {"checks": ["oil"]}, "chunks": "a", "asset": "b", "expected_tools": ["c"]}
    assert list(load("a.yaml", [row]).cases[0].extra) == ["chunks", "asset", "expected_tools"]
    assert load("a.csv", "input,check\nq,no. 12\n", checks="").cases[0].extra == {"check": "no. 12"}
