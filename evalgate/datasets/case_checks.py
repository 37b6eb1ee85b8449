"""A row's checks, in whichever style they are written."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from evalgate.config.checks import AnyCheck, parse_check
from evalgate.datasets import documents as limits
from evalgate.datasets import json_reader, names, promptfoo
from evalgate.datasets.documents import Malformed, Row, typed
from evalgate.datasets.promptfoo import Lacking, Written
from evalgate.datasets.rows import documents_in
from evalgate.templates import as_text

_YES, _NO = ("true", "yes", "y", "1"), ("false", "no", "n", "0")
_TEXT_OPTIONS = ("rubric", "name", "stdin", "argv", "phrases")
# The argument that each of pydantic-evals' evaluators takes when it is given just one.
_EVALUATORS = {
    "EqualsExpected": "evaluation_name",
    "Equals": "value",
    "Contains": "value",
    "LLMJudge": "rubric",
    "MaxDuration": "seconds",
}
# These name a result, or say what our judge is shown anyway.
_IMMATERIAL = ("evaluation_name", "as_strings", "include_input", "include_expected_output")

# A promptfoo assertion and the case's variables, as a check.
Translate = Callable[[Any, Written], Written]


class CheckReader:
    """Reads the checks of one file."""

    def __init__(
        self, keys: Sequence[str], assertions: Translate = promptfoo.from_assertion
    ) -> None:
        self.keys, self._assertions = keys, assertions
        # Other tools' checks that we do not have, gathered so that one error names them all.
        self.lacking: dict[str, Row] = {}

    def read(self, row: Row, variables: Written) -> tuple[AnyCheck, ...]:
        found = [(key, row.values[key]) for key in self.keys if key in row.values]
        default = promptfoo.default_test(row)
        if row.shared:
            found += [("assert", default.get("assert"))]
            found += [("evaluators", row.shared.get("evaluators"))]
        if any(key[:2] == "__" or (key == "assert" and value) for key, value in found):
            for setting in promptfoo.lacking_settings(default | row.values):
                self.lacking.setdefault(setting, row)
        checks: list[AnyCheck] = []
        for key, value in found:
            for item in () if names.is_blank(value) else _items(key, value):
                if len(checks) == limits.MAX_CHECKS:
                    raise ValueError(f"it is over the limit of {limits.MAX_CHECKS:,} checks.")
                try:
                    check = _with_types(key, _check(key, item, variables, self._assertions))
                    checks.append(_parsed(key, json.dumps(check)))
                except Lacking as error:
                    self.lacking.setdefault(str(error), row)
        return tuple(checks)


@lru_cache(maxsize=4096)
def _parsed(key: str, written: str) -> AnyCheck:
    try:
        return parse_check(json.loads(written))
    except ValueError as error:
        raise ValueError(f"in `{key}`: {error}") from None


def as_written(check: AnyCheck) -> Written:
    options = check.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    return {"type": check.type} | options


def text_list(value: Any) -> list[Any]:
    """Return the items of a list, of a cell that holds a JSON list of text, or of one value."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        items = json_reader.in_cell(value)
        if isinstance(items, list) and all(isinstance(item, str) for item in items):
            return items
    return value if isinstance(value, list) else [value]


def _items(key: str, value: Any) -> list[Any]:
    style = names.plain(key)
    if style in ("must_match", "must_not_match"):
        return text_list(value)
    if style == "must":
        return [wanted] if (wanted := text_list(value)) else []
    if style == "refuse" or names.is_promptfoo_expectation(key):
        return [value]
    value = _structure(key, value) if isinstance(value, str) else value
    return value if isinstance(value, list) else [value]


