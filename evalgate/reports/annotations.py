"""GitHub Actions annotations: each warning and block, and each regressed case on its line."""

import posixpath
from collections.abc import Iterator, Sequence
from itertools import islice

from evalgate.prose import clip
from evalgate.records.results import Result
from evalgate.reports import cards, commands
from evalgate.reports.comparing import difference_of, replies
from evalgate.reports.escaping import inert
from evalgate.reports.figures import names
from evalgate.reports.result import TONES, named_warnings
from evalgate.reports.text import to_text

# GitHub shows ten of a kind for each step, and cuts a message at 4,096 characters.
_MOST = 10
_LONGEST_LINE = 1000
_MOST_PARTS = 3


def annotations(result: Result) -> list[str]:
    warnings = [
        _command("warning", f"{suite}: {each.kind}", [each.text])
        for suite, each in named_warnings(result)[:_MOST]
    ]
    if result.report_only:
        return [*warnings, *islice(_blocks(result, "warning"), _MOST - len(warnings))]
    return [*warnings, *islice(_blocks(result, "error"), _MOST)]


def _blocks(result: Result, level: str) -> Iterator[str]:
    """Gives the suites that block as a whole, then the edits at fault, and then the cases."""
    regressed = [(suite, case) for suite in result.suites for case in suite.having("regressed")]
    for suite in result.suites:
        if TONES[suite.result] == "bad" and not suite.having("regressed"):
            group = names([case.id for case in suite.worse_together], _MOST)
            yield _command(level, f"{suite.full_name}: {suite.result}", [suite.reason, group])
    for suite, case in regressed:
        for cause in case.cause or ():
            title = f"{suite.full_name}: this edit broke {case.id}"
            lines = [cards.why(case.failure), case.cause_note, cause.diff]
            path, end = posixpath.normpath(cause.path), cause.line + max(cause.lines - 1, 0)
            yield _command(level, title, lines, file=path, line=cause.line, endLine=end)
    for suite, case in regressed:
        lines = [
            f"{cards.counts(case)}{cards.edits(case)}. {cards.why(case.failure)}",
            to_text(replies(case, difference_of(case), _MOST_PARTS)).rstrip(),
            case.evidence and f"Evidence: {case.evidence}",
            f"Rerun: {commands.rerun(suite, [case.id]).text}",
        ]
        path = posixpath.join(result.project, posixpath.dirname(suite.config or ""), case.file)
        place = {"file": posixpath.normpath(path), "line": max(case.line, 0)} if case.file else {}
        yield _command(level, f"{suite.full_name}: {case.id} regressed", lines, **place)


def _command(level: str, title: str, lines: Sequence[str | None], **place: object) -> str:
    message = "\n".join(clip(line, _LONGEST_LINE) for line in lines if line)
    properties = ",".join(
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in {**place, "title": clip(title, 200)}.items()
        if value
    )
    return f"::{level} {properties}::{_escaped(message)}"


def _escaped(text: str) -> str:
    return inert(text).replace("%", "%25").replace("\n", "%0A")
