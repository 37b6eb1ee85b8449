"""A case's outputs before and now, as far as a result alone has them."""

from evalgate.analysis.differences import compare
from evalgate.records.differences import Difference
from evalgate.records.results import CaseResult
from evalgate.records.runs import Failure
from evalgate.records.trials import Reply
from evalgate.trials.totals import TEXT_KEPT

_UNREPORTED = (
    "The runner reported no output. To see it here, give the case an `output`: in pytest, with "
    "`record_property`."
)


def outputs_of(case: CaseResult) -> tuple[str | None, str | None]:
    """Before and now, as the summary has them. Where it can, it sets a pass against a failure."""
    failed_before = _output(case.baseline_failure)
    if case.failure:
        before = failed_before if case.baseline_output is None else case.baseline_output
        return before, _output(case.failure)
    return failed_before if case.baseline_failure else case.baseline_output, case.passing_output


def difference_of(case: CaseResult) -> Difference:
    return case.difference or of_summary(case)


def is_unreported(case: CaseResult) -> bool:
    """Its runner said that it failed, but not what was answered."""
    failure = case.failure or case.baseline_failure
    return bool(failure and failure.check == "runner" and not any(outputs_of(case)))


def of_summary(case: CaseResult) -> Difference:
    if is_unreported(case):
        return Difference(note=_UNREPORTED)
    texts = outputs_of(case)
    before, now = (None if text is None else Reply(output=text) for text in texts)
    if now and any(each and each.turn for each in (case.failure, case.baseline_failure)):
        # One is a single turn's reply, and the other need not answer that turn.
        before = None
    difference = compare(before, now, case.failure)
    cut = len(texts[1] or "") >= TEXT_KEPT
    same = f"The first {TEXT_KEPT:,} characters are" if cut else "The output is"
    return noted(difference, f"{same} the same as before. The whole replies are not stored here.")


def noted(difference: Difference, if_same: str) -> Difference:
    same = len(difference.moments) == 2 and all(change.same for change in difference.changes)
    return difference.model_copy(update={"note": if_same}) if same else difference


def _output(failure: Failure | None) -> str | None:
    return failure.output if failure and failure.has_output else None
