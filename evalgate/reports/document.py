"""The blocks that a report is composed of, once, for text, markdown and HTML to render.

Every string may be untrusted: the renderers escape it. Headings, prose, bullets, cells and fold
summaries are one line each, in which backticks mark code; `code` adds them. Nothing else is markup.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal

from evalgate.prose import clip
from evalgate.reports.escaping import visible

Tone = Literal["good", "bad", "warning", "quiet"]

_LONGEST_LINE = 2000
_CODE_OR_QUOTE = re.compile(r'(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)|(?<!\S)"[^"]*"')


@dataclass(frozen=True)
class Heading:
    """Level 1 is the verdict line, 2 a section, 3 an item within one."""

    text: str
    level: int = 2
    tone: Tone | None = None


@dataclass(frozen=True)
class Prose:
    text: str
    tone: Tone | None = None


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    """Without rows, it is left out."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    # "l" or "r" for each column; the last letter goes for the columns past its end.
    align: str = ""

    @property
    def sides(self) -> str:
        """Exactly one letter for each column. With any other number, GitHub draws no table."""
        columns = len(self.header)
        return self.align.ljust(columns, self.align[-1:] or "l")[:columns]


@dataclass(frozen=True)
class Quote:
    """Texts shown word for word, such as an input and outputs, each under its label."""

    texts: dict[str, str]


# A text in pieces, each with whether it is what changed.
Words = Sequence[tuple[str, bool]]


@dataclass(frozen=True)
class Part:
    """One part of a reply, with a cell for each column, or a single one that goes for both."""

    label: str
    # None where that reply has no such part.
    cells: Sequence[Words | None]
    # The changed words spelt out, for a format that cannot mark them.
    swaps: str = ""


@dataclass(frozen=True)
class Sides:
    """An input, and one or two replies to it side by side. All of it is shown word for word."""

    input: str | None
    columns: Sequence[str]
    parts: Sequence[Part]

    @property
    def only_outputs(self) -> bool:
        return all(part.label == "Output" for part in self.parts)


@dataclass(frozen=True)
class Command:
    """A shell command to copy; see `commands.quote` for its arguments."""

    text: str


@dataclass(frozen=True)
class Fold:
    """Closed until the reader opens it, where the format can do that."""

    summary: str
    blocks: Sequence["Block"]


Block = Heading | Prose | Bullets | Table | Quote | Sides | Command | Fold


def code(text: str) -> str:
    """`text` marked as code, whatever backticks it holds."""
    text = clip(text.replace("\n", "\\n"), 200) if text.strip() else f'"{clip(text, 20)}"'
    return backticked(text)


def backticked(text: str) -> str:
    runs = {len(run) for run in re.findall("`+", text)}
    mark = "`" * next(length for length in count(1) if length not in runs)
    pad = " " if text.strip(" ") and (text[0] in "` " or text[-1] in "` ") else ""
    return f"{mark}{pad}{text}{pad}{mark}"


def spans(line: str) -> Iterator[tuple[str, bool]]:
    """The line's pieces, each with whether it is code. Control characters are spelt out."""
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
