"""The way in: a record and a format's name give the report. Renderers load only when used."""

from collections.abc import Callable, Iterable
from itertools import chain

from evalgate.errors import UsageError
from evalgate.records.comparison import Comparison
from evalgate.records.history import History
from evalgate.records.results import Result, SuiteResult
from evalgate.records.trials import Trial
from evalgate.reports.document import Block, Prose

Subject = Result | History | Comparison
TrialSource = Callable[[SuiteResult], Iterable[Trial]]

_SHORTENED = Prose("Shortened to fit. The saved result has every case.", "quiet")


def render(
    subject: Subject, format: str, *, color: bool = False, trials: TrialSource | None = None
) -> str:
    """`color` is for text. `trials` gives a suite's stored trials, which only HTML shows."""
    match format:
        case "text":
            from evalgate.reports.text import to_text

            return to_text(_compose(subject), color)
        case "markdown":
            from evalgate.reports.markdown import to_markdown

            return to_markdown(_compose(subject))
        case "json":
            from evalgate.reports.json import to_json

            return to_json(subject)
        case "html":
            from evalgate.reports.html.page import to_page

            return to_page(subject, trials or (lambda _: ()))
        case "junit" if isinstance(subject, Result):
            from evalgate.reports.junit import to_junit

            return to_junit(subject)
    kind = type(subject).__name__.lower()
    junit = "junit, " if isinstance(subject, Result) else ""
    raise UsageError(
        f"A {kind} has no `{format}` format. Use text, markdown, json, {junit}or html."
    )


def fit_markdown(result: Result, limit: int) -> str:
    """The fullest report within `limit` characters.

    Whole blocks are dropped, never parts of one. The verdict and the counts always stay, even under
    a limit too small for them.
    """
    from evalgate.reports.detail import SHORTER
    from evalgate.reports.markdown import to_markdown, within
    from evalgate.reports.result import compose, headline

    def attempts() -> Iterable[Iterable[Block]]:
        yield compose(result)
        for detail in SHORTER:
            yield chain(compose(result, detail), [_SHORTENED])
        yield [*headline(result), _SHORTENED]
        for reason_limit in (300, 100):
            yield headline(result, reason_limit)

    fitting = filter(None, (within(blocks, limit) for blocks in attempts()))
    return next(fitting, None) or to_markdown(headline(result, 20))


def _compose(subject: Subject) -> Iterable[Block]:
    if isinstance(subject, Result):
        from evalgate.reports import result

        return result.compose(subject)
    if isinstance(subject, History):
        from evalgate.reports import history

        return history.compose(subject)
    from evalgate.reports import comparison

    return comparison.compose(subject)
