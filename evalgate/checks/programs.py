"""Checks that run the user's own code: `python` and `command`."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

from evalgate.calls.caller import Caller
from evalgate.checks.numbers import is_number
from evalgate.checks.probes import (
    Context,
    Probe,
    Resources,
    Ruling,
    Unusable,
    at_least,
    described_calls,
    quote,
    scored,
    transcript,
)
from evalgate.config.checks import CommandCheck, PythonCheck
from evalgate.environments import processes
from evalgate.environments.workers import WorkerPool
from evalgate.environments.workspaces import with_own_scripts
from evalgate.errors import TrialFault, UserCodeCrash
from evalgate.records.cases import Case
from evalgate.records.trials import Reply
from evalgate.redaction import excerpt, hide_environment, holds_secret, named_variables, redact
from evalgate.templates import as_text, placeholders, render

_LAST_WORDS = 300
_FROM_THE_REPLY = ("output", "code")

_BLOCK = re.compile(
    r"^(?P<indent> *)(?P<fence>`{3,}|~{3,})[^`\n]*\n"
    r"(?P<code>.*?)(?:^ *(?P=fence)|(?P=fence)\s*\Z|\Z)",
    re.M | re.S,
)


def function(check: PythonCheck, context: Context) -> Probe:
    case, suite = context.case, context.shared.suite
    python = check.python or suite.python or suite.target.interpreter()
    pool = context.shared.once(_loaded, context.shared, python, check.function)

    def probe(reply: Reply, call: Caller) -> Ruling:
        given, offered = [case.variables(), reply.output], {"reply": _described(reply, case)}
        seconds = check.timeout or suite.timeout
        return _ruling_from(pool.call(check.function, given, seconds, offered, call.router), check)

    return probe


def _loaded(resources: Resources, python: str | None, name: str) -> WorkerPool:
    pool = resources.once(_pool, resources, python, Path(name.partition(":")[0]).parent)
    pool.load(name, resources.router)
    return pool


def _pool(resources: Resources, python: str | None, folder: Path) -> WorkerPool:
    """Each folder has its own: two may each have a `helpers.py`, and a process imports one."""
    return resources.opened.enter_context(closing(resources.environment.workers(python)))


def command(check: CommandCheck, context: Context) -> Probe:
    case, shared = context.case, context.shared
    fields = {*case.variables(), *_FROM_THE_REPLY}
    if used := [name for word in check.argv for name in placeholders(word) if name in fields]:
        raise Unusable(f"`argv` is not a template. Pass {{{{{used[0]}}}}} through `stdin`.")
    of_the_case = [name for name in placeholders(check.stdin) if name not in _FROM_THE_REPLY]
    context.filled([f"{{{{{name}}}}}" for name in of_the_case])
    argv, folder = shared.once(shared.environment.program, check.argv), shared.environment.folder
    variables = shared.once(_variables_without_keys, shared)

    def probe(reply: Reply, call: Caller) -> Ruling:
        # A case's own field named `code` comes before the output's.
        values = {"code": code_in(reply.output)} | case.variables() | {"output": reply.output}
        stdin = render(check.stdin, values)
        words, place, given = argv, folder, variables
        if reply.workspace:
            words, place = with_own_scripts(argv, folder, case, {}), Path(reply.workspace)
            given = variables | {"PWD": reply.workspace}
        ended = processes.run_program(words, stdin, check.timeout, place, given, call.router)
        reason = f"`{check.argv[0]}` {processes.how_it_ended(ended.code)}"
        said = _last_words(ended.stderr.strip() or ended.stdout) if ended.code else ""
        return Ruling(ended.code == 0, f"{reason}: {said}" if said else reason)

    return probe


def _variables_without_keys(resources: Resources) -> dict[str, str]:
    """The program may be running what a model wrote, so it gets no key."""
    hide_environment()
    named = set(named_variables(resources.suite))
    return {
        name: value
        for name, value in resources.environment.variables().items()
        if name == "PATH" or (name not in named and not holds_secret(value))
    }


def _last_words(printed: str) -> str:
    """Return the last lines, where tracebacks and test runners put the cause."""
    lines = [line.strip() for line in redact(printed).splitlines() if line.strip(" ^~")]
    text = "\n".join(lines[-3:])
    return text if len(text) <= _LAST_WORDS else "…" + text[-_LAST_WORDS:]


def _described(reply: Reply, case: Case) -> dict[str, Any]:
    """Return the `reply` of a Python check. Like any check, it sees no reasoning."""
    return reply.model_dump(mode="json", exclude={"reasoning", "raw"}) | {
        "workspace": reply.workspace,
        "transcript": transcript(case, reply),
        "tool_calls": described_calls(reply.tool_calls),
    }


def _ruling_from(returned: Any, check: PythonCheck) -> Ruling:
    parts = returned if isinstance(returned, dict) else {}
    verdict = next((parts[key] for key in ("pass", "passed", "score") if key in parts), returned)
    reason = excerpt(as_text(parts.get("reason") or ""), 400)
    if isinstance(verdict, bool):
        score = _on_scale(parts["score"], check) if is_number(parts.get("score")) else None
        return Ruling(verdict, reason or f"`{check.function}` returned {verdict}", score)
    if not is_number(verdict):
        raise UserCodeCrash(
            f"`{check.function}` returned {'None' if returned is None else quote(returned)}. "
            "Return a bool, a score, or a dict with `pass` or `score` and a `reason`."
        )
    score = _on_scale(verdict, check)
    if not (check.scale or "threshold" in check.model_fields_set or _is_within(score, 0, 1)):
        raise TrialFault(
            f"`{check.function}` returned the score {quote(verdict)}, which is outside 0 to 1. "
            "Give the check a `threshold`: the lowest score that passes."
        )
    return scored(f"`{check.function}` scored", score, check.passing_score or 0, reason)


def _on_scale(score: float, check: PythonCheck) -> float:
    returned = f"`{check.function}` returned the score {quote(score)}"
    # Unlike math.isfinite, this takes an int of any size.
    if not abs(score) < 1e300:
        raise TrialFault(f"{returned}. Return a finite number.")
    if check.scale and not _is_within(score, *check.scale):
        raise TrialFault(f"{returned}, which is outside its `scale`. Correct one of them.")
    return float(score)


def _is_within(score: float, lowest: float, highest: float) -> bool:
    return at_least(score, lowest) and at_least(highest, score)


def code_in(output: str) -> str:
    """Return the longest fenced block, as others tend to show its use, or else all the output."""
    blocks = [
        re.sub(rf"(?m)^{block['indent']}", "", block["code"]) for block in _BLOCK.finditer(output)
    ]
    return max(blocks, key=len, default=output)
