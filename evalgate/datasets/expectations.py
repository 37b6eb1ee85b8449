"""What a case expects, in the shapes that datasets have: references, options and tool calls."""

import re
from string import ascii_uppercase as LETTERS
from typing import Any

from evalgate.calls.replies import reply_from
from evalgate.config.checks import AnyCheck, parse_check
from evalgate.datasets import json_reader, names
from evalgate.datasets.documents import Row, is_texts, typed
from evalgate.datasets.json_reader import unpacked
from evalgate.datasets.mapping import CaseFile
from evalgate.records.cases import Case, is_chat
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
_TOOL_NAME = ("name", "tool_name", "tool")
_ARGUMENTS = ("arguments", "args", "tool_input", "input_parameters", "input", "parameters")
_UNCLEAR = (
    "the answer `{answer}` may count the options from 0 or from 1, and no case shows which. "
    "Write the option's letter."
)


class References:
    """Gives each case of a file the answer that the file means it to have."""

    def __init__(self, file: CaseFile) -> None:
        self._file, self._found = file, file.found
        self._inferred, self._is_table = file.fields.expected is None, file.is_table
        self._in_outputs = [*map(names.plain, file.found.expected.keys)] == ["outputs"]
        # The reply that ends a chat, named as the chat itself or by a path into it.
        self._in_chat = any(
            key == chat or key.startswith((f"{chat}.-1", f"{chat}[-1]"))
            for key in file.found.expected.keys
            for chat in file.found.input.keys
        )

    def __call__(self, case: Case, row: Row) -> Case:
        if self._in_chat and is_chat(case.input):
            case = self._with_reference(case)
        if self._found.truths.keys and not case.turns:
            return self._with_truths(case, self._found.truths.read(row.values))
        expected = case.expected
        if self._in_outputs and self._inferred:
            expected = self._unwrapped(case, unpacked(expected) if self._is_table else expected)
        elif self._is_table and isinstance(expected, str):
            expected = self._cell(case, expected)
        return case if expected is case.expected else case.model_copy(update={"expected": expected})

    def _with_reference(self, case: Case) -> Case:
        *earlier, last = case.input
        if last["role"] != "assistant":
            raise ValueError("its messages do not end with the assistant's reply. Add one.")
        if not earlier:
            raise ValueError("no message comes before the assistant's reply. Add the user's.")
        content, checks = last.get("content"), case.checks
        if isinstance(content, list):
            parts = (part for part in content if isinstance(part, dict))
            content = "".join(part.get("text", "") for part in parts if _is_said(part))
        if isinstance(content, str):
            # As in a reply, a leading <think> block is no part of the answer.
            content = reply_from(content).output
        if last.get("tool_calls"):
            checks += expected_calls("tool_calls", last["tool_calls"])
        # Templates that name the chat's field must not see the reference either.
        mapped = case.mapped | dict.fromkeys(self._found.input.keys, earlier)
        changes = {"input": earlier, "expected": content or None, "checks": checks}
        return case.model_copy(update=changes | {"mapped": mapped})

    def _with_truths(self, case: Case, truths: Any) -> Case:
        """Several truths are alternatives, where a list as `expected` would need them all."""
        truths, checks = unpacked(truths), case.checks
        if isinstance(truths, list) and len(truths) < 2:
            truths = truths[0] if truths else None
        elif isinstance(truths, list):
            checks += (parse_check({"type": "answer", "match": "any"}),)
        truths = typed(truths) if isinstance(truths, dict) else truths
        expected = None if names.is_blank(truths) else truths
        # A check that names MLflow's path, or its last key, thereby reads the expectation.
        (key,) = self._found.truths.keys
        aliases = (key, "expected_response") if key == names.MLFLOW_TRUTH else ()
        mapped = case.mapped | dict.fromkeys(aliases, expected)
        return case.model_copy(update={"expected": expected, "checks": checks, "mapped": mapped})

    def _unwrapped(self, case: Case, outputs: Any) -> Any:
        """LangSmith wraps every reference in an object, even for a target that answers in text."""
        keys = outputs if isinstance(outputs, dict) else {}
        key = next((key for key in keys if names.plain(key) in _ANSWER_KEYS), None)
        if key is not None and len(outputs) == 1:
            return outputs[key]
        if key is not None:
            self._file.warn(case.line, _SEVERAL_OUTPUTS, key=key)
        return case.expected

    def _cell(self, case: Case, cell: str) -> Any:
        if not cell.lstrip().startswith(("[", '"', "{")):
            return cell
        value = json_reader.in_cell(cell)
        if value is cell:
            return unpacked(cell)
        if isinstance(value, str):
            return value
        if value and is_texts(value) and self._inferred:
            self._file.warn(case.line, _JSON_LIST, cell=cell)
        return cell


