"""The report of a check or a run: the verdict, what broke and why, and the command that leads on.

Whatever does not explain the verdict goes in one fold at the end.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from evalgate.prose import clip, counted
from evalgate.records.results import CaseResult, GateWarning, Outcome, Result, SuiteResult
from evalgate.reports import cards, commands, measures
from evalgate.reports.cards import NOISE, STATES
from evalgate.reports.document import FULL, Block, Detail, Fold, Heading, Prose, Tone, code
from evalgate.reports.figures import commit, names, points

_MOST_NAMED, _FEWEST_LINES, _FEWEST_EDITS = 20, 5, 10
_OPEN_CARDS = 3
# With the verdict, the counts, the cost and the last line, a plain pass then has six lines.
_NOTES_ON_A_PLAIN_PASS = 2
# In the order of how much they matter to a reader.
TONES: dict[Outcome, Tone] = {
    "regressed": "bad",
    "blocked": "bad",
    "inconclusive": "warning",
    "pass": "good",
    "skipped": "quiet",
}


def compose(result: Result, detail: Detail = FULL) -> Iterator[Block]:
    suites = evaluated(result)
    yield from headline(result)
    broken = [name_of(result, s, case.id) for s in suites for case in s.broken]
    if len(broken) > 1:
        # All are named before any one of them takes up the screen.
        yield Prose(f"Broken: {names(broken, min(detail.rows, _MOST_NAMED))}", "bad")
    yield from warnings(result, detail)
    background: list[Block] = []
    for suite in suites[: detail.suites]:
        pressing, rest = findings(suite, result, detail)
        yield from pressing
        background += rest
    if more := len(suites[detail.suites :]):
        yield Prose(f"… and {counted(more, 'more suite')}.")
    yield from commands.next_step(result)
    said = [detail.prose(f"Note: {note}") for note in notes(result)]
    is_plain = result.command == "check" and result.result == "pass" and not result.warnings
    room = _NOTES_ON_A_PLAIN_PASS if is_plain else max(detail.rows, _FEWEST_LINES)
    yield from said[:room]
    spent = measures.cost_line(suites)
    if spent and result.result == "pass":
        yield Prose(spent)
    if detail.background and (folded := [*said[room : room + detail.rows], *background]):
        yield Fold("Other cases, pass rates and cost", folded)
    yield footer(result, len(said[room:]), spent * (result.result != "pass"))


def name_of(result: Result, suite: SuiteResult, id: str) -> str:
    """Names a case, with its suite where the result has several."""
    return f"{suite.full_name} / {id}" if len(result.suites) > 1 else id


def evaluated(result: Result) -> list[SuiteResult]:
    """Lists the suites that were not skipped, the worst first."""
    suites = (suite for suite in result.suites if suite.result != "skipped")
    return sorted(suites, key=lambda suite: list(TONES).index(suite.result))


def with_warnings(warnings: Sequence[GateWarning]) -> str:
    """Counts the warnings, as in " with 2 warnings (removed, weaker)"."""
    kinds = ", ".join(dict.fromkeys(warning.kind for warning in warnings))
    return kinds and f" with {counted(len(warnings), 'warning')} ({kinds})"


def _tone(of: Result | SuiteResult) -> Tone:
    return "warning" if of.warnings and TONES[of.result] != "bad" else TONES[of.result]


def headline(result: Result, reason_limit: int = 600) -> Iterator[Block]:
    """Gives the verdict and the counts, which every report keeps."""
    # A run has no gate, so it does not "pass".
    word = "DONE" if result.result == "pass" and not result.compares else result.result.upper()
    if result.report_only:
        word += " (report-only, does not block)"
    elif any(suite.diff and not suite.diff.confirmed for suite in result.suites):
        word += " (unconfirmed)"
    line = f"{word}{with_warnings(result.warnings)}: {clip(result.reason, reason_limit)}"
    gated = result.compares or result.result != "pass" or result.warnings
    yield Heading(line.removesuffix(": "), 1, _tone(result) if gated else None)
    if suites := evaluated(result):
        yield Prose(_tally(suites))


def warnings(result: Result, detail: Detail) -> Iterator[Block]:
    every = named_warnings(result)
    shown = every[: max(detail.rows, _FEWEST_LINES)]
    for suite, warning in shown:
        where = f" in {code(suite)}" if len(result.suites) > 1 else ""
        yield detail.prose(f"Warning{where} ({warning.kind}): {warning.text}", "warning")
    if more := len(every) - len(shown):
        yield Prose(f"… and {counted(more, 'more warning')}.")


def named_warnings(result: Result) -> list[tuple[str, GateWarning]]:
    """Lists each warning with its suite's full name."""
    named = [(suite.full_name, each) for suite in result.suites for each in suite.warnings]
    placed = {each for _, each in named}
    return named + [(each.suite, each) for each in result.warnings if each not in placed]


def _title(suite: SuiteResult) -> list[Block]:
    outcome = f": {suite.result}" if suite.diff or suite.result != "pass" else ""
    reason = f" ({clip(suite.reason, 300)})" if suite.reason and suite.result != "pass" else ""
    text = f"Suite {code(suite.full_name)}{outcome}{reason}{with_warnings(suite.warnings)}"
    return [Heading(text, 2, _tone(suite)), Prose(_tally([suite]))]


