"""The blocks that a report is composed of, once, for text, markdown and HTML to render.

Every string may be untrusted: the renderers escape it. Headings, prose, bullets, cells and fold
summaries are one line each, in which backticks mark code; `code` adds them. Nothing else is markup.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Literal, NamedTuple

from evalgate.prose import clip
from evalgate.reports.escaping import visible

Tone = Literal["good", "bad", "warning", "quiet"]
# A table's cell for a figure that is unknown, or does not apply.
ABSENT = "–"
# It follows the name of a part that is the same in both replies, and so is quoted once.
SAME = "(the same)"

_LONGEST_LINE = 2000
_CODE_OR_QUOTE = re.compile(r'(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)|(?<!\S)"[^"]*"')
_MOST_LINES = 14


class Heading(NamedTuple):
    """Level 1 is the verdict line, 2 a section, 3 an item within one."""

    text: str
    level: int = 2
    tone: Tone | None = None


class Prose(NamedTuple):
    text: str
    tone: Tone | None = None


class Bullets(NamedTuple):
    items: Sequence[str]


class Bar(NamedTuple):
    """A table's cell that holds a pass rate, which the HTML page also draws."""

    text: str
    rate: float
    baseline: float | None = None
    has_fallen: bool = False

    def __str__(self) -> str:
        return self.text


Row = Sequence[str | Bar]


class Table(NamedTuple):
    """A table with no rows is left out."""

    header: Sequence[str]
    rows: Sequence[Row]
    # "l" or "r" for each column; the last letter goes for the columns past its end.
    align: str = ""

    @property
    def sides(self) -> str:
        """Exactly one letter for each column. With any other number, GitHub draws no table."""
        columns = len(self.header)
        return self.align.ljust(columns, self.align[-1:] or "l")[:columns]


# A text in pieces, each with whether it is what changed.
Words = Sequence[tuple[str, bool]]


class Quote(NamedTuple):
    """Texts shown word for word, each under its label. None is a text that does not exist."""

    texts: Mapping[str, str | Words | None]
    # The part of a reply that they are, such as "Turn 2, tool call".
    part: str = ""
    # The changed words spelt out, for a format that cannot mark them.
    swaps: str = ""


class Replies(NamedTuple):
    """An input and the replies to it, part by part, in columns that line up."""

    given: Quote
    parts: Sequence[Quote]


class Command(NamedTuple):
    """A shell command to copy; see `commands.quote` for its arguments."""

    text: str


class Fold(NamedTuple):
    """A fold is closed until the reader opens it. Text shows it only with `--verbose`."""

    summary: str
    blocks: Sequence["Block"]


Block = Heading | Prose | Bullets | Table | Quote | Replies | Command | Fold


def unmarked(words: str | Words) -> str:
    return words if isinstance(words, str) else "".join(text for text, _ in words)


def code(text: str) -> str:
    """Marks `text` as code, whatever backticks it holds."""
    text = clip(text.replace("\n", "\\n"), 200) if text.strip() else f'"{clip(text, 20)}"'
    return backticked(text)


def backticked(text: str) -> str:
    runs = {len(run) for run in re.findall("`+", text)}
    mark = "`" * next(length for length in count(1) if length not in runs)
    pad = " " if text.strip(" ") and (text[0] in "` " or text[-1] in "` ") else ""
    return f"{mark}{pad}{text}{pad}{mark}"


def spans(line: str) -> Iterator[tuple[str, bool]]:
    """Splits a line into pieces, each with whether it is code, and spells out its controls."""
    line = re.sub(r"[\n\t]", " ", visible(clip(line, _LONGEST_LINE))).strip()
    start = 0
    for match in _CODE_OR_QUOTE.finditer(line):
        # Backticks within quotes belong to the text that is quoted.
        if (inner := match[2]) is None:
            continue
        padded = inner[0] == inner[-1] == " " and inner.strip(" ")
        yield line[start : match.start()], False
        yield inner[1:-1] if padded else inner, True
        start = match.end()
    yield line[start:], False


class Detail(NamedTuple):
    """How much a report shows. `SHORTER` gives the order in which it gives things up."""

    # Cases shown with their input and outputs, in each suite.
    cards: int = 10
    # Rows of a table, or items of a list.
    rows: int = 40
    # Parts of one reply: its output, fields, tool calls, passages and turns.
    changes: int = 10
    # Characters of one quoted text.
    characters: int = 600
    # The fold that ends the report, with all that does not explain the verdict.
    background: bool = True
    suites: int = 50
    # The HTML page has a list of all the cases, and plots, in place of the text's own.
    is_page: bool = False

    def prose(self, text: str, tone: Tone | None = None) -> Prose:
        return Prose(clip(text, 2 * self.characters), tone)

    def excerpt(self, text: str) -> str:
        lines = clip(text.strip("\r\n"), self.characters).split("\n")
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 5 : -4] = ["…"]
        return "\n".join(lines)

    def brief(self, text: str) -> str:
        """Shortens a text to fit a table's cell."""
        return clip(text, self.characters // 4)

    def table(
        self, header: Sequence[str], rows: Sequence[Row], align: str = "", title: str = ""
    ) -> Iterator[Block]:
        """Leaves out every column that has nothing in it, and a table that has no row."""
        if not rows:
            return
        if title:
            yield Heading(title)
        kept = [n for n in range(len(header)) if any(row[n] not in ("", ABSENT) for row in rows)]
        sides = Table(header, rows, align).sides
        cells = [[row[n] for n in kept] for row in rows[: self.rows]]
        yield Table([header[n] for n in kept], cells, "".join(sides[n] for n in kept))
        if len(rows) > self.rows:
            yield Prose(f"… and {len(rows) - self.rows:,} more.")

    def bullets(self, items: Sequence[str], at_least: int = 0) -> Bullets:
        limit = max(self.rows, at_least)
        rest = [f"… and {len(items) - limit:,} more."] if len(items) > limit else []
        return Bullets([*(clip(item, 2 * self.characters) for item in items[:limit]), *rest])


FULL = Detail()
PAGE = Detail(cards=0, rows=500, is_page=True)
SHORTER = (
    Detail(rows=15),
    Detail(rows=15, background=False),
    Detail(cards=5, rows=10, changes=5, characters=300, background=False),
    Detail(cards=3, rows=5, changes=3, characters=200, background=False, suites=20),
    Detail(cards=1, rows=3, changes=2, characters=160, background=False, suites=10),
    Detail(cards=0, rows=3, characters=160, background=False, suites=3),
    Detail(cards=0, rows=1, characters=120, background=False, suites=1),
)
