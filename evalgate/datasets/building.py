"""Rows as cases: their ids, inputs, tags, turns and options."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from evalgate.config.checks import AnyCheck
from evalgate.config.suites import MAX_TRIALS
from evalgate.config.validation import nearest
from evalgate.datasets import documents, json_reader, names, promptfoo
from evalgate.datasets.attachments import Images
from evalgate.datasets.case_checks import read_calls, read_checks, text_list
from evalgate.datasets.documents import USE_THE_RUNNER, Row, is_texts, typed
from evalgate.datasets.expectations import Choices, as_meant, with_turns
from evalgate.datasets.ids import derive_id, tell_apart
from evalgate.datasets.json_reader import unpacked
from evalgate.datasets.mapping import CaseFile, FieldSource, value_at
from evalgate.datasets.promptfoo import Lacking
from evalgate.errors import UsageError
from evalgate.records.cases import Case, Turn, is_chat
from evalgate.templates import as_text

_GRADED = (*names.CHECKS, *names.EXPECTED_TOOLS, "expected")


def distinct_cases(files: Sequence[CaseFile]) -> list[Case]:
    """Make a case of each row. Derived ids that repeat get a suffix, and given ones are refused."""
    builders = [CaseBuilder(file) for file in files]
    cases = [case for builder in builders for case in builder.build()]
    sources = ((builder, row) for builder in builders for row in builder.file.rows)
    counts = Counter(case.id for case in cases)
    twins: dict[str, dict[int, list[Any]]] = defaultdict(dict)
    for index, (case, (builder, row)) in enumerate(zip(cases, sources, strict=True)):
        if counts[case.id] > 1 and builder.given_id(row) is None:
            twins[case.id][index] = builder.as_first_read(case, row)
    for case_id, group in twins.items():
        for index, suffix in zip(group, tell_apart(list(group.values())), strict=True):
            cases[index] = cases[index].model_copy(update={"id": case_id + suffix})
    seen: dict[str, Case] = {}
    for case in cases:
        if (first := seen.setdefault(case.id, case)) is not case:
            raise UsageError(
                f"{case.where} repeats the id at {first.file}:{first.line}. Give each case its "
                'own id, or set `fields = { id = "" }` to derive ids from the inputs.'
            )
    return cases


class CaseBuilder:
    def __init__(self, file: CaseFile) -> None:
        self.file = file
        self._images, self._choices = Images(file), Choices(file)
        self._trials = FieldSource(file.claim("trials"))
        self._tool_results = FieldSource(file.claim("tool_results"))
        self._reads_checks = file.fields.checks != ""
        # Exports write an empty list for a field that no case uses.
        self._calls = [
            key
            for key in (file.claim(*names.EXPECTED_TOOLS) if self._reads_checks else ())
            if any(row.values.get(key) not in (None, "", [], "[]") for row in file.rows)
            or names.plain(key) == "expected_tool_use"
        ]
        self._used = file.mapped | set(file.checks)
        # The id of the row being read, for errors to name, as soon as it is known.
        self._id: str | None = None

    def build(self) -> list[Case]:
        cases: list[Case] = []
        # Where each check that we do not have is first used, so that one error names them all.
        lacking: dict[str, str] = {}
        for row in self.file.rows:
            try:
                cases.append(self._case(row))
            except Lacking as error:
                for name in error.args:
                    lacking.setdefault(name, self._where(row))
            except ValueError as error:
                raise UsageError(f"{self._where(row)}: {error}") from None
        if lacking:
            pointer = "" if "evaluators" in self.file.checks else f" {USE_THE_RUNNER}"
            listed = ", ".join(f"`{name:.80}`" for name in list(lacking)[:20])
            raise UsageError(
                f"{next(iter(lacking.values()))}: evalgate has no equivalent of {listed}, which "
                'this file uses. Write each as a `python` check, or set `fields = { checks = "" }` '
                f"to leave out all of the file's checks.{pointer}"
            )
        return cases

    def given_id(self, row: Row) -> str | None:
        value = self.file.id.read(row.values)
        if names.is_blank(value):
            return None
        # A column of whole numbers turns into floats in pandas once one is missing.
        text = as_text(int(value) if isinstance(value, float) and value % 1 == 0 else value).strip()
        most = documents.MAX_ID_CHARACTERS
        if isinstance(value, dict | list) or len(text) > most or "\n" in text:
            raise ValueError(
                f"an id is one line of at most {most} characters, not {text!r:.60}. "
                "Change it, or choose another field with `fields`."
            )
        return text

    def as_first_read(self, case: Case, row: Row) -> list[Any]:
        """Return what tells a case from others with its input. Ids need this never to change."""
        checks = self._checks(row, self._input(row), exact=False)
        # Options left unset stay out, or a new option would change the id.
        settings = [check.model_dump(mode="json", exclude_unset=True) for check in checks]
        return [case.extra, self._expected(row), sorted(case.tags), settings]

    def _where(self, row: Row) -> str:
        return f"{self.file.name}:{row.line}" + (f": case `{self._id}`" if self._id else "")

    def _case(self, row: Row) -> Case:
        file, values = self.file, row.values
        previous, self._id = self._id, None
        self._id = self.given_id(row)
        question = self._input(row)
        turns = self._turns(row, question) if file.turns else ()
        if question is None and not turns:
            raise ValueError(self._no_input(row, previous))
        if question is None:
            question = [turn.user for turn in turns]
        self._id = self._id or derive_id(question)
        mapped = {key: value for key, value in values.items() if key in file.mapped}
        calls = read_calls(values, self._calls) if self._calls else ()
        case = Case(
            id=self._id,
            input=question,
            expected=self._expected(row),
            tags=self._tags(values),
            checks=self._checks(row, question) + calls,
            trials=self._count_of_trials(row),
            tool_results=self._results_of_tools(values),
            mapped=self._inside(question, row) | mapped,
            extra={key: value for key, value in values.items() if key not in self._used},
            file=file.name,
            line=row.line,
        )
        if turns:
            case = with_turns(case, turns, file)
        promptfoo.inspect_test(file, case, row)
        # Options come last, since they are matched to the final expectation.
        case = self._choices.put(self._images.attach(as_meant(case, row, file), row), row)
        _refuse_checks_on_messages(case)
        return case

    def _input(self, row: Row) -> Any:
        value = self.file.input.read(row.values)
        if "vars" in self.file.input.keys and not self.file.input.is_object:
            value = promptfoo.with_defaults(value, row)
        if self.file.is_table and isinstance(value, str):
            if value.startswith("[") and is_chat(messages := json_reader.in_cell(value)):
                return messages
            return value if value.strip() else None
        return as_text(value) if isinstance(value, int | float) else value

    def _no_input(self, row: Row, previous: str | None) -> str:
        if "type" in row.values and previous and not self.file.is_table:
            return f"this looks like a check of case `{previous}`. Indent it under `checks`."
        source = self.file.input
        wanted = "`, `".join(source.keys if source.is_object else source.keys[:1]) or "turns"
        filled = [key for key, value in row.values.items() if not names.is_blank(value)]
        has = f" It has only `{'`, `'.join(filled):.200}`." if filled else ""
        return f"its input, `{wanted}`, is missing or empty.{has} Fill it in, or delete the case."

    def _inside(self, question: Any, row: Row) -> dict[str, Any]:
        """Return the fields of an input cell that spells an object, for templates to name.

        The input itself stays text, since its id and what a target gets depend on that.
        """
        inner = unpacked(question) if self.file.is_table and isinstance(question, str) else None
        fields = inner if isinstance(inner, dict) else {}
        return {key: value for key, value in fields.items() if key not in row.values}

    def _expected(self, row: Row) -> Any:
        expected = self.file.expected.read(row.values)
        if isinstance(expected, dict):
            return typed(expected)
        return None if self.file.is_table and names.is_blank(expected) else expected

    def _checks(self, row: Row, question: Any, exact: bool = True) -> tuple[AnyCheck, ...]:
        if not self._reads_checks or not (self.file.checks or row.shared):
            return ()
        variables = row.values | question if isinstance(question, dict) else row.values
        return read_checks(row, self.file.checks, variables, exact)

    def _tags(self, values: dict[str, Any]) -> tuple[str, ...]:
        tags: list[str] = []
        for key in self.file.tags:
            value = value_at(values, key)
            items = text_list(value)
            if isinstance(value, str) and items == [value] and names.plain(key) in names.TAG_LISTS:
                # Brackets and quotes are how pandas writes a list into a cell.
                items = [part.strip("[]'\" ") for part in re.split(r"[,;|\n]", value)]
            if any(isinstance(item, dict | list) for item in items):
                raise ValueError(
                    f"`{key}` should be text or a list of text, not `{as_text(value):.60}`. "
                    "Fix it, or choose the tags with `fields`."
                )
            tags += [as_text(item).strip() for item in items if not names.is_blank(item)]
        return tuple(dict.fromkeys(tags))

    def _count_of_trials(self, row: Row) -> int | None:
        if names.is_blank(value := self._trials.read(row.values)):
            return None
        written = as_text(value).strip().removesuffix(".0")
        if written.isdecimal() and len(written) < 10 and 1 <= int(written) <= MAX_TRIALS:
            return int(written)
        cause = "`trials` is `{written:.40}`, not a number from 1 to {most:,}, so it is only data."
        self.file.warn(row.line, cause, written=written, most=MAX_TRIALS)
        return None

    def _results_of_tools(self, values: dict[str, Any]) -> Any:
        if names.is_blank(written := self._tool_results.read(values)):
            return {}
        if isinstance(results := unpacked(written), dict):
            return typed(results)
        raise ValueError(
            "`tool_results` should give each tool's name and its result, as in `{refund: done}`, "
            f"not `{as_text(written):.60}`. If it is only data, list it in `fields.data`."
        )

    def _turns(self, row: Row, question: Any) -> tuple[Turn, ...]:
        """Read the row's conversation. Beside an input, `turns` is an ordinary field."""
        key = next((key for key in self.file.turns if key in row.values), None)
        is_the_input = key in self.file.input.keys and is_texts(unpacked(question))
        if key is None or not (question is None or is_the_input):
            return ()
        items = unpacked(row.values[key])
        if not isinstance(items, list) or not items:
            raise ValueError(
                f"`turns` should list what the user says, and is `{as_text(row.values[key]):.60}`. "
                "Write each turn as `- user: TEXT`, or give the case an `input`."
            )
        if is_chat(items):
            raise ValueError(
                "`turns` holds chat messages. Write each turn as `- user: TEXT`, with any "
                "`expected` beside it, or call the field `messages` to send them as the "
                "conversation so far."
            )
        turns = []
        for number, item in enumerate(items, 1):
            try:
                turns.append(self._turn(item if isinstance(item, dict) else {"user": item}, row))
            except ValueError as error:
                raise ValueError(f"turn {number}: {error}") from None
        return tuple(turns)

    def _turn(self, item: dict[str, Any], row: Row) -> Turn:
        user = names.key_among(item, ("user", *names.INPUT)) or "user"
        answer = names.key_among(item, names.EXPECTED) or "expected"
        checks = [key for key in item if names.plain(key) in names.CHECKS]
        calls = [key for key in item if names.plain(key) in names.EXPECTED_TOOLS]
        for key, value in item.items():
            is_a_note = names.plain(key) in names.DOCUMENTATION
            if key not in (user, answer, *checks, *calls) and not is_a_note:
                hint = nearest(key, ("user", "expected", "checks"))
                raise ValueError(f"`{key:.60}` would be ignored. {hint}")
            if key in checks and value is None:
                raise ValueError(f"`{key}` is empty. Indent its items under it, or remove it.")
        said, expected = item.get(user), item.get(answer)
        if names.is_blank(said):
            raise ValueError("it is empty. Give it the text that the user says, or delete it.")
        if isinstance(said, dict | list):
            raise ValueError(
                f"`{user}` should be text, not `{as_text(said):.60}`. Put it in quotes."
            )
        expected = typed(expected) if isinstance(expected, dict) else expected
        if not self._reads_checks:
            return Turn(user=as_text(said), expected=expected)
        own = read_checks(Row(0, item), checks, row.values) + read_calls(item, calls)
        return Turn(user=as_text(said), expected=expected, checks=own)


def _refuse_checks_on_messages(case: Case) -> None:
    for number, message in enumerate(case.input if is_chat(case.input) else (), 1):
        if key := names.key_among(message, _GRADED):
            raise ValueError(
                f"message {number} has `{key}`, but only the reply to the last message is "
                "graded. Move it to the case, or write the conversation as `turns`."
            )
