"""Blocks as GitHub's markdown, in which no text is fetched, linked or notified."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from evalgate.reports.document import (
    Block,
    Bullets,
    Command,
    Fold,
    Heading,
    Prose,
    Quote,
    Sides,
    Table,
    Words,
    backticked,
    spans,
)
from evalgate.reports.escaping import escape_html, inert, visible

_ICONS = {"good": "✅ ", "bad": "❌ ", "warning": "⚠️ "}
_MARKUP = re.compile(r"[\\`*\[\]<>&~#]|(?<![^\W_])_|_(?![^\W_])")
_OPENS_A_BLOCK = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=:](?!\d))")
# GitHub finds mentions, references, addresses, commits and emoji after it has parsed the markdown,
# so no backslash stops it. It leaves code alone.
_LINKABLE = re.compile(r"@|#\d|[a-z]-\d|://|www\.|[0-9a-f]{7}|:[\w+-]+:", re.IGNORECASE)
# cmark stops counting a fence's backticks at 255, so a longer run would close any fence.
_LONG_RUN = re.compile(r"(`{20})`+")
_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff\ufb1d-\ufefc]")
_MOST_LINES_IN_A_CELL = 4


def to_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_draw, blocks))) + "\n"


def _draw(block: Block) -> str:
    match block:
        case Heading():
            icon = _ICONS.get(block.tone or "", "") if block.level == 1 else ""
            return f"{'#' * (block.level + 1)} {icon}{_inline(block.text)}"
        case Prose():
            text = _inline(block.text)
            icon = _ICONS["warning"] if block.tone == "warning" else ""
            return f"<sub>{text}</sub>" if block.tone == "quiet" else icon + text
        case Bullets():
            return "\n".join(f"- {_inline(item)}" for item in block.items)
        case Table():
            rows = [[_inline(cell) for cell in row] for row in block.rows]
            return _table([_inline(cell) for cell in block.header], rows, block.sides)
        case Quote():
            return _quote(block)
        case Sides():
            return _sides(block)
        case Command():
            return _fenced(block.text, "sh")
        case Fold():
            summary = f"<summary>{_summary(block.summary)}</summary>"
            return f"<details>\n{summary}\n\n{to_markdown(block.blocks)}\n</details>"


def _pieces(line: str) -> Iterator[tuple[str, bool]]:
    """The line's spans, with every word that GitHub would act on turned into code."""
    could_be_math = line.count("$") > 1
    words: list[tuple[str, bool]] = []
    for piece, is_code in spans(line):
        for word in [piece] if is_code else re.split(r"( +)", piece):
            live = _LINKABLE.search(word) or (could_be_math and "$" in word)
            if word:
                words.append((word, is_code or bool(live)))
    # Two code spans that touched would read as one longer run of backticks.
    for is_code, group in groupby(words, key=lambda word: word[1]):
        yield "".join(word for word, _ in group), is_code


def _inline(line: str) -> str:
    text = "".join(
        _code(piece) + _after(piece) if is_code else _MARKUP.sub(r"\\\g<0>", piece)
        for piece, is_code in _pieces(line)
    )
    return _OPENS_A_BLOCK.sub(r"\1\\\2", text)


def _after(name: str) -> str:
    """Counts that follow a right-to-left id would otherwise join it, and read backwards."""
    return "&lrm;" if _RIGHT_TO_LEFT.search(name) else ""


def _summary(line: str) -> str:
    """A summary is HTML, where markdown is not read."""
    escaped = ((escape_html(piece), is_code) for piece, is_code in _pieces(line))
    return "".join(f"<code>{piece}</code>" if is_code else piece for piece, is_code in escaped)


def _code(text: str) -> str:
    return backticked(_LONG_RUN.sub(r"\1…", inert(text)))


def _fenced(text: str, language: str) -> str:
    text = _LONG_RUN.sub(r"\1…", inert(text))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], sides: str) -> str:
    if not rows or not header:
        return ""
    rule = ["--:" if side == "r" else ":--" for side in sides]
    # A bar splits a cell even inside a code span.
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, rule, *rows))
    return "\n".join(f"| {line} |" for line in lines)


def _quote(quote: Quote) -> str:
    """Short texts stand side by side, where they wrap; longer ones keep their shape in fences."""
    labels = [_inline(label) for label in quote.texts]
    texts = [visible(text) for text in quote.texts.values()]
    if any(text.count("\n") >= _MOST_LINES_IN_A_CELL for text in texts):
        pairs = zip(labels, texts, strict=True)
        return "\n\n".join(f"{label}:\n\n{_fenced(text, 'text')}" for label, text in pairs)
    return _table(labels, [[_cell([(text, False)]) for text in texts]], "l" * len(texts))


def _sides(sides: Sides) -> str:
    columns = [_inline(column) for column in sides.columns]
    rows = []
    for part in sides.parts:
        tags = ("del", "ins")
        cells = [_cell(words, tag) for words, tag in zip(part.cells, tags, strict=False)]
        rows.append([_inline(part.label), *cells, *["(the same)"] * (len(columns) - len(cells))])
    asked = None if sides.input is None else _cell([(sides.input, False)])
    if sides.only_outputs:
        header, row = columns, rows[0][1:] if rows else []
        if asked:
            header, row = ["Input", *header], [asked, *row]
        return _table(header, [row], "l" * len(header))
    header = ["", *columns]
    table = _table(header, rows, "l" * len(header))
    return f"Input: {asked}\n\n{table}" if asked else table


def _cell(words: Words | None, tag: str = "") -> str:
    if words is None:
        return "(none)"
    drawn = ""
    for text, changed in words:
        lines = "<br>".join(line and _code(line) for line in visible(text).split("\n"))
        drawn += f"<{tag}>{lines}</{tag}>" if changed else lines
    if any(_RIGHT_TO_LEFT.search(text) for text, _ in words):
        return f'<span dir="auto">{drawn}</span>'
    return drawn or "(empty)"
