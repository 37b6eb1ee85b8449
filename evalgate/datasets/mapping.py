"""Which of a file's fields are a case's id, input, expectation, tags and checks."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalgate.config.suites import FieldPart, Fields
from evalgate.config.validation import nearest
from evalgate.datasets import documents, names
from evalgate.datasets.documents import USE_THE_RUNNER, Row
from evalgate.datasets.json_reader import unpacked
from evalgate.datasets.rows import is_table
from evalgate.errors import UsageError
from evalgate.records.cases import is_chat
from evalgate.templates import MissingField, as_text, lookup


@dataclass
class FieldSource:
    """One part of a case, found under whichever of `keys` a row has."""

    keys: tuple[str, ...] = ()
    pattern: Any = None
    seconds: float = 0

    def read(self, values: dict[str, Any]) -> Any:
        value = None
        for key in self.keys:
            if not names.is_blank(value := value_at(values, key)):
                return self._part(key, as_text(value)) if self.pattern else value
            if key in values:
                break
        return None if self.pattern else value

    def shown(self) -> Any:
        if self.pattern:
            return {"field": self.keys[0], "pattern": self.pattern.pattern}
        return " or ".join(self.keys) or None

    def _part(self, key: str, text: str) -> str:
        started = time.process_time()
        try:
            found = self.pattern.search(text, timeout=documents.PATTERN_SECONDS)
            self.seconds += time.process_time() - started
            if self.seconds > documents.PATTERN_FILE_SECONDS:
                raise TimeoutError
        except (TimeoutError, MemoryError):
            raise ValueError(
                f"the pattern `{self.pattern.pattern}` is over the limit of "
                f"{documents.PATTERN_SECONDS} s for a value or "
                f"{documents.PATTERN_FILE_SECONDS} s for a file. "
                "Simplify it: nested repeats are the usual cause."
            ) from None
        part = found and found[1 if self.pattern.groups else 0]
        if not part:
            raise ValueError(
                f"the pattern `{self.pattern.pattern}` finds nothing in `{key}`. "
                "Fix the value, or the pattern in `fields`."
            )
        return str(part)


@dataclass
class FieldMap:
    # Every key in the file, in order.
    keys: list[str]
    id: FieldSource = field(default_factory=FieldSource)
    input: FieldSource = field(default_factory=FieldSource)
    # Fields that make up an object, in place of `input`.
    input_parts: tuple[str, ...] = ()
    # Fields that hold a conversation, for rows that have no input.
    turns: FieldSource = field(default_factory=FieldSource)
    expected: FieldSource = field(default_factory=FieldSource)
    # Fields that take the place of `expected`, which is then what some system once said.
    truths: FieldSource = field(default_factory=FieldSource)
    tags: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    # The images that `fields` names.
    images: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)

    def mapped_keys(self) -> set[str]:
        return {*self.id.keys, *self.input.keys, *self.input_parts, *self.expected.keys, *self.tags}

    def shown(self) -> dict[str, Any]:
        return {
            "id": self.id.shown(),
            "input": list(self.input_parts) or self.input.shown() or self.turns.shown(),
            "expected": self.truths.shown() or self.expected.shown(),
            "tags": list(self.tags),
            "checks": list(self.checks),
        }


def value_at(values: dict[str, Any], key: str) -> Any:
    """Return the value of a field, or of a dotted path into one, or else None."""
    if key in values or "." not in key:
        return values.get(key)
    outer = key.partition(".")[0]
    try:
        return lookup(values | {outer: unpacked(values.get(outer))}, key)
    except MissingField:
        return None


def named_in(fields: Fields) -> list[str]:
    named: list[str] = []
    for choice in (fields.id, fields.input, fields.expected, fields.tags, fields.checks):
        choice = choice.field if isinstance(choice, FieldPart) else choice
        named += [choice] if isinstance(choice, str) else choice or ()
    return [name for name in named if name]


class CaseFile:
    """One dataset file while it is read: its rows, what its fields are, and its warnings."""

    def __init__(self, rows: Sequence[Row], folder: Path, name: str, fields: Fields) -> None:
        # The folder is the configuration's, to which `name` is relative.
        self.rows, self.folder, self.name, self.fields = rows, folder, name, fields
        self.is_table = is_table(name)
        try:
            inference = _Inference(rows, fields)
            self.found = inference.run(name)
        except ValueError as error:
            raise UsageError(f"{name}:{rows[0].line}: {error}") from None
        self._taken = inference.taken | self.found.mapped_keys() | set(self.found.checks)
        # Fields that a later step of reading acts on, such as `choices` and `expected_tools`.
        self.claimed: set[str] = set()
        self._first_warnings: dict[str, str] = {}
        self._warning_counts: Counter[str] = Counter()

    def claim(self, wanted: Iterable[str]) -> list[str]:
        """Take those of the wanted fields that have no other use, as the file spells them."""
        free = [key for key in self.found.keys if key not in self._taken]
        keys = [key for name in wanted for key in free if names.plain(key) == name]
        self.claimed.update(keys)
        return keys

    def warn(self, line: int, cause: str, **particulars: Any) -> None:
        """Note a warning. Each `cause` is shown once, filled with its first line's particulars."""
        if cause not in self._first_warnings:
            text = cause.format(**particulars) if particulars else cause
            self._first_warnings[cause] = f"{self.name}:{line}: {text}"
        self._warning_counts[cause] += 1

    def warnings(self) -> list[str]:
        shown = list(self.found.warnings)
        for cause, text in self._first_warnings.items():
            more = self._warning_counts[cause] - 1
            shown.append(f"{text} ({more} more like it)" if more else text)
        return shown


