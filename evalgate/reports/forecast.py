"""The report of `--dry-run`."""

from collections.abc import Iterator

from evalgate.prose import counted, listed
from evalgate.records.previews import Forecast, Outlay
from evalgate.reports.document import FULL, Block, Heading, Prose, Table, code
from evalgate.reports.figures import dollars


def compose(forecast: Forecast, of: str = "Suite") -> list[Block]:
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
        Table([of, "Cases × trials", "Usual", "Worst case", "Tokens from"], rows),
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
