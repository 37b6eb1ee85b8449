"""promptfoo's tests mean here what they mean there, or are refused in favour of its runner.

An assertion that we cannot apply must never pass for being left out.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

from evalgate.datasets import names
from evalgate.datasets.documents import USE_THE_RUNNER, Row, typed
from evalgate.datasets.mapping import CaseFile
from evalgate.records.cases import Case
from evalgate.templates import MissingField, as_text, render, texts_in

# A check, an assertion or a test, as a file writes it.
Written = dict[str, Any]


class Lacking(Exception):
    """Each argument names another tool's check, or an option of one, that we do not have."""


_CONTAINS = re.compile(r"(i?)contains(?:-(any|all))?")
_RUBRICS = {
    "factuality": "correctness",
    "model-graded-factuality": "correctness",
    "answer-relevance": "relevance",
    "context-faithfulness": "faithfulness",
}
_FREE_RUBRICS = ("llm-rubric", "model-graded-closedqa")
_COMPARISONS = ("equals", "regex", "starts-with")
_PREFIX = re.compile(r"((?:not-)?([a-z][a-z0-9-]*))(?:\(([\d.]+)\))?(?::(.*))?", re.DOTALL)
# In a cell, anything that is not one of promptfoo's types is text to be equalled.
_TYPES = re.compile(
    r"equals|i?contains(-.+)?|regex|starts-with|is-(json|xml|sql|html|refusal|valid-.+)|similar"
    r"|latency|cost|llm-rubric|grade|factuality|model-graded-.+|(answer|conversation)-relevance"
    r"|context-.+|javascript|fn|eval|python|ruby|webhook|rouge-.|bleu|gleu|meteor|levenshtein"
    r"|perplexity(-score)?|classifier|moderation|guardrails|g-eval|pi|select-best|max-score"
    r"|finish-reason|word-count|trace-.+|tool-call-.+|search-rubric|assert-set|trajectory|human"
)
_NEED_NO_VALUE = re.compile(r".+-.+|latency|cost|perplexity|moderation|guardrails")
_ONE_WORD_TYPES = ("equals", "contains", "icontains", "regex", "similar", "javascript", "python")
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
# An escape, a class of characters, or a `$` outside both.
_PATTERN_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|(\$)", re.DOTALL)
# These settings change what is sent or what passes.
_TEST_SETTINGS = ("threshold", "provider", "provider_output", "assert_scoring_function")
_TEST_COLUMNS = ("__prefix", "__suffix", "__threshold", "__config", "__provider")
_OWN_PHRASES = "`is-refusal` is judged by evalgate's phrases, which are not promptfoo's. {runner}"
_AS_TEXT = (
    "`{prefix}:` is no type of assertion, so the output must equal the whole cell. "
    "If that is meant, start the cell with `equals:`."
)


def default_test(row: Row) -> Written:
    default = (row.shared or {}).get("defaultTest") or {}
    if not isinstance(default, dict):
        raise ValueError("`defaultTest` is not a mapping. Write it out in this file.")
    return default


def with_defaults(variables: Any, row: Row) -> Any:
    defaults = default_test(row).get("vars")
    if isinstance(defaults, dict) and isinstance(variables, dict | None):
        return defaults | (variables or {})
    return variables


def lacking_settings(test: Written) -> Iterator[str]:
    for key, value in test.items():
        name = names.plain(key)
        if name == "options" and isinstance(value, dict):
            harmless = ("runSerially", "disableVarExpansion")
            yield from (f"options.{option}" for option in value if option not in harmless)
        elif (name in _TEST_SETTINGS or name.startswith(_TEST_COLUMNS)) and value:
            yield key


