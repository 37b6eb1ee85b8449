"""Checks that run the user's own code: `python` and `command`."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from evalgate.calls.caller import Caller
from evalgate.checks.numbers import is_number
from evalgate.checks.probes import (
    PaidProbe,
    Ruling,
    Unusable,
    at_least,
    described_calls,
    filled,
    quote,
    scored,
    transcript,
)
from evalgate.config.checks import CommandCheck, PythonCheck
from evalgate.config.suites import Suite
from evalgate.environments import processes
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import Router
from evalgate.environments.workers import WorkerPool
from evalgate.environments.workspaces import with_own_scripts
from evalgate.errors import TrialFault, UserCodeCrash
from evalgate.records.cases import Case
from evalgate.records.trials import Reply
from evalgate.redaction import excerpt, hide_environment, holds_secret, redact
from evalgate.templates import as_text, placeholders, render

_LAST_WORDS = 300
_FROM_THE_REPLY = ("output", "code")

_BLOCK = re.compile(
    r"^(?P<indent> *)(?P<fence>`{3,}|~{3,})[^`\n]*\n"
    r"(?P<code>.*?)(?:^ *(?P=fence)|(?P=fence)\s*\Z|\Z)",
    re.M | re.S,
)


class Programs:
    def __init__(self, suite: Suite, environment: Environment, router: Router) -> None:
        """`router` is for the calls that a module makes as it is imported."""
        self._router = router
        self._suite = suite
        self._environment = environment
        self._pools: dict[tuple[str | None, Path], WorkerPool] = {}
        self._loaded: set[tuple[str | None, str]] = set()
        self._found: dict[tuple[str, ...], list[str]] = {}

    def function(self, check: PythonCheck, case: Case) -> PaidProbe:
        python = check.python or self._suite.python or self._suite.target.interpreter()
        module = check.function.partition(":")[0]
        # Two folders may each have a `check.py` or a `helpers.py`, and a process can import one.
        home = (python, Path(module).parent if module.endswith(".py") else Path())
        if home not in self._pools:
            self._pools[home] = self._environment.workers(python)
        pool = self._pools[home]
        if (python, check.function) not in self._loaded:
            pool.load(check.function, self._router)
            self._loaded.add((python, check.function))
        seconds = check.timeout or self._suite.timeout

        def probe(reply: Reply, call: Caller) -> Ruling:
            given = [case.variables(), reply.output]
            offered = {"reply": _described(reply, case)}
            returned = pool.call(check.function, given, seconds, offered, call.router)
            return _read_returned(returned, check)

        return probe

    def command(self, check: CommandCheck, case: Case) -> PaidProbe:
        fields = {*case.variables(), *_FROM_THE_REPLY}
        if used := [name for word in check.argv for name in placeholders(word) if name in fields]:
            raise Unusable(f"`argv` is not a template. Pass {{{{{used[0]}}}}} through `stdin`.")
        of_the_case = [name for name in placeholders(check.stdin) if name not in _FROM_THE_REPLY]
        filled([f"{{{{{name}}}}}" for name in of_the_case], case)
        if (words := tuple(check.argv)) not in self._found:
            self._found[words] = self._environment.program(words)
        argv, folder, variables = self._found[words], self._environment.folder, self._variables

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

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    @cached_property
    def _variables(self) -> dict[str, str]:
        """The program may be running what a model wrote, so it gets no key."""
        hide_environment()
        tables = (self._suite.target, self._suite.judge, self._suite.embeddings)
        named = {getattr(table, "api_key_env", None) for table in tables}
        for table in tables:
            for header in getattr(table, "headers", {}).values():
                named.update(re.findall(r"\$\{(\w+)\}", header))
        return {
            name: value
            for name, value in self._environment.variables().items()
            if name == "PATH" or (name not in named and not holds_secret(value))
        }


def _last_words(printed: str) -> str:
    """Tracebacks and test runners put the cause last."""
    lines = [line.strip() for line in redact(printed).splitlines() if line.strip(" ^~")]
    text = "\n".join(lines[-3:])
    return text if len(text) <= _LAST_WORDS else "…" + text[-_LAST_WORDS:]


def _described(reply: Reply, case: Case) -> dict[str, Any]:
    """The `reply` of a Python check. Like any check, it sees no reasoning."""
    parts = reply.model_dump(mode="json", exclude={"reasoning", "raw"})
    calls = described_calls(reply.tool_calls)
    parts["workspace"] = reply.workspace
    return parts | {"transcript": transcript(case, reply), "tool_calls": calls}


def _read_returned(returned: Any, check: PythonCheck) -> Ruling:
    parts = returned if isinstance(returned, dict) else {}
    verdict = next((parts[key] for key in ("pass", "passed", "score") if key in parts), returned)
    reason = excerpt(as_text(parts.get("reason") or ""), 400)
    score: Any = parts.get("score") if isinstance(verdict, bool) else verdict
    if is_number(score):
        _require_on_scale(score, check, decides=not isinstance(verdict, bool))
    score = float(score) if is_number(score) and _is_finite(score) else None
    if isinstance(verdict, bool):
        return Ruling(verdict, reason or f"`{check.function}` returned {verdict}", score)
    if score is None:
        raise UserCodeCrash(
            f"`{check.function}` returned {'None' if returned is None else quote(returned)}. "
            "Return a bool, a score, or a dict with `pass` or `score` and a `reason`."
        )
    found = scored(f"`{check.function}` scored", score, check.passing_score or 0)
    return found.explained(reason)


def _needs_a_threshold(score: float, check: PythonCheck) -> bool:
    return not (check.scale or "threshold" in check.model_fields_set or _is_within(score, 0, 1))


def _require_on_scale(score: float, check: PythonCheck, *, decides: bool) -> None:
    returned = f"`{check.function}` returned the score {quote(score)}"
    if not _is_finite(score):
        raise TrialFault(f"{returned}. Return a finite number.")
    if check.scale and not _is_within(score, *check.scale):
        raise TrialFault(f"{returned}, which is outside its `scale`. Correct one of them.")
    if decides and _needs_a_threshold(score, check):
        raise TrialFault(
            f"{returned}, which is outside 0 to 1. Give the check a `threshold`: the lowest score "
            "that passes."
        )


def _is_within(score: float, lowest: float, highest: float) -> bool:
    return at_least(score, lowest) and at_least(highest, score)


def _is_finite(score: float) -> bool:
    # Unlike math.isfinite, this takes an int of any size.
    return abs(score) < 1e300


def code_in(output: str) -> str:
    """The longest fenced block, as the others tend to show its use; or else the whole output."""
    blocks = [
        re.sub(rf"(?m)^{block['indent']}", "", block["code"]) for block in _BLOCK.finditer(output)
    ]
    return max(blocks, key=len, default=output)
