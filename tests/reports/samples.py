"""Results, histories and comparisons for the renderers to draw."""

from evalgate.records.comparison import Comparison, Contrast, Variant
from evalgate.records.history import FlakyCase, History, Point, StateChange, SuiteHistory
from evalgate.records.metrics import MetricResult, MovedCase
from evalgate.records.results import (
    CaseResult,
    Confirmation,
    Diff,
    EarlierRun,
    Estimate,
    GateWarning,
    Group,
    Result,
    Spend,
    SuiteResult,
    Summary,
    TagSummary,
)
from evalgate.records.runs import Counts, Failure, Rate
from evalgate.records.trials import CheckResult, Reply, ToolCall, Trial, Usage
from evalgate.reports.comparing import compare

HEAD, BASE = "c0ffee1" + "1" * 33, "ba5eba1" + "2" * 33
BEFORE = "You can return any item within 30 days of delivery for a full refund."
NOW = "You can return most items soon after delivery for store credit."
HOSTILE = (
    "a | b \\| c\n```\n</details></table></script><!-- <script>window.hacked = 1</script>\n"
    "![x](http://127.0.0.1:9/x.png) <img src=x onerror='window.hacked = 1'> [y](/y) www.a.test\n"
    "::error::boom\n ##[set-env]x \x1b[2J\x07\x00\r\u202e @name #12 GH-3 :tada: $x$ ]]> "
    + "`"
    * 300
)


def case(id, verdict="unchanged", before=5, now=5, errors=0, **fields):
    failed = now is not None and now + errors < 5
    failure = Failure(check="contains", reason="the output lacks `30 days`", output=NOW)
    defaults = {
        "input": "How long do I have to return a jacket?",
        "expected": "30 days",
        "tags": ("returns",),
        "file": "datasets/support.jsonl",
        "line": 2,
        "baseline": None if before is None else Rate(passes=before, trials=5),
        "candidate": None if now is None else Counts(passes=now, trials=5, errors=errors),
        "stable": before == 5,
        "failure": failure if failed else None,
        "passing_output": BEFORE if now else None,
        "latency": 0.42,
    }
    return CaseResult(id=id, verdict=verdict, **defaults | fields)


def regressed(id, **fields):
    evidence = "base passed 7 of 7 just now, this change 0 of 7"
    defaults = {"now": 0, "baseline_output": BEFORE, "evidence": evidence}
    return case(id, "regressed", **defaults | fields)


def spend(cost=0.0312):
    usage = Usage(input_tokens=12000, output_tokens=3400, cost=cost)
    return Spend(trials=100, usage=usage, latency=0.42, latency_p95=1.3)


def suite(cases, result="pass", name="support", diff=None, **fields):
    present = [each for each in cases if each.candidate]
    measured = [each for each in present if not each.candidate.unmeasured]

    def mean(rates):
        return round(sum(rates) / len(rates), 3) if rates else None

    def by_tag(tag):
        tagged = [each for each in measured if tag in each.tags]
        rate = mean([each.candidate.rate for each in tagged])
        before = mean([each.baseline.rate for each in tagged if each.baseline])
        return TagSummary(
            total=len(tagged),
            failed=sum(each.candidate.failures > 0 for each in tagged),
            pass_rate=rate,
            baseline_pass_rate=before,
            change=None if before is None else rate - before,
        )

    rate = mean([each.candidate.rate for each in measured])
    paired = [each.candidate.rate - each.baseline.rate for each in measured if each.baseline]
    summary = Summary(
        total=len(present),
        measured=len(measured),
        passed=sum(not each.candidate.failures for each in measured),
        pass_rate=rate,
        interval=_around(rate, len(measured)),
        pass_k=0.75,
        k=5,
        by_tag={tag: by_tag(tag) for tag in {t: 0 for each in measured for t in each.tags}},
        spend=spend(),
    )
    compared = {
        "policy": "confirm",
        "guarded": sum(each.stable for each in present),
        "change": _around(mean(paired), len(paired)),
        "better": sum(change > 0 for change in paired),
        "worse": sum(change < 0 for change in paired),
    }
    if (diff or {}).get("group"):
        compared["to_sign_off"] = ()
    elif broke := [each.id for each in cases if each.verdict == "regressed"]:
        compared["to_sign_off"] = broke
    defaults = {"commit": HEAD, "base": BASE, "summary": summary, "calls": 100, "trials": 5}
    diff = None if diff is False else Diff(**compared | (diff or {}))
    return SuiteResult(name=name, result=result, cases=cases, diff=diff, **defaults | fields)


