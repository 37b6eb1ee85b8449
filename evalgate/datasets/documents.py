"""What the readers of every format produce, and the limits that they share."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evalgate.errors import UsageError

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


@dataclass(slots=True)
class Row:
    """One record of a file, in any format, before its fields are given a meaning."""

    line: int
    values: dict[str, Any]
    # The keys beside the list of cases, such as promptfoo's `defaultTest`.
    shared: dict[str, Any] | None = None
    doubts: list[Doubt] = field(default_factory=list)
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


def repeated_key(key: str) -> str:
    return f"the key `{key:.60}` appears twice, so one value would be lost. Keep one."


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
