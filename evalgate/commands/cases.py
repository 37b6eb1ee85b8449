"""`evalgate cases`: how a suite's cases, or those of some files, are understood."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalgate.config.loading import find_project, load_project
from evalgate.config.suites import Fields, Suite
from evalgate.config.validation import nearest
from evalgate.datasets.case_checks import as_written
from evalgate.datasets.loading import Dataset, find_files, load_dataset
from evalgate.datasets.misreadings import says_what_is_right
from evalgate.errors import UsageError
from evalgate.progress import Progress
from evalgate.records.cases import Case
from evalgate.redaction import redact
from evalgate.templates import as_text

_PARTS = tuple(Fields.model_fields)
_WIDTH = 100
_NOTHING_TO_CHECK = (
    "no case has `expected` or `checks`, so the suite needs `checks`. If a field holds the "
    "answers, try `--field expected=NAME`, and set it in the suite's `fields`."
)


def cases_of_suite(config: Path | None, name: str | None, progress: Progress) -> Dataset:
    from evalgate.commands.outputs import only_suite
    from evalgate.repo.loaded_suite import load_suite
    from evalgate.repo.tree import Tree
    from evalgate.runners.suite_dataset import dataset_of

    tree = Tree.open(config)
    name = only_suite(tree, name)
    settings = tree.project.config.suites[name]
    if settings.runner:
        return Dataset(tuple(load_suite(tree, name, progress).cases), (), {}, ())
    return dataset_of(settings, tree.project.folder)


def cases_of_files(
    files: Sequence[str],
    config: Path | None,
    name: str | None,
    choices: Sequence[str],
    encoding: str | None,
    progress: Progress,
) -> Dataset:
    """Read the files as their suite would, if they have one, with the choices on top."""
    folder, fields, uses = Path.cwd(), Fields(), None
    if found := _suite_of(files, config, name, progress):
        from evalgate.runners.suite_dataset import uses_of

        folder, suite = found
        fields, encoding, uses = suite.fields, encoding or suite.encoding, uses_of(suite, folder)
        # An image's path may be relative to the configuration.
        files = [os.path.relpath(file, folder) for file in files]
    dataset = load_dataset(folder, files, _with_choices(fields, choices), encoding, uses)
    if any(map(says_what_is_right, dataset.cases)):
        return dataset
    return replace(dataset, warnings=(*dataset.warnings, _NOTHING_TO_CHECK))


def _suite_of(
    patterns: Sequence[str], config: Path | None, name: str | None, progress: Progress
) -> tuple[Path, Suite] | None:
    """Return the suite that is named, or else the first that uses these files, with its folder."""
    if name is not None:
        named = load_project(config)
        return named.folder, named.config.suites[named.suite_names([name])[0]]
    wanted = Path(find_files(Path.cwd(), patterns)[0][0]).resolve()
    try:
        project = load_project(config) if config else find_project(wanted.parent)
        project = project or find_project(Path.cwd())
    except UsageError as error:
        if config:
            raise
        progress.warn(f"no suite's `fields` are applied: {error}")
        return None
    if project is None:
        return None
    for suite in project.config.suites.values():
        for pattern in suite.dataset:
            # A suite whose own file is missing is no reason to refuse this one.
            with suppress(UsageError):
                used = find_files(project.folder, [pattern])[0]
                if wanted in {(project.folder / file).resolve() for file in used}:
                    return project.folder, suite
    return None


def _with_choices(fields: Fields, choices: Sequence[str]) -> Fields:
    """Apply each `NAME=COLUMN`. A name that takes a list may be given more than once."""
    columns: dict[str, list[str]] = {}
    for choice in choices:
        part, equals, column = choice.partition("=")
        if not equals:
            raise UsageError(f"`--field {choice}` should be NAME=COLUMN, as in `input=question`.")
        if part not in _PARTS:
            raise UsageError(f"`--field {choice}`: a case has no `{part}`. {nearest(part, _PARTS)}")
        if part in columns and part not in ("input", "tags", "images", "data"):
            raise UsageError(f"`--field {part}` is given twice. Keep one.")
        columns.setdefault(part, []).append(column)
    chosen = {part: names[0] if len(names) == 1 else names for part, names in columns.items()}
    return Fields.model_validate(dict(fields) | chosen)


def to_json(dataset: Dataset) -> str:
    cases = [_as_json(case) for case in dataset.cases]
    return json.dumps({"fields": dataset.fields, "cases": cases}, ensure_ascii=False, indent=2)


def _as_json(case: Case) -> dict[str, Any]:
    usual = case.model_dump(include={"id", "input", "expected", "tags"})
    usual["checks"] = [as_written(check) for check in case.checks]
    # These are left out where they are empty, so that the JSON of most cases stays short.
    rare = {
        "turns": [dict(turn) | {"checks": [*map(as_written, turn.checks)]} for turn in case.turns],
        "choices": case.choices,
        "images": [image.source for image in case.images],
        "tool_results": case.tool_results,
        "trials": case.trials,
    }
    return usual | {name: part for name, part in rare.items() if part}


def to_text(dataset: Dataset) -> str:
    count = len(dataset.cases)
    source = f"in {', '.join(dataset.files)}" if dataset.files else "from the runner"
    lines = [f"{count} case{'s' * (count != 1)} {source}"]
    lines += ["", *_mapping("Fields", dataset.fields)] if dataset.fields else []
    keys = dict.fromkeys(key for case in dataset.cases for key in case.extra)
    if others := [key for key in keys if key not in dataset.fields.values()]:
        lines.append(_line("other", ", ".join(others)))
    for name, mapping in dataset.fields.get("files", {}).items():
        lines += ["", *_mapping(f"Fields in {name}", mapping)]
    for case in dataset.cases:
        lines += ["", *_case(case)]
    return redact("\n".join(lines))


def _mapping(title: str, mapping: dict[str, Any]) -> list[str]:
    lines = [title]
    for part in (part for part in _PARTS if part in mapping):
        source = mapping[part] or ("(derived from the input)" if part == "id" else "(none)")
        if isinstance(source, dict):
            source = f"the part of {source['field']} that matches {source['pattern']}"
        lines.append(_line(part, ", ".join(source) if isinstance(source, list) else source))
    return lines


def _case(case: Case) -> list[str]:
    lines = [f"{case.id}  ({case.file}:{case.line})" if case.file else case.id]
    if not case.turns and case.input is not None:
        lines.append(_line("input", case.input))
    for number, turn in enumerate(case.turns, 1):
        lines.append(_line(f"turn {number}", turn.user))
        if turn.expected is not None:
            lines.append(_line("  expected", turn.expected))
        lines += [_line("  check", as_written(check)) for check in turn.checks]
    lines += [_line("image", image.source) for image in case.images]
    lines += [_line("result", {name: result}) for name, result in case.tool_results.items()]
    if case.trials:
        lines.append(_line("trials", case.trials))
    if case.expected is not None:
        lines.append(_line("expected", case.expected))
    if case.tags:
        lines.append(_line("tags", ", ".join(case.tags)))
    return lines + [_line("check", as_written(check)) for check in case.checks]


def _line(label: str, value: Any) -> str:
    # Redacted before it is cut, since part of a secret would no longer be found.
    text = redact(as_text(value)).replace("\n", "\\n") or '""'
    line = f"  {label:<9} {text}"
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 1]}…"
