"""The file that people label: written from a stored run, and read back as they saved it."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from evalgate.checks.probes import quote
from evalgate.checks.rubrics import SHIPPED, passages_for, read_rubric
from evalgate.commands.outputs import OUTPUT_NAMES, columns_of, name_of, outputs_in
from evalgate.config.checks import Judge
from evalgate.datasets.documents import Row
from evalgate.datasets.ids import digest
from evalgate.datasets.names import key_among
from evalgate.datasets.rows import DELIMITERS, format_of, read_rows
from evalgate.errors import UsageError
from evalgate.files import writing
from evalgate.history.stored_runs import latest_runs
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.records.run_files import StoredRun
from evalgate.records.trials import Reply
from evalgate.redaction import redact_json
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.templates import as_text, render
from evalgate.trials.totals import described

_LABEL_NAMES = ("label", "human_label", "human", "verdict", "pass", "passed", "grade")
_LABELS: dict[str, bool | None] = {
    **dict.fromkeys(("pass", "passed", "p", "yes", "y", "true", "1", "correct", "good"), True),
    **dict.fromkeys(("fail", "failed", "f", "no", "n", "false", "0", "incorrect", "bad"), False),
    **dict.fromkeys(("", "?", "-", "skip", "unknown", "unsure", "n/a"), None),
}
# What a spreadsheet would run as a formula, or rewrite as a number, a date or a boolean.
_LIVE_CELL = re.compile(r"'*(\s*[=+\-@]|[\t\r]|[$(.]?\d[\d\s.,:/%)eE+\-]*\Z|(?i:true|false)\Z)")


class Labelled(NamedTuple):
    case: Case
    reply: Reply
    check: Judge
    passes: bool


def judges_of(case: Case, suite: LoadedSuite) -> list[Judge]:
    return [check for check in suite.settings.checks + case.checks if isinstance(check, Judge)]


def export(suite: LoadedSuite, path: Path, revision: str | None, limit: int | None) -> int:
    """Write rows to label, and count them. They are shuffled, so the first are a fair sample."""
    kind = format_of(path)
    if kind not in ("jsonl", *DELIMITERS):
        raise UsageError(f"`--export {path}`: the ending gives the format. Use .csv or .jsonl.")
    if path.exists():
        raise UsageError(f"{path} exists, and may hold labels. Export to another name.")
    unique = {digest(row): row for row in _rows(suite, _run_to_label(suite, revision))}
    rows = [redact_json(unique[key]) for key in sorted(unique)[:limit]]
    if not rows:
        raise UsageError(
            f"The stored run of `{suite.name}` has no output of a case with a `judge` check. "
            "Add such a check, and run `evalgate run`."
        )
    columns = [key for key in rows[0] if key == "label" or any(r[key] is not None for r in rows)]
    rows = [{key: row[key] for key in columns} for row in rows]
    if kind == "jsonl":
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    else:
        text = _table(rows, DELIMITERS[kind])
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(text.encode())
    return len(rows)


def _run_to_label(suite: LoadedSuite, revision: str | None) -> StoredRun:
    if revision:
        return latest_runs(suite.tree, revision, [suite.name])[0]
    for run in suite.tree.runs.runs(suite=suite.name, synced=False):
        # `compare` and `bisect` store the outputs of other targets.
        own = run.header.command in ("run", "baseline", "check") or run.header.variant == "current"
        if own and any(trial.reply for trial in run.trials()):
            return run
    raise UsageError(f"No outputs of `{suite.name}` are stored. Run `evalgate run` first.")


def _rows(suite: LoadedSuite, run: StoredRun) -> Iterator[dict[str, Any]]:
    """The judge's own verdict is left out, since seeing it would sway the label."""
    asked = {case.id: case.input for case in run.cases()}
    cases = {c.id: c for c in suite.cases if asked.get(c.id) == described(c, "", 0).input}
    for trial in run.trials():
        if not (trial.reply and trial.side == "candidate" and (case := cases.get(trial.case))):
            continue
        judges = judges_of(case, suite)
        for position, check in enumerate(judges, 1):
            yield {
                "id": case.id,
                "judge": position if len(judges) > 1 else None,
                "rubric": _question(check, case, suite),
                "input": case.input,
                "context": passages_for(case, trial.reply),
                "expected": case.expected,
                "tool_calls": [call.model_dump() for call in trial.reply.tool_calls] or None,
                "output": trial.reply.output,
                "label": "",
            }


