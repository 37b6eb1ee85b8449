"""The command that leads on from each outcome, safe to paste into a shell."""

import re
import shlex
from collections.abc import Iterator, Sequence

from evalgate.records.results import CaseResult, Result, SuiteResult
from evalgate.reports.cards import broken, with_verdict
from evalgate.reports.document import Block, Command, Prose
from evalgate.reports.escaping import inert
from evalgate.reports.figures import commit

# Past this, naming the suite is shorter than naming its cases.
_MOST_NAMED = 20
_LONGEST_ARGUMENT = 1000
_MOST_SUITES = 20


def quote(argument: str) -> str:
    """One shell word on one line, which no renderer has to alter to make it safe."""
    argument = argument[:_LONGEST_ARGUMENT]
    if inert(argument) == argument and "\n" not in argument and "```" not in argument:
        return shlex.quote(argument)
    return "$'" + re.sub(r"[^\w ./-]", _as_bytes, argument) + "'"


def _as_bytes(match: re.Match[str]) -> str:
    return "".join(f"\\{byte:03o}" for byte in match[0].encode(errors="replace"))


def rerun(suite: SuiteResult, ids: Sequence[str] = ()) -> Command:
    base = f" --base {quote(suite.base[:12])}" if suite.base else ""
    # Under the default policy, what `--policy strict` found might not show again.
    strict = suite.diff and suite.diff.confirmed and suite.diff.policy == "strict"
    policy = " --policy strict" if strict else ""
    return Command(f"evalgate check {_selection(suite, ids)}{base}{policy}")


def record(suite: SuiteResult, ids: Sequence[str] = ()) -> Command:
    return Command(f"evalgate baseline {_selection(suite, ids)}")


def is_to_record(case: CaseResult) -> bool:
    """Whether the case can block no change until it is recorded. A new one needs no record."""
    return (case.verdict == "fixed" or case.unguarded) and not case.newly_recorded


def accept(suite: SuiteResult, ids: Sequence[str] = ()) -> Command:
    options = _sign_off(suite)
    named = [quote(id) for id in nameable(ids)]
    if named and any(id.startswith("-") for id in ids):
        return Command(" ".join(["evalgate accept", options, "--", *named]))
    return Command(" ".join(["evalgate accept", *named, options]))


def accept_metrics(suite: SuiteResult, names: Sequence[str]) -> Command:
    named = (f"--metric {quote(name)}" for name in names[:_MOST_NAMED])
    return Command(" ".join(["evalgate accept", *named, _sign_off(suite)]))


def _sign_off(suite: SuiteResult) -> str:
    reverted = suite.diff and suite.diff.reverts
    reason = quote(f"Reverts {reverted[:7]}") if reverted else '"…"'
    return f"{_selection(suite, ())} --reason {reason}"


def nameable(ids: Sequence[str]) -> Sequence[str]:
    # A lone case is always named, however long its id: `quote` cuts it.
    fits = len(ids) <= _MOST_NAMED and sum(map(len, ids[1:])) <= _LONGEST_ARGUMENT
    return ids if fits else ()


def _selection(suite: SuiteResult, ids: Sequence[str]) -> str:
    cases = (f"--case {quote(id)}" for id in nameable(ids))
    config = [f"--config {quote(suite.config)}"] if suite.config else []
    return " ".join([*config, f"--suite {quote(suite.name)}", *cases])


def next_step(suite: SuiteResult, result: Result) -> Iterator[Block]:
    """Gives the one command for a suite that is red or inconclusive."""
    diff = suite.diff
    if suite.result in ("pass", "skipped") or (diff and diff.reverts):
        return
    if not result.compares:
        verb = "baseline" if result.command == "baseline" else "run"
        yield Prose("Once the cause is fixed, make the calls that are missing:")
        yield Command(f"evalgate {verb} {_selection(suite, ())} --resume")
    elif diff and not diff.confirmed:
        yield Prose("To confirm it with fresh trials:")
        yield rerun(suite, [case.id for case in broken(suite)])
    elif steps := [*_sign_offs(suite, ids := _to_sign_off(suite))]:
        what = "sign it off" if ids is None or nameable(ids) else "sign off the whole suite"
        yield Prose(f"If this change is intended, {what} and commit the baseline:")
        yield _in_turn(steps)
    elif suite.result == "inconclusive" and _lacks_only_a_baseline(suite):
        yield Prose("To have something to compare with, record a baseline and commit it:")
        yield record(suite)
    else:
        yield Prose("Once the cause is fixed, check again:")
        yield rerun(suite)


def _lacks_only_a_baseline(suite: SuiteResult) -> bool:
    has_none = suite.diff is not None and suite.diff.baseline_from == "nowhere"
    return has_none and not with_verdict(suite, "unmeasured")


def _to_sign_off(suite: SuiteResult) -> Sequence[str] | None:
    """No ids stand for the whole suite, and None for nothing that a sign-off could lift."""
    if not suite.diff or suite.diff.to_sign_off is not None:
        return suite.diff.to_sign_off if suite.diff else None
    # A result that an earlier version stored does not say what to sign off.
    return () if suite.diff.group else [case.id for case in broken(suite)] or None


def _sign_offs(suite: SuiteResult, ids: Sequence[str] | None) -> Iterator[Command]:
    if ids is not None:
        yield accept(suite, ids)
    # In an outage no metric is measured either, and no sign-off excuses that.
    stuck = ("blocked",) if with_verdict(suite, "unmeasured") else ("blocked", "unmeasured")
    if limits := [metric.name for metric in suite.metrics if metric.verdict in stuck]:
        yield accept_metrics(suite, limits)


def _in_turn(steps: Sequence[Command]) -> Command:
    return Command(" && ".join(step.text for step in steps))


def for_a_revert(result: Result) -> Iterator[Block]:
    """Says what a blocked revert undoes, with one command that signs off every suite of it."""
    undone = [(s, s.diff.reverts) for s in result.suites if s.diff and s.diff.reverts]
    if not undone:
        return
    commits = " and ".join(dict.fromkeys(commit(sha) for _, sha in undone[:_MOST_SUITES]))
    yield Prose(
        f"This change is a revert: it restores the state before {commits}. If that is intended, "
        "sign it off and commit the baseline:"
    )
    steps: list[Command] = []
    for suite, _ in undone[:_MOST_SUITES]:
        ids = _to_sign_off(suite)
        # `fail_on` might block the edited and removed cases next.
        edited = [case.id for case in with_verdict(suite, "changed", "removed")]
        steps += _sign_offs(suite, ids if ids == () else [*(ids or ()), *edited] or None)
    yield _in_turn(steps)
