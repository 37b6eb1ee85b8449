"""YAML, built from the parser's events.

`yaml.compose` will not do: it refuses an anchor that is defined again, forgets where an alias
stands, and has no budget for aliases. `yaml.safe_load` also turns `no` into false.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from evalgate.datasets import documents as limits
from evalgate.datasets.documents import (
    Document,
    Doubt,
    ListPlace,
    Malformed,
    Unquoted,
    as_list,
    line_at,
    repeated_key,
)
from evalgate.templates import as_text

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STANDARD = "tag:yaml.org,2002:"
_TYPED_TAGS = {_STANDARD + kind for kind in ("int", "float", "bool", "null")}
_TAGS = {None, *_TYPED_TAGS, *(_STANDARD + kind for kind in ("str", "seq", "map", "timestamp"))}
# YAML 1.1 takes U+0085, U+2028 and U+2029 for line ends, which would change the text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_FALSE_SPACE = re.compile(r"(?m)(:|^[ -]*)[\xa0\u202f]")
# People leave a space after the `#` of a comment, and none in `Order #12`.
_TEXT_AS_COMMENT = re.compile(r"[ \t]+(#(?:[^\s#]| \d+$).*)", re.MULTILINE)
_COMMENT = (
    "YAML takes `{value:.40}` for a comment, and leaves it out. If it is text, put the whole value "
    "in quotes. If it is a comment, move it to a line of its own."
)
# What a value weighs beyond its text, so that many tiny ones reach the limits too.
_VALUE_SIZE = 16
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_WORDS = {"true": True, "false": False, "null": None}


def documents(text: str) -> Iterator[Document]:
    if found := _UNSAFE.search(text):
        code = ord(found[0])
        raise Malformed(
            line_at(text, found.start()),
            f"YAML cannot hold the character U+{code:04X} as it is. "
            f"Write `\\u{code:04x}` inside double quotes.",
        )
    builder = _Builder(text)
    try:
        while not isinstance(event := builder.next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                builder.document = Document(
                    event.start_mark.index if event.start_mark else 0, None, {}
                )
                builder.document.value = builder.node(event, 0)
                yield builder.document
    except yaml.MarkedYAMLError as error:
        at = error.problem_mark.index if error.problem_mark else 0
        raise Malformed(line_at(text, at), builder.case + _explain(error, text, at)) from None


def _from_unquoted(written: str) -> Any:
    """Give the value a type only where that loses nothing of how it was written."""
    if written in ("", "~"):
        return None
    if written in _WORDS:
        return _WORDS[written]
    if _NUMBER.fullmatch(written) and math.isfinite(number := json.loads(written)):
        return number if repr(number) == written else Unquoted(written)
    return Unquoted(written) if written.lower() in _WORDS else written


def _explain(error: yaml.MarkedYAMLError, text: str, at: int) -> str:
    if "nesting depth" in str(error.problem):
        return limits.TOO_DEEP
    start = text.rfind("\n", 0, at) + 1
    line = text[start : start + 200].partition("\n")[0]
    advice = "Check the indent, and quote text that holds `: ` or starts with punctuation."
    if re.match(r"[ -]*\t", line):
        advice = "Indent with spaces, not tabs."
    above = text.rfind("\n", 0, max(start - 1, 0)) + 1
    if space := _FALSE_SPACE.search(text, above, start + len(line)):
        advice = f"Line {line_at(text, space.end())} has a no-break space. Type a plain one."
    context = ""
    if error.context and error.context_mark:
        context = f" {error.context} from line {line_at(text, error.context_mark.index)}"
    near = f", near `{line.strip():.60}`" if line.strip() else ""
    return f"this is not valid YAML: {error.problem}{context}{near}. {advice}"


class _Builder:
    def __init__(self, text: str) -> None:
        self.text = text
        self.events: Iterator[Any] = yaml.parse(text, _LOADER)
        # Each anchor's value, size and height.
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.document = Document(0, None, {})
        # The size of what has been read, with every alias written out.
        self.size = 0
        self.deepest = 0
        self.end = 0
        # How errors name the case being read, once its id has gone by.
        self.case = ""
        # The keys that lead to the value being read.
        self.path: list[str] = []

    def next(self) -> Any:
        event = next(self.events)
        # An indented list or mapping ends with no text of its own, after any comments.
        is_end = isinstance(event, yaml.CollectionEndEvent)
        if not is_end or event.end_mark.index > event.start_mark.index:
            self.end = event.end_mark.index
        return event

    def node(self, event: Any, depth: int, ceiling: int = 0, key: str | None = None) -> Any:
        """Build a value. `ceiling` is the size at which its record is too large, or else 0."""
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                cause = f"`*{event.anchor:.60}` is an alias of nothing that is complete above it."
                raise self._refuse(event, f"{cause} Quote text that starts with `*`.")
            value, size, height = self.anchors[event.anchor or ""]
            self._grow(event, size, depth + height, ceiling)
            return value
        if event.tag not in _TAGS:
            raise self._refuse(event, f"`{event.tag:.60}` is read as a YAML tag. Quote the text.")
        size, deepest, self.deepest = self.size, self.deepest, depth
        self._grow(event, _VALUE_SIZE + len(getattr(event, "value", "")), depth, ceiling)
        if isinstance(event, yaml.ScalarEvent):
            unquoted = event.tag in _TYPED_TAGS or not (event.style or event.tag)
            value = _from_unquoted(event.value) if unquoted else event.value
            self._doubt_comment(event, value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(event, depth, ceiling, key)
        else:
            value = self._mapping(depth, ceiling or (self._new_ceiling() if depth else 0))
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - size, self.deepest - depth
        self.deepest = max(deepest, self.deepest)
        return value

    def _list(self, opening: Any, depth: int, ceiling: int, key: str | None) -> list[Any]:
        items: list[Any] = []
        listing = ListPlace(opening.start_mark.index, [], self.end, bool(opening.flow_style))
        while not isinstance(event := self.next(), yaml.SequenceEndEvent):
            if not ceiling and len(items) == limits.MAX_CASES:
                raise self._refuse(event, limits.TOO_MANY)
            listing.items.append(event.start_mark.index)
            self.case = self.case if ceiling else ""
            items.append(self.node(event, depth + 1, ceiling or self._new_ceiling()))
            listing.end = self.end
        if not ceiling and key != "<<":
            self.document.listings[key], self.case = listing, ""
        return items

    def _mapping(self, depth: int, ceiling: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := self.next(), yaml.MappingEndEvent):
            key = self.node(event, depth + 1, ceiling or self._new_ceiling())
            if not isinstance(event, yaml.ScalarEvent):
                cause = f"`{as_text(key):.60}` is read as a key. Quote text that starts with `{{`."
                raise self._refuse(event, cause)
            if (key := event.value) in members:
                raise self._refuse(event, f"{repeated_key(key)} If an item starts here, add `- `.")
            anchors = len(self.anchors)
            self.path.append(key)
            value = self.node(self.next(), depth + 1, ceiling, key)
            self.path.pop()
            if not depth and len(self.anchors) > anchors:
                self.document.definitions.add(key)
            if key in ("id", "name") and depth in (1, 2) and not self.case:
                self.case = f"case `{as_text(value):.60}`: "
            if key != "<<" or event.style:
                members[key] = value
                continue
            for source in as_list(value):
                if not isinstance(source, dict):
                    raise self._refuse(event, "`<<` merges mappings only. Name one, as `*base`.")
                merged = source | merged
        return merged | members

    def _doubt_comment(self, event: Any, value: Any) -> None:
        found = None if event.style else _TEXT_AS_COMMENT.match(self.text, event.end_mark.index)
        if not found or not self.path or self.path[-1] == "type":
            return
        # A setting such as `max: 400 #characters` is whole without the words after it.
        if not isinstance(value, int | float) or found[1][1].isdigit():
            line = event.end_mark.line + 1
            self.document.doubts.append(Doubt(line, _COMMENT, found[1], tuple(self.path)))

    def _new_ceiling(self) -> int:
        return self.size + limits.MAX_RECORD_CHARACTERS

    def _grow(self, event: Any, size: int, depth: int, ceiling: int) -> None:
        self.size += size
        self.deepest = max(self.deepest, depth)
        if depth > limits.MAX_DEPTH:
            raise self._refuse(event, limits.TOO_DEEP)
        in_record = 0 < ceiling < self.size
        if in_record and not isinstance(event, yaml.AliasEvent):
            raise self._refuse(event, limits.TOO_LONG)
        if in_record or self.size > limits.MAX_DATASET_BYTES:
            limit = limits.MAX_RECORD_CHARACTERS if in_record else limits.MAX_DATASET_BYTES
            raise self._refuse(
                event,
                f"with its aliases written out, this {'record' if in_record else 'file'} is over "
                f"the limit of {limit:,} characters. Use fewer aliases or fewer values.",
            )

    def _refuse(self, event: Any, cause: str) -> Malformed:
        return Malformed(line_at(self.text, event.start_mark.index), self.case + cause)