def _around(value, cases):
    if value is None:
        return None
    return Estimate(value=value, low=value - 0.1, high=min(value + 0.1, 1), cases=cases)


def result(*suites, outcome=None, reason="no stable case regressed", **fields):
    return Result(result=outcome or suites[0].result, reason=reason, suites=suites, **fields)


def warned(subject, *warnings):
    suites = tuple(each.model_copy(update={"warnings": warnings}) for each in subject.suites)
    return subject.model_copy(update={"warnings": warnings, "suites": suites})


def steady(number):
    tags = ("returns", "shipping", "billing")
    return [case(f"ok-{n}", tags=(tags[n % 3],)) for n in range(number)]


def passing():
    return result(suite([*steady(19), case("tone-1", "flaky", 3, 4, tags=("tone",))]))


def broken(number=3, alike=True, **fields):
    def failure(n):
        own = {"failure": Failure(check="equals", reason=f"not {n}", output=f"{NOW} {n}")}
        return {} if alike else own

    cases = [
        *steady(15),
        *(regressed(f"ret-{n + 1}", line=n + 1, **failure(n)) for n in range(number)),
        case("ship-4", "fixed", 0, 5, tags=("shipping",)),
        case("tone-1", "flaky", 3, 2, tags=("tone",)),
    ]
    return result(
        suite(cases, "regressed"),
        reason=f"{number:,} stable cases regressed in support",
        **{"base_note": "the merge base with origin/main"} | fields,
    )


def blocked_by_metrics():
    """F1 falls in 8 of 30 cases, and cost rises in 10 others."""
    fell = [MovedCase(id=f"ok-{n}", base=0.9, now=0.1 + n / 20) for n in range(8)]
    rose = [MovedCase(id=f"ok-{n}", base=0.001, now=(30 - n) / 1000) for n in range(10, 20)]
    held = {"blocked": True, "verdict": "blocked", "basis": "control", "evidence": "60 fresh pairs"}
    metrics = [
        MetricResult(name="f1", base=0.9, now=0.73, limit="may fall 0.05", moved_most=fell, **held),
        MetricResult(
            name="cost", base=0.001, now=0.006, limit="may rise 25%", moved_most=rose, **held
        ),
    ]
    return result(suite(steady(30), "blocked", metrics=metrics), reason="`f1` fell")


def plain_run(command="run"):
    cases = [case("good", None, None), case("bad", None, None, 1)]
    return result(suite(cases, diff=False, base=None), reason="2 cases run", command=command)


