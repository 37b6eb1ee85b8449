"""The data behind the list of cases. cases.js draws it, as text only."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from evalgate.checks.probes import at_turn
from evalgate.prose import clip, counted
from evalgate.records.chats import last_user_message
from evalgate.records.comparison import Comparison
from evalgate.records.metrics import written
from evalgate.records.results import CaseResult, Result, SuiteResult
from evalgate.records.trials import CheckResult, Reply, ToolCall, Trial
from evalgate.reports import cards, commands, figures
from evalgate.reports.cards import marked, parts_of
from evalgate.reports.comparing import changed_words, compare, difference_of, outputs_of
from evalgate.reports.comparison import matrix, scores, spread, standing
from evalgate.reports.document import ABSENT, Words
from evalgate.reports.escaping import visible
from evalgate.reports.measures import needs_its_cases
from evalgate.trials.totals import whole_output

TrialSource = Callable[[SuiteResult], Iterable[Trial]]

# Aligning words takes time, so the cases after these show their outputs unmarked.
_MOST_MARKED = 500
Row = dict[str, Any]

_LONGEST_TEXT = 20_000


def key_of(result: Result, suite: SuiteResult, id: str) -> str:
    """How the page, and its address, name a case."""
    several = len(result.suites) > 1
    return _text_of(f"{suite.full_name} / {id}" if several else id)


def of_result(result: Result, trials: TrialSource) -> list[Row]:
    found = []
    for suite in result.suites:
        # The base of a stored run's own check is not the run that `diff` compares it with.
        own = (t for t in trials(suite) if result.command != "diff" or t.side == "candidate")
        stored = _by_case(own)
        moved = _moves(suite)
        found += [(suite, case, stored[case.id], moved[case.id]) for case in suite.cases]
    found.sort(key=lambda each: (cards.VERDICTS.index(cards.verdict(each[1])), not each[3]))
    return [
        _row(case, key_of(result, suite, case.id), cards.verdict(case))
        | {
            "suite": _text_of(suite.full_name) if len(result.suites) > 1 else None,
            "counts": " · ".join([*moves, cards.counts(case)]),
            "moved": bool(moves),
            "remarks": _remarks(case) + _on_earlier_output(suite, case),
            "sides": _sides(case, made) if place < _MOST_MARKED else None,
            "outputs": _outputs(case),
            "commands": _commands(suite, case),
            "trials": [_trial_row(trial, _role_of(trial)) for trial in made],
        }
        for place, (suite, case, made, moves) in enumerate(found)
    ]


def _moves(suite: SuiteResult) -> defaultdict[str, list[str]]:
    """Says for each case how its metrics moved, such as "f1 0.9 → 0.5"."""
    moves = defaultdict(list)
    for metric in filter(needs_its_cases, suite.metrics):
        for case in metric.moved_most:
            before, now = (written(metric.name, value) for value in (case.base, case.now))
            moves[case.id].append(_text_of(f"{metric.name} {before} → {now}"))
    return moves


def of_comparison(comparison: Comparison, trials: TrialSource) -> list[Row]:
    names = [_text_of(variant.name) for variant in comparison.variants]
    stored = {
        name: _by_case(trials(variant.run))
        for name, variant in zip(names, comparison.variants, strict=True)
    }
    rows, score = [], scores(comparison.variants)[:1]
    for place, (id, columns) in enumerate(matrix(comparison.variants).items()):
        cases = {name: case for name, case in zip(names, columns, strict=True) if case}
        made = {name: stored[name][id] for name in cases}
        state = "differing" if any(spread(columns)) else "same"
        cells = [_cell(case, score) for case in columns]
        if any(tone == "unmeasured" for _, tone in cells):
            state = "unmeasured"
        rows.append(
            _row(next(iter(cases.values())), _text_of(id), state)
            | {
                "cells": cells,
                "variants": _variants(cases, made, mark=place < _MOST_MARKED),
                "trials": [_trial_row(trial, name) for name in cases for trial in made[name]],
            }
        )
    return rows


def _by_case(trials: Iterable[Trial]) -> defaultdict[str, list[Trial]]:
    grouped = defaultdict(list)
    for trial in trials:
        grouped[trial.case].append(trial)
    return grouped


def _row(case: CaseResult, key: str, state: str) -> Row:
    chat = cards.chat_of(case)
    asked = figures.transcript(chat) if chat else case.input
    return {
        "key": key,
        "state": state,
        "tags": [_text_of(tag) for tag in case.tags],
        "preview": _text_of(chat[last_user_message(chat)][1])[:200] if chat else None,
        "given": _labelled({"Input": asked, "Expected": case.expected}),
        "source": _text_of(f"{case.file}:{case.line}") if case.file else "",
    }


def _remarks(case: CaseResult) -> list[str]:
    lines = (
        cards.why(case.failure),
        case.baseline_failure and f"Before: {cards.why(case.baseline_failure)}",
        cards.edits(case).strip(),
        *(f"Caused by {cards.place_of(each)}:\n{each.diff}" for each in case.cause or ()),
        case.cause_note,
        cards.reason(case) and f"Evidence: {cards.reason(case)}",
        case.judge_note,
        case.difference and case.difference.note,
    )
    return [_text_of(line) for line in lines if line]


def _on_earlier_output(suite: SuiteResult, case: CaseResult) -> list[str]:
    if not (suite.diff and (case.verdict == "regressed" or not suite.diff.confirmed)):
        return []
    reason = cards.why_no_earlier_output(case, confirmed=suite.diff.confirmed)
    return [reason] if reason else []


def _varies(case: CaseResult) -> bool:
    """Its own trials differ from each other, and that is all that there is to compare."""
    both = case.failure and case.passing_output is not None
    return bool(both) and (case.verdict == "flaky" or outputs_of(case)[0] is None)


def _outputs(case: CaseResult) -> list[tuple[str, str]]:
    before, now = outputs_of(case)
    if _varies(case):
        return _labelled({"A passing output": case.passing_output, "A failing output": now})
    return _labelled({"Before": before, "Now" if before is not None else "Output": now})


def _sides(case: CaseResult, trials: Sequence[Trial]) -> Row | None:
    """None where the outputs alone say all."""
    outputs = _outputs(case)
    if _varies(case):
        replies = {t.status: t.reply for t in reversed(trials) if t.side == "candidate"}
        pair = [replies.get("pass"), replies.get("fail")]
        if not all(pair):
            pair = [Reply(output=text) for _, text in outputs]
        difference = compare(pair[0], pair[1], case.failure)
    elif case.difference or len(outputs) == 2:
        difference = difference_of(case)
    else:
        return None
    parts = parts_of(difference, case, len(difference.changes))
    if len(outputs) < 2 and all(part.label == "Output" for part in parts):
        return None
    drawn = [{"label": _text_of(part.label), "cells": [*map(_safe, part.cells)]} for part in parts]
    # A crash has no output, though the turns before it are there to compare.
    moments = [moment.capitalize() for moment in difference.moments]
    columns = [label for label, _ in outputs] if _varies(case) else moments
    return {"columns": columns, "parts": drawn, "more": difference.left_out}


def _safe(words: Words | None) -> Words | None:
    return words and [(visible(text), changed) for text, changed in words]


def _commands(suite: SuiteResult, case: CaseResult) -> list[tuple[str, str]]:
    if case.verdict == "regressed":
        rerun, accept = commands.rerun(suite, [case.id]), commands.accept(suite, [case.id])
        return [("To rerun it", rerun.text), ("If the change is intended", accept.text)]
    if commands.is_to_record(case) and suite.diff and suite.diff.baseline_from != "nowhere":
        return [("To record it in the baseline", commands.record(suite, [case.id]).text)]
    return []


def _cell(case: CaseResult | None, score: Sequence[str]) -> tuple[str, str]:
    counts = case.candidate if case else None
    if counts is None or counts.unmeasured:
        return ABSENT, "unmeasured"
    tone = "fail" if not counts.passes else "flaky" if counts.failures else "pass"
    return standing(case, score), tone


def _variants(
    cases: dict[str, CaseResult], trials: dict[str, list[Trial]], *, mark: bool
) -> list[dict[str, Any]]:
    """Each variant's usual output. The first is marked against the second, the rest against it."""
    failure = next((case.failure for case in cases.values() if case.failure), None)
    turn = failure.turn if failure else None
    usual = {name: _usual(case, trials[name], turn) for name, case in cases.items()}
    texts = [text for _, text in usual.values() if text is not None]
    panes = []
    for place, (name, (status, text)) in enumerate(usual.items()):
        words: Words = [(_text_of(text or ""), False)]
        other = texts[1 if place == 0 else 0] if len(texts) > 1 else text
        if mark and text and other and other != text:
            words = marked(changed_words(other, text, failure.reason if failure else ""), 1)
        counts = figures.fraction(cases[name].candidate) + (f", turn {turn}" if turn else "")
        pane = {"name": name, "status": status, "counts": counts}
        remarks = _remarks(cases[name])
        if status == "pass" and cases[name].failure:
            remarks[0] = f"In another trial: {remarks[0]}"
        panes.append(pane | {"words": _safe(words), "remarks": remarks})
    return panes


