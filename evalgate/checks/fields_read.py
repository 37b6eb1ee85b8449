"""Which fields of a case its checks are shown to read. No code is imported and no call is made."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evalgate.checks.rubrics import CONTEXT_FIELDS, SHIPPED, read_rubric
from evalgate.checks.structure import structured
from evalgate.config import checks as kinds
from evalgate.config.checks import AnyCheck
from evalgate.config.suites import Suite
from evalgate.errors import UsageError
from evalgate.records.cases import Case
from evalgate.templates import as_text, placeholders

# These compare the reply with their `value`, or else with `expected`.
_COMPARING = (
    *(kinds.Answer, kinds.Choice, kinds.Contains, kinds.Equals, kinds.Regex, kinds.Number),
    *(kinds.TokenF1, kinds.Similarity, kinds.ContextRecall),
)
# A judge is shown the reference under any rubric of the user's own, but one that asks "Is it
# polite?" passes a wrong answer. These words show that a rubric asks about the answer.
_ABOUT_THE_ANSWER = re.compile(
    r"\b(?:references?|expected|ground[ _-]truth|gold(?:en)?|(?:in)?correct(?:ness)?"
    r"|accura(?:te|cy)|(?:right|same|ideal|model|target|true) (?:answer|response|output))\b",
    re.I,
)


def fields_read(suite: Suite, cases: Iterable[Case], folder: Path) -> dict[str, frozenset[str]]:
    """Return, by case id, the names of the fields that some check of the case or its turns reads.

    `expected` is among them only if a check that the user wrote reads it.
    """
    reader = FieldsRead(suite, folder)
    return {
        case.id: frozenset().union(
            *(reader.by(check, case) for check in suite.checks + case.checks),
            *(reader.by(check, case) for turn in case.turns for check in turn.checks),
        )
        for case in cases
    }


def needs_expected(check: AnyCheck) -> bool:
    """Say whether the check cannot work on a case that has no `expected`."""
    if isinstance(check, kinds.Judge):
        by_reference = check.rubric_file is None and check.rubric in (None, "correctness")
        return by_reference and check.value is None
    return isinstance(check, _COMPARING) and getattr(check, "value", None) is None


class FieldsRead:
    """Reads each function's source and each rubric once, however many cases share them."""

    def __init__(self, suite: Suite, folder: Path) -> None:
        self._suite = suite
        self._folder = folder
        self._functions: dict[str, frozenset[str]] = {}
        self._settings: dict[int, frozenset[str]] = {}

    def by(self, check: AnyCheck, case: Case) -> frozenset[str]:
        if id(check) not in self._settings:
            paths = list(self._named_in(check))
            # A template's `order.total` reads `order`, unless a field has a dot in its name.
            self._settings[id(check)] = frozenset([*paths, *(p.partition(".")[0] for p in paths)])
        names = self._settings[id(check)]
        # The expectation may go by the name that it has in the dataset.
        aliases = [name for name in names & case.mapped.keys() if _is_expected(name, case)]
        return names | {"expected"} if aliases or _compares_with_expected(check, case) else names

    def _named_in(self, check: AnyCheck) -> Iterable[str]:
        # The values of a case's own checks are case text, and are not filled in.
        if any(check is shared for shared in self._suite.checks):
            values = [
                getattr(check, key, None) for key in ("value", "arguments", "options", "file")
            ]
            yield from placeholders(as_text(values))
        match check:
            case kinds.CommandCheck():
                yield from placeholders(check.stdin)
            case kinds.PythonCheck():
                yield from self._looked_up_by(check.function)
            case kinds.Judge():
                # A rubric that cannot be read is reported when the judge opens.
                with suppress(UsageError):
                    yield from self._asked_about_by(check)

    def _looked_up_by(self, function: str) -> frozenset[str]:
        from evalgate.checks.reach import reach

        if function not in self._functions:
            self._functions[function] = reach(self._folder, function).keys
        return self._functions[function]

    def _asked_about_by(self, check: kinds.Judge) -> Iterable[str]:
        rubric = read_rubric(check, self._folder)
        is_own = rubric.source not in SHIPPED
        yield from placeholders(rubric.source)
        if is_own or rubric.source == "faithfulness":
            yield from CONTEXT_FIELDS
        if rubric.reference is None and _ABOUT_THE_ANSWER.search(rubric.source):
            yield "expected"


def _is_expected(name: str, case: Case) -> bool:
    return bool(case.mapped[name] == case.expected)


def _compares_with_expected(check: AnyCheck, case: Case) -> bool:
    value = getattr(check, "value", None)
    if isinstance(check, kinds.Json) and value is None:
        return structured(case.expected) is not None
    if isinstance(check, kinds.ToolCalled) and value is None:
        return check.name is None and not check.negate
    return isinstance(check, (*_COMPARING, kinds.Json)) and value in (None, case.expected)