def inspect_test(file: CaseFile, case: Case, row: Row) -> None:
    """Refuse a test that promptfoo would run in another way than we do."""
    if row.shared and row.shared.get("scenarios"):
        raise ValueError(f"the file's `scenarios` would not be run. {USE_THE_RUNNER}")
    cells = [*filter(names.is_promptfoo_expectation, row.values)]
    has_defaults = "vars" in file.input.keys and "vars" in default_test(row)
    if cells or has_defaults or "vars" in row.values:
        variables = case.input if isinstance(case.input, dict) else {"input": case.input}
        _inspect_variables(variables, row)
    elif file.fields.input is None and isinstance(case.input, str) and _is_text_file(case.input):
        raise ValueError(
            f"`{case.input:.60}` would be sent as it stands. Put the file's text in the case or, "
            f'to send the address, set `fields = {{ input = "{file.input.keys[0]}" }}`.'
        )
    if not (file.checks or row.shared):
        return
    for key in cells if file.checks else ():
        if (prefix := _prefix_of(as_text(row.values[key]))) is None:
            continue
        if re.search(r"[-_(]", prefix) or get_close_matches(prefix, _ONE_WORD_TYPES, 1, 0.8):
            raise ValueError(f"{_AS_TEXT.format(prefix=prefix)} {USE_THE_RUNNER}")
        file.warn(row.line, _AS_TEXT, prefix=prefix)
    if any(text.endswith("is-refusal") for text in assertion_texts(file.checks, row)):
        file.warn(row.line, _OWN_PHRASES, runner=USE_THE_RUNNER)


def holds_assertions(key: str) -> bool:
    return key == "assert" or names.is_promptfoo_expectation(key)


def assertion_texts(keys: Sequence[str], row: Row) -> Iterator[str]:
    """Yield every string in the row's assertions, which stand under some of the keys."""
    own = filter(holds_assertions, keys)
    return texts_in([default_test(row).get("assert"), *map(row.values.get, own)])


def _inspect_variables(variables: Written, row: Row) -> None:
    known = {"env", *variables, *row.values}
    options = (test.get("options") for test in (default_test(row), row.values))
    expands = not any(isinstance(o, dict) and o.get("disableVarExpansion") for o in options)
    for key, value in variables.items():
        if expands and isinstance(value, list) and len(value) > 1 and isinstance(value[0], str):
            raise ValueError(
                f"promptfoo makes a test of each item of `{key}`, and evalgate would make one. "
                "Write a test for each or, if the list is one value, give the test or "
                f"`defaultTest` `options: {{disableVarExpansion: true}}`. {USE_THE_RUNNER}"
            )
        for text in texts_in(value):
            if _is_text_file(text) or text.startswith("package:"):
                advice = f"Put the file's text in the case. {USE_THE_RUNNER}"
                raise ValueError(f"`{text:.60}` would not be read. {advice}")
            if known.intersection(re.findall(r"\{[{%]-?\s*(?:if |for \w+ in )?(\w+)", text)):
                raise ValueError(
                    f"`{key}` uses another variable, which would not be filled in. "
                    f"Write its text out. {USE_THE_RUNNER}"
                )


def _is_text_file(text: str) -> bool:
    """Say whether promptfoo would put a file's text in its place. We read images alone."""
    return text.startswith("file://") and not names.IMAGE_ENDING.search(text)


def from_expected_cell(cell: str) -> Written:
    """Turn a `__expected` cell into the assertion that it abbreviates."""
    if cell.startswith("file://"):
        raise Lacking("file://")
    found = _PREFIX.fullmatch(cell.strip())
    if not found or not _TYPES.fullmatch(found[2]):
        return {"type": "equals", "value": cell}
    kind, bare, threshold, value = found.groups()
    if value is None and not _NEED_NO_VALUE.fullmatch(bare):
        return {"type": "equals", "value": cell}
    assertion: Written = {"type": kind.replace(bare, "llm-rubric") if bare == "grade" else kind}
    if value and value.strip():
        assertion["threshold" if bare in ("latency", "cost") else "value"] = value.strip()
    if threshold or bare == "similar":
        assertion["threshold"] = threshold or 0.8
    return assertion


def _prefix_of(cell: str) -> str | None:
    """Return what looks like a type at the start of a cell that is taken as text to be equalled."""
    found = re.match(r"([a-z][\w-]*(?:\([\d.]+\))?):(?!//)", cell.strip())
    return found[1] if found and from_expected_cell(cell).get("value") == cell else None


def from_assertion(assertion: Any, variables: Written) -> Written:
    """Turn an assertion into the check that passes what promptfoo would pass."""
    check = nearest_check(assertion, variables)
    kind, value = assertion["type"].strip().removeprefix("not-"), assertion.get("value")
    if kind.endswith(("contains-any", "contains-all")) and isinstance(value, str) and '"' in value:
        items = next(csv.reader([value], skipinitialspace=True, escapechar="\\"))
        return nearest_check(assertion | {"value": [item.strip() for item in items]}, variables)
    if kind == "regex" and isinstance(check["value"], str):
        return check | {"value": _as_javascript_reads(check["value"])}
    if kind == "equals" and not isinstance(value, str):
        return check | {"whole": True}
    if kind == "is-json":
        schema = {"$schema": _DRAFT_7} | value if isinstance(value, dict) else check["schema"]
        return check | {"whole": True, "schema": schema}
    return check


