"""Adding cases to a dataset. Every byte that was there stays, and so does every case's meaning."""

import codecs
import csv
import io
import json
import os
import re
import textwrap
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from evalgate.config.checks import parse_check
from evalgate.config.suites import Fields
from evalgate.datasets import documents as limits
from evalgate.datasets import json_reader, names, promptfoo
from evalgate.datasets.building import distinct_cases
from evalgate.datasets.case_checks import as_written
from evalgate.datasets.documents import ListPlace, Malformed, Row, as_list
from evalgate.datasets.ids import asked, derive_id
from evalgate.datasets.json_reader import unpacked
from evalgate.datasets.mapping import CaseFile, named_in
from evalgate.datasets.rows import (
    DELIMITERS,
    decoded,
    documents_in,
    format_of,
    key_of_cases,
    parse_rows,
    read_data,
    text_of,
)
from evalgate.datasets.table_reader import Header, find_header
from evalgate.errors import UsageError
from evalgate.files import locked, replace_file
from evalgate.prose import listed
from evalgate.records.cases import Case, is_chat
from evalgate.templates import as_text

_Records = Sequence[dict[str, Any]]

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+]\d+([.,]\d+)*%?")
# Raw in JSON text, these end a line for some readers and are refused by YAML's.
_AWKWARD = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def typed_input(text: str, cases: Sequence[Case]) -> Any:
    """Read text from the command line as the kind of input that the other cases have."""
    inputs = [case.input for case in cases if not case.turns]
    if (value := _structure(text, inputs)) is not None:
        return value
    if inputs and all(map(is_chat, inputs)):
        shared = takewhile(lambda message: message["role"] == "system", inputs[0])
        system = [message for message in shared if all(message in chat for chat in inputs)]
        return [*system, {"role": "user", "content": text}]
    if inputs and all(isinstance(each, dict) for each in inputs):
        keys = list(dict.fromkeys(key for each in inputs for key in each))
        if len(keys) != 1:
            raise UsageError(
                f"The suite's inputs are objects of {listed(keys)}. Give `--input` as JSON."
            )
        return {keys[0]: text}
    return text


def typed_expected(text: str, cases: Sequence[Case]) -> Any:
    others = [case.expected for case in cases if case.expected is not None]
    if (value := _structure(text, others)) is not None:
        return value
    value = json_reader.in_cell(text.lower())
    for kinds in ((bool,), (int, float)):
        if type(value) in kinds and any(type(other) in kinds for other in others):
            return value
    return text


def _structure(text: str, others: Sequence[Any]) -> Any:
    """Return the list or object that the text spells, if the dataset has such values."""
    value = json_reader.in_cell(text)
    is_wanted = any(isinstance(other, dict | list) for other in others)
    return value if is_wanted and isinstance(value, dict | list) else None


def _as_held(case: Case, file: CaseFile) -> Case:
    """Return the case as it will be read back. In a promptfoo file, `expected` is an assertion."""
    if _is_one_turn(case, file):
        case = case.model_copy(update={"input": [{"role": "user", "content": case.input}]})
    if case.expected is None or not _assertions_keys(file):
        return case
    if isinstance(case.expected, dict | list):
        raise ValueError("a promptfoo file can only be given text as the expectation.")
    check = parse_check({"type": "contains", "value": as_text(case.expected), "strip": False})
    return case.model_copy(update={"expected": None, "checks": (check, *case.checks)})


