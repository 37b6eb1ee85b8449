"""Blocks as GitHub's markdown, in which no text is fetched, linked or notified."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from evalgate.reports import document
from evalgate.reports.document import SAME, Block, Quote, Words, backticked, spans
from evalgate.reports.escaping import inert, visible

_ICONS = {"good": "✅ ", "bad": "❌ ", "warning": "⚠️ "}
_MARKUP = re.compile(r"[\\`*\[\]<>&~#]|(?<![^\W_])_|_(?![^\W_])")
_OPENS_A_BLOCK = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=:](?!\d))")
# GitHub finds mentions, references, addresses, commits and emoji after it has parsed the markdown,
# so no backslash stops it. It leaves code alone.
_LINKABLE = re.compile(r"@|#\d|[a-z]-\d|://|www\.|[0-9a-f]{7}|:[\w+-]+:", re.IGNORECASE)
# cmark stops counting a fence's backticks at 255, so a longer run would close any fence.
_LONG_RUN = re.compile(r"(`{20})`+")
_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff\ufb1d-\ufefc]")
_TALLEST_CELL = 4


def to_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_draw, blocks))) + "\n"


def _draw(block: Block) -> str:
    match block:
        case document.Heading():
            icon = _ICONS.get(block.tone or "", "") if block.level == 1 else ""
            return f"{'#' * (block.level + 1)} {icon}{_inline(block.text)}"
        case document.Prose():
            text = _inline(block.text)
            icon = _ICONS["warning"] if block.tone == "warning" else ""
            return f"<sub>{text}</sub>" if block.tone == "quiet" else icon + text
        case document.Bullets():
            return "\n".join(f"- {_inline(item)}" for item in block.items)
        case document.Table():
            rows = [[_inline(str(cell)) for cell in row] for row in block.rows]
            return _table(block.header, rows, block.sides)
        case document.Quote():
            return _quote(block)
        case document.Replies():
            asked = [f"Input: {cell}" for cell in _cells(block.given)]
            return "\n\n".join([*asked, _parts(block.parts)]).strip()
        case document.Command():
            return _fenced(block.text, "sh")
        case document.Fold():
            summary = f"<summary>{_summary(block.summary)}</summary>"
            return f"<details>\n{summary}\n\n{to_markdown(block.blocks)}\n</details>"


def _pieces(line: str) -> Iterator[tuple[str, bool]]:
    """Splits a line into spans, with every word that GitHub would act on turned into code."""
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
    """Ends a right-to-left id, which the counts after it would otherwise join, backwards."""
    return "&lrm;" if _RIGHT_TO_LEFT.search(name) else ""


def _summary(line: str) -> str:
    """Writes a fold's summary as HTML, since markdown is not read there."""
    escaped = ((html.escape(inert(piece)), is_code) for piece, is_code in _pieces(line))
    return "".join(f"<code>{piece}</code>" if is_code else piece for piece, is_code in escaped)


def _code(text: str) -> str:
    return backticked(_LONG_RUN.sub(r"\1…", inert(text)))


def _fenced(text: str, language: str) -> str:
    text = _LONG_RUN.sub(r"\1…", inert(text))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], sides: str = "") -> str:
    """The rows' cells are markdown already, and the header's are not."""
    if not rows or not header:
        return ""
    rule = ["--:" if side == "r" else ":--" for side in sides.ljust(len(header))]
    every = ([_inline(name) for name in header], rule, *rows)
    # A bar splits a cell even inside a code span.
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in every)
    return "\n".join(f"| {line} |" for line in lines)


def _quote(quote: Quote) -> str:
    """Texts stand side by side, where they wrap. Long ones with no marks keep their shape."""
    plain = {label: text for label, text in quote.texts.items() if isinstance(text, str)}
    if plain == quote.texts and any(text.count("\n") >= _TALLEST_CELL for text in plain.values()):
        fences = (f"{_inline(label)}:\n\n{_fenced(text, 'text')}" for label, text in plain.items())
        return "\n\n".join(fences)
    return _table([*quote.texts], [_cells(quote)])


def _parts(quotes: Sequence[Quote]) -> str:
    columns = max(([*quote.texts] for quote in quotes), key=len, default=[])
    rows = [[_inline(quote.part.removesuffix(SAME)), *_cells(quote), SAME] for quote in quotes]
    return _table(["", *columns], [row[: len(columns) + 1] for row in rows])


def _cells(quote: Quote) -> list[str]:
    return [
        _cell(text, "del" if label == "Before" else "ins") for label, text in quote.texts.items()
    ]


def _cell(words: str | Words | None, tag: str) -> str:
    if words is None:
        return "(none)"
    drawn = ""
    for text, changed in [(words, False)] if isinstance(words, str) else words:
        lines = "<br>".join(line and _code(line) for line in visible(text).split("\n"))
        drawn += f"<{tag}>{lines}</{tag}>" if changed else lines
    if _RIGHT_TO_LEFT.search(drawn):
        return f'<span dir="auto">{drawn}</span>'
    return drawn or "(empty)"
