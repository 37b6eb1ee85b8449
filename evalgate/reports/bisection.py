"""The report of `evalgate bisect`, and the lines that broke a case as every report shows them."""

from collections.abc import Iterator, Sequence

from evalgate.prose import clip, counted
from evalgate.records.bisection import Culprit
from evalgate.records.results import Cause
from evalgate.reports.document import (
    FULL,
    Block,
    Command,
    Detail,
    Heading,
    Prose,
    Quote,
    Table,
    code,
)
from evalgate.reports.figures import commit, fraction

_SHORT_LINE = 120


def compose(culprit: Culprit) -> list[Block]:
    spent = Prose(f"{counted(culprit.calls, 'call')}, with today's case and checks.", "quiet")
    if culprit.cause:
        found = Heading(f"Found what broke {code(culprit.case)}", 1, "bad")
        return [found, *cause_of_break(culprit.cause, culprit.reason, FULL), spent]
    rows = []
    for tried in culprit.tried:
        skipped = f"skipped: {tried.skipped[:200]}" if tried.skipped else ""
        note = "first bad" if tried.commit == culprit.first_bad else skipped
        rows.append([commit(tried.commit), code(tried.subject[:60]), fraction(tried.counts), note])
    return [
        Heading(culprit.reason, 1, "bad" if culprit.first_bad else "warning"),
        *([Command(f"git show {culprit.first_bad}")] if culprit.first_bad else []),
        Table(["Commit", "Subject", "Passed", "Note"], rows, "llrl"),
        spent,
    ]


def _place(cause: Cause) -> str:
    """Such as "prompt.md:9-11"."""
    last = f"-{cause.line + cause.lines - 1}" if cause.lines > 1 else ""
    return f"{cause.path}:{cause.line}{last}" if cause.diff else cause.path


def cause_of_break(causes: Sequence[Cause], note: str | None, detail: Detail) -> Iterator[Block]:
    """The lines that broke a case, or why the search for them could not tell."""
    places = " and ".join(code(_place(each)) for each in causes)
    diffs = {_place(each): detail.excerpt(each.diff) for each in causes if each.diff}
    only = causes[0].diff if len(causes) == 1 else ""
    if only and "\n" not in only and len(only) <= _SHORT_LINE:
        yield Prose(f"Caused by {places}: {code(only)}")
    elif causes:
        yield Prose(f"Caused by {places}.")
        yield from [Quote(diffs)] if diffs else []
    if note:
        yield Prose(clip(note, 2 * detail.characters))
