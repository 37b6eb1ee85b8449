"""One file that needs no network, for a result, a comparison or a history."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from string import Template
from urllib.parse import urlencode

from evalgate.prose import clip, counted
from evalgate.records.comparison import Comparison
from evalgate.records.history import History
from evalgate.records.metrics import written
from evalgate.records.results import Result, SuiteResult
from evalgate.reports import (
    cards,
    commands,
    comparison,
    history,
    html_cases,
    html_plots,
    measures,
    result,
)
from evalgate.reports.document import (
    Block,
    Bullets,
    Command,
    Detail,
    Fold,
    Heading,
    Prose,
    Quote,
    Sides,
    Table,
    code,
    spans,
)
from evalgate.reports.escaping import escape_html, inert_json
from evalgate.reports.html_cases import Row, TrialSource

_DETAIL = Detail(rows=500)
_NO_CARDS = Detail(cards=0)
_SCRIPTS = ("common.js", "case.js", "cases.js", "tables.js")
_MOST_REASONS, _MOST_LINKS = 8, 12
_MOVED_COLUMNS = ("Case", "Metric", "Before", "Now", "Change")
_FITS_A_PHONE = 3


def to_page(subject: Result | History | Comparison, trials: TrialSource) -> str:
    if isinstance(subject, Result):
        title = f"{result.outcome(subject)}: {subject.reason}"
        parts = _result(subject, trials)
    elif isinstance(subject, Comparison):
        title, parts = comparison.headline(subject).text, _comparison(subject, trials)
    else:
        title, parts = "History", _history(subject)
    style, script = _asset("report.css"), "\n".join(map(_asset, _SCRIPTS))
    return Template(_asset("page.html")).substitute(
        title=escape_html("".join(piece for piece, _ in spans(title))),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        body="\n".join(filter(None, parts)),
    )


def _asset(name: str) -> str:
    return files("evalgate.reports").joinpath(f"html/{name}").read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _wrap(tag: str, blocks: Iterable[Block]) -> str:
    inside = _to_html(blocks)
    return inside and f"<{tag}>{inside}</{tag}>"


def _result(subject: Result, trials: TrialSource) -> Iterator[str]:
    suites = result.evaluated(subject)

    def named(suite: SuiteResult, inside: str) -> str:
        name = f'<p class="suite">{escape_html(suite.full_name)}</p>' if len(suites) > 1 else ""
        return inside and f"<section>{name}{inside}</section>"

    top = _to_html(result.headline(subject)) + _broken(subject)
    said = [*result.warnings(subject, _DETAIL), *commands.next_step(subject)]
    yield f"<header>{top}{_to_html(said)}</header>"
    for suite in suites:
        yield named(suite, _to_html(_pressing(suite)) + _moved(subject, suite))
    yield _wrap("section", (Prose(f"Note: {note}") for note in result.notes(subject)))
    yield _case_list(html_cases.of_result(subject, trials))
    for suite in suites:
        plot = html_plots.by_tag({"Pass rate": suite.summary.by_tag}, _fallen_tags(suite))
        yield named(suite, _with_plot(measures.tags(suite, _DETAIL), plot))
        overall = [*measures.overall(suite)]
        overall += () if _leads_with_metrics(suite) else measures.metrics(suite, _NO_CARDS)
        yield named(suite, _to_html(overall))
    yield _wrap("footer", [result.footer(subject, 0, measures.cost_line(suites))])


def _broken(subject: Result) -> str:
    """Each reason with links to its cases, before any one case takes up the screen."""
    sets = [
        (suite, [case.id for case in alike], cards.shared_reason(alike), cards.verdict(alike[-1]))
        for suite in result.evaluated(subject)
        for alike in cards.by_reason(cards.broken(suite))
    ] + [
        (suite, [case.id for case in metric.moved_most], f"moved most in {metric.name}", "moved")
        for suite in result.evaluated(subject)
        for metric in suite.metrics
        if metric.blocked and metric.moved_most
    ]
    items = []
    for suite, ids, reason, state in sets[:_MOST_REASONS]:
        links = ", ".join(_link(html_cases.key_of(subject, suite, id)) for id in ids[:_MOST_LINKS])
        more = _link_to_more(len(ids[_MOST_LINKS:]), state)
        said = escape_html(clip(reason, 200))
        items.append(f'<li>{links} {more} <span class="as-written">{said}</span></li>')
    if rest := sets[_MOST_REASONS:]:
        items.append(f"<li>{_link_to_more(sum(len(each[1]) for each in rest), rest[0][3])}</li>")
    return f'<ul class="broken">{"".join(items)}</ul>' if items else ""


def _link(key: str) -> str:
    return f'<a href="#{urlencode({"case": key})}">{escape_html(clip(key, 200))}</a>'


def _link_to_more(count: int, state: str) -> str:
    """It leads to the list of cases, which `state` narrows if it is a verdict."""
    return f'<a href="#state={state}">and {count:,} more</a>' if count else ""


def _moved(subject: Result, suite: SuiteResult) -> str:
    """Draws a table of the cases behind each metric that moved, which any column sorts."""
    rows = []
    for metric in filter(measures.needs_its_cases, suite.metrics):
        for case in metric.moved_most:
            figures = "".join(
                f'<td class="r" data-column="{column}" data-value="{value}">'
                f"{'+' * (column == 'Change' and value > 0)}{written(metric.name, value)}</td>"
                for column, value in zip(
                    _MOVED_COLUMNS[2:], (case.base, case.now, case.now - case.base), strict=True
                )
            )
            rows.append(
                f'<tr><td class="l">{_link(html_cases.key_of(subject, suite, case.id))}</td>'
                f'<td class="l" data-column="Metric">{_inline(code(metric.name))}</td>{figures}'
            )
    head = "".join(
        f'<th class="{side}"><button>{name}</button></th>'
        for name, side in zip(_MOVED_COLUMNS, "llrrr", strict=True)
    )
    table = f"<table><thead><tr>{head}</thead><tbody>{''.join(rows)}</tbody></table>"
    return f'<h2>Cases that moved</h2><div class="scroll sortable">{table}</div>' if rows else ""


def _leads_with_metrics(suite: SuiteResult) -> bool:
    return any(each.limit or measures.needs_its_cases(each) for each in suite.metrics)


def _pressing(suite: SuiteResult) -> Iterator[Block]:
    """What a reader could miss in the list of cases."""
    yield from result.group(suite, _NO_CARDS)
    if unmeasured := cards.with_verdict(suite, "unmeasured"):
        yield Heading(f"Unmeasured: {counted(len(unmeasured), 'case')}", tone="warning")
        yield cards.bullets(unmeasured, _NO_CARDS)
    if _leads_with_metrics(suite):
        yield from measures.metrics(suite, _NO_CARDS)
    yield from result.edits(suite, _DETAIL)


def _fallen_tags(suite: SuiteResult) -> set[str]:
    """Any other tag that is lower than before may be so by chance."""
    fallen = [*cards.broken(suite), *cards.with_verdict(suite, "drifted")]
    return {tag for case in fallen for tag in case.tags}


def _comparison(subject: Comparison, trials: TrialSource) -> Iterator[str]:
    yield _wrap("header", [comparison.headline(subject)])
    yield _wrap("section", comparison.standings(subject))
    yield _case_list(
        html_cases.of_comparison(subject, trials), [each.name for each in subject.variants]
    )
    yield _wrap("section", comparison.contrasts(subject))
    yield _wrap("section", comparison.spend(subject))
    plot = html_plots.by_tag({each.name: each.run.summary.by_tag for each in subject.variants})
    if tags := _with_plot(comparison.tags(subject, _DETAIL), plot):
        yield f"<section>{tags}</section>"
    yield _wrap("footer", comparison.remarks(subject))


def _history(subject: History) -> Iterator[str]:
    yield _asset("history.html") if subject.suites else _wrap("header", history.compose(subject))
    for suite in subject.suites:
        lines = enumerate(history.series(suite.points))
        drawn = "".join(
            html_plots.over_commits(line, suite.points, number) for number, line in lines
        )
        yield f'<div data-suite="{escape_html(suite.name)}">'
        yield _wrap("header", [history.heading(suite)])
        yield f'<section class="plots">{drawn}</section>'
        for section in (history.falls, history.recoveries, history.flakiest, history.runs):
            blocks = list(section(suite, _DETAIL))
            for title in [block.text for block in blocks if isinstance(block, Heading)][:1]:
                yield f'<section data-table="{escape_html(title)}">{_to_html(blocks)}</section>'
        yield "</div>"


def _with_plot(blocks: Iterable[Block], plot: str) -> str:
    blocks = list(blocks)
    heading = _to_html(block for block in blocks if isinstance(block, Heading))
    table = _to_html(block for block in blocks if not isinstance(block, Heading))
    return table and f'{heading}<div class="beside">{plot}<div>{table}</div></div>'


def _case_list(rows: list[Row], variants: Sequence[str] = ()) -> str:
    if not rows:
        return ""
    # Trials are most of the bytes, so they stand apart, to be parsed only when they are needed.
    trials = [row.pop("trials") for row in rows]
    names = "".join(f"<span>{escape_html(name)}</span>" for name in variants)
    return Template(_asset("cases.html")).substitute(
        columns=names and f'<div class="columns"><span class="cells">{names}</span></div>',
        cases=_data(rows),
        trials=_data(trials),
    )


def _data(value: object) -> str:
    document = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    # With no `<`, nothing in it can end its script element.
    return inert_json(document).replace("<", "\\u003c")


def _inline(line: str) -> str:
    pieces = ((escape_html(piece), is_code) for piece, is_code in spans(line))
    return "".join(f"<code>{piece}</code>" if is_code else piece for piece, is_code in pieces)


def _to_html(blocks: Iterable[Block]) -> str:
    return "\n".join(filter(None, map(_draw, blocks)))


def _draw(block: Block) -> str:
    match block:
        case Heading():
            tag = f"h{block.level}"
            return f'<{tag} class="{block.tone or ""}">{_inline(block.text)}</{tag}>'
        case Prose():
            return f'<p class="{block.tone or ""}">{_inline(block.text)}</p>'
        case Bullets():
            return f"<ul>{''.join(f'<li>{_inline(item)}</li>' for item in block.items)}</ul>"
        case Table():
            return _table(block) if block.rows else ""
        case Quote() | Sides():
            # The list of cases draws every case's replies.
            return ""
        case Command():
            return f'<pre class="command">{escape_html(block.text)}</pre>'
        case Fold():
            summary = f"<summary>{_inline(block.summary)}</summary>"
            return f"<details>{summary}{_to_html(block.blocks)}</details>"


def _table(table: Table) -> str:
    # A narrow page stacks the cells of a wide table, each after its column's name.
    names = [escape_html("".join(piece for piece, _ in spans(name))) for name in table.header]

    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(
            f'<{tag} class="{side}" data-column="{name}">{_inline(cell)}</{tag}>'
            for cell, side, name in zip(cells, table.sides, names, strict=False)
        )

    head, body = row("th", table.header), "".join(row("td", cells) for cells in table.rows)
    return (
        f'<div class="scroll{" wide" * (len(names) > _FITS_A_PHONE)}">'
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table></div>"
    )
