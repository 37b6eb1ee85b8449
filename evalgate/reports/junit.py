"""A result as JUnit XML: one test a case, red only for what blocks."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalgate.records.results import CaseResult, Outcome, Result, SuiteResult
from evalgate.reports import cards, commands
from evalgate.reports.document import FULL
from evalgate.reports.escaping import inert
from evalgate.reports.text import to_text

_MARKS: dict[Outcome, str] = {
    "regressed": "failure",
    "blocked": "failure",
    "inconclusive": "error",
    "skipped": "skipped",
}
_FIGURES = {"base", "now", "base_interval", "now_interval"}
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def to_junit(result: Result) -> str:
    root = Element("testsuites", name="evalgate")
    for suite in result.suites:
        _add_suite(SubElement(root, "testsuite", name=inert(suite.full_name)), suite, result)
    if _is_unexplained(root, result.result):
        whole = SubElement(root, "testsuite", name="evalgate")
        _add_test(whole, "(gate)", _MARKS[result.result], f"{result.result}: {result.reason}")
    next_step = to_text(commands.next_step(result))
    for failure in root.iter("failure"):
        failure.text = f"{failure.text or ''}\n{next_step}"
    if result.report_only:
        for mark in [*root.iter("failure"), *root.iter("error")]:
            mark.tag = "skipped"
            mark.attrib = {"message": f"report-only: {mark.get('message')}"}
    for element in (root, *root):
        for total, tag in _TOTALS.items():
            element.set(total, str(sum(1 for _ in element.iter(tag))))
    # The schema of Jenkins' xUnit plugin allows it on a suite only.
    del root.attrib["skipped"]
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_suite(parent: Element, suite: SuiteResult, result: Result) -> None:
    properties = SubElement(parent, "properties") if suite.metrics else parent
    for case in suite.cases:
        test = _add_test(parent, case.id, *_mark_of(case, result))
        if case.latency is not None:
            test.set("time", f"{case.latency:.3f}")
        if case.state == "regressed":
            card = [*cards.card(case, FULL), commands.rerun(suite, [case.id])]
            test[0].text = to_text(card, verbose=True)
    for metric in suite.metrics:
        figures = metric.model_dump(mode="json", include=_FIGURES, exclude_none=True)
        for key, value in figures.items():
            SubElement(properties, "property", name=inert(f"{metric.name}.{key}"), value=str(value))
        name = f"(metric: {metric.name})"
        # A limit's other verdicts are warnings.
        if metric.verdict == "blocked":
            said = f"blocked: {metric.problem}, over {metric.evidence}"
            _add_test(parent, name, "failure", said)
        elif metric.verdict == "unmeasured":
            _add_test(parent, name, "error", metric.problem)
        elif metric.verdict == "within":
            _add_test(parent, name)
    for warning in suite.warnings:
        # JUnit has no amber, and CI systems draw a skipped test in it.
        _add_test(parent, f"(warning: {warning.kind})", "skipped", f"warning: {warning.text}")
    if _is_unexplained(parent, suite.result):
        said = f"{suite.result}: {suite.reason or result.reason}"
        _add_test(parent, "(gate)", _MARKS[suite.result], said)


def _mark_of(case: CaseResult, result: Result) -> tuple[str, str]:
    counts, why = f"{case.state} {cards.counts(case)}", cards.why(case.failure)
    reason = cards.reason(case)
    if case.state == "regressed":
        return "failure", f"{counts}{cards.edits(case)}. {why}"
    if case.state == "unmeasured":
        return "error" if case.stable or not result.compares else "skipped", f"unmeasured: {reason}"
    if case.candidate is None:
        return "skipped", case.state
    # As with an expected failure: it does not block, and it did not pass.
    said = f"{counts}, which does not block alone. {why}{reason and f' ({reason})'}"
    return "skipped" if case.candidate.failures else "", said


def _is_unexplained(parent: Element, outcome: Outcome) -> bool:
    """Whether no test carries the outcome, as when a group of cases got worse."""
    return outcome in _MARKS and parent.find(f".//{_MARKS[outcome]}") is None


def _add_test(parent: Element, name: str, mark: str = "", message: str = "") -> Element:
    test = SubElement(parent, "testcase", classname=parent.attrib["name"], name=inert(name))
    if mark:
        SubElement(test, mark, message=inert(message.strip()))
    return test
