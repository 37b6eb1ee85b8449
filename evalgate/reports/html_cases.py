"""The page's list of cases. Each has a line, which opens to show its replies and every trial."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from html import escape
from typing import Any

from evalgate.prose import clip, counted
from evalgate.records.chats import last_user_message, messages_of
from evalgate.records.comparison import Comparison
from evalgate.records.metrics import written
from evalgate.records.results import CaseResult, Result, SuiteResult
from evalgate.records.trials import Reply, ToolCall, Trial, Usage
from evalgate.reports import cards, commands, comparison, figures
from evalgate.reports.comparing import compare, difference_of, replies, written_call
from evalgate.reports.document import ABSENT, Block, Fold, Prose, Quote, Words
from evalgate.reports.html_blocks import Markup, as_written, pane, to_html
from evalgate.reports.measures import needs_its_cases
from evalgate.reports.result import name_of
from evalgate.reports.words import changed_words, marked
from evalgate.trials.totals import whole_output

TrialSource = Callable[[SuiteResult], Iterable[Trial]]

# Aligning words takes time, so the cases after these show their outputs unmarked.
_MOST_MARKED = 500
_LONGEST_TEXT = 20_000


def of_result(result: Result, trials: TrialSource) -> Iterator[str]:
    found = []
    for suite in result.suites:
        # The base of a stored run's own check is not the run that `diff` compares it with.
        sides = ("candidate",) if result.command == "diff" else ("candidate", "control")
        own = _by_case(trial for trial in trials(suite) if trial.side in sides)
        moves = defaultdict(list)
        for metric in filter(needs_its_cases, suite.metrics):
            for each in metric.moved_most:
                before, now = (written(metric.name, value) for value in (each.base, each.now))
                moves[each.id].append(f"{metric.name} {before} → {now}")
        found += [(suite, case, own[case.id], moves[case.id]) for case in suite.cases]
    found.sort(key=lambda each: (cards.STATES.index(each[1].state), not each[3]))
    for place, (suite, case, made, moved) in enumerate(found):
        compared = suite.diff if case.verdict == "regressed" or result.command == "diff" else None
        yield _case(
            case,
            name=name_of(result, suite, case.id),
            facets=f'data-suite="{escape(suite.full_name)}" '
            f'data-state="{case.state}{" moved" * bool(moved)}"',
            badge=_badge(case.state),
            counts=_span("facts", " · ".join([*moved, cards.counts(case)])),
            above=_remarks(case, cards.why_no_earlier_output(case, compared)),
            outputs=to_html([*_replies(case, made, place < _MOST_MARKED), *_commands(suite, case)]),
            trials=[_trial(trial, _role_of(trial)) for trial in made],
        )


def of_comparison(subject: Comparison, trials: TrialSource) -> Iterator[str]:
    stored = {variant.name: _by_case(trials(variant.run)) for variant in subject.variants}
    score = comparison.scores(subject.variants)[:1]
    names = "".join(_span("", name) for name in stored)
    yield f'<div class="columns"><span class="cells">{names}</span></div>'
    for place, (id, columns) in enumerate(comparison.matrix(subject.variants).items()):
        cases = {name: case for name, case in zip(stored, columns, strict=True) if case}
        made = {name: stored[name][id] for name in cases}
        state = "differing" if any(comparison.spread(columns)) else "same"
        if not all(case and case.state != "unmeasured" for case in columns):
            state = "unmeasured"
        panes = _variants(cases, made, place < _MOST_MARKED)
        yield _case(
            next(iter(cases.values())),
            name=id,
            facets=f'data-state="{state}"',
            counts=f'<span class="cells">{"".join(_cell(each, score) for each in columns)}</span>',
            outputs=f'<div class="sides">{"".join(panes)}</div>',
            trials=[_trial(trial, name) for name in cases for trial in made[name]],
        )


def _case(
    case: CaseResult,
    *,
    name: str,
    facets: str,
    counts: str,
    outputs: str,
    trials: Sequence[str],
    badge: str = "",
    above: str = "",
) -> str:
    """Draws one case. All after `name` is HTML, and `facets` are attributes for the filters."""
    chat = case.chat or messages_of(case.input)
    asked = figures.transcript(chat) if chat else case.input
    given = _texts({"Input": asked, "Expected": case.expected})
    preview = chat[last_user_message(chat)][1] if chat else next(iter(given.values()), "")
    line = f"<strong>{escape(name)}</strong>{_span('preview', preview[:200])}"
    tags = "".join(_span("tag", tag) for tag in case.tags)
    made = f'<h4>Trials ({len(trials):,})</h4><div class="trials">{"".join(trials)}</div>'
    if not trials:
        made = '<p class="quiet">No trials are stored here.</p>'
    source = (
        f'<p><small class="quiet">{escape(case.file)}:{case.line}</small></p>' if case.file else ""
    )
    # A browser takes what is in `noscript` for mere text, so that thousands of cases load quickly.
    # The script has it parsed when the case is opened or searched.
    return (
        f'<details class="case" {facets}><summary>{badge}{line}{tags}{counts}</summary><noscript>'
        f'<div class="body">{above}{to_html([Quote(given)])}{outputs}{made}{source}</div>'
        "</noscript></details>"
    )


def _span(kind: str, text: str) -> str:
    return f'<span class="{kind}">{escape(text)}</span>'


@cache
def _badge(state: str) -> str:
    return _span(f"badge {state}", state)


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    given = ((label, value) for label, value in values.items() if value is not None)
    return {label: clip(figures.as_text(value), _LONGEST_TEXT) for label, value in given}


def _by_case(trials: Iterable[Trial]) -> defaultdict[str, list[Trial]]:
    grouped = defaultdict(list)
    for trial in trials:
        grouped[trial.case].append(trial)
    return grouped


def _remarks(case: CaseResult, last: str | None = None) -> str:
    causes = [f"Caused by {cards.place_of(each)}:\n{each.diff}" for each in case.cause or ()]
    lines = [*cards.failures(case), cards.edits(case).strip(), *causes, case.cause_note]
    lines += [*cards.remarks(case, case.difference), last]
    return "".join(f"<p>{as_written(clip(line, _LONGEST_TEXT))}</p>" for line in lines if line)


def _replies(case: CaseResult, trials: Sequence[Trial], marks: bool) -> list[Block]:
    before, now = case.outputs
    labels = "Before", "Output" if before is None else "Now"
    passing = case.passing_output
    varies = case.failure and passing is not None and (case.verdict == "flaky" or before is None)
    if varies:
        # Its own trials differ from each other, and that is all that there is to compare.
        before, labels = passing, ("A passing output", "A failing output")
    whole = Quote(_texts(dict(zip(labels, (before, now), strict=True))))
    has_parts = case.difference and any(c.part != "output" for c in case.difference.changes)
    if not (marks and (len(whole.texts) == 2 or has_parts)):
        return [whole]
    if varies:
        stored = {each.status: each.reply for each in reversed(trials) if each.side == "candidate"}
        pair = [stored.get("pass"), stored.get("fail")]
        if not all(pair):
            pair = [None if text is None else Reply(output=text) for text in (before, now)]
        compared = replies(case, compare(pair[0], pair[1], case.failure), labels=labels)
    else:
        compared = replies(case, difference_of(case))
    return [*compared, Fold("Outputs, unmarked", [whole])]


def _commands(suite: SuiteResult, case: CaseResult) -> Iterator[Block]:
    if case.verdict == "regressed":
        yield from (Prose("To rerun it", "quiet"), commands.rerun(suite, [case.id]))
        yield from (Prose("If the change is intended", "quiet"), commands.accept(suite, [case.id]))
    elif commands.is_to_record(case) and suite.diff and suite.diff.baseline_from != "nowhere":
        yield Prose("To record it in the baseline", "quiet")
        yield commands.record(suite, [case.id])


def _cell(case: CaseResult | None, score: Sequence[str]) -> str:
    if case is None or case.state == "unmeasured":
        return _span("cell unmeasured", ABSENT)
    tone = {0.0: "fail", 1.0: "pass"}.get(case.rate, "flaky")
    return _span(f"cell {tone}", comparison.standing(case, score))


def _variants(
    cases: dict[str, CaseResult], trials: dict[str, list[Trial]], marks: bool
) -> Iterator[str]:
    """Draws each variant's usual output. Marks show how it differs from the first other one."""
    failure = next((case.failure for case in cases.values() if case.failure), None)
    turn = failure.turn if failure else None
    usual = {name: _usual(case, trials[name], turn) for name, case in cases.items()}
    texts = [text for _, text in usual.values() if text is not None]
    for place, (name, (status, text)) in enumerate(usual.items()):
        words: str | Words = clip(text or "", _LONGEST_TEXT)
        other = texts[1 if place == 0 else 0] if len(texts) > 1 else text
        if marks and text and other and other != text:
            words = marked(changed_words(other, text, failure.reason if failure else ""), 1)
        counts = figures.fraction(cases[name].candidate) + (f", turn {turn}" if turn else "")
        aside = "In another trial:" if status == "pass" and cases[name].failure else ""
        title = Markup(f"{_badge(status)} {_span('quoted', name)} {counts}")
        yield pane(title, words, f"<div>{_span('quiet', aside)}{_remarks(cases[name])}</div>")


