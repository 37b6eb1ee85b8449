"""Which fields a check is shown to read."""

import pytest

from evalgate.checks.planning import fields_read
from evalgate.config.checks import parse_check
from evalgate.records.cases import Case
from tests.checks.grading import SUITE, check

CASE = Case(id="a", input="?", expected="Oslo", mapped={"answer": "Oslo"}, extra={"banned": "x"})


def read_by(table, folder):
    suite = SUITE.model_copy(update={"checks": (parse_check(table),)})
    return fields_read(suite, [CASE], folder)["a"] & {"expected", "banned"}


@pytest.mark.parametrize(
    ("table", "read"),
    [
        (check("contains"), {"expected"}),
        (check("contains", "Oslo"), {"expected"}),
        (check("contains", "{{answer}}"), {"expected"}),
        (check("contains", "Thanks"), set()),
        (check("not_contains", "{{banned.0}}"), {"banned"}),
        (check("similarity", "Thanks"), set()),
        (check("command", argv=["cat"]), set()),
        (check("command", argv=["cat"], stdin="{{output}} {{expected}}"), {"expected"}),
        (check("judge"), {"expected"}),
        (check("judge", "Rome", rubric="correctness"), set()),
        (check("judge", rubric="safety"), set()),
        (check("judge", rubric="Does it avoid {{banned}}?"), {"banned"}),
        (check("judge", rubric="Does it agree with the reference?"), {"expected"}),
    ],
)
def test_a_check_reads_what_its_settings_name(table, read, tmp_path):
    assert read_by(table, tmp_path) == read


@pytest.mark.parametrize(
    ("body", "read"),
    [
        ("return len(output) < 9, 'expected'", set()),
        ("return json.loads(output)['answer'] and case['id']", set()),
        ("return case['expected'] in output", {"expected"}),
        ("return case.get('answer', '') in output", {"expected"}),
        ("return helper(case)", {"banned"}),
        ("return any(case[key] in output for key in ['expected'])", {"expected"}),
        ("return SimpleNamespace(**case).expected", {"expected"}),
        ("return ask('Is it {expected}?'.format(**case))", {"expected"}),
    ],
)
def test_python_code_reads_the_fields_that_it_names(body, read, tmp_path):
    source = f"def helper(row): return row['banned']\ndef grade(case, output): {body}\n"
    (tmp_path / "mine.py").write_text(source)
    assert read_by(check("python", function="mine:grade"), tmp_path) == read
