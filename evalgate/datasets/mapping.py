"""Which of a file's fields are a case's id, input, expectation, tags and checks."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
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

_TOO_SLOW = (
    f"is over the limit of {documents.PATTERN_SECONDS} s for a value or "
    f"{documents.PATTERN_FILE_SECONDS} s for a file. "
    "Simplify it: nested repeats are the usual cause."
)


@dataclass
class FieldSource:
    """One part of a case, found under whichever of `keys` a row has."""

    keys: tuple[str, ...] = ()
    # The part is an object of all the keys instead.
    is_object: bool = False
    # Picks the part out of the field's text. `seconds` is what it has taken so far.
    pattern: Any = None
    seconds: float = 0

    def read(self, values: dict[str, Any]) -> Any:
        if self.is_object:
            parts = {key: value_at(values, key) for key in self.keys}
            return None if all(map(names.is_blank, parts.values())) else parts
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
        return list(self.keys) if self.is_object else " or ".join(self.keys) or None

    def _part(self, key: str, text: str) -> str:
        started, pattern = time.process_time(), f"the pattern `{self.pattern.pattern}`"
        try:
            found = self.pattern.search(text, timeout=documents.PATTERN_SECONDS)
        except (TimeoutError, MemoryError):
            raise ValueError(f"{pattern} {_TOO_SLOW}") from None
        self.seconds += time.process_time() - started
        if self.seconds > documents.PATTERN_FILE_SECONDS:
            raise ValueError(f"{pattern} {_TOO_SLOW}")
        if part := found and found[1 if self.pattern.groups else 0]:
            return str(part)
        raise ValueError(
            f"{pattern} finds nothing in `{key}`. Fix the value, or the pattern in `fields`."
        )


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
        self._shapes = dict.fromkeys(tuple(row.values) for row in rows)
        self.keys = list(dict.fromkeys(key for shape in self._shapes for key in shape))
        if len(self.keys) > documents.MAX_COLUMNS:
            raise self._refusal(
                f"the file is over the limit of {documents.MAX_COLUMNS:,} field names. Nest some."
            )
        self._warnings: dict[str, list[tuple[int, dict[str, Any]]]] = defaultdict(list)
        # The plain names of the fields that are only data.
        self.data = {*map(names.plain, fields.data or ())}
        self._chosen = self.data | {*map(names.plain, named_in(fields))}
        # In promptfoo's tables every free column is a variable, whatever its name.
        has_variables = fields.input is None and any(map(names.is_promptfoo_expectation, self.keys))
        few = 1 if has_variables else None
        self.checks = self._checks()
        self.tags = self._all(fields.tags, names.TAGS[:few])
        self.expected = self._source(fields.expected, names.EXPECTED[:few])
        # Fields that take the place of `expected`, which is then what some system once said.
        self.truths = FieldSource(() if has_variables else self._truths())
        self.answers = self.truths if self.truths.keys else self.expected
        # LangSmith wraps every reference in an object, even for a target that answers in text.
        in_outputs = [*map(names.plain, self.expected.keys)] == ["outputs"]
        self.is_wrapped = in_outputs and fields.expected is None
        self.id = self._source(fields.id, names.ID[:few])
        self.input = self._variables() if has_variables else self._input()
        self.images = self._all(fields.images)
        # Fields that hold a conversation, for rows that have no input.
        self.turns = () if self.input.is_object else self._spellings("turns")
        if not (self.input.keys or self.turns):
            raise self._refusal(self._no_input())
        if fields.id is None and not self.id.keys and not has_variables:
            self.id = FieldSource(self._unique_label())
        self.mapped = {*self.id.keys, *self.input.keys, *self.expected.keys, *self.tags}
        # Fields that a later step of reading acts on, such as `choices` and `expected_tools`.
        self.claimed: set[str] = set()

    def shown(self) -> dict[str, Any]:
        return {
            "id": self.id.shown(),
            "input": self.input.shown() or " or ".join(self.turns),
            "expected": self.answers.shown(),
            "tags": list(self.tags),
            "checks": list(self.checks),
        }

    def claim(self, *wanted: str) -> tuple[str, ...]:
        """Take those of the wanted fields that have no other use, as the file spells them."""
        keys = tuple(key for key in self._all(None, wanted) if key not in self.mapped)
        self.claimed.update(keys)
        return keys

    def warn(self, line: int, cause: str, **particulars: Any) -> None:
        """Note a warning. Each `cause` is shown once, filled with its first line's particulars."""
        self._warnings[cause].append((line, particulars))

    def warnings(self) -> Iterable[str]:
        for cause, ((line, particulars), *others) in self._warnings.items():
            text = cause.format(**particulars) if particulars else cause
            more = f" ({len(others)} more like it)" if others else ""
            yield f"{self.name}:{line}: {text}{more}"

    def _checks(self) -> tuple[str, ...]:
        if self.fields.checks == "":
            return ()
        keys = [*self._all(None, names.CHECKS), *filter(names.is_promptfoo_expectation, self.keys)]
        return tuple(dict.fromkeys([*keys, *self._named(self.fields.checks or "")]))

    def _truths(self) -> tuple[str, ...]:
        expected = {*map(names.plain, self.expected.keys)}
        if self.fields.expected is not None or expected - {"answer", "outputs"}:
            return ()
        if "outputs" not in expected and (keys := self._all(None, names.TRUTHS)):
            return keys[:1]
        is_free = "expectations" in self.keys and "expectations" not in self._chosen
        return (names.MLFLOW_TRUTH,) if is_free and self._has(names.MLFLOW_TRUTH) else ()

    def _variables(self) -> FieldSource:
        used = {*self.id.keys, *self.expected.keys, *self.tags, *self.checks}
        free = tuple(key for key in self.keys if key not in used and key[:2] != "__")
        is_the_input = len(free) == 1 and names.plain(free[0]) in names.INPUT
        return FieldSource(free, is_object=bool(free) and not is_the_input)

    def _input(self) -> FieldSource:
        if isinstance(chosen := self.fields.input, tuple):
            keys = tuple(key for part in chosen for key in self._named(part)[:1])
            return FieldSource(keys, is_object=bool(keys))
        source, first = self._source(chosen, names.INPUT), self.rows[0].values
        if not source.keys and any(is_chat(first.get(key)) for key in self.expected.keys):
            # A chat that ends with its reference answer is both.
            return FieldSource(self.expected.keys)
        return source

    def _no_input(self) -> str:
        if {"prompts", "providers", "scenarios"} & set(self.keys):
            return f"this lists no `tests` of its own. {USE_THE_RUNNER}"
        listed = ", ".join(f"`{key:.40}`" for key in self.keys[:20]) or "no fields at all"
        return (
            f"no field is known as the input among {listed}. Call one `input` "
            '(a table needs a header row), or set `fields = { input = "NAME" }` in the suite.'
        )

    def _unique_label(self) -> tuple[str, ...]:
        """Return a field such as `name`, which is the id only if none of its values repeats."""
        for key in self._all(None, names.MAYBE_ID):
            values = [row.values.get(key) for row in self.rows]
            given = [as_text(value).strip() for value in values if not names.is_blank(value)]
            if any(isinstance(value, dict | list) for value in values) or not given:
                continue
            if len(set(given)) == len(given):
                return (key,)
            self.warn(
                self.rows[0].line,
                f"values of `{key}` repeat, so it is not the id, and ids derive from the "
                'inputs. Make them unique, or set `fields = { id = "" }` to settle it.',
            )
        return ()

    def _source(self, chosen: str | FieldPart | None, usual: Iterable[str]) -> FieldSource:
        if isinstance(chosen, FieldPart):
            return FieldSource(self._named(chosen.field), pattern=self._compiled(chosen.pattern))
        if chosen is not None:
            return FieldSource(self._named(chosen))
        # Rows may differ in the name they use, but a name seen beside a better one is other data.
        keys: list[str] = []
        for key in self._all(None, usual):
            beside = [k for k in keys if any(k in shape and key in shape for shape in self._shapes)]
            if not beside:
                keys.append(key)
            elif names.plain(beside[0]) == names.plain(key):
                raise self._refusal(
                    f"`{beside[0]}` and `{key}` name the same field. "
                    "Keep one, or choose with `fields`."
                )
        return FieldSource(tuple(keys))

    def _all(self, chosen: Sequence[str] | None, usual: Iterable[str] = ()) -> tuple[str, ...]:
        """Return the keys that `fields` chooses, or else the usual ones that it leaves free."""
        if chosen is not None:
            return tuple(key for name in chosen for key in self._named(name))
        return tuple(k for name in usual if name not in self._chosen for k in self._spellings(name))

    def _named(self, name: str) -> tuple[str, ...]:
        """Return the keys, or the path, that `fields` means by a name. An empty one means none."""
        if not name:
            return ()
        if not (keys := self._spellings(name)) and not self._has(name):
            hint = nearest(name, self.keys[:100])
            raise self._refusal(f"`fields` names `{name}`, which no case has. {hint}")
        return keys or (name,)

    def _spellings(self, name: str) -> tuple[str, ...]:
        keys = [key for key in self.keys if names.plain(key) == names.plain(name)]
        return tuple(sorted(keys, key=lambda key: key != name))

    def _has(self, path: str) -> bool:
        return any(value_at(row.values, path) is not None for row in self.rows)

    def _compiled(self, pattern: str) -> Any:
        import regex

        try:
            return regex.compile(pattern)
        except (regex.error, RecursionError, OverflowError, MemoryError) as error:
            cause = f"the pattern `{pattern}` in `fields` is not valid: {error}."
            raise self._refusal(cause) from None

    def _refusal(self, cause: str) -> UsageError:
        return UsageError(f"{self.name}:{self.rows[0].line}: {cause}")
