"""Files of recorded outputs: each row as a case and the reply that it got."""

import math
import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from evalgate.calls.caller import Caller
from evalgate.calls.path import SuiteCalls
from evalgate.calls.prices import Pricing
from evalgate.calls.replies import context_from, model_reply, tool_calls_from
from evalgate.checks.rubrics import CONTEXT_FIELDS
from evalgate.config.suites import FieldPart, Fields
from evalgate.config.targets import ModelSettings, TargetSettings
from evalgate.config.validation import nearest
from evalgate.datasets import names
from evalgate.datasets.documents import Row
from evalgate.datasets.ids import derive_id
from evalgate.datasets.json_reader import unpacked
from evalgate.datasets.loading import cases_from_rows
from evalgate.datasets.mapping import named_in, value_at
from evalgate.datasets.names import key_among
from evalgate.datasets.rows import read_rows
from evalgate.errors import CallFault, UsageError
from evalgate.progress import Progress
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.records.trials import Reply
from evalgate.repo.loaded_suite import LoadedSuite, load_suite
from evalgate.repo.tree import Tree
from evalgate.runners.suite_dataset import uses_of
from evalgate.targets.conversation import Conversation
from evalgate.targets.returned import ReplyReader
from evalgate.templates import as_text
from evalgate.trials.retries import SideCalls

T = TypeVar("T")
OUTPUT_NAMES = ("output", "actual_output", "model_output", "response", "completion", "prediction")
_FIGURES = ("latency", "latency_ms", "input_tokens", "output_tokens", "cost")
_REPLY_PARTS = ("tool_calls", "usage", *_FIGURES)


class Output(NamedTuple):
    case: Case
    reply: Reply


def only_suite(tree: Tree, name: str | None) -> str:
    found = tree.project.suite_names([name] if name else [])
    if len(found) > 1:
        raise UsageError(f"There are several suites: {listed(found)}. Choose one with `--suite`.")
    return found[0]


def open_suite(tree: Tree, name: str | None) -> LoadedSuite:
    """Load a suite without its dataset's warnings, as that only adds to what the rows say."""
    name = only_suite(tree, name)
    tree.project.require_dataset(name)
    return load_suite(tree, name, Progress())


def name_of(path: Path, tree: Tree) -> str:
    return os.path.relpath(path.absolute(), tree.project.folder)


def columns_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row.values))


def read_outputs(path: Path, suite: LoadedSuite, output_field: str | None) -> list[Output]:
    """Read a file of outputs. Traffic repeats itself, so later rows with one id are numbered."""
    name = name_of(path, suite.tree)
    columns = [*OUTPUT_NAMES, *named_in(suite.settings.fields), *filter(None, [output_field])]
    outputs = outputs_in(read_rows(path, name, columns), name, suite, output_field)
    seen: Counter[str] = Counter()
    taken = {case.id for case, _ in outputs}
    for at, (case, reply) in enumerate(outputs):
        seen[case.id] += 1
        if seen[case.id] > 1:
            while f"{case.id}#{seen[case.id]}" in taken:
                seen[case.id] += 1
            renamed = case.model_copy(update={"id": f"{case.id}#{seen[case.id]}"})
            outputs[at] = Output(renamed, reply)
    return outputs


def outputs_in(
    rows: Sequence[Row],
    name: str,
    suite: LoadedSuite,
    output_field: str | None,
    others: Collection[str | None] = (),
) -> list[Output]:
    """Read each row as a case and its reply. `others` are keys that belong to neither."""
    columns = columns_of(rows)
    keys = {part: key for part in _REPLY_PARTS if (key := key_among(columns, [part]))}
    keys["output"] = _output_key(rows, columns, name, output_field)
    taken = {*keys.values(), keys["output"].partition(".")[0], *others}
    rest = [
        replace(row, values={key: row.values[key] for key in row.values if key not in taken})
        for row in rows
    ]
    outputs = []
    for row, case in zip(rows, _cases(rest, name, suite), strict=True):
        try:
            outputs.append(Output(case, _reply(row, case, keys, suite.settings.target)))
        except ValueError as error:
            raise UsageError(f"{name}:{row.line}: {error}. Fix it, or delete the row.") from None
    return outputs


def work_through(
    count: int, work: Callable[[int, Caller], T], name: str, calls: SuiteCalls, progress: Progress
) -> dict[int, T]:
    """Do `work` on rows at once, by position. Once the calls stop, the rest are left out."""
    side, done = SideCalls(calls), {}

    def one(at: int) -> None:
        done[at] = work(at, side.caller(str(at)))
        progress.advance()

    progress.begin(name, count)
    calls.each(one, range(count))
    progress.end()
    return done


def _output_key(rows: Sequence[Row], columns: list[str], name: str, chosen: str | None) -> str:
    if key := key_among(columns, [names.plain(chosen)] if chosen else OUTPUT_NAMES):
        return key
    if chosen and any(value_at(row.values, chosen) is not None for row in rows):
        return chosen
    if chosen:
        raise UsageError(f"{name} has no field `{chosen}`. {nearest(chosen, rows[0].values)}")
    # Beside a reference, `answer` is what the system said.
    key = key_among(columns, ["answer"])
    if key and key_among(columns, set(names.EXPECTED) - {"answer"}):
        return key
    raise UsageError(
        f"{name}:{rows[0].line}: no field is known as the output among "
        f"{listed(rows[0].values, 20)}. Call it `output`, or name it with `--output-field`."
    )


