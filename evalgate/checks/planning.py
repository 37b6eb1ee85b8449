"""Which checks a case gets, and which of them cost a call."""

from typing import NamedTuple

from evalgate.checks.choice import Options
from evalgate.checks.structure import structured
from evalgate.config import checks as kinds
from evalgate.config.checks import AnyCheck
from evalgate.config.suites import Suite
from evalgate.records.cases import Case
from evalgate.templates import as_text, placeholders

_ANSWER = kinds.Answer.model_construct(type="answer")
_CHOICE = kinds.Choice.model_construct(type="choice")
_CONTAINS = kinds.Contains.model_construct(type="contains")
_JSON = kinds.Json.model_construct(type="json")

# These compare the output's text with their `value`, or else with `expected`.
_OF_TEXT = (
    *(kinds.Answer, kinds.Choice, kinds.Contains, kinds.Equals),
    *(kinds.Regex, kinds.Number, kinds.TokenF1),
)
_MAY_READ_EXPECTED = (kinds.Judge, kinds.PythonCheck, kinds.CommandCheck, kinds.Similarity)


def checks_for(case: Case, suite: Suite) -> tuple[AnyCheck, ...]:
    """The suite's checks, the case's own, and what `expected` implies. Empty if there is none."""
    return _with_implied(case, suite.checks + case.checks)


def _with_implied(case: Case, checks: tuple[AnyCheck, ...]) -> tuple[AnyCheck, ...]:
    if case.expected is None or (checks and not _is_unread(case, checks)):
        return checks
    if any(map(_says_what_is_right, checks)):
        return checks
    names_one = case.choices and Options(case.choices).named_by(case.expected) is not None
    return (*checks, _CHOICE if names_one else _ANSWER)


class Part(NamedTuple):
    """One turn of a conversation, or the whole of a case, and its checks."""

    # Counted from 1. None is the whole case.
    turn: int | None
    # As those checks see it.
    case: Case
    checks: tuple[AnyCheck, ...]


def parts_of(case: Case, suite: Suite) -> list[Part]:
    """Each turn, and then the whole."""
    parts = []
    for number, turn in enumerate(case.turns, 1):
        own = {"input": turn.user, "expected": turn.expected, "checks": turn.checks, "turns": ()}
        seen = case.model_copy(update=own)
        parts.append(Part(number, seen, _with_implied(seen, turn.checks)))
    if (
        case.turns
        and case.expected is None
        and any(map(needs_expected, suite.checks + case.checks))
    ):
        case = case.model_copy(update={"expected": case.turns[-1].expected})
    return [*parts, Part(None, case, checks_for(case, suite))]


def fingerprinted_checks(case: Case, suite: Suite) -> tuple[AnyCheck, ...]:
    """The checks that a case's fingerprint is made of.

    A bare `expected` counts as `contains` or `json`, whichever check grades it, so that the
    fingerprints in committed baselines stay valid.
    """
    checks = suite.checks + case.checks
    if checks or case.expected is None:
        return checks
    return (_JSON if isinstance(case.expected, dict) else _CONTAINS,)


def leaves_expected_unread(case: Case, suite: Suite) -> bool:
    checks = suite.checks + case.checks
    return any(map(_says_what_is_right, checks)) and _is_unread(case, checks)


def paid_calls(case: Case, suite: Suite) -> int:
    """Judge and embeddings calls in one trial whose other checks pass."""
    remote = suite.embeddings is not None and suite.embeddings.type != "local"
    return sum(
        isinstance(check, kinds.Judge) or (remote and isinstance(check, kinds.Similarity))
        for part in parts_of(case, suite)
        for check in part.checks
    )


def needs_expected(check: AnyCheck) -> bool:
    if isinstance(check, kinds.Judge):
        by_reference = check.rubric_file is None and check.rubric in (None, "correctness")
        return by_reference and check.value is None
    by_value = isinstance(check, (*_OF_TEXT, kinds.Similarity, kinds.ContextRecall))
    return by_value and getattr(check, "value", None) is None


def _is_unread(case: Case, checks: tuple[AnyCheck, ...]) -> bool:
    is_blank = case.expected in (None, []) or not as_text(case.expected).strip()
    return not is_blank and not any(_reads_expected(check, case) for check in checks)


def _reads_expected(check: AnyCheck, case: Case) -> bool:
    if isinstance(check, _MAY_READ_EXPECTED) or needs_expected(check):
        return True
    if isinstance(check, kinds.Json) and check.value is None:
        return structured(case.expected) is not None
    if isinstance(check, kinds.ToolCalled) and check.value is None and check.name is None:
        return not check.negate
    # A template may name it as `expected`, or as the dataset does.
    names = {"expected", *(name for name, value in case.mapped.items() if value == case.expected)}
    templates = as_text([getattr(check, key, None) for key in ("value", "arguments")])
    return any(name.partition(".")[0] in names for name in placeholders(templates))


def _says_what_is_right(check: AnyCheck) -> bool:
    """A positive check of the output's text, with a value of its own."""
    if isinstance(check, kinds.Refusal):
        return check.value != check.negate
    compares = isinstance(check, (*_OF_TEXT, kinds.Json))
    return compares and not check.negate and getattr(check, "value", None) is not None