def _is_said(part: dict[str, Any]) -> bool:
    """Say whether a part of a message is for the user, and not the model's thought."""
    return not part.get("thought") and part.get("type") not in ("thinking", "reasoning")


class Choices:
    """Puts a multiple-choice question's options in its input, and makes its answer a letter."""

    def __init__(self, file: CaseFile) -> None:
        self._file = file
        self._keys = file.claim(["choices", "options"])
        # MMLU's own files have a column for each option.
        self._columns = [key for letter in LETTERS for key in file.claim([letter.lower()])]
        if len(self._columns) < 2 or not LETTERS.startswith("".join(self._columns).upper()):
            self._columns = []
        self._first_number = self._counted_from() if self._keys or self._columns else None

    def __call__(self, case: Case, row: Row) -> Case:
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
        if self._first_number is not None and answer.isdecimal():
            index = int(answer[:9]) - self._first_number
            return LETTERS[index] if 0 <= index < len(options) else None
        if answer in options.values():
            return answer
        if answer.isdecimal():
            raise ValueError(_UNCLEAR.format(answer=answer[:40]))
        return None

    def _counted_from(self) -> int | None:
        """Return 0 or 1 where the file's answers are positions, and not the options' own texts."""
        found = self._file.found
        answers = found.truths if found.truths.keys else found.expected
        cases = [
            (as_text(answers.read(row.values)).strip(), options)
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


def expected_calls(key: str, written: Any) -> tuple[AnyCheck, ...]:
    """Turn a field of tool calls into a check. An empty list means that no tool may be called."""
    if names.is_blank(written):
        return ()
    items = unpacked(written)
    if isinstance(items, str) and not items.lstrip().startswith(("[", "{")):
        items = [name.strip() for name in items.replace(";", ",").split(",") if name.strip()]
    calls = [_call(key, item) for item in (items if isinstance(items, list) else [items])]
    if not calls:
        return (parse_check({"type": "not_tool_call"}),)
    # DeepEval takes `expected_tools` in any order. The other names are for a sequence of calls.
    ordered = names.plain(key) != "expected_tools"
    return (parse_check({"type": "tool_call", "value": calls, "ordered": ordered}),)


def _call(key: str, item: Any) -> dict[str, Any]:
    if isinstance(item, str) and item.strip() and not item.lstrip().startswith(("[", "{")):
        return {"name": item.strip()}
    if isinstance(item, dict) and isinstance(item.get("function"), dict):
        item = item["function"]
    parts = {names.plain(part): item[part] for part in item} if isinstance(item, dict) else {}
    name = next((parts[part] for part in _TOOL_NAME if part in parts), None)
    arguments = unpacked(next((parts[part] for part in _ARGUMENTS if part in parts), None))
    if not isinstance(name, str) or not isinstance(arguments, dict | None):
        raise ValueError(
            f"`{key}` holds `{as_text(item):.60}`, which is not a tool call. "
            "Give a name, or an object with `name` and `arguments`."
        )
    return {"name": name, "arguments": typed(arguments)} if arguments else {"name": name}