def _check(key: str, item: Any, variables: Written, assertions: Translate) -> Written:
    style = names.plain(key)
    if names.is_promptfoo_expectation(key):
        style, item = "assert", promptfoo.from_expected_cell(as_text(item))
    match style:
        case "assert":
            return assertions(item, variables)
        case "evaluators":
            return _from_evaluator(item)
        case "must":
            return {"type": "contains", "value": [_wording(key, part) for part in item]}
        case "must_match" | "must_not_match":
            check = {"type": "regex", "value": _wording(key, item), "ignore_case": True}
            return check | {"negate": style == "must_not_match"}
        case "refuse":
            if (answer := as_text(item).strip().lower()) not in (*_YES, *_NO):
                raise ValueError(f"`{key}` should be true or false, not `{answer:.40}`.")
            return {"type": "refusal", "value": answer in _YES}
    if not isinstance(item, dict | str):
        raise ValueError(
            f"`{key}` holds `{as_text(item):.60}`, which is not a check. "
            "Write `{type: contains, value: TEXT}`, or check the indent."
        )
    return item if isinstance(item, dict) else {"type": item}


def _from_evaluator(evaluator: Any) -> Written:
    if isinstance(evaluator, str):
        evaluator = {evaluator: {}}
    if not isinstance(evaluator, dict) or len(evaluator) != 1:
        raise ValueError(f"`{as_text(evaluator):.60}` should name one evaluator. Check the indent.")
    ((name, given),) = evaluator.items()
    if name not in _EVALUATORS:
        raise Lacking(name)
    given = given if isinstance(given, dict) else {_EVALUATORS[name]: given}
    options = {key: value for key, value in given.items() if key not in _IMMATERIAL}
    value = options.pop(_EVALUATORS[name], None)
    if value is None and name != "EqualsExpected":
        raise ValueError(f"the evaluator `{name}` has no `{_EVALUATORS[name]}`. Add it.")
    check: Written
    if name == "LLMJudge":
        check = {"type": "judge", "rubric": value}
    elif name == "MaxDuration":
        check = {"type": "latency", "max": value}
    elif name == "Contains" and isinstance(value, dict):
        check = {"type": "json", "value": value}
    elif name == "Contains":
        exact = typed(options.pop("case_sensitive", True)) not in (False, "no", "off")
        check = {"type": "contains", "value": value, "ignore_case": not exact, "strip": False}
    else:
        check = promptfoo.exactly(value)
    if options:
        raise Lacking(f"{name} with {next(iter(options))}")
    return check


def _wording(key: str, value: Any) -> str:
    if names.is_blank(value) or isinstance(value, dict | list):
        raise ValueError(f"`{key}` takes text, not `{as_text(value):.60}`. Quote it, or remove it.")
    return as_text(value)


def _structure(key: str, cell: str) -> Any:
    """Checks in a cell are JSON or YAML."""
    if (value := json_reader.in_cell(cell)) is not cell:
        return value
    try:
        documents = list(documents_in(cell, "yaml"))
    except Malformed as error:
        raise ValueError(f"in `{key}`: {error}") from None
    for doubt in (doubt for document in documents for doubt in document.doubts):
        raise ValueError(f"in `{key}`: {doubt.cause.format(value=doubt.value)}")
    values = [document.value for document in documents]
    return values[0] if len(values) == 1 else values or [None]


def _with_types(key: str, check: Written) -> Written:
    """Give a check text where it wants text, and numbers and booleans where it compares JSON."""
    kind = names.plain(as_text(check.get("type"))).removeprefix("not_")
    check = dict(check)
    if isinstance(check.get("schema"), str):
        check["schema"] = _structure(key, check["schema"])
    for option, value in check.items():
        if option in _TEXT_OPTIONS or (option == "value" and kind in ("regex", "similarity")):
            check[option] = _text(value)
        elif option != "value" or kind in ("json", "tool_call") or isinstance(value, dict):
            check[option] = typed(value)
    return check


def _text(value: Any) -> Any:
    if isinstance(value, list):
        return [_text(item) for item in value]
    return as_text(value) if isinstance(value, int | float) else value
