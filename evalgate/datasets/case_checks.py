"""A row's checks, in whichever style they are written."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from evalgate.calls.replies import ARGUMENT_KEYS
from evalgate.config.checks import AnyCheck, parse_check
from evalgate.datasets import documents as limits
from evalgate.datasets import json_reader, names, promptfoo
from evalgate.datasets.documents import Malformed, Row, as_list, is_texts, typed
from evalgate.datasets.json_reader import unpacked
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
_TOOL_NAME = ("name", "tool_name", "tool")


def read_checks(
    row: Row, keys: Sequence[str], variables: Written, exact: bool = True
) -> tuple[AnyCheck, ...]:
    """Return the checks under these keys and beside the list of cases, or raise `Lacking`.

    Without `exact`, promptfoo's assertions are read as derived ids need them.
    """
    found = [(key, row.values[key]) for key in keys if key in row.values]
    default = promptfoo.default_test(row)
    if row.shared:
        found += [("assert", default.get("assert")), ("evaluators", row.shared.get("evaluators"))]
    is_promptfoo = any(key[:2] == "__" or (key == "assert" and value) for key, value in found)
    lacking = [*promptfoo.lacking_settings(default | row.values)] if is_promptfoo else []
    checks: list[AnyCheck] = []
    for key, value in found:
        for item in () if names.is_blank(value) else _items(key, value):
            if len(checks) == limits.MAX_CHECKS:
                raise ValueError(f"it is over the limit of {limits.MAX_CHECKS:,} checks.")
            try:
                check = _with_types(key, _check(key, item, variables, exact))
                checks.append(_parsed(key, json.dumps(check)))
            except Lacking as error:
                lacking += error.args
    if lacking:
        raise Lacking(*lacking)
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
    is_a_list = isinstance(value, str) and value.lstrip().startswith("[")
    if is_a_list and is_texts(items := json_reader.in_cell(value)):
        return as_list(items)
    return as_list(value)


def _items(key: str, value: Any) -> list[Any]:
    style = names.plain(key)
    if style in ("must_match", "must_not_match"):
        return text_list(value)
    if style == "must":
        return [wanted] if (wanted := text_list(value)) else []
    if style == "refuse" or names.is_promptfoo_expectation(key):
        return [value]
    return as_list(_structure(key, value) if isinstance(value, str) else value)


def _check(key: str, item: Any, variables: Written, exact: bool) -> Written:
    style = names.plain(key)
    if names.is_promptfoo_expectation(key):
        style, item = "assert", promptfoo.from_expected_cell(as_text(item))
    match style:
        case "assert":
            translate = promptfoo.from_assertion if exact else promptfoo.nearest_check
            return translate(item, variables)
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


def read_calls(values: Written, keys: Iterable[str]) -> tuple[AnyCheck, ...]:
    """Return a check for each of these fields that says which tools are to be called."""
    filled = [key for key in keys if not names.is_blank(values.get(key))]
    return tuple(parse_check(_from_calls(key, values[key])) for key in filled)


def _from_calls(key: str, written: Any) -> Written:
    """Turn a field of tool calls into a check. An empty list means that no tool may be called."""
    items = unpacked(written)
    if _is_a_name(items):
        items = [name for name in items.replace(";", ",").split(",") if name.strip()]
    if not (calls := [_call(key, item) for item in as_list(items)]):
        return {"type": "not_tool_call"}
    # DeepEval takes `expected_tools` in any order. The other names are for a sequence of calls.
    return {"type": "tool_call", "value": calls, "ordered": names.plain(key) != "expected_tools"}


def _is_a_name(item: Any) -> bool:
    return isinstance(item, str) and item.strip()[:1] not in ("", "[", "{")


def _call(key: str, item: Any) -> Written:
    if _is_a_name(item):
        return {"name": item.strip()}
    parts = item if isinstance(item, dict) else {}
    parts = parts["function"] if isinstance(parts.get("function"), dict) else parts
    name = parts.get(names.key_among(parts, _TOOL_NAME))
    arguments = unpacked(parts.get(names.key_among(parts, ARGUMENT_KEYS)))
    if not isinstance(name, str) or not isinstance(arguments, dict | None):
        raise ValueError(
            f"`{key}` holds `{as_text(item):.60}`, which is not a tool call. "
            "Give a name, or an object with `name` and `arguments`."
        )
    return {"name": name, "arguments": typed(arguments)} if arguments else {"name": name}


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
    """Read the checks, or the schema, that a cell spells in JSON or YAML."""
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
