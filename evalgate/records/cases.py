"""A case, as read from a dataset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from evalgate.config.checks import Check
from evalgate.records.record import Record

# The version of the rules by which cases are read and graded. Stored records say which they had.
GRADING = 3
# For each path in a trial's workspace, the file to copy there or the text to write.
Files = Mapping[str, Path | str]


class Turn(Record):
    """What the user says next, and what the reply to it must be."""

    user: str
    expected: Any = None
    checks: tuple[Check, ...] = ()


class Image(Record):
    # A path or a URL, as the dataset writes it.
    source: str
    # Of the content, or of the URL where the image is not in a file.
    digest: str
    # Both are None for a URL.
    path: Path | None = None
    media_type: str | None = None


class Case(Record):
    id: str
    # Text, chat messages or an object. In a conversation, the user's messages.
    input: Any
    # None means that there is no expectation; 0, false and "" are expectations.
    expected: Any = None
    tags: tuple[str, ...] = ()
    # The case's own checks, which add to the suite's.
    checks: tuple[Check, ...] = ()
    # A scripted conversation. `expected` and `checks` are then about its last reply.
    turns: tuple[Turn, ...] = ()
    # What each tool answers when it is called, by the tool's name.
    tool_results: dict[str, Any] = {}
    # In place of the suite's.
    trials: int | None = None
    # The options of a multiple-choice question, lettered from A. `input` lists them too.
    choices: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    files: Files = Field(default_factory=dict)
    # The fields that became id, input, expected or tags, under the file's own names.
    mapped: dict[str, Any] = {}
    # Every other field as written, those behind `turns` to `files` included.
    extra: dict[str, Any] = {}
    # Relative to the configuration's folder.
    file: str = ""
    line: int = 0
    # Of a runner's case: the fingerprint that version 0.2 gave it, which records may still hold.
    former_fingerprint: str = ""
    # Of a runner's case: those that it has, with no edit, in a launch that says less about it.
    partial_fingerprints: tuple[str, ...] = ()
    # Of a runner's case: what tells it from others with its fingerprint, such as its provider.
    traits: tuple[str, ...] = ()

    @property
    def where(self) -> str:
        """How an error message names this case."""
        return f"{self.file}:{self.line}: case `{self.id}`"

    def variables(self) -> dict[str, Any]:
        """What templates and the user's own checks see."""
        return {
            **(self.input if isinstance(self.input, dict) else {}),
            **self.extra,
            **self.mapped,
            "id": self.id,
            "input": self.input,
            "expected": self.expected,
            "tags": list(self.tags),
        }


def is_chat(value: object) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(message, dict) and "role" in message for message in value)
    )
