"""One file's rows as cases: their ids, inputs, tags, turns and options."""

import re
from collections.abc import Callable
from typing import Any

from evalgate.config.suites import MAX_TRIALS
from evalgate.config.validation import nearest
from evalgate.datasets import documents, json_reader, names, promptfoo
from evalgate.datasets.case_checks import CheckReader, text_list
from evalgate.datasets.documents import USE_THE_RUNNER, Row, is_texts, typed
from evalgate.datasets.expectations import Choices, References, expected_calls
from evalgate.datasets.ids import derive_id
from evalgate.datasets.images import Images
from evalgate.datasets.json_reader import unpacked
from evalgate.datasets.mapping import CaseFile, value_at
from evalgate.errors import UsageError
from evalgate.records.cases import Case, Turn, is_chat
from evalgate.templates import as_text

_USER = ("user", *names.INPUT)
_CHECKS = (*names.CHECKS, *names.EXPECTED_TOOLS)


class CaseBuilder:
    def __init__(self, file: CaseFile) -> None:
        self.file, self.found = file, file.found
        # For each case whose id was derived, the case before any refinement, so that no
        # refinement can change an id.
        self.unnamed: list[Case | None] = []
        self._mapped = self.found.mapped_keys()
        self._used = self._mapped | set(self.found.checks)
        self._reads_checks = file.fields.checks != ""
        self._checks = CheckReader(self.found.checks, promptfoo.nearest_check)
        self._exact_checks = CheckReader(self.found.checks)
        # In this order, since options are matched to the final expectation.
        self._refinements: list[Callable[[Case, Row], Case]] = [
            refinement(file) for refinement in (References, Images, Choices, _Options)
        ]

    def build(self) -> list[Case]:
        cases: list[Case] = []
        for row in self.file.rows:
            try:
                cases.append(self._case(row, cases[-1] if cases else None))
            except ValueError as error:
                raise UsageError(f"{self._where(row)}: {error}") from None
        if lacking := self._checks.lacking:
            pointer = "" if "evaluators" in self.found.checks else f" {USE_THE_RUNNER}"
            listed = ", ".join(f"`{name:.80}`" for name in list(lacking)[:20])
            raise UsageError(
                f"{self._where(next(iter(lacking.values())))}: evalgate has no equivalent of "
                f"{listed}, which this file uses. Write each as a `python` check, or set "
                f'`fields = {{ checks = "" }}` to leave out all of the file\'s checks.{pointer}'
            )
        return cases

    def _given_id(self, row: Row) -> str | None:
        value = self.found.id.read(row.values)
        if names.is_blank(value):
            return None
        # A column of whole numbers turns into floats in pandas once one is missing.
        text = as_text(int(value) if isinstance(value, float) and value % 1 == 0 else value).strip()
        if (
            isinstance(value, dict | list)
            or len(text) > documents.MAX_ID_CHARACTERS
            or "\n" in text
        ):
            raise ValueError(
                f"an id is one line of at most {documents.MAX_ID_CHARACTERS} characters, "
                f"not {text!r:.60}. Change it, or choose another field with `fields`."
            )
        return text

    def _case(self, row: Row, previous: Case | None) -> Case:
        values = row.values
        given_id, case_input = self._given_id(row), self._input(row)
        turns = self._turns(row, case_input)
        if turns and case_input is None:
            case_input = [turn.user for turn in turns]
        if case_input is None:
            raise ValueError(self._no_input(row, previous))
        expected = self.found.expected.read(values)
        if self.file.is_table and names.is_blank(expected):
            expected = None
        variables = values | case_input if isinstance(case_input, dict) else values
        mapped = {key: value for key, value in values.items() if key in self._mapped}
        case = Case(
            id=given_id or derive_id(case_input),
            input=case_input,
            expected=typed(expected) if isinstance(expected, dict) else expected,
            tags=self._tags(values),
            checks=self._checks.read(row, variables) if self._reads_checks else (),
            mapped=self._inside(case_input, row) | mapped,
            extra={key: value for key, value in values.items() if key not in self._used},
            file=self.file.name,
            line=row.line,
        )
        self.unnamed.append(None if given_id else case)
        if turns:
            case = _with_turns(case, turns, self.file)
        promptfoo.inspect_test(self.file, case, row)
        if case.checks and any(promptfoo.assertion_texts(self.found.checks, row)):
            case = case.model_copy(update={"checks": self._exact_checks.read(row, variables)})
        for refine in self._refinements:
            case = refine(case, row)
        _refuse_checks_on_messages(case)
        return case

    def _inside(self, case_input: Any, row: Row) -> dict[str, Any]:
        """Return the fields of an input cell that spells an object, for templates to name.

        The input itself stays text, since its id and what a target gets depend on that.
        """
        inner = unpacked(case_input) if self.file.is_table and isinstance(case_input, str) else None
        fields = inner if isinstance(inner, dict) else {}
        return {key: value for key, value in fields.items() if key not in row.values}

    def _turns(self, row: Row, case_input: Any) -> tuple[Turn, ...]:
        """Beside an input, `turns` is an ordinary field."""
        key = next((key for key in self.found.turns.keys if key in row.values), None)
        if key is None or (case_input is not None and key not in self.found.input.keys):
            return ()
        if case_input is not None and not is_texts(unpacked(case_input)):
            return ()
        return _read_turns(row.values[key], row.values, checks=self._reads_checks)

    def _input(self, row: Row) -> Any:
        if self.found.input_parts:
            parts = {key: value_at(row.values, key) for key in self.found.input_parts}
            return None if all(map(names.is_blank, parts.values())) else parts
        value = self.found.input.read(row.values)
        if "vars" in self.found.input.keys:
            value = promptfoo.with_defaults(value, promptfoo.default_test(row).get("vars"))
        if self.file.is_table and isinstance(value, str):
            items = json_reader.in_cell(value) if value.startswith("[") else None
            if is_chat(items):
                return items
            return value if value.strip() else None
        return as_text(value) if isinstance(value, int | float) else value

    def _no_input(self, row: Row, previous: Case | None) -> str:
        if "type" in row.values and previous and not self.file.is_table:
            return f"this looks like a check of case `{previous.id}`. Indent it under `checks`."
        wanted = "`, `".join(self.found.input_parts or self.found.input.keys[:1] or ["turns"])
        filled = [key for key, value in row.values.items() if not names.is_blank(value)]
        has = f" It has only `{'`, `'.join(filled):.200}`." if filled else ""
        return f"its input, `{wanted}`, is missing or empty.{has} Fill it in, or delete the case."

    def _tags(self, values: dict[str, Any]) -> tuple[str, ...]:
        tags: list[str] = []
        for key in self.found.tags:
            value = value_at(values, key)
            items = text_list(value)
            if items == [value] and isinstance(value, str) and names.plain(key) in names.TAG_LISTS:
                # Brackets and quotes are how pandas writes a list into a cell.
                items = [part.strip("[]'\" ") for part in re.split(r"[,;|\n]", value)]
            if any(isinstance(item, dict | list) for item in items):
                raise ValueError(
                    f"`{key}` should be text or a list of text, not `{as_text(value):.60}`. "
                    "Fix it, or choose the tags with `fields`."
                )
            tags += [as_text(item).strip() for item in items if not names.is_blank(item)]
        return tuple(dict.fromkeys(tags))

    def _where(self, row: Row) -> str:
        try:
            case_id = self._given_id(row)
            if case_id is None and (case_input := self._input(row)) is not None:
                case_id = derive_id(case_input)
        except ValueError:
            case_id = None
        return f"{self.file.name}:{row.line}" + (f": case `{case_id}`" if case_id else "")


