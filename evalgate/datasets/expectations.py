"""What a case expects, in the shapes that datasets have: references, truths and options."""

import re
from functools import cached_property
from string import ascii_uppercase as LETTERS
from typing import Any

from evalgate.calls.replies import reply_from
from evalgate.config.checks import parse_check
from evalgate.datasets import json_reader, names
from evalgate.datasets.case_checks import read_calls
from evalgate.datasets.documents import Row, is_texts, typed
from evalgate.datasets.json_reader import unpacked
from evalgate.datasets.mapping import CaseFile
from evalgate.records.cases import Case, Turn, is_chat
from evalgate.templates import as_text

_ANSWER_KEYS = (*names.EXPECTED, "output", "response", "result", "text", "label")
_JSON_LIST = (
    "`{cell:.40}` is compared with the output as JSON. If it lists texts to look for, write it "
    "under `must`; if not, set `fields.expected` to the column's name to settle it."
)
_SEVERAL_OUTPUTS = (
    "`outputs` has several keys, so the output must be JSON with all of them. "
    'To expect one, set `fields = {{ expected = "outputs.{key}" }}`.'
)
_UNCLEAR = (
    "the answer `{answer}` may count the options from 0 or from 1, and no case shows which. "
    "Write the option's letter."
)


def with_turns(case: Case, turns: tuple[Turn, ...], file: CaseFile) -> Case:
    """Make the case a conversation. As in MT-Bench, it may list a reference for each turn."""
    expected = case.expected
    if expected is None and file.fields.expected is None:
        expected = next((case.extra.get(key) for key in file.claim("references")), None)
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


def as_meant(case: Case, row: Row, file: CaseFile) -> Case:
    """Give the case the answer that its file means it to have."""
    if is_chat(case.input) and _expects_the_last_message(file):
        case = _with_reference(case, file)
    if file.truths.keys and not case.turns:
        return _with_truths(case, row, file)
    expected = case.expected
    if file.is_wrapped:
        expected = _unwrapped(case, file)
    elif file.is_table and isinstance(expected, str):
        expected = _from_cell(case, file)
    return case if expected is case.expected else case.model_copy(update={"expected": expected})


def _expects_the_last_message(file: CaseFile) -> bool:
    """Say whether the expectation is named as the chat itself, or by a path to its last message."""
    return any(
        key == chat or key.startswith((f"{chat}.-1", f"{chat}[-1]"))
        for key in file.expected.keys
        for chat in file.input.keys
    )


def _with_reference(case: Case, file: CaseFile) -> Case:
    *earlier, last = case.input
    if last["role"] != "assistant":
        raise ValueError("its messages do not end with the assistant's reply. Add one.")
    if not earlier:
        raise ValueError("no message comes before the assistant's reply. Add the user's.")
    content, checks = last.get("content"), case.checks
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content if _is_said(part))
    if isinstance(content, str):
        # As in a reply, a leading <think> block is no part of the answer.
        content = reply_from(content).output
    if last.get("tool_calls"):
        checks += read_calls(last, ["tool_calls"])
    # Templates that name the chat's field must not see the reference either.
    mapped = case.mapped | dict.fromkeys(file.input.keys, earlier)
    changes = {"input": earlier, "expected": content or None, "checks": checks, "mapped": mapped}
    return case.model_copy(update=changes)


def _with_truths(case: Case, row: Row, file: CaseFile) -> Case:
    """Take several truths as alternatives, where a list as `expected` would need them all."""
    truths, checks = unpacked(file.truths.read(row.values)), case.checks
    if isinstance(truths, list) and len(truths) < 2:
        truths = truths[0] if truths else None
    elif isinstance(truths, list):
        checks += (parse_check({"type": "answer", "match": "any"}),)
    truths = typed(truths) if isinstance(truths, dict) else truths
    expected = None if names.is_blank(truths) else truths
    # A check that names MLflow's path, or its last key, thereby reads the expectation.
    is_mlflow = names.MLFLOW_TRUTH in file.truths.keys
    aliases = (names.MLFLOW_TRUTH, "expected_response") if is_mlflow else ()
    mapped = case.mapped | dict.fromkeys(aliases, expected)
    return case.model_copy(update={"expected": expected, "checks": checks, "mapped": mapped})


def _unwrapped(case: Case, file: CaseFile) -> Any:
    outputs = unpacked(case.expected) if file.is_table else case.expected
    if isinstance(outputs, dict) and (key := names.key_among(outputs, _ANSWER_KEYS)):
        if len(outputs) == 1:
            return outputs[key]
        file.warn(case.line, _SEVERAL_OUTPUTS, key=key)
    return case.expected


