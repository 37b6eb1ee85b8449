"""A check with `reuse`: its stored answers are tried against fresh ones, and never block."""

import random
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace

from evalgate.config.suites import Gate
from evalgate.gate.allowance import Allowance
from evalgate.gate.sampler import Screened
from evalgate.gate.stored_answers import SPOT_CHECKED, why_not_reusable
from evalgate.records.results import SuiteResult
from evalgate.records.runs import MeasuredCase
from evalgate.trials.suite_run import SuiteRun

Check = Callable[[list[MeasuredCase], Allowance], SuiteResult]

_WOULD_BLOCK = "they would have blocked this change"


def on_fresh_evidence(
    run: SuiteRun,
    measured: list[MeasuredCase],
    stable: set[str],
    gate: Gate,
    allowance: Allowance,
    check: Check,
) -> SuiteResult:
    reused = [case for case in measured if case.reused]
    if reused and (why := _why_outdated(run, reused, stable)):
        measured = run.screen_again(measured, [case.id for case in reused], why)
    # A block that is drawn again is the same part of the check, with the same share.
    unspent = copy(allowance)
    result = check(measured, allowance)
    while again := _behind_the_block(result, gate):
        measured = run.screen_again(measured, again, _WOULD_BLOCK)
        result = check(measured, copy(unspent))
    return result


def with_answers(screened: Screened, case: MeasuredCase, run: SuiteRun) -> Screened:
    kept = run.reuse.can_give_again(case.id)
    return replace(screened, reused=bool(case.reused), answers_kept=kept)


def _why_outdated(run: SuiteRun, reused: Sequence[MeasuredCase], stable: set[str]) -> str | None:
    """Something may have changed behind the address."""

    def most_telling(case: MeasuredCase) -> tuple[bool, bool, float]:
        return case.id not in stable, case.failure is not None, random.random()

    chosen = sorted(reused, key=most_telling)[:SPOT_CHECKED]
    run.progress.begin(f"{run.suite.name}: trying stored answers against fresh ones", None)
    why = why_not_reusable({c.id: c.candidate for c in chosen if c.candidate}, run.sample)
    run.progress.end()
    if changed := run.reuse.changed_model:
        return f"they are from the model `{changed[0]}`, and `{changed[1]}` is served now"
    return why


def _behind_the_block(result: SuiteResult, gate: Gate) -> list[str]:
    """The cases whose stored answers the suite's block rests on, if it has no other ground."""
    if result.result not in ("regressed", "blocked"):
        return []
    if regressed := [case for case in result.cases if case.verdict == "regressed"]:
        # Confirmation leaves stored answers out by itself.
        screened_only = [case.id for case in regressed if case.reused and not case.confirmation]
        return screened_only if len(screened_only) == len(regressed) else []
    if result.diff and result.diff.group and result.diff.group.basis == "control":
        return []
    if any(metric.blocked for metric in result.metrics):
        return []
    edits = {"removed", "changed"}.intersection(gate.fail_on)
    if any(case.verdict in edits and not case.unguarded for case in result.cases):
        return []
    return [case.id for case in result.cases if case.reused]
