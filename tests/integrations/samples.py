"""Event payloads and results, cut down to what the tests need."""

from evalgate.records.results import CaseResult, Diff, Origin, Result, SuiteResult, Summary
from evalgate.records.runs import Counts, Failure, Rate
from tests.support.github_server import REPOSITORY

PULL = 7
OLD, HEAD, NEW = "a" * 40, "b" * 40, "c" * 40
FORK = "outsider/shop"
_REPOSITORY = {"repository": {"full_name": REPOSITORY, "default_branch": "main", "private": True}}


def pull_request(head=HEAD, source=REPOSITORY, base="0" * 39 + "1"):
    return _REPOSITORY | {
        "number": PULL,
        "pull_request": {
            "number": PULL,
            "base": {"sha": base, "ref": "main", "repo": {"full_name": REPOSITORY}},
            "head": {"sha": head, "ref": "change", "repo": source and {"full_name": source}},
        },
    }


def push(before, after, branch="main"):
    return _REPOSITORY | {"ref": f"refs/heads/{branch}", "before": before, "after": after}


def merge_group(base, head):
    group = {"base_sha": base, "head_sha": head, "base_ref": "refs/heads/main"}
    return _REPOSITORY | {"merge_group": group}


def schedule():
    return _REPOSITORY | {"schedule": "23 5 * * *"}


def workflow_run(head=HEAD, source=FORK, run_id=100):
    run = {
        "id": run_id,
        "run_attempt": 1,
        "event": "pull_request",
        "head_sha": head,
        "head_repository": source and {"full_name": source},
        "pull_requests": [],
    }
    return _REPOSITORY | {"workflow_run": run}


def result(regressions=0, head=HEAD, output="No returns.", number=PULL, **fields):
    outcome = "regressed" if regressions else "pass"
    cases = [
        CaseResult(
            id=f"broken-{index}",
            input="How long do I have to return an order?",
            file="cases.jsonl",
            line=index + 1,
            verdict="regressed",
            stable=True,
            baseline=Rate(passes=5, trials=5),
            candidate=Counts(passes=0, trials=5),
            failure=Failure(check="contains", reason="`30 days` is missing", output=output),
        )
        for index in range(regressions)
    ]
    suite = SuiteResult(
        name="support",
        result=outcome,
        commit="f" * 40,
        base="e" * 40,
        summary=Summary(total=regressions, measured=regressions),
        cases=cases,
        diff=Diff(policy="confirm"),
    )
    usual = {
        "result": outcome,
        "reason": f"{regressions} stable cases regressed" if regressions else "nothing broke",
        "origin": head and Origin(repository=REPOSITORY, pull_request=number, head=head),
        "suites": [suite],
    }
    return Result(**usual | fields)
