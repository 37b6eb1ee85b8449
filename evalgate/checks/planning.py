"""Which checks a case gets, and which of them cost a call."""

from evalgate.config.checks import (
    AnyCheck,
    Contains,
    Equals,
    Json,
    Judge,
    Number,
    Regex,
    Similarity,
)
from evalgate.config.suites import Suite
from evalgate.records.cases import Case

_CONTAINS = (Contains.model_construct(type="contains"),)
_JSON = (Json.model_construct(type="json"),)


def checks_for(case: Case, suite: Suite) -> tuple[AnyCheck, ...]:
    """The suite's checks, then the case's own. Empty if there is nothing to check."""
    checks = suite.checks + case.checks
    if checks or case.expected is None:
        return checks
    return _JSON if isinstance(case.expected, dict) else _CONTAINS


def paid_calls(case: Case, suite: Suite) -> int:
    """Judge and embeddings calls in one trial whose other checks pass."""
    remote = suite.embeddings is not None and suite.embeddings.type != "local"
    return sum(
        isinstance(check, Judge) or (remote and isinstance(check, Similarity))
        for check in checks_for(case, suite)
    )


def needs_expected(check: AnyCheck) -> bool:
    if isinstance(check, Judge):
        by_reference = check.rubric_file is None and check.rubric in (None, "correctness")
        return by_reference and check.value is None
    by_value = isinstance(check, Contains | Equals | Regex | Number | Similarity)
    return by_value and getattr(check, "value", None) is None
