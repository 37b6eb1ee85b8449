"""Grading one reply without a process, for checks that call nothing."""

from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from evalgate.checks.grader import Grader
from evalgate.config.checks import parse_check
from evalgate.config.suites import Suite
from evalgate.records.cases import Case
from evalgate.records.trials import Reply

SUITE = Suite(dataset="cases.jsonl", target={"type": "openai", "model": "bot"})
NOWHERE = SimpleNamespace(folder=Path("/nowhere"))


def check(kind, value=None, **options):
    return {"type": kind, **({} if value is None else {"value": value}), **options}


def graded(reply, *checks, others=(), **fields):
    """`others` are the expectations of the whole dataset."""
    case = Case(id="a", checks=tuple(map(parse_check, checks)), **{"input": "?"} | fields)
    dataset = [Case(id="b", input="?", expected=each) for each in others]
    reply = Reply(**reply) if isinstance(reply, dict) else Reply(output=reply)
    with closing(Grader(SUITE, [case], NOWHERE, dataset=dataset)) as grader:
        return grader.grade(case, reply, None)


def passes(reply, *checks, **fields):
    return graded(reply, *checks, **fields).status == "pass"


def reason(reply, *checks, **fields):
    results = graded(reply, *checks, **fields).checks
    return next(result.reason for result in results if result.status == "fail")