class _Options:
    """Reads how a case is run: its `trials`, its `tool_results` and the tools that it expects."""

    def __init__(self, file: CaseFile) -> None:
        self._file = file
        self._trials, self._results = file.claim(["trials"]), file.claim(["tool_results"])
        # Exports write an empty list for a field that no case uses.
        self._calls = [
            key
            for key in file.claim(names.EXPECTED_TOOLS if file.fields.checks != "" else ())
            if any(row.values.get(key) not in (None, "", [], "[]") for row in file.rows)
            or names.plain(key) == "expected_tool_use"
        ]

    def __call__(self, case: Case, row: Row) -> Case:
        changes: dict[str, Any] = {}
        for key in (*self._trials, *self._results, *self._calls):
            if names.is_blank(value := row.values.get(key)):
                continue
            if key in self._trials:
                changes["trials"] = self._count(case, as_text(value).strip().removesuffix(".0"))
            elif key in self._results:
                changes["tool_results"] = _tool_results(value)
            else:
                changes["checks"] = changes.get("checks", case.checks) + expected_calls(key, value)
        return case.model_copy(update=changes) if changes else case

    def _count(self, case: Case, written: str) -> int | None:
        if written.isdecimal() and len(written) < 10 and 1 <= int(written) <= MAX_TRIALS:
            return int(written)
        cause = "`trials` is `{written:.40}`, not a number from 1 to {most:,}, so it is only data."
        self._file.warn(case.line, cause, written=written, most=MAX_TRIALS)
        return None


