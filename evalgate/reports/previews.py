"""The reports of `doctor` and `--dry-run`."""

from collections.abc import Iterator, Mapping

from evalgate.prose import counted, listed
from evalgate.records.previews import Checkup, Finding, Forecast, Health, Outlay
from evalgate.reports.document import FULL, Block, Command, Heading, Prose, Table, Tone, code
from evalgate.reports.figures import dollars

_MARKS: Mapping[Health, tuple[str, Tone | None]] = {
    "ok": ("✓", "good"),
    "warning": ("!", "warning"),
    "broken": ("✗", "bad"),
    "untried": ("–", None),
}


def compose_checkup(checkup: Checkup) -> Iterator[Block]:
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


def compose_forecast(forecast: Forecast) -> list[Block]:
    rows = [
        [
            code(f"{suite.name} ({suite.config})" if suite.config else suite.name),
            f"{suite.cases:,} × {suite.trials}" + " (some differ)" * suite.trials_vary,
            _outlay(suite.usual),
            _outlay(suite.worst),
            "no run yet" if suite.tokens_from == "nowhere" else suite.tokens_from,
        ]
        for suite in forecast.suites
    ]
    blocks: list[Block] = [
        Heading(f"Dry run: usually {_outlay(forecast.usual)}. No call was made.", 1),
        Table([forecast.of, "Cases × trials", "Usual", "Worst case", "Tokens from"], rows),
        Prose(
            "The worst case is every trial that the policy could ask for, without retries. "
            "`--max-cost` and `--max-calls` set a ceiling.",
            "quiet",
        ),
    ]
    if choices := [*_choices(forecast)]:
        blocks.append(FULL.bullets(choices))
    if stored := sum(suite.stored_trials for suite in forecast.suites):
        said = f"The usual figure leaves out {counted(stored, 'trial')} with stored answers."
        blocks.append(Prose(said, "quiet"))
    if forecast.usual.cost is None:
        advice = (
            "For a cost, set `price` on the target and the judge, and run once with `--limit 3`."
        )
        blocks.append(Prose(advice, "quiet"))
    return blocks


def _choices(forecast: Forecast) -> Iterator[str]:
    for suite in forecast.suites:
        for why, cases in suite.why.items():
            which = listed(cases) if suite.left_out else "every case"
            yield f"{code(suite.name)} would run {which}, as {why}."
        if suite.left_out:
            untouched = counted(suite.left_out, "case")
            yield f"{code(suite.name)} would leave out {untouched} that this change does not touch."
    for name, why in forecast.not_run.items():
        yield f"{code(name)} would not run: {why}."


def _outlay(outlay: Outlay) -> str:
    cost = "cost unknown" if outlay.cost is None else dollars(outlay.cost)
    return f"{counted(outlay.calls, 'call')}, {cost}"