def _record_of(case: Case, file: CaseFile) -> dict[str, Any]:
    """Return the case under the file's own names, and in the shape of its other cases."""
    record: dict[str, Any] = {}

    def put(keys: Sequence[str], default: str, value: Any) -> None:
        key, holder = keys[0] if keys else default, record
        if key not in file.keys:
            *parents, key = key.split(".")
            for parent in parents:
                holder = holder.setdefault(parent, {})
        holder[key] = value

    if file.id.keys or (case.id and case.id != derive_id(case.input) and file.fields.id != ""):
        put(file.id.keys, "id", case.id or derive_id(case.input))
    if _is_one_turn(case, file):
        put(file.turns, "turns", [case.input])
    elif not file.input.is_object:
        put(file.input.keys, "input", case.input)
    elif isinstance(case.input, dict) and set(case.input) == set(file.input.keys):
        for key in file.input.keys:
            put((), key, case.input[key])
    else:
        raise ValueError(f"its input is an object of {', '.join(file.input.keys)}. Give one.")
    if case.expected is not None:
        keys = _assertions_keys(file) or file.answers.keys
        put(keys, "expected", _expectation(case, file))
    if case.tags:
        is_list = not file.tags or names.plain(file.tags[0]) in names.TAG_LISTS
        is_plain = file.is_table and all(re.fullmatch(r"[\w\- ]+", tag) for tag in case.tags)
        as_one = is_plain if is_list else len(case.tags) == 1
        put(file.tags, "tags", ", ".join(case.tags) if as_one else list(case.tags))
    if case.checks:
        own = [key for key in file.checks if names.plain(key) in ("checks", file.fields.checks)]
        put(own, file.fields.checks or "checks", [as_written(check) for check in case.checks])
    return record | {key: value for key, value in case.extra.items() if key not in record}


def _is_one_turn(case: Case, file: CaseFile) -> bool:
    """Say whether the case is text in a file of conversations, whose target takes messages."""
    return isinstance(case.input, str) and bool(file.turns) and not file.input.keys


def _expectation(case: Case, file: CaseFile) -> Any:
    expected, keys = case.expected, file.answers.keys
    if assertions := _assertions_keys(file):
        text = as_text(expected)
        is_cell = assertions[0] != "assert"
        return f"icontains:{text}" if is_cell else [{"type": "icontains", "value": text}]
    if keys == file.input.keys and is_chat(case.input):
        return [*case.input, {"role": "assistant", "content": expected}]
    like = unpacked(file.rows[0].values.get(keys[0])) if keys else None
    if file.truths.keys and isinstance(like, list):
        return as_list(expected)
    if keys == ("outputs",) and isinstance(like, dict) and len(like) == 1:
        return expected if isinstance(expected, dict) else dict.fromkeys(like, expected)
    return expected


def _assertions_keys(file: CaseFile) -> list[str]:
    """Return the fields that hold the expectations of a promptfoo file."""
    keys = [*filter(promptfoo.holds_assertions, file.checks)]
    keys += ["assert"] if file.input.shown() == "vars" and not file.is_table else []
    return [] if file.expected.keys or file.fields.checks == "" else keys


def append_cases(
    path: Path,
    cases: Sequence[Case],
    fields: Fields,
    encoding: str | None = None,
    folder: Path | None = None,
) -> list[str]:
    """Return the ids of the cases added, as they will be loaded. Inputs already there are skipped.

    A case's `extra` fields are written too. A file that does not exist is created.
    """
    folder = folder or Path.cwd()
    name = str(path.relative_to(folder) if path.is_relative_to(folder) else path)
    target, kind = path.resolve(), format_of(path)
    try:
        if kind == "xlsx":
            raise ValueError("evalgate does not write workbooks. Name another file with `--to`.")
        with locked(target.parent):
            data = read_data(path, name) if path.exists() or not kind else b""
            grown, added = _grown(data, cases, folder, name, fields, encoding)
            if added and target.exists() and not os.access(target, os.W_OK):
                raise ValueError("the file is read-only. Make it writable.")
            if added:
                replace_file(target, [grown])
            return added
    except (ValueError, Malformed) as error:
        raise UsageError(f"{name}: nothing was added: {error}") from None