def _usual(case: CaseResult, trials: Sequence[Trial], turn: int | None) -> tuple[str, str | None]:
    """Gives the outcome that most trials had, and a reply of that kind: whole, if it is stored.

    Of a conversation it is the reply in `turn`, where one of the variants failed.
    """
    status, kept = "pass", case.passing_output
    if case.failure and case.rate <= 0.5:
        status, kept = "fail", case.failure.output
    stored = (each.reply for each in trials if each.reply and each.status == status)
    whole = (whole_output(r.at_turn(turn)) for r in stored if len(r.turns) >= (turn or 0))
    return "unmeasured" if kept is None else status, next(whole, kept)


def _role_of(trial: Trial) -> str:
    side = "base" if trial.side == "control" else "this change"
    version = ", the base's version of the case" * (trial.version == "base")
    stored = ", on stored answers" * trial.reused
    return side + ("" if trial.step == "screen" else ", further trial") + version + stored


def _trial(trial: Trial, role: str) -> str:
    texts = _texts({"Error": trial.error, **(_parts(trial, trial.reply) if trial.reply else {})})
    facts = _span("facts", " · ".join([role, *(_facts(trial.reply) if trial.reply else ())]))
    checks = ""
    for check in trial.checks:
        name = (f"turn {check.turn}: " if check.turn else "") + escape(check.check)
        score = "" if check.score is None else f" {check.score:.3g}"
        reason = as_written(clip(check.reason, _LONGEST_TEXT))
        checks += f"<li>{_badge(check.status)}<code>{name}{score}</code>{reason}</li>"
    body = f'{"".join(map(pane, texts, texts.values()))}<ul class="checks">{checks}</ul>'
    return (
        f'<details class="trial"><summary>{_badge(trial.status)}{facts}</summary>'
        f'<div class="body">{body}</div></details>'
    )