def _tally(suites: Sequence[SuiteResult]) -> str:
    found = Counter(case.state for suite in suites for case in suite.cases)
    order = sorted(STATES, key=lambda verdict: verdict not in ("stable", "passed"))
    parts = [f"{found[each]:,} {each}" for each in order if found[each]] or ["No case was run"]
    if left_out := sum(suite.left_out for suite in suites):
        parts.append(f"{left_out:,} left out")
    if len(suites) == 1 and suites[0].summary.pass_rate is not None:
        change = suites[0].diff and suites[0].diff.change
        moved = change and change.value and measures.has_moved(suites[0])
        points_moved = f" ({points(change.value)} points)" if change and moved else ""
        parts.append(f"pass rate {measures.covered_rate(suites[0].summary)}{points_moved}")
    return " · ".join(parts)


def findings(suite: SuiteResult, result: Result, detail: Detail) -> tuple[list[Block], list[Block]]:
    """Returns the blocks that explain the suite's outcome, and then all the others."""
    warned = {warning.kind for warning in suite.warnings}
    is_limited = any(each.verdict in ("blocked", "unmeasured") for each in suite.metrics)
    in_full = suite.having("regressed", "failed")
    if suite.result == "inconclusive":
        in_full += [case for case in suite.having("unmeasured") if case.failure]
    listed = {case.id for case in (*in_full, *suite.worse_together)}
    others = [each for each in STATES if each not in ("unmeasured", "accepted")]
    if detail.is_page:
        in_full, listed, others = [], set(), []

    def of(*states: str) -> Iterator[Block]:
        return (block for each in states for block in _of_state(suite, each, listed, detail))

    needs_a_look = suite.result != "pass" or bool(warned) or result.command == "diff"
    # A floor on the pass rate, or `fail_on`, blocks for cases that did not regress.
    is_about_others = result.command == "diff" or (suite.result == "blocked" and not is_limited)
    # The page has room for any metric that has a limit or has moved.
    has_room = detail.is_page and any(m.limit or measures.needs_its_cases(m) for m in suite.metrics)
    # Each section follows whether it is shown in the open.
    sections = [
        (True, _failures(suite, in_full, detail)),
        (True, _group(suite, detail)),
        (suite.result != "pass" or not result.compares, of("unmeasured")),
        (is_limited or has_room or result.command != "check", measures.metrics(suite, detail)),
        (is_about_others, of(*others)),
        (True, _weaker(suite, detail) if "weaker" in warned else ()),
        (needs_a_look, of("accepted")),
        # That warning has already named the edits that matter.
        (needs_a_look and "loosened" not in warned, _edits(suite, detail)),
        (False, _other_commands(suite, detail)),
        (False, measures.tags(suite, detail)),
        (False, measures.overall(suite)),
    ]
    pressing = [block for is_shown, blocks in sections if is_shown for block in blocks]
    rest = [block for is_shown, blocks in sections if not is_shown for block in blocks]
    title = _title(suite) if len(evaluated(result)) > 1 else []
    return title + pressing if pressing else [], title + rest


def _failures(suite: SuiteResult, cases: Sequence[CaseResult], detail: Detail) -> Iterator[Block]:
    sets = cards.by_reason(cases)
    shown = sets[: detail.cards]
    for alike in shown[:_OPEN_CARDS]:
        yield from cards.shared_card(alike, detail)
    rest = [block for alike in shown[_OPEN_CARDS:] for block in cards.shared_card(alike, detail)]
    if listed := [case for alike in sets[len(shown) :] for case in alike]:
        rest.append(cards.bullets(listed, detail))
    if more := sum(map(len, sets[min(len(shown), _OPEN_CARDS) :])):
        yield from [Fold(counted(more, "more case"), rest)] if shown else rest
    lacking = (cards.why_no_earlier_output(alike[0], suite.diff) for alike in shown)
    if reason := next(filter(None, lacking), None):
        yield Prose(reason, "quiet")


