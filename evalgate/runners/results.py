"""Rows from the file that a `command` runner writes.

`read_results` takes the formats that evalgate asks for: its own rows as JSONL, or JUnit XML.
`read_report` takes what a script writes of its own accord, and finds the rows and their keys.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from pydantic import ValidationError

from evalgate.config.runners import CommandRunnerSettings, ResultFields
from evalgate.config.validation import explain
from evalgate.datasets import names
from evalgate.datasets.documents import Malformed, check_size
from evalgate.datasets.ids import derive_id
from evalgate.datasets.rows import documents_in, format_of, is_table, read_rows, text_of
from evalgate.errors import UsageError
from evalgate.prose import listed
from evalgate.redaction import excerpt
from evalgate.runners.rows import ResultRow, from_properties, tells_of_an_outage
from evalgate.runners.tool import BrokenLaunch, Mistake
from evalgate.templates import MissingField, as_text, lookup

Json = dict[str, Any]

_AN_ASSERTION = re.compile(r"[\w.]*assert|Failed\b|(Error: )?expect", re.IGNORECASE)
_AN_EXCEPTION = re.compile(r"[\w.]+(Error|Exception)\b")
# Surefire keeps the attempts that a rerun made good.
_FAILURES = ("failure", "flakyFailure", "flakyError")
# A program's own fields may have these names, and mean something else by them.
_NOT_FROM_PROGRAMS = ("source", "traits")

# What scripts call the parts of their results. Earlier names win.
_LISTS = ("results", "case_results", "test_results", "eval_results", "details", *names.WRAPPERS)
# These hold only some of the cases, so a case would appear just when it broke.
_PARTIAL_LISTS = re.compile(r"(^|_)(fail\w*|errors?|passed|passes|skipped|wrong|regressions)($|_)")
_OUTCOMES = ("passed", "pass", "is_correct", "correct", "did_pass", "is_pass", "test_pass")
# These may hold something else, such as the answer itself, so they count only if all can be read.
_MAYBE_OUTCOMES = ("success", "ok", "status", "outcome", "verdict", "result", "grade", "match")
_TOTALS = ("total", "totals", "overall", "average", "mean")
_CASE_HOLDERS = ("case", "test", "test_case", "sample", "example", "item", "row")
_SCORES = ("score", "accuracy")
_LABELS = (*names.MAYBE_ID, "case", "test", "case_name", "test_name", "scenario", "title")
# In results, these often hold the application's whole prompt, which is no part of the case.
_PROMPTS = ("prompt", "messages", "instruction")
_USUAL_NAMES = {
    "input": tuple(name for name in names.INPUT if name not in (*_PROMPTS, "text")),
    "expected": tuple(
        name for name in names.EXPECTED if name not in ("answer", "outputs", "target")
    ),
    "output": (
        *("output", "actual", "actual_output", "actual_answer", "model_output", "model_answer"),
        *("response", "reply", "prediction", "predicted", "completion", "got", "answer"),
    ),
    "reason": (
        "reason",
        "reasons",
        "failure_reason",
        "failures",
        "explanation",
        "feedback",
        "message",
    ),
    "exception": ("exception", "error", "error_message"),
    "tags": names.TAGS,
    "scores": ("scores", "metrics", "score"),
    "usage": ("usage", "token_usage"),
    "judge_usage": ("judge_usage",),
    "latency": ("latency_s", "latency_seconds", "latency_ms", "duration_ms", "latency"),
    "parameters": (),
}
_STATUS_WORDS = {
    "pass": ("pass", "passed", "true", "yes", "correct", "ok", "success", "1", "1.0", "✓", "✅"),
    "fail": (
        "fail",
        "failed",
        "failure",
        "false",
        "no",
        "incorrect",
        "wrong",
        "0",
        "0.0",
        "✗",
        "❌",
    ),
    "error": ("error", "errored", "exception", "timeout"),
    "skip": ("skip", "skipped"),
}
_STATUSES = {word: status for status, words in _STATUS_WORDS.items() for word in words}


def read_results(data: bytes) -> list[ResultRow]:
    text = data.decode("utf-8-sig", errors="replace").lstrip()
    rows = _junit(data) if text.startswith("<") else _jsonl(data)
    return [row.unless_an_outage() for row in rows]


def _jsonl(data: bytes) -> Iterator[ResultRow]:
    lines = data.decode("utf-8-sig", errors="replace").rstrip().split("\n")
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        where = f"Line {number} of the results"
        try:
            keys = json.loads(line)
        except (ValueError, RecursionError) as error:
            if number == len(lines):
                raise BrokenLaunch(f"{where} is cut off, or is not JSON ({error}).") from None
            raise Mistake(f"{where} is not JSON ({error}). Write one object per line.") from None
        if not isinstance(keys, dict):
            raise Mistake(f"{where} is not an object. Write one object per line.")
        yield _row(keys, where)


def _junit(data: bytes) -> Iterator[ResultRow]:
    try:
        root = ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise BrokenLaunch(f"The results are cut off, or are not XML ({error}).") from None
    for number, test in enumerate(root.iter("testcase"), 1):
        properties = [
            (each.get("name", ""), _number_or_text(each)) for each in test.iter("property")
        ]
        keys = {
            "id": "::".join(filter(None, [test.get("classname"), test.get("name")])),
            "output": (test.findtext("system-out") or "").strip(),
            "latency": (test.get("time") or "").replace(",", "") or None,
        }
        keys |= from_properties(properties) | _outcome(test)
        yield _row(keys, f"Test {number} of the results")


def _outcome(test: ElementTree.Element) -> dict[str, str]:
    for part in test:
        message = part.get("message") or (part.text or "").strip()
        kind = part.get("type", "")
        said = message if kind in message else f"{kind}: {message}"
        if part.tag == "error":
            return {"status": "error", "reason": said}
        if part.tag == "skipped":
            return {"status": "skip", "reason": message}
        if part.tag in _FAILURES:
            return _failure(said)
    return {"status": "pass"}


def _failure(said: str) -> dict[str, str]:
    """JUnit has one element for a wrong answer, a crash and an outage."""
    return {"status": "fail", "exception" if _was_raised(said) else "reason": said}


def _number_or_text(named: ElementTree.Element) -> str | float:
    text = named.get("value") or named.text or ""
    if named.get("name") not in ("input", "expected", "output"):
        with suppress(ValueError):
            return float(text)
    return text


def _row(keys: dict[str, Any], where: str) -> ResultRow:
    try:
        return ResultRow.model_validate(keys | dict.fromkeys(_NOT_FROM_PROGRAMS))
    except ValidationError as error:
        raise Mistake(f"{where}: {explain(error, keys)}") from None


class NoOutcome(Mistake):
    """The file is whole, and nothing in it says how each case ended."""


def read_report(file: Path, name: str, settings: CommandRunnerSettings) -> list[ResultRow]:
    """Messages call the file `name`."""
    try:
        check_size(file.stat().st_size, name)
        if file.suffix.lower() == ".xml":
            return read_results(file.read_bytes())
        if is_table(file):
            documents: list[Any] = [row.values for row in read_rows(file, name)]
        else:
            text = text_of(file.read_bytes(), name)
            documents = [each.value for each in documents_in(text, format_of(file) or "json")]
    except Malformed as error:
        raise BrokenLaunch(f"The results cannot be read: {name}:{error.line}: {error}") from None
    except UsageError as error:
        raise BrokenLaunch(f"The results cannot be read: {error}") from None
    if not documents:
        raise BrokenLaunch(f"The results cannot be read: `{name}` is empty.")
    return _table_in(documents, name, settings).rows()


def _table_in(documents: list[Any], name: str, settings: CommandRunnerSettings) -> "_Table":
    """Finds the one list in a report that has an outcome for each case."""
    top = documents[0] if len(documents) == 1 else documents
    if path := settings.fields and settings.fields.rows:
        holders = _at(top, path.split("."))
        if not (records := [record for holder in holders for record in _records(holder)]):
            raise NoOutcome(f"`{name}` has no rows at `{path}`. Correct the runner's `fields`.")
        return _Table(records, name, settings)
    found: dict[str, list[Json]] = defaultdict(list)
    for path, records in _lists_in(top, ()):
        found[path] += records
    if isinstance(top, dict) and not _Table(found[""], name, settings).is_readable:
        # A file of one row.
        found[""] = [top]
    tables = {path: _Table(records, name, settings) for path, records in found.items()}
    readable = [path for path, table in tables.items() if table.is_readable]
    named = [path for path in readable if names.plain(path.rpartition(".")[2]) in _LISTS]
    # What a row with an input holds, such as its checks, is about that one case.
    cases = [path for path in readable if tables[path].has_inputs]
    choices = [path for path in named if path in cases] or cases or named or readable
    choices = [path for path in choices if not any(_is_inside(path, each) for each in choices)]
    if len(choices) > 1:
        raise Mistake(
            f"`{name}` has results under each of {listed(choices)}. Say which are the cases, as "
            f'in `fields = {{ rows = "{choices[0]}" }}`, where `*` stands for every key or item.'
        )
    # With nothing readable, the likeliest list gives the most useful message.
    likeliest = max(tables, key=lambda path: (tables[path].size, len(found[path])), default=None)
    if likeliest is None or not found[likeliest]:
        raise NoOutcome(f"`{name}` has no rows. Each case needs an object with its outcome.")
    return tables[choices[0] if choices else likeliest]


def _is_inside(path: str, other: str) -> bool:
    return path != other and path.startswith(f"{other}.*." if other else "*.")


def _at(value: Any, steps: Sequence[str]) -> list[Any]:
    if not steps:
        return [value]
    if steps[0] == "*":
        inner = value.values() if isinstance(value, dict) else value
        return [
            each for part in inner if isinstance(part, dict | list) for each in _at(part, steps[1:])
        ]
    part = _get(value, steps[0])
    return _at(part, steps[1:]) if isinstance(part, dict | list) else []


def _records(value: Any) -> list[Json]:
    """The objects in a list, or those that make up an object, whose keys are then their ids."""
    if isinstance(value, list):
        return [item for item in value if isinstance(item, dict)]
    if all(isinstance(item, dict) for item in value.values()):
        return [{"id": key} | item for key, item in value.items()]
    return []


def _lists_in(value: Any, steps: tuple[str, ...]) -> Iterator[tuple[str, list[Json]]]:
    """Each place that may hold the rows, with its path as `fields.rows` would give it."""
    if isinstance(value, list):
        yield ".".join(steps), _records(value)
        for item in value:
            yield from _lists_in(item, (*steps, "*"))
    elif isinstance(value, dict):
        # Elsewhere, an object of objects is more likely to be totals by category.
        if not steps or names.plain(steps[-1]) in _LISTS:
            yield ".".join(steps), _records(value)
        for key, part in value.items():
            if not _PARTIAL_LISTS.search(names.plain(str(key))):
                yield from _lists_in(part, (*steps, str(key)))


def _get(record: Any, path: str | None) -> Any:
    """None for a field that is absent or blank."""
    try:
        value = lookup(record, path) if path else None
    except MissingField:
        return None
    return None if names.is_blank(value) else value


def _paths_in(records: Sequence[Json]) -> list[str]:
    """The fields of the records, and then those one level down."""
    own = [str(key) for record in records for key in record]
    nested = [
        f"{key}.{inner}"
        for record in records
        for key, part in record.items()
        if isinstance(part, dict)
        for inner in part
    ]
    return [*dict.fromkeys(own + nested)]


class _Table:
    """A script's own records, and which of their fields is which key of a row."""

    def __init__(self, records: Sequence[Json], name: str, settings: CommandRunnerSettings) -> None:
        self._name, self._threshold = name, settings.threshold
        self._given = settings.fields or ResultFields()
        self._records, self._paths = records, _paths_in(records)
        self._fields = {key: self._field_for(key) for key in _USUAL_NAMES}
        self._prompt = next(self._called((*_PROMPTS, "text")), None)
        self._ids = self._id_fields()
        self._records = [*filter(self._is_a_case, records)]
        self._status = self._status_field()

    @property
    def size(self) -> int:
        return len(self._records)

    @property
    def has_inputs(self) -> bool:
        return bool(self._fields["input"] or self._prompt)

    @property
    def is_readable(self) -> bool:
        return bool(self._records and self._status)

    def rows(self) -> list[ResultRow]:
        has = f"Its rows have {listed(self._paths, 12)}."
        if not self._records:
            raise NoOutcome(
                f"Nothing in `{self._name}` says which case a row is. {has} Name the field, as in "
                '`fields = { id = "name" }`, or the list of rows, as in `{ rows = "results" }`.'
            )
        # A case that raised may have neither an output nor an outcome. In an outage, all do.
        all_raised = len(self._values(self._fields["exception"])) == len(self._records)
        given = self._given
        named = filter(None, [*self._ids, given.input, given.output, given.status])
        if not all_raised and (absent := [path for path in named if not self._has(path)]):
            raise NoOutcome(
                f"No row of `{self._name}` has {listed(absent)}. {has} Correct `fields`."
            )
        if not (self._status or all_raised):
            raise NoOutcome(
                f"Nothing in `{self._name}` says whether a case passed. {has} Name the field, as "
                'in `fields = { status = "passed" }`. If it is a score, set `threshold` too.'
            )
        return [self._row(record) for record in self._records]

    def _is_a_case(self, record: Json) -> bool:
        """A line of totals has no input, and either no id or one such as "TOTAL"."""
        if any(_get(record, path) is not None for path in (self._fields["input"], self._prompt)):
            return True
        parts = [part for path in self._ids if (part := _get(record, path)) is not None]
        if self.has_inputs and _get(record, self._fields["exception"]) is None:
            return any(as_text(part).lower() not in _TOTALS for part in parts)
        return bool(parts)

    def _has(self, path: str) -> bool:
        return path in self._paths or bool(self._values(path))

    def _values(self, path: str | None) -> list[Any]:
        return [value for record in self._records if (value := _get(record, path)) is not None]

    def _called(self, usual: Sequence[str]) -> Iterator[str]:
        """The fields that have one of these names, a record's own before nested ones."""
        for nested in False, True:
            paths = [path for path in self._paths if ("." in path) == nested]
            for name in usual:
                yield from (path for path in paths if names.plain(path.split(".")[-1]) == name)

    def _field_for(self, key: str) -> str | None:
        given: str | None = getattr(self._given, key)
        found = self._called(_USUAL_NAMES[key])
        if key in ("input", "expected"):
            found = filter(_is_of_the_case, found)
        return next(found, None) if given is None else given

    def _id_fields(self) -> Sequence[str]:
        """Empty where ids are derived from the inputs."""
        if self._given.id is not None:
            return [*filter(None, self._given.id)]
        for path in self._called((*names.ID, *_LABELS)):
            values, name = self._values(path), names.plain(path)
            # A random id is another in each launch.
            lasts = name != "uuid" and _is_of_the_case(path)
            is_plain = values and all(isinstance(value, str | int) for value in values)
            if lasts and is_plain and (name in names.ID or len(set(values)) == len(values)):
                return [path]
        return []

    def _status_field(self) -> str | None:
        if self._given.status:
            return self._given.status
        score = next(filter(self._values, self._called(_SCORES)), None)
        if self._threshold is not None:
            return score
        plain = [*self._called(_OUTCOMES)]
        if plain and "." not in plain[0]:
            return plain[0]
        candidates = [*plain, *self._called(_MAYBE_OUTCOMES), *filter(None, [score])]
        if len({path.partition(".")[0] for path in candidates if "." in path}) > 1:
            # Each of several checks has an outcome, and none of them is the whole case's.
            candidates = [path for path in candidates if "." not in path]
        for path in candidates:
            words = {as_text(value).strip().lower() for value in self._values(path)}
            # Beside a score, "ok" may mean no more than that the call went through.
            may_be_the_calls = score and not words.isdisjoint({"ok", "success"})
            if words and words <= _STATUSES.keys() and not may_be_the_calls:
                return path
        return None

    def _row(self, record: Json) -> ResultRow:
        keys = {key: _get(record, path) for key, path in self._fields.items()}
        if keys["input"] is None and (prompt := _get(record, self._prompt)) is not None:
            # It is shown, but an edit to it must not pass for an edit to the case.
            own = {} if keys["expected"] is None else {"expected": keys["expected"]}
            keys |= {"input": prompt, "parameters": keys["parameters"] or own}
        parts = [as_text(part) for path in self._ids if (part := _get(record, path)) is not None]
        keys["id"] = " / ".join(parts) or derive_id(keys["input"])
        where = f"`{self._name}`, case `{excerpt(keys['id'], 80)}`"
        keys |= self._ending(record, keys, where) | self._figures(record, keys)
        tags = keys["tags"] if isinstance(keys["tags"], list) else [keys["tags"]]
        keys["tags"] = [as_text(tag) for tag in tags if tag is not None]
        return _row(keys, where).unless_an_outage()

    def _ending(self, record: Json, keys: Json, where: str) -> Json:
        said = _get(record, self._status)
        error, reason = (_sentence(keys[key]) for key in ("exception", "reason"))
        # A script may give `passed: false` to a case that its `status` shows was never graded.
        ungraded = _STATUSES.get(as_text(_get(record, "status")).lower())
        status = ungraded if ungraded in ("error", "skip") else self._status_from(said)
        if status is None and not (error and said is None):
            raise Mistake(
                f"{where}: `{self._status}` is `{excerpt(as_text(said), 60)}`, which is neither a "
                "pass nor a failure. Name another field as `status` in the runner's `fields`, or "
                "for a score, set `threshold`."
            )
        # Beside an answer, `error` is as likely to say what was wrong with it.
        answered = keys["output"] is not None and error not in as_text(keys["output"])
        crashed = status in (None, "error") or (
            status == "fail" and not answered and _was_raised(error)
        )
        if error and crashed:
            return {"status": "fail", "reason": reason, "exception": error}
        if status == "pass" and not answered and tells_of_an_outage(error):
            status = "error"
        return {"status": status, "reason": reason or error, "exception": ""}

    def _status_from(self, said: Any) -> str | None:
        if self._threshold is not None and (score := _number(said)) is not None:
            return "pass" if score >= self._threshold - 1e-9 else "fail"
        return _STATUSES.get(as_text(said).strip().lower())

    def _figures(self, record: Json, keys: Json) -> Json:
        """Leaves out what is no number, as a guess at a field's meaning must not stop a check."""
        scores = keys["scores"]
        if not isinstance(scores, dict):
            scores = {(self._fields["scores"] or "").rpartition(".")[2]: scores}
        seconds = _number(keys["latency"])
        if seconds and names.plain(self._fields["latency"] or "").endswith("_ms"):
            seconds /= 1000
        counts = ("input_tokens", "output_tokens", "prompt_tokens", "completion_tokens", "cost")
        flat = {name: n for name in counts if (n := _number(record.get(name))) is not None}
        return {
            "scores": {str(name): _number(score) for name, score in scores.items()},
            "latency": seconds and abs(seconds),
            "usage": flat | (keys["usage"] if isinstance(keys["usage"], dict) else {}),
            "judge_usage": keys["judge_usage"] if isinstance(keys["judge_usage"], dict) else None,
        }


def _is_of_the_case(path: str) -> bool:
    """A field within a request or a reply, such as `request.input`, changes with the system."""
    holder, is_nested, _ = path.partition(".")
    return not is_nested or names.plain(holder) in _CASE_HOLDERS


def _was_raised(error: str) -> bool:
    raised = _AN_EXCEPTION.match(error) or tells_of_an_outage(error)
    return bool(raised and not _AN_ASSERTION.match(error))


def _sentence(value: Any) -> str:
    parts = value if isinstance(value, list) else [value]
    return "; ".join(as_text(part) for part in parts if part)


def _number(value: Any) -> float | None:
    """A table's cells are text."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