def _tool_results(written: Any) -> dict[str, Any]:
    results = unpacked(written)
    if not isinstance(results, dict):
        raise ValueError(
            "`tool_results` should give each tool's name and its result, as in "
            f"`{{refund: done}}`, not `{as_text(written):.60}`. "
            "If it is only data, list it in `fields.data`."
        )
    return {name: typed(result) for name, result in results.items()}


def _read_turns(written: Any, case_fields: dict[str, Any], checks: bool) -> tuple[Turn, ...]:
    items = unpacked(written)
    if not isinstance(items, list) or not items:
        raise ValueError(
            f"`turns` should list what the user says, and is `{as_text(written):.60}`. "
            "Write each turn as `- user: TEXT`, or give the case an `input`."
        )
    if is_chat(items):
        raise ValueError(
            "`turns` holds chat messages. Write each turn as `- user: TEXT`, with any `expected` "
            "beside it, or call the field `messages` to send them as the conversation so far."
        )
    turns = []
    for number, item in enumerate(items, 1):
        try:
            turns.append(_turn(item if isinstance(item, dict) else {"user": item}, case_fields))
        except ValueError as error:
            raise ValueError(f"turn {number}: {error}") from None
    return tuple(turn if checks else turn.model_copy(update={"checks": ()}) for turn in turns)


def _with_turns(case: Case, turns: tuple[Turn, ...], file: CaseFile) -> Case:
    """A list as long as the turns holds a reference for each, as in MT-Bench."""
    expected = case.expected
    if expected is None and file.fields.expected is None:
        expected = next((case.extra.get(key) for key in file.claim(["references"])), None)
    references = unpacked(expected)
    if isinstance(references, list) and all(turn.expected is None for turn in turns):
        if len(references) == len(turns):
            expected = None
            turns = tuple(
                turn.model_copy(update={"expected": None if names.is_blank(each) else each})
                for turn, each in zip(turns, references, strict=True)
            )
        elif case.expected is None:
            raise ValueError(
                f"there are {len(turns)} turns and {len(references)} `references`. Give one for "
                'each turn, or set `fields = { expected = "references" }` if the last needs all.'
            )
        else:
            cause = "there are {turns} turns and {count} references, so the last reply needs all."
            file.warn(case.line, cause, turns=len(turns), count=len(references))
    messages = [{"role": "user", "content": turn.user} for turn in turns]
    return case.model_copy(update={"input": messages, "turns": turns, "expected": expected})


def _refuse_checks_on_messages(case: Case) -> None:
    for number, message in enumerate(case.input if is_chat(case.input) else (), 1):
        for key in message:
            if names.plain(key) in (*_CHECKS, "expected"):
                raise ValueError(
                    f"message {number} has `{key}`, but only the reply to the last message is "
                    "graded. Move it to the case, or write the conversation as `turns`."
                )


def _turn(item: dict[str, Any], case_fields: dict[str, Any]) -> Turn:
    keys = {names.plain(key): key for key in item}
    user = next((keys[name] for name in _USER if name in keys), "user")
    answer = next((keys[name] for name in names.EXPECTED if name in keys), "expected")
    for name, key in keys.items():
        if key not in (user, answer) and name not in (*_CHECKS, *names.DOCUMENTATION):
            raise ValueError(
                f"`{key:.60}` would be ignored. {nearest(key, ('user', 'expected', 'checks'))}"
            )
        if name in names.CHECKS and item[key] is None:
            raise ValueError(f"`{key}` is empty. Indent its items under it, or remove it.")
    said, expected = item.get(user), item.get(answer)
    if names.is_blank(said):
        raise ValueError("it is empty. Give it the text that the user says, or delete it.")
    if isinstance(said, dict | list):
        raise ValueError(f"`{user}` should be text, not `{as_text(said):.60}`. Put it in quotes.")
    reader = CheckReader([key for name, key in keys.items() if name in names.CHECKS])
    checks = reader.read(Row(0, item), case_fields)
    if reader.lacking:
        raise ValueError(f"evalgate has no equivalent of `{next(iter(reader.lacking)):.80}`.")
    for key in (key for name, key in keys.items() if name in names.EXPECTED_TOOLS):
        checks += expected_calls(key, item[key])
    expected = typed(expected) if isinstance(expected, dict) else expected
    return Turn(user=as_text(said), expected=expected, checks=checks)