def _usual(case: CaseResult, trials: Sequence[Trial], turn: int | None) -> tuple[str, str | None]:
    """The outcome that most trials had, and a reply of that kind: whole, where it is stored.

    Of a conversation it is the reply in `turn`, where one of the variants failed.
    """
    mostly_passes = case.candidate and case.candidate.passes > case.candidate.failures
    status, kept = "pass", case.passing_output
    if case.failure and not mostly_passes:
        status, kept = "fail", case.failure.output
    replies = (t.reply for t in trials if t.reply and t.status == status)
    whole = (
        whole_output(at_turn(each, turn)) for each in replies if len(each.turns) >= (turn or 0)
    )
    return "unmeasured" if kept is None else status, next(whole, kept)


def _text_of(value: Any) -> str:
    return visible(clip(figures.as_text(value), _LONGEST_TEXT))


def _labelled(texts: dict[str, Any]) -> list[tuple[str, str]]:
    return [(label, _text_of(text)) for label, text in texts.items() if text is not None]


def _role_of(trial: Trial) -> str:
    side = "base" if trial.side == "control" else "this change"
    version = ", the base's version of the case" * (trial.version == "base")
    stored = ", on stored answers" * trial.reused
    return side + ("" if trial.step == "screen" else ", further trial") + version + stored


