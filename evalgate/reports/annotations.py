"""GitHub Actions annotations: each warning and block, and each regressed case on its line."""

import posixpath
from collections.abc import Sequence

from evalgate.prose import clip
from evalgate.records.results import CaseResult, Cause, Result, SuiteResult
from evalgate.reports import cards, commands
from evalgate.reports.cards import with_verdict
from evalgate.reports.comparing import difference_of
from evalgate.reports.escaping import inert
from evalgate.reports.figures import names
from evalgate.reports.result import TONES, named_warnings
from evalgate.reports.text import to_text

# GitHub shows ten of a kind for each step, and cuts a message at 4,096 characters.
_MOST = 10
_LONGEST_LINE = 1000
_MOST_PARTS = 3


def annotations(result: Result) -> list[str]:
    level = "warning" if result.report_only else "error"
    regressed = [
        (suite, case) for suite in result.suites for case in with_verdict(suite, "regressed")
    ]
    warnings = [
        _command("warning", {"title": f"{suite}: {each.kind}"}, [each.text])
        for suite, each in named_warnings(result)[:_MOST]
    ]
    room = _MOST - len(warnings) * result.report_only
    errors = [_of_suite(level, suite) for suite in result.suites if _blocks_as_a_whole(suite)]
    errors += [
        _of_cause(level, suite, case, cause)
        for suite, case in regressed
        for cause in case.cause or ()
    ]
    errors += [_annotation(level, result.project, suite, case) for suite, case in regressed[:room]]
    return warnings + errors[:room]


def _blocks_as_a_whole(suite: SuiteResult) -> bool:
    return TONES[suite.result] == "bad" and not with_verdict(suite, "regressed")


def _of_suite(level: str, suite: SuiteResult) -> str:
    group = [case.id for case in cards.in_the_group(suite)]
    title = f"{suite.full_name}: {suite.result}"
    return _command(level, {"title": title}, [suite.reason, names(group, _MOST)])


def _of_cause(level: str, suite: SuiteResult, case: CaseResult, cause: Cause) -> str:
    properties = {
        "file": posixpath.normpath(cause.path),
        "line": str(cause.line),
        "endLine": str(cause.line + max(cause.lines - 1, 0)),
        "title": f"{suite.full_name}: this edit broke {case.id}",
    }
    return _command(level, properties, [cards.why(case.failure), case.cause_note, cause.diff])


def _annotation(level: str, folder: str, suite: SuiteResult, case: CaseResult) -> str:
    properties = {}
    if case.file:
        path = posixpath.join(folder, posixpath.dirname(suite.config or ""), case.file)
        properties["file"] = posixpath.normpath(path)
        if case.line > 0:
            properties["line"] = str(case.line)
    properties["title"] = f"{suite.full_name}: {case.id} regressed"
    difference = difference_of(case)
    lines = (
        f"{cards.movement(case)}{cards.edits(case)}. {cards.why(case.failure)}",
        to_text(cards.side_by_side(difference, case, None, _MOST_PARTS)).rstrip(),
        case.evidence and f"Evidence: {case.evidence}",
        f"Rerun: {commands.rerun(suite, [case.id]).text}",
    )
    return _command(level, properties, lines)


def _command(level: str, properties: dict[str, str], lines: Sequence[str | None]) -> str:
    properties["title"] = clip(properties["title"], 200)
    message = "\n".join(clip(line, _LONGEST_LINE) for line in lines if line)
    listed = ",".join(
        f"{name}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{level} {listed}::{_escaped(message)}"


def _escaped(text: str) -> str:
    return inert(text).replace("%", "%25").replace("\n", "%0A")
