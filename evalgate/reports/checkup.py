"""The report of `doctor`."""

from collections.abc import Iterator, Mapping

from evalgate.prose import counted
from evalgate.records.previews import Checkup, Finding, Health
from evalgate.reports.document import Block, Command, Heading, Prose, Tone, code

_MARKS: Mapping[Health, tuple[str, Tone | None]] = {
    "ok": ("✓", "good"),
    "warning": ("!", "warning"),
    "broken": ("✗", "bad"),
    "untried": ("–", None),
}


def compose(checkup: Checkup) -> Iterator[Block]:
    yield _headline(checkup)
    for suite in checkup.suites:
        tried = f", tried on the case {code(suite.case)}" if suite.case else ""
        yield Heading(f"Suite {code(suite.name)}{tried}")
        yield from (block for finding in suite.findings for block in _blocks(finding))
    if checkup.findings:
        yield Heading("Repository")
        yield from (block for finding in checkup.findings for block in _blocks(finding))


def _headline(checkup: Checkup) -> Heading:
    every = [*checkup.findings, *(each for suite in checkup.suites for each in suite.findings)]
    if broken := dict.fromkeys(each.topic for each in every if each.status == "broken"):
        return Heading(f"A check cannot run yet. Fix the {' and the '.join(broken)}.", 1, "bad")
    if warnings := sum(each.status == "warning" for each in every):
        return Heading(f"A check can run, with {counted(warnings, 'warning')}.", 1, "warning")
    return Heading("A check can run.", 1, "good")


def _blocks(finding: Finding) -> Iterator[Block]:
    mark, tone = _MARKS[finding.status]
    # The JSON keeps the manual's term, which a newcomer would have to look up.
    topic = "comparison" if finding.topic == "control" else finding.topic
    yield Prose(f"{mark} {topic}: {finding.text}", tone)
    if finding.advice:
        yield Prose(f"→ {finding.advice}")
    if finding.fix:
        yield Command(finding.fix)
