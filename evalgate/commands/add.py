"""`evalgate add`: failed outputs, or one typed case, become cases of a suite's dataset."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from evalgate.checks.grader import Grader
from evalgate.commands.grade import OUTPUT_FIELD_FLAG, grade
from evalgate.commands.outputs import name_of, open_suite, read_outputs
from evalgate.config.checks import AnyCheck, parse_check
from evalgate.datasets.appending import append_cases, typed_expected, typed_input
from evalgate.datasets.ids import asked, derive_id
from evalgate.datasets.loading import find_files
from evalgate.errors import InconclusiveError, MissingKeyError, UsageError
from evalgate.progress import Progress
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.records.record import parse_stored
from evalgate.records.results import Result
from evalgate.redaction import HIDDEN, redact_json
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import RunOptions
from evalgate.repo.tree import Tree
from evalgate.targets.model import prompts_of
from evalgate.trials.totals import described


@dataclass(frozen=True, kw_only=True)
class AddOptions:
    suite: str | None = None
    to: Path | None = None
    # Which failures of a file.
    cases: tuple[str, ...] = ()
    # The parts of a typed case. All but the input also apply to failures.
    input: str | None = None
    id: str | None = None
    expected: str | None = None
    tags: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Added:
    suite: str
    file: str
    ids: list[str]
    # Cases whose input the suite already has.
    skipped: int


def add(tree: Tree, path: Path | None, options: AddOptions, progress: Progress) -> Added:
    if (path is None) == (options.input is None):
        raise UsageError("Give either a file of outputs or a result of `grade`, or `--input`.")
    result = _saved_result(path) if path else None
    suite = open_suite(tree, options.suite or (result.suites[0].name if result else None))
    target = _destination(suite, options.to)
    checks = tuple(map(_typed_check, options.checks))
    if path:
        found = _failures(suite, result or grade(suite, path, RunOptions(), progress), options)
    else:
        found = [_typed_case(suite, options.input or "")]
    if len(found) > 1 and (options.id or options.expected is not None):
        raise UsageError(
            f"`--id` and `--expected` are for one case, and there are {len(found)}. "
            "Choose one with `--case`."
        )
    known = {asked(case) for case in suite.cases}
    fields = {key for case in suite.cases for key in case.extra}
    if options.expected is not None:
        expected = typed_expected(options.expected, suite.cases)
        found = [case.model_copy(update={"expected": expected}) for case in found]
    fresh = [_new(case, fields, options, checks) for case in found]
    fresh = [case for case in fresh if asked(case) not in known]
    _require_runnable(suite, fresh)
    settings, folder = suite.settings, tree.project.folder
    ids = append_cases(target, fresh, settings.fields, settings.encoding, folder) if fresh else []
    name = name_of(target, tree)
    if ids and name not in find_files(folder, settings.dataset)[0]:
        progress.warn(f"The suite does not read {name}. Add it to the suite's `dataset`.")
    return Added(suite.name, name, ids, len(found) - len(ids))


def _saved_result(path: Path) -> Result | None:
    """Return the result that the file holds, or None if it is to be read as outputs."""
    try:
        data = path.read_bytes() if path.suffix.lower() == ".json" and path.is_file() else b""
        document = json.loads(data)
    except (OSError, ValueError, RecursionError):
        return None
    if not (isinstance(document, dict) and {"format", "suites"} <= document.keys()):
        return None
    result = parse_stored(Result, data, str(path), "Run `evalgate grade` again.")
    if result.command != "grade" or not result.suites:
        raise UsageError(
            f"{path} is a result of `{result.command}`, whose cases are in the dataset already. "
            "Give a result of `evalgate grade`."
        )
    return result


def _destination(suite: LoadedSuite, chosen: Path | None) -> Path:
    files = list(dict.fromkeys(case.file for case in suite.cases))
    if chosen is None and len(files) > 1:
        raise UsageError(f"The suite has several files: {listed(files)}. Choose one with `--to`.")
    return chosen.absolute() if chosen else suite.tree.project.folder / files[0]


def _failures(suite: LoadedSuite, result: Result, options: AddOptions) -> list[Case]:
    """Read the failed rows again from their file, since a result cuts long inputs short."""
    rows = result.suites[0].cases
    failed = [row for row in rows if row.failure]
    chosen: set[str] = set()
    for pattern in options.cases:
        matching = {row.id for row in failed if row.id == pattern or fnmatchcase(row.id, pattern)}
        if not matching:
            names = listed(row.id for row in failed) or "none"
            raise UsageError(f"`--case {pattern}` matches no failure. The failures are: {names}.")
        chosen |= matching
    if chosen:
        failed = [row for row in failed if row.id in chosen]
    elif result.result == "inconclusive":
        raise InconclusiveError(
            f"Nothing was added, as the grading is incomplete: {result.reason.rstrip('.')}. "
            "Grade again, or take the failures so far with `--case '*'`."
        )
    if not failed:
        return []
    flags = [shlex.split(flag) for flag in result.flags if flag.startswith(OUTPUT_FIELD_FLAG)]
    source = suite.tree.project.folder / failed[0].file
    outputs = read_outputs(source, suite, flags[0][-1] if flags else None)
    cases = {each.case.id: each.case for each in outputs}
    for row in failed:
        if row.id not in cases or described(cases[row.id], "", 1).input != row.input:
            raise UsageError(f"{row.file}:{row.line} has changed since. Grade the file again.")
    return [cases[row.id] for row in failed]


def _typed_case(suite: LoadedSuite, text: str) -> Case:
    if not text.strip():
        raise UsageError("`--input` is empty. Give the text that the system is asked.")
    value = typed_input(text, suite.cases)
    return Case(id="", input=value, file="--input", line=1)


def _typed_check(text: str) -> AnyCheck:
    kind, colon, value = text.partition(":")
    try:
        if text.lstrip().startswith("{"):
            return parse_check(json.loads(text))
        return parse_check({"type": kind} | ({"value": value.strip()} if colon else {}))
    except ValueError as error:
        cause = f"{error}." if isinstance(error, json.JSONDecodeError) else error
        raise UsageError(
            f"`--check {text:.80}`: {cause} Write TYPE, TYPE:VALUE or, for other keys, "
            'JSON such as `{"type": "length", "max": 100}`.'
        ) from None


def _new(case: Case, fields: set[str], options: AddOptions, checks: tuple[AnyCheck, ...]) -> Case:
    """Apply the flags, and keep only the dataset's fields, as traffic carries user ids too."""
    kept = {key: value for key, value in case.extra.items() if key in fields}
    parts = redact_json({"input": case.input, "expected": case.expected, "extra": kept})
    new = case.model_copy(
        update=parts
        | {
            "id": options.id or derive_id(parts["input"]),
            "tags": tuple(dict.fromkeys(case.tags + options.tags)),
            "checks": case.checks + checks,
        }
    )
    given = [case.input, case.expected, kept, new.id, new.tags, [vars(c) for c in new.checks]]
    if str(redact_json(given)).count(HIDDEN) > str(given).count(HIDDEN):
        raise UsageError(
            f"{case.file}:{case.line}: this case holds a secret: the value of a key's variable, "
            "or a password in an address. Nothing was added. Take it out of the text, or unset "
            "the variable if it is no secret."
        )
    return new


def _require_runnable(suite: LoadedSuite, cases: list[Case]) -> None:
    """Refuse a case that cannot be run or graded, since it would stop the whole suite."""
    taken = {case.id for case in suite.cases}
    if repeated := next((case.id for case in cases if case.id in taken), None):
        raise UsageError(f"The suite has a case `{repeated}` already. Choose another `--id`.")
    # Once in the file, they will have its own names for input and expectation too.
    stored = [case.model_copy(update={"mapped": suite.cases[0].mapped}) for case in cases]
    try:
        prompts_of(suite.settings, suite.environment, stored)
        with suppress(MissingKeyError):
            Grader(suite.settings, stored, suite.environment, target=suite.settings.target).close()
    except UsageError as error:
        raise UsageError(
            f"{error}\nNothing was added. `--expected` and `--check` say what a right answer is, "
            "and `--case` picks one failure."
        ) from None
