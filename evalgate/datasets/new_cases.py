"""A case to be added, in the shape and with the field names that a file's other cases have."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from evalgate.config.checks import AnyCheck, parse_check
from evalgate.datasets import json_reader, names
from evalgate.datasets.case_checks import as_written
from evalgate.datasets.ids import derive_id
from evalgate.datasets.json_reader import unpacked
from evalgate.datasets.mapping import CaseFile
from evalgate.errors import UsageError
from evalgate.prose import listed
from evalgate.records.cases import Case, is_chat
from evalgate.templates import as_text


def typed_input(text: str, cases: Sequence[Case]) -> Any:
    """Read text from the command line as the kind of input that the other cases have."""
    inputs = [case.input for case in cases if not case.turns]
    if (value := _structure(text, inputs)) is not None:
        return value
    if inputs and all(map(is_chat, inputs)):
        shared = takewhile(lambda message: message["role"] == "system", inputs[0])
        system = [message for message in shared if all(message in chat for chat in inputs)]
        return [*system, {"role": "user", "content": text}]
    if inputs and all(isinstance(each, dict) for each in inputs):
        keys = list(dict.fromkeys(key for each in inputs for key in each))
        if len(keys) != 1:
            raise UsageError(
                f"The suite's inputs are objects of {listed(keys)}. Give `--input` as JSON."
            )
        return {keys[0]: text}
    return text


def typed_expected(text: str, cases: Sequence[Case]) -> Any:
    others = [case.expected for case in cases if case.expected is not None]
    if (value := _structure(text, others)) is not None:
        return value
    value = json_reader.in_cell(text.lower())
    for kinds in ((bool,), (int, float)):
        if type(value) in kinds and any(type(other) in kinds for other in others):
            return value
    return text


def _structure(text: str, others: Sequence[Any]) -> Any:
    """JSON is taken as JSON only in a dataset that has such values."""
    value = json_reader.in_cell(text)
    is_wanted = any(isinstance(other, dict | list) for other in others)
    return value if is_wanted and isinstance(value, dict | list) else None


def as_held(case: Case, file: CaseFile) -> Case:
    """Return the case as it will be read back. In a promptfoo file, `expected` is an assertion."""
    if _is_one_turn(case, file):
        case = case.model_copy(update={"input": [{"role": "user", "content": case.input}]})
    if case.expected is None or not _assertions_key(file):
        return case
    if isinstance(case.expected, dict | list):
        raise ValueError("a promptfoo file can only be given text as the expectation.")
    return case.model_copy(update={"expected": None, "checks": (_icontains(case), *case.checks)})


def record_of(case: Case, file: CaseFile) -> dict[str, Any]:
    found, fields = file.found, file.fields
    record: dict[str, Any] = {}

    def put(keys: Sequence[str], default: str, value: Any) -> None:
        key, holder = keys[0] if keys else default, record
        if key not in found.keys:
            *parents, key = key.split(".")
            for parent in parents:
                holder = holder.setdefault(parent, {})
        holder[key] = value

    if found.id.keys or (case.id and case.id != derive_id(case.input) and fields.id != ""):
        put(found.id.keys, "id", case.id or derive_id(case.input))
    if _is_one_turn(case, file):
        put(found.turns.keys, "turns", [case.input])
    elif not found.input_parts:
        put(found.input.keys, "input", case.input)
    elif not isinstance(case.input, dict) or set(case.input) != set(found.input_parts):
        raise ValueError(f"its input is an object of {', '.join(found.input_parts)}. Give one.")
    for part in found.input_parts:
        put((), part, case.input[part])
    if case.expected is not None:
        put(*_expectation(case, file))
    if case.tags:
        is_list = not found.tags or names.plain(found.tags[0]) in names.TAG_LISTS
        is_plain = file.is_table and all(re.fullmatch(r"[\w\- ]+", tag) for tag in case.tags)
        as_one = is_plain if is_list else len(case.tags) == 1
        put(found.tags, "tags", ", ".join(case.tags) if as_one else list(case.tags))
    if case.checks:
        own = [key for key in found.checks if names.plain(key) in ("checks", fields.checks)]
        put(own, fields.checks or "checks", [as_written(check) for check in case.checks])
    return record | {key: value for key, value in case.extra.items() if key not in record}


def _is_one_turn(case: Case, file: CaseFile) -> bool:
    """The target of a file of conversations takes messages, and not text."""
    return isinstance(case.input, str) and bool(file.found.turns.keys) and not file.found.input.keys


def _expectation(case: Case, file: CaseFile) -> tuple[Sequence[str], str, Any]:
    """Return the file's keys for the expectation, the key to use if it has none, and the value."""
    found, expected = file.found, case.expected
    if key := _assertions_key(file):
        text = as_text(expected)
        assertions = [{"type": "icontains", "value": text}]
        return [key], key, assertions if key == "assert" else f"icontains:{text}"
    source = found.truths if found.truths.keys else found.expected
    if source.keys == found.input.keys and is_chat(case.input):
        return source.keys, "", [*case.input, {"role": "assistant", "content": expected}]
    like = unpacked(file.rows[0].values.get(source.keys[0])) if source.keys else None
    if source is found.truths and isinstance(like, list) and not isinstance(expected, list):
        expected = [expected]
    wrapper = list(like) if source.keys == ("outputs",) and isinstance(like, dict) else []
    if len(wrapper) == 1 and not isinstance(expected, dict):
        expected = {wrapper[0]: expected}
    return source.keys, "expected", expected


def _assertions_key(file: CaseFile) -> str | None:
    found = file.found
    keys = [key for key in found.checks if key == "assert" or names.is_promptfoo_expectation(key)]
    keys += ["assert"] if found.input.keys == ("vars",) and not file.is_table else []
    return keys[0] if keys and not found.expected.keys and file.fields.checks != "" else None


def _icontains(case: Case) -> AnyCheck:
    return parse_check({"type": "contains", "value": as_text(case.expected), "strip": False})