def _parts(trial: Trial, reply: Reply) -> dict[str, str | None]:
    texts = {} if reply.turns else {"Output": reply.output, "Tool calls": _calls(reply.tool_calls)}
    failed = {check.turn for check in trial.checks if check.status == "fail"}
    if trial.status == "fail" and not trial.checks:
        failed.add(len(reply.turns))
    for number, turn in enumerate(reply.turns, 1):
        said = {"user": turn.user, "tool calls": _calls(turn.tool_calls), "reply": turn.output}
        label = f"Turn {number}{' (failed)' * (number in failed)}"
        texts[label] = figures.transcript((who, text) for who, text in said.items() if text)
    texts["Reasoning"] = reply.reasoning
    texts |= {f"File {f.path}": "(deleted)" if f.left is None else f.left for f in reply.files}
    return texts | {f"Passage {rank}": passage for rank, passage in enumerate(reply.context, 1)}


def _calls(calls: Sequence[ToolCall]) -> str | None:
    lines = (written_call(c) + ("" if c.result is None else f" → {c.result}") for c in calls)
    return "\n".join(lines) or None


def _facts(reply: Reply) -> Iterator[str]:
    if reply.latency is not None:
        yield written("latency", reply.latency)
    usage = reply.usage or Usage()
    for way, used in (("in", usage.input_tokens), ("out", usage.output_tokens)):
        if used is not None:
            yield f"{counted(used, 'token')} {way}"
    if usage.cost is not None:
        yield figures.dollars(usage.cost)
    if reply.refused:
        yield "refused"
    if reply.truncated:
        yield "cut off by the token limit"
