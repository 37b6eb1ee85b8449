"""A result as JUnit XML: one test a case, red only for what blocks."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalgate.gate.conclusion import why_limits_block, why_limits_unmeasured
from evalgate.records.metrics import MetricResult
from evalgate.records.results import CaseResult, GateWarning, Outcome, Result, SuiteResult
from evalgate.reports import cards, commands
from evalgate.reports.document import FULL
from evalgate.reports.escaping import inert
from evalgate.reports.text import to_text

_ELEMENTS: dict[Outcome, str] = {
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
        element = SubElement(root, "testsuite", name=inert(suite.full_name))
        _add_figures(element, suite.metrics)
        for case in suite.cases:
            _add_case(element, case, suite, result)
        for metric in suite.metrics:
            _add_limit(element, metric)
        for warning in suite.warnings:
            _add_warning(element, warning)
        _add_gate(element, suite.result, suite.reason or result.reason)
    if _unexplained(root, result.result):
        _add_gate(SubElement(root, "testsuite", name="evalgate"), result.result, result.reason)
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


def _add_case(parent: Element, case: CaseResult, suite: SuiteResult, result: Result) -> None:
    test = SubElement(parent, "testcase", classname=parent.attrib["name"], name=inert(case.id))
    if case.latency is not None:
        test.set("time", f"{case.latency:.3f}")
    verdict = cards.verdict(case)
    counts, why = f"{verdict} {cards.counts(case)}", cards.why(case.failure)
    if verdict == "regressed":
        card = [*cards.card(case, FULL), commands.rerun(suite, [case.id])]
        _mark(test, "failure", f"{counts}{cards.edits(case)}. {why}").text = to_text(
            card, verbose=True
        )
    elif verdict == "unmeasured":
        blocks = case.stable or not result.compares
        _mark(test, "error" if blocks else "skipped", f"{verdict}: {cards.reason(case)}")
    elif case.candidate is None:
        _mark(test, "skipped", verdict)
    elif case.candidate.failures:
        # As with an expected failure: it does not block, and it did not pass.
        said = f"{counts}, which does not block alone. {why}"
        _mark(test, "skipped", f"{said} ({reason})" if (reason := cards.reason(case)) else said)


def _add_figures(parent: Element, metrics: Sequence[MetricResult]) -> None:
    properties = SubElement(parent, "properties") if metrics else parent
    for metric in metrics:
        for key, value in metric.model_dump(mode="json", include=_FIGURES).items():
            if value is not None:
                name = inert(f"{metric.name}.{key}")
                SubElement(properties, "property", name=name, value=str(value))


def _add_limit(parent: Element, metric: MetricResult) -> None:
    """Its other verdicts are warnings."""
    if metric.verdict not in ("within", "blocked", "unmeasured"):
        return
    name = inert(f"(metric: {metric.name})")
    test = SubElement(parent, "testcase", classname=parent.attrib["name"], name=name)
    if metric.blocked:
        _mark(test, "failure", f"blocked: {why_limits_block([metric])}, over {metric.evidence}")
    elif missing := why_limits_unmeasured([metric]):
        _mark(test, "error", missing)


def _add_warning(parent: Element, warning: GateWarning) -> None:
    """JUnit has no amber, and CI systems draw a skipped test in it."""
    name = f"(warning: {warning.kind})"
    test = SubElement(parent, "testcase", classname=parent.attrib["name"], name=name)
    _mark(test, "skipped", f"warning: {warning.text}")


def _add_gate(parent: Element, outcome: Outcome, reason: str) -> None:
    """A test for an outcome that no one case carries, such as a group that got worse."""
    if _unexplained(parent, outcome):
        test = SubElement(parent, "testcase", classname=parent.attrib["name"], name="(gate)")
        _mark(test, _ELEMENTS[outcome], f"{outcome}: {reason}")


def _unexplained(parent: Element, outcome: Outcome) -> bool:
    return outcome in _ELEMENTS and parent.find(f".//{_ELEMENTS[outcome]}") is None


def _mark(test: Element, kind: str, message: str) -> Element:
    return SubElement(test, kind, message=inert(message.strip()))