def nearest_check(assertion: Any, variables: Written) -> Written:
    """Turn an assertion into the check of its type. Derived ids use this, so it must not change."""
    if not isinstance(assertion, dict) or not isinstance(assertion.get("type"), str):
        if isinstance(assertion, dict) and "$ref" in assertion:
            raise Lacking("$ref")
        raise ValueError(f"an assertion needs a `type`, and `{as_text(assertion):.60}` has none.")
    options = {key: value for key, value in assertion.items() if key not in ("type", "metric")}
    # Weights matter only under a test's `threshold`, which is refused, or when they are zero.
    if typed(options.get("weight")) != 0:
        options.pop("weight", None)
    kind = assertion["type"].strip()
    value = _rendered(options.pop("value", None), variables, kind)
    check = _assertion(kind.removeprefix("not-"), value, options)
    # Our negated `contains` allows none of the values, where this allows some.
    if check is None or re.fullmatch("not-i?contains-all", kind):
        raise Lacking(kind)
    if options:
        raise Lacking(f"{kind} with {next(iter(options))}")
    return check | {"negate": True} if kind.startswith("not-") else check


def _assertion(kind: str, value: Any, options: Written) -> Written | None:
    """Return the check, if we have one, and remove from `options` those that it honours."""
    if kind in ("latency", "cost"):
        return _ceiling(kind, options.pop("threshold", None))
    if kind == "is-json":
        return {"type": "json", "schema": value}
    if kind == "is-refusal":
        return {"type": "refusal"}
    if kind in _RUBRICS:
        return {"type": "judge", "rubric": _RUBRICS[kind], "value": value}
    if kind == "similar":
        return {"type": "similarity", "value": value, "threshold": options.pop("threshold", 0.75)}
    if value is None and (kind in (*_FREE_RUBRICS, *_COMPARISONS) or _CONTAINS.fullmatch(kind)):
        raise ValueError(f"the assertion `{kind}` has no `value`. Add one, or check the indent.")
    if found := _CONTAINS.fullmatch(kind):
        if found[2] and isinstance(value, str):
            value = [part.strip() for part in value.split(",")]
        else:
            value = [as_text(part) for part in value] if isinstance(value, list) else as_text(value)
        exact = {"match": found[2] or "all", "ignore_case": bool(found[1]), "strip": False}
        return {"type": "contains", "value": value, **exact}
    if kind in _FREE_RUBRICS:
        return {"type": "judge", "rubric": value}
    if kind == "starts-with":
        return {"type": "regex", "value": rf"\A{re.escape(as_text(value))}"}
    if kind == "regex":
        return {"type": "regex", "value": value}
    return exactly(value) if kind == "equals" else None


def exactly(value: Any) -> Written:
    # To our `equals`, a bare list is a choice of answers.
    value = [typed(value)] if isinstance(value, list) else value
    return {"type": "equals", "value": value, "ignore_case": False}


def _ceiling(kind: str, threshold: Any) -> Written:
    try:
        # promptfoo counts latency in milliseconds.
        return {"type": kind, "max": float(threshold) / (1000 if kind == "latency" else 1)}
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"the assertion `{kind}` needs a number as its `threshold`.") from None


def _rendered(value: Any, variables: Written, kind: str) -> Any:
    if isinstance(value, list):
        return [_rendered(item, variables, kind) for item in value]
    if not isinstance(value, str):
        return value
    if value.startswith(("file://", "package:")):
        raise Lacking(f"{kind} with {value:.40}")
    if "{%" in value or re.search(r"\{\{(?!\s*[\w.]+\s*\}\})", value):
        raise Lacking(f"{kind} with a Nunjucks expression")
    try:
        return render(value, variables) if "{{" in value else value
    except MissingField as error:
        raise ValueError(f"`{kind}` uses the variable `{error}`, which this case lacks.") from None


def _as_javascript_reads(pattern: str) -> str:
    """Make `$` the very end, and `\\w`, `\\d` and `\\b` ASCII, as they are in JavaScript."""
    ended = _PATTERN_PIECE.sub(lambda piece: r"\Z" if piece[1] else piece[0], pattern)
    return f"(?a){ended}" if re.search(r"\\[wWdDbB]", pattern) else ended
