"""Blocks as HTML. Whoever puts the page together passes all of it through `inert_html`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from html import escape

from evalgate.reports import document
from evalgate.reports.document import Bar, Block, Heading, Quote, Table, Words, spans

_FITS_A_PHONE = 3
_QUOTATION = re.compile(r"`[^`\n]+`|&quot;[^\n]+?&quot;|“[^”\n]+”")


class Markup(str):
    """A bullet, a label or a table's cell that is HTML already."""


def to_html(blocks: Iterable[Block]) -> str:
    return "\n".join(map(_draw, blocks))


def box(blocks: Iterable[Block], tag: str = "section") -> str:
    inside = to_html(blocks)
    return inside and f"<{tag}>{inside}</{tag}>"


def boxes(blocks: Iterable[Block]) -> list[str]:
    """Draws each heading, and all that follows it, in a box of its own."""
    groups: list[list[Block]] = []
    for block in blocks:
        if isinstance(block, Heading):
            groups.append([])
        groups[-1].append(block)
    return [box(groups[0], "header"), *map(box, groups[1:])]


def _draw(block: Block) -> str:
    match block:
        case Heading(text, level, tone):
            return f'<h{level} class="{tone or ""}">{_inline(text)}</h{level}>'
        case document.Prose(text, tone):
            return f'<p class="{tone or ""}">{_inline(text)}</p>'
        case document.Bullets(items):
            return f"<ul>{''.join(f'<li>{_inline(item)}</li>' for item in items)}</ul>"
        case Table():
            return _table(block) if block.rows else ""
        case Quote(texts, part):
            labels = (" · ".join(filter(None, (part, label))) for label in texts)
            return f'<div class="sides">{"".join(map(pane, labels, texts.values()))}</div>'
        case document.Replies(given, parts):
            return to_html([given, *parts])
        case document.Command(text):
            return f'<pre class="command">{escape(text)}</pre>'
        case document.Fold(summary, blocks):
            return f"<details><summary>{_inline(summary)}</summary>{to_html(blocks)}</details>"


def _inline(line: str | Bar) -> str:
    if isinstance(line, Markup):
        return line
    if isinstance(line, Bar):
        return _bar(line)
    pieces = ((escape(piece), is_code) for piece, is_code in spans(line))
    return "".join(f"<code>{piece}</code>" if is_code else piece for piece, is_code in pieces)


def plain(line: str) -> str:
    """Gives a line for a place that takes no elements, such as an attribute."""
    return escape("".join(piece for piece, _ in spans(line)))


@lru_cache
def as_written(text: str) -> str:
    """Keeps a sentence's lines and backticks. What it quotes keeps its own direction."""
    isolated = _QUOTATION.sub(r'<span class="quoted">\g<0></span>', escape(text))
    return f'<span class="as-written">{isolated}</span>'


def pane(label: str, words: str | Words | None, below: str = "") -> str:
    if words is None:
        text = '<span class="quiet">(none)</span>'
    elif isinstance(words, str):
        text = escape(words)
    else:
        text = "".join(f"<mark>{escape(w)}</mark>" if new else escape(w) for w, new in words)
    title = label if isinstance(label, Markup) else escape(label)
    tone = ' class="was"' if label.endswith("Before") else ""
    # A browser drops the first line break in a `pre`, which must not be the text's own.
    return f"<div><h4>{title}</h4><pre{tone}>\n{text}</pre>{below}</div>"


def _table(table: Table) -> str:
    # A narrow page stacks the cells of a wide table, each after its column's name.
    names = [*map(plain, table.header)]

    def row(tag: str, cells: document.Row) -> str:
        return "<tr>" + "".join(
            f'<{tag} class="{side}" data-column="{name}">{_inline(cell)}</{tag}>'
            for cell, side, name in zip(cells, table.sides, names, strict=False)
        )

    head, body = row("th", table.header), "".join(row("td", cells) for cells in table.rows)
    return (
        f'<div class="scroll{" wide" * (len(names) > _FITS_A_PHONE)}">'
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table></div>"
    )


def _bar(bar: Bar) -> str:
    shapes = '<rect class="track" y="3" width="100%" height="12" rx="3"/>'
    tone = "bad" if bar.has_fallen else "rate"
    shapes += f'<rect class="{tone}" y="3" width="{bar.rate:.1%}" height="12" rx="3"/>'
    if bar.baseline is not None:
        shapes += f'<line class="tick" x1="{bar.baseline:.1%}" x2="{bar.baseline:.1%}" y2="18"/>'
    return f'<div class="bar"><svg aria-hidden="true">{shapes}</svg>{bar.text}</div>'
