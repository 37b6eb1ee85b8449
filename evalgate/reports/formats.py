"""The way in: a record and a format's name give the report. Each loads only what it needs."""

import json
from collections.abc import Callable, Iterable
from itertools import chain
from pkgutil import resolve_name
from typing import Any

from evalgate.errors import UsageError
from evalgate.records.record import Record
from evalgate.records.results import CaseResult, Result, SuiteResult
from evalgate.records.runs import MeasuredCase
from evalgate.records.trials import Trial
from evalgate.reports.document import SHORTER, Prose
from evalgate.reports.escaping import inert_json
from evalgate.reports.text import to_text

# What lays out each kind of record.
_COMPOSERS = {
    "result": "result:compose",
    "comparison": "comparison:compose",
    "history": "history:compose",
    "culprit": "history:of_bisection",
    "calibration": "calibration:compose",
    "checkup": "previews:compose_checkup",
    "forecast": "previews:compose_forecast",
}
# The fields that the JSON of a command with no gate leaves out.
_OF_A_SUITE = {
    "base": True,
    "diff": True,
    "summary": {"by_tag": {"__all__": {"baseline_pass_rate", "change"}}},
    "cases": {"__all__": CaseResult.model_fields.keys() - MeasuredCase.model_fields.keys()},
}
_COMPARISON: dict[str, Any] = {"base_note": True, "suites": {"__all__": _OF_A_SUITE}}
# Lists that may be thousands long, written one item a line.
_LONG_LISTS = ("cases", "points", "changes")
_line = json.JSONEncoder(ensure_ascii=False).encode


def render(
    subject: Any,
    format: str,
    *,
    color: bool = False,
    verbose: bool = False,
    trials: Callable[[SuiteResult], Iterable[Trial]] | None = None,
) -> str:
    """`color` and `verbose` are for text. `trials` gives a suite's stored trials, for HTML."""
    kind = type(subject).__name__.lower()
    has_page = kind in ("result", "comparison", "history")
    composed = resolve_name(f"evalgate.reports.{_COMPOSERS[kind]}")(subject)
    match format:
        case "json":
            return to_json(subject)
        case "text":
            return to_text(composed, color, verbose=verbose or not has_page)
        case "markdown":
            from evalgate.reports.markdown import to_markdown

            return to_markdown(composed)
        case "html" if has_page:
            from evalgate.reports.html_page import to_page

            return to_page(subject, next(iter(composed)), trials or (lambda _: ()))
        case "junit" if isinstance(subject, Result):
            from evalgate.reports.junit import to_junit

            return to_junit(subject)
    others = ", html" * has_page + ", junit" * isinstance(subject, Result)
    raise UsageError(f"A {kind} has no `{format}` format. Use text, markdown{others} or json.")


def fit_markdown(subject: Result, limit: int) -> str:
    """Gives the fullest report within `limit` characters. The verdict and counts always stay."""
    from evalgate.reports import markdown, result

    shortened = Prose("Shortened to fit. The saved result has every case.", "quiet")
    reports = [
        result.compose(subject),
        *(chain(result.compose(subject, detail), [shortened]) for detail in SHORTER),
        chain(result.headline(subject), [shortened]),
        *(result.headline(subject, reason_limit) for reason_limit in (300, 100, 20)),
    ]
    for text in map(markdown.to_markdown, reports):
        if len(text) <= limit:
            break
    return text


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
        items = [_line(each) if key in _LONG_LISTS else _indented(each, inner) for each in value]
    else:
        return _line(value)
    start, end = "{}" if isinstance(value, dict) else "[]"
    body = f",\n{inner}".join(items)
    return f"{start}\n{inner}{body}\n{margin}{end}"
