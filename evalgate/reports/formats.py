"""The way in: a record and a format's name give the report."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evalgate.errors import UsageError
from evalgate.records.comparison import Comparison
from evalgate.records.history import History
from evalgate.records.record import Record
from evalgate.records.results import CaseResult, Result, SuiteResult
from evalgate.records.runs import MeasuredCase
from evalgate.records.trials import Trial
from evalgate.reports import comparison, history, result
from evalgate.reports.document import SHORTER, Block, Prose
from evalgate.reports.escaping import inert_json
from evalgate.reports.markdown import to_markdown
from evalgate.reports.text import to_text

Subject = Result | History | Comparison
TrialSource = Callable[[SuiteResult], Iterable[Trial]]

_SHORTENED = Prose("Shortened to fit. The saved result has every case.", "quiet")
_SUITE_COMPARISON = {
    "base": True,
    "diff": True,
    "summary": {"by_tag": {"__all__": {"baseline_pass_rate", "change"}}},
    "cases": {"__all__": CaseResult.model_fields.keys() - MeasuredCase.model_fields.keys()},
}
_COMPARISON: dict[str, Any] = {"base_note": True, "suites": {"__all__": _SUITE_COMPARISON}}
# Lists that may be thousands long, written one item a line.
_LONG_LISTS = ("cases", "points", "changes")


def render(
    subject: Subject,
    format: str,
    *,
    color: bool = False,
    verbose: bool = False,
    trials: TrialSource | None = None,
) -> str:
    """`color` and `verbose` are for text. `trials` gives a suite's stored trials, for HTML."""
    match format:
        case "text":
            return to_text(_compose(subject), color, verbose=verbose)
        case "markdown":
            return to_markdown(_compose(subject))
        case "json":
            return to_json(subject)
        case "html":
            from evalgate.reports.html_page import to_page

            return to_page(subject, trials or (lambda _: ()))
        case "junit" if isinstance(subject, Result):
            from evalgate.reports.junit import to_junit

            return to_junit(subject)
    kind = type(subject).__name__.lower()
    junit = "junit, " if isinstance(subject, Result) else ""
    raise UsageError(
        f"A {kind} has no `{format}` format. Use text, markdown, json, {junit}or html."
    )


def fit_markdown(subject: Result, limit: int) -> str:
    """The fullest report within `limit` characters. The verdict and the counts always stay."""
    fitting = (text for text in map(to_markdown, _ever_shorter(subject)) if len(text) <= limit)
    return next(fitting, None) or to_markdown(result.headline(subject, 20))


def _ever_shorter(subject: Result) -> Iterator[Iterable[Block]]:
    yield result.compose(subject)
    yield from ([*result.compose(subject, detail), _SHORTENED] for detail in SHORTER)
    yield [*result.headline(subject), _SHORTENED]
    yield from (result.headline(subject, reason_limit) for reason_limit in (300, 100))


def _compose(subject: Subject) -> Iterable[Block]:
    if isinstance(subject, Result):
        return result.compose(subject)
    return history.compose(subject) if isinstance(subject, History) else comparison.compose(subject)


def to_json(subject: Record) -> str:
    """Writes JSON that reads back as the same record, and that is inert in a log."""
    alone = isinstance(subject, Result) and not subject.compares
    document = subject.model_dump(mode="json", exclude=_COMPARISON if alone else None)
    return inert_json(_indented(document, "")) + "\n"


def _indented(value: Any, margin: str, key: str = "") -> str:
    inner = margin + "  "
    if value and isinstance(value, dict):
        items = [f"{_line(name)}: {_indented(item, inner, name)}" for name, item in value.items()]
    elif value and isinstance(value, list):
        items = [_line(item) if key in _LONG_LISTS else _indented(item, inner) for item in value]
    else:
        return _line(value)
    start, end = "{}" if isinstance(value, dict) else "[]"
    body = f",\n{inner}".join(items)
    return f"{start}\n{inner}{body}\n{margin}{end}"


_line = json.JSONEncoder(ensure_ascii=False).encode