def _group(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if not (found := suite.diff and suite.diff.group):
        return
    before = f"{found.control.passes} of {found.control.measured}"
    now = f"{found.candidate.passes} of {found.candidate.measured}"
    evidence = f"the base passed {before} just now, this change {now}"
    if found.basis == "stored":
        evidence = (
            f"the baseline recorded {before}, and this change passed {now} further trials. "
            "No control could settle it, as the notes explain"
        )
    yield Heading(f"Worse as a group: {counted(len(found.cases), 'stable case')}", tone="bad")
    yield Prose(f"No one case is confirmed worse. Over all of them, {evidence}.")
    cases = suite.worse_together
    for case in [case for case in cases if case.failure][: min(detail.cards, 1)]:
        yield from cards.card(case, detail)
    yield Fold(f"All {counted(len(cases), 'case')}", [cards.bullets(cases, detail)])


def _of_state(suite: SuiteResult, state: str, listed: set[str], detail: Detail) -> Iterator[Block]:
    cases = [c for c in suite.having(state) if c.id not in listed and not cards.is_routine(c)]
    if cases:
        yield Heading(f"{state.capitalize()}: {counted(len(cases), 'case')}")
        yield cards.bullets(cases, detail)
    mended = [case for case in cases if case.baseline_failure and state == "fixed"]
    for case in mended[: min(detail.cards, _OPEN_CARDS)]:
        yield from cards.card(case, detail)


def _weaker(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    """Says where to look. Only the whole was confirmed, so no one case is called broken."""
    fallen = sorted(filter(_fall, suite.having(*NOISE)), key=_fall, reverse=True)
    if cases := fallen[: min(detail.rows, _FEWEST_LINES)]:
        yield Heading("Weaker: the cases that fell most", tone="warning")
        yield cards.bullets(cases, detail)
        if detail.cards:
            yield Fold("An example", [*cards.card(cases[0], detail)])


def _fall(case: CaseResult) -> float:
    return max((case.baseline.rate or 0) - case.rate, 0) if case.baseline and case.failure else 0


def _edits(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if suite.diff and suite.diff.edits:
        yield Heading("For the reviewer: this change edits its own tests or gate")
        yield detail.bullets(suite.diff.edits, at_least=_FEWEST_EDITS)


def _other_commands(suite: SuiteResult, detail: Detail) -> Iterator[Block]:
    if not suite.diff:
        return
    if suite.diff.confirmed and (broken := [case.id for case in suite.broken]):
        yield Heading("To rerun what broke")
        yield commands.rerun(suite, broken)
    if done := names([case.id for case in suite.cases if case.newly_recorded], detail.rows):
        yield Prose(f"Recorded in this change, which counts once merged: {done}.")
    steady = suite.diff.recorded.steady if suite.diff.recorded else ()
    ids = [*dict.fromkeys([*(c.id for c in suite.cases if commands.is_to_record(c)), *steady])]
    # A team that keeps no baseline has nothing to bring up to date.
    if ids and suite.diff.baseline_from != "nowhere":
        yield Heading("Proposed for the baseline")
        yield Prose(f"Recording would let these block a change: {names(ids, detail.rows)}.")
        yield commands.record(suite, ids)


def notes(result: Result) -> list[str]:
    suites = evaluated(result)
    said = [*result.notes]
    # It comes first, as a plain pass has room for only a few notes.
    failing = [name_of(result, s, c.id) for s in suites for c in s.having("new") if not c.rate]
    if failing and result.command == "check" and result.result == "pass":
        count = counted(len(failing), "new case")
        said.insert(0, f"{count} failed every trial, without blocking: {names(failing, 5)}.")
    if any(suite.diff and not suite.diff.confirmed for suite in suites):
        said.append("This compares two stored runs and made no call, so a regression may be noise.")
    for suite in suites:
        where = f"In {code(suite.full_name)}: " if len(result.suites) > 1 else ""
        said += (where + note for note in _notes_on(suite))
    return said


def _notes_on(suite: SuiteResult) -> Iterator[str]:
    for metric in suite.metrics:
        if metric.verdict == "not applied":
            yield f"{code(metric.name)} was not held to its limit: {metric.evidence}."
    yield from suite.notes
    if suite.diff and suite.diff.baseline_from == "working tree":
        yield "The base has no baseline, so the working tree's was used."
    if suite.diff and suite.diff.recorded and (sliding := suite.diff.recorded.sliding):
        until = commit(suite.diff.recorded.commit)
        yield f"Sliding: stable, yet failing in stored runs up to {until}: {names(sliding, 10)}."
    if suite.reuse and suite.reuse.stopped:
        yield f"Stopped reusing stored answers, and drew trials again: {suite.reuse.stopped}."
    if suite.reuse and suite.reuse.requests_vary:
        yield (
            "Nearly every request differs from the last run's, though nothing had changed. "
            "Look for a timestamp or a random id in the prompt."
        )


def footer(result: Result, more_notes: int, spent: str) -> Prose:
    said = [*filter(None, [spent]), *_provenance(result)]
    if skipped := [suite.full_name for suite in result.suites if suite.result == "skipped"]:
        said.append(f"skipped, as nothing watched changed: {names(skipped, 10)}")
    return Prose(" · ".join(said + [counted(more_notes, "more note")] * bool(more_notes)), "quiet")


def _provenance(result: Result) -> Iterator[str]:
    yield f"evalgate {result.command}"
    if suites := evaluated(result) or result.suites:
        dirty = " with uncommitted changes" if any(suite.dirty for suite in suites) else ""
        yield f"commit {commit(suites[0].commit)}{dirty}"
    base = next((commit(suite.base) for suite in suites if suite.base), None)
    if said := ", ".join(filter(None, (base, result.base_note and clip(result.base_note, 300)))):
        yield f"base {said}"
    if shard := next((suite.shard for suite in suites if suite.shard), None):
        yield f"shard {shard.index}/{shard.count}"
    elif any(suite.partial for suite in suites):
        yield "partial run"
    if result.flags:
        yield f"flags {names(result.flags, 20)}"
    if result.project != ".":
        yield f"run commands in {code(result.project)}"