def _grown(
    data: bytes,
    cases: Sequence[Case],
    folder: Path,
    name: str,
    fields: Fields,
    encoding: str | None,
) -> tuple[bytes, list[str]]:
    """Return the file's bytes with the cases that it lacks, and the ids of those."""
    kind, columns, text = format_of(name), named_in(fields), text_of(data, name, encoding)
    header = find_header(text, DELIMITERS[kind], columns) if kind in DELIMITERS else None
    rows = parse_rows(text, kind, name, columns)
    # With no case to learn from, the names are the header's, or those that `fields` gives.
    keys = header.cells if header else [*columns, *["input"] * (not fields.input)]
    blank = Row(header.line if header else 1, dict.fromkeys(keys))
    file = CaseFile(rows or [blank], folder, name, fields)
    file.keys = file.keys if rows or header else []
    before = distinct_cases([file]) if rows else []
    seen, fresh = {*map(asked, before)}, []
    for case in cases:
        if (question := asked(_as_held(case, file))) not in seen:
            seen.add(question)
            fresh.append(case)
    if not fresh:
        return data, []
    if tool := file.rows[0].converted_from:
        raise ValueError(f"evalgate does not write {tool}'s files. Name another with `--to`.")
    records = [_record_of(case, file) for case in fresh]
    if kind in DELIMITERS:
        offset, addition = _into_table(text, header, DELIMITERS[kind], records)
    else:
        offset, addition = _into_document(text, kind, records)
    grown = _inserted(data, decoded(data, name, encoding), offset, addition, encoding or "UTF-8")
    try:
        limits.check_size(len(grown), name)
        rows = parse_rows(text_of(grown, name, encoding), kind, name, columns)
        after = distinct_cases([CaseFile(rows, folder, name, fields)]) if rows else []
    except UsageError as error:
        raise ValueError(f"it would no longer load: {error}") from None
    _verify(before, [_as_held(case, file) for case in fresh], after)
    return grown, [case.id for case in after[len(before) :]]


def _inserted(data: bytes, saved: str, offset: int, addition: str, encoding: str) -> bytes:
    """Insert text at an offset in the text as it is read, where each line end is one character."""
    for pair in re.finditer("\r\n", saved):
        if pair.start() >= offset:
            break
        offset += 1
    if line_end := re.search(r"\r\n?|\n", saved):
        addition = addition.replace("\n", line_end[0])
    encode = codecs.getincrementalencoder(encoding)().encode
    # The first call gives any byte-order mark, which the file has already unless it is new.
    mark, rest = encode(""), encode(saved[offset:])
    try:
        return (data.removesuffix(rest) if data else mark) + encode(addition) + rest
    except UnicodeEncodeError as error:
        character = ascii(error.object[error.start])
        raise ValueError(f"a case holds {character}, which is not {encoding}. Remove it.") from None


def _verify(before: Sequence[Case], fresh: Sequence[Case], after: Sequence[Case]) -> None:
    if len(after) != len(before) + len(fresh):
        raise ValueError("the new cases would not be read back. Add them by hand.")
    for old, new in zip(before, after, strict=False):
        if old != new:
            raise ValueError(
                f"that would change case `{old.id}`. See that the file ends with a line break and "
                "that the new cases use its field names, or add them by hand."
            )
    for wanted, got in zip(fresh, after[len(before) :], strict=True):
        same = {
            "input": wanted.input == got.input,
            # A cell holds a number or a boolean as text; a list would lose its meaning.
            "expected": wanted.expected == got.expected
            or (not isinstance(wanted.expected, list) and as_text(wanted.expected) == got.expected),
            "tags": set(wanted.tags) == set(got.tags),
            "checks": all(check in got.checks for check in wanted.checks),
        }
        for part in (part for part in same if not same[part]):
            raise ValueError(
                f"this file cannot hold the {part} of case `{got.id}` unchanged. "
                "Add the case to a JSONL file of its own."
            )