def _trial_row(trial: Trial, role: str) -> Row:
    reply = trial.reply or Reply()
    texts: dict[str, str | None] = {"Error": trial.error}
    failed = {check.turn for check in trial.checks if check.status == "fail"}
    if trial.status == "fail" and not trial.checks:
        failed.add(len(reply.turns))
    for number, turn in enumerate(reply.turns, 1):
        said = [
            ("user", turn.user),
            ("tool calls", _calls(turn.tool_calls)),
            ("reply", turn.output),
        ]
        label = f"Turn {number}{' (failed)' * (number in failed)}"
        texts[label] = figures.transcript((who, text) for who, text in said if text)
    if trial.reply and not reply.turns:
        texts |= {"Output": reply.output, "Tool calls": _calls(reply.tool_calls) or None}
    texts["Reasoning"] = reply.reasoning
    texts |= {
        f"File {visible(f.path)}": "(deleted)" if f.left is None else f.left for f in reply.files
    }
    texts |= {f"Passage {rank}": passage for rank, passage in enumerate(reply.context, 1)}
    return {
        "status": trial.status,
        "facts": " · ".join([role, *_facts(reply)]),
        "texts": _labelled(texts),
        "checks": [
            (each.status, _check_name(each), _text_of(each.reason)) for each in trial.checks
        ],
    }


def _calls(calls: Sequence[ToolCall]) -> str:
    return "\n".join(
        f"{call.name} {figures.as_text(call.arguments)}"
        + ("" if call.result is None else f" → {call.result}")
        for call in calls
    )


def _check_name(check: CheckResult) -> str:
    turn = f"turn {check.turn}: " if check.turn else ""
    return turn + _text_of(check.check) + ("" if check.score is None else f" {check.score:.3g}")


def _facts(reply: Reply) -> Iterable[str]:
    if reply.latency is not None:
        yield figures.duration(reply.latency)
    if usage := reply.usage:
        for way, used in (("in", usage.input_tokens), ("out", usage.output_tokens)):
            if used is not None:
                yield f"{counted(used, 'token')} {way}"
        if usage.cost is not None:
            yield figures.dollars(usage.cost)
    if reply.refused:
        yield "refused"
    if reply.truncated:
        yield "cut off by the token limit"