def _from_cell(case: Case, file: CaseFile) -> Any:
    cell = case.expected
    if not cell.lstrip().startswith(("[", '"', "{")):
        return cell
    if (value := json_reader.in_cell(cell)) is cell:
        return unpacked(cell)
    if value and is_texts(value) and file.fields.expected is None:
        file.warn(case.line, _JSON_LIST, cell=cell)
    return value if isinstance(value, str) else cell


def _is_said(part: Any) -> bool:
    """Say whether a part of a message is for the user, and not the model's thought."""
    thoughts = ("thinking", "reasoning")
    return isinstance(part, dict) and not part.get("thought") and part.get("type") not in thoughts


class Choices:
    """Puts a multiple-choice question's options in its input, and makes its answer a letter."""

    def __init__(self, file: CaseFile) -> None:
        self._file = file
        self._keys = file.claim("choices", "options")
        # MMLU's own files have a column for each option.
        self._columns = file.claim(*LETTERS.lower())
        if len(self._columns) < 2 or not LETTERS.startswith("".join(self._columns).upper()):
            self._columns = ()

    def put(self, case: Case, row: Row) -> Case:
        if not (self._keys or self._columns) or case.turns:
            return case
        options = self._options(row)
        letter = self._letter(case, options) if options else None
        if letter is None:
            return case
        texts = tuple(options.values())
        changes = {"choices": texts, "expected": letter, "input": _with_options(case.input, texts)}
        return case.model_copy(update=changes)

    def _options(self, row: Row) -> dict[str, str]:
        """Return each option's text, under the label that the file gives it."""
        written = next((unpacked(row.values[key]) for key in self._keys if key in row.values), None)
        if written is None:
            cells = {key: row.values.get(key) for key in self._columns}
            written = {key: cell for key, cell in cells.items() if not names.is_blank(cell)}
        match written:
            case {"label": list() as labels, "text": list() as texts}:
                pairs = list(zip(labels, texts, strict=False))
            case dict():
                pairs = list(written.items())
            case [{"label": _, "text": _}, *_] if all(isinstance(each, dict) for each in written):
                pairs = [(each.get("label"), each.get("text")) for each in written]
            case list() if len(written) <= len(LETTERS):
                pairs = list(zip(LETTERS, written, strict=False))
            case _:
                pairs = []
        is_plain = not any(text is None or isinstance(text, dict | list) for _, text in pairs)
        if not is_plain or not 2 <= len(pairs) <= len(LETTERS):
            return {}
        return {as_text(label).upper(): as_text(text) for label, text in pairs}

    def _letter(self, case: Case, options: dict[str, str]) -> str | None:
        answer = as_text(case.expected).strip()
        if (label := answer.strip("().").upper()) in options:
            return LETTERS[list(options).index(label)]
        if self._columns and not self._keys:
            return None
        if answer.isdecimal() and self._first_number is not None:
            index = int(answer[:9]) - self._first_number
            return LETTERS[index] if 0 <= index < len(options) else None
        if answer in options.values():
            return answer
        if answer.isdecimal():
            raise ValueError(_UNCLEAR.format(answer=answer[:40]))
        return None

    @cached_property
    def _first_number(self) -> int | None:
        """Return 0 or 1 where the file's answers are positions, and not the options' own texts."""
        cases = [
            (as_text(self._file.answers.read(row.values)).strip(), options)
            for row in self._file.rows
            if (options := self._options(row))
        ]
        if all(answer in options.values() for answer, options in cases):
            return None
        if any(answer == "0" for answer, _ in cases):
            return 0
        return 1 if any(answer == str(len(options)) for answer, options in cases) else None


def _with_options(question: Any, texts: tuple[str, ...]) -> Any:
    listing = "\n".join(f"{letter}) {text}" for letter, text in zip(LETTERS, texts, strict=False))
    if isinstance(question, dict):
        return question | {"choices": question.get("choices", listing)}
    if is_chat(question):
        *earlier, last = question
        return [*earlier, last | {"content": _with_options(last.get("content"), texts)}]
    if isinstance(question, list):
        return [*question, {"type": "text", "text": listing}]
    if not isinstance(question, str) or _lists(question, texts):
        return question
    return f"{question.rstrip()}\n\n{listing}"


def _lists(question: str, texts: tuple[str, ...]) -> bool:
    return all(
        re.search(rf"\b{letter}\W{{1,3}}{re.escape(text)}", question)
        for letter, text in zip(LETTERS, texts, strict=False)
    )
