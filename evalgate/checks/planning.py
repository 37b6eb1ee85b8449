"""What is known of a case's checks before any runs: their turns, their calls and their scores."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import NamedTuple

from evalgate.checks.choice import Options
from evalgate.checks.fields_read import FieldsRead, needs_expected
from evalgate.config import checks as kinds
from evalgate.config.checks import AnyCheck
from evalgate.config.metrics import SPEND
from evalgate.config.suites import Suite
from evalgate.errors import UsageError
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.templates import as_text

_ANSWER = kinds.Answer.model_construct(type="answer")
_CHOICE = kinds.Choice.model_construct(type="choice")
_CONTAINS = kinds.Contains.model_construct(type="contains")
_JSON = kinds.Json.model_construct(type="json")

# These see every turn of a conversation at once.
_OF_ALL_TURNS = (kinds.ToolCalled, kinds.SkillUsed, kinds.Ceiling, kinds.ContextRecall, kinds.Judge)


class CasePart(NamedTuple):
    """One turn of a conversation, or the whole of a case, and the checks written for it."""

    # Counted from 1. None is the whole case.
    turn: int | None
    # As those checks see it.
    case: Case
    checks: tuple[AnyCheck, ...]


def parts_of(case: Case, suite: Suite) -> list[CasePart]:
    """Return each turn, and then the whole."""
    parts = []
    for number, turn in enumerate(case.turns, 1):
        own = {"input": turn.user, "expected": turn.expected, "checks": turn.checks, "turns": ()}
        parts.append(CasePart(number, case.model_copy(update=own), turn.checks))
    checks = suite.checks + case.checks
    if case.turns and case.expected is None and any(map(needs_expected, checks)):
        case = case.model_copy(update={"expected": case.turns[-1].expected})
    return [*parts, CasePart(None, case, checks)]


def implied_checks(part: CasePart, read: FieldsRead) -> tuple[AnyCheck, ...]:
    """Return the check that `expected` gets, unless a written check is shown to read it."""
    case = part.case
    is_blank = case.expected == [] or not as_text(case.expected).strip()
    if case.expected is None or (is_blank and part.checks):
        return ()
    if any("expected" in read.by(check, case) for check in part.checks):
        return ()
    names_one = case.choices and Options(case.choices).named_by(case.expected) is not None
    return (_CHOICE if names_one else _ANSWER,)


def turns_covered(check: AnyCheck, part: CasePart) -> list[int | None]:
    """Return the turns that a check is applied to. What must not be said, no turn may say."""
    forbids = check.value == check.negate if isinstance(check, kinds.Refusal) else check.negate
    if not forbids or isinstance(check, _OF_ALL_TURNS) or getattr(check, "file", None):
        return [part.turn]
    return [*range(1, len(part.case.turns)), part.turn]


def fingerprinted_checks(case: Case, suite: Suite) -> tuple[AnyCheck, ...]:
    """The checks that a case's fingerprint is made of.

    A bare `expected` counts as `contains` or `json`, whichever check grades it, so that the
    fingerprints in committed baselines stay valid.
    """
    checks = suite.checks + case.checks
    if checks or case.expected is None:
        return checks
    return (_JSON if isinstance(case.expected, dict) else _CONTAINS,)


def paid_calls(case: Case, suite: Suite) -> int:
    """Count the judge and embeddings calls in one trial whose other checks pass."""
    remote = suite.embeddings is not None and suite.embeddings.type != "local"
    return sum(
        len(turns_covered(check, part))
        for part in parts_of(case, suite)
        for check in part.checks
        if isinstance(check, kinds.Judge) or (remote and isinstance(check, kinds.Similarity))
    )


def scoring_checks(suite: Suite, cases: Iterable[Case]) -> dict[str, dict[str, list[AnyCheck]]]:
    """By the score's name, and then by case."""
    found: dict[str, dict[str, list[AnyCheck]]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        of_turns = (check for turn in case.turns for check in turn.checks)
        for check in (*suite.checks, *case.checks, *of_turns):
            if check.metric_name:
                found[check.metric_name][case.id].append(check)
    return dict(found)


def _nearest_metric(name: str, scores: Collection[str]) -> str:
    """Names as short as `f1` have too few letters in common for the usual cutoff."""
    known = {each.casefold(): each for each in (*scores, *SPEND)}
    close = get_close_matches(name.casefold(), known, n=1, cutoff=0.4)
    return (
        f"Did you mean `{known[close[0]]}`?"
        if close
        else f"There are {listed(known.values(), 10)}."
    )


def why_not_given(name: str, scores: Collection[str]) -> str:
    """`scores` are the names that are given."""
    if name == "cost":
        return "its price is unknown. Give the target a `price`, or have it report `usage.cost`"
    if name in SPEND:
        return f"no trial reported its {name}. Have the suite's system report it"
    return f"nothing gives a score of that name. {_nearest_metric(name, scores).rstrip('.')}"


def require_limited_scores(name: str, suite: Suite, cases: Iterable[Case]) -> None:
    limited = [metric for metric in suite.metrics if metric not in SPEND]
    scores = scoring_checks(suite, cases) if limited else {}
    for metric in limited:
        if metric not in scores:
            hint = _nearest_metric(metric, scores)
            raise UsageError(
                f"`suites.{name}.metrics` has a limit on `{metric}`, and no check has that "
                f"`name`. {hint}"
            )
