"""Rows from the file that a `command` runner writes.

`read_results` takes the formats that evalgate asks for: its own rows as JSONL, or JUnit XML.
`read_report` takes what a script writes of its own accord, and finds the rows and their keys.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from pydantic import ValidationError

from evalgate.config.runners import CommandRunnerSettings, ResultFields
from evalgate.config.validation import explain
from evalgate.datasets import names
from evalgate.datasets.documents import Malformed, as_list, check_size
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
_PROMPTS = ("prompt", "messages", "instruction", "text")
# In results, these hold what the application said.
_NOT_EXPECTED = ("answer", "outputs", "target")
_REASONS = ("reason", "reasons", "failure_reason", "failures", "explanation", "feedback", "message")
_USUAL_NAMES = {
    "input": tuple(name for name in names.INPUT if name not in _PROMPTS),
    "expected": tuple(name for name in names.EXPECTED if name not in _NOT_EXPECTED),
    "output": (
        *("output", "actual", "actual_output", "actual_answer", "model_output", "model_answer"),
        *("response", "reply", "prediction", "predicted", "completion", "got", "answer"),
    ),
    "reason": _REASONS,
    "exception": ("exception", "error", "error_message"),
    "tags": names.TAGS,
    "scores": ("scores", "metrics", "score"),
    "usage": ("usage", "token_usage"),
    "judge_usage": ("judge_usage",),
    "latency": ("latency_s", "latency_seconds", "latency_ms", "duration_ms", "latency"),
    "parameters": (),
}
_PASSING = ("pass", "passed", "true", "yes", "correct", "ok", "success", "1", "1.0", "✓", "✅")
_FAILING = ("fail", "failed", "failure", "false", "no", "incorrect", "wrong", "0", "0.0", "✗", "❌")
_STATUSES = {
    **dict.fromkeys(_PASSING, "pass"),
    **dict.fromkeys(_FAILING, "fail"),
    **dict.fromkeys(("error", "errored", "exception", "timeout"), "error"),
    **dict.fromkeys(("skip", "skipped"), "skip"),
}


class NoOutcome(Mistake):
    """The file is whole, and nothing in it says how each case ended."""


def read_results(data: bytes) -> list[ResultRow]:
    text = data.decode("utf-8-sig", errors="replace")
    return [*_junit(data)] if text.lstrip().startswith("<") else [*_jsonl(text)]


def _jsonl(text: str) -> Iterator[ResultRow]:
    lines = text.rstrip().split("\n")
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
        keys = {
            "id": "::".join(filter(None, [test.get("classname"), test.get("name")])),
            "output": (test.findtext("system-out") or "").strip(),
            "latency": (test.get("time") or "").replace(",", "") or None,
        }
        keys |= from_properties(map(_property, test.iter("property"))) | _outcome(test)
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
            # JUnit has one element for a wrong answer, a crash and an outage.
            return {"status": "fail", "exception" if _was_raised(said) else "reason": said}
    return {"status": "pass"}


def _property(element: ElementTree.Element) -> tuple[str, str | float | None]:
    name, text = element.get("name", ""), element.get("value") or element.text or ""
    return name, text if name in ("input", "expected", "output") else _number(text)


def _row(keys: Json, where: str) -> ResultRow:
    try:
        return ResultRow.model_validate(keys | dict.fromkeys(_NOT_FROM_PROGRAMS)).unless_an_outage()
    except ValidationError as error:
        raise Mistake(f"{where}: {explain(error, keys)}") from None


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
        if not (records := _records_at(top, path.split("."))):
            raise NoOutcome(f"`{name}` has no rows at `{path}`. Correct the runner's `fields`.")
        return _Table(records, name, settings)
    found: dict[str, list[Json]] = defaultdict(list)
    for path, holder in _lists_in(top, ()):
        found[path] += _records_at(holder, ())
    tables = {path: _Table(records, name, settings) for path, records in found.items() if records}
    if isinstance(top, dict) and not ("" in tables and tables[""].is_readable):
        # A file of one row.
        found[""], tables[""] = [top], _Table([top], name, settings)
    if not tables:
        raise NoOutcome(f"`{name}` has no rows. Each case needs an object with its outcome.")
    readable = [path for path, table in tables.items() if table.is_readable]
    named = [path for path in readable if _last_name(path) in _LISTS]
    # What a row with an input holds, such as its checks, is about that one case.
    cases = [path for path in readable if tables[path].has_inputs]
    choices = [path for path in named if path in cases] or cases or named or readable
    within = tuple(f"{path}.*.".removeprefix(".") for path in choices)
    choices = [path for path in choices if not path.startswith(within)]
    if len(choices) > 1:
        raise Mistake(
            f"`{name}` has results under each of {listed(choices)}. Say which are the cases, as "
            f'in `fields = {{ rows = "{choices[0]}" }}`, where `*` stands for every key or item.'
        )
    # With nothing readable, the likeliest list gives the most useful message.
    likeliest = max(tables, key=lambda path: (len(tables[path].records), len(found[path])))
    return tables[choices[0] if choices else likeliest]


def _records_at(value: Any, steps: Sequence[str]) -> list[Json]:
    """The objects in the list at a path, or in an object of objects, whose keys are their ids."""
    if not isinstance(value, dict | list):
        return []
    parts = value.values() if isinstance(value, dict) else value
    if steps:
        inner = parts if steps[0] == "*" else [_get(value, steps[0])]
        return [record for part in inner for record in _records_at(part, steps[1:])]
    records = [part for part in parts if isinstance(part, dict)]
    if isinstance(value, list):
        return records
    return [{"id": key} | part for key, part in value.items()] if records == [*parts] else []


def _lists_in(value: Any, steps: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Each place that may hold the rows, with its path as `fields.rows` would give it."""
    if isinstance(value, list):
        yield ".".join(steps), value
        for item in value:
            yield from _lists_in(item, (*steps, "*"))
    elif isinstance(value, dict):
        # Elsewhere, an object of objects is more likely to be totals by category.
        if not steps or names.plain(steps[-1]) in _LISTS:
            yield ".".join(steps), value
        for key, part in value.items():
            if not _PARTIAL_LISTS.search(names.plain(str(key))):
                yield from _lists_in(part, (*steps, str(key)))