class _Inference:
    def __init__(self, rows: Sequence[Row], fields: Fields) -> None:
        self.rows, self.fields = rows, fields
        self.shapes = [set(shape) for shape in dict.fromkeys(tuple(row.values) for row in rows)]
        self.keys = list(dict.fromkeys(key for row in rows for key in row.values))
        if len(self.keys) > documents.MAX_COLUMNS:
            raise ValueError(
                f"the file is over the limit of {documents.MAX_COLUMNS:,} field names. Nest some."
            )
        chosen = (*named_in(fields), *(fields.data or ()))
        self.taken = {key for name in chosen for key in self._spellings(name)}

    def run(self, name: str) -> FieldMap:
        fields, found = self.fields, FieldMap(self.keys)
        # In promptfoo's tables every free column is a variable, whatever its name.
        free_columns = fields.input is None and any(map(names.is_promptfoo_expectation, self.keys))
        few = 1 if free_columns else None
        found.checks = self._checks()
        found.tags = self._all(fields.tags, names.TAGS[:few])
        found.expected = self._source(fields.expected, names.EXPECTED[:few])
        if fields.expected is None and not free_columns:
            found.truths = self._truths({names.plain(key) for key in found.expected.keys})
        found.id = self._source(fields.id, names.ID[:few])
        if isinstance(fields.input, tuple):
            found.input_parts = tuple(self._named(part)[0] for part in fields.input)
        elif free_columns:
            used = found.mapped_keys() | set(found.checks)
            free = tuple(key for key in self.keys if key not in used and key[:2] != "__")
            if len(free) == 1 and names.plain(free[0]) in names.INPUT:
                found.input = FieldSource(free)
            else:
                found.input_parts = free
        else:
            found.input = self._source(fields.input, names.INPUT)
            first = self.rows[0].values
            if not found.input.keys and any(is_chat(first.get(key)) for key in found.expected.keys):
                # A chat that ends with its reference answer is both.
                found.input = FieldSource(found.expected.keys)
        found.images = self._all(fields.images, ())
        if not found.input_parts:
            found.turns = FieldSource(self._spellings("turns"))
        if not (found.input.keys or found.input_parts or found.turns.keys):
            listed = ", ".join(f"`{key:.40}`" for key in self.keys[:20]) or "no fields at all"
            if {"prompts", "providers", "scenarios"} & set(self.keys):
                raise ValueError(f"this lists no `tests` of its own. {USE_THE_RUNNER}")
            raise ValueError(
                f"no field is known as the input among {listed}. Call one `input` "
                '(a table needs a header row), or set `fields = { input = "NAME" }` in the suite.'
            )
        if fields.id is None and not found.id.keys and not free_columns:
            self._maybe_id(found, name)
        return found

    def _truths(self, expected: set[str]) -> FieldSource:
        in_mlflow = "expectations" in self._all(None, ["expectations"]) and any(
            value_at(row.values, names.MLFLOW_TRUTH) is not None for row in self.rows
        )
        if expected <= {"answer"} and (keys := self._all(None, names.TRUTHS)):
            return FieldSource(keys[:1])
        return FieldSource(
            (names.MLFLOW_TRUTH,) if in_mlflow and expected <= {"answer", "outputs"} else ()
        )

    def _checks(self) -> tuple[str, ...]:
        if self.fields.checks == "":
            return ()
        keys = [*self._all(None, names.CHECKS), *filter(names.is_promptfoo_expectation, self.keys)]
        if self.fields.checks:
            keys += self._named(self.fields.checks)
        return tuple(dict.fromkeys(keys))

    def _maybe_id(self, found: FieldMap, name: str) -> None:
        for key in self._all(None, names.MAYBE_ID):
            values = [row.values.get(key) for row in self.rows]
            given = [as_text(value).strip() for value in values if not names.is_blank(value)]
            if any(isinstance(value, dict | list) for value in values) or not given:
                continue
            if len(set(given)) == len(given):
                found.id = FieldSource((key,))
                return
            found.warnings.append(
                f"{name}: values of `{key}` repeat, so it is not the id, and ids derive from the "
                'inputs. Make them unique, or set `fields = { id = "" }` to settle it.'
            )

    def _all(self, chosen: Sequence[str] | None, known: Iterable[str]) -> tuple[str, ...]:
        if chosen is not None:
            return tuple(key for name in chosen if name for key in self._named(name))
        return tuple(k for name in known for k in self._spellings(name) if k not in self.taken)

    def _source(self, chosen: str | FieldPart | None, known: Iterable[str]) -> FieldSource:
        if isinstance(chosen, FieldPart):
            return FieldSource(self._named(chosen.field), _compile(chosen.pattern))
        if chosen is not None:
            return FieldSource(self._named(chosen) if chosen else ())
        # Rows may differ in the name they use, but a name seen beside a better one is other data.
        keys: list[str] = []
        for key in self._all(None, known):
            beside = [k for k in keys if any(k in shape and key in shape for shape in self.shapes)]
            if not beside:
                keys.append(key)
            elif names.plain(beside[0]) == names.plain(key):
                raise ValueError(
                    f"`{beside[0]}` and `{key}` name the same field. "
                    "Keep one, or choose with `fields`."
                )
        return FieldSource(tuple(keys))

    def _spellings(self, name: str) -> tuple[str, ...]:
        keys = [key for key in self.keys if names.plain(key) == names.plain(name)]
        return tuple(sorted(keys, key=lambda key: key != name))

    def _named(self, name: str) -> tuple[str, ...]:
        if keys := self._spellings(name):
            return keys
        if any(value_at(row.values, name) is not None for row in self.rows):
            return (name,)
        raise ValueError(
            f"`fields` names `{name}`, which no case has. {nearest(name, self.keys[:100])}"
        )


def _compile(pattern: str) -> Any:
    import regex

    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, MemoryError) as error:
        raise ValueError(f"the pattern `{pattern}` in `fields` is not valid: {error}.") from None
