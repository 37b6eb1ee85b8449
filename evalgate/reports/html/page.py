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
from evalgate.records.results import CaseResult, Result, SuiteResult
from evalgate.reports import cards, commands, comparison, history, measures, result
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
    spans,
)
from evalgate.reports.escaping import escape_html, inert_json
from evalgate.reports.html import cases, plots
from evalgate.reports.html.cases import Row, TrialSource

_DETAIL = Detail(rows=500)
_NO_CARDS = Detail(cards=0)
_SCRIPTS = ("common.js", "case.js", "cases.js", "history.js")
_MOST_REASONS, _MOST_LINKS = 8, 12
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
    return files("evalgate.reports.html").joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _wrap(tag: str, blocks: Iterable[Block]) -> str:
    inside = to_html(blocks)
    return inside and f"<{tag}>{inside}</{tag}>"


def _result(subject: Result, trials: TrialSource) -> Iterator[str]:
    suites = result.evaluated(subject)

    def named(suite: SuiteResult, inside: str) -> str:
        name = f'<p class="suite">{escape_html(suite.full_name)}</p>' if len(suites) > 1 else ""
        return inside and f"<section>{name}{inside}</section>"

    top = to_html(result.headline(subject)) + _broken(subject)
    said = [*commands.for_a_revert(subject), *result.warnings(subject, _DETAIL)]
    yield f"<header>{top}{to_html(said)}</header>"
    for suite in suites:
        yield named(suite, to_html(_pressing(suite, subject)))
    yield _wrap("section", (Prose(f"Note: {note}") for note in result.notes(subject)))
    yield _case_list(cases.of_result(subject, trials))
    for suite in suites:
        plot = plots.by_tag({"Pass rate": suite.summary.by_tag}, _fallen_tags(suite))
        yield named(suite, _with_plot(measures.tags(suite, _DETAIL), plot))
        overall = [*measures.rates(suite, _DETAIL), *measures.spend(suite, _DETAIL)]
        yield named(suite, to_html(overall))
    yield _wrap("footer", [Prose(measures.cost_line(suites), "quiet"), result.footer(subject)])


def _broken(subject: Result) -> str:
    """Each reason with links to its cases, before any one case takes up the screen."""
    sets = [
        (suite, alike)
        for suite in result.evaluated(subject)
        for alike in cards.by_reason(cards.broken(suite))
    ]
    items = [
        f"<li>{_links(subject, suite, alike)} "
        f'<span class="as-written">{escape_html(clip(cards.shared_reason(alike), 200))}</span>'
        "</li>"
        for suite, alike in sets[:_MOST_REASONS]
    ]
    if more := sum(len(alike) for _, alike in sets[_MOST_REASONS:]):
        every = escape_html(urlencode({"state": "regressed"}))
        items.append(f'<li><a href="#{every}">and {counted(more, "more case")}</a></li>')
    return f'<ul class="broken">{"".join(items)}</ul>' if items else ""


def _links(subject: Result, suite: SuiteResult, alike: Sequence[CaseResult]) -> str:
    keys = [cases.key_of(subject, suite, case) for case in alike[:_MOST_LINKS]]
    links = [
        f'<a href="#{urlencode({"case": key})}">{escape_html(clip(key, 200))}</a>' for key in keys
    ]
    more = len(alike) - len(keys)
    return ", ".join(links) + (f" and {more:,} more" if more else "")


def _pressing(suite: SuiteResult, subject: Result) -> Iterator[Block]:
    """What a reader could miss in the list of cases."""
    yield from result.group(suite, _NO_CARDS)
    if unmeasured := cards.with_verdict(suite, "unmeasured"):
        yield Heading(f"Unmeasured: {counted(len(unmeasured), 'case')}", tone="warning")
        yield cards.bullets(unmeasured, _NO_CARDS)
    yield from measures.metrics(suite, _NO_CARDS)
    yield from commands.next_step(suite, subject)
    yield from result.edits(suite, _DETAIL)


