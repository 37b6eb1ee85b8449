"""The command that leads on from each outcome, safe to paste into a shell."""

import re
import shlex
from collections.abc import Iterator, Sequence

from evalgate.records.results import CaseResult, Result, SuiteResult
from evalgate.reports.document import Block, Command, Prose
from evalgate.reports.escaping import inert
from evalgate.reports.figures import commit

# Past this, naming the suite is shorter than naming its cases.
_MOST_NAMED = 20
_LONGEST_ARGUMENT = 1000
_MOST_SUITES = 20


def quote(argument: str) -> str:
    """Makes one shell word on one line, which no renderer has to alter to make it safe."""
    argument = argument[:_LONGEST_ARGUMENT]
    if inert(argument) == argument and "\n" not in argument and "```" not in argument:
        return shlex.quote(argument)
    return "$'" + re.sub(r"[^\w ./-]", _as_bytes, argument) + "'"


def _as_bytes(match: re.Match[str]) -> str:
    return "".join(f"\\{byte:03o}" for byte in match[0].encode(errors="replace"))


def _command(verb: str, suite: SuiteResult, *options: str, ids: Sequence[str] = ()) -> Command:
    config = f"--config {quote(suite.config)}" if suite.config else ""
    cases = (f"--case {quote(id)}" for id in _nameable(ids))
    words = ["evalgate", verb, config, f"--suite {quote(suite.name)}", *cases, *options]
    return Command(" ".join(filter(None, words)))


def _nameable(ids: Sequence[str]) -> Sequence[str]:
    # A lone case is always named, however long its id: `quote` cuts it.
    fits = len(ids) <= _MOST_NAMED and sum(map(len, ids[1:])) <= _LONGEST_ARGUMENT
    return ids if fits else ()


def rerun(suite: SuiteResult, ids: Sequence[str] = ()) -> Command:
    base = f"--base {quote(suite.base[:12])}" if suite.base else ""
    # Under the default policy, what `--policy strict` found might not show again.
    strict = suite.diff and suite.diff.confirmed and suite.diff.policy == "strict"
    return _command("check", suite, base, "--policy strict" if strict else "", ids=ids)


def record(suite: SuiteResult, ids: Sequence[str] = ()) -> Command:
    return _command("baseline", suite, ids=ids)


def is_to_record(case: CaseResult) -> bool:
    """Whether the case can block no change until it is recorded. A new one needs no record."""
    return (case.verdict == "fixed" or case.unguarded) and not case.newly_recorded


def accept(suite: SuiteResult, ids: Sequence[str] = (), metrics: Sequence[str] = ()) -> Command:
    reverted = suite.diff and suite.diff.reverts
    reason = quote(f"Reverts {reverted[:7]}") if reverted else '"…"'
    named = [*map(quote, _nameable(ids)), *(f"--metric {quote(name)}" for name in metrics)]
    if named and any(id.startswith("-") for id in ids):
        return _command("accept", suite, "--reason", reason, "--", *named)
    return _command(" ".join(["accept", *named]), suite, "--reason", reason)


def next_step(result: Result) -> Iterator[Block]:
    """Gives the one command that leads on from a red or inconclusive result."""
    stuck = [s for s in result.suites if s.result not in ("pass", "skipped")][:_MOST_SUITES]
    if not stuck:
        return
    if not result.compares:
        verb = "baseline" if result.command == "baseline" else "run"
        # Only the very same run can be taken up where it stopped.
        resume = "--resume" * (verb == result.command and not result.flags)
        said = "Once the cause is fixed, run it again:"
        steps = [_command(verb, suite, resume) for suite in stuck]
    elif steps := [step for suite in stuck for step in _sign_offs(suite)]:
        named = (s.diff.to_sign_off for s in stuck if s.diff and s.diff.to_sign_off is not None)
        what = "sign it off" if all(map(_nameable, named)) else "sign off the whole suite"
        said = f"If this change is intended, {what} and commit the baseline:"
        if result.result == "inconclusive" and any(s.having("unmeasured") for s in stuck):
            said = f"If something is down, check again later. If not, {what} and commit that:"
        undone = {commit(s.diff.reverts): None for s in stuck if s.diff and s.diff.reverts}
        if commits := " and ".join(undone):
            said = f"This change is a revert: it restores the state before {commits}. {said}"
    elif steps := [record(suite) for suite in stuck if _lacks_only_a_baseline(suite)]:
        said = "To have something to compare with, record a baseline and commit it:"
    else:
        is_check = result.command == "check"
        said = "Once the cause is fixed, check again:" if is_check else "To confirm it:"
        steps = [rerun(suite) for suite in stuck]
    yield Prose(said)
    yield Command(" && ".join(step.text for step in steps))


def _lacks_only_a_baseline(suite: SuiteResult) -> bool:
    has_none = suite.diff is not None and suite.diff.baseline_from == "nowhere"
    return has_none and suite.result == "inconclusive" and not suite.having("unmeasured")


def _sign_offs(suite: SuiteResult) -> Iterator[Command]:
    ids = suite.diff.to_sign_off if suite.diff else None
    if suite.diff and suite.diff.reverts and ids != ():
        # `fail_on` might block a revert's edited and removed cases next.
        ids = (*(ids or ()), *(c.id for c in suite.having("changed", "removed"))) or None
    if ids is not None:
        yield accept(suite, ids)
    # In an outage no metric is measured either, and no sign-off excuses that.
    stuck = ("blocked",) if suite.having("unmeasured") else ("blocked", "unmeasured")
    if limits := [metric.name for metric in suite.metrics if metric.verdict in stuck]:
        yield accept(suite, metrics=limits[:_MOST_NAMED])
