"""What is known of a case's checks before any runs: which they are, and what they read."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from evalgate.checks.rubrics import CONTEXT_FIELDS, read_rubric
from evalgate.checks.structure import structured
from evalgate.config import checks as kinds
from evalgate.config.checks import AnyCheck
from evalgate.config.metrics import SPEND
from evalgate.config.suites import Suite
from evalgate.errors import UsageError
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.templates import as_text, placeholders

# These compare the reply with their `value`, or else with `expected`.
_COMPARING = {
    *("answer", "choice", "contains", "equals", "regex", "number"),
    *("token_f1", "similarity", "context_recall"),
}
# These see every turn of a conversation at once.
_OF_ALL_TURNS = {"tool_call", "skill", "context_recall", "judge", *SPEND}
# The settings in which a suite's check may have placeholders.
_TEMPLATES = ("value", "arguments", "options", "file")
# A judge is shown the reference under any rubric of the user's own, but one that asks "Is it
# polite?" passes a wrong answer. These words show that a rubric asks about the answer.
_ABOUT_THE_ANSWER = re.compile(
    r"\b(?:references?|expected|ground[ _-]truth|gold(?:en)?|(?:in)?correct(?:ness)?"
    r"|accura(?:te|cy)|(?:right|same|ideal|model|target|true) (?:answer|response|output))\b",
    re.I,
)
_ANSWER = kinds.Answer.model_construct(type="answer")
_CHOICE = kinds.Choice.model_construct(type="choice")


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


def checks_of(case: Case, suite: Suite) -> tuple[AnyCheck, ...]:
    """Return every check that is written for a case: the suite's, its own and its turns'."""
    return (*suite.checks, *case.checks, *(check for turn in case.turns for check in turn.checks))


def turns_covered(check: AnyCheck, part: CasePart) -> list[int | None]:
    """Return the turns that a check is applied to. What must not be said, no turn may say."""
    forbids = check.value == check.negate if isinstance(check, kinds.Refusal) else check.negate
    if not forbids or check.type in _OF_ALL_TURNS or getattr(check, "file", None):
        return [part.turn]
    return [*range(1, len(part.case.turns)), part.turn]


def needs_expected(check: AnyCheck) -> bool:
    """Say whether the check cannot work on a case that has no `expected`."""
    if isinstance(check, kinds.Judge):
        by_reference = check.rubric_file is None and check.rubric in (None, "correctness")
        return by_reference and check.value is None
    return check.type in _COMPARING and getattr(check, "value", None) is None


def fields_read(suite: Suite, cases: Iterable[Case], folder: Path) -> dict[str, frozenset[str]]:
    """Return, by case id, the names of the fields that some check of the case or its turns reads.

    `expected` is among them only if a check that the user wrote reads it.
    """
    reader = FieldsRead(suite, folder)
    return {case.id: reader.by(checks_of(case, suite), case) for case in cases}


class FieldsRead:
    """Reads each function's source and each rubric once, however many cases share them."""

    def __init__(self, suite: Suite, folder: Path) -> None:
        self._suite, self._folder = suite, folder
        self._named: dict[object, set[str]] = {}

    def by(self, checks: Iterable[AnyCheck], case: Case) -> frozenset[str]:
        names: set[str] = set()
        for check in checks:
            key = check.function if isinstance(check, kinds.PythonCheck) else id(check)
            if key not in self._named:
                paths = list(self._named_in(check))
                # A template's `order.total` reads `order`, unless a field has a dot in its name.
                self._named[key] = {*paths, *(path.partition(".")[0] for path in paths)}
            names |= self._named[key]
            if _compares_with_expected(check, case):
                names.add("expected")
        # The expectation may go by the name that it has in the dataset.
        if any(case.mapped[name] == case.expected for name in names & case.mapped.keys()):
            names.add("expected")
        return frozenset(names)

    def implied_checks(self, part: CasePart) -> tuple[AnyCheck, ...]:
        """Return the check that `expected` gets, unless a written check is shown to read it."""
        case = part.case
        is_blank = case.expected == [] or not as_text(case.expected).strip()
        is_read = "expected" in self.by(part.checks, case)
        if case.expected is None or is_read or (is_blank and part.checks):
            return ()
        if not case.choices:
            return (_ANSWER,)
        from evalgate.checks.choice import Options

        return (_ANSWER if Options(case.choices).named_by(case.expected) is None else _CHOICE,)

    def _named_in(self, check: AnyCheck) -> Iterable[str]:
        # The values of a case's own checks are case text, and are not filled in.
        if any(check is shared for shared in self._suite.checks):
            yield from placeholders(as_text([getattr(check, key, None) for key in _TEMPLATES]))
        match check:
            case kinds.CommandCheck():
                yield from placeholders(check.stdin)
            case kinds.PythonCheck():
                from evalgate.checks.reach import reach

                yield from reach(self._folder, check.function).keys
            case kinds.Judge():
                # A rubric that cannot be read is reported when the judge opens.
                with suppress(UsageError):
                    rubric = read_rubric(check, self._folder)
                    yield from placeholders(rubric.source)
                    yield from CONTEXT_FIELDS if rubric.sees_context else ()
                    if rubric.reference is None and _ABOUT_THE_ANSWER.search(rubric.source):
                        yield "expected"


def _compares_with_expected(check: AnyCheck, case: Case) -> bool:
    value = getattr(check, "value", None)
    if isinstance(check, kinds.Json) and value is None:
        return structured(case.expected) is not None
    if isinstance(check, kinds.ToolCalled) and value is None:
        return check.name is None and not check.negate
    return (check.type in _COMPARING or check.type == "json") and value in (None, case.expected)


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
    """Return the checks that give a score, by the score's name and then by case."""
    found: dict[str, dict[str, list[AnyCheck]]] = {}
    for case in cases:
        for check in checks_of(case, suite):
            if check.metric_name:
                found.setdefault(check.metric_name, {}).setdefault(case.id, []).append(check)
    return found


def _nearest_metric(name: str, scores: Collection[str]) -> str:
    known = {each.casefold(): each for each in (*scores, *SPEND)}
    # Names as short as `f1` have too few letters in common for the usual cutoff.
    if close := get_close_matches(name.casefold(), known, n=1, cutoff=0.4):
        return f"Did you mean `{known[close[0]]}`?"
    return f"There are {listed(known.values(), 10)}."


def why_not_given(name: str, scores: Collection[str]) -> str:
    """Say why a metric has no figure. `scores` are the names that do have one."""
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
            raise UsageError(
                f"`suites.{name}.metrics` has a limit on `{metric}`, and no check has that "
                f"`name`. {_nearest_metric(metric, scores)}"
            )