class _Table:
    """A script's own records, and which of their fields is which key of a row."""

    def __init__(self, records: Sequence[Json], name: str, settings: CommandRunnerSettings) -> None:
        self._name, self._threshold = name, settings.threshold
        self._given = settings.fields or ResultFields()
        self.records = records
        fields = [(str(key), part) for record in records for key, part in record.items()]
        nested = [f"{key}.{at}" for key, part in fields if isinstance(part, dict) for at in part]
        self._paths = [*dict(fields) | dict.fromkeys(nested)]
        self._fields = {key: self._field_for(key) for key in _USUAL_NAMES}
        self._prompt = next(iter(self._called(_PROMPTS)), None)
        self.has_inputs = bool(self._fields["input"] or self._prompt)
        self._ids = self._id_fields()
        self.records = [*filter(self._is_a_case, records)]
        self._status = self._given.status or self._status_field()
        self.is_readable = bool(self.records and self._status)

    def rows(self) -> list[ResultRow]:
        has = f"Its rows have {listed(self._paths, 12)}."
        if not self.records:
            raise NoOutcome(
                f"Nothing in `{self._name}` says which case a row is. {has} Name the field, as in "
                '`fields = { id = "name" }`, or the list of rows, as in `{ rows = "results" }`.'
            )
        # A case that raised may have neither an output nor an outcome. In an outage, all do.
        all_raised = len(self._values(self._fields["exception"])) == len(self.records)
        given = self._given
        named = filter(None, [*self._ids, given.input, given.output, given.status])
        absent = [path for path in named if path not in self._paths and not self._values(path)]
        if absent and not all_raised:
            raise NoOutcome(
                f"No row of `{self._name}` has {listed(absent)}. {has} Correct `fields`."
            )
        if not (self._status or all_raised):
            raise NoOutcome(
                f"Nothing in `{self._name}` says whether a case passed. {has} Name the field, as "
                'in `fields = { status = "passed" }`. If it is a score, set `threshold` too.'
            )
        return [self._row(record) for record in self.records]

    def _is_a_case(self, record: Json) -> bool:
        """A line of totals has no input, and either no id or one such as "TOTAL"."""
        if any(_get(record, path) is not None for path in (self._fields["input"], self._prompt)):
            return True
        if self.has_inputs and _get(record, self._fields["exception"]) is None:
            return any(part.lower() not in _TOTALS for part in self._id_parts(record))
        return bool(self._id_parts(record))

    def _id_parts(self, record: Json) -> list[str]:
        return [as_text(part) for path in self._ids if (part := _get(record, path)) is not None]

    def _values(self, path: str | None) -> list[Any]:
        return [value for record in self.records if (value := _get(record, path)) is not None]

    def _called(self, usual: Sequence[str]) -> list[str]:
        """The fields that have one of these names, a record's own before nested ones."""
        found = [path for path in self._paths if _last_name(path) in usual]
        return sorted(found, key=lambda path: ("." in path, usual.index(_last_name(path))))

    def _field_for(self, key: str) -> str | None:
        given: str | None = getattr(self._given, key)
        found = iter(self._called(_USUAL_NAMES[key]))
        if key in ("input", "expected"):
            found = filter(_is_of_the_case, found)
        return next(found, None) if given is None else given

    def _id_fields(self) -> Sequence[str]:
        """There are none where ids are derived from the inputs."""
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
        score = next(filter(self._values, self._called(_SCORES)), None)
        if self._threshold is not None:
            return score
        plain = self._called(_OUTCOMES)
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
            if words and all(map(_status_of, words)) and not may_be_the_calls:
                return path
        return None

    def _row(self, record: Json) -> ResultRow:
        keys = {key: _get(record, path) for key, path in self._fields.items()}
        if keys["input"] is None and (prompt := _get(record, self._prompt)) is not None:
            # It is shown, but an edit to it must not pass for an edit to the case.
            own = {} if keys["expected"] is None else {"expected": keys["expected"]}
            keys |= {"input": prompt, "parameters": keys["parameters"] or own}
        keys["id"] = " / ".join(self._id_parts(record)) or derive_id(keys["input"])
        where = f"`{self._name}`, case `{excerpt(keys['id'], 80)}`"
        keys["tags"] = [as_text(tag) for tag in as_list(keys["tags"]) if tag is not None]
        return _row(keys | self._ending(record, keys, where) | self._figures(record, keys), where)

    def _ending(self, record: Json, keys: Json, where: str) -> Json:
        said = _get(record, self._status)
        error, reason = _sentence(keys["exception"]), _sentence(keys["reason"])
        # A script may give `passed: false` to a case that its `status` shows was never graded.
        status = _status_of(record.get("status"))
        if status not in ("error", "skip"):
            status = _status_of(said, self._threshold)
        if status is None and not (error and said is None):
            raise Mistake(
                f"{where}: `{self._status}` is `{excerpt(as_text(said), 60)}`, which is neither a "
                "pass nor a failure. Name another field as `status` in the runner's `fields`, or "
                "for a score, set `threshold`."
            )
        # Beside an answer, `error` is as likely to say what was wrong with it.
        answered = keys["output"] is not None and error not in as_text(keys["output"])
        raised = status == "fail" and not answered and _was_raised(error)
        if error and (raised or status in (None, "error")):
            return {"status": "fail", "reason": reason, "exception": error}
        if status == "pass" and not answered and tells_of_an_outage(error):
            status = "error"
        return {"status": status, "reason": reason or error, "exception": ""}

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


def _get(record: Any, path: str | None) -> Any:
    """The value of a field, or None if it is absent or blank."""
    try:
        value = lookup(record, path) if path else None
    except MissingField:
        return None
    return None if names.is_blank(value) else value


def _last_name(path: str) -> str:
    return names.plain(path.rpartition(".")[2])


def _is_of_the_case(path: str) -> bool:
    """A field within a request or a reply, such as `request.input`, changes with the system."""
    holder, is_nested, _ = path.partition(".")
    return not is_nested or names.plain(holder) in _CASE_HOLDERS


def _status_of(said: Any, threshold: float | None = None) -> str | None:
    if threshold is not None and (score := _number(said)) is not None:
        return "pass" if score >= threshold - 1e-9 else "fail"
    return _STATUSES.get(as_text(said).strip().lower())


def _was_raised(error: str) -> bool:
    raised = _AN_EXCEPTION.match(error) or tells_of_an_outage(error)
    return bool(raised and not _AN_ASSERTION.match(error))


def _sentence(value: Any) -> str:
    return "; ".join(as_text(part) for part in as_list(value) if part)


def _number(value: Any) -> float | None:
    """Reads text too, as a table's cells are."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