def everything(text="words"):
    """Every section at once, with `text` in every string that a fork controls."""
    failure = Failure(check=text, reason=text, output=text)
    strings = {"input": text, "expected": text, "tags": (text,), "file": text, "evidence": text}
    before, now = (
        Reply(output=f"so {n} {text}", tool_calls=[ToolCall(name=text, arguments={text: n})])
        for n in (text, "other")
    )
    moved = {"moved_from": text, "baseline_output": text, "difference": compare(before, now)}
    cases = [
        regressed(f"r{text}", failure=failure, baseline_output=text, judge_note=text, **strings),
        case(text, "regressed", now=1, failure=failure, input={text: [text]}, **moved),
        case(f"u{text}", "unmeasured", now=0, errors=5, error=text, **strings),
        case(f"a{text}", "accepted", now=0, accepted=text),
        case(f"d{text}", "drifted", now=0, **strings),
        case(f"s{text}", "flaky", now=3, confirmation=Confirmation(undecided=True), **strings),
        case(f"c{text}", "changed"),
        case(f"g{text}", "changed", unguarded=True),
        case(f"x{text}", "removed", now=None),
        case(f"f{text}", "fixed", before=0),
        case(f"n{text}", "new", before=None),
    ]
    counts = Counts(passes=30, trials=50)
    diff = {
        "edits": (f"Edited {text}",),
        "group": Group(cases=(f"s{text}",), candidate=counts, control=Counts(passes=49, trials=50)),
        "recorded": EarlierRun(
            commit=text, pass_rate=0.9, spend=spend(None), steady=(text,), sliding=(text,)
        ),
    }
    warning = GateWarning(kind="changed", suite=text, text=text)
    prose = {"reason": text, "notes": (text,), "warnings": (warning,)}
    return result(
        suite(cases, "regressed", text, diff, commit=text, base=text, **prose),
        suite(steady(1), name=f"2{text}"),
        suite([], "skipped", f"3{text}", False),
        base_note=text,
        flags=(text,),
        project=text,
        **prose,
    )


def trials(suite, text=None):
    for each in suite.cases:
        for number in range(each.candidate.measured if each.candidate else 0):
            status = "pass" if number < each.candidate.passes else "fail"
            reply = Reply(
                output=text or (BEFORE if status == "pass" else NOW),
                reasoning=text,
                tool_calls=(ToolCall(name=text, arguments={text: text}),) if text else (),
                context=(text,) if text else (),
                latency=0.42,
                usage=Usage(input_tokens=120, output_tokens=34),
            )
            reason = text or f"The judge says {status}."
            checks = (CheckResult(check="judge", status=status, reason=reason),)
            yield Trial(case=each.id, status=status, reply=reply, checks=checks)
        if each.verdict == "regressed":
            reply = Reply(output=text or BEFORE)
            yield Trial(case=each.id, status="pass", side="control", step="control", reply=reply)


def history(text="support"):
    rates = [0.9, 0.92, None, 1.0, 1.0, 0.65, 0.7, None, 0.95]
    points = [
        Point(
            commit=f"{n}abcdef" * 5,
            subject=f"Edit {text} {n}",
            date=f"2026-03-{n + 1:02}T10:00:00Z",
            pass_rate=rate,
            cost=rate and 0.0003 + n / 50000,
            latency=rate and 0.4 + n % 3 / 10,
        )
        for n, rate in enumerate(rates)
    ]
    change = StateChange(
        case=text,
        commit=points[5].commit,
        after_commit=points[4].commit,
        before="passing",
        after="failing",
        counts=Rate(passes=0, trials=5),
    )
    flakiest = [
        FlakyCase(id=text, counts=Rate(passes=21, trials=35), trials_to_settle=12),
        FlakyCase(id="edge", counts=Rate(passes=31, trials=35), trials_to_settle=None),
    ]
    return History(
        suites=[SuiteHistory(name=text, points=points, changes=[change], flakiest=flakiest)]
    )


def comparison(text="large", more=0):
    def variant(name, passes):
        cases = [
            case(f"{text}-{n}", None, None, now, tags=(("returns", text)[n % 2],))
            for n, now in enumerate(passes)
        ]
        return Variant(name=name, run=suite(cases, diff=False, base=None))

    others = [variant(f"a-longer-model-name-{n}", [5, n, 5 - n, 5]) for n in range(more)]
    change = Estimate(value=0.2, low=-0.1, high=0.5, cases=4)
    return Comparison(
        result="pass",
        reason=f"no clear winner between `small` and {text}",
        suite=text,
        winner=None,
        variants=[variant("small", [5, 4, 0, 5]), variant(text, [5, 3, 5, 5]), *others],
        contrasts=[Contrast(first="small", second=text, change=change, winner=None)],
    )
