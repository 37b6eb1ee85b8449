import pytest

from evalgate.config.loading import parse_config
from evalgate.errors import UsageError


def suites_in(text):
    return parse_config(text.encode(), "evalgate.toml").suites


def test_a_runner_has_defaults_that_suit_a_launch():
    suite = suites_in('[suites.a]\nrunner = { type = "pytest" }')["a"]
    assert (suite.concurrency, suite.timeout, suite.retries) == (1, 1800, 1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("trials = 3", "`dataset` is missing. Add it, or a `runner`"),
        ('runner = { type = "pytest" }\ndataset = "a.csv"', "Remove `dataset`, or `runner`"),
        ('runner = { type = "pytest", arg = [] }', "Did you mean `args`"),
        ('runner = { type = "command" }', "`argv` is missing"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(UsageError, match=message):
        suites_in(f"[suites.a]\n{keys}")