def _into_table(
    text: str, header: Header | None, delimiter: str, records: _Records
) -> tuple[int, str]:
    """Return the offset at which the records go, and their text. So does `_into_document`."""
    columns = list(dict.fromkeys(key for record in records for key in record))
    header, written = header or Header(1, columns, delimiter), io.StringIO()
    writer = csv.writer(
        written,
        delimiter=header.delimiter,
        lineterminator="\n",
        quoting=csv.QUOTE_ALL if header.spaced else csv.QUOTE_MINIMAL,
    )
    if not text.strip():
        writer.writerow(_cell(name, name) for name in header.cells)
    for record in records:
        if missing := [key for key in record if key not in header.cells]:
            raise ValueError(f"it has no column `{missing[0]}`. Add one to the header.")
        writer.writerow(_cell(name, record.get(name)) for name in header.cells)
    return _on_a_new_line(text, len(text), written.getvalue())


def _into_document(text: str, kind: str, records: _Records) -> tuple[int, str]:
    documents = [found for found in documents_in(text, kind) if found.value is not None]
    last = documents[-1] if documents else None
    listing = last.listings.get(key_of_cases(last, text)) if last else None
    if listing and listing.bracketed:
        return listing.end, _bracketed_items(text, listing, records)
    if listing:
        return _block_items(text, listing, records)
    if kind == "yaml":
        added = "".join(f"---\n{_yaml(item)}" for item in records) if last else _yaml(list(records))
    elif kind == "jsonl" or len(documents) > 1:
        added = "".join(_json(record) + "\n" for record in records)
    elif last is None:
        added = _json(records, indent="  ") + "\n"
    else:
        raise ValueError("it holds one case and no list. Put `[` and `]` around that case.")
    return _on_a_new_line(text, len(text), added)


def _cell(column: str, value: Any) -> str:
    cell = "" if value is None else as_text(value)
    # An apostrophe would disarm it, but would then be read back as part of the text.
    if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell):
        raise ValueError(
            f"a spreadsheet would run {cell!r:.60} in `{column}` as a formula. "
            "Add the case to a JSONL or YAML file."
        )
    return cell


def _bracketed_items(text: str, listing: ListPlace, records: _Records) -> str:
    if not listing.items:
        margin = _indent_at(text, listing.start)
        return ",".join(f"\n{margin}  {_json(record)}" for record in records) + f"\n{margin}"
    start = listing.items[-1]
    margin = _indent_at(text, start)
    lines = text[start : listing.end].split("\n", 2)
    step = _indent_at(lines[1], 0).removeprefix(margin) if len(lines) > 1 else None
    own_line = "\n" in text[listing.start : start]
    lead = f",\n{margin}" if own_line else ", "
    return "".join(lead + _json(record, step).replace("\n", f"\n{margin}") for record in records)


def _block_items(text: str, listing: ListPlace, records: _Records) -> tuple[int, str]:
    start = text.rfind("\n", 0, listing.items[-1]) + 1
    while start and not text.startswith("-", start + len(_indent_at(text, start))):
        start = text.rfind("\n", 0, start - 1) + 1
    end = text.find("\n", listing.end - 1) + 1 or len(text)
    return _on_a_new_line(text, end, textwrap.indent(_yaml(list(records)), _indent_at(text, start)))


def _indent_at(text: str, offset: int) -> str:
    start = text.rfind("\n", 0, offset) + 1
    line = text[start : start + 200]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _on_a_new_line(text: str, offset: int, added: str) -> tuple[int, str]:
    return offset, added if not offset or text[offset - 1] == "\n" else f"\n{added}"


def _json(value: Any, indent: str | None = None) -> str:
    written = json.dumps(value, ensure_ascii=False, indent=indent)
    return _AWKWARD.sub(lambda found: f"\\u{ord(found[0]):04x}", written)


def _yaml(value: Any) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def represent_text(self, text: str) -> yaml.Node:
            # PyYAML leaves `1e3` bare, which YAML 1.2 and our reader take for a number.
            bare = text.isprintable() and not re.fullmatch(r"[-\d.]+[eE][-+]?\d+", text)
            return self.represent_scalar("tag:yaml.org,2002:str", text, None if bare else '"')

    Dumper.add_representer(str, Dumper.represent_text)
    plain = json.loads(json.dumps(value))
    return yaml.dump(plain, Dumper=Dumper, allow_unicode=True, sort_keys=False, width=2**30)
