"""One file's rows as cases."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from evalgate.config.suites import Fields
from evalgate.datasets import json_reader, limits, names
from evalgate.datasets.case_checks import CheckReader, default_test, text_list
from evalgate.datasets.case_file import CaseFile
from evalgate.datasets.case_options import CaseOptions
from evalgate.datasets.cells import unpacked
from evalgate.datasets.choices import Choices
from evalgate.datasets.conversations import read_turns, refuse_checks_on_messages, with_turns
from evalgate.datasets.documents import USE_THE_RUNNER, Row
from evalgate.datasets.expectations import Expectations
from evalgate.datasets.ids import derive_id
from evalgate.datasets.images import Images
from evalgate.datasets.lost_checks import LostChecks
from evalgate.datasets.mapping import map_fields, value_at
from evalgate.datasets.promptfoo import PromptfooMeanings, with_defaults
from evalgate.datasets.rows import format_of
from evalgate.datasets.scalars import typed
from evalgate.errors import UsageError
from evalgate.records.cases import Case, Turn, is_chat
from evalgate.templates import as_text

# In this order: the first reads the checks anew, and options are matched to the final expectation.
_REFINEMENTS: tuple[Callable[[CaseFile], Callable[[Case, Row], Case]], ...] = (
    PromptfooMeanings,
    Expectations,
    Images,
    Choices,
    CaseOptions,
)


class CaseBuilder:
    def __init__(self, rows: Sequence[Row], folder: Path, name: str, fields: Fields) -> None:
        self.rows, self.name = rows, name
        self.found = map_fields(rows, name, fields)
        self.file = CaseFile(folder, name, rows, fields, self.found)
        # For each case whose id was derived, the case before any refinement, so that no
        # refinement can change an id.
        self.unnamed: list[Case | None] = []
        self._is_table = self.file.is_table
        self._mapped = self.found.mapped_keys()
        self._used = self._mapped | set(self.found.checks)
        self._checks = CheckReader(self.found.checks) if fields.checks != "" else None
        self._lost = LostChecks(self.found, fields, format_of(name) == "yaml")
        self._refinements = [refine(self.file) for refine in _REFINEMENTS]

    def build(self) -> list[Case]:
        cases: list[Case] = []
        for row in self.rows:
            try:
                cases.append(self._case(row, cases[-1] if cases else None))
                if row is self.rows[-1] and row.shared:
                    self._lost.inspect_shared(row.shared)
            except ValueError as error:
                raise UsageError(f"{self._where(row)}: {error}") from None
        if lacking := self._checks and self._checks.lacking:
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
        if isinstance(value, dict | list) or len(text) > limits.MAX_ID_CHARACTERS or "\n" in text:
            raise ValueError(
                f"an id is one line of at most {limits.MAX_ID_CHARACTERS} characters, "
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
        if self._is_table and names.is_blank(expected):
            expected = None
        variables = values | case_input if isinstance(case_input, dict) else values
        case = Case(
            id=given_id or derive_id(case_input),
            input=case_input,
            expected=typed(expected) if isinstance(expected, dict) else expected,
            tags=self._tags(values),
            checks=self._checks.read(row, variables) if self._checks else (),
            mapped={key: value for key, value in values.items() if key in self._mapped},
            extra={key: value for key, value in values.items() if key not in self._used},
            file=self.name,
            line=row.line,
        )
        self.unnamed.append(None if given_id else case)
        if turns:
            case = with_turns(case, turns, self.file)
        for refine in self._refinements:
            case = refine(case, row)
        self._lost.inspect(row, case)
        for doubt in row.doubts:
            self.file.warn(doubt.line, doubt.cause, value=doubt.value)
        refuse_checks_on_messages(case)
        return case

    def _turns(self, row: Row, case_input: Any) -> tuple[Turn, ...]:
        """Beside an input, `turns` is an ordinary field."""
        key = next((key for key in self.found.turns.keys if key in row.values), None)
        if key is None or (case_input is not None and key not in self.found.input.keys):
            return ()
        if case_input is not None and not _is_texts(unpacked(case_input)):
            return ()
        return read_turns(row.values[key], row.values, checks=self._checks is not None)

    def _input(self, row: Row) -> Any:
        if self.found.input_parts:
            parts = {key: value_at(row.values, key) for key in self.found.input_parts}
            return None if all(map(names.is_blank, parts.values())) else parts
        value = self.found.input.read(row.values)
        if "vars" in self.found.input.keys:
            value = with_defaults(value, default_test(row).get("vars"))
        if self._is_table and isinstance(value, str):
            items = json_reader.in_cell(value) if value.startswith("[") else None
            if is_chat(items):
                return items
            return value if value.strip() else None
        return as_text(value) if isinstance(value, int | float) else value

    def _no_input(self, row: Row, previous: Case | None) -> str:
        if "type" in row.values and previous and not self._is_table:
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
        return f"{self.name}:{row.line}" + (f": case `{case_id}`" if case_id else "")


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
