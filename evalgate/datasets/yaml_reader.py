"""YAML, built from the parser's events: values stay as written and aliases have a budget."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from evalgate.datasets import limits
from evalgate.datasets.documents import Document, Listing, Malformed, line_at
from evalgate.datasets.scalars import from_unquoted
from evalgate.templates import as_text

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STANDARD = "tag:yaml.org,2002:"
_TYPED_TAGS = {_STANDARD + kind for kind in ("int", "float", "bool", "null")}
_TAGS = {None, *_TYPED_TAGS, *(_STANDARD + kind for kind in ("str", "seq", "map", "timestamp"))}
# YAML 1.1 takes U+0085, U+2028 and U+2029 for line ends, which would change the text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_FALSE_SPACE = re.compile(r"(?m)(:|^[ -]*)[\xa0\u202f]")
# What a value weighs beyond its text, so that many tiny ones reach the limits too.
_VALUE_SIZE = 16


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
        yield from builder.documents()
    except yaml.MarkedYAMLError as error:
        at = error.problem_mark.index if error.problem_mark else 0
        raise Malformed(line_at(text, at), builder.case + _explain(error, text, at)) from None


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
        self.listings: dict[str | None, Listing] = {}
        # With every alias written out.
        self.size = 0
        self.deepest = 0
        self.end = 0
        # How errors name the case being read, once its id has gone by.
        self.case = ""

    def documents(self) -> Iterator[Document]:
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                self.listings = {}
                value = self._node(event, 0, None)
                yield Document(_start(event), value, self.listings)

    def _node(self, event: Any, depth: int, key: str | None, ceiling: int | None = None) -> Any:
        """`ceiling` is the size at which the record that holds this node is too large."""
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth, ceiling)
        if event.tag not in _TAGS:
            raise self._refuse(event, f"`{event.tag:.60}` is read as a YAML tag. Quote the text.")
        size, deepest, self.deepest = self.size, self.deepest, depth
        self._grow(event, _VALUE_SIZE + len(getattr(event, "value", "")), depth, ceiling)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            unquoted = event.tag in _TYPED_TAGS or not (event.style or event.tag)
            value = from_unquoted(event.value) if unquoted else event.value
            self._reach(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(event, depth, key, ceiling)
        else:
            value = self._mapping(event, depth, ceiling)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - size, self.deepest - depth
        self.deepest = max(deepest, self.deepest)
        return value

    def _alias(self, event: Any, depth: int, ceiling: int | None) -> Any:
        if event.anchor not in self.anchors:
            raise self._refuse(
                event,
                f"`*{event.anchor:.60}` is an alias of nothing that is complete above it. "
                "Quote text that starts with `*`.",
            )
        value, size, height = self.anchors[event.anchor]
        self._grow(event, size, depth + height, ceiling)
        self._reach(event)
        return value

    def _list(self, opening: Any, depth: int, key: str | None, ceiling: int | None) -> list[Any]:
        items: list[Any] = []
        listing = Listing(_start(opening), bracketed=bool(opening.flow_style))
        self._reach(opening)
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            if ceiling is None and len(items) == limits.MAX_CASES:
                raise self._refuse(event, limits.TOO_MANY)
            listing.items.append(_start(event))
            self.case = "" if ceiling is None else self.case
            items.append(self._node(event, depth + 1, None, ceiling or self._new_ceiling()))
        listing.end = self.end
        if opening.flow_style:
            self._reach(event)
        if ceiling is None:
            self.listings[key] = listing
            self.case = ""
        return items

    def _mapping(self, opening: Any, depth: int, ceiling: int | None) -> dict[str, Any]:
        members: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        if depth and ceiling is None:
            ceiling = self._new_ceiling()
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self._key(event, depth, ceiling or self._new_ceiling())
            if key in members:
                raise self._refuse(
                    event,
                    f"the key `{key:.60}` appears twice, so one value would be "
                    "lost. Keep one, or add the `- ` that starts the next item.",
                )
            value = self._node(next(self.events), depth + 1, key, ceiling)
            if key in ("id", "name") and depth in (1, 2) and not self.case:
                self.case = f"case `{as_text(value):.60}`: "
            if key != "<<" or event.style:
                members[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self._refuse(event, "`<<` merges mappings only. Name one, as `*base`.")
                merged = source | merged
        if opening.flow_style:
            self._reach(event)
        if not depth:
            self.listings.pop("<<", None)
        return merged | members if merged else members

    def _key(self, event: Any, depth: int, ceiling: int) -> str:
        key = self._node(event, depth + 1, None, ceiling)
        if not isinstance(event, yaml.ScalarEvent):
            raise self._refuse(
                event, f"`{as_text(key):.60}` is read as a key. Quote text that starts with `{{`."
            )
        return str(event.value)

    def _new_ceiling(self) -> int:
        return self.size + limits.MAX_RECORD_CHARACTERS

    def _grow(self, event: Any, size: int, depth: int, ceiling: int | None) -> None:
        self.size += size
        self.deepest = max(self.deepest, depth)
        if depth > limits.MAX_DEPTH:
            raise self._refuse(event, limits.TOO_DEEP)
        in_record = ceiling is not None and self.size > ceiling
        if in_record and not isinstance(event, yaml.AliasEvent):
            raise self._refuse(event, limits.TOO_LONG)
        if in_record or self.size > limits.MAX_DATASET_BYTES:
            limit = limits.MAX_RECORD_CHARACTERS if in_record else limits.MAX_DATASET_BYTES
            raise self._refuse(
                event,
                f"with its aliases written out, this {'record' if in_record else 'file'} is over "
                f"the limit of {limit:,} characters. Use fewer aliases or fewer values.",
            )

    def _reach(self, event: Any) -> None:
        self.end = event.end_mark.index

    def _refuse(self, event: Any, cause: str) -> Malformed:
        return Malformed(line_at(self.text, _start(event)), self.case + cause)


def _start(event: Any) -> int:
    return int(event.start_mark.index)