def _reply(row: Row, case: Case, keys: dict[str, str], target: TargetSettings) -> Reply:
    parts = {part: value_at(row.values, key) for part, key in keys.items()}
    given = {part: value for part, value in parts.items() if not names.is_blank(value)}
    calls = tool_calls_from(unpacked(given.get("tool_calls")))
    if parts["output"] is None and not calls:
        raise ValueError(f"this row has no `{keys['output']}`")
    figures = {part: _figure(keys[part], given[part]) for part in _FIGURES if part in given}
    milliseconds = figures.pop("latency_ms", None)
    latency = figures.pop("latency", None if milliseconds is None else milliseconds / 1000)
    usage = unpacked(given.get("usage"))
    usage = (usage if isinstance(usage, dict) else {}) | figures
    passages = (key := key_among(row.values, CONTEXT_FIELDS)) and unpacked(row.values[key])
    reply, pricing = _answer_in(parts["output"], case, target), Pricing(target.price)
    return reply.model_copy(
        update={
            "tool_calls": calls or reply.tool_calls,
            "context": context_from(passages) if passages else reply.context,
            "latency": latency,
            "usage": reply.usage if reply.usage and not usage else pricing.reported(usage),
        }
    )


def _answer_in(output: Any, case: Case, target: TargetSettings) -> Reply:
    """Read a logged reply as it would be read in a run, so that its envelope is not graded."""
    # Of a conversation, only the last reply is logged.
    asked = case.turns[-1].user if case.turns else case.input
    last_turn = Conversation(case.model_copy(update={"input": asked, "turns": ()}))
    reader = ReplyReader(last_turn, Pricing(target.price), "the target")
    output = "" if output is None else output
    try:
        if isinstance(target, ModelSettings):
            return reader.chat(unpacked(output)) or model_reply(as_text(output))
        return reader.returned(output)
    except CallFault as fault:
        raise ValueError(f"this row holds no answer ({str(fault).rstrip('.')})") from None


def _figure(key: str, value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (number := float(value)) < math.inf:
            return number
    raise ValueError(f"`{key}` should be a plain number such as 1.5, not `{as_text(value):.40}`")


def _cases(rows: list[Row], name: str, suite: LoadedSuite) -> list[Case]:
    """A row that is one of the suite's cases, by id or by input, gets what it lacks from it."""
    columns = columns_of(rows)
    fields = _fields_in_use(rows[0], columns, suite.settings.fields)
    by_id = {case.id: case for case in suite.cases}
    id_key = key_among(
        columns, [names.plain(fields.id)] if isinstance(fields.id, str) else names.ID
    )
    if id_key and not fields.input and not key_among(columns, names.INPUT):
        rows = [_with_input(row, id_key, by_id, name) for row in rows]
    by_input = {_gist(case.input): case for case in reversed(suite.cases)}
    cases = []
    uses = uses_of(suite.settings, suite.tree.project.folder)
    for case in cases_from_rows(rows, name, fields, uses):
        gist, known = _gist(case.input), by_id.get(case.id)
        # Production ids may collide with the dataset's, so the input must agree too.
        known = known if known and _gist(known.input) == gist else by_input.get(gist)
        cases.append(_completed(case, known) if known else case)
    return cases


def _fields_in_use(first: Row, columns: list[str], fields: Fields) -> Fields:
    """The suite's `fields` describe its dataset. Recorded outputs may use the usual names."""

    def applies(part: str) -> bool:
        choice = getattr(fields, part)
        if isinstance(choice, FieldPart) and choice.field == part:
            return False
        wanted = named_in(Fields.model_construct(**{part: choice}))
        return all(
            key_among(columns, [names.plain(key)]) or value_at(first.values, key) is not None
            for key in wanted
        )

    return fields.model_copy(update={p: None for p in Fields.model_fields if not applies(p)})


def _with_input(row: Row, id_key: str, by_id: dict[str, Case], name: str) -> Row:
    case_id = as_text(row.values.get(id_key)).strip()
    if case_id not in by_id:
        raise UsageError(
            f"{name}:{row.line}: this row has no input, and the suite has no case "
            f"`{case_id:.80}`. Give it an `input`."
        )
    return replace(row, values=row.values | {"input": by_id[case_id].input})


def _gist(value: Any) -> str:
    """Return what an input and the cell that a spreadsheet made of it have in common."""
    return " ".join(as_text(value).split())


def _completed(case: Case, known: Case) -> Case:
    same = case.expected is None or _gist(case.expected) == _gist(known.expected)
    extra = {key: value for key, value in case.extra.items() if not names.is_blank(value)}
    return case.model_copy(
        update={
            "id": known.id if case.id == derive_id(case.input) else case.id,
            "input": known.input,
            "expected": known.expected if same else case.expected,
            "tags": tuple(dict.fromkeys(known.tags + case.tags)),
            "checks": known.checks + tuple(c for c in case.checks if c not in known.checks),
            "mapped": case.mapped | known.mapped,
            "extra": known.extra | extra,
        }
    )