def _fallen_tags(suite: SuiteResult) -> set[str]:
    """Any other tag that is lower than before may be so by chance."""
    fallen = [*cards.broken(suite), *cards.with_verdict(suite, "drifted")]
    return {tag for case in fallen for tag in case.tags}


def _comparison(subject: Comparison, trials: TrialSource) -> Iterator[str]:
    yield _wrap("header", [comparison.headline(subject)])
    yield _wrap("section", comparison.standings(subject))
    yield _case_list(cases.of_comparison(subject, trials), [each.name for each in subject.variants])
    yield _wrap("section", comparison.contrasts(subject))
    yield _wrap("section", measures.of_variants(subject, _DETAIL))
    yield _wrap("section", comparison.spend(subject))
    plot = plots.by_tag({each.name: each.run.summary.by_tag for each in subject.variants})
    if tags := _with_plot(comparison.tags(subject, _DETAIL), plot):
        yield f"<section>{tags}</section>"
    yield _wrap("footer", comparison.remarks(subject))


def _history(subject: History) -> Iterator[str]:
    yield _asset("history.html") if subject.suites else _wrap("header", history.compose(subject))
    for suite in subject.suites:
        lines = enumerate(history.series(suite.points))
        drawn = "".join(plots.over_commits(line, suite.points, number) for number, line in lines)
        yield f'<div data-suite="{escape_html(suite.name)}">'
        yield _wrap("header", [history.heading(suite)])
        yield f'<section class="plots">{drawn}</section>'
        for section in (history.changes, history.flakiest, history.runs):
            blocks = list(section(suite, _DETAIL))
            for title in [block.text for block in blocks if isinstance(block, Heading)][:1]:
                yield f'<section data-table="{escape_html(title)}">{to_html(blocks)}</section>'
        yield "</div>"


def _with_plot(blocks: Iterable[Block], plot: str) -> str:
    blocks = list(blocks)
    heading = to_html(block for block in blocks if isinstance(block, Heading))
    table = to_html(block for block in blocks if not isinstance(block, Heading))
    return plot and f'{heading}<div class="beside">{plot}<div>{table}</div></div>'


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


def inline(line: str) -> str:
    pieces = ((escape_html(piece), is_code) for piece, is_code in spans(line))
    return "".join(f"<code>{piece}</code>" if is_code else piece for piece, is_code in pieces)


def to_html(blocks: Iterable[Block]) -> str:
    return "\n".join(filter(None, map(_draw, blocks)))


def _draw(block: Block) -> str:
    match block:
        case Heading():
            tag = f"h{block.level}"
            return f'<{tag} class="{block.tone or ""}">{inline(block.text)}</{tag}>'
        case Prose():
            return f'<p class="{block.tone or ""}">{inline(block.text)}</p>'
        case Bullets():
            return f"<ul>{''.join(f'<li>{inline(item)}</li>' for item in block.items)}</ul>"
        case Table():
            return _table(block) if block.rows else ""
        case Quote():
            pairs = block.texts.items()
            return "".join(
                f"<h4>{inline(name)}</h4><pre>{escape_html(text)}</pre>" for name, text in pairs
            )
        case Sides():
            # The list of cases draws every case's replies.
            return ""
        case Command():
            return f'<pre class="command">{escape_html(block.text)}</pre>'
        case Fold():
            summary = f"<summary>{inline(block.summary)}</summary>"
            return f"<details>{summary}{to_html(block.blocks)}</details>"


def _table(table: Table) -> str:
    # A narrow page stacks the cells of a wide table, each after its column's name.
    names = [escape_html("".join(piece for piece, _ in spans(name))) for name in table.header]

    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(
            f'<{tag} class="{side}" data-column="{name}">{inline(cell)}</{tag}>'
            for cell, side, name in zip(cells, table.sides, names, strict=False)
        )

    head, body = row("th", table.header), "".join(row("td", cells) for cells in table.rows)
    return (
        f'<div class="scroll{" wide" * (len(names) > _FITS_A_PHONE)}">'
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table></div>"
    )
