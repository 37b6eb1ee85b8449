"""One file that needs no network: a report's blocks, with a list of its cases or its plots."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import pairwise
from string import Template
from urllib.parse import urlencode

from evalgate.prose import clip
from evalgate.records.comparison import Comparison
from evalgate.records.history import History, Point
from evalgate.records.metrics import written
from evalgate.records.results import Result, SuiteResult
from evalgate.reports import cards, commands, comparison, history, html_cases, measures, result
from evalgate.reports.document import PAGE, Block, Bullets, Detail, Heading, Prose, code
from evalgate.reports.escaping import inert_html, visible
from evalgate.reports.html_blocks import Markup, as_written, box, boxes, plain, to_html
from evalgate.reports.html_cases import TrialSource

_MOST_REASONS, _MOST_LINKS = 8, 12
_HEIGHT, _TOP, _BOTTOM = 170, 12, 28
# A narrow page keeps every third label of a plot.
_MOST_LABELS, _EVERY = 9, 3


def to_page(subject: Result | History | Comparison, title: Heading, trials: TrialSource) -> str:
    if isinstance(subject, Result):
        parts = _of_result(subject, trials)
    elif isinstance(subject, Comparison):
        parts = _of_comparison(subject, trials)
    else:
        parts = _of_history(subject) if subject.suites else iter(boxes([title]))
    style, script = _asset("report.css"), _asset("report.js")
    return Template(_asset("page.html")).substitute(
        title=inert_html(plain(title.text)),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        body=inert_html("\n".join(parts)),
    )


def _asset(name: str) -> str:
    return files("evalgate.reports").joinpath(f"html/{name}").read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _of_result(subject: Result, trials: TrialSource) -> Iterator[str]:
    top = [*result.headline(subject), Bullets([*_broken(subject)]), *result.warnings(subject, PAGE)]
    yield box([*top, *commands.next_step(subject)], "header")
    findings = [result.findings(suite, subject, PAGE) for suite in result.evaluated(subject)]
    yield from (box(pressing) for pressing, _ in findings)
    yield box(_moved(subject))
    yield box(Prose(f"Note: {note}") for note in result.notes(subject))
    if any(suite.cases for suite in subject.suites):
        yield _case_list(html_cases.of_result(subject, trials))
    yield from (box(rest) for _, rest in findings)
    yield to_html([result.footer(subject, 0, measures.cost_line(subject.suites))])


def _of_comparison(subject: Comparison, trials: TrialSource) -> Iterator[str]:
    *blocks, footer = comparison.compose(subject, PAGE)
    top, *rest = boxes(blocks)
    yield from (top, _case_list(html_cases.of_comparison(subject, trials)), *rest)
    yield to_html([footer])


def _of_history(subject: History) -> Iterator[str]:
    yield _filters("cases, commits and dates")
    for suite in subject.suites:
        top, *tables = boxes(history.of_suite(suite, PAGE))
        plots = "".join(_plot(line, suite.points) for line in history.series(suite.points))
        plots = plots and f'<section class="plots">{plots}</section>'
        yield f'<div data-suite="{escape(suite.name)}">{top}{plots}{"".join(tables)}</div>'


def _filters(searched: str) -> str:
    return Template(_asset("filters.html")).substitute(searched=searched)


def _case_list(cases: Iterable[str]) -> str:
    filters = _filters("ids, inputs, outputs and reasons")
    listed = "\n".join(cases)
    return (
        f'<section id="cases"><h2>Cases</h2>{filters}<div id="list">{listed}</div>'
        '<button id="more" hidden>Show more</button></section>'
    )


def _broken(subject: Result) -> Iterator[Markup]:
    """Gives each reason with links to its cases, before any one case takes up the screen."""
    sets = [
        (suite, [case.id for case in alike], cards.shared_reason(alike), alike[-1].state)
        for suite in result.evaluated(subject)
        for alike in cards.by_reason(suite.broken)
    ] + [
        (suite, [case.id for case in metric.moved_most], f"moved most in {metric.name}", "moved")
        for suite in result.evaluated(subject)
        for metric in suite.metrics
        if metric.blocked and metric.moved_most
    ]
    for suite, ids, reason, state in sets[:_MOST_REASONS]:
        links = ", ".join(_link(subject, suite, id) for id in ids[:_MOST_LINKS])
        more = _link_to_more(len(ids[_MOST_LINKS:]), state)
        yield Markup(f"{links} {more} {as_written(clip(reason, 200))}")
    if rest := sets[_MOST_REASONS:]:
        yield Markup(_link_to_more(sum(len(ids) for _, ids, _, _ in rest), rest[0][3]))


def _link(subject: Result, suite: SuiteResult, id: str) -> Markup:
    name = visible(result.name_of(subject, suite, id))
    return Markup(f'<a href="#{urlencode({"case": name})}">{escape(clip(name, 200))}</a>')


def _link_to_more(count: int, state: str) -> str:
    """Links to the list of cases, narrowed to those in `state`."""
    return f'<a href="#state={state}">and {count:,} more</a>' if count else ""


def _moved(subject: Result) -> Iterator[Block]:
    rows = [
        (
            _link(subject, suite, case.id),
            code(metric.name),
            *(written(metric.name, value) for value in (case.base, case.now)),
            "+" * (case.now > case.base) + written(metric.name, case.now - case.base),
        )
        for suite in subject.suites
        for metric in filter(measures.needs_its_cases, suite.metrics)
        for case in metric.moved_most
    ]
    header = ("Case", "Metric", "Before", "Now", "Change")
    return Detail(rows=len(rows)).table(header, rows, "llr", "Cases that moved")


def _plot(line: history.Series, points: Sequence[Point]) -> str:
    """Draws a line on an axis that holds zero, dashed across commits that have no figure."""
    name = escape(line.name)
    bottom = min(0, *line.known)
    top = line.ceiling or max(0, *line.known) or bottom + max(-bottom, 1)
    # Runs may share a commit, so they go by month and day.
    labels = [escape(point.date[5:10] if point.run else point.commit[:7]) for point in points]
    # Places are in percent across and pixels down, so that the text keeps its size at any width.
    x = [f"{(place + 0.5) / len(points):.2%}" for place in range(len(points))]

    def y(value: float) -> int:
        return round(_TOP + (_HEIGHT - _TOP - _BOTTOM) * (top - value) / (top - bottom))

    shapes = [
        f'<line class="grid" x2="100%" y1="{y(value)}" y2="{y(value)}"/>'
        f'<text class="axis" x="-8" y="{y(value) + 4}">{line.write(value) if value else 0}</text>'
        for value in (bottom, (bottom + top) / 2, top)
    ]
    labelled = range(len(points) - 1, -1, -((len(points) - 1) // _MOST_LABELS + 1))
    shapes += [
        f'<text class="{"minor" * bool(count % _EVERY and len(labelled) > _EVERY)}" '
        f'x="{x[place]}" y="{_HEIGHT - 6}">{labels[place]}</text>'
        for count, place in enumerate(labelled)
    ]
    known = [(place, value) for place, value in enumerate(line.values) if value is not None]
    shapes += [
        f'<line class="trend{" gap" * (b - a > 1)}" '
        f'x1="{x[a]}" y1="{y(before)}" x2="{x[b]}" y2="{y(after)}"/>'
        for (a, before), (b, after) in pairwise(known)
    ]
    for place, value in known:
        title = f"{line.write(value)} at {labels[place]} {escape(points[place].subject)}"
        shapes += [f'<circle cx="{x[place]}" cy="{y(value)}" r="4"><title>{title}</title></circle>']
    return (
        f'<h2>{name}</h2><svg class="plot" height="{_HEIGHT}" '
        f'role="img" aria-label="{name} over commits">{"".join(shapes)}</svg>'
    )