def _question(check: Judge, case: Case, suite: LoadedSuite) -> str:
    rubric = read_rubric(check, suite.environment.folder)
    if rubric.source in SHIPPED:
        return f"{rubric.source}: {rubric.text}"
    return render(rubric.text, case.variables(), keep_unknown=True)


def _table(rows: list[dict[str, Any]], delimiter: str) -> str:
    def cell(value: Any) -> str:
        text = "" if value is None else as_text(value).replace("\0", "\ufffd")
        return f"'{text}" if _LIVE_CELL.match(text) else text

    # Excel reads UTF-8 only after a byte-order mark.
    table = io.StringIO()
    writer = csv.writer(table, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    writer.writerow(rows[0])
    writer.writerows([cell(value) for value in row.values()] for row in rows)
    return "\ufeff" + table.getvalue()


def _as_exported(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _LIVE_CELL.match(cell) else cell


def read_labels(
    path: Path, suite: LoadedSuite, output_field: str | None
) -> tuple[list[Labelled], int]:
    """Return the labelled rows, and the number of rows that have no label yet."""
    name = name_of(path, suite.tree)
    rows = read_rows(path, name, [*OUTPUT_NAMES, *_LABEL_NAMES])
    if format_of(path) in DELIMITERS:
        rows = [replace(r, values={k: _as_exported(v) for k, v in r.values.items()}) for r in rows]
    columns = columns_of(rows)
    label_key = key_among(columns, _LABEL_NAMES)
    if label_key is None:
        raise UsageError(
            f"{name}:{rows[0].line}: no field is known as the label among "
            f"{listed(rows[0].values, 20)}. Call it `label`."
        )
    marked = [(row, mark) for row in rows if (mark := _label(row, label_key, name)) is not None]
    if not marked:
        raise UsageError(f"{name}: no row has a label. Write pass or fail under `{label_key}`.")
    rubric_key, judge_key = key_among(columns, ["rubric"]), key_among(columns, ["judge"])
    ours = (label_key, rubric_key, judge_key)
    outputs = outputs_in([row for row, _ in marked], name, suite, output_field, ours)
    labelled = []
    for (row, mark), (case, reply) in zip(marked, outputs, strict=True):
        hints = [row.values.get(key) if key else None for key in (rubric_key, judge_key)]
        labelled.append(Labelled(case, reply, _judge_for(case, suite, *hints), mark))
    return labelled, len(rows) - len(labelled)


def _label(row: Row, key: str, name: str) -> bool | None:
    value = row.values.get(key)
    word = "" if value is None else as_text(value).strip().casefold()
    word = re.sub(r"[.,]0+\Z|[.!]\Z", "", word)
    if word not in _LABELS:
        raise UsageError(
            f"{name}:{row.line}: {quote(value, 40)} is not a label. "
            f"Write pass or fail under `{key}`, or leave it empty."
        )
    return _LABELS[word]


def _judge_for(case: Case, suite: LoadedSuite, rubric: Any, position: Any) -> Judge:
    """Find the judge that a label is for: by its rubric if that is unchanged, or by its place."""
    judges = judges_of(case, suite)
    if not judges:
        raise UsageError(
            f"{case.where} has no `judge` check, so there is nothing to calibrate. "
            "Add one to the suite's `checks`, or delete the row."
        )
    if len(judges) == 1:
        return judges[0]
    for check in judges:
        question = _question(check, case, suite)
        if as_text(rubric).split() in (question.split(), question.partition(":")[0].split()):
            return check
    numbered = {str(number): check for number, check in enumerate(judges, 1)}
    if (number := as_text(position).strip().removesuffix(".0")) in numbered:
        return numbered[number]
    raise UsageError(
        f"{case.where} has {len(judges)} `judge` checks. Say which one the label is for, in a "
        f"field `judge` that counts from 1 to {len(judges)}."
    )
