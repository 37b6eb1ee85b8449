"""Blocks as plain text, for terminals and logs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from evalgate.reports import document
from evalgate.reports.document import Block, Bullets, Command, Fold, Heading, Prose, Quote, Table
from evalgate.reports.escaping import inert, visible

_BOLD, _CYAN = "1", "36"
_TONES = {"good": "32", "bad": "31", "warning": "33", "quiet": "2", None: ""}


def to_text(blocks: Iterable[Block], color: bool = False, *, verbose: bool = False) -> str:
    lines = []
    previous: Block | None = None
    every = [*blocks]
    shown = [*_unfolded(every)] if verbose else [b for b in every if not isinstance(b, Fold)]
    if not verbose and len(shown) < len(every) and isinstance(last := shown[-1], Prose):
        # The last line says where the report came from, and then how to see the rest.
        shown[-1] = Prose(f"{last.text} · `--verbose` shows more", last.tone)
    for block, following in zip_longest(shown, shown[1:]):
        if not (text := inert(_draw(block))):
            continue
        if previous is not None and _stands_apart(previous, block, following):
            lines.append("")
        style = _style(block) if color else ""
        lines.append(f"\x1b[{style}m{text}\x1b[0m" if style else text)
        previous = block
    return "\n".join(lines) + "\n"


def _unfolded(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Fold):
            inside = list(_unfolded(block.blocks))
            if inside and not isinstance(inside[0], Heading):
                yield Heading(block.summary)
            yield from inside
        else:
            yield block


def _stands_apart(previous: Block, block: Block, following: Block | None) -> bool:
    if isinstance(block, Heading) or isinstance(previous, Table):
        return True
    if isinstance(block, Prose) and isinstance(following, Command):
        # The sentence that introduces a command stays under a problem that it answers.
        return getattr(previous, "tone", None) in (None, "quiet")
    if isinstance(block, Prose):
        is_footer = block.tone == "quiet" and not isinstance(previous, Prose)
        return is_footer or isinstance(previous, Command | Bullets)
    return isinstance(block, Table) and not isinstance(previous, Heading)


def _style(block: Block) -> str:
    tone = _TONES[getattr(block, "tone", None)]
    if isinstance(block, Heading):
        return f"{_BOLD};{tone}".rstrip(";")
    return _CYAN if isinstance(block, Command) else tone


def _draw(block: Block) -> str:
    match block:
        case Heading():
            return _line(block.text, mark="`" if block.level == 1 else "")
        case Prose():
            return _line(block.text)
        case Bullets():
            return "\n".join(f"  - {_line(item)}" for item in block.items)
        case Table() if block.rows:
            return _table(block)
        case Quote():
            return "\n".join(_quoted([block]))
        case document.Replies():
            return "\n".join(_quoted([block.given, *block.parts]))
        case Command():
            return f"  {block.text}"
    return ""


def _line(text: str, mark: str = "`") -> str:
    spans = document.spans(text)
    return "".join(f"{mark}{piece}{mark}" if is_code else piece for piece, is_code in spans)


def _table(table: Table) -> str:
    from tabulate import tabulate

    header, *rows = (
        [inert(_line(str(cell), mark="")) for cell in row] for row in (table.header, *table.rows)
    )
    sides = ["right" if side == "r" else "left" for side in table.sides]
    drawn = tabulate(rows, header, disable_numparse=True, colalign=sides)
    return "\n".join(f"  {line}".rstrip() for line in drawn.split("\n"))


def _quoted(quotes: Sequence[Quote]) -> Iterator[str]:
    """The bar before each quoted line keeps it from passing for one of the report's own."""
    width = max((len(label) for quote in quotes for label in quote.texts), default=0)
    for quote in quotes:
        if quote.part:
            yield f"  {_line(quote.part)}:"
        texts = {**quote.texts, "Diff": quote.swaps} if quote.swaps else quote.texts
        for label, words in texts.items():
            text = "(none)" if words is None else document.unmarked(words) or "(empty)"
            for number, line in enumerate(visible(text).split("\n")):
                yield f"  {'' if number else _line(label):<{width}} │ {line}".rstrip()
