"""What the readers of every format produce, and the limits that they share.

It also finds where the rows are in a JSON or YAML document.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from evalgate.datasets import names
from evalgate.errors import UsageError
from evalgate.templates import as_text

MAX_DATASET_BYTES = 100_000_000
MAX_CASES = 200_000
MAX_RECORD_CHARACTERS = 10_000_000
MAX_IMAGE_BYTES = 20_000_000
MAX_DEPTH = 64
MAX_COLUMNS = 1_000
MAX_CHECKS = 1_000
MAX_ID_CHARACTERS = 500
# For one value, and for all the values of a file.
PATTERN_SECONDS = 1
PATTERN_FILE_SECONDS = 20

TOO_DEEP = f"this is nested more than {MAX_DEPTH} levels deep, which is the limit. Flatten it."
TOO_LONG = (
    f"this record is over the limit of {MAX_RECORD_CHARACTERS:,} characters. "
    "Shorten it, or look for a quote or bracket that is never closed."
)
TOO_MANY = f"there are more than {MAX_CASES:,} cases, which is the limit. Split the suite."
USE_THE_RUNNER = (
    "To have promptfoo itself run its tests, give the suite "
    '`runner = { type = "promptfoo", config = "promptfooconfig.yaml" }`.'
)


def check_size(size: int, name: str) -> None:
    if size > MAX_DATASET_BYTES:
        raise UsageError(
            f"{name}: the dataset is over the limit of {MAX_DATASET_BYTES // 10**6} MB. "
            "Sample it, or split the suite."
        )


class Malformed(Exception):
    """Text that cannot be read. The caller adds the file's name."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Doubt(NamedTuple):
    """Something that was read, but perhaps not as it was meant."""

    line: int
    # May name `{value}`.
    cause: str
    value: str = ""
    # The keys that lead to a value which is probably misread. If the test depends on that value
    # it is refused. Any other doubt is a warning.
    path: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Row:
    """One record of a file, in any format, before its fields are given a meaning."""

    line: int
    values: dict[str, Any]
    # The keys beside the list of cases, such as promptfoo's `defaultTest`.
    shared: dict[str, Any] | None = None
    doubts: tuple[Doubt, ...] = ()
    # The tool whose record this was converted from, in a shape that evalgate does not write.
    converted_from: str | None = None
    # The columns that a table's row ends before.
    missing: tuple[str, ...] = ()


class Unquoted(str):
    """Unquoted YAML such as `1.10` or `True`, which stays text except where JSON is compared."""

    __slots__ = ()


def typed(value: Any) -> Any:
    """Turn each `Unquoted` in the value into its number or boolean."""
    if isinstance(value, Unquoted):
        return json.loads(value.lower())
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    return [typed(item) for item in value] if isinstance(value, list) else value


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


@dataclass(slots=True)
class ListPlace:
    """Where a list and its items stand in the text."""

    start: int
    items: list[int] = field(default_factory=list)
    # Just after the last item, or after the opening bracket.
    end: int = 0
    bracketed: bool = True


@dataclass(slots=True)
class Document:
    start: int
    value: Any
    # Lists under the top-level keys; None is the key of a document that is itself a list.
    listings: dict[str | None, ListPlace]
    doubts: list[Doubt] = field(default_factory=list)
    # Top-level keys that hold YAML anchors.
    definitions: set[str] = field(default_factory=set)

    def wrapper(self, text: str) -> str | None:
        """The key that holds the cases, when the document is not a list or a single case."""
        keys = [key for key in self.listings if key is not None]
        if keys and any(names.plain(key) in names.INPUT for key in self.value):
            # One case, which may have `examples` of its own, unless a list is plainly of cases.
            keys = [key for key in keys if names.plain(key) in ("cases", "tests", "test_cases")]
            keys = [key for key in keys if _holds_cases(self.value[key])]
        named = [key for key in keys if names.plain(key) in names.WRAPPERS]
        # A list of cases under any other key would be left out without a word.
        found = [key for key in keys if key in named or _holds_cases(self.value[key])]
        found = found or [key for key in keys if _holds_cases(self.value[key], ["turns"])]
        found = [key for key in found if self.value[key]] or found
        if len(found) > 1:
            cause = f"both `{found[0]}` and `{found[1]}` hold cases. Make them one list."
            raise Malformed(line_at(text, self.start), cause)
        return found[0] if found else None


def _holds_cases(items: list[Any], inputs: Collection[str] = names.INPUT) -> bool:
    first = items[0] if items else None
    return isinstance(first, dict) and any(names.plain(key) in inputs for key in first)


def repeated_key(key: str) -> str:
    return f"the key `{key:.60}` appears twice, so one value would be lost. Keep one."


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def rows_in(documents: Iterable[Document], text: str) -> Iterator[Row]:
    line, counted = 1, 0
    for document in documents:
        key, shared, doubts = document.wrapper(text), None, document.doubts
        starts, values = [document.start], [document.value]
        if key in document.listings:
            starts, values = document.listings[key].items, document.value
        if key is not None:
            values = document.value[key]
            # What is only there to hold anchors is used through their aliases.
            anchors = {
                name
                for name in document.definitions
                if not names.is_known(name) and not names.is_known_beside_cases(name)
            }
            shared = {k: v for k, v in document.value.items() if k != key and k not in anchors}
            doubts = _doubts_of_cases(document, key) + _unused(document, shared, text)
        doubts.sort(reverse=True)
        for (start, end), value in zip(pairwise([*starts, len(text)]), values, strict=True):
            line, counted = line + text.count("\n", counted, start), start
            if isinstance(value, dict):
                own = []
                next_line = line + text.count("\n", start, end) if doubts else 0
                while doubts and (doubts[-1].line < next_line or end == len(text)):
                    own.append(doubts.pop())
                yield Row(line, value, shared, tuple(own))
            elif value is not None:
                advice = USE_THE_RUNNER if "file://" in as_text(value) else "Name its fields."
                raise Malformed(
                    line,
                    "a case is an object with named fields, such as `input` and `expected`, "
                    f"but this is `{as_text(value):.60}`. {advice}",
                )


def _doubts_of_cases(document: Document, wrapper: str) -> list[Doubt]:
    """Return the doubts about the cases' own values, and refuse a value that they all share."""
    for doubt in document.doubts:
        key = doubt.path[0]
        if key != wrapper and key in (*document.definitions, "defaultTest", "evaluators"):
            raise Malformed(doubt.line, doubt.cause.format(value=doubt.value))
    own = (doubt for doubt in document.doubts if doubt.path[0] == wrapper)
    return [doubt._replace(path=doubt.path[1:]) for doubt in own]


def _unused(document: Document, shared: dict[str, Any], text: str) -> list[Doubt]:
    unused = [
        f"`{key:.40}`"
        for key, value in shared.items()
        if value and not names.is_known_beside_cases(key)
    ]
    cause = "beside the cases, evalgate does not use {value}. The suite's `target` is what runs."
    if {"prompts", "providers"} & shared.keys():
        cause += " " + USE_THE_RUNNER.replace("{", "{{").replace("}", "}}")
    return [Doubt(line_at(text, document.start), cause, ", ".join(unused[:20]))] if unused else []
